//! The syntax of CSV: where a record ends, and where its cells do.
//!
//! A quote is special only at the start of a cell, so `3"` in the middle of one is plain text.

use std::ops::Range;

use anyhow::{Error, Result, anyhow, bail, ensure};
use encoding_rs::{Encoding, UTF_8};
use serde::{Deserialize, Serialize};

use super::unusual::Unusual;
use crate::connect::BadRecord;
use crate::connect::format::{Bounds, end_line, frame_line};
use crate::io::scan::{Marks, Test, any_of, has_any, mask};

/// Never part of an unquoted cell, so it stands for "no quote".
const NO_QUOTE: u8 = b'\n';
/// An empty cell is one byte of a file, and dozens in memory.
pub(super) const MOST_CELLS: usize = 100_000;
/// Beyond any record.
pub(super) const ASIDE: usize = usize::MAX / 2;
pub(super) const NEVER_CLOSED: &str = "a quote opens in this row and is never closed; close it, or write it as two quotes inside a quoted field";
pub const ESCAPE_ADVICE: &str =
    r"if a backslash escapes a quote, add `.escape('\\')`, and otherwise `.escape(None)`";

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Syntax {
    pub separator: u8,
    pub quote: u8,
    /// Whether the spaces after a separator belong to it.
    pub(super) spaced: bool,
    /// The file's, if the separator's byte can also be the second half of a character in it.
    shares_bytes: Option<&'static Encoding>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) unusual: Option<Unusual>,
    /// Whether `\"` outside quotes is a fault, since nobody has said what it means.
    #[serde(default)]
    pub(super) doubts_escapes: bool,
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
            unusual: None,
            doubts_escapes: false,
        })
    }

    /// All of its bytes.
    #[inline]
    pub fn whole_separator(&self) -> &[u8] {
        self.unusual.as_ref().map_or(std::slice::from_ref(&self.separator), Unusual::separator)
    }

    /// Whether `text` looks as if a backslash were meant to escape a quote.
    pub fn may_lack_escape(self, text: &[u8]) -> bool {
        self.doubts_escapes && memchr::memmem::find(text, &[b'\\', self.quote]).is_some()
    }

    pub fn spaced(self, spaced: bool) -> Self {
        Self { spaced: spaced && self.separator != b' ', ..self }
    }

    pub fn frame(self, bytes: &[u8], at_end: bool) -> Result<Option<Bounds>> {
        if self.unusual.is_some() {
            return self.frame_slowly(bytes, at_end);
        }
        let mut marks = Marks::new(bytes, any_of([self.quote, b'\n', b'\r']));
        self.frame_at(bytes, 0, &mut marks, at_end).map_err(|error| {
            let line = &bytes[..frame_line(bytes, true).map_or(0, |line| line.content)];
            if self.may_lack_escape(line) { anyhow!("{error}; {ESCAPE_ADVICE}") } else { error }
        })
    }

    /// One pass finds the quotes and line ends of all the records.
    #[inline(always)]
    pub fn frame_many(self, bytes: &[u8], mut take: impl FnMut(Bounds) -> bool) {
        let (mut start, mut marks) = (0, Marks::new(bytes, any_of([self.quote, b'\n', b'\r'])));
        while self.unusual.is_none()
            && let Ok(Some(frame)) = self.frame_at(bytes, start, &mut marks, false)
            && take(frame)
        {
            start += frame.len;
            if frame.len - frame.content == 2 {
                marks.next();
            }
        }
    }

    /// The `marks` are those from `start` on.
    #[inline(always)]
    fn frame_at(
        self,
        bytes: &[u8],
        start: usize,
        marks: &mut Marks<impl Test>,
        at_end: bool,
    ) -> Result<Option<Bounds>> {
        let bytes = &bytes[start..];
        let (mut inner_breaks, mut whole_character) = (0, 0);
        let end = loop {
            let Some(open) = marks.next().map(|at| at - start) else { break None };
            if matches!(bytes[open], b'\n' | b'\r') {
                break Some(open);
            }
            if !self.starts_cell(bytes, open, std::mem::replace(&mut whole_character, open)) {
                continue;
            }
            let (breaks_before, mut doubled) = (inner_breaks, 0);
            let after = loop {
                let Some(at) = marks.next().map(|at| at - start) else {
                    ensure!(!at_end, NEVER_CLOSED);
                    return Ok(None);
                };
                match (bytes[at], bytes.get(at + 1)) {
                    _ if at == doubled => {}
                    (b'\r', Some(b'\n')) => {}
                    (b'\r' | b'\n', _) => inner_breaks += 1,
                    (_, Some(&next)) if next == self.quote => doubled = at + 1,
                    (_, next) => break next,
                }
            };
            // Most likely it has swallowed good rows, and a quote of theirs has ended it.
            if inner_breaks > breaks_before
                && after
                    .is_some_and(|&next| !matches!(next, b'\n' | b'\r') && next != self.separator)
            {
                return Err(runs_on(inner_breaks - breaks_before));
            }
        };
        let is_filler = |&byte: &u8| byte == self.separator || byte.is_ascii_whitespace();
        Ok(end_line(bytes, end, at_end).map(|frame| Bounds {
            line_breaks: frame.line_breaks + inner_breaks,
            blank: bytes[..frame.content].iter().all(is_filler),
            ..frame
        }))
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

    /// Finds the cells of `record` up to any stray quote, and says whether there was none. It ends
    /// at one too many.
    #[inline(always)]
    pub fn index(self, record: &str, index: &mut Index) -> bool {
        // After a record with quotes, the next probably has some too.
        let is_likely_plain =
            std::mem::take(&mut index.quoted) == 0 && !self.spaced && self.unusual.is_none();
        (is_likely_plain && self.index_plainly(record.as_bytes(), &mut index.spans).is_some())
            || self.index_any(record, index)
    }

    /// For a record that has no quotes, and as many cells as the one before.
    #[inline(always)]
    fn index_plainly(self, record: &[u8], spans: &mut [Range<usize>]) -> Option<()> {
        let (mut spans, mut start, mut window) = (spans.iter_mut(), 0, 0);
        if has_any(record, any_of([self.quote])) {
            return None;
        }
        while window < record.len() {
            let mut separators = mask(record, window, any_of([self.separator]));
            while separators != 0 {
                let end = window + separators.trailing_zeros() as usize;
                *spans.next()? = start..end;
                (start, separators) = (end + 1, separators & (separators - 1));
            }
            window += 64;
        }
        *spans.next()? = start..record.len();
        (spans.len() == 0).then_some(())
    }

    #[inline(never)]
    fn index_any(self, record: &str, index: &mut Index) -> bool {
        if self.unusual.is_some() {
            return self.index_slowly(record, index);
        }
        let Index { spans, unescaped, .. } = index;
        let Self { separator, quote, .. } = self;
        let bytes = record.as_bytes();
        let mut marks = Marks::new(bytes, any_of([separator, quote]));
        let (mut start, mut quoted) = (0, 0);
        spans.clear();
        unescaped.clear();
        while start <= bytes.len() && spans.len() <= MOST_CELLS {
            while self.spaced && start > 0 && bytes.get(start) == Some(&b' ') {
                start += 1;
            }
            if bytes.get(start) != Some(&quote) {
                let is_escaped = |at: usize| self.doubts_escapes && bytes[..at].ends_with(b"\\");
                let end = marks
                    .find(|&at| bytes[at] == separator || is_escaped(at))
                    .unwrap_or(bytes.len());
                if bytes.get(end) == Some(&quote) {
                    return false;
                }
                spans.push(start..end);
                start = end + 1;
                continue;
            }
            let (mut from, held) = (start + 1, unescaped.len());
            let close = loop {
                let Some(at) = marks.find(|&at| at >= from && bytes[at] == quote) else {
                    return false;
                };
                match bytes.get(at + 1) {
                    Some(&next) if next == quote => unescaped.push_str(&record[from..=at]),
                    Some(&next) if next != separator => return false,
                    _ => break at,
                }
                from = at + 2;
            };
            if unescaped.len() > held || close == start + 1 {
                unescaped.push_str(&record[from..close]);
                spans.push(ASIDE + held..ASIDE + unescaped.len());
            } else {
                spans.push(from..close);
            }
            (start, quoted) = (close + 2, quoted + 1);
            marks.next();
        }
        index.quoted = quoted;
        true
    }

    /// All cells up to any stray quote, and whether there was none. It ends at one too many.
    pub fn split(self, record: &str) -> (Vec<String>, bool) {
        let mut index = Index::default();
        let is_well_formed = self.index(record, &mut index);
        (index.texts(record).map(String::from).collect(), is_well_formed)
    }

    /// Whether all cells are in quotes, though not all need them.
    pub fn has_needless_quotes(self, record: &str) -> bool {
        let mut index = Index::default();
        self.index(record, &mut index) && index.has_needless_quotes(self, record)
    }
}

