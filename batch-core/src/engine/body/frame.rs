use std::sync::Arc;

use anyhow::{Error, Result, anyhow};
use batch_store::{Counts, Edit, Kind, Status, Step};
use parking_lot::Mutex;

use crate::engine::failure::error::{find_cause, messages};
use crate::engine::listener::is_telling;
use crate::engine::remote::Mode;
use crate::engine::run::Shared;
use crate::engine::stray::is_stray;
use crate::engine::{ExecutionState, Halt, Listeners, Outcome, Settings, StepError, StepRun};
use crate::graph::Scope;
use crate::work::{Ambient, Clock, Entered};

/// Where in a job the current thread is.
#[derive(Clone, Default)]
pub(crate) struct Frame {
    pub run: Arc<ExecutionState>,
    pub step: Option<Arc<StepRun>>,
    pub(crate) scope: Scope,
    pub(crate) sequence: Arc<Mutex<Sequence>>,
    pub(crate) listeners: Listeners,
    pub(crate) partition: Option<Arc<PartitionHooks>>,
    /// The name of the innermost job; empty outside any.
    pub(crate) job: &'static str,
    /// The innermost call of a job that has an identity.
    pub(crate) call: Option<Arc<Step>>,
    pub(crate) mode: Mode,
    /// The number of the innermost error handler around this place; zero outside any.
    pub(crate) handler: u32,
}

/// One sequential line of the body: the body itself, or a branch of a split or partition.
#[derive(Default)]
pub(crate) struct Sequence {
    /// That of the branch.
    pub origin: BodyPosition,
    pub next_position: u32,
    pub halt: Option<Halt>,
    pub handlers_entered: u32,
    /// Failures that the body may still be reacting to.
    pub open: Vec<Failure>,
    /// The last failed step that the body has put behind it.
    pub settled: Option<String>,
}

/// Where the body has come to.
#[derive(Clone, Default)]
pub(crate) struct BodyPosition {
    pub place: Vec<u32>,
    /// The failed steps that it is reacting to.
    pub handles: Vec<String>,
}

impl BodyPosition {
    /// Returns whether that has changed `record`.
    pub fn mark(self, record: &mut Step) -> bool {
        let moved = (&record.place, &record.handles) != (&self.place, &self.handles);
        (record.place, record.handles) = (self.place, self.handles);
        moved
    }
}

pub(crate) struct Failure {
    causes: Vec<String>,
    handlers_before: u32,
}

impl Frame {
    pub fn of(ambient: &Ambient) -> Option<&Self> {
        ambient.context.as_ref()?.downcast_ref()
    }

    /// The frame in which a step or job that is called now runs, and its surroundings.
    pub fn for_call() -> (Self, Ambient) {
        let mut ambient = Ambient::clone(&Ambient::current());
        let frame = match Self::of(&ambient) {
            Some(frame) if frame.step.is_none() => frame.clone(),
            Some(frame) => {
                let run = ExecutionState {
                    shared: frame.run.shared.clone(),
                    host: frame.host().cloned(),
                    ..ExecutionState::default()
                };
                Self { run: Arc::new(run), ..Self::default() }
            }
            None if is_stray() => {
                let settings = Settings { is_test: false, ..Settings::default() };
                let shared = Arc::new(Shared { settings, is_stray: true, ..Shared::default() });
                Self {
                    run: Arc::new(ExecutionState { shared, ..ExecutionState::default() }),
                    ..Self::default()
                }
            }
            None => {
                ambient.clock = Clock::skipping();
                Self::default()
            }
        };
        (frame, ambient)
    }

    /// The outermost step that this thread works for.
    pub fn host(&self) -> Option<&Arc<StepRun>> {
        self.run.host.as_ref().or(self.step.as_ref())
    }

    /// Whether this is the body of a recorded job.
    pub fn is_recorded_body(&self) -> bool {
        self.step.is_none() && self.run.journal.is_some()
    }

