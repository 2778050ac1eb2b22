//! Databases at either end of a pipeline that spills.

use batch_core::operator::RunOptions;
use batch_core::testing::{Harness, Point};
use batch_tests::{Folder, assert_mentions};

use crate::*;

on_each_database!(
    a_query_without_a_key_resumes_from_its_spill,
    a_snapshot_keeps_its_order_over_many_pages,
    sorted_rows_are_loaded_once_wherever_the_run_crashes,
    a_new_run_over_a_half_done_sorted_load_is_refused,
    rejects_go_to_a_table_once,
    a_row_that_fails_after_the_snapshot_can_be_corrected,
);

type Body<'a> = &'a (dyn Fn() -> Result<Counts> + Sync);

#[chunk(size = 4, skip(limit = 9))]
fn work(body: Body) -> Result<Counts> {
    body()
}

#[job]
fn nightly(#[param(from = &|| bail!("no body"))] body: Body<'_>) -> Result<Counts> {
    work(body)
}

fn a_query_without_a_key_resumes_from_its_spill(db: &Database) {
    create_rows(db);
    run(db, "CREATE TABLE twins (id BIGINT, cents BIGINT)");
    [rows(1..=10), rows(1..=10)].concat().write(db.insert("twins")).unwrap();
    let body = || {
        db.read("SELECT * FROM twins WHERE id > $1", 0).snapshot::<Row>().write(db.insert("rows"))
    };
    let mut harness = Harness::new::<nightly>();
    let in_the_query = harness.crash_at(Point::Chunk("work", 3)).run(|| nightly(&body)).unwrap();
    assert_eq!(in_the_query.steps[0].counts.read, 0);
    harness.crash_at(Point::Chunk("work", 8)).run(|| nightly(&body)).unwrap();
    assert_eq!(ids(db).len(), 8);
    run(db, "DELETE FROM twins");
    assert_eq!(harness.run(|| nightly(&body)).unwrap().returned.unwrap().read, 20);
    assert_eq!(ids(db), Vec::from_iter((2..22).map(|n| n / 2)));
}

fn a_snapshot_keeps_its_order_over_many_pages(db: &Database) {
    create_rows(db);
    rows(1..=20_000).write(db.insert("rows")).unwrap();
    let mut found = Vec::new();
    db.read("SELECT id FROM rows ORDER BY id DESC", ())
        .snapshot::<i64>()
        .write(&mut found)
        .unwrap();
    assert!(found.into_iter().eq((1..=20_000).rev()));
    let writing =
        db.read("DELETE FROM rows RETURNING id", ()).snapshot::<i64>().write(&mut Vec::new());
    assert_mentions(writing.unwrap_err(), &["cannot read the query"]);
    assert_eq!(ids(db).len(), 20_000);
}

/// Runs `body` with a crash at each write of the store in turn, and then to its end.
fn crash_everywhere(db: &Database, body: Body, check: impl Fn()) {
    for write in 1..22 {
        run(db, "DELETE FROM rows; DROP TABLE IF EXISTS batch_checkpoints");
        let mut harness = Harness::new::<nightly>();
        let crashed = harness.crash_at(Point::BeforeWrite(write)).run(|| nightly(body));
        if !crashed.is_ok_and(|run| run.status == batch_core::Status::Completed) {
            assert_eq!(harness.run(|| nightly(body)).unwrap().error, None);
        }
        check();
    }
}

fn sorted_rows_are_loaded_once_wherever_the_run_crashes(db: &Database) {
    create_rows(db);
    let body = || rows(1..=14).sorted_by_key(|row| -row.id).write(db.insert("rows"));
    crash_everywhere(db, &body, || assert_eq!(ids(db), all(1..=14)));
}

fn a_new_run_over_a_half_done_sorted_load_is_refused(db: &Database) {
    let folder = Folder::default();
    create_rows(db);
    rows(1..=40).write(Csv::create(folder.path("in.csv"))).unwrap();
    let body = || {
        Csv::read(folder.path("in.csv")).sorted_by_key(|row: &Row| -row.id).write(db.insert("rows"))
    };
    let mut harness = Harness::new::<nightly>();
    harness.fail_at(Point::Chunk("work", 13)).run(|| nightly(&body)).unwrap();
    let again = harness.options(RunOptions::new().again()).run(|| nightly(&body)).unwrap();
    assert_mentions(again.report.error.unwrap(), &["would be written a second time"]);
    assert_eq!(ids(db), all(33..=40));
}

fn rejects_go_to_a_table_once(db: &Database) {
    let folder = Folder::default();
    run(db, "CREATE TABLE rows (file TEXT, line BIGINT, field TEXT, reason TEXT, text TEXT)");
    let input = folder.write("in.csv", "id,cents\n1,x\n2,5\n3,5\n4,5\n5,5\n6,y\n");
    let body = || {
        let sorted =
            Csv::read(&input).rejects_to(db.insert("rows")).sorted_by_key(|row: &Row| row.id);
        sorted.write(Csv::create(folder.path("out.csv")))
    };
    let lines = || db.query::<i64>("SELECT line FROM rows ORDER BY line", ()).unwrap();
    crash_everywhere(db, &body, || assert_eq!(lines(), [2, 7]));
}

fn a_row_that_fails_after_the_snapshot_can_be_corrected(db: &Database) {
    create_rows(db);
    rows(0..=9).write(db.insert("rows")).unwrap();
    let body = || {
        let checked =
            |(): &mut (), row: Row| if row.cents == 0 { bail!("nothing") } else { Ok([row]) };
        let rows = db.read("SELECT * FROM rows", ()).snapshot().scan((), checked);
        rows.fold_with_counts((), |(), _| {}).map(|folded| folded.1)
    };
    let mut harness = Harness::new::<nightly>();
    assert_mentions(harness.run(|| nightly(&body)).unwrap().report.error.unwrap(), &["nothing"]);
    run(db, "UPDATE rows SET cents = 1 WHERE id = 0");
    assert_eq!(harness.run(|| nightly(&body)).unwrap().returned.unwrap().written, 10);
}
