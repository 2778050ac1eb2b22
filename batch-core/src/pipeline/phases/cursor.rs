//! The source of a phase that reads what earlier ones have sorted.

use std::marker::PhantomData;
use std::sync::Arc;

use anyhow::Result;

use super::block::{Parts, SpillBlock, Unpack};
use crate::engine::restore;
use crate::pipeline::parts::{ChunkLimit, Cursor, Decode, Filled, Opening};
use crate::pipeline::spill::{Runs, Spills};
use crate::work::{Ambient, Interrupted};

/// What a stage makes of its sorted records. This is the serial part, so it unpacks only keys where
/// it can.
pub trait Feed: Send {
    type Unpack: Unpack;

    /// Takes the runs of each of its sorters, and its last [`marks`](Self::marks) if it has had any.
    fn open(&mut self, runs: &[Runs], marks: &[u64]) -> Result<()>;

    /// Adds its position to `out`, which is as long every time.
    fn marks(&self, out: &mut Vec<u64>);

    /// Adds an item to `out`, unless none is left. Returns how many records it has dropped.
    fn next(&mut self, out: &mut Parts) -> Result<Option<u64>>;
}

/// For a loop over the records of one key, of which there may be any number.
#[inline(always)]
pub fn check_stop(records: u64) -> Result<(), Interrupted> {
    if (records + 1).is_multiple_of(1 << 16) { Ambient::current().check() } else { Ok(()) }
}

pub struct SpillCursor<F> {
    feed: F,
    spills: Arc<Spills>,
    sorters: Vec<u32>,
    /// Where to go on, until the first read. The runs may not be there before.
    marks: Option<Vec<u64>>,
    total: u64,
    ended: bool,
}

pub type Unpacking<F> = Decode<SpillBlock<<F as Feed>::Unpack>>;

impl<F: Feed> SpillCursor<F> {
    pub fn open(feed: F, sorters: &[u32], opening: &Opening) -> Result<(Self, Unpacking<F>)> {
        let marks =
            restore(opening.phase.source.as_ref(), "position in a sort")?.or(Some(Vec::new()));
        let (spills, sorters) = (opening.spills.clone(), sorters.into());
        Ok((Self { feed, spills, sorters, marks, total: 0, ended: false }, Decode(PhantomData)))
    }
}

impl<F: Feed> Cursor for SpillCursor<F> {
    type Block = SpillBlock<F::Unpack>;
    const IS_SPILL: bool = true;

    fn begin(&mut self, block: &mut Self::Block) {
        block.parts.clear();
        block.marks.clear();
        block.files = self.spills.files();
    }

    fn read(&mut self, block: &mut Self::Block, limit: &mut ChunkLimit) -> Result<Filled> {
        if let Some(marks) = self.marks.take() {
            let runs =
                Vec::from_iter(self.sorters.iter().map(|&sorter| self.spills.runs_of(sorter)));
            self.total = runs.iter().map(Runs::bytes).sum();
            self.feed.open(&runs, &marks)?;
        }
        let (parts, marked) = (&mut block.parts, block.marks.len());
        let (first, bytes_before) = (parts.len(), parts.bytes());
        while parts.len() - first < limit.records && parts.bytes() - bytes_before < limit.bytes {
            let Some(dropped) = self.feed.next(parts)? else {
                self.ended = true;
                break;
            };
            limit.filtered += dropped;
        }
        self.feed.marks(&mut block.marks);
        (block.width, block.total) = (block.marks.len() - marked, self.total);
        Ok(Filled::Chunk(parts.len() - first))
    }

    fn is_full(&self, block: &Self::Block, bytes: usize) -> bool {
        block.parts.bytes() + size_of_val(&block.marks[..]) >= bytes
    }

    fn is_exhausted(&self) -> bool {
        self.ended
    }
}
