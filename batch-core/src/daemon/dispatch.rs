//! Which open requests this daemon takes, and when it ends.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use anyhow::Result;
use batch_store::{Lock, Request, RequestState};

use super::attempt::{Parting, carry_out, crashes, end};
use super::{Daemon, inbox, ticks};
use crate::operator::STOP;
use crate::secret::describe;
use crate::value::fingerprint;

/// How often to look for new requests.
const POLL: Duration = Duration::from_millis(40);
/// How long to leave a request that could not be taken or carried out.
const RECHECK: Duration = Duration::from_millis(250);
const AFTER_ERROR: Duration = Duration::from_secs(1);
/// Runs that have crashed this often go one at a time, so that the guilty one is found alone.
const SUSPICIOUS_CRASHES: usize = 2;

struct Dispatcher<'a> {
    daemon: &'a Daemon,
    open: BTreeMap<u64, Open>,
    /// The lowest number that has not been looked for.
    unseen: u64,
    /// Whether there may be requests or inbox rows that have not been looked for.
    is_behind: bool,
    clock: ticks::Clock,
    suspect: Option<u64>,
    /// The `STOP` request that this daemon is following.
    stop: Option<(Request, Lock)>,
}

struct Open {
    /// As it was when first seen.
    request: Request,
    /// The earliest time to try it.
    due: Instant,
    /// Whether another daemon had it at the last try.
    is_elsewhere: bool,
}

pub fn run(daemon: &Arc<Daemon>) {
    let (open, clock) = Default::default();
    let mut dispatcher =
        Dispatcher { daemon, open, unseen: 0, is_behind: true, clock, suspect: None, stop: None };
    thread::scope(|scope| {
        loop {
            match dispatcher.turn(scope) {
                Ok(true) => daemon.sleep(POLL),
                Ok(false) => break,
                Err(error) => {
                    tracing::warn!("{}; trying again", describe(&error));
                    daemon.sleep(AFTER_ERROR);
                }
            }
        }
    });
}

