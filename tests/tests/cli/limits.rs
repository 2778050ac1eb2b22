//! Running out of room. A file-size limit fails writes as a full disk does, and needs no root.

use std::process::Command;

use batch_tests::program::*;

pub fn under(limit: &str, program: &Program, arguments: &str) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", &format!("ulimit {limit}; exec \"$0\" \"$@\""), &program.binary]);
    program.prepare(shell, arguments)
}

fn limited(demo: &Program, kilobytes: u64, arguments: &str) -> Command {
    under(&format!("-f {}", kilobytes * 2), demo, arguments)
}

/// A limit on data counts what is allocated, and not the program or what malloc only reserves.
fn in_128_mb(program: &Program, arguments: &str) -> Command {
    under("-d 131072", program, &format!("{arguments} --threads 2"))
}

#[test]
fn no_room_for_the_output() {
    let demo = Program::demo();
    demo.write("in.csv", payments(100_000, u64::MAX));
    demo.expect(0, "run convert --input in.csv --output expected.csv");
    expect(1, &mut limited(&demo, 4000, CONVERT))
        .says(&["cannot write", "out.csv: File too large"]);
    assert!(!demo.path("out.csv").exists());
    demo.expect(0, CONVERT);
    assert!(demo.read("out.csv") == demo.read("expected.csv"));
}

#[test]
fn no_room_for_the_store() {
    let (demo, convert) = (Program::demo(), format!("{CONVERT} --skip-limit 100000"));
    demo.write("in.csv", payments(100_000, 1));
    expect(1, &mut limited(&demo, 1, &convert)).says(&["cannot use the store", "File too large"]);
    assert_eq!(demo.names(), ["in.csv"]);
    expect(1, &mut limited(&demo, 1200, &convert)).says(&[
        "cannot use the store",
        "File too large",
        "repeat the command",
    ]);
    assert_eq!(demo.json(&convert)["steps"][0]["skipped"], 100_000);
    assert_eq!(demo.expect(0, "rejects 1 --export").stdout, demo.read("in.csv"));
}

#[test]
fn a_row_of_millions_of_fields_is_a_bad_record() {
    let (demo, commas) = (Program::demo(), ",".repeat(15_000_000));
    demo.write("in.csv", format!("{HEADER}\n1{commas}\n"));
    expect(1, &mut in_128_mb(&demo, CONVERT)).says(&["line 2", "more than 100000 fields"]);

    for (width, cause) in [(900_000, "more than 100000 fields"), (15_000_000, "no row names")] {
        let demo = Program::demo();
        demo.write("in.csv", format!("{HEADER}{}\n", &commas[..width]).repeat(3));
        expect(1, &mut in_128_mb(&demo, CONVERT)).says(&["header", cause]);
    }
}

#[test]
fn wide_rows_run_in_little_memory() {
    let (demo, payer) = (Program::demo(), "a".repeat(4_000_000));
    let rows = (0..40).map(|id| format!("{id},5,EUR,today,{payer},Globex,settled\n"));
    demo.write("in.csv", format!("{HEADER}\n{}", rows.collect::<String>()));
    expect(0, &mut in_128_mb(&demo, CONVERT));
    assert_eq!(demo.read("out.csv").lines().count(), 41);
}

#[test]
fn one_item_may_become_more_than_memory_holds() {
    let fixture = Program::fixture();
    expect(0, &mut in_128_mb(&fixture, "run expand --items 5000000")).says(&["5,000,000"]);
    expect(0, &mut in_128_mb(&fixture, "run expand --items 150000 --width 999"));
    assert_eq!(fixture.path("out.txt").metadata().unwrap().len(), 150_000_000);
}

#[cfg(all(feature = "postgres", feature = "sqlite"))]
#[test]
fn queries_and_joins_whose_rows_turn_wide_run_in_little_memory() {
    use batch_core::prelude::*;

    let server = batch_tests::postgres::Server::default();
    let fixture = Program::fixture().with("FIXTURE_URL", server.url());
    let (postgres, sqlite) = (
        Database::postgres(&Secret::new(server.url())).unwrap(),
        Database::sqlite(fixture.path("wide.db")).unwrap(),
    );
    for (db, text, flag) in
        [(postgres, "repeat('0', width * 2)", ""), (sqlite, "hex(zeroblob(width))", "--sqlite")]
    {
        let fill = format!(
            "CREATE TABLE wide AS WITH RECURSIVE n (id, width) AS (SELECT 1, 1 UNION ALL \
             SELECT id + 1, CASE WHEN id < 200 THEN 1 ELSE 2000000 END FROM n WHERE id < 235) \
             SELECT id, {text} AS text FROM n"
        );
        db.once(|tx| tx.execute(&fill, ())).unwrap();
        db.once(|tx| tx.execute("CREATE INDEX by_id ON wide (id)", ())).unwrap();
        expect(0, &mut in_128_mb(&fixture, &format!("run reconcile {flag}")));
        assert_eq!(fixture.read("same.csv"), "true\n".repeat(235));
    }
}
