use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use batch_core::operator::RunOptions;
use batch_core::prelude::*;
use batch_core::testing::{Harness, Point};
use batch_core::{BadRecord, Status, route, tee};
use batch_tests::{Folder, assert_mentions};

use crate::*;

on_each_database!(
    a_constraint_violation_names_its_row_and_keeps_the_chunks_before,
    violations_are_narrowed_to_their_rows_and_skipped,
    what_a_skipped_item_wrote_is_rolled_back,
    an_error_that_comes_once_is_not_retried_unasked,
    a_wrong_statement_is_never_skipped,
    a_required_column_without_a_field_is_never_skipped,
    a_chunk_that_is_written_in_parts_is_committed_whole,
    a_deferred_violation_in_an_early_part_is_blamed_on_no_other_row,
    upserts_apply_rows_in_order,
    a_known_key_after_many_new_ones_is_updated,
    atomic_writes_all_or_nothing,
    names_are_quoted_and_values_bound,
    a_plain_step_may_not_write,
    rejects_without_text_have_no_values,
    files_share_the_checkpoint,
    destinations_that_cannot_commit_as_one_are_refused,
    a_closure_cannot_end_or_outlive_its_transaction,
);

#[chunk(size = 10)]
fn insert(db: &Database, rows: &[Row]) -> Result<Counts> {
    rows.to_vec().write(db.insert("rows"))
}

#[job]
fn inserting(#[param(from = &unused())] db: &Database, rows: Vec<Row>) -> Result<Counts> {
    insert(db, &rows)
}

/// The harness passes its own.
pub fn unused() -> Database {
    unreachable!()
}

fn with_bad(count: i64, is_bad: impl Fn(i64) -> bool) -> Vec<Row> {
    (1..=count).map(|id| Row { id, cents: if is_bad(id) { -1 } else { id } }).collect()
}

fn a_constraint_violation_names_its_row_and_keeps_the_chunks_before(db: &Database) {
    create_rows(db);
    // Blocks of many chunks, as in a real run.
    let mut harness = Harness::new::<inserting>().checkpoint_interval(Duration::from_secs(60));
    let job = || inserting(db, with_bad(5000, |id| id == 4567));
    let failed = harness.run(job).unwrap();
    assert_mentions(failed.error.as_ref().unwrap(), &["item 4567", "cents"]);
    assert_eq!((ids(db), failed.steps[0].counts.written), (all(1..=4560), 4560));

    let counts =
        harness.options(RunOptions::new().skip_limit(1)).run(job).unwrap().returned.unwrap();
    assert_eq!((counts.written, counts.write_skips, counts.counter("inserted")), (4999, 1, 4999));
    assert_eq!(ids(db), [all(1..=4566), all(4568..=5000)].concat());
}

fn a_chunk_that_is_written_in_parts_is_committed_whole(db: &Database) {
    type IsLate<'a> = &'a (dyn Fn(i64) -> bool + Sync);
    /// The rows of a record all refer to the last of them.
    #[chunk(size = 1, skip(limit = 1))]
    fn spread(db: &Database, is_late: IsLate) -> Result<Counts> {
        let text = "x".repeat(100_000);
        vec![(1, 2), (3, 300), (301, 302)]
            .flat_map(|(first, last)| (first..=last).map(move |id| (id, last)))
            .try_map(|(id, last)| {
                if is_late(id) {
                    Err(anyhow!("not now")).transient()
                } else {
                    Ok((id, last, &text))
                }
            })
            .write(db.insert("rows"))
    }
    #[job]
    fn job(
        #[param(from = (&unused(), &(|_| false) as IsLate))] with: (&Database, IsLate),
    ) -> Result<Counts> {
        spread(with.0, with.1)
    }
    run(
        db,
        "CREATE TABLE rows (id BIGINT PRIMARY KEY CHECK (id <> 50), \
         last BIGINT REFERENCES rows DEFERRABLE INITIALLY DEFERRED, text TEXT)",
    );
    let mut harness = Harness::new::<job>().checkpoint_interval(Duration::from_millis(1));
    let failed = harness.run(|| job((db, &|id| id == 250))).unwrap();
    assert_eq!((ids(db), failed.steps[0].counts.written), (all(1..=2), 2));
    let counts = harness.run(|| job((db, &|_| false))).unwrap().returned.unwrap();
    assert_eq!((counts.written, counts.write_skips, counts.counter("inserted")), (301, 1, 301));
    assert_eq!(ids(db), [all(1..=49), all(51..=302)].concat());
}

