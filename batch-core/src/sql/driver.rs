//! What a kind of database provides, for [`Database::new`](super::Database::new).
//!
//! Paging, the checkpoint table and the mapping of items to columns are written once, above it.

use std::fmt::Display;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use serde::Deserialize;

use crate::connect::Failure;
use crate::rows::{Cell, CellError, find_name};
use crate::text::list;

/// A database and its dialect. It displays as its place, for messages.
///
/// The statements are by default those that PostgreSQL and SQLite share.
pub trait Driver: Display + Send + Sync {
    /// Opens a new connection.
    fn connect(&self) -> Result<Box<dyn Connection>>;

    /// What is the same for all connections that see the same tables. It holds no secret.
    fn address(&self) -> String {
        self.to_string()
    }

    /// Whether another process does the work, and a query under way holds no commit up.
    fn is_server(&self) -> bool {
        true
    }

    /// A name, so that it can stand in a statement whatever it holds.
    fn quote(&self, name: &str) -> String {
        quote(name)
    }

    /// The start of a statement that calls the rows of `query` `batch_query`, so that its indexes
    /// serve what follows.
    fn name_query(&self, query: &str) -> String {
        // On a line of its own, in case it ends in a comment.
        format!("WITH batch_query AS NOT MATERIALIZED (SELECT * FROM ({query}\n) AS q)")
    }

    /// `select`, but for at most so many `rows` after the first `skipped`.
    fn limit(&self, select: &str, rows: usize, skipped: usize) -> String {
        format!("{select} LIMIT {rows} OFFSET {skipped}")
    }

    /// Whether an index on `(a, b)` serves all of `(a, b) >= ($1, $2)`.
    fn seeks_by_row(&self) -> bool {
        false
    }

    /// Creates `batch_checkpoints`, with a column for each field of a
    /// [`Claim`](crate::connect::Claim).
    fn create_checkpoint_table(&self) -> &'static str {
        "CREATE TABLE IF NOT EXISTS batch_checkpoints (job TEXT, parameters TEXT, step TEXT, \
         instance TEXT NOT NULL, step_key TEXT NOT NULL, epoch BIGINT NOT NULL, \
         since BIGINT NOT NULL, sequence BIGINT NOT NULL, finished BOOLEAN NOT NULL, state BYTEA, \
         PRIMARY KEY (job, parameters, step))"
    }

    /// `INSERT INTO` and `rest`, but changing no row if the key is taken.
    fn insert_unless_present(&self, rest: &str) -> String {
        format!("INSERT INTO {rest} ON CONFLICT DO NOTHING")
    }
}

/// An open connection. Statements number their parameters `$1`, `$2` and so on.
///
/// Its errors are of three kinds: a [`ConnectionFault`](crate::connect::ConnectionFault), a
/// [`BadRecord`](crate::BadRecord) for values that a constraint or a type refuses, and
/// [`Unskippable`](crate::connect::Unskippable). Dropping it rolls its transaction back.
pub trait Connection: Send {
    /// Which database this is, by whatever address it was reached. It holds no secret, and a
    /// physical standby has the same.
    fn identity(&mut self) -> Result<String>;

    /// Begins a transaction.
    fn begin(&mut self) -> Result<()>;

    /// It is durable when this returns.
    fn commit(&mut self) -> Result<()>;

    /// Whether it is sound and outside any transaction.
    fn is_reusable(&self) -> bool;

    /// Runs statements that have no parameters.
    fn script(&mut self, sql: &str) -> Result<()>;

    /// As in [`Transaction`](crate::connect::Transaction::savepoint).
    fn savepoint(&mut self) -> Result<()> {
        self.script("SAVEPOINT items")
    }

    /// As in [`Transaction`](crate::connect::Transaction::release).
    fn release(&mut self, _checked: bool) -> Result<()> {
        self.script("RELEASE SAVEPOINT items")
    }

    /// As in [`Transaction`](crate::connect::Transaction::roll_back).
    fn roll_back(&mut self) -> Result<()> {
        self.script("ROLLBACK TO SAVEPOINT items; RELEASE SAVEPOINT items")
    }

    /// What a query would yield, without running it.
    fn columns(&mut self, sql: &str) -> Result<Vec<Column>>;

    /// Returns how many rows it has changed.
    fn execute(&mut self, sql: &str, parameters: &[Cell]) -> Result<u64>;

    /// Returns all of its rows.
    fn query(&mut self, sql: &str, parameters: &[Cell]) -> Result<Arc<dyn Rows>>;

