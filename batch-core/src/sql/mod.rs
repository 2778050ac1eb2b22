//! PostgreSQL and SQLite as sources and destinations, with the features `postgres` and `sqlite`.
//!
//! Rows are written exactly once: the checkpoint is committed with them, in the table
//! `batch_checkpoints` of their own database.
//!
//! ```
//! # #[cfg(feature = "sqlite")] {
//! use batch_core::prelude::*;
//! use serde::{Deserialize, Serialize};
//!
//! #[derive(Deserialize, Serialize)]
//! struct Account { id: i64, cents: i64 }
//!
//! #[chunk]
//! fn pay_interest(db: &Database, percent: i64) -> Result<Counts> {
//!     db.read("SELECT id, cents FROM accounts WHERE cents > $1", 0)
//!         .by_key(["id"])
//!         .map(|account: Account| Account { cents: account.cents * (100 + percent) / 100, ..account })
//!         .write(db.upsert("accounts", ["id"]))
//! }
//!
//! # let folder = tempfile::tempdir()?;
//! let db = Database::sqlite(folder.path().join("bank.db"))?;
//! db.once(|tx| {
//!     tx.execute("CREATE TABLE accounts (id INTEGER PRIMARY KEY, cents INTEGER)", ())?;
//!     tx.execute("INSERT INTO accounts VALUES (1, $1), (2, $2)", (1000, -50))
//! })?;
//! assert_eq!(pay_interest(&db, 2)?.counter("updated"), 1);
//! assert_eq!(db.query::<i64>("SELECT cents FROM accounts ORDER BY id", ())?, [1020, -50]);
//! # }
//! # batch_core::Result::<()>::Ok(())
//! ```

mod answer;
mod cell;
mod checkpoints;
mod decode;
pub mod driver;
mod pool;
#[cfg(feature = "postgres")]
mod postgres;
mod read;
#[cfg(feature = "sqlite")]
mod sqlite;
mod statement;
mod tx;
mod unlogged;
mod write;

use std::fmt;
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::checkpoints::{CheckpointTable, Writes};
use self::driver::Driver;
use self::pool::Pool;
pub use self::read::{KeyRange, Query, SqlReader, WholeQuery};
pub use self::tx::Tx;
use self::write::{EachItem, IntoTable};
use crate::connect::{self, Storable, Transactional};

/// A [`Destination`](crate::Destination) that writes each item to a database exactly once.
pub type SqlWriter<How> = Transactional<CheckpointTable, How>;

/// A database. It connects when it is first used, and clones share their idle connections.
///
/// Statements number their parameters `$1`, `$2` and so on. Pass `()`, one value, or a tuple.
/// [The module](self) has an example.
#[derive(Clone)]
pub struct Database(Arc<Pool>);

impl Database {
    /// A database of another kind.
    pub fn new(driver: impl Driver + 'static) -> Self {
        Self(Pool::new(driver))
    }

    /// The server at a `postgres://` URL, which may have libpq's `sslmode`, `sslrootcert`,
    /// `sslcert` and `sslkey`.
    #[cfg(feature = "postgres")]
    pub fn postgres(url: &connect::Secret) -> Result<Self> {
        postgres::Server::new(url).map(Self::new)
    }

    /// The SQLite database in a file, which is created if it is missing.
    #[cfg(feature = "sqlite")]
    pub fn sqlite(path: impl AsRef<std::path::Path>) -> Result<Self> {
        sqlite::File::new(path.as_ref()).map(Self::new)
    }

    /// A query to read as a pipeline, once it has [a key](Query::by_key).
    pub fn read(&self, sql: &str, parameters: impl Serialize) -> Query {
        Query::new(self.0.clone(), sql, &parameters)
    }

    /// All rows of a query at once, for a lookup table or a check. It may not change anything.
    ///
    /// Before the pipeline of a chunk step that is half done, it yields what it first did.
    pub fn query<T: DeserializeOwned>(
        &self,
        sql: &str,
        parameters: impl Serialize,
    ) -> Result<Vec<T>> {
        tx::decode_all(&*answer::look(&self.0, sql, &cell::parameters(&parameters)?)?)
    }

    /// Adds each item to `table`, or `schema.table`, as a row. Fields go to the columns of their
    /// names, and the step's counter `inserted` counts them.
    pub fn insert(&self, table: &str) -> SqlWriter<IntoTable> {
        self.writer(
            Writes::Inserts(self.0.quote_table(table)),
            IntoTable::new(&self.0, table, None),
        )
    }

    /// As [`insert`](Self::insert), but an item whose `key` columns match a row updates it, and
    /// counts as `updated`. The key needs a unique index.
    pub fn upsert(
        &self,
        table: &str,
        key: impl IntoIterator<Item: Into<String>>,
    ) -> SqlWriter<IntoTable> {
        let key = Some(key.into_iter().map(Into::into).collect());
        self.writer(Writes::Upserts(self.0.quote_table(table)), IntoTable::new(&self.0, table, key))
    }

    /// Runs your own statements for each item, in order, in the checkpoint's transaction.
    ///
    /// What `write` does to the database happens exactly once. It may itself be called again after
    /// a rollback, so it should have no other effects. If it fails, all that it did for the item
    /// is undone, and the item can be skipped.
    pub fn each<T, F>(&self, write: F) -> SqlWriter<EachItem<F>>
    where
        F: FnMut(&mut Tx<'_>, &T) -> Result<()> + Send,
    {
        self.writer(Writes::OwnStatements, EachItem::new(&self.0, write))
    }

    /// Commits a transaction exactly once for the current step, and remembers its value: after a
    /// crash or a retry, the value is returned and `work` is not run. A step can have one.
    ///
    /// Outside a recorded run it is an ordinary transaction.
    pub fn once<T: Storable>(&self, mut work: impl FnMut(&mut Tx<'_>) -> Result<T>) -> Result<T> {
        let table = CheckpointTable::new(&self.0, Writes::OwnStatements);
        connect::once(table, |table| table.lend(&mut work))
    }

    fn writer<How>(&self, writes: Writes, how: How) -> SqlWriter<How> {
        Transactional::new(CheckpointTable::new(&self.0, writes), how)
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Database").field(&format_args!("{}", self.0)).finish()
    }
}
