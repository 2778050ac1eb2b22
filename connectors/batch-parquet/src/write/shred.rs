//! Taking items apart into leaves, on all cores.

use batch_core::connect::Encoder;
use batch_core::rows::{Cell, CellError, Column, Parts, Scalar, Type, in_order, write_in_order};
use batch_core::{Result, ensure};
use parquet::basic::Type as Physical;
use parquet::schema::types::SchemaDescPtr;
use serde::Serialize;

use super::footer::schema;
use super::page::{Codec, Mark, Page, Values};

/// Fewer bytes of values are not worth pages of their own.
pub const LEAST_PAGES_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct Shredder {
    pub(super) columns: Vec<Column>,
    pub(super) schema: SchemaDescPtr,
    pub(super) codec: Codec,
    /// Of each column.
    first_leaves: Vec<usize>,
    /// Of each leaf.
    physical: Vec<Physical>,
}

#[derive(Default)]
pub struct Batch {
    pub(super) leaves: Vec<Values>,
    /// Each leaf's, after each item.
    marks: Vec<Mark>,
    /// A page for each leaf of the first so many items, in the hope that all of them are written at once.
    pub(super) pages: Option<(usize, Vec<Page>)>,
    bytes: usize,
}

impl Batch {
    /// Where a `leaf` is after so many `items`.
    pub(super) fn mark(&self, items: usize, leaf: usize) -> Mark {
        items.checked_sub(1).map_or((0, 0), |last| self.marks[last * self.leaves.len() + leaf])
    }
}

/// Where a value goes.
#[derive(Clone, Copy, Default)]
struct Place {
    leaf: usize,
    /// The levels of what it is in.
    defined: u8,
    depth: u8,
    /// At which level it repeats.
    repeated: u8,
}

fn count_leaves(column: &Column) -> usize {
    match &column.holds {
        Type::List(item) => count_leaves(item),
        Type::Map(value) => 1 + count_leaves(value),
        Type::Record(fields) => fields.iter().map(count_leaves).sum(),
        _ => 1,
    }
}

impl Shredder {
    pub(super) fn new(columns: Vec<Column>, codec: Codec) -> Result<Self> {
        let schema = schema(&columns)?;
        ensure!(
            schema.columns().iter().all(|leaf| leaf.max_def_level() < 100),
            "the columns are nested too deeply"
        );
        let first_leaves = columns
            .iter()
            .scan(0, |next, column| Some(std::mem::replace(next, *next + count_leaves(column))))
            .collect();
        let physical = schema.columns().iter().map(|leaf| leaf.physical_type()).collect();
        Ok(Self { columns, schema, codec, first_leaves, physical })
    }

    /// A page for each of the `leaves`, up to its `mark`.
    pub(super) fn pages(
        &self,
        leaves: &[Values],
        mark: impl Fn(usize) -> Mark,
    ) -> Result<Vec<Page>> {
        let leaves = leaves.iter().zip(self.schema.columns()).enumerate();
        leaves.map(|(index, (values, leaf))| values.page(mark(index), leaf, self.codec)).collect()
    }

    #[inline]
    fn shred(
        &self,
        column: &Column,
        cell: &Cell,
        place: Place,
        leaves: &mut [Values],
    ) -> Result<(), CellError> {
        let inside = Place { defined: place.defined + u8::from(column.is_optional), ..place };
        match (cell, &column.holds) {
            (Cell::Null, _) if column.is_optional => leave_out(column, place, leaves),
            (Cell::Null, _) => {
                return Err(CellError::expected("a value, since its column is not optional"));
            }
            (_, Type::List(_) | Type::Map(_) | Type::Record(_)) => {
                self.shred_parts(column, cell, inside, leaves)?;
            }
            (_, holds) => self.push(holds.scalar(cell)?, inside, leaves),
        }
        Ok(())
    }

    #[inline]
    fn push(
        &self,
        scalar: Scalar,
        Place { leaf, defined, repeated, .. }: Place,
        leaves: &mut [Values],
    ) {
        leaves[leaf].levels.push([defined, repeated]);
        leaves[leaf].push(scalar, self.physical[leaf]);
    }

    fn shred_parts(
        &self,
        column: &Column,
        cell: &Cell,
        mut place: Place,
        leaves: &mut [Values],
    ) -> Result<(), CellError> {
        let item = |index| {
            let depth = place.depth + 1;
            Place {
                defined: place.defined + 1,
                depth,
                repeated: if index == 0 { place.repeated } else { depth },
                ..place
            }
        };
        match &column.holds {
            Type::Record(fields) => in_order(cell, fields, |field, cell| {
                self.shred(&fields[field], cell, place, leaves)
                    .map(|()| place.leaf += count_leaves(&fields[field]))
            })?,
            Type::List(_) | Type::Map(_) if matches!(cell, Cell::Json(json) if json == "[]" || json == "{}") =>
            {
                leave_out(column, place, leaves);
            }
            Type::List(element) if let Parts::List(cells) = cell.parts()? => {
                cells
                    .iter()
                    .enumerate()
                    .try_for_each(|(index, cell)| self.shred(element, cell, item(index), leaves))?;
            }
            Type::Map(value) if let Parts::Record(entries) = cell.parts()? => {
                for (index, (key, cell)) in entries.iter().enumerate() {
                    self.push(Scalar::Bytes(key.as_bytes().into()), item(index), leaves);
                    self.shred(value, cell, Place { leaf: place.leaf + 1, ..item(index) }, leaves)?;
                }
            }
            _ => return Err(CellError::expected("a list or a map, as its column says")),
        }
        Ok(())
    }
}

/// For a null, or an empty list.
fn leave_out(column: &Column, Place { leaf, defined, repeated, .. }: Place, leaves: &mut [Values]) {
    leaves[leaf..][..count_leaves(column)]
        .iter_mut()
        .for_each(|leaf| leaf.levels.push([defined, repeated]));
}

impl<T: Serialize> Encoder<T> for Shredder {
    type Batch = Batch;

    #[inline]
    fn put(&self, batch: &mut Batch, item: T) -> Result<()> {
        let Batch { leaves, marks, bytes, .. } = batch;
        if leaves.is_empty() {
            leaves.resize(self.physical.len(), Values::default());
        }
        write_in_order(&item, &self.columns, |column, cell| {
            self.shred(
                &self.columns[column],
                cell,
                Place { leaf: self.first_leaves[column], ..Place::default() },
                leaves,
            )
        })?;
        marks.extend(leaves.iter().map(Values::mark));
        *bytes = leaves.iter().map(|leaf| leaf.bytes.len() + leaf.levels.len()).sum();
        Ok(())
    }

    fn truncate(&self, batch: &mut Batch, items: usize) {
        for leaf in 0..batch.leaves.len() {
            let mark = batch.mark(items, leaf);
            batch.leaves[leaf].truncate(mark);
        }
        batch.marks.truncate(items * batch.leaves.len());
        (batch.pages, batch.bytes) = (None, if items == 0 { 0 } else { batch.bytes });
    }

    fn bytes(&self, batch: &Batch) -> usize {
        batch.bytes
    }

    fn close(&self, batch: &mut Batch, items: usize) {
        let pages = (batch.bytes >= LEAST_PAGES_BYTES && items > 0)
            .then(|| self.pages(&batch.leaves, |leaf| batch.mark(items, leaf)));
        batch.pages = pages.and_then(Result::ok).map(|pages| (items, pages));
    }
}
