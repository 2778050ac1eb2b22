//! What is stored. Every record is CBOR with named fields; a change that an earlier build would
//! misread needs a new [`FORMAT_VERSION`](crate::FORMAT_VERSION).

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::{Counts, Load, Progress, Slot, StepFile};

pub(crate) fn encode(record: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(256);
    ciborium::into_writer(record, &mut bytes).expect("records hold only plain data");
    // A large one would hold on to twice its size.
    bytes.shrink_to(1 << 20);
    bytes
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A value of the job's own, as CBOR.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Value(#[serde(with = "serde_bytes")] pub Vec<u8>);

/// Microseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub u64);

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        Self(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros() as u64)
    }
}

impl From<Time> for SystemTime {
    fn from(time: Time) -> Self {
        Self::UNIX_EPOCH + Duration::from_micros(time.0)
    }
}

/// Where a run, an execution or a step stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Status {
    /// A live process is running it.
    #[default]
    Started,
    /// It is running, and has been asked to stop.
    Stopping,
    /// It stopped on request, and can be resumed.
    Stopped,
    /// It ended with an error, and can be resumed.
    Failed,
    /// Its process died, and it can be resumed.
    Crashed,
    /// It ran to its end.
    Completed,
    /// An operator gave it up for good.
    Abandoned,
}

impl Status {
    /// Whether a process is at work on it.
    pub fn is_running(self) -> bool {
        matches!(self, Self::Started | Self::Stopping)
    }

    /// Whether nothing is left to resume.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Completed | Self::Abandoned)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A job with its identifying parameters, and every attempt to run it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Instance {
    /// Unique in the store, and never reused.
    pub id: u64,
    /// The store format that it was begun under; zero for format 1, which did not say.
    pub format: u64,
    /// The job's name.
    pub job: String,
    /// A digest of the job's name and identifying parameters.
    pub identity: String,
    /// A random number that tells it from the instances of any other store.
    pub nonce: u128,
    /// Whether it was started in the knowledge that its identity may have run before.
    #[serde(skip_serializing_if = "is_default")]
    pub successor: bool,
    /// Whether it was started with `--again`.
    #[serde(skip_serializing_if = "is_default")]
    pub again: bool,
    /// Whether the same identity may run again after completion.
    #[serde(skip_serializing_if = "is_default")]
    pub repeatable: bool,
    /// Where it stands.
    pub status: Status,
    /// Whether it waits for an operator's go-ahead.
    #[serde(skip_serializing_if = "is_default")]
    pub held: bool,
    /// The parameters of the newest execution, without secrets and services.
    #[serde(skip_serializing_if = "is_default")]
    pub params: BTreeMap<String, Value>,
    /// What the job returned.
    #[serde(skip_serializing_if = "is_default")]
    pub value: Option<Value>,
    /// The exit status and process exit code, if the job chose them.
    #[serde(skip_serializing_if = "is_default")]
    pub exit: Option<(String, u8)>,
    /// The attempts, oldest first.
    pub executions: Vec<Execution>,
    /// What operators changed by hand, oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub interventions: Vec<Intervention>,
}

impl Instance {
    /// The [turn](Execution::turn) of its newest execution.
    pub fn last_turn(&self) -> Option<Time> {
        self.executions.last().map(Execution::turn)
    }

    /// The parameters that are part of its identity.
    pub fn identifying(&self) -> BTreeMap<String, Value> {
        let mut params = self.params.clone();
        params.retain(|name, _| self.executions.iter().all(|any| !any.params.contains_key(name)));
        params
    }

    /// Records that the process that was running it, if any, is gone.
    pub(crate) fn orphan(&mut self) {
        if self.status.is_running() {
            self.status = Status::Crashed;
            if let Some(execution) = self.executions.last_mut() {
                execution.status = Status::Crashed;
            }
        }
    }
}

