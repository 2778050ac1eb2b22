use std::path::Path;

use anyhow::{Result, ensure};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use super::JsonDecoder;
use crate::connect::format::{
    Bounds, Envelope, Framer, Head, LineFormat, Named, Output, ReadFormat, Sniffed, Style,
    WriteFormat, frame_line,
};
use crate::io::scan::frame_lines;
use crate::io::{FileReader, FileWriter};
use crate::rows::{JsonMapping, Kind, Shape, Spelling};

/// Files with one JSON value on each line, through serde.
///
/// ```
/// use batch_core::prelude::*;
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("pairs.jsonl");
/// vec![("a", 1), ("b", 2)].write(JsonLines::create(&path))?;
/// assert_eq!(JsonLines::read(&path).fold(0, |sum, (_, n): (String, u32)| *sum += n)?, 3);
/// # Result::<()>::Ok(())
/// ```
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct JsonLines(());

impl JsonLines {
    /// Reads each line that is not empty as a `T`.
    pub fn read<T: DeserializeOwned>(path: impl AsRef<Path>) -> FileReader<T, Self> {
        FileReader::new(path, Self(()))
    }

    /// Writes each item on a line.
    pub fn create<T: Serialize>(path: impl AsRef<Path>) -> FileWriter<T, Self> {
        FileWriter::new(path, Self(()))
    }
}

impl LineFormat for JsonLines {}

impl<T: DeserializeOwned> ReadFormat<T> for JsonLines {
    type Dialect = Self;
    type Decoder = JsonDecoder;

    fn sniff(&self, head: &Head) -> Result<Sniffed<Self>> {
        let (len, shape) = (head.after_titles(0), Shape::of::<T>());
        let rest = head.bytes[len..].trim_ascii_start();
        let first = &rest[..frame_line(rest, true).map_or(0, |line| line.content)];
        let wants_objects = matches!(shape.kind, Kind::Struct(_) | Kind::Map) && !shape.list;
        let spans_lines = || {
            first.len() < rest.len()
                && serde_json::from_slice::<IgnoredAny>(first).is_err_and(|error| error.is_eof())
        };
        ensure!(
            !(first.starts_with(b"[") && (wants_objects || spans_lines())),
            "this is a JSON array, not one value per line; read it with `Json::read`"
        );
        ensure!(
            first.trim_ascii_end() != b"{",
            "this JSON is spread over many lines, and JSON Lines has each value on one"
        );
        Ok(Sniffed { dialect: *self, len, wrapping: head.wrapping(&[]) })
    }

    fn decoder(&self, _: &Self, _: &Spelling, optional: &[String]) -> Result<JsonDecoder> {
        Ok(JsonDecoder { own_line: true, mapping: JsonMapping::new::<T>(optional) })
    }
}

impl Framer for JsonLines {
    #[inline]
    fn frame(&self, bytes: &[u8], at_end: bool) -> Result<Option<Bounds>> {
        Ok(frame_line(bytes, at_end).map(|line| Bounds {
            blank: bytes[..line.content].trim_ascii_start().is_empty(),
            ..line
        }))
    }

    #[inline]
    fn frame_many(&self, bytes: &[u8], take: impl FnMut(Bounds) -> bool) {
        frame_lines(bytes, |line| line.trim_ascii_start().is_empty(), take);
    }
}

impl Named for JsonLines {}

impl Envelope for JsonLines {}

impl<T: Serialize> WriteFormat<T> for JsonLines {
    #[inline]
    fn encode(&self, item: &T, style: &Style, out: &mut Output) -> Result<()> {
        let start = out.bytes.len();
        super::encode(item, out)?;
        style.end_record(&mut out.bytes, start)
    }
}
