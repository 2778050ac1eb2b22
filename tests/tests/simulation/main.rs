//! The real engine and the real redb, on a simulated disk, against a model.
//!
//! A history is a random job that is run until it completes, with a fault in each of its first few
//! executions. `BATCH_HISTORIES` sets how many there are, and `BATCH_SEED` the first seed. A seed
//! fixes the job and the faults; where several threads run, their order still varies.
#![cfg(test)]

mod disk;
mod files;
mod workload;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use batch_core::Status;
use batch_core::operator::{OperatorError, RunOptions};
use batch_core::prelude::*;
use batch_core::store::RedbStore;
use batch_core::testing::{Harness, Point};
use batch_tests::effort;
use fastrand::Rng;

use self::disk::{Fault, Omission, SimulatedDisk};
use self::files::{compress, decompress};
use self::workload::{End, Expected, Workload, mix};

const OLD_OUTPUT: &[u8] = b"yesterday";

#[chunk(skip(limit = 1000))]
fn pipeline(workload: &Workload) -> Result<u64> {
    workload.run()
}

#[job]
fn simulated(_day: u8, #[param(from = &[])] workloads: &[Workload]) -> Result<Vec<u64>> {
    partition!(for index in 0..workloads.len() {
        pipeline(&workloads[index])
    })
}

struct History {
    rng: Rng,
    disk: SimulatedDisk,
    workloads: Vec<Workload>,
}

impl History {
    fn new(seed: u64, omission: Option<Omission>) -> Self {
        let (mut rng, disk) = (Rng::with_seed(seed), SimulatedDisk::new(seed, omission));
        let workloads: Vec<_> =
            (0..1 + rng.usize(..4) / 3).map(|number| Workload::new(&mut rng, number)).collect();
        for workload in &workloads {
            workload
                .inputs()
                .iter()
                .for_each(|(path, bytes)| disk.put(path, &compress(path, bytes)));
            if !workload.is_rolled() {
                workload.outputs().iter().for_each(|(path, _)| disk.put(path, OLD_OUTPUT));
            }
        }
        Self { rng, disk, workloads }
    }

    fn harness(&self) -> Result<Harness, OperatorError> {
        let store = RedbStore::with_backend(self.disk.store_file())?;
        Ok(Harness::new::<simulated>().store(Arc::new(store)).disk(Arc::new(self.disk.clone())))
    }

    fn holds(&self, (path, bytes): &(PathBuf, Vec<u8>)) -> bool {
        self.disk.get(path).and_then(|found| decompress(path, &found)).as_ref() == Some(bytes)
    }

    fn play(&mut self) -> Result<()> {
        drop(self.harness()?);
        for _ in 0..self.rng.u8(1..6) {
            let fault =
                [Fault::PowerCut, Fault::PowerCut, Fault::Kill, Fault::Error, Fault::FalseError]
                    [self.rng.usize(..5)];
            let horizon = [40, 120, 400][self.rng.usize(..3)];
            self.disk.plan(self.rng.u32(..horizon), fault);
            self.execute(true)?;
            self.disk.restart(self.rng.u8(..4) == 0);
            for workload in &self.workloads {
                let is_whole = |file: &(PathBuf, _)| {
                    self.holds(file)
                        || self.disk.get(&file.0).as_deref()
                            == (!workload.is_rolled()).then_some(OLD_OUTPUT)
                };
                ensure!(workload.outputs().iter().all(is_whole), "half a file is visible");
                // The same bytes under a new stamp, which a restart has to verify.
                if self.rng.bool() {
                    workload
                        .inputs()
                        .iter()
                        .for_each(|(path, bytes)| self.disk.put(path, &compress(path, bytes)));
                }
            }
        }
        self.execute(false)?;
        self.disk.restart(true);
        self.compare()
    }

