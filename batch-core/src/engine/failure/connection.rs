//! Errors after which work is taken up again from its last commit, without being asked for.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};

use super::error::find_cause;
use super::retry::{delay, repeat};
use crate::engine::{Frame, StepRun, Transient};
use crate::graph::Retry;
use crate::location::has_storages;
use crate::secret::{self, describe};

/// About 40 seconds in all, which outlasts a server's restart.
const PATIENCE: Retry =
    Retry { limit: 10, backoff: None, max_backoff: Some(Duration::from_secs(10)), on: None };

static EXPECTED: AtomicBool = AtomicBool::new(false);

/// A lost connection, a deadlock or the like.
///
/// A chunk step that meets one goes back to its checkpoint and tries again, for about 40 seconds and
/// with no `retry` option. Nothing can happen twice by that.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct ConnectionFault {
    cause: String,
    is_doubtful: bool,
}

impl ConnectionFault {
    /// One with this cause, which is also [`Transient`].
    pub fn error(cause: impl Into<String>) -> Error {
        Transient::new(Self { cause: cause.into(), is_doubtful: false }).into()
    }

    /// One that may as well be a wrong address, and is worth no wait unless it follows another.
    pub fn doubtful(cause: impl Into<String>) -> Error {
        Transient::new(Self { cause: cause.into(), is_doubtful: true }).into()
    }

    /// Has chunk steps keep copies of their arguments from now on, which they need to go back. A
    /// connector calls it when its client is made.
    pub fn expect() {
        EXPECTED.store(true, Relaxed);
    }

    /// With a secret, a step might make its own client.
    pub(crate) fn is_expected() -> bool {
        EXPECTED.load(Relaxed) || secret::any() || has_storages()
    }
}

/// Does `work` with an outside system, again after each [`ConnectionFault`]; it must be safe to
/// repeat. Fails in a job's body, which a restart would run again.
pub fn persevere<T>(work: impl FnMut() -> Result<T>) -> Result<T> {
    Frame::forbid_in_body("a database is used")?;
    reconnecting(work)
}

/// As [`persevere`], for the engine's own questions.
pub(crate) fn reconnecting<T>(work: impl FnMut() -> Result<T>) -> Result<T> {
    outlast(work, || 0, |_, _| Ok(true))
}

/// Runs a chunk step's body again after a fault, so that its pipeline opens at the checkpoint.
pub(crate) fn rewinding<T>(step: &StepRun, attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let before_repeat = |number, error: &Error| {
        if !step.can_rewind() {
            return Ok(false);
        }
        step.edit(|record| record.counts.retries += 1);
        step.listeners.tell(|listener| listener.on_retry(&step.path, None, number, error))?;
        Ok(true)
    };
    outlast(attempt, || step.edit(|record| record.counts.commits), before_repeat)
}

/// Patience is renewed whenever `progress` has changed.
fn outlast<T>(
    attempt: impl FnMut() -> Result<T>,
    progress: impl Fn() -> u64,
    mut before_repeat: impl FnMut(u32, &Error) -> Result<bool>,
) -> Result<T> {
    let (mut failures, mut reached) = (0, progress());
    repeat(attempt, |error| {
        let fault = find_cause::<ConnectionFault>(&error);
        if fault.is_none_or(|fault| fault.is_doubtful && failures == 0) {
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
        Ok(delay)
    })
}
