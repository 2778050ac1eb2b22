//! How promptly `serve` starts requests and answers.

use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use batch_tests::daemon::Daemon;
use batch_tests::program::Program;
use jiff::Timestamp;
use serde_json::json;

use crate::rig::{Rig, built};

const REQUESTS: u64 = 2000;
const IDLE: Duration = Duration::from_secs(10);
/// The unit of processor times in /proc.
const TICK: Duration = Duration::from_millis(10);

fn program(rig: &Rig, store: &str) -> Program {
    Program::at(built("jobs").display().to_string())
        .with("BATCH_STORE", rig.path(store).display().to_string())
}

pub fn queue(rig: &Rig) -> Result<()> {
    let jobs = program(rig, "store");
    let daemon = Daemon::start(&jobs, "");
    let submit = || daemon.post("/api/requests", &json!({ "job": "tiny" }));
    println!("\nThe daemon\n");
    for (how, submit) in
        [("the API", &submit as &dyn Fn() -> _), ("`submit`", &|| jobs.json("submit tiny"))]
    {
        let mut waits = Vec::new();
        for _ in 0..41 {
            thread::sleep(Duration::from_millis(fastrand::u64(..40)));
            let asked = Timestamp::now();
            let started = daemon.end_of(&submit())["started"].take();
            waits.push(
                started
                    .as_str()
                    .context("no start")?
                    .parse::<Timestamp>()?
                    .duration_since(asked)
                    .as_millis(),
            );
        }
        waits.sort();
        println!("- From {how} to the start: {} ms, and {} ms at most.", waits[20], waits[40]);
    }

    let began = Instant::now();
    let requests: Vec<_> = (0..REQUESTS).map(|_| submit()).collect();
    ensure!(daemon.end_of(requests.last().context("no requests")?)["state"] == "COMPLETED");
    println!(
        "- {:.0} requests of two steps a second, submission included.",
        REQUESTS as f64 / began.elapsed().as_secs_f64()
    );

    let busy = || {
        let stat = fs::read_to_string(format!("/proc/{}/stat", daemon.process.id()))?;
        let ticks = stat.split(' ').skip(13).take(2).map(str::parse::<u32>);
        anyhow::Ok(TICK * ticks.sum::<Result<u32, _>>()?)
    };
    let before = busy()?;
    thread::sleep(IDLE);
    println!("- {:.1} % of a core when idle.", (busy()? - before).div_duration_f64(IDLE) * 100.0);
    drop(daemon);
    rig.remove(&["store"]);
    Ok(())
}

/// With a store that has been filled.
pub fn pages(rig: &Rig, store: &str) -> Result<()> {
    let jobs = program(rig, store);
    jobs.expect(0, "run partitions --count 1000");
    let daemon = Daemon::start(&jobs, "");
    let (password, id) = (daemon.password(), daemon.get("/api/runs")["items"][0]["id"].take());
    println!("\n| Page, with 100,000 stored runs | Slowest of 9, ms |\n|---|--:|");
    for path in [
        "/",
        "/runs",
        "/runs?status=FAILED",
        "/runs?job=filler&cursor=500",
        "/runs/7",
        &format!("/runs/{id}"),
        "/requests",
    ] {
        let fetch = |_| {
            let began = Instant::now();
            daemon
                .send("GET", path, &[("authorization", &password)], "")
                .status()
                .is_success()
                .then(|| began.elapsed())
        };
        let times: Vec<_> = (0..9).map(fetch).collect::<Option<_>>().context("the page failed")?;
        println!(
            "| `{path}` | {:.1} |",
            times.into_iter().max().unwrap_or_default().as_secs_f64() * 1000.0
        );
    }
    Ok(())
}
