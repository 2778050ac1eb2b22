use std::collections::HashSet;
use std::ops::Range;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::mainframe::Machine;
use super::mainframe::copybook::Copybook;
use super::mainframe::number::{MOST_DIGITS, Number, Usage};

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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) number: Option<Number>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Content {
    Field(String),
    Tag(String),
    Filler,
}

impl Column {
    fn new(content: Content, width: usize) -> Self {
        Self { content, start: 0, width, right: false, pad: ' ', decimals: 0, number: None }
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

    /// COBOL's `PIC S9(digits)`, whose last byte also holds the sign: -123 is `12L`, and 120 is `12{`.
    pub fn zoned(name: impl Into<String>, digits: usize) -> Self {
        Self::cobol(name.into(), Usage::Zoned { is_leading: false, is_separate: false }, digits)
    }

    /// `PIC S9(digits) COMP-3`, with two digits to a byte.
    pub fn packed(name: impl Into<String>, digits: usize) -> Self {
        Self::cobol(name.into(), Usage::Packed, digits)
    }

    /// `PIC S9(digits) COMP`, with the high byte first: 2 bytes for up to 4 digits, 4 for 9, and 8 for 18.
    pub fn binary(name: impl Into<String>, digits: usize) -> Self {
        Self::cobol(name.into(), Usage::Binary, digits)
    }

    fn cobol(name: String, usage: Usage, digits: usize) -> Self {
        let number = Number { usage, digits, is_signed: true };
        Self { width: number.width(), number: Some(number), ..Self::text(name, 0) }
    }

    /// Takes the sign from a zoned, packed or binary number.
    pub fn unsigned(self) -> Self {
        Self { number: self.number.map(|number| Number { is_signed: false, ..number }), ..self }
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
    /// It takes the place of the columns.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copybook: Option<Copybook>,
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
        Self { variant, fields, constants, width, copybook: None }
    }

    #[inline]
    fn fits(&self, record: &[u8], machine: Machine) -> bool {
        self.constants.iter().all(|column| match &column.content {
            Content::Tag(tag) => record
                .get(column.range())
                .is_some_and(|bytes| machine.spells(bytes, tag.as_bytes())),
            _ => true,
        })
    }
}

impl Layout {
    /// Records that all have these columns.
    pub fn new(columns: impl IntoIterator<Item = Column>) -> Self {
        Self(vec![RecordLayout::new(None, columns)])
    }

    /// The record that the `text` of a COBOL copybook describes.
    pub fn from_copybook(text: &str) -> Result<Self> {
        let copybook = Copybook::try_from(text.to_owned())?;
        Ok(Self(vec![RecordLayout {
            width: copybook.width(),
            copybook: Some(copybook),
            ..RecordLayout::new(None, [])
        }]))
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
    pub(super) fn kind_of(&self, record: &[u8], machine: Machine) -> Option<usize> {
        self.0.iter().position(|shape| shape.fits(record, machine))
    }

    /// If all kinds are equally wide, even a record with an unknown tag has a width.
    pub(super) fn width_of(&self, record: &[u8], machine: Machine) -> Option<usize> {
        if self.narrowest() == self.widest() {
            Some(self.widest())
        } else {
            self.kind_of(record, machine).map(|kind| self.0[kind].width)
        }
    }

    #[inline]
    pub(super) fn copybook(&self) -> Option<&Copybook> {
        self.0.first()?.copybook.as_ref()
    }

    pub(super) fn numbers(&self) -> impl Iterator<Item = &Number> {
        let columns = self
            .0
            .iter()
            .flat_map(|shape| &shape.fields)
            .filter_map(|column| column.number.as_ref());
        columns.chain(self.copybook().into_iter().flat_map(Copybook::numbers))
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
        ensure!(
            self.copybook().is_none() || self.0.len() == 1,
            "a copybook cannot be a variant; give it a record for each kind"
        );
        ensure!(
            self.numbers().all(|number| (1..=MOST_DIGITS).contains(&number.digits)),
            "a zoned, packed or binary number must have from 1 to {MOST_DIGITS} digits"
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
                ensure!(
                    column.decimals
                        <= column.number.as_ref().map_or(column.width, |number| number.digits),
                    "`{name}` has more decimals than digits"
                );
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
