//! A random job, and beside it a trivial model of what it must produce.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use batch_core::io::FileWriter;
use batch_core::prelude::*;
use batch_core::{Rejected, adapt, tee};
use fastrand::Rng;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::files::{Format, Kind};

#[derive(Clone, Copy, Debug)]
enum Stages {
    Map,
    Expand,
    Scan,
    Group,
    CallThenScan,
    Join,
    /// `unique_by`, `join_by` and `aggregate`, with a file of rejects.
    Phases,
    /// A sort between a `call` and a `scan`.
    Sort,
    /// To a file for each key.
    Keyed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    File,
    Service,
    /// A file and the service.
    Both,
    Fold,
}

/// One partition's pipeline and data.
#[derive(Debug)]
pub struct Workload {
    number: usize,
    input: Kind,
    output: Kind,
    stages: Stages,
    pub end: End,
    /// `None` is a record that does not parse.
    amounts: Vec<Option<u64>>,
    /// What the service has accepted, and under which ids.
    pub delivered: Mutex<(Vec<u64>, HashSet<String>)>,
    /// Stands for a constant in the code.
    pub build: AtomicU64,
    /// The row for which `call` fails.
    pub unreachable: AtomicU64,
    /// Each row that `call` has taken, with its id and the edition that sent it.
    pub called: Mutex<BTreeSet<(u64, String, u64)>>,
}

#[derive(Clone, Deserialize, Serialize)]
struct Row {
    id: u64,
    amount: u64,
    note: String,
}

/// What a run leaves, apart from files.
#[derive(Debug, Default, PartialEq)]
pub struct Expected {
    pub values: Vec<u64>,
    /// Their ids, sorted.
    pub rejects: Vec<u64>,
    /// Read, written, filtered, skipped, and the named counter.
    pub counts: [u64; 5],
}

const UNPROCESSABLE: u64 = 13;
const KEYS: u64 = 4;
const UNWRITABLE: u64 = 7;
/// Each value that is written is marked with its edition, in this unit.
const MARK: u64 = 1_000_000;

/// What all items of an undisturbed run have in common: the build, and the rate that was looked up.
pub fn edition(build: u64, rate: u64) -> u64 {
    build * 10 + rate
}

impl Workload {
    pub fn new(rng: &mut Rng, number: usize) -> Self {
        let (rows, bad) = ([0, 1, 12, 40, 150][rng.usize(..5)], [0.0, 0.1][rng.usize(..2)]);
        let stages = [
            Stages::Map,
            Stages::Map,
            Stages::Map,
            Stages::Expand,
            Stages::Scan,
            Stages::Group,
            Stages::CallThenScan,
            Stages::Join,
            Stages::Phases,
            Stages::Phases,
            Stages::Sort,
            Stages::Keyed,
        ][rng.usize(..12)];
        // A join skips nothing, and has no text to keep of an item that is skipped after it.
        let joins = matches!(stages, Stages::Join);
        let ends = [End::File, End::File, End::Both, End::Fold, End::Service];
        let amount = |rng: &mut Rng| match rng.u64(..40) {
            amount if joins => Some(amount + 20),
            amount => (rng.f64() >= bad).then_some(amount),
        };
        // Every pairing of formats with every stage would take too long to compile.
        let any_format = matches!(stages, Stages::Map);
        Self {
            number,
            input: Kind::new(rng, any_format),
            output: Kind::new(rng, any_format),
            stages,
            end: ends[rng.usize(
                ..match stages {
                    Stages::Map | Stages::Keyed => 1,
                    Stages::Join | Stages::Phases | Stages::Sort => 4,
                    _ => 5,
                },
            )],
            amounts: (0..rows).map(|_| amount(rng)).collect(),
            delivered: Mutex::default(),
            build: AtomicU64::new(0),
            unreachable: AtomicU64::new(u64::MAX),
            called: Mutex::default(),
        }
    }

    pub fn inputs(&self) -> Vec<(PathBuf, Vec<u8>)> {
        let record = |(id, amount): (u64, &Option<u64>)| {
            (id, amount.map_or("true".into(), |amount| amount.to_string()))
        };
        self.input.files(
            &format!("in{}", self.number),
            &(0..).zip(&self.amounts).map(record).collect::<Vec<_>>(),
            false,
        )
    }

