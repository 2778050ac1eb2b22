use batch_core::prelude::*;
use batch_tests::assert_mentions;
use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time, date, time};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;

use crate::*;

on_each_database!(
    every_type_comes_back_as_it_was,
    a_mismatch_names_the_column_and_both_types,
    untyped_rows_are_copied_as_they_are,
    a_number_in_a_document_keeps_its_digits,
    an_optional_field_needs_a_column_or_a_default,
    null_and_empty_text_stay_apart_through_csv,
    fields_that_serde_hides_lose_nothing,
);

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Mood {
    Calm,
    Cross,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
struct Everything {
    id: i16,
    int: Option<i32>,
    big: Option<i64>,
    single: Option<f32>,
    double: Option<f64>,
    exact: Option<Decimal>,
    text: Option<String>,
    flag: Option<bool>,
    bytes: Option<Vec<u8>>,
    day: Option<Date>,
    clock: Option<Time>,
    local: Option<DateTime>,
    moment: Option<Timestamp>,
    uuid: Option<Uuid>,
    document: Option<serde_json::Value>,
    nested: Option<Row>,
    tags: Option<Vec<Option<String>>>,
    mood: Option<Mood>,
}

fn every_type_comes_back_as_it_was(db: &Database) {
    let is_postgres =
        db.once(|tx| tx.execute("CREATE TYPE mood AS ENUM ('calm', 'cross')", ())).is_ok();
    let (exact, tags) = if is_postgres { ("NUMERIC", "TEXT[]") } else { ("TEXT", "TEXT") };
    run(
        db,
        &format!(
            "CREATE TABLE things (id SMALLINT PRIMARY KEY, int INT, big BIGINT, single REAL, \
             double FLOAT8, exact {exact}, text VARCHAR(9), flag BOOLEAN, bytes BYTEA, day DATE, \
             clock TIME, local TIMESTAMP, moment TIMESTAMPTZ, uuid UUID, document JSONB, \
             nested JSON, tags {tags}, mood mood)"
        ),
    );
    let full = Everything {
        id: 1,
        int: Some(i32::MIN),
        big: Some(i64::MAX),
        single: Some(0.1),
        double: Some(-1.5e300),
        exact: Some("-123456789012345678.0012345600".parse().unwrap()),
        text: Some(" 東\n'\\ ".into()),
        flag: Some(true),
        bytes: Some(vec![0, 255, 39]),
        day: Some(date(1999, 12, 31)),
        clock: Some(time(23, 59, 59, 999_999_000)),
        local: Some(date(1969, 7, 20).at(20, 17, 0, 1000)),
        moment: Some("2027-01-02T03:04:05.678Z".parse().unwrap()),
        uuid: Some(Uuid::from_u128(u128::MAX / 7)),
        document: Some(json!({ "a": [1, "two", null] })),
        nested: Some(Row { id: 1, cents: 2 }),
        tags: Some(vec![Some("a,\"b".into()), None]),
        mood: Some(Mood::Cross),
    };
    let hollow = Everything {
        id: 2,
        text: Some(String::new()),
        bytes: Some(Vec::new()),
        document: Some(json!("null")),
        tags: Some(Vec::new()),
        ..full.clone()
    };
    let things = vec![full, hollow, serde_json::from_value(json!({ "id": 3 })).unwrap()];
    let stored = || {
        let found: Vec<Everything> = db.query("SELECT * FROM things ORDER BY id", ()).unwrap();
        run(db, "DELETE FROM things");
        found
    };
    things.clone().write(db.insert("things")).unwrap();
    assert_eq!(stored(), things);
    things.clone().write(db.upsert("things", ["id"])).unwrap();
    assert_eq!(stored(), things);
    let values: Vec<_> = (1..=18).map(|number| format!("${number}")).collect();
    let sql = format!("INSERT INTO things VALUES ({})", values.join(", "));
    things
        .clone()
        .write(db.each(|tx, thing: &Everything| tx.execute(&sql, thing).map(drop)))
        .unwrap();
    assert_eq!(stored(), things);
}

fn untyped_rows_are_copied_as_they_are(db: &Database) {
    let columns = "(id BIGINT, text TEXT, document JSON, ratio FLOAT8)";
    run(db, &format!("CREATE TABLE a {columns}; CREATE TABLE b {columns}"));
    run(
        db,
        r#"INSERT INTO a VALUES (1, '1.10', '"x"', 0.5), (2, 'null', '[1]', NULL), (3, NULL, NULL, 1)"#,
    );
    db.read("SELECT * FROM a", ())
        .by_key::<serde_json::Value>(["id"])
        .write(db.insert("b"))
        .unwrap();
    let table = |name| {
        let sql = format!("SELECT text, CAST(document AS TEXT), ratio FROM {name} ORDER BY id");
        db.query::<(Option<String>, Option<String>, Option<f64>)>(&sql, ()).unwrap()
    };
    assert_eq!(table("a"), table("b"));
    let rounded = vec![json!({ "ratio": (1i64 << 53) + 1 })].write(db.insert("b")).unwrap_err();
    assert_mentions(rounded, &["`ratio`", "digits"]);
}

fn a_number_in_a_document_keeps_its_digits(db: &Database) {
    run(db, "CREATE TABLE a (fees JSON); INSERT INTO a VALUES ('[12345678901234567.89]')");
    let fees = db.query::<Vec<Decimal>>("SELECT fees FROM a", ()).unwrap();
    assert_eq!(fees, [[Decimal::new(1_234_567_890_123_456_789, 2)]]);
    let untyped = db.query::<serde_json::Value>("SELECT fees, 1 AS id FROM a", ());
    assert_mentions(untyped.unwrap_err(), &["`fees`", "would round"]);
}

fn an_optional_field_needs_a_column_or_a_default(db: &Database) {
    #[derive(Debug, Deserialize, PartialEq)]
    struct Price {
        #[serde(default)]
        seen: bool,
        #[serde(alias = "code", alias = "number")]
        id: i64,
        #[serde(default)]
        note: Option<String>,
        #[serde(alias = "rebate")]
        discount: Option<i64>,
    }
    let read = |columns| db.query::<Price>(&format!("SELECT {columns}"), ());
    for columns in ["5 AS discount, 1 AS id, 2 AS other", "1 AS code, 5 AS rebate"] {
        let price = Price { seen: false, id: 1, note: None, discount: Some(5) };
        assert_eq!(read(columns).unwrap(), [price]);
    }
    for columns in ["1 AS id, 5 AS discount_pct", "1 AS id"] {
        assert_mentions(
            read(columns).unwrap_err(),
            &["no column for the field `discount`", "default"],
        );
    }
    let reader = || db.read("SELECT 1 AS id", ()).by_key::<Price>(["id"]);
    assert_mentions(reader().write(&mut Vec::new()).unwrap_err(), &[".optional([\"discount\"])"]);
    assert_eq!(reader().optional(["discount"]).write(&mut Vec::new()).unwrap().written, 1);
}

fn fields_that_serde_hides_lose_nothing(db: &Database) {
    #[derive(Debug, Deserialize, PartialEq)]
    struct Flat {
        #[serde(flatten)]
        terms: Terms,
    }
    #[derive(Debug, Deserialize, PartialEq)]
    #[serde(tag = "kind")]
    enum Terms {
        Due { day: Date, discount: Option<i64> },
    }
    let query = |rest: &str| db.query::<Flat>(&format!("SELECT 'Due' AS kind, {rest}"), ());
    let rows = query("'2027-01-02' AS day, 5 AS \"Discount\"").unwrap();
    assert_eq!(rows[0].terms, Terms::Due { day: date(2027, 1, 2), discount: Some(5) });
    let renamed = query("'2027-01-02' AS day, 5 AS discount_pct");
    assert_mentions(renamed.unwrap_err(), &["no column for the field `discount`"]);
    let cut = query("'2027-01-02T10:00' AS day, 5 AS discount");
    assert_mentions(cut.unwrap_err(), &["field `day`", "without a time of day"]);

    run(db, "CREATE TABLE documents (terms JSON)");
    for (terms, problem) in [
        (json!({"kind": "Due", "day": "2027-01-02T10:00"}), "without a time of day"),
        (json!({"kind": "Due", "day": "2027-01-02", "Discount": 5}), "field `discount`"),
    ] {
        run(db, "DELETE FROM documents");
        vec![(terms,)].write(db.insert("documents")).unwrap();
        let error = db.query::<Terms>("SELECT terms FROM documents", ()).unwrap_err();
        assert_mentions(error, &[problem]);
    }
}

fn null_and_empty_text_stay_apart_through_csv(db: &Database) {
    type Note = (i64, Option<String>);
    run(db, "CREATE TABLE a (id BIGINT, note TEXT); CREATE TABLE b (id BIGINT, note TEXT)");
    run(db, "INSERT INTO a VALUES (1, ''), (2, NULL)");
    let folder = batch_tests::Folder::default();
    let path = folder.path("notes.csv");
    db.read("SELECT * FROM a", ()).by_key::<Note>(["id"]).write(Csv::create(&path)).unwrap();
    Csv::read::<Note>(&path).write(db.insert("b")).unwrap();
    let copied = db.query::<Note>("SELECT * FROM b ORDER BY id", ()).unwrap();
    assert_eq!(copied, [(1, Some(String::new())), (2, None)]);
}

fn a_mismatch_names_the_column_and_both_types(db: &Database) {
    let lower = |error: batch_core::Error| format!("{error:#}").to_lowercase();
    create_rows(db);
    let written = vec![(1, date(2027, 1, 2))].write(db.insert("rows")).unwrap_err();
    assert_mentions(lower(written), &["`cents`", "`date`", "int", "a whole number", "2027-01-02"]);
    let read = db.query::<Row>("SELECT 1 AS id, 'many' AS cents", ()).unwrap_err();
    assert_mentions(lower(read), &["`cents`", "text", "`i64`", "many"]);
    let narrow = db.query::<u8>("SELECT 300 AS n", ()).unwrap_err();
    assert_mentions(narrow, &["`n`", "`u8`", "from 0 to 255"]);
    let missing = db.query::<Row>("SELECT 1 AS id, 2 AS euros", ()).unwrap_err();
    assert_mentions(missing, &["no column for the field `cents`; it has id, euros"]);
    assert_mentions(db.query::<i64>("SELECT 1 AS a, 2 AS b", ()).unwrap_err(), &["takes 1 column"]);
}

#[cfg(feature = "postgres")]
#[test]
fn a_partitioned_table_reports_its_updates() {
    let server = batch_tests::postgres::Server::default();
    let db = connect(&server.url());
    run(
        &db,
        "CREATE TABLE rows (id BIGINT PRIMARY KEY, cents BIGINT) PARTITION BY RANGE (id); CREATE TABLE part PARTITION OF rows DEFAULT",
    );
    rows(1..=5).write(db.insert("rows")).unwrap();
    assert_eq!(rows(3..=9).write(db.upsert("rows", ["id"])).unwrap().counter("updated"), 3);
}

#[cfg(feature = "postgres")]
#[test]
fn numerics_and_times_mean_to_the_server_what_they_mean_here() {
    let server = batch_tests::postgres::Server::default();
    let db = connect(&server.url());
    run(
        &db,
        "CREATE TABLE numbers (text TEXT, exact NUMERIC); CREATE TABLE money (n NUMERIC(6, 2))",
    );
    let mut rng = fastrand::Rng::with_seed(1);
    let mut digits = |most| {
        (0..rng.usize(..most)).map(|_| ['0', '0', '7', '1'][rng.usize(..4)]).collect::<String>()
    };
    let number = |n: usize| format!("{}0{}.{}0", ["", "-"][n % 2], digits(40), digits(40));
    let numbers: Vec<String> = (0..2000).map(number).collect();
    numbers.map(|text| (text.clone(), text)).write(db.insert("numbers")).unwrap();
    let sql = "SELECT exact, text::numeric::text, exact::text FROM numbers";
    for (decoded, expected, stored) in db.query::<(String, String, String)>(sql, ()).unwrap() {
        assert_eq!((&decoded, &stored), (&expected, &expected));
    }
    let rounded = vec![Decimal::new(1005, 3)].write(db.insert("money")).unwrap_err();
    assert_mentions(rounded, &["`Decimal`", "at most 2 decimals"]);
    assert_mentions(
        vec![10_000].write(db.insert("money")).unwrap_err(),
        &["item 1", "`n`", "overflow"],
    );
    let long = db.query::<Decimal>("SELECT 1 / 3::numeric(40, 30)", ()).unwrap_err();
    assert_mentions(long, &["at most 28 digits"]);
    assert_eq!(
        db.query::<Decimal>("SELECT 2.5::numeric(40, 30)", ()).unwrap(),
        [Decimal::new(25, 1)]
    );

    let same = "SELECT $1 = date '1999-12-31' AND $2 = timestamptz '2027-01-02 12:00+09' \
                AND $3 = timestamp '1969-07-20 20:17:00.000001' AND $4 = interval '36h' AND 2 = ANY($5)";
    let values = (
        "1999/12/31",
        "2027-01-02T03:00:00Z",
        "1969-07-20T20:17:00.000001",
        "36 hours",
        vec![1, 2],
    );
    assert_eq!(db.query::<bool>(same, values).unwrap(), [true]);
    let long = "SELECT ($1::numeric[])[1]::text";
    assert_eq!(
        db.query::<String>(long, "[0.100000000000000001]").unwrap(),
        ["0.100000000000000001"]
    );
    let offset = db.query::<String>("SELECT $1::timestamp", "2027-01-02T12:00+09:00").unwrap_err();
    assert_mentions(offset, &["no offset"]);
    assert_mentions(db.query::<String>("SELECT interval '1h'", ()).unwrap_err(), &["::text"]);
}

#[cfg(feature = "postgres")]
#[test]
fn times_beyond_rusts_are_copied_and_paged_as_text() {
    let server = batch_tests::postgres::Server::default();
    server.run(
        "CREATE TABLE a AS SELECT t::timestamptz AS at, t::timestamp AS local, t::date AS day, \
         time '24:00' AS clock, ARRAY[t::timestamptz] AS list, 'NaN'::float8 AS ratio, \
         '{Infinity}'::float8[] AS ratios FROM unnest(ARRAY['-infinity', '0044-03-15 12:00Z BC', \
         '1969-12-31 23:59:59.5Z', '9999-12-31 00:00Z', '9999-12-31 23:59:59.999999-05', \
         '10400-02-29 01:02Z', '294276-12-31 23:59:59Z', 'infinity']) AS t; CREATE TABLE b (LIKE a)",
    );
    let db = connect(&server.url());
    let reader = db.read("SELECT * FROM a", ()).by_key::<serde_json::Value>(["at"]);
    assert_eq!(reader.page_size(1).write(db.insert("b")).unwrap().written, 8);
    assert_eq!(server.number("SELECT count(*) FROM (TABLE a EXCEPT TABLE b) AS lost"), 0);

    let late = "SELECT at FROM a WHERE at >= $1 ORDER BY at";
    assert_eq!(
        db.query::<String>(late, "9999-12-31T09:00:00+09:00").unwrap(),
        [
            "9999-12-31T00:00:00Z",
            "10000-01-01T04:59:59.999999Z",
            "10400-02-29T01:02:00Z",
            "294276-12-31T23:59:59Z",
            "infinity"
        ]
    );
    for from in ["9999-12-31T00:00Z", "infinity"] {
        let error = db.query::<Option<Timestamp>>(late, from).unwrap_err();
        assert_mentions(error, &["`at`", "`Option<Timestamp>`", "`String`"]);
    }
}

#[cfg(feature = "postgres")]
#[test]
fn a_columns_precision_never_rounds_a_value_up() {
    let server = batch_tests::postgres::Server::default();
    server.run(
        "CREATE DOMAIN cash AS numeric(6, 2); CREATE TABLE fees (list cash[]); \
         CREATE TABLE t (a timestamp(0), b timestamptz(1), c time(0))",
    );
    let db = connect(&server.url());
    let late = ("1999-12-31T23:59:59.7", "2027-12-31T23:59:59.97Z", "23:59:59.7");
    vec![late].write(db.insert("t")).unwrap();
    let stored: (String, String, String) = db.query("TABLE t", ()).unwrap().remove(0);
    assert_eq!(
        <[_; 3]>::from(stored),
        ["1999-12-31T23:59:59", "2027-12-31T23:59:59.9Z", "23:59:59"]
    );

    vec![(vec![Decimal::new(101, 2)],)].write(db.insert("fees")).unwrap();
    let rounded = vec![(vec![Decimal::new(1005, 3)],)].write(db.insert("fees"));
    assert_mentions(rounded.unwrap_err(), &["at most 2 decimals"]);
}

#[test]
fn a_list_is_one_parameter() {
    let folder = batch_tests::Folder::default();
    let db = Database::sqlite(folder.path("test.db")).unwrap();
    let (sum, ids) = ("SELECT sum(value) FROM json_each($1)", vec![1, 2, 4]);
    assert_eq!(db.query::<i64>(sum, &ids).unwrap(), [7]);
    assert_eq!(db.query::<i64>(sum, &ids[1..]).unwrap(), [6]);
    assert_eq!(db.query::<i64>(sum, std::collections::BTreeSet::from([8])).unwrap(), [8]);
    assert_eq!(db.query::<i64>("SELECT length($1) + $2", (vec![0u8; 3], 1)).unwrap(), [4]);
}
