//! Items as rows.

use std::borrow::Cow;
use std::path::Path;

use anyhow::{Result, ensure};
use serde::Serialize;
use wide::u8x16;

use super::is_tsv;
use super::split::Syntax;
use crate::connect::format::{Columns, Envelope, LineFormat, Output, Style, Tabular, WriteFormat};
use crate::connect::{BadRecord, quoted};
use crate::io::scan::{Marks, Test, any_of, has_any, words_have_any};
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
        self.write_row(item, style, out)?;
        let is_filler = |byte: &u8| *byte == separator || byte.is_ascii_whitespace();
        let row = &out.bytes[start..];
        if row.strip_prefix(&[quote; 2]).unwrap_or(row).iter().all(is_filler) {
            self.mark_empty_row(item, &mut out.bytes, start)?;
        }
        style.end_record(&mut out.bytes, start)
    }
}

/// It gets quotes, so as not to be `None`.
#[inline(always)]
fn is_empty_text(label: Label, cell: &Cell) -> bool {
    label.optional
        && matches!((label.kind, cell), (Kind::Text, Cell::Text(text)) if text.is_empty())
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
    fn write_row(&self, item: &impl Serialize, style: &Style, out: &mut Output) -> Result<()> {
        let Output { bytes, columns, .. } = out;
        let (learning, spelling) = (columns.is_none(), &style.spelling);
        let is_figure = |c: char| c.is_ascii_digit() | (c == '-');
        let mut row = RowWriter {
            format: self,
            spelling,
            out: bytes,
            columns: columns.get_or_insert_default(),
            learning,
            cells: 0,
            free_form: false,
            only_quotes: !(self.quote_all | self.guard_formulas)
                && !(is_figure(self.separator) | is_figure(self.quote))
                && spelling.is_standard(),
            separator: self.separator as u8,
            quote: self.quote as u8,
            vectors: [u8x16::splat(self.separator as u8), u8x16::splat(self.quote as u8)],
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
    /// The names that the row must have, if any, or else those that it turns out to have.
    columns: &'a mut Columns,
    learning: bool,
    cells: usize,
    free_form: bool,
    /// Whether cells need no more than quotes where they have special characters, and integers none.
    only_quotes: bool,
    separator: u8,
    quote: u8,
    /// Those two, in every lane.
    vectors: [u8x16; 2],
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
        let (quote, mut marks) = (self.quote, Marks::new(text, self.special()));
        let (mut from, mut mark) = (0, marks.next());
        if mark.is_none() && !always {
            return self.out.extend_from_slice(text);
        }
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
        let field = name.as_str().map_or_else(|| (self.cells + 1).to_string(), Into::into);
        Problem::Custom(format!("the field `{field}` holds {}, and {why}", quoted(text))).into()
    }
}

/// The short cuts are not generic, so that the code for each type of field stays small enough to inline.
impl RowWriter<'_> {
    #[inline(always)]
    fn end_cell(&mut self) {
        self.cells += 1;
        self.out.push(self.separator);
    }

    #[inline(always)]
    fn special(&self) -> impl Test + use<> {
        let ([separator, quote], line_ends) = (self.vectors, any_of(*b"\n\r"));
        #[inline(always)]
        move |piece: u8x16| piece.simd_eq(separator) | piece.simd_eq(quote) | line_ends(piece)
    }

    /// Returns whether the text is short and needs no quotes, and has been put.
    #[inline(always)]
    fn put_short(&mut self, text: &Text) -> bool {
        let is_plain = text.padded().is_some_and(|padded| !words_have_any(padded, self.special()));
        if is_plain {
            text.append_to(self.out);
            self.end_cell();
        }
        is_plain
    }

    fn put_text(&mut self, text: &str) {
        if !Text::short(text).is_some_and(|short| self.put_short(&short)) {
            self.put_long(text);
        }
    }

    #[inline(never)]
    fn put_long(&mut self, text: &str) {
        match has_any(text.as_bytes(), self.special()) {
            true => self.enclose(text.as_bytes(), false),
            false => self.out.extend_from_slice(text.as_bytes()),
        }
        self.end_cell();
    }

    fn put_integer(&mut self, value: i64) -> Result<(), CellError> {
        Cell::Int(value).append_to(self.out).map(|()| self.end_cell())
    }

    /// It hands on a label of its own, so that the short cuts need not have one in memory.
    #[inline(always)]
    fn put(&mut self, label: Label, cell: &Cell) -> Result<(), CellError> {
        self.put_any(Label { rust_type: "", is_skipped: false, ..label }, cell)
    }

    #[inline(never)]
    fn put_any(&mut self, label: Label, cell: &Cell) -> Result<(), CellError> {
        if let Name::Key(key) = label.name
            && self.columns.get(self.cells).is_none_or(|known| known != key)
        {
            self.check(label.name)?;
        }
        match is_empty_text(label, cell) {
            true => self.out.extend([self.quote; 2]),
            false if self.only_quotes => return cell.spell(|text| self.put_text(text)),
            false => cell.spell(|text| self.write_carefully(label, text))??,
        }
        self.end_cell();
        Ok(())
    }

    #[inline(always)]
    fn may_cut_short(&self, label: Label) -> bool {
        self.only_quotes && !matches!(label.name, Name::Key(_))
    }
}

impl CellSink for RowWriter<'_> {
    #[inline(always)]
    fn field(&mut self, name: &'static str) -> Result<(), CellError> {
        match self.columns.get(self.cells) {
            Some(known) if std::ptr::eq(&**known, name) => Ok(()),
            _ => self.check(Name::Field(name)),
        }
    }

    #[inline(always)]
    fn cell(&mut self, label: Label, cell: &Cell) -> Result<(), CellError> {
        match cell {
            Cell::Int(value) if self.may_cut_short(label) => self.put_integer(*value),
            Cell::Text(text) | Cell::Decimal(text)
                if self.may_cut_short(label) && !text.is_empty() =>
            {
                self.put_text(text);
                Ok(())
            }
            _ => self.put(label, cell),
        }
    }

    #[inline(always)]
    fn text(&mut self, label: Label, text: &Text) -> Result<(), CellError> {
        if self.may_cut_short(label) && !text.as_bytes().is_empty() && self.put_short(text) {
            return Ok(());
        }
        // A copy, so that the original can stay in registers.
        self.cell(label, &Cell::Text(text.clone().as_str().into()))
    }

    fn variant(&mut self, name: &str) -> Result<(), CellError> {
        self.free_form = true;
        write(name, self)
    }
}
