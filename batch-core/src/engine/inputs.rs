//! The files that a run has read or written. Later steps rely on what earlier ones found or put
//! in them, as a load relies on a validation, so they must not change while the run lasts.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use batch_store::{FileRead, FileStamp, StepFile, Time};
use parking_lot::Mutex;

use super::Refusal;
use crate::disk::{Disk, checksum};
use crate::graph::keys_of;

/// File times are coarse: a write this soon after the last one may leave the stamp as it was.
const STAMP_RESOLUTION: Duration = Duration::from_secs(2);

/// The earliest time that a file written at `time` may show: file times lag by up to a clock tick.
pub(super) fn as_file_time(time: Time) -> Time {
    Time(time.0.saturating_sub(10_000))
}

/// `stamp`, if any later write is sure to change it.
pub(crate) fn trusted_stamp(stamp: Option<FileStamp>) -> Option<FileStamp> {
    stamp.filter(|stamp| SystemTime::from(stamp.changed) + STAMP_RESOLUTION < SystemTime::now())
}

/// Each file, with the path of the step that last read it, or with no evidence if that wrote it.
#[derive(Default)]
pub(super) struct Inputs(Mutex<HashMap<PathBuf, (String, Option<FileRead>)>>);

impl Inputs {
    pub fn note(&self, step: &str, file: &StepFile) {
        let mut files = self.0.lock();
        match file {
            StepFile::Listed(_) => {}
            // The step is about to replace its own input.
            StepFile::Read(read) if matches!(files.get(&read.path), Some((writer, None)) if writer == step) =>
                {}
            StepFile::Read(read) => {
                drop(files.insert(read.path.clone(), (step.into(), Some(read.clone()))));
            }
            StepFile::Written(written) => {
                drop(files.insert(written.path.clone(), (step.into(), None)));
            }
        }
    }

    /// Fails with the step that read or wrote `path`, if `reader` relies on it and it has changed.
    pub fn verify(
        &self,
        disk: &dyn Disk,
        path: &Path,
        reader: &str,
        was_paused_at: impl Fn(Time) -> bool,
    ) -> Result<(), (Refusal, String)> {
        let Some((step, read)) = self.0.lock().get(path).cloned() else { return Ok(()) };
        let Some(read) = read else {
            // The run's plain steps may rewrite its output, but not while it is paused.
            if step != reader
                && matches!(disk.stamp(path), Ok(Some(now)) if was_paused_at(now.modified))
            {
                let cause =
                    format!("{} has changed since the step {step} wrote it", path.display());
                return Err((Refusal::forceable(cause), step));
            }
            return Ok(());
        };
        // Another turn of a loop may well reuse a scratch file.
        if keys_of(&step).zip(keys_of(reader)).any(|(theirs, ours)| theirs != ours) {
            Ok(())
        } else {
            verify(disk, &read, &step)
        }
    }

    /// Before a restart. The run itself may have changed files `until` then.
    pub fn verify_all(&self, disk: &dyn Disk, until: Time) -> Result<(), (Refusal, String)> {
        let reused = |step: &str, read: &FileRead| {
            keys_of(step).next().is_some()
                && matches!(disk.stamp(&read.path), Ok(Some(now)) if now.changed < as_file_time(until))
        };
        self.0.lock().values().try_for_each(|(step, read)| match read {
            Some(read) if !reused(step, read) => verify(disk, read, step),
            _ => Ok(()),
        })
    }
}

fn verify(disk: &dyn Disk, read: &FileRead, step: &str) -> Result<(), (Refusal, String)> {
    // A file that is gone or unreadable has been archived, or will fail the step that needs it.
    if has_changed(disk, read).unwrap_or(false) {
        let cause = format!("{} has changed since the step {step} read it", read.path.display());
        return Err((Refusal::forceable(cause), step.into()));
    }
    Ok(())
}

fn has_changed(disk: &dyn Disk, read: &FileRead) -> io::Result<bool> {
    let Some(stamp) = disk.stamp(&read.path)? else { return Ok(false) };
    Ok(Some(stamp) != read.stamp
        && (stamp.len != read.len
            || checksum(&mut disk.open(&read.path)?, read.len)?.1 != read.checksum))
}
