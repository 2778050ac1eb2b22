//! A half-done load whose rows somebody has removed.

use batch_core::Status;
use batch_core::operator::Redo;
use batch_core::prelude::*;
use batch_core::testing::{Harness, Point};
use batch_tests::assert_mentions;

use crate::{Row, all, create_rows, ids, rows, run};

on_each_database!(
    it_is_not_resumed_over_the_gap,
    nor_if_its_own_statements_have_inserted_them,
    nor_if_it_goes_on_updating_them,
    nor_if_they_are_in_a_second_table,
    nor_if_it_is_an_upsert,
    nor_if_they_are_wide,
    nor_if_a_trigger_has_changed_them,
);

#[derive(serde::Serialize)]
struct Wide {
    note: String,
    id: i64,
    cents: i64,
}

/// With no `statements`, by `insert`.
#[chunk(size = 2)]
fn load(db: &Database, statements: &[String]) -> Result<Counts> {
    match statements {
        [] => rows(1..=6).write(db.insert("rows")),
        [word] if word == "upsert" => rows(1..=6).write(db.upsert("rows", ["id"])),
        [word] if word == "wide" => {
            let wide = |Row { id, cents }| Wide { note: "x".repeat(50_000), id, cents };
            rows(1..=6).map(wide).write(db.insert("rows"))
        }
        _ => rows(1..=6).write(db.each(|tx, row: &Row| {
            statements.iter().try_for_each(|sql| tx.execute(sql, (row.id, row.cents)).map(drop))
        })),
    }
}

#[job]
fn import(
    #[param(from = &Database::sqlite("unused")?)] db: &Database,
    statements: Vec<String>,
) -> Result<Counts> {
    load(db, &statements)
}

fn it_is_not_resumed_over_the_gap(db: &Database) {
    create_rows(db);
    check(db, &[]);
}

fn nor_if_its_own_statements_have_inserted_them(db: &Database) {
    create_rows(db);
    run(db, "ALTER TABLE rows ADD note TEXT");
    check(db, &["insert into Rows(note, cents, id) values (coalesce('a),', ''), $2, $1)"]);
}

fn nor_if_it_goes_on_updating_them(db: &Database) {
    run(db, "CREATE TABLE rows (cents BIGINT, id BIGINT UNIQUE)");
    check(
        db,
        &["INSERT INTO rows VALUES ($2, $1)", "UPDATE rows SET cents = $2 WHERE id + 2 = $1"],
    );
}

fn nor_if_they_are_in_a_second_table(db: &Database) {
    create_rows(db);
    run(db, "CREATE TABLE heads (id BIGINT PRIMARY KEY, cents BIGINT)");
    let head = "INSERT INTO heads VALUES ($1, $2) ON CONFLICT DO NOTHING";
    check(db, &[head, "INSERT INTO rows (id, cents) SELECT $1, $2"]);
}

fn nor_if_it_is_an_upsert(db: &Database) {
    run(db, "CREATE TABLE rows (id BIGINT PRIMARY KEY, cents BIGINT)");
    check(db, &["upsert"]);
}

fn nor_if_they_are_wide(db: &Database) {
    run(db, "CREATE TABLE rows (note TEXT, id BIGINT, cents BIGINT)");
    check(db, &["wide"]);
}

fn nor_if_a_trigger_has_changed_them(db: &Database) {
    create_rows(db);
    let on_insert = "CREATE TRIGGER fee AFTER INSERT ON rows FOR EACH ROW";
    let update = "BEGIN UPDATE rows SET cents = cents + 1 WHERE id = NEW.id;";
    let script = match db.query::<String>("SELECT sqlite_version()", ()) {
        Ok(_) => vec![format!("{on_insert} {update} END")],
        Err(_) => vec![
            format!(
                "CREATE FUNCTION fee() RETURNS trigger LANGUAGE plpgsql AS '{update} RETURN NEW; END'"
            ),
            format!("{on_insert} EXECUTE FUNCTION fee()"),
        ],
    };
    db.once(|tx| script.iter().try_for_each(|sql| tx.execute(sql, ()).map(drop))).unwrap();
    check(db, &[]);
}

#[track_caller]
fn check(db: &Database, statements: &[&str]) {
    let run_it = || import(db, statements.iter().map(ToString::to_string).collect());
    run(db, "INSERT INTO rows (id, cents) VALUES (0, 0)");
    let mut harness = Harness::new::<import>();
    for chunk in [2, 3] {
        let failed = harness.fail_at(Point::Chunk("load", chunk)).run(run_it).unwrap();
        assert_eq!((failed.exit_code, ids(db).len() as u64), (Some(1), chunk * 2 - 1));
    }
    run(db, "DELETE FROM rows WHERE id > 0");
    let refused = harness.run(run_it).unwrap();
    assert_mentions(refused.error.as_ref().unwrap(), &["has inserted is gone", "redo"]);

    let redo = harness.operator().unwrap().redo(refused.id, "load", Redo::Only).unwrap();
    redo.force().apply().unwrap();
    assert_eq!(harness.resume(run_it).unwrap().status, Status::Completed);
    assert_eq!(ids(db), all(0..=6));
}
