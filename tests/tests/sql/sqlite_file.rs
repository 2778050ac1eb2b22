//! What is particular to SQLite.

use batch_core::operator::RunOptions;
use batch_core::prelude::*;
use batch_core::testing::Harness;
use batch_tests::program::Program;
use batch_tests::{Folder, assert_mentions};
use rust_decimal::Decimal;
use serde_json::json;

use crate::writers::unused;
use crate::*;

#[test]
fn values_that_sqlite_would_silently_change_are_bad_records() {
    let folder = Folder::default();
    let db = Database::sqlite(folder.path("test.db")).unwrap();
    run(&db, "CREATE TABLE money (n DECIMAL(30, 2)); CREATE TABLE counts (n INTEGER)");
    let long: Decimal = "1234567890123456.78".parse().unwrap();
    assert_mentions(
        vec![long].write(db.insert("money")).unwrap_err(),
        &["`n`", "15 digits", "TEXT"],
    );
    assert_mentions(vec![f64::NAN].write(db.insert("money")).unwrap_err(), &["NaN"]);
    assert_mentions(vec!["many"].write(db.insert("counts")).unwrap_err(), &["&str", "INTEGER"]);

    let short: Decimal = "1234567890123.45".parse().unwrap();
    vec![short].write(db.insert("money")).unwrap();
    assert_eq!(db.query::<Decimal>("SELECT n FROM money", ()).unwrap(), [short]);
}

#[test]
fn text_is_never_respelt_as_a_number() {
    let folder = Folder::default();
    let db = Database::sqlite(folder.path("test.db")).unwrap();
    run(
        &db,
        "CREATE TABLE a (code STRING); CREATE TABLE b (code ANY); CREATE TABLE c (code ANY) STRICT",
    );
    for (text, is_kept) in [
        ("007", false),
        ("1e3", false),
        ("1.50", false),
        (" 7", false),
        ("7", true),
        ("inf", true),
        ("0x7", true),
    ] {
        for table in ["a", "b", "c"] {
            let written = vec![text].write(db.insert(table));
            if is_kept || table == "c" {
                let last = format!("SELECT code FROM {table} ORDER BY rowid DESC LIMIT 1");
                assert_eq!(written.and_then(|_| db.query::<String>(&last, ())).unwrap(), [text]);
            } else {
                assert_mentions(written.unwrap_err(), &["`code`", "as TEXT"]);
            }
        }
    }
}

#[test]
fn a_decimal_parameter_is_never_rounded_by_its_column() {
    let folder = Folder::default();
    let db = Database::sqlite(folder.path("test.db")).unwrap();
    run(&db, "CREATE TABLE money (n DECIMAL(20, 2), exact TEXT); INSERT INTO money VALUES (1, '')");
    let long: Decimal = "12345678901234567.89".parse().unwrap();
    let write = |sql| vec![long].write(db.each(|tx, n: &Decimal| tx.execute(sql, n).map(drop)));
    for sql in ["INSERT INTO money (n) VALUES ($1);", "UPDATE money SET n = $1 RETURNING exact"] {
        assert_mentions(write(sql).unwrap_err(), &["`$1`", "15 digits", "TEXT"]);
    }
    write("INSERT INTO money (exact) VALUES ($1) -- once").unwrap();
    write("INSERT INTO money VALUES (CAST($1 AS REAL), 'meant')").unwrap();
    let stored = db.query::<String>("SELECT exact FROM money", ()).unwrap();
    assert_eq!(stored, ["", "12345678901234567.89", "meant"]);
}

#[test]
fn a_decimal_parameter_finds_its_row_and_is_never_ordered_as_text() {
    let folder = Folder::default();
    let (db, amount) = (Database::sqlite(folder.path("test.db")).unwrap(), Decimal::new(950, 2));
    run(&db, "CREATE TABLE money (n TEXT)");
    vec![amount, Decimal::TEN].write(db.insert("money")).unwrap();
    let find =
        |test: &str| db.query::<String>(&format!("SELECT n FROM money WHERE {test}"), amount);
    assert_eq!(find("n = $1").unwrap(), ["9.50"]);
    assert_mentions(find("n > $1").unwrap_err(), &["CAST($1 AS NUMERIC)"]);
    assert_eq!(find("n > CAST($1 AS NUMERIC)").unwrap(), ["10"]);
}

