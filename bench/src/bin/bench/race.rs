//! Each workload on every framework that has it, as rows of one table.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hasher};
use std::io::{BufRead, BufReader, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use batch_tests::postgres::Server;

use crate::CONVERT;
use crate::data::{Style, write_movements, write_payments, write_shards};
use crate::databases::{CREATE, DIGEST};
use crate::rig::{Entrant, Measure, ROOT, Rig, entrant, summarise};

const FRAMEWORKS: [&str; 2] = ["Spring", "Jberet"];
const HEADING: &str = "\n| Workload | Seconds | MB | Bare loop | spring-batch-rs \
    | Spring Batch | warm | 2 partitions | MB | JBeret | warm | 2 partitions | MB |\n\
    |---|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|";

/// All entrants read `in.csv` or the folder `in`, and write `out` or the table `payments`.
#[derive(Clone, Copy)]
struct Workload<'a> {
    title: &'a str,
    /// Our command, and then the bare loop's and spring-batch-rs's.
    native: [Option<&'a str>; 3],
    /// The JVM's options, and the job's arguments.
    java: (&'a str, &'a str),
    /// Whether the same rows are in two files in `halves`, for partitions.
    has_halves: bool,
    rounds: usize,
}

const CONVERSION: Workload = Workload {
    title: "",
    native: [Some(CONVERT), Some("bare in.csv out"), Some("spring-batch-rs in.csv out")],
    java: ("-Dwarm=true", "convert in.csv out"),
    has_halves: true,
    rounds: 5,
};

fn only_ours<'a>(title: &'a str, ours: &'a str, java: &'a str) -> Workload<'a> {
    Workload {
        title,
        native: [Some(ours), None, None],
        java: ("-Dwarm=true", java),
        has_halves: false,
        rounds: 5,
    }
}

pub struct Race<'a> {
    rig: &'a Rig,
    server: Server,
}

pub fn headline(rig: &Rig) -> Result<()> {
    Race::begin(rig)?.headline()
}

pub fn race(rig: &Rig) -> Result<()> {
    let race = Race::begin(rig)?;
    race.headline()?;
    let multiline = ("-Dwarm=true -Dmultiline=true", CONVERSION.java.1);
    for (title, rows, style) in [
        ("1,000 rows", 1000, Style::Plain),
        ("1 million heavily quoted rows", 1_000_000, Style::Quoted),
        ("200,000 rows of 1 kB", 200_000, Style::Wide),
    ] {
        race.write(rows, style)?;
        race.row(Workload {
            title,
            java: if style == Style::Quoted { multiline } else { CONVERSION.java },
            ..CONVERSION
        })?;
    }
    race.write(1_000_000, Style::Dirty)?;
    let skipping = format!("{CONVERT} --skip-limit 10000");
    let dirty = only_ours("1 million rows, 1 % bad", &skipping, "");
    race.row(Workload {
        java: ("-Dwarm=true -Dskip=10000", CONVERSION.java.1),
        has_halves: true,
        ..dirty
    })?;
    race.write(500_000, Style::Plain)?;
    let heavy = only_ours(
        "CPU-heavy mapper",
        "jobs run heavy --input in.csv --output out",
        "heavy in.csv out",
    );
    race.row(Workload { has_halves: true, ..heavy })?;
    write_movements(&rig.path("in.txt"), 3_000_000)?;
    race.row(only_ours(
        "Shift_JIS fixed width, control break",
        "jobs run report --input in.txt --output out",
        "report in.txt out",
    ))?;

    race.write(1_000_000, Style::Plain)?;
    let load = [
        Some("demo run load --input in.csv --table payments"),
        None,
        Some("spring-batch-rs in.csv payments"),
    ];
    race.row(Workload {
        title: "1 million rows into PostgreSQL",
        native: load,
        java: ("-Dwarm=true", "load in.csv out"),
        rounds: 3,
        ..CONVERSION
    })?;
    race.server.run("VACUUM ANALYZE payments");
    race.row(only_ours("and out again", "jobs run export --output out", "export - out"))?;

    write_shards(&rig.path("in"), 1000, 100_000, Style::Plain)?;
    race.row(only_ours(
        "1,000 small files into one",
        "jobs run gather --input in --output out",
        "convert in out",
    ))?;
    let shards = only_ours(
        "1,000 partitions, a file each",
        "demo run shards --input in --output out",
        "convert in out/",
    );
    race.row(Workload { rounds: 3, ..shards })?;
    race.row(only_ours("Two steps that do nothing", "demo run hello", "hello - -"))?;
    race.resumption()
}

