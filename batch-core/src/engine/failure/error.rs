use std::error::Error as StdError;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use batch_store::Hazard;

use crate::secret::mask;
use crate::value::{self, Storable, Value};

/// The error that `stop!`, or a request to stop, gives the job's body.
///
/// In a test, `error.is::<Stopped>()` recognises it. A handler cannot swallow it: no later step
/// runs.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("stopped: {reason}")]
#[non_exhaustive]
pub struct Stopped {
    /// Why.
    pub reason: String,
}

/// A step's error as a recorded job's body sees it: the messages, without the original types.
///
/// It looks the same in the first execution as when it is replayed.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct StepError {
    message: String,
    source: Option<Box<StepError>>,
    /// The steps that a restart must run again if this error ends the job.
    pub(crate) causes: Vec<String>,
}

impl StepError {
    /// `messages` are outermost first.
    pub(crate) fn new(messages: &[String], causes: Vec<String>) -> Self {
        let (message, inner) = messages.split_first().map_or(("failed", &[][..]), |(a, b)| (a, b));
        let source = (!inner.is_empty()).then(|| Box::new(Self::new(inner, Vec::new())));
        Self { message: message.into(), source, causes }
    }
}

pub(crate) fn messages(error: &Error) -> Vec<String> {
    error.chain().map(|cause| mask(&cause.to_string()).into_owned()).collect()
}

/// An error that may pass if tried again. It is never skipped, and `retry(on = Transient)`
/// retries nothing else.
///
/// ```
/// use std::time::Duration;
/// use batch_core::prelude::*;
///
/// fn ask(busy: bool) -> Result<u32> {
///     if busy {
///         bail!(Transient::new(anyhow!("too many requests")).after(Duration::from_secs(30)));
///     }
///     std::fs::read_to_string("rate.txt").transient()?.trim().parse().context("not a rate")
/// }
/// assert!(ask(true).unwrap_err().is::<Transient>());
/// ```
#[derive(Debug, thiserror::Error)]
#[error("transient error")]
pub struct Transient {
    source: Error,
    pub(crate) delay: Duration,
}

impl Transient {
    /// Marks `error` as transient.
    pub fn new(error: impl Into<Error>) -> Self {
        Self { source: error.into(), delay: Duration::ZERO }
    }

    /// Makes the next attempt wait at least this long, as a `Retry-After` header asks.
    #[must_use]
    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }
}

/// Marks the error of a `Result` as [`Transient`].
pub trait MarkTransient<T> {
    /// Wraps the error, if there is one.
    fn transient(self) -> Result<T>;
}

impl<T, E: Into<Error>> MarkTransient<T> for Result<T, E> {
    fn transient(self) -> Result<T> {
        self.map_err(|error| Transient::new(error).into())
    }
}

pub(crate) fn find_cause<E: StdError + Send + Sync + 'static>(error: &Error) -> Option<&E> {
    error.downcast_ref().or_else(|| error.chain().find_map(<dyn StdError>::downcast_ref))
}

/// Whether `error` is an `E`, or has one among its causes or contexts.
pub fn has_cause<E: StdError + Send + Sync + 'static>(error: &Error) -> bool {
    find_cause::<E>(error).is_some()
}

/// Going on could lose or double something. It is never skipped or retried: the run exits with 6,
/// and its message gains the command that gets past it.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Refusal {
    pub(crate) cause: String,
    /// Whether `resume --force` overrides it.
    pub(crate) forceable: bool,
    /// Whether `redo` removes its cause.
    pub(crate) redoable: bool,
    pub(crate) hazard: Option<Hazard>,
}

impl Refusal {
    /// One that `redo` of the step gets past.
    pub fn new(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), forceable: false, redoable: true, hazard: None }
    }

    /// One that is not raised if the step [is forced](crate::StepContext::is_forced).
    pub fn forceable(cause: impl Into<String>) -> Self {
        Self { forceable: true, ..Self::new(cause) }
    }

    /// Leaves out the advice to `redo`, where that would not help.
    #[must_use]
    pub fn without_redo(self) -> Self {
        Self { redoable: false, ..self }
    }
}

/// Reads a part of a checkpoint, or refuses.
pub(crate) fn restore<T: Storable>(stored: Option<&Value>, what: &str) -> Result<Option<T>> {
    let unfit =
        |error| Refusal::new(format!("the checkpoint's {what} does not fit this build ({error})"));
    Ok(stored.map(value::decode).transpose().map_err(unfit)?)
}

/// An end that the job's body cannot handle.
#[derive(Clone, Debug)]
pub(crate) enum Halt {
    Stopped { reason: String, held: bool },
    Failed(String),
    Refused(String),
    Store(batch_store::Error),
}

impl Halt {
    pub fn to_error(&self) -> Error {
        match self {
            Self::Stopped { reason, .. } => Stopped { reason: reason.clone() }.into(),
            Self::Failed(message) | Self::Refused(message) => anyhow!(message.clone()),
            Self::Store(error) => error.clone().into(),
        }
    }
}
