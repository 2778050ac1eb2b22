use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use batch_core::Status;
use batch_core::prelude::*;
use batch_core::sql::KeyRange;
use batch_core::testing::{Harness, Point};
use batch_tests::assert_mentions;
use parking_lot::Mutex;

use crate::writers::unused;
use crate::*;

on_each_database!(
    a_restart_reads_the_rest_of_a_page,
    updating_the_filter_column_loses_nothing,
    ties_and_nulls_in_the_key_are_errors,
    keys_that_only_the_database_finds_equal_are_ties,
    composite_keys_page_in_order,
    an_order_that_the_key_would_override_is_an_error,
    ranges_cover_every_row_once,
    an_item_keeps_its_id_when_earlier_rows_have_gone,
    a_bad_row_is_named_by_its_key_and_kept,
    a_step_does_not_read_the_rows_that_it_adds,
    wide_rows_make_short_pages_and_chunks,
);

fn fill(db: &Database, count: i64) {
    create_rows(db);
    rows(1..=count).write(db.insert("rows")).unwrap();
}

type Hook<'a> = &'a (dyn Fn(&Row) -> Result<()> + Sync);

#[chunk(size = 1)]
fn settle(db: &Database, page: usize, hook: Hook) -> Result<Counts> {
    db.read("SELECT * FROM rows WHERE cents > $1", 0).by_key(["id"]).page_size(page).write(db.each(
        |tx, row: &Row| {
            tx.execute("UPDATE rows SET cents = 0 WHERE id = $1", row.id)?;
            tx.execute("INSERT INTO done VALUES ($1)", row.id)?;
            hook(row)
        },
    ))
}

#[job]
fn settling(
    #[param(from = (&unused(), &(|_: &Row| Ok(())) as Hook))] with: (&Database, Hook),
    page: usize,
) -> Result<Counts> {
    settle(with.0, page, with.1)
}

fn done(db: &Database) -> Vec<i64> {
    db.query("SELECT id FROM done ORDER BY id", ()).unwrap()
}

fn a_restart_reads_the_rest_of_a_page(db: &Database) {
    fill(db, 2);
    run(db, "CREATE TABLE done (id BIGINT)");
    let (mut harness, first, seen) =
        (Harness::new::<settling>(), AtomicBool::new(true), Mutex::new(Vec::new()));
    let hook = |row: &Row| {
        seen.lock().push(row.id);
        ensure!(row.id != 2 || !first.swap(false, SeqCst), "not now");
        Ok(())
    };
    let failed = harness.run(|| settling((db, &hook), 20)).unwrap();
    assert_mentions(failed.error.as_ref().unwrap(), &["the row with id 2", "not now"]);
    seen.lock().clear();
    assert_eq!(harness.run(|| settling((db, &hook), 20)).unwrap().returned.unwrap().written, 2);
    assert_eq!((seen.into_inner(), done(db)), (vec![2], vec![1, 2]));
}

fn updating_the_filter_column_loses_nothing(db: &Database) {
    fill(db, 100);
    run(db, "CREATE TABLE done (id BIGINT)");
    let (mut harness, job) = (Harness::new::<settling>(), || settling((db, &|_| Ok(())), 10));
    assert_eq!(
        harness.crash_at(Point::Chunk("settle", 33)).run(job).unwrap().status,
        Status::Crashed
    );
    assert_eq!(harness.run(job).unwrap().returned.unwrap().read, 100);
    assert_eq!(done(db), all(1..=100));
    assert_eq!(db.query::<i64>("SELECT sum(cents) FROM rows", ()).unwrap(), [0]);
}

fn read<T: serde::de::DeserializeOwned + Send>(
    db: &Database,
    sql: &str,
    key: &[&str],
    page: usize,
) -> Result<Vec<T>> {
    let mut found = Vec::new();
    db.read(sql, ()).by_key(key.iter().copied()).page_size(page).write(&mut found).map(|_| found)
}

fn ties_and_nulls_in_the_key_are_errors(db: &Database) {
    create_rows(db);
    run(db, "INSERT INTO rows VALUES (1, 1), (2, 2), (2, 3), (3, NULL)");
    for page in 1..=5 {
        let error = read::<i64>(db, "SELECT id FROM rows", &["id"], page).unwrap_err();
        assert_mentions(error, &["more than one row has id 2", "until it is unique"]);
        let error =
            read::<(i64, i64)>(db, "SELECT * FROM rows", &["id", "cents"], page).unwrap_err();
        assert_mentions(error, &["`cents` is NULL"]);
    }
    let error = read::<i64>(db, "SELECT cents FROM rows", &["id"], 1).unwrap_err();
    assert_mentions(error, &["has no column `id`; it has cents"]);
}

fn keys_that_only_the_database_finds_equal_are_ties(db: &Database) {
    // Unlike PostgreSQL, SQLite keeps the spelling of a number only in a column with no type.
    let sql = "SELECT 0 AS k UNION ALL SELECT 1.0 UNION ALL SELECT 1 UNION ALL SELECT 2";
    for page in 1..=4 {
        match read::<f64>(db, sql, &["k"], page) {
            Ok(found) => assert_eq!(found, [0.0, 1.0, 1.0, 2.0]),
            Err(error) => assert_mentions(error, &["more than one row"]),
        }
    }
}

