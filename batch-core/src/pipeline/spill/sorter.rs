//! Cutting records into runs.

use std::mem;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use serde::de::DeserializeOwned;

use super::Spills;
use super::merge::Merger;
use super::record::Record;
use super::run::{PAGE, Recipe, Run, Runs};

/// Runs start small enough for the processor's caches, and grow with the input, so that they stay few.
const FIRST_RUN_BYTES: usize = 8 << 20;
const INPUT_PER_RUN: usize = 16;
const MOST_RUN_BYTES: usize = 1 << 30;
/// More would make each run too small.
const MOST_AT_ONCE: usize = 8;
/// So many can be merged at once, however little memory there is.
const FEWEST_RUNS: usize = 4;
/// Records, which lie all over the buffer.
const FETCHED_AT_ONCE: usize = 32;
/// What an allocation costs beyond its length.
const ALLOCATION: usize = 16;

/// Takes records in input order.
pub struct Sorter<K> {
    spills: Arc<Spills>,
    number: u32,
    runs: Runs,
    buffer: Buffer<K>,
}

struct Buffer<K> {
    records: Vec<u8>,
    /// Each key, with the start and length of its record.
    entries: Vec<(K, u32, u32)>,
    /// About what the keys own.
    key_bytes: usize,
    widest: usize,
}

impl<K> Default for Buffer<K> {
    fn default() -> Self {
        Self { records: Vec::new(), entries: Vec::new(), key_bytes: 0, widest: 0 }
    }
}

impl<K: Ord + DeserializeOwned + Send + 'static> Sorter<K> {
    /// Goes on with the runs that the checkpoint has under its `number`.
    pub fn open(spills: &Arc<Spills>, number: u32) -> Self {
        let (runs, buffer) = (spills.runs_of(number), Buffer::default());
        spills.state.lock().runs.entry(number).or_default();
        Self { spills: spills.clone(), number, runs, buffer }
    }

    #[inline(always)]
    pub fn add(&mut self, key: K, record: Record) -> Result<()> {
        let Buffer { records, entries, key_bytes, widest } = &mut self.buffer;
        let start = records.len();
        record.append_to(records)?;
        let len = records.len() - start;
        entries.push((key, start as u32, len as u32));
        *key_bytes += if mem::needs_drop::<K>() { record.key.len() + ALLOCATION } else { 0 };
        *widest = len.max(*widest);
        Ok(())
    }

    /// After some records have been added.
    pub fn cut_if_full(&mut self) -> Result<()> {
        let Buffer { records, entries, key_bytes, .. } = &self.buffer;
        let most = (self.spills.space.share() / 3 / (self.at_once() + 1)).min(MOST_RUN_BYTES);
        let wanted = FIRST_RUN_BYTES.max(self.runs.bytes() as usize / INPUT_PER_RUN);
        if records.len() + size_of_val(&entries[..]) + key_bytes < wanted.min(most) {
            return Ok(());
        }
        // Growing by doubles would leave the heap full of holes.
        let lens = [records.len(), entries.len()].map(|len| len + len / 8);
        self.cut()?;
        self.buffer.records.reserve_exact(lens[0]);
        self.buffer.entries.reserve_exact(lens[1]);
        Ok(())
    }

    /// Has the next checkpoint hold all records so far.
    pub fn checkpoint(&mut self) -> Result<()> {
        self.cut()?;
        self.spills.state.lock().runs.insert(self.number, self.runs.clone());
        Ok(())
    }

    /// Forgets its runs, so that others take their place.
    pub fn clear(&mut self) {
        self.runs.0.clear();
    }

    /// How many runs may be being sorted.
    fn at_once(&self) -> usize {
        self.spills.space.step.settings().threads().min(MOST_AT_ONCE)
    }

    pub fn cut(&mut self) -> Result<()> {
        if self.buffer.entries.is_empty() {
            return Ok(());
        }
        let Buffer { records, mut entries, widest, .. } = mem::take(&mut self.buffer);
        let size = (records.len() as u64, widest);
        let run = self.queue(
            size,
            Box::new(move |run| {
                entries.sort_unstable_by(|a, b| a.0.cmp(&b.0).then(a.1.cmp(&b.1)));
                let record =
                    |&(_, at, len): &(K, u32, u32)| &records[at as usize..][..len as usize];
                entries.chunks(FETCHED_AT_ONCE).try_for_each(|entries| {
                    fetch(entries.iter().map(record));
                    entries.iter().try_for_each(|entry| run.push(record(entry)))
                })
            }),
        );
        self.runs.0.push(run);
        self.thin_out();
        // Where no worker comes to it, as in the middle of a huge chunk.
        let waiting = Vec::from_iter(self.runs.0.iter().filter(|run| !run.is_made()));
        waiting.iter().rev().skip(self.at_once()).try_for_each(|run| run.make())
    }

    fn queue(&self, size: (u64, usize), recipe: Recipe) -> Arc<Run> {
        let (run, mut unsorted) =
            (Run::new(&self.spills.space, size, recipe), self.spills.unsorted.lock());
        unsorted.retain(|run| !run.is_made());
        unsorted.push_back(run.clone());
        run
    }

    /// Merges some neighbours, if there are more runs than could be read side by side.
    fn thin_out(&mut self) {
        let (runs, room) = (&self.runs.0, self.spills.space.share() / 8);
        let needed: usize = runs.iter().map(|run| PAGE.min(run.len as usize) + run.widest).sum();
        if runs.len() <= FEWEST_RUNS || (needed <= room && runs.len() <= room / PAGE) {
            return;
        }
        let alike = most_alike(runs);
        let (first, parts) = (alike.start, Runs(self.runs.0.drain(alike).collect()));
        let size = (parts.bytes(), parts.0.iter().map(|run| run.widest).max().unwrap_or(0));
        let merged = self.queue(
            size,
            Box::new(move |run| {
                let mut merger = Merger::<K>::open(&parts, &[])?;
                while merger.key().is_some() {
                    run.push(merger.bytes())?;
                    merger.pop()?;
                }
                Ok(())
            }),
        );
        self.runs.0.insert(first, merged);
    }
}

/// The neighbours whose merger makes the largest of them grow by the greatest factor. So no record is
/// merged more than a few times, however long the input.
fn most_alike(runs: &[Arc<Run>]) -> Range<usize> {
    let (mut best, mut best_factor) = (0..runs.len(), 0.0);
    for first in 0..runs.len() {
        let (mut sum, mut largest) = (runs[first].len, runs[first].len);
        for (last, run) in runs.iter().enumerate().skip(first + 1) {
            (sum, largest) = (sum + run.len, largest.max(run.len));
            let factor = sum as f64 / largest as f64;
            if factor >= best_factor {
                (best, best_factor) = (first..last + 1, factor);
            }
        }
    }
    best
}

/// Has the processor wait for all of these at once, rather than for each as it is copied.
#[inline(always)]
fn fetch<'a>(records: impl Iterator<Item = &'a [u8]>) {
    let touched = records
        .fold(0, |all, bytes| all ^ bytes[0] ^ bytes[bytes.len() / 2] ^ bytes[bytes.len() - 1]);
    std::hint::black_box(touched);
}
