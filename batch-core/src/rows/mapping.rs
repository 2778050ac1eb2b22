//! Which column fills which field, settled once for a file or a query.

use std::collections::HashMap;
use std::sync::OnceLock;

use anyhow::bail;
use serde::de::{DeserializeOwned, DeserializeSeed};

use super::hidden::Plans;
use super::names::is_one_letter_off;
use super::read::{Filling, Give, Reading};
use super::shape::{fields, probe};
use super::{Cell, CellError, Field, Kind, Problem, Shape, Spelling, find_name, known, trial};
use crate::pipeline::Unskippable;
use crate::secret::quoted;

/// One row, whose cells are asked for in any order, and perhaps again.
pub trait Cells {
    /// How many there are.
    fn width(&self) -> usize;

    /// One of them.
    fn cell(&mut self, column: usize) -> Result<Cell<'_>, CellError>;

    /// A short cut: the cell if it is plain text. In a file with a [`Spelling`], null is `""`.
    #[inline]
    fn text(&mut self, _column: usize) -> Option<&str> {
        None
    }
}

impl Cells for &[Cell<'_>] {
    fn width(&self) -> usize {
        self.len()
    }

    fn cell(&mut self, column: usize) -> Result<Cell<'_>, CellError> {
        self.get(column)
            .cloned()
            .ok_or_else(|| serde::de::Error::custom("the row has no such cell"))
    }
}

/// What all rows of a file or a query have in common.
#[derive(Clone, Copy, Debug, Default)]
pub struct Heading<'a> {
    /// Those of the columns. With none, cells go by position.
    pub names: &'a [String],
    /// The `Option` fields that may go without a column.
    pub optional: &'a [String],
    /// For a file that people write, in which null is also empty text, and blank text is null to
    /// any type but text. `None` if the cells have types of their own, as in a database.
    pub spelling: Option<&'a Spelling>,
    /// The variant of an enum that all rows are. Otherwise each row's first cell names one.
    pub variant: Option<&'a str>,
}

/// Makes items of one type from rows.
///
/// A struct finds its columns by name, as [`find_name`] does. A map takes them all, a tuple or
/// list takes them in order, and any other type takes the only one.
#[derive(Debug)]
pub struct Mapping {
    names: Vec<String>,
    pub(super) keys: Vec<String>,
    /// A struct's fields and their aliases. `None` for another type.
    fields: Option<Vec<&'static str>>,
    is_map: bool,
    pub(super) optional: Vec<String>,
    pub(super) spelling: Option<Spelling>,
    pub(super) variant: Option<String>,
    /// Whether the type takes a column's value, rather than the row.
    pub(super) takes_cell: bool,
    /// A struct's fields, in their order.
    fillings: Vec<Filling>,
    /// Whether each of those has one column, so that no names need be compared.
    in_order: bool,
    has_gaps: bool,
    /// Whether it is known beforehand that serde hides fields.
    is_flattened: bool,
    lacking: OnceLock<Option<&'static str>>,
    pub(super) plans: Plans,
}

impl Mapping {
    /// For items of type `T`, which is then what [`read`](Self::read) must be asked for.
    pub fn new<T: DeserializeOwned>(heading: Heading) -> Result<Self, CellError> {
        let Heading { names, optional, spelling, variant } = heading;
        let (found, fields) = (probe::<T>(variant.as_slice()), fields::<T>(variant));
        let Shape { list, kind, .. } = found.shape;
        let takes = match kind {
            _ if spelling.is_some() || variant.is_some() || names.is_empty() => Some(names.len()),
            _ if list => Some(names.len()).filter(|&columns| columns != 1),
            Kind::Struct(_) | Kind::Map => Some(names.len()),
            Kind::Tuple(len) => Some(len),
            Kind::Unknown if names.len() > 1 => Some(names.len()),
            _ => None,
        };
        if takes.unwrap_or(1) != names.len() {
            return Err(Problem::Width(takes.unwrap_or(1)).into());
        }
        let all = fields.concat();
        let keys: Vec<String> =
            names.iter().map(|name| find_name(name, &all).unwrap_or(name).into()).collect();
        let filling = |names: &&[&'static str]| {
            let is_named = |key: &String| names.contains(&key.as_str());
            match keys.iter().position(is_named) {
                Some(column) => Filling::Column(column),
                None if optional.iter().any(is_named) => Filling::Optional,
                None => Filling::Lacking(names[0]),
            }
        };
        let fillings: Vec<_> = fields.iter().filter(|_| !keys.is_empty()).map(filling).collect();
        let unread: Vec<_> = keys.iter().filter(|key| !all.contains(&key.as_str())).collect();
        for (names, _) in fields.iter().zip(&fillings).filter(|(_, filling)| !filling.is_column()) {
            if let Some(key) = unread.iter().find(|key| is_one_letter_off(key, names[0])) {
                tracing::warn!(
                    "no column fills the field `{}`, and the column {} is not read; if they are the \
                     same, rename one",
                    names[0],
                    quoted(key)
                );
            }
        }
        let ignores =
            |key: &&String| probe::<T>(&[variant.as_slice(), &[key]].concat()).key.is_some();
        Ok(Self {
            in_order: found.is_derived
                && !fillings.is_empty()
                && fillings.iter().all(Filling::is_column)
                && fillings.len() + unread.len() == keys.len()
                && unread.first().is_none_or(ignores),
            has_gaps: fillings.iter().any(|filling| matches!(filling, Filling::Lacking(_))),
            is_flattened: found.is_derived && kind == Kind::Map,
            lacking: OnceLock::new(),
            fillings,
            optional: optional.into(),
            spelling: spelling.cloned(),
            variant: variant.map(Into::into),
            takes_cell: takes.is_none(),
            plans: Plans::default(),
            names: names.into(),
            is_map: kind == Kind::Map,
            fields: (!all.is_empty()).then_some(all),
            keys,
        })
    }

