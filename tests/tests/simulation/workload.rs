//! A random job, and beside it a trivial model of what it must produce.

use std::collections::HashSet;
use std::path::PathBuf;

use batch_core::prelude::*;
use fastrand::Rng;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug)]
enum Stages {
    Map,
    Expand,
    Scan,
    Group,
    CallThenScan,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    File,
    Service,
    Fold,
}

/// One partition's pipeline and data.
#[derive(Debug)]
pub struct Workload {
    pub input: PathBuf,
    pub output: PathBuf,
    stages: Stages,
    pub end: End,
    /// `None` is a record that does not parse.
    amounts: Vec<Option<u64>>,
    line_end: &'static str,
    /// What the service has accepted, and under which ids.
    pub delivered: Mutex<(Vec<u64>, HashSet<String>)>,
}

#[derive(Deserialize)]
struct Row {
    id: u64,
    amount: u64,
}

#[derive(Serialize)]
struct Out {
    value: u64,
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
const UNWRITABLE: u64 = 7;

impl Workload {
    pub fn new(rng: &mut Rng, number: usize) -> Self {
        let (rows, bad) = ([0, 1, 12, 40, 150][rng.usize(..5)], [0.0, 0.1][rng.usize(..2)]);
        Self {
            input: format!("/in{number}.csv").into(),
            output: format!("/out{number}.csv").into(),
            stages: [
                Stages::Map,
                Stages::Expand,
                Stages::Scan,
                Stages::Group,
                Stages::CallThenScan,
            ][rng.usize(..5)],
            end: [End::File, End::File, End::File, End::Service, End::Fold][rng.usize(..5)],
            amounts: (0..rows).map(|_| Some(rng.u64(..40)).filter(|_| rng.f64() >= bad)).collect(),
            line_end: ["\n", "\r\n", "\r"][rng.usize(..3)],
            delivered: Mutex::default(),
        }
    }

    pub fn input_bytes(&self) -> Vec<u8> {
        let row = |(id, amount): (usize, &Option<u64>)| {
            let note = ["plain", "\"two\nlines, é\"", "\"\"\"\""][id % 3];
            format!(
                "{id},{},{note}{}",
                amount.map_or("?".into(), |amount| amount.to_string()),
                self.line_end.repeat(1 + id % 11 / 10)
            )
        };
        format!(
            "id,amount,note{}{}",
            self.line_end,
            self.amounts.iter().enumerate().map(row).collect::<String>()
        )
        .into()
    }

    pub fn output_bytes(values: &[u64]) -> Vec<u8> {
        values.iter().fold("value\n".to_owned(), |text, value| format!("{text}{value}\n")).into()
    }

    pub fn run(&self) -> Result<u64> {
        let rows = Csv::read(&self.input).try_map(|row: Row| {
            StepContext::current().count("amounts", row.amount);
            ensure!(row.amount != UNPROCESSABLE, "unlucky");
            Ok(row)
        });
        let running = |sum: &mut u64, amount| {
            *sum += amount;
            Ok([*sum])
        };
        match self.stages {
            Stages::Map => self.finish(rows.map(|row| row.amount)),
            Stages::Expand => {
                self.finish(rows.flat_map(|row| vec![row.amount; row.id as usize % 3]))
            }
            Stages::Scan => self.finish(
                rows.map(|row| row.amount)
                    .scan(100, running)
                    .at_end(|sum| Ok([*sum + 1]))
                    .map(|sum| sum * 2),
            ),
            Stages::Group => {
                let groups = rows
                    .group_by(|row| row.id / 5, 100, |sum, row| *sum += row.amount)
                    .allow_skips();
                self.finish(groups.map(|group| group.total).scan(0, running))
            }
            Stages::CallThenScan => {
                self.finish(rows.call(|row, _| Ok(row.amount)).concurrency(3).scan(100, running))
            }
        }
    }

    fn finish(&self, values: impl Pipeline<Item = u64>) -> Result<u64> {
        match self.end {
            End::File => Ok(values
                .map(|value| Out { value })
                .write(Csv::create(&self.output).columns(["value"]))?
                .written),
            End::Service => Ok(values.write(self)?.written),
            End::Fold => values.fold(0, |digest, value| *digest = mix(*digest, value)),
        }
    }

    pub fn model(&self) -> Expected {
        let mut expected = Expected::default();
        let mut good = Vec::new();
        for (id, amount) in (0..).zip(&self.amounts) {
            expected.counts[0] += u64::from(amount.is_some());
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
            Stages::Map => good,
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
        };
        for (id, value) in outputs {
            if self.end == End::Service && value == UNWRITABLE {
                expected.rejects.push(id)
            } else {
                expected.values.push(value)
            }
        }
        expected.rejects.sort_unstable();
        (expected.counts[1], expected.counts[3]) =
            (expected.values.len() as u64, expected.rejects.len() as u64);
        expected
    }
}

pub fn mix(digest: u64, value: u64) -> u64 {
    digest.wrapping_mul(31).wrapping_add(value + 1)
}

/// A service that takes a whole request or none of it, and ignores an item that it already has.
impl Writer for &Workload {
    type Item = u64;
    const ROLLS_BACK: bool = true;

    fn write(&mut self, chunk: &Chunk<u64>) -> Result<()> {
        ensure!(!chunk.contains(&UNWRITABLE), "declined");
        let (values, ids) = &mut *self.delivered.lock();
        values.extend(chunk.with_ids().filter_map(|(id, value)| ids.insert(id).then_some(value)));
        Ok(())
    }
}
