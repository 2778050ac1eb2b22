//! Items as rows.

use std::borrow::Cow;
use std::path::Path;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::is_tsv;
use super::split::Syntax;
use crate::files::charset::encode_tail;
use crate::files::format::{
    Columns, Envelope, LineFormat, Output, Style, Tabular, WriteFormat, unwritable,
};
use crate::io::FileWriter;
use crate::io::scan::Marks;
use crate::text::{
    CellKind, CellSink, Name, Problem, Spelling, TextError, count, is_plain, quoted, write_cells,
};

/// The format of [`Csv::create`](super::Csv::create).
#[derive(Clone, Debug, Serialize)]
pub struct CsvOutput {
    separator: char,
    quote: char,
    quote_all: bool,
    guard_formulas: bool,
    header: bool,
    columns: Option<Columns>,
}

impl CsvOutput {
    pub(super) fn for_file(path: &Path) -> Self {
        let separator = if is_tsv(path) { '\t' } else { ',' };
        Self {
            separator,
            quote: '"',
            quote_all: false,
            guard_formulas: false,
            header: true,
            columns: None,
        }
    }
}

impl LineFormat for CsvOutput {}

impl Tabular for CsvOutput {}

impl<T> FileWriter<T, CsvOutput> {
    /// Sets the separator, an ASCII character. The default is a comma, or a tab in a `.tsv` file.
    pub fn separator(mut self, separator: char) -> Self {
        self.format.separator = separator;
        self
    }

    /// Sets the character that encloses fields.
    pub fn quote(mut self, quote: char) -> Self {
        self.format.quote = quote;
        self
    }

    /// Encloses every field, not only those that need it.
    pub fn quote_all(mut self) -> Self {
        self.format.quote_all = true;
        self
    }

    /// Says whether to write a header.
    pub fn header(mut self, present: bool) -> Self {
        self.format.header = present;
        self
    }

    /// Declares the header, which otherwise comes from the items' field names.
    pub fn columns(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.format.columns = Some(names.into_iter().map(|name| Cow::Owned(name.into())).collect());
        self
    }

    /// Writes for people with spreadsheets: with a byte order mark, CRLF, and a `'` before text
    /// that would be taken for a formula.
    pub fn spreadsheet(mut self) -> Self {
        (self.style.byte_order_mark, self.format.guard_formulas) = (true, true);
        self.line_end("\r\n")
    }
}

impl Envelope for CsvOutput {
    fn check(&self, style: &Style) -> Result<()> {
        ensure!(
            matches!(style.line_end, "\n" | "\r\n" | "\r"),
            "a row of CSV ends with \"\\n\", \"\\r\\n\" or \"\\r\""
        );
        Syntax::new(self.separator, Some(self.quote), style.charset.encoding).map(drop)
    }

    fn columns(&self) -> Option<Columns> {
        self.columns.clone()
    }

    fn learns_header(&self) -> bool {
        self.header && self.columns.is_none()
    }

    fn opening(&self, columns: &Columns, style: &Style) -> Result<String> {
        let mut header = Output::default();
        if self.header && !columns.is_empty() {
            self.encode(
                columns,
                &Style { line_end: style.line_end, ..Style::default() },
                &mut header,
            )?;
        }
        Ok(String::from_utf8(header.bytes)?)
    }
}

#[diagnostic::do_not_recommend]
impl<T: Serialize> WriteFormat<T> for CsvOutput {
    #[inline]
    fn encode(&self, item: &T, style: &Style, out: &mut Output) -> Result<()> {
        let (start, separator, quote) = (out.bytes.len(), self.separator as u8, self.quote as u8);
        // Few rows need quotes, and one look at the whole row is cheaper than one at each cell.
        let plain =
            !(out.escaped || self.quote_all || self.guard_formulas) && style.spelling.is_usual();
        if !plain
            || self.write_row::<false>(item, style, out)?
                != count_special(&mut out.bytes, start, separator, quote) + 1
        {
            out.bytes.truncate(start);
            out.escaped = false;
            self.write_row::<true>(item, style, out)?;
        }
        // A reader would pass over a row that looks empty.
        let bytes = &mut out.bytes;
        if bytes[start..].iter().all(|&byte| byte == separator || byte.is_ascii_whitespace()) {
            let first_end = bytes[start..]
                .iter()
                .position(|&byte| byte == separator)
                .map_or(bytes.len(), |at| start + at);
            bytes.insert(first_end, quote);
            bytes.insert(start, quote);
        }
        style.line_end.bytes().for_each(|byte| bytes.push(byte));
        encode_tail(bytes, start, style.charset)
    }
}

/// The separators, quotes and line breaks in `out[start..]`.
#[inline]
fn count_special(out: &mut Vec<u8>, start: usize, separator: u8, quote: u8) -> usize {
    // Padded to whole pieces, the loop is all vector instructions. No ASCII character is 0xff.
    let end = out.len();
    out.extend_from_slice(&[0xff; 31]);
    let in_piece = |piece: &[u8; 32]| {
        piece
            .iter()
            .map(|&byte| u8::from(is_special(byte, separator, quote)))
            .fold(0, u8::wrapping_add)
    };
    let count = out[start..].as_chunks().0.iter().map(|piece| usize::from(in_piece(piece))).sum();
    out.truncate(end);
    count
}

