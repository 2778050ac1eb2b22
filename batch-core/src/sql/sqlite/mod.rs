//! The driver for SQLite.

mod turn;
mod values;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use rusqlite::{CachedStatement, ErrorCode, OpenFlags, Statement};

use self::turn::Turn;
use self::values::Fetched;
use super::cell::Cell;
use super::decode::misfit;
use super::driver::{
    Column, Connection, Driver, Failure, Rows, Shape, Tuples, placeholders, setback,
};
use crate::disk::{Disk, RealDisk};
use crate::pipeline::{BadRecord, Unskippable};
use crate::text::count;

const WAIT_FOR_LOCK: Duration = Duration::from_secs(5);

pub struct File(PathBuf);

impl File {
    pub fn new(path: &Path) -> Result<Self> {
        ensure!(
            path != ":memory:",
            "readers and writers have connections of their own, so SQLite needs a file; use a temporary one"
        );
        RealDisk.resolve(path).map(Self).with_context(|| format!("cannot open {}", path.display()))
    }
}

impl fmt::Display for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}

impl Driver for File {
    fn connect(&self) -> Result<Box<dyn Connection>> {
        let open = || {
            let flags = OpenFlags::default().difference(OpenFlags::SQLITE_OPEN_URI);
            let database = rusqlite::Connection::open_with_flags(&self.0, flags)?;
            database.busy_timeout(WAIT_FOR_LOCK)?;
            database.set_prepared_statement_cache_capacity(256);
            // With less than EXTRA, a power cut can undo a commit of the default journal.
            database.execute_batch("PRAGMA synchronous = EXTRA; PRAGMA foreign_keys = ON")?;
            // There, pages that spill from the cache lock out even the step's own reader.
            if database.pragma_query_value(None, "journal_mode", |row| row.get::<_, String>(0))?
                != "wal"
            {
                database.execute_batch("PRAGMA cache_spill = -131072")?;
            }
            Ok(database)
        };
        let database = open().map_err(classify).with_context(|| format!("cannot open {self}"))?;
        Ok(Box::new(Session { database, path: self.0.clone(), turn: None }))
    }
}

struct Session {
    database: rusqlite::Connection,
    path: PathBuf,
    /// Dropped after the database, whose closing ends the transaction.
    turn: Option<Turn>,
}

fn classify(error: rusqlite::Error) -> Error {
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy) => setback(
            format!(
                "{error} by a long transaction (`PRAGMA journal_mode = WAL` lets readers go on beside one)"
            ),
            false,
        ),
        Some(ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch | ErrorCode::TooBig) => {
            BadRecord::new(None, error.to_string(), None).into()
        }
        _ => Unskippable(error.to_string()).into(),
    }
}

impl Session {
    fn prepare(&self, sql: &str) -> Result<CachedStatement<'_>> {
        self.database.prepare_cached(sql).map_err(classify)
    }

    /// Runs a statement to its end. One that writes outside a transaction takes a turn of its own.
    fn fetch(&self, sql: &str, cells: &[Cell]) -> Result<Fetched> {
        let mut statement = self.prepare(sql)?;
        let needs_turn = self.turn.is_none() && !statement.readonly();
        let _turn = needs_turn.then(|| Turn::wait(&self.path)).transpose()?;
        // To SQLite, `$2` is a name, and gets the next free index.
        let number =
            |index| statement.parameter_name(index).and_then(|name| name[1..].parse().ok());
        let numbers: Vec<usize> =
            (1..=statement.parameter_count()).map(|index| number(index).unwrap_or(index)).collect();
        let wanted = numbers.iter().copied().max().unwrap_or(0);
        ensure!(
            wanted == cells.len() && !numbers.contains(&0),
            Unskippable(format!(
                "the statement has {}, and got {}",
                count(wanted, "parameter"),
                cells.len()
            ))
        );
        for (index, number) in (1..).zip(numbers) {
            let cell = &cells[number - 1];
            let value = values::parameter(cell).map_err(|error| {
                misfit(&format!("${number}"), "SQLite cannot keep the value", error, Some(cell))
            })?;
            statement.raw_bind_parameter(index, value).map_err(classify)?;
        }
        Fetched::new(&mut statement).map_err(classify)
    }
}

