//! The driver for SQLite.

mod decimals;
mod turn;
mod values;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use rusqlite::functions::FunctionFlags;
use rusqlite::{CachedStatement, ErrorCode, OpenFlags};

use self::decimals::is_ordered_bare;
use self::turn::WriteTurn;
use self::values::Fetched;
use super::decode::misfit;
use super::driver::{
    Column, Connection, Driver, Enough, Entry, Habits, Rows, TableColumns, Tuples, Written,
    placeholders,
};
use super::statement::first_word;
use super::tx::decode_all;
use crate::connect::{BadRecord, ConnectionFault, Failure, Unskippable};
use crate::rows::Cell;
use crate::text::count;

const WAIT_FOR_LOCK: Duration = Duration::from_secs(5);
/// With less than EXTRA, a power cut can undo a commit of the default journal.
const SYNCHRONOUS: &str = "PRAGMA synchronous = EXTRA;";
/// On macOS, a plain sync leaves the data in the drive's cache.
const FULL_SYNC: &str = "PRAGMA fullfsync = ON;";

/// Whether `name` is that of the quoted table in the first parameter.
const IS_NAMED: &str = r#"instr(lower($1), lower('"' || replace(name, '"', '""') || '"'))"#;

pub struct File(PathBuf);

impl File {
    pub fn new(path: &Path) -> Result<Self> {
        ensure!(
            path != ":memory:",
            "readers and writers have connections of their own, so SQLite needs a file; use a temporary one"
        );
        let resolved = crate::connect::resolve(path);
        resolved.map(Self).with_context(|| format!("cannot open {}", path.display()))
    }
}

impl fmt::Display for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}

impl Driver for File {
    fn connect(&self) -> Result<Box<dyn Connection>> {
        let updates = Arc::new(AtomicU64::new(0));
        let open = || {
            let flags = OpenFlags::default().difference(OpenFlags::SQLITE_OPEN_URI);
            let database = rusqlite::Connection::open_with_flags(&self.0, flags)?;
            database.busy_timeout(WAIT_FOR_LOCK)?;
            database.set_prepared_statement_cache_capacity(256);
            let (updates, flags) = (updates.clone(), FunctionFlags::SQLITE_DIRECTONLY);
            database.create_scalar_function("batch_count_update", 0, flags, move |_| {
                updates.fetch_add(1, Relaxed);
                Ok(true)
            })?;
            database
                .execute_batch(&format!("{SYNCHRONOUS} {FULL_SYNC} PRAGMA foreign_keys = ON"))?;
            // There, pages that spill from the cache lock out even the step's own reader.
            if database.pragma_query_value(None, "journal_mode", |row| row.get::<_, String>(0))?
                != "wal"
            {
                database.execute_batch("PRAGMA cache_spill = -131072")?;
            }
            Ok(database)
        };
        let database = open().map_err(classify).with_context(|| format!("cannot open {self}"))?;
        Ok(Box::new(Session {
            database,
            path: self.0.clone(),
            updates,
            has_journal: true,
            turn: None,
        }))
    }

    fn is_server(&self) -> bool {
        false
    }
}

struct Session {
    database: rusqlite::Connection,
    path: PathBuf,
    /// An upsert does not say which of the two it has done, so its condition counts.
    updates: Arc<AtomicU64>,
    has_journal: bool,
    /// Dropped after the database, whose closing ends the transaction.
    turn: Option<WriteTurn>,
}

fn classify(error: rusqlite::Error) -> Error {
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy) => ConnectionFault::error(format!(
            "{error} by a long transaction (`PRAGMA journal_mode = WAL` lets readers go on beside one)"
        )),
        Some(ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch | ErrorCode::TooBig) => {
            let message = error.to_string();
            let null_in = message.strip_prefix("NOT NULL constraint failed: ");
            let column = null_in.and_then(|place| place.rsplit('.').next());
            BadRecord::new(column, &*message, None).into()
        }
        _ => Unskippable(error.to_string()).into(),
    }
}

