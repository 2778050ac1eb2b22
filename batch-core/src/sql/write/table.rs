//! Items as rows of a table: encoded by all workers, and written in order.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::witness::Witness;
use crate::connect::{BadRecord, Encoder, Failure, StepContext, TransactionalSink, Unskippable};
use crate::rows::{CellError, Problem};
use crate::sql::cell::for_each_field;
use crate::sql::checkpoints::CheckpointTable;
use crate::sql::decode::misfit;
use crate::sql::driver::{Column, Connection, Habits, TableColumns, Tuples, find_column, put_cell};
use crate::sql::pool::Pool;
use crate::text::{count, short_type_name};

struct Table {
    pool: Arc<Pool>,
    name: String,
    quoted: String,
    columns: Vec<Column>,
    habits: Arc<Habits>,
    /// Of an upsert, as indexes into `columns`.
    key: Option<Vec<usize>>,
    /// Known from the first item on.
    layout: OnceLock<Layout>,
}

/// Where the items' fields go.
struct Layout {
    /// Each field's name, if it has one, and the index of its column.
    fields: Vec<(Option<String>, usize)>,
    shape: TableColumns,
    /// Of an upsert, as indexes into `fields`.
    key: Option<Vec<usize>>,
}

pub struct TableEncoder(Arc<Table>);

pub struct IntoTable {
    pool: Arc<Pool>,
    name: String,
    key: Option<Vec<String>>,
    opened: Option<Arc<Table>>,
}

impl IntoTable {
    pub(crate) fn new(pool: &Arc<Pool>, name: &str, key: Option<Vec<String>>) -> Self {
        Self { pool: pool.clone(), name: name.into(), key, opened: None }
    }
}

impl Table {
    #[cold]
    fn layout_of(&self, item: &impl Serialize) -> Result<Layout> {
        let mut names = Vec::new();
        for_each_field(item, |label, _| {
            names.push(label.name.as_str().map(str::to_owned));
            Ok(())
        })?;
        let unfit = |why: String| Unskippable(format!("the table {} {why}", self.name));
        let (mut fields, width) = (Vec::<(_, usize)>::new(), names.len());
        ensure!(width > 0, unfit("cannot take an item with no fields".into()));
        for (position, name) in names.into_iter().enumerate() {
            let index = match &name {
                Some(name) => find_column(name, &self.columns).map_err(unfit)?,
                None if width == self.columns.len() => position,
                None => bail!(unfit(format!(
                    "has {}, and the item {width} values without names; write structs",
                    count(self.columns.len(), "column")
                ))),
            };
            let column = &self.columns[index].name;
            let is_taken = fields.iter().any(|(_, taken)| *taken == index);
            ensure!(!is_taken, unfit(format!("would get two fields in its column `{column}`")));
            fields.push((name, index));
        }
        let field_of = |&column: &usize| {
            fields.iter().position(|(_, index)| *index == column).ok_or_else(|| {
                unfit(format!("has the key `{}`, which the item lacks", self.columns[column].name))
            })
        };
        let key = self.key.as_ref().map(|key| key.iter().map(field_of).collect()).transpose()?;
        let columns = fields
            .iter()
            .map(|(_, index)| self.pool.driver.quote(&self.columns[*index].name))
            .collect();
        let shape =
            TableColumns { table: self.quoted.clone(), columns, habits: self.habits.clone() };
        Ok(Layout { fields, shape, key })
    }

    /// A column that no field fills is no one row's fault, and skipping would lose them all.
    fn blame(&self, layout: &Layout, failure: Failure) -> Failure {
        let refused = failure.error.downcast_ref::<BadRecord>().and_then(BadRecord::field);
        match self.columns.iter().position(|column| Some(&*column.name) == refused) {
            Some(column) if layout.fields.iter().all(|(_, filled)| *filled != column) => {
                let (table, column) = (&self.name, &self.columns[column].name);
                let why = format!(
                    "the table {table} needs a value in `{column}`; give the items such a field, or \
                     the column a default"
                );
                Failure { error: Unskippable(why).into(), ..failure }
            }
            _ => failure,
        }
    }

    #[inline]
    fn encode(&self, item: &impl Serialize, bytes: &mut Vec<u8>) -> Result<()> {
        let layout = match self.layout.get() {
            Some(layout) => layout,
            None => self.layout_of(item).map(|layout| self.layout.get_or_init(|| layout))?,
        };
        bytes.extend((layout.fields.len() as u16).to_be_bytes());
        let (mut fields, mut refused) = (layout.fields.iter(), None);
        let encoded = for_each_field(item, |label, cell| {
            let next = fields.next().filter(|(known, _)| known.as_deref() == label.name.as_str());
            let column = &self.columns[next.ok_or_else(unalike)?.1];
            put_cell(cell, bytes, &column.encode).map_err(|error| {
                let (rust_type, sql_type) = (short_type_name(label.rust_type), &column.type_name);
                let types = format!("`{rust_type}` does not fit the column's {sql_type}");
                refused = Some(misfit(&column.name, &types, error, Some(cell)));
                unalike()
            })
        });
        let whole = encoded.and_then(|()| fields.next().map_or(Ok(()), |_| Err(unalike())));
        whole.map_err(|error| refused.unwrap_or_else(|| error.blame(None, None)))
    }
}

