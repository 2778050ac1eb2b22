//! URLs as a part of the file system, so that what a run knows of files holds for them too.

use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use batch_store::{FileStamp, FileWritten, Lock};
use parking_lot::Mutex;

use super::Refusal;
use super::failure::connection::reconnecting;
use crate::disk::{Disk, DiskFile, fits};
use crate::location::{Stat, Storage, is_url, storage_of};
use crate::value::fingerprint;

/// Local paths go to the disk inside. URLs are read through this, but written as uploads.
pub(crate) struct WithUrls(pub Arc<dyn Disk>);

/// Asks the storage of `path`, which is a URL.
fn ask<T>(
    path: &Path,
    mut question: impl FnMut(&Arc<dyn Storage>, &str) -> Result<T>,
) -> io::Result<T> {
    let (storage, url) = storage_of(path).map_err(io::Error::other)?.ok_or(ErrorKind::NotFound)?;
    reconnecting(|| question(&storage, url)).map_err(|error| {
        // An `io::Error` shows only the causes of what it holds.
        io::Error::other(if error.is::<Refusal>() { error.context("it is refused") } else { error })
    })
}

fn stamp(Stat { len, version, modified }: &Stat) -> FileStamp {
    let modified = (*modified).into();
    FileStamp { len: *len, inode: fingerprint(version), modified, changed: modified }
}

/// Removes what there is of an output that will never be published.
pub(crate) fn discard(disk: &dyn Disk, file: &FileWritten) -> io::Result<()> {
    match &file.upload {
        Some(state) => ask(&file.path, |storage, url| storage.abort(url, &state.0)),
        None if is_url(&file.path) => Ok(()),
        None => disk.remove(&file.temporary),
    }
}

impl Disk for WithUrls {
    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        if !is_url(path) {
            return self.0.open(path);
        }
        let stat = ask(path, |storage, url| storage.stat(url))?.ok_or(ErrorKind::NotFound)?;
        Ok(Box::new(Download { url: path.into(), stat, at: Mutex::default() }))
    }

    fn reopen(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        self.0.reopen(path)
    }

    fn create(&self, path: &Path, like: &Path) -> io::Result<Box<dyn DiskFile>> {
        self.0.create(path, like)
    }

    fn create_private(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        self.0.create_private(path)
    }

    fn overwrite(&self, path: &Path, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.overwrite(path, offset, bytes)
    }

    fn stamp(&self, path: &Path) -> io::Result<Option<FileStamp>> {
        if !is_url(path) {
            return self.0.stamp(path);
        }
        Ok(ask(path, |storage, url| storage.stat(url))?.as_ref().map(stamp))
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        if is_url(path) { Ok(path.into()) } else { self.0.resolve(path) }
    }

    fn glob(&self, pattern: &Path) -> io::Result<Vec<PathBuf>> {
        if !is_url(pattern) {
            return self.0.glob(pattern);
        }
        let urls = ask(pattern, |storage, url| {
            let literal = url.find(['*', '?', '[']).unwrap_or(url.len());
            let (folder, rest) = url.split_at(url[..literal].rfind('/').map_or(0, |at| at + 1));
            storage.list(folder, rest.contains('/'))
        })?;
        let mut found = Vec::from_iter(urls.into_iter().map(PathBuf::from));
        found.retain(|url| fits(pattern, url));
        found.sort();
        Ok(found)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.0.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        if is_url(path) {
            ask(path, |storage, url| storage.remove(url))
        } else {
            self.0.remove(path)
        }
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        if is_url(folder) { Ok(()) } else { self.0.sync_folder(folder) }
    }

    fn try_lock(&self, path: &Path) -> io::Result<Option<Lock>> {
        if is_url(path) { Ok(Some(Lock::new(()))) } else { self.0.try_lock(path) }
    }
}

/// One version of a file, whose reading goes on where it was after a lost connection.
struct Download {
    url: PathBuf,
    stat: Stat,
    at: Mutex<(u64, Option<Box<dyn Read + Send>>)>,
}

impl DiskFile for Download {
    fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let (offset, open) = &mut *self.at.lock();
        if *offset >= self.stat.len || buffer.is_empty() {
            return Ok(0);
        }
        let len = ask(&self.url, |storage, url| {
            let reopen = || storage.read(url, &self.stat.version, *offset);
            let mut stream = open.take().map_or_else(reopen, Ok)?;
            match stream.read(buffer)? {
                0 => Err(super::ConnectionFault::error("the download has ended early")),
                len => {
                    *open = Some(stream);
                    Ok(len)
                }
            }
        })?;
        *offset += len as u64;
        Ok(len)
    }

    fn seek(&self, offset: u64) -> io::Result<()> {
        let at = &mut *self.at.lock();
        if at.0 != offset {
            *at = (offset, None);
        }
        Ok(())
    }

    fn append(&self, _: &[u8]) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    fn truncate(&self, _: u64) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn stamp(&self) -> io::Result<Option<FileStamp>> {
        Ok(Some(stamp(&self.stat)))
    }
}
