//! The syntax of CSV: where a record ends, and where its cells do.
//!
//! A quote is special only at the start of a cell, so `3"` in the middle of one is plain text.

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
        let separators = positions(record.as_bytes(), self.separator);
        Cells { syntax: self, record, start: 0, window: 0, separators, unescaped: String::new() }
    }

    /// All cells up to any stray quote, and whether there was none.
    pub fn split(self, record: &str) -> (Vec<String>, bool) {
        let (mut cells, mut all) = (self.cells(record), Vec::new());
        while !cells.is_done() {
            match cells.next() {
                Some(cell) => all.push(cell.into()),
                None => return (all, false),
            }
        }
        (all, true)
    }
}

pub struct Cells<'a> {
    syntax: Syntax,
    record: &'a str,
    /// Of the next cell; beyond the record after the last.
    start: usize,
    /// The separators still ahead in the 64 bytes from `window` on, as bits.
    window: usize,
    separators: u64,
    unescaped: String,
}

impl Cells<'_> {
    #[inline]
    pub fn is_done(&self) -> bool {
        self.start > self.record.len()
    }

    /// `None` after the last cell, or if something follows this one's closing quote.
    #[inline(always)]
    pub fn next(&mut self) -> Option<&str> {
        let start = self.start;
        if self.record.as_bytes().get(start) == Some(&self.syntax.quote) {
            return self.quoted();
        }
        let end = if self.separators == 0 { self.next_window() } else { self.take_separator() };
        self.start = end + 1;
        self.record.get(start..end)
    }

    #[inline]
    fn take_separator(&mut self) -> usize {
        let at = self.window + self.separators.trailing_zeros() as usize;
        self.separators &= self.separators - 1;
        at
    }

    /// The end of a cell that runs past the window.
    fn next_window(&mut self) -> usize {
        while self.window + 64 < self.record.len() {
            self.look_from(self.window + 64);
            if self.separators != 0 {
                return self.take_separator();
            }
        }
        self.record.len()
    }

    fn look_from(&mut self, at: usize) {
        let rest = self.record.as_bytes().get(at..).unwrap_or_default();
        (self.window, self.separators) = (at, positions(rest, self.syntax.separator));
    }

    fn quoted(&mut self) -> Option<&str> {
        let (Syntax { separator, quote }, bytes) = (self.syntax, self.record.as_bytes());
        self.unescaped.clear();
        let mut from = self.start + 1;
        let close = loop {
            let at = from + memchr(quote, &bytes[from..])?;
            match bytes.get(at + 1) {
                Some(&next) if next == quote => self.unescaped.push_str(&self.record[from..=at]),
                Some(&next) if next != separator => return None,
                _ => break at,
            }
            from = at + 2;
        };
        self.start = close + 2;
        match u64::MAX.checked_shl((self.start - self.window).min(64) as u32) {
            Some(ahead) => self.separators &= ahead,
            None => self.look_from(self.start),
        }
        if self.unescaped.is_empty() {
            return Some(&self.record[from..close]);
        }
        self.unescaped.push_str(&self.record[from..close]);
        Some(&self.unescaped)
    }
}

/// One bit for each of the first 64 bytes of `bytes`, set where it is `byte`.
///
/// Cells are too short to repay a call of `memchr` each. Pieces of fixed size become vector
/// instructions, and two that overlap cover any length without a loop.
#[inline]
fn positions(bytes: &[u8], byte: u8) -> u64 {
    #[inline(always)]
    fn piece<const N: usize>(bytes: &[u8; N], byte: u8) -> u64 {
        // The multiplication gathers the low bit of eight bytes into the top one.
        let gather =
            |flags: &[u8; 8]| u64::from_le_bytes(*flags).wrapping_mul(0x0102_0408_1020_4080) >> 56;
        let mut flags = [0; N];
        flags.iter_mut().zip(bytes).for_each(|(flag, &other)| *flag = u8::from(other == byte));
        flags.as_chunks().0.iter().rev().fold(0, |bits, flags| bits << 8 | gather(flags))
    }
    #[inline(always)]
    fn both_ends<const N: usize>(bytes: &[u8], byte: u8) -> Option<u64> {
        Some(
            piece::<N>(bytes.first_chunk()?, byte)
                | piece::<N>(bytes.last_chunk()?, byte) << (bytes.len() - N),
        )
    }
    let bits = match bytes.len() {
        64.. => bytes.first_chunk::<64>().map(|all| piece(all, byte)),
        32.. => both_ends::<32>(bytes, byte),
        16.. => both_ends::<16>(bytes, byte),
        _ => both_ends::<8>(bytes, byte),
    };
    bits.unwrap_or_else(|| {
        bytes.iter().rev().fold(0, |bits, &other| bits << 1 | u64::from(other == byte))
    })
}
