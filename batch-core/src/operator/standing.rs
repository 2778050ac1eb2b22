//! What has become of a job with given parameters, whether it was run by itself or called by another.

use std::collections::BTreeMap;

use batch_store::{Instance, Kind, Latest, Remains, Result, Status, Step, StepFile, Value};

use super::Operator;
use super::sources::named_by;
use crate::engine::{Claim, Identified, Registry};
use crate::job::Resolved;

/// How the newest run stands with it.
pub(super) struct Standing {
    pub id: u64,
    pub status: Status,
    /// The run's job, if that is another, which has called this one.
    pub caller: Option<String>,
    /// Empty once it is purged.
    pub params: BTreeMap<String, Value>,
    value: Option<Value>,
    evidence: Evidence,
}

enum Evidence {
    /// In the steps whose paths start like this.
    Steps(String),
    Purged(Vec<StepFile>),
}

impl Operator {
    pub(super) fn standing(
        &self,
        identity: &str,
        latest: Option<&Latest>,
    ) -> Result<Option<Standing>> {
        let Some(&Latest { id, ref instance }) = latest else { return Ok(None) };
        let (status, caller, params, value, evidence) = match instance {
            None => {
                let Remains { abandoned, sources, .. } = self.repository.remains(identity, id)?;
                let status = if abandoned { Status::Abandoned } else { Status::Completed };
                (status, None, BTreeMap::new(), None, Evidence::Purged(sources))
            }
            Some(own) if own.identity == identity => (
                own.status,
                None,
                own.params.clone(),
                own.value.clone(),
                Evidence::Steps(String::new()),
            ),
            Some(caller) => {
                let call = self
                    .repository
                    .steps(id)?
                    .into_iter()
                    .filter(|call| is_own_call(call) && call.identity == identity)
                    .min_by_key(|call| call.status != Status::Completed);
                // The claim is committed a moment before the call's record.
                let Some(call) = call.or_else(|| caller.status.is_running().then(Step::default))
                else {
                    return Ok(None);
                };
                (
                    status_of(&call, caller),
                    Some(caller.job.clone()),
                    call.params,
                    call.value,
                    Evidence::Steps(call.path),
                )
            }
        };
        Ok(Some(Standing { id, status, caller, params, value, evidence }))
    }

    /// In words, how the sources that `identifying` parameters name have changed since a completion.
    pub(super) fn change_since(
        &self,
        standing: &Standing,
        identifying: &BTreeMap<String, Value>,
    ) -> Result<Option<String>> {
        Ok(match &standing.evidence {
            Evidence::Purged(sources) => self.change_in(sources),
            Evidence::Steps(prefix) => {
                let steps = self.repository.steps_with_files(standing.id)?;
                self.change_in(&named_by(identifying.values(), files_under(prefix, &steps)))
            }
        })
    }

    /// What must outlive the purge of an instance, for its own identity and those that it has called.
    pub(super) fn remains_of(&self, instance: &Instance) -> Result<Vec<(String, Remains)>> {
        let (id, steps) = (instance.id, self.repository.steps_with_files(instance.id)?);
        let mut remains = Vec::new();
        if !instance.repeatable {
            let abandoned = instance.status == Status::Abandoned;
            let files = if abandoned { Vec::new() } else { files_under("", &steps) };
            let sources = named_by(instance.identifying().values(), files);
            remains.push((instance.identity.clone(), Remains { id, abandoned, sources }));
        }
        for call in steps.iter().filter(|step| is_own_call(step)) {
            let abandoned = call.status != Status::Completed;
            let sources = named_by(call.params.values(), files_under(&call.path, &steps));
            remains.push((call.identity.clone(), Remains { id, abandoned, sources }));
        }
        remains.retain(|(_, remains)| remains.abandoned || !remains.sources.is_empty());
        Ok(remains)
    }

    /// Why a job cannot start while another run, which has not completed it, has it.
    pub(super) fn taken_by(&self, Standing { id, status, .. }: &Standing) -> String {
        match status {
            Status::Abandoned => {
                format!("run {id} has left it unfinished for good, with these parameters")
            }
            _ if status.is_running() => format!("run {id} is at it now, with these parameters"),
            _ => format!(
                "run {id} has begun it with these parameters and is {status}; {} finishes it",
                self.settings.command(format_args!("resume {id}"))
            ),
        }
    }
}

fn is_own_call(step: &Step) -> bool {
    step.kind == Kind::Call && step.done_by.is_none()
}

fn status_of(call: &Step, caller: &Instance) -> Status {
    match (call.status, caller.status) {
        (Status::Completed, _) => Status::Completed,
        // The caller has handled its failure.
        (_, Status::Completed) => Status::Abandoned,
        (_, status) => status,
    }
}

pub(super) fn files_under(prefix: &str, steps: &[Step]) -> Vec<StepFile> {
    let steps = steps.iter().filter(|step| step.path.starts_with(prefix));
    let is_file = |file: &&StepFile| !matches!(file, StepFile::Answer(..) | StepFile::Sent(_));
    steps.flat_map(|step| step.files.values()).filter(is_file).cloned().collect()
}

impl Registry for Operator {
    fn identify(
        &self,
        job: &str,
        arguments: &BTreeMap<String, Value>,
        recorded: Option<Step>,
    ) -> Result<Option<Identified>> {
        let job = self.jobs.iter().find(|listed| listed.graph.name == job && !listed.repeatable);
        let resolved = job.and_then(|job| Some((job, Resolved::of_call(job, arguments).ok()?)));
        let Some((job, resolved)) = resolved.filter(|(_, params)| !params.anonymous) else {
            return Ok(None);
        };
        let params = resolved.identifying();
        let identity = match recorded.filter(|call| call.params == params) {
            Some(call) => call.identity,
            None => self.as_run_before(job, resolved, |_| true, false)?.identity,
        };
        Ok(Some(Identified { params, identity }))
    }

    fn claim(&self, call: &Identified, run: u64, afresh: bool) -> Result<Claim> {
        loop {
            let latest = self.repository.latest(&call.identity)?;
            if latest.as_ref().is_some_and(|latest| latest.id == run) {
                return Ok(Claim::Granted);
            }
            let standing = self.standing(&call.identity, latest.as_ref())?;
            match standing.filter(|other| !afresh || other.status.is_running()) {
                None => {}
                Some(other) if other.status == Status::Completed => {
                    let id = other.id;
                    let obstacle = match (self.change_since(&other, &call.params)?, other.value) {
                        (None, Some(value)) => return Ok(Claim::CompletedBy(id, value)),
                        (None, None) => "its value is no longer stored".into(),
                        (Some(change), _) => change,
                    };
                    return Ok(Claim::Spent(
                        id,
                        format!("run {id} has completed it with these parameters, but {obstacle}"),
                    ));
                }
                Some(other) if other.status == Status::Abandoned => {
                    return Ok(Claim::Spent(other.id, self.taken_by(&other)));
                }
                Some(other) => return Ok(Claim::Taken(self.taken_by(&other))),
            }
            if self.repository.hand_over(&call.identity, latest.map(|latest| latest.id), run)? {
                return Ok(Claim::Granted);
            }
        }
    }
}
