//! PostgreSQL's tables that do more than store rows: triggers, rules, policies and sequences.

use batch_core::prelude::*;
use batch_core::testing::Harness;
use batch_tests::assert_mentions;
use batch_tests::postgres::Server;
use serde_json::{Value as Json, json};

use crate::writers::unused;
use crate::*;

const ROWS: &str = "CREATE TABLE rows (id BIGINT PRIMARY KEY, cents BIGINT)";

fn server_with(script: &str) -> (Server, Database) {
    let server = Server::default();
    server.run(script);
    let db = connect(&server.url());
    (server, db)
}

fn trigger(name: &str, event: &str, body: &str) -> String {
    format!(
        "CREATE OR REPLACE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql \
         AS $$ BEGIN {body}; RETURN new; END $$; \
         CREATE OR REPLACE TRIGGER {name} BEFORE {event} ON rows FOR EACH ROW EXECUTE FUNCTION {name}()"
    )
}

#[chunk(size = 3, skip(limit = 100))]
fn skipping(db: &Database, table: &str, key: Option<&str>, items: Vec<Json>) -> Result<Counts> {
    items.write(key.map_or_else(|| db.insert(table), |key| db.upsert(table, [key])))
}

fn items(ids: RangeInclusive<i64>) -> Vec<Json> {
    ids.map(|id| json!({ "id": id, "cents": id })).collect()
}

#[test]
fn rows_that_a_trigger_drops_are_not_counted_as_written() {
    let odd = trigger("odd", "INSERT", "IF new.id % 2 = 1 THEN RETURN NULL; END IF");
    let (server, db) = server_with(&format!("{ROWS}; {odd}"));
    assert_eq!(tally(rows(1..=10).write(db.insert("rows"))), [5, 5, 5, 0]);

    // The update that is called off comes right before an insert.
    server.run(&trigger("last", "UPDATE", "IF new.id = 10 THEN RETURN NULL; END IF"));
    assert_eq!(tally(rows(7..=14).write(db.upsert("rows", ["id"]))), [3, 5, 2, 1]);

    let counts = skipping(&db, "rows", None, items(13..=20)).unwrap();
    assert_eq!((counts.skipped, tally(Ok(counts))), (1, [3, 4, 3, 0]));
    assert_eq!(ids(&db), (1..=10).map(|half| half * 2).collect::<Vec<_>>());
}

#[test]
fn rules_apply_row_by_row() {
    let (server, db) = server_with(
        "CREATE TABLE rows (id BIGINT, cents BIGINT); CREATE TABLE front (LIKE rows); \
         CREATE RULE pass AS ON INSERT TO front DO INSTEAD INSERT INTO rows VALUES (new.*); \
         CREATE RULE once AS ON INSERT TO rows WHERE new.id IN (SELECT id FROM rows) DO INSTEAD NOTHING",
    );
    assert_eq!(tally(rows(1..=5).write(db.insert("front"))), [5, 0, 5, 0]);
    assert_eq!(server.number("SELECT count(*) FROM front"), 0);
    let repeats = [rows(5..=6), rows(6..=7)].concat();
    assert_eq!(tally(repeats.write(db.insert("rows"))), [2, 2, 2, 0]);
    assert_eq!(ids(&db), all(1..=7));
}

#[test]
fn views_and_row_security_take_inserts() {
    let (server, db) = server_with(&format!(
        "{ROWS}; CREATE VIEW few AS SELECT * FROM rows WHERE id <> 300 WITH CHECK OPTION; \
         ALTER TABLE rows ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON rows USING (id > 0); \
         CREATE ROLE clerk LOGIN; GRANT INSERT ON rows TO clerk"
    ));
    assert_eq!(tally(skipping(&db, "few", None, items(1..=700))), [699, 0, 699, 0]);
    let clerk = connect(&server.url().replace("test@", "clerk@"));
    rows(300..=300).write(clerk.insert("rows")).unwrap();
    assert_mentions(rows(0..=0).write(clerk.insert("rows")).unwrap_err(), &["row-level security"]);
    assert_eq!(ids(&db), all(1..=700));
}

#[test]
fn a_fault_of_a_sequence_is_never_skipped() {
    let (server, db) = server_with(ROWS);
    for (setup, complaint) in [
        ("ALTER SEQUENCE t_n_seq MAXVALUE 3", "reached maximum value"),
        ("ALTER SEQUENCE t_n_seq AS bigint RESTART 2147483646", "outgrown the type of `n`"),
        ("INSERT INTO t (n) VALUES (2)", "gives values that `n` already has"),
    ] {
        for key in [None, Some("id")] {
            server.run(&format!(
                "DROP TABLE IF EXISTS t; \
                 CREATE TABLE t (n SERIAL UNIQUE, id BIGINT UNIQUE, cents BIGINT); {setup}"
            ));
            assert_mentions(skipping(&db, "t", key, items(1..=5)).unwrap_err(), &[complaint]);
        }
    }
}

