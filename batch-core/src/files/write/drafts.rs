use anyhow::Result;
use batch_store::FileWritten;

use crate::engine::Refusal;
use crate::pipeline::parts::Syncer;

/// Where a writer's files are until they are published. Only the last of `files` is ever open.
pub(super) trait Drafts: Send {
    /// Makes sure of `files`, which are a checkpoint's, discards what lies beyond them, and opens
    /// the last unless they are sealed. There may be none.
    fn resume(&mut self, files: &mut [FileWritten], is_sealed: bool) -> Result<()>;

    /// Opens the last of `files`, which is new. The syncer still answers for the one before it.
    fn begin(&mut self, files: &mut [FileWritten]) -> Result<()>;

    fn append(&mut self, bytes: &[u8]) -> Result<()>;

    fn is_ready(&self) -> bool {
        true
    }

    /// Adds to the last file's record what it takes to go on with it.
    fn checkpoint(&mut self, _last: &mut FileWritten) -> Result<()> {
        Ok(())
    }

    fn syncer(&self) -> Syncer {
        Box::new(|| Ok(()))
    }

    /// Gives each file its stamp, now that all are whole.
    fn seal(&mut self, files: &mut [FileWritten]) -> Result<()>;

    /// Whether a sealed file is still there to be published.
    fn is_pending(&mut self, file: &FileWritten) -> Result<bool>;

    fn publish(&mut self, file: &mut FileWritten) -> Result<()>;
}

pub(super) fn lost(file: &FileWritten) -> Refusal {
    let draft = file.temporary.display();
    Refusal::new(format!("{draft}, which holds the output so far, is missing or has changed"))
}
