//! Queueing runs for a daemon, and looking at the queue.

use std::collections::BTreeMap;

use batch_store::{Request, RequestState, Submitter};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value as Json;

use super::report::{json_map, timestamp};
use super::{Operator, OperatorError, Result, RunOptions};
use crate::job::{Params, Resolved};
use crate::secret::describe;
use crate::work::catch;

/// The name of the request that ends a daemon.
pub(crate) const STOP: &str = "STOP";
/// More open requests than this are refused.
pub(crate) const LONGEST_QUEUE: usize = 10_000;

/// A request in the queue, or one that has been.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RequestReport {
    /// Its number.
    pub number: u64,
    /// The job's name, or `STOP`.
    pub job: String,
    /// Its parameters, without secrets and services.
    pub params: BTreeMap<String, Json>,
    /// Whether it asks for a new instance in any case.
    pub again: bool,
    /// Whether it resumes `run`.
    pub resumes: bool,
    /// The tick of the schedule that made it.
    pub tick: Option<Timestamp>,
    /// Where it stands.
    pub state: RequestState,
    /// The id of its run, or of the run that it was refused because of.
    pub run: Option<u64>,
    /// What `run` would have exited with.
    pub exit_code: Option<u8>,
    /// Why it did not complete.
    pub reason: Option<String>,
    /// When it was submitted.
    pub submitted: Timestamp,
    /// When its run first started.
    pub started: Option<Timestamp>,
    /// When it ended.
    pub ended: Option<Timestamp>,
}

impl From<Request> for RequestReport {
    fn from(request: Request) -> Self {
        Self {
            number: request.number,
            job: request.job,
            params: json_map(&request.params),
            again: request.flags.again,
            resumes: request.resumes,
            tick: request.tick.map(timestamp),
            state: request.state,
            run: request.run,
            exit_code: request.exit_code,
            reason: request.reason,
            submitted: timestamp(request.submitted),
            started: request.started.map(timestamp),
            ended: request.ended.map(timestamp),
        }
    }
}

impl Operator {
    /// Queues what [`start`](Self::start) would do, for a daemon on this store. The parameters are
    /// checked now; secrets come from the daemon's environment.
    ///
    /// The job `STOP` ends one daemon, once it has finished the requests before this one.
    ///
    /// ```
    /// use batch_core::operator::{RequestState, RunOptions};
    /// use batch_core::{Operator, Params, jobs, prelude::*};
    ///
    /// #[job]
    /// fn export(customer: u64) -> Result<u64> { Ok(customer) }
    ///
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("runs.redb");
    /// let operator = Operator::open(path, jobs![export])?;
    /// let request = operator.submit("export", &Params::new().with("customer", 7), &RunOptions::new())?;
    /// assert_eq!(operator.request(request.number)?.state, RequestState::Queued);
    /// # Result::<()>::Ok(())
    /// ```
    pub fn submit(
        &self,
        job: &str,
        params: &Params,
        options: &RunOptions,
    ) -> Result<RequestReport> {
        self.enqueue(self.draft(job, params, options)?)
    }

    /// Queues what [`resume`](Self::resume) would do.
    pub fn submit_resume(&self, id: u64, options: &RunOptions) -> Result<RequestReport> {
        let instance = self.instance(id)?;
        self.check_options(self.job(&instance.job)?, options)?;
        if instance.status.is_running() || instance.status.is_final() {
            let message = format!("run {id} is {}, so there is nothing to resume", instance.status);
            return Err(OperatorError::Refused { id, message });
        }
        self.enqueue(Request {
            job: instance.job,
            params: instance.params,
            identity: instance.identity,
            resumes: true,
            run: Some(id),
            flags: options.flags.clone(),
            submitted: self.clock.now().into(),
            ..Request::default()
        })
    }

    /// A checked request that has no number yet.
    pub(crate) fn draft(
        &self,
        job: &str,
        params: &Params,
        options: &RunOptions,
    ) -> Result<Request> {
        let (flags, submitted) = (options.flags.clone(), self.clock.now().into());
        let request = Request { job: job.into(), flags, submitted, ..Request::default() };
        if job == STOP {
            return Ok(request);
        }
        let job = self.job(job)?;
        self.check_options(job, options)?;
        let Resolved { values, identity, .. } =
            catch(|| Resolved::new(job, params, &BTreeMap::new()))
                .map_err(|error| OperatorError::Invalid(describe(&error)))?;
        Ok(Request { params: values, identity, ..request })
    }

    fn enqueue(&self, mut request: Request) -> Result<RequestReport> {
        if request.job != STOP && self.is_queue_full()? {
            return Err(OperatorError::QueueFull(LONGEST_QUEUE));
        }
        self.repository.submit(&mut request, Submitter::Caller)?;
        Ok(request.into())
    }

    pub(crate) fn is_queue_full(&self) -> Result<bool> {
        let Some(&oldest) = self.repository.open_requests(0, 1)?.first() else { return Ok(false) };
        Ok(self.repository.next_request()?.saturating_sub(oldest) >= LONGEST_QUEUE as u64
            && self.repository.open_requests(0, LONGEST_QUEUE)?.len() == LONGEST_QUEUE)
    }

    /// One request, as it stands now.
    pub fn request(&self, number: u64) -> Result<RequestReport> {
        self.stored_request(number).map(Into::into)
    }

    /// Up to `limit` requests with a number below `before`, newest first.
    pub fn requests(&self, before: u64, limit: usize) -> Result<Vec<RequestReport>> {
        Ok(self.repository.requests(before, limit)?.into_iter().map(Into::into).collect())
    }

    /// Takes back a request that no daemon is working on. If its run has begun, that is left as it is.
    pub fn cancel(&self, number: u64) -> Result<RequestReport> {
        let claim = self.repository.claim(number)?;
        let mut request = self.stored_request(number)?;
        let before = std::mem::replace(&mut request.state, RequestState::Cancelled);
        request.run = self.repository.run_of(number)?.or(request.run);
        request.ended = Some(self.clock.now().into());
        if claim.is_some() && self.repository.update_request(&request)? {
            return Ok(request.into());
        }
        let why = if before.is_open() { "is being carried out" } else { "has ended" };
        let stop = request.run.filter(|_| before.is_open()).map(|id| {
            format!("; {} stops its run", self.settings.command(format_args!("stop {id}")))
        });
        Err(OperatorError::Refused {
            id: request.run.unwrap_or_default(),
            message: format!("request {number} {why}{}", stop.unwrap_or_default()),
        })
    }

    fn stored_request(&self, number: u64) -> Result<Request> {
        self.repository.request(number)?.ok_or_else(|| {
            let store = self.repository.location();
            OperatorError::UnknownRequest(format!("the store {store} has no request {number}"))
        })
    }
}
