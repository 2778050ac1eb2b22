//! What a later run or a restore has done to a database while a run was waiting to be resumed.

use std::ops::RangeInclusive;
use std::sync::Arc;

use batch_core::operator::RunOptions;
use batch_core::prelude::*;
use batch_core::store::MemoryStore;
use batch_core::testing::{Harness, Point};
use batch_core::{Operator, Params, jobs};
use batch_tests::assert_mentions;
use parking_lot::Mutex;

use crate::{Row, create_rows, ids, rows, run};

on_each_database!(
    an_upsert_is_not_resumed_over_the_keys_of_a_later_run,
    a_run_does_not_go_on_in_a_database_that_has_lost_an_earlier_step,
);

type Code<'a> = &'a (dyn Fn() -> Result<u64> + Sync);

const NOTHING: Code = &|| Ok(0);

#[chunk(size = 2)]
fn work(code: Code) -> Result<u64> {
    code()
}

#[job]
fn two_steps(#[param(from = [NOTHING; 2])] code: [Code<'_>; 2]) -> Result<u64> {
    'first: {
        work(code[0])?;
    }
    'second: { work(code[1]) }
}

fn an_upsert_is_not_resumed_over_the_keys_of_a_later_run(db: &Database) {
    static DATABASES: Mutex<Vec<Database>> = Mutex::new(Vec::new());
    #[chunk(size = 2)]
    fn upsert(db: &Database, ids: RangeInclusive<i64>, cents: i64) -> Result<Counts> {
        Vec::from_iter(ids.map(|id| Row { id, cents })).write(db.upsert("rows", ["id"]))
    }
    #[job]
    fn prices(
        from: i64,
        day: i64,
        database: usize,
        #[param(from = DATABASES.lock()[database].clone())] db: Database,
    ) -> Result<Counts> {
        upsert(&db, from..=from + 5, day)
    }
    let database = {
        let mut all = DATABASES.lock();
        all.push(db.clone());
        all.len() - 1
    };
    run(db, "CREATE TABLE days (day BIGINT PRIMARY KEY)");
    run(db, "CREATE TABLE rows (id BIGINT PRIMARY KEY, cents BIGINT REFERENCES days)");
    let cents = || db.query::<i64>("SELECT cents FROM rows WHERE id <= 6 ORDER BY id", ()).unwrap();
    for (from, overlaps) in [(5, true), (7, false)] {
        run(db, "DROP TABLE IF EXISTS batch_checkpoints; DELETE FROM rows; DELETE FROM days");
        run(db, "INSERT INTO days VALUES (0), (2)");
        upsert(db, 1..=12, 0).unwrap();
        let operator =
            Operator::with_store(Arc::new(MemoryStore::default()), jobs![prices]).unwrap();
        let start = |from, day, options| {
            let params =
                Params::new().with("from", from).with("day", day).with("database", database);
            operator.start("prices", &params, &options).unwrap().wait().unwrap()
        };
        assert_eq!(start(1, 1, RunOptions::new()).exit_code, Some(1));
        assert_eq!(start(from, 2, RunOptions::new()).error, None);
        run(db, "INSERT INTO days VALUES (1)");
        let resumed = start(1, 1, RunOptions::new());
        if overlaps {
            assert_mentions(resumed.error.unwrap(), &["later run 2", "`abandon 1`", "--force"]);
            assert_eq!(cents()[4..], [2, 2]);
            start(1, 1, RunOptions::new().force());
        }
        assert_eq!(cents(), [1; 6]);
    }
}

fn a_run_does_not_go_on_in_a_database_that_has_lost_an_earlier_step(db: &Database) {
    create_rows(db);
    let load = || Ok(rows(1..=4).write(db.insert("rows"))?.written);
    let post = || db.once(|tx| tx.execute("INSERT INTO rows VALUES (1, 0)", ()));
    let count = || Ok(db.query::<i64>("SELECT id FROM rows", ())?.len() as u64);
    let restores =
        ["DROP TABLE batch_checkpoints", "UPDATE batch_checkpoints SET sequence = sequence - 1"];
    let jobs: [[Code; 2]; 2] = [[&load, &post], [&post, &count]];
    for (code, restore) in jobs.into_iter().flat_map(|job| restores.map(|sql| (job, sql))) {
        run(db, "DROP TABLE IF EXISTS batch_checkpoints; DELETE FROM rows");
        let (mut harness, job) = (Harness::new::<two_steps>(), || two_steps(code));
        harness.fail_at(Point::Before("second/work")).run(job).unwrap();
        run(db, &format!("{restore}; DELETE FROM rows"));
        let refused = harness.run(job).unwrap().report;
        assert_eq!((refused.exit_code, ids(db)), (Some(6), vec![]));
        assert_mentions(refused.error.unwrap(), &["lost what the step first/work", "--again"]);
        assert_eq!(harness.options(RunOptions::new().force()).run(job).unwrap().error, None);
    }
}
