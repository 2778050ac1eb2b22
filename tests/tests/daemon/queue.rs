use std::collections::HashSet;
use std::thread;
use std::time::Duration;

use batch_tests::daemon::Daemon;
use batch_tests::program::{Program, expect, payments};
use batch_tests::{assert_mentions, eventually};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{list, time};

fn states(program: &Program) -> Vec<(String, Value)> {
    let state =
        |request: Value| (request["state"].as_str().unwrap().into(), request["exit_code"].clone());
    list(program, "requests").into_iter().map(state).collect()
}

#[test]
fn requests_wait_for_a_daemon_and_mean_what_run_means() {
    let demo = Program::demo();
    demo.write("in.csv", payments(10, u64::MAX));
    demo.write("bad.csv", payments(10, 4));
    demo.expect(2, "submit convert --input in.csv").says(&["--output"]);
    demo.expect(2, "submit daily --day someday").says(&["invalid value", "--day"]);
    for flags in ["", "", "--ok-if-completed", "--again"] {
        demo.expect(0, &format!("submit convert --input in.csv --output out.csv {flags}"))
            .says(&["queued request"]);
    }
    for flags in ["", "--skip-limit 2"] {
        demo.expect(0, &format!("submit convert --input bad.csv --output good.csv {flags}"));
    }
    demo.expect(0, "submit hello");
    demo.expect(0, "cancel 7");
    demo.expect(0, "submit STOP");

    // Paths mean what they meant where they were submitted.
    expect(0, demo.command("serve --listen 127.0.0.1:0").current_dir("/"))
        .says(&["console: http://127.0.0.1:", "token: "]);
    let expected = [
        ("COMPLETED", 0),
        ("REFUSED", 5),
        ("COMPLETED", 0),
        ("COMPLETED", 0),
        ("FAILED", 1),
        ("COMPLETED", 0),
    ];
    let mut expected: Vec<_> =
        expected.iter().map(|&(state, code)| (state.into(), code.into())).collect();
    expected.extend([("CANCELLED".into(), Value::Null), ("COMPLETED".into(), 0.into())]);
    assert_eq!(states(&demo), expected);
    assert_eq!(
        (list(&demo, "status").len(), demo.read("good.csv").matches("Globex").count()),
        (3, 8)
    );
    demo.expect(0, "requests").says(&["REFUSED", "already completed", "bad.csv, line"]);
    demo.expect(6, "cancel 1").says(&["has ended"]);
    demo.expect(0, "purge --keep 1");
    assert_eq!(states(&demo).len(), 3);
}

#[test]
fn what_a_daemon_cannot_start_ends_with_a_reason() {
    let (demo, fixture) = (Program::demo(), Program::fixture());
    let store = format!("--store {}", fixture.path("store.redb").display());
    demo.expect(0, &format!("submit hello {store}"));
    let _daemon = Daemon::start(&fixture, "");
    fixture.expect(2, "submit leaky --how value --wait").says(&["REFUSED", "FIXTURE_URL"]);
    let unknown = eventually(|| list(&fixture, "requests")[0]["reason"].as_str().map(String::from));
    assert_mentions(unknown, &["there is no job \"hello\"", "nap"]);
    fixture.expect(0, "submit --wait nap --millis 0").says(&["COMPLETED"]);
}

/// The most runs that were at work at once.
fn overlap(runs: &[Value]) -> usize {
    let span = |run: &Value| time(&run["started"])..time(&run["ended"]);
    let at_start_of =
        |run| runs.iter().filter(|other| span(other).contains(&span(run).start)).count();
    runs.iter().map(at_start_of).max().unwrap()
}

#[test]
fn limits_hold_overall_and_for_a_job_over_all_daemons() {
    for (flags, daemons, most) in [("--concurrency 3", 1, 3), ("--job-limit nap=2", 2, 2)] {
        let fixture = Program::fixture();
        for tag in 0..7 {
            fixture.expect(0, &format!("submit nap --millis 400 --tag {tag}"));
        }
        let _daemons: Vec<_> = (0..daemons).map(|_| Daemon::start(&fixture, flags)).collect();
        eventually(|| states(&fixture).iter().all(|(state, _)| state == "COMPLETED").then_some(()));
        assert_eq!(overlap(&list(&fixture, "status")), most);
    }
    Program::fixture().expect(2, "serve --listen 127.0.0.1:0 --job-limit nip=1").says(&["no job"]);
}

