//! A query as the source of a pipeline.

mod compare;
mod cursor;
mod order;
mod pager;
mod whole;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::cursor::{QueryPosition, RowCursor};
use self::pager::{Key, Pager};
pub use self::whole::WholeQuery;
use super::cell::parameters;
use super::pool::Pool;
use crate::connect::{Opening, Snapshot, Source, Storable, snapshot};
use crate::rows::Cell;

/// A `SELECT` with its parameters. It needs no `ORDER BY`.
#[must_use = "nothing is read until it has a key, and a pipeline runs"]
pub struct Query {
    pool: Arc<Pool>,
    sql: String,
    parameters: Result<Vec<Cell<'static>>>,
}

/// A [`Pipeline`](crate::Pipeline) of a query's rows, in the order of a key and in constant memory.
///
/// It reads a page at a time, each from after the last key, so the step may change the very
/// columns that the query selects by. Each page sees the data as it is then, up to the greatest
/// key that there was at the start.
#[must_use = "a pipeline does nothing until `write` or `fold` runs it"]
pub struct SqlReader<T> {
    query: Query,
    key: Vec<String>,
    range: KeyRange,
    page_size: Option<usize>,
    optional: Vec<String>,
    item: PhantomData<fn() -> T>,
}

/// A stretch of a query's keys, from [`Query::split`]. The default is all of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KeyRange {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    from: Option<Key>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    until: Option<Key>,
    /// In place of `until`: the greatest key when the query was split.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last: Option<Key>,
}

impl Query {
    pub(super) fn new(pool: Arc<Pool>, sql: &str, values: &impl Serialize) -> Self {
        let sql = sql.trim().trim_end_matches(';').into();
        Self { pool, sql, parameters: parameters(values) }
    }

    /// Reads it in the order of the `key` columns, which it must yield and which should have an
    /// index. They must be unique together, never NULL, and not changed by the step.
    ///
    /// Rows become structs by name, or tuples by position.
    pub fn by_key<T>(self, key: impl IntoIterator<Item: Into<String>>) -> SqlReader<T> {
        let key = key.into_iter().map(Into::into).collect();
        SqlReader {
            query: self,
            key,
            range: KeyRange::default(),
            page_size: None,
            optional: Vec::new(),
            item: PhantomData,
        }
    }

    /// Reads it in one go into a spill, for a query that has no unique key. The rows are those of one
    /// moment, in the order of its `ORDER BY`.
    ///
    /// A crash in the meantime repeats the query. From then on the pipeline resumes from the spill.
    pub fn snapshot<T: Storable>(self) -> Snapshot<WholeQuery<T>> {
        snapshot(WholeQuery(self, PhantomData))
    }

    /// Cuts its rows into at most `parts` ranges of `key` with about as many rows each, to be read
    /// [`within`](SqlReader::within) by the branches of a `partition!`.
    ///
    /// The ranges leave no gap, and end with the greatest key that there is now. So a branch that
    /// starts late does not read what the others have appended.
    pub fn split(
        self,
        key: impl IntoIterator<Item: Into<String>>,
        parts: usize,
    ) -> Result<Vec<KeyRange>> {
        ensure!(parts > 0, "a query cannot be split into 0 parts");
        let key: Vec<String> = key.into_iter().map(Into::into).collect();
        let (cuts, last) = Pager::open(self, &key)
            .and_then(|pager| Ok((pager.cuts(parts)?, pager.last_key()?)))
            .context(CANNOT_READ)?;
        let ends: Vec<_> =
            [None].into_iter().chain(cuts.into_iter().map(Some)).chain([None]).collect();
        Ok(ends
            .array_windows()
            .map(|[from, until]| KeyRange {
                from: from.clone(),
                until: until.clone(),
                last: last.clone().filter(|_| until.is_none()),
            })
            .collect())
    }
}

const CANNOT_READ: &str = "cannot read the query";

impl<T> SqlReader<T> {
    /// Reads only the rows in a range that was split by the same key.
    pub fn within(self, range: &KeyRange) -> Self {
        Self { range: range.clone(), ..self }
    }

    /// Declares `Option` fields that are `None` if the query has no column for them.
    pub fn optional(mut self, fields: impl IntoIterator<Item: Into<String>>) -> Self {
        self.optional.extend(fields.into_iter().map(Into::into));
        self
    }

    /// Sets how many rows are fetched at a time. The default is about a megabyte of them; more
    /// helps if the database has to work out the whole query for each page.
    pub fn page_size(self, rows: usize) -> Self {
        Self { page_size: Some(rows.clamp(1, i32::MAX as usize)), ..self }
    }
}

impl<T: DeserializeOwned> Source for SqlReader<T> {
    type Item = T;
    type Cursor = RowCursor<T>;
    const IS_REPEATABLE: bool = true;

    fn open(self, opening: &mut Opening, position: Option<QueryPosition>) -> Result<RowCursor<T>> {
        RowCursor::open(self, opening, position)
    }
}

impl fmt::Debug for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Query").field(&self.sql).finish()
    }
}

impl<T> fmt::Debug for SqlReader<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqlReader").field("query", &self.query).field("key", &self.key).finish()
    }
}
