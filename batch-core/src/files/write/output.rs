//! Output files that nobody sees until all are whole, and that can go back to a checkpoint.

use std::collections::HashSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use batch_store::{FileName, FileWritten, Lock, Repository, StepFile};
use crc32fast::Hasher;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::cannot_write;
use super::drafts::Drafts;
use super::names::{Names, Series};
use super::replace::Replacer;
use super::temporaries::Temporaries;
use super::uploads::Uploads;
use crate::disk::{Disk, extend_checksum, starts_with};
use crate::engine::{Refusal, StepRun, discard};
use crate::location::{is_url, storage_of};
use crate::pipeline::parts::{Files, Opening, Output, Part, Published, Syncer};
use crate::value::fingerprint;
use crate::work::Ambient;

/// A file at any [`Location`](crate::Location), for a [`Sink`](crate::connect::Sink) to append to.
///
/// It goes back to its checkpoint when it is opened, appears only when it is whole, and is removed
/// if the run is abandoned. Each method does its part of the sink's method of the same name.
pub struct OutputFile {
    step: Arc<StepRun>,
    names: Names,
    replacer: Replacer,
    drafts: Box<dyn Drafts>,
    part: u32,
    /// There are several if the output is rolled.
    files: Vec<FileWritten>,
    /// How many have been recorded as they are now, apart from the growth of the last.
    recorded: usize,
    /// Where the others go, to be recorded with the next checkpoint.
    new_files: Arc<Mutex<Files>>,
    /// The names that any of the pipeline's destinations has taken.
    claimed: Arc<Mutex<HashSet<PathBuf>>>,
    lock: Option<Lock>,
}

/// What an [`OutputFile`] resumes from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OutputState(u32, pub(super) FileWritten);

impl OutputFile {
    /// Tells the source that `location` will be written, so that no pattern takes it for input.
    pub fn declare(opening: &mut Opening, location: &Path) -> Result<()> {
        Self::declare_names(Names::new(opening.step(), location, Series::One, false), opening)
    }

    /// Locks the destination, and begins the file or takes up the one that was `saved`.
    pub fn open(
        opening: &mut Opening,
        location: &Path,
        saved: Option<OutputState>,
    ) -> Result<Self> {
        let names = Names::new(opening.step(), location, Series::One, false);
        Self::open_names(names.with_context(|| cannot_write(location))?, opening, saved)
    }

