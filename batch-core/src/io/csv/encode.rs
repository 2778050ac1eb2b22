//! Items as rows.

use std::borrow::Cow;
use std::path::Path;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::is_tsv;
use super::split::Syntax;
use crate::connect::format::{Columns, Envelope, LineFormat, Output, Style, Tabular, WriteFormat};
use crate::connect::{BadRecord, quoted};
use crate::io::scan::{self, Marks, any_of};
use crate::rows::{Cell, CellError, CellSink, Kind, Label, Name, Problem, Spelling, Text, write};
use crate::text::count;

/// The format of [`Csv::create`](super::Csv::create).
#[derive(Clone, Debug, Serialize)]
pub struct CsvOutput {
    pub(crate) separator: char,
    pub(crate) quote: char,
    pub(crate) quote_all: bool,
    pub(crate) guard_formulas: bool,
    pub(crate) header: bool,
    pub(crate) columns: Option<Columns>,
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

impl Envelope for CsvOutput {
    fn check(&self, style: &Style) -> Result<()> {
        ensure!(
            matches!(style.line_end, "\n" | "\r\n" | "\r"),
            "a row of CSV ends with \"\\n\", \"\\r\\n\" or \"\\r\""
        );
        Syntax::new(self.separator, Some(self.quote), style.charset.encoding).map(drop)
    }

    fn wants_byte_order_mark(&self) -> bool {
        self.guard_formulas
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
    #[inline(always)]
    fn encode(&self, item: &T, style: &Style, out: &mut Output) -> Result<()> {
        let (start, separator, quote) = (out.bytes.len(), self.separator as u8, self.quote as u8);
        if out.escaped || !self.only_quotes(style) || !self.write_plainly(item, out) {
            out.bytes.truncate(start);
            out.escaped = false;
            self.write_row(item, style, out)?;
        }
        let is_filler = |byte: &u8| *byte == separator || byte.is_ascii_whitespace();
        let row = &out.bytes[start..];
        if row.strip_prefix(&[quote; 2]).unwrap_or(row).iter().all(is_filler) {
            self.mark_empty_row(item, &mut out.bytes, start)?;
        }
        style.end_record(&mut out.bytes, start)
    }
}

/// Writes cells just as they are, and only notes whether that will not do.
struct PlainRow<'a> {
    out: &'a mut Vec<u8>,
    separator: u8,
    columns: &'a [Cow<'static, str>],
    cells: usize,
    is_unfit: bool,
}

impl PlainRow<'_> {
    #[cold]
    fn check_key(&mut self, key: &str) {
        self.is_unfit |= !is_known(Name::Key(key), self.columns.get(self.cells));
    }

    #[inline(always)]
    fn end_cell(&mut self, label: Label, is_empty_text: bool) {
        if is_empty_text {
            self.is_unfit = true;
        }
        if let Name::Key(key) = label.name {
            self.check_key(key);
        }
        self.cells += 1;
        self.out.push(self.separator);
    }
}

impl CellSink for PlainRow<'_> {
    #[inline(always)]
    fn field(&mut self, name: &'static str) {
        if !is_known(Name::Field(name), self.columns.get(self.cells)) && !self.columns.is_empty() {
            self.is_unfit = true;
        }
    }

    #[inline(always)]
    fn cell(&mut self, label: Label, cell: &Cell) -> Result<(), CellError> {
        cell.append_to(self.out)?;
        self.end_cell(label, is_empty_text(label, cell));
        Ok(())
    }

    #[inline(always)]
    fn text(&mut self, label: Label, text: &Text) -> Result<(), CellError> {
        text.append_to(self.out);
        self.end_cell(label, label.optional && text.as_bytes().is_empty());
        Ok(())
    }

    fn variant(&mut self, name: &str) -> Result<(), CellError> {
        write(name, self)
    }
}

/// It gets quotes, so as not to be `None`.
#[inline(always)]
fn is_empty_text(label: Label, cell: &Cell) -> bool {
    label.optional
        && matches!((label.kind, cell), (Kind::Text, Cell::Text(text)) if text.is_empty())
}

