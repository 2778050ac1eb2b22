//! The driver for PostgreSQL.

mod errors;
mod numeric;
mod sequences;
mod times;
mod types;
mod upsert;
mod values;
mod write;

use std::collections::HashMap;
use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, bail, ensure};
use batch_store::postgres::{Client, Connector};
use futures_util::TryStreamExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_postgres::Statement;
use tokio_postgres::types::Kind;

use self::upsert::Upserting;
use self::values::{Bound, Fetched};
use super::cell::parameters;
use super::driver::{
    Column, Connection, Driver, Enough, Habits, Rows, TableColumns, Tuples, Unlogged, Written,
};
use super::tx::decode_all;
use crate::connect::{BadRecord, ConnectionFault, Failure, Secret, Unskippable};
use crate::rows::Cell;
use crate::text::count;

const MOST_PREPARED: usize = 256;

pub struct Server {
    connector: Connector,
    reached: AtomicBool,
}

impl Server {
    pub fn new(url: &Secret) -> Result<Self> {
        let connector = Connector::new(url.expose())?;
        connector.passwords().for_each(|password| drop(Secret::new(password)));
        Ok(Self { connector, reached: AtomicBool::new(false) })
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // As a whole URL it could equal the secret, and would be masked.
        f.write_str(self.connector.to_string().trim_start_matches("postgres://"))
    }
}

impl Driver for Server {
    fn address(&self) -> String {
        format!("{self} {}", self.connector.choices())
    }

    fn connect(&self) -> Result<Box<dyn Connection>> {
        let client = self.connector.connect().map_err(|error| {
            let cause = format!("cannot connect to {self}: {error}");
            match error.is_passing() {
                true if error.code().is_none() && !self.reached.load(Relaxed) => {
                    ConnectionFault::doubtful(cause)
                }
                true => ConnectionFault::error(cause),
                false => Unskippable(cause).into(),
            }
        })?;
        self.reached.store(true, Relaxed);
        Ok(Box::new(Session {
            client,
            prepared: HashMap::new(),
            in_transaction: false,
            is_looking: false,
            lost: false,
            upserting: Upserting::default(),
        }))
    }

    fn seeks_by_row(&self) -> bool {
        true
    }
}

struct Session {
    client: Client,
    prepared: HashMap<String, Statement>,
    in_transaction: bool,
    /// Whether the transaction is read-only by our own wish.
    is_looking: bool,
    lost: bool,
    upserting: Upserting,
}

