//! What a pipeline resumes from, and making it durable: sync the files, commit the
//! destination's transaction if it has one, then commit to the store.

use std::mem;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use batch_store::{Counts, FileRead, Progress, Reject, Value, Wrapping};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::basis::Basis;
use super::loads::Loading;
use super::rejects::Rejects;
use crate::engine::{Additions, Refusal, StepRun, restore};
use crate::pipeline::block::sent::Sent;
use crate::pipeline::parts::{Fence, Opening, StoredHook, Syncer, Transaction};
use crate::pipeline::spill::{Run, Spilled, Spills};
use crate::value;
use crate::work::Interrupted;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Milestone {
    #[default]
    Reading,
    /// Every item is written.
    Drained,
    /// The output is whole and durable, under its temporary name.
    Sealed,
    Published,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Checkpoint {
    pub milestone: Milestone,
    /// How many phases are over.
    pub phase: usize,
    /// How many will be, when the last one runs.
    pub last_phase: usize,
    /// Whether the next one is over too, but for telling its source.
    pub is_phase_over: bool,
    /// How many records are behind it, and how many of them belong to the phases that are over.
    pub records: u64,
    pub phase_start: u64,
    pub source: Option<Value>,
    /// Whether the source wants to hear of each commit.
    pub source_listens: bool,
    pub states: Vec<Value>,
    pub target: Option<Value>,
    /// The state of the destination of `rejects_to`.
    pub rejects: Option<Value>,
    #[serde(skip_serializing_if = "Spilled::is_empty")]
    pub spilled: Spilled,
    /// The length of the next chunk, which a writer that cannot rewind may already have had.
    pub next_chunk: Option<usize>,
    /// The chunk size at which that write failed, if it did.
    pub failed_at_size: Option<usize>,
    /// How many times the destination's transaction has been committed.
    pub serial: u64,
    /// The files in which the items so far were looked up.
    pub lookups: Vec<FileRead>,
    /// What else they rely on. Format 1 has none.
    pub basis: Option<Basis>,
}

/// A checkpoint with everything else that is committed along with it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Commit {
    pub checkpoint: Checkpoint,
    pub counts: Counts,
    pub progress: Option<Progress>,
    pub wrappings: Vec<Wrapping>,
}

impl Commit {
    /// The last one that the store has.
    pub fn recorded(step: &StepRun) -> Result<Self> {
        step.edit(|record| {
            Ok(Self {
                checkpoint: restore(record.checkpoint.as_ref(), "form")?.unwrap_or_default(),
                counts: record.counts.clone(),
                progress: record.progress,
                wrappings: record.wrappings.clone(),
            })
        })
    }

    /// The last one that the destination has, which is the authority. The store has only a copy,
    /// which a crash may have left one behind.
    pub fn reconcile(self, step: &StepRun, fence: &Fence<dyn Transaction>) -> Result<Self> {
        let (mut commit, additions): (Self, Additions) =
            restore(fence.open(step)?.as_ref(), "form")?.unwrap_or_default();
        // Rejects reach the store first, so a mere crash leaves none missing.
        let stored = commit.counts.skipped - additions.rejects.len() as u64;
        let lacks_rejects = stored > self.counts.skipped && !step.has_reject(stored - 1)?;
        match commit.checkpoint.serial.checked_sub(self.checkpoint.serial) {
            Some(0) => return Ok(self),
            None => bail!(Refusal::new(
                "the database has lost commits of this step, so it is another one or was restored. \
                 Connect to the right one; or remove the rows that it still has, and add `--again` \
                 to `run`"
            )),
            Some(ahead) if (ahead > 1 || lacks_rejects) && !step.settings().force => {
                bail!(Refusal::forceable(
                    "the database has later commits of this step than the store knows of, so the store \
                 was restored and may lack some rejects and files"
                ))
            }
            Some(_) => {}
        }
        commit.counts.retries = commit.counts.retries.max(self.counts.retries);
        commit.counts.rollbacks = commit.counts.rollbacks.max(self.counts.rollbacks);
        commit.clone().record(step, &additions).map(|()| commit)
    }

    pub fn enter_next_phase(&mut self) {
        let checkpoint = &mut self.checkpoint;
        (checkpoint.phase, checkpoint.phase_start) = (checkpoint.phase + 1, checkpoint.records);
        (checkpoint.source, checkpoint.source_listens, checkpoint.states) = Default::default();
        (checkpoint.is_phase_over, checkpoint.next_chunk, self.progress) = Default::default();
    }

