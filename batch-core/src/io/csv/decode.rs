//! A record's cells as a value, and what to say when they are not one.

use std::ops::Range;

use anyhow::{Error, Result, bail};
use serde::de::DeserializeOwned;

use super::Csv;
use super::dialect::Dialect;
use super::header::long_separator;
use super::split::{ESCAPE_ADVICE, Index, Syntax, check_cell_count};
use crate::connect::format::{Decoder, Record, count_line_breaks};
use crate::connect::{BadRecord, Unskippable, quoted};
use crate::rows::{
    Cell, CellError, Cells, Heading, Kind, Mapping, Problem, Shape, Spelling, is_totals,
    may_be_totals,
};
use crate::text::count;

pub struct CsvDecoder {
    syntax: Syntax,
    mapping: Mapping,
    /// The cells of the header, if there is one.
    header: Vec<String>,
    /// Those of a struct.
    fields: &'static [&'static str],
    /// The number of cells in every row, if that is fixed.
    width: Option<usize>,
    /// The header as a row would spell it.
    header_row: Option<String>,
    refuses_totals: bool,
    quotes_all: bool,
    /// The separator, if the rows end with it.
    trailing: Option<String>,
    nulls: Vec<String>,
    wordy_row: Option<u32>,
}

impl CsvDecoder {
    pub(super) fn new<T: DeserializeOwned>(
        csv: &Csv,
        dialect: &Dialect,
        spelling: &Spelling,
        optional: &[String],
    ) -> Result<Self> {
        let shape = Shape::of::<T>();
        let (syntax, header, mut spelling) =
            (dialect.syntax, dialect.header.clone().unwrap_or_default(), spelling.clone());
        if syntax.separator == b';' {
            spelling.doubt_decimal_point();
        }
        if csv.nulls.is_empty() {
            spelling.doubt_null();
        }
        let separator = String::from_utf8_lossy(syntax.whole_separator());
        let (fields, width) = match shape.kind {
            _ if shape.list => (&[][..], None),
            Kind::Struct(fields) => (fields, Some(fields.len())),
            Kind::Tuple(len) => (&[][..], Some(len)),
            _ => (&[][..], None),
        };
        let heading =
            Heading { names: &header, optional, spelling: Some(&spelling), variant: None };
        let mapping = Mapping::new::<T>(heading)?;
        mapping.check_distinct()?;
        Ok(Self {
            syntax,
            mapping,
            fields,
            width: dialect.header.as_ref().map(Vec::len).or(width),
            header_row: (header.len() > 1).then(|| header.join(&separator)),
            trailing: dialect.has_trailing.then(|| separator.into()),
            nulls: csv.nulls.clone(),
            wordy_row: dialect.wordy_row,
            quotes_all: dialect.quotes_all,
            header,
            refuses_totals: !csv.keep_totals && width.is_some(),
        })
    }

    /// An option that would read a row, whose `cell` is at fault or else its number of cells.
    fn advice(&self, cells: &[String], cell: Option<&str>) -> Option<String> {
        let is_null = |cell: &&str| {
            ["\\N", "NULL", "null", "NA", "N/A", "n/a", "None", "(null)"].contains(cell)
        };
        if cells[0].starts_with('#') {
            Some("if this is a comment, add `.comment(\"#\")`".into())
        } else if self.wordy_row == Some(crc32fast::hash(cells.concat().as_bytes()))
            && cell.is_some()
        {
            Some("if this row only describes the columns, add `.rows_under_header(1)`".into())
        } else if let Some(null) =
            cell.filter(is_null).filter(|cell| !self.nulls.iter().any(|null| null == cell))
        {
            Some(format!(
                "if that means no value, add `.null({null:?})` and make the field an `Option`"
            ))
        } else {
            let long = long_separator(&self.header, self.syntax).filter(|_| cell.is_none())?;
            Some(format!("if the separator is {long:?}, add `.separator({long:?})`"))
        }
    }

    /// A row of the wrong shape explains any error in its cells, so that is looked for first.
    #[cold]
    fn explain(&self, record: Record, text: &str, error: CellError) -> Error {
        let name = |index: usize| {
            let name =
                self.header.get(index).map(String::as_str).or(self.fields.get(index).copied());
            name.map_or_else(|| (index + 1).to_string(), String::from)
        };
        let (cells, well_formed) = self.syntax.split(text);
        let more_lines = count_line_breaks(text.as_bytes());
        let misshapen = |field: Option<&str>, problem: String| match more_lines {
            0 => BadRecord::new(field, problem, Some(format!(": {}", quoted(text)))).into(),
            _ => Unskippable(format!(
                "{problem}; a quote in this row runs on for {}",
                count(more_lines, "more line")
            ))
            .into(),
        };
        if !well_formed {
            let problem = match self.syntax.may_lack_escape(text.as_bytes()) {
                true => format!("a backslash stands before a quote; {ESCAPE_ADVICE}"),
                false => {
                    "text follows the closing quote; inside a quoted field, write a quote as two"
                        .into()
                }
            };
            return misshapen(Some(&name(cells.len())), problem);
        }
        let taken = if let Problem::Width(width) = *error.problem() { Some(width) } else { None };
        let Some(width) = self.width.filter(|&width| width != cells.len()).or(taken) else {
            let Some((column, _)) = error.column() else {
                return self
                    .mapping
                    .lack_of_column(&error)
                    .unwrap_or_else(|| error.blame(None, Some(text)));
            };
            let error = match (error.problem(), self.advice(&cells, Some(&cells[column]))) {
                (Problem::Expected(what), Some(advice)) if !what.contains(".null(") => {
                    CellError::expected(format!(
                        "{} ({advice})",
                        what.split(" (").next().unwrap_or(what)
                    ))
                }
                _ => error,
            };
            return error.blame(Some(&name(column)), Some(&cells[column]));
        };
        let problem = format!("expected {}, found {}", count(width, "field"), cells.len());
        if let Some(advice) = self.advice(&cells, None) {
            return misshapen(None, format!("{problem}; {advice}"));
        }
        match cells.len() < width && more_lines == 0 {
            true => record.incomplete(format!(
                "{problem} (if this is a total or a note, remove it or declare `.trailer(..)`)"
            )),
            false => misshapen(None, problem + "; quote any field that contains the separator"),
        }
    }
}

