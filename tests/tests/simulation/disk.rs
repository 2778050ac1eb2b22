//! A disk that forgets what was not synced, and fails when told to.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use batch_core::testing::{Disk, DiskFile, FileStamp, Lock};
use fastrand::Rng;
use parking_lot::Mutex;
use redb::{BackendError, StorageBackend};

/// The store's file, which is always there.
const STORE: usize = 0;
const SECTOR: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The process dies, and what was not synced may be lost in any part.
    PowerCut,
    /// The process dies.
    Kill,
    /// One operation fails, perhaps half done.
    Error,
    /// One operation is done, and reported as failed.
    FalseError,
}

/// An operation that the disk ignores, as if the engine had left it out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Omission {
    OutputSync,
    FolderSync,
    Truncation,
}

#[derive(Clone)]
enum Change {
    Write(usize, Vec<u8>),
    Resize(usize),
}

impl Change {
    fn apply(&self, content: &mut Vec<u8>) {
        let len = match self {
            Self::Write(at, bytes) => content.len().max(at + bytes.len()),
            Self::Resize(len) => *len,
        };
        content.truncate(len);
        content.extend_from_slice(&vec![0; len - content.len()]);
        if let Self::Write(at, bytes) = self {
            content[*at..][..bytes.len()].copy_from_slice(bytes);
        }
    }
}

#[derive(Default)]
struct Inode {
    visible: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Change>,
    version: u64,
}

/// An atomic change to the folder: each name gets an inode, or goes.
type Relink = Vec<(PathBuf, Option<usize>)>;
type Names = BTreeMap<PathBuf, usize>;

fn relink(names: &mut Names, change: &Relink) {
    for (name, inode) in change {
        match inode {
            Some(inode) => names.insert(name.clone(), *inode),
            None => names.remove(name),
        };
    }
}

struct State {
    rng: Rng,
    omission: Option<Omission>,
    inodes: Vec<Inode>,
    names: Names,
    durable_names: Names,
    unsynced_names: Vec<Relink>,
    locks: HashSet<PathBuf>,
    /// The next fault, and the operations left before it.
    planned: Option<(u32, Fault)>,
    dead: Option<Fault>,
    faults: u64,
}

/// How much of an operation happens.
#[derive(PartialEq)]
enum Extent {
    Whole,
    Part,
}

impl State {
    /// Runs one operation that changes the disk, or as much of it as the planned fault allows.
    fn operate(&mut self, operation: impl FnOnce(&mut Self, Extent)) -> io::Result<()> {
        if self.dead.is_some() {
            return Err(io::Error::other("the process is dead"));
        }
        let Some((_, fault)) = self
            .planned
            .take_if(|(left, _)| left.checked_sub(1).map(|fewer| *left = fewer).is_none())
        else {
            operation(self, Extent::Whole);
            return Ok(());
        };
        self.faults += 1;
        let whole = fault == Fault::FalseError || (fault != Fault::Error && self.rng.bool());
        operation(self, if whole { Extent::Whole } else { Extent::Part });
        self.dead = matches!(fault, Fault::PowerCut | Fault::Kill).then_some(fault);
        Err(io::Error::other(format!("simulated {fault:?}")))
    }

    fn change(&mut self, inode: usize, mut change: Change) -> io::Result<()> {
        self.operate(|state, extent| {
            match (&mut change, extent) {
                (_, Extent::Whole) => {}
                (Change::Write(_, bytes), _) if inode == STORE => {
                    bytes.truncate(state.rng.usize(..=bytes.len()) / SECTOR * SECTOR);
                }
                (Change::Write(_, bytes), _) => bytes.truncate(state.rng.usize(..=bytes.len())),
                (Change::Resize(_), _) => return,
            }
            let inode = &mut state.inodes[inode];
            change.apply(&mut inode.visible);
            inode.unsynced.push(change);
            inode.version += 1;
        })
    }