impl Session {
    fn prepare(&self, sql: &str) -> Result<CachedStatement<'_>> {
        self.database.prepare_cached(sql).map_err(classify)
    }

    /// Runs what may be a user's statement.
    fn run(&mut self, sql: &str, cells: &[Cell]) -> Result<Fetched> {
        self.check_decimals(sql, cells)?;
        let rows = self.fetch(sql, cells)?;
        if first_word(sql).eq_ignore_ascii_case("PRAGMA") {
            self.stay_durable(sql, &rows)?;
        }
        Ok(rows)
    }

    /// A pragma stays with its connection, which a writer may get next.
    fn stay_durable(&mut self, sql: &str, rows: &Fetched) -> Result<()> {
        if sql.contains(['=', '(']) && rows.names() == ["journal_mode"] && rows.len() == 1 {
            let mode: String = rows.cell(0, 0)?.parse()?;
            self.has_journal &= !["off", "memory"].contains(&&*mode);
            ensure!(
                self.has_journal,
                Unskippable(format!(
                    "with the journal mode `{mode}`, a crash or a bad row could leave half a \
                     transaction in the file; for speed, use `PRAGMA journal_mode = WAL`"
                ))
            );
        }
        // That one cannot be changed in a transaction.
        let synchronous = if self.database.is_autocommit() { SYNCHRONOUS } else { "" };
        self.database.execute_batch(&format!("{synchronous} {FULL_SYNC}")).map_err(classify)
    }

    /// Runs a statement to its end. One that writes outside a transaction takes a turn of its own.
    fn fetch(&self, sql: &str, cells: &[Cell]) -> Result<Fetched> {
        self.fetch_until(sql, cells, &|_, _| false)
    }

    fn fetch_until(&self, sql: &str, cells: &[Cell], enough: Enough) -> Result<Fetched> {
        let mut first = None;
        self.fetch_parts(sql, cells, enough, |part| {
            first = Some(part);
            false
        })?;
        first.context("the statement has no result")
    }

    fn fetch_parts(
        &self,
        sql: &str,
        cells: &[Cell],
        enough: Enough,
        take: impl FnMut(Fetched) -> bool,
    ) -> Result<()> {
        let mut statement = self.prepare(sql)?;
        let needs_turn = self.turn.is_none() && !statement.readonly();
        let _turn = needs_turn.then(|| WriteTurn::wait(&self.path)).transpose()?;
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
            if let (Cell::Decimal(_), Some(name)) = (cell, statement.parameter_name(index)) {
                ensure!(
                    !is_ordered_bare(sql, name),
                    Unskippable(format!(
                        "SQLite would compare the decimal {name} as text; write CAST({name} AS NUMERIC)"
                    ))
                );
            }
            let value = values::of(cell).map_err(|error| {
                misfit(&format!("${number}"), "SQLite cannot keep the value", error, Some(cell))
            })?;
            statement.raw_bind_parameter(index, value).map_err(classify)?;
        }
        Fetched::in_parts(&mut statement, enough, take).map_err(classify)
    }

    fn columns_of(&self, sql: &str, is_strict: bool) -> Result<Vec<Column>> {
        // A connection learns of a changed schema only when it runs something.
        self.fetch("SELECT 1 FROM sqlite_schema LIMIT 1", &[])?;
        let statement = self.database.prepare(sql).map_err(classify)?;
        Ok(statement.columns().map(|column| values::column(&column, is_strict)).collect())
    }

    /// Whether a `list` of tables has the quoted `table`, with a `condition`.
    fn is_listed(&self, table: &str, list: &str, condition: &str) -> Result<bool> {
        let sql = format!("SELECT 1 FROM {list} WHERE {condition} AND {IS_NAMED}");
        Ok(self.fetch(&sql, &[Cell::Text(table.into())])?.len() > 0)
    }
}

impl Connection for Session {
    fn identity(&mut self) -> Result<String> {
        Ok(self.path.display().to_string())
    }

    fn begin(&mut self) -> Result<()> {
        self.turn = Some(WriteTurn::wait(&self.path)?);
        self.script("BEGIN IMMEDIATE")
    }

    fn commit(&mut self) -> Result<()> {
        self.script("COMMIT").map(|()| self.turn = None)
    }

    fn is_reusable(&self) -> bool {
        self.has_journal && self.turn.is_none() && self.database.is_autocommit()
    }

    fn script(&mut self, sql: &str) -> Result<()> {
        let _turn = self.turn.is_none().then(|| WriteTurn::wait(&self.path)).transpose()?;
        self.database.execute_batch(sql).map_err(classify)
    }

    fn columns(&mut self, sql: &str) -> Result<Vec<Column>> {
        self.columns_of(sql, false)
    }

    fn execute(&mut self, sql: &str, parameters: &[Cell]) -> Result<u64> {
        let before = self.database.total_changes();
        self.run(sql, parameters)?;
        // `changes` keeps its value over statements that change no rows.
        Ok(if self.database.total_changes() == before { 0 } else { self.database.changes() })
    }

    fn query(&mut self, sql: &str, parameters: &[Cell]) -> Result<Arc<dyn Rows>> {
        Ok(Arc::new(self.run(sql, parameters)?))
    }

    fn page(&mut self, sql: &str, parameters: &[Cell], enough: Enough) -> Result<Arc<dyn Rows>> {
        self.check_decimals(sql, parameters)?;
        Ok(Arc::new(self.fetch_until(sql, parameters, enough)?))
    }

