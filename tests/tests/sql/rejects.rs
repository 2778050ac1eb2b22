//! Rejects reach the store ahead of the database's commit that counts them.

use std::sync::Arc;

use batch_core::operator::RunOptions;
use batch_core::prelude::*;
use batch_core::store::MemoryStore;
use batch_core::testing::{Harness, Point};
use batch_store::{Change, Store};

use crate::writers::unused;
use crate::*;

on_each_database!(
    many_rejects_are_kept_once_after_any_crash,
    a_store_that_lacks_the_last_rejects_is_refused,
);

/// A chunk's errors fill more than a pack.
#[chunk(size = 10, skip(limit = 15))]
fn load(db: &Database) -> Result<Counts> {
    let check = |row: Row| {
        ensure!(row.id % 2 == 1, "{}", "even ".repeat(10_000));
        Ok(row)
    };
    rows(1..=30).try_map(check).write(db.insert("rows"))
}

#[job]
fn loading(#[param(from = &unused())] db: &Database) -> Result<Counts> {
    load(db)
}

fn crashed(db: &Database, store: Arc<MemoryStore>, write: u64) -> Harness {
    run(db, "DELETE FROM rows");
    let mut harness = Harness::new::<loading>().store(store);
    harness.options(RunOptions::new().again()).crash_at(Point::BeforeWrite(write));
    harness.run(|| loading(db)).unwrap();
    harness.options(RunOptions::new());
    harness
}

fn many_rejects_are_kept_once_after_any_crash(db: &Database) {
    create_rows(db);
    let expected: Vec<_> = (1..=15).map(|n| format!("item {}", 2 * n)).collect();
    for write in 2..=12 {
        let mut harness = crashed(db, Arc::default(), write);
        harness.options(RunOptions::new().chunk_size(7)).run(|| loading(db)).unwrap();
        let operator = harness.operator().unwrap();
        let positions = operator.rejects(1, None).unwrap().map(|reject| reject.unwrap().1.position);
        assert_eq!(positions.collect::<Vec<_>>(), expected, "write {write}");
        assert_eq!(ids(db).len(), 15, "write {write}");
    }
}

fn a_store_that_lacks_the_last_rejects_is_refused(db: &Database) {
    create_rows(db);
    let is_refused = |write| {
        let store = Arc::new(MemoryStore::default());
        let mut harness = crashed(db, store.clone(), write);
        let rejects = "r/0000000000000001/x/".into().."r/0000000000000001/y".into();
        store.commit(&[], &[Change::DeleteRange(rejects)]).unwrap();
        let error = harness.run(|| loading(db)).unwrap().error.clone();
        error.is_some_and(|error| error.to_string().contains("may lack some rejects"))
    };
    assert!((2..=12).any(is_refused));
}
