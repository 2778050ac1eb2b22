//! Items as rows.

use std::borrow::Cow;
use std::path::Path;

use anyhow::{Error, Result};
use memchr::{memchr_iter, memchr3};
use serde::Serialize;

use super::is_tsv;
use super::split::Syntax;
use crate::io::FileWriter;
use crate::io::format::{Columns, Envelope, WriteFormat};
use crate::pipeline::{BadRecord, Unskippable};
use crate::text::{CellKind, CellSink, Name, Problem, TextError, write_cells};

/// The format of [`Csv::create`](super::Csv::create).
#[derive(Clone, Debug)]
pub struct CsvOutput {
    separator: char,
    header: bool,
    columns: Option<Columns>,
}

impl CsvOutput {
    pub(super) fn for_file(path: &Path) -> Self {
        Self { separator: if is_tsv(path) { '\t' } else { ',' }, header: true, columns: None }
    }
}

impl FileWriter<CsvOutput> {
    /// Sets the separator, an ASCII character. The default is a comma, or a tab in a `.tsv` file.
    pub fn separator(mut self, separator: char) -> Self {
        self.format.separator = separator;
        self
    }

    /// Says whether to write a header.
    pub fn header(mut self, present: bool) -> Self {
        self.format.header = present;
        self
    }

    /// Declares the header, which otherwise comes from the first item's field names. Use it for
    /// tuples, or to get a header even when there are no rows.
    pub fn columns(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.format.columns = Some(names.into_iter().map(|name| Cow::Owned(name.into())).collect());
        self
    }
}

impl Envelope for CsvOutput {
    fn columns(&self) -> Option<Columns> {
        self.columns.clone()
    }

    fn header(&self, columns: &Columns) -> Result<Vec<u8>> {
        let mut header = Vec::new();
        Syntax::new(self.separator, Some('"'))?;
        if self.header && !columns.is_empty() {
            self.encode(columns, &mut None, &mut header)?;
        }
        Ok(header)
    }
}

#[diagnostic::do_not_recommend]
impl<T: Serialize> WriteFormat<T> for CsvOutput {
    #[inline]
    fn encode(&self, item: &T, columns: &mut Option<Columns>, out: &mut Vec<u8>) -> Result<()> {
        let (start, separator) = (out.len(), self.separator as u8);
        // Few rows need quotes, and one look at the whole row is cheaper than one at each cell.
        let cells = write_row::<false>(item, separator, columns, out)?;
        if count_special(out, start, separator) + 1 != cells {
            out.truncate(start);
            write_row::<true>(item, separator, columns, out)?;
        }
        // A reader would pass over a row that looks empty.
        if out[start..].iter().all(|&byte| byte == separator || byte.is_ascii_whitespace()) {
            let first_end = out[start..]
                .iter()
                .position(|&byte| byte == separator)
                .map_or(out.len(), |at| start + at);
            out.insert(first_end, b'"');
            out.insert(start, b'"');
        }
        out.push(b'\n');
        Ok(())
    }
}

/// The separators, quotes and line breaks in `out[start..]`.
#[inline]
fn count_special(out: &mut Vec<u8>, start: usize, separator: u8) -> usize {
    // Padded to whole pieces, the loop is all vector instructions. No ASCII character is 0xff.
    let end = out.len();
    out.extend_from_slice(&[0xff; 31]);
    let is_special = |&byte: &u8| {
        u8::from((byte == separator) | (byte == b'"') | (byte == b'\n') | (byte == b'\r'))
    };
    let in_piece =
        |piece: &[u8; 32]| usize::from(piece.iter().map(is_special).fold(0, u8::wrapping_add));
    let count = out[start..].as_chunks().0.iter().map(in_piece).sum();
    out.truncate(end);
    count
}

/// Returns the number of cells.
#[inline]
fn write_row<const QUOTES: bool>(
    item: &impl Serialize,
    separator: u8,
    columns: &mut Option<Columns>,
    out: &mut Vec<u8>,
) -> Result<usize> {
    let learning = columns.is_none();
    let mut row = RowWriter::<QUOTES> {
        out,
        separator,
        columns: columns.get_or_insert_default(),
        learning,
        cells: 0,
        free_form: false,
    };
    let (written, cells) = (write_cells(item, &mut row), row.cells);
    if written.is_err() || cells != row.columns.len() {
        let fits = learning || row.free_form || row.columns.is_empty();
        let checked = written.and_then(|()| if fits { Ok(()) } else { Err(row.unlike(None)) });
        if learning {
            *columns = checked.is_ok().then(Vec::new);
        }
        checked.map_err(explain)?;
    }
    out.truncate(out.len() - cells.min(1));
    Ok(cells)
}

#[cold]
fn explain(error: TextError) -> Error {
    match *error.0 {
        Problem::Unfit(message) => Unskippable(message).into(),
        other => BadRecord::new(None, "cannot be written", Some(format!(": {other}"))).into(),
    }
}

struct RowWriter<'a, const QUOTES: bool> {
    out: &'a mut Vec<u8>,
    separator: u8,
    /// The names that the row must have, if any, or else those that it turns out to have.
    columns: &'a mut Columns,
    learning: bool,
    cells: usize,
    free_form: bool,
}

impl<const QUOTES: bool> RowWriter<'_, QUOTES> {
    #[cold]
    fn check(&mut self, name: Name) -> Result<(), TextError> {
        let spelling = match name {
            Name::Field(field) if !self.free_form => Cow::Borrowed(field),
            Name::Key(key) if !self.free_form => Cow::Owned(key.into()),
            _ => return Ok(()),
        };
        let nameless = self.columns.is_empty();
        match self.columns.get_mut(self.cells) {
            // From now on the address of the name is proof enough.
            Some(known) if *known == spelling => *known = spelling,
            _ if self.learning => self.columns.push(spelling),
            _ if nameless => {}
            _ => return Err(self.unlike(Some(&spelling))),
        }
        Ok(())
    }

    #[cold]
    fn unlike(&self, name: Option<&str>) -> TextError {
        let found = match name {
            Some(name) => format!("`{name}` as field {}", self.cells + 1),
            None => crate::text::count(self.cells, "field"),
        };
        let columns = self.columns.join(", ");
        Problem::Unfit(format!("the columns are {columns}, but this row has {found}; all rows need the same fields in the same order")).into()
    }

    fn quote(&mut self, text: &[u8]) {
        self.out.push(b'"');
        let mut from = 0;
        for quote in memchr_iter(b'"', text) {
            self.out.extend_from_slice(&text[from..=quote]);
            from = quote;
        }
        self.out.extend_from_slice(&text[from..]);
        self.out.push(b'"');
    }
}

impl<const QUOTES: bool> CellSink for RowWriter<'_, QUOTES> {
    #[inline(always)]
    fn cell(&mut self, name: Name, _: CellKind, text: &str) -> Result<(), TextError> {
        match (name, self.columns.get(self.cells)) {
            (Name::None, _) => {}
            (Name::Field(field), Some(known)) if std::ptr::eq(&**known, field) => {}
            (Name::Key(key), Some(known)) if known == key => {}
            _ => self.check(name)?,
        }
        self.cells += 1;
        let text = text.as_bytes();
        if QUOTES && (memchr3(self.separator, b'"', b'\n', text).is_some() || text.contains(&b'\r'))
        {
            self.quote(text);
        } else {
            self.out.extend_from_slice(text);
        }
        self.out.push(self.separator);
        Ok(())
    }

    fn variant(&mut self, _: &'static str) -> Result<(), TextError> {
        self.free_form = true;
        Ok(())
    }
}