fn composite_keys_page_in_order(db: &Database) {
    run(db, "CREATE TABLE sales (day DATE, shop TEXT, n BIGINT, PRIMARY KEY (day, shop, n))");
    let sale = |n: i64| (jiff::civil::date(2027, 1, 1 + (n % 3) as i8), format!("東{}", n % 5), n);
    let mut sales: Vec<_> = (0..500).map(sale).collect();
    sales.clone().write(db.insert("sales")).unwrap();
    sales.sort();
    for page in [1, 7, 498, 499, 500, 501] {
        assert_eq!(sales, read(db, "SELECT * FROM sales;", &["day", "shop", "n"], page).unwrap());
    }
}

fn an_order_that_the_key_would_override_is_an_error(db: &Database) {
    fill(db, 3);
    let read = |sql: &str| read::<Row>(db, sql, &["id"], 2);
    for order in ["cents", "id DESC", "cents, id", "2", "-id", "abs(id - 2) -- id", "r.cents"] {
        let error = read(&format!("SELECT id, cents FROM rows r order\n by {order}")).unwrap_err();
        assert_mentions(error, &["ORDER BY", "first in the key"]);
    }
    for sql in [
        "SELECT * FROM rows r ORDER BY r.\"id\" ASC NULLS LAST, cents DESC;",
        "SELECT * FROM rows ORDER BY 1",
        "SELECT r.cents / (5 + 5) AS id, cents FROM rows r ORDER BY r.cents / (5 + 5)",
        "SELECT * FROM rows ORDER BY cents DESC LIMIT 3",
        "SELECT row_number() OVER (ORDER BY cents) AS id, cents FROM rows",
        "SELECT * FROM rows WHERE ') ORDER BY 東' <> '' /* ORDER BY cents */ -- ORDER BY cents",
    ] {
        assert_eq!(read(sql).unwrap(), rows(1..=3), "{sql}");
    }
}

#[step]
fn plan(db: &Database, parts: usize) -> Result<Vec<KeyRange>> {
    let ranges = db.read("SELECT * FROM rows WHERE cents > $1", 0).split(["id"], parts)?;
    db.once(|tx| tx.execute("INSERT INTO rows VALUES (-5, 1), (1000000, 1)", ()))?;
    Ok(ranges)
}

#[chunk]
fn copy(db: &Database, range: &KeyRange) -> Result<u64> {
    let reader = db.read("SELECT id FROM rows WHERE cents > $1", 0).by_key::<i64>(["id"]);
    Ok(reader.within(range).write(db.insert("done"))?.written)
}

#[job]
fn copying(#[param(from = &unused())] db: &Database, parts: usize) -> Result<Vec<u64>> {
    let ranges = plan(db, parts)?;
    partition!(for range in &ranges {
        copy(db, range)
    })
}

fn ranges_cover_every_row_once(db: &Database) {
    run(
        db,
        "CREATE TABLE rows (id BIGINT PRIMARY KEY, cents BIGINT); CREATE TABLE done (id BIGINT)",
    );
    assert_eq!(db.read("SELECT * FROM rows", ()).split(["id"], 4).unwrap(), [KeyRange::default()]);
    (1..=1000)
        .map(|n| Row { id: n * n / 2, cents: 1 })
        .collect::<Vec<_>>()
        .write(db.insert("rows"))
        .unwrap();
    let trial = Harness::new::<copying>().run(|| copying(db, 4)).unwrap();
    assert_eq!(trial.returned, Some(vec![251, 250, 250, 250]), "{:?}", trial.error);
    assert_eq!(done(db), ids(db)[..1001]);
}

/// A service that marks each row, and knows a repeat by its id.
struct Marker<'a>(&'a Database, &'a Mutex<HashMap<String, i64>>);

impl Writer for Marker<'_> {
    type Item = Row;

    fn write(&mut self, chunk: &Chunk<Row>) -> Result<()> {
        for (id, row) in chunk.with_ids() {
            assert_eq!(*self.1.lock().entry(id).or_insert(row.id), row.id);
            // On a thread of its own, as a service is outside the step.
            let sql = format!("UPDATE rows SET cents = 0 WHERE id = {}", row.id);
            std::thread::scope(|scope| drop(scope.spawn(|| run(self.0, &sql))));
        }
        Ok(())
    }
}

#[chunk(size = 3)]
fn mark(marker: Marker) -> Result<Counts> {
    marker.0.read("SELECT * FROM rows WHERE cents > 0", ()).by_key(["id"]).write(marker)
}

#[job]
fn marking(#[param(from = Marker(&unused(), &Mutex::default()))] marker: Marker) -> Result<Counts> {
    mark(marker)
}

fn an_item_keeps_its_id_when_earlier_rows_have_gone(db: &Database) {
    fill(db, 9);
    let (mut harness, seen) = (Harness::new::<marking>(), Mutex::default());
    let job = || marking(Marker(db, &seen));
    for write in [6, 5] {
        assert_eq!(
            harness.crash_at(Point::BeforeWrite(write)).run(job).unwrap().status,
            Status::Crashed
        );
    }
    assert_eq!(harness.run(job).unwrap().status, Status::Completed);
    assert_eq!(seen.lock().len(), 9);
}

