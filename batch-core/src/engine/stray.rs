//! Threads that users have spawned themselves. They have no frame, as a unit test has none, but what
//! is a plain call in a test would there be a write or a key that no run knows of.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;

use anyhow::{Result, ensure};

use super::Frame;
use crate::work::Ambient;

static UNDER_MAIN: AtomicBool = AtomicBool::new(false);
static LIVE_RUNS: AtomicUsize = AtomicUsize::new(0);

/// Declares that this process does nothing but run jobs.
pub(crate) fn enter_main() {
    UNDER_MAIN.store(true, Relaxed);
}

/// Counts an operator's run while it exists.
pub(crate) struct LiveRun(());

impl LiveRun {
    pub fn begin() -> Self {
        LIVE_RUNS.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for LiveRun {
    fn drop(&mut self) {
        LIVE_RUNS.fetch_sub(1, Relaxed);
    }
}

/// Whether this thread, if it has no frame, was probably spawned by a step. An application's own
/// threads have names: the main one, those of its runtime, and those of its tests.
pub(super) fn is_stray() -> bool {
    UNDER_MAIN.load(Relaxed) || (LIVE_RUNS.load(Relaxed) > 0 && thread::current().name().is_none())
}

/// Fails if `what` is used on a stray thread.
pub(crate) fn require_step(ambient: &Ambient, what: &str) -> Result<()> {
    ensure!(
        !Frame::of(ambient).map_or_else(is_stray, |frame| frame.run.shared.is_stray),
        "{what} is used on a thread that belongs to no step, so a restart would not know of it; start \
         the thread with `work::WorkManager`, or give it a `StepContext` from the step's own thread"
    );
    Ok(())
}
