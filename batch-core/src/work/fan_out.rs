//! Parallel work that borrows from its caller: splits, partitions and a pipeline's workers.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, Scope};

use super::Ambient;

/// A count of extra threads, shared by everything in a run so that nesting does not multiply them.
///
/// Nobody waits for a slot: a caller that gets none does the work itself, so it cannot deadlock.
#[derive(Debug, Default)]
pub(crate) struct Slots(AtomicUsize);

struct Slot<'a>(&'a Slots);

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Relaxed);
    }
}

impl Slots {
    /// Runs `task` on a new thread if fewer than `most` are in use; returns whether it did.
    pub fn try_spawn<'s>(
        &'s self,
        scope: &'s Scope<'s, '_>,
        most: usize,
        task: impl FnOnce() + Send + 's,
    ) -> bool {
        self.0.try_update(Relaxed, Relaxed, |used| (used < most).then_some(used + 1)).is_ok() && {
            let slot = Slot(self);
            let task = move || {
                let _slot = slot;
                task();
            };
            Ambient::current().spawn(scope, "batch-worker", task).is_ok()
        }
    }
}

/// The extra threads that all fan-outs of a run share, unless one of them asks for more.
const SHARED_THREADS: usize = 64;

/// Runs `task(0..count)`, at most `limit` at a time. Each thread calls `idle` when none is left.
pub(crate) fn fan_out(
    slots: &Slots,
    limit: usize,
    count: usize,
    task: &(dyn Fn(usize) + Sync),
    idle: &(dyn Fn() + Sync),
) {
    let caller = Ambient::current();
    let start = caller.fork();
    let next = AtomicUsize::new(0);
    let run_next = || {
        let index = next.fetch_add(1, Relaxed);
        if index >= count {
            idle();
            return false;
        }
        let own = start.fork();
        let clock = own.clock.clone();
        let _entered = own.enter();
        task(index);
        caller.clock.join(&clock);
        true
    };
    thread::scope(|scope| {
        let mut threads = 1;
        loop {
            let wanted = limit.min(count.saturating_sub(next.load(Relaxed)));
            while threads < wanted
                && slots.try_spawn(scope, limit.max(SHARED_THREADS), || while run_next() {})
            {
                threads += 1;
            }
            if !run_next() {
                break;
            }
        }
    });
}