pub fn large(rig: &Rig) -> Result<()> {
    let race = Race::begin(rig)?;
    write_payments(&rig.path("in.csv"), 30_000_000, Style::Plain)?;
    let java = ("-Dwarm=false", CONVERSION.java.1);
    race.row(Workload {
        title: "30 million rows",
        java,
        has_halves: false,
        rounds: 1,
        ..CONVERSION
    })
}

impl<'a> Race<'a> {
    fn begin(rig: &'a Rig) -> Result<Self> {
        Self::prepare(rig).inspect(|_| println!("{HEADING}"))
    }

    pub fn prepare(rig: &'a Rig) -> Result<Self> {
        let mut maven = Command::new("mvn");
        maven.args(["--quiet", "--batch-mode", "compile", "dependency:copy-dependencies"]);
        maven.stdout(std::io::stderr());
        ensure!(maven.current_dir(format!("{ROOT}/bench/java")).status().context("mvn")?.success());
        let race = Self { rig, server: Server::default() };
        race.server.run(CREATE);
        for framework in FRAMEWORKS {
            rig.run(&race.java(framework, "-Dschema=true", "hello - -"))?;
        }
        Ok(race)
    }

    fn headline(&self) -> Result<()> {
        self.write(3_000_000, Style::Plain)?;
        self.row(Workload { title: "`convert`, 3 million rows", ..CONVERSION })
    }

    fn write(&self, rows: u64, style: Style) -> Result<()> {
        write_payments(&self.rig.path("in.csv"), rows, style)?;
        write_shards(&self.rig.path("halves"), 2, rows, style)
    }

    pub fn java(&self, framework: &str, options: &str, job: &str) -> Entrant {
        let url = format!(
            "jdbc:postgresql://127.0.0.1:{}/postgres?user=test&reWriteBatchedInserts=true",
            self.server.port
        );
        let classes =
            format!("{ROOT}/bench/java/target/classes:{ROOT}/bench/java/target/dependency/*");
        let command = format!("java -XX:+UseParallelGC -Xmx256m {options} bench.{framework} {job}");
        entrant(framework, &command).env("CLASSPATH", &classes).env("JDBC_URL", &url)
    }

    /// From a clean slate. Also gives a digest of what it has written.
    fn run(&self, entrant: &Entrant, job: &str) -> Result<(Measure, u64)> {
        self.rig.remove(&["out", "store"]);
        if job.ends_with('/') {
            fs::create_dir(self.rig.path("out"))?;
        }
        if !job.starts_with("load") {
            return Ok((self.rig.run(entrant)?, digest(&self.rig.path("out"))?));
        }
        self.server.run("TRUNCATE payments; DROP TABLE IF EXISTS batch_checkpoints");
        self.server.run("CHECKPOINT");
        Ok((self.rig.run(entrant)?, self.server.number(DIGEST) as u64))
    }

    /// Of the JVM that has just ended: from its start to the end of the job, and for the job once more.
    fn java_seconds(&self) -> Result<(f64, f64)> {
        let log = fs::read_to_string(self.rig.path("log"))?;
        let times = log.lines().rev().filter_map(|line| line.split_once(' '));
        times
            .into_iter()
            .find_map(|(cold, warm)| cold.parse().ok().zip(warm.parse().ok()))
            .context("no times")
    }

