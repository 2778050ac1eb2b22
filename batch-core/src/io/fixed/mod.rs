//! Records whose fields have fixed widths.

mod decode;
mod encode;
mod layout;
mod mainframe;

use std::path::Path;

use crate::connect::Wrapping;
use anyhow::{Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::decode::FixedDecoder;
pub use self::layout::{Column, Layout};
use self::mainframe::framing::Binary;
use self::mainframe::{CodePage, Machine};
pub use self::mainframe::{Descriptor, Native};
use super::scan::frame_lines;
use super::{FileReader, FileWriter};
use crate::connect::format::{
    Bounds, Framer, Head, LineFormat, Named, ReadFormat, Sniffed, Tabular, frame_line,
};
use crate::rows::Spelling;

/// What DOS and some banks put at the very end of a file.
const END_OF_FILE: u8 = 0x1a;
const NOT_BYTES: &str = "a fixed-width file cannot be in UTF-16 or ISO-2022-JP";
/// Holds the place of a character that is not ASCII, where widths are in characters.
const STAND_IN: u8 = 0xff;

/// Fixed-width files, in and out, through serde. A [`Layout`] says where the fields are.
///
/// ```
/// use batch_core::prelude::*;
/// use serde::{Deserialize, Serialize};
///
/// #[derive(Deserialize, Serialize)]
/// struct Sale { branch: String, cents: i64 }
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("sales.dat");
/// let layout = Layout::new([Column::text("branch", 6), Column::number("cents", 5)]);
/// let sales = vec![Sale { branch: "east".into(), cents: -42 }];
/// sales.write(FixedWidth::create(&path, layout.clone()))?;
/// assert_eq!(std::fs::read_to_string(&path)?, "east  -0042\n");
/// assert_eq!(FixedWidth::read(&path, layout).fold(0, |sum, sale: Sale| *sum += sale.cents)?, -42);
/// # Result::<()>::Ok(())
/// ```
#[derive(Clone, Debug, Serialize)]
pub struct FixedWidth {
    layout: Layout,
    pub(crate) terminated: Option<bool>,
    pub(crate) ragged: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) in_characters: bool,
    #[serde(skip)]
    pub(crate) surely_bytes: bool,
    #[serde(skip_serializing_if = "Machine::is_usual")]
    pub(crate) machine: Machine,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) descriptor: Option<Descriptor>,
    /// How many bytes at the start and at the end of a file are no records.
    #[serde(skip)]
    pub(crate) margins: (usize, usize),
    #[serde(skip)]
    has_binary_numbers: bool,
}

impl FixedWidth {
    fn new(layout: Layout) -> Self {
        let has_binary_numbers = layout.numbers().any(|number| number.is_binary());
        let (terminated, ragged, in_characters, surely_bytes, machine, descriptor, margins) =
            Default::default();
        Self {
            layout,
            terminated,
            ragged,
            in_characters,
            surely_bytes,
            machine,
            descriptor,
            margins,
            has_binary_numbers,
        }
    }

    /// Whether records cannot be found by their line ends.
    #[inline]
    fn has_binary_records(&self) -> bool {
        self.has_binary_numbers
            || self.machine.page.is_some()
            || self.descriptor.is_some()
            || self.margins != (0, 0)
    }

    fn take_code_page(&mut self, label: &str) -> bool {
        self.machine.page = CodePage::by_label(label);
        self.machine.page.is_some()
    }

    fn check_options(&self) -> Result<()> {
        self.layout.check()?;
        ensure!(
            !self.in_characters || !(self.has_binary_records() || self.layout.copybook().is_some()),
            "the widths of a copybook, of binary numbers and of EBCDIC are always in bytes"
        );
        ensure!(
            !self.layout.numbers().any(|number| number.needs_native(self.machine)),
            "COMP-1, COMP-2 and COMP-5 differ between machines; add `.native(Native::Mainframe)` for IBM's hexadecimal \
             floats, or `Native::BigEndian` or `Native::LittleEndian` for IEEE 754"
        );
        ensure!(
            self.machine.page.is_some_and(CodePage::has_double_bytes)
                || !self.layout.copybook().is_some_and(|book| book.has_double_bytes()),
            "PIC G needs the encoding IBM930 or IBM939"
        );
        Ok(())
    }

    /// Reads each record as a `T`: a struct by the columns' names, a tuple by their order, or an
    /// enum if the layout has variants.
    pub fn read<T: DeserializeOwned>(
        path: impl AsRef<Path>,
        layout: Layout,
    ) -> FileReader<T, Self> {
        FileReader::new(path, Self::new(layout))
    }

