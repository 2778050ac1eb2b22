//! `cargo run --release --manifest-path bench/Cargo.toml [-- SUITE..]` prints the tables of
//! docs/benchmarks.md. With no suite named, all of them run.

mod cluster;
mod daemon;
mod data;
mod databases;
mod exchange;
mod frames;
mod growth;
mod race;
mod rig;

use std::fs;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use batch_core::prelude::{job, step};
use batch_core::{Operator, Params, jobs};

use self::data::{Style, write_payments};
use self::rig::{ROOT, Rig, cargo, entrant};

const CONVERT: &str = "demo run convert --input in.csv --output out";

type Suite = fn(&Rig) -> Result<()>;

const SUITES: &[(&str, Suite)] = &[
    ("headline", headline),
    ("race", race::race),
    ("large", race::large),
    ("frames", frames::frames),
    ("phases", frames::phases),
    ("exchange", exchange::exchange),
    ("convert", convert),
    ("formats", formats),
    ("stages", stages),
    ("parts", parts),
    ("memory", memory),
    ("postgres", databases::postgres),
    ("sqlite", databases::sqlite),
    ("partitions", partitions),
    ("daemon", daemon::queue),
    ("cluster", cluster::cluster),
    ("history", history),
    ("growth", growth::growth),
    ("build", build),
];

fn main() -> Result<()> {
    let chosen: Vec<String> = std::env::args().skip(1).collect();
    let names: Vec<_> = SUITES.iter().map(|suite| suite.0).collect();
    ensure!(
        chosen.iter().all(|name| names.contains(&name.as_str())),
        "the suites are {}",
        names.join(", ")
    );
    let rig = Rig::new()?;
    SUITES
        .iter()
        .filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|chosen| chosen == name))
        .try_for_each(|(_, suite)| suite(&rig))
}

/// The two rows that the README quotes.
fn headline(rig: &Rig) -> Result<()> {
    race::headline(rig)?;
    frames::headline(rig)
}

fn convert(rig: &Rig) -> Result<()> {
    write_payments(&rig.path("in.csv"), 3_000_000, Style::Plain)?;
    let entrants = [
        entrant("batch-core", CONVERT),
        entrant("batch-core, `--chunk-size 10`", &format!("{CONVERT} --chunk-size 10")),
        entrant("bare loop", "bare in.csv out"),
        entrant("spring-batch-rs", "spring-batch-rs in.csv out"),
    ];
    rig.race("`convert`, 3 million rows", 7, true, &entrants).map(drop)
}

fn formats(rig: &Rig) -> Result<()> {
    println!(
        "\nEach format in and out\n\n| Format | Rows | Seconds | Bare loop's time, relative | Peak MB |\n|---|--:|--:|--:|--:|"
    );
    for (rows, rounds) in [(1_000_000, 3), (10_000_000, 1)] {
        write_payments(&rig.path("in.csv"), rows, Style::Plain)?;
        for format in ["csv", "shift-jis", "fixed", "json-lines", "json", "lines", "gz", "zst"] {
            let (input, output) = (format!("input.{format}"), format!("out.{format}"));
            rig.run(&entrant(
                "prepare",
                &format!("jobs run prepare --format {format} --input in.csv --output {input}"),
            ))?;
            rig.remove(&["store"]);
            let ours = entrant(
                "batch-core",
                &format!("jobs run formats --format {format} --input {input} --output {output}"),
            );
            let measures = rig.measure(
                rounds,
                Some(&output),
                &[ours, entrant("bare loop", &format!("bare {input} {output}"))],
            )?;
            let (ours, bare) = (measures[0], measures[1]);
            println!(
                "| {format} | {rows} | {:.2} | {:.2} | {:.0} |",
                ours.seconds,
                bare.seconds / ours.seconds,
                ours.megabytes
            );
            rig.remove(&[&input]);
        }
    }
    Ok(())
}

fn stages(rig: &Rig) -> Result<()> {
    write_payments(&rig.path("in.csv"), 3_000_000, Style::Plain)?;
    write_payments(&rig.path("dirty.csv"), 3_000_000, Style::Dirty)?;
    let entrants = [
        entrant("`convert`, clean", CONVERT),
        entrant(
            "`convert`, 1 % bad rows skipped",
            "demo run convert --input dirty.csv --output out --skip-limit 30000",
        ),
        entrant("`fold` into a map of 100,000 totals", "jobs run totals --input in.csv"),
    ];
    rig.race("3 million rows", 7, false, &entrants)?;

    write_payments(&rig.path("in.csv"), 500_000, Style::Plain)?;
    let heavy = "jobs run heavy --input in.csv --output out";
    rig.race(
        "A CPU-heavy mapper",
        3,
        true,
        &[entrant("all cores", heavy), entrant("`--threads 1`", &format!("{heavy} --threads 1"))],
    )?;

    let calls = rig.race(
        "`call`, 10 ms latency, concurrency 64",
        3,
        false,
        &[entrant("32,000 items", "jobs run calls --items 32000")],
    )?;
    println!("\n{:.0} items/s, of 6,400 at best.", 32_000.0 / calls[0].seconds);
    Ok(())
}

