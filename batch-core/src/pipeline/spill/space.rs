//! Where a pipeline's runs may go, and how large they may be.
//!
//! Of the run's memory, a third is for the records that are being sorted, a quarter for sorted runs that
//! stay off the disk, and an eighth for reading each side of a join. The allocator wastes the rest.

use std::path::{self, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;

use crate::disk::Disk;
use crate::engine::StepRun;
use crate::value::random_id;

pub const EXTENSION: &str = "spill";

pub struct Space {
    pub step: Arc<StepRun>,
    is_sharer: AtomicBool,
}

impl Space {
    pub fn new(step: &Arc<StepRun>) -> Self {
        Self { step: step.clone(), is_sharer: false.into() }
    }

    pub fn disk(&self) -> &dyn Disk {
        &*self.step.settings().disk
    }

    /// This pipeline's part of the memory, among those that are sorting now.
    pub fn share(&self) -> usize {
        let sharers = &self.step.run.shared.memory.sharers;
        if !self.is_sharer.swap(true, Relaxed) {
            sharers.fetch_add(1, Relaxed);
        }
        self.step.settings().memory() / sharers.load(Relaxed).max(1)
    }

    /// Memory for a sorted run, if there is that much left.
    pub fn keep(self: &Arc<Self>, len: usize) -> Option<Kept> {
        let most = self.step.settings().memory() / 4;
        let more = |kept: usize| kept.checked_add(len).filter(|&kept| kept <= most);
        self.step.run.shared.memory.kept.try_update(Relaxed, Relaxed, more).ok()?;
        Some(Kept { bytes: Vec::with_capacity(len), len, space: self.clone() })
    }

    /// A name that no other attempt has, since one that was shut out may live on.
    pub fn new_path(&self) -> PathBuf {
        let mut path = self.stem().into_os_string();
        path.push(format!("{:016x}.{EXTENSION}", random_id() as u64));
        path.into()
    }

    /// Before a file is made.
    pub fn declare(&self) -> Result<()> {
        self.step.declare_scratch(&self.stem())
    }

    fn stem(&self) -> PathBuf {
        let name = format!(".batch-{:016x}-", (self.step.outermost().key >> 64) as u64);
        let stem = self.step.settings().spill_folder.join(name);
        path::absolute(&stem).unwrap_or(stem)
    }
}

impl Drop for Space {
    fn drop(&mut self) {
        if self.is_sharer.load(Relaxed) {
            self.step.run.shared.memory.sharers.fetch_sub(1, Relaxed);
        }
    }
}

/// Memory that counts against the limit.
pub struct Kept {
    pub bytes: Vec<u8>,
    len: usize,
    space: Arc<Space>,
}

impl Drop for Kept {
    fn drop(&mut self) {
        self.space.step.run.shared.memory.kept.fetch_sub(self.len, Relaxed);
    }
}