#[chunk(size = 1)]
fn derive(db: &Database) -> Result<Counts> {
    let originals = db.read("SELECT * FROM rows", ()).by_key(["id"]).page_size(1);
    originals.map(|row: Row| Row { id: row.id + 9, ..row }).write(db.insert("rows"))
}

#[job]
fn deriving(#[param(from = &unused())] db: &Database) -> Result<Counts> {
    derive(db)
}

fn a_step_does_not_read_the_rows_that_it_adds(db: &Database) {
    fill(db, 9);
    let mut harness = Harness::new::<deriving>();
    harness.crash_at(Point::Chunk("derive", 5)).run(|| deriving(db)).unwrap();
    harness.run(|| deriving(db)).unwrap();
    assert_eq!(ids(db), all(1..=18));
    assert_mentions(
        db.query::<i64>("DELETE FROM rows RETURNING id", ()).unwrap_err(),
        &["read-only"],
    );
}

#[chunk(skip(limit = 1))]
fn total(db: &Database) -> Result<i64> {
    db.read("SELECT * FROM rows", ()).by_key(["id"]).fold(0, |sum, row: Row| *sum += row.cents)
}

#[job]
fn totalling(#[param(from = &unused())] db: &Database) -> Result<i64> {
    total(db)
}

fn a_bad_row_is_named_by_its_key_and_kept(db: &Database) {
    fill(db, 3);
    run(db, "UPDATE rows SET cents = NULL WHERE id = 2");
    let mut harness = Harness::new::<totalling>();
    assert_eq!(harness.run(|| totalling(db)).unwrap().returned, Some(40));
    let (operator, mut exported) = (harness.operator().unwrap(), Vec::new());
    let (_, reject) = operator.rejects(1, None).unwrap().next().unwrap().unwrap();
    assert_eq!(reject.position, "the row with id 2");
    assert_mentions(reject.error, &["`cents`", "`i64`", "not NULL", "`Option`"]);
    operator.export_rejects(1, None, None, &mut exported).unwrap();
    assert_eq!(exported, b"{\"cents\":null,\"id\":2}\n");
}

#[cfg(feature = "postgres")]
#[test]
fn a_key_whose_operators_are_off_the_search_path_loses_no_row() {
    let server = batch_tests::postgres::Server::default();
    server.run(
        "CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext; CREATE DOMAIN mail AS ext.citext; \
         CREATE TABLE people AS SELECT n, n % 3 AS shop, (ARRAY['a', 'B', 'c'])[n % 3 + 1]::ext.citext AS city, \
         (CASE WHEN n % 2 = 0 THEN upper(md5(n::text)) ELSE md5(n::text) END)::mail AS mail \
         FROM generate_series(1, 500) AS n; CREATE INDEX ON people (mail)",
    );
    let db = connect(&server.url());
    type Person = (i32, i32, String, String);
    for key in [&["mail"][..], &["shop", "mail"], &["city", "n"], &["city", "shop", "mail"]] {
        let sorted = format!("SELECT * FROM people ORDER BY {}", key.join(", "));
        let (expected, mut found) =
            (db.query::<Person>(&sorted, ()).unwrap(), Vec::<Person>::new());
        let query = || db.read("SELECT * FROM people", ());
        for range in query().split(key.iter().copied(), 4).unwrap() {
            let reader = query().by_key(key.iter().copied()).within(&range).page_size(7);
            reader.write(&mut found).unwrap();
        }
        assert!(found == expected, "{key:?}: {} rows", found.len());
    }
    // The query's own comparisons mean what they did.
    let exact = read::<Person>(&db, "SELECT * FROM people WHERE city = 'b'", &["mail"], 7);
    assert_eq!(exact.unwrap(), []);
}

fn wide_rows_make_short_pages_and_chunks(db: &Database) {
    struct Lengths<'a>(&'a mut Vec<usize>);
    impl Writer for Lengths<'_> {
        type Item = (i64, i64, String);

        fn write(&mut self, chunk: &Chunk<Self::Item>) -> Result<()> {
            self.0.push(chunk.len());
            Ok(())
        }
    }
    run(db, "CREATE TABLE wide (part BIGINT, id BIGINT, text TEXT)");
    let text = |id| "x".repeat(if (101..=110).contains(&id) { 1_500_000 } else { 1 });
    let all: Vec<_> = (1..=120).map(|id| (id / 105, id, text(id))).collect();
    all.clone().write(db.insert("wide")).unwrap();

    let query = || db.read("SELECT * FROM wide", ()).by_key(["part", "id"]);
    let (mut found, mut lengths) = (Vec::<(i64, i64, String)>::new(), Vec::new());
    query().write(batch_core::tee(&mut found, Lengths(&mut lengths))).unwrap();
    assert!(found == all);
    assert_eq!(lengths, [100, 2, 2, 2, 2, 2, 10]);
}
