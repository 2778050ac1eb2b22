//! The real engine and the real redb, on a simulated disk, against a model.
//!
//! A history is a random job that is run until it completes, with a fault in each of its first few
//! executions. Between them its lookup table, its build and its folder may change. `BATCH_HISTORIES` sets how many there are, and `BATCH_SEED` the first seed. A seed
//! fixes the job and the faults; where several threads run, their order still varies.
#![cfg(test)]

mod disk;
mod files;
mod workload;

use std::collections::HashSet;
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
use self::workload::{End, Expected, Workload, edition, mix};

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
    /// Each build and rate that has been in force, of which the last is.
    editions: Vec<(u64, u64)>,
    /// Those that were taken back after a refusal.
    undone: Vec<(u64, u64)>,
    latecomers: usize,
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
            if !workload.writes_a_set() {
                workload.outputs(0).iter().for_each(|(path, _)| disk.put(path, OLD_OUTPUT));
            }
        }
        let history = Self {
            rng,
            disk,
            workloads,
            editions: vec![(0, 0)],
            undone: Vec::new(),
            latecomers: 0,
        };
        history.deploy();
        history
    }

    fn deploy(&self) {
        let (build, rate) = self.editions[self.editions.len() - 1];
        self.disk.put("/rate".as_ref(), format!("{rate}\n").as_bytes());
        self.workloads.iter().for_each(|workload| workload.build.store(build, Relaxed));
    }

    /// The outcome may be that of any of these, but never a mix.
    fn editions(&self) -> impl Iterator<Item = u64> {
        self.editions.iter().chain(&self.undone).map(|&(build, rate)| edition(build, rate))
    }

    /// What may happen while a run waits to be resumed.
    fn disturb(&mut self) -> Result<()> {
        let fresh = (self.editions.len() + self.undone.len()) as u64;
        let (build, rate) = self.editions[self.editions.len() - 1];
        // Two partitions could each be midway in another edition, and only force would do then.
        match self.rng.u8(..if self.workloads.len() == 1 { 6 } else { 1 }) {
            1 => self.editions.push((fresh, rate)),
            2 => self.editions.push((build, fresh)),
            3 if self.latecomers == 0 => {
                let run = self.harness()?.operator()?.run(1);
                if run.is_ok_and(|run| run.steps.iter().any(|step| step.counts.commits > 0)) {
                    self.disk.put(&self.workloads[0].latecomer(), b"never to be read");
                    self.latecomers = 1;
                }
            }
            _ => {}
        }
        self.deploy();
        Ok(())
    }

    /// All that the outside world can see.
    fn visible(&self) -> impl PartialEq + use<> {
        let names =
            self.disk.names().into_iter().filter(|path| !path.to_string_lossy().starts_with("/."));
        let files: Vec<_> = names.map(|path| (self.disk.get(&path), path)).collect();
        let effects = |workload: &Workload| {
            (workload.delivered.lock().clone(), workload.called.lock().clone())
        };
        (files, self.workloads.iter().map(effects).collect::<Vec<_>>())
    }

    fn harness(&self) -> Result<Harness, OperatorError> {
        let store = RedbStore::with_backend(self.disk.store_file())?;
        let harness = Harness::new::<simulated>()
            .store(Arc::new(store))
            .disk(Arc::new(self.disk.clone()))
            .spill_folder("/");
        let builds = 0..self.editions[self.editions.len() - 1].0;
        Ok(builds.fold(harness, |harness, _| harness.rebuilt::<simulated>()))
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
                let versions: Vec<_> =
                    self.editions().map(|edition| workload.outputs(edition)).collect();
                let is_whole = |index: usize| {
                    let old = (!workload.writes_a_set()).then_some(OLD_OUTPUT);
                    self.disk.get(&versions[0][index].0).as_deref() == old
                        || versions.iter().any(|files| self.holds(&files[index]))
                };
                ensure!((0..versions[0].len()).all(is_whole), "half a file is visible");
                // The same bytes under a new stamp, which a restart has to verify.
                if self.rng.bool() {
                    workload
                        .inputs()
                        .iter()
                        .for_each(|(path, bytes)| self.disk.put(path, &compress(path, bytes)));
                }
            }
            self.disturb()?;
        }
        while !self.execute(false)? {}
        self.disk.restart(true);
        self.compare()
    }

    /// One process, from opening the store to closing it. Returns false if it was refused, after
    /// taking back the last change.
    fn execute(&mut self, faulty: bool) -> Result<bool> {
        let (before, rng) = (self.visible(), &mut self.rng);
        let unreachable = if faulty && rng.bool() { rng.u64(..40) } else { u64::MAX };
        self.workloads.iter().for_each(|workload| workload.unreachable.store(unreachable, Relaxed));
        let options = RunOptions::new()
            .chunk_size([1, 3, 10, 100][rng.usize(..4)])
            .threads(rng.usize(1..4))
            .memory([1, 4000, 1 << 28][rng.usize(..3)]);
        let interval = Duration::from_micros([0, 0, 200, 100_000][rng.usize(..4)]);
        let stop = (faulty && rng.u8(..6) == 0).then(|| Point::Chunk("pipeline", rng.u64(1..8)));
        let result = self.harness().and_then(|harness| {
            let mut harness = harness.checkpoint_interval(interval);
            stop.map(|point| harness.stop_at(point));
            harness.options(options).run(|| simulated(1, &self.workloads))
        });
        match result {
            Err(OperatorError::AlreadyCompleted { .. }) => Ok(true),
            Err(OperatorError::Store(batch_core::store::Error::Io { .. })) if faulty => Ok(true),
            Ok(run) if run.status == Status::Completed || (faulty && run.exit_code != Some(6)) => {
                Ok(true)
            }
            Ok(run) if run.exit_code == Some(6) && self.editions.len() > 1 => {
                ensure!(self.visible() == before, "a refusal has touched something");
                self.undone.extend(self.editions.pop());
                self.deploy();
                Ok(false)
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
            let called = workload.called.lock();
            let is_outcome = |&edition: &u64| {
                let values = workload.model(edition).values;
                let intact = match workload.end {
                    End::File => true,
                    End::Service | End::Both => workload.delivered.lock().0 == values,
                    End::Fold => step.value == Some(values.into_iter().fold(0, mix).into()),
                };
                intact
                    && workload.outputs(edition).iter().all(|file| self.holds(file))
                    && called.iter().all(|call| call.2 == edition)
            };
            let expected =
                workload.model(self.editions().find(is_outcome).context("the output differs")?);
            let rows: HashSet<_> = called.iter().map(|call| call.0).collect();
            let ids: HashSet<_> = called.iter().map(|call| &call.1).collect();
            ensure!(
                [rows.len(), ids.len()] == [called.len(); 2],
                "a row has two ids, or an id two rows"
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
                    .map(|w| w.inputs().len() + w.outputs(0).len())
                    .sum::<usize>()
                    + 1
                    + self.latecomers,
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
