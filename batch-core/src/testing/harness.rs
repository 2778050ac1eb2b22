use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use batch_store::{MemoryStore, Store};

use super::fault::{Fault, Mortal, Trap};
use super::{Disk, Point};
use crate::engine::{Execution, Listener, Settings, WithUrls};
use crate::job::{Job, JobDefinition, Resolved};
use crate::operator::{Operator, OperatorError, RunOptions, RunQuery, RunReport};
use crate::value::{self, Storable};
use crate::work::Clock;

/// Runs one instance of a job again and again, as an operator would after each failure.
///
/// The job is called from a closure, with ordinary arguments, so a test can pass fakes.
/// [The module](super) has an example.
pub struct Harness {
    job: JobDefinition,
    store: Arc<dyn Store>,
    settings: Settings,
    options: RunOptions,
    clock: Clock,
    pub(super) trap: Arc<Trap>,
}

/// The run after one execution. It dereferences to its [`RunReport`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Trial<T> {
    /// The run as `show` has it.
    pub report: RunReport,
    /// What the job returned, if it completed.
    pub returned: Option<T>,
}

impl<T> Trial<T> {
    /// The paths of the steps that started in this execution, rather than were replayed.
    pub fn ran(&self) -> Vec<String> {
        let started = self.steps.iter().filter(|step| {
            step.executions.last().is_some_and(|last| last.number == self.executions.len())
        });
        started.map(|step| step.name.clone()).collect()
    }
}

impl<T> Deref for Trial<T> {
    type Target = RunReport;

    fn deref(&self) -> &RunReport {
        &self.report
    }
}

impl Harness {
    /// A harness for the job `J`, with an empty store and a checkpoint after every chunk.
    pub fn new<J: Job>() -> Self {
        Self {
            job: J::DEFINITION,
            store: Arc::new(MemoryStore::default()),
            settings: Settings { checkpoint_interval: Duration::ZERO, ..Settings::default() },
            options: RunOptions::new(),
            clock: Clock::skipping(),
            trap: Arc::default(),
        }
    }

    /// Goes on with `J`, a job of the same name, as after the release of a new build.
    #[must_use]
    pub fn rebuilt<J: Job>(mut self) -> Self {
        self.settings.executable += 1;
        Self { job: J::DEFINITION, ..self }
    }

    /// Runs `body` instead of the named step's own code.
    ///
    /// # Panics
    ///
    /// If the job has no such step.
    #[must_use]
    #[track_caller]
    pub fn stub<T: Storable>(
        mut self,
        step: &str,
        body: impl Fn() -> Result<T> + Send + Sync + 'static,
    ) -> Self {
        self.assert_step(step);
        self.settings.stubs.push((step.into(), Arc::new(move || value::store(&body()?))));
        self
    }

    /// Adds a listener for the whole job.
    #[must_use]
    pub fn listener(mut self, listener: impl Listener) -> Self {
        self.settings.listeners = self.settings.listeners.with(listener);
        self
    }

    /// Records in this store instead.
    #[must_use]
    pub fn store(self, store: Arc<dyn Store>) -> Self {
        Self { store, ..self }
    }

    /// Gives pipelines this file system instead of the real one.
    #[must_use]
    pub fn disk(mut self, disk: Arc<dyn Disk>) -> Self {
        self.settings.disk = Arc::new(WithUrls(disk));
        self
    }

    /// Has sorts, joins and aggregates spill to this folder, rather than the system's temporary one.
    #[must_use]
    pub fn spill_folder(mut self, folder: impl Into<std::path::PathBuf>) -> Self {
        self.settings.spill_folder = folder.into();
        self
    }

    /// Groups the checkpoints of files by real time, as a real run does every 100 ms.
    #[must_use]
    pub fn checkpoint_interval(mut self, interval: Duration) -> Self {
        self.settings.checkpoint_interval = interval;
        self
    }

    /// Sets the flags of later executions.
    pub fn options(&mut self, options: RunOptions) -> &mut Self {
        self.options = options;
        self
    }

    /// Makes the next execution meet an error at `point`.
    #[track_caller]
    pub fn fail_at(&mut self, point: Point) -> &mut Self {
        self.plan(Fault::Fail, point)
    }

    /// Makes the next execution get a SIGTERM at `point`.
    #[track_caller]
    pub fn stop_at(&mut self, point: Point) -> &mut Self {
        self.plan(Fault::Stop, point)
    }

