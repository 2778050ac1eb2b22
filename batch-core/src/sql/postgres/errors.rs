//! Which of the server's errors pass, which are one row's fault, and which would come for any row.

use anyhow::Error;
use batch_store::postgres::{describe, is_passing};
use tokio_postgres::error::{DbError, SqlState};

use super::Session;
use crate::connect::{BadRecord, ConnectionFault, Unskippable};
use crate::sql::driver::{Sequence, TableColumns, quote};

/// The classes of PostgreSQL's Appendix A that are about the statement, the session or the server.
/// Those that it does not list are users' own.
const NOT_ABOUT_ROWS: &str = "03 08 09 0A 0B 0F 0L 0P 0Z 10 20 24 25 26 27 28 2B 2D 2F 34 38 39 3B \
    3D 3F 40 42 53 54 55 57 58 72 F0 HV XX";

/// Where the limits on transaction ids, commands and a table's size are met.
const SERVERS_LIMITS: [&str; 5] = ["varsup.c", "multixact.c", "xact.c", "md.c", "bufmgr.c"];

impl Session {
    pub(super) fn classify(&mut self, error: &tokio_postgres::Error) -> Error {
        let is_read_only = error.code() == Some(&SqlState::READ_ONLY_SQL_TRANSACTION);
        // Unless we have asked for it, this is a standby that a failover has led us to.
        let passes = if is_read_only { !self.is_looking } else { is_passing(error) };
        if passes {
            self.lost = true;
            return ConnectionFault::error(describe(error));
        }
        let Some(reported) = error.as_db_error().filter(|reported| is_about_a_row(reported)) else {
            // The table may have changed under them.
            self.prepared.clear();
            return Unskippable(describe(error)).into();
        };
        let message = reported.message();
        let detail = reported.detail().map(|detail| format!(" ({detail})"));
        // A constraint, or a view's check option. Other messages may quote the value.
        if ["23", "44"].iter().any(|class| reported.code().code().starts_with(class)) {
            return BadRecord::new(reported.column(), message, detail).into();
        }
        let column = reported.where_().and_then(|place| place.split_once(", column "));
        let column = column.and_then(|(_, rest)| rest.split(':').next());
        let detail = format!(": {message}{}", detail.unwrap_or_default());
        BadRecord::new(column, "the database refuses the row", Some(detail)).into()
    }

    /// A value that a sequence has supplied is not the item's fault.
    pub(super) fn classify_write(
        &mut self,
        into: &TableColumns,
        error: &tokio_postgres::Error,
    ) -> Error {
        let supplies = |sequence: &&Sequence| !into.columns.contains(&quote(&sequence.column));
        let mut sequences = into.habits.sequences.iter().filter(supplies);
        match sequences.find_map(|sequence| fault_of(sequence, error.as_db_error()?)) {
            Some(fault) => Unskippable(fault).into(),
            None => self.classify(error),
        }
    }
}

fn is_about_a_row(error: &DbError) -> bool {
    match error.code().code() {
        // A sequence has run out; the columns' types have changed; an `ASSERT` has failed.
        "2200H" | "22P03" | "22P04" | "P0000" | "P0004" => false,
        // Otherwise a row or an index entry is too large.
        "54000" => !error.file().is_some_and(|file| SERVERS_LIMITS.contains(&file)),
        code => !NOT_ABOUT_ROWS.split(' ').any(|class| code.starts_with(class)),
    }
}

fn fault_of(sequence: &Sequence, error: &DbError) -> Option<String> {
    let Sequence { name, column, .. } = sequence;
    let names =
        |column: &str| error.detail().is_some_and(|key| key.contains(&format!("({column})=")));
    // These cast a `bigint`, as an old `serial` column does with its sequence's value.
    let is_narrowing = matches!(error.routine(), Some("int84" | "int82"));
    match error.code().code() {
        "23505" if names(column) || names(&quote(column)) => Some(format!(
            "the sequence {name} gives values that `{column}` already has; move it past them with \
             `setval`"
        )),
        "22003" if sequence.may_overflow && is_narrowing => Some(format!(
            "the sequence {name} has outgrown the type of `{column}`; make the column a bigint"
        )),
        _ => None,
    }
}
