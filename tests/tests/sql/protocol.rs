//! Who may hold a step's checkpoint row, and which copy of the checkpoint counts.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use batch_core::Status;
use batch_core::operator::{Redo, RunOptions};
use batch_core::prelude::*;
use batch_core::store::MemoryStore;
use batch_core::testing::{Harness, Point, Trial};
use batch_tests::assert_mentions;

use crate::writers::unused;
use crate::*;

on_each_database!(
    a_crash_at_any_store_write_loses_no_row_and_no_reject,
    a_lost_store_is_refused_until_again,
    a_restored_database_is_refused,
    a_run_that_a_later_one_replaced_is_refused,
    redo_and_repeatable_jobs_start_afresh,
    once_commits_once_and_remembers,
);

#[chunk(size = 10, skip(limit = 9))]
fn load(db: &Database) -> Result<Counts> {
    let spoil = |row: Row| Row { cents: if row.id % 13 == 0 { -1 } else { row.cents }, ..row };
    rows(1..=40).map(spoil).write(db.insert("rows"))
}

#[job]
fn loading(#[param(from = &unused())] db: &Database, _day: u32) -> Result<Counts> {
    load(db)
}

#[job]
fn nightly(#[param(from = &unused())] db: &Database) -> Result<Counts> {
    load(db)
}

const LOADED: usize = 37;

#[track_caller]
fn assert_refused<T>(trial: Trial<T>, parts: &[&str]) {
    assert_eq!(trial.exit_code, Some(6), "{:?}", trial.error);
    assert_mentions(trial.error.as_ref().unwrap(), parts);
}

fn half_loaded(db: &Database) -> Harness {
    create_rows(db);
    let mut harness = Harness::new::<loading>();
    assert_eq!(
        harness.fail_at(Point::Chunk("load", 3)).run(|| loading(db, 1)).unwrap().exit_code,
        Some(1)
    );
    harness
}

fn a_crash_at_any_store_write_loses_no_row_and_no_reject(db: &Database) {
    create_rows(db);
    for point in (2..=12).flat_map(|write| [Point::BeforeWrite(write), Point::AfterWrite(write)]) {
        let mut harness = Harness::new::<loading>();
        harness.options(RunOptions::new().again()).crash_at(point).run(|| loading(db, 1)).unwrap();
        let _ = harness.options(RunOptions::new()).run(|| loading(db, 1));
        let operator = harness.operator().unwrap();
        let counts = &operator.run(1).unwrap().steps[0].counts;
        assert_eq!((ids(db).len(), counts.written, counts.skipped), (LOADED, 37, 3), "{point:?}");
        let positions = operator.rejects(1, None).unwrap().map(|reject| reject.unwrap().1.position);
        assert_eq!(positions.collect::<Vec<_>>(), ["item 13", "item 26", "item 39"], "{point:?}");
        run(db, "DELETE FROM rows");
    }
}

fn a_lost_store_is_refused_until_again(db: &Database) {
    drop(half_loaded(db));
    let (before, mut harness) = (ids(db), Harness::new::<loading>());
    for _ in 0..2 {
        assert_refused(harness.run(|| loading(db, 1)).unwrap(), &["does not know of", "--again"]);
    }
    assert_eq!(ids(db), before);
    harness.options(RunOptions::new().again()).run(|| loading(db, 1)).unwrap();
    assert_eq!(ids(db).len(), before.len() + LOADED);
    // The row stays after completion.
    assert_refused(
        Harness::new::<loading>().run(|| loading(db, 1)).unwrap(),
        &["all of this step"],
    );
}

fn a_restored_database_is_refused(db: &Database) {
    let mut harness = half_loaded(db);
    run(db, "CREATE TABLE backup AS SELECT * FROM batch_checkpoints");
    harness.fail_at(Point::Chunk("load", 4)).run(|| loading(db, 1)).unwrap();
    let before = ids(db);
    for restore in ["; INSERT INTO batch_checkpoints SELECT * FROM backup", ""] {
        run(db, &format!("DELETE FROM batch_checkpoints{restore}"));
        assert_refused(harness.run(|| loading(db, 1)).unwrap(), &["restored", "--again"]);
    }
    assert_eq!(ids(db), before);
}

fn a_run_that_a_later_one_replaced_is_refused(db: &Database) {
    let mut first = half_loaded(db);
    let mut second = Harness::new::<loading>();
    second.options(RunOptions::new().again()).run(|| loading(db, 1)).unwrap();
    let before = ids(db);
    assert_refused(first.run(|| loading(db, 1)).unwrap(), &["a later run"]);
    assert_eq!(ids(db), before);
}

fn redo_and_repeatable_jobs_start_afresh(db: &Database) {
    create_rows(db);
    let mut harness = Harness::new::<nightly>();
    for night in 1..=2 {
        harness.run(|| nightly(db)).unwrap();
        assert_eq!(ids(db).len(), night * LOADED);
    }
    let operator = harness.operator().unwrap();
    let redo = || operator.redo(2, "load", Redo::Onwards).unwrap();
    assert_mentions(redo(), &["although what load wrote to a database (37 items)"]);
    assert_mentions(redo().apply().unwrap_err(), &["a second time", "--force"]);
    redo().force().apply().unwrap();
    harness.resume(|| nightly(db)).unwrap();
    assert_eq!(ids(db).len(), 3 * LOADED);

    // With a new store, only a finished night may be followed by another.
    let mut harness = harness.store(Arc::new(MemoryStore::default()));
    assert_eq!(
        harness.fail_at(Point::Chunk("load", 2)).run(|| nightly(db)).unwrap().exit_code,
        Some(1)
    );
    assert_refused(Harness::new::<nightly>().run(|| nightly(db)).unwrap(), &["or part of it"]);
}

#[step(retry(limit = 1))]
fn charge(with: (&Database, &AtomicU32)) -> Result<i64> {
    let (db, attempts) = with;
    let sql = "INSERT INTO rows SELECT count(*) + 7, 0 FROM rows RETURNING id";
    let receipt = db.once(|tx| tx.query_one(sql, ()))?;
    ensure!(attempts.fetch_add(1, SeqCst) > 0, "the first attempt fails after its commit");
    Ok(receipt)
}

#[job]
fn charging(
    #[param(from = (&unused(), &AtomicU32::new(0)))] with: (&Database, &AtomicU32),
) -> Result<i64> {
    charge(with)
}

#[step]
fn charge_twice(db: &Database) -> Result<()> {
    db.once(|_| Ok(())).and_then(|()| db.once(|_| Ok(())))
}

fn once_commits_once_and_remembers(db: &Database) {
    create_rows(db);
    let (mut harness, attempts) = (Harness::new::<charging>(), AtomicU32::new(0));
    let job = || charging((db, &attempts));
    assert_eq!(
        harness.crash_at(Point::Unrecorded("charge")).run(job).unwrap().status,
        Status::Crashed
    );
    assert_eq!(ids(db), [7]);
    assert_eq!((harness.run(job).unwrap().returned, ids(db)), (Some(7), vec![7]));
    let redo = harness.operator().unwrap().redo(1, "charge", Redo::Onwards).unwrap().apply();
    assert_mentions(redo.unwrap_err(), &["what charge wrote to a database"]);
    assert_mentions(charge_twice(db).unwrap_err(), &["calls `once` twice"]);
}