fn a_deferred_violation_in_an_early_part_is_blamed_on_no_other_row(db: &Database) {
    /// Only row 1 refers to another. That comes from a closure, so that a resume may change it.
    #[chunk(size = 1, skip(limit = 1000))]
    fn spread(db: &Database, parent: &dyn Fn() -> i64) -> Result<Counts> {
        let (parent, text) = (parent(), "x".repeat(100_000));
        vec![300]
            .flat_map(|last| 1..=last)
            .map(|id| (id, (id == 1).then_some(parent), &text))
            .write(db.insert("rows"))
    }
    #[job]
    fn job(#[param(from = &unused())] db: &Database, parent: i64) -> Result<Counts> {
        spread(db, &|| parent)
    }
    run(
        db,
        "CREATE TABLE rows (id BIGINT PRIMARY KEY CHECK (id <> 299), \
         parent BIGINT REFERENCES rows DEFERRABLE INITIALLY DEFERRED, text TEXT)",
    );
    let mut harness = Harness::new::<job>();
    let failed = harness.run(|| job(db, 999)).unwrap();
    assert_mentions(failed.error.as_ref().unwrap().to_lowercase(), &["foreign key"]);
    assert_eq!((ids(db), failed.steps[0].counts.skipped), (vec![], 0));

    let counts = harness.run(|| job(db, 300)).unwrap().returned.unwrap();
    assert_eq!((counts.written, counts.write_skips), (299, 1));
    assert_eq!(ids(db), [all(1..=298), vec![300]].concat());
}

fn a_required_column_without_a_field_is_never_skipped(db: &Database) {
    run(db, "CREATE TABLE rows (id BIGINT, cents BIGINT, region TEXT NOT NULL)");
    let mut harness = Harness::new::<inserting>();
    let job = || inserting(db, with_bad(3, |_| false));
    let failed = harness.options(RunOptions::new().skip_limit(9)).run(job).unwrap();
    assert_mentions(failed.error.as_ref().unwrap(), &["needs a value in `region`"]);
    assert_eq!(failed.steps[0].counts.skipped, 0);
}

fn violations_are_narrowed_to_their_rows_and_skipped(db: &Database) {
    // A foreign key is checked when the statement ends, so nothing says which row broke it.
    run(
        db,
        "CREATE TABLE amounts (cents BIGINT PRIMARY KEY); \
         CREATE TABLE rows (id BIGINT UNIQUE, cents BIGINT CHECK (cents <> 7) REFERENCES amounts); \
         INSERT INTO amounts VALUES (1), (7)",
    );
    let mut rng = fastrand::Rng::with_seed(6);
    let mut row =
        || Row { id: rng.i64(0..4000), cents: [7, 9].get(rng.usize(..60)).copied().unwrap_or(1) };
    let input: Vec<Row> = (0..1500).map(|_| row()).collect();
    let (mut kept, mut skipped) = (BTreeMap::new(), Vec::new());
    for (number, row) in (1..).zip(&input) {
        if row.cents != 1 || kept.insert(row.id, ()).is_some() {
            skipped.push(format!("item {number}"));
        }
    }

    let mut harness = Harness::new::<inserting>().checkpoint_interval(Duration::from_millis(20));
    let over =
        harness.options(RunOptions::new().skip_limit(100)).run(|| inserting(db, input.clone()));
    assert_mentions(over.unwrap().error.as_ref().unwrap(), &["more than 100", &skipped[100]]);
    harness.options(RunOptions::new().skip_limit(1000).chunk_size(300));
    let done = harness.run(|| inserting(db, input.clone())).unwrap();
    assert_eq!(done.returned.unwrap().counter("inserted"), kept.len() as u64);
    assert_eq!(ids(db), kept.into_keys().collect::<Vec<_>>());
    let operator = harness.operator().unwrap();
    let rejects = operator.rejects(done.report.id, None).unwrap();
    assert_eq!(rejects.map(|reject| reject.unwrap().1.position).collect::<Vec<_>>(), skipped);
}

#[chunk(skip(limit = 2))]
fn insert_and_check(db: &Database, is_refused: &(dyn Fn(i64) -> bool + Sync)) -> Result<Counts> {
    rows(1..=4).write(db.each(|tx, row: &Row| {
        StepContext::current().count("tried", 1);
        tx.execute("INSERT INTO rows VALUES ($1, $2)", row)?;
        ensure!(!is_refused(row.id), "refused");
        Ok(())
    }))
}

fn what_a_skipped_item_wrote_is_rolled_back(db: &Database) {
    create_rows(db);
    let counts = insert_and_check(db, &|id| id == 2 || id == 3).unwrap();
    assert_eq!((ids(db), counts.skipped, counts.counter("tried")), (vec![1, 4], 2, 2));
}

fn an_error_that_comes_once_is_not_retried_unasked(db: &Database) {
    create_rows(db);
    let first = AtomicBool::new(true);
    let counts = insert_and_check(db, &|id| id == 3 && first.swap(false, SeqCst)).unwrap();
    assert_eq!((ids(db), counts.skipped), (vec![1, 2, 4], 1));
}