#[cold]
fn unalike() -> CellError {
    Problem::Unfit("write items that all have the same fields in the same order".into()).into()
}

/// One block's items, as [`Tuples`].
#[derive(Default)]
pub struct Encoded {
    bytes: Vec<u8>,
    /// Where each item's bytes end.
    ends: Vec<usize>,
}

impl Encoded {
    fn start_of(&self, item: usize) -> usize {
        self.ends[..item].last().copied().unwrap_or(0)
    }
}

impl<T: Serialize> Encoder<T> for TableEncoder {
    type Batch = Encoded;

    #[inline]
    fn put(&self, batch: &mut Encoded, item: T) -> Result<()> {
        self.0.encode(&item, &mut batch.bytes).map(|()| batch.ends.push(batch.bytes.len()))
    }

    fn truncate(&self, batch: &mut Encoded, items: usize) {
        batch.bytes.truncate(batch.start_of(items));
        batch.ends.truncate(items);
    }

    fn bytes(&self, batch: &Encoded) -> usize {
        batch.bytes.len() + size_of_val(&batch.ends[..])
    }
}

impl<T: Serialize> TransactionalSink<T, CheckpointTable> for IntoTable {
    type Encoder = TableEncoder;

    fn open(&mut self) -> Result<TableEncoder> {
        let (pool, name) = (self.pool.clone(), self.name.clone());
        let quoted = pool.quote_table(&name);
        let (columns, habits) = pool
            .with(|connection| connection.table(&quoted))
            .with_context(|| format!("cannot write to the table {quoted} in {pool}"))?;
        let find = |key: &String| find_column(key, &columns).map_err(|why| anyhow!("{name} {why}"));
        let key: Option<Vec<_>> =
            self.key.as_ref().map(|key| key.iter().map(find).collect()).transpose()?;
        ensure!(
            key.as_ref().is_none_or(|key| !key.is_empty()),
            "the upsert into {name} has no key"
        );
        let habits = Arc::new(habits);
        let table = Table { pool, name, quoted, columns, habits, key, layout: OnceLock::new() };
        Ok(TableEncoder(self.opened.insert(Arc::new(table)).clone()))
    }

    fn write(
        &mut self,
        transaction: &mut CheckpointTable,
        batch: &Encoded,
        items: Range<usize>,
    ) -> Result<usize, Failure> {
        let opened = self.opened.as_ref().and_then(|table| Some((table, table.layout.get()?)));
        let (table, layout) = opened.context("no item has been encoded")?;
        let rows = Tuples(&batch.bytes[batch.start_of(items.start)..batch.start_of(items.end)]);
        let written = transaction.connection()?.write(&layout.shape, layout.key.as_deref(), rows);
        let written = written.map_err(|failure| table.blame(layout, failure))?;
        let step = StepContext::current();
        if layout.key.is_some() {
            step.count("updated", written.updated);
        }
        step.count("inserted", written.inserted);
        Ok(items.len().saturating_sub((written.inserted + written.updated) as usize))
    }

    fn witness(
        &mut self,
        transaction: &mut CheckpointTable,
        batch: &Encoded,
        item: usize,
    ) -> Result<Option<Vec<u8>>> {
        let layout = self.opened.as_ref().and_then(|table| table.layout.get());
        let Some(Layout { shape, key, .. }) = layout else { return Ok(None) };
        let row = Tuples(&batch.bytes[batch.start_of(item)..]);
        let witness = Witness::new(&shape.table, &shape.columns, row);
        let find = |witness: Witness, connection: &mut dyn Connection| {
            witness.narrowed(&shape.habits, key.is_some(), connection)
        };
        Witness::save(transaction.connection()?, [witness], find).map(Some)
    }

    fn has(&mut self, witness: &[u8]) -> Result<bool> {
        Witness::are_found(witness, &self.pool)
    }

    fn keys(&self, batch: &Encoded, items: Range<usize>) -> Vec<u64> {
        let layout = self.opened.as_ref().and_then(|table| table.layout.get());
        let Some(key) = layout.and_then(|layout| layout.key.as_ref()) else { return Vec::new() };
        let (mut rows, mut cells) =
            (Tuples(&batch.bytes[batch.start_of(items.start)..]), Vec::new());
        let digest = |_| {
            cells.clear();
            rows.take_row(&mut cells)?;
            Some(key.iter().fold(0, |seed, &at| xxh3_64_with_seed(cells[at].unwrap_or(&[]), seed)))
        };
        items.map_while(digest).collect()
    }
}
