//! Requests to run a job, and what the schedules have asked for so far.
//!
//! A request is *open* until it has ended, and belongs to whoever holds its lock. Its run is linked
//! to it by the very commit that starts the run, so whoever finds it after a crash knows whether to
//! start or to resume.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::record::{encode, is_default};
use crate::repository::guard;
use crate::{
    Change, Guard, LaunchSettings, Lock, Order, Repository, Result, Time, Tuning, Value, keys,
};

/// Where a request stands.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "UPPERCASE")]
pub enum RequestState {
    /// It waits for a daemon.
    #[default]
    Queued,
    /// Its run has started, and is at work or will be resumed.
    Running,
    /// Its run has completed.
    Completed,
    /// Its run has failed, or has crashed too often.
    Failed,
    /// Its run was stopped by an operator, by `stop!` or by `--until`.
    Stopped,
    /// Nothing was run, for the reason given.
    Refused,
    /// An operator took it back.
    Cancelled,
}

impl RequestState {
    /// Whether a daemon has yet to end it.
    pub fn is_open(self) -> bool {
        self <= Self::Running
    }
}

impl fmt::Display for RequestState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A `run` or `resume` for a daemon to carry out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Request {
    /// Unique in the store, in the order of submission.
    pub number: u64,
    /// The job's name.
    pub job: String,
    /// Its parameters, without secrets and services.
    pub params: BTreeMap<String, Value>,
    /// The identity that they make.
    pub identity: String,
    /// Whether it is a `resume` of `run`.
    #[serde(skip_serializing_if = "is_default")]
    pub resumes: bool,
    /// The flags of the command.
    #[serde(skip_serializing_if = "is_default")]
    pub flags: Flags,
    /// The tick of the schedule that made it.
    #[serde(skip_serializing_if = "is_default")]
    pub tick: Option<Time>,
    /// The id of the inbox row that it was made of.
    #[serde(skip_serializing_if = "is_default")]
    pub row: Option<i64>,
    /// Where it stands.
    pub state: RequestState,
    /// The instance that it ran, or that it was refused because of.
    pub run: Option<u64>,
    /// What the command would have exited with.
    pub exit_code: Option<u8>,
    /// Why it did not complete.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: Option<String>,
    /// When it was submitted.
    pub submitted: Time,
    /// When its run first started.
    pub started: Option<Time>,
    /// When it ended.
    pub ended: Option<Time>,
}

/// The flags of `run` and `resume`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Flags {
    /// Start a new instance in any case.
    pub again: bool,
    /// Count an instance that has already completed as a success.
    pub ok_if_completed: bool,
    /// Resume although something has changed.
    pub force: bool,
    /// The step to stop after.
    pub until: Option<String>,
    /// The overrides of chunk steps.
    pub tuning: Tuning,
    /// Where the partitions go.
    pub launcher: Option<LaunchSettings>,
}

/// A request as another system has left it in the store, unchecked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InboxRow {
    /// Its id in the sender's table.
    pub id: i64,
    /// The job's name.
    pub job: String,
    /// A JSON object, or nothing. It is cut off just beyond [`Self::LONGEST_PARAMS`].
    pub params: String,
    /// Whether it asks for a new instance in any case.
    pub again: bool,
    /// When it was sent.
    pub submitted: Time,
}

impl InboxRow {
    /// In bytes.
    pub const LONGEST_PARAMS: usize = 64 << 10;
}

/// How far one job's schedule has been followed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ticks {
    /// The cron expression that all daemons follow.
    pub cron: String,
    /// The name of its time zone, if that has one.
    pub timezone: Option<String>,
    /// Every tick up to this time has been queued or counted as missed.
    pub through: Time,
    /// The request of the last tick that was queued.
    pub request: Option<u64>,
    /// How many ticks have been left out.
    pub missed: u64,
    /// The last of those.
    pub last_missed: Option<Time>,
}

/// What a submission is committed together with.
#[derive(Clone, Copy, Debug)]
pub enum Submitter<'a> {
    /// Nothing but the reply to its inbox row, if it has one.
    Caller,
    /// The job's schedule, going from the first state to the second.
    Schedule(&'a Ticks, &'a Ticks),
}

