//! The driver for PostgreSQL.

mod numeric;
mod types;
mod values;

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Error, Result, bail, ensure};
use batch_store::postgres::{Connector, describe, is_passing};
use postgres::fallible_iterator::FallibleIterator;
use postgres::{Client, Statement};
use serde::de::DeserializeOwned;

use self::values::{Bound, Fetched};
use super::cell::Cell;
use super::driver::{
    Column, Connection, Driver, Failure, Rows, Shape, Tuples, Unlogged, placeholders, setback,
};
use super::tx::decode_all;
use crate::Secret;
use crate::pipeline::{BadRecord, Unskippable};
use crate::text::count;

const MOST_PREPARED: usize = 256;
/// Of one upsert statement.
const MOST_ROWS: usize = 256;
const MOST_PARAMETERS: usize = i16::MAX as usize;
/// A condition that holds, and counts. `xmax` cannot be returned from a partitioned table, and a
/// subquery may be planned as a scan of the whole table.
const COUNT_UPDATE: &str = "set_config('batch.updates', (current_setting('batch.updates')::int + 1)::text, true) IS NOT NULL";
const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const COPY_TRAILER: &[u8] = b"\xff\xff";

pub struct Server {
    connector: Connector,
    reached: AtomicBool,
}

impl Server {
    pub fn new(url: &Secret) -> Result<Self> {
        Ok(Self { connector: Connector::new(url.expose())?, reached: AtomicBool::new(false) })
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // As a whole URL it could equal the secret, and would be masked.
        f.write_str(self.connector.to_string().trim_start_matches("postgres://"))
    }
}

impl Driver for Server {
    fn connect(&self) -> Result<Box<dyn Connection>> {
        let client = self.connector.connect().map_err(|error| {
            let cause = format!("cannot connect to {self}: {}", describe(&error));
            match is_passing(&error) {
                true => setback(cause, error.code().is_none() && !self.reached.load(Relaxed)),
                false => Unskippable(cause).into(),
            }
        })?;
        self.reached.store(true, Relaxed);
        Ok(Box::new(Session {
            client,
            prepared: HashMap::new(),
            in_transaction: false,
            lost: false,
        }))
    }
}

struct Session {
    client: Client,
    prepared: HashMap<String, Statement>,
    in_transaction: bool,
    lost: bool,
}

impl Session {
    fn classify(&mut self, error: &postgres::Error) -> Error {
        if is_passing(error) {
            self.lost = true;
            return setback(describe(error), false);
        }
        let Some(reported) = error.as_db_error() else {
            return Unskippable(describe(error)).into();
        };
        let (code, message) = (reported.code().code(), reported.message());
        let detail = reported.detail().map(|detail| format!(" ({detail})"));
        match &code[..2] {
            // A constraint, or a view's check option.
            "23" | "44" => BadRecord::new(reported.column(), message, detail).into(),
            // A value that its type refuses, two of one key in an upsert, or a trigger's `RAISE`.
            // The message may quote the value.
            class if ["21", "22"].contains(&class) || code == "P0001" => {
                let column = reported.where_().and_then(|place| place.split_once(", column "));
                let detail = format!(": {message}{}", detail.unwrap_or_default());
                let column = column.and_then(|(_, rest)| rest.split(':').next());
                BadRecord::new(column, "the database refuses the row", Some(detail)).into()
            }
            _ => {
                // The table may have changed under them.
                self.prepared.clear();
                Unskippable(describe(error)).into()
            }
        }
    }

    fn call<T>(
        &mut self,
        call: impl FnOnce(&mut Client) -> Result<T, postgres::Error>,
    ) -> Result<T> {
        call(&mut self.client).map_err(|error| self.classify(&error))
    }

    fn prepare(&mut self, sql: &str) -> Result<Statement> {
        if let Some(statement) = self.prepared.get(sql) {
            return Ok(statement.clone());
        }
        // Whatever is wrong with a statement is no row's fault.
        let statement = self.call(|client| client.prepare(sql)).map_err(|error| {
            error
                .downcast::<BadRecord>()
                .map_or_else(|other| other, |bad| Unskippable(bad.to_string()).into())
        })?;
        if self.prepared.len() == MOST_PREPARED {
            self.prepared.clear();
        }
        self.prepared.insert(sql.into(), statement.clone());
        Ok(statement)
    }

