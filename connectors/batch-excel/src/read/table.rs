//! Rows as items.

use std::sync::Arc;

use batch_core::connect::{BadRecord, Unit};
use batch_core::rows::{
    Cell, CellError, Cells, Heading, Kind, Mapping, Shape, Spelling, is_totals, may_be_totals,
};
use batch_core::{Result, bail};
use serde::de::DeserializeOwned;

use super::book::{Origin, Value};
use super::header::Layout;
use super::rows::Rows;
use crate::{Excel, column_letters};

const TOTALS: &str = "this looks like a row of totals; remove it or declare `.trailer(..)`, or if it is a record add `.keep_totals()`";

/// What all rows of a sheet share.
pub struct Table {
    pub layout: Layout,
    mapping: Mapping,
    /// For each column, whether its type takes a float as it is.
    takes_floats: Vec<bool>,
    /// Whether a value outside the columns would be lost.
    takes_all: bool,
    /// Whether a row may have more cells than those at the top.
    is_list: bool,
    refuses_totals: bool,
}

impl Table {
    pub fn new<T: DeserializeOwned>(
        options: &Excel,
        layout: Layout,
        optional: &[String],
    ) -> Result<Self> {
        let spelling =
            Spelling::new(&options.date_formats, options.years_from, options.decimal_mark)?;
        spelling.check_readable()?;
        let mapping = Mapping::new::<T>(Heading {
            names: &layout.names,
            optional,
            spelling: Some(&spelling),
            variant: None,
        })?;
        mapping.check_distinct()?;
        let shape = Shape::of::<T>();
        let takes_floats = |column: usize| {
            let Shape { kind, optional, .. } = match shape.kind {
                _ if shape.list => shape,
                Kind::Struct(fields) if layout.names.is_empty() => {
                    Shape::at::<T>(&fields[column..=column])
                }
                Kind::Struct(_) | Kind::Map if column < layout.names.len() => {
                    Shape::at::<T>(&[&mapping.keys()[column]])
                }
                _ => return false,
            };
            // The second is a `Value`.
            matches!((kind, optional), (Kind::Float { .. }, _) | (Kind::Unknown, true))
        };
        let is_struct = matches!(shape, Shape { kind: Kind::Struct(_), list: false, .. });
        Ok(Self {
            takes_floats: (0..layout.columns.len()).map(takes_floats).collect(),
            takes_all: !is_struct || layout.names.is_empty(),
            is_list: shape.list && layout.names.is_empty(),
            refuses_totals: !options.keep_totals
                && (is_struct || matches!(shape.kind, Kind::Tuple(_))),
            layout,
            mapping,
        })
    }

    /// Whether a value in this column makes a record of its row.
    pub fn looks_at(&self, column: u32) -> bool {
        self.takes_all || self.layout.columns.binary_search(&column).is_ok()
    }
}

pub struct Batch {
    pub(super) table: Arc<Table>,
    pub(super) rows: Rows,
    pub(super) digests: Vec<u32>,
}

impl Batch {
    /// Fails for a row that is no record, or that has a value which no column takes.
    fn check(&self, row: usize) -> Result<()> {
        let (Table { layout, takes_all, is_list, refuses_totals, .. }, entries) =
            (&*self.table, self.rows.entries(row));
        let is_taken = |column: &u32| {
            layout.columns.binary_search(column).is_ok()
                || (*is_list && Some(column) > layout.columns.last())
        };
        let is_blank = |value| matches!(self.rows.cell(value, true), Ok(Cell::Text(text)) if text.trim().is_empty());
        if *takes_all
            && let Some((column, _)) =
                entries.iter().find(|(column, value)| !is_taken(column) && !is_blank(value))
        {
            let problem = format!(
                "column {} has a value here, and is no part of the table; name it, or remove the value",
                column_letters(*column)
            );
            bail!(BadRecord::new(None, problem, None));
        }
        if *refuses_totals
            && has_only_sums(
                entries.iter().map(|(_, value)| value).filter(|value| !is_blank(value)),
            )
        {
            bail!(BadRecord::new(None, TOTALS, None));
        }
        let Some(Ok(Cell::Text(first))) =
            entries.first().map(|(_, value)| self.rows.cell(value, true))
        else {
            return Ok(());
        };
        let texts =
            || Vec::from_iter(self.rows.texts(row).into_iter().filter(|text| !text.is_empty()));
        if layout.names.len() > 1 && layout.names[0] == first && texts() == layout.names {
            bail!(BadRecord::new(None, "the header is repeated here; remove this row", None));
        }
        if *refuses_totals && may_be_totals(first.as_bytes()) && is_totals(&texts()) {
            bail!(BadRecord::new(None, TOTALS, None));
        }
        Ok(())
    }
}

impl<T: DeserializeOwned> Unit<T> for Batch {
    fn rows(&self) -> usize {
        self.rows.len()
    }

    fn bytes(&self) -> usize {
        self.rows.bytes()
    }

    fn decode(&self, row: usize) -> Result<T> {
        self.check(row).and_then(|()| self.table.mapping.item(&mut Row(self, row)))
    }

    fn json(&self, row: usize) -> String {
        self.table.mapping.json(&mut Row(self, row))
    }

    fn digest(&self, row: usize) -> Option<u32> {
        self.digests.get(row).copied()
    }

    fn place(&self, row: usize) -> Option<(&str, u64)> {
        Some((&self.table.layout.sheet, u64::from(self.rows.number(row)) + 1))
    }
}

/// Whether a row has a sum over other rows, and nothing else but formulas and one label.
fn has_only_sums<'a>(values: impl Iterator<Item = &'a Value<(usize, usize)>>) -> bool {
    let (mut has_sum, mut labels) = (false, 0);
    for value in values {
        match value {
            Value::Number(_, origin @ (Origin::Sum | Origin::OtherFormula)) => {
                has_sum |= *origin == Origin::Sum;
            }
            Value::Text(_) if labels == 0 => labels += 1,
            _ => return false,
        }
    }
    has_sum
}

struct Row<'a>(&'a Batch, usize);

impl Cells for Row<'_> {
    fn width(&self) -> usize {
        let Table { layout: Layout { columns, .. }, is_list, .. } = &*self.0.table;
        let ends = self.0.rows.entries(self.1).last().zip(columns.last()).filter(|_| *is_list);
        columns.len() + ends.map_or(0, |((own, _), usual)| own.saturating_sub(*usual) as usize)
    }

    #[inline]
    fn cell(&mut self, index: usize) -> Result<Cell<'_>, CellError> {
        let (Table { layout: Layout { columns, .. }, takes_floats, .. }, entries) =
            (&*self.0.table, self.0.rows.entries(self.1));
        let column = columns
            .get(index)
            .copied()
            .unwrap_or_else(|| columns.first().unwrap_or(&0) + index as u32);
        let takes_float = takes_floats.get(index).or(takes_floats.last()) == Some(&true);
        entries
            .binary_search_by_key(&column, |(column, _)| *column)
            .map_or(Ok(Cell::Null), |at| self.0.rows.cell(&entries[at].1, takes_float))
    }
}
