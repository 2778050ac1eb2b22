use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;
use std::{fmt, io};

use anyhow::{Error, Result};
use parking_lot::Mutex;

use super::handle::Tracker;
use super::pool::Pool;
use super::{Ambient, Interrupted, Work, WorkStatus, catch};

/// Runs closures on threads of its own.
///
/// Work inherits the [`StepContext`](crate::StepContext) of the code that schedules it. Dropping
/// the manager releases its daemons and waits for all of its work.
///
/// ```
/// use batch_core::work::WorkManager;
///
/// let manager = WorkManager::new().threads(1).capacity(100);
/// // Work that waits for other work lends it its place, so one thread is enough.
/// let outer = manager.schedule(|work| work.schedule(|_| Ok(21))?.result())?;
/// assert_eq!(outer.result()?, 21);
/// # batch_core::Result::<()>::Ok(())
/// ```
pub struct WorkManager(Scheduler);

/// Why work was not accepted.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Rejected {
    /// The manager already has this much work, queued or running.
    #[error("the work manager is at its capacity of {0}; wait for some work to end, or raise it")]
    Full(usize),
    /// The system would not start a thread.
    #[error("cannot start a thread")]
    NoThread(#[source] io::Error),
}

/// A change in the status of a piece of work.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct WorkEvent<'a> {
    /// The work's [id](Work::id).
    pub id: u64,
    /// Its new status.
    pub status: WorkStatus,
    /// Its error, if it completed with one.
    pub error: Option<&'a Error>,
}

/// What running work can ask and do.
pub struct WorkContext {
    ambient: Arc<Ambient>,
    scheduler: Scheduler,
}

type WorkListener = Arc<dyn Fn(WorkEvent<'_>) + Send + Sync>;

#[derive(Clone)]
struct Scheduler {
    shared: Arc<Shared>,
    capacity: usize,
    listeners: Vec<WorkListener>,
}

#[derive(Default)]
struct Shared {
    pool: Arc<Pool>,
    last_id: AtomicU64,
    /// Pooled work that is queued or running.
    load: AtomicUsize,
    daemons: Mutex<Vec<Arc<Tracker>>>,
}

impl WorkManager {
    /// A manager with 64 threads and a capacity of 100,000.
    pub fn new() -> Self {
        Self(Scheduler { shared: Arc::default(), capacity: 100_000, listeners: Vec::new() })
            .threads(64)
    }

    /// Runs at most this much work at a time, and at least one; the rest waits its turn.
    ///
    /// Work that waits for other work does not count.
    #[must_use]
    pub fn threads(self, limit: usize) -> Self {
        self.0.shared.pool.set_limit(limit.max(1));
        self
    }

    /// Rejects new work while this much is queued or running.
    #[must_use]
    pub fn capacity(mut self, capacity: usize) -> Self {
        self.0.capacity = capacity;
        self
    }

    /// Calls `listener` at every change of status, on the thread where it happens.
    #[must_use]
    pub fn listener(mut self, listener: impl Fn(WorkEvent<'_>) + Send + Sync + 'static) -> Self {
        self.0.listeners.push(Arc::new(listener));
        self
    }

    /// Queues `work` and returns at once.
    pub fn schedule<T: Send + 'static>(
        &self,
        work: impl FnOnce(&WorkContext) -> Result<T> + Send + 'static,
    ) -> Result<Work<T>, Rejected> {
        self.0.schedule(true, work)
    }

    /// Starts long-lived `work` on a thread outside the limits. It should end when released.
    pub fn schedule_daemon<T: Send + 'static>(
        &self,
        work: impl FnOnce(&WorkContext) -> Result<T> + Send + 'static,
    ) -> Result<Work<T>, Rejected> {
        let work = self.0.schedule(false, work)?;
        let mut daemons = self.0.shared.daemons.lock();
        daemons.retain(|daemon| Arc::strong_count(daemon) > 1);
        daemons.push(work.tracker.clone());
        Ok(work)
    }
}

impl Default for WorkManager {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for WorkManager {
    fn drop(&mut self) {
        self.0.shared.daemons.lock().iter().for_each(|daemon| daemon.signal.raise());
        self.0.shared.pool.drain();
    }
}

impl fmt::Debug for WorkManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkManager").field("capacity", &self.0.capacity).finish_non_exhaustive()
    }
}

impl WorkContext {
    /// Whether the work should end soon: it was released, or its step must stop.
    pub fn is_released(&self) -> bool {
        self.ambient.check().is_err()
    }

    /// Sleeps, but no longer than until the work is released.
    pub fn sleep(&self, duration: Duration) -> Result<(), Interrupted> {
        self.ambient.sleep(duration)
    }

    /// Queues more work on the same manager. Releasing this work releases that too.
    pub fn schedule<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<Work<T>, Rejected> {
        self.scheduler.schedule(true, work)
    }
}

impl Scheduler {
    fn schedule<T: Send + 'static>(
        &self,
        pooled: bool,
        work: impl FnOnce(&WorkContext) -> Result<T> + Send + 'static,
    ) -> Result<Work<T>, Rejected> {
        let Shared { pool, last_id, load, .. } = &*self.shared;
        let id = last_id.fetch_add(1, SeqCst) + 1;
        let weight = usize::from(pooled);
        let admit = |now| (!pooled || now < self.capacity).then_some(now + weight);
        if load.try_update(SeqCst, SeqCst, admit).is_err() {
            self.announce(id, WorkStatus::Rejected, None);
            return Err(Rejected::Full(self.capacity));
        }
        self.announce(id, WorkStatus::Accepted, None);

        let mut ambient = Ambient::current().fork();
        ambient.signal = ambient.signal.child(None);
        let handle =
            Work { tracker: Arc::new(Tracker::new(id, &ambient, pool)), result: Arc::default() };
        let (tracker, slot, scheduler) =
            (handle.tracker.clone(), handle.result.clone(), self.clone());
        let task = Box::new(ambient.carry(move || {
            let context = WorkContext { ambient: Ambient::current(), scheduler };
            tracker.start();
            context.scheduler.announce(id, WorkStatus::Started, None);
            let result = catch(|| work(&context));
            context.scheduler.shared.load.fetch_sub(weight, SeqCst);
            context.scheduler.announce(id, WorkStatus::Completed, result.as_ref().err());
            *slot.lock() = Some(result);
            tracker.end();
        }));
        let started = if pooled { pool.submit(id, task) } else { pool.spawn_daemon(task) };
        started.map(|()| handle).map_err(|error| {
            load.fetch_sub(weight, SeqCst);
            self.announce(id, WorkStatus::Rejected, None);
            Rejected::NoThread(error)
        })
    }

    fn announce(&self, id: u64, status: WorkStatus, error: Option<&Error>) {
        for listener in &self.listeners {
            // The panic hook has reported it, and the work must still end.
            let _ = catch(|| {
                listener(WorkEvent { id, status, error });
                Ok(())
            });
        }
    }
}