/// One attempt to run an instance.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Execution {
    /// How it stands or ended.
    pub status: Status,
    /// When it began.
    pub started: Time,
    /// What stands in for that in [`turn`](Self::turn), if the clock had gone back.
    #[serde(skip_serializing_if = "is_default")]
    pub turn: Option<Time>,
    /// A digest of the program's executable.
    pub build: Option<u64>,
    /// Whether it had `--force`.
    #[serde(skip_serializing_if = "is_default")]
    pub forced: bool,
    /// When it ended, unless it is running or crashed.
    pub ended: Option<Time>,
    /// The machine that it ran on.
    pub host: Option<String>,
    /// The request that it was started for.
    #[serde(skip_serializing_if = "is_default")]
    pub request: Option<u64>,
    /// Its non-identifying parameters.
    #[serde(skip_serializing_if = "is_default")]
    pub params: BTreeMap<String, Value>,
    /// The operator's overrides.
    #[serde(skip_serializing_if = "is_default")]
    pub tuning: Tuning,
    /// Where its partitions go.
    #[serde(skip_serializing_if = "is_default")]
    pub launcher: Option<crate::LaunchSettings>,
    /// Why it failed or stopped.
    #[serde(skip_serializing_if = "is_default")]
    pub error: Option<String>,
    /// Whether it failed because going on would not have been safe.
    #[serde(skip_serializing_if = "is_default")]
    pub refused: bool,
    /// The hazard that it was refused for, if any.
    #[serde(skip_serializing_if = "is_default")]
    pub refused_for: Option<Hazard>,
    /// The paths of the steps whose errors ended it, if the job's body returned an error.
    #[serde(skip_serializing_if = "is_default")]
    pub causes: Option<Vec<String>>,
}

/// A harm that a step would do to something that is not its run's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hazard {
    /// Replacing a file.
    LostFile,
    /// Repeating another run's load.
    DoubledRows,
    /// Replacing rows that a later run has written.
    LostRows,
}

impl Execution {
    /// A time that is later than that of each earlier execution with the same identity.
    pub fn turn(&self) -> Time {
        self.turn.unwrap_or(self.started)
    }
}

/// Overrides of the options that a job's chunk steps declare.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tuning {
    /// Items in a chunk.
    pub chunk_size: Option<usize>,
    /// Threads that process items.
    pub threads: Option<usize>,
    /// Records that a step may skip.
    pub skip_limit: Option<u64>,
    /// Bytes that sorts, joins and aggregates may hold together.
    #[serde(skip_serializing_if = "is_default")]
    pub memory: Option<u64>,
}

/// A change that an operator made to a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Intervention {
    /// When.
    pub at: Time,
    /// What, in words.
    pub action: String,
}

/// What a [`Step`] record stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// A step.
    #[default]
    Step,
    /// A loop or partition; the value is its keys.
    Plan,
    /// A point where the job stops itself; completed once an operator lets it pass.
    Stop,
    /// A call of a job that is completed only once for its parameters. The paths of that job's steps
    /// start with its own.
    Call,
}

/// An argument's name, a digest of it and those before it, and its JSON if that is short.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Argument(pub String, pub u64, pub Option<String>);

