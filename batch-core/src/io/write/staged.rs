//! Output files that nobody sees until all are whole, and that can be cut back to a checkpoint.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use batch_store::{FileStamp, FileWritten, Lock, Repository, StepFile};
use parking_lot::Mutex;

use super::names::Names;
use crate::disk::{Disk, DiskFile, checksum, extend_checksum};
use crate::engine::{Refusal, StepRun};
use crate::pipeline::parts::{Files, Opening, Part, Syncer};
use crate::value::fingerprint;
use crate::work::Ambient;

/// The files of one writer. Only the last is open.
pub struct Staged {
    step: Arc<StepRun>,
    names: Names,
    part: u32,
    files: Vec<FileWritten>,
    /// How many have been recorded as they are now, apart from the growth of the last.
    recorded: usize,
    open: Arc<Mutex<Option<Arc<dyn DiskFile>>>>,
    /// The index from which on earlier attempts' files are to go, once ours is in the checkpoint.
    superseded: Option<u32>,
    _lock: Lock,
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
            step,
            names,
            part,
            files: Vec::new(),
            recorded: 0,
            open: Arc::default(),
            superseded: Some(saved.as_ref().map_or(0, |saved| saved.0)).filter(|_| !opening.sealed),
            _lock: lock,
        };
        let Some((index, last)) = saved else {
            staged.remove_temporaries_from(1)?;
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
            if !opening.sealed || staged.disk().stamp(&file.temporary)?.is_some() {
                staged.verify(file)?;
            }
        }
        (staged.files, staged.recorded) = (files, index as usize + 1);
        if !opening.sealed {
            staged.remove_temporaries_from(index + 1)?;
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
        (1..ours).try_for_each(|attempt| {
            self.remove_series(
                (index..).map(|index| self.names.temporary_of(Some(attempt), index)),
                |_| Ok(()),
            )
        })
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
            replaces: self.replaceable(&path)?,
            temporary: self.names.temporary(index),
            path,
            len: 0,
            checksum: 0,
        };
        self.check_destination(&file)?;
        self.recorded = self.recorded.min(self.files.len().saturating_sub(1));
        self.files.push(file);
        self.reopen()
    }

    /// What appeared while the run was waiting to be resumed is not ours to replace.
    fn replaceable(&self, path: &Path) -> Result<Option<FileStamp>> {
        Ok(self
            .disk()
            .stamp(path)
            .with_context(|| cannot_write(path))?
            .filter(|file| !self.step.was_paused_at(file.modified)))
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
    fn remove_temporaries_from(&self, index: u32) -> Result<()> {
        self.remove_series((index..).map(|index| self.names.temporary(index)), |_| Ok(()))
    }

    /// Removes files up to the first that is missing, last first, so that a crash leaves no gap.
    fn remove_series(
        &self,
        paths: impl Iterator<Item = std::path::PathBuf>,
        check: impl Fn(&Path) -> Result<()>,
    ) -> Result<()> {
        let present: Vec<_> =
            paths.take_while(|path| matches!(self.disk().stamp(path), Ok(Some(_)))).collect();
        present.iter().try_for_each(|path| check(path))?;
        present.iter().rev().try_for_each(|path| {
            self.disk()
                .remove(path)
                .and_then(|()| self.disk().sync_folder(self.names.folder()))
                .with_context(|| cannot_write(path))
        })
    }

    fn verify(&self, file: &FileWritten) -> Result<()> {
        self.check_destination(file)?;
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
        match self.disk().open(path).and_then(|mut file| checksum(&mut file, written.len)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            found => Ok(found.with_context(|| format!("cannot read {}", path.display()))?
                == (written.len, written.checksum)),
        }
    }

    fn check_destination(&self, FileWritten { path, replaces, .. }: &FileWritten) -> Result<()> {
        let present = self.disk().stamp(path).with_context(|| cannot_write(path))?;
        let content =
            |stamp: Option<FileStamp>| stamp.map(|stamp| (stamp.inode, stamp.len, stamp.modified));
        if present.is_some()
            && content(present) != content(*replaces)
            && !self.step.settings().force
        {
            let cause = format!(
                "{} was written after this run began, and would be lost; move it away first",
                path.display()
            );
            bail!(Refusal { redoable: false, ..Refusal::forceable(cause) });
        }
        Ok(())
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

    pub fn syncer(&self) -> Syncer {
        let (open, name) = (self.open.clone(), self.names.destination(0));
        Box::new(move || {
            let file = open.lock().clone();
            file.map_or(Ok(()), |file| file.sync()).with_context(|| cannot_write(&name))
        })
    }

    pub fn new_files(&mut self, files: &mut Files) {
        let new = (0..).zip(&self.files).skip(self.recorded);
        files
            .extend(new.map(|(index, file)| ((self.part, index), StepFile::Written(file.clone()))));
        self.recorded = self.files.len();
    }

    pub fn publish(&mut self, rolling: bool) -> Result<()> {
        self.remove_superseded()?;
        let mut unpublished = Vec::new();
        for file in &self.files {
            if self.disk().stamp(&file.temporary)?.is_some() {
                self.check_destination(file)?;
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
        if rolling {
            let leftovers = (self.files.len() as u32..).map(|index| self.names.destination(index));
            self.remove_series(leftovers, |path| {
                tracing::warn!(
                    "{} is left from an earlier, longer set, and is to be removed",
                    path.display()
                );
                self.check_destination(&FileWritten {
                    path: path.into(),
                    replaces: self.replaceable(path)?,
                    ..FileWritten::default()
                })
            })?;
        }
        for FileWritten { path, temporary, .. } in unpublished {
            self.disk().rename(temporary, path).with_context(|| cannot_write(path))?;
        }
        self.disk()
            .sync_folder(self.names.folder())
            .with_context(|| cannot_write(self.names.folder()))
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

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
