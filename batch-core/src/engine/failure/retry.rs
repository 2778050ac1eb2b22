use std::time::Duration;

use anyhow::{Error, Result};
use batch_store::Phase;

use super::error::find_cause;
use crate::engine::{Refusal, StepRun, Tally, Transient, has_cause};
use crate::graph::Retry;
use crate::secret::describe;
use crate::work::{Ambient, Interrupted, Panicked};

const BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(60);

/// Whether `error` is one that no option may skip or retry.
pub(crate) fn is_fatal(error: &Error) -> bool {
    has_cause::<Interrupted>(error)
        || has_cause::<Panicked>(error)
        || has_cause::<Refusal>(error)
        || has_cause::<batch_store::Error>(error)
}

/// Repeats `attempt` as the step's `retry` option allows, and adds the repeats to `retries`.
pub(crate) fn with_retries<T>(
    step: &StepRun,
    phase: Option<Phase>,
    retries: &mut u64,
    mut attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    let Some(retry) = step.info.options.retry else { return attempt() };
    let (counted, mut number) = (Tally::snapshot(), 0);
    repeat(attempt, |error| {
        number += 1;
        if number > retry.limit || is_fatal(&error) || retry.on.is_some_and(|on| !on(&error)) {
            return Err(error);
        }
        counted.clone().restore();
        let delay = delay(&retry, number, &error);
        tracing::warn!(
            "attempt {number} failed, trying again in {delay:.1?}: {}",
            describe(&error)
        );
        step.listeners.tell(|listener| listener.on_retry(&step.path, phase, number, &error))?;
        *retries += 1;
        Ok(delay)
    })
}

/// Repeats `attempt` for as long as `judge` answers its error with a pause.
pub(super) fn repeat<T>(
    mut attempt: impl FnMut() -> Result<T>,
    mut judge: impl FnMut(Error) -> Result<Duration>,
) -> Result<T> {
    loop {
        match attempt() {
            Ok(value) => return Ok(value),
            Err(error) => Ambient::current().sleep(judge(error)?)?,
        }
    }
}

/// Doubles with each attempt. Jitter keeps callers that failed together from returning together.
pub(super) fn delay(retry: &Retry, attempt: u32, error: &Error) -> Duration {
    let first = retry.backoff.unwrap_or(BACKOFF);
    let longest = retry.max_backoff.unwrap_or(MAX_BACKOFF.max(first));
    let nominal = first.saturating_mul(2u32.saturating_pow(attempt - 1)).min(longest);
    let asked = find_cause::<Transient>(error).map(|transient| transient.delay);
    nominal.mul_f64(1.0 - fastrand::f64() / 5.0).max(asked.unwrap_or_default())
}