#[test]
fn an_oversized_index_entry_and_a_triggers_own_code_can_be_skipped() {
    let (server, db) = server_with(&format!("{ROWS}; CREATE TABLE names (name TEXT PRIMARY KEY)"));
    let mut rng = fastrand::Rng::with_seed(1);
    let names = [5, 4000, 6, 20_000].map(|len| (0..len).map(|_| rng.alphanumeric()).collect());
    let names = names.map(|name: String| json!({ "name": name }));
    let counts = skipping(&db, "names", None, names.into()).unwrap();
    assert_eq!((counts.written, counts.skipped), (2, 2));

    for (code, skipped) in
        [("U0042", Some(1)), ("45000", Some(1)), ("P0002", Some(1)), ("53100", None)]
    {
        let raise = format!("IF new.id = 2 THEN RAISE 'no' USING ERRCODE = '{code}'; END IF");
        server.run(&format!("TRUNCATE rows; {}", trigger("veto", "INSERT", &raise)));
        let counts = skipping(&db, "rows", None, items(1..=4));
        assert_eq!(counts.ok().map(|counts| counts.skipped), skipped, "{code}");
    }
}

#[chunk(size = 10)]
fn load(db: &Database) -> Result<Counts> {
    rows(1..=50).write(db.insert("rows"))
}

#[job]
fn loading(#[param(from = &unused())] db: &Database) -> Result<Counts> {
    load(db)
}

#[test]
fn a_server_that_has_turned_read_only_is_left_for_a_new_connection() {
    // The first session to get this far stays read-only for good, as a demoted primary does.
    let demote = "IF new.id = 20 AND nextval('failovers') = 1 THEN \
        SET default_transaction_read_only = on; END IF";
    let (_server, db) = server_with(&format!(
        "{ROWS}; CREATE SEQUENCE failovers; {}",
        trigger("demote", "INSERT", demote)
    ));
    let trial = Harness::new::<loading>().run(|| loading(&db)).unwrap();
    assert_eq!(trial.returned.as_ref().map(|counts| counts.retries), Some(1), "{:?}", trial.error);
    assert_eq!(ids(&db), all(1..=50));
}

const METERS: &str = r#"CREATE SCHEMA "Plant"; CREATE TABLE "Plant".meters (
    "Number" INTEGER GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name TEXT UNIQUE)"#;

fn meters(meters: &[(i32, &str)]) -> Vec<Json> {
    meters.iter().map(|(number, name)| json!({ "number": number, "name": name })).collect()
}

#[test]
fn an_identity_column_takes_values_and_its_sequence_follows() {
    let (server, db) = server_with(METERS);
    let write = |key, items| skipping(&db, "Plant.meters", key, items);
    let next =
        || server.number(r#"INSERT INTO "Plant".meters DEFAULT VALUES RETURNING "Number"::int8"#);
    write(None, meters(&[(2, "roof"), (1, "hall"), (900, "hall")])).unwrap();
    assert_eq!(next(), 3);
    assert_eq!(tally(write(Some("number"), meters(&[(2, "attic"), (7, "yard")]))), [2, 0, 1, 1]);
    assert_eq!(next(), 8);
    write(None, meters(&[(5, "gate"), (-4, "pit")])).unwrap();
    assert_eq!(next(), 9);

    let counts = write(Some("name"), meters(&[(1, "hall"), (6, "yard"), (12, "shed")])).unwrap();
    assert_eq!((counts.skipped, tally(Ok(counts))), (1, [2, 0, 1, 1]));
    let bare = vec![json!({ "number": 12 }), json!({ "number": 13 })];
    assert_eq!((tally(write(Some("number"), bare)), next()), ([2, 0, 1, 1], 14));
}

#[test]
fn a_sequence_keeps_its_step_and_its_direction() {
    for (options, expected) in [("START 3 INCREMENT 10", 33), ("INCREMENT -4", -29)] {
        let (server, db) = server_with(&format!(
            "CREATE TABLE rows (id BIGINT GENERATED BY DEFAULT AS IDENTITY ({options}), cents BIGINT)"
        ));
        rows(-25..=25).write(db.insert("rows")).unwrap();
        assert_eq!(server.number("INSERT INTO rows DEFAULT VALUES RETURNING id"), expected);
    }
}

#[test]
fn a_role_that_cannot_move_the_sequence_is_told_what_to_ask_for() {
    let (server, _) = server_with(&format!(
        r#"{METERS}; CREATE TABLE rows (id SERIAL, cents BIGINT); CREATE ROLE clerk LOGIN;
        GRANT USAGE ON SCHEMA "Plant" TO clerk; GRANT INSERT ON "Plant".meters, rows TO clerk"#
    ));
    let db = connect(&server.url().replace("test@", "clerk@"));
    assert_eq!(rows(1..=3).write(db.insert("rows")).unwrap().written, 3);
    let write = || skipping(&db, "Plant.meters", None, meters(&[(4, "roof")]));
    let error = format!("{:#}", write().unwrap_err());
    server.run(&error.split_once("ask for: ").unwrap().1.replace("<this role>", "clerk"));
    assert_eq!(write().unwrap().written, 1);
}
