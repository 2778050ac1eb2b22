//! Building, running and timing whole processes.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use wait4::Wait4;

pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// One program in a race. It runs in the rig's folder with an empty store, and writes to `out`.
pub struct Entrant {
    pub label: String,
    command: Vec<String>,
    env: Vec<(&'static str, String)>,
}

impl Entrant {
    pub fn env(mut self, name: &'static str, value: &str) -> Self {
        self.env.push((name, value.into()));
        self
    }

    pub fn arg(mut self, argument: &str) -> Self {
        self.command.push(argument.into());
        self
    }
}

pub fn entrant(label: &str, command: &str) -> Entrant {
    let command = command.split(' ').map(String::from).collect();
    Entrant { label: label.into(), command, env: Vec::new() }
}

#[derive(Clone, Copy)]
pub struct Measure {
    pub seconds: f64,
    pub megabytes: f64,
}

pub struct Rig {
    folder: TempDir,
}

impl Rig {
    pub fn new() -> Result<Self> {
        cargo(&Path::new(ROOT).join("bench"), &["build", "--release", "--bins"])?;
        let peer = ["build", "--release", "--target-dir", "../target"];
        cargo(&Path::new(ROOT).join("bench/spring-batch-rs"), &peer)?;
        // Beside the build rather than in /tmp, which may be memory.
        Ok(Self { folder: tempfile::tempdir_in(Path::new(ROOT).join("bench/target"))? })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Runs the entrants in turn, `rounds` times, for the median time and the peak memory of
    /// each. If an `output` is named, its content must be the same for all.
    pub fn measure(
        &self,
        rounds: usize,
        output: Option<&str>,
        entrants: &[Entrant],
    ) -> Result<Vec<Measure>> {
        let out = output.unwrap_or("out");
        let mut samples = vec![Vec::new(); entrants.len()];
        self.remove(&[]);
        for round in 0..rounds {
            for (index, entrant) in entrants.iter().enumerate() {
                samples[index].push(self.run(entrant)?);
                match (output.is_some() && round == 0, index) {
                    (false, _) => {}
                    (true, 0) => fs::rename(self.path(out), self.path("expected"))?,
                    (true, _) => ensure!(
                        same(out, &self.path(out), &self.path("expected"))?,
                        "{} wrote other output",
                        entrant.label
                    ),
                }
                self.remove(&[out, "store"]);
            }
        }
        self.remove(&["expected"]);
        Ok(samples.into_iter().map(summarise).collect())
    }

    /// Measures, and prints a table.
    pub fn race(
        &self,
        title: &str,
        rounds: usize,
        same_output: bool,
        entrants: &[Entrant],
    ) -> Result<Vec<Measure>> {
        let measures = self.measure(rounds, same_output.then_some("out"), entrants)?;
        print_table(title, entrants, &measures);
        Ok(measures)
    }

    /// A race whose entrants write to a database. `reset` comes before each, and `digest` must
    /// give the same after each.
    pub fn race_into(
        &self,
        title: &str,
        rounds: usize,
        (reset, digest): (&dyn Fn() -> Result<()>, &dyn Fn() -> Result<i64>),
        entrants: &[Entrant],
    ) -> Result<()> {
        let (mut samples, mut expected) = (vec![Vec::new(); entrants.len()], None);
        for (index, entrant) in (0..rounds).flat_map(|_| entrants.iter().enumerate()) {
            reset()?;
            self.remove(&["store"]);
            samples[index].push(self.run(entrant)?);
            let found = digest()?;
            ensure!(*expected.get_or_insert(found) == found, "{} wrote other rows", entrant.label);
        }
        self.remove(&["store"]);
        print_table(title, entrants, &samples.into_iter().map(summarise).collect::<Vec<_>>());
        Ok(())
    }

    pub fn remove(&self, names: &[&str]) {
        for name in names {
            let _ =
                fs::remove_file(self.path(name)).or_else(|_| fs::remove_dir_all(self.path(name)));
        }
        // Or the next program's sync would pay for this one's leftovers.
        let _ = Command::new("sync").status();
    }

    pub fn run(&self, entrant: &Entrant) -> Result<Measure> {
        let (program, arguments) = entrant.command.split_first().context("no command")?;
        let built = built(program);
        let mut command = Command::new(if built.exists() { built } else { program.into() });
        let log = self.path("log");
        command
            .args(arguments)
            .env("BATCH_STORE", self.path("store"))
            .env_remove("DATABASE_URL")
            // Or each bad record would capture a backtrace.
            .env_remove("RUST_BACKTRACE")
            .envs(entrant.env.clone())
            .current_dir(self.folder.path());
        command.stdout(Stdio::null()).stderr(File::create(&log)?);
        let began = Instant::now();
        let ended = command.spawn()?.wait4()?;
        let seconds = began.elapsed().as_secs_f64();
        ensure!(ended.status.success(), "{} failed:\n{}", entrant.label, fs::read_to_string(log)?);
        Ok(Measure { seconds, megabytes: ended.rusage.maxrss as f64 / 1e6 })
    }
}

pub fn built(program: &str) -> PathBuf {
    Path::new(ROOT).join("bench/target/release").join(program)
}

pub fn cargo(folder: &Path, arguments: &[&str]) -> Result<()> {
    let mut command = Command::new(env!("CARGO"));
    // What `cargo run` has set for this program would make build scripts run again.
    let is_ours = |name: &str| {
        ["CARGO_PKG_", "CARGO_MANIFEST_", "CARGO_TARGET_DIR"]
            .iter()
            .any(|start| name.starts_with(start))
    };
    for (name, _) in std::env::vars().filter(|(name, _)| is_ours(name)) {
        command.env_remove(name);
    }
    let status = command.args(arguments).arg("--quiet").current_dir(folder).status()?;
    ensure!(status.success(), "cargo {arguments:?} failed");
    Ok(())
}

fn print_table(title: &str, entrants: &[Entrant], measures: &[Measure]) {
    println!(
        "\n{title}\n\n| Program | Seconds | Time relative to the first | Peak MB |\n|---|--:|--:|--:|"
    );
    for (entrant, Measure { seconds, megabytes }) in entrants.iter().zip(measures) {
        println!(
            "| {} | {seconds:.3} | {:.2} | {megabytes:.0} |",
            entrant.label,
            seconds / measures[0].seconds
        );
    }
}

pub fn summarise(mut samples: Vec<Measure>) -> Measure {
    samples.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    let megabytes = samples.iter().map(|sample| sample.megabytes).fold(0.0, f64::max);
    Measure { seconds: samples[samples.len() / 2].seconds, megabytes }
}

fn same(name: &str, a: &Path, b: &Path) -> Result<bool> {
    let open = |path| anyhow::Ok(BufReader::new(bench::decompressed(name, File::open(path)?)?));
    let (mut a, mut b) = (open(a)?, open(b)?);
    loop {
        let (left, right) = (a.fill_buf()?, b.fill_buf()?);
        let len = left.len().min(right.len());
        if len == 0 || left[..len] != right[..len] {
            return Ok(left.is_empty() && right.is_empty());
        }
        a.consume(len);
        b.consume(len);
    }
}