#[test]
fn stop_lets_runs_finish_and_sigterm_stops_them() {
    let fixture = Program::fixture();
    let daemon = Daemon::start(&fixture, "");
    fixture.expect(0, "submit waiting --polite");
    fixture.wait_for(|run| !run["steps"][0]["progress"].is_null());
    daemon.process.signal(Signal::TERM);
    assert_eq!(daemon.process.end().code, Some(0));
    assert_eq!(
        (&fixture.json("show 1")["status"], &*states(&fixture)[0].0),
        (&"STOPPED".into(), "RUNNING")
    );

    let daemon = Daemon::start(&fixture, "");
    for command in ["nap --millis 1500", "STOP", "nap --millis 1 --tag late"] {
        fixture.expect(0, &format!("submit {command}"));
    }
    assert_eq!(daemon.process.end().code, Some(0));
    let ended = |code: u8| ("COMPLETED".into(), code.into());
    assert_eq!(states(&fixture), [ended(200), ended(0), ended(0), ("QUEUED".into(), Value::Null)]);
}

#[test]
fn a_stop_outlives_the_daemon_that_was_asked() {
    let fixture = Program::fixture();
    let daemon = Daemon::start(&fixture, "");
    fixture.expect(0, "submit waiting");
    fixture.wait_for(|run| !run["steps"][0]["progress"].is_null());
    fixture.expect(0, "stop 1");
    drop(daemon);
    fixture.expect(0, "submit STOP");
    fixture.expect(0, "serve --listen 127.0.0.1:0");
    assert_eq!(states(&fixture)[0], ("STOPPED".into(), 3.into()));
}

#[test]
fn a_job_that_kills_its_daemon_is_given_up_and_its_neighbour_is_not() {
    let fixture = Program::fixture();
    for command in ["lethal", "nap --millis 1500", "STOP"] {
        fixture.expect(0, &format!("submit {command}"));
    }
    for code in [99, 99, 99, 99, 99, 0] {
        fixture.expect(code, "serve --listen 127.0.0.1:0");
    }
    let requests = list(&fixture, "requests");
    assert_mentions(&requests[0]["reason"], &["died 5 times", "resume"]);
    assert_eq!(
        (&requests[0]["state"], &requests[1]["state"]),
        (&"FAILED".into(), &"COMPLETED".into())
    );
}

#[test]
fn two_daemons_that_are_killed_at_seeded_moments_run_each_request_once() {
    let (fixture, mut rng) = (Program::fixture(), fastrand::Rng::with_seed(7));
    let mut daemons = [(); 2].map(|()| Daemon::start(&fixture, ""));
    let (mut submitted, mut kills) = (0, 0);
    while submitted < 200 {
        for _ in 0..10 {
            // Each is a new instance, so nothing but the queue keeps it from being run twice.
            let params = json!({ "millis": rng.u8(..3) * 40, "tag": rng.u8(..10) });
            daemons[0].post(
                "/api/requests",
                &json!({ "job": "nap", "params": params, "options": { "again": rng.bool() } }),
            );
            submitted += 1;
        }
        thread::sleep(Duration::from_millis(rng.u64(..150)));
        let victim = &mut daemons[rng.usize(..2)];
        victim.process.signal(Signal::KILL);
        *victim = Daemon::start(&fixture, "");
        kills += 1;
    }
    eventually(|| states(&fixture).iter().all(|(_, code)| !code.is_null()).then_some(()));
    let (requests, runs) = (list(&fixture, "requests"), list(&fixture, "status"));
    let linked: HashSet<_> =
        requests.iter().map(|request| request["run"].as_u64().unwrap()).collect();
    assert_eq!((requests.len(), runs.len(), linked.len()), (200, 200, 200));
    assert!(
        requests.iter().all(|request| request["state"] == "COMPLETED"),
        "{}",
        fixture.read("log")
    );
    let resumed = runs.iter().filter(|run| run["executions"].as_array().unwrap().len() > 1).count();
    assert!(resumed > 0);
    println!("{kills} kills, {resumed} runs resumed");
}

#[test]
fn a_shutdown_gives_a_pipeline_that_needs_this_build_time_to_finish() {
    for (flags, calls, status) in
        [("--grace 10m", 40, "COMPLETED"), ("--grace 0s", 9000, "STOPPED")]
    {
        let fixture = Program::fixture();
        let daemon = Daemon::start(&fixture, flags);
        fixture.expect(0, &format!("submit calling --calls {calls}"));
        fixture.wait_for(|run| run["steps"][0]["read"].as_u64() > Some(0));
        daemon.process.signal(Signal::TERM);
        assert_eq!(daemon.process.end().code, Some(0));
        let run = fixture.json("show 1");
        assert_eq!([&run["status"], &run["steps"][0]["status"]], ["STOPPED", status]);
        assert!(run["steps"][1].is_null());
    }
}