    fn sync(&mut self, inode: usize) -> io::Result<()> {
        self.operate(|state, extent| {
            let ignored = inode != STORE && state.omission == Some(Omission::OutputSync);
            let Inode { durable, unsynced, .. } = &mut state.inodes[inode];
            match extent {
                Extent::Whole if !ignored => {
                    unsynced.drain(..).for_each(|change| change.apply(durable));
                }
                // Linux drops the pages of a failed sync, and lets the next one succeed.
                Extent::Part if inode != STORE => {
                    unsynced.retain(|change| matches!(change, Change::Resize(_)));
                }
                _ => {}
            }
        })
    }

    fn relink(&mut self, change: Relink) -> io::Result<()> {
        self.operate(|state, extent| {
            if extent == Extent::Whole {
                relink(&mut state.names, &change);
                state.unsynced_names.push(change);
            }
        })
    }

    fn lose_power(&mut self) {
        let survival = [0.0, 0.5, 0.9][self.rng.usize(..3)];
        for (number, inode) in self.inodes.iter_mut().enumerate() {
            for change in inode.unsynced.drain(..) {
                let pieces = match change {
                    Change::Write(at, bytes) => {
                        let size = if number == STORE { SECTOR * 4 } else { 16 };
                        (at..)
                            .step_by(size)
                            .zip(bytes.chunks(size))
                            .map(|(at, piece)| Change::Write(at, piece.into()))
                            .collect()
                    }
                    resize => vec![resize],
                };
                pieces
                    .iter()
                    .filter(|_| self.rng.f64() < survival)
                    .for_each(|piece| piece.apply(&mut inode.durable));
            }
            inode.visible.clone_from(&inode.durable);
        }
        for change in self.unsynced_names.drain(..).filter(|_| self.rng.f64() < survival) {
            relink(&mut self.durable_names, &change);
        }
        self.names.clone_from(&self.durable_names);
    }

    fn find(&self, path: &Path) -> io::Result<usize> {
        self.names.get(path).copied().ok_or(io::ErrorKind::NotFound.into())
    }

    fn stamp(&self, inode: usize) -> FileStamp {
        let mut stamp = FileStamp {
            len: self.inodes[inode].visible.len() as u64,
            inode: inode as u64,
            ..FileStamp::default()
        };
        stamp.modified.0 = self.inodes[inode].version;
        stamp
    }
}

#[derive(Clone)]
pub struct SimulatedDisk(Arc<Mutex<State>>);

impl SimulatedDisk {
    pub fn new(seed: u64, omission: Option<Omission>) -> Self {
        let (names, durable_names, unsynced_names, locks) = Default::default();
        let (rng, inodes) = (Rng::with_seed(seed), vec![Inode::default()]);
        Self(Arc::new(Mutex::new(State {
            rng,
            omission,
            inodes,
            names,
            durable_names,
            unsynced_names,
            locks,
            planned: None,
            dead: None,
            faults: 0,
        })))
    }

    /// Puts a durable file in place, with a new stamp.
    pub fn put(&self, path: &Path, content: &[u8]) {
        let state = &mut *self.0.lock();
        for names in [&mut state.names, &mut state.durable_names] {
            names.insert(path.into(), state.inodes.len());
        }
        state.inodes.push(Inode {
            visible: content.into(),
            durable: content.into(),
            ..Inode::default()
        });
    }

    pub fn get(&self, path: &Path) -> Option<Vec<u8>> {
        let state = self.0.lock();
        state.find(path).ok().map(|inode| state.inodes[inode].visible.clone())
    }

    pub fn names(&self) -> Vec<PathBuf> {
        self.0.lock().names.keys().cloned().collect()
    }

    pub fn plan(&self, after_operations: u32, fault: Fault) {
        self.0.lock().planned = Some((after_operations, fault));
    }

    pub fn faults(&self) -> u64 {
        self.0.lock().faults
    }

    /// Gets ready for the next process. The power may also fail while none is running.
    pub fn restart(&self, cut_power: bool) {
        let mut state = self.0.lock();
        state.planned = None;
        if state.dead.take() == Some(Fault::PowerCut) || cut_power {
            state.lose_power();
        }
    }

    pub fn store_file(&self) -> File {
        self.file(STORE)
    }

    fn file(&self, inode: usize) -> File {
        File { disk: self.clone(), inode, position: Mutex::new(0) }
    }
}

impl std::fmt::Debug for SimulatedDisk {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("SimulatedDisk")
    }
}

