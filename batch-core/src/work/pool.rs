//! The queue and the threads behind a work manager. Threads exist only while there is work.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::{io, thread};

use parking_lot::{Condvar, Mutex};

pub(super) type Task = Box<dyn FnOnce() + Send>;

thread_local! {
    /// The pool that this thread works for, and whether it counts against the thread limit.
    static EMPLOYER: RefCell<Option<(Arc<Pool>, bool)>> = const { RefCell::new(None) };
}

#[derive(Default)]
pub(super) struct Pool {
    state: Mutex<State>,
    all_done: Condvar,
}

#[derive(Default)]
struct State {
    limit: usize,
    /// By id, which is the order of arrival.
    queue: BTreeMap<u64, Task>,
    /// Work that other work waits for goes first, or waiting threads would pile up.
    awaited: VecDeque<Task>,
    /// Pool threads that are not waiting for other work.
    running: usize,
    /// Threads of any kind.
    threads: usize,
}

impl State {
    fn next(&mut self) -> Option<Task> {
        self.awaited.pop_front().or_else(|| self.queue.pop_first().map(|(_, task)| task))
    }
}

impl Pool {
    pub fn set_limit(&self, limit: usize) {
        self.state.lock().limit = limit;
    }

    /// The pool whose thread limit the current thread counts against.
    pub fn current() -> Option<Arc<Self>> {
        EMPLOYER.with_borrow(|pool| pool.clone().filter(|pool| pool.1).map(|pool| pool.0))
    }

    pub fn submit(self: &Arc<Self>, id: u64, task: Task) -> io::Result<()> {
        let mut state = self.state.lock();
        // If the system has no thread to spare, one that is running will get to it.
        match self.add_thread(&mut state) {
            Err(error) if state.running == 0 => return Err(error),
            _ => drop(state.queue.insert(id, task)),
        }
        Ok(())
    }

    pub fn spawn_daemon(self: &Arc<Self>, task: Task) -> io::Result<()> {
        self.spawn(&mut self.state.lock(), false, |_| task())
    }

    pub fn hurry(&self, id: u64) {
        let mut state = self.state.lock();
        let task = state.queue.remove(&id);
        state.awaited.extend(task);
    }

    /// One of our threads is about to wait for other work, and lends its place.
    pub fn pause(self: &Arc<Self>) {
        let mut state = self.state.lock();
        state.running -= 1;
        if !state.queue.is_empty() || !state.awaited.is_empty() {
            // Without a new thread the work is left to those that are running.
            let _ = self.add_thread(&mut state);
        }
    }

    /// It goes on at once, above the limit if need be: what runs in its place may be waiting for it.
    pub fn unpause(&self) {
        self.state.lock().running += 1;
    }

    /// Waits until all work has ended, unless the caller is part of it.
    pub fn drain(self: &Arc<Self>) {
        if !EMPLOYER.with_borrow(|own| own.as_ref().is_some_and(|own| Arc::ptr_eq(&own.0, self))) {
            self.all_done.wait_while(&mut self.state.lock(), |state| state.threads > 0);
        }
    }

    fn add_thread(self: &Arc<Self>, state: &mut State) -> io::Result<()> {
        if state.running < state.limit {
            self.spawn(state, true, Self::serve)?;
            state.running += 1;
        }
        Ok(())
    }

    fn serve(&self) {
        loop {
            let mut state = self.state.lock();
            let Some(task) = (state.running <= state.limit).then(|| state.next()).flatten() else {
                state.running -= 1;
                return;
            };
            drop(state);
            task();
        }
    }

    fn spawn(
        self: &Arc<Self>,
        state: &mut State,
        pooled: bool,
        body: impl FnOnce(&Self) + Send + 'static,
    ) -> io::Result<()> {
        let pool = self.clone();
        thread::Builder::new().name("batch-work".into()).spawn(move || {
            EMPLOYER.set(Some((pool.clone(), pooled)));
            body(&pool);
            pool.state.lock().threads -= 1;
            pool.all_done.notify_all();
        })?;
        state.threads += 1;
        Ok(())
    }
}
