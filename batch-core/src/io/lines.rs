//! Plain lines of text.

use std::fmt::Display;
use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::scan::frame_lines;
use super::{FileReader, FileWriter};
use crate::connect::BadRecord;
use crate::connect::format::{
    Bounds, Decoder, Envelope, Framer, Head, LineFormat, Output, ReadFormat, Record, Sniffed,
    Style, WriteFormat, frame_line,
};
use crate::rows::Spelling;

/// Text files in which each line is an item, empty ones too.
///
/// ```
/// use batch_core::prelude::*;
///
/// # let folder = tempfile::tempdir()?;
/// # let (input, output) = (folder.path().join("in.txt"), folder.path().join("out.txt"));
/// std::fs::write(&input, "one\r\n\r\nthree")?;
/// Lines::read(&input).map(|line| line.len()).write(Lines::create(&output))?;
/// assert_eq!(std::fs::read_to_string(&output)?, "3\n0\n5\n");
/// # Result::<()>::Ok(())
/// ```
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Lines(());

impl Lines {
    /// Reads each line, without its line end.
    pub fn read(path: impl AsRef<Path>) -> FileReader<String, Self> {
        FileReader::new(path, Self(()))
    }

    /// Writes each item as it displays. One that has a line break is a bad record.
    pub fn create<T: Display>(path: impl AsRef<Path>) -> FileWriter<T, Self> {
        FileWriter::new(path, Self(()))
    }
}

impl LineFormat for Lines {}

impl ReadFormat<String> for Lines {
    type Dialect = Self;
    type Decoder = Self;

    fn sniff(&self, head: &Head) -> Result<Sniffed<Self>> {
        Ok(Sniffed { dialect: *self, len: head.after_titles(0), wrapping: head.wrapping(&[]) })
    }

    fn decoder(&self, _: &Self, _: &Spelling, _: &[String]) -> Result<Self> {
        Ok(*self)
    }
}

impl Framer for Lines {
    #[inline]
    fn frame(&self, bytes: &[u8], at_end: bool) -> Result<Option<Bounds>> {
        Ok(frame_line(bytes, at_end))
    }

    #[inline]
    fn frame_many(&self, bytes: &[u8], take: impl FnMut(Bounds) -> bool) {
        frame_lines(bytes, |_| false, take);
    }
}

impl Decoder<String> for Lines {
    type Scratch = ();

    #[inline]
    fn decode(&self, record: Record, (): &mut ()) -> Result<String> {
        record.text().map(String::from)
    }
}

impl Envelope for Lines {}

impl<T: Display> WriteFormat<T> for Lines {
    #[inline]
    fn encode(&self, item: &T, style: &Style, Output { bytes, .. }: &mut Output) -> Result<()> {
        let start = bytes.len();
        write!(bytes, "{item}")?;
        ensure!(
            memchr::memchr2(b'\n', b'\r', &bytes[start..]).is_none(),
            BadRecord::new(None, "a line cannot hold a line break", None)
        );
        style.end_record(bytes, start)
    }
}