impl<'a> Dispatcher<'a> {
    /// Returns whether to go on.
    fn turn<'s>(&mut self, scope: &'s Scope<'s, '_>) -> Result<bool>
    where
        'a: 's,
    {
        let mut state = self.daemon.state.lock();
        for (number, parting) in std::mem::take(&mut state.returned) {
            state.busy.remove(&number);
            self.suspect.take_if(|suspect| *suspect == number);
            match parting {
                Parting::Ended => drop(self.open.remove(&number)),
                Parting::Later => self.put_off(number, false),
            }
        }
        let (busy, interrupted) =
            (state.busy.keys().copied().collect::<HashSet<_>>(), state.interruption.is_some());
        drop(state);
        if interrupted || self.stop.is_some() {
            return if busy.is_empty() { self.finish().map(|()| false) } else { Ok(true) };
        }
        // What goes wrong with one source of requests must not hold up the others.
        let ticked = self.clock.queue_due_ticks(&self.daemon.operator);
        let looked = self.look_for_requests();
        self.start_what_fits(scope, &busy)
            .and(ticked.map_err(Into::into))
            .and(looked)
            .map(|()| true)
    }

    fn look_for_requests(&mut self) -> Result<()> {
        let repository = &self.daemon.operator.repository;
        self.is_behind |= repository.has_news();
        if !self.is_behind {
            return Ok(());
        }
        let more = inbox::take_up(self.daemon);
        for number in repository.open_requests(self.unseen, usize::MAX)? {
            let open =
                |request| (number, Open { request, due: Instant::now(), is_elsewhere: false });
            self.open.extend(repository.request(number)?.map(open));
            self.unseen = number + 1;
        }
        more.map(|more| self.is_behind = more)
    }

    /// Requests for one instance go in order, or one could resume the run of another. A `STOP`
    /// waits until all before it have been started.
    fn start_what_fits<'s>(&mut self, scope: &'s Scope<'s, '_>, busy: &HashSet<u64>) -> Result<()>
    where
        'a: 's,
    {
        let (mut free, now) =
            (self.daemon.limits.concurrency.saturating_sub(busy.len()), Instant::now());
        let (mut identities, mut full_jobs) = (HashSet::new(), HashSet::new());
        let (mut is_any_waiting, mut gone, mut elsewhere) = (false, Vec::new(), Vec::new());
        for (&number, Open { request, due, is_elsewhere }) in &self.open {
            let is_next = identities.insert(&request.identity) && !full_jobs.contains(&request.job);
            let may_start = if request.job == STOP { !is_any_waiting } else { is_next && free > 0 };
            if busy.contains(&number) {
                continue;
            } else if !may_start || *due > now {
                is_any_waiting |= !is_elsewhere;
                continue;
            }
            match self.take(request)? {
                Taken::Gone => {
                    if is_next {
                        identities.remove(&request.identity);
                    }
                    gone.push(number);
                }
                Taken::Elsewhere => elsewhere.push(number),
                Taken::NoPlace => is_any_waiting |= full_jobs.insert(&request.job),
                Taken::Ours(request, claim, _) if request.job == STOP => {
                    tracing::info!(request = number, "STOP: finishing the runs in progress");
                    self.stop = Some((request, claim));
                    break;
                }
                Taken::Ours(..)
                    if self.is_suspicious(number)?
                        && *self.suspect.get_or_insert(number) != number =>
                {
                    is_any_waiting = true;
                }
                Taken::Ours(request, claim, place) => {
                    spawn(self.daemon, scope, request, (claim, place));
                    free -= 1;
                }
            }
        }
        gone.into_iter().for_each(|number| drop(self.open.remove(&number)));
        elsewhere.into_iter().for_each(|number| self.put_off(number, true));
        Ok(())
    }

    fn take(&self, seen: &Request) -> Result<Taken> {
        let (repository, limit) =
            (&self.daemon.operator.repository, self.daemon.limits.per_job.get(&seen.job));
        let place = limit.map(|limit| repository.take_place(fingerprint(&seen.job), *limit));
        let place = match place.transpose()? {
            Some(None) => return Ok(Taken::NoPlace),
            place => place.flatten(),
        };
        let Some(claim) = repository.claim(seen.number)? else { return Ok(Taken::Elsewhere) };
        let request = repository.request(seen.number)?.filter(|request| request.state.is_open());
        Ok(request.map_or(Taken::Gone, |request| Taken::Ours(request, claim, place)))
    }

    fn is_suspicious(&self, number: u64) -> Result<bool> {
        let repository = &self.daemon.operator.repository;
        let instance = repository.run_of(number)?.map(|id| repository.instance(id)).transpose()?;
        Ok(instance
            .flatten()
            .is_some_and(|instance| crashes(&instance, number) >= SUSPICIOUS_CRASHES))
    }

    fn put_off(&mut self, number: u64, is_elsewhere: bool) {
        if let Some(open) = self.open.get_mut(&number) {
            (open.due, open.is_elsewhere) = (Instant::now() + RECHECK, is_elsewhere);
        }
    }

    fn finish(&mut self) -> Result<()> {
        let Some((request, _claim)) = self.stop.take() else { return Ok(()) };
        let done = Request { state: RequestState::Completed, exit_code: Some(0), ..request };
        Ok(end(self.daemon, done)?)
    }
}

#[expect(clippy::large_enum_variant, reason = "it is taken apart at once")]
enum Taken {
    /// With its lock, and its place under the job's limit.
    Ours(Request, Lock, Option<Lock>),
    Elsewhere,
    NoPlace,
    Gone,
}

fn spawn<'a>(
    daemon: &'a Daemon,
    scope: &'a Scope<'a, '_>,
    request: Request,
    locks: (Lock, Option<Lock>),
) {
    let number = request.number;
    let leave = move |parting| daemon.update(|state| state.returned.push((number, parting)));
    let task = move || {
        // A job's default values are its own code, and are worked out on this thread.
        let parting = crate::work::catch(|| Ok(carry_out(daemon, request)));
        drop(locks);
        leave(parting.unwrap_or(Parting::Later));
    };
    daemon.state.lock().busy.insert(number, None);
    if let Err(error) =
        thread::Builder::new().name("batch-request".into()).spawn_scoped(scope, task)
    {
        tracing::warn!(request = number, "cannot start a thread: {error}");
        leave(Parting::Later);
    }
}