    /// As [`query`](Self::query), but it keeps no more rows once it has `enough`.
    fn page(&mut self, sql: &str, parameters: &[Cell], enough: Enough) -> Result<Arc<dyn Rows>>;

    /// As [`query`](Self::query), outside any transaction, and refusing to change anything.
    fn look(&mut self, sql: &str, parameters: &[Cell]) -> Result<Arc<dyn Rows>>;

    /// As [`look`](Self::look), but gives `take` the rows a part at a time, each `enough` but for the
    /// last, until it says no.
    fn stream(
        &mut self,
        sql: &str,
        parameters: &[Cell],
        enough: Enough,
        take: &mut dyn FnMut(Arc<dyn Rows>) -> bool,
    ) -> Result<()>;

    /// What a writer needs to know of a table, whose name is quoted.
    fn table(&mut self, table: &str) -> Result<(Vec<Column>, Habits)>;

    /// Inserts, or upserts by a `key` that indexes the shape's columns.
    fn write(
        &mut self,
        into: &TableColumns,
        key: Option<&[usize]>,
        rows: Tuples,
    ) -> Result<Written, Failure>;

    /// False if `table` is sure to lack a row that was written with these `cells` of [`Tuples`], each
    /// after its column. All names are quoted.
    fn may_have_row(&mut self, _table: &str, _cells: &[(&str, &[u8])]) -> Result<bool> {
        Ok(true)
    }

    /// Ends the transaction, if there is one and it can, that has changed the rows of `table`
    /// which meet `condition`.
    fn evict(&mut self, _table: &str, _condition: &str, _parameters: &[Cell]) -> Result<()> {
        Ok(())
    }

    /// The ids and names of tables that a crash empties.
    fn unlogged(&mut self, _which: Unlogged) -> Result<Vec<(i64, String)>> {
        Ok(Vec::new())
    }

    /// Text that changes whenever they are emptied, and outlasts a clean restart.
    fn last_crash(&mut self) -> Result<String> {
        Ok(String::new())
    }
}

/// Which of the tables that a crash empties are meant.
#[derive(Clone, Copy)]
pub enum Unlogged {
    /// All in the database.
    All,
    /// Those that the open transaction has used.
    Used,
    /// Those that it or its triggers have changed.
    Changed,
}

/// Appends a value to [`Tuples`], or says why its column cannot hold it exactly.
pub type Encode = Box<dyn Fn(&Cell, &mut Vec<u8>) -> Result<(), CellError> + Send + Sync>;

/// A column of a table or a query.
pub struct Column {
    /// Not quoted.
    pub name: String,
    /// For messages.
    pub type_name: String,
    /// The schema of its type and operators, if they are not built in.
    pub extension: Option<String>,
    /// Appends a value other than NULL, in the form that [`Connection::write`] takes.
    pub encode: Encode,
}

/// The result of a query.
pub trait Rows: Send + Sync {
    /// How many rows it has.
    fn len(&self) -> usize;

    /// Whether it has none.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// About how much memory a row takes.
    fn row_bytes(&self, row: usize) -> usize;

    /// About how much they all take.
    fn bytes(&self) -> usize {
        (0..self.len()).map(|row| self.row_bytes(row)).sum()
    }

    /// Drops the rows outside `range`, if that is cheap, and returns where the others now are.
    fn keep(&mut self, range: Range<usize>) -> Range<usize> {
        range
    }

    /// Of its columns.
    fn names(&self) -> &[String];

    /// Of a value, for messages.
    fn type_name(&self, row: usize, column: usize) -> &str;

    /// A value, exactly.
    fn cell(&self, row: usize, column: usize) -> Result<Cell<'_>, CellError>;

    /// A short cut: that cell, if it is [`Cell::Text`].
    fn text(&self, _row: usize, _column: usize) -> Option<&str> {
        None
    }
}

/// Says whether so many rows, of so many bytes in all, will do.
pub type Enough<'a> = &'a dyn Fn(usize, usize) -> bool;

/// What a table does with new rows, beyond storing them.
pub struct Habits {
    /// How they get in.
    pub entry: Entry,
    /// Whether it has any, which may store other values than they are given.
    pub has_triggers: bool,
    /// The columns of its unique keys, not quoted.
    pub unique: Vec<String>,
    /// What numbers them.
    pub sequences: Vec<Sequence>,
}

/// How rows get into a table.
#[derive(Clone, Copy, PartialEq)]
pub enum Entry {
    /// Straight into it.
    Direct,
    /// Through a view, or row security.
    Indirect,
    /// By a statement that rules rewrite.
    Rules,
}

