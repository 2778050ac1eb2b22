//! What the top of a file has shown, which frames the rest.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::split::Syntax;
use crate::connect::format::{Bounds, Framer, frame_line};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dialect {
    pub syntax: Syntax,
    pub header: Option<Vec<String>>,
    /// Whether the header shows that the file has every field in quotes.
    #[serde(default)]
    pub quotes_all: bool,
    /// Whether the rows end with a separator that starts no field.
    #[serde(default)]
    pub has_trailing: bool,
    /// How a line starts that is no row.
    #[serde(default)]
    pub comment: Option<String>,
    /// The CRC-32 of the row under the header, if it has no number in it and may only describe the columns.
    #[serde(default)]
    pub wordy_row: Option<u32>,
}

impl Dialect {
    fn is_comment(&self, line: &[u8]) -> bool {
        self.comment.as_ref().is_some_and(|start| line.starts_with(start.as_bytes()))
    }
}

impl Framer for Dialect {
    /// The mark is whole fields, which are spelt as freely as the name of an enum's variant.
    fn has_mark(&self, bytes: &[u8], mark: &[u8]) -> bool {
        let Syntax { separator, quote, .. } = self.syntax;
        let counts = |byte: &u8| *byte == separator || !(*byte == quote || b" \t_-".contains(byte));
        let mut line = bytes.iter().copied().filter(counts);
        let mark =
            mark.iter().map(|&byte| if byte == b',' { separator } else { byte }).filter(counts);
        let mut last = 0;
        mark.inspect(|&byte| last = byte)
            .all(|byte| line.next().is_some_and(|found| found.eq_ignore_ascii_case(&byte)))
            && (last == separator
                || line.next().is_none_or(|next| [separator, b'\r', b'\n'].contains(&next)))
    }

    #[inline]
    fn frame(&self, bytes: &[u8], at_end: bool) -> Result<Option<Bounds>> {
        match self.is_comment(bytes) {
            true => Ok(frame_line(bytes, at_end).map(|line| Bounds { blank: true, ..line })),
            false => self.syntax.frame(bytes, at_end),
        }
    }

    #[inline(always)]
    fn frame_many(&self, bytes: &[u8], mut take: impl FnMut(Bounds) -> bool) {
        if self.comment.is_none() {
            return self.syntax.frame_many(bytes, take);
        }
        let mut rest = bytes;
        self.syntax.frame_many(bytes, |frame| {
            rest.split_off(..frame.len).is_some_and(|row| !self.is_comment(row)) && take(frame)
        });
    }
}
