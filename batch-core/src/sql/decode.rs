//! A result's rows as items, and what to say when they are not.

use std::any::type_name;

use anyhow::Error;
use serde::de::DeserializeOwned;

use super::driver::Rows;
use crate::connect::{BadRecord, Unskippable, quoted};
use crate::rows::{Cell, CellError, Cells, Heading, Mapping, Problem};
use crate::text::{count, list, short_type_name};

/// Makes values of one type from the rows of one query.
pub struct Decoder {
    mapping: Mapping,
    /// Whether the rows come through a reader, which has options.
    has_reader: bool,
}

/// A row, with the number of its columns that the user has selected.
struct Row<'a>(&'a dyn Rows, usize, usize);

impl Cells for Row<'_> {
    fn width(&self) -> usize {
        self.2
    }

    #[inline]
    fn text(&mut self, column: usize) -> Option<&str> {
        self.0.text(self.1, column)
    }

    #[inline]
    fn cell(&mut self, column: usize) -> Result<Cell<'_>, CellError> {
        self.0.cell(self.1, column)
    }
}

impl Decoder {
    /// `optional` are the fields that the reader, if there is one, lets go without a column.
    pub fn new<T: DeserializeOwned>(
        names: &[String],
        optional: Option<&[String]>,
    ) -> Result<Self, Unskippable> {
        let heading =
            Heading { names, optional: optional.unwrap_or_default(), ..Heading::default() };
        let mapping = Mapping::new::<T>(heading).map_err(|error| match *error.problem() {
            Problem::Width(width) => Unskippable(format!(
                "`{}` takes {}, and the query has {}",
                short_type_name(type_name::<T>()),
                count(width, "column"),
                list(names)
            )),
            _ => Unskippable(error.to_string()),
        })?;
        Ok(Self { mapping, has_reader: optional.is_some() })
    }

    #[inline]
    pub fn decode<T: DeserializeOwned>(&self, rows: &dyn Rows, row: usize) -> anyhow::Result<T> {
        let item = self.mapping.read(&mut Row(rows, row, self.mapping.keys().len()));
        item.map_err(|error| self.explain(error, rows, row))
    }

    #[cold]
    fn explain(&self, error: CellError, rows: &dyn Rows, row: usize) -> Error {
        let columns = &rows.names()[..self.mapping.keys().len()];
        let no_column = |field: &str, may_be_optional| {
            let advice = match may_be_optional {
                true => format!("add `.optional([{field:?}])`"),
                false => "mark the field `#[serde(default)]`".into(),
            };
            Unskippable(format!(
                "the query has no column for the field `{field}`; it has {}. Select one `AS {field}`, \
                 or {advice}",
                list(columns)
            ))
        };
        let (column, rust_type) = match (error.problem(), error.column()) {
            (Problem::Unfilled(field), _) => return no_column(field, self.has_reader).into(),
            (Problem::Missing(field), None) => return no_column(field, false).into(),
            (_, None) => return error.blame(None, None),
            (_, Some(guilty)) => guilty,
        };
        let cell = rows.cell(row, column).ok();
        let is_endless = |text: &str| {
            ["infinity", "-infinity", "9999-12-3", "10000-"].iter().any(|end| text.starts_with(end))
        };
        let types = format!(
            "the column's {} does not fit {}{}",
            rows.type_name(row, column),
            match rust_type {
                "" => "its field".into(),
                name => format!("`{}`", short_type_name(name)),
            },
            match &cell {
                Some(Cell::Text(text)) if is_endless(text) => " (a `String` takes any time)",
                _ => "",
            }
        );
        misfit(&columns[column], &types, error, cell.as_ref())
    }
}

/// The error for a value that cannot go from one of two `types` to the other.
pub fn misfit(column: &str, types: &str, error: CellError, value: Option<&Cell>) -> Error {
    let (problem, detail) = match error.problem() {
        Problem::Unfit(why) => return Unskippable(format!("`{column}`: {types}: {why}")).into(),
        Problem::Expected(what) => {
            let found = value.and_then(|value| value.text().ok());
            (
                format!("{types}: expected {what}"),
                found.map(|text| format!(", found {}", quoted(&text))),
            )
        }
        // A type's own complaint may quote the value.
        other => (types.into(), Some(format!(": {other}"))),
    };
    BadRecord::new(Some(column), problem, detail).into()
}
