//! The columns of a typed file, and an item's cells in their order.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Column, TimeUnit, Type};
use crate::rows::shape::{fields_at, probe};
use crate::rows::{Cell, CellError, CellSink, Kind, Label, Parts, Problem, Shape, schema, write};

/// A `Decimal` does not say how many digits it has.
const UNDECLARED: Type = Type::Decimal { precision: 0, scale: 0 };

/// The columns of a file that has types of its own.
///
/// ```
/// use batch_core::rows::{Column, Schema, Type};
///
/// #[derive(serde::Deserialize)]
/// struct Sale { sku: String, note: Option<String> }
///
/// let declared = Schema::new([Column::new("sku", Type::Text), Column::new("note", Type::Text).optional()]);
/// assert_eq!(Schema::of::<Sale>().columns()?, declared.columns()?);
/// # batch_core::Result::<()>::Ok(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Schema {
    columns: Vec<Column>,
    changes: Vec<(String, Type)>,
}

impl Schema {
    /// These columns, for any items that have such fields or keys.
    pub fn new(columns: impl IntoIterator<Item = Column>) -> Self {
        Self { columns: columns.into_iter().collect(), changes: Vec::new() }
    }

    /// The fields of the struct `T`. Times are in microseconds, and a type that does not say what it is, such
    /// as a `serde_json::Value`, is JSON.
    pub fn of<T: DeserializeOwned>() -> Self {
        let fields = schema::<T>().unwrap_or_default();
        Self::new(
            fields.into_iter().map(|(name, _)| column::<T>(&[name], &[Shape::of::<T>().kind])),
        )
    }

    /// Declares how many digits a `Decimal` field has, and how many of them follow the point.
    pub fn decimal(self, field: impl Into<String>, precision: u8, scale: u8) -> Self {
        self.with(field, Type::Decimal { precision, scale })
    }

    /// Changes the type of a field, or of the items of one that is a list or map. A nested one has a path
    /// such as `lines.amount`.
    pub fn with(mut self, field: impl Into<String>, holds: Type) -> Self {
        self.changes.push((field.into(), holds));
        self
    }

    /// The outcome, or what is still to be declared.
    pub fn columns(&self) -> Result<Vec<Column>> {
        ensure!(
            !self.columns.is_empty(),
            "the item type is no plain struct, so its columns must be declared with `create_with(path, Schema::new([..]))`"
        );
        let mut whole = Column::new("", Type::Record(self.columns.clone()));
        for (path, holds) in &self.changes {
            *find(&mut whole.holds, path)
                .with_context(|| format!("the schema has no field `{path}`"))? = holds.clone();
        }
        check(&whole, "")?;
        Ok(if let Type::Record(columns) = whole.holds { columns } else { Vec::new() })
    }
}

/// That of the part of `T` at `path`, which is inside the kinds `around`.
fn column<T: DeserializeOwned>(path: &[&str], around: &[Kind]) -> Column {
    let found = probe::<T>(path);
    let Shape { optional, list, kind } = found.shape;
    let part = |name| column::<T>(&[path, &[name]].concat(), &[around, &[kind]].concat());
    let holds = match kind {
        Kind::Integer { bits: 8, signed: false } if list => Type::Bytes,
        Kind::Text | Kind::Path | Kind::Choice(_) => Type::Text,
        Kind::Bool => Type::Bool,
        Kind::Integer { bits: 128, .. } => Type::Decimal { precision: 38, scale: 0 },
        Kind::Integer { bits, signed } => Type::Integer { bits, signed },
        Kind::Float { bits } => Type::Float { bits },
        Kind::Decimal => UNDECLARED,
        Kind::Date => Type::Date,
        Kind::Time => Type::Time(TimeUnit::Micros),
        Kind::DateTime => Type::DateTime(TimeUnit::Micros),
        Kind::Timestamp => Type::Timestamp(TimeUnit::Micros),
        Kind::Bytes => Type::Bytes,
        Kind::Struct([_, ..]) if !around.contains(&kind) => {
            Type::Record(fields_at::<T>(path).into_iter().map(|names| part(names[0])).collect())
        }
        Kind::Map if !found.is_derived && around.len() < 8 => Type::Map(part("0").into()),
        _ => Type::Json,
    };
    let is_list = list && !matches!(kind, Kind::Nested | Kind::Integer { bits: 8, signed: false });
    let is_optional = optional || holds == Type::Json;
    let column =
        Column { name: path.last().copied().unwrap_or_default().into(), holds, is_optional };
    // Whether the `Option` is around the list or in it does not show.
    if is_list {
        Column {
            name: column.name.clone(),
            holds: Type::List(column.into()),
            is_optional: optional,
        }
    } else {
        column
    }
}

fn find<'a>(holds: &'a mut Type, path: &str) -> Option<&'a mut Type> {
    match holds {
        Type::List(item) | Type::Map(item) => find(&mut item.holds, path),
        _ if path.is_empty() => Some(holds),
        Type::Record(fields) => fields.iter_mut().find_map(|field| {
            let rest = path.strip_prefix(&field.name)?;
            find(&mut field.holds, if rest.is_empty() { rest } else { rest.strip_prefix('.')? })
        }),
        _ => None,
    }
}

