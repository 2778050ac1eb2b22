//! Readers and writers against SQLite and, with the feature `postgres`, a real server.
#![cfg(test)]

/// Runs each of these functions once against each kind of database.
macro_rules! on_each_database {
    ($($test:ident),* $(,)?) => {
        mod sqlite {$(
            #[test]
            fn $test() {
                let folder = batch_tests::Folder::default();
                super::$test(&batch_core::sql::Database::sqlite(folder.path("test.db")).unwrap());
            }
        )*}

        #[cfg(feature = "postgres")]
        mod postgres {$(
            #[test]
            fn $test() {
                super::$test(&crate::connect(&batch_tests::postgres::Server::default().url()));
            }
        )*}
    };
}

#[cfg(feature = "postgres")]
mod access;
mod conformance;
mod copies;
#[cfg(feature = "postgres")]
mod faults;
mod loads;
mod lookups;
mod overtaken;
mod phases;
mod protocol;
mod readers;
mod rejects;
mod removed;
mod sqlite_file;
#[cfg(feature = "postgres")]
mod tables;
mod types;
#[cfg(feature = "postgres")]
mod unlogged;
mod writers;

use std::ops::RangeInclusive;

use batch_core::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
struct Row {
    id: i64,
    cents: i64,
}

fn rows(ids: RangeInclusive<i64>) -> Vec<Row> {
    ids.map(|id| Row { id, cents: id * 10 }).collect()
}

#[cfg(feature = "postgres")]
fn connect(url: &str) -> Database {
    Database::postgres(&Secret::new(url)).unwrap()
}

/// Runs statements that are separated by semicolons.
#[track_caller]
fn run(db: &Database, script: &str) {
    db.once(|tx| script.split(';').try_for_each(|sql| tx.execute(sql, ()).map(drop))).unwrap();
}

/// Creates `rows`, which has no unique key and so would show a row that came twice.
fn create_rows(db: &Database) {
    run(db, "CREATE TABLE rows (id BIGINT, cents BIGINT CHECK (cents >= 0))");
}

#[track_caller]
fn ids(db: &Database) -> Vec<i64> {
    db.query("SELECT id FROM rows ORDER BY id", ()).unwrap()
}

fn all(ids: RangeInclusive<i64>) -> Vec<i64> {
    ids.collect()
}

/// Written, filtered, inserted and updated.
#[track_caller]
fn tally(counts: Result<Counts>) -> [u64; 4] {
    let counts = counts.unwrap();
    [counts.written, counts.filtered, counts.counter("inserted"), counts.counter("updated")]
}
