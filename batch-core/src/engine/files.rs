//! What a run knows of the files that its steps have read and written. Later steps rely on what
//! earlier ones found or put in them, as a load relies on a validation.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use batch_store::{Fate, FileRead, FileStamp, FileWritten, Listing, Slot, Step, StepFile, Time};
use parking_lot::Mutex;

use super::Refusal;
use super::order::precedes;
use crate::disk::{Disk, starts_with};
use crate::graph::{StepInfo, keys_of};
use crate::text::list;

/// File times are coarse: a write this soon after the last one may leave the stamp as it was.
const STAMP_RESOLUTION: Duration = Duration::from_secs(2);

/// The parts of a step that hold the files of its own code. Its pipeline's parts come after them.
pub(super) const WRITTEN_ASIDE: u32 = 0;
pub(super) const READ_ASIDE: u32 = 1;
/// The parts that only an unfinished step needs.
pub(super) const ANSWERS: u32 = u32::MAX - 1;
pub(crate) const SENT: u32 = u32::MAX;

/// Whether a service may have items that a step's checkpoint does not cover.
pub(crate) fn has_sent<'a>(files: impl IntoIterator<Item = &'a StepFile>) -> bool {
    files.into_iter().any(|file| {
        matches!(file, StepFile::Sent(records) if records.iter().any(|record| record.2 > Fate::Failed))
    })
}

/// The earliest time that a file written at `time` may show: file times lag by up to a clock tick.
pub(super) fn as_file_time(time: Time) -> Time {
    Time(time.0.saturating_sub(10_000))
}

/// `stamp`, if any later write is sure to change it.
pub(crate) fn trusted_stamp(stamp: Option<FileStamp>) -> Option<FileStamp> {
    stamp.filter(|stamp| SystemTime::from(stamp.changed) + STAMP_RESOLUTION < SystemTime::now())
}

/// Whether the file's name now stands for other content than was read. A file that is gone or
/// unreadable has been archived, or will fail the step that needs it.
pub(crate) fn has_changed(disk: &dyn Disk, read: &FileRead) -> bool {
    let Ok(Some(stamp)) = disk.stamp(read.name()) else { return false };
    Some(stamp) != read.stamp
        && ((stamp.len != read.len && !read.partial)
            || !starts_with(disk, read.name(), read.len, read.checksum).unwrap_or(true))
}

/// A refusal, with the step whose `redo` gets past it.
type Objection = (Refusal, String);

/// The last thing that a step did with a file.
#[derive(Clone)]
enum Use {
    Read(FileRead, Reliance),
    /// With the step's place.
    Written(FileWritten, Vec<u32>),
}

/// For how long a file that has been read must stay the same.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reliance {
    /// A pipeline's input, which later steps may be counting on.
    WholeRun,
    /// What a plain step read. The run may change it, but nobody else while it waits to be resumed.
    Pauses,
    /// A chunk step's lookup table, whose checkpoint has seen to it.
    Over,
}

#[derive(Default)]
pub(super) struct RunFiles {
    /// With the path of the step.
    uses: Mutex<HashMap<PathBuf, (String, Use)>>,
    listings: Mutex<HashMap<PathBuf, (String, Listing)>>,
    /// The places of the plain steps, whose code may have read anything.
    plain_steps: Mutex<BTreeSet<Vec<u32>>>,
}

impl RunFiles {
    /// Notes a step that has run or is about to, with the files that it has so far.
    pub fn note_step(&self, step: &Step, info: &StepInfo) {
        if info.options.chunk.is_none() {
            self.plain_steps.lock().insert(step.place.clone());
        }
        for (slot, file) in step.files.iter().filter(|_| !info.options.always_run) {
            self.note(step, *slot, file);
        }
    }

    pub fn note(&self, step: &Step, (part, _): Slot, file: &StepFile) {
        let (read, reliance) = match file {
            StepFile::Listed(_) | StepFile::Answer(..) | StepFile::Sent(_) => return,
            StepFile::Listing(listing) => {
                let entry = (step.path.clone(), listing.clone());
                return drop(self.listings.lock().insert(listing.pattern.0.clone(), entry));
            }
            StepFile::Written(file) => {
                let entry = (step.path.clone(), Use::Written(file.clone(), step.place.clone()));
                return drop(self.uses.lock().insert(file.path.clone(), entry));
            }
            StepFile::Read(read) if part != READ_ASIDE => (read, Reliance::WholeRun),
            StepFile::Lookup(read) if !self.plain_steps.lock().contains(&step.place) => {
                (read, Reliance::Over)
            }
            StepFile::Read(read) | StepFile::Lookup(read) => (read, Reliance::Pauses),
        };
        let mut uses = self.uses.lock();
        match uses.get(&read.path) {
            // The step is about to replace its own input.
            Some((writer, Use::Written(..))) if *writer == step.path && part != READ_ASIDE => {}
            Some((_, Use::Read(_, earlier))) if (*earlier as u8) < reliance as u8 => {}
            _ => {
                let entry = (step.path.clone(), Use::Read(read.clone(), reliance));
                uses.insert(read.path.clone(), entry);
            }
        }
    }

