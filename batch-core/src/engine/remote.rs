//! A `partition!` whose keys are done by other processes.
//!
//! No closure travels. A worker replays the body from the store until it comes to the partition,
//! and runs its keys there. The coordinator replays the keys to see which are unfinished, has those
//! done, and in the end replays them once more for their values.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use batch_store::{Dispatch, Edit, Share, ShareEnd, StepFile};
use parking_lot::Mutex;

use super::journal::Journal;
use super::{Frame, Halt};
use crate::secret::describe;
use crate::text::count;
use crate::value::random_id;
use crate::work::Ambient;

const LOOK_AT_STORE: Duration = Duration::from_millis(100);
/// The cluster is asked at first after the shorter time, and then ever less often.
const ASK_CLUSTER: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(15));
const WAIT_FOR_STOP: Duration = Duration::from_secs(60);
/// Submissions in a row that may finish no key.
const FRUITLESS_ROUNDS: usize = 3;
/// How often one worker is started anew while the others are at work.
const REVIVALS: usize = 3;

/// What this process is to a run's partitions.
#[derive(Clone, Default)]
pub(crate) enum Role {
    #[default]
    Alone,
    Coordinator(Arc<dyn Launch>),
    Worker(Arc<Assignment>),
}

impl Role {
    pub(super) fn note(&self, file: &StepFile) {
        let Self::Worker(work) = self else { return };
        match file {
            StepFile::Written(written) => drop(work.outputs.lock().insert(written.path.clone())),
            StepFile::Read(read) | StepFile::Lookup(read) => {
                work.outputs.lock().remove(&read.path);
            }
            _ => {}
        }
    }
}

pub(crate) struct Assignment {
    pub dispatch: Dispatch,
    pub worker: usize,
    pub host: String,
    /// Whether all of its keys have come to an end.
    pub done: AtomicBool,
    /// The files that it has written, but for scratch files that it has read back.
    pub outputs: Mutex<BTreeSet<PathBuf>>,
}

impl Assignment {
    pub fn keys(&self) -> impl Iterator<Item = usize> {
        self.dispatch.keys.iter().copied().skip(self.worker).step_by(self.dispatch.workers)
    }
}

/// How a sequence treats the steps that it comes to.
#[derive(Clone, Default)]
pub(crate) enum Mode {
    #[default]
    Live,
    /// It runs and records nothing. At the first unfinished step it halts, and raises the flag.
    ReplayOnly(Arc<AtomicBool>),
    /// Workers have just done them, so not even an `always_run` step runs again.
    Settled,
}

/// Has workers started somewhere.
pub(crate) trait Launch: Send + Sync {
    fn most_workers(&self) -> usize;

    /// How long to wait while no worker runs.
    fn patience(&self) -> Duration;

    /// Fills in what its workers are to check.
    fn prepare(&self, dispatch: &mut Dispatch) -> Result<()>;

    fn submit(&self, run: u64, dispatch: &Dispatch) -> Result<()>;

    fn look(&self, dispatch: &Dispatch) -> Result<Sighting>;

    /// Starts anew some workers that the cluster has abandoned.
    fn revive(&self, run: u64, dispatch: &Dispatch, workers: &[usize]) -> Result<()>;

    fn cancel(&self, dispatch: &Dispatch) -> Result<()>;

    /// Fails if a worker has left files where this process does not see them.
    fn check_outputs(&self, shares: &[Share]) -> Result<()>;

    /// Undoes [`prepare`](Self::prepare), and ends what the workers have left running.
    fn tidy(&self, dispatch: &Dispatch);
}

/// What a cluster says of a dispatch.
pub(crate) struct Sighting {
    /// Whether it runs or will run any worker.
    pub is_active: bool,
    /// The workers that have ended, well or not, and that it will not start again.
    pub abandoned: Vec<usize>,
    /// Why workers are waiting or have failed, in its own words.
    pub reasons: String,
}

pub(super) struct Coordinator<'a> {
    pub frame: &'a Frame,
    pub journal: &'a Journal,
    pub launcher: &'a dyn Launch,
    pub partition: &'a str,
    pub limit: Option<usize>,
}

/// How a dispatch has ended.
struct Round {
    shares: Vec<Share>,
    reasons: String,
}

