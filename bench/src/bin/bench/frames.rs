//! Files against Polars and DuckDB, which are timed inside their process.

use std::fs::{self, File};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::CONVERT;
use crate::data::{Style, write_holders, write_invoices, write_payments};
use crate::race::{digest, print_row, ratio};
use crate::rig::{Entrant, Measure, ROOT, Rig, entrant, summarise};

const ENGINES: [&str; 2] = ["polars", "duckdb"];
const HEADER: &str =
    "| Workload | Seconds | MB | Polars | MB | DuckDB | MB |\n|---|--:|--:|--:|--:|--:|--:|";
const STRINGS: &str = "parts run map --input in.csv";

pub fn headline(rig: &Rig) -> Result<()> {
    install()?;
    println!("\n{HEADER}");
    write_payments(&rig.path("in.csv"), 3_000_000, Style::Plain)?;
    row(rig, "`convert`, 3 million rows", CONVERT, "payments in.csv", 7)
}

pub fn frames(rig: &Rig) -> Result<()> {
    headline(rig)?;
    let payments = |rows, style| write_payments(&rig.path("in.csv"), rows, style);
    let convert = |title, ours, rounds| row(rig, title, ours, "payments in.csv", rounds);
    convert("the same with `String` rows", STRINGS, 7)?;
    rig.run(&entrant(
        "prepare",
        "jobs run prepare --format json-lines --input in.csv --output in.jsonl",
    ))?;
    let json = "jobs run formats --format json-lines --input in.jsonl --output out";
    row(rig, "the same as JSON Lines", json, "json-lines in.jsonl", 5)?;
    rig.remove(&["in.jsonl"]);
    payments(1_000_000, Style::Quoted)?;
    convert("1 million heavily quoted rows", CONVERT, 7)?;
    payments(200_000, Style::Wide)?;
    convert("200,000 rows of 1 kB", CONVERT, 7)?;
    write_invoices(&rig.path("in.csv"), 3_000_000)?;
    let invoices = "parts run invoices --input in.csv";
    row(rig, "3 million rows of dates and decimals", invoices, "invoices in.csv", 7)?;
    payments(1000, Style::Plain)?;
    convert("1,000 rows", CONVERT, 7)?;
    payments(30_000_000, Style::Plain)?;
    convert("`convert`, 30 million rows", CONVERT, 3)
}

/// With 256 MB, as far as a peer has such a limit and can keep to it.
pub fn phases(rig: &Rig) -> Result<()> {
    install()?;
    write_holders(&rig.path("holders.csv"), 1_000_000)?;
    for (millions, rounds) in [(3, 5), (30, 1)] {
        write_payments(&rig.path("in.csv"), millions * 1_000_000, Style::Plain)?;
        println!("\n{millions} million payments\n\n{HEADER}");
        let demo = |job| format!("demo run {job} --input in.csv --output out");
        row(rig, "`sort`", &demo("sort"), "sort in.csv", rounds)?;
        row(rig, "`totals`", &demo("totals"), "totals in.csv", rounds)?;
        row(rig, "a join to 1 million", "parts run join --input in.csv", "join in.csv", rounds)?;
        let gnu =
            entrant("GNU sort", "sort -s -t, -k5,5 -S 256M -T . -o out in.csv").env("LC_ALL", "C");
        let keyed = entrant("`file_per`, 10,000 keys", "parts run file-per --input in.csv");
        rig.race("The same rows", rounds, false, &[entrant("`sort`", &demo("sort")), gnu, keyed])?;
    }
    Ok(())
}

pub fn install() -> Result<()> {
    let folder = format!("{ROOT}/bench/target/python");
    ensure!(
        Command::new("python3")
            .args(["-m", "venv", &folder])
            .status()
            .context("python3")?
            .success()
    );
    let requirements = format!("{ROOT}/bench/python/requirements.txt");
    let mut pip = Command::new(format!("{folder}/bin/pip"));
    ensure!(pip.args(["install", "--quiet", "--requirement", &requirements]).status()?.success());
    Ok(())
}

pub fn python(engine: &str, arguments: &str) -> Entrant {
    let python = entrant(engine, "../python/bin/python");
    let arguments = [engine].into_iter().chain(arguments.split(' '));
    arguments.fold(python.arg(&format!("{ROOT}/bench/python/peers.py")), Entrant::arg)
}

fn row(rig: &Rig, title: &str, ours: &str, job: &str, rounds: usize) -> Result<()> {
    let [polars, duckdb] = ENGINES.map(|engine| python(engine, &format!("{job} out")));
    let entrants = [entrant("batch-core", ours), polars, duckdb];
    let (mut samples, mut expected) = (entrants.each_ref().map(|_| Vec::new()), None);
    for (round, (index, entrant)) in
        (0..rounds).flat_map(|round| entrants.iter().enumerate().map(move |each| (round, each)))
    {
        rig.remove(&["out", "store"]);
        let mut measure = rig.run(entrant)?;
        if index > 0 {
            measure.seconds = fs::read_to_string(rig.path("log"))?.trim().parse()?;
        }
        if round == 0 {
            let found = if job.starts_with("join") { digest_in_any_order } else { digest }(
                &rig.path("out"),
            )?;
            ensure!(
                *expected.get_or_insert(found) == found,
                "{title}: {} wrote other output",
                entrant.label
            );
        }
        samples[index].push(measure);
    }
    let [ours, peers @ ..] = samples.map(summarise);
    let cells =
        |Measure { seconds, megabytes }| [ratio(Some(seconds), ours), format!("{megabytes:.0}")];
    print_row(title, ours, peers.map(cells).as_flattened());
    Ok(())
}

/// The peers give a join's rows in no fixed order.
fn digest_in_any_order(path: &Path) -> Result<u64> {
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    let mut lines = BufReader::new(File::open(path)?).split(b'\n');
    lines.try_fold(0_u64, |sum, line| Ok(sum.wrapping_add(hasher.hash_one(line?))))
}
