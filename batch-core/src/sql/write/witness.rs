//! One row of a load, by which a resume tells that its rows are still there.

use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::connect::{Unskippable, has_cause};
use crate::sql::driver::{Connection, Tuples};
use crate::sql::pool::Pool;

/// All names are quoted.
#[derive(Deserialize, Serialize)]
pub struct Witness {
    table: String,
    /// Cells of [`Tuples`], each after its column.
    cells: Vec<(String, Option<ByteBuf>)>,
}

impl Witness {
    pub fn new(table: &str, columns: &[String], mut row: Tuples) -> Self {
        let mut cells = Vec::new();
        row.take_row(&mut cells);
        let cells = cells.into_iter().map(|cell| cell.map(ByteBuf::from));
        Self { table: table.into(), cells: columns.iter().cloned().zip(cells).collect() }
    }

    /// Keeps only values that the table has stored as they were given. Keys tend to come first, so
    /// the columns are given up from the end.
    pub fn confirm(&mut self, connection: &mut dyn Connection) -> Result<()> {
        while !self.is_there(connection)? {
            self.cells.truncate(self.cells.len() / 2);
        }
        Ok(())
    }

    pub fn save(&self) -> Result<Vec<u8>> {
        let mut saved = Vec::new();
        ciborium::into_writer(self, &mut saved)?;
        Ok(saved)
    }

    pub fn find(saved: &[u8], pool: &Arc<Pool>) -> Result<bool> {
        let witness: Self = ciborium::from_reader(saved)?;
        match pool.with(|connection| witness.is_there(connection)) {
            // The table was a temporary one, or has other columns now.
            Err(error) if has_cause::<Unskippable>(&error) => Ok(true),
            found => found,
        }
    }

    fn is_there(&self, connection: &mut dyn Connection) -> Result<bool> {
        let cells =
            self.cells.iter().map(|(name, cell)| (&**name, cell.as_ref().map(|cell| &***cell)));
        Ok(self.cells.is_empty() || connection.may_have_row(&self.table, &Vec::from_iter(cells))?)
    }
}