impl<T: DeserializeOwned> Decoder<T> for CsvDecoder {
    type Scratch = Index;

    #[inline(always)]
    fn decode(&self, record: Record, index: &mut Index) -> Result<T> {
        let text = &*record.text()?;
        let text = self
            .trailing
            .as_ref()
            .map_or(Ok(text), |end| self.without_trailing(record, text, end))?;
        let is_well_formed = self.syntax.index(text, index);
        let is_suspect = self.header_row.as_ref().is_some_and(|header| {
            header.len() == text.len() && header.as_bytes().first() == text.as_bytes().first()
        }) || (self.refuses_totals && self.may_be_totals(text))
            || !is_well_formed
            || index.spans.len() != self.header.len();
        if is_suspect {
            self.check(record, text, index, is_well_formed)?;
        }
        // With no spans, each cell takes the long way, on which it may be a declared null.
        let spans = if self.nulls.is_empty() { &index.spans[..] } else { &[] };
        let mut line = Line { decoder: self, text, spans, index };
        self.mapping.read_or(&mut line, |_, error| self.explain(record, text, error))
    }
}

impl CsvDecoder {
    #[inline(never)]
    fn without_trailing<'a>(
        &self,
        record: Record,
        row: &'a str,
        separator: &str,
    ) -> Result<&'a str> {
        let shorter =
            row.strip_suffix(separator).or_else(|| row.strip_suffix(' ')?.strip_suffix(separator));
        let is_no_text = |_: &&str| {
            self.syntax.unusual.is_none()
                || self.syntax.split(row).0.last().is_some_and(String::is_empty)
        };
        match shorter.filter(is_no_text) {
            None if self.header_row.as_deref() != Some(row) => Err(record
                .incomplete("the first rows end with a separator, and this one does not".into())),
            shorter => Ok(shorter.unwrap_or(row)),
        }
    }

    #[inline(always)]
    fn may_be_totals(&self, row: &str) -> bool {
        may_be_totals(row.as_bytes().strip_prefix(&[self.syntax.quote]).unwrap_or(row.as_bytes()))
    }

    #[inline(never)]
    fn check(&self, record: Record, text: &str, index: &Index, is_well_formed: bool) -> Result<()> {
        check_cell_count(index.spans.len())?;
        if self.header_row.as_deref() == Some(text) {
            bail!(BadRecord::new(None, "the header is repeated here; remove this row", None));
        }
        if self.refuses_totals && self.may_be_totals(text) && is_totals(&self.syntax.split(text).0)
        {
            let problem = "this looks like a row of totals; remove it or declare `.trailer(..)`, \
                           or if it is a record add `.keep_totals()`";
            bail!(BadRecord::new(None, problem, Some(format!(": {}", quoted(text)))));
        }
        if !is_well_formed || !(self.header.is_empty() || index.spans.len() == self.header.len()) {
            return Err(self.explain(record, text, Problem::Width(self.header.len()).into()));
        }
        Ok(())
    }
}

/// A record being read.
struct Line<'a> {
    decoder: &'a CsvDecoder,
    text: &'a str,
    spans: &'a [Range<usize>],
    index: &'a Index,
}

impl Cells for Line<'_> {
    #[inline(always)]
    fn width(&self) -> usize {
        self.index.spans.len()
    }

    #[inline(always)]
    fn text(&mut self, column: usize) -> Option<&str> {
        match self.text.get(self.spans.get(column)?.clone()) {
            Some(text) => Some(text),
            None => Some(self.index.text(self.text, column))
                .filter(|text| !text.is_empty() || self.decoder.quotes_all),
        }
    }

    fn cell(&mut self, column: usize) -> Result<Cell<'_>, CellError> {
        let (CsvDecoder { syntax, quotes_all, nulls, .. }, Self { text, index, .. }) =
            (self.decoder, &self);
        let is_bare = text.get(index.spans[column].clone()).is_some();
        // A row of nothing but `None` starts with quotes, or it would be passed over.
        let is_filler = || column == 0 && text.bytes().skip(2).all(|byte| byte == syntax.separator);
        let is_unquoted =
            || is_bare && !text.as_bytes()[..index.spans[column].start].ends_with(&[syntax.quote]);
        Ok(match index.text(text, column) {
            cell if nulls.iter().any(|null| null == cell) && is_unquoted() => Cell::Null,
            cell if !nulls.is_empty() => Cell::Text(cell.into()),
            "" if is_bare
                || *quotes_all
                || is_filler()
                || index.has_needless_quotes(*syntax, text) =>
            {
                Cell::Null
            }
            text => Cell::Text(text.into()),
        })
    }
}