#[inline(always)]
fn is_special(byte: u8, separator: u8, quote: u8) -> bool {
    (byte == separator) | (byte == quote) | (byte == b'\n') | (byte == b'\r')
}

impl CsvOutput {
    /// Returns the number of cells. Unless `CAREFUL`, they are written just as they are.
    #[inline]
    fn write_row<const CAREFUL: bool>(
        &self,
        item: &impl Serialize,
        style: &Style,
        out: &mut Output,
    ) -> Result<usize> {
        let Output { bytes, columns, escaped } = out;
        let (learning, spelling) = (columns.is_none(), &style.spelling);
        let mut row = RowWriter::<CAREFUL> {
            format: self,
            spelling,
            out: bytes,
            escaped,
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
            checked.map_err(unwritable)?;
        }
        bytes.truncate(bytes.len() - cells.min(1));
        Ok(cells)
    }
}

struct RowWriter<'a, const CAREFUL: bool> {
    format: &'a CsvOutput,
    spelling: &'a Spelling,
    out: &'a mut Vec<u8>,
    escaped: &'a mut bool,
    /// The names that the row must have, if any, or else those that it turns out to have.
    columns: &'a mut Columns,
    learning: bool,
    cells: usize,
    free_form: bool,
}

impl<const CAREFUL: bool> RowWriter<'_, CAREFUL> {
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
        let found = name.map_or_else(
            || count(self.cells, "field"),
            |name| format!("`{name}` as field {}", self.cells + 1),
        );
        let columns = self.columns.join(", ");
        Problem::Unfit(format!("the columns are {columns}, but this row has {found}; all rows need the same fields in the same order")).into()
    }

    fn write_carefully(&mut self, name: Name, kind: CellKind, text: &str) -> Result<(), TextError> {
        let (separator, quote) = (self.format.separator as u8, self.format.quote as u8);
        let is_formula = || {
            let is_text = match kind {
                CellKind::Text | CellKind::SomeText => true,
                CellKind::Unknown => !is_plain(text),
                CellKind::Number | CellKind::Date => false,
            };
            is_text
                && (text.starts_with(['\t', '\r', '\n'])
                    || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']))
        };
        let changed = if self.format.guard_formulas && is_formula() {
            Some(format!("'{text}"))
        } else {
            self.spelling.respell(kind, text).map_err(|why| self.unspellable(name, text, why))?
        };
        let text = changed.as_deref().unwrap_or(text).as_bytes();
        let mut marks = Marks::new(text, 0, |byte| is_special(byte, separator, quote)).peekable();
        // A spreadsheet may split on these too, and find a formula after them.
        let splits_elsewhere =
            || self.format.guard_formulas && text.iter().any(|byte| b",;\t".contains(byte));
        if marks.peek().is_none() && !self.format.quote_all && !splits_elsewhere() {
            self.write_plainly(kind, text);
            return Ok(());
        }
        *self.escaped = true;
        self.out.push(quote);
        let mut from = 0;
        for at in marks.filter(|&at| text[at] == quote) {
            self.out.extend_from_slice(&text[from..=at]);
            from = at;
        }
        self.out.extend_from_slice(&text[from..]);
        self.out.push(quote);
        Ok(())
    }

    #[inline(always)]
    fn write_plainly(&mut self, kind: CellKind, text: &[u8]) {
        if kind == CellKind::SomeText && text.is_empty() {
            self.out.extend([self.format.quote as u8; 2]);
        }
        self.out.extend_from_slice(text);
    }

    #[cold]
    fn unspellable(&self, name: Name, text: &str, why: &str) -> TextError {
        let field = name.as_str().map_or_else(|| self.cells.to_string(), Into::into);
        Problem::Custom(format!("the field `{field}` holds {}, and {why}", quoted(text))).into()
    }
}

impl<const CAREFUL: bool> CellSink for RowWriter<'_, CAREFUL> {
    #[inline(always)]
    fn cell(&mut self, name: Name, kind: CellKind, text: &str) -> Result<(), TextError> {
        match (name, self.columns.get(self.cells)) {
            (Name::None, _) => {}
            (Name::Field(field), Some(known)) if std::ptr::eq(&**known, field) => {}
            (Name::Key(key), Some(known)) if known == key => {}
            _ => self.check(name)?,
        }
        self.cells += 1;
        if CAREFUL {
            self.write_carefully(name, kind, text)?;
        } else {
            self.write_plainly(kind, text.as_bytes());
        }
        self.out.push(self.format.separator as u8);
        Ok(())
    }

    fn variant(&mut self, name: &str) -> Result<(), TextError> {
        self.free_form = true;
        self.cell(Name::None, CellKind::Text, name)
    }
}
