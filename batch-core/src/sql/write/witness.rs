//! A row in each table of a load, by which a resume tells that the load's rows are still there.

use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::connect::{ConnectionFault, has_cause};
use crate::sql::driver::{Connection, Entry, Habits, Tuples, quote};
use crate::sql::pool::Pool;

const LONGEST_CELL: usize = 128;
const MOST_CELLS: usize = 16;

/// All names are quoted.
#[derive(Deserialize, Serialize)]
pub struct Witness {
    table: String,
    /// Cells of [`Tuples`], each after its column. With none, any row will do.
    cells: Vec<(String, ByteBuf)>,
}

impl Witness {
    /// Without the nulls, which others may be meant to fill in, and without what a checkpoint has no
    /// room for.
    pub fn new(table: &str, columns: &[String], mut row: Tuples) -> Self {
        let mut cells = Vec::new();
        row.take_row(&mut cells);
        let cells = columns.iter().zip(cells).filter_map(|(name, cell)| {
            Some((name, cell.filter(|cell| cell.len() <= LONGEST_CELL)?))
        });
        let cells = cells.take(MOST_CELLS).map(|(name, cell)| (name.clone(), cell.to_vec().into()));
        Self { table: table.into(), cells: cells.collect() }
    }

    /// Where the table or the load may change the row, only its key counts, or else its first value.
    /// The table is then asked whether it has stored that as it was given.
    pub fn narrowed(
        mut self,
        habits: &Habits,
        is_updated: bool,
        connection: &mut dyn Connection,
    ) -> Result<Option<Self>> {
        if !(is_updated || habits.has_triggers || habits.entry != Entry::Direct) {
            return Ok(Some(self));
        }
        let is_key = |name: &String| habits.unique.iter().any(|key| quote(key) == *name);
        match self.cells.iter().any(|(name, _)| is_key(name)) {
            true => self.cells.retain(|(name, _)| is_key(name)),
            false => self.cells.truncate(1),
        }
        if self.is_there(connection)? {
            return Ok(Some(self));
        }
        self.cells.clear();
        Ok(self.is_there(connection)?.then_some(self))
    }

    /// Has `find` ask about each of `rows` in the load's transaction, which must not fail for that.
    pub fn save<T>(
        connection: &mut dyn Connection,
        rows: impl IntoIterator<Item = T>,
        find: impl Fn(T, &mut dyn Connection) -> Result<Option<Self>>,
    ) -> Result<Vec<u8>> {
        let (mut witnesses, mut saved) = (Vec::new(), Vec::new());
        for row in rows {
            connection.savepoint()?;
            match find(row, connection) {
                Ok(witness) => connection.release(false).map(|()| witnesses.extend(witness))?,
                Err(error) if has_cause::<ConnectionFault>(&error) => return Err(error),
                Err(_) => connection.roll_back()?,
            }
        }
        ciborium::into_writer(&witnesses, &mut saved)?;
        Ok(saved)
    }

    pub fn are_found(saved: &[u8], pool: &Arc<Pool>) -> Result<bool> {
        for witness in ciborium::from_reader::<Vec<Self>, _>(saved)? {
            let is_found = pool.with(|connection| match connection.table(&witness.table) {
                // It was a temporary one.
                Err(error) if !has_cause::<ConnectionFault>(&error) => Ok(true),
                table => table.and_then(|_| witness.is_there(connection)),
            });
            if !is_found? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn is_there(&self, connection: &mut dyn Connection) -> Result<bool> {
        let cells = self.cells.iter().map(|(name, cell)| (&**name, &cell[..]));
        connection.may_have_row(&self.table, &Vec::from_iter(cells))
    }
}