    fn bind(&mut self, sql: &str, cells: &[Cell]) -> Result<(Statement, Vec<Bound<'static>>)> {
        let statement = self.prepare(sql)?;
        let wanted = statement.params().len();
        ensure!(
            wanted == cells.len(),
            Unskippable(format!(
                "the statement has {}, and got {}",
                count(wanted, "parameter"),
                cells.len()
            ))
        );
        let bound =
            (1..).zip(statement.params()).zip(cells).map(|((n, ty), cell)| Bound::new(n, ty, cell));
        let bound = bound.collect::<Result<_>>()?;
        Ok((statement, bound))
    }

    /// The one value that a query yields.
    fn value<T: DeserializeOwned>(&mut self, sql: &str) -> Result<T> {
        decode_all(&*self.query(sql, &[])?)?.pop().context("the server has sent no row")
    }

    fn copy(&mut self, statement: &Statement, rows: Tuples) -> Result<(), postgres::Error> {
        // After a refusal at this point, the driver and the server no longer agree whose turn it is.
        self.lost = true;
        let mut copy = self.client.copy_in(statement)?;
        self.lost = false;
        // A write can only fail if the connection has, and then so does the finish.
        let _ =
            [COPY_HEADER, rows.0, COPY_TRAILER].iter().try_for_each(|bytes| copy.write_all(bytes));
        copy.finish().map(drop)
    }

    /// Upserts rows whose keys differ.
    fn upsert_distinct(
        &mut self,
        into: &Shape,
        key: &[usize],
        cells: &[Option<&[u8]>],
    ) -> Result<()> {
        let width = into.columns.len();
        let row = |row| format!("({})", placeholders(row * width + 1..=(row + 1) * width));
        let sql = format!(
            "INSERT INTO {} VALUES {} ON CONFLICT ({}) DO UPDATE SET {} WHERE {COUNT_UPDATE}",
            into.with_columns(),
            (0..cells.len() / width).map(row).collect::<Vec<_>>().join(", "),
            into.join(key.iter().copied(), ", ", |name| name.into()),
            into.join(into.assigned(key), ", ", |name| format!("{name} = excluded.{name}")),
        );
        let statement = self.prepare(&sql)?;
        let values = cells.iter().map(|cell| Bound::encoded(*cell));
        self.call(|client| client.query_raw(&statement, values)?.count()).map(drop)
    }
}

impl Connection for Session {
    fn identity(&mut self) -> Result<String> {
        // Asked first, because a denial would end the transaction.
        let may_ask = "SELECT has_function_privilege(\
            to_regprocedure('pg_catalog.pg_control_system()'), 'EXECUTE') IS TRUE";
        let sql = match self.value(may_ask)? {
            true => {
                "SELECT format('%s in cluster %s', current_database(), system_identifier) \
                 FROM pg_catalog.pg_control_system()"
            }
            false => {
                "SELECT format('%s with OID %s', datname, oid) FROM pg_catalog.pg_database \
                 WHERE datname = current_database()"
            }
        };
        self.value(sql)
    }

    fn begin(&mut self) -> Result<()> {
        self.in_transaction = true;
        self.script(
            "BEGIN; SELECT set_config('synchronous_commit', 'on', true) \
             WHERE current_setting('synchronous_commit') = 'off'",
        )
    }

    fn commit(&mut self) -> Result<()> {
        self.script("COMMIT").map(|()| self.in_transaction = false)
    }

    fn is_reusable(&self) -> bool {
        !self.in_transaction && !self.lost
    }

    fn script(&mut self, sql: &str) -> Result<()> {
        ensure!(!self.lost, "the connection cannot be used any more");
        self.call(|client| client.batch_execute(sql))
    }