    pub fn outputs(&self, edition: u64) -> Vec<(PathBuf, Vec<u8>)> {
        let records: Vec<_> =
            self.model(edition).values.iter().map(|value| (0, value.to_string())).collect();
        let Expected { values, rejects, .. } = self.model(edition);
        let lines = |numbers: &[u64]| String::from_iter(numbers.iter().map(|n| format!("{n}\n")));
        let keyed = |key: u64| {
            let own = Vec::from_iter(values.iter().copied().filter(|value| value % KEYS == key));
            let text = format!("{}\n{}", own.len(), lines(&own));
            (!own.is_empty()).then(|| (self.beside(&key.to_string()), text.into()))
        };
        let mut files = match (self.stages, self.end) {
            (Stages::Keyed, _) => (0..KEYS).filter_map(keyed).collect(),
            (_, End::File | End::Both) => {
                self.output.files(&format!("out{}", self.number), &records, true)
            }
            _ => Vec::new(),
        };
        if matches!(self.stages, Stages::Phases) {
            files.push((self.beside("rejects"), lines(&rejects).into()));
        }
        files
    }

    fn beside(&self, name: &str) -> PathBuf {
        format!("/more{}-{name}.dat", self.number).into()
    }

    /// Whether it would refuse to replace a stranger's files.
    pub fn writes_a_set(&self) -> bool {
        self.output.per_file.is_some() || matches!(self.stages, Stages::Keyed)
    }

    /// A file that its pattern matches.
    pub fn latecomer(&self) -> PathBuf {
        self.input.path(&format!("in{}", self.number), "late")
    }

    pub fn run(&self) -> Result<u64> {
        let rate = Csv::read("/rate").into_iter().next().context("no rate")??;
        Edition { of: self, number: edition(self.build.load(Relaxed), rate) }.run()
    }

    /// The other side of a join.
    fn partners(&self) -> Vec<u64> {
        (0..self.amounts.len() as u64 + 5).step_by(3).collect()
    }

    pub fn model(&self, edition: u64) -> Expected {
        let mut expected = Expected::default();
        let mut good = Vec::new();
        for (id, amount) in (0..).zip(&self.amounts) {
            expected.counts[0] += u64::from(amount.is_some() || self.input.format == Format::Lines);
            expected.counts[4] += amount.unwrap_or(0);
            match amount {
                None | Some(UNPROCESSABLE) => expected.rejects.push(id),
                Some(amount) => good.push((id, *amount)),
            }
        }
        let running = |from: u64, items: &[(u64, u64)]| -> Vec<(u64, u64)> {
            (0..items.len())
                .map(|at| (items[at].0, from + items[..=at].iter().map(|item| item.1).sum::<u64>()))
                .collect()
        };
        let outputs: Vec<(u64, u64)> = match self.stages {
            Stages::Map | Stages::Keyed => good,
            Stages::Sort => {
                good.sort_by_key(|item| Reverse(item.1 / 3));
                running(100, &good)
            }
            Stages::Phases => {
                let mut firsts = BTreeMap::new();
                good.iter().for_each(|&(id, amount)| _ = firsts.entry(amount).or_insert(id));
                expected.counts[0] += 2 * KEYS;
                expected.counts[2] = (good.len() - firsts.len()) as u64;
                let (mut totals, mut keys) = (BTreeMap::new(), BTreeSet::new());
                let mut firsts = Vec::from_iter(firsts);
                firsts.sort_by_key(|(_, id)| id % 5);
                for (amount, id) in firsts {
                    keys.insert(id % 5);
                    expected.counts[2] += u64::from(id % 5 == KEYS);
                    for partner in (0..2 * KEYS).filter(|partner| partner % KEYS == id % 5) {
                        let total = totals.entry(amount % 7).or_insert(0);
                        *total = mix(*total, amount + partner) % MARK;
                    }
                }
                expected.counts[2] +=
                    (0..2 * KEYS).filter(|n| !keys.contains(&(n % KEYS))).count() as u64;
                totals.into_iter().collect()
            }
            Stages::Expand => {
                expected.counts[2] = good.iter().filter(|(id, _)| id % 3 == 0).count() as u64;
                good.into_iter().flat_map(|item| vec![item; item.0 as usize % 3]).collect()
            }
            Stages::Scan => {
                let sums = running(100, &good);
                let closing = (0, sums.last().map_or(100, |last| last.1) + 1);
                sums.into_iter().chain([closing]).map(|(id, sum)| (id, sum * 2)).collect()
            }
            Stages::Group => {
                let total =
                    |group: &[(u64, u64)]| (0, 100 + group.iter().map(|item| item.1).sum::<u64>());
                running(0, &good.chunk_by(|a, b| a.0 / 5 == b.0 / 5).map(total).collect::<Vec<_>>())
            }
            Stages::CallThenScan => running(100, &good),
            Stages::Join => {
                let (partners, rows) = (self.partners(), good.len() as u64);
                let unmatched = partners.iter().filter(|&&id| id >= rows).map(|&id| (id, id));
                expected.counts[0] += unmatched.clone().count() as u64;
                let joined =
                    |(id, amount)| (id, amount + if partners.contains(&id) { id } else { 0 });
                good.into_iter().map(joined).chain(unmatched).collect()
            }
        };
        for (id, value) in outputs {
            if self.end == End::Service && value == UNWRITABLE {
                expected.rejects.push(id);
            } else {
                expected.values.push(value + edition * MARK);
            }
        }
        expected.rejects.sort_unstable();
        (expected.counts[1], expected.counts[3]) =
            (expected.values.len() as u64, expected.rejects.len() as u64);
        expected
    }
}

