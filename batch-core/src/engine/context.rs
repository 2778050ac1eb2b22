use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use batch_store::{Instance, Progress};

use super::{Frame, Refusal, StepRun, require_step};
use crate::secret;
use crate::value::{self, Storable};
use crate::work::{Ambient, Interrupted};

/// For how long a step in a test may wait for something real, such as a process.
const REAL_POLLING: Duration = Duration::from_secs(2);

/// A step's link to the run around it.
///
/// It works on the step's own thread, in its pipeline and in the work that it schedules, and can
/// be cloned into any other thread. Outside a step it does nothing, but a listener
/// can always ask it for the [run's id](Self::run_id) and [parameters](Self::params).
///
/// ```
/// use batch_core::prelude::*;
///
/// #[step]
/// fn download(pages: u64) -> Result<()> {
///     let step = StepContext::current();
///     for page in step.saved()?.unwrap_or(0)..pages {
///         step.check_stop()?;
///         // Fetch the page here.
///         step.count("pages", 1);
///         step.progress(page + 1, pages);
///         step.save(&(page + 1))?;
///     }
///     Ok(())
/// }
/// # download(3).unwrap();
/// ```
#[derive(Clone)]
pub struct StepContext(Arc<Ambient>);

impl StepContext {
    /// The context of the step that this thread works for.
    pub fn current() -> Self {
        Self(Ambient::current())
    }

    fn step(&self) -> Option<&Arc<StepRun>> {
        Frame::of(&self.0)?.host()
    }

    /// The step's path, such as `load[east]`; empty outside a step.
    pub fn path(&self) -> &str {
        self.step().map_or("", |step| &step.path)
    }

    /// The id of the run, as `status` shows it. A plain call has none.
    pub fn run_id(&self) -> Option<u64> {
        self.instance().map(|instance| instance.id)
    }

    /// The run's parameters by name, but for secrets, as this execution has them. A plain call has none.
    pub fn params(&self) -> BTreeMap<String, serde_json::Value> {
        let given = self.instance().into_iter().flat_map(|instance| {
            let last = instance.executions.last();
            instance.params.iter().chain(last.into_iter().flat_map(|last| &last.params))
        });
        given.map(|(name, value)| (name.clone(), value::to_json(value))).collect()
    }

    fn instance(&self) -> Option<&Instance> {
        let frame = Frame::of(&self.0)?;
        let run = frame.host().map_or(&frame.run, |step| &step.run);
        run.journal.as_ref().map(|journal| &journal.instance)
    }

    /// A UUID that is the same in every attempt at this step and differs for every other step and
    /// run. A service can tell a repeated request by it. In a plain call it is random.
    ///
    /// # Panics
    ///
    /// If the context is from a thread that a step has spawned, where no key would be stable.
    #[track_caller]
    pub fn idempotency_key(&self) -> String {
        if let Err(error) = require_step(&self.0, "`idempotency_key`") {
            panic!("{error}");
        }
        self.step().inspect(|step| step.edit(|record| record.has_given_key = true));
        crate::text::uuid(self.step().map_or_else(|| fastrand::u128(..), |step| step.key))
    }

    /// Whether this execution was started with `--force`.
    pub fn is_forced(&self) -> bool {
        self.step().is_some_and(|step| step.settings().force)
    }

    /// Whether the step should end soon, because the run is stopping or the step has timed out.
    ///
    /// Once it has been told so, the step does not count as completed, whatever it returns.
    pub fn is_stopping(&self) -> bool {
        self.0.check().is_err()
    }

    /// [`is_stopping`](Self::is_stopping) as an error, for `?`.
    pub fn check_stop(&self) -> Result<(), Interrupted> {
        self.0.check()
    }

    /// Sleeps, but no longer than until the step should stop.
    ///
    /// In tests no real time passes, unless it polls: under a `timeout`, sleeps of up to a second
    /// are real for the step's first two.
    pub fn sleep(&self, duration: Duration) -> Result<(), Interrupted> {
        let polls = |step: &Arc<StepRun>| {
            step.settings().is_test
                && step.info.options.timeout.is_some()
                && duration <= REAL_POLLING / 2
                && step.began.elapsed() < REAL_POLLING
        };
        if self.step().is_some_and(polls) {
            std::thread::sleep(duration);
            return self.0.check();
        }
        self.0.sleep(duration)
    }

    /// Says how far the step is, for the progress bar and `show`.
    pub fn progress(&self, done: u64, total: u64) {
        self.step().inspect(|step| step.set_progress(Progress { done, total }));
    }

    /// Adds to a named counter in the step's [`Counts`](crate::Counts).
    ///
    /// In a pipeline the count is committed with its chunk, and elsewhere with the next
    /// [`save`](Self::save) or the step's completion. So a restart or retry never counts twice.
    pub fn count(&self, name: &str, amount: u64) {
        let in_chunk =
            TALLY.with_borrow_mut(|tally| tally.as_mut().map(|tally| add(tally, name, amount)));
        if let (None, Some(step)) = (in_chunk, self.step()) {
            step.count(name, amount);
        }
    }

    /// Stores `state` durably, for the next attempt at this step to find.
    pub fn save<T: Storable>(&self, state: &T) -> Result<()> {
        require_step(&self.0, "`save`")?;
        let (stored, Some(step)) = (value::store_state(state)?, self.step()) else { return Ok(()) };
        step.save(|record| {
            record.saved = Some(stored);
            step.keep_counters(record);
        })
    }

    /// What this step last [saved](Self::save), in this attempt or an earlier one.
    pub fn saved<T: Storable>(&self) -> Result<Option<T>> {
        require_step(&self.0, "`saved`")?;
        let stored = self.step().and_then(|step| step.edit(|record| record.saved.clone()));
        let is_forced = self.step().is_some_and(|step| step.settings().force);
        if stored.as_ref().is_some_and(value::is_partial) && !is_forced {
            bail!(Refusal::forceable(
                "the step's saved state has a `#[serde(skip)]` field, which would come back empty"
            ));
        }
        let unfit = |error| {
            Refusal::new(format!("the step's saved state no longer fits its type ({error})"))
        };
        Ok(stored.as_ref().map(value::decode).transpose().map_err(unfit)?)
    }
}

impl fmt::Debug for StepContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StepContext").field(&self.path()).finish()
    }
}

type Counters = BTreeMap<String, u64>;

pub(super) fn add(counters: &mut Counters, name: &str, amount: u64) {
    match counters.get_mut(name) {
        Some(count) => *count = count.saturating_add(amount),
        None => {
            let name =
                if secret::is_in(name.as_bytes()) { secret::mask(name) } else { name.into() };
            let count = counters.entry(name.into()).or_default();
            *count = count.saturating_add(amount);
        }
    }
}

thread_local! {
    static TALLY: RefCell<Option<Counters>> = const { RefCell::new(None) };
}

/// The named counts that this thread makes on behalf of one chunk.
#[derive(Clone)]
pub(crate) struct Tally(Option<Counters>);

impl Tally {
    /// Adds to `counters` whatever `task`, which must not unwind, counts on this thread.
    pub fn collect<T>(counters: &mut Counters, task: impl FnOnce() -> T) -> T {
        let outer = TALLY.replace(Some(std::mem::take(counters)));
        let result = task();
        *counters = TALLY.replace(outer).unwrap_or_default();
        result
    }

    pub fn snapshot() -> Self {
        Self(TALLY.with_borrow(Clone::clone))
    }

    /// Takes back what a failed attempt counted.
    pub fn restore(self) {
        TALLY.set(self.0);
    }
}
