//! Output files that nobody sees until all are whole, and that can be cut back to a checkpoint.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use batch_store::{FileName, FileWritten, Lock, Repository, StepFile};
use crc32fast::Hasher;
use parking_lot::Mutex;

use super::cannot_write;
use super::names::Names;
use super::replace::Replacer;
use crate::disk::{Disk, DiskFile, extend_checksum, starts_with};
use crate::engine::{Refusal, StepRun};
use crate::pipeline::parts::{Files, Opening, Part, Syncer};
use crate::value::fingerprint;
use crate::work::Ambient;

/// The files of one writer. Only the last is open.
pub struct Staged {
    step: Arc<StepRun>,
    names: Names,
    replacer: Replacer,
    part: u32,
    files: Vec<FileWritten>,
    /// How many have been recorded as they are now, apart from the growth of the last.
    recorded: usize,
    /// Where the others go, to be recorded with the next checkpoint.
    new_files: Arc<Mutex<Files>>,
    open: Arc<Mutex<Option<Arc<dyn DiskFile>>>>,
    /// The index from which on earlier attempts' files are to go, once ours is in the checkpoint.
    superseded: Option<u32>,
    lock: Option<Lock>,
}

impl Staged {
    /// Locks the destination, and starts the first file or takes up the one that was `saved`.
    pub fn open(
        names: Names,
        opening: &mut Opening,
        saved: Option<(u32, FileWritten)>,
    ) -> Result<Self> {
        let (step, part) = (opening.step().clone(), opening.number(Part::Destination));
        let lock = match step.shared_store() {
            // A paused process would keep a file's lock, and keep its successor out.
            Some(store) => lock_in(store, &names.lock()),
            None => step.settings().disk.try_lock(&names.lock()).map_err(Into::into),
        };
        let lock = lock
            .and_then(|lock| lock.context("another step or process is writing it"))
            .with_context(|| cannot_write(&names.destination(0)))?;
        let mut staged = Self {
            replacer: Replacer { step: step.clone(), inputs: opening.inputs.clone() },
            step,
            names,
            part,
            files: Vec::new(),
            recorded: 0,
            new_files: opening.files.clone(),
            open: Arc::default(),
            superseded: (!opening.is_sealed).then(|| saved.as_ref().map_or(0, |saved| saved.0)),
            lock: Some(lock),
        };
        let Some((index, last)) = saved else {
            staged.remove_temporaries(staged.names.attempt, 1)?;
            return staged.begin_file().map(|()| staged);
        };
        if last.path != staged.names.destination(index) {
            bail!(Refusal::new(format!(
                "the step was writing {}, and now names {}",
                last.path.display(),
                staged.names.destination(index).display()
            )));
        }
        let written = |file: StepFile| {
            if let StepFile::Written(file) = file { Some(file) } else { None }
        };
        let files: Vec<_> = opening
            .step()
            .files_of(part)
            .into_iter()
            .filter_map(written)
            .take(index as usize)
            .chain([last])
            .collect();
        for file in &files {
            // `publish` makes sure of those that have been renamed.
            if !opening.is_sealed || staged.disk().stamp(&file.temporary)?.is_some() {
                staged.verify(file)?;
            }
        }
        (staged.files, staged.recorded) = (files, index as usize + 1);
        if !opening.is_sealed {
            staged.remove_temporaries(staged.names.attempt, index + 1)?;
            if staged.position().1.temporary == staged.names.temporary(index) {
                staged.reopen()?;
            } else {
                staged.move_to_own_file()?;
            }
        }
        Ok(staged)
    }

    /// Goes on in a copy of the last file, which whoever still has that open cannot reach.
    fn move_to_own_file(&mut self) -> Result<()> {
        let Some(theirs) = self.files.pop() else { return Ok(()) };
        let temporary = self.names.temporary(self.files.len() as u32);
        self.recorded = self.files.len();
        self.files.push(FileWritten { temporary, len: 0, checksum: 0, ..theirs.clone() });
        self.reopen()?;
        if theirs.len > 0 {
            let mut source = BufReader::with_capacity(
                1 << 20,
                self.disk().open(&theirs.temporary)?.take(theirs.len),
            );
            while let bytes @ [_, ..] = source.fill_buf()? {
                let len = bytes.len();
                self.write(bytes)?;
                source.consume(len);
            }
        }
        ensure!(
            self.position().1.checksum == theirs.checksum,
            "{} has changed",
            theirs.temporary.display()
        );
        Ok(())
    }

    /// Nothing is appended or published before the first checkpoint, which names our own file.
    fn remove_superseded(&mut self) -> Result<()> {
        let Some((index, ours)) = self.superseded.take().zip(self.names.attempt) else {
            return Ok(());
        };
        (1..ours).try_for_each(|attempt| self.remove_temporaries(Some(attempt), index))
    }

    fn disk(&self) -> &dyn Disk {
        &*self.step.settings().disk
    }

    /// The last file, with its index.
    pub fn position(&self) -> (u32, &FileWritten) {
        (self.files.len() as u32 - 1, &self.files[self.files.len() - 1])
    }

    /// Syncs and closes the last file, if there is one, and begins the next.
    pub fn begin_file(&mut self) -> Result<()> {
        self.syncer()()?;
        let index = self.files.len() as u32;
        let path = self.names.destination(index);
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
        self.reopen()
    }

