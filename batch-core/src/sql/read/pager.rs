//! The statements that walk a query by its key, and the checks that nothing falls between pages.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, anyhow, bail, ensure};
use ciborium::Value as Cbor;

use super::compare::{KeyColumn, compare, is_plain};
use super::order::is_overridden;
use super::{KeyRange, Query};
use crate::connect::Refusal;
use crate::rows::Cell;
use crate::sql::checkpoints::check_before_reading;
use crate::sql::decode::misfit;
use crate::sql::driver::{Enough, Rows, find_column};
use crate::sql::pool::Pool;
use crate::sql::tx::decode_all;
use crate::sql::unlogged;

/// The values of a row's key columns, in a form that can be stored.
pub type Key = Vec<Cbor>;

const FROM: &str = "FROM batch_query";
/// The row before a page's own, and the one after.
const OVERLAP: usize = 2;

pub struct Pager {
    pub pool: Arc<Pool>,
    /// The start of every statement, which names the query. SQLite numbers `?` by its place.
    with: String,
    parameters: Vec<Cell<'static>>,
    pub columns: Vec<String>,
    /// Indexes into `columns`.
    key: Vec<usize>,
    compared: Vec<KeyColumn>,
    /// How many of the key's first columns had one value throughout the last page.
    unchanging: AtomicUsize,
    /// The key's columns, quoted and listed.
    order: String,
    /// Whether a crash would empty a table that the query reads.
    is_unlogged: bool,
}

pub struct Page {
    pub rows: Arc<dyn Rows>,
    /// Those that are this page's own. It overlaps its neighbours, to see ties.
    pub unread: Range<usize>,
    pub is_last: bool,
}

impl Pager {
    pub fn open(Query { pool, sql, parameters }: Query, key: &[String]) -> Result<Self> {
        ensure!(!key.is_empty(), "its key has no columns");
        check_before_reading(&pool)?;
        let with = pool.driver.name_query(&sql);
        let columns =
            pool.with(|connection| connection.columns(&format!("{with} SELECT * {FROM}")))?;
        let find = |name: &String| find_column(name, &columns).map_err(|why| anyhow!("it {why}"));
        let key: Vec<usize> = key.iter().map(find).collect::<Result<_>>()?;
        let compared: Vec<_> =
            key.iter().map(|&index| KeyColumn::new(&columns[index], &*pool.driver)).collect();
        let columns: Vec<String> = columns.into_iter().map(|column| column.name).collect();
        ensure!(
            !is_overridden(&sql, &columns, &key),
            "rows come in the order of the key, which its ORDER BY does not match. Remove that; to \
             sort by columns, put them first in the key"
        );
        let order = compared.iter().map(|column| &*column.quoted).collect::<Vec<_>>().join(", ");
        let (parameters, no_rows) = (
            parameters?,
            format!("{with} {}", pool.driver.limit(&format!("SELECT 1 {FROM}"), 0, 0)),
        );
        let is_unlogged =
            pool.with(|connection| unlogged::is_read_by(connection, &no_rows, &parameters))?;
        let pager = Self {
            pool,
            with,
            parameters,
            columns,
            key,
            compared,
            unchanging: 0.into(),
            order,
            is_unlogged,
        };
        // No comparison would find such a row.
        for (name, column) in pager.key_names().iter().zip(&pager.compared) {
            let sql = format!("SELECT 1 {FROM} WHERE {} IS NULL", column.quoted);
            ensure!(
                pager.row(&sql, 0, &pager.parameters)?.is_empty(),
                "its key column `{name}` is NULL in some rows; choose a key that never is"
            );
        }
        Ok(pager)
    }

    pub fn key_names(&self) -> Vec<String> {
        self.key.iter().map(|&index| self.columns[index].clone()).collect()
    }

    /// The row of `select` that follows the first `skipped`, if there is one.
    fn row(&self, select: &str, skipped: usize, parameters: &[Cell]) -> Result<Arc<dyn Rows>> {
        let sql = format!("{} {}", self.with, self.pool.driver.limit(select, 1, skipped));
        self.pool.with(|connection| connection.query(&sql, parameters))
    }

