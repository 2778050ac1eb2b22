//! Items as rows.

use std::borrow::Cow;
use std::path::Path;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::is_tsv;
use super::split::Syntax;
use crate::connect::format::{Columns, Envelope, LineFormat, Output, Style, Tabular, WriteFormat};
use crate::connect::{BadRecord, quoted};
use crate::io::scan::Marks;
use crate::rows::{Cell, CellError, CellSink, Kind, Label, Name, Problem, Spelling, write};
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
    #[inline]
    fn encode(&self, item: &T, style: &Style, out: &mut Output) -> Result<()> {
        let (start, separator, quote) = (out.bytes.len(), self.separator as u8, self.quote as u8);
        // Few rows need quotes, and one look at the whole row is cheaper than one at each cell.
        let plain =
            !(out.escaped || self.quote_all || self.guard_formulas) && style.spelling.is_standard();
        if !plain
            || self.write_row::<false>(item, style, out)?
                != count_special(&mut out.bytes, start, separator, quote) + 1
        {
            out.bytes.truncate(start);
            out.escaped = false;
            self.write_row::<true>(item, style, out)?;
        }
        let bytes = &mut out.bytes;
        let is_filler = |byte: &u8| *byte == separator || byte.is_ascii_whitespace();
        if bytes[start..].strip_prefix(&[quote; 2]).unwrap_or(&bytes[start..]).iter().all(is_filler)
        {
            self.mark_empty_row(item, bytes, start)?;
        }
        style.line_end.bytes().for_each(|byte| bytes.push(byte));
        style.charset.encode_tail(bytes, start)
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
        let (separator, quote) = (self.format.separator as u8, self.format.quote as u8);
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
        let mut marks = Marks::new(text, 0, |byte| is_special(byte, separator, quote)).peekable();
        // A spreadsheet may split on these too, and find a formula after them.
        let splits_elsewhere =
            || self.format.guard_formulas && text.iter().any(|byte| b",;\t".contains(byte));
        if marks.peek().is_none() && !self.format.quote_all && !splits_elsewhere() {
            self.out.extend_from_slice(text);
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

    #[cold]
    fn unspellable(&self, name: Name, text: &str, why: &str) -> CellError {
        let field = name.as_str().map_or_else(|| self.cells.to_string(), Into::into);
        Problem::Custom(format!("the field `{field}` holds {}, and {why}", quoted(text))).into()
    }
}

impl<const CAREFUL: bool> CellSink for RowWriter<'_, CAREFUL> {
    #[inline(always)]
    fn cell(&mut self, label: Label, cell: &Cell) -> Result<(), CellError> {
        match (label.name, self.columns.get(self.cells)) {
            (Name::None, _) => {}
            (Name::Field(field), Some(known)) if std::ptr::eq(&**known, field) => {}
            (Name::Key(key), Some(known)) if known == key => {}
            _ => self.check(label.name)?,
        }
        self.cells += 1;
        if label.optional && label.kind == Kind::Text && *cell == Cell::Text("".into()) {
            self.out.extend([self.format.quote as u8; 2]);
        } else if CAREFUL {
            cell.spell(|text| self.write_carefully(label, text))??;
        } else {
            cell.spell(|text| self.out.extend_from_slice(text.as_bytes()))?;
        }
        self.out.push(self.format.separator as u8);
        Ok(())
    }

    fn variant(&mut self, name: &str) -> Result<(), CellError> {
        self.free_form = true;
        write(name, self)
    }
}
