//! A job that can also be run by itself is completed once for its parameters, whoever calls it.

use std::collections::BTreeMap;

use anyhow::Result;
use batch_store::{Kind, Status, Step, Value};

use super::{Frame, Halt, JobArguments, Refusal};
use crate::value::{self, Storable};

/// The operator's knowledge of the program's jobs, and of the runs that they have had.
pub(crate) trait Registry: Send + Sync {
    /// `None` unless the job is one that is completed only once for these arguments.
    fn identify(&self, job: &str, arguments: &BTreeMap<String, Value>) -> Option<Identified>;

    /// Makes `run` the one that does it, unless another has or is at it and it is not wanted `afresh`.
    fn claim(&self, call: &Identified, run: u64, afresh: bool)
    -> Result<Claim, batch_store::Error>;
}

pub(crate) struct Identified {
    pub identity: String,
    pub params: BTreeMap<String, Value>,
}

pub(crate) enum Claim {
    Granted,
    CompletedBy(u64, Value),
    Refused(String),
}

/// The record of one such call.
pub(super) struct Called(Step);

impl Called {
    /// `frame` is the caller's.
    pub fn begin(frame: &Frame, job: &str, arguments: JobArguments) -> Result<Option<Self>> {
        let (Some(journal), Some(registry), Some(arguments)) =
            (&frame.run.journal, &frame.run.shared.settings.registry, arguments.0)
        else {
            return Ok(None);
        };
        let Some(call) = registry.identify(job, &arguments) else { return Ok(None) };
        let (position, path) = (frame.advance()?, frame.scope.inside(job).path_of(""));
        let earlier = frame.recall(std::slice::from_ref(&path), Kind::Call)?;
        let redone = earlier.as_ref().is_some_and(|record| record.reopened);
        let mut record = match earlier.filter(|record| record.identity == call.identity && !redone)
        {
            Some(record) => record,
            None if frame.is_peeking() => return Err(frame.halt_unfinished()),
            None => {
                // A run of format 1 may be in the middle of it, with no record that says so.
                let afresh = redone || journal.instance.again || journal.instance.format < 2;
                let record = Step {
                    path,
                    kind: Kind::Call,
                    identity: call.identity.clone(),
                    ..Step::default()
                };
                match registry.claim(&call, journal.owner.id(), afresh) {
                    Ok(Claim::Granted) => record,
                    Ok(Claim::CompletedBy(run, value)) => {
                        tracing::warn!(
                            "not running {}: run {run} has completed it with these parameters",
                            name(&record)
                        );
                        Step {
                            status: Status::Completed,
                            value: Some(value),
                            completed_by: Some(run),
                            ..record
                        }
                    }
                    Ok(Claim::Refused(why)) => {
                        return Err(frame
                            .run
                            .halt(Halt::Refused(format!("cannot call {}: {why}", name(&record)))));
                    }
                    Err(error) => return Err(frame.run.halt(Halt::Store(error))),
                }
            }
        };
        if position.mark(&mut record) {
            frame.note(&record);
        }
        Ok(Some(Self(record)))
    }

    /// The job's value, if another run has completed it.
    pub fn stored_value<T: Storable>(&self, frame: &Frame) -> Option<Result<T>> {
        let (run, stored) = self.0.completed_by.zip(self.0.value.as_ref())?;
        Some(value::decode(stored).map_err(|error| {
            let cause = format!(
                "the value that run {run} has for {} no longer fits its type ({error})",
                name(&self.0)
            );
            frame.run.refuse(&Refusal::new(cause), name(&self.0))
        }))
    }

    pub fn complete<T: Storable>(mut self, frame: &Frame, value: &T) {
        // Nothing else needs it stored, so one that cannot be fails only whoever asks for it.
        let value = value::store(value).ok();
        if (self.0.status, &self.0.value) != (Status::Completed, &value) {
            (self.0.status, self.0.value) = (Status::Completed, value);
            frame.note(&self.0);
        }
    }
}

fn name(call: &Step) -> &str {
    call.path.trim_end_matches('/')
}