/// Whether it takes no more than a glance to see that `name` is right for its column.
#[inline(always)]
fn is_known(name: Name, column: Option<&Cow<'static, str>>) -> bool {
    match (name, column) {
        (Name::None, _) => true,
        (Name::Field(field), Some(known)) => std::ptr::eq(&**known, field),
        (Name::Key(key), Some(known)) => known == key,
        (_, None) => false,
    }
}

/// Whether each cell is an optional text, in which `""` is a value.
struct OptionalTexts(Vec<bool>);

impl CellSink for OptionalTexts {
    fn cell(&mut self, label: Label, _: &Cell) -> Result<(), CellError> {
        self.0.push(label.optional && label.kind == Kind::Text);
        Ok(())
    }
}

impl CsvOutput {
    /// A reader passes over a row that looks empty, so one of its cells gets quotes. It then takes
    /// `""` and nothing else for all `None`, so a row that starts with empty text needs two.
    #[cold]
    fn mark_empty_row(&self, item: &impl Serialize, out: &mut Vec<u8>, start: usize) -> Result<()> {
        let (separator, quote) = (self.separator as u8, self.quote as u8);
        let cells: Vec<_> =
            out[start..].split(|&byte| byte == separator).map(<[u8]>::len).collect();
        let column = if out.get(start) != Some(&quote) {
            cells.iter().position(|&len| len > 0).unwrap_or(0)
        } else if self.quote_all || cells[1..].iter().any(|&len| len > 0) {
            return Ok(());
        } else {
            let mut texts = OptionalTexts(Vec::new());
            write(item, &mut texts)?;
            let problem = "a row of only empty text and then `None` would be read back as all `None`; \
                           give the rows a field that is no `Option<String>`";
            (texts.0.iter().position(|is_text| !is_text))
                .ok_or_else(|| BadRecord::new(None, problem, None))?
        };
        let at = start + column + cells[..column].iter().sum::<usize>();
        out.insert(at + cells[column], quote);
        out.insert(at, quote);
        Ok(())
    }

    #[inline(always)]
    fn only_quotes(&self, style: &Style) -> bool {
        !(self.quote_all | self.guard_formulas) && style.spelling.is_standard()
    }

    /// Returns whether that was right. Few rows need quotes, and one look at all of a row shows it.
    #[inline(always)]
    fn write_plainly(&self, item: &impl Serialize, out: &mut Output) -> bool {
        let Output { bytes, columns: Some(columns), .. } = out else { return false };
        let (start, separator) = (bytes.len(), self.separator as u8);
        let mut row = PlainRow { out: bytes, separator, columns, cells: 0, is_unfit: false };
        let (written, cells) = (write(item, &mut row), row.cells);
        written.is_ok()
            && !row.is_unfit
            && (cells == columns.len() || columns.is_empty())
            && scan::count(bytes, start, any_of([separator, self.quote as u8, b'\n', b'\r']))
                == cells
            && cells > 0
            && bytes.pop().is_some()
    }

    #[inline(never)]
    fn write_row(&self, item: &impl Serialize, style: &Style, out: &mut Output) -> Result<()> {
        let Output { bytes, columns, escaped } = out;
        let (learning, spelling) = (columns.is_none(), &style.spelling);
        let mut row = RowWriter {
            format: self,
            spelling,
            out: bytes,
            escaped,
            columns: columns.get_or_insert_default(),
            learning,
            cells: 0,
            free_form: false,
            only_quotes: self.only_quotes(style),
        };
        let (written, cells) = (write(item, &mut row), row.cells);
        if written.is_err() || cells != row.columns.len() {
            let fits = learning || row.free_form || row.columns.is_empty();
            let checked = written.and_then(|()| if fits { Ok(()) } else { Err(row.unlike(None)) });
            if learning {
                *columns = checked.is_ok().then(Vec::new);
            }
            checked.map_err(|error| error.blame(None, None))?;
        }
        bytes.truncate(bytes.len() - cells.min(1));
        Ok(())
    }
}

struct RowWriter<'a> {
    format: &'a CsvOutput,
    spelling: &'a Spelling,
    out: &'a mut Vec<u8>,
    escaped: &'a mut bool,
    /// The names that the row must have, if any, or else those that it turns out to have.
    columns: &'a mut Columns,
    learning: bool,
    cells: usize,
    free_form: bool,
    /// Whether cells need no more than quotes where they have special characters.
    only_quotes: bool,
}

