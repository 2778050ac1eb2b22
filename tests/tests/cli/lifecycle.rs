//! Signals, stops and ownership, across processes.

use rustix::process::Signal;

use batch_tests::program::*;

fn waiting(fixture: &Program, arguments: &str) -> Running {
    let running = fixture.start(arguments);
    fixture.wait_for(|run| run["steps"][0]["progress"]["done"] == 1);
    running
}

#[test]
fn a_live_or_paused_run_is_refused_and_a_dead_one_resumes_from_its_id() {
    let fixture = Program::fixture();
    let running = waiting(&fixture, "run waiting");
    fixture.expect(4, "run waiting").says(&["run 1 is running", "`fixture stop 1`"]);
    running.signal(Signal::STOP);
    fixture.expect(4, "resume 1");
    drop(running);
    fixture.expect(0, "status").says(&["CRASHED"]);
    fixture.expect(200, "resume 1").says(&["COMPLETED (LATE)"]);
}

#[test]
fn a_signal_stops_and_the_same_command_goes_on() {
    for (signal, name) in [(Signal::TERM, "SIGTERM"), (Signal::INT, "SIGINT")] {
        let fixture = Program::fixture();
        let running = waiting(&fixture, "run waiting --polite");
        running.signal(signal);
        assert_eq!(running.end().says(&[&format!("stopped: received {name}")]).code, Some(3));
        fixture.expect(200, "run waiting --polite").says(&["which was STOPPED"]);
    }
}

#[test]
fn a_second_signal_exits_at_once() {
    let fixture = Program::fixture();
    let running = waiting(&fixture, "run waiting");
    running.signal(Signal::INT);
    running.signal(Signal::TERM);
    assert!(matches!(running.end().code, Some(130 | 143)));
    assert_eq!(fixture.json("show 1")["status"], "CRASHED");
}

#[test]
fn an_operators_stop_holds_the_run() {
    let fixture = Program::fixture();
    let running = waiting(&fixture, "run waiting --polite");
    fixture.expect(0, "stop 1");
    assert_eq!(running.end().code, Some(3));
    fixture.expect(6, "run waiting --polite").says(&["`fixture resume 1`"]);
    fixture.expect(200, "resume 1");
}

#[test]
fn a_stop_holds_a_run_that_dies_before_it_can_stop() {
    let fixture = Program::fixture();
    let running = waiting(&fixture, "run waiting");
    fixture.expect(0, "stop 1");
    drop(running);
    fixture.expect(6, "run waiting").says(&["its process died", "`fixture resume 1`"]);
    fixture.expect(200, "resume 1");
}
