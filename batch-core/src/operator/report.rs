//! Runs as callers and `--json` see them. These types stay put when the stored ones change.

use std::collections::BTreeMap;

use batch_store::{Counts, Instance, Kind, Phase, Progress, Reject, Status, Step, Time, Value};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value as Json;

use crate::value::{to_brief_json, to_json};

/// A job instance, with its executions and steps.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RunReport {
    /// The instance's id.
    pub id: u64,
    /// The job's name.
    pub job: String,
    /// Where it stands.
    pub status: Status,
    /// The name in the job's [`Exit`](crate::Exit), or else the status.
    pub exit_status: String,
    /// What `run` exited with; `None` while it runs or after a crash.
    pub exit_code: Option<u8>,
    /// Whether only `resume` starts it again.
    pub held: bool,
    /// Its parameters, without secrets and services.
    pub params: BTreeMap<String, Json>,
    /// What the job returned.
    pub value: Option<Json>,
    /// Why its last execution failed or stopped.
    pub error: Option<String>,
    /// When its first execution began.
    pub started: Timestamp,
    /// When its last execution ended.
    pub ended: Option<Timestamp>,
    /// Its executions, oldest first.
    pub executions: Vec<ExecutionReport>,
    /// The steps that it has come to, in the order of the body.
    pub steps: Vec<StepReport>,
    /// What operators changed by hand, oldest first.
    pub interventions: Vec<InterventionReport>,
}

/// One attempt at a job or a step.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ExecutionReport {
    /// The number of the job's execution, from 1.
    pub number: usize,
    /// How it stands or ended.
    pub status: Status,
    /// When it began.
    pub started: Timestamp,
    /// When it ended, unless it is running or crashed.
    pub ended: Option<Timestamp>,
    /// Why it failed or stopped.
    pub error: Option<String>,
    /// The machine that it ran on.
    pub host: Option<String>,
    /// The job's non-identifying parameters in this execution.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub params: BTreeMap<String, Json>,
}

/// One step of a run.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct StepReport {
    /// Its path: the jobs and labels around it, its name and its loop keys.
    pub name: String,
    /// Where it stands.
    pub status: Status,
    /// Its counts over all executions, as of its checkpoint.
    #[serde(flatten)]
    pub counts: Counts,
    /// How far it is, in its own unit.
    pub progress: Option<Progress>,
    /// The phase that this is about, such as `1 of 2: reading`, if its pipeline has several.
    pub phase: Option<String>,
    /// What it returned; beyond 1 MB, only a text that gives its size.
    pub value: Option<Json>,
    /// Its error, if it is failed.
    pub error: Option<String>,
    /// Its attempts, oldest first.
    pub executions: Vec<ExecutionReport>,
}

/// A `redo`, `skip` or `abandon`.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct InterventionReport {
    /// When.
    pub at: Timestamp,
    /// What it changed.
    pub action: String,
}

/// A skipped record, as text.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RejectReport {
    /// The path of its step.
    pub step: String,
    /// Where in the pipeline it failed.
    pub phase: Phase,
    /// Where in the input it is.
    pub position: String,
    /// What was wrong with it.
    pub error: String,
    /// Its text, read as UTF-8, if that was kept.
    pub raw: Option<String>,
}

impl From<(String, Reject)> for RejectReport {
    fn from((step, Reject { phase, position, error, raw, .. }): (String, Reject)) -> Self {
        Self {
            step,
            phase,
            position,
            error,
            raw: raw.map(|raw| String::from_utf8_lossy(&raw).into()),
        }
    }
}

impl RunReport {
    pub(super) fn new(instance: Instance, steps: Vec<Step>) -> Self {
        let Instance { id, job, status, held, exit, .. } = instance;
        let last = instance.executions.last();
        let exit_code = match status {
            Status::Completed => Some(exit.as_ref().map_or(0, |exit| exit.1)),
            Status::Failed if last.is_some_and(|last| last.refused) => Some(6),
            Status::Failed => Some(1),
            Status::Stopped => Some(3),
            _ => None,
        };
        let is_live = |execution| status.is_running() && execution == instance.executions.len();
        let executions: Vec<_> = (1..)
            .zip(&instance.executions)
            .map(|(number, execution)| ExecutionReport {
                number,
                status: execution.status,
                started: timestamp(execution.started),
                ended: execution.ended.map(timestamp),
                error: execution.error.clone(),
                host: execution.host.clone(),
                params: json_map(&execution.params),
            })
            .collect();
        Self {
            id,
            job,
            status,
            exit_status: exit
                .filter(|_| status == Status::Completed)
                .map_or_else(|| status.to_string(), |exit| exit.0),
            exit_code,
            held,
            params: json_map(&instance.params),
            value: instance.value.as_ref().map(to_json),
            error: last.and_then(|last| last.error.clone()),
            started: executions.first().map(|first| first.started).unwrap_or_default(),
            ended: executions.last().and_then(|last| last.ended),
            steps: steps
                .into_iter()
                .filter(|step| step.kind == Kind::Step)
                .map(|step| StepReport::new(step, &executions, is_live))
                .collect(),
            executions,
            interventions: (instance.interventions.into_iter())
                .map(|change| InterventionReport {
                    at: timestamp(change.at),
                    action: change.action,
                })
                .collect(),
        }
    }

    /// The step with this path.
    pub fn step(&self, name: &str) -> Option<&StepReport> {
        self.steps.iter().find(|step| step.name == name)
    }
}

impl StepReport {
    /// `job` has the executions of the run, and `is_live` says whether the job's execution with a given number is still running.
    pub(super) fn new(
        step: Step,
        job: &[ExecutionReport],
        is_live: impl Fn(usize) -> bool,
    ) -> Self {
        let executions: Vec<_> = (step.executions.into_iter())
            .map(|attempt| {
                // A worker goes on under the execution that attaches to it.
                let under = if attempt.host.is_some() { job.len() } else { attempt.execution };
                let crashed = attempt.status == Status::Crashed
                    || (attempt.status.is_running() && !is_live(under));
                ExecutionReport {
                    number: attempt.execution,
                    status: if crashed { Status::Crashed } else { attempt.status },
                    started: timestamp(attempt.started),
                    ended: (!crashed && !attempt.status.is_running())
                        .then(|| timestamp(attempt.updated)),
                    error: (!attempt.error.is_empty()).then(|| attempt.error.join(": ")),
                    host: attempt
                        .host
                        .or_else(|| job.get(attempt.execution.wrapping_sub(1))?.host.clone()),
                    params: BTreeMap::new(),
                }
            })
            .collect();
        let last = executions.last().filter(|_| step.status != Status::Completed);
        Self {
            name: step.path,
            status: last.map_or(step.status, |last| last.status),
            counts: step.counts,
            progress: step.progress,
            phase: step.phase,
            value: step.value.as_ref().map(to_brief_json),
            error: last.and_then(|last| last.error.clone()),
            executions,
        }
    }
}

pub(crate) fn timestamp(time: Time) -> Timestamp {
    Timestamp::from_microsecond(time.0 as i64).unwrap_or(Timestamp::MAX)
}

pub(super) fn json_map(values: &BTreeMap<String, Value>) -> BTreeMap<String, Json> {
    values.iter().map(|(name, value)| (name.clone(), to_json(value))).collect()
}