    /// Fails if `reader` relies on what an earlier step did with `path`, and that has changed.
    pub fn check_read(
        &self,
        disk: &dyn Disk,
        path: &Path,
        reader: &str,
        was_paused_at: impl Fn(Time) -> bool,
    ) -> Result<(), Objection> {
        let Some((step, used)) = self.uses.lock().get(path).cloned() else { return Ok(()) };
        match used {
            // The run's plain steps may rewrite its output, but not while it is paused.
            Use::Written(..)
                if step != reader
                    && matches!(disk.stamp(path), Ok(Some(now)) if was_paused_at(now.modified)) =>
            {
                Err(changed(path, step, "wrote"))
            }
            Use::Read(read, Reliance::WholeRun)
                if is_same_turn(&step, reader) && has_changed(disk, &read) =>
            {
                Err(changed(read.name(), step, "read"))
            }
            _ => Ok(()),
        }
    }

    /// Before a restart. The run itself may have changed files `until` then.
    pub fn check_all(&self, disk: &dyn Disk, until: Time) -> Result<(), Objection> {
        for (step, used) in self.uses.lock().values() {
            let Use::Read(read, reliance @ (Reliance::WholeRun | Reliance::Pauses)) = used else {
                continue;
            };
            let by_the_run = (*reliance == Reliance::Pauses || keys_of(step).next().is_some())
                && matches!(disk.stamp(read.name()), Ok(Some(now)) if now.changed < as_file_time(until));
            if !by_the_run && has_changed(disk, read) {
                return Err(changed(read.name(), step.clone(), "read"));
            }
        }
        Ok(())
    }

    /// The step whose work would be lost if `step` replaced the file at `path`, which has `stamp`.
    pub fn unread_output(&self, path: &Path, stamp: FileStamp, step: &Step) -> Option<String> {
        let (writer, Use::Written(file, place)) = self.uses.lock().get(path).cloned()? else {
            return None;
        };
        let may_have_been_read = || {
            let is_between =
                |plain: &Vec<u32>| precedes(&place, plain) && precedes(plain, &step.place);
            precedes(&place, &step.place)
                && self.plain_steps.lock().range(place.clone()..step.place.clone()).any(is_between)
        };
        let is_lost = writer != step.path
            && stamp.is_same_file(file.sealed)
            && !precedes(&step.place, &place)
            && !may_have_been_read();
        is_lost.then_some(writer)
    }

    /// Takes out of `found` what has arrived since an earlier step listed the same pattern.
    pub fn keep_to_earlier_list(&self, found: &mut Listing, disk: &dyn Disk, reader: &str) {
        let listings = self.listings.lock();
        let earlier = listings.get(&found.pattern.0);
        let Some((step, earlier)) =
            earlier.filter(|(step, _)| step != reader && is_same_turn(step, reader))
        else {
            return;
        };
        let listed: HashSet<_> = earlier.files.iter().map(|file| &file.0).collect();
        // If all of those have been archived, the pattern stands for a new delivery.
        if !found.files.iter().any(|file| listed.contains(&file.0)) {
            return;
        }
        let is_ours =
            |path: &Path| disk.resolve(path).is_ok_and(|path| self.uses.lock().contains_key(&path));
        let (kept, arrived) = (found.files.iter().cloned())
            .partition::<Vec<_>, _>(|file| listed.contains(&file.0) || is_ours(&file.0));
        if !arrived.is_empty() {
            let arrived = list(arrived.iter().map(|file| file.0.display()));
            tracing::warn!(
                "this run does not read {arrived}, which came after {step} made its list"
            );
        }
        found.files = kept;
    }
}

/// Another turn of a loop may well reuse a scratch file or an inbox.
fn is_same_turn(step: &str, other: &str) -> bool {
    keys_of(step).zip(keys_of(other)).all(|(theirs, ours)| theirs == ours)
}

fn changed(path: &Path, step: String, verb: &str) -> Objection {
    let cause = format!("{} has changed since the step {step} {verb} it", path.display());
    (Refusal::forceable(cause), step)
}
