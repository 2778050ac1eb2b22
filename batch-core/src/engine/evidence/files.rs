//! What a run knows of the files that its steps have read and written. Later steps rely on what
//! earlier ones found or put in them, as a load relies on a validation.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use batch_store::{
    Fate, FileRead, FileStamp, FileWritten, Listing, Slot, Status, Step, StepFile, Time,
};
use parking_lot::Mutex;

use crate::disk::{Disk, fits, starts_with};
use crate::engine::Refusal;
use crate::engine::body::order::precedes;
use crate::graph::{StepInfo, keys_of};
use crate::location::is_url;
use crate::text::list;

/// File times are coarse: a write this soon after the last one may leave the stamp as it was.
const STAMP_RESOLUTION: Duration = Duration::from_secs(2);

/// Each is looked for after every plain step.
const MOST_ARRIVALS: usize = 100;

/// The parts of a step that hold the files of its own code. Its pipeline's parts come after them.
pub(crate) const WRITTEN_ASIDE: u32 = 0;
pub(crate) const READ_ASIDE: u32 = 1;
/// The parts that only an unfinished step needs.
pub(crate) const PLACES: u32 = u32::MAX - 3;
pub(crate) const SCRATCH: u32 = u32::MAX - 2;
pub(crate) const ANSWERS: u32 = u32::MAX - 1;
pub(crate) const SENT: u32 = u32::MAX;

/// Whether a service may have items that a step's checkpoint does not cover.
pub(crate) fn has_sent<'a>(files: impl IntoIterator<Item = &'a StepFile>) -> bool {
    files.into_iter().any(|file| {
        matches!(file, StepFile::Sent(records) if records.iter().any(|record| record.2 > Fate::Failed))
    })
}

/// The earliest time that a file written at `time` may show: file times lag by up to a clock tick.
pub(crate) fn as_file_time(time: Time) -> Time {
    Time(time.0.saturating_sub(10_000))
}

/// `stamp`, if any later write is sure to change it.
pub(crate) fn trusted_stamp(stamp: Option<FileStamp>) -> Option<FileStamp> {
    stamp.filter(|stamp| SystemTime::from(stamp.changed) + STAMP_RESOLUTION < SystemTime::now())
}

/// Whether the file's name now stands for other content than was read. A file that is gone or
/// unreadable has been archived, or will fail the step that needs it.
pub(crate) fn has_changed(disk: &dyn Disk, read: &FileRead) -> bool {
    let stamp = match disk.stamp(read.name()) {
        Ok(Some(stamp)) => stamp,
        // A server that does not answer says nothing of its files.
        Err(error) if is_url(read.name()) => {
            tracing::warn!("cannot check {}: {error}", read.name().display());
            return true;
        }
        _ => return false,
    };
    Some(stamp) != read.stamp
        && ((stamp.len != read.len && !read.partial)
            || !starts_with(disk, read.name(), read.len, read.checksum)
                .unwrap_or(!is_url(read.name())))
}

/// Whether the file that has `stamp` now is the one that was written, or a copy of it.
pub(crate) fn is_as_written(disk: &dyn Disk, file: &FileWritten, stamp: FileStamp) -> bool {
    stamp.is_same_file(file.sealed)
        || (stamp.len == file.len
            && starts_with(disk, &file.path, file.len, file.checksum).unwrap_or(false))
}

/// A refusal, with the step whose `redo` gets past it.
type Objection = (Refusal, String);

/// The last thing that a step did with a file.
#[derive(Clone)]
struct Use {
    step: String,
    place: Vec<u32>,
    deed: Deed,
}

#[derive(Clone)]
enum Deed {
    Read(FileRead, Reliance),
    Wrote(FileWritten),
}

/// How far the run relies on a file that it has read, from most to least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reliance {
    /// A pipeline's input, which later steps may be counting on. It must not change at all.
    Input,
    /// What a plain step read. The run may change it, but nobody else while it waits to be resumed.
    Value,
    /// A chunk step's lookup table. Such a change matters only if another step reads it too.
    Table,
}

