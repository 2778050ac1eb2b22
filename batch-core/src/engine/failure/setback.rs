//! Errors after which work is taken up again from its last commit, without being asked for: a lost
//! connection or a deadlock. Nothing can happen twice by that.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};

use super::error::find_cause;
use super::retry::delay;
use crate::engine::{StepRun, Transient};
use crate::graph::Retry;
use crate::secret::{self, describe};
use crate::work::Ambient;

/// About 40 seconds in all, which outlasts a server's restart.
const PATIENCE: Retry =
    Retry { limit: 10, backoff: None, max_backoff: Some(Duration::from_secs(10)), on: None };

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub(crate) struct Setback {
    pub cause: String,
    /// Whether it may as well be a wrong address, which is worth no wait unless it has just worked.
    pub doubtful: bool,
}

static EXPECTED: AtomicBool = AtomicBool::new(false);

/// Notes that this process uses a database.
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub(crate) fn expect_setbacks() {
    EXPECTED.store(true, Relaxed);
}

/// Whether this process uses a database, or has a secret with which a step might open one.
pub(crate) fn are_setbacks_expected() -> bool {
    EXPECTED.load(Relaxed) || (cfg!(feature = "postgres") && secret::any())
}

/// Repeats `attempt` after each setback. Patience is renewed whenever `progress` has changed.
pub(crate) fn persevere<T>(
    mut attempt: impl FnMut() -> Result<T>,
    progress: impl Fn() -> u64,
    mut before_repeat: impl FnMut(u32, &Error) -> Result<bool>,
) -> Result<T> {
    let (mut failures, mut reached) = (0, progress());
    loop {
        let error = match attempt() {
            Err(error) => error,
            done => return done,
        };
        if find_cause::<Setback>(&error).is_none_or(|setback| setback.doubtful && failures == 0) {
            return Err(error);
        }
        let moved = std::mem::replace(&mut reached, progress()) != reached;
        failures = if moved { 1 } else { failures + 1 };
        if failures > PATIENCE.limit {
            // As text, or a caller that perseveres too would begin again.
            let cause = anyhow!("gave up after {failures} attempts: {}", describe(&error));
            return Err(Transient::new(cause).into());
        }
        if !before_repeat(failures, &error)? {
            return Err(error);
        }
        let delay = delay(&PATIENCE, failures, &error);
        tracing::warn!("going back to the last commit in {delay:.1?}: {}", describe(&error));
        Ambient::current().sleep(delay)?;
    }
}

/// Runs a chunk step's body again after a setback, so that its pipeline opens at the checkpoint.
pub(crate) fn rewinding<T>(step: &StepRun, attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let before_repeat = |number, error: &Error| {
        if !step.can_rewind() {
            return Ok(false);
        }
        step.edit(|record| record.counts.retries += 1);
        step.listeners.tell(|listener| listener.on_retry(&step.path, None, number, error))?;
        Ok(true)
    };
    persevere(attempt, || step.edit(|record| record.counts.commits), before_repeat)
}