#[chunk(skip(limit = 100, on = BadRecord))]
fn run_for_each(db: &Database, sql: &str) -> Result<Counts> {
    rows(1..=4).write(db.each(|tx, row: &Row| tx.execute(sql, row.id).map(drop)))
}

#[chunk(skip(limit = 100))]
fn insert_hiding(db: &Database) -> Result<Counts> {
    let insert = "INSERT INTO nowhere VALUES (1)";
    rows(1..=4).write(
        db.each(|tx, _: &Row| tx.execute(insert, ()).map(drop).map_err(|_| anyhow!("no luck"))),
    )
}

fn a_wrong_statement_is_never_skipped(db: &Database) {
    create_rows(db);
    assert_mentions(run_for_each(db, "INSERT INTO row VALUES ($1)").unwrap_err(), &["row"]);
    let error = run_for_each(db, "INSERT INTO rows VALUES ($1, $2)").unwrap_err();
    assert_mentions(error, &["has 2 parameters, and got 1"]);
    assert_eq!(run_for_each(db, "INSERT INTO rows VALUES (0, 2 - $1)").unwrap().skipped, 2);

    let hidden = insert_hiding(db);
    assert_mentions(hidden.unwrap_err(), &["nowhere"]);

    let error = rows(1..=1).write(db.insert("missing")).unwrap_err();
    assert_mentions(error, &["cannot write to the table \"missing\""]);
    let error = vec![BTreeMap::from([("euros", 1)])].write(db.insert("rows")).unwrap_err();
    assert_mentions(error, &["rows has no column `euros`; it has id, cents"]);
    assert_mentions(rows(1..=1).write(db.upsert("rows", ["id"])).unwrap_err(), &["ON CONFLICT"]);
}

fn a_known_key_after_many_new_ones_is_updated(db: &Database) {
    run(db, "CREATE TABLE rows (id BIGINT PRIMARY KEY, cents BIGINT)");
    let late = [Row { id: 7, cents: 1 }, Row { id: 60_000, cents: 2 }];
    let items = [rows(1..=60_000), late.into(), rows(60_001..=70_000)].concat();
    assert_eq!(tally(items.write(db.upsert("rows", ["id"]))), [70_002, 0, 70_000, 2]);
    let odd: Vec<(i64, i64)> =
        db.query("SELECT * FROM rows WHERE cents <> id * 10 ORDER BY id", ()).unwrap();
    assert_eq!((odd, ids(db).len()), (vec![(7, 1), (60_000, 2)], 70_000));
}

fn upserts_apply_rows_in_order(db: &Database) {
    run(db, "CREATE TABLE rows (id BIGINT PRIMARY KEY, cents BIGINT, note TEXT DEFAULT 'kept')");
    let (mut rng, mut model) = (fastrand::Rng::with_seed(24), BTreeMap::new());
    for keys in [5, 3000] {
        let input: Vec<_> = (0..2000).map(|cents| Row { id: rng.i64(0..keys), cents }).collect();
        let updates = input.iter().filter(|row| model.insert(row.id, row.cents).is_some()).count();
        let counts = input.write(db.upsert("rows", ["id"])).unwrap();
        let reported = ["updated", "inserted"].map(|name| counts.counter(name) as usize);
        assert_eq!(reported, [updates, 2000 - updates]);
    }
    let found = db.query("SELECT id, cents FROM rows WHERE note = 'kept' ORDER BY id", ());
    assert_eq!(model.into_iter().collect::<Vec<_>>(), found.unwrap());
}

#[chunk(size = 10)]
fn insert_atomically(db: &Database) -> Result<Counts> {
    rows(1..=100).write(db.insert("rows").atomic())
}

#[job]
fn atomically(#[param(from = &unused())] db: &Database) -> Result<Counts> {
    insert_atomically(db)
}

fn atomic_writes_all_or_nothing(db: &Database) {
    create_rows(db);
    let (mut harness, point) = (Harness::new::<atomically>(), Point::Chunk("insert_atomically", 7));
    for fault in [Harness::fail_at, Harness::stop_at] {
        assert_ne!(
            fault(&mut harness, point).run(|| atomically(db)).unwrap().status,
            Status::Completed
        );
        assert!(ids(db).is_empty());
    }
    assert_eq!(harness.run(|| atomically(db)).unwrap().returned.unwrap().written, 100);
    assert_eq!(ids(db), all(1..=100));

    // Nothing could resume a plain call.
    insert(db, &with_bad(50, |id| id == 50)).unwrap_err();
    assert_eq!(ids(db).len(), 100);
}

#[step]
fn insert_plainly(db: &Database) -> Result<Counts> {
    insert(db, &rows(1..=3))
}

#[chunk(skip(limit = 1, keep_text = false))]
fn insert_privately(db: &Database) -> Result<Counts> {
    vec![Row { id: 424_242, cents: -1 }].write(db.insert("rows"))
}

