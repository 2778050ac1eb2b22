//! Long separators and escape characters, a byte at a time.

use std::ops::Range;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::split::{ASIDE, Index, MOST_CELLS, NEVER_CLOSED, Syntax, runs_on};
use crate::connect::format::{Bounds, Encoding, count_line_breaks, end_line};

const LONGEST: usize = 16;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Unusual {
    separator: [u8; LONGEST],
    len: u8,
    escape: Option<u8>,
}

impl Unusual {
    pub fn is_needed(separator: &str, escape: Option<char>) -> bool {
        separator.len() != 1 || escape.is_some()
    }

    pub fn separator(&self) -> &[u8] {
        &self.separator[..usize::from(self.len).min(LONGEST)]
    }
}

/// What ends a cell.
enum Stop {
    Separator,
    /// Or the end of the bytes.
    Line,
    /// Text after its closing quote.
    Stray,
    Unclosed,
}

impl Syntax {
    /// With any separator, for a file that is in UTF-8 if that or the `escape` is unusual.
    pub fn with(
        separator: &str,
        quote: Option<char>,
        escape: Option<char>,
        encoding: &'static Encoding,
    ) -> Result<Self> {
        if !Unusual::is_needed(separator, escape) {
            return Self::new(separator.as_bytes()[0].into(), quote, encoding);
        }
        let is_taken = |c: char| matches!(c, '\r' | '\n') || Some(c) == quote;
        ensure!(
            (1..=LONGEST).contains(&separator.len())
                && !separator.contains(|c| is_taken(c) || Some(c) == escape),
            "a separator has from 1 to {LONGEST} bytes, and no quote, escape character or line end"
        );
        ensure!(
            escape.is_none_or(|escape| escape.is_ascii() && !is_taken(escape)),
            "the escape character must be ASCII, and neither the quote nor a line end"
        );
        let mut unusual = Unusual {
            separator: [0; LONGEST],
            len: separator.len() as u8,
            escape: escape.map(|c| c as u8),
        };
        unusual.separator[..separator.len()].copy_from_slice(separator.as_bytes());
        let mut syntax = Self::new('\0', quote, encoding)?;
        (syntax.separator, syntax.unusual) = (unusual.separator[0], Some(unusual));
        Ok(syntax)
    }

    /// Where the cell at `start` ends, and whether it is in quotes. `keep` gets the pieces of its text.
    fn scan(
        &self,
        bytes: &[u8],
        start: usize,
        mut keep: impl FnMut(Range<usize>),
    ) -> (usize, Stop, bool) {
        let (separator, escape) = (self.whole_separator(), self.unusual.and_then(|it| it.escape));
        let is_padding = |byte: &&u8| self.spaced && start > 0 && **byte == b' ';
        let start = start + bytes[start..].iter().take_while(is_padding).count();
        let is_quoted = bytes.get(start) == Some(&self.quote) && self.quote != b'\n';
        let stop_at = |at: usize| match bytes.get(at) {
            None | Some(b'\r' | b'\n') => Stop::Line,
            Some(&byte) if byte == self.separator && bytes[at..].starts_with(separator) => {
                Stop::Separator
            }
            _ => Stop::Stray,
        };
        let mut from = start + usize::from(is_quoted);
        let mut at = from;
        loop {
            let (byte, next) = (bytes.get(at).copied(), bytes.get(at + 1).copied());
            let is_special = |next| {
                [self.quote, self.separator, b'\r', b'\n'].contains(&next) || Some(next) == escape
            };
            let is_quote = is_quoted && byte == Some(self.quote);
            if (byte == escape && next.is_some_and(is_special)) || (is_quote && next == byte) {
                keep(from..at);
                from = at + 1;
                at += if bytes[from..].starts_with(b"\r\n") { 3 } else { 2 };
                continue;
            }
            match stop_at(at) {
                _ if is_quote => {
                    keep(from..at);
                    return (at + 1, stop_at(at + 1), true);
                }
                _ if is_quoted && byte.is_none() => return (at, Stop::Unclosed, true),
                stop @ (Stop::Line | Stop::Separator) if !is_quoted => {
                    keep(from..at);
                    return (at, stop, false);
                }
                _ => at += 1,
            }
        }
    }

    pub(super) fn frame_slowly(self, bytes: &[u8], at_end: bool) -> Result<Option<Bounds>> {
        let (mut start, mut blank) = (0, true);
        let end = loop {
            let (end, stop, is_quoted) = self.scan(bytes, start, drop);
            blank &= !is_quoted && bytes[start..end].trim_ascii().is_empty();
            match stop {
                Stop::Line => break end,
                Stop::Separator => start = end + self.whole_separator().len(),
                // A part of a long separator may be all that has been read.
                Stop::Stray if !at_end && bytes.len() < end + LONGEST => return Ok(None),
                Stop::Stray => match count_line_breaks(&bytes[start..end]) {
                    0 => start = end,
                    lines => return Err(runs_on(lines)),
                },
                Stop::Unclosed => {
                    ensure!(!at_end, NEVER_CLOSED);
                    return Ok(None);
                }
            }
        };
        let line = end_line(bytes, Some(end), at_end);
        Ok(line.map(|line| Bounds {
            line_breaks: count_line_breaks(&bytes[..line.len]),
            blank,
            ..line
        }))
    }

    pub(super) fn index_slowly(self, record: &str, index: &mut Index) -> bool {
        let (Index { spans, unescaped, quoted }, mut start) = (index, 0);
        spans.clear();
        unescaped.clear();
        while spans.len() <= MOST_CELLS {
            let (held, mut pieces, mut last) = (unescaped.len(), 0, 0..0);
            let (end, stop, is_quoted) = self.scan(record.as_bytes(), start, |piece| {
                if pieces > 0 {
                    unescaped.push_str(&record[last.clone()]);
                }
                (pieces, last) = (pieces + 1, piece);
            });
            if matches!(stop, Stop::Stray | Stop::Unclosed) {
                return false;
            }
            if pieces > 1 || (is_quoted && last.is_empty()) {
                unescaped.push_str(&record[last]);
                last = ASIDE + held..ASIDE + unescaped.len();
            }
            spans.push(last);
            *quoted += usize::from(is_quoted);
            if matches!(stop, Stop::Line) {
                break;
            }
            start = end + self.whole_separator().len();
        }
        true
    }
}
