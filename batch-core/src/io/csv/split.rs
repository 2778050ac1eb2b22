//! The syntax of CSV: where a record ends, and where its cells do.
//!
//! A quote is special only at the start of a cell, so `3"` in the middle of one is plain text.

use std::borrow::Cow;

use anyhow::{Result, bail, ensure};
use memchr::{memchr, memchr3};
use serde::{Deserialize, Serialize};

use crate::io::format::{Frame, count_line_breaks, line_end};

/// Never part of text, so it stands for "no quote".
const NO_QUOTE: u8 = b'\n';

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Syntax {
    pub separator: u8,
    pub quote: u8,
}

impl Syntax {
    pub fn new(separator: char, quote: Option<char>) -> Result<Self> {
        let usable = |c: char| c.is_ascii() && !matches!(c, '\r' | '\n');
        ensure!(
            usable(separator) && quote.is_none_or(|quote| usable(quote) && quote != separator),
            "the separator and the quote must be two different ASCII characters, and not line ends"
        );
        Ok(Self { separator: separator as u8, quote: quote.map_or(NO_QUOTE, |quote| quote as u8) })
    }

    #[inline]
    pub fn frame(self, bytes: &[u8], at_end: bool) -> Result<Option<Frame>> {
        let (mut at, mut line_breaks) = (0, 0);
        let len = loop {
            let Some(found) = memchr3(b'\n', b'\r', self.quote, &bytes[at..]) else {
                break at_end.then_some(bytes.len());
            };
            at += found;
            if matches!(bytes[at], b'\n' | b'\r') {
                line_breaks += 1;
                break line_end(bytes, at, at_end);
            } else if at > 0 && bytes[at - 1] != self.separator {
                at += 1;
                continue;
            }
            let Some(close) = self.closing_quote(bytes, at + 1) else {
                ensure!(
                    !at_end,
                    "a quote opens in this row and is never closed; close it, or write it as two quotes inside a quoted field"
                );
                break None;
            };
            let inside = count_line_breaks(&bytes[at..close]);
            (at, line_breaks) = (close + 1, line_breaks + inside);
            // Most likely it has swallowed good rows, and a quote of theirs has ended it.
            if inside > 0
                && bytes
                    .get(at)
                    .is_some_and(|&next| !matches!(next, b'\n' | b'\r') && next != self.separator)
            {
                bail!(
                    "a quote opens in this row and runs on for {inside} more lines without closing properly"
                );
            }
        };
        let is_filler = |&byte: &u8| byte == self.separator || byte.is_ascii_whitespace();
        Ok(len.map(|len| Frame { len, line_breaks, blank: bytes[..len].iter().all(is_filler) }))
    }

    #[inline]
    fn closing_quote(self, bytes: &[u8], mut at: usize) -> Option<usize> {
        loop {
            at += memchr(self.quote, &bytes[at..])?;
            if bytes.get(at + 1) != Some(&self.quote) {
                return Some(at);
            }
            at += 2;
        }
    }

    /// The cells of a record that has no terminator.
    #[inline]
    pub fn cells(self, record: &str) -> Cells<'_> {
        Cells { syntax: self, rest: Some(record) }
    }
}

/// Something follows a cell's closing quote.
#[derive(Debug)]
pub struct StrayQuote;

#[derive(Clone)]
pub struct Cells<'a> {
    syntax: Syntax,
    rest: Option<&'a str>,
}

impl<'a> Cells<'a> {
    pub fn is_done(&self) -> bool {
        self.rest.is_none()
    }

    fn quoted(&mut self, rest: &'a str) -> Result<Cow<'a, str>, StrayQuote> {
        let Syntax { separator, quote } = self.syntax;
        let close = self.syntax.closing_quote(rest.as_bytes(), 1).ok_or(StrayQuote)?;
        self.rest = match rest.as_bytes().get(close + 1) {
            None => None,
            Some(&next) if next == separator => Some(&rest[close + 2..]),
            Some(_) => return Err(StrayQuote),
        };
        let text = &rest[1..close];
        if memchr(quote, text.as_bytes()).is_none() {
            return Ok(text.into());
        }
        Ok(text
            .split_inclusive(quote as char)
            .enumerate()
            .filter(|(index, _)| index % 2 == 0)
            .map(|(_, part)| part)
            .collect::<String>()
            .into())
    }
}

impl<'a> Iterator for Cells<'a> {
    type Item = Result<Cow<'a, str>, StrayQuote>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let rest = self.rest.take()?;
        if rest.as_bytes().first() == Some(&self.syntax.quote) {
            return Some(self.quoted(rest));
        }
        let Some(end) = find_in_short(self.syntax.separator, rest.as_bytes()) else {
            return Some(Ok(rest.into()));
        };
        self.rest = Some(&rest[end + 1..]);
        Some(Ok(rest[..end].into()))
    }
}

/// `memchr` for cells, most of which are too short to repay the call: eight bytes at a time.
#[inline]
fn find_in_short(byte: u8, bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    let (words, _) = bytes.as_chunks::<8>();
    let scanned = words.len().min(4);
    for (index, word) in words[..scanned].iter().enumerate() {
        let differences = u64::from_le_bytes(*word) ^ (ONES * u64::from(byte));
        let zeros = differences.wrapping_sub(ONES) & !differences & (ONES << 7);
        if zeros != 0 {
            return Some(index * 8 + zeros.trailing_zeros() as usize / 8);
        }
    }
    memchr(byte, &bytes[scanned * 8..]).map(|at| scanned * 8 + at)
}
