//! Items that the user's own statements write.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;

use super::witness::Witness;
use crate::connect::{AsIs, Failure, TransactionalSink};
use crate::sql::checkpoints::CheckpointTable;
use crate::sql::driver::{Connection, Tuples, find_column, put_cell};
use crate::sql::pool::Pool;
use crate::sql::statement::{FirstInserts, Inserted, Target};
use crate::sql::tx::Tx;

pub struct EachItem<F> {
    pool: Arc<Pool>,
    write: F,
    /// What the last `write` from `first` on has done, until a witness has been made of that.
    watched: Option<FirstInserts>,
    first: usize,
}

impl<F> EachItem<F> {
    pub(crate) fn new(pool: &Arc<Pool>, write: F) -> Self {
        Self {
            pool: pool.clone(),
            write,
            watched: Some(FirstInserts::default()),
            first: usize::MAX,
        }
    }
}

impl<T, F> TransactionalSink<T, CheckpointTable> for EachItem<F>
where
    F: FnMut(&mut Tx<'_>, &T) -> Result<()> + Send,
{
    type Encoder = AsIs;

    fn open(&mut self) -> Result<AsIs> {
        Ok(AsIs)
    }

    fn write(
        &mut self,
        table: &mut CheckpointTable,
        batch: &VecDeque<T>,
        items: Range<usize>,
    ) -> Result<usize, Failure> {
        // An earlier try at these items has been rolled back, and later items may yet be.
        let mut watched = self.watched.as_mut().filter(|_| items.start <= self.first);
        if let Some(watched) = &mut watched {
            watched.forget_rows();
            self.first = items.start;
        }
        for (index, item) in batch.range(items).enumerate() {
            Tx::lend(table.connection()?, watched.as_deref_mut(), |tx| (self.write)(tx, item))
                .map_err(|error| Failure { error, item: Some(index) })?;
        }
        Ok(0)
    }

    fn witness(
        &mut self,
        transaction: &mut CheckpointTable,
        _: &VecDeque<T>,
        item: usize,
    ) -> Result<Option<Vec<u8>>> {
        let is_kept = std::mem::replace(&mut self.first, usize::MAX) == item;
        let Some(watched) =
            self.watched.take_if(|watched| is_kept && watched.rows().next().is_some())
        else {
            return Ok(None);
        };
        let find = |row: &Inserted, connection: &mut dyn Connection| {
            let Inserted { table, values, .. } = row;
            let (columns, habits) = connection.table(table)?;
            let (mut names, mut cells) = (Vec::new(), Vec::new());
            for (target, value) in values {
                let index = match target {
                    Target::Named(name) => find_column(name, &columns).ok(),
                    Target::At(index) => Some(*index),
                };
                let mut cell = Vec::new();
                if let Some(column) = index.and_then(|index| columns.get(index))
                    && put_cell(value, &mut cell, &column.encode).is_ok()
                {
                    names.push(self.pool.driver.quote(&column.name));
                    cells.append(&mut cell);
                }
            }
            let cells = [&(names.len() as u16).to_be_bytes(), &cells[..]].concat();
            Witness::new(table, &names, Tuples(&cells)).narrowed(
                &habits,
                watched.may_update(row),
                connection,
            )
        };
        Witness::save(transaction.connection()?, watched.rows(), find).map(Some)
    }

    fn has(&mut self, witness: &[u8]) -> Result<bool> {
        Witness::are_found(witness, &self.pool)
    }
}
