//! A pipeline that is half done, and a database that has changed.

use batch_core::operator::RunOptions;
use batch_core::prelude::*;
use batch_core::testing::{Harness, Point};
use batch_tests::{Folder, assert_mentions};

use crate::{create_rows, rows, run};

on_each_database!(
    a_step_gets_the_rows_that_it_first_had_once_an_item_relies_on_them,
    rows_too_many_to_keep_must_be_the_same,
    a_reader_must_go_on_in_the_same_database,
    the_body_cannot_query_but_its_listeners_can,
);

type Code<'a> = &'a (dyn Fn() -> Result<Vec<i64>> + Sync);

#[chunk(size = 1)]
fn price(code: Code) -> Result<Vec<i64>> {
    code()
}

#[job]
fn job(#[param(from = &|| bail!("none"))] code: Code<'_>) -> Result<Vec<i64>> {
    price(code)
}

fn three_at(rate: i64) -> Result<Vec<i64>> {
    vec![(); 3].fold(Vec::new(), |all, ()| all.push(rate))
}

fn a_step_gets_the_rows_that_it_first_had_once_an_item_relies_on_them(db: &Database) {
    run(db, "CREATE TABLE rates (rate BIGINT); INSERT INTO rates VALUES (0)");
    let rate = || Ok::<i64, batch_core::Error>(db.query("SELECT rate FROM rates", ())?[0]);
    let code = || Ok([three_at(rate()?)?, vec![rate()?]].concat());
    for (chunk, options, expected) in [
        (2, RunOptions::new(), [5, 5, 5, 7]),
        (1, RunOptions::new(), [7, 7, 7, 7]),
        (2, RunOptions::new().force(), [5, 7, 7, 7]),
    ] {
        let mut harness = Harness::new::<job>();
        run(db, "UPDATE rates SET rate = 5");
        harness.crash_at(Point::Chunk("price", chunk)).run(|| job(&code)).unwrap();
        run(db, "UPDATE rates SET rate = 7");
        assert_eq!(
            harness.options(options).run(|| job(&code)).unwrap().returned.unwrap(),
            expected
        );
    }
}

fn rows_too_many_to_keep_must_be_the_same(db: &Database) {
    run(db, "CREATE TABLE rates (rate BIGINT, note TEXT)");
    db.once(|tx| tx.execute("INSERT INTO rates VALUES (5, $1)", "long ".repeat(1 << 20))).unwrap();
    let code = || three_at(db.query::<(i64, String)>("SELECT * FROM rates", ())?[0].0);
    let mut harness = Harness::new::<job>();
    harness.crash_at(Point::Chunk("price", 2)).run(|| job(&code)).unwrap();
    run(db, "UPDATE rates SET rate = 7");
    assert_mentions(
        harness.run(|| job(&code)).unwrap().report.error.unwrap(),
        &["other rows", "`redo 1 price`"],
    );
    run(db, "UPDATE rates SET rate = 5");
    assert_eq!(harness.run(|| job(&code)).unwrap().returned.unwrap(), [5, 5, 5]);
}

fn a_reader_must_go_on_in_the_same_database(db: &Database) {
    let folder = Folder::default();
    let other = Database::sqlite(folder.path("staging.db")).unwrap();
    for (db, last) in [(db, 3), (&other, 2)] {
        create_rows(db);
        rows(1..=last).write(db.insert("rows")).unwrap();
    }
    let export = |db: &Database| {
        db.read("SELECT id FROM rows", ()).by_key(["id"]).fold(Vec::new(), Vec::push)
    };
    let mut harness = Harness::new::<job>();
    // The wrong one first, which does no harm before any row is done.
    harness.crash_at(Point::Chunk("price", 1)).run(|| job(&|| export(&other))).unwrap();
    harness.crash_at(Point::Chunk("price", 2)).run(|| job(&|| export(db))).unwrap();
    let refused = harness.run(|| job(&|| export(&other))).unwrap();
    assert_mentions(
        refused.error.as_ref().unwrap(),
        &["from the database", "now reads", "staging.db"],
    );
    assert_eq!(harness.run(|| job(&|| export(db))).unwrap().returned.unwrap(), [1, 2, 3]);
}

fn the_body_cannot_query_but_its_listeners_can(db: &Database) {
    struct Audit(Database);
    impl Listener for Audit {
        fn before_job(&self, _: &str) -> Result<()> {
            self.0.query::<i64>("SELECT 1", ()).map(drop)
        }
    }
    #[job]
    fn decide(#[param(from = &Database::sqlite("unused")?)] db: &Database) -> Result<bool> {
        Ok(db.query::<i64>("SELECT 3", ())?[0] > 2)
    }
    let failed = Harness::new::<decide>().listener(Audit(db.clone())).run(|| decide(db)).unwrap();
    let error = failed.report.error.unwrap();
    assert!(error.starts_with("a database is used in the body of the job decide"), "{error}");
}
