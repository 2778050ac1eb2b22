//! Starting and resuming: which instance a request means, and whether it may run.

use std::collections::BTreeMap;
use std::sync::Arc;

use batch_store::{Flags, Instance, Owner, Status, Time, Tuning, Value};

use super::sources::in_words;
use super::standing::{Standing, files_under};
use super::{Launcher, Operator, OperatorError, Result, RunHandle};
use crate::engine::remote::Role;
use crate::engine::{Execution, Resumption, Settings};
use crate::job::{JobDefinition, Launch, Params, Resolved, check_secrets};
use crate::secret::describe;
use crate::value::random_id;
use crate::work::catch;

/// How to run, beyond the job's own parameters. These are the flags of `run` and `resume`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct RunOptions {
    pub(crate) flags: Flags,
    /// The request that the execution is for.
    pub(crate) request: Option<u64>,
}

impl RunOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Starts a new instance, whatever became of the last one with these parameters.
    pub fn again(mut self) -> Self {
        self.flags.again = true;
        self
    }

    /// Goes on past every refusal that names `--force`.
    pub fn force(mut self) -> Self {
        self.flags.force = true;
        self
    }

    /// Stops once this step is done.
    pub fn until(mut self, step: impl Into<String>) -> Self {
        self.flags.until = Some(step.into());
        self
    }

    /// Overrides the chunk size of every chunk step.
    pub fn chunk_size(mut self, records: usize) -> Self {
        self.flags.tuning.chunk_size = Some(records.max(1));
        self
    }

    /// Processes items on this many threads, instead of one per core.
    pub fn threads(mut self, threads: usize) -> Self {
        self.flags.tuning.threads = Some(threads.max(1));
        self
    }

    /// Overrides the skip limit of every chunk step.
    pub fn skip_limit(mut self, records: u64) -> Self {
        self.flags.tuning.skip_limit = Some(records);
        self
    }

    /// Lets the run's sorts, joins and aggregates hold this much together, instead of 256 MB.
    pub fn memory(mut self, bytes: u64) -> Self {
        self.flags.tuning.memory = Some(bytes);
        self
    }

    /// Sends each `partition!` to workers on a cluster. The store must be in PostgreSQL.
    pub fn launcher(mut self, launcher: Launcher) -> Self {
        self.flags.launcher = Some(launcher.0);
        self
    }

    /// With whatever they leave open as it was in the `last` execution.
    fn after(&self, last: &batch_store::Execution) -> Self {
        let (mut options, Tuning { chunk_size, threads, skip_limit, memory }) =
            (self.clone(), self.flags.tuning);
        options.flags.tuning = Tuning {
            chunk_size: chunk_size.or(last.tuning.chunk_size),
            threads: threads.or(last.tuning.threads),
            skip_limit: skip_limit.or(last.tuning.skip_limit),
            memory: memory.or(last.tuning.memory),
        };
        options.flags.launcher = options.flags.launcher.or_else(|| last.launcher.clone());
        options
    }
}

impl Operator {
    /// Starts the instance that `job` and `params` identify, or resumes it after a failure, a
    /// signal or a crash. It returns as soon as the start is recorded.
    pub fn start(&self, job: &str, params: &Params, options: &RunOptions) -> Result<RunHandle> {
        self.start_with(job, params, &BTreeMap::new(), options)
    }

    /// Takes the parameters that are not `given` from those that were `stored`.
    pub(crate) fn start_with(
        &self,
        job: &str,
        given: &Params,
        stored: &BTreeMap<String, Value>,
        options: &RunOptions,
    ) -> Result<RunHandle> {
        let job = self.job(job)?;
        let params = self.resolve(job, given, stored)?;
        let params =
            self.as_run_before(job, params, |name| given.has(name), !options.flags.again)?;
        self.spawn(job, Launch(params.values.clone()), self.begin(job, &params, options)?)
    }

    /// Resumes a run with its own parameters and overrides, also past `stop!` or an operator's stop.
    pub fn resume(&self, id: u64, options: &RunOptions) -> Result<RunHandle> {
        self.restart(id, options, true)
    }

    /// `confirmed` is as for [`reopen`](Self::reopen).
    pub(crate) fn restart(
        &self,
        id: u64,
        options: &RunOptions,
        confirmed: bool,
    ) -> Result<RunHandle> {
        let instance = self.instance(id)?;
        let job = self.job(&instance.job)?;
        let params = self.resolve(job, &Params::new(), &instance.params)?;
        let execution = self.reopen(job, id, &params, options, confirmed)?;
        self.spawn(job, Launch(params.values), execution)
    }