    fn record(self, step: &StepRun, additions: &Additions) -> Result<()> {
        let checkpoint = value::encode(&self.checkpoint)?;
        // Its states may be large, and the store makes further copies.
        drop(self.checkpoint);
        step.save_with(additions, |record| {
            record.checkpoint = Some(checkpoint);
            (record.counts, record.progress) = (self.counts, self.progress);
            record.wrappings = self.wrappings;
        })
    }
}

/// Holds the newest commit until it is due. Any thread may flush it.
pub(crate) struct Checkpointer<'a> {
    step: &'a StepRun,
    sync: Syncer,
    spills: &'a Spills,
    /// Of the source of the phase at hand.
    on_commit: Mutex<Option<StoredHook>>,
    fence: Option<Arc<Fence<dyn Transaction>>>,
    /// Whether the transaction is committed only at the end.
    pub is_atomic: bool,
    loading: Option<Loading>,
    sent: Arc<Sent>,
    rejects: Mutex<Rejects<'a>>,
    pending: Mutex<Option<(Commit, Additions)>>,
    /// Locked while flushing.
    flush_state: Mutex<FlushState>,
}

struct FlushState {
    /// After a failed write or sync, bytes may be missing that a later sync would not report, so
    /// nothing more is committed.
    failed: bool,
    /// Whether the transaction holds just what the pending commit says, and may be committed.
    committable: bool,
    /// Whether a flush has been put off because it did not.
    overdue: bool,
    serial: u64,
    /// Whether the transaction may have committed any rows.
    has_rows: bool,
    /// What the checkpoint in the store relies on.
    spilled: Spilled,
}

impl<'a> Checkpointer<'a> {
    pub fn new(
        opening: &'a Opening,
        sync: Syncer,
        (fence, loading): (Option<Arc<Fence<dyn Transaction>>>, Option<Loading>),
        from: &Commit,
    ) -> Self {
        let step = opening.step();
        let (serial, has_rows) = (from.checkpoint.serial, from.counts.written > 0);
        let flush_state = Mutex::new(FlushState {
            failed: false,
            committable: true,
            overdue: false,
            serial,
            has_rows,
            spilled: from.checkpoint.spilled.clone(),
        });
        let rejects = Mutex::new(Rejects::after(step, from.counts.skipped));
        Self {
            step,
            sync,
            spills: &opening.spills,
            on_commit: Mutex::default(),
            // What cannot be resumed had better not be half there.
            is_atomic: fence.as_ref().is_some_and(|fence| fence.is_atomic() || !step.is_recorded()),
            fence,
            loading,
            sent: opening.sent.clone(),
            rejects,
            pending: Mutex::default(),
            flush_state,
        }
    }

    /// Takes the next reject, which is valid once a commit counts it.
    pub fn keep(&self, reject: Reject) -> Result<()> {
        self.rejects.lock().push(reject)
    }

    pub fn is_transactional(&self) -> bool {
        self.fence.is_some()
    }

    /// Keeps a transaction from being committed while more is written to it, until the next offer.
    /// Returns whether it was committable.
    pub fn hold(&self) -> Result<bool> {
        if !self.is_transactional() {
            return Ok(true);
        }
        let mut flush_state = self.flush_state.lock();
        ensure!(!flush_state.failed, Interrupted);
        Ok(mem::replace(&mut flush_state.committable, false))
    }

    pub fn set_committable(&self, committable: bool) {
        if self.is_transactional() {
            self.flush_state.lock().committable = committable;
        }
    }

    /// Replaces the pending commit. `additions` are those since the last offer.
    pub fn offer(&self, commit: Commit, additions: &mut Additions) {
        let (whole, progress) = (commit.checkpoint.milestone >= Milestone::Sealed, commit.progress);
        let mut pending = self.pending.lock();
        let mut unsaved = pending.take().map(|(_, unsaved)| unsaved).unwrap_or_default();
        unsaved.files.append(&mut additions.files);
        unsaved.extents.append(&mut additions.extents);
        *pending = Some((commit, unsaved));
        drop(pending);
        if whole || !self.is_atomic {
            self.set_committable(true);
        } else if let Some(progress) = progress {
            self.step.set_progress(progress);
        }
    }

    pub fn give_up(&self) {
        self.flush_state.lock().failed = true;
    }