#[job]
fn either(#[param(from = &unused())] db: &Database, plainly: bool) -> Result<Counts> {
    if plainly { insert_plainly(db) } else { insert_privately(db) }
}

fn a_plain_step_may_not_write(db: &Database) {
    create_rows(db);
    let failed = Harness::new::<either>().run(|| either(db, true)).unwrap();
    assert_mentions(
        failed.error.as_ref().unwrap(),
        &["would write these rows again", "`#[chunk]`"],
    );
}

fn rejects_without_text_have_no_values(db: &Database) {
    create_rows(db);
    let mut harness = Harness::new::<either>();
    harness.run(|| either(db, false)).unwrap();
    let (_, reject) =
        harness.operator().unwrap().rejects(1, None).unwrap().next().unwrap().unwrap();
    assert!(
        reject.error.contains("constraint") && !reject.error.contains("424242"),
        "{}",
        reject.error
    );
}

fn names_are_quoted_and_values_bound(db: &Database) {
    let (table, column, text) = (r#"a "b") --"#, r#"select "x""#, "'); DROP TABLE x; --\\.\n\t\\N");
    run(db, r#"CREATE TABLE "a ""b"") --" ("select ""x""" TEXT PRIMARY KEY)"#);
    let input = || vec![BTreeMap::from([(column, text)])];
    input().write(db.insert(table)).unwrap();
    assert_eq!(input().write(db.upsert(table, [column])).unwrap().counter("updated"), 1);

    let (mut found, query) =
        (Vec::<String>::new(), r#"SELECT * FROM "a ""b"") --" WHERE $1 <> '' -- all"#);
    db.read(query, text).by_key([column]).write(&mut found).unwrap();
    assert_eq!(found, [text]);
}

#[chunk(size = 7, skip(limit = 10))]
fn deal(db: &Database, folder: &Folder) -> Result<Counts> {
    let (odd, copy) = (Csv::create(folder.path("odd.csv")), Csv::create(folder.path("all.csv")));
    let by_parity = route(|row: &Row| row.id % 2 == 1, odd.roll_every(10), db.insert("rows"));
    rows(1..=40).write(tee(copy, by_parity))
}

#[job]
fn dealing(
    #[param(from = (&unused(), &Folder::default()))] to: (&Database, &Folder),
) -> Result<Counts> {
    deal(to.0, to.1)
}

fn files_share_the_checkpoint(db: &Database) {
    create_rows(db);
    for write in 1.. {
        let (folder, mut harness) = (Folder::default(), Harness::new::<dealing>());
        let first = harness.crash_at(Point::BeforeWrite(write)).run(|| dealing((db, &folder)));
        let finished = first.is_ok_and(|first| first.status == Status::Completed);
        if !finished {
            assert_eq!(
                harness.run(|| dealing((db, &folder))).unwrap().returned.unwrap().written,
                40
            );
        }
        assert_eq!(ids(db), (1..=20).map(|half| half * 2).collect::<Vec<_>>());
        assert_eq!(folder.names(), ["all.csv", "odd-0001.csv", "odd-0002.csv"]);
        let lines = folder.names().into_iter().map(|name| folder.read(&name).lines().count());
        assert_eq!(lines.collect::<Vec<_>>(), [41, 11, 11]);
        if finished {
            return assert!(write > 8);
        }
        run(db, "DELETE FROM rows; DELETE FROM batch_checkpoints");
    }
}

#[chunk]
fn into_both(db: &Database) -> Result<Counts> {
    rows(1..=4).write(tee(db.insert("rows"), &mut Vec::new()))
}

#[job]
fn both(#[param(from = &unused())] db: &Database) -> Result<Counts> {
    into_both(db)
}

fn destinations_that_cannot_commit_as_one_are_refused(db: &Database) {
    create_rows(db);
    let twice = rows(1..=4).write(tee(db.insert("rows"), db.insert("rows")));
    assert_mentions(twice.unwrap_err(), &["one database writer"]);
    let failed = Harness::new::<both>().run(|| both(db)).unwrap();
    assert_mentions(failed.error.as_ref().unwrap(), &["both a database and a `Vec`"]);
    assert!(ids(db).is_empty());
}

fn a_closure_cannot_end_or_outlive_its_transaction(db: &Database) {
    create_rows(db);
    assert_mentions(run_for_each(db, "/* done */ commit").unwrap_err(), &["commit cannot be used"]);
    let careless = rows(1..=4).write(db.each(|tx, row: &Row| {
        let _ = tx.execute("INSERT INTO rows VALUES ($1, $2)", (row.id, 2 - row.id));
        Ok(())
    }));
    assert_mentions(careless.unwrap_err(), &["item 3", "went on after a statement had failed"]);
    assert!(ids(db).is_empty());
}