    fn row(
        &self,
        Workload { title, native, java: (options, job), has_halves, rounds }: Workload,
    ) -> Result<()> {
        let mut expected = None;
        let mut run = |entrant: &Entrant, job: &str| {
            let (measure, digest) = self.run(entrant, job)?;
            ensure!(
                *expected.get_or_insert(digest) == digest,
                "{title}: {} wrote other output",
                entrant.label
            );
            Ok(measure)
        };
        let mut samples: [Vec<_>; 3] = Default::default();
        for (index, command) in (0..rounds).flat_map(|_| native.iter().enumerate()) {
            let Some(command) = command else { continue };
            let url =
                (job.starts_with("load") || job.starts_with("export")).then(|| self.server.url());
            let entrant = url
                .iter()
                .fold(entrant(command, command), |entrant, url| entrant.env("DATABASE_URL", url));
            samples[index].push(run(&entrant, job)?);
        }
        let [ours, bare, peer] =
            samples.map(|samples| (!samples.is_empty()).then(|| summarise(samples)));
        let ours = ours.context("no measure")?;
        let mut cells: Vec<_> =
            [bare, peer].map(|other| ratio(other.map(|other| other.seconds), ours)).into();
        for framework in FRAMEWORKS {
            let megabytes = run(&self.java(framework, options, job), job)?.megabytes;
            let (cold, warm) = self.java_seconds()?;
            let in_halves = job.replace("in.csv out", "halves out/");
            let halves = has_halves.then(|| {
                run(&self.java(framework, options, &in_halves), &in_halves)
                    .and_then(|_| self.java_seconds())
            });
            let halves = halves.transpose()?.map(|(_, warm)| warm);
            cells.extend([Some(cold), Some(warm), halves].map(|seconds| ratio(seconds, ours)));
            cells.push(format!("{megabytes:.0}"));
        }
        print_row(title, ours, &cells);
        Ok(())
    }

    /// A bad row stops each at 90 %. It is fixed in place, and the restart is timed.
    fn resumption(&self) -> Result<()> {
        let (rig, input) = (self.rig, self.rig.path("in.csv"));
        write_payments(&input, 3_000_000, Style::Plain)?;
        let (_, expected) = self.run(&entrant("whole", CONVERT), "convert")?;
        // Without holding the file, since a child's peak memory starts at its parent's.
        let (mut reader, mut digit) = (BufReader::new(File::open(&input)?), [0]);
        (0..2_700_000).try_for_each(|_| reader.skip_until(b'\n').map(drop))?;
        reader.skip_until(b',')?;
        let (cents, file) = (reader.stream_position()?, File::options().write(true).open(&input)?);
        reader.read_exact(&mut digit)?;
        let resume = |entrant: &Entrant| {
            rig.remove(&["out", "store"]);
            file.write_all_at(b"x", cents)?;
            ensure!(rig.run(entrant).is_err(), "{} took the bad row", entrant.label);
            file.write_all_at(&digit, cents)?;
            rig.remove(&[]);
            let measure = rig.run(entrant)?;
            ensure!(digest(&rig.path("out"))? == expected, "{} wrote other output", entrant.label);
            Ok(measure)
        };
        let (ours, mut cells) = (resume(&entrant("batch-core", CONVERT))?, vec![String::new(); 2]);
        for framework in FRAMEWORKS {
            let Measure { seconds, megabytes } =
                resume(&self.java(framework, "-Dinstance=resumed", CONVERSION.java.1))?;
            cells.extend([
                ratio(Some(seconds), ours),
                String::new(),
                String::new(),
                format!("{megabytes:.0}"),
            ]);
        }
        print_row("Resuming at 90 % of 3 million rows", ours, &cells);
        Ok(())
    }
}

/// In bold if it is a loss.
pub fn ratio(theirs: Option<f64>, ours: Measure) -> String {
    match theirs.map(|seconds| seconds / ours.seconds) {
        Some(ratio) if ratio < 1.0 => format!("**{ratio:.2}**"),
        Some(ratio) if ratio < 10.0 => format!("{ratio:.2}"),
        Some(ratio) if ratio.is_finite() => format!("{ratio:.0}"),
        _ => String::new(),
    }
}

pub fn print_row(title: &str, Measure { seconds, megabytes }: Measure, cells: &[String]) {
    println!("| {title} | {seconds:.3} | {megabytes:.0} | {} |", cells.join(" | "));
}

/// Of a file, or of a folder's files as one, with their header once.
pub fn digest(path: &Path) -> Result<u64> {
    let mut files = match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?,
        Err(_) => Vec::from_iter(path.exists().then(|| path.to_owned())),
    };
    files.sort();
    let mut hasher = DefaultHasher::new();
    for (index, file) in files.iter().enumerate() {
        let mut reader = BufReader::with_capacity(1 << 20, File::open(file)?);
        if index > 0 && reader.fill_buf()?.starts_with(b"id,") {
            reader.skip_until(b'\n')?;
        }
        while let bytes @ [_, ..] = reader.fill_buf()? {
            hasher.write(bytes);
            let len = bytes.len();
            reader.consume(len);
        }
    }
    Ok(hasher.finish())
}