fn check(column: &Column, path: &str) -> Result<()> {
    match &column.holds {
        holds if *holds == UNDECLARED => bail!(
            "a `Decimal` does not say how many digits `{path}` has; declare them, as in \
             `create_with(path, Schema::of::<T>().decimal({path:?}, 18, 2))` for 18 with 2 after the point"
        ),
        &Type::Decimal { precision, scale } => {
            ensure!(
                (1..=38).contains(&precision) && scale <= precision,
                "`{path}` must have from 1 to 38 digits, and no more after its point"
            );
        }
        Type::Integer { bits, .. } => {
            ensure!([8, 16, 32, 64].contains(bits), "`{path}` must have 8, 16, 32 or 64 bits");
        }
        Type::Float { bits } => {
            ensure!([32, 64].contains(bits), "`{path}` must have 32 or 64 bits");
        }
        Type::List(item) | Type::Map(item) => check(item, path)?,
        Type::Record(fields) => {
            let mut names = HashSet::new();
            ensure!(!fields.is_empty(), "`{path}` has no fields");
            for field in fields {
                ensure!(names.insert(&field.name), "the schema has `{}` twice", field.name);
                check(field, format!("{path}.{}", field.name).trim_start_matches('.'))?;
            }
        }
        _ => {}
    }
    Ok(())
}

/// Gives `put` the number and the cell of each of the `columns`, in their order. The `item` has them by name
/// in any order, or by position. A null in a column that is not optional is for `put` to refuse.
#[inline]
pub fn write_in_order(
    item: &impl Serialize,
    columns: &[Column],
    put: impl FnMut(usize, &Cell) -> Result<(), CellError>,
) -> Result<()> {
    let mut row = InOrder { columns, put, next: 0, early: Vec::new(), found: None };
    write(item, &mut row).and_then(|()| row.end()).map_err(|error| match row.found {
        Some((column, found)) => error.blame(Some(&columns[column].name), found.as_deref()),
        None => error.blame(None, None),
    })
}

/// The same for the `fields` of a nested `cell`.
pub fn in_order(
    cell: &Cell,
    fields: &[Column],
    put: impl FnMut(usize, &Cell) -> Result<(), CellError>,
) -> Result<(), CellError> {
    let Parts::Record(entries) = cell.parts()? else {
        return Err(CellError::expected("a struct or a map"));
    };
    let mut row = InOrder { columns: fields, put, next: 0, early: Vec::new(), found: None };
    entries.iter().try_for_each(|(name, cell)| row.take(Some(name), cell)).and_then(|()| row.end())
}

struct InOrder<'a, F> {
    columns: &'a [Column],
    put: F,
    next: usize,
    /// The cells that have come before their turn, by column. Empty until there is one.
    early: Vec<Option<Cell<'static>>>,
    /// The column that `put` has refused, and its value.
    found: Option<(usize, Option<String>)>,
}

impl<F: FnMut(usize, &Cell) -> Result<(), CellError>> InOrder<'_, F> {
    #[inline(always)]
    fn take(&mut self, name: Option<&str>, cell: &Cell) -> Result<(), CellError> {
        match self.columns.get(self.next) {
            Some(column)
                if self.early.is_empty() && name.is_none_or(|name| name == column.name) =>
            {
                self.give(cell)
            }
            _ => self.keep(name.unwrap_or("after the last"), cell),
        }
    }

    #[inline(always)]
    fn give(&mut self, cell: &Cell) -> Result<(), CellError> {
        self.next += 1;
        (self.put)(self.next - 1, cell)
            .inspect_err(|_| self.found = Some((self.next - 1, cell.text().ok().map(Into::into))))
    }

    #[cold]
    fn keep(&mut self, name: &str, cell: &Cell) -> Result<(), CellError> {
        self.early.resize(self.columns.len(), None);
        match self.columns.iter().position(|column| column.name == name) {
            Some(column) if column >= self.next && self.early[column].is_none() => {
                self.early[column] = Some(cell.clone().into_owned());
            }
            Some(_) => {
                return Err(Problem::Unfit(format!("the item has the field `{name}` twice")).into());
            }
            None => {
                return Err(Problem::Unfit(format!(
                    "the schema has no column for the field `{name}`"
                ))
                .into());
            }
        }
        Ok(())
    }

    #[inline]
    fn end(&mut self) -> Result<(), CellError> {
        while self.next < self.columns.len() {
            let cell = self.early.get_mut(self.next).and_then(Option::take);
            self.give(&cell.unwrap_or(Cell::Null))?;
        }
        Ok(())
    }
}

impl<F: FnMut(usize, &Cell) -> Result<(), CellError>> CellSink for InOrder<'_, F> {
    const NESTS: bool = true;

    #[inline(always)]
    fn cell(&mut self, label: Label, cell: &Cell) -> Result<(), CellError> {
        self.take(label.name.as_str(), cell)
    }

    fn variant(&mut self, _: &str) -> Result<(), CellError> {
        Err(Problem::Unfit(
            "the rows of this format cannot be an enum; make it a field of a struct".into(),
        )
        .into())
    }
}
