//! Keeping a step's checkpoint in its destination, and everybody else out.
//!
//! A step *claims* its entry, which advances the sequence number, and only then relies on what the
//! entry holds. Every transaction begins by advancing that number from the value that the step last
//! knew. So once a step has claimed the entry, nothing that an earlier holder has under way can
//! commit: not a process that was paused, and not the step's own lost connection.

use anyhow::{Context, Result, bail, ensure};
use batch_store::{Instance, Value};
use parking_lot::Mutex;

use super::claim::{Claim, taken_over};
use super::receipt::{self, check_not_restored};
use super::transaction::Transaction;
use crate::engine::{Frame, StepRun, Upserts, persevere, require_step, restore};
use crate::value::{self, Storable};
use crate::work::{Ambient, catch};

/// The transactions of one pipeline, which its sink writes in and any thread may commit.
pub(crate) struct Fence<X: ?Sized> {
    pub upserts: Mutex<Option<Upserts>>,
    holder: Mutex<Holder<X>>,
}

struct Holder<X: ?Sized> {
    /// Whether nothing is to be committed until the output is whole.
    is_atomic: bool,
    /// There is none if the step is not recorded.
    claim: Option<Claim>,
    is_open: bool,
    system: X,
}

impl<X: Transaction> Fence<X> {
    pub fn new(system: X) -> Self {
        Self { upserts: Mutex::default(), holder: Mutex::new(Holder::new(system)) }
    }
}

impl<X: Transaction + ?Sized> Fence<X> {
    pub fn make_atomic(&self) {
        self.holder.lock().is_atomic = true;
    }

    pub fn is_atomic(&self) -> bool {
        self.holder.lock().is_atomic
    }

    /// Asks the system something, before the first transaction.
    pub fn ask<T>(&self, mut question: impl FnMut(&mut X) -> Result<T>) -> Result<T> {
        persevere(|| question(&mut self.holder.lock().system))
    }

    /// Shuts out the step's earlier executions, and returns the last state that they committed.
    pub fn open(&self, step: &StepRun) -> Result<Option<Value>> {
        let Some(instance) = step.instance() else { return Ok(None) };
        let ours = Claim::new(step, instance);
        self.ask(check_not_restored)?;
        let Some(found) = self.ask(|system| system.read(&ours))? else { return Ok(None) };
        found.check_yields_to(&ours, instance)?;
        if found.step_key != ours.step_key {
            return Ok(None);
        }
        persevere(|| self.holder.lock().claim(&ours, instance))
    }

    /// Has the step's record say how far its entry is. Nothing may be uncommitted.
    pub fn note_receipt(&self, step: &StepRun) {
        self.holder.lock().note_receipt(step);
    }

    /// Shuts out the same step of earlier runs, which can then no longer be resumed.
    pub fn take_over(&self, step: &StepRun) -> Result<()> {
        let holder = &mut *self.holder.lock();
        if let Some(instance) = step.instance().filter(|_| holder.claim.is_none()) {
            let ours = Claim::new(step, instance);
            // An earlier attempt that lives on may have got there first.
            ensure!(persevere(|| holder.claim(&ours, instance))?.is_none(), taken_over());
        }
        Ok(())
    }

    pub fn write<T>(&self, work: impl FnOnce(&mut X) -> Result<T>) -> Result<T> {
        self.holder.lock().in_transaction(work)
    }

    /// Commits what has been written since the last commit, along with `state`.
    pub fn commit(&self, state: Value, finished: bool) -> Result<()> {
        self.upserts.lock().as_mut().map_or(Ok(()), Upserts::save)?;
        self.holder.lock().commit(state, finished).context("cannot commit")
    }
}

impl<X: Transaction> Holder<X> {
    fn new(system: X) -> Self {
        Self { is_atomic: false, claim: None, is_open: false, system }
    }
}

impl<X: Transaction + ?Sized> Holder<X> {
    /// Returns the state that the step has committed, if any.
    fn claim(&mut self, ours: &Claim, instance: &Instance) -> Result<Option<Value>> {
        loop {
            let mut next = Claim { sequence: 1, ..ours.clone() };
            if let Some(found) = self.system.read(ours)? {
                found.check_yields_to(ours, instance)?;
                next.sequence += found.sequence;
                if found.step_key == ours.step_key {
                    (next.finished, next.state) = (found.finished, found.state);
                }
            }
            // It fails if a commit that was under way has landed since the read.
            if self.system.swap(&next)? {
                return Ok(self.claim.insert(next).state.take().map(Value));
            }
        }
    }

    /// Does `work` in the open transaction, or a new one. If it fails, that is given up.
    fn in_transaction<T>(&mut self, work: impl FnOnce(&mut X) -> Result<T>) -> Result<T> {
        let done = catch(|| {
            if !std::mem::replace(&mut self.is_open, true) {
                self.claim.iter_mut().for_each(|claim| claim.sequence += 1);
                ensure!(self.system.begin(self.claim.as_ref())?, taken_over());
            }
            work(&mut self.system)
        });
        done.inspect_err(|_| self.abort())
    }

    fn commit(&mut self, state: Value, finished: bool) -> Result<()> {
        self.in_transaction(|_| Ok(()))?;
        let claim =
            self.claim.clone().map(|claim| Claim { state: Some(state.0), finished, ..claim });
        self.is_open = false;
        self.system.commit(claim.as_ref()).inspect_err(|_| self.abort())
    }

    fn note_receipt(&self, step: &StepRun) {
        self.claim.iter().for_each(|claim| receipt::note(step, &self.system, claim));
    }

    fn abort(&mut self) {
        self.is_open = false;
        self.system.abort();
    }
}

/// Commits a transaction exactly once for the current step, and remembers its value: after a crash
/// or a retry, the value is returned and `work` is not run. A step can have one.
///
/// Outside a recorded run it is an ordinary transaction.
pub fn once<X: Transaction, T: Storable>(
    system: X,
    mut work: impl FnMut(&mut X) -> Result<T>,
) -> Result<T> {
    let ambient = Ambient::current();
    require_step(&ambient, "`once`")?;
    let frame = Frame::of(&ambient);
    ensure!(
        !frame.is_some_and(Frame::is_recorded_body),
        "`once` is called in the job's body; move it into a `#[step]` function"
    );
    let step = frame.and_then(Frame::host);
    // Counting them would give one's value to another as soon as a condition changed.
    if let Some(step) = step.filter(|step| !step.is_first("once")) {
        bail!("the step {} calls `once` twice; join the two, or give each a step", step.path);
    }
    let mut holder = Holder::new(system);
    let Some((step, instance)) = step.and_then(|step| Some((step, step.instance()?))) else {
        let value = holder.in_transaction(work)?;
        return holder.commit(Value::default(), true).map(|()| value);
    };
    let ours = Claim { step: format!("{} (once)", step.path), ..Claim::new(step, instance) };
    let value = persevere(|| {
        check_not_restored(&mut holder.system)?;
        if let Some(value) = restore(holder.claim(&ours, instance)?.as_ref(), "value")? {
            return Ok(value);
        }
        let (stored, value) = holder.in_transaction(|system| {
            let (value, removals) = (work(system)?, system.removals()?);
            step.edit(|record| record.removals = removals);
            Ok((value::store(&value)?, value))
        })?;
        holder.commit(stored, true).map(|()| value)
    })?;
    holder.note_receipt(step);
    step.save(|record| record.has_transactions = true).map(|()| value)
}