impl Repository {
    /// Stores `request` and gives it a number. Returns false, and does neither, if another process
    /// has dealt with its source.
    pub fn submit(&self, request: &mut Request, source: Submitter) -> Result<bool> {
        loop {
            let next = self.get(keys::NEXT_REQUEST)?;
            request.number = next.unwrap_or(1);
            let mut guards = vec![guard(keys::NEXT_REQUEST, next)];
            let mut changes = request_changes(request);
            changes.push(Change::Put(keys::NEXT_REQUEST.into(), encode(&(request.number + 1))));
            if let Submitter::Schedule(before, after) = source {
                let after = Ticks { request: Some(request.number), ..after.clone() };
                guards.push(ticks_guard(&request.job, Some(before)));
                changes.push(Change::Put(keys::ticks(&request.job), encode(&after)));
            }
            if self.store.commit(&guards, &changes)? {
                return Ok(true);
            } else if self.get(keys::NEXT_REQUEST)? == next {
                return Ok(false);
            }
        }
    }

    /// The request with this number.
    pub fn request(&self, number: u64) -> Result<Option<Request>> {
        self.get(&keys::request(number))
    }

    /// Up to `limit` requests with a number below `before`, newest first.
    pub fn requests(&self, before: u64, limit: usize) -> Result<Vec<Request>> {
        let found =
            self.store.scan(keys::REQUESTS..&keys::request(before), Order::Descending, limit)?;
        found.into_iter().map(|(_, bytes)| self.decode(&bytes)).collect()
    }

    /// The numbers of up to `limit` open requests, lowest first, from `from` on.
    pub fn open_requests(&self, from: u64, limit: usize) -> Result<Vec<u64>> {
        self.list(keys::OPEN_REQUESTS, &keys::open_request(from), limit)
    }

    /// Whether a request or an inbox row may have come since this was last asked.
    pub fn has_news(&self) -> bool {
        self.store.has_news()
    }

    /// The oldest inbox rows that have not been made requests yet.
    pub fn inbox(&self, limit: usize) -> Result<Vec<InboxRow>> {
        self.store.inbox(limit)
    }

    /// The number that the next request will get.
    pub fn next_request(&self) -> Result<u64> {
        Ok(self.get(keys::NEXT_REQUEST)?.unwrap_or(1))
    }

    /// Takes the right to carry a request out, unless a live process has it.
    pub fn claim(&self, number: u64) -> Result<Option<Lock>> {
        self.store.try_lock(keys::request_lock(number))
    }

    /// The instance that an execution was started for on behalf of a request, if any.
    pub fn run_of(&self, request: u64) -> Result<Option<u64>> {
        self.get(&keys::run_of(request))
    }

    /// Replaces a request's record, unless it has ended. Returns whether it did.
    pub fn update_request(&self, request: &Request) -> Result<bool> {
        let is_open = guard(&keys::open_request(request.number), Some(request.number));
        self.store.commit(&[is_open], &request_changes(request))
    }

    /// Removes those of `requests` that have ended.
    pub fn purge_requests(&self, requests: &[Request]) -> Result<()> {
        let ended = requests.iter().filter(|request| !request.state.is_open());
        let keys =
            ended.flat_map(|ended| [keys::request(ended.number), keys::run_of(ended.number)]);
        self.store.commit(&[], &keys.map(Change::Delete).collect::<Vec<_>>()).map(drop)
    }

    /// The state of a job's schedule, if a daemon has ever seen it.
    pub fn ticks(&self, job: &str) -> Result<Option<Ticks>> {
        self.get(&keys::ticks(job))
    }

    /// Changes the state of a job's schedule, if it is still as `before`.
    pub fn update_ticks(&self, job: &str, before: Option<&Ticks>, after: &Ticks) -> Result<bool> {
        self.store
            .commit(&[ticks_guard(job, before)], &[Change::Put(keys::ticks(job), encode(after))])
    }
}

fn ticks_guard(job: &str, ticks: Option<&Ticks>) -> Guard {
    Guard { key: keys::ticks(job), value: ticks.map(encode) }
}

fn request_changes(request: &Request) -> Vec<Change> {
    let open = keys::open_request(request.number);
    let mut changes = vec![
        Change::Put(keys::request(request.number), encode(request)),
        match request.state.is_open() {
            true => Change::Put(open, encode(&request.number)),
            false => Change::Delete(open),
        },
    ];
    changes.extend(request.row.map(|_| Change::Reply(Box::new(request.clone()))));
    changes
}