/// What numbers the rows that bring no value for a column.
#[derive(Deserialize)]
pub struct Sequence {
    /// Not quoted.
    pub column: String,
    /// Whether the column is `GENERATED ALWAYS`, which no update can set.
    pub always: bool,
    /// The database's own number for it.
    pub id: i64,
    /// Quoted.
    pub name: String,
    /// Between two values.
    pub step: i64,
    /// The least value that it can give.
    pub least: i64,
    /// The greatest.
    pub most: i64,
    /// Whether this role may move it.
    pub may_set: bool,
    /// Whether its type is not the column's.
    pub may_overflow: bool,
    /// Set once the log has said that it cannot be moved.
    #[serde(skip)]
    pub warned: OnceLock<()>,
}

/// As the database counts them, which leaves out rows that a trigger or a rule has turned away.
#[derive(Clone, Copy, Default)]
pub struct Written {
    /// New rows.
    pub inserted: u64,
    /// Rows whose key was there.
    pub updated: u64,
}

/// A table and some of its columns, all quoted.
pub struct TableColumns {
    /// Perhaps with its schema.
    pub table: String,
    /// In the order of the cells.
    pub columns: Vec<String>,
    /// From [`Connection::table`].
    pub habits: Arc<Habits>,
}

impl TableColumns {
    /// What numbers the column with this index.
    pub fn sequence_of(&self, column: usize) -> Option<&Sequence> {
        self.habits.sequences.iter().find(|found| quote(&found.column) == self.columns[column])
    }

    /// `"table" ("a", "b")`.
    pub fn with_columns(&self) -> String {
        format!("{} ({})", self.table, self.columns.join(", "))
    }

    /// The columns at `indexes`, each through `spell`, with `separator` between them.
    pub fn join(
        &self,
        indexes: impl IntoIterator<Item = usize>,
        separator: &str,
        spell: impl Fn(&str) -> String,
    ) -> String {
        let spelt = indexes.into_iter().map(|index| spell(&self.columns[index]));
        spelt.collect::<Vec<_>>().join(separator)
    }

    /// What an upsert assigns. With nothing but a key it assigns that, to still be an update.
    pub fn assigned(&self, key: &[usize]) -> Vec<usize> {
        let others: Vec<_> = (0..self.columns.len()).filter(|index| !key.contains(index)).collect();
        if others.is_empty() { key.into() } else { others }
    }
}

/// Encoded rows, laid out as PostgreSQL's binary COPY has them: the number of cells, and then each
/// cell after its length, which is -1 for NULL.
#[derive(Clone, Copy)]
pub struct Tuples<'a>(pub &'a [u8]);

impl<'a> Tuples<'a> {
    /// Appends the next row's cells to `cells`, if there is a next row.
    pub fn take_row(&mut self, cells: &mut Vec<Option<&'a [u8]>>) -> Option<()> {
        for _ in 0..u16::from_be_bytes(*self.0.split_off(..2)?.as_array()?) {
            let len = usize::try_from(i32::from_be_bytes(*self.0.split_off(..4)?.as_array()?));
            cells.push(len.ok().and_then(|len| self.0.split_off(..len)));
        }
        Some(())
    }
}

/// Appends one cell of [`Tuples`]. `encode` does not see NULL.
#[inline]
pub fn put_cell(
    cell: &Cell,
    out: &mut Vec<u8>,
    encode: impl FnOnce(&Cell, &mut Vec<u8>) -> Result<(), CellError>,
) -> Result<(), CellError> {
    out.extend((-1i32).to_be_bytes());
    let start = out.len();
    if !matches!(cell, Cell::Null) {
        encode(cell, out)?;
        let len =
            i32::try_from(out.len() - start).map_err(|_| CellError::expected("less than 2 GB"))?;
        out[start - 4..start].copy_from_slice(&len.to_be_bytes());
    }
    Ok(())
}

/// As standard SQL quotes a name.
pub fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// `$from, .., $to`.
pub fn placeholders(numbers: impl IntoIterator<Item = usize>) -> String {
    numbers.into_iter().map(|number| format!("${number}")).collect::<Vec<_>>().join(", ")
}

/// The index of the column that `name` spells, or else a list of the columns.
pub(super) fn find_column(name: &str, columns: &[Column]) -> Result<usize, String> {
    let names: Vec<&str> = columns.iter().map(|column| &*column.name).collect();
    find_name(name, &names)
        .and_then(|found| names.iter().position(|name| *name == found))
        .ok_or_else(|| format!("has no column `{name}`; it has {}", list(&names)))
}