#[derive(Default)]
pub(crate) struct RunFiles {
    uses: Mutex<HashMap<PathBuf, Use>>,
    /// By pattern, with the path of the step.
    listings: Mutex<HashMap<PathBuf, (String, Listing)>>,
    /// The places of the plain steps, whose code may have read or moved anything, and whether each
    /// had completed before this execution.
    plain_steps: Mutex<BTreeMap<Vec<u32>, bool>>,
    /// The files that were missing when the run was resumed.
    gone: Vec<(PathBuf, Use)>,
    /// Those that were then newer than its last execution, with their stamps.
    touched: HashMap<PathBuf, FileStamp>,
    /// Some of those that then matched its patterns, and were on none of its lists.
    arrivals: Vec<PathBuf>,
}

impl RunFiles {
    /// Notes a step that has run or is about to, with the files that it has so far.
    pub fn note_step(&self, step: &Step, info: &StepInfo) {
        if info.options.chunk.is_none() {
            *self.plain_steps.lock().entry(step.place.clone()).or_default() |=
                step.status == Status::Completed;
        }
        for (slot, file) in step.files.iter().filter(|_| !info.options.always_run) {
            self.note(step, *slot, file);
        }
    }

    pub fn note(&self, step: &Step, (part, _): Slot, file: &StepFile) {
        let (path, deed) = match file {
            StepFile::Listed(_) | StepFile::Answer(..) => return,
            StepFile::Sent(_) | StepFile::Scratch(_) => return,
            StepFile::Listing(listing) => return self.note_listing(&step.path, listing),
            StepFile::Written(file) => (&file.path, Deed::Wrote(file.clone())),
            StepFile::Read(read) | StepFile::Lookup(read) => {
                let reliance = match file {
                    StepFile::Read(_) if part != READ_ASIDE => Reliance::Input,
                    StepFile::Lookup(_) if !self.plain_steps.lock().contains_key(&step.place) => {
                        Reliance::Table
                    }
                    _ => Reliance::Value,
                };
                (&read.path, Deed::Read(read.clone(), reliance))
            }
        };
        let mut uses = self.uses.lock();
        match (uses.get(path).map(|earlier| (&earlier.step, &earlier.deed)), &deed) {
            // The step is about to replace its own input.
            (Some((writer, Deed::Wrote(_))), Deed::Read(_, Reliance::Input))
                if *writer == step.path => {}
            (Some((_, Deed::Read(_, earlier))), Deed::Read(_, reliance)) if earlier < reliance => {}
            _ => drop(uses.insert(
                path.clone(),
                Use { step: step.path.clone(), place: step.place.clone(), deed },
            )),
        }
    }

    fn note_listing(&self, step: &str, listing: &Listing) {
        let mut listings = self.listings.lock();
        // A list from outside a loop or partition holds for all of its keys.
        let stands = listings.get(&listing.pattern.0).is_some_and(|(lister, earlier)| {
            let listed: HashSet<_> = earlier.files.iter().map(|file| &file.0).collect();
            keys_of(lister).count() < keys_of(step).count()
                && listing.files.iter().any(|file| listed.contains(&file.0))
        });
        if !stands {
            listings.insert(listing.pattern.0.clone(), (step.into(), listing.clone()));
        }
    }

    pub fn watch_arrivals(&mut self, files: Vec<PathBuf>) {
        self.arrivals = files.into_iter().take(MOST_ARRIVALS).collect();
    }

    /// Those of them that have gone unread, as by a step that archives a whole folder.
    pub fn lost_arrivals(&self, disk: &dyn Disk) -> Vec<&PathBuf> {
        let is_lost = |path: &&PathBuf| {
            matches!(disk.stamp(path), Ok(None))
                && !disk.resolve(path).is_ok_and(|path| self.knows(&path))
        };
        self.arrivals.iter().filter(is_lost).collect()
    }

    pub fn has_written(&self, path: &Path) -> bool {
        matches!(self.uses.lock().get(path), Some(Use { deed: Deed::Wrote(_), .. }))
    }

    pub fn knows(&self, path: &Path) -> bool {
        self.uses.lock().contains_key(path)
    }

