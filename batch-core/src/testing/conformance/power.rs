//! The real file system, but that a crash frees its locks and can take what was not synced.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use batch_store::{FileStamp, Lock};
use parking_lot::Mutex;

use crate::disk::{Disk, DiskFile, RealDisk};
use crate::testing::fault::Locks;

#[derive(Default)]
pub(super) struct Volatile {
    /// The files that have been opened for writing since the last crash.
    written: Mutex<Vec<Written>>,
    locks: Locks,
}

impl Volatile {
    pub fn crash(&self, cuts_power: bool) -> io::Result<()> {
        self.locks.release();
        for (file, safe) in self.written.lock().drain(..).filter_map(|file| file.0.lock().take()) {
            if cuts_power && file.stamp()?.is_some_and(|stamp| stamp.len > safe) {
                file.truncate(safe)?;
            }
        }
        Ok(())
    }

    fn watch(&self, file: Box<dyn DiskFile>) -> io::Result<Box<dyn DiskFile>> {
        let safe = file.stamp()?.map_or(0, |stamp| stamp.len);
        let file = Written(Arc::new(Mutex::new(Some((file, safe)))));
        self.written.lock().push(file.clone());
        Ok(Box::new(file))
    }
}

impl Disk for Volatile {
    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        RealDisk.open(path)
    }

    fn reopen(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        self.watch(RealDisk.reopen(path)?)
    }

    fn create(&self, path: &Path, like: &Path) -> io::Result<Box<dyn DiskFile>> {
        self.watch(RealDisk.create(path, like)?)
    }

    fn overwrite(&self, path: &Path, offset: u64, bytes: &[u8]) -> io::Result<()> {
        RealDisk.overwrite(path, offset, bytes)
    }

    fn stamp(&self, path: &Path) -> io::Result<Option<FileStamp>> {
        RealDisk.stamp(path)
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        RealDisk.resolve(path)
    }

    fn glob(&self, pattern: &Path) -> io::Result<Vec<PathBuf>> {
        RealDisk.glob(pattern)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        RealDisk.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        RealDisk.remove(path)
    }

    fn sync_folder(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn try_lock(&self, path: &Path) -> io::Result<Option<Lock>> {
        Ok(RealDisk.try_lock(path)?.map(|lock| self.locks.watch(lock)))
    }
}

/// A file with how much of it is safe, until a crash closes it.
#[derive(Clone)]
struct Written(Arc<Mutex<Option<Open>>>);

type Open = (Box<dyn DiskFile>, u64);

impl Written {
    fn with<T>(&self, act: impl FnOnce(&dyn DiskFile, &mut u64) -> io::Result<T>) -> io::Result<T> {
        let open = &mut *self.0.lock();
        let (file, safe) = open.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        act(&**file, safe)
    }
}

impl DiskFile for Written {
    fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.with(|file, _| file.read(buffer))
    }

    fn seek(&self, offset: u64) -> io::Result<()> {
        self.with(|file, _| file.seek(offset))
    }

    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        self.with(|file, _| file.append(bytes))
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.with(|file, safe| file.truncate(len).map(|()| *safe = len.min(*safe)))
    }

    fn sync(&self) -> io::Result<()> {
        self.with(|file, safe| file.stamp().map(|stamp| *safe = stamp.map_or(0, |stamp| stamp.len)))
    }

    fn stamp(&self) -> io::Result<Option<FileStamp>> {
        self.with(|file, _| file.stamp())
    }
}