    pub fn flush(&self) -> Result<()> {
        self.unless_failed(|flush_state| {
            flush_state.overdue = !flush_state.committable;
            let pending = self.pending.lock().take_if(|_| flush_state.committable);
            pending.map_or(Ok(()), |(commit, additions)| self.save(commit, &additions, flush_state))
        })
    }

    /// The flush that is due from time to time. A job that is soon over need never spill for it.
    pub fn tick(&self) -> Result<()> {
        let can_wait = |(commit, _): &(Commit, _)| {
            commit.checkpoint.spilled.runs().next().is_some()
                && !(self.is_transactional() && commit.counts.written > 0)
        };
        if self.spills.round() == Some(0) && self.pending.lock().as_ref().is_some_and(can_wait) {
            return Ok(());
        }
        self.flush()
    }

    /// Does the flush that was put off, if any.
    pub fn catch_up(&self) -> Result<()> {
        if self.is_transactional() && self.flush_state.lock().overdue {
            self.flush()
        } else {
            Ok(())
        }
    }

    /// Keeps the disk busy between checkpoints, so that little is left to wait for at the end.
    pub fn sync_ahead(&self) -> Result<()> {
        self.unless_failed(|_| if self.pending.lock().is_some() { (self.sync)() } else { Ok(()) })
    }

    /// Turns to another source's hook, and returns the last one.
    pub fn listen(&self, on_commit: Option<StoredHook>) -> Option<StoredHook> {
        mem::replace(&mut self.on_commit.lock(), on_commit)
    }

    /// Lets the source know that no restart will go back behind `position`.
    pub fn tell_source(&self, position: Option<Value>) {
        if let Some((hook, position)) = self.on_commit.lock().as_ref().zip(position) {
            hook(&position);
        }
    }

    fn unless_failed(&self, act: impl FnOnce(&mut FlushState) -> Result<()>) -> Result<()> {
        let mut flush_state = self.flush_state.lock();
        // Whoever met the failure reports it.
        ensure!(!flush_state.failed, Interrupted);
        act(&mut flush_state).inspect_err(|_| flush_state.failed = true)
    }

    fn save(
        &self,
        mut commit: Commit,
        additions: &Additions,
        flush_state: &mut FlushState,
    ) -> Result<()> {
        let milestone = commit.checkpoint.milestone;
        // An unrecorded pipeline has nothing to resume, and needs only its whole output synced.
        let is_needed = milestone == Milestone::Sealed
            || (self.step.is_recorded() && milestone < Milestone::Sealed);
        let fence = self.fence.as_ref().filter(|_| is_needed);
        flush_state.serial += u64::from(fence.is_some());
        commit.checkpoint.serial = flush_state.serial;
        let spilled = commit.checkpoint.spilled.clone();
        if is_needed {
            Run::save_all(spilled.runs())?;
            (self.sync)()?;
        }
        if let Some(fence) = fence {
            let state = value::encode(&(&commit, additions))?;
            let first_extents =
                if spilled.extents.is_empty() { &additions.extents } else { &*spilled.extents };
            let note_load = |is_first| {
                let extents = if is_first { first_extents } else { &additions.extents };
                let loading = self.loading.iter().filter(|_| commit.counts.written > 0);
                loading.for_each(|loading| loading.note(self.step, extents, is_first));
            };
            // A crash must not leave rows of which the store knows nothing at all.
            if commit.counts.written > 0 && !mem::replace(&mut flush_state.has_rows, true) {
                note_load(true);
                self.step.save(|record| record.has_transactions = true)?;
                if let Some(loading) = &self.loading {
                    loading.check_first_commit(self.step, first_extents)?;
                }
            }
            self.rejects.lock().save()?;
            fence.commit(state, milestone == Milestone::Sealed)?;
            fence.note_receipt(self.step);
            note_load(false);
        }
        let Checkpoint { records, phase_start, .. } = commit.checkpoint;
        let position = commit.checkpoint.source.clone().filter(|_| self.step.is_recorded());
        self.rejects.lock().stage();
        commit.record(self.step, additions)?;
        let superseded = mem::replace(&mut flush_state.spilled, spilled);
        superseded.runs().for_each(|run| run.pin(false));
        flush_state.spilled.runs().for_each(|run| run.pin(self.step.is_recorded()));
        self.tell_source(
            position.filter(|_| records > phase_start && milestone < Milestone::Sealed),
        );
        self.sent.forget_before(records);
        Ok(())
    }
}