/// Everything that is known of one step of an instance.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Step {
    /// Its identity within the instance.
    pub path: String,
    /// What the record stands for.
    #[serde(skip_serializing_if = "is_default")]
    pub kind: Kind,
    /// Where it ran: a position in a sequence, then a branch and a position for each fan-out.
    pub place: Vec<u32>,
    /// The failed steps in whose handlers it ran.
    #[serde(skip_serializing_if = "is_default")]
    pub handles: Vec<String>,
    /// Where it stands.
    pub status: Status,
    /// Whether its failure is to be tried again rather than replayed.
    #[serde(skip_serializing_if = "is_default")]
    pub reopened: bool,
    /// A random number that stays the same until the step completes or is forgotten.
    pub key: u128,
    /// A digest of the data arguments that it first had.
    pub arguments: Option<u64>,
    /// Each of them.
    #[serde(skip_serializing_if = "is_default")]
    pub each_argument: Vec<Argument>,
    /// For a [call](Kind::Call), the identity of the job with its parameters.
    #[serde(skip_serializing_if = "is_default")]
    pub identity: String,
    /// For a call, its identifying parameters.
    #[serde(skip_serializing_if = "is_default")]
    pub params: BTreeMap<String, Value>,
    /// For a call, the other run that has the job. The record is then completed with its value, or
    /// failed if there is none to go on with.
    #[serde(skip_serializing_if = "is_default")]
    pub done_by: Option<u64>,
    /// What it returned.
    #[serde(skip_serializing_if = "is_default")]
    pub value: Option<Value>,
    /// Its counts, as of the checkpoint.
    #[serde(skip_serializing_if = "is_default")]
    pub counts: Counts,
    /// How far it says that it is.
    #[serde(skip_serializing_if = "is_default")]
    pub progress: Option<Progress>,
    /// The phase that this is about, in words, if its pipeline has several.
    #[serde(skip_serializing_if = "is_default")]
    pub phase: Option<String>,
    /// Whether it has failed at a record whose file it had read to the end, and could do all again.
    #[serde(skip_serializing_if = "is_default")]
    pub awaits_correction: bool,
    /// Where its pipeline resumes.
    #[serde(skip_serializing_if = "is_default")]
    pub checkpoint: Option<Value>,
    /// The state that its own code saved.
    #[serde(skip_serializing_if = "is_default")]
    pub saved: Option<Value>,
    /// Whether its pipeline writes to anything that outlasts the step.
    #[serde(skip_serializing_if = "is_default")]
    pub has_output: bool,
    /// Whether it may have committed to a database, which forgetting the step would not undo.
    #[serde(skip_serializing_if = "is_default")]
    pub has_transactions: bool,
    /// Its last commit in each database, by a digest of the address: its entry among the checkpoints
    /// there, and that entry's sequence number.
    #[serde(skip_serializing_if = "is_default")]
    pub receipts: BTreeMap<u64, (String, u64)>,
    /// The tables, named as in a [`Load`], from which its `once` has removed rows, and how many.
    #[serde(skip_serializing_if = "is_default")]
    pub removals: Vec<(String, u64)>,
    /// Whether its pipeline gives items to a service, under ids that forgetting the step would change.
    #[serde(skip_serializing_if = "is_default")]
    pub sends_items: bool,
    /// Whether its code has asked for its key, and so has probably made a request.
    #[serde(skip_serializing_if = "is_default")]
    pub has_given_key: bool,
    /// The other run's load for which it was refused. That run may have completed since.
    #[serde(skip_serializing_if = "is_default")]
    pub overlaps: Option<Load>,
    /// The files that it reads and writes. There can be very many, so each is stored on its own, by
    /// [`Edit::File`](crate::Edit::File).
    #[serde(skip)]
    pub files: BTreeMap<Slot, StepFile>,
    /// What its rejects refer to.
    #[serde(skip_serializing_if = "is_default")]
    pub wrappings: Vec<Wrapping>,
    /// Its attempts, oldest first.
    pub executions: Vec<StepExecution>,
}

impl Step {
    /// Whether it has an outcome to replay: it completed, or its failure stands.
    pub fn is_finished(&self) -> bool {
        self.status == Status::Completed || (self.status == Status::Failed && !self.reopened)
    }

    /// Whether a worker ran its last attempt.
    pub fn is_remote(&self) -> bool {
        self.executions.last().is_some_and(|last| last.host.is_some())
    }
}

/// One attempt to run a step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StepExecution {
    /// The job's execution that it was part of, from 1.
    pub execution: usize,
    /// How it stands or ended.
    pub status: Status,
    /// When it began.
    pub started: Time,
    /// When it ended or, if it has not, when it was last recorded.
    pub updated: Time,
    /// The machine that it ran on, if a worker ran it.
    #[serde(skip_serializing_if = "is_default")]
    pub host: Option<String>,
    /// The messages of its error, outermost first.
    #[serde(skip_serializing_if = "is_default")]
    pub error: Vec<String>,
}

/// The bytes that make some raw records a file like the one that they came from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wrapping {
    /// Before the first record.
    #[serde(with = "serde_bytes")]
    pub before: Vec<u8>,
    /// Between two records.
    #[serde(with = "serde_bytes")]
    pub between: Vec<u8>,
    /// After the last record.
    #[serde(with = "serde_bytes")]
    pub after: Vec<u8>,
}

impl Wrapping {
    /// For records that are lines, with no header.
    pub fn lines() -> Self {
        Self { before: Vec::new(), between: "\n".into(), after: "\n".into() }
    }
}

/// The part of a pipeline where something went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// Reading or decoding a record.
    Read,
    /// A stage between the reader and the writer.
    Process,
    /// Encoding or writing an item.
    Write,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A record that was skipped.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reject {
    /// Where in the pipeline it failed.
    pub phase: Phase,
    /// Where in the input it is: a file and line, or an item's number.
    pub position: String,
    /// Its bytes in the input file, if it has any and the step keeps them.
    #[serde(with = "serde_bytes")]
    pub raw: Option<Vec<u8>>,
    /// Which of its step's wrappings goes with those bytes.
    #[doc(hidden)]
    pub wrapping: usize,
    /// What was wrong with it.
    pub error: String,
}