/// Runs `statement`, whose parameters are `?1` and so on, on one row. Returns if it changed any.
fn run_on(statement: &mut Statement, row: &[Option<&[u8]>]) -> rusqlite::Result<bool> {
    for (index, cell) in (1..).zip(row) {
        statement.raw_bind_parameter(index, values::decode(*cell))?;
    }
    Ok(statement.raw_execute()? > 0)
}

fn for_each_row(
    mut rows: Tuples,
    mut each: impl FnMut(&[Option<&[u8]>]) -> rusqlite::Result<()>,
) -> Result<(), Failure> {
    let (mut cells, mut row) = (Vec::new(), 0);
    while rows.take_row(&mut cells).is_some() {
        each(&cells).map_err(|error| Failure { error: classify(error), row: Some(row) })?;
        cells.clear();
        row += 1;
    }
    Ok(())
}

/// `OR ABORT` overrides a table's own `ON CONFLICT`, which could drop a row or the transaction.
fn insert_into(into: &Shape) -> String {
    let values = placeholders(1..=into.columns.len());
    format!("INSERT OR ABORT INTO {} VALUES ({values})", into.with_columns())
}

impl Connection for Session {
    fn begin(&mut self) -> Result<()> {
        self.turn = Some(Turn::wait(&self.path)?);
        self.script("BEGIN IMMEDIATE")
    }

    fn commit(&mut self) -> Result<()> {
        self.script("COMMIT").map(|()| self.turn = None)
    }

    fn is_reusable(&self) -> bool {
        self.turn.is_none()
    }

    fn script(&mut self, sql: &str) -> Result<()> {
        let _turn = self.turn.is_none().then(|| Turn::wait(&self.path)).transpose()?;
        self.database.execute_batch(sql).map_err(classify)
    }

    fn columns(&mut self, sql: &str) -> Result<Vec<Column>> {
        // A connection learns of a changed schema only when it runs something.
        self.fetch("SELECT 1 FROM sqlite_schema LIMIT 1", &[])?;
        Ok(self.database.prepare(sql).map_err(classify)?.columns().map(values::column).collect())
    }

    fn execute(&mut self, sql: &str, parameters: &[Cell]) -> Result<u64> {
        let before = self.database.total_changes();
        self.fetch(sql, parameters)?;
        // `changes` keeps its value over statements that change no rows.
        Ok(if self.database.total_changes() == before { 0 } else { self.database.changes() })
    }

    fn query(&mut self, sql: &str, parameters: &[Cell]) -> Result<Arc<dyn Rows>> {
        Ok(Arc::new(self.fetch(sql, parameters)?))
    }

    fn look(&mut self, sql: &str, parameters: &[Cell]) -> Result<Arc<dyn Rows>> {
        ensure!(
            self.prepare(sql)?.readonly(),
            Unskippable("`query` is read-only; change rows with `once` or `each`".into())
        );
        self.query(sql, parameters)
    }

    fn insert(&mut self, into: &Shape, rows: Tuples) -> Result<(), Failure> {
        let mut insert = self.prepare(&insert_into(into))?;
        for_each_row(rows, |row| run_on(&mut insert, row).map(drop))
    }

    fn upsert(&mut self, into: &Shape, key: &[usize], rows: Tuples) -> Result<u64, Failure> {
        let conflict = into.join(key.iter().copied(), ", ", |name| name.into());
        let assignments =
            into.join(into.assigned(key), ", ", |name| format!("{name} = excluded.{name}"));
        let upsert = |action: &str| {
            self.prepare(&format!("{} ON CONFLICT ({conflict}) DO {action}", insert_into(into)))
        };
        // The second alone would not say which of the two it has done.
        let (mut insert, mut update) =
            (upsert("NOTHING")?, upsert(&format!("UPDATE SET {assignments}"))?);
        let mut updated = 0;
        for_each_row(rows, |row| {
            updated += u64::from(!run_on(&mut insert, row)? && run_on(&mut update, row)?);
            Ok(())
        })?;
        Ok(updated)
    }
}
