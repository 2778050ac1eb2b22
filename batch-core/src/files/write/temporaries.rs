//! Drafts as hidden files beside their destinations, which can be cut back to a checkpoint.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use anyhow::{Context, Result, ensure};
use batch_store::FileWritten;
use parking_lot::Mutex;

use super::cannot_write;
use super::drafts::{Drafts, lost};
use super::names::{Names, Series};
use crate::disk::{Disk, DiskFile, extend_checksum, starts_with};
use crate::pipeline::parts::Syncer;

pub(super) struct Temporaries {
    disk: Arc<dyn Disk>,
    names: Names,
    open: Arc<Mutex<Option<Arc<Open>>>>,
    /// Those of a keyed set that are whole, and have not been synced.
    closed: Arc<Mutex<Vec<PathBuf>>>,
    /// The index from which on earlier attempts' files are to go, once ours is in the checkpoint.
    superseded: Option<u32>,
}

struct Open {
    file: Box<dyn DiskFile>,
    /// Whether a checkpoint could rely on it. Until then a restart makes it anew.
    is_used: AtomicBool,
    is_name_durable: Mutex<bool>,
}

impl Open {
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        self.is_used.store(true, SeqCst);
        self.file.append(bytes)
    }

    fn sync(&self, disk: &dyn Disk, folder: &Path) -> io::Result<()> {
        if self.is_used.load(SeqCst) {
            self.file.sync()?;
            let is_name_durable = &mut *self.is_name_durable.lock();
            if !*is_name_durable {
                disk.sync_folder(folder)?;
                *is_name_durable = true;
            }
        }
        Ok(())
    }
}

/// Side by side, so that they share the commits of the file system's journal.
fn sync_all(disk: &dyn Disk, files: &[PathBuf], folder: &Path) -> io::Result<()> {
    const THREADS: usize = 16;
    if files.is_empty() {
        return Ok(());
    }
    thread::scope(|scope| {
        let start = |share| {
            let sync =
                move || <[PathBuf]>::iter(share).try_for_each(|path| disk.reopen(path)?.sync());
            thread::Builder::new().spawn_scoped(scope, sync)
        };
        let started = files
            .chunks(files.len().div_ceil(THREADS))
            .map(start)
            .collect::<io::Result<Vec<_>>>()?;
        started
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap_or(Err(io::ErrorKind::Other.into())))
    })?;
    disk.sync_folder(folder)
}

impl Temporaries {
    pub fn new(disk: Arc<dyn Disk>, names: Names) -> Self {
        Self { disk, names, open: Arc::default(), closed: Arc::default(), superseded: None }
    }

    /// Opens the file at its recorded length.
    fn reopen(&self, FileWritten { path, temporary, len, .. }: &FileWritten) -> Result<Arc<Open>> {
        let open = || {
            if *len > 0 {
                let file = self.disk.reopen(temporary)?;
                return file.truncate(*len).map(|()| file);
            }
            self.disk.remove(temporary)?;
            self.disk.create(temporary, path)
        };
        let file = open().with_context(|| cannot_write(path))?;
        let open = Open { file, is_used: false.into(), is_name_durable: Mutex::new(*len > 0) };
        Ok(self.open.lock().insert(open.into()).clone())
    }

    /// Goes on in a copy of `file`, which whoever still has that open cannot reach.
    fn move_to_own(&self, file: &mut FileWritten, index: u32) -> Result<()> {
        let theirs = std::mem::replace(&mut file.temporary, self.names.temporary(index));
        let ours = self.reopen(&FileWritten { len: 0, ..file.clone() })?;
        let copy = || {
            let (mut source, mut checksum) = (self.disk.open(&theirs)?.take(file.len), 0);
            let mut buffer = vec![0; 1 << 20];
            while let len @ 1.. = source.read(&mut buffer)? {
                ours.append(&buffer[..len])?;
                checksum = extend_checksum(checksum, &buffer[..len]);
            }
            io::Result::Ok(checksum)
        };
        let is_same =
            file.len == 0 || copy().with_context(|| cannot_write(&file.path))? == file.checksum;
        ensure!(is_same, "{} has changed", theirs.display());
        Ok(())
    }

    /// Nothing is appended or published before the first checkpoint, which names our own file.
    fn remove_superseded(&mut self) -> Result<()> {
        let Some((index, ours)) = self.superseded.take().zip(self.names.attempt) else {
            return Ok(());
        };
        (1..ours).try_for_each(|attempt| self.remove_from(Some(attempt), index))
    }

    /// An earlier execution may have got further than its checkpoint.
    fn remove_from(&self, attempt: Option<usize>, from: u32) -> Result<()> {
        let paths = (from..).map(|index| self.names.temporary_of(attempt, index));
        let series = paths.take_while(|path| matches!(self.disk.stamp(path), Ok(Some(_))));
        self.names.remove(&*self.disk, &Vec::from_iter(series))
    }
}

impl Drafts for Temporaries {
    fn resume(&mut self, files: &mut [FileWritten], is_sealed: bool) -> Result<()> {
        for file in files.iter().filter(|file| file.len > 0) {
            if !is_sealed || self.is_pending(file)? {
                let holds = starts_with(&*self.disk, &file.temporary, file.len, file.checksum);
                let cannot_read = || format!("cannot read {}", file.temporary.display());
                ensure!(holds.with_context(cannot_read)?, lost(file));
            }
        }
        if is_sealed {
            return Ok(());
        }
        let index = files.len().saturating_sub(1) as u32;
        self.superseded = Some(index);
        self.remove_from(self.names.attempt, index + 1)?;
        match files.last_mut() {
            Some(last) if last.temporary == self.names.temporary(index) => {
                self.reopen(last).map(drop)
            }
            Some(last) => self.move_to_own(last, index),
            None => Ok(()),
        }
    }

    fn begin(&mut self, files: &mut [FileWritten]) -> Result<()> {
        match files.iter().nth_back(1).filter(|_| self.names.series == Series::Keyed) {
            Some(whole) => self.closed.lock().push(whole.temporary.clone()),
            None => self.syncer()()?,
        }
        files.last().iter().try_for_each(|last| self.reopen(last).map(drop))
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.remove_superseded()?;
        let file = self.open.lock().clone().context("the file is sealed")?;
        Ok(file.append(bytes)?)
    }

    fn syncer(&self) -> Syncer {
        let (open, disk, names) = (self.open.clone(), self.disk.clone(), self.names.clone());
        let closed = self.closed.clone();
        Box::new(move || {
            let (file, closed) = (open.lock().clone(), std::mem::take(&mut *closed.lock()));
            let synced = sync_all(&*disk, &closed, names.folder())
                .and_then(|()| file.map_or(Ok(()), |file| file.sync(&*disk, names.folder())));
            synced.with_context(|| cannot_write(&names.destination(0)))
        })
    }

    fn seal(&mut self, files: &mut [FileWritten]) -> Result<()> {
        self.open.lock().iter().for_each(|open| open.is_used.store(true, SeqCst));
        for file in files {
            file.sealed =
                self.disk.stamp(&file.temporary).with_context(|| cannot_write(&file.path))?;
        }
        Ok(())
    }

    fn is_pending(&mut self, file: &FileWritten) -> Result<bool> {
        Ok(self.disk.stamp(&file.temporary)?.is_some())
    }

    fn publish(&mut self, file: &mut FileWritten) -> Result<()> {
        self.remove_superseded()?;
        Ok(self.disk.rename(&file.temporary, &file.path)?)
    }
}
