//! What a pipeline resumes from, and making it durable: sync the output, then commit.

use anyhow::Result;
use batch_store::{Counts, Progress, Value, Wrapping};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::parts::Syncer;
use crate::engine::{Additions, StepRun};
use crate::value;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Milestone {
    #[default]
    Reading,
    /// Every item is written.
    Drained,
    /// The output is whole and durable, under its temporary name.
    Sealed,
    Published,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Checkpoint {
    pub milestone: Milestone,
    /// How many records of the input are behind it.
    pub records: u64,
    pub source: Option<Value>,
    pub states: Vec<Value>,
    pub target: Option<Value>,
    /// The length of the next chunk, which a writer that cannot rewind may already have had.
    pub next_chunk: Option<usize>,
    /// The chunk size at which that write failed, if it did.
    pub failed_at_size: Option<usize>,
}

/// A checkpoint with everything else that is committed along with it.
#[derive(Clone, Default)]
pub(super) struct Commit {
    pub checkpoint: Checkpoint,
    pub counts: Counts,
    pub progress: Option<Progress>,
    pub wrappings: Vec<Wrapping>,
}

/// Holds the newest commit until it is due. Any thread may flush it.
pub(super) struct Checkpointer<'a> {
    step: &'a StepRun,
    sync: Syncer,
    pending: Mutex<Option<(Commit, Additions)>>,
    /// Held while flushing. After a failed write or sync, bytes may be missing that a later sync
    /// would not report, so nothing more is committed.
    failure: Mutex<Option<String>>,
}

impl<'a> Checkpointer<'a> {
    pub fn new(step: &'a StepRun, sync: Syncer) -> Self {
        Self { step, sync, pending: Mutex::default(), failure: Mutex::default() }
    }

    /// Replaces the pending commit. `additions` are those since the last offer.
    pub fn offer(&self, commit: Commit, additions: &mut Additions) {
        let mut pending = self.pending.lock();
        let mut unsaved = pending.take().map(|(_, unsaved)| unsaved).unwrap_or_default();
        unsaved.files.append(&mut additions.files);
        unsaved.rejects.append(&mut additions.rejects);
        *pending = Some((commit, unsaved));
    }

    pub fn give_up(&self, error: &anyhow::Error) {
        self.failure.lock().get_or_insert_with(|| format!("{error:#}"));
    }

    pub fn flush(&self) -> Result<()> {
        self.unless_failed(|| {
            let pending = self.pending.lock().take();
            pending.map_or(Ok(()), |(commit, additions)| self.save(commit, &additions))
        })
    }

    /// Keeps the disk busy between checkpoints, so that little is left to wait for at the end.
    pub fn sync_ahead(&self) -> Result<()> {
        self.unless_failed(|| if self.pending.lock().is_some() { (self.sync)() } else { Ok(()) })
    }

    fn unless_failed(&self, act: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut failure = self.failure.lock();
        if let Some(message) = &*failure {
            anyhow::bail!(message.clone());
        }
        act().inspect_err(|error| *failure = Some(format!("{error:#}")))
    }

    fn save(&self, commit: Commit, additions: &Additions) -> Result<()> {
        // An unrecorded pipeline has nothing to resume, and needs only its whole output synced.
        if commit.checkpoint.milestone == Milestone::Sealed
            || (self.step.is_recorded() && commit.checkpoint.milestone < Milestone::Sealed)
        {
            (self.sync)()?;
        }
        let checkpoint = value::encode(&commit.checkpoint)?;
        self.step.save_with(additions, |record| {
            record.checkpoint = Some(checkpoint);
            (record.counts, record.progress) = (commit.counts, commit.progress);
            record.wrappings = commit.wrappings;
        })
    }
}