#[test]
fn triggers_fire_once_and_keep_their_conflict_clauses() {
    let folder = Folder::default();
    let db = Database::sqlite(folder.path("test.db")).unwrap();
    assert_eq!(db.query::<String>("PRAGMA journal_mode = WAL", ()).unwrap(), ["wal"]);
    run(
        &db,
        "CREATE TABLE t (id PRIMARY KEY); CREATE TABLE log (id); CREATE TABLE seen (id UNIQUE)",
    );
    let trigger = "CREATE TRIGGER noting BEFORE INSERT ON t BEGIN \
        INSERT INTO log VALUES (new.id); INSERT OR IGNORE INTO seen VALUES (new.id); END";
    db.once(|tx| tx.execute(trigger, ())).unwrap();
    let counts = vec![1, 1, 2].write(db.upsert("t", ["id"])).unwrap();
    assert_eq!((counts.counter("inserted"), counts.counter("updated")), (2, 1));
    assert_eq!(db.query::<i64>("SELECT id FROM log", ()).unwrap(), [1, 1, 2]);
}

#[test]
fn json_keeps_its_kind() {
    let folder = Folder::default();
    let db = Database::sqlite(folder.path("test.db")).unwrap();
    run(&db, "CREATE TABLE t (document JSON)");
    vec![(json!(true),), (json!("123"),)].write(db.insert("t")).unwrap();
    assert_eq!(db.query::<String>("SELECT * FROM t", ()).unwrap(), ["true", "\"123\""]);
}

#[test]
fn parameters_go_by_their_numbers() {
    let folder = Folder::default();
    let db = Database::sqlite(folder.path("test.db")).unwrap();
    for sql in ["SELECT $2 - $1", "SELECT ?2 - ?1", "SELECT -? + ?"] {
        assert_eq!(db.query::<i64>(sql, (1, 10)).unwrap(), [9]);
    }

    create_rows(&db);
    rows(1..=100).write(db.insert("rows")).unwrap();
    for parameter in ["$1", "?1", "?", ":least"] {
        let query = db.read(&format!("SELECT id FROM rows WHERE cents > {parameter}"), 500);
        assert_eq!(
            query.by_key::<i64>(["id"]).page_size(3).write(&mut Vec::new()).unwrap().read,
            50
        );
    }
}

#[test]
fn an_upsert_finds_a_row_as_its_index_does() {
    let folder = Folder::default();
    let db = Database::sqlite(folder.path("test.db")).unwrap();
    run(
        &db,
        "CREATE TABLE people (mail TEXT, n); CREATE UNIQUE INDEX i ON people (mail COLLATE NOCASE)",
    );
    let counts = vec![("a@x", 1), ("A@x", 2)].write(db.upsert("people", ["mail"])).unwrap();
    assert_eq!(
        (counts.counter("updated"), db.query("SELECT n FROM people", ()).unwrap()),
        (1, vec![2])
    );
}

#[test]
fn a_reader_goes_on_beside_one_large_transaction() {
    let folder = Folder::default();
    let db = Database::sqlite(folder.path("test.db")).unwrap();
    run(&db, "CREATE TABLE a (id INTEGER PRIMARY KEY, text); CREATE TABLE b (id, text)");
    let wide: Vec<_> = (0..3000).map(|id| (id, "x".repeat(3000))).collect();
    wide.write(db.insert("a")).unwrap();
    let reader = db.read("SELECT * FROM a", ()).by_key::<(i64, String)>(["id"]);
    assert_eq!(reader.write(db.insert("b").atomic()).unwrap().written, 3000);
}

#[test]
fn branches_reports_the_same_after_a_partition_has_failed() {
    const REPORT: &str =
        "東京: 11 updated, 6 inserted\n大阪: 11 updated, 6 inserted\n福岡: 8 updated, 8 inserted";
    let (demo, command) = (Program::demo(), "run branches --data . --database test.db");
    for file in std::fs::read_dir("../examples/data/branches").unwrap().flatten() {
        std::fs::copy(file.path(), demo.path(file.file_name())).unwrap();
    }
    demo.expect(0, command).says(&[REPORT]);

    let line = demo.read("大阪.csv").lines().nth(13).unwrap().to_owned();
    let negative = line.rsplit_once(',').map(|(key, balance)| format!("{key},-{balance}")).unwrap();
    demo.edit("大阪.csv", &line, &negative);
    demo.expect(1, command).says(&["the partition 大阪 failed", "line 14", "CHECK constraint"]);
    demo.edit("大阪.csv", &negative, &line);
    demo.expect(0, command).says(&["resuming", REPORT]);
}