    /// Writes each item as a record. A value that is too wide for its column is a bad record.
    pub fn create<T: Serialize>(path: impl AsRef<Path>, layout: Layout) -> FileWriter<T, Self> {
        FileWriter::new(path, Self::new(layout))
    }
}

impl LineFormat for FixedWidth {}

impl Named for FixedWidth {}

impl Tabular for FixedWidth {}

#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Dialect {
    /// Records are lines, or else as long as this layout says.
    Text(Option<Layout>),
    Binary(Binary),
}

impl<T: DeserializeOwned> ReadFormat<T> for FixedWidth {
    type Dialect = Dialect;
    type Decoder = FixedDecoder;

    fn take_encoding(&mut self, label: &str) -> bool {
        self.take_code_page(label)
    }

    fn is_binary(&self) -> bool {
        self.has_binary_records()
    }

    fn sniff(&self, head: &Head) -> Result<Sniffed<Dialect>> {
        ensure!(!head.transcoded, NOT_BYTES);
        self.check_options()?;
        if self.has_binary_records() {
            let Sniffed { dialect, len, wrapping } = Binary::sniff(self, head)?;
            return Ok(Sniffed { dialect: Dialect::Binary(dialect), len, wrapping });
        }
        let text = without_ending(head.bytes);
        let is_one_line = frame_line(text, true).is_none_or(|line| line.content == text.len());
        ensure!(
            !self.in_characters || self.terminated != Some(false),
            "with `.widths_in_characters()`, records must end with a line end"
        );
        let are_lines = self.in_characters || !is_one_line || text.len() <= self.layout.narrowest();
        if self.terminated.unwrap_or(are_lines) {
            return Ok(Sniffed {
                dialect: Dialect::Text(None),
                len: head.after_titles(0),
                wrapping: head.wrapping(&[]),
            });
        }
        let len = self
            .layout
            .narrowest()
            .saturating_mul(head.title_rows.unwrap_or(0))
            .min(head.bytes.len());
        let wrapping = Wrapping { before: vec![b' '; len], ..Wrapping::default() };
        Ok(Sniffed { dialect: Dialect::Text(Some(self.layout.clone())), len, wrapping })
    }

    fn decoder(
        &self,
        _: &Dialect,
        spelling: &Spelling,
        optional: &[String],
    ) -> Result<FixedDecoder> {
        self.check_options()?;
        FixedDecoder::new::<T>(self.clone(), spelling, optional)
    }
}

fn without_ending(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes
        .iter()
        .rposition(|byte| !matches!(*byte, b'\n' | b'\r' | END_OF_FILE))
        .map_or(0, |last| last + 1)]
}

impl Framer for Dialect {
    #[inline]
    fn frame_many(&self, mut bytes: &[u8], mut take: impl FnMut(Bounds) -> bool) {
        match self {
            Self::Text(None) => frame_lines(bytes, |line| matches!(line, [] | [END_OF_FILE]), take),
            Self::Text(Some(_)) => {}
            Self::Binary(binary) => {
                while let Ok(Some(frame)) = binary.frame(bytes, false)
                    && take(frame)
                {
                    bytes = &bytes[frame.len..];
                }
            }
        }
    }

    fn has_mark(&self, bytes: &[u8], mark: &[u8]) -> bool {
        if let Self::Binary(binary) = self {
            binary.has_mark(bytes, mark)
        } else {
            bytes.starts_with(mark)
        }
    }

    #[inline]
    fn frame(&self, bytes: &[u8], at_end: bool) -> Result<Option<Bounds>> {
        let layout = match self {
            Self::Text(Some(layout)) => layout,
            Self::Text(None) => {
                return Ok(frame_line(bytes, at_end).map(|line| Bounds {
                    blank: matches!(bytes[..line.content], [] | [END_OF_FILE]),
                    ..line
                }));
            }
            Self::Binary(binary) => return binary.frame(bytes, at_end),
        };
        // What may only be the file's ending must not be counted into a record.
        let text = without_ending(bytes);
        if !at_end && text.len() < layout.widest() {
            return Ok(None);
        } else if text.is_empty() {
            return Ok(Some(Bounds { content: 0, len: bytes.len(), line_breaks: 0, blank: true }));
        }
        let Some(len) = layout.width_of(text, Machine::default()) else {
            anyhow::bail!("no layout has this record's tag, so where it ends is unknown")
        };
        ensure!(
            text.len() >= len,
            "the file ends {} bytes into a record of {len}; it may have been cut off",
            text.len()
        );
        ensure!(
            memchr::memchr2(b'\n', b'\r', &text[..len]).is_none(),
            "this record has a line break, and those before it had none"
        );
        Ok(Some(Bounds { content: len, len, line_breaks: 0, blank: false }))
    }
}