    fn constraint_check(&self) -> &'static str {
        "SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED;"
    }

    fn columns(&mut self, sql: &str) -> Result<Vec<Column>> {
        self.prepared.remove(sql);
        Ok(self.prepare(sql)?.columns().iter().map(types::column).collect())
    }

    fn execute(&mut self, sql: &str, parameters: &[Cell]) -> Result<u64> {
        let (statement, bound) = self.bind(sql, parameters)?;
        let bound: Vec<_> = bound.iter().map(|value| value as _).collect();
        self.call(|client| client.execute(&statement, &bound))
    }

    fn query(&mut self, sql: &str, parameters: &[Cell]) -> Result<Arc<dyn Rows>> {
        let (statement, bound) = self.bind(sql, parameters)?;
        let bound: Vec<_> = bound.iter().map(|value| value as _).collect();
        let rows = self.call(|client| client.query(&statement, &bound))?;
        Ok(Arc::new(Fetched::new(statement.columns(), rows)))
    }

    fn look(&mut self, sql: &str, parameters: &[Cell]) -> Result<Arc<dyn Rows>> {
        self.in_transaction = true;
        self.script("BEGIN READ ONLY")?;
        self.query(sql, parameters).and_then(|rows| self.commit().map(|()| rows))
    }

    fn insert(&mut self, into: &Shape, rows: Tuples) -> Result<(), Failure> {
        let statement = self.prepare(&format!("COPY {} FROM STDIN BINARY", into.with_columns()))?;
        self.copy(&statement, rows)
            .map_err(|error| Failure { row: guilty_row(&error), error: self.classify(&error) })
    }

    fn upsert(&mut self, into: &Shape, key: &[usize], mut rows: Tuples) -> Result<u64, Failure> {
        self.script("SET LOCAL batch.updates = 0")?;
        let (width, mut cells) = (into.columns.len(), Vec::new());
        while rows.take_row(&mut cells).is_some() {}
        let mut rest = &cells[..];
        while !rest.is_empty() {
            // One statement may not touch a row twice.
            let mut seen = HashSet::new();
            let is_new =
                |row: &&[_]| seen.insert(key.iter().map(|&index| row[index]).collect::<Vec<_>>());
            let most = MOST_ROWS.min(MOST_PARAMETERS / width);
            let distinct = rest.chunks(width).take(most).take_while(is_new).count();
            // Few sizes make few statements to prepare.
            let (now, later) = rest.split_at(width << distinct.ilog2());
            self.upsert_distinct(into, key, now)?;
            rest = later;
        }
        Ok(self.value("SELECT current_setting('batch.updates')")?)
    }

    fn evict(&mut self, table: &str, condition: &str, parameters: &[Cell]) -> Result<()> {
        let sql = format!(
            "SELECT pg_terminate_backend(pid) FROM pg_locks WHERE granted AND mode = 'ExclusiveLock' \
             AND transactionid = (SELECT xmax FROM {table} WHERE {condition})"
        );
        match self.execute(&sql, parameters) {
            Err(error) if self.lost => bail!(error),
            Err(error) => tracing::warn!(
                "cannot end the step's earlier transaction, so waiting for it: {error}"
            ),
            Ok(_) => {}
        }
        Ok(())
    }

    fn unlogged(&mut self, which: Unlogged) -> Result<Vec<(i64, String)>> {
        let is_locked = "oid IN (SELECT relation FROM pg_locks WHERE pid = pg_backend_pid()";
        let condition = match which {
            Unlogged::All => "TRUE".into(),
            Unlogged::Used => format!("{is_locked})"),
            // The second mode is that of `CREATE TABLE AS`. The size is asked last, since that
            // would wait for other sessions' locks.
            Unlogged::Changed => format!(
                "CASE WHEN {is_locked} AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock')) \
                 THEN pg_relation_size(oid) > 0 END"
            ),
        };
        let sql = format!(
            "SELECT oid::int8, oid::regclass::text FROM pg_class \
             WHERE relpersistence = 'u' AND relkind = 'r' AND {condition}"
        );
        decode_all(&*self.query(&sql, &[])?)
    }

    fn last_crash(&mut self) -> Result<String> {
        // Recovery resets all statistics, and any role may read these. The server's start time
        // would miss the crash of one backend, and change with a clean restart.
        self.value("SELECT concat(extract(epoch FROM stats_reset)) FROM pg_stat_archiver")
    }
}

/// From the last line of the error's context, `COPY payments, line 7`. In other languages it is
/// not found, and halving finds the row.
fn guilty_row(error: &postgres::Error) -> Option<usize> {
    let place = error.as_db_error()?.where_()?.lines().last()?.strip_prefix("COPY ")?;
    let number = place.split_once(", line ")?.1.split([',', ':']).next()?;
    number.parse::<usize>().ok()?.checked_sub(1)
}
