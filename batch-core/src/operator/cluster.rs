//! A run's workers: asking for them, shutting them out, and being one.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::thread;
use std::time::{Duration, Instant};

use batch_store::{Cluster, Dispatch, Edit, Instance, Owner, Share, ShareEnd};

use super::{Operator, OperatorError, Result};
use crate::engine::remote::{Assignment, Role, is_any_working};
use crate::engine::{Execution, ExecutionState, Resumption, Settings};
use crate::graph::{blank_keys, matches_step};
use crate::job::{JobDefinition, Launch, Params, Resolved};
use crate::launcher::{self, sameness};
use crate::secret::{describe, mask, password_in};
use crate::value::to_json;
use crate::work::catch;

/// A worker waits this long for its predecessor's lock, which a dead host keeps for half a minute.
const WAIT_FOR_PREDECESSOR: Duration = Duration::from_secs(90);

/// A cluster for a run's partitions, for [`RunOptions::launcher`](super::RunOptions::launcher).
///
/// The workers are this executable, so it must have the command line of [`main!`](crate::main).
///
/// ```
/// use batch_core::operator::{Launcher, RunOptions};
///
/// let options = RunOptions::new().launcher(Launcher::slurm().option("--partition=night").workers(200));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Launcher(pub(crate) batch_store::LaunchSettings);

impl Launcher {
    /// A Slurm job array for each `partition!`.
    pub fn slurm() -> Self {
        Self::of(Cluster::Slurm)
    }

    /// A Kubernetes Indexed Job of the Pod in this file for each `partition!`.
    pub fn kubernetes(pod_template: impl Into<PathBuf>) -> Self {
        let file = pod_template.into();
        Self::of(Cluster::Kubernetes(std::path::absolute(&file).unwrap_or(file)))
    }

    fn of(cluster: Cluster) -> Self {
        Self(batch_store::LaunchSettings {
            cluster,
            options: Vec::new(),
            workers: 50,
            patience: 3600,
        })
    }

    /// Adds an argument for `sbatch` or `kubectl`.
    pub fn option(mut self, argument: impl Into<String>) -> Self {
        self.0.options.push(argument.into());
        self
    }

    /// Sets the most workers for one `partition!`; 50 by default.
    pub fn workers(mut self, workers: usize) -> Self {
        self.0.workers = workers.max(1);
        self
    }

    /// Sets how long to wait while no worker runs; an hour by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.0.patience = timeout.as_secs();
        self
    }
}

impl Operator {
    pub(super) fn check_launcher(
        &self,
        job: &JobDefinition,
        launcher: &batch_store::LaunchSettings,
        until: Option<&str>,
    ) -> Result<()> {
        // Those that this process has are recognised from now on.
        let _ = self.check_secrets(job);
        let is_in_loop = |name| {
            job.graph
                .steps()
                .iter()
                .any(|(path, _)| path.contains('[') && matches_step(&blank_keys(name), path))
        };
        let has_secret = |option: &String| {
            password_in(option).is_some()
                || mask(option) != option.as_str()
                || option.starts_with("--token")
        };
        let problem = match () {
            () if !self.repository.is_shared() => {
                "a launcher needs a store that its workers can reach: --store postgres://.."
            }
            () if launcher.options.iter().any(has_secret) => {
                "a launcher's options are stored and shown, so they cannot hold a secret"
            }
            () if until.is_some_and(is_in_loop) => {
                "with a launcher, --until cannot name a step inside a loop or partition"
            }
            () => return Ok(()),
        };
        Err(OperatorError::Invalid(problem.into()))
    }

    pub(super) fn coordinator(
        &self,
        job: &JobDefinition,
        params: &Resolved,
        asked: batch_store::LaunchSettings,
    ) -> Result<Role> {
        let parameters =
            job.report().parameters.into_iter().filter(|parameter| parameter.kind == "path");
        let values =
            parameters.filter_map(|parameter| params.values.get(parameter.name)).map(to_json);
        let values =
            values.flat_map(|value| value.as_array().cloned().unwrap_or_else(|| vec![value]));
        let paths = values.filter_map(|value| value.as_str().map(PathBuf::from)).collect();
        let launcher = launcher::ClusterClient::new(asked, self.store_url.clone(), paths);
        Ok(Role::Coordinator(Arc::new(
            launcher.map_err(|error| OperatorError::Invalid(describe(&error)))?,
        )))
    }

