//! A new run beside one that has loaded half a file.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use batch_core::operator::{Retention, RunOptions};
use batch_core::prelude::*;
use batch_core::store::MemoryStore;
use batch_core::testing::{Harness, Point};
use batch_tests::{Folder, assert_mentions};

use crate::{Row, all, create_rows, ids, run};

on_each_database!(
    the_same_rows_are_not_inserted_again_under_any_name,
    an_abandoned_load_counts_beyond_its_purge_until_it_is_forced_or_removed,
    another_days_file_and_an_upsert_need_no_flag,
    again_asks_the_same_of_own_statements_and_other_sources,
    a_clock_that_has_gone_back_refuses_nothing,
);

#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
enum How {
    Insert,
    Upsert,
    Each,
    FromMemory,
}

#[chunk(size = 2)]
fn load(db: &Database, input: &Path, how: How) -> Result<Counts> {
    let rows = Csv::read::<Row>(input);
    match how {
        How::Insert => rows.write(db.insert("rows")),
        How::Upsert => rows.write(db.upsert("rows", ["id"])),
        How::Each => {
            rows.write(db.each(|tx, row: &Row| {
                tx.execute("INSERT INTO rows VALUES ($1, 0)", row.id).map(drop)
            }))
        }
        How::FromMemory => rows.into_iter().collect::<Result<Vec<_>>>()?.write(db.insert("rows")),
    }
}

#[job]
fn monday(
    input: PathBuf,
    how: How,
    #[param(from = &Database::sqlite("unused")?)] db: &Database,
) -> Result<Counts> {
    load(db, &input, how)
}

/// A harness has one identity for each name.
#[job]
fn tuesday(
    input: PathBuf,
    how: How,
    #[param(from = &Database::sqlite("unused")?)] db: &Database,
) -> Result<Counts> {
    load(db, &input, how)
}

fn file(folder: &Folder, name: &str, ids: std::ops::RangeInclusive<i64>) -> PathBuf {
    folder.write(name, ids.fold("id,cents\n".to_owned(), |text, id| text + &format!("{id},0\n")))
}

/// Monday's run has loaded four rows of six, and Tuesday's has yet to start.
fn half_loaded(db: &Database, folder: &Folder, how: How) -> (Harness, Harness, PathBuf) {
    let (store, input) = (Arc::new(MemoryStore::default()), file(folder, "monday.csv", 1..=6));
    let mut first = Harness::new::<monday>().store(store.clone());
    first.fail_at(Point::Chunk("load", 3)).run(|| monday(input.clone(), how, db)).unwrap();
    assert_eq!(ids(db), all(1..=4));
    (first, Harness::new::<tuesday>().store(store), input)
}

fn the_same_rows_are_not_inserted_again_under_any_name(db: &Database) {
    let folder = Folder::default();
    create_rows(db);
    let (mut first, mut second, input) = half_loaded(db, &folder, How::Insert);
    let longer_copy = file(&folder, "copy.csv", 1..=9);
    let copy = || tuesday(longer_copy.clone(), How::Insert, db);
    let refused = second.run(copy).unwrap();
    assert_eq!(refused.exit_code, Some(6));
    assert_mentions(
        refused.error.as_ref().unwrap(),
        &["load of run 1", "`resume 1` finishes", "--force"],
    );

    let job = || monday(input.clone(), How::Insert, db);
    assert_eq!(first.run(job).unwrap().error, None);
    assert_mentions(second.run(copy).unwrap().report.error.unwrap(), &["has completed since"]);
    assert_eq!(ids(db), all(1..=6));
}

fn an_abandoned_load_counts_beyond_its_purge_until_it_is_forced_or_removed(db: &Database) {
    create_rows(db);
    for removes in [true, false] {
        let folder = Folder::default();
        run(db, "DROP TABLE IF EXISTS batch_checkpoints; DELETE FROM rows");
        let (mut first, mut second, input) = half_loaded(db, &folder, How::Insert);
        let (operator, job) =
            (first.operator().unwrap(), || monday(input.clone(), How::Insert, db));
        operator.abandon(1).unwrap();
        operator.purge(Retention::default()).unwrap();
        let refused = first.options(RunOptions::new().again()).run(job).unwrap();
        assert_mentions(refused.error.as_ref().unwrap(), &["remove those rows first"]);
        assert_eq!(ids(db), all(1..=4));

        run(db, if removes { "DELETE FROM rows" } else { "UPDATE rows SET id = 0" });
        let options = if removes { RunOptions::new() } else { RunOptions::new().force() };
        assert_eq!(first.options(options).run(job).unwrap().error, None);
        assert_eq!(second.run(|| tuesday(input.clone(), How::Insert, db)).unwrap().error, None);
    }
}

fn another_days_file_and_an_upsert_need_no_flag(db: &Database) {
    let folder = Folder::default();
    run(db, "CREATE TABLE rows (id BIGINT PRIMARY KEY, cents BIGINT)");
    let (mut first, mut second, input) = half_loaded(db, &folder, How::Insert);
    let next = file(&folder, "tuesday.csv", 7..=12);
    assert_eq!(second.run(|| tuesday(next, How::Insert, db)).unwrap().error, None);
    first.options(RunOptions::new().again()).run(|| monday(input, How::Upsert, db)).unwrap();
    assert_eq!(ids(db), all(1..=12));
}

fn again_asks_the_same_of_own_statements_and_other_sources(db: &Database) {
    create_rows(db);
    for how in [How::Insert, How::Each, How::FromMemory] {
        let folder = Folder::default();
        run(db, "DROP TABLE IF EXISTS batch_checkpoints; DELETE FROM rows");
        let (mut first, _, input) = half_loaded(db, &folder, how);
        let job = || monday(input.clone(), how, db);
        for _ in 0..2 {
            let refused = first.options(RunOptions::new().again()).run(job).unwrap();
            assert_eq!((refused.exit_code, ids(db)), (Some(6), all(1..=4)));
        }
    }
}

fn a_clock_that_has_gone_back_refuses_nothing(db: &Database) {
    #[step]
    fn tick(db: &Database) -> Result<u64> {
        db.once(|tx| tx.execute("INSERT INTO rows VALUES (1, 0)", ()))
    }
    #[step]
    fn doze() -> Result<()> {
        Ok(StepContext::current().sleep(std::time::Duration::from_secs(3600))?)
    }
    #[job]
    fn hourly(#[param(from = &Database::sqlite("unused")?)] db: &Database) -> Result<()> {
        tick(db)?;
        doze()
    }
    create_rows(db);
    let store = Arc::new(MemoryStore::default());
    // Each harness starts at the real time, and is an hour ahead in its second run.
    for _ in 0..2 {
        let mut harness = Harness::new::<hourly>().store(store.clone());
        assert_eq!(
            [(); 2].map(|()| harness.run(|| hourly(db)).unwrap().report.error),
            [None, None]
        );
    }
}
