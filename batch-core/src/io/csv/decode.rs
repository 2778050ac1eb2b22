//! A record's cells as a value, and what to say when they are not one.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Error, Result, bail};
use serde::de::DeserializeOwned;

use super::header::Dialect;
use super::split::{Index, Syntax, check_cell_count};
use super::totals::{is_totals, may_be_totals};
use crate::connect::format::{Decoder, Record, count_line_breaks};
use crate::connect::{BadRecord, Unskippable, quoted};
use crate::rows::{Cell, CellError, Cells, Heading, Kind, Mapping, Problem, Shape, Spelling};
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
}

impl CsvDecoder {
    pub(super) fn new<T: DeserializeOwned>(
        dialect: &Dialect,
        spelling: &Spelling,
        optional: &[String],
        keep_totals: bool,
    ) -> Result<Self> {
        let shape = Shape::of::<T>();
        let (syntax, header, mut spelling) =
            (dialect.syntax, dialect.header.clone().unwrap_or_default(), spelling.clone());
        if syntax.separator == b';' {
            spelling.doubt_decimal_point();
        }
        let (fields, width) = match shape.kind {
            _ if shape.list => (&[][..], None),
            Kind::Struct(fields) => (fields, Some(fields.len())),
            Kind::Tuple(len) => (&[][..], Some(len)),
            _ => (&[][..], None),
        };
        let heading =
            Heading { names: &header, optional, spelling: Some(&spelling), variant: None };
        let mapping = Mapping::new::<T>(heading)?;
        check_distinct(mapping.keys(), |key| shape.kind == Kind::Map || fields.contains(&key))?;
        Ok(Self {
            syntax,
            mapping,
            fields,
            width: dialect.header.as_ref().map(Vec::len).or(width),
            header_row: (header.len() > 1)
                .then(|| header.join(&(syntax.separator as char).to_string())),
            quotes_all: dialect.quotes_all,
            header,
            refuses_totals: !keep_totals && width.is_some(),
        })
    }

    fn no_column(&self, field: &str) -> String {
        let present = self.header.iter().map(|cell| quoted(cell)).collect::<Vec<_>>().join(", ");
        format!("the header has no column `{field}`; it has {present}")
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
            return misshapen(
                Some(&name(cells.len())),
                "text follows the closing quote; inside a quoted field, write a quote as two"
                    .into(),
            );
        }
        let taken = if let Problem::Width(width) = *error.problem() { Some(width) } else { None };
        let Some(width) = self.width.filter(|&width| width != cells.len()).or(taken) else {
            return match (error.problem(), error.column()) {
                (Problem::Missing(field), None) => Unskippable(self.no_column(field)).into(),
                (Problem::Unfilled(field), _) => Unskippable(format!(
                    "{}. If it has another name, give the field that `#[serde(alias = \"..\")]`; if it \
                     may be absent, add `.optional([{field:?}])`",
                    self.no_column(field)
                ))
                .into(),
                (_, Some((column, _))) => error.blame(Some(&name(column)), Some(&cells[column])),
                (_, None) => error.blame(None, Some(text)),
            };
        };
        let problem = format!("expected {}, found {}", count(width, "field"), cells.len());
        match cells.len() < width && more_lines == 0 {
            true => record.incomplete(format!(
                "{problem} (if this is a total or a note, remove it or declare `.trailer(..)`)"
            )),
            false => misshapen(None, problem + "; quote any field that contains the separator"),
        }
    }
}

/// Only the columns that the row type `reads` must be distinct.
fn check_distinct(keys: &[String], reads: impl Fn(&str) -> bool) -> Result<()> {
    let mut used = HashMap::new();
    for (index, key) in keys.iter().enumerate() {
        if let Some(first) = used.insert(key, index).filter(|_| reads(key)) {
            let advice = if key.is_empty() {
                "name them, or if this row is a title add `.title_rows(..)`"
            } else {
                "rename or remove one"
            };
            bail!(
                "columns {} and {} of the header are both {}; {advice}",
                first + 1,
                index + 1,
                quoted(key)
            );
        }
    }
    Ok(())
}

impl<T: DeserializeOwned> Decoder<T> for CsvDecoder {
    type Scratch = Index;

    #[inline(always)]
    fn decode(&self, record: Record, index: &mut Index) -> Result<T> {
        let text = &*record.text()?;
        let is_well_formed = self.syntax.index(text, index);
        let is_suspect = self.header_row.as_ref().is_some_and(|header| {
            header.len() == text.len() && header.as_bytes().first() == text.as_bytes().first()
        }) || (self.refuses_totals && may_be_totals(text, self.syntax))
            || !is_well_formed
            || index.spans.len() != self.header.len();
        if is_suspect {
            self.check(record, text, index, is_well_formed)?;
        }
        let mut line = Line { decoder: self, text, spans: &index.spans, index };
        self.mapping.read_or(&mut line, |_, error| self.explain(record, text, error))
    }
}

impl CsvDecoder {
    #[inline(never)]
    fn check(&self, record: Record, text: &str, index: &Index, is_well_formed: bool) -> Result<()> {
        check_cell_count(index.spans.len())?;
        if self.header_row.as_deref() == Some(text) {
            bail!(BadRecord::new(None, "the header is repeated here; remove this row", None));
        }
        if self.refuses_totals && is_totals(text, self.syntax) {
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
        let (CsvDecoder { syntax, quotes_all, .. }, Self { text, index, .. }) =
            (self.decoder, &self);
        let is_bare = text.get(index.spans[column].clone()).is_some();
        // A row of nothing but `None` starts with quotes, or it would be passed over.
        let is_filler = || column == 0 && text.bytes().skip(2).all(|byte| byte == syntax.separator);
        Ok(match index.text(text, column) {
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
