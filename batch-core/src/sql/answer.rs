//! The rows of `query` in a form that the engine can keep, and give to a later attempt at the step.

use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::checkpoints::check_before_reading;
use super::driver::Rows;
use super::pool::Pool;
use crate::connect::{Answer, lookup};
use crate::rows::{Cell, CellError, Problem};

pub fn look(pool: &Arc<Pool>, sql: &str, parameters: &[Cell]) -> Result<Arc<dyn Rows>> {
    check_before_reading(pool)?;
    let ask = || pool.with(|connection| connection.look(sql, parameters)).map(Found);
    lookup(&(sql, parameters), ask).map(|found| found.0)
}

struct Found(Arc<dyn Rows>);

impl Answer for Found {
    type Saved = Kept;

    fn save(&self, bytes: usize) -> Option<Kept> {
        (self.0.bytes() <= bytes * 4).then(|| Kept::of(&*self.0))
    }

    fn rows(&self) -> impl Iterator<Item: Serialize> {
        let names = self.0.names();
        let cells = |row| Vec::from_iter((0..names.len()).map(|at| self.0.cell(row, at).ok()));
        let header = names.iter().map(|name| Some(Cell::Text(name.into()))).collect();
        (0..self.0.len()).map(cells).chain([header])
    }
}

impl From<Kept> for Found {
    fn from(kept: Kept) -> Self {
        Self(Arc::new(kept))
    }
}

#[derive(Serialize, Deserialize)]
struct Kept {
    names: Vec<String>,
    /// Those of the first row.
    type_names: Vec<String>,
    /// A column that nobody reads may be of a type that no cell can hold.
    rows: Vec<Vec<Option<Cell<'static>>>>,
}

impl Kept {
    fn of(rows: &dyn Rows) -> Self {
        let columns = || 0..rows.names().len();
        let row = |row| {
            columns().map(|column| rows.cell(row, column).ok().map(Cell::into_owned)).collect()
        };
        let types =
            columns().filter(|_| !rows.is_empty()).map(|column| rows.type_name(0, column).into());
        Self {
            names: rows.names().into(),
            type_names: types.collect(),
            rows: (0..rows.len()).map(row).collect(),
        }
    }
}

impl Rows for Kept {
    fn len(&self) -> usize {
        self.rows.len()
    }

    fn row_bytes(&self, _row: usize) -> usize {
        self.names.len() * size_of::<Cell>()
    }

    fn names(&self) -> &[String] {
        &self.names
    }

    fn type_name(&self, _row: usize, column: usize) -> &str {
        &self.type_names[column]
    }

    fn cell(&self, row: usize, column: usize) -> Result<Cell<'_>, CellError> {
        let unfit = || Problem::Unfit("it could not be read when the step began".into()).into();
        self.rows[row][column].clone().ok_or_else(unfit)
    }
}
