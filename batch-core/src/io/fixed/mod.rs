//! Records whose fields have fixed widths.

mod decode;
mod encode;
mod layout;

use std::path::Path;

use crate::connect::Wrapping;
use anyhow::{Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::decode::FixedDecoder;
pub use self::layout::{Column, Layout};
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
}

impl FixedWidth {
    fn new(layout: Layout) -> Self {
        Self { layout, terminated: None, ragged: false, in_characters: false, surely_bytes: false }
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

/// Records are lines, or else as long as this layout says.
#[derive(Clone, Serialize, Deserialize)]
pub struct Dialect(Option<Layout>);

impl<T: DeserializeOwned> ReadFormat<T> for FixedWidth {
    type Dialect = Dialect;
    type Decoder = FixedDecoder;

    fn sniff(&self, head: &Head) -> Result<Sniffed<Dialect>> {
        ensure!(!head.transcoded, NOT_BYTES);
        self.layout.check()?;
        let text = without_ending(head.bytes);
        let is_one_line = frame_line(text, true).is_none_or(|line| line.content == text.len());
        ensure!(
            !self.in_characters || self.terminated != Some(false),
            "with `.widths_in_characters()`, records must end with a line end"
        );
        let are_lines = self.in_characters || !is_one_line || text.len() <= self.layout.narrowest();
        if self.terminated.unwrap_or(are_lines) {
            return Ok(Sniffed {
                dialect: Dialect(None),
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
        Ok(Sniffed { dialect: Dialect(Some(self.layout.clone())), len, wrapping })
    }

    fn decoder(
        &self,
        _: &Dialect,
        spelling: &Spelling,
        optional: &[String],
    ) -> Result<FixedDecoder> {
        self.layout.check()?;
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
    fn frame_many(&self, bytes: &[u8], take: impl FnMut(Bounds) -> bool) {
        if self.0.is_none() {
            frame_lines(bytes, |line| matches!(line, [] | [END_OF_FILE]), take);
        }
    }

    #[inline]
    fn frame(&self, bytes: &[u8], at_end: bool) -> Result<Option<Bounds>> {
        let Some(layout) = &self.0 else {
            return Ok(frame_line(bytes, at_end).map(|line| Bounds {
                blank: matches!(bytes[..line.content], [] | [END_OF_FILE]),
                ..line
            }));
        };
        // What may only be the file's ending must not be counted into a record.
        let text = without_ending(bytes);
        if !at_end && text.len() < layout.widest() {
            return Ok(None);
        } else if text.is_empty() {
            return Ok(Some(Bounds { content: 0, len: bytes.len(), line_breaks: 0, blank: true }));
        }
        let Some(len) = layout.width_of(text) else {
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
