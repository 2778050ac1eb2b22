//! Files that a step needs only until it is over, and of which no checkpoint need know.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use batch_store::{FileName, Step, StepFile};

use super::evidence::files::SCRATCH;
use super::{Additions, StepRun};
use crate::disk::{Disk, files_beginning};

impl StepRun {
    /// Before it makes files whose paths begin with `stem`, so that no crash leaves them for good.
    pub fn declare_scratch(&self, stem: &Path) -> Result<()> {
        let (step, file) = (self.outermost(), StepFile::Scratch(FileName(stem.into())));
        let mut known = step.files.lock();
        let stems = Vec::from_iter(known.range((SCRATCH, 0)..=(SCRATCH, u32::MAX)));
        if !step.is_recorded() || stems.iter().any(|known| *known.1 == file) {
            return Ok(());
        }
        // At once, as another of its pipelines may want the next slot.
        let slot = (SCRATCH, stems.len() as u32);
        known.insert(slot, file.clone());
        drop(known);
        step.save_with(&Additions { files: vec![(slot, file)], ..Additions::default() }, |_| {})
    }

    /// Removes all such files but those to `keep`.
    pub fn sweep_scratch(&self, keep: impl Fn(&Path) -> bool) {
        if !remove(&self.files_of(SCRATCH), &*self.settings().disk, keep) {
            self.leave_scratch();
        }
    }

    /// Has the end of the run look for any such files.
    pub(super) fn leave_scratch(&self) {
        self.run.journal.iter().for_each(|journal| journal.may_have_litter.store(true, Relaxed));
    }
}

/// Removes those of a step that will never be resumed.
pub(super) fn discard_scratch(step: &Step, disk: &dyn Disk) {
    remove(step.files.values(), disk, |_| false);
}

/// Returns whether they are gone for good.
fn remove<'a>(
    files: impl IntoIterator<Item = &'a StepFile>,
    disk: &dyn Disk,
    keep: impl Fn(&Path) -> bool,
) -> bool {
    let mut are_gone = true;
    for file in files {
        let StepFile::Scratch(FileName(stem)) = file else { continue };
        let removed = files_beginning(disk, stem).and_then(|mut found: Vec<PathBuf>| {
            found.retain(|path| !keep(path));
            found.iter().try_for_each(|path| disk.remove(path))?;
            // Also for those that the step has removed as it went.
            stem.parent().map_or(Ok(()), |folder| disk.sync_folder(folder))
        });
        match removed {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                tracing::warn!("cannot remove {}*: {error}", stem.display());
                are_gone = false;
            }
            _ => {}
        }
    }
    are_gone
}
