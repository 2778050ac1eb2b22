//! Memory and the store's size, as the data grows.

use std::fs;
use std::process::Command;

use batch_tests::program::*;

/// With a cap on its heap and stacks, beyond which it aborts.
fn within(megabytes: u64, program: &Program, arguments: &str) -> Command {
    let mut shell = Command::new("/bin/sh");
    let script = format!("ulimit -d {}; exec \"$0\" \"$@\"", megabytes * 1000);
    shell.args(["-c", &script, &program.binary]);
    program.prepare(shell, arguments)
}

#[test]
fn rejects_do_not_wait_in_memory_for_a_checkpoint() {
    let program = Program::named("growing");
    let rows: String = (0..2000).map(|n| format!("{n},{}\n", "n/a ".repeat(10_000))).collect();
    program.write("in.csv", &rows);
    expect(0, &mut within(64, &program, "run gathering --input in.csv --threads 2"));
    assert!(expect(0, &mut within(64, &program, "rejects 1 --export")).stdout == rows);
}

#[test]
fn rejects_take_at_most_twice_their_text() {
    let (demo, rows) = (Program::demo(), payments(100_000, 1));
    demo.write("in.csv", &rows);
    expect(0, &mut within(64, &demo, &format!("{CONVERT} --skip-limit 100000 --threads 2")));
    let stored = fs::metadata(demo.path("store.redb")).unwrap().len();
    assert!(stored <= 2 * rows.len() as u64, "{stored} bytes for {}", rows.len());
    assert!(demo.expect(0, "rejects 1 --export").stdout == rows);
}

#[test]
fn a_value_or_state_beyond_the_limit_is_refused() {
    let program = Program::named("growing");
    expect(1, &mut within(1000, &program, "run value --megabytes 400")).says(&[
        "cannot store this",
        "limit of 100 MB",
        "write the data to a file",
    ]);
    expect(1, &mut within(1000, &program, "run state --megabytes 3000"))
        .says(&["the state of a stage", "limit of 100 MB"]);
}

#[test]
fn a_value_or_state_at_the_limit_fits_in_a_gigabyte() {
    let program = Program::named("growing");
    expect(0, &mut within(1000, &program, "run state --megabytes 99"));
    let ended = expect(0, &mut within(1000, &program, "--json run value --megabytes 99"));
    assert_eq!(ended.json()["value"], 99_000_000);
}

#[test]
fn a_value_of_many_small_parts_takes_no_memory_for_each() {
    let program = Program::named("growing");
    let ended = expect(0, &mut within(64, &program, "--json run numbers --count 3000000"));
    assert_eq!(ended.json()["steps"][0]["value"], "[a value of 3 MB]");
}
