//! Users' own statements.

use std::fmt;

use anyhow::{Error, Result, bail, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::cell::parameters;
use super::decode::Decoder;
use super::driver::{Connection, Rows};
use super::statement::{FirstInserts, cleared_table, first_word};
use crate::connect::{BadRecord, ConnectionFault, Unskippable, has_cause, quoted};
use crate::rows::Cell;
use crate::text::count;

/// Statements that would part the rows from their checkpoint.
const TRANSACTION_CONTROL: [&str; 8] =
    ["ABORT", "BEGIN", "COMMIT", "END", "RELEASE", "ROLLBACK", "SAVEPOINT", "START"];

/// The transaction of [`each`](super::Database::each) or [`once`](super::Database::once).
///
/// Statements are prepared once. Their parameters are `$1`, `$2` and so on: pass `()`, one value,
/// or a tuple. After a statement has failed, the closure must fail too.
pub struct Tx<'a> {
    connection: &'a mut dyn Connection,
    /// How a statement has failed, if one has.
    failure: Option<Failure>,
    /// The tables from which it has removed rows, and how many if the database says.
    pub(super) removals: Vec<(String, u64)>,
    watched: Option<&'a mut FirstInserts>,
}

enum Failure {
    ConnectionFault(String),
    Unskippable(String),
    BadRecord,
}

impl Failure {
    fn to_error(&self) -> Error {
        match self {
            Self::ConnectionFault(cause) => ConnectionFault::error(cause),
            Self::Unskippable(cause) => Unskippable(cause.clone()).into(),
            Self::BadRecord => Unskippable(
                "the closure went on after a statement had failed, which ends a transaction; \
                 return that error, or avoid it with `ON CONFLICT`"
                    .into(),
            )
            .into(),
        }
    }
}

impl Tx<'_> {
    pub(super) fn lend<T>(
        connection: &mut dyn Connection,
        watched: Option<&mut FirstInserts>,
        work: impl FnOnce(&mut Tx<'_>) -> Result<T>,
    ) -> Result<T> {
        let mut tx = Tx { connection, failure: None, removals: Vec::new(), watched };
        match (work(&mut tx), tx.failure) {
            (result, None) | (result @ Err(_), Some(Failure::BadRecord)) => result,
            (Err(error), _)
                if has_cause::<ConnectionFault>(&error) || has_cause::<Unskippable>(&error) =>
            {
                Err(error)
            }
            // The closure has hidden what happened, and its own error might be skipped.
            (_, Some(failure)) => Err(failure.to_error()),
        }
    }

    /// Runs one statement, and returns how many rows it has changed.
    pub fn execute(&mut self, sql: &str, parameters: impl Serialize) -> Result<u64> {
        let execute = |connection: &mut dyn Connection, cells: &[Cell]| {
            connection.execute(sql, cells).map(|rows| (rows, rows))
        };
        let rows = self.run(sql, &parameters, execute)?;
        if let Some(table) = cleared_table(sql, rows) {
            match self.removals.iter_mut().find(|(known, _)| *known == table) {
                Some((_, removed)) => *removed += rows,
                None => self.removals.push((table, rows)),
            }
        }
        Ok(rows)
    }

    /// Runs one statement, and returns its rows: structs by name, tuples by position, or the
    /// values of its only column.
    pub fn query<T: DeserializeOwned>(
        &mut self,
        sql: &str,
        parameters: impl Serialize,
    ) -> Result<Vec<T>> {
        let query = |connection: &mut dyn Connection, cells: &[Cell]| {
            connection.query(sql, cells).map(|rows| (rows.len() as u64, rows))
        };
        decode_all(&*self.run(sql, &parameters, query)?)
    }

    /// As [`query`](Self::query), for a statement that must yield exactly one row.
    pub fn query_one<T: DeserializeOwned>(
        &mut self,
        sql: &str,
        parameters: impl Serialize,
    ) -> Result<T> {
        match <[T; 1]>::try_from(self.query(sql, parameters)?) {
            Ok([row]) => Ok(row),
            Err(rows) => bail!("expected 1 row and got {} from: {sql}", count(rows.len(), "row")),
        }
    }

    /// `run` also says how many rows the statement was about.
    fn run<T>(
        &mut self,
        sql: &str,
        values: &impl Serialize,
        run: impl FnOnce(&mut dyn Connection, &[Cell]) -> Result<(u64, T)>,
    ) -> Result<T> {
        self.failure.as_ref().map_or(Ok(()), |failure| Err(failure.to_error()))?;
        let verb = first_word(sql);
        ensure!(
            !TRANSACTION_CONTROL.iter().any(|word| word.eq_ignore_ascii_case(verb)),
            Unskippable(format!(
                "{verb} cannot be used here: the transaction is not the step's to end"
            ))
        );
        let cells = parameters(values)?;
        let (rows, outcome) = run(self.connection, &cells).map_err(|error| {
            let cause = error.root_cause().to_string();
            let (failure, error) = match error {
                _ if has_cause::<ConnectionFault>(&error) => {
                    (Failure::ConnectionFault(cause), error)
                }
                _ if has_cause::<BadRecord>(&error) => (Failure::BadRecord, error),
                _ => (Failure::Unskippable(cause), error.context(format!("in {}", quoted(sql)))),
            };
            self.failure = Some(failure);
            error
        })?;
        self.watched.iter_mut().for_each(|watched| watched.note(sql, &cells, rows));
        Ok(outcome)
    }
}

pub(super) fn decode_all<T: DeserializeOwned>(rows: &dyn Rows) -> Result<Vec<T>> {
    let decoder = Decoder::new::<T>(rows.names(), None)?;
    (0..rows.len()).map(|row| decoder.decode(rows, row)).collect()
}

impl fmt::Debug for Tx<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tx").finish_non_exhaustive()
    }
}