/// A workload in one attempt.
struct Edition<'a> {
    of: &'a Workload,
    number: u64,
}

impl std::ops::Deref for Edition<'_> {
    type Target = Workload;

    fn deref(&self) -> &Workload {
        self.of
    }
}

impl Edition<'_> {
    fn run(&self) -> Result<u64> {
        let (path, encoding) =
            (self.input.path(&format!("in{}", self.of.number), "*"), self.input.encoding);
        let parse = |line: String| {
            let words: Vec<_> = line.split(' ').collect();
            Ok(Row { id: words[0].parse()?, amount: words[1].parse()?, note: String::new() })
        };
        match self.input.format {
            Format::Csv if matches!(self.stages, Stages::Join) => {
                let rows = Csv::read::<Row>(path).glob().encoding(encoding);
                let joined = rows.merge_join(self.partners(), |row| row.id, |&id| id);
                self.finish(joined.try_map(|joined| match joined {
                    Joined::Left(row) => Ok(check(row)?.amount),
                    Joined::Both(row, id) => Ok(check(row)?.amount + id),
                    Joined::Right(id) => Ok(id),
                }))
            }
            Format::Csv if !matches!(self.stages, Stages::Map) => {
                self.transform(Csv::read(path).glob().encoding(encoding).try_map(check))
            }
            Format::Csv => self.copy(Csv::read(path).glob().encoding(encoding)),
            Format::Fixed => self.copy(FixedWidth::read(path, layout()).glob().encoding(encoding)),
            Format::JsonLines => self.copy(JsonLines::read(path).glob().encoding(encoding)),
            Format::Json => self.copy(Json::read(path).glob()),
            Format::Lines => self.copy(Lines::read(path).glob().encoding(encoding).try_map(parse)),
        }
    }

    fn copy(&self, rows: impl Pipeline<Item = Row>) -> Result<u64> {
        let (rows, path) = (
            rows.try_map(check).map(|row| self.row(row.amount + self.number * MARK)),
            self.output_path(),
        );
        macro_rules! lines {
            ($writer:expr) => {
                self.rolling(
                    $writer
                        .encoding(self.output.encoding)
                        .line_end(self.output.line_end)
                        .footer(|totals| format!("END{}", totals.items)),
                )
            };
        }
        let counts = match self.output.format {
            Format::Csv => rows.write(self.csv()),
            Format::Fixed => rows
                .map(|row| Row { note: self.output.note().into(), ..row })
                .write(lines!(FixedWidth::create(path, layout()))),
            Format::JsonLines => rows.write(lines!(JsonLines::create(path))),
            Format::Json => rows.write(self.rolling(Json::create(path))),
            Format::Lines => rows
                .map(|row| format!("0 {} {}", row.amount, self.output.note()))
                .write(lines!(Lines::create(path))),
        };
        Ok(counts?.written)
    }

    fn output_path(&self) -> PathBuf {
        self.output.path(&format!("out{}", self.of.number), "")
    }

    fn row(&self, amount: u64) -> Row {
        Row { id: 0, amount, note: format!("{}\n\"", self.output.note()) }
    }

    fn csv(&self) -> FileWriter<Row, batch_core::io::CsvOutput> {
        let file = Csv::create(self.output_path())
            .columns(["id", "amount", "note"])
            .encoding(self.output.encoding);
        self.rolling(
            file.line_end(self.output.line_end).footer(|totals| format!("END{}", totals.items)),
        )
    }

    fn rolling<T, F>(&self, writer: FileWriter<T, F>) -> FileWriter<T, F> {
        self.output
            .per_file
            .into_iter()
            .fold(writer, |writer, items| writer.roll_every(items as u64))
    }

    fn transform(&self, rows: impl Pipeline<Item = Row>) -> Result<u64> {
        let running = |sum: &mut u64, amount| {
            *sum += amount;
            Ok([*sum])
        };
        match self.stages {
            Stages::Map | Stages::Join => self.finish(rows.map(|row| row.amount)),
            Stages::Keyed => {
                let files = Lines::create(self.beside("{}")).file_per(|value| value % KEYS);
                let values = rows.map(|row| row.amount + self.number * MARK);
                Ok(values.write(files.title_with(|totals| totals.items.to_string()))?.written)
            }
            Stages::Sort => self.finish(
                rows.call(|row, id| self.ask(row, id))
                    .sorted_by_key(|amount| Reverse(amount / 3))
                    .scan(100, running)
                    .allow_skips(),
            ),
            Stages::Phases => {
                let id = |reject: Rejected| reject.text?.split(',').next()?.parse::<u64>().ok();
                let rejects = Lines::create(self.beside("rejects"));
                self.finish(
                    rows.rejects_to(adapt(move |reject| id(reject).unwrap_or(MARK), rejects))
                        .unique_by(|row| row.amount)
                        .join_by(Vec::from_iter(0..2 * KEYS), |row| row.id % 5, |n| n % KEYS)
                        .flat_map(|joined| match joined {
                            Joined::Both(row, partner) => Some((row.amount, partner)),
                            _ => None,
                        })
                        .aggregate(
                            |pair| pair.0 % 7,
                            0,
                            |total, pair| *total = mix(*total, pair.0 + pair.1) % MARK,
                        )
                        .map(|group| group.total),
                )
            }
            Stages::Expand => {
                self.finish(rows.flat_map(|row| vec![row.amount; row.id as usize % 3]))
            }
            Stages::Scan => self.finish(
                rows.map(|row| row.amount)
                    .scan(100, running)
                    .allow_skips()
                    .at_end(|sum| Ok([*sum + 1]))
                    .map(|sum| sum * 2),
            ),
            Stages::Group => {
                let groups = rows
                    .group_by(|row| row.id / 5, 100, |sum, row| *sum += row.amount)
                    .allow_skips();
                self.finish(groups.map(|group| group.total).scan(0, running).allow_skips())
            }
            Stages::CallThenScan => self.finish(
                rows.call(|row, id| self.ask(row, id))
                    .concurrency(3)
                    .scan(100, running)
                    .allow_skips(),
            ),
        }
    }

    fn ask(&self, row: &Row, id: &str) -> Result<u64> {
        if row.id == self.unreachable.load(Relaxed) {
            return Err(anyhow!("no answer")).transient();
        }
        self.called.lock().insert((row.id, id.into(), self.number));
        Ok(row.amount)
    }

    fn finish(&self, values: impl Pipeline<Item = u64>) -> Result<u64> {
        let values = values.map(|value| value + self.number * MARK);
        match self.end {
            End::File => Ok(values.map(|value| self.row(value)).write(self.csv())?.written),
            End::Both => {
                Ok(values.write(tee(adapt(|value| self.row(value), self.csv()), self.of))?.written)
            }
            End::Service => Ok(values.write(self.of)?.written),
            End::Fold => values.fold(0, |digest, value| *digest = mix(*digest, value)),
        }
    }
}

fn layout() -> Layout {
    Layout::new([Column::number("id", 4), Column::number("amount", 8), Column::text("note", 4)])
}

fn check(row: Row) -> Result<Row> {
    StepContext::current().count("amounts", row.amount);
    ensure!(row.amount != UNPROCESSABLE, "unlucky");
    Ok(row)
}

pub fn mix(digest: u64, value: u64) -> u64 {
    digest.wrapping_mul(31).wrapping_add(value + 1)
}

/// A service that takes a whole request or none of it, and ignores an item that it already has.
impl Writer for &Workload {
    type Item = u64;
    const ROLLS_BACK: bool = true;

    fn write(&mut self, chunk: &Chunk<u64>) -> Result<()> {
        ensure!(
            self.end == End::Both || chunk.iter().all(|value| value % MARK != UNWRITABLE),
            "declined"
        );
        let (values, ids) = &mut *self.delivered.lock();
        values.extend(chunk.with_ids().filter_map(|(id, value)| ids.insert(id).then_some(value)));
        Ok(())
    }
}
