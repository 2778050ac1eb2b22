use std::collections::HashSet;
use std::ops::Range;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

/// One column of a fixed-width record. Its width is in bytes of the file's encoding, unless the
/// reader or writer says `widths_in_characters()`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[must_use]
pub struct Column {
    pub(super) content: Content,
    pub(super) start: usize,
    pub(super) width: usize,
    pub(super) right: bool,
    pub(super) pad: char,
    pub(super) decimals: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Content {
    Field(String),
    Tag(String),
    Filler,
}

impl Column {
    fn new(content: Content, width: usize) -> Self {
        Self { content, start: 0, width, right: false, pad: ' ', decimals: 0 }
    }

    /// A field that is aligned left and padded with spaces.
    pub fn text(name: impl Into<String>, width: usize) -> Self {
        Self::new(Content::Field(name.into()), width)
    }

    /// A field that is aligned right and padded with zeros, after any minus sign. Read as a
    /// `String`, it keeps them.
    pub fn number(name: impl Into<String>, width: usize) -> Self {
        Self::text(name, width).right().pad('0')
    }

    /// Bytes that are not read, and are written as padding.
    pub fn filler(width: usize) -> Self {
        Self::new(Content::Filler, width)
    }

    /// Constant ASCII text, by which a record is recognised.
    pub fn tag(text: impl Into<String>) -> Self {
        let text = text.into();
        Self::new(Content::Tag(text.clone()), text.len())
    }

    /// Aligns it right.
    pub fn right(self) -> Self {
        Self { right: true, ..self }
    }

    /// Pads it with this ASCII character.
    pub fn pad(self, pad: char) -> Self {
        Self { pad, ..self }
    }

    /// Implies a decimal point before its last `places` digits.
    pub fn decimals(self, places: usize) -> Self {
        Self { decimals: places, ..self }
    }

    #[inline]
    pub(super) fn name(&self) -> Option<&str> {
        if let Content::Field(name) = &self.content { Some(name) } else { None }
    }

    #[inline]
    pub(super) fn range(&self) -> Range<usize> {
        self.start..self.start + self.width
    }
}

/// The columns of a fixed-width file's records.
///
/// A file with several kinds of record maps them to an enum:
///
/// ```
/// use batch_core::prelude::*;
///
/// let layout = Layout::variant("Payment", [Column::tag("D"), Column::number("cents", 9)])
///     .or("Trailer", [Column::tag("T"), Column::number("count", 4), Column::filler(5)]);
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
#[must_use]
pub struct Layout(pub(super) Vec<RecordLayout>);

/// One kind of record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct RecordLayout {
    pub variant: Option<String>,
    /// Those that hold fields, and then the others.
    pub fields: Vec<Column>,
    pub constants: Vec<Column>,
    pub width: usize,
}

impl RecordLayout {
    fn new(variant: Option<String>, columns: impl IntoIterator<Item = Column>) -> Self {
        let mut width = 0usize;
        let placed = columns.into_iter().map(|column| {
            let start = width;
            width = width.saturating_add(column.width);
            Column { start, ..column }
        });
        let (fields, constants) = placed.partition(|column| column.name().is_some());
        Self { variant, fields, constants, width }
    }

    #[inline]
    fn fits(&self, record: &[u8]) -> bool {
        self.constants.iter().all(|column| match &column.content {
            Content::Tag(tag) => record.get(column.range()) == Some(tag.as_bytes()),
            _ => true,
        })
    }
}

impl Layout {
    /// Records that all have these columns.
    pub fn new(columns: impl IntoIterator<Item = Column>) -> Self {
        Self(vec![RecordLayout::new(None, columns)])
    }

    /// The columns of the enum's variant `name`, for the records that have their [tags](Column::tag).
    pub fn variant(name: impl Into<String>, columns: impl IntoIterator<Item = Column>) -> Self {
        Self(Vec::new()).or(name, columns)
    }

    /// Adds a variant. A record is the first variant whose tags it has.
    pub fn or(
        mut self,
        name: impl Into<String>,
        columns: impl IntoIterator<Item = Column>,
    ) -> Self {
        self.0.push(RecordLayout::new(Some(name.into()), columns));
        self
    }

    #[inline]
    pub(super) fn kind_of(&self, record: &[u8]) -> Option<usize> {
        self.0.iter().position(|shape| shape.fits(record))
    }

    /// If all kinds are equally wide, even a record with an unknown tag has a width.
    pub(super) fn width_of(&self, record: &[u8]) -> Option<usize> {
        if self.narrowest() == self.widest() {
            Some(self.widest())
        } else {
            self.kind_of(record).map(|kind| self.0[kind].width)
        }
    }

    pub(super) fn narrowest(&self) -> usize {
        self.0.iter().map(|shape| shape.width).min().unwrap_or(0)
    }

    pub(super) fn widest(&self) -> usize {
        self.0.iter().map(|shape| shape.width).max().unwrap_or(0)
    }

    pub(super) fn check(&self) -> Result<()> {
        ensure!(
            self.narrowest() > 0 && self.widest() <= 1 << 30,
            "a layout's records must be from 1 byte to 1 GiB wide"
        );
        for shape in &self.0 {
            let mut names = HashSet::new();
            for column in shape.fields.iter().chain(&shape.constants) {
                let name = column.name().unwrap_or("a tag or filler");
                ensure!(
                    column.name().is_none_or(|name| names.insert(name)),
                    "the layout has the column `{name}` twice"
                );
                ensure!(
                    column.pad.is_ascii() && !matches!(column.pad, '\n' | '\r'),
                    "the padding of `{name}` must be an ASCII character"
                );
                ensure!(column.decimals <= column.width, "`{name}` has more decimals than digits");
                let is_clear = column.name().is_none()
                    || !column.pad.is_ascii_digit()
                    || (column.right && column.pad == '0');
                ensure!(is_clear, "the padding of `{name}` could not be told from its value");
                ensure!(
                    !matches!(&column.content, Content::Tag(tag) if !tag.is_ascii()),
                    "a tag must be ASCII"
                );
            }
        }
        Ok(())
    }
}