    /// Adds to the end of the file.
    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let last = self.files.last_mut().context("there is no file")?;
        self.drafts.append(bytes).with_context(|| cannot_write(&last.path))?;
        (last.len, last.checksum) =
            (last.len + bytes.len() as u64, extend_checksum(last.checksum, bytes));
        Ok(())
    }

    /// How many bytes the file has.
    pub fn offset(&self) -> u64 {
        self.last().len
    }

    /// Whether its storage can take a checkpoint now.
    pub fn is_ready(&self) -> bool {
        self.drafts.is_ready()
    }

    /// What it needs to go on from here.
    pub fn checkpoint(&mut self) -> Result<OutputState> {
        let index = self.files.len() - 1;
        let last = &mut self.files[index];
        self.drafts.checkpoint(last).with_context(|| cannot_write(&last.path))?;
        let new = (0..).zip(&self.files).skip(self.recorded);
        let written = |(index, file): (u32, &FileWritten)| {
            ((self.part, index), StepFile::Written(file.clone()))
        };
        self.new_files.lock().extend(new.map(written));
        self.recorded = self.files.len();
        Ok(OutputState(index as u32, self.last().clone()))
    }

    /// What makes all that has been appended durable.
    pub fn syncer(&self) -> Syncer {
        self.drafts.syncer()
    }

    /// Marks the file as whole, so that the next checkpoint says who wrote it.
    pub fn finish(&mut self) -> Result<()> {
        self.recorded = 0;
        self.drafts.seal(&mut self.files)
    }

    /// Gives the file its name, unless it has that already.
    pub fn publish(&mut self) -> Result<Published> {
        let disk = &*self.step.settings().disk;
        let mut unpublished = Vec::new();
        for (index, file) in self.files.iter().enumerate() {
            if self.drafts.is_pending(file)? {
                self.replacer.check(file)?;
                unpublished.push(index);
            } else if !is_published(disk, file)? {
                let draft = file.temporary.display();
                bail!(Refusal::new(format!("{draft}, which holds the output, is missing")));
            }
        }
        let leftovers = self.replacer.leftovers(&self.names, &self.files)?;
        for path in leftovers.iter().map(|path| path.display()) {
            tracing::info!("removing {path}, which is left from an earlier, longer set");
        }
        self.names.remove(disk, &leftovers)?;
        for index in unpublished {
            let file = &mut self.files[index];
            // The file system may take two keys for one name, as some do `a` and `A`.
            if self.names.series == Series::Keyed {
                self.replacer.check(file)?;
            }
            self.drafts.publish(file).with_context(|| cannot_write(&file.path))?;
        }
        let folder = self.names.folder();
        disk.sync_folder(folder).with_context(|| cannot_write(folder))?;
        for file in self.files.iter_mut().filter(|file| file.upload.is_some()) {
            let stamp = disk.stamp(&file.path)?;
            let name = file.path.display();
            ensure!(
                stamp.is_none_or(|stamp| stamp.len == file.len),
                Refusal::new(format!("{name} has not arrived as it was written; remove it"))
            );
            (file.sealed, file.upload) = (stamp.or(file.sealed), None);
            self.recorded = 0;
        }
        // Now, because a step that resumes after the next commit would not come here to remove it.
        self.lock = None;
        Ok(Published::Output)
    }

    /// Opening reports names that will not do.
    pub(super) fn declare_names(names: Result<Names>, opening: &mut Opening) -> Result<()> {
        let Ok(names) = names else { return Ok(()) };
        opening.step().adopt(names.destinations_from(0))?;
        let in_place = names.in_place;
        let includes = Box::new(move |path: &Path| names.includes(path));
        opening.outputs.push(Output { includes, in_place });
        Ok(())
    }

    pub(super) fn open_names(
        names: Names,
        opening: &mut Opening,
        saved: Option<OutputState>,
    ) -> Result<Self> {
        let (step, part) = (opening.step().clone(), opening.number(Part::Destination));
        let first = names.destination(0);
        let lock = lock(&step, &names.lock()).with_context(|| cannot_write(&first))?;
        let drafts: Box<dyn Drafts> = match storage_of(&first)? {
            Some((storage, _)) => Box::new(Uploads {
                storage,
                names: names.clone(),
                step: step.clone(),
                part,
                open: None,
            }),
            None => Box::new(Temporaries::new(step.settings().disk.clone(), names.clone())),
        };
        let mut output = Self {
            replacer: Replacer { step: step.clone(), inputs: opening.inputs.clone() },
            step,
            names,
            drafts,
            part,
            files: Vec::new(),
            recorded: 0,
            new_files: opening.files.clone(),
            claimed: opening.claimed.clone(),
            lock: Some(lock),
        };
        saved.into_iter().try_for_each(|saved| output.recall(saved, opening.is_sealed))?;
        output.drafts.resume(&mut output.files, opening.is_sealed)?;
        if output.files.is_empty() && output.names.series != Series::Keyed {
            output.begin_file(None)?;
        }
        Ok(output)
    }

    fn recall(&mut self, OutputState(index, last): OutputState, is_sealed: bool) -> Result<()> {
        let (was, now) = (&last.path, self.names.destination(index));
        ensure!(
            *was == now || (self.names.series == Series::Keyed && self.names.includes(was)),
            Refusal::new(format!(
                "the step was writing {}, and now names {}",
                was.display(),
                now.display()
            ))
        );
        let recorded = self.step.files_of(self.part).into_iter().filter_map(|file| match file {
            StepFile::Written(file) => Some(file),
            _ => None,
        });
        self.files = recorded.take(index as usize).chain([last]).collect();
        // The last may move to a draft of its own.
        self.recorded = index as usize + usize::from(is_sealed);
        for file in &self.files {
            self.take_name(&file.path)?;
            // `publish` makes sure of those that have their names.
            if !is_sealed || self.drafts.is_pending(file)? {
                self.replacer.check(file)?;
            }
        }
        Ok(())
    }

    pub(super) fn last(&self) -> &FileWritten {
        &self.files[self.files.len() - 1]
    }

    /// How many files it has begun, which only for a keyed set may be none.
    pub(super) fn count(&self) -> usize {
        self.files.len()
    }

    /// Its number among the pipeline's parts.
    pub(super) fn part(&self) -> u32 {
        self.part
    }

    fn take_name(&self, path: &Path) -> Result<()> {
        ensure!(
            self.claimed.lock().insert(path.into()),
            "two of the step's outputs would both be {}; change the key in the input, or give one of \
             them another name or folder",
            path.display()
        );
        Ok(())
    }

    /// Closes the last file, if there is one, and begins the next, which may be that of a spelt `key`.
    pub(super) fn begin_file(&mut self, key: Option<&str>) -> Result<()> {
        let index = self.files.len() as u32;
        let path = key.map_or_else(|| self.names.destination(index), |key| self.names.member(key));
        self.take_name(&path)?;
        let file = FileWritten {
            replaces: self.replacer.claim(&path, &self.names)?,
            temporary: self.names.temporary(index),
            lock: Some(FileName(self.names.lock())),
            path,
            ..FileWritten::default()
        };
        self.replacer.check(&file)?;
        self.recorded = self.recorded.min(self.files.len().saturating_sub(1));
        self.files.push(file);
        self.drafts.begin(&mut self.files)
    }

    /// Puts `new` in the place of `old`, which is as long, in the last file, which is local.
    pub(super) fn overwrite(&mut self, offset: u64, old: &[u8], new: &[u8]) -> Result<()> {
        let last = self.files.last_mut().context("there is no file")?;
        let overwritten = self.step.settings().disk.overwrite(&last.temporary, offset, new);
        overwritten.with_context(|| cannot_write(&last.path))?;
        // A CRC is linear, so the rest need not be read again.
        let mut change = Hasher::new_with_initial(crc32fast::hash(old) ^ crc32fast::hash(new));
        change.combine(&Hasher::new_with_initial_len(0, last.len - offset - new.len() as u64));
        last.checksum ^= change.finalize();
        Ok(())
    }
}

