//! A half-done load whose rows somebody has removed.

use batch_core::Status;
use batch_core::operator::Redo;
use batch_core::prelude::*;
use batch_core::testing::{Harness, Point};
use batch_tests::assert_mentions;

use crate::{all, create_rows, ids, rows, run};

on_each_database!(it_is_not_resumed_over_the_gap);

#[chunk(size = 2)]
fn load(db: &Database) -> Result<Counts> {
    rows(1..=6).write(db.insert("rows"))
}

#[job]
fn import(#[param(from = &Database::sqlite("unused")?)] db: &Database) -> Result<Counts> {
    load(db)
}

fn it_is_not_resumed_over_the_gap(db: &Database) {
    create_rows(db);
    run(db, "INSERT INTO rows VALUES (0, 0)");
    let mut harness = Harness::new::<import>();
    for chunk in [2, 3] {
        let failed = harness.fail_at(Point::Chunk("load", chunk)).run(|| import(db)).unwrap();
        assert_eq!((failed.exit_code, ids(db).len() as u64), (Some(1), chunk * 2 - 1));
    }
    run(db, "DELETE FROM rows WHERE id > 0");
    let refused = harness.run(|| import(db)).unwrap();
    assert_mentions(refused.error.as_ref().unwrap(), &["has inserted is gone", "redo"]);

    let redo = harness.operator().unwrap().redo(refused.id, "load", Redo::Only).unwrap();
    redo.force().apply().unwrap();
    assert_eq!(harness.resume(|| import(db)).unwrap().status, Status::Completed);
    assert_eq!(ids(db), all(0..=6));
}
