//! The file system as pipelines use it. Every access crosses [`Disk`], so that a test can put a
//! simulated one in its place.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata, TryLockError};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{self, Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Instant;

use batch_store::Time;
pub use batch_store::{FileStamp, Lock};
use parking_lot::Mutex;

/// A file system. Nothing is durable until it has been synced.
pub trait Disk: Send + Sync {
    /// Opens a file for reading.
    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>>;

    /// Opens an existing file for reading and appending.
    fn reopen(&self, path: &Path) -> io::Result<Box<dyn DiskFile>>;

    /// Creates a new file for appending, with the permissions of `like` if that exists.
    fn create(&self, path: &Path, like: &Path) -> io::Result<Box<dyn DiskFile>>;

    /// Creates a new file for appending, which only this user can read.
    fn create_private(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        self.create(path, path)
    }

    /// Replaces bytes within a file. Syncing the file, however it was opened, makes that durable.
    fn overwrite(&self, path: &Path, offset: u64, bytes: &[u8]) -> io::Result<()>;

    /// The stamp of the regular file at `path`, or `None` if nothing is there.
    fn stamp(&self, path: &Path) -> io::Result<Option<FileStamp>>;

    /// The one absolute name of a file, which need not exist, with links followed.
    fn resolve(&self, path: &Path) -> io::Result<PathBuf>;

    /// The regular files that match a pattern, sorted. Wildcards pass over hidden names, the part
    /// of the path that exists is no pattern, and an extension matches in either case.
    fn glob(&self, pattern: &Path) -> io::Result<Vec<PathBuf>>;

    /// Moves a file over another in the same folder, atomically.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Removes a file, if it exists.
    fn remove(&self, path: &Path) -> io::Result<()>;

    /// Makes the names in a folder durable.
    fn sync_folder(&self, folder: &Path) -> io::Result<()>;

    /// Takes the lock named `path`, unless it is held. A lock dies with its process.
    fn try_lock(&self, path: &Path) -> io::Result<Option<Lock>>;
}

/// An open file.
pub trait DiskFile: Send + Sync {
    /// Reads on from the current position; returns 0 at the end.
    fn read(&self, buffer: &mut [u8]) -> io::Result<usize>;

    /// Sets the position for reading.
    fn seek(&self, offset: u64) -> io::Result<()>;

    /// Adds to the end of the file.
    fn append(&self, bytes: &[u8]) -> io::Result<()>;

    /// Cuts the file back to `len` bytes.
    fn truncate(&self, len: u64) -> io::Result<()>;

    /// Makes the content durable.
    fn sync(&self) -> io::Result<()>;

    /// The file's stamp, or `None` for a pipe.
    fn stamp(&self) -> io::Result<Option<FileStamp>>;
}

impl Read for Box<dyn DiskFile> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        DiskFile::read(&**self, buffer)
    }
}

/// The CRC-32 of some bytes that had `checksum`, and then `more`.
pub(crate) fn extend_checksum(checksum: u32, more: &[u8]) -> u32 {
    let mut crc = crc32fast::Hasher::new_with_initial(checksum);
    crc.update(more);
    crc.finalize()
}