impl Drop for OutputFile {
    fn drop(&mut self) {
        for file in self.files.iter().filter(|_| !self.step.is_recorded()) {
            let _ = discard(&*self.step.settings().disk, file);
        }
    }
}

impl fmt::Debug for OutputFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OutputFile").field(&self.names.destination(0)).finish()
    }
}

fn is_published(
    disk: &dyn Disk,
    FileWritten { path, len, checksum, .. }: &FileWritten,
) -> Result<bool> {
    let check = || {
        let has_len = disk.stamp(path)?.is_some_and(|stamp| stamp.len == *len);
        anyhow::Ok(has_len && starts_with(disk, path, *len, *checksum)?)
    };
    check().with_context(|| format!("cannot read {}", path.display()))
}

fn lock(step: &StepRun, name: &Path) -> Result<Lock> {
    // A paused process would keep a file's lock, and keep its successor out. A URL has none.
    let lock = match step.shared_store().or(step.outermost().store().filter(|_| is_url(name))) {
        Some(store) => lock_in(store, name)?,
        None => step.settings().disk.try_lock(name)?,
    };
    lock.context("another step or process is writing it")
}

/// An owner that has just been shut out keeps the lock until it finds that out.
fn lock_in(store: &Repository, name: &Path) -> Result<Option<Lock>> {
    const PAUSE: Duration = Duration::from_millis(200);
    for _ in 0..100 {
        if let Some(lock) = store.take_place(fingerprint(name.as_os_str().as_encoded_bytes()), 1)? {
            return Ok(Some(lock));
        }
        Ambient::current().sleep(PAUSE)?;
    }
    Ok(None)
}