    /// One process, from opening the store to closing it.
    fn execute(&mut self, faulty: bool) -> Result<()> {
        let rng = &mut self.rng;
        let options =
            RunOptions::new().chunk_size([1, 3, 10, 100][rng.usize(..4)]).threads(rng.usize(1..4));
        let interval = Duration::from_micros([0, 0, 200, 100_000][rng.usize(..4)]);
        let stop = (faulty && rng.u8(..6) == 0).then(|| Point::Chunk("pipeline", rng.u64(1..8)));
        let result = self.harness().and_then(|harness| {
            let mut harness = harness.checkpoint_interval(interval);
            stop.map(|point| harness.stop_at(point));
            harness.options(options).run(|| simulated(1, &self.workloads))
        });
        match result {
            Err(OperatorError::AlreadyCompleted { .. }) => Ok(()),
            Err(OperatorError::Store(batch_core::store::Error::Io { .. })) if faulty => Ok(()),
            Ok(run) if run.status == Status::Completed || (faulty && run.exit_code != Some(6)) => {
                Ok(())
            }
            Ok(run) => bail!("the job does not finish: {}", run.report.error.unwrap_or_default()),
            Err(error) => Err(error.into()),
        }
    }

    fn compare(&self) -> Result<()> {
        let operator = self.harness()?.operator()?;
        let run = operator.run(1)?;
        ensure!(run.status == Status::Completed, "the completion was forgotten");
        for (workload, step) in self.workloads.iter().zip(&run.steps) {
            let expected = workload.model();
            let intact = match workload.end {
                End::File => true,
                End::Service | End::Both => workload.delivered.lock().0 == expected.values,
                End::Fold => {
                    step.value == Some(expected.values.iter().copied().fold(0, mix).into())
                }
            };
            ensure!(
                intact && workload.outputs().iter().all(|file| self.holds(file)),
                "the output differs"
            );
            let mut rejects = Vec::new();
            for reject in operator.rejects(1, Some(&step.name))? {
                let raw = reject?.1.raw.unwrap_or_default();
                let id = raw
                    .into_iter()
                    .skip_while(|byte| !byte.is_ascii_digit())
                    .take_while(u8::is_ascii_digit)
                    .take(4);
                rejects.push(String::from_utf8(id.collect())?.parse()?);
            }
            let c = &step.counts;
            let actual = Expected {
                values: expected.values.clone(),
                rejects,
                counts: [c.read, c.written, c.filtered, c.skipped, c.counter("amounts")],
            };
            ensure!(actual == expected, "expected {expected:?}, found {actual:?}");
        }
        ensure!(
            self.disk.names().len()
                == self
                    .workloads
                    .iter()
                    .map(|w| w.inputs().len() + w.outputs().len())
                    .sum::<usize>(),
            "litter: {:?}",
            self.disk.names()
        );
        Ok(())
    }
}

#[test]
fn any_history_of_faults_ends_like_an_undisturbed_run() {
    let (first, histories) = (effort("BATCH_SEED", 0), effort("BATCH_HISTORIES", 2000));
    let (next, faults) = (AtomicU64::new(first), AtomicU64::new(0));
    let play = || {
        while let seed = next.fetch_add(1, Relaxed)
            && seed < first + histories
        {
            let mut history = History::new(seed, None);
            if let Err(error) = history.play() {
                next.store(first + histories, Relaxed);
                panic!("BATCH_SEED={seed} BATCH_HISTORIES=1: {error:#}\n{:?}", history.workloads);
            }
            faults.fetch_add(history.disk.faults(), Relaxed);
        }
    };
    thread::scope(|scope| {
        (0..thread::available_parallelism().unwrap().get()).for_each(|_| drop(scope.spawn(play)));
    });
    println!("{histories} histories, {faults:?} faults");
}

#[test]
fn leaving_out_a_sync_or_the_truncation_is_caught() {
    for omission in [Omission::OutputSync, Omission::FolderSync, Omission::Truncation] {
        let caught = (0..500).find_map(|seed| {
            History::new(seed, Some(omission)).play().err().map(|error| (seed, error))
        });
        let (seed, error) = caught.unwrap_or_else(|| panic!("{omission:?} went unnoticed"));
        println!("{omission:?}: caught by seed {seed}: {error:#}");
    }
}