#[cold]
pub(super) fn runs_on(lines: u64) -> Error {
    anyhow!("a quote opens in this row and runs on for {lines} more lines without closing properly")
}

#[inline]
pub fn check_cell_count(cells: usize) -> Result<()> {
    if cells > MOST_CELLS {
        let problem = format!(
            "the row has more than {MOST_CELLS} fields; if it is meant to, read the file with `Lines`"
        );
        bail!(BadRecord::new(None, problem, None));
    }
    Ok(())
}

/// Where the cells of a record are.
#[derive(Default)]
pub struct Index {
    /// In the record or, from [`ASIDE`] on, in `unescaped`. An empty cell in quotes is there too.
    pub spans: Vec<Range<usize>>,
    pub(super) unescaped: String,
    /// How many are in quotes.
    pub(super) quoted: usize,
}

impl Index {
    pub fn text<'a>(&'a self, record: &'a str, column: usize) -> &'a str {
        let Range { start, end } = self.spans[column];
        record.get(start..end).unwrap_or_else(|| &self.unescaped[start - ASIDE..end - ASIDE])
    }

    pub fn texts<'a>(&'a self, record: &'a str) -> impl Iterator<Item = &'a str> {
        (0..self.spans.len()).map(|column| self.text(record, column))
    }

    pub fn has_needless_quotes(&self, syntax: Syntax, record: &str) -> bool {
        let special = [syntax.separator, syntax.quote, b'\r', b'\n'];
        let is_plain = |cell: &str| !cell.is_empty() && !cell.bytes().any(|b| special.contains(&b));
        self.quoted == self.spans.len() && self.texts(record).any(is_plain)
    }
}
