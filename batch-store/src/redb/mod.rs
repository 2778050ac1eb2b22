//! The default store: one redb file that many processes share.

mod file;
mod patient;
mod verified;

use std::cell::Cell;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;
use std::{fmt, io};

use parking_lot::RwLock;
use redb::{
    CompactionError, CompactionMode, Database, ReadOnlyDatabase, ReadOnlyTable, ReadableDatabase,
    ReadableTable, StorageBackend, TableDefinition, WriteTransaction,
};

use self::file::StoreFile;
use crate::memory::ProcessLocks;
use crate::{Change, Error, Guard, Lock, Order, Result, Store};

const RECORDS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("records");

/// What a process means to do with a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Only look. This disturbs running jobs least.
    Read,
    /// Run or change jobs.
    Write,
}

/// A store in a redb database.
pub struct RedbStore {
    home: Home,
    /// Empty after a failure: redb must be reopened then.
    database: RwLock<Option<Handle>>,
}

enum Home {
    File(StoreFile),
    Backend(ProcessLocks),
}

enum Handle {
    Reader(ReadOnlyDatabase),
    Writer(Database),
}

impl RedbStore {
    /// How long [`RedbStore::open`] and later calls wait for another process's commit.
    pub const PATIENCE: Duration = Duration::from_secs(30);

    /// Opens the file at `path`, creating it and its folder if need be. Each page is verified when
    /// it is read.
    pub fn open(path: &Path, access: Access) -> Result<Self> {
        Self::open_with_patience(path, access, Self::PATIENCE)
    }

    /// As [`RedbStore::open`], with another limit on waiting for other processes.
    pub fn open_with_patience(path: &Path, access: Access, patience: Duration) -> Result<Self> {
        let file = StoreFile::new(path, patience);
        let created = file.create_if_missing(create_table);
        let store = Self { home: Home::File(file), database: RwLock::default() };
        created.map_err(|error| store.explain(error))?;
        store.with(access, |_| Ok(()))?;
        Ok(store)
    }

    /// A store for this process alone on any redb back end, such as a simulated disk.
    pub fn with_backend(backend: impl StorageBackend) -> Result<Self> {
        let store =
            Self { home: Home::Backend(ProcessLocks::default()), database: RwLock::default() };
        let open = || {
            let mut builder = Database::builder();
            let database =
                builder.set_check_integrity_on_open(true).create_with_backend(backend)?;
            create_table(&database).map(|()| database)
        };
        *store.database.write() =
            Some(Handle::Writer(open().map_err(|error| store.explain(error))?));
        Ok(store)
    }

    /// Acts a second time, on a file that has been verified as a whole, if a page was in doubt.
    fn with<T>(
        &self,
        access: Access,
        act: impl Fn(&Handle) -> Result<T, redb::Error>,
    ) -> Result<T> {
        let is_in_doubt = || matches!(&self.home, Home::File(file) if file.is_in_doubt());
        let was_in_doubt = is_in_doubt();
        match self.attempt(access, &act) {
            Err(_) if !was_in_doubt && is_in_doubt() => self.attempt(access, &act),
            result => result,
        }
    }

    fn attempt<T>(
        &self,
        access: Access,
        act: impl FnOnce(&Handle) -> Result<T, redb::Error>,
    ) -> Result<T> {
        let serves =
            |handle: &Handle| access == Access::Read || matches!(handle, Handle::Writer(_));
        let result = loop {
            if let Some(handle) = self.database.read().as_ref().filter(|handle| serves(handle)) {
                break act(handle);
            }
            let mut database = self.database.write();
            if !database.as_ref().is_some_and(serves) {
                *database = None;
                *database = Some(self.connect(access).map_err(|error| self.explain(error))?);
            }
        };
        result.map_err(|error| {
            *self.database.write() = None;
            self.explain(error)
        })
    }

    fn connect(&self, access: Access) -> Result<Handle, redb::Error> {
        let Home::File(file) = &self.home else { return Err(redb::Error::PreviousIo) };
        if access == Access::Read {
            match file.open_read_only() {
                Ok(database) => return Ok(Handle::Reader(database)),
                Err(error) if patient::gave_up(&error).is_some() => return Err(error),
                // Only a writer can recover the file after a kill.
                Err(_) => {}
            }
        }
        file.open().map(Handle::Writer)
    }

    fn read<T>(
        &self,
        act: impl Fn(ReadOnlyTable<&[u8], &[u8]>) -> Result<T, redb::Error>,
    ) -> Result<T> {
        self.with(Access::Read, |handle| {
            let transaction = match handle {
                Handle::Reader(database) => database.begin_read()?,
                Handle::Writer(database) => database.begin_read()?,
            };
            act(transaction.open_table(RECORDS)?)
        })
    }

