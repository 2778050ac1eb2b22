//! One recorded attempt at an instance, from the start of its body to the record of its end.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use batch_store::{Edit, Instance, Owner, Repository, ShareEnd, Status, Step, Time};
use parking_lot::Mutex;
use tracing::Level;

use super::body::called::Calls;
use super::evidence::files::as_file_time;
use super::evidence::loads::close_loads;
use super::evidence::receipts::Receipts;
use super::journal::Journal;
use super::remote::{Mode, Role};
use super::run::Shared;
use super::scratch::discard_scratch;
use super::{ExecutionState, Frame, Halt, Resumption, Settings};
use crate::graph::Graph;
use crate::secret::describe;
use crate::text::shell_word;
use crate::work::{Ambient, Clock, catch};

/// How often to look for an operator's stop and to save progress.
const WATCH_INTERVAL: Duration = Duration::from_millis(200);
/// There may be a thousand of them.
const WORKER_WATCH_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Execution {
    pub run: Arc<ExecutionState>,
    instance: Instance,
    repository: Repository,
    ambient: Ambient,
}

impl Execution {
    /// `instance` is already recorded as started, with this execution as its last.
    pub fn new(
        (owner, instance): (Arc<Owner>, Instance),
        resumption: Resumption,
        graph: &Graph,
        (settings, repository, clock): (Settings, Repository, Clock),
    ) -> Self {
        let span =
            tracing::span!(parent: None, Level::ERROR, "job", run = instance.id, job = graph.name);
        let ambient = Ambient { span, ..Ambient::new(clock) };
        let mut pauses = pauses(&instance, &resumption.steps);
        // Workers have been writing all along.
        pauses.truncate(pauses.len().saturating_sub(resumption.attaches.into()));
        let receipts = Receipts::default();
        resumption.steps.iter().filter(|_| !settings.force).for_each(|step| receipts.note(step));
        let mut files = resumption.steps.iter().flat_map(|step| step.files.values());
        let has_scratch = files.any(|file| matches!(file, batch_store::StepFile::Scratch(_)));
        let journal = Journal {
            owner,
            repository: repository.clone(),
            remote: Mutex::default(),
            instance: instance.clone(),
            execution: instance.executions.len(),
            graph: graph.steps().into_iter().collect(),
            pauses,
            calls: Calls::of(&resumption.steps),
            unvisited: Mutex::new(
                resumption.steps.into_iter().map(|step| (step.path.clone(), step)).collect(),
            ),
            visited: Mutex::default(),
            ignored_keys: Mutex::default(),
            may_have_loads: AtomicBool::new(!matches!(settings.role, Role::Alone)),
            may_have_litter: AtomicBool::new(has_scratch || !matches!(settings.role, Role::Alone)),
            rivals: Mutex::default(),
            upserts: Mutex::default(),
            written_under_format_1: Default::default(),
            expected: Mutex::new(resumption.expected),
            files: resumption.files,
            receipts,
            result: Default::default(),
        };
        let shared = Arc::new(Shared { settings, ..Shared::default() });
        let run = ExecutionState {
            shared,
            journal: Some(journal),
            signal: ambient.signal.clone(),
            ..ExecutionState::default()
        };
        Self { run: Arc::new(run), instance, repository, ambient }
    }

    pub fn id(&self) -> u64 {
        self.instance.id
    }

    /// Runs `body`, records how it ended, and gives the instance up.
    pub fn finish<T>(
        mut self,
        body: impl FnOnce() -> Result<T>,
    ) -> batch_store::Result<(Instance, Option<T>)> {
        let (frame, result) = self.watched(Mode::Live, WATCH_INTERVAL, body);
        let recorded = self.record_end(&frame, &result);
        // Handles and leftover work may keep the run in memory, but must not keep it alive.
        self.run.journal.iter().for_each(|journal| journal.owner.release());
        recorded?;
        let value = result.ok().filter(|_| self.instance.status == Status::Completed);
        Ok((self.instance, value))
    }

    /// Runs `body` as a worker, and says how that has ended, unless it was interrupted.
    pub fn work(self, body: impl FnOnce() -> Result<()>) -> batch_store::Result<Option<ShareEnd>> {
        let is_early = Arc::new(AtomicBool::new(false));
        let (_, result) =
            self.watched(Mode::ReplayOnly(is_early.clone()), WORKER_WATCH_INTERVAL, body);
        let is_done =
            matches!(&self.run.shared.settings.role, Role::Worker(work) if work.done.load(Relaxed));
        Ok(match self.run.halt.get().cloned() {
            Some(Halt::Store(error)) => return Err(error),
            Some(Halt::Refused(why)) => Some(ShareEnd::Refused(why)),
            Some(Halt::Failed(why)) => Some(ShareEnd::Failed(why)),
            _ if self.run.stop_request.get().is_some() => None,
            _ if is_done => Some(ShareEnd::Done),
            // A coordinator that has been restarted is running an `always_run` step again.
            _ if is_early.load(Relaxed) => {
                tracing::warn!("a step before the partition is unfinished");
                None
            }
            _ => {
                let cause = result.err().map_or("it ended".into(), |error| describe(&error));
                Some(ShareEnd::Failed(format!(
                    "the job's body did not come to the partition: {cause}"
                )))
            }
        })
    }