impl Session {
    fn call<T>(
        &mut self,
        call: impl FnOnce(&mut Client) -> Result<T, tokio_postgres::Error>,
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

    /// The server reports a domain's precision, but not that of an array's elements of one.
    fn modifier_of(&mut self, column: &tokio_postgres::Column) -> Result<i32> {
        match column.type_().kind() {
            Kind::Array(element) if matches!(element.kind(), Kind::Domain(_)) => {}
            _ => return Ok(column.type_modifier()),
        }
        let sql = "WITH RECURSIVE t AS (SELECT * FROM pg_type WHERE oid = $1::int8::oid UNION ALL \
            SELECT p.* FROM t JOIN pg_type p ON p.oid IN (t.typelem, t.typbasetype)) \
            SELECT max(typtypmod) FROM t";
        Ok(self.all(sql, &column.type_().oid())?.pop().unwrap_or(-1))
    }

    /// The one value that a query yields.
    fn value<T: DeserializeOwned>(&mut self, sql: &str) -> Result<T> {
        self.all(sql, &())?.pop().context("the server has sent no row")
    }

    fn all<T: DeserializeOwned>(&mut self, sql: &str, values: &impl Serialize) -> Result<Vec<T>> {
        decode_all(&*self.query(sql, &parameters(values)?)?)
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
        self.script("COMMIT").map(|()| (self.in_transaction, self.is_looking) = (false, false))
    }

    fn is_reusable(&self) -> bool {
        !self.in_transaction && !self.lost
    }

    fn script(&mut self, sql: &str) -> Result<()> {
        ensure!(!self.lost, "the connection cannot be used any more");
        self.call(|client| client.script(sql))
    }

    fn release(&mut self, checked: bool) -> Result<()> {
        self.script(match checked {
            true => "SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED; RELEASE items",
            false => "RELEASE items",
        })
    }

    fn columns(&mut self, sql: &str) -> Result<Vec<Column>> {
        self.prepared.remove(sql);
        let statement = self.prepare(sql)?;
        let column = |column| Ok(types::column(column, self.modifier_of(column)?));
        statement.columns().iter().map(column).collect()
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

    fn page(&mut self, sql: &str, parameters: &[Cell], enough: Enough) -> Result<Arc<dyn Rows>> {
        let (statement, bound) = self.bind(sql, parameters)?;
        let (mut rows, mut bytes) = (Vec::new(), 0);
        // The server sends the rest all the same.
        let fetch = async |session: &tokio_postgres::Client| {
            let mut found = pin!(session.query_raw(&statement, &bound).await?);
            while let Some(row) = found.try_next().await? {
                if !enough(rows.len(), bytes) {
                    bytes += row.raw_size_bytes();
                    rows.push(row);
                }
            }
            Ok(())
        };
        self.call(|client| client.run(fetch))?;
        Ok(Arc::new(Fetched::new(statement.columns(), rows)))
    }

    fn look(&mut self, sql: &str, parameters: &[Cell]) -> Result<Arc<dyn Rows>> {
        (self.in_transaction, self.is_looking) = (true, true);
        self.script("BEGIN READ ONLY")?;
        self.query(sql, parameters).and_then(|rows| self.commit().map(|()| rows))
    }

    fn stream(
        &mut self,
        sql: &str,
        parameters: &[Cell],
        enough: Enough,
        take: &mut dyn FnMut(Arc<dyn Rows>) -> bool,
    ) -> Result<()> {
        (self.in_transaction, self.is_looking) = (true, true);
        self.script("BEGIN READ ONLY")?;
        let (statement, bound) = self.bind(sql, parameters)?;
        let mut pass = |rows| take(Arc::new(Fetched::new(statement.columns(), rows)));
        let fetch = async |session: &tokio_postgres::Client| {
            let mut found = pin!(session.query_raw(&statement, &bound).await?);
            let (mut rows, mut bytes) = (Vec::new(), 0);
            while let Some(row) = found.try_next().await? {
                bytes += row.raw_size_bytes();
                rows.push(row);
                if enough(rows.len(), bytes) {
                    bytes = 0;
                    if !pass(std::mem::take(&mut rows)) {
                        return Ok(false);
                    }
                }
            }
            Ok(pass(rows))
        };
        if self.call(|client| client.run(fetch))? { self.commit() } else { Ok(()) }
    }

    fn table(&mut self, table: &str) -> Result<(Vec<Column>, Habits)> {
        let columns = self.columns(&format!("SELECT * FROM {table}"))?;
        let (entry, has_triggers) = (self.entry_of(table)?, self.has_triggers(table)?);
        let sql = "SELECT attname::text FROM pg_index JOIN pg_attribute ON attrelid = indrelid \
                   AND attnum = ANY (indkey) WHERE indrelid = $1::text::regclass AND indisunique";
        let unique = self.all(sql, &table)?;
        Ok((columns, Habits { entry, has_triggers, unique, sequences: self.sequences_of(table)? }))
    }

    fn write(
        &mut self,
        into: &TableColumns,
        key: Option<&[usize]>,
        rows: Tuples,
    ) -> Result<Written, Failure> {
        let written = match key {
            Some(key) => self.upsert(into, key, rows)?,
            None => Written { inserted: self.add(into, rows)?, updated: 0 },
        };
        if written.inserted > 0 {
            self.advance_sequences(into, rows)?;
        }
        Ok(written)
    }

    fn may_have_row(&mut self, table: &str, cells: &[(&str, &[u8])]) -> Result<bool> {
        self.look_for_row(table, cells)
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
        self.all(&sql, &())
    }

    fn last_crash(&mut self) -> Result<String> {
        // Recovery resets all statistics, and any role may read these. The server's start time
        // would miss the crash of one backend, and change with a clean restart.
        self.value("SELECT concat(extract(epoch FROM stats_reset)) FROM pg_stat_archiver")
    }
}
