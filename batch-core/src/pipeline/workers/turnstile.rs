use std::ops::{Deref, DerefMut};
use std::time::Duration;

use batch_store::Phase;
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::pipeline::block::tracker::Fault;
use crate::pipeline::block::tracker::Tracker;
use crate::work::Interrupted;

/// A waiting block looks this often whether the pipeline has ended without it.
const PATIENCE: Duration = Duration::from_millis(100);

/// Lets blocks use a `T` one at a time, in input order.
pub(crate) struct Turnstile<T> {
    gate: Mutex<Gate<T>>,
    moved: Condvar,
}

struct Gate<T> {
    next: u64,
    closed: bool,
    inner: T,
}

impl<T> Turnstile<T> {
    pub fn new(inner: T) -> Self {
        Self { gate: Mutex::new(Gate { next: 0, closed: false, inner }), moved: Condvar::new() }
    }

    /// Waits for the block's turn. If an earlier block has failed, this one is given up instead.
    pub fn enter(&self, tracker: &mut Tracker) -> Option<Turn<'_, T>> {
        let mut gate = self.gate.lock();
        while !gate.closed && gate.next != tracker.ticket {
            if self.moved.wait_for(&mut gate, PATIENCE).timed_out()
                && tracker.ambient.check().is_err()
            {
                break;
            }
        }
        if gate.closed || gate.next != tracker.ticket {
            tracker
                .cut(0, Fault { origin: None, phase: Phase::Process, error: Interrupted.into() });
            return None;
        }
        // Until the turn is passed on in good order.
        gate.closed = true;
        Some(Turn { gate, moved: &self.moved })
    }

    pub fn into_inner(self) -> T {
        self.gate.into_inner().inner
    }
}

/// Dropping it without [`Turn::pass`] lets no later block through.
pub(crate) struct Turn<'a, T> {
    gate: MutexGuard<'a, Gate<T>>,
    moved: &'a Condvar,
}

impl<T> Turn<'_, T> {
    /// Lets the next block in, unless this one has failed.
    pub fn pass(mut self, tracker: &Tracker) {
        self.gate.closed = tracker.fault.is_some();
        self.gate.next += 1;
    }
}

impl<T> Drop for Turn<'_, T> {
    fn drop(&mut self) {
        self.moved.notify_all();
    }
}

impl<T> Deref for Turn<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.gate.inner
    }
}

impl<T> DerefMut for Turn<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.gate.inner
    }
}