impl RowWriter<'_> {
    #[cold]
    fn check(&mut self, name: Name) -> Result<(), CellError> {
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
    fn unlike(&self, name: Option<&str>) -> CellError {
        let found = name.map_or_else(
            || count(self.cells, "field"),
            |name| format!("`{name}` as field {}", self.cells + 1),
        );
        let columns = self.columns.join(", ");
        Problem::Unfit(format!("the columns are {columns}, but this row has {found}; all rows need the same fields in the same order")).into()
    }

    fn write_carefully(&mut self, label: Label, text: &str) -> Result<(), CellError> {
        let Label { name, kind, .. } = label;
        let is_formula = || {
            let is_figure = |byte| matches!(byte, b'0'..=b'9' | b'-' | b'.');
            let is_text = match kind {
                Kind::Unknown => !text.parse::<f64>().is_ok_and(|_| text.bytes().all(is_figure)),
                Kind::Text | Kind::Bytes => true,
                _ => false,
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
        // A spreadsheet may split on these too, and find a formula after them.
        let splits_elsewhere =
            self.format.guard_formulas && text.iter().any(|byte| b",;\t".contains(byte));
        self.enclose(text, self.format.quote_all || splits_elsewhere);
        Ok(())
    }

    /// Writes `text`, in quotes if it needs them or `always` gets them.
    #[inline(never)]
    fn enclose(&mut self, text: &[u8], always: bool) {
        let (separator, quote) = (self.format.separator as u8, self.format.quote as u8);
        let mut marks = Marks::new(text, any_of([separator, quote, b'\n', b'\r']));
        let (mut from, mut mark) = (0, marks.next());
        if mark.is_none() && !always {
            return self.out.extend_from_slice(text);
        }
        *self.escaped = true;
        self.out.push(quote);
        while let Some(at) = mark {
            if text[at] == quote {
                self.out.extend_from_slice(&text[from..=at]);
                from = at;
            }
            mark = marks.next();
        }
        self.out.extend_from_slice(&text[from..]);
        self.out.push(quote);
    }

    #[cold]
    fn unspellable(&self, name: Name, text: &str, why: &str) -> CellError {
        let field = name.as_str().map_or_else(|| self.cells.to_string(), Into::into);
        Problem::Custom(format!("the field `{field}` holds {}, and {why}", quoted(text))).into()
    }
}

impl RowWriter<'_> {
    #[inline(always)]
    fn is_plain_number(&self, cell: &Cell) -> bool {
        let CsvOutput { separator, quote, .. } = self.format;
        matches!(cell, Cell::Int(0..)) && !separator.is_ascii_digit() && !quote.is_ascii_digit()
    }

    #[inline(always)]
    fn begin_cell(&mut self, name: Name) -> Result<(), CellError> {
        if !is_known(name, self.columns.get(self.cells)) {
            self.check(name)?;
        }
        self.cells += 1;
        Ok(())
    }
}

impl CellSink for RowWriter<'_> {
    #[inline(always)]
    fn cell(&mut self, label: Label, cell: &Cell) -> Result<(), CellError> {
        self.begin_cell(label.name)?;
        match is_empty_text(label, cell) {
            true => self.out.extend([self.format.quote as u8; 2]),
            false if self.only_quotes && self.is_plain_number(cell) => cell.append_to(self.out)?,
            false if self.only_quotes => cell.spell(|text| self.enclose(text.as_bytes(), false))?,
            false => cell.spell(|text| self.write_carefully(label, text))??,
        }
        self.out.push(self.format.separator as u8);
        Ok(())
    }

    #[inline(always)]
    fn text(&mut self, label: Label, text: &Text) -> Result<(), CellError> {
        if !self.only_quotes || text.as_bytes().is_empty() {
            return self.cell(label, &Cell::Text(text.as_str().into()));
        }
        self.begin_cell(label.name)?;
        self.enclose(text.as_bytes(), false);
        self.out.push(self.format.separator as u8);
        Ok(())
    }

    fn variant(&mut self, name: &str) -> Result<(), CellError> {
        self.free_form = true;
        write(name, self)
    }
}