    /// Fails the job if this thread is in its body, where `what` could turn out otherwise in a replay.
    pub fn forbid_in_body(what: &str) -> Result<()> {
        match Self::of(&Ambient::current()) {
            Some(frame) if frame.host().is_none() && !frame.job.is_empty() && !is_telling() => {
                frame.insist(Err(anyhow!(
                    "{what} in the body of the job {}, which a restart runs again and must find the \
                     same; move that into a step, and use the step's value",
                    frame.job
                )))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn enter(&self, ambient: Ambient) -> Entered {
        Ambient { context: Some(Arc::new(self.clone())), ..ambient }.enter()
    }

    pub(crate) fn halted(&self) -> Option<Halt> {
        self.run.halt.get().cloned().or_else(|| self.sequence.lock().halt.clone())
    }

    /// Lets no further step start on this sequence, or after it.
    pub(crate) fn halt(&self, halt: Halt) -> Error {
        self.sequence.lock().halt.get_or_insert(halt).to_error()
    }

    /// Fails if the job may not go on.
    pub(crate) fn check_going(&self) -> Result<()> {
        self.halted()
            .or_else(|| self.run.stop_request.get().cloned())
            .map_or(Ok(()), |halt| Err(self.halt(halt)))
    }

    /// Takes the next place on this sequence, unless the job may not go on.
    pub(crate) fn advance(&self) -> Result<BodyPosition> {
        self.check_going()?;
        let sequence = &mut *self.sequence.lock();
        // To go on outside a failure's handlers is to have dealt with it.
        let settled =
            sequence.open.extract_if(.., |failure| failure.handlers_before >= self.handler);
        sequence.settled =
            settled.flat_map(|failure| failure.causes).last().or(sequence.settled.take());
        sequence.next_position += 1;
        let place = sequence.origin.place.iter().copied().chain([sequence.next_position]).collect();
        // The failures of one fan-out run again together, so the first stands for all.
        let open = sequence.open.iter().filter_map(|failure| failure.causes.first());
        Ok(BodyPosition {
            place,
            handles: sequence.origin.handles.iter().chain(open).cloned().collect(),
        })
    }

    /// The record of a loop or a `stop!` under any of `paths`. Replay-only ends here if there is none.
    pub(crate) fn recall(&self, paths: &[String], kind: Kind) -> Result<Option<Step>> {
        let Some(journal) = &self.run.journal else { return Ok(None) };
        if !self.is_replay_only() {
            return Ok(paths.iter().find_map(|path| journal.take(path, kind)));
        }
        paths
            .iter()
            .find_map(|path| journal.peek(path, kind))
            .map(Some)
            .ok_or_else(|| self.halt_unfinished())
    }

    /// Has the next commit save such a record.
    pub(crate) fn note(&self, record: &Step) {
        self.run.stage((!self.is_replay_only()).then_some(Edit::Step(record)));
    }

    /// Notes a failure that the body is about to see, and gives it its stored form.
    pub(crate) fn fail(&self, messages: &[String], causes: Vec<String>) -> Error {
        let sequence = &mut *self.sequence.lock();
        sequence
            .open
            .push(Failure { causes: causes.clone(), handlers_before: sequence.handlers_entered });
        StepError::new(messages, causes).into()
    }

    /// The steps to blame for an error that leaves this sequence: those that it came from or, if the
    /// body made it, the last failure that the body was reacting to.
    pub(crate) fn blame(&self, error: &Error) -> Vec<String> {
        match find_cause::<StepError>(error) {
            Some(error) => error.causes.clone(),
            None => {
                self.sequence.lock().open.last().map(|last| last.causes.clone()).unwrap_or_default()
            }
        }
    }

    /// What the caller of a job sees of its result.
    pub(crate) fn conclude<T>(&self, result: Result<T>) -> Result<T> {
        match (self.halted(), result) {
            (Some(halt), _) => Err(halt.to_error()),
            (None, Err(error)) if self.run.journal.is_some() => {
                Err(StepError::new(&messages(&error), self.blame(&error)).into())
            }
            (None, result) => result,
        }
    }

    pub(crate) fn outcome<'a, T>(&self, result: &'a Result<T>) -> Outcome<'a> {
        let status = match (result, self.halted()) {
            (Ok(_), _) => Status::Completed,
            (Err(_), Some(Halt::Stopped { .. })) => Status::Stopped,
            (Err(_), _) => Status::Failed,
        };
        Outcome { status, error: result.as_ref().err(), counts: Counts::default() }
    }

    /// Fails the job if `result` is an error, in a way that no handler sees: a replay would not
    /// repeat it, and would take another path.
    pub(crate) fn insist<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| self.run.halt(Halt::Failed(messages(&error).join(": "))))
    }
}

pub(crate) fn nest(change: impl FnOnce(&mut Frame)) -> Entered {
    let (mut frame, ambient) = Frame::for_call();
    change(&mut frame);
    frame.enter(ambient)
}

/// Enters a labelled block.
pub fn label(name: &str) -> Entered {
    nest(|frame| frame.scope = frame.scope.inside(name))
}

/// Enters an arm of a decision that looks at the latest step's result.
pub fn handler() -> Entered {
    nest(|frame| {
        let mut sequence = frame.sequence.lock();
        sequence.handlers_entered += 1;
        frame.handler = sequence.handlers_entered;
    })
}

/// Tells listeners of a partition only when it starts a step, so that a finished one stays silent.
pub(crate) struct PartitionHooks {
    pub key: String,
    pub listeners: Listeners,
    pub announced: Mutex<bool>,
    pub outer: Option<Arc<Self>>,
}

impl PartitionHooks {
    pub fn announce(&self) -> Result<()> {
        self.outer.iter().try_for_each(|outer| outer.announce())?;
        let mut announced = self.announced.lock();
        if std::mem::replace(&mut *announced, true) {
            return Ok(());
        }
        self.listeners.tell(|listener| listener.before_partition(&self.key))
    }
}