#[derive(Debug)]
struct Held(SimulatedDisk, PathBuf);

impl Drop for Held {
    fn drop(&mut self) {
        self.0.0.lock().locks.remove(&self.1);
    }
}

impl Disk for SimulatedDisk {
    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(self.file(self.0.lock().find(path)?)))
    }

    fn reopen(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        self.open(path)
    }

    fn create(&self, path: &Path, _: &Path) -> io::Result<Box<dyn DiskFile>> {
        let mut state = self.0.lock();
        let inode = state.inodes.len();
        state.inodes.push(Inode::default());
        state.relink(vec![(path.into(), Some(inode))])?;
        Ok(Box::new(self.file(inode)))
    }

    fn overwrite(&self, path: &Path, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut state = self.0.lock();
        let inode = state.find(path)?;
        state.change(inode, Change::Write(offset as usize, bytes.into()))
    }

    fn stamp(&self, path: &Path) -> io::Result<Option<FileStamp>> {
        let state = self.0.lock();
        Ok(state.find(path).ok().map(|inode| state.stamp(inode)))
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(path.into())
    }

    fn glob(&self, pattern: &Path) -> io::Result<Vec<PathBuf>> {
        let (before, after) = pattern
            .to_str()
            .and_then(|pattern| pattern.split_once('*'))
            .ok_or(io::ErrorKind::InvalidInput)?;
        let fits = |path: &PathBuf| {
            path.to_str().is_some_and(|name| name.starts_with(before) && name.ends_with(after))
        };
        Ok(self.names().into_iter().filter(fits).collect())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.0.lock();
        let inode = state.find(from)?;
        state.relink(vec![(from.into(), None), (to.into(), Some(inode))])
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.0.lock().relink(vec![(path.into(), None)])
    }

    fn sync_folder(&self, _: &Path) -> io::Result<()> {
        self.0.lock().operate(|state, extent| {
            if extent == Extent::Whole && state.omission != Some(Omission::FolderSync) {
                state.unsynced_names.clear();
                state.durable_names.clone_from(&state.names);
            }
        })
    }

    fn try_lock(&self, path: &Path) -> io::Result<Option<Lock>> {
        let free = self.0.lock().locks.insert(path.into());
        Ok(free.then(|| Lock::new(Held(self.clone(), path.into()))))
    }
}

#[derive(Debug)]
pub struct File {
    disk: SimulatedDisk,
    inode: usize,
    position: Mutex<usize>,
}

impl DiskFile for File {
    /// Reads are short, so that records straddle them in every way.
    fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let (state, mut position) = (&mut *self.disk.0.lock(), self.position.lock());
        let rest = state.inodes[self.inode].visible.get(*position..).unwrap_or_default();
        let len = rest.len().min(buffer.len()).min(1 + *position % 97);
        buffer[..len].copy_from_slice(&rest[..len]);
        *position += len;
        Ok(len)
    }

    fn seek(&self, offset: u64) -> io::Result<()> {
        *self.position.lock() = offset as usize;
        Ok(())
    }

    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        let mut state = self.disk.0.lock();
        let end = state.inodes[self.inode].visible.len();
        state.change(self.inode, Change::Write(end, bytes.into()))
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        let mut state = self.disk.0.lock();
        if state.omission == Some(Omission::Truncation) {
            Ok(())
        } else {
            state.change(self.inode, Change::Resize(len as usize))
        }
    }

    fn sync(&self) -> io::Result<()> {
        self.disk.0.lock().sync(self.inode)
    }

    fn stamp(&self) -> io::Result<Option<FileStamp>> {
        Ok(Some(self.disk.0.lock().stamp(self.inode)))
    }
}

impl StorageBackend for File {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.disk.0.lock().stamp(self.inode).len)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let state = self.disk.0.lock();
        let bytes =
            state.inodes[self.inode].visible.get(offset as usize..offset as usize + out.len());
        out.copy_from_slice(bytes.ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))?);
        Ok(())
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        Ok(self.disk.0.lock().change(self.inode, Change::Resize(len as usize))?)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(self.sync()?)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        Ok(self.disk.0.lock().change(self.inode, Change::Write(offset as usize, data.into()))?)
    }
}