#[test]
fn rows_that_a_trigger_ignores_are_not_counted_as_written() {
    let folder = Folder::default();
    let db = Database::sqlite(folder.path("test.db")).unwrap();
    run(&db, "CREATE TABLE rows (id PRIMARY KEY, cents); CREATE VIEW front AS SELECT * FROM rows");
    for trigger in [
        "a BEFORE INSERT ON rows WHEN new.id % 2 BEGIN SELECT RAISE(IGNORE); END",
        "b BEFORE UPDATE ON rows WHEN new.id = 2 BEGIN SELECT RAISE(IGNORE); END",
        "c INSTEAD OF INSERT ON front BEGIN INSERT INTO rows VALUES (new.id, new.cents); END",
    ] {
        db.once(|tx| tx.execute(&format!("CREATE TRIGGER {trigger}"), ())).unwrap();
    }
    assert_eq!(tally(rows(1..=4).write(db.insert("rows"))), [2, 2, 2, 0]);
    assert_eq!(tally(rows(1..=6).write(db.upsert("rows", ["id"]))), [2, 4, 1, 1]);
    assert_eq!(tally(rows(7..=10).write(db.insert("front"))), [2, 2, 2, 0]);
    assert_eq!(ids(&db), [2, 4, 6, 8, 10]);
}

/// For a while it puts an early row in a trap, so that looking at it again overflows.
#[chunk]
fn walk(db: &Database) -> Result<Counts> {
    let sql = "SELECT * FROM t WHERE abs(-9223372036854775807 - (id IN trap))";
    let reader = db.read(sql, ()).by_key(["region", "id"]).page_size(10);
    reader.write(db.each(|tx, (id, _): &(i64, String)| match id {
        400 => tx.execute("INSERT INTO trap VALUES (20)", ()).map(drop),
        1600 => tx.execute("DELETE FROM trap", ()).map(drop),
        _ => Ok(()),
    }))
}

#[job]
fn walking(#[param(from = &unused())] db: &Database) -> Result<Counts> {
    walk(db)
}

#[test]
fn a_key_that_ends_in_the_rowid_does_not_go_over_earlier_rows() {
    let folder = Folder::default();
    let db = Database::sqlite(folder.path("test.db")).unwrap();
    run(
        &db,
        "CREATE TABLE t (id INTEGER PRIMARY KEY, region TEXT); CREATE INDEX i ON t (region, id); \
         CREATE TABLE trap (id)",
    );
    let input: Vec<_> = (1..=3000).map(|id| (id, ["east", "west"][id % 2])).collect();
    input.write(db.insert("t")).unwrap();
    let mut harness = Harness::new::<walking>();
    let trial = harness.options(RunOptions::new().threads(1)).run(|| walking(&db)).unwrap();
    assert_eq!(trial.returned.as_ref().map(|counts| counts.read), Some(3000), "{:?}", trial.error);
}

#[chunk(skip(limit = 1))]
fn load_around_a_bad_row(db: &Database) -> Result<Counts> {
    rows(-1..=5).into_iter().rev().collect::<Vec<_>>().write(db.insert("rows"))
}

#[test]
fn no_pragma_takes_rollbacks_or_durability_from_a_writer() {
    let folder = Folder::default();
    let db = Database::sqlite(folder.path("test.db")).unwrap();
    create_rows(&db);
    for sql in ["PRAGMA journal_mode = OFF", "pragma journal_mode(memory)"] {
        assert_mentions(db.query::<String>(sql, ()).unwrap_err(), &["journal mode", "WAL"]);
    }
    let inside = db.once(|tx| tx.query::<String>("/**/ PRAGMA main.journal_mode = off", ()));
    assert_mentions(inside.unwrap_err(), &["journal mode"]);
    assert_eq!((load_around_a_bad_row(&db).unwrap().skipped, ids(&db)), (1, all(0..=5)));

    let setting = |name| db.query::<i64>(&format!("SELECT * FROM pragma_{name}"), ()).unwrap()[0];
    assert_eq!(["synchronous", "fullfsync"].map(setting), [3, 1]);
    for sql in ["PRAGMA synchronous = OFF", "PRAGMA fullfsync = OFF"] {
        db.query::<Vec<i64>>(sql, ()).unwrap();
    }
    assert_eq!(["synchronous", "fullfsync"].map(setting), [3, 1]);
}
