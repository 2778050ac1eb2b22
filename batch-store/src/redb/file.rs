//! The store's file: its creation, its opening, and the locks of running instances.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::ErrorKind;
use std::ops::Bound;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use redb::backends::FileBackend;
use redb::{
    Builder, ConcurrencyMode, Database, Error, ReadOnlyDatabase, StorageBackend, StorageError,
};

use super::patient::Patient;
use super::verified::Verified;
use crate::Lock;

/// Instance locks are single bytes of the store's own file, so that they cannot be deleted or
/// reached by another name. They lie far beyond any data and below redb's locks, at 2^62.
const FIRST_LOCK_BYTE: u64 = 1 << 61;
const CACHE_BYTES: usize = 8 << 20;

pub struct StoreFile {
    path: PathBuf,
    patience: Duration,
    /// Whether a page has failed its checksum. From then on redb verifies the whole file at each
    /// opening, and so has the last word on whether it is damaged.
    doubt: Arc<AtomicBool>,
}

impl StoreFile {
    pub fn new(path: &Path, patience: Duration) -> Self {
        let path = path::absolute(path).unwrap_or_else(|_| path.into());
        Self { path, patience, doubt: Arc::default() }
    }

    pub fn is_in_doubt(&self) -> bool {
        self.doubt.load(Ordering::SeqCst)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A kill during redb's own creation leaves an unusable file, so the database is built under
    /// another name and linked into place. Of several racing processes, one wins.
    pub fn create_if_missing(
        &self,
        initialise: impl FnOnce(&Database) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let Some(folder) = self.path.parent() else { return Ok(()) };
        if self.path.try_exists()? {
            return Ok(());
        }
        let existing = folder.ancestors().position(Path::exists).unwrap_or(0);
        fs::create_dir_all(folder)?;
        let draft = folder.join(format!(".new-store-{:x}", RandomState::new().hash_one(folder)));
        let file =
            File::options().read(true).write(true).create_new(true).mode(0o600).open(&draft)?;
        let build = || -> Result<(), Error> {
            let backend = Patient::new(FileBackend::new(file.try_clone()?), self.patience).draft();
            let database = builder().create_with_backend(backend)?;
            initialise(&database)?;
            database.close()?;
            file.sync_all()?;
            match fs::hard_link(&draft, &self.path) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error.into()),
                _ => Ok(()),
            }
        };
        let built = build();
        drop(file);
        built.and(fs::remove_file(&draft).map_err(Error::from))?;
        for changed in folder.ancestors().take(existing + 1) {
            File::open(changed)?.sync_all()?;
        }
        Ok(())
    }

    pub fn open(&self) -> Result<Database, Error> {
        let file = Patient::new(self.backend(true)?, self.patience);
        Ok(match self.is_in_doubt() {
            true => builder().set_check_integrity_on_open(true).create_with_backend(file)?,
            false => builder().create_with_backend(Verified::new(file, self.doubt.clone()))?,
        })
    }

    pub fn open_read_only(&self) -> Result<ReadOnlyDatabase, Error> {
        let file = Patient::new(self.backend(false)?, self.patience);
        Ok(match self.is_in_doubt() {
            true => {
                builder().set_check_integrity_on_open(true).open_read_only_with_backend(file)?
            }
            false => {
                builder().open_read_only_with_backend(Verified::new(file, self.doubt.clone()))?
            }
        })
    }

    pub fn try_lock(&self, id: u64) -> Result<Option<Lock>, Error> {
        let (file, byte) = (self.backend(true)?, lock_byte(id));
        let taken = file.try_lock_range(byte, byte).map_err(StorageError::from)?;
        Ok(taken.then(|| Lock::new(Held(file, byte))))
    }

    pub fn is_locked(&self, id: u64) -> Result<bool, Error> {
        let byte = lock_byte(id);
        Ok(self.backend(false)?.query_lock_range(byte, byte).map_err(StorageError::from)?)
    }

    fn backend(&self, write: bool) -> Result<FileBackend, Error> {
        let file = File::options().read(true).write(write).open(&self.path)?;
        // redb would start a new database in it, and every completed run would be forgotten.
        if file.metadata()?.len() == 0 {
            return Err(Error::Corrupted("the file is empty".into()));
        }
        Ok(FileBackend::new(file))
    }
}

fn builder() -> Builder {
    let mut builder = Builder::new();
    builder.set_concurrency_mode(ConcurrencyMode::MultiWriter).set_cache_size(CACHE_BYTES);
    builder
}

fn lock_byte(id: u64) -> Bound<u64> {
    Bound::Included(FIRST_LOCK_BYTE + id % FIRST_LOCK_BYTE)
}

#[derive(Debug)]
struct Held(FileBackend, Bound<u64>);

impl Drop for Held {
    /// Closing would not be enough while a child process that is being spawned shares the file.
    fn drop(&mut self) {
        let _ = self.0.unlock_range(self.1, self.1);
    }
}
