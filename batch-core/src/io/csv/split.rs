//! The syntax of CSV: where a record ends, and where its cells do.
//!
//! A quote is special only at the start of a cell, so `3"` in the middle of one is plain text.

use anyhow::{Result, bail, ensure};
use encoding_rs::{Encoding, UTF_8};
use memchr::{memchr, memchr3};
use serde::{Deserialize, Serialize};

use crate::files::format::{Bounds, end_line};
use crate::io::scan::Marks;
use crate::pipeline::BadRecord;

/// Never part of an unquoted cell, so it stands for "no quote".
const NO_QUOTE: u8 = b'\n';
/// An empty cell is one byte of a file, and dozens in memory.
const MOST_CELLS: usize = 100_000;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Syntax {
    pub separator: u8,
    pub quote: u8,
    /// Whether the spaces after a separator belong to it.
    spaced: bool,
    /// The file's, if the separator's byte can also be the second half of a character in it.
    shares_bytes: Option<&'static Encoding>,
}

impl Syntax {
    pub fn new(separator: char, quote: Option<char>, encoding: &'static Encoding) -> Result<Self> {
        let usable = |c: char| c.is_ascii() && !matches!(c, '\r' | '\n');
        ensure!(
            usable(separator) && quote.is_none_or(|quote| usable(quote) && quote != separator),
            "the separator and the quote must be two different ASCII characters, and not line ends"
        );
        // No second byte is below the digits.
        let multi_byte =
            encoding != UTF_8 && encoding.is_ascii_compatible() && !encoding.is_single_byte();
        ensure!(
            !multi_byte || quote.is_none_or(|quote| quote < '0'),
            "in {}, the quote must be \" or '",
            encoding.name()
        );
        let shares_bytes = (multi_byte && separator >= '0').then_some(encoding);
        Ok(Self {
            separator: separator as u8,
            quote: quote.map_or(NO_QUOTE, |quote| quote as u8),
            spaced: false,
            shares_bytes,
        })
    }

    pub fn spaced(self, spaced: bool) -> Self {
        Self { spaced: spaced && self.separator != b' ', ..self }
    }

    #[inline]
    pub fn frame(self, bytes: &[u8], at_end: bool) -> Result<Option<Bounds>> {
        let frame = match memchr3(b'\n', b'\r', self.quote, bytes) {
            Some(at) if !matches!(bytes[at], b'\n' | b'\r') => {
                self.frame_with_quotes(bytes, at, at_end)?
            }
            found => end_line(bytes, found, at_end),
        };
        let is_filler = |&byte: &u8| byte == self.separator || byte.is_ascii_whitespace();
        Ok(frame
            .map(|frame| Bounds { blank: bytes[..frame.content].iter().all(is_filler), ..frame }))
    }

    fn frame_with_quotes(self, bytes: &[u8], first: usize, at_end: bool) -> Result<Option<Bounds>> {
        let mut marks = Marks::new(bytes, first, |byte| {
            (byte == self.quote) | (byte == b'\n') | (byte == b'\r')
        });
        let (mut inner_breaks, mut whole_character) = (0, 0);
        let end = loop {
            let Some(open) = marks.next() else { break None };
            if bytes[open] != self.quote {
                break Some(open);
            }
            if !self.starts_cell(bytes, open, std::mem::replace(&mut whole_character, open)) {
                continue;
            }
            let breaks_before = inner_breaks;
            let after = loop {
                let Some(at) = marks.next() else {
                    ensure!(
                        !at_end,
                        "a quote opens in this row and is never closed; close it, or write it as two quotes inside a quoted field"
                    );
                    return Ok(None);
                };
                match (bytes[at], bytes.get(at + 1)) {
                    (b'\r', Some(b'\n')) => {}
                    (b'\r' | b'\n', _) => inner_breaks += 1,
                    (_, Some(&next)) if next == self.quote => marks.seek(at + 2),
                    (_, next) => break next,
                }
            };
            // Most likely it has swallowed good rows, and a quote of theirs has ended it.
            if inner_breaks > breaks_before
                && after
                    .is_some_and(|&next| !matches!(next, b'\n' | b'\r') && next != self.separator)
            {
                bail!(
                    "a quote opens in this row and runs on for {} more lines without closing properly",
                    inner_breaks - breaks_before
                );
            }
        };
        Ok(end_line(bytes, end, at_end)
            .map(|frame| Bounds { line_breaks: frame.line_breaks + inner_breaks, ..frame }))
    }