    fn look(&mut self, sql: &str, parameters: &[Cell]) -> Result<Arc<dyn Rows>> {
        // It changes no row, and cannot be run in the transaction of `once`.
        let sets_journal = sql.trim_start().to_lowercase().starts_with("pragma journal_mode");
        ensure!(
            sets_journal || self.prepare(sql)?.readonly(),
            Unskippable("`query` is read-only; change rows with `once` or `each`".into())
        );
        self.query(sql, parameters)
    }

    fn stream(
        &mut self,
        sql: &str,
        parameters: &[Cell],
        enough: Enough,
        take: &mut dyn FnMut(Arc<dyn Rows>) -> bool,
    ) -> Result<()> {
        ensure!(self.prepare(sql)?.readonly(), Unskippable("the query would change rows".into()));
        self.check_decimals(sql, parameters)?;
        self.fetch_parts(sql, parameters, enough, |part| take(Arc::new(part)))
    }

    fn table(&mut self, table: &str) -> Result<(Vec<Column>, Habits)> {
        let is_strict = self.is_listed(table, "pragma_table_list", "strict")?;
        let columns = self.columns_of(&format!("SELECT * FROM {table}"), is_strict)?;
        let entry = if self.is_listed(table, "sqlite_schema", "type = 'view'")? {
            Entry::Indirect
        } else {
            Entry::Direct
        };
        let by_table = "(SELECT tbl_name AS name, type FROM sqlite_schema)";
        let has_triggers = self.is_listed(table, by_table, "type = 'trigger'")?;
        let sql = format!(
            "WITH t AS MATERIALIZED (SELECT * FROM pragma_table_list WHERE {IS_NAMED}) \
             SELECT c.name FROM t, pragma_table_info(t.name, t.schema) c WHERE c.pk UNION \
             SELECT c.name FROM t, pragma_index_list(t.name, t.schema) i, \
             pragma_index_info(i.name, t.schema) c WHERE i.\"unique\" AND c.name NOTNULL"
        );
        let unique = decode_all(&self.fetch(&sql, &[Cell::Text(table.into())])?)?;
        Ok((columns, Habits { entry, has_triggers, unique, sequences: Vec::new() }))
    }

    fn may_have_row(&mut self, table: &str, cells: &[(&str, &[u8])]) -> Result<bool> {
        let equal = String::from_iter(cells.iter().map(|(name, _)| format!(" AND {name} IS ?")));
        let values = cells.iter().map(|cell| values::decode(Some(cell.1)));
        let mut statement = self.prepare(&format!("SELECT 1 FROM {table} WHERE TRUE{equal}"))?;
        statement.exists(rusqlite::params_from_iter(values)).map_err(classify)
    }

    fn write(
        &mut self,
        into: &TableColumns,
        key: Option<&[usize]>,
        mut rows: Tuples,
    ) -> Result<Written, Failure> {
        let on_conflict = key.map(|key| {
            format!(
                "ON CONFLICT ({}) DO UPDATE SET {} WHERE batch_count_update()",
                into.join(key.iter().copied(), ", ", str::to_owned),
                into.join(into.assigned(key), ", ", |name| format!("{name} = excluded.{name}"))
            )
        });
        // A table's own `ON CONFLICT` could drop a row or the transaction. `OR ABORT` overrides it,
        // but the clauses in triggers too, so it is not used without need.
        let has_own = "type = 'table' AND sql LIKE '%CONFLICT%'";
        let mut statement = self.prepare(&format!(
            "INSERT {} INTO {} VALUES ({}) {}",
            if self.is_listed(&into.table, "sqlite_schema", has_own)? { "OR ABORT" } else { "" },
            into.with_columns(),
            placeholders(1..=into.columns.len()),
            on_conflict.unwrap_or_default()
        ))?;
        let (mut cells, mut row, mut written) = (Vec::new(), 0, Written::default());
        while rows.take_row(&mut cells).is_some() {
            // SQLite counts nothing for a view, whose triggers do the work.
            let is_view = into.habits.entry == Entry::Indirect;
            let before = is_view.then(|| self.database.total_changes());
            let updates = self.updates.load(Relaxed);
            let changed = (1..)
                .zip(cells.drain(..))
                .try_for_each(|(index, cell)| {
                    statement.raw_bind_parameter(index, values::decode(cell))
                })
                .and_then(|()| statement.raw_execute())
                .map_err(|error| Failure { error: classify(error), item: Some(row) })?;
            if before.map_or(changed > 0, |before| self.database.total_changes() > before) {
                let is_update = self.updates.load(Relaxed) > updates;
                *if is_update { &mut written.updated } else { &mut written.inserted } += 1;
            }
            row += 1;
        }
        Ok(written)
    }
}
