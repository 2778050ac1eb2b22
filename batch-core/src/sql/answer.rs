//! The rows of `query` in a form that the engine can keep, and give to a later attempt at the step.

use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::cell::Cell;
use super::driver::Rows;
use super::pool::Pool;
use crate::engine::Question;
use crate::secret;
use crate::text::{Problem, TextError};
use crate::value::{self, fingerprint};

pub fn look(pool: &Arc<Pool>, sql: &str, parameters: &[Cell]) -> Result<Arc<dyn Rows>> {
    let ask = || pool.with(|connection| connection.look(sql, parameters));
    let Some(question) = Question::current(|| fingerprint(&(sql, parameters))) else {
        return ask();
    };
    let (rows, stored): (Arc<dyn Rows>, _) = match question.first_answer() {
        Some(stored) => (Arc::new(value::decode::<Kept>(&stored)?), Some(stored)),
        None => {
            let (rows, room) = (ask()?, question.room());
            let stored =
                (rows.bytes() <= room * 4).then(|| value::encode(&Kept::of(&*rows))).transpose()?;
            (rows, stored.filter(|stored| stored.0.len() <= room && !secret::is_in(&stored.0)))
        }
    };
    question.answer(digest(&*rows), stored);
    Ok(rows)
}

/// Without `ORDER BY`, the same rows may come in any order.
fn digest(rows: &dyn Rows) -> u64 {
    let cells =
        |row| (0..rows.names().len()).map(|column| rows.cell(row, column).ok()).collect::<Vec<_>>();
    (0..rows.len())
        .map(|row| fingerprint(&cells(row)))
        .fold(fingerprint(rows.names()), u64::wrapping_add)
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
            columns().filter(|_| rows.len() > 0).map(|column| rows.type_name(0, column).into());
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

    fn cell(&self, row: usize, column: usize) -> Result<Cell<'_>, TextError> {
        let unfit = || Problem::Unfit("it could not be read when the step began".into()).into();
        self.rows[row][column].clone().ok_or_else(unfit)
    }
}
