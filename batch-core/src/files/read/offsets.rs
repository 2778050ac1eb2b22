//! A file that is read at offsets, as one with an index or a directory is.

use std::fmt;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use batch_store::{FileName, FileRead, FileStamp};
use parking_lot::Mutex;

use super::input::changed_meanwhile;
use crate::disk::{Disk, DiskFile, checksum};
use crate::engine::trusted_stamp;
use crate::location::absolute;

/// A file at any [`Location`](crate::Location), for a [`ContainerFormat`](super::ContainerFormat) to read.
///
/// It has no buffer. Each clone has a position of its own, and a read fails if the file has changed.
#[derive(Clone)]
pub struct InputFile {
    shared: Arc<Shared>,
    position: u64,
}

struct Shared {
    name: PathBuf,
    stamp: FileStamp,
    file: Mutex<Box<dyn DiskFile>>,
}

impl InputFile {
    pub(super) fn open(disk: &dyn Disk, name: &Path) -> Result<Self> {
        let file = disk.open(name)?;
        let stamp = file.stamp()?.context("this format needs a file, not a pipe")?;
        Ok(Self {
            shared: Arc::new(Shared { name: name.into(), stamp, file: Mutex::new(file) }),
            position: 0,
        })
    }

    /// Reads all of it, just after opening.
    pub(super) fn evidence(&self, disk: &dyn Disk) -> Result<FileRead> {
        let Shared { name, stamp, file } = &*self.shared;
        let ((len, checksum), path) = (checksum(&mut *file.lock(), u64::MAX)?, disk.resolve(name)?);
        let link = Some(absolute(name)?).filter(|name| *name != path).map(FileName);
        Ok(FileRead {
            path,
            link,
            stamp: trusted_stamp(Some(*stamp)),
            len,
            checksum,
            partial: false,
        })
    }

    pub(super) fn check_unchanged(&self) -> Result<()> {
        let Shared { name, stamp, file } = &*self.shared;
        ensure!(stamp.is_same_file(file.lock().stamp()?), changed_meanwhile(name));
        Ok(())
    }

    /// As the user gave it.
    pub fn name(&self) -> &Path {
        &self.shared.name
    }

    /// Its length in bytes.
    pub fn size(&self) -> u64 {
        self.shared.stamp.len
    }

    /// A clone that is at `offset`.
    pub fn at(&self, offset: u64) -> Self {
        Self { shared: self.shared.clone(), position: offset }
    }
}

impl Read for InputFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = self.shared.file.lock();
        file.seek(self.position.min(self.size()))?;
        let len = Read::read(&mut *file, buffer)?;
        drop(file);
        self.position += len as u64;
        self.check_unchanged().map(|()| len).map_err(io::Error::other)
    }
}

impl Seek for InputFile {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(by) => self.size().checked_add_signed(by),
            SeekFrom::Current(by) => self.position.checked_add_signed(by),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

impl fmt::Debug for InputFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("InputFile").field(&self.name()).finish()
    }
}