    fn resolve(
        &self,
        job: &JobDefinition,
        given: &Params,
        stored: &BTreeMap<String, Value>,
    ) -> Result<Resolved> {
        // Read first, so that they are masked in what is said of the parameters.
        let secrets = self.check_secrets(job);
        let resolved = catch(|| Resolved::new(job, given, stored))
            .map_err(|error| OperatorError::Invalid(describe(&error)))?;
        secrets.map(|()| resolved)
    }

    pub(crate) fn check_secrets(&self, job: &JobDefinition) -> Result<()> {
        check_secrets(job).map_err(|error| OperatorError::Invalid(describe(&error)))
    }

    pub(super) fn check_options(&self, job: &JobDefinition, options: &RunOptions) -> Result<()> {
        options.flags.launcher.iter().try_for_each(|launcher| {
            self.check_launcher(job, launcher, options.flags.until.as_deref())
        })?;
        let mut until = options.flags.until.iter();
        until.try_for_each(|step| job.graph.check_step(step)).map_err(OperatorError::Invalid)
    }

    fn spawn(
        &self,
        job: &JobDefinition,
        launch: Launch,
        execution: Execution,
    ) -> Result<RunHandle> {
        let body = job.launch;
        RunHandle::spawn(self.clone(), execution, move || body(&launch))
    }

    /// Records the start of an execution of the instance that `params` identify.
    pub(crate) fn begin(
        &self,
        job: &JobDefinition,
        params: &Resolved,
        options: &RunOptions,
    ) -> Result<Execution> {
        let (settings, repeatable) =
            (self.settings_for(job, params, options)?, job.repeatable || params.anonymous);
        loop {
            if let Some(id) =
                options.request.map(|number| self.repository.run_of(number)).transpose()?.flatten()
            {
                let message = format!("another daemon has started run {id} for this request");
                return Err(OperatorError::AlreadyRunning { id, message });
            }
            let latest = self.repository.latest(&params.identity)?;
            if let Some(standing) = self.standing(&params.identity, latest.as_ref())? {
                let (id, status) = (standing.id, standing.status);
                let start_anew = (options.flags.again && !status.is_running())
                    || (repeatable && status.is_final());
                match (status, &standing.caller) {
                    (_, Some(_)) if start_anew => {}
                    _ if start_anew => self.dismiss_workers(id)?,
                    (Status::Completed, _) => return Err(self.completed_before(&standing, params)?),
                    (Status::Abandoned, None) => {
                        return Err(self.cannot_resume(id, "was abandoned"));
                    }
                    (_, None) => return self.reopen(job, id, params, options, false),
                    (_, Some(caller)) => {
                        let message =
                            format!("{caller} calls this job, and {}", self.taken_by(&standing));
                        return Err(match status.is_running() {
                            true => OperatorError::AlreadyRunning { id, message },
                            false => OperatorError::Refused {
                                id,
                                message: message + ". `--again` starts a new run all the same",
                            },
                        });
                    }
                }
            }
            let mut instance = Instance {
                job: job.graph.name.into(),
                identity: params.identity.clone(),
                nonce: random_id(),
                successor: options.flags.again || latest.is_some(),
                again: options.flags.again,
                repeatable,
                ..Instance::default()
            };
            let predecessor = latest.as_ref().and_then(|latest| latest.instance.as_ref());
            let after = predecessor.and_then(Instance::last_turn);
            self.add_execution(&mut instance, after, params, &settings, options);
            if let Some(owner) =
                self.repository.create(&mut instance, latest.map(|latest| latest.id))?
            {
                tracing::info!(
                    run = instance.id,
                    "starting {} in the store {}",
                    instance.job,
                    self.repository.location()
                );
                return Ok(self.execution(
                    job,
                    (owner.into(), instance),
                    Resumption::default(),
                    settings,
                ));
            }
        }
    }

    fn completed_before(&self, standing: &Standing, params: &Resolved) -> Result<OperatorError> {
        let id = standing.id;
        Ok(match (self.change_since(standing, &params.identifying())?, &standing.caller) {
            (Some(change), _) => {
                let message = format!(
                    "run {id} has completed with these parameters, but {change}; `--again` starts a new \
                     run over all that is there now. That replaces the files of run {id} and adds to its \
                     rows and requests, so first move away what must not be lost or done twice"
                );
                OperatorError::Refused { id, message }
            }
            (None, Some(caller)) => {
                let message = format!(
                    "run {id} of {caller} has already completed this job with these parameters; to run it \
                     once more, add `--again` to `run`"
                );
                OperatorError::AlreadyCompleted { id, message }
            }
            (None, None) => completed(id),
        })
    }

