use std::any::Any;

use anyhow::Result;
use batch_store::{Kind, Status, Step};
use serde::{Deserialize, Serialize};

use super::called::Called;
use super::frame::BodyPosition;
use crate::engine::remote::Mode;
use crate::engine::{Frame, Halt, JobArguments, Listeners};
use crate::secret::mask;
use crate::value::{self, Storable};
use crate::work::catch;

/// A job's own exit status: a name for people, and the process's exit code for a scheduler.
///
/// The run still counts as completed. Codes 1 to 6 already have meanings, so prefer others.
///
/// ```
/// use batch_core::prelude::*;
///
/// #[job]
/// fn settle(skipped: u64) -> Result<Exit> {
///     Ok(if skipped > 0 { Exit::new("SKIPPED", 200) } else { Exit::completed() })
/// }
/// assert_eq!(settle(3)?.code, 200);
/// # Result::<()>::Ok(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    /// The exit status.
    pub name: String,
    /// The exit code.
    pub code: u8,
}

impl Exit {
    /// An exit status with its code.
    pub fn new(name: impl Into<String>, code: u8) -> Self {
        Self { name: name.into(), code }
    }

    /// `COMPLETED` and 0, as for a job that returns anything else.
    pub fn completed() -> Self {
        Self::new(Status::Completed.to_string(), 0)
    }
}

/// Runs the body of a `#[job]`.
pub fn job<T: Storable + 'static>(
    name: &'static str,
    arguments: JobArguments,
    listeners: Listeners,
    body: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let (mut frame, ambient) = Frame::for_call();
    let called = Called::begin(&frame, name, arguments)?;
    if let Some(value) = called.as_ref().and_then(|called| called.stored_value(&frame)) {
        return value;
    }
    frame.call = called.as_ref().map(Called::record).or(frame.call);
    let outermost = frame.job.is_empty();
    if !outermost {
        frame.scope = frame.scope.inside(name);
    }
    frame.job = name;
    frame.listeners = frame.listeners.and(listeners);
    let _entered = frame.enter(ambient);

    // Those who hear of it are in the process that runs its steps.
    let listeners = if matches!(frame.mode, Mode::Live) {
        frame.listeners.clone()
    } else {
        Listeners::default()
    };
    frame.insist(listeners.tell(|listener| listener.before_job(name)))?;
    let result = match &frame.run.journal {
        None => body(),
        Some(journal) => catch(body).and_then(|value| {
            if outermost {
                if frame.halted().is_none() && matches!(frame.mode, Mode::Live) {
                    journal
                        .check_end()
                        .map_err(|(refusal, step)| frame.run.refuse(&refusal, &step))?;
                }
                let exit = (&value as &dyn Any).downcast_ref::<Exit>().cloned();
                let _ = journal.result.set((value::store(&value)?, exit));
            }
            Ok(value)
        }),
    };
    let result = frame.conclude(result);
    let outcome = frame.outcome(&result);
    let told = listeners.tell(|listener| listener.after_job(name, &outcome));
    let result = result.and_then(|value| frame.insist(told).map(|()| value));
    if let Some(called) = called {
        called.end(&frame, result.as_ref().ok());
    }
    result
}

/// `stop!`. Its identity is the text of its reason before formatting.
pub fn stop(identity: &str, reason: &str) -> Result<()> {
    let (frame, _) = Frame::for_call();
    let BodyPosition { place, handles } = frame.advance()?;
    let path = frame.scope.path_of(&format!("stop!({identity})"));
    let earlier = frame.recall(std::slice::from_ref(&path), Kind::Stop)?;
    let status = earlier.map_or(Status::Stopped, |record| record.status);
    frame.note(&Step { path, kind: Kind::Stop, place, handles, status, ..Step::default() });
    match status {
        Status::Completed => Ok(()),
        _ => Err(frame.halt(Halt::Stopped { reason: mask(reason).into(), held: true })),
    }
}