    fn watched<T>(
        &self,
        mode: Mode,
        interval: Duration,
        body: impl FnOnce() -> Result<T>,
    ) -> (Frame, Result<T>) {
        let listeners = self.run.shared.settings.listeners.clone();
        let frame = Frame { run: self.run.clone(), listeners, mode, ..Frame::default() };
        let _entered = frame.enter(self.ambient.clone());
        let result = thread::scope(|scope| {
            let (_running, ended) = mpsc::channel::<()>();
            let watch = move || {
                while ended.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                    self.watch();
                }
            };
            self.ambient.spawn(scope, "batch-watch", watch)?;
            catch(body)
        });
        (frame, result)
    }

    fn watch(&self) {
        // A store that cannot be read fails the next commit, which reports it.
        if self.repository.stop_requested(self.id()).unwrap_or(false) {
            self.run.request_stop("an operator asked", true);
        }
        self.run.active.lock().iter().for_each(|step| step.stage_progress());
        let _ = self.run.commit();
    }

    fn record_end<T>(&mut self, frame: &Frame, result: &Result<T>) -> batch_store::Result<()> {
        let Some(journal) = &self.run.journal else { return Ok(()) };
        let instance = &mut self.instance;
        let mut end = instance.executions.pop().unwrap_or_default();
        (end.status, end.error) = match (frame.halted(), result) {
            (Some(Halt::Store(error)), _) => return Err(error),
            (Some(Halt::Stopped { reason, held }), _) => {
                instance.held = held;
                (Status::Stopped, Some(reason))
            }
            (Some(Halt::Failed(message)), _) => (Status::Failed, Some(message)),
            (Some(Halt::Refused(message)), _) => {
                (end.refused, end.refused_for) = (true, self.run.refused_for.get().copied());
                (Status::Failed, Some(message))
            }
            (None, Err(error)) => {
                let causes = frame.blame(error);
                let mut message = describe(error);
                if let Some(step) =
                    frame.sequence.lock().settled.as_ref().filter(|_| causes.is_empty())
                {
                    let redo = self.run.shared.settings.command(format_args!(
                        "redo {} {}",
                        instance.id,
                        shell_word(step)
                    ));
                    message += &format!(
                        " (the job went on after {step} failed, so a restart replays that failure; {redo} runs it again)"
                    );
                }
                end.causes = Some(causes);
                (Status::Failed, Some(message))
            }
            (None, Ok(_)) => {
                if let Some((value, exit)) = journal.result.get().cloned() {
                    (instance.value, instance.exit) =
                        (Some(value), exit.map(|exit| (exit.name, exit.code)));
                }
                if journal.execution > 1 || journal.may_have_loads.load(Relaxed) {
                    close_loads(&journal.owner, &journal.repository)?;
                }
                (Status::Completed, None)
            }
        };
        let disk = &*self.run.shared.settings.disk;
        let mut steps = Vec::new();
        if end.status == Status::Completed && journal.may_have_litter.load(Relaxed) {
            // Nothing resumes a completed run, so a crash after its commit would leave these for good.
            journal.owner.commit()?;
            steps = journal.repository.steps_with_files(instance.id)?;
            let completed = steps.iter().filter(|step| step.status == Status::Completed);
            completed.for_each(|step| discard_scratch(step, disk));
        }
        end.ended = Some(self.ambient.clock.now().into());
        instance.status = end.status;
        instance.executions.push(end);
        journal.owner.stage([Edit::Instance(instance)]);
        journal.owner.commit()?;
        steps.iter().for_each(|step| discard_scratch(step, disk));
        Ok(())
    }
}

/// Of each execution. A crashed one has no end, so the last write of one of its steps stands in.
pub(super) fn last_signs_of_life(instance: &Instance, steps: &[Step]) -> Vec<Time> {
    let mut alive: Vec<Time> =
        instance.executions.iter().map(|e| e.ended.unwrap_or(e.started)).collect();
    for attempt in steps.iter().flat_map(|step| &step.executions) {
        if let Some(until) = alive.get_mut(attempt.execution.wrapping_sub(1)) {
            *until = attempt.updated.max(*until);
        }
    }
    alive
}

fn pauses(instance: &Instance, steps: &[Step]) -> Vec<Range<Time>> {
    let starts = instance.executions.iter().skip(1).map(|next| as_file_time(next.started));
    last_signs_of_life(instance, steps)
        .into_iter()
        .zip(starts)
        .map(|(end, start)| end..start)
        .collect()
}

pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}
