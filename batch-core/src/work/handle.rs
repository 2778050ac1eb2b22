//! Handles on scheduled work, and waiting for it.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::{Condvar, Mutex};

use super::pool::Pool;
use super::{Ambient, Clock, Signal};

/// Where a piece of work stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkStatus {
    /// It waits for a thread.
    Accepted,
    /// The manager had no room for it. Only listeners see this.
    Rejected,
    /// It is running.
    Started,
    /// It has ended, with a value or an error.
    Completed,
}

/// A handle on scheduled work that yields a `T`. Dropping it does not cancel the work.
pub struct Work<T> {
    pub(super) tracker: Arc<Tracker>,
    pub(super) result: Arc<Mutex<Option<Result<T>>>>,
}

impl<T> Work<T> {
    /// Its number within its manager, as listeners see it.
    pub fn id(&self) -> u64 {
        self.tracker.id
    }

    /// Where it stands now.
    pub fn status(&self) -> WorkStatus {
        self.tracker.state.lock().0
    }

    /// Asks it to end soon. The work sees this through its [`WorkContext`](super::WorkContext).
    pub fn release(&self) {
        self.tracker.signal.raise();
    }

    /// Waits until it ends, and returns its value, its error or its panic.
    pub fn result(self) -> Result<T> {
        wait_all(&[&self], None);
        self.result.lock().take().context("the work ended without a result")?
    }
}

impl<T> fmt::Debug for Work<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Work").field("id", &self.id()).field("status", &self.status()).finish()
    }
}

/// A [`Work`] of any type, so that one call can wait for different kinds.
pub trait AnyWork {
    #[doc(hidden)]
    fn tracker(&self) -> &Tracker;
}

impl<T> AnyWork for Work<T> {
    fn tracker(&self) -> &Tracker {
        &self.tracker
    }
}

/// Waits until all of `works` have ended, even by failure; returns false if `timeout` came first.
///
/// A timeout cancels nothing. `Some(Duration::ZERO)` only looks, and `None` waits for ever.
pub fn wait_all(works: &[&dyn AnyWork], timeout: Option<Duration>) -> bool {
    wait(works, works.len(), timeout).len() == works.len()
}

/// Waits until one of `works` has ended, and returns the indexes of all that have.
///
/// The list is empty if `timeout` came first or if there are no `works`.
pub fn wait_any(works: &[&dyn AnyWork], timeout: Option<Duration>) -> Vec<usize> {
    wait(works, works.len().min(1), timeout)
}

fn wait(works: &[&dyn AnyWork], wanted: usize, timeout: Option<Duration>) -> Vec<usize> {
    let ended = || (0..works.len()).filter(|&i| works[i].tracker().has_ended()).collect::<Vec<_>>();
    if ended().len() < wanted && timeout != Some(Duration::ZERO) {
        let waiter = Arc::new(Waiter {
            missing: Mutex::new(wanted),
            woken: Condvar::new(),
            pool: Pool::current(),
        });
        // Before lending the place, or work could end in it with nobody to hand it back to.
        works.iter().for_each(|work| work.tracker().notify_at_end(&waiter));
        if let Some(pool) = &waiter.pool {
            works.iter().for_each(|work| work.tracker().hurry());
            pool.pause();
        }
        let mut missing = waiter.missing.lock();
        waiter.woken.wait_while_for(
            &mut missing,
            |missing| *missing > 0,
            timeout.unwrap_or(Duration::MAX),
        );
        waiter.reduce(&mut missing, usize::MAX);
    }
    let (ended, caller) = (ended(), Ambient::current());
    ended.iter().for_each(|&i| caller.clock.join(&works[i].tracker().clock));
    ended
}

struct Waiter {
    missing: Mutex<usize>,
    woken: Condvar,
    /// The pool that has the waiting thread's place on loan.
    pool: Option<Arc<Pool>>,
}

impl Waiter {
    /// The thread that ends the wait takes the place back, before it can start other work in it.
    fn reduce(&self, missing: &mut usize, by: usize) {
        if (1..=by).contains(missing) {
            self.pool.iter().for_each(|pool| pool.unpause());
            self.woken.notify_one();
        }
        *missing = missing.saturating_sub(by);
    }
}

/// The part of a handle that does not depend on the work's type.
pub struct Tracker {
    pub(super) id: u64,
    pub(super) signal: Signal,
    clock: Clock,
    pool: Weak<Pool>,
    state: Mutex<(WorkStatus, Vec<Weak<Waiter>>)>,
}

impl Tracker {
    pub(super) fn new(id: u64, ambient: &Ambient, pool: &Arc<Pool>) -> Self {
        Self {
            id,
            signal: ambient.signal.clone(),
            clock: ambient.clock.clone(),
            pool: Arc::downgrade(pool),
            state: Mutex::new((WorkStatus::Accepted, Vec::new())),
        }
    }

    pub(super) fn start(&self) {
        self.state.lock().0 = WorkStatus::Started;
    }

    pub(super) fn end(&self) {
        let (_, waiters) =
            std::mem::replace(&mut *self.state.lock(), (WorkStatus::Completed, Vec::new()));
        for waiter in waiters.iter().filter_map(Weak::upgrade) {
            waiter.reduce(&mut waiter.missing.lock(), 1);
        }
    }

    fn has_ended(&self) -> bool {
        self.state.lock().0 == WorkStatus::Completed
    }

    fn hurry(&self) {
        self.pool.upgrade().inspect(|pool| pool.hurry(self.id));
    }

    fn notify_at_end(&self, waiter: &Arc<Waiter>) {
        let mut state = self.state.lock();
        if state.0 == WorkStatus::Completed {
            waiter.reduce(&mut waiter.missing.lock(), 1);
        } else {
            state.1.retain(|earlier| earlier.strong_count() > 0);
            state.1.push(Arc::downgrade(waiter));
        }
    }
}
