//! The files that a run has read. Later steps rely on what earlier ones found in them, as a load
//! relies on a validation, so they must not change while the run lasts.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use batch_store::{FileRead, FileStamp, Step};
use parking_lot::Mutex;

use super::Refusal;
use crate::disk::{Disk, checksum};

/// File times are coarse: a write this soon after the last one may leave the stamp as it was.
const STAMP_RESOLUTION: Duration = Duration::from_secs(2);

/// `stamp`, if any later write is sure to change it.
pub(crate) fn trusted_stamp(stamp: Option<FileStamp>) -> Option<FileStamp> {
    stamp.filter(|stamp| SystemTime::from(stamp.changed) + STAMP_RESOLUTION < SystemTime::now())
}

/// Each file, with the path of the step that read it.
#[derive(Default)]
pub(super) struct Inputs(Mutex<HashMap<PathBuf, (String, FileRead)>>);

impl Inputs {
    /// Takes in what `step` read, and lets go of what it writes itself.
    pub fn note(&self, step: &Step) {
        let mut files = self.0.lock();
        for file in &step.inputs {
            files.insert(file.path.clone(), (step.path.clone(), file.clone()));
        }
        for file in &step.outputs {
            files.remove(&file.path);
        }
    }

    /// Fails with the step that read `path` if the file has changed since.
    pub fn verify(&self, disk: &dyn Disk, path: &Path) -> Result<(), (Refusal, String)> {
        let Some((step, read)) = self.0.lock().get(path).cloned() else { return Ok(()) };
        // A file that is gone or unreadable has been archived, or will fail the step that needs it.
        if has_changed(disk, &read).unwrap_or(false) {
            let cause = format!("{} has changed since the step {step} read it", path.display());
            return Err((Refusal::forceable(cause), step));
        }
        Ok(())
    }

    pub fn verify_all(&self, disk: &dyn Disk) -> Result<(), (Refusal, String)> {
        let paths: Vec<PathBuf> = self.0.lock().keys().cloned().collect();
        paths.iter().try_for_each(|path| self.verify(disk, path))
    }
}

fn has_changed(disk: &dyn Disk, read: &FileRead) -> io::Result<bool> {
    let Some(stamp) = disk.stamp(&read.path)? else { return Ok(false) };
    Ok(Some(stamp) != read.stamp
        && (stamp.len != read.len
            || checksum(&mut disk.open(&read.path)?, read.len)?.1 != read.checksum))
}