    /// Makes the next execution die at `point`: nothing after it is recorded.
    #[track_caller]
    pub fn crash_at(&mut self, point: Point) -> &mut Self {
        self.plan(Fault::Crash, point)
    }

    /// Does what `run` does: starts the instance or resumes it. `job` calls the job.
    ///
    /// A failure, stop or crash is a status in the result; a refusal to begin is an error.
    pub fn run<T>(&mut self, job: impl FnOnce() -> Result<T>) -> Result<Trial<T>, OperatorError> {
        self.execute(job, |this, operator, params| operator.begin(&this.job, params, &this.options))
    }

    /// Does what `resume` does, which also goes past `stop!`.
    pub fn resume<T>(
        &mut self,
        job: impl FnOnce() -> Result<T>,
    ) -> Result<Trial<T>, OperatorError> {
        self.execute(job, |this, operator, params| {
            operator.reopen(&this.job, this.newest()?.id, params, &this.options, true)
        })
    }

    /// An operator on the same store, for `redo`, `skip`, `rejects` and the rest.
    pub fn operator(&self) -> Result<Operator, OperatorError> {
        self.operator_on(self.store.clone())
    }

    /// How much time sleeps and backoffs have skipped. Parallel ones overlap.
    pub fn slept(&self) -> Duration {
        self.clock.skipped()
    }

    fn execute<T>(
        &mut self,
        job: impl FnOnce() -> Result<T>,
        begin: impl FnOnce(&Self, &Operator, &Resolved) -> Result<Execution, OperatorError>,
    ) -> Result<Trial<T>, OperatorError> {
        let trap = std::mem::take(&mut self.trap);
        let mut operator =
            self.operator_on(Arc::new(Mortal { store: self.store.clone(), trap: trap.clone() }))?;
        // A listener makes the engine commit more eagerly, so there is none unless it is needed.
        if trap.planned.lock().is_some_and(|(_, point)| step_of(point).is_some()) {
            operator.settings.listeners = operator.settings.listeners.with(trap.clone());
        }
        let anonymous = (self.job.parameters)().is_empty();
        let params = Resolved {
            values: BTreeMap::new(),
            non_identifying: BTreeMap::new(),
            identity: self.job.graph.name.into(),
            anonymous,
            ..Resolved::default()
        };
        match begin(self, &operator, &params).and_then(|execution| operator.finish(execution, job))
        {
            Ok((report, returned)) => Ok(Trial { report, returned }),
            Err(OperatorError::Store(_)) if trap.has_crashed() => {
                Ok(Trial { report: self.newest()?, returned: None })
            }
            Err(error) => Err(error),
        }
    }

    fn operator_on(&self, store: Arc<dyn Store>) -> Result<Operator, OperatorError> {
        let mut operator = Operator::with_store(store, &[self.job])?;
        (operator.settings, operator.clock) = (self.settings.clone(), self.clock.clone());
        Ok(operator)
    }

    fn newest(&self) -> Result<RunReport, OperatorError> {
        let runs = self.operator()?.runs(&RunQuery::newest(1).of_job(self.job.graph.name))?;
        runs.into_iter()
            .next()
            .ok_or_else(|| OperatorError::UnknownRun("no start has been recorded".into()))
    }

    #[track_caller]
    fn plan(&mut self, fault: Fault, point: Point) -> &mut Self {
        let anywhere = matches!(point, Point::Before(_) | Point::After(_) | Point::Chunk(..));
        assert!(anywhere || fault == Fault::Crash, "only a crash can happen at {point:?}");
        if let Some(step) = step_of(point) {
            self.assert_step(step);
        }
        *self.trap.planned.lock() = Some((fault, point));
        self
    }

    #[track_caller]
    fn assert_step(&self, name: &str) {
        if let Err(message) = self.job.graph.check_step(name) {
            panic!("{message}");
        }
    }
}

fn step_of(point: Point) -> Option<&'static str> {
    match point {
        Point::Before(step)
        | Point::Unrecorded(step)
        | Point::After(step)
        | Point::Chunk(step, _) => Some(step),
        Point::BeforeWrite(_) | Point::AfterWrite(_) => None,
    }
}

impl std::fmt::Debug for Harness {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Harness").field("job", &self.job).finish_non_exhaustive()
    }
}