    /// `confirmed` is an operator's `resume`, rather than a repeated `run`.
    pub(crate) fn reopen(
        &self,
        job: &JobDefinition,
        id: u64,
        params: &Resolved,
        options: &RunOptions,
        confirmed: bool,
    ) -> Result<Execution> {
        let held = |reason: &str| {
            let resume = self.settings.command(format_args!("resume {id}"));
            let message = format!("run {id} is stopped ({reason}); {resume} lets it go on");
            Err(OperatorError::Refused { id, message })
        };
        // Taking the run would forget the request.
        if !confirmed
            && self.repository.stop_requested(id)?
            && self.instance(id)?.status == Status::Crashed
        {
            return held("an operator asked, and its process died");
        }
        let (owner, mut instance) = self.take(id)?;
        let last = instance.executions.last().cloned().unwrap_or_default();
        let before = instance.status;
        if before == Status::Completed {
            return Err(completed(id));
        } else if !job.restartable {
            return Err(self.cannot_resume(
                id,
                &format!("is {before}, and {} is not restartable", instance.job),
            ));
        } else if instance.held && !confirmed {
            return held(&last.error.unwrap_or_default());
        }
        let goes_on = confirmed || (last.request.is_some() && last.request == options.request);
        let options = &if goes_on { options.after(&last) } else { options.clone() };
        let settings = self.settings_for(job, params, options)?;
        let may_attach = options.flags.launcher.is_some()
            && options.flags.launcher == last.launcher
            && !settings.force;
        let attaches = self.withdraw_workers(&owner, |dispatch| {
            may_attach && settings.executable == dispatch.build
        })?;
        let steps = self.repository.steps_with_files(id)?;
        self.check_not_overtaken(&owner, &instance, &steps, settings.force)?;
        let arrivals = self.arrivals(&files_under("", &steps));
        if let Some(files) = in_words(&arrivals) {
            tracing::warn!(
                run = id,
                "this run does not read {files}, which came after it made its list"
            );
        }
        let mut resumption =
            Resumption::plan(&instance, steps, job.graph, &settings, (confirmed, attaches))
                .map_err(|why| OperatorError::Refused {
                    id,
                    message: format!("cannot resume run {id}: {why}"),
                })?;
        resumption.files.watch_arrivals(arrivals);
        let after = instance.last_turn();
        self.add_execution(&mut instance, after, params, &settings, options);
        resumption.commit(&owner, &instance, &*settings.disk)?;
        tracing::info!(
            run = id,
            "resuming {}, which was {before}, in the store {}",
            instance.job,
            self.repository.location()
        );
        Ok(self.execution(job, (owner.into(), instance), resumption, settings))
    }

    pub(super) fn execution(
        &self,
        job: &JobDefinition,
        owned: (Arc<Owner>, Instance),
        resumption: Resumption,
        settings: Settings,
    ) -> Execution {
        let settings = Settings { registry: Some(Arc::new(self.clone())), ..settings };
        Execution::new(
            owned,
            resumption,
            job.graph,
            (settings, self.repository.clone(), self.clock.clone()),
        )
    }

    /// `after` is the turn of the last execution with the same identity.
    fn add_execution(
        &self,
        instance: &mut Instance,
        after: Option<Time>,
        params: &Resolved,
        settings: &Settings,
        options: &RunOptions,
    ) {
        (instance.status, instance.held, instance.params) =
            (Status::Started, false, params.values.clone());
        let started = Time::from(self.clock.now());
        instance.executions.push(batch_store::Execution {
            started,
            turn: after.filter(|after| *after >= started).map(|after| Time(after.0 + 1)),
            build: Some(settings.executable),
            forced: settings.force,
            params: params.non_identifying.clone(),
            tuning: settings.tuning,
            host: Some(crate::engine::host_name()),
            request: options.request,
            launcher: options.flags.launcher.clone(),
            ..Default::default()
        });
    }

    fn settings_for(
        &self,
        job: &JobDefinition,
        params: &Resolved,
        options: &RunOptions,
    ) -> Result<Settings> {
        self.check_options(job, options)?;
        let Flags { tuning, until, force, launcher, .. } = options.flags.clone();
        let role =
            launcher.map_or(Ok(Role::Alone), |launcher| self.coordinator(job, params, launcher))?;
        Ok(Settings { tuning, until, force, role, ..self.settings.clone() })
    }
}

fn completed(id: u64) -> OperatorError {
    let message = format!(
        "run {id} has already completed with these parameters; to run the job once more, add `--again` to `run`"
    );
    OperatorError::AlreadyCompleted { id, message }
}