    /// What the type calls each column.
    pub fn keys(&self) -> &[String] {
        &self.keys
    }

    /// Whether the type looks at this column.
    pub fn reads(&self, column: usize) -> bool {
        self.fields.as_ref().is_none_or(|fields| fields.contains(&self.keys[column].as_str()))
    }

    /// Fails if two columns that the type reads by name have the same one.
    pub fn check_distinct(&self) -> anyhow::Result<()> {
        let mut used = HashMap::new();
        for (index, key) in self.keys.iter().enumerate() {
            let is_read = self.is_map || (self.fields.is_some() && self.reads(index));
            if let Some(first) = used.insert(key, index).filter(|_| is_read) {
                let advice = match key.is_empty() {
                    true => "name them, or if this row is a title add `.title_rows(..)`",
                    false => "rename or remove one",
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

    /// What a step is to see if the `error` is that a field has no column.
    #[cold]
    pub fn lack_of_column(&self, error: &CellError) -> Option<anyhow::Error> {
        let present = Vec::from_iter(self.names.iter().map(|name| quoted(name))).join(", ");
        let no_column =
            |field: &str| format!("the header has no column `{field}`; it has {present}");
        let problem = match (error.problem(), error.column()) {
            (Problem::Missing(field), None) => no_column(field),
            (Problem::Unfilled(field), _) => format!(
                "{}. If it has another name, give the field that `#[serde(alias = \"..\")]`; if it \
                 may be absent, add `.optional([{field:?}])`",
                no_column(field)
            ),
            _ => return None,
        };
        Some(Unskippable(problem).into())
    }

    /// As [`read`](Self::read), with an error that names the column and its value.
    #[inline(always)]
    pub fn item<T: DeserializeOwned>(&self, row: &mut impl Cells) -> anyhow::Result<T> {
        self.read(row).map_err(|error| self.blame(row, error))
    }

    #[cold]
    fn blame(&self, row: &mut impl Cells, error: CellError) -> anyhow::Error {
        let Some((column, _)) = error.column() else {
            return self.lack_of_column(&error).unwrap_or_else(|| error.blame(None, None));
        };
        let name = self.names.get(column).cloned().unwrap_or_else(|| (column + 1).to_string());
        let found = row.cell(column).ok().and_then(|cell| Some(cell.text().ok()?.into_owned()));
        error.blame(Some(&name), found.as_deref())
    }

    /// `row` as an object or, without names, an array. A cell that cannot be read is the reason why.
    pub fn json(&self, row: &mut impl Cells) -> String {
        let columns = 0..if self.names.is_empty() { row.width() } else { self.names.len() };
        let part = |column: usize| {
            let value = row
                .cell(column)
                .map_or_else(|error| error.to_string().into(), |cell| cell.to_json());
            match self.names.get(column) {
                Some(name) => format!("{}:{value}", serde_json::Value::from(name.as_str())),
                None => value.to_string(),
            }
        };
        let parts = Vec::from_iter(columns.map(part)).join(",");
        if self.names.is_empty() { format!("[{parts}]") } else { format!("{{{parts}}}") }
    }

    /// The item that `row` is. If there are names, it must have a cell for each and no more.
    #[inline(always)]
    pub fn read<T: DeserializeOwned>(&self, row: &mut impl Cells) -> Result<T, CellError> {
        let (cells, names) = (row.width(), self.keys.len());
        if names > 0 && cells != names {
            return Err(serde::de::Error::custom(format_args!(
                "expected {names} cells, found {cells}"
            )));
        }
        self.read_or(row, |_, error| error)
    }

    /// The same with an error that `explain` makes, which saves a copy of the item. The caller
    /// has checked the row's width.
    #[inline(always)]
    pub fn read_or<T: DeserializeOwned, R: Cells, E>(
        &self,
        row: &mut R,
        explain: impl FnOnce(&R, CellError) -> E,
    ) -> Result<T, E> {
        let plain = self.spelling.as_ref().filter(|_| !(self.has_gaps | self.is_flattened));
        // Both ways fill the same place, so the item is not moved.
        let mut item = match plain {
            Some(spelling) => T::deserialize(&mut self.reading(AllText(&mut *row, spelling))),
            None => self.read_with_care(row),
        };
        if plain.is_some() && (item.is_err() || trial::has_met_hidden()) {
            item = self.read_with_care(row);
        }
        item.map_err(|error| explain(row, error))
    }

    #[inline(always)]
    fn reading<G: Give>(&self, row: G) -> Reading<'_, G> {
        Reading::new(self, row, if self.in_order { &self.fillings } else { &[] })
    }

    #[inline(never)]
    fn read_with_care<T: DeserializeOwned>(&self, row: &mut impl Cells) -> Result<T, CellError> {
        let plain = (!self.is_flattened).then(|| self.reading(AnyCells(&mut *row, self)).run());
        let plain = plain.filter(|_| !trial::has_met_hidden());
        let item = plain.unwrap_or_else(|| self.plans.read(self, row));
        trial::forget_hidden();
        // By name, serde makes `None` of an `Option` with no column. In order, it accepts the lack
        // only of a field that has a default. Only a row that fits the type gets that far.
        let find_lacking = || {
            let mut reading = Reading::new(self, AnyCells(row, self), &self.fillings);
            reading.run::<T>().err().filter(|error| error.column().is_none()).and(reading.lacking)
        };
        match (item.is_ok() && self.has_gaps).then(|| *self.lacking.get_or_init(find_lacking)) {
            Some(Some(field)) => Err(Problem::Unfilled(field.into()).into()),
            _ => item,
        }
    }

    #[inline(never)]
    pub(super) fn give_cell<'de, S: DeserializeSeed<'de>>(
        &self,
        row: &mut (impl Cells + ?Sized),
        column: usize,
        seed: S,
    ) -> Result<S::Value, CellError> {
        // A column that the type ignores may be of a type that cannot be read.
        let cell = if known::is_ignored::<S::Value>() { Cell::Null } else { row.cell(column)? };
        match (&cell, &self.spelling) {
            (Cell::Text(text), _) if text.is_empty() && known::is_optional_text::<S::Value>() => {
                seed.deserialize(cell)
            }
            (Cell::Text(text), Some(spelling)) => seed.deserialize(Field(text, spelling)),
            (Cell::Null, Some(spelling)) => seed.deserialize(Field("", spelling)),
            _ => seed.deserialize(cell),
        }
    }
}

/// A row's cells as they are.
struct AnyCells<'a, R>(&'a mut R, &'a Mapping);

impl<R: Cells> Give for AnyCells<'_, R> {
    fn width(&self) -> usize {
        self.0.width()
    }

    #[inline(always)]
    fn give<'de, S: DeserializeSeed<'de>>(
        &mut self,
        column: usize,
        seed: S,
    ) -> Result<S::Value, CellError> {
        if known::is_string::<S::Value>()
            && self.1.spelling.is_none()
            && let Some(text) = self.0.text(column).filter(|text| !text.is_empty())
        {
            return seed.deserialize(Field::plain(text));
        }
        self.1.give_cell(self.0, column, seed)
    }
}

/// Fails at a cell that is no plain text. With no other way to go, each value stays in registers.
struct AllText<'a, R>(&'a mut R, &'a Spelling);

impl<R: Cells> Give for AllText<'_, R> {
    const BLAMES: bool = false;

    #[inline(always)]
    fn width(&self) -> usize {
        self.0.width()
    }

    #[inline(always)]
    fn give<'de, S: DeserializeSeed<'de>>(
        &mut self,
        column: usize,
        seed: S,
    ) -> Result<S::Value, CellError> {
        match self.0.text(column) {
            Some(text) => seed.deserialize(Field(text, self.1)),
            None => Err(Problem::Nested.into()),
        }
    }
}