    fn reopen(&mut self) -> Result<()> {
        let (disk, FileWritten { path, temporary, len, .. }) = (self.disk(), self.position().1);
        let open = || {
            if *len > 0 {
                let file = disk.reopen(temporary)?;
                return file.truncate(*len).map(|()| file);
            }
            disk.remove(temporary)?;
            let file = disk.create(temporary, path)?;
            disk.sync_folder(self.names.folder()).map(|()| file)
        };
        let file = open().with_context(|| cannot_write(path))?;
        *self.open.lock() = Some(file.into());
        Ok(())
    }

    /// An earlier execution may have got further than its checkpoint.
    fn remove_temporaries(&self, attempt: Option<usize>, from: u32) -> Result<()> {
        let paths = (from..).map(|index| self.names.temporary_of(attempt, index));
        self.remove(
            paths.take_while(|path| matches!(self.disk().stamp(path), Ok(Some(_)))).collect(),
        )
    }

    /// Last first, so that a crash leaves no gap.
    fn remove(&self, series: Vec<PathBuf>) -> Result<()> {
        series.iter().rev().try_for_each(|path| {
            self.disk()
                .remove(path)
                .and_then(|()| self.disk().sync_folder(self.names.folder()))
                .with_context(|| cannot_write(path))
        })
    }

    fn verify(&self, file: &FileWritten) -> Result<()> {
        self.replacer.check(file)?;
        if file.len > 0 && !self.holds(&file.temporary, file)? {
            bail!(Refusal::new(format!(
                "{}, which holds the output so far, is missing or has changed",
                file.temporary.display()
            )));
        }
        Ok(())
    }

    /// Whether the file at `path` starts with all that was `written`.
    fn holds(&self, path: &Path, written: &FileWritten) -> Result<bool> {
        starts_with(self.disk(), path, written.len, written.checksum)
            .with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.remove_superseded().and_then(|()| self.write(bytes))
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let (file, written) =
            self.open.lock().clone().zip(self.files.last_mut()).context("the file is sealed")?;
        file.append(bytes).with_context(|| cannot_write(&written.path))?;
        (written.len, written.checksum) =
            (written.len + bytes.len() as u64, extend_checksum(written.checksum, bytes));
        Ok(())
    }

    /// Puts `new` in the place of `old`, which is as long, in the last file.
    pub fn overwrite(&mut self, offset: u64, old: &[u8], new: &[u8]) -> Result<()> {
        let FileWritten { path, temporary, len, .. } = self.position().1;
        self.disk().overwrite(temporary, offset, new).with_context(|| cannot_write(path))?;
        // A CRC is linear, so the rest need not be read again.
        let mut change = Hasher::new_with_initial(crc32fast::hash(old) ^ crc32fast::hash(new));
        change.combine(&Hasher::new_with_initial_len(0, len - offset - new.len() as u64));
        self.files.last_mut().context("there is no file")?.checksum ^= change.finalize();
        Ok(())
    }

    pub fn syncer(&self) -> Syncer {
        let (open, name) = (self.open.clone(), self.names.destination(0));
        Box::new(move || {
            let file = open.lock().clone();
            file.map_or(Ok(()), |file| file.sync()).with_context(|| cannot_write(&name))
        })
    }

    /// The last file and its index, for the checkpoint.
    pub fn checkpoint(&mut self) -> (u32, FileWritten) {
        let new = (0..).zip(&self.files).skip(self.recorded);
        self.new_files
            .lock()
            .extend(new.map(|(index, file)| ((self.part, index), StepFile::Written(file.clone()))));
        self.recorded = self.files.len();
        let (index, last) = self.position();
        (index, last.clone())
    }

    /// Marks the files as whole, so that the next checkpoint says who wrote them.
    pub fn seal(&mut self) -> Result<()> {
        let disk = &self.step.settings().disk;
        for file in &mut self.files {
            file.sealed = disk.stamp(&file.temporary).with_context(|| cannot_write(&file.path))?;
        }
        self.recorded = 0;
        Ok(())
    }

    pub fn publish(&mut self) -> Result<()> {
        self.remove_superseded()?;
        let mut unpublished = Vec::new();
        for file in &self.files {
            if self.disk().stamp(&file.temporary)?.is_some() {
                self.replacer.check(file)?;
                unpublished.push(file);
            } else if self.disk().stamp(&file.path)?.map(|stamp| stamp.len) != Some(file.len)
                || !self.holds(&file.path, file)?
            {
                bail!(Refusal::new(format!(
                    "{}, which holds the output, is missing",
                    file.temporary.display()
                )));
            }
        }
        let leftovers = self.replacer.leftovers(&self.names, self.files.len() as u32)?;
        for path in &leftovers {
            tracing::info!(
                "removing {}, which is left from an earlier, longer set",
                path.display()
            );
        }
        self.remove(leftovers)?;
        for FileWritten { path, temporary, .. } in unpublished {
            self.disk().rename(temporary, path).with_context(|| cannot_write(path))?;
        }
        self.disk()
            .sync_folder(self.names.folder())
            .with_context(|| cannot_write(self.names.folder()))?;
        // Now, because a step that resumes after the next commit would not come here to remove it.
        self.lock = None;
        Ok(())
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        for file in self.files.iter().filter(|_| !self.step.is_recorded()) {
            let _ = self.disk().remove(&file.temporary);
        }
    }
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
