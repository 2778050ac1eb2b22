//! Records in the order of their keys, in memory or in a file.
//!
//! A file is pages, each followed by its CRC-32. It is open only while a page is read, so any number
//! of runs can be merged.

use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, bail};
use batch_store::FileName;
use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::space::{Kept, Space};
use crate::disk::{DiskFile, extend_checksum};
use crate::engine::Refusal;
use crate::work::Interrupted;

pub const PAGE: usize = 64 << 10;
const CHECKSUM: usize = 4;
const WRITE_BYTES: usize = 4 * PAGE;

/// Gives the writer all of a run's records.
pub type Recipe = Box<dyn FnOnce(&mut RunWriter) -> Result<()> + Send>;

#[derive(Serialize, Deserialize)]
pub struct Run {
    /// Where it is, or will be if it needs a file.
    path: FileName,
    pub(super) len: u64,
    /// The length of its longest record.
    pub(super) widest: usize,
    #[serde(skip)]
    space: OnceLock<Arc<Space>>,
    #[serde(skip)]
    state: Mutex<State>,
    /// Whether a checkpoint in the store may name it, so that its file must outlast the process.
    #[serde(skip)]
    is_pinned: AtomicBool,
}

#[derive(Default)]
struct State {
    recipe: Option<Recipe>,
    memory: Option<Arc<Kept>>,
    file: OnDisk,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum OnDisk {
    #[default]
    Nothing,
    Part,
    Whole,
    Durable,
}

impl Run {
    pub(super) fn new(
        space: &Arc<Space>,
        (len, widest): (u64, usize),
        recipe: Recipe,
    ) -> Arc<Self> {
        let state = Mutex::new(State { recipe: Some(recipe), ..State::default() });
        let (path, space) = (FileName(space.new_path()), space.clone().into());
        Arc::new(Self { path, len, widest, space, state, is_pinned: false.into() })
    }

    /// For one that has come from the store.
    pub(super) fn recall(&self, space: &Arc<Space>) {
        self.space.get_or_init(|| space.clone());
        self.state.lock().file = OnDisk::Durable;
        self.pin(true);
    }

    pub(super) fn path(&self) -> &Path {
        &self.path.0
    }

    pub fn pin(&self, is_pinned: bool) {
        self.is_pinned.store(is_pinned, SeqCst);
    }

    fn space(&self) -> Result<&Arc<Space>> {
        self.space.get().context("the spill has not been recalled")
    }

    pub(super) fn is_made(&self) -> bool {
        self.state.try_lock().is_some_and(|state| state.recipe.is_none())
    }

    /// Follows its recipe, or waits for whoever has begun to.
    pub(super) fn make(&self) -> Result<()> {
        let state = &mut *self.state.lock();
        match state.recipe.take() {
            Some(recipe) => match self.space()?.keep(self.len as usize) {
                Some(kept) => {
                    let mut writer = RunWriter::Memory(kept);
                    recipe(&mut writer)?;
                    state.memory = writer.finish()?.map(Arc::new);
                    Ok(())
                }
                None => self.write(&mut state.file, recipe),
            },
            None if state.memory.is_some() || state.file >= OnDisk::Whole => Ok(()),
            // Whoever met the failure reports it.
            None => Err(Interrupted.into()),
        }
    }

    fn write(
        &self,
        on_disk: &mut OnDisk,
        fill: impl FnOnce(&mut RunWriter) -> Result<()>,
    ) -> Result<()> {
        let space = self.space()?;
        space.declare()?;
        *on_disk = OnDisk::Part;
        let file =
            space.disk().create_private(self.path()).with_context(|| cannot_write(self.path()))?;
        let pages = Vec::with_capacity(WRITE_BYTES + PAGE);
        let mut writer = RunWriter::File(Pages { run: self, file, pages, number: 0, room: PAGE });
        fill(&mut writer).and_then(|()| writer.finish())?;
        *on_disk = OnDisk::Whole;
        Ok(())
    }

    /// Makes all of `runs` durable, and keeps their files from then on.
    pub fn save_all<'a>(runs: impl Iterator<Item = &'a Arc<Self>>) -> Result<()> {
        let mut newest = None;
        for run in runs {
            newest = run.save()?.then_some(run).or(newest);
            run.pin(true);
        }
        let Some((run, folder)) = newest.and_then(|run| Some((run, run.path().parent()?))) else {
            return Ok(());
        };
        run.space()?.disk().sync_folder(folder).with_context(|| cannot_write(run.path()))
    }

    /// Returns whether there was anything to do.
    fn save(&self) -> Result<bool> {
        self.make()?;
        let mut state = self.state.lock();
        match (state.file, state.memory.clone()) {
            (OnDisk::Durable, _) => return Ok(false),
            (OnDisk::Nothing, Some(kept)) => {
                self.write(&mut state.file, |to| to.push(&kept.bytes))?;
            }
            _ => {}
        }
        drop(state);
        let synced = self.space()?.disk().reopen(self.path()).and_then(|file| file.sync());
        synced.with_context(|| cannot_write(self.path()))?;
        self.state.lock().file = OnDisk::Durable;
        Ok(true)
    }

