//! A new run beside one that has loaded half a file.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use batch_core::operator::{Redo, Retention, RunOptions};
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
    a_copy_that_was_corrected_or_saved_anew_is_known_also_after_a_second_failure,
    a_load_that_a_completed_run_has_left_half_done_counts,
    a_load_does_not_go_on_once_its_rows_are_gone,
    after_a_new_run_has_cleared_its_rows_the_old_one_does_not_finish,
    a_clock_that_has_gone_back_refuses_nothing,
    a_row_that_passed_the_check_and_is_then_fixed_is_checked_again,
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

fn a_copy_that_was_corrected_or_saved_anew_is_known_also_after_a_second_failure(db: &Database) {
    let folder = Folder::default();
    create_rows(db);
    let (mut first, mut second, input) = half_loaded(db, &folder, How::Insert);
    first.fail_at(Point::Chunk("load", 3)).run(|| monday(input, How::Insert, db)).unwrap();
    let text = folder.read("monday.csv");
    for copy in [text.replace('\n', "\r\n"), text.replace("1,0", "1,5"), text] {
        let copy = folder.write("copy.csv", copy);
        let run = second
            .options(RunOptions::new().again())
            .run(|| tuesday(copy, How::Insert, db))
            .unwrap();
        assert_eq!((run.exit_code, ids(db)), (Some(6), all(1..=4)));
    }
}

fn a_load_that_a_completed_run_has_left_half_done_counts(db: &Database) {
    let folder = Folder::default();
    create_rows(db);
    let (mut first, mut second, input) = half_loaded(db, &folder, How::Insert);
    first.operator().unwrap().skip(1, "load", None).unwrap().apply().unwrap();
    assert_eq!(first.run(|| monday(input.clone(), How::Insert, db)).unwrap().error, None);
    let refused = second.run(|| tuesday(input, How::Insert, db)).unwrap();
    assert_mentions(refused.error.as_ref().unwrap(), &["remove those rows first"]);
}

fn a_load_does_not_go_on_once_its_rows_are_gone(db: &Database) {
    let folder = Folder::default();
    create_rows(db);
    let (mut first, mut second, input) = half_loaded(db, &folder, How::Insert);
    let job = || monday(input.clone(), How::Insert, db);
    run(db, "DELETE FROM rows");
    assert_mentions(
        first.run(job).unwrap().report.error.unwrap(),
        &["are gone", "`redo 1 load --force`"],
    );

    second.run(|| tuesday(file(&folder, "tuesday.csv", 7..=8), How::Insert, db)).unwrap();
    assert_mentions(first.run(job).unwrap_err(), &["run 2 has since found the table", "--again"]);
    first.operator().unwrap().redo(1, "load", Redo::Onwards).unwrap().force().apply().unwrap();
    assert_eq!((first.run(job).unwrap().report.error, ids(db)), (None, all(1..=8)));
}

fn after_a_new_run_has_cleared_its_rows_the_old_one_does_not_finish(db: &Database) {
    #[step]
    fn clear(db: &Database) -> Result<u64> {
        // The library cannot tell what this one removes.
        db.once(|tx| tx.execute("WITH t AS (SELECT 1) DELETE FROM rows WHERE id > 0", ()))
    }
    #[job]
    fn reload(
        #[param(from = Path::new("unused"))] input: &Path,
        #[param(from = &Database::sqlite("unused")?)] db: &Database,
    ) -> Result<Counts> {
        clear(db)?;
        load(db, input, How::Insert)
    }
    let (folder, mut harness) = (Folder::default(), Harness::new::<reload>());
    create_rows(db);
    run(db, "INSERT INTO rows VALUES (0, 0)");
    let input = file(&folder, "in.csv", 1..=6);
    harness.fail_at(Point::Chunk("load", 3)).run(|| reload(&input, db)).unwrap();
    let refused = harness.options(RunOptions::new().again()).run(|| reload(&input, db)).unwrap();
    assert_mentions(
        refused.error.as_ref().unwrap(),
        &["unless an earlier step of this run has", "--force"],
    );
    let old = harness.operator().unwrap().resume(1, &RunOptions::new()).unwrap_err();
    assert_mentions(old, &["a later run, 2,", "`abandon 1`"]);
    harness.options(RunOptions::new().force()).run(|| reload(&input, db)).unwrap();
    assert_eq!(ids(db), all(0..=6));
}

fn a_row_that_passed_the_check_and_is_then_fixed_is_checked_again(db: &Database) {
    #[chunk]
    fn check(input: &Path, has_effect: bool) -> Result<i64> {
        let _key = has_effect.then(|| StepContext::current().idempotency_key());
        Csv::read(input).fold(0, |sum, row: Row| *sum += row.cents)
    }
    #[step]
    fn send(file: &Path) -> Result<bool> {
        Ok(file.exists())
    }
    #[job]
    fn checked(
        input: &Path,
        sent: &Path,
        has_effect: bool,
        #[param(from = &Database::sqlite("unused")?)] db: &Database,
    ) -> Result<i64> {
        let total = check(input, has_effect)?;
        send(sent)?;
        load(db, input, How::Insert)?;
        Ok(total)
    }
    create_rows(db);
    for (sent, has_effect, goes_on) in
        [("other", false, true), ("other", true, false), ("in.csv", false, false)]
    {
        run(db, "DROP TABLE IF EXISTS batch_checkpoints; DELETE FROM rows");
        let (folder, mut harness) = (Folder::default(), Harness::new::<checked>());
        let input = folder.write("in.csv", "id,cents\n1,1\n2,1\n3,-5\n4,1\n");
        let job = || checked(&input, &folder.path(sent), has_effect, db);
        assert_eq!(harness.run(job).unwrap().exit_code, Some(1));
        folder.edit("in.csv", "-5", "5");
        if goes_on {
            assert_eq!((harness.run(job).unwrap().returned, ids(db)), (Some(8), all(1..=4)));
        } else {
            assert_mentions(harness.run(job).unwrap_err(), &["`redo 1 check --only`"]);
        }
    }
}
