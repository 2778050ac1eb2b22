//! A job that can also be run by itself is completed once for its parameters, whoever calls it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::Result;
use batch_store::{Kind, Status, Step, Value};
use parking_lot::Mutex;

use crate::engine::{Frame, Halt, JobArguments, Refusal};
use crate::text::shell_word;
use crate::value::{self, Storable};

/// The operator's knowledge of the program's jobs, and of the runs that they have had.
pub(crate) trait Registry: Send + Sync {
    /// `None` unless the job is one that is completed only once for these arguments. `recorded` is
    /// the call as an earlier execution made it.
    fn identify(
        &self,
        job: &str,
        arguments: &BTreeMap<String, Value>,
        recorded: Option<Step>,
    ) -> Result<Option<Identified>, batch_store::Error>;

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
    /// The other run has begun it, and can still finish it.
    Taken(String),
    /// That run has had it, and there is no value to go on with.
    Spent(u64, String),
}

/// The call that has each identity within one run.
pub(crate) struct Calls(Mutex<HashMap<String, Step>>);

impl Calls {
    pub fn of(steps: &[Step]) -> Self {
        let own = steps.iter().filter(|step| step.kind == Kind::Call && step.done_by.is_none());
        Self(Mutex::new(own.map(|call| (call.identity.clone(), call.clone())).collect()))
    }

    /// Returns the other call that has its identity, if there is one.
    fn begin(&self, call: &Step) -> Option<Step> {
        let mut calls = self.0.lock();
        let first = calls.entry(call.identity.clone()).or_insert_with(|| call.clone());
        (first.path != call.path).then(|| first.clone())
    }
}

/// The record of one such call.
pub(crate) struct Called(Step);

impl Called {
    /// `frame` is the caller's.
    pub fn begin(frame: &Frame, job: &str, arguments: JobArguments) -> Result<Option<Self>> {
        let (Some(journal), Some(registry), Some(arguments)) =
            (&frame.run.journal, &frame.run.shared.settings.registry, arguments.0)
        else {
            return Ok(None);
        };
        let path = frame.scope.inside(job).path_of("");
        let call = registry.identify(job, &arguments, journal.peek(&path, Kind::Call));
        let Some(call) = call.map_err(|error| frame.run.halt(Halt::Store(error)))? else {
            return Ok(None);
        };
        let position = frame.advance()?;
        let earlier = frame.recall(std::slice::from_ref(&path), Kind::Call)?;
        let redone = earlier.as_ref().is_some_and(|record| record.reopened);
        let stands = |record: &Step| {
            record.identity == call.identity && record.status != Status::Failed && !redone
        };
        let (id, settings) = (journal.owner.id(), &frame.run.shared.settings);
        let claim = |afresh| {
            registry.claim(&call, id, afresh).map_err(|error| frame.run.halt(Halt::Store(error)))
        };
        let name = path.trim_end_matches('/');
        let refuse =
            |why: String| frame.run.halt(Halt::Refused(format!("cannot call {name}: {why}")));
        let command = |verb, flags| {
            settings.command(format_args!("{verb} {id} {} {flags}", shell_word(name)))
        };
        let mut refusal = None;
        let mut record = match earlier.filter(stands) {
            Some(record) if record.status == Status::Completed || frame.is_replay_only() => record,
            Some(record) => match claim(settings.force)? {
                Claim::Granted => record,
                _ => {
                    let abandon = settings.command(format_args!("abandon {id}"));
                    return Err(refuse(format!(
                        "a later run has started it anew, so finishing it here would do it twice; {abandon} gives this run up"
                    )));
                }
            },
            None if frame.is_replay_only() => return Err(frame.halt_unfinished()),
            None => {
                let (identity, params) = (call.identity.clone(), call.params.clone());
                let record = Step {
                    path: path.clone(),
                    kind: Kind::Call,
                    identity,
                    params,
                    ..Step::default()
                };
                // A run of format 1 may be in the middle of it, with no record that says so.
                let is_afresh = redone || journal.instance.format < 2;
                let twin = journal.calls.begin(&record).filter(|_| !is_afresh);
                let twin = twin.map(|twin| match (twin.status, twin.value.clone()) {
                    (Status::Completed, Some(value)) => Claim::CompletedBy(id, value),
                    _ => Claim::Spent(id, format!("{} has the same parameters", self::name(&twin))),
                });
                match twin.map_or_else(|| claim(is_afresh || journal.instance.again), Ok)? {
                    Claim::Granted => record,
                    Claim::CompletedBy(run, value) => {
                        tracing::warn!(
                            "not running {name}: run {run} has completed it with these parameters"
                        );
                        Step {
                            status: Status::Completed,
                            value: Some(value),
                            done_by: Some(run),
                            ..record
                        }
                    }
                    Claim::Taken(why) => return Err(refuse(why)),
                    Claim::Spent(run, why) => {
                        let (skip, redo) =
                            (command("skip", "--value JSON"), command("redo", "--only --force"));
                        refusal = Some(format!(
                            "{why}. {skip} goes on without running it; {redo} runs it once more"
                        ));
                        Step { status: Status::Failed, done_by: Some(run), ..record }
                    }
                }
            }
        };
        if position.mark(&mut record) {
            frame.note(&record);
        }
        if record.done_by.is_some_and(|run| run != id) {
            journal.calls.0.lock().remove(&record.identity);
        }
        refusal.map_or(Ok(Some(Self(record))), |why| Err(refuse(why)))
    }

    pub fn record(&self) -> Arc<Step> {
        Arc::new(self.0.clone())
    }

    /// The job's value, if another run has completed it.
    pub fn stored_value<T: Storable>(&self, frame: &Frame) -> Option<Result<T>> {
        let (run, stored) = self.0.done_by.zip(self.0.value.as_ref())?;
        Some(value::decode(stored).map_err(|error| {
            let cause = format!(
                "the value that run {run} has for {} no longer fits its type ({error})",
                name(&self.0)
            );
            frame.run.refuse(&Refusal::new(cause), name(&self.0))
        }))
    }

    /// After a failure, the body may try the job once more.
    pub fn end<T: Storable>(mut self, frame: &Frame, value: Option<&T>) {
        let Some(journal) = &frame.run.journal else { return };
        let Some(value) = value else {
            journal.calls.0.lock().retain(|_, call| call.path != self.0.path);
            return;
        };
        // Nothing else needs it stored, so one that cannot be fails only whoever asks for it.
        let value = value::store(value).ok();
        if (self.0.status, &self.0.value) != (Status::Completed, &value) {
            (self.0.status, self.0.value) = (Status::Completed, value);
            frame.note(&self.0);
        }
        journal.calls.0.lock().insert(self.0.identity.clone(), self.0);
    }
}

fn name(call: &Step) -> &str {
    call.path.trim_end_matches('/')
}
