//! Making a run fail, stop or crash at a chosen point. All that happens is done by a listener and
//! by a wrapper around the store, so the engine runs as it does in production.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};

use anyhow::{Result, bail};
use batch_store::{Change, Counts, Error, Guard, Lock, Order, Status, Store};
use parking_lot::Mutex;

use crate::engine::{Frame, Listener, Outcome};
use crate::graph::matches_step;
use crate::work::Ambient;

/// A moment in a run. A step is named by its path, or by any name or label in that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Point {
    /// The step has been recorded as started, and its code is about to run.
    Before(&'static str),
    /// The step's code has run, but that is not recorded. Only a crash can happen here.
    Unrecorded(&'static str),
    /// The step has completed, and that is recorded.
    After(&'static str),
    /// The step's chunk with this number, from 1, is about to be written.
    Chunk(&'static str, u64),
    /// The execution's store write with this number, from 1, is lost. Only a crash can happen here.
    BeforeWrite(u64),
    /// That write is saved, and nothing after it. Only a crash can happen here.
    AfterWrite(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    Fail,
    Stop,
    Crash,
}

/// The fault that is planned for the next execution.
#[derive(Debug, Default)]
pub(super) struct Trap {
    pub planned: Mutex<Option<(Fault, Point)>>,
    crashed: AtomicBool,
    writes: AtomicU64,
    pub locks: Locks,
}

/// Locks that die with the process that a test pretends to kill, whoever still has them.
#[derive(Debug, Default)]
pub(super) struct Locks(Mutex<Vec<Weak<Mutex<Option<Lock>>>>>);

impl Locks {
    pub fn watch(&self, lock: Lock) -> Lock {
        let lock = Arc::new(Mutex::new(Some(lock)));
        self.0.lock().push(Arc::downgrade(&lock));
        Lock::new(lock)
    }

    pub fn release(&self) {
        let held = std::mem::take(&mut *self.0.lock());
        held.iter().filter_map(Weak::upgrade).for_each(|lock| drop(lock.lock().take()));
    }
}

impl Trap {
    /// Springs, at most once, if `is_here` accepts the planned point.
    fn spring(&self, is_here: impl FnOnce(Point) -> bool) -> Option<Fault> {
        let (fault, _) = self.planned.lock().take_if(|(_, point)| is_here(*point))?;
        self.crashed.fetch_or(fault == Fault::Crash, SeqCst);
        Some(fault)
    }

    pub fn has_crashed(&self) -> bool {
        self.crashed.load(SeqCst)
    }

    /// Counts a write and returns its number, unless the process is dead by then.
    pub fn pass(&self) -> Option<u64> {
        let number = self.writes.fetch_add(1, SeqCst) + 1;
        self.spring(|point| point == Point::BeforeWrite(number));
        (!self.has_crashed()).then_some(number)
    }

    fn spring_in_step(&self, is_here: impl FnOnce(Point) -> bool) -> Result<()> {
        match self.spring(is_here) {
            Some(Fault::Stop) => {
                let ambient = Ambient::current();
                Frame::of(&ambient)
                    .inspect(|frame| frame.run.request_stop("the test asked", false));
                Ok(())
            }
            Some(_) => bail!("the test made this fail"),
            None => Ok(()),
        }
    }
}

impl Listener for Arc<Trap> {
    fn before_step(&self, step: &str) -> Result<()> {
        self.spring(|point| matches!(point, Point::Unrecorded(name) if matches_step(name, step)));
        self.spring_in_step(
            |point| matches!(point, Point::Before(name) if matches_step(name, step)),
        )
    }

    fn after_step(&self, step: &str, outcome: &Outcome) -> Result<()> {
        let completed = outcome.status == Status::Completed;
        self.spring_in_step(|point| {
            completed && matches!(point, Point::After(name) if matches_step(name, step))
        })
    }

    fn before_chunk(&self, step: &str, counts: &Counts) -> Result<()> {
        let number = counts.commits + 1;
        self.spring_in_step(|point| matches!(point, Point::Chunk(name, at) if at == number && matches_step(name, step)))
    }
}

/// A store that saves nothing once the process that uses it is supposed to be dead.
#[derive(Debug)]
pub(super) struct Mortal {
    pub store: Arc<dyn Store>,
    pub trap: Arc<Trap>,
}

impl Store for Mortal {
    fn commit(&self, guards: &[Guard], changes: &[Change]) -> batch_store::Result<bool> {
        let dead =
            || Error::Io { store: self.location(), cause: "the test crashed the run".into() };
        let number = self.trap.pass().ok_or_else(dead)?;
        let applied = self.store.commit(guards, changes)?;
        self.trap
            .spring(|point| point == Point::AfterWrite(number))
            .map_or(Ok(applied), |_| Err(dead()))
    }

    fn location(&self) -> String {
        self.store.location()
    }

    fn get(&self, key: &str) -> batch_store::Result<Option<Vec<u8>>> {
        self.store.get(key)
    }

    fn scan(
        &self,
        keys: Range<&str>,
        order: Order,
        limit: usize,
    ) -> batch_store::Result<Vec<(String, Vec<u8>)>> {
        self.store.scan(keys, order, limit)
    }

    fn try_lock(&self, id: u64) -> batch_store::Result<Option<Lock>> {
        Ok(self.store.try_lock(id)?.map(|lock| self.trap.locks.watch(lock)))
    }

    fn is_locked(&self, id: u64) -> batch_store::Result<bool> {
        self.store.is_locked(id)
    }

    fn compact(&self) -> batch_store::Result<()> {
        self.store.compact()
    }
}
