//! Items as rows.

use std::borrow::Cow;
use std::path::Path;

use anyhow::{Error, Result};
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
        let mut row = RowWriter {
            out,
            separator,
            known: columns.as_deref(),
            learnt: Vec::new(),
            cells: 0,
            free_form: false,
        };
        write_cells(item, &mut row).map_err(explain)?;
        match row.known {
            Some(known) if !known.is_empty() && known.len() != row.cells && !row.free_form => {
                return Err(explain(row.unlike(None)));
            }
            Some(_) => {}
            None => {
                *columns = Some(
                    Some(row.learnt).filter(|names| names.len() == row.cells).unwrap_or_default(),
                )
            }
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

#[cold]
fn explain(error: TextError) -> Error {
    match *error.0 {
        Problem::Unfit(message) => Unskippable(message).into(),
        other => BadRecord::new(None, "cannot be written", Some(format!(": {other}"))).into(),
    }
}

struct RowWriter<'a> {
    out: &'a mut Vec<u8>,
    separator: u8,
    /// The columns that the row must have, or else those that it turns out to have.
    known: Option<&'a [Cow<'static, str>]>,
    learnt: Columns,
    cells: usize,
    free_form: bool,
}

impl RowWriter<'_> {
    #[inline]
    fn check(&mut self, name: Name) -> Result<(), TextError> {
        let Some(text) = name.text().filter(|_| !self.free_form) else { return Ok(()) };
        match (self.known, name) {
            (Some([]), _) => {}
            (Some(known), _)
                if known
                    .get(self.cells)
                    .is_some_and(|known| std::ptr::eq(&**known, text) || known == text) => {}
            (Some(_), _) => return Err(self.unlike(Some(text))),
            (None, Name::Field(field)) => self.learnt.push(field.into()),
            (None, _) => self.learnt.push(text.to_owned().into()),
        }
        Ok(())
    }

    #[cold]
    fn unlike(&self, name: Option<&str>) -> TextError {
        let found = match name {
            Some(name) => format!("`{name}` as field {}", self.cells + 1),
            None => crate::text::count(self.cells, "field"),
        };
        let columns = self.known.unwrap_or_default().join(", ");
        Problem::Unfit(format!("the columns are {columns}, but this row has {found}; all rows need the same fields in the same order")).into()
    }

    fn quote(&mut self, text: &str) {
        self.out.push(b'"');
        for part in text.split_inclusive('"') {
            self.out.extend_from_slice(part.as_bytes());
            self.out.extend(part.ends_with('"').then_some(b'"'));
        }
        self.out.push(b'"');
    }
}

impl CellSink for RowWriter<'_> {
    #[inline]
    fn cell(&mut self, name: Name, _: CellKind, text: &str) -> Result<(), TextError> {
        self.check(name)?;
        if self.cells > 0 {
            self.out.push(self.separator);
        }
        self.cells += 1;
        if text.bytes().any(|byte| byte == self.separator || matches!(byte, b'"' | b'\n' | b'\r')) {
            self.quote(text);
        } else {
            self.out.extend_from_slice(text.as_bytes());
        }
        Ok(())
    }

    fn variant(&mut self, _: &'static str) -> Result<(), TextError> {
        self.free_form = true;
        Ok(())
    }
}
