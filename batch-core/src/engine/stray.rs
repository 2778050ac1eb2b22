//! Threads that users have spawned themselves. They have no frame, as a unit test has none, but what
//! is a plain call in a test would there be a write or a key that no run knows of.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::thread;

use anyhow::{Result, ensure};
use parking_lot::Mutex;

use super::{ExecutionState, Frame, StepRun};
use crate::work::Ambient;

static UNDER_MAIN: AtomicBool = AtomicBool::new(false);
static LIVE_RUNS: Mutex<Vec<Weak<ExecutionState>>> = Mutex::new(Vec::new());

/// Declares that this process does nothing but run jobs.
pub(crate) fn enter_main() {
    UNDER_MAIN.store(true, Relaxed);
}

/// Counts an operator's run while it exists.
pub(crate) struct LiveRun(Weak<ExecutionState>);

impl LiveRun {
    pub fn begin(run: &Arc<ExecutionState>) -> Self {
        LIVE_RUNS.lock().push(Arc::downgrade(run));
        Self(Arc::downgrade(run))
    }
}

impl Drop for LiveRun {
    fn drop(&mut self) {
        LIVE_RUNS.lock().retain(|run| !run.ptr_eq(&self.0));
    }
}

/// The steps that may have spawned a stray thread.
pub(super) fn running_steps() -> Vec<Arc<StepRun>> {
    let runs = LIVE_RUNS.lock().clone();
    runs.iter().filter_map(Weak::upgrade).flat_map(|run| run.active.lock().clone()).collect()
}

/// Whether this thread, if it has no frame, was probably spawned by a step. An application's own
/// threads have names: the main one, those of its runtime, and those of its tests.
pub(super) fn is_stray() -> bool {
    UNDER_MAIN.load(Relaxed) || (thread::current().name().is_none() && !LIVE_RUNS.lock().is_empty())
}

/// Fails if `what` is used on a stray thread.
pub(crate) fn require_step(ambient: &Ambient, what: &str) -> Result<()> {
    ensure!(
        !Frame::of(ambient).map_or_else(is_stray, |frame| frame.run.shared.is_stray),
        "{what} is used on a thread that belongs to no step, so a restart would not know of it; start \
         the thread with `work::WorkManager`, or do this on the step's own thread"
    );
    Ok(())
}