/// Each way to read, combine and write, on the same rows.
fn parts(rig: &Rig) -> Result<()> {
    let parts = ["map", "tee", "route", "merge-join", "scan", "row", "reader", "writer"];
    let entrants = parts.map(|part| entrant(part, &format!("parts run {part} --input in.csv")));
    for (rows, rounds) in [(1000, 7), (1_000_000, 5)] {
        write_payments(&rig.path("in.csv"), rows, Style::Plain)?;
        rig.race(&format!("{rows} rows through each part"), rounds, false, &entrants)?;
    }
    cargo(&Path::new(ROOT).join("bench"), &["build", "--bin", "demo"])?;
    let debug = entrant("a debug build", &format!("../debug/{CONVERT}"));
    rig.race("`convert`, 1 million rows", 3, true, &[entrant("release", CONVERT), debug]).map(drop)
}

fn memory(rig: &Rig) -> Result<()> {
    write_payments(&rig.path("in.csv"), 150, Style::Huge)?;
    let entrants = [
        entrant("`convert` of 150 rows of 4 MB", CONVERT),
        entrant(
            "one item into 5 million, to a file",
            "jobs run expand --items 5000000 --output out",
        ),
        entrant("and to a `fold`", "jobs run expand --items 5000000"),
    ];
    rig.race("Large chunks", 3, false, &entrants).map(drop)
}

fn partitions(rig: &Rig) -> Result<()> {
    let entrants = [10_000, 100_000]
        .map(|count| entrant(&format!("{count}"), &format!("jobs run partitions --count {count}")));
    rig.race("Trivial partitions", 3, false, &entrants).map(drop)
}

#[step]
fn trivial() -> Result<u64> {
    Ok(1)
}

#[job]
fn filler() -> Result<u64> {
    trivial()?;
    'second: { trivial() }
}

fn history(rig: &Rig) -> Result<()> {
    let (operator, began) = (Operator::open(rig.path("history"), jobs![filler])?, Instant::now());
    for _ in 0..100_000 {
        operator.start("filler", &Params::new(), &Default::default())?.wait()?;
    }
    let filling = began.elapsed();
    drop(operator);
    daemon::pages(rig, "history")?;
    let (each, size) = (filling / 100_000, fs::metadata(rig.path("history"))?.len() / 1_000_000);
    let entrants = [
        entrant("`status`", "jobs status --store history"),
        entrant("`run`", "jobs run tiny --store history"),
    ];
    rig.race(
        &format!(
            "100,000 stored runs of two steps ({size} MB; {each:.1?} each through `Operator`)"
        ),
        7,
        false,
        &entrants,
    )
    .map(drop)
}

fn build(rig: &Rig) -> Result<()> {
    let folder = rig.path("fifty");
    fs::create_dir_all(folder.join("src"))?;
    let manifest = format!(
        "[package]\nname = 'fifty'\nedition = '2024'\n[workspace]\n[dependencies]\nbatch-core.path = '{ROOT}/batch-core'\n"
    );
    fs::write(folder.join("Cargo.toml"), manifest)?;
    fs::copy(format!("{ROOT}/Cargo.lock"), folder.join("Cargo.lock"))?;
    let steps: String = (0..50)
        .map(|n| format!("#[step] fn step_{n}(n: u64) -> Result<u64> {{ Ok(n + {n}) }}\n"))
        .collect();
    let calls: String = (0..50).map(|n| format!("let n = step_{n}(n)?;\n")).collect();
    let mut seconds = Vec::new();
    for edit in 0..4 {
        let job = format!("#[job] fn fifty() -> Result<u64> {{ let n = {edit};\n{calls} Ok(n) }}");
        fs::write(
            folder.join("src/main.rs"),
            format!("use batch_core::prelude::*;\n{steps}{job}\nbatch_core::main!(fifty);"),
        )?;
        let began = Instant::now();
        cargo(&folder, &["build"])?;
        seconds.push(began.elapsed().as_secs_f64());
    }
    let slowest = seconds[1..].iter().copied().fold(0.0, f64::max);
    println!(
        "\nA debug build of a job of 50 steps: {:.1} s from nothing, at most {slowest:.1} s after an edit.",
        seconds[0]
    );
    Ok(())
}