    /// All of it, if it is in memory.
    pub(super) fn memory(&self) -> Result<Option<Arc<Kept>>> {
        self.make().map(|()| self.state.lock().memory.clone())
    }

    /// Appends the page with this number to `out`.
    pub(super) fn read_page(&self, number: u64, out: &mut Vec<u8>) -> Result<()> {
        let (disk, start) = (self.space()?.disk(), out.len());
        let len = self.len.saturating_sub(number * PAGE as u64).min(PAGE as u64) as usize;
        out.reserve_exact(len + CHECKSUM);
        out.resize(start + len + CHECKSUM, 0);
        let read = disk.open(self.path()).and_then(|mut file| {
            file.seek(number * (PAGE + CHECKSUM) as u64)?;
            file.read_exact(&mut out[start..])
        });
        let (page, checksum) = out[start..].split_at(len);
        let name = self.path().display();
        match read.as_ref().map_err(io::Error::kind) {
            Ok(()) if checksum == self.checksum(number, page) => out.truncate(start + len),
            Ok(()) | Err(ErrorKind::NotFound | ErrorKind::UnexpectedEof) => {
                bail!(Refusal::new(format!("the spill file {name} is missing or has changed")))
            }
            Err(_) => read.with_context(|| format!("cannot read the spill file {name}"))?,
        }
        Ok(())
    }

    /// It holds only for this page of this file.
    fn checksum(&self, number: u64, page: &[u8]) -> [u8; CHECKSUM] {
        let name = crc32fast::hash(self.path().as_os_str().as_encoded_bytes());
        extend_checksum(name.wrapping_add(number as u32), page).to_le_bytes()
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if let Some(space) = self.space.get()
            && self.state.lock().file > OnDisk::Nothing
            && !self.is_pinned.load(SeqCst)
        {
            // The end of the step tries again.
            let _ = space.disk().remove(self.path());
        }
    }
}

fn cannot_write(path: &Path) -> String {
    let folder = path.parent().unwrap_or(path).display();
    format!("cannot spill to {folder} (`--spill-folder` names another folder)")
}

/// Some runs, in the order of their input.
#[derive(Clone, Default)]
pub struct Runs(pub(super) Vec<Arc<Run>>);

impl Runs {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn bytes(&self) -> u64 {
        self.0.iter().map(|run| run.len).sum()
    }
}

impl Serialize for Runs {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(self.0.iter().map(|run| &**run))
    }
}

impl<'de> Deserialize<'de> for Runs {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Vec::<Run>::deserialize(from).map(|runs| Self(runs.into_iter().map(Arc::new).collect()))
    }
}

pub enum RunWriter<'a> {
    Memory(Kept),
    File(Pages<'a>),
}

pub struct Pages<'a> {
    run: &'a Run,
    file: Box<dyn DiskFile>,
    /// Those that have not been written. The last has this number, and this much room.
    pages: Vec<u8>,
    number: u64,
    room: usize,
}

impl RunWriter<'_> {
    #[inline(always)]
    pub fn push(&mut self, bytes: &[u8]) -> Result<()> {
        match self {
            Self::Memory(kept) => kept.bytes.extend_from_slice(bytes),
            Self::File(file) if bytes.len() < file.room => file.add(bytes),
            Self::File(file) => return file.add_across_pages(bytes),
        }
        Ok(())
    }

    fn finish(self) -> Result<Option<Kept>> {
        match self {
            Self::Memory(kept) => Ok(Some(kept)),
            Self::File(mut file) => {
                file.end_page();
                file.flush().map(|()| None)
            }
        }
    }
}

impl Pages<'_> {
    #[inline(always)]
    fn add(&mut self, bytes: &[u8]) {
        self.pages.extend_from_slice(bytes);
        self.room -= bytes.len();
    }

    fn add_across_pages(&mut self, mut bytes: &[u8]) -> Result<()> {
        while let Some(part) = bytes.split_off(..self.room) {
            self.add(part);
            self.end_page();
            if self.pages.len() >= WRITE_BYTES {
                self.flush()?;
            }
        }
        self.add(bytes);
        Ok(())
    }

    fn end_page(&mut self) {
        let page = &self.pages[self.pages.len() - (PAGE - self.room)..];
        self.pages.extend(self.run.checksum(self.number, page));
        (self.number, self.room) = (self.number + 1, PAGE);
    }

    fn flush(&mut self) -> Result<()> {
        self.file.append(&self.pages).with_context(|| cannot_write(self.run.path()))?;
        self.pages.clear();
        Ok(())
    }
}