    /// Fails if `reader` relies on what an earlier step did with `path`, and that has changed.
    /// `is_foreign` says whether the file's present state cannot be this run's doing.
    pub fn check_read(
        &self,
        disk: &dyn Disk,
        path: &Path,
        reader: &str,
        is_foreign: impl Fn(FileStamp) -> bool,
    ) -> Result<(), Objection> {
        let earlier = self.uses.lock().get(path).cloned();
        let (Some(Use { step, deed, .. }), Ok(Some(now))) = (earlier, disk.stamp(path)) else {
            return Ok(());
        };
        let is_foreign = |stamp| self.touched.get(path) == Some(&stamp) || is_foreign(stamp);
        let (is_changed, verb) = match &deed {
            Deed::Read(read, Reliance::Input) => {
                (is_same_turn(&step, reader) && has_changed(disk, read), "read")
            }
            _ if step == reader => return Ok(()),
            Deed::Read(read, _) => (has_changed(disk, read) && is_foreign(now), "read"),
            // Format 1 did not keep a file's final checksum.
            Deed::Wrote(file) if file.lock.is_none() && file.sealed.is_none() => {
                (is_foreign(FileStamp { changed: now.modified, ..now }), "wrote")
            }
            Deed::Wrote(file) => (!is_as_written(disk, file, now) && is_foreign(now), "wrote"),
        };
        if is_changed { Err(changed(path, step, verb)) } else { Ok(()) }
    }

    /// Before a restart. The run itself may have changed files `until` then.
    pub fn check_all(&mut self, disk: &dyn Disk, until: Time) -> Result<(), Objection> {
        for (path, used) in self.uses.get_mut().iter() {
            match (&used.deed, disk.stamp(path)) {
                (Deed::Wrote(FileWritten { sealed: Some(_), .. }) | Deed::Read(..), Ok(None)) => {
                    self.gone.push((path.clone(), used.clone()));
                }
                (_, Ok(Some(now))) if now.changed >= until => {
                    self.touched.insert(path.clone(), now);
                }
                _ => {}
            }
            let Deed::Read(read, reliance @ (Reliance::Input | Reliance::Value)) = &used.deed
            else {
                continue;
            };
            let by_the_run = (*reliance == Reliance::Value || keys_of(&used.step).next().is_some())
                && matches!(disk.stamp(read.name()), Ok(Some(now)) if now.changed < as_file_time(until));
            if !by_the_run && has_changed(disk, read) {
                return Err(changed(read.name(), used.step.clone(), "read"));
            }
        }
        Ok(())
    }

    /// Fails if `pattern` would have matched a file of this run, had that not gone while it was paused.
    pub fn check_none_gone(
        &self,
        disk: &dyn Disk,
        pattern: &Path,
        reader: &Step,
    ) -> Result<(), Objection> {
        let mut missed = self.gone.iter().filter(|(path, used)| {
            precedes(&used.place, &reader.place)
                && is_same_turn(&used.step, &reader.path)
                && !self.has_plain_step_between(&used.place, &reader.place, |had_completed| {
                    had_completed
                })
                && fits(pattern, path)
                && matches!(disk.stamp(path), Ok(None))
        });
        let Some((path, Use { step, deed, .. })) = missed.next() else { return Ok(()) };
        let verb = if matches!(deed, Deed::Wrote(_)) { "wrote" } else { "read" };
        let cause = format!(
            "{}, which the step {step} {verb}, is gone, and {} would go without it; put it back",
            path.display(),
            reader.path
        );
        Err((Refusal::forceable(cause), step.clone()))
    }

    fn has_plain_step_between(
        &self,
        earlier: &[u32],
        later: &[u32],
        counts: impl Fn(bool) -> bool,
    ) -> bool {
        precedes(earlier, later)
            && (self.plain_steps.lock().range(earlier.to_vec()..later.to_vec())).any(
                |(plain, &had_completed)| {
                    precedes(earlier, plain) && precedes(plain, later) && counts(had_completed)
                },
            )
    }

    /// The step whose work would be lost if `step` replaced the file at `path`, which has `stamp`.
    pub fn unread_output(&self, path: &Path, stamp: FileStamp, step: &Step) -> Option<String> {
        let Use { step: writer, place, deed: Deed::Wrote(file) } =
            self.uses.lock().get(path).cloned()?
        else {
            return None;
        };
        let is_lost = writer != step.path
            && stamp.is_same_file(file.sealed)
            && !precedes(&step.place, &place)
            && !self.has_plain_step_between(&place, &step.place, |_| true);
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
        let is_ours = |path: &Path| disk.resolve(path).is_ok_and(|path| self.knows(&path));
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
pub(crate) fn is_same_turn(step: &str, other: &str) -> bool {
    keys_of(step).zip(keys_of(other)).all(|(theirs, ours)| theirs == ours)
}

fn changed(path: &Path, step: String, verb: &str) -> Objection {
    let cause = format!("{} has changed since the step {step} {verb} it", path.display());
    (Refusal::forceable(cause), step)
}
