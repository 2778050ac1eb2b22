//! The PostgreSQL store, and what each worker costs it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use batch_tests::postgres::Server;
use batch_tests::program::Program;

use crate::CONVERT;
use crate::data::{Style, write_payments};
use crate::rig::{Rig, built, entrant};

/// Stand-ins that start every task of the array at once on this machine, which Slurm would not.
const COMMANDS: [(&str, &str); 2] = [
    (
        "sbatch",
        r#"script=$(cat); for word; do case $word in --array=0-*) last=${word#*0-};; esac; done
        (for task in $(seq 0 "$last"); do SLURM_ARRAY_TASK_ID=$task sh -c "$script" & done) > /dev/null 2>&1 &"#,
    ),
    ("squeue", "echo RUNNING None"),
];

pub fn cluster(rig: &Rig) -> Result<()> {
    let mut server = Server::default();
    write_payments(&rig.path("in.csv"), 3_000_000, Style::Plain)?;
    let on_postgres = format!("{CONVERT} --again --store {}", server.url());
    rig.race(
        "`convert`, 3 million rows",
        9,
        true,
        &[entrant("redb", CONVERT), entrant("PostgreSQL", &on_postgres)],
    )?;

    server.run("ALTER SYSTEM SET max_connections = 1100");
    server.run("ALTER SYSTEM SET shared_preload_libraries = pg_stat_statements");
    server.restart();
    server.run("CREATE EXTENSION pg_stat_statements");
    let jobs = Program::at(built("jobs").display().to_string()).with("BATCH_STORE", server.url());
    for (name, script) in COMMANDS {
        let file = jobs.write(name, format!("#!/bin/sh\n{script}\n"));
        fs::set_permissions(file, fs::Permissions::from_mode(0o755))?;
    }
    let path = format!("{}:{}", jobs.path("").display(), std::env::var("PATH")?);
    let jobs = jobs.with("PATH", path);
    println!(
        "\nWorkers with one partition each, which waits\n\n| Workers | Waits, s | Whole run, s | Connections | Commits each | Reads each, besides 1 a second |\n|--:|--:|--:|--:|--:|--:|"
    );
    for (workers, seconds) in [(10, 2), (100, 5), (1000, 45)] {
        server.run("SELECT pg_stat_statements_reset()");
        let (began, mut watcher, mut connections) = (Instant::now(), server.client(), 0);
        let mut running = jobs.start(&format!("run waits --count {workers} --seconds {seconds} --launcher slurm --launcher-workers {workers}"));
        while !running.has_ended() {
            let ours = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'batch'";
            connections = watcher.query_one(ours, &[])?.get::<_, i64>(0).max(connections);
            thread::sleep(Duration::from_millis(200));
        }
        let (took, ended) = (began.elapsed().as_secs_f64(), running.end());
        ensure!(ended.code == Some(0), "{}", ended.stderr);
        let each = |pattern| {
            let calls = format!(
                "SELECT sum(calls)::bigint FROM pg_stat_statements WHERE query LIKE '{pattern}'"
            );
            server.number(&calls) as f64 / workers as f64
        };
        let (commits, reads) =
            (each("SELECT batch_commit%"), each("SELECT % FROM batch_store%") - seconds as f64);
        println!(
            "| {workers} | {seconds} | {took:.1} | {connections} | {commits:.1} | {reads:.0} |"
        );
    }
    Ok(())
}
