use batch_store::Instance;
use serde::{Deserialize, Serialize};

use crate::engine::{Frame, Refusal, StepRun};
use crate::work::Ambient;

/// A step's entry in a system that keeps its checkpoint: who may write for the step, and what has
/// been committed.
///
/// A [`Transaction`](super::Transaction) stores it whole, under `job`, `parameters` and `step`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    /// The job's name.
    pub job: String,
    /// A digest of its identifying parameters.
    pub parameters: String,
    /// The step's path.
    pub step: String,
    /// Tells the run from others with the same parameters.
    pub instance: String,
    /// Changes when the step is forgotten and starts afresh.
    pub step_key: String,
    /// The number of the step's execution.
    pub epoch: u64,
    /// Grows with each execution of the job.
    pub since: u64,
    /// Goes up by one with each change, from 1.
    pub sequence: u64,
    /// Whether the step has committed all that it will.
    pub finished: bool,
    /// Its checkpoint.
    #[serde(with = "serde_bytes")]
    pub state: Option<Vec<u8>>,
}

impl Claim {
    /// The entry that this thread's step would begin with, if its run is recorded.
    pub fn current() -> Option<Self> {
        let step = Frame::of(&Ambient::current())?.host()?.clone();
        Some(Self::new(&step, step.instance()?))
    }

    pub(super) fn new(step: &StepRun, instance: &Instance) -> Self {
        Self {
            job: instance.job.clone(),
            parameters: instance.identity.clone(),
            step: step.path.clone(),
            instance: format!("{:032x}", instance.nonce),
            step_key: format!("{:032x}", step.key),
            epoch: step.attempt() as u64,
            since: instance.last_turn().map_or(0, |turn| turn.0),
            sequence: 0,
            finished: false,
            state: None,
        }
    }

    pub(super) fn check_yields_to(&self, ours: &Self, instance: &Instance) -> Result<(), Refusal> {
        let starts = || instance.executions.iter().map(|execution| execution.turn().0);
        let is_earlier = starts().all(|start| self.since < start);
        let expected = instance.successor || (instance.repeatable && self.finished);
        let cause = match (self.step_key == ours.step_key, self.instance == ours.instance) {
            (true, _) if self.epoch <= ours.epoch => return Ok(()),
            (true, _) => return Err(taken_over()),
            // An operator or `always_run` has made the step start afresh.
            (false, true) if starts().any(|start| start == self.since) => return Ok(()),
            (false, true) => {
                "an execution that this store does not know of, so the store was restored"
            }
            (false, false) if is_earlier && expected => return Ok(()),
            (false, false) if is_earlier => "a run that this store does not know of",
            (false, false) => "a later run",
        };
        let extent = if self.finished { "all of this step" } else { "this step, or part of it," };
        Err(Refusal::new(format!(
            "{KEEPER} says that {extent} was done with these parameters by {cause}. Use that run's \
             store; or, to write everything once more, add `--again` to `run`"
        ))
        .without_redo())
    }
}

const KEEPER: &str = "the destination's `batch_checkpoints`";

pub(super) fn taken_over() -> Refusal {
    Refusal::new(format!("{KEEPER} says that another process has taken this step over"))
        .without_redo()
}