    /// Adds `key` to the parameters, and returns the number of its first value.
    fn bind<'a>(&self, key: &'a [Cbor], parameters: &mut Vec<Cell<'a>>) -> Result<usize> {
        ensure!(key.len() == self.key.len(), "the range was split by another key");
        let first = parameters.len() + 1;
        parameters.extend(key.iter().map(to_cell));
        Ok(first)
    }

    /// The greatest key that the query has now. If that holds only until the next crash, a list
    /// with the server's last one follows its values.
    pub fn last_key(&self) -> Result<Option<Key>> {
        let last_crash = self.last_crash()?;
        let names = self.compared.iter().map(|column| format!("{} DESC", column.quoted));
        let sql = format!("SELECT * {FROM} ORDER BY {}", names.collect::<Vec<_>>().join(", "));
        let rows = self.row(&sql, 0, &self.parameters)?;
        let key = (!rows.is_empty()).then(|| self.key_of(&*rows, 0)).transpose()?;
        self.check_no_crash_since(last_crash.as_ref())?;
        Ok(key.map(|key| key.into_iter().chain(last_crash).collect()))
    }

    fn last_crash(&self) -> Result<Option<Cbor>> {
        let ask = || self.pool.with(|connection| connection.last_crash());
        self.is_unlogged.then(|| Ok(Cbor::Array(vec![ask()?.into()]))).transpose()
    }

    fn check_no_crash_since(&self, before: Option<&Cbor>) -> Result<()> {
        ensure!(
            before.is_none() || self.last_crash()?.is_none_or(|now| Some(&now) == before),
            Refusal::new(
                "the query reads an unlogged table, which a crash or a failover of the server has \
                 emptied since the reading began; fill it again first"
            )
        );
        Ok(())
    }

    /// Up to `size` rows of `range` that come `after` one key and not after the `last`. They
    /// end early at about `most_bytes`.
    pub fn page(
        &self,
        range: &KeyRange,
        after: Option<&Key>,
        last: &Key,
        (size, most_bytes): (usize, usize),
    ) -> Result<Page> {
        let (last, last_crash) = match last.split_last() {
            Some((crash @ Cbor::Array(_), key)) => (key, Some(crash)),
            _ => (&last[..], None),
        };
        let limit = size + OVERLAP;
        let enough = |rows, bytes| rows == limit || (rows > OVERLAP && bytes >= most_bytes);
        let (start, until) = (after.or(range.from.as_ref()), range.until.as_ref());
        let mut rows = self.fetch(start, until, last, (limit, &enough))?;
        self.check_no_crash_since(last_crash)?;

        let mut first = 0;
        while after.is_some()
            && first < rows.len()
            && rows.cell(first, self.columns.len())?.parse()?
        {
            ensure!(Some(&self.key_of(&*rows, first)?) == after, self.tie(&*rows, first));
            first += 1;
        }
        // The last column tells most neighbours apart.
        let mut before = None;
        for (row, column) in (0..rows.len()).zip(self.key.last().into_iter().cycle()) {
            let cell = Some(rows.cell(row, *column).ok());
            if before == cell && self.key_of(&*rows, row - 1)? == self.key_of(&*rows, row)? {
                bail!(self.tie(&*rows, row));
            }
            before = cell;
        }
        let is_last = !enough(rows.len(), rows.bytes());
        let end = if is_last { rows.len() } else { first + rows.len() - OVERLAP };
        let unread = Arc::get_mut(&mut rows).map_or(first..end, |rows| rows.keep(first..end));
        Ok(Page { unread, is_last, rows })
    }

    /// The first `limit` rows within the bounds, with a column that tells if a key equals `start`.
    fn fetch(
        &self,
        start: Option<&Key>,
        until: Option<&Key>,
        last: &[Cbor],
        (limit, enough): (usize, Enough),
    ) -> Result<Arc<dyn Rows>> {
        let (key, mut parameters) = (&self.compared[..], self.parameters.clone());
        let mut below = compare(key, "<=", self.bind(last, &mut parameters)?);
        let start = start.map(|start| self.bind(start, &mut parameters)).transpose()?;
        if let Some(until) = until {
            below =
                format!("{below} AND {}", compare(key, "<", self.bind(until, &mut parameters)?));
        }
        // Only the database knows which keys are equal, as `a` and `A` may be.
        let is_start = start.map(|start| format!(", {}", compare(key, "=", start)));
        let run = |fixed: usize| {
            let above = start.map_or("TRUE".into(), |start| {
                let (same, rest) = key.split_at(fixed);
                format!("{} AND {}", compare(same, "=", start), compare(rest, ">=", start + fixed))
            });
            let (is_start, order) = (is_start.as_deref().unwrap_or_default(), &self.order);
            let first = |columns, condition| {
                let select = format!("SELECT *{columns} {FROM} WHERE {condition} ORDER BY {order}");
                self.pool.driver.limit(&select, limit, 0)
            };
            // Without statistics a server takes two bounds for a narrow range, and would sort all that
            // lies between them for each page.
            let select = match self.pool.driver.is_server() {
                true => format!(
                    "SELECT *{is_start} FROM ({}) AS batch_page WHERE {below} ORDER BY {order}",
                    first("", above)
                ),
                false => first(is_start, format!("{above} AND {below}")),
            };
            let sql = format!("{} {select}", self.with);
            self.pool.with(|connection| connection.page(&sql, &parameters, enough))
        };
        // Otherwise an index may serve only its first columns (SQLite leaves out a rowid), and each
        // page would go over all earlier rows that share them.
        if key.len() == 1 || (self.pool.driver.seeks_by_row() && is_plain(key)) {
            return run(0);
        }
        let mut fixed = self.unchanging.load(Relaxed);
        let mut rows = run(fixed)?;
        while fixed > 0 && !enough(rows.len(), rows.bytes()) {
            fixed -= 1;
            rows = run(fixed)?;
        }
        if let Some(end) = rows.len().checked_sub(1) {
            let is_same =
                |&&column: &&usize| rows.cell(0, column).ok() == rows.cell(end, column).ok();
            self.unchanging
                .store(self.key[..key.len() - 1].iter().take_while(is_same).count(), Relaxed);
        }
        Ok(rows)
    }

    /// The keys at which each of `parts` but the first begins.
    pub fn cuts(&self, parts: usize) -> Result<Vec<Key>> {
        let order = &self.order;
        let counted = self.row(&format!("SELECT count(*) {FROM}"), 0, &self.parameters)?;
        let total = decode_all::<usize>(&*counted)?.pop().unwrap_or(0);
        let (parts, mut cuts) = (parts.min(total), Vec::<Key>::new());
        for part in 1..parts {
            let (mut parameters, mut condition) = (self.parameters.clone(), "TRUE".into());
            if let Some(last) = cuts.last() {
                condition = compare(&self.compared, ">=", self.bind(last, &mut parameters)?);
            }
            let rows = part * total / parts - (part - 1) * total / parts;
            let sql = format!("SELECT * {FROM} WHERE {condition} ORDER BY {order}");
            let found = self.row(&sql, rows, &parameters)?;
            if !found.is_empty() {
                cuts.push(self.key_of(&*found, 0)?);
            }
        }
        cuts.dedup();
        Ok(cuts)
    }

    pub fn key_of(&self, rows: &dyn Rows, row: usize) -> Result<Key> {
        let part = |&column: &usize| {
            let unreadable =
                |error| misfit(&self.columns[column], "it cannot be a key", error, None);
            Ok(match rows.cell(row, column).map_err(unreadable)? {
                Cell::Null => bail!("the key column `{}` is NULL", self.columns[column]),
                Cell::Bool(value) => value.into(),
                Cell::Int(value) => value.into(),
                Cell::Float(value) => value.into(),
                Cell::Decimal(text) | Cell::Text(text) | Cell::Json(text) => (*text).into(),
                Cell::Bytes(bytes) => (*bytes).into(),
            })
        };
        self.key.iter().map(part).collect()
    }

    /// Such as `region "east" and id 7`.
    pub fn describe(&self, rows: &dyn Rows, row: usize) -> String {
        let part = |&column: &usize| {
            let value = rows.cell(row, column).map(|cell| cell.to_json()).unwrap_or_default();
            format!("{} {value}", self.columns[column])
        };
        self.key.iter().map(part).collect::<Vec<_>>().join(" and ")
    }

    fn tie(&self, rows: &dyn Rows, row: usize) -> String {
        format!(
            "more than one row has {}; add columns to the key until it is unique",
            self.describe(rows, row)
        )
    }
}

fn to_cell(part: &Cbor) -> Cell<'_> {
    match part {
        Cbor::Bool(value) => Cell::Bool(*value),
        Cbor::Integer(value) => Cell::Int(i128::from(*value) as i64),
        Cbor::Float(value) => Cell::Float(*value),
        Cbor::Text(text) => Cell::Text(text.into()),
        Cbor::Bytes(bytes) => Cell::Bytes(bytes.into()),
        _ => Cell::Null,
    }
}
