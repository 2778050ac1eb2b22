//! What happens between two commands, as the command line tells it.

use std::process::Command;

use batch_tests::program::*;
use rustix::process::Signal;

#[test]
fn new_content_under_the_same_name_is_refused_even_with_ok_if_completed() {
    let (demo, command) = (Program::demo(), format!("{CONVERT} --ok-if-completed"));
    demo.write("in.csv", payments(3, u64::MAX));
    demo.expect(0, &command);
    demo.expect(0, &command).says(&["already completed"]);
    demo.write("in.csv", payments(5, u64::MAX));
    demo.expect(6, &command).says(&["in.csv now has other content", "--again"]);
}

#[test]
fn a_resume_names_the_files_that_have_arrived_and_so_does_the_next_run() {
    let (fixture, command) = (Program::fixture(), "run private --input in-*.csv");
    fixture.write("in-1.csv", "a,1\n\"b,2\n");
    fixture.expect(1, command);
    fixture.edit("in-1.csv", "\"", "");
    fixture.write("in-2.csv", "c,3\n");
    fixture.expect(0, command).says(&["does not read", "in-2.csv"]);
    fixture.expect(6, command).says(&["has not read", "in-2.csv"]);
}

#[test]
fn another_executable_needs_force_which_a_parameter_of_that_name_does_not_hide() {
    let fixture = Program::fixture();
    let running = fixture.start("run calling --calls 40");
    fixture.wait_for(|run| run["steps"][0]["read"].as_u64() > Some(0));
    running.signal(Signal::TERM);
    assert_eq!(running.end().code, Some(3));

    let (original, other) = (fixture.command("").get_program().to_owned(), fixture.path("other"));
    // By another process, so that no child of ours can inherit the file while it is open for writing.
    expect(
        0,
        Command::new("sh")
            .args(["-c", r#"cp "$0" "$1" && echo >> "$1""#])
            .arg(original)
            .arg(&other),
    );
    let other =
        |code, arguments| expect(code, &mut fixture.prepare(Command::new(&other), arguments));
    other(6, "run calling --calls 40").says(&["in another build", "resume 1 --force"]);
    assert_eq!(
        other(0, "--json run --force calling --calls 40").json()["value"],
        serde_json::json!([40, false])
    );
}

#[cfg(feature = "sqlite")]
#[test]
fn a_thread_without_a_step_cannot_write_to_a_database() {
    let errors = Program::fixture().json("run spawning --file test.db")["value"].take();
    for (error, what) in [(&errors[0], "a database writer"), (&errors[1], "`once`")] {
        batch_tests::assert_mentions(error, &[what, "belongs to no step"]);
    }
}

#[test]
fn a_table_that_a_step_has_read_on_a_thread_of_its_own_must_not_change() {
    let (fixture, command) = (Program::fixture(), "run threaded --rates rates");
    fixture.write("rates", "2\n");
    fixture.write("amounts", "1\n1\nx\n");
    fixture.expect(1, command);
    fixture.edit("amounts", "x", "1");
    fixture.write("rates", "3\n");
    fixture.expect(6, command).says(&["rates has changed"]);
    fixture.write("rates", "2\n");
    assert_eq!(fixture.json(command)["value"], 6);
}
