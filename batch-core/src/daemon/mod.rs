//! `serve`: carries out the queue's requests, follows the schedules, and answers over HTTP.

mod attempt;
mod dispatch;
mod inbox;
mod ticks;
mod web;

use std::collections::{BTreeMap, HashMap};
use std::net::TcpListener;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use batch_store::RequestState;
use parking_lot::{Condvar, Mutex};

use crate::operator::{Operator, RunHandle};
use crate::secret::Secret;

pub(crate) struct Limits {
    /// How many requests this daemon carries out at a time.
    pub concurrency: usize,
    /// How many of one job all daemons do.
    pub per_job: HashMap<String, usize>,
    /// How long a shutdown waits for a pipeline that no other build could finish.
    pub grace: Duration,
}

pub(crate) struct Daemon {
    operator: Operator,
    limits: Limits,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// The requests that are being carried out, with their runs once those have started.
    busy: HashMap<u64, Option<RunHandle>>,
    /// Requests whose threads have ended, for the dispatcher to hear of.
    returned: Vec<(u64, attempt::Parting)>,
    /// Why the runs must stop, if they must.
    interruption: Option<String>,
    /// Whether the dispatcher has something new to look at.
    woken: bool,
    /// How many requests this process has ended, by job and state.
    ended: BTreeMap<(String, RequestState), u64>,
}

impl Daemon {
    pub fn new(operator: Operator, limits: Limits) -> Result<Arc<Self>> {
        limits.per_job.keys().try_for_each(|job| operator.job(job).map(drop))?;
        operator.jobs().iter().try_for_each(|job| ticks::check(&operator, job))?;
        Ok(Arc::new(Self { operator, limits, state: Mutex::default(), changed: Condvar::new() }))
    }

    /// Returns after a `STOP` request or an [interruption](Self::interrupt), once no run is left.
    pub fn serve(self: &Arc<Self>, listener: TcpListener, token: Secret) -> Result<()> {
        let _server = web::Server::start(self.clone(), listener, token)?;
        dispatch::run(self);
        Ok(())
    }

    /// Stops the runs at a checkpoint. Their requests stay open, for the next daemon.
    pub fn interrupt(&self, reason: &str) {
        self.update(|state| {
            state.interruption = Some(reason.into());
            for run in state.busy.values().flatten() {
                let (waiting, why, grace) = (run.clone(), reason.to_owned(), self.limits.grace);
                if thread::Builder::new()
                    .spawn(move || waiting.interrupt_within(&why, grace))
                    .is_err()
                {
                    run.interrupt(reason);
                }
            }
        });
    }

    /// Changes the state, and wakes the dispatcher.
    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        state.woken = true;
        self.changed.notify_all();
    }

    fn wake(&self) {
        self.update(|_| {});
    }

    fn sleep(&self, at_most: Duration) {
        let mut state = self.state.lock();
        self.changed.wait_while_for(&mut state, |state| !state.woken, at_most);
        state.woken = false;
    }
}
