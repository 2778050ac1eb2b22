use std::path::Path;

use anyhow::{Result, ensure};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use super::JsonDecoder;
use super::array::{after_space, element_end};
use crate::connect::format::{
    Bounds, Envelope, Framer, Head, LineFormat, Named, Output, ReadFormat, Sniffed, Style,
    WriteFormat, count_line_breaks, frame_line,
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

/// `Some` if values do not keep to a line each, and so end only with their last bracket.
#[derive(Clone, Serialize, Deserialize)]
pub struct Spread(Option<bool>);

impl LineFormat for JsonLines {}

impl<T: DeserializeOwned> ReadFormat<T> for JsonLines {
    type Dialect = Spread;
    type Decoder = JsonDecoder;

    fn sniff(&self, head: &Head) -> Result<Sniffed<Spread>> {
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
        let values_in = |bytes| {
            serde_json::Deserializer::from_slice(bytes)
                .into_iter::<IgnoredAny>()
                .map_while(Result::ok)
        };
        let is_spread = first.starts_with(b"{")
            && (first.trim_ascii_end() == b"{"
                || values_in(first).nth(1).is_some()
                || (spans_lines() && values_in(rest).next().is_some()));
        ensure!(
            !is_spread || head.encoding == encoding_rs::UTF_8 || head.encoding.is_single_byte(),
            "in {}, each value must be on one line",
            head.encoding.name()
        );
        Ok(Sniffed {
            dialect: Spread(is_spread.then_some(true)),
            len,
            wrapping: head.wrapping(&[]),
        })
    }

    fn decoder(&self, spread: &Spread, _: &Spelling, optional: &[String]) -> Result<JsonDecoder> {
        Ok(JsonDecoder { own_line: spread.0.is_none(), mapping: JsonMapping::new::<T>(optional) })
    }
}

impl Framer for Spread {
    #[inline]
    fn frame(&self, bytes: &[u8], at_end: bool) -> Result<Option<Bounds>> {
        if self.0.is_some() {
            return frame_value(bytes, at_end);
        }
        Ok(frame_line(bytes, at_end).map(|line| Bounds {
            blank: bytes[..line.content].trim_ascii_start().is_empty(),
            ..line
        }))
    }

    #[inline]
    fn frame_many(&self, bytes: &[u8], take: impl FnMut(Bounds) -> bool) {
        if self.0.is_none() {
            frame_lines(bytes, |line| line.trim_ascii_start().is_empty(), take);
        }
    }
}

/// An object, and the space after it.
fn frame_value(bytes: &[u8], at_end: bool) -> Result<Option<Bounds>> {
    let content = match bytes {
        [b'{', inside @ ..] => {
            let mut at = 0;
            loop {
                let Some(end) = element_end(&inside[at..]) else {
                    ensure!(
                        !at_end,
                        "the file ends in the middle of a value, so it may have been cut off"
                    );
                    return Ok(None);
                };
                at += end + 1;
                if inside[at - 1] != b',' {
                    break at + 1;
                }
            }
        }
        _ => 0,
    };
    let len = bytes.len() - after_space(&bytes[content..]).len();
    ensure!(len > 0, "expected the `{{` of another object");
    Ok(Some(Bounds {
        content,
        len,
        line_breaks: count_line_breaks(&bytes[..len]),
        blank: content == 0,
    }))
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
