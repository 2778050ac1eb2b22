//! Tables that a crash of the server empties.

use batch_core::Status;
use batch_core::operator::RunOptions;
use batch_core::prelude::*;
use batch_core::testing::{Harness, Point, Trial};
use batch_tests::postgres::Server;
use batch_tests::{Folder, assert_mentions};
use parking_lot::Mutex;

use crate::writers::unused;
use crate::*;

const UNLOGGED: &str = "CREATE UNLOGGED TABLE rows (id BIGINT, cents BIGINT)";

/// Is given each row's id before the row is written.
type Hook<'a> = &'a (dyn Fn(i64) + Sync);

#[chunk(size = 10)]
fn stage(db: &Database, hook: Hook) -> Result<Counts> {
    rows(1..=50).map(|row| (hook(row.id), row).1).write(db.insert("rows"))
}

#[step]
fn merge(db: &Database, hook: Hook) -> Result<u64> {
    hook(0);
    db.once(|tx| tx.execute("INSERT INTO kept SELECT id FROM rows", ()))
}

#[job]
fn staging(
    #[param(from = (&unused(), &(|_| ()) as Hook))] with: (&Database, Hook),
    _day: u32,
) -> Result<u64> {
    stage(with.0, with.1)?;
    merge(with.0, with.1)
}

/// A server with these tables, and a role that has no special rights.
fn server_with(tables: &str) -> (Server, Database) {
    let server = Server::default();
    server.run(&format!(
        "CREATE ROLE clerk LOGIN; GRANT CREATE ON SCHEMA public TO clerk; SET ROLE clerk; \
         CREATE TABLE kept (id BIGINT); {tables}"
    ));
    let db = connect(&server.url().replace("test@", "clerk@"));
    (server, db)
}

/// Runs `staging`, while the server crashes once, at the row `id`.
fn crash_at(tables: &str, id: i64, options: RunOptions) -> Trial<u64> {
    let (server, db) = server_with(tables);
    let server = Mutex::new((server, true));
    let hook = |at| {
        let (server, is_first) = &mut *server.lock();
        if at == id && std::mem::take(is_first) {
            server.restart();
        }
    };
    let mut harness = Harness::new::<staging>();
    harness.options(options.threads(1)).run(|| staging((&db, &hook), 1)).unwrap()
}

#[track_caller]
fn assert_refused<T>(trial: Trial<T>, parts: &[&str]) {
    assert_eq!(trial.exit_code, Some(6), "{:?}", trial.error);
    assert_mentions(trial.error.as_ref().unwrap(), parts);
}

#[test]
fn a_crash_in_mid_load_is_refused_wherever_the_rows_went() {
    let partition = "CREATE TABLE rows (id BIGINT, cents BIGINT) PARTITION BY RANGE (id); \
        CREATE UNLOGGED TABLE early PARTITION OF rows FOR VALUES FROM (1) TO (5); \
        CREATE TABLE late PARTITION OF rows DEFAULT";
    let view = "CREATE UNLOGGED TABLE base (id BIGINT, cents BIGINT); \
        CREATE VIEW rows AS TABLE base; CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql \
        AS 'BEGIN INSERT INTO base SELECT new.*; RETURN new; END'; \
        CREATE TRIGGER pass INSTEAD OF INSERT ON rows FOR EACH ROW EXECUTE FUNCTION pass()";
    for (tables, name) in
        [(UNLOGGED, "table rows"), (partition, "table early"), (view, "table base")]
    {
        assert_refused(crash_at(tables, 35, RunOptions::new()), &["crashed", name, "--again"]);
    }
    assert_refused(crash_at(UNLOGGED, 35, RunOptions::new().force()), &["crashed"]);
}

#[test]
fn a_later_step_does_not_use_a_table_that_a_crash_has_emptied() {
    assert_refused(crash_at(UNLOGGED, 0, RunOptions::new()), &["the step stage wrote"]);
}

#[test]
fn a_crash_that_has_taken_no_rows_is_got_over() {
    let beside = "CREATE TABLE rows (id BIGINT, cents BIGINT); CREATE UNLOGGED TABLE other ()";
    for (tables, id) in [(beside, 35), (UNLOGGED, 1), (UNLOGGED, -1)] {
        let trial = crash_at(tables, id, RunOptions::new());
        assert_eq!(trial.returned, Some(50), "{:?}", trial.error);
    }
}

#[test]
fn a_resume_is_refused_after_a_crash_but_not_after_a_clean_restart() {
    let (mut server, db) = server_with(UNLOGGED);
    let (mut harness, job) = (Harness::new::<staging>(), || staging((&db, &|_| ()), 1));
    harness.fail_at(Point::Chunk("stage", 2)).run(job).unwrap();
    server.shut_down();
    server.restart();
    let failed = harness.fail_at(Point::Chunk("stage", 4)).run(job).unwrap();
    assert_eq!((failed.exit_code, ids(&db)), (Some(1), all(1..=30)));
    server.restart();
    assert_refused(harness.run(job).unwrap(), &["crashed"]);
    assert_eq!(harness.options(RunOptions::new().force()).run(job).unwrap().returned, Some(20));
}

#[chunk(size = 10)]
fn export(db: &Database, folder: &Folder) -> Result<Counts> {
    db.read("SELECT * FROM rows", ()).by_key::<Row>(["id"]).write(Csv::create(folder.path("out")))
}

#[job]
fn exporting(
    #[param(from = (&unused(), &Folder::default()))] with: (&Database, &Folder),
    stages: bool,
) -> Result<Counts> {
    if stages {
        stage(with.0, &|_| ())?;
    }
    export(with.0, with.1)
}

#[test]
fn an_export_does_not_end_early_after_a_crash() {
    let (mut server, db) = server_with(UNLOGGED);
    rows(1..=50).write(db.insert("rows")).unwrap();
    let (mut harness, folder) = (Harness::new::<exporting>(), Folder::default());
    let job = || exporting((&db, &folder), false);
    assert_eq!(harness.run(job).unwrap().returned.unwrap().written, 50);
    harness.options(RunOptions::new().again()).fail_at(Point::Chunk("export", 3)).run(job).unwrap();
    server.restart();
    assert_refused(harness.options(RunOptions::new()).run(job).unwrap(), &["reads an unlogged"]);

    let job = || exporting((&db, &folder), true);
    harness.options(RunOptions::new().again());
    assert_eq!(harness.crash_at(Point::Before("export")).run(job).unwrap().status, Status::Crashed);
    server.restart();
    assert_refused(harness.options(RunOptions::new()).run(job).unwrap(), &["the step stage wrote"]);
}