    /// `from` is an earlier point at which a character starts.
    #[inline]
    fn starts_cell(self, bytes: &[u8], at: usize, from: usize) -> bool {
        let is_padding = |byte: &&u8| self.spaced && **byte == b' ';
        let padding = bytes[from..at].iter().rev().take_while(is_padding).count();
        let (first, at) = (at == 0, at - padding);
        let really = |encoding: &'static Encoding| {
            encoding
                .decode_without_bom_handling(&bytes[from..at])
                .0
                .ends_with(self.separator as char)
        };
        first
            || (bytes[..at].last() == Some(&self.separator) && self.shares_bytes.is_none_or(really))
    }

    /// The cells of a record.
    #[inline]
    pub fn cells(self, record: &str) -> Cells<'_, impl Fn(u8) -> bool + Copy + use<>> {
        let separator = self.separator;
        let separators = Marks::new(record.as_bytes(), 0, move |byte| byte == separator);
        Cells {
            separator,
            quote: self.quote,
            spaced: self.spaced,
            record,
            start: 0,
            separators,
            unescaped: String::new(),
        }
    }

    /// Refuses a record with too many cells to hold.
    #[inline]
    pub fn check_width(self, record: &str) -> Result<()> {
        if record.len() < MOST_CELLS { Ok(()) } else { check_cell_count(self.count_cells(record)) }
    }

    #[cold]
    fn count_cells(self, record: &str) -> usize {
        let mut cells = self.cells(record);
        (0..=MOST_CELLS).take_while(|_| !cells.is_done() && cells.next().is_some()).count()
    }

    /// All cells up to any stray quote, and whether there was none. It ends at one too many.
    pub fn split(self, record: &str) -> (Vec<String>, bool) {
        let (mut cells, mut all) = (self.cells(record), Vec::new());
        while !cells.is_done() && all.len() <= MOST_CELLS {
            match cells.next() {
                Some(cell) => all.push(cell.into()),
                None => return (all, false),
            }
        }
        (all, true)
    }
}

pub fn check_cell_count(cells: usize) -> Result<()> {
    if cells > MOST_CELLS {
        let problem = format!(
            "the row has more than {MOST_CELLS} fields; if it is meant to, read the file with `Lines`"
        );
        bail!(BadRecord::new(None, problem, None));
    }
    Ok(())
}

pub struct Cells<'a, F> {
    separator: u8,
    quote: u8,
    spaced: bool,
    record: &'a str,
    /// Of the next cell; beyond the record after the last.
    start: usize,
    separators: Marks<'a, F>,
    unescaped: String,
}

impl<F: Fn(u8) -> bool + Copy> Cells<'_, F> {
    #[inline]
    pub fn is_done(&self) -> bool {
        self.start > self.record.len()
    }

    /// `None` after the last cell, or if something follows this one's closing quote.
    #[inline(always)]
    pub fn next(&mut self) -> Option<&str> {
        while self.spaced && self.start > 0 && self.record.as_bytes().get(self.start) == Some(&b' ')
        {
            self.start += 1;
        }
        let start = self.start;
        if self.record.as_bytes().get(start) == Some(&self.quote) {
            return self.quoted();
        }
        let end = self.separators.next().unwrap_or(self.record.len());
        self.start = end + 1;
        self.record.get(start..end)
    }

    /// Whether the next cell is `""`, in a record where that differs from an empty one.
    #[inline]
    pub fn is_at_empty_text(&self) -> bool {
        let rest = self.record.as_bytes().get(self.start..).unwrap_or_default();
        let padding = rest.iter().take_while(|&&byte| self.spaced && byte == b' ').count();
        rest[padding..].strip_prefix(&[self.quote; 2]).is_some_and(|after| {
            after.first().is_none_or(|&next| next == self.separator) && self.quotes_have_meaning()
        })
    }

    #[cold]
    fn quotes_have_meaning(&self) -> bool {
        // A row of nothing but `None` starts with quotes, or it would be passed over.
        let is_all_none = self.record.bytes().skip(2).all(|byte| byte == self.separator);
        let Self { separator, quote, spaced, record, .. } = *self;
        let syntax = Syntax { separator, quote, spaced, shares_bytes: None };
        !((is_all_none && self.start == 0) || syntax.cells(record).has_needless_quotes())
    }

    /// Whether all cells are in quotes, though not all need them.
    pub fn has_needless_quotes(mut self) -> bool {
        let (special, mut needless) = ([self.separator, self.quote, b'\r', b'\n'], false);
        while !self.is_done() {
            if self.record[self.start..].trim_start_matches(' ').bytes().next() != Some(self.quote)
            {
                return false;
            }
            let Some(cell) = self.next() else { return false };
            needless |= !cell.is_empty() && !cell.bytes().any(|byte| special.contains(&byte));
        }
        needless
    }

    fn quoted(&mut self) -> Option<&str> {
        let bytes = self.record.as_bytes();
        self.unescaped.clear();
        let mut from = self.start + 1;
        let close = loop {
            let at = from + memchr(self.quote, &bytes[from..])?;
            match bytes.get(at + 1) {
                Some(&next) if next == self.quote => {
                    self.unescaped.reserve(bytes.len() - from);
                    self.unescaped.push_str(&self.record[from..=at]);
                }
                Some(&next) if next != self.separator => return None,
                _ => break at,
            }
            from = at + 2;
        };
        self.start = close + 2;
        self.separators.seek(self.start);
        if self.unescaped.is_empty() {
            return Some(&self.record[from..close]);
        }
        self.unescaped.push_str(&self.record[from..close]);
        Some(&self.unescaped)
    }
}
