//! Rows into a table, by the fastest way that the table's definition allows.

use std::pin::pin;

use anyhow::Result;
use bytes::Bytes;
use futures_util::SinkExt;
use tokio_postgres::Statement;

use super::Session;
use super::values::Bound;
use crate::connect::Failure;
use crate::sql::driver::{Entry, TableColumns, Tuples, placeholders, quote};

/// Of one statement.
pub const MOST_ROWS: usize = 256;
const MOST_PARAMETERS: usize = i16::MAX as usize;
const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const COPY_TRAILER: &[u8] = b"\xff\xff";

type Cells<'a> = [Option<&'a [u8]>];

impl Session {
    pub(super) fn entry_of(&mut self, table: &str) -> Result<Entry> {
        let sql = "SELECT EXISTS (SELECT FROM pg_rewrite WHERE ev_class = c.oid AND ev_type = '3'), \
            relkind = 'v' OR row_security_active(oid) FROM pg_class c WHERE oid = $1::text::regclass";
        Ok(match self.all(sql, &table)?[..] {
            [(true, _)] => Entry::Rules,
            [(_, true)] => Entry::Indirect,
            _ => Entry::Direct,
        })
    }

    /// Those of its partitions count too.
    pub(super) fn has_triggers(&mut self, table: &str) -> Result<bool> {
        let sql = "SELECT EXISTS (SELECT FROM pg_trigger WHERE NOT tgisinternal AND (tgrelid = \
            $1::text::regclass OR tgrelid IN (SELECT relid FROM pg_partition_tree($1::text::regclass))))";
        Ok(self.all::<bool>(sql, &table)? == [true])
    }

    /// It goes by the columns whose types are sure to have an equality.
    pub(super) fn look_for_row(&mut self, table: &str, cells: &[(&str, &[u8])]) -> Result<bool> {
        const COMPARED: [&str; 8] =
            ["int2", "int4", "int8", "numeric", "text", "varchar", "uuid", "date"];
        // A denial would end the transaction.
        if self.all::<bool>("SELECT has_table_privilege($1::text, 'SELECT')", &table)? != [true] {
            return Ok(true);
        }
        let all = self.prepare(&format!("SELECT * FROM {table}"))?;
        let is_compared = |(name, _): &&(&str, _)| {
            let column = all.columns().iter().find(|column| quote(column.name()) == *name);
            column.is_some_and(|column| COMPARED.contains(&column.type_().name()))
        };
        let cells = Vec::from_iter(cells.iter().filter(is_compared));
        let equal = (1..).zip(&cells).map(|(number, (name, _))| format!(" AND {name} = ${number}"));
        let sql = format!("SELECT FROM {table} WHERE TRUE{} LIMIT 1", String::from_iter(equal));
        let statement = self.prepare(&sql)?;
        let values: Vec<_> = cells.iter().map(|cell| Bound::encoded(Some(cell.1))).collect();
        let values: Vec<_> = values.iter().map(|value| value as _).collect();
        Ok(!self.call(|client| client.query(&statement, &values))?.is_empty())
    }

    /// Returns how many rows the server has taken.
    pub(super) fn add(&mut self, into: &TableColumns, rows: Tuples) -> Result<u64, Failure> {
        // COPY passes rules by, and refuses views and row security.
        let most = match into.habits.entry {
            Entry::Direct => return self.copy(into, rows),
            Entry::Indirect => MOST_ROWS,
            // A rule's condition does not see the other rows of its statement.
            Entry::Rules => 1,
        };
        let (cells, width, mut taken) = (cells_of(rows), into.columns.len(), 0);
        let mut rest = &cells[..];
        while !rest.is_empty() {
            let now = split_off(&mut rest, width, most);
            let statement = self.prepare(&insert(into, now))?;
            let values: Vec<_> = now.iter().map(|cell| Bound::encoded(*cell)).collect();
            let values: Vec<_> = values.iter().map(|value| value as _).collect();
            let changed = self.client.execute(&statement, &values);
            let changed = changed.map_err(|error| self.classify_write(into, &error))?;
            // A rule may make several rows of one.
            taken += changed.min((now.len() / width) as u64);
        }
        Ok(taken)
    }

    pub(super) fn copy(&mut self, into: &TableColumns, rows: Tuples) -> Result<u64, Failure> {
        let statement = self.prepare(&format!("COPY {} FROM STDIN BINARY", into.with_columns()))?;
        self.send(&statement, rows).map_err(|error| Failure {
            item: guilty_row(&error),
            error: self.classify_write(into, &error),
        })
    }

    fn send(&mut self, statement: &Statement, rows: Tuples) -> Result<u64, tokio_postgres::Error> {
        self.client.run(async |session| {
            // After a refusal at this point, the driver and the server no longer agree whose turn it is.
            self.lost = true;
            let mut copy = pin!(session.copy_in(statement).await?);
            self.lost = false;
            // A write can only fail if the connection has, and then so does the finish.
            let _ = copy.send(Bytes::from([COPY_HEADER, rows.0, COPY_TRAILER].concat())).await;
            copy.finish().await
        })
    }
}

pub fn cells_of(mut rows: Tuples<'_>) -> Vec<Option<&[u8]>> {
    let mut cells = Vec::new();
    while rows.take_row(&mut cells).is_some() {}
    cells
}

/// Takes at least one row and at `most` so many. Few sizes make few statements to prepare.
pub fn split_off<'a, 'b>(cells: &mut &'a Cells<'b>, width: usize, most: usize) -> &'a Cells<'b> {
    let rows = most.min(MOST_PARAMETERS / width).min(cells.len() / width);
    let now;
    (now, *cells) = cells.split_at(width << rows.ilog2());
    now
}

/// As with COPY, an item's own value goes into an identity column.
pub fn insert(into: &TableColumns, cells: &Cells) -> String {
    let width = into.columns.len();
    let row = |row| format!("({})", placeholders(row * width + 1..=(row + 1) * width));
    format!(
        "INSERT INTO {} AS batch_row ({}) OVERRIDING SYSTEM VALUE VALUES {}",
        into.table,
        into.columns.join(", "),
        (0..cells.len() / width).map(row).collect::<Vec<_>>().join(", ")
    )
}

/// From the last line of the error's context, `COPY payments, line 7`. In other languages it is
/// not found, and halving finds the row.
fn guilty_row(error: &tokio_postgres::Error) -> Option<usize> {
    let place = error.as_db_error()?.where_()?.lines().last()?.strip_prefix("COPY ")?;
    let number = place.split_once(", line ")?.1.split([',', ':']).next()?;
    number.parse::<usize>().ok()?.checked_sub(1)
}