    fn explain(&self, error: redb::Error) -> Error {
        let store = self.location();
        if let Some(waited) = patient::gave_up(&error) {
            return Error::Busy { store, waited };
        }
        match error {
            redb::Error::Corrupted(cause) => Error::Damaged { store, cause },
            redb::Error::TableDoesNotExist(_) => {
                Error::Damaged { store, cause: "it is another program's database".into() }
            }
            redb::Error::Io(cause) => match cause.kind() {
                io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof => {
                    Error::Damaged { store, cause: cause.to_string() }
                }
                _ => Error::Io { store, cause: cause.to_string() },
            },
            other => Error::Io { store, cause: other.to_string() },
        }
    }
}

fn create_table(database: &Database) -> Result<(), redb::Error> {
    let transaction = database.begin_write()?;
    transaction.open_table(RECORDS)?;
    Ok(transaction.commit()?)
}

/// The transaction, ready to commit, unless a guard does not hold.
fn prepare(
    database: &Database,
    guards: &[Guard],
    changes: &[Change],
) -> Result<Option<WriteTransaction>, redb::Error> {
    let transaction = database.begin_write()?;
    let mut table = transaction.open_table(RECORDS)?;
    for guard in guards {
        let found = table.get(guard.key.as_bytes())?;
        if found.as_ref().map(|found| found.value()) != guard.value.as_deref() {
            return Ok(None);
        }
    }
    for change in changes {
        match change {
            Change::Put(key, value) => drop(table.insert(key.as_bytes(), value.as_slice())?),
            Change::Delete(key) => drop(table.remove(key.as_bytes())?),
            Change::DeleteRange(keys) => {
                table.retain_in(keys.start.as_bytes()..keys.end.as_bytes(), |_, _| false)?;
            }
            Change::Reply(_) => {}
        }
    }
    drop(table);
    Ok(Some(transaction))
}

impl Store for RedbStore {
    fn folder(&self) -> Option<&Path> {
        if let Home::File(file) = &self.home { file.path().parent() } else { None }
    }

    fn location(&self) -> String {
        match &self.home {
            Home::File(file) => file.path().display().to_string(),
            Home::Backend(_) => "on a custom back end".into(),
        }
    }

    fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        self.read(|table| Ok(table.get(key.as_bytes())?.map(|found| found.value().to_vec())))
    }

    fn get_many(&self, keys: &[String]) -> Result<Vec<Option<Vec<u8>>>> {
        self.read(|table| {
            let get = |key: &String| Ok(table.get(key.as_bytes())?.map(|it| it.value().to_vec()));
            keys.iter().map(get).collect()
        })
    }

    fn scan(
        &self,
        keys: Range<&str>,
        order: Order,
        limit: usize,
    ) -> Result<Vec<(String, Vec<u8>)>> {
        self.read(|table| {
            let entries = table.range(keys.start.as_bytes()..keys.end.as_bytes())?.map(|entry| {
                let (key, value) = entry?;
                Ok((String::from_utf8_lossy(key.value()).into_owned(), value.value().to_vec()))
            });
            order.take(entries, limit)
        })
    }

    fn commit(&self, guards: &[Guard], changes: &[Change]) -> Result<bool> {
        let may_be_saved = Cell::new(false);
        self.with(Access::Write, |handle| match handle {
            _ if may_be_saved.get() => Err(redb::Error::PreviousIo),
            Handle::Writer(database) => {
                let Some(transaction) = prepare(database, guards, changes)? else {
                    return Ok(false);
                };
                may_be_saved.set(true);
                Ok(transaction.commit().map(|()| true)?)
            }
            Handle::Reader(_) => unreachable!("write access yields a writer"),
        })
    }

    fn try_lock(&self, id: u64) -> Result<Option<Lock>> {
        match &self.home {
            Home::File(file) => file.try_lock(id).map_err(|error| self.explain(error)),
            Home::Backend(locks) => Ok(locks.try_lock(id)),
        }
    }

    fn is_locked(&self, id: u64) -> Result<bool> {
        match &self.home {
            Home::File(file) => file.is_locked(id).map_err(|error| self.explain(error)),
            Home::Backend(locks) => Ok(locks.is_locked(id)),
        }
    }

    fn compact(&self) -> Result<()> {
        self.with(Access::Write, |_| Ok(()))?;
        let mut handle = self.database.write();
        let Some(Handle::Writer(database)) = handle.as_mut() else { return Ok(()) };
        match database.compact(CompactionMode::Balanced) {
            // Beside other processes the freed pages are still reused, only not given back.
            Ok(_) | Err(CompactionError::TransactionInProgress) => Ok(()),
            Err(error) => {
                *handle = None;
                Err(self.explain(error.into()))
            }
        }
    }
}

impl fmt::Debug for RedbStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RedbStore").field(&self.location()).finish()
    }
}