impl Coordinator<'_> {
    /// Returns when no key is `unfinished`. No handler may see an error of this.
    pub fn settle(&self, unfinished: impl Fn() -> Result<Vec<usize>>) -> Result<()> {
        self.rounds(unfinished).map_err(|error| {
            match (self.frame.halted(), self.frame.run.stop_request.get()) {
                (Some(halt), _) => halt.to_error(),
                (None, Some(stop)) => self.frame.halt(stop.clone()),
                (None, None) => self.frame.run.halt(Halt::Failed(describe(&error))),
            }
        })
    }

    fn rounds(&self, unfinished: impl Fn() -> Result<Vec<usize>>) -> Result<()> {
        let (id, repository) = (self.journal.owner.id(), &self.journal.repository);
        let standing =
            repository.dispatches(id)?.into_iter().find(|found| found.partition == self.partition);
        if let Some(dispatch) = standing {
            tracing::info!("attaching to {}", dispatch.name);
            self.conclude(&dispatch, Ok(()))?;
        }
        let (mut keys, mut fruitless) = (unfinished()?, 0);
        while !keys.is_empty() {
            let (before, dispatch) = (keys.len(), self.record(keys)?);
            tracing::info!(
                "sending {} to {} as {}",
                count(before, "partition"),
                count(dispatch.workers, "worker"),
                dispatch.name
            );
            let submitted =
                self.launcher.submit(id, &dispatch).context("cannot submit the workers");
            let Round { shares, reasons } = self.conclude(&dispatch, submitted)?;
            keys = unfinished()?;
            fruitless = if keys.len() < before { 0 } else { fruitless + 1 };
            if shares.is_empty() {
                bail!("no worker of {} has reached the store; {reasons}", dispatch.name);
            } else if fruitless == FRUITLESS_ROUNDS {
                bail!(
                    "the workers of {} keep ending early; {reasons}",
                    count(keys.len(), "partition")
                );
            } else if !keys.is_empty() {
                tracing::warn!("some workers of {} have ended early; {reasons}", dispatch.name);
            }
        }
        Ok(())
    }

    /// Before the cluster hears of it, so that a crash cannot leave workers that nobody knows of.
    fn record(&self, keys: Vec<usize>) -> Result<Dispatch> {
        let mut dispatch = Dispatch {
            name: format!("batch-{}-{:012x}", self.journal.owner.id(), random_id() >> 80),
            partition: self.partition.into(),
            workers: keys
                .len()
                .min(self.launcher.most_workers())
                .min(self.limit.unwrap_or(usize::MAX))
                .max(1),
            keys,
            build: 0,
            execution: self.journal.execution,
            force: self.frame.run.shared.settings.force,
            landmarks: Vec::new(),
        };
        self.launcher.prepare(&mut dispatch)?;
        self.frame.run.stage([Edit::Dispatch(&dispatch)]);
        self.frame.run.commit().map(|()| dispatch)
    }

    /// Waits for the workers, shuts them out, and takes in what they have recorded.
    fn conclude(&self, dispatch: &Dispatch, submitted: Result<()>) -> Result<Round> {
        let round = match submitted.map(|()| self.wait(dispatch)) {
            // The workers have the store's outage to survive too, and a restart attaches to them.
            Ok(Err(error)) if error.is::<batch_store::Error>() => {
                return Err(self.frame.run.halt(Halt::Store(error.downcast()?)));
            }
            Ok(round) => round.inspect_err(|_| self.cancel(dispatch)),
            Err(error) => Err(error),
        };
        self.journal.remote.lock().remove(&dispatch.name);
        // With files astray the dispatch stands, so that a restart looks for them again.
        let found =
            round.as_ref().map_or(Ok(()), |round| self.launcher.check_outputs(&round.shares));
        self.frame.run.stage(found.is_ok().then_some(Edit::Withdraw(&dispatch.name)));
        self.frame.run.commit()?;
        self.launcher.tidy(dispatch);
        self.journal.reload()?;
        found.and(round)
    }

    fn wait(&self, dispatch: &Dispatch) -> Result<Round> {
        let (id, repository) = (self.journal.owner.id(), &self.journal.repository);
        let (mut interval, mut asked, mut at_work) =
            (ASK_CLUSTER.0, Instant::now(), Instant::now());
        let (mut is_active, mut reasons) = (true, String::new());
        let mut revivals = vec![0; dispatch.workers];
        loop {
            // After the cluster's word that it has ended, so that no report is missed.
            let shares = repository.shares(id, &dispatch.name)?;
            for Share { worker, host, end, .. } in &shares {
                match end {
                    Some(ShareEnd::Failed(why)) => bail!("worker {worker} on {host}: {why}"),
                    Some(ShareEnd::Refused(why)) => {
                        return Err(self.frame.run.halt(Halt::Refused(why.clone())));
                    }
                    _ => {}
                }
            }
            if !is_active
                || shares.iter().filter(|share| share.end.is_some()).count() == dispatch.workers
            {
                return Ok(Round { shares, reasons });
            }
            Ambient::current().sleep(LOOK_AT_STORE)?;
            if asked.elapsed() < interval {
                continue;
            }
            (asked, interval) = (Instant::now(), interval.mul_f64(1.25).min(ASK_CLUSTER.1));
            self.journal.watch_remote(&dispatch.name)?;
            let is_working = self.is_any_working(dispatch)?;
            let said = match self.launcher.look(dispatch) {
                Ok(sighting) => {
                    is_active = sighting.is_active || is_working;
                    if is_active {
                        self.revive(dispatch, &sighting, &mut revivals)?;
                    }
                    format!("the cluster says: {}", sighting.reasons)
                }
                Err(error) => format!("the cluster does not answer: {}", describe(&error)),
            };
            if is_working {
                at_work = Instant::now();
            } else if at_work.elapsed() > self.launcher.patience() {
                bail!(
                    "no worker of {} has run for {:?}; {said}",
                    dispatch.name,
                    self.launcher.patience()
                );
            } else if said != reasons && is_active {
                tracing::info!("no worker of {} is running; {said}", dispatch.name);
            }
            reasons = said;
        }
    }

    /// So that the keys of a worker that was killed do not wait for all the others.
    fn revive(&self, dispatch: &Dispatch, seen: &Sighting, revivals: &mut [usize]) -> Result<()> {
        let (id, repository) = (self.journal.owner.id(), &self.journal.repository);
        let (shares, mut dead) = (repository.shares(id, &dispatch.name)?, Vec::new());
        for &worker in &seen.abandoned {
            let has_reported = shares.iter().any(|it| it.worker == worker && it.end.is_some());
            // If none has reached the store, another would not either.
            if let Some(revived) = revivals.get_mut(worker).filter(|revived| **revived < REVIVALS)
                && !(has_reported || shares.is_empty())
                && !repository.is_working(&dispatch.name, worker)?
            {
                *revived += 1;
                dead.push(worker);
            }
        }
        if !dead.is_empty() {
            let (workers, name) = (count(dead.len(), "worker"), &dispatch.name);
            tracing::warn!("replacing {workers} of {name} that ended early; {}", seen.reasons);
            if let Err(error) = self.launcher.revive(id, dispatch, &dead) {
                tracing::warn!("their partitions wait for the others: {}", describe(&error));
            }
        }
        Ok(())
    }

    fn is_any_working(&self, dispatch: &Dispatch) -> Result<bool> {
        Ok(is_any_working(&self.journal.repository, self.journal.owner.id(), dispatch)?)
    }

    /// Gives the workers time to reach a checkpoint.
    fn cancel(&self, dispatch: &Dispatch) {
        if let Err(error) = self.launcher.cancel(dispatch) {
            return tracing::warn!(
                "cannot cancel {}, so it is shut out: {}",
                dispatch.name,
                describe(&error)
            );
        }
        let began = Instant::now();
        while began.elapsed() < WAIT_FOR_STOP && self.is_any_working(dispatch).unwrap_or(false) {
            std::thread::sleep(LOOK_AT_STORE);
        }
    }
}

pub(crate) fn is_any_working(
    repository: &batch_store::Repository,
    id: u64,
    dispatch: &Dispatch,
) -> batch_store::Result<bool> {
    for share in repository.shares(id, &dispatch.name)?.iter().filter(|share| share.end.is_none()) {
        if repository.is_working(&dispatch.name, share.worker)? {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Frame {
    /// Whether this sequence runs and records nothing.
    pub(super) fn is_replay_only(&self) -> bool {
        matches!(self.mode, Mode::ReplayOnly(_))
    }

    /// Ends a sequence that has come to something that is not its own to do.
    pub(super) fn halt_unfinished(&self) -> anyhow::Error {
        if let Mode::ReplayOnly(unfinished) = &self.mode {
            unfinished.store(true, Relaxed);
        }
        self.halt(Halt::Stopped { reason: "the rest is another process's".into(), held: false })
    }
}