    /// Shuts out the workers that a crash has left, but for those that are `kept`. Returns whether
    /// any are.
    pub(super) fn withdraw_workers(
        &self,
        owner: &Owner,
        kept: impl Fn(&Dispatch) -> bool,
    ) -> Result<bool> {
        let (kept, withdrawn): (Vec<_>, Vec<_>) =
            self.repository.dispatches(owner.id())?.into_iter().partition(kept);
        owner.stage(withdrawn.iter().map(|dispatch| Edit::Withdraw(&dispatch.name)));
        owner.commit()?;
        withdrawn.iter().for_each(sameness::take_down_landmarks);
        Ok(!kept.is_empty())
    }

    /// Workers outlive a coordinator that crashes.
    pub(super) fn check_no_live_workers(&self, id: u64) -> Result<()> {
        for dispatch in self.repository.dispatches(id)? {
            if is_any_working(&self.repository, id, &dispatch)? {
                let stop = self.settings.command(format_args!("stop {id}"));
                let message = format!("workers of run {id} are still running; {stop} stops them");
                return Err(OperatorError::AlreadyRunning { id, message });
            }
        }
        Ok(())
    }

    /// Before a new instance takes this one's place.
    pub(super) fn dismiss_workers(&self, id: u64) -> Result<()> {
        self.check_no_live_workers(id)?;
        if !self.repository.dispatches(id)?.is_empty() {
            self.withdraw_workers(&self.take(id)?.0, |_| false)?;
        }
        Ok(())
    }

    /// Does one worker's share of a dispatch. `started` gets the run, to interrupt it.
    ///
    /// Returns how it has ended, or `None` if it was interrupted or is not wanted any more.
    pub(crate) fn work(
        &self,
        id: u64,
        name: &str,
        mut share: Share,
        started: impl FnOnce(Arc<ExecutionState>),
    ) -> Result<Option<ShareEnd>> {
        let Some((owner, dispatch)) = self.take_share(id, name, share.worker)? else {
            tracing::info!(run = id, "{name} has been withdrawn");
            return Ok(Some(ShareEnd::Done));
        };
        let owner = Arc::new(owner);
        let report = |share: &Share| {
            owner.stage([Edit::Share(name, share)]);
            owner.commit()
        };
        report(&share)?;
        let mut instance = self.instance(id)?;
        instance.executions.truncate(dispatch.execution);
        let assignment = Arc::new(Assignment {
            dispatch,
            worker: share.worker,
            host: share.host.clone(),
            done: AtomicBool::new(false),
            outputs: Default::default(),
        });
        share.end = match self.prepare_work(owner.clone(), instance, assignment.clone()) {
            Ok((execution, body)) => {
                started(execution.run.clone());
                execution.work(body)?
            }
            Err(error) => Some(ShareEnd::Failed(describe(&error))),
        };
        share.outputs = sameness::sample(&assignment.outputs.lock());
        report(&share)?;
        Ok(share.end)
    }

    fn take_share(&self, id: u64, name: &str, worker: usize) -> Result<Option<(Owner, Dispatch)>> {
        let began = Instant::now();
        while let Some(dispatch) =
            self.repository.dispatches(id)?.into_iter().find(|found| found.name == name)
        {
            if worker >= dispatch.workers {
                return Err(OperatorError::Invalid(format!("{name} has no worker {worker}")));
            } else if let Some(owner) = self.repository.take_share(id, &dispatch, worker)? {
                return Ok(Some((owner, dispatch)));
            } else if began.elapsed() > WAIT_FOR_PREDECESSOR {
                let message = format!("another process is worker {worker} of {name}");
                return Err(OperatorError::AlreadyRunning { id, message });
            }
            thread::sleep(Duration::from_millis(250));
        }
        Ok(None)
    }

    fn prepare_work(
        &self,
        owner: Arc<Owner>,
        instance: Instance,
        assignment: Arc<Assignment>,
    ) -> anyhow::Result<(Execution, impl FnOnce() -> anyhow::Result<()> + use<>)> {
        sameness::check(&assignment.dispatch)?;
        let job = self.job(&instance.job)?;
        self.check_secrets(job)?;
        let launch = Launch(catch(|| Resolved::new(job, &Params::new(), &instance.params))?.values);
        let settings = Settings {
            tuning: instance.executions.last().map(|last| last.tuning).unwrap_or_default(),
            force: assignment.dispatch.force,
            role: Role::Worker(assignment),
            ..self.settings.clone()
        };
        let resumption =
            Resumption::as_recorded(self.repository.steps_with_files(instance.id)?, job.graph);
        let body = job.launch;
        Ok((self.execution(job, (owner, instance), resumption, settings), move || body(&launch)))
    }
}
