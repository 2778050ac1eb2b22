//! `BATCH_KILLS` sets how many times the binary is killed.

use std::io::Write;
use std::process::Stdio;
use std::time::Instant;
use std::{fs, thread};

use batch_tests::effort;
use rustix::process::Signal;

use batch_tests::program::*;

#[test]
fn kills_at_seeded_moments_leave_what_an_undisturbed_run_leaves() {
    let demo = Program::demo();
    demo.write("in.csv", payments(if cfg!(debug_assertions) { 150_000 } else { 2_000_000 }, 997));
    let command = format!("{CONVERT} --skip-limit 9999");
    let result = |id: u64| {
        let step = demo.json(&format!("show {id}"))["steps"][0].take();
        let counts = ["read", "written", "skipped"].map(|name| step[name].clone());
        (
            fs::read(demo.path("out.csv")).unwrap(),
            demo.expect(0, &format!("rejects {id}")).stdout,
            counts,
        )
    };
    let began = Instant::now();
    demo.expect(0, &command);
    let (undisturbed, expected) = (began.elapsed(), result(1));

    let (mut rng, mut kills, mut resumed_midway, mut runs) =
        (fastrand::Rng::with_seed(2027), 0, 0, 1);
    while kills < effort("BATCH_KILLS", 30) {
        demo.write("out.csv", "yesterday");
        loop {
            let newest = demo.json("status")[0].take();
            let started = newest["id"] != runs;
            if started && newest["status"] == "COMPLETED" {
                break;
            }
            resumed_midway += u64::from(started && newest["steps"][0]["read"].as_u64() > Some(0));
            let flags = format!(
                "--chunk-size {} --threads {}",
                [1, 10, 100, 1000][rng.usize(..4)],
                rng.u8(1..4)
            );
            let running =
                demo.start(&format!("{command} {flags} {}", if started { "" } else { "--again" }));
            thread::sleep(undisturbed.mul_f64(rng.f64() * 0.6));
            running.signal(if rng.u8(..4) == 0 { Signal::TERM } else { Signal::KILL });
            let ended = running.end();
            assert!(matches!(ended.code, None | Some(0 | 3)), "{}", ended.stderr);
            kills += u64::from(ended.code != Some(0));
            let output = fs::read(demo.path("out.csv")).unwrap();
            assert!(
                output == b"yesterday" || output == expected.0,
                "half a file after kill {kills}"
            );
        }
        runs += 1;
        assert!(result(runs) == expected, "run {runs} differs");
        assert!(demo.names().iter().all(|name| !name.starts_with('.')), "{:?}", demo.names());
    }
    assert!(resumed_midway > 0);
    println!("{kills} kills in {} runs; {resumed_midway} restarts began at a checkpoint", runs - 1);
}

#[test]
fn status_shows_live_counts_and_then_the_crash() {
    let (demo, input) = (Program::demo(), payments(60_000, u64::MAX));
    let command = "run convert --input /dev/stdin --output out.csv";
    let feed = |bytes: &[u8]| {
        let mut child = demo.command(command).stdin(Stdio::piped()).spawn().unwrap();
        let mut pipe = child.stdin.take().unwrap();
        pipe.write_all(bytes).unwrap();
        (Running::from(child), pipe)
    };
    let (running, _open_pipe) = feed(&input.as_bytes()[..input.len() / 2]);
    let live = demo.wait_for(|run| run["steps"][0]["written"].as_u64() > Some(0));
    assert_eq!(
        (&live["status"], &live["steps"][0]["status"]),
        (&"STARTED".into(), &"STARTED".into())
    );

    running.signal(Signal::KILL);
    running.end();
    let crashed = demo.json("show 1");
    assert_eq!(
        (&crashed["status"], &crashed["steps"][0]["status"]),
        (&"CRASHED".into(), &"CRASHED".into())
    );
    assert!(crashed["steps"][0]["written"].as_u64() >= live["steps"][0]["written"].as_u64());

    let (running, pipe) = feed(input.as_bytes());
    drop(pipe);
    running.end().says(&["resuming convert, which was CRASHED", "60,000"]);
}

#[test]
fn a_kill_while_the_store_is_created_leaves_a_usable_one() {
    let (mut rng, began) = (fastrand::Rng::with_seed(8), Instant::now());
    Program::demo().expect(0, "run hello");
    let whole = began.elapsed();
    for _ in 0..effort("BATCH_KILLS", 30) {
        let demo = Program::demo();
        let racers = [demo.start("run hello"), demo.start("run hello")];
        thread::sleep(whole.mul_f64(rng.f64()));
        drop(racers);
        demo.expect(0, "run hello");
    }
}
