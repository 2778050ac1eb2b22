use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::Clock;

/// The longest single sleep, which keeps the arithmetic on instants from overflowing.
const FOR_EVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// A wait was cut short because its step must stop or has timed out, or its work was released.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("interrupted by a request to stop")]
pub struct Interrupted;

/// A request to stop. It is raised by hand, by its deadline, or by its parent.
#[derive(Clone, Debug, Default)]
pub(crate) struct Signal(Arc<Node>);

#[derive(Debug, Default)]
struct Node {
    parent: Option<Signal>,
    raised: AtomicBool,
    /// Code that has seen the request may have left its work unfinished.
    noticed: AtomicBool,
    /// The earliest of its own and its ancestors'.
    deadline: Option<Instant>,
    /// Shared by the whole tree.
    sleepers: Arc<(Mutex<()>, Condvar)>,
}

impl Signal {
    pub fn child(&self, deadline: Option<Instant>) -> Self {
        Self(Arc::new(Node {
            parent: Some(self.clone()),
            deadline: deadline.into_iter().chain(self.0.deadline).min(),
            sleepers: self.0.sleepers.clone(),
            ..Node::default()
        }))
    }

    pub fn raise(&self) {
        let _sleepers = self.0.sleepers.0.lock();
        self.0.raised.store(true, SeqCst);
        self.0.sleepers.1.notify_all();
    }

    /// Fails if the signal is up, and remembers that somebody saw it.
    pub fn check(&self, clock: &Clock) -> Result<(), Interrupted> {
        let inherited = self.0.parent.as_ref().is_some_and(|parent| parent.check(clock).is_err());
        let late = || self.0.deadline.is_some_and(|deadline| clock.instant() >= deadline);
        if inherited || self.0.raised.load(SeqCst) || late() {
            self.0.noticed.store(true, SeqCst);
            return Err(Interrupted);
        }
        Ok(())
    }

    pub fn was_noticed(&self) -> bool {
        self.0.noticed.load(SeqCst)
    }

    pub fn sleep(&self, clock: &Clock, duration: Duration) -> Result<(), Interrupted> {
        let end = clock.instant() + duration.min(FOR_EVER);
        let wake = self.0.deadline.map_or(end, |deadline| deadline.min(end));
        let mut sleepers = self.0.sleepers.0.lock();
        loop {
            self.check(clock)?;
            let now = clock.instant();
            if now >= end {
                return Ok(());
            }
            let left = wake.saturating_duration_since(now);
            if !clock.skip(left) {
                self.0.sleepers.1.wait_for(&mut sleepers, left);
            }
        }
    }
}