/// The length and CRC-32 of the next `limit` bytes of `source`, or of all that are left.
pub(crate) fn checksum(source: &mut dyn Read, limit: u64) -> io::Result<(u64, u32)> {
    struct Crc(crc32fast::Hasher);
    impl Write for Crc {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.update(bytes);
            Ok(bytes.len())
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let mut crc = Crc(crc32fast::Hasher::new());
    let len = io::copy(&mut io::BufReader::with_capacity(1 << 17, source.take(limit)), &mut crc)?;
    Ok((len, crc.0.finalize()))
}

/// Whether the file at `path` starts with `len` bytes that have this CRC-32.
pub(crate) fn starts_with(disk: &dyn Disk, path: &Path, len: u64, crc: u32) -> io::Result<bool> {
    let found = existing(disk.open(path).and_then(|mut file| checksum(&mut file, len)))?;
    Ok(found == Some((len, crc)))
}

/// The files whose paths begin with `stem`.
pub(crate) fn files_beginning(disk: &dyn Disk, stem: &Path) -> io::Result<Vec<PathBuf>> {
    let name = glob::Pattern::escape(&stem.file_name().unwrap_or_default().to_string_lossy());
    disk.glob(&stem.with_file_name(name + "*"))
}

/// The one absolute name of a local file, which need not exist, with links followed.
pub fn resolve(path: &Path) -> io::Result<PathBuf> {
    if let Some(resolved) = existing(fs::canonicalize(path))? {
        return Ok(resolved);
    }
    let absolute = path::absolute(path)?;
    match (absolute.parent(), absolute.file_name(), fs::read_link(path)) {
        (Some(folder), _, Ok(target)) => resolve(&folder.join(target)),
        (Some(folder), Some(name), _) => Ok(fs::canonicalize(folder)?.join(name)),
        _ => Err(ErrorKind::NotFound.into()),
    }
}

/// The operating system's files.
pub(crate) struct RealDisk;

impl Disk for RealDisk {
    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(RealFile(File::open(path)?)))
    }

    fn reopen(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(RealFile(File::options().read(true).append(true).open(path)?)))
    }

    fn create(&self, path: &Path, like: &Path) -> io::Result<Box<dyn DiskFile>> {
        let like = existing(fs::metadata(like))?;
        let mode = if like.is_some() { 0o600 } else { 0o666 };
        let file = File::options().append(true).create_new(true).mode(mode).open(path)?;
        if let Some(like) = like {
            // Only root can give a file away. If the group cannot be kept, nor can its rights.
            let same_group = fchown(&file, Some(like.uid()), Some(like.gid()))
                .or_else(|_| fchown(&file, None, Some(like.gid())))
                .is_ok();
            let kept = if same_group { 0o777 } else { 0o707 };
            file.set_permissions(fs::Permissions::from_mode(like.mode() & kept | 0o600))?;
        }
        Ok(Box::new(RealFile(file)))
    }

    fn create_private(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        let file = File::options().append(true).create_new(true).mode(0o600).open(path)?;
        Ok(Box::new(RealFile(file)))
    }

    fn overwrite(&self, path: &Path, offset: u64, bytes: &[u8]) -> io::Result<()> {
        // Linux ignores the offset in a file that is open for appending.
        File::options().write(true).open(path)?.write_all_at(bytes, offset)
    }

    fn stamp(&self, path: &Path) -> io::Result<Option<FileStamp>> {
        let regular =
            |found| stamp(&found).ok_or_else(|| io::Error::other("it is not a regular file"));
        existing(fs::metadata(path))?.map(regular).transpose()
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        resolve(path)
    }

    fn glob(&self, pattern: &Path) -> io::Result<Vec<PathBuf>> {
        // With that option the `glob` crate finds no hidden name even for a dot that is spelt out.
        let is_hidden =
            pattern.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        let options = glob::MatchOptions { require_literal_leading_dot: !is_hidden, ..MATCHING };
        let matches = glob::glob_with(&spell_out(pattern)?, options).map_err(io::Error::other)?;
        let mut paths = matches.collect::<Result<Vec<_>, _>>().map_err(io::Error::other)?;
        paths.retain(|path| !path.is_dir());
        paths.sort();
        Ok(paths)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        existing(fs::remove_file(path)).map(drop)
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        /// When the last sync began, of each folder that some thread is syncing.
        static SYNCS: Mutex<BTreeMap<PathBuf, Weak<Mutex<Option<Instant>>>>> =
            Mutex::new(BTreeMap::new());
        let (asked, mut syncs) = (Instant::now(), SYNCS.lock());
        syncs.retain(|_, last| last.strong_count() > 0);
        let last = syncs.get(folder).and_then(Weak::upgrade).unwrap_or_default();
        syncs.insert(folder.into(), Arc::downgrade(&last));
        drop(syncs);
        // One sync serves all who have asked before it began.
        let (mut last, now) = (last.lock(), Instant::now());
        if last.is_none_or(|began| began <= asked) {
            File::open(folder)?.sync_all()?;
            *last = Some(now);
        }
        Ok(())
    }

    fn try_lock(&self, path: &Path) -> io::Result<Option<Lock>> {
        loop {
            let file = File::options().append(true).create(true).open(path)?;
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => return Ok(None),
                other => other?,
            }
            // The last holder may have removed the file between our open and our lock.
            if existing(fs::metadata(path))?.map(|named| named.ino())
                == Some(file.metadata()?.ino())
            {
                return Ok(Some(Lock::new(LockFile { path: path.into(), _file: file })));
            }
        }
    }
}

const MATCHING: glob::MatchOptions = glob::MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

/// Whether `pattern` would match a file at `path`.
pub(crate) fn fits(pattern: &Path, path: &Path) -> bool {
    let pattern = spell_out(pattern).ok().and_then(|spelt| glob::Pattern::new(&spelt).ok());
    pattern.is_some_and(|pattern| pattern.matches_path_with(path, MATCHING))
}

/// `pattern` as the `glob` crate must have it.
fn spell_out(pattern: &Path) -> io::Result<String> {
    let existing = pattern.ancestors().find(|start| start.exists()).unwrap_or(Path::new(""));
    let rest = pattern.strip_prefix(existing).map_err(io::Error::other)?;
    let (Some(existing), Some(rest)) = (existing.to_str(), rest.to_str()) else {
        return Err(io::Error::other("the pattern is not UTF-8"));
    };
    let literal_from = rest.rfind(['*', '?', ']', '/']).map_or(0, |at| at + 1);
    let extension_from = rest[literal_from..].find('.').map_or(rest.len(), |at| literal_from + at);
    let mut spelt = glob::Pattern::escape(existing);
    if !existing.is_empty() && !existing.ends_with('/') && !rest.is_empty() {
        spelt.push('/');
    }
    spelt += &rest[..extension_from];
    for letter in rest[extension_from..].chars() {
        match letter.is_ascii_alphabetic() {
            true => {
                spelt.extend(['[', letter.to_ascii_lowercase(), letter.to_ascii_uppercase(), ']']);
            }
            false => spelt.push(letter),
        }
    }
    Ok(spelt)
}

#[derive(Debug)]
struct LockFile {
    path: PathBuf,
    _file: File,
}

impl Drop for LockFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

struct RealFile(File);

impl DiskFile for RealFile {
    fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        (&self.0).read(buffer)
    }

    fn seek(&self, offset: u64) -> io::Result<()> {
        (&self.0).seek(SeekFrom::Start(offset)).map(drop)
    }

    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        (&self.0).write_all(bytes)
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.0.set_len(len)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync_data()
    }

    fn stamp(&self) -> io::Result<Option<FileStamp>> {
        Ok(stamp(&self.0.metadata()?))
    }
}

fn stamp(file: &Metadata) -> Option<FileStamp> {
    let time = |seconds: i64, nanos: i64| {
        Time((seconds.saturating_mul(1_000_000) + nanos / 1000).max(0) as u64)
    };
    file.is_file().then(|| FileStamp {
        len: file.len(),
        inode: file.ino(),
        modified: time(file.mtime(), file.mtime_nsec()),
        changed: time(file.ctime(), file.ctime_nsec()),
    })
}

fn existing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
