//! Passing rejects on to the store as they come, so that they need not wait in memory for a
//! checkpoint, which may be as late as the end of the input.

use anyhow::Result;
use batch_store::Reject;

use crate::engine::StepRun;

/// Enough to compress well, and little enough to rewrite at each checkpoint.
const PACK_BYTES: usize = 128 << 10;
/// The most, before compression, that waits for the store's next commit.
const STAGED_BYTES: usize = 8 << 20;

pub(crate) struct Rejects<'a> {
    step: &'a StepRun,
    /// The newest, which do not fill a pack yet, and the number of the first of them.
    pack: Vec<Reject>,
    first: u64,
    pack_bytes: usize,
    is_staged: bool,
    /// Since the last commit that this has asked for.
    staged_bytes: usize,
}

impl<'a> Rejects<'a> {
    /// To follow the `skipped` that the step's checkpoint counts.
    pub fn after(step: &'a StepRun, skipped: u64) -> Self {
        let pack = Vec::new();
        Self { step, pack, first: skipped, pack_bytes: 0, is_staged: true, staged_bytes: 0 }
    }

    pub fn push(&mut self, reject: Reject) -> Result<()> {
        let text = reject.raw.as_ref().map_or(0, Vec::len);
        self.pack_bytes += text + reject.position.len() + reject.error.len();
        self.pack.push(reject);
        self.is_staged = false;
        if self.pack_bytes >= PACK_BYTES {
            self.stage();
            self.first += self.pack.len() as u64;
            (self.pack, self.pack_bytes) = Default::default();
        }
        if self.staged_bytes >= STAGED_BYTES { self.save() } else { Ok(()) }
    }

    /// Has the store's next commit carry all so far.
    pub fn stage(&mut self) {
        if !self.is_staged {
            self.step.stage_rejects(self.first, &self.pack);
            self.staged_bytes += self.pack_bytes;
            self.is_staged = true;
        }
    }

    /// Makes all so far durable.
    pub fn save(&mut self) -> Result<()> {
        self.stage();
        if self.staged_bytes > 0 {
            self.step.run.commit()?;
            self.staged_bytes = 0;
        }
        Ok(())
    }
}
