use std::marker::PhantomData;
use std::time::Instant;

use anyhow::Result;
use batch_store::{Extent, Value};

use super::opening::Opening;
use crate::pipeline::block::records::Records;
use crate::pipeline::block::tracker::Tracker;
use crate::value::{self, Storable};
use crate::work::Ambient;

/// A [`Pipeline`](crate::Pipeline) with no stages yet, such as a file or a query.
///
/// Its [`Cursor`] takes raw records in order, and all workers decode the [`Block`]s that it fills.
/// For one item at a time, [`Reader`](crate::Reader) is shorter.
pub trait Source: Sized {
    /// What it yields.
    type Item;
    /// What it is once open.
    type Cursor: Cursor<Block: Block<Item = Self::Item>>;

    /// Whether it can be read again from its start, with no effect. If so, another build can start
    /// the pipeline over rather than refuse it.
    const IS_REPEATABLE: bool = false;

    /// Opens it at its start, or so that the next record is the first after `position`.
    fn open(
        self,
        opening: &mut Opening,
        position: Option<PositionOf<Self::Cursor>>,
    ) -> Result<Self::Cursor>;
}

/// Where a cursor can resume.
pub type PositionOf<C> = <<C as Cursor>::Block as Block>::Position;

/// Hears positions of type `P`, on any thread.
pub struct CommitHook<P>(pub(crate) StoredHook, pub(crate) PhantomData<fn(P)>);

/// Hears positions as they are stored.
pub(crate) type StoredHook = Box<dyn Fn(&Value) + Send + Sync>;

impl<P: Storable + 'static> CommitHook<P> {
    /// One that calls `hear`.
    pub fn new(hear: impl Fn(P) + Send + Sync + 'static) -> Self {
        Self(Box::new(move |stored| value::decode(stored).into_iter().for_each(&hear)), PhantomData)
    }
}

/// An open source. Workers take turns at it, so it should do no more than find the records.
pub trait Cursor: Send {
    /// What it fills. Each worker has one, and uses it again and again.
    type Block: Block;

    /// Whether its records are items of an earlier phase, which has counted them as read.
    #[doc(hidden)]
    const IS_SPILL: bool = false;

    /// Empties `block`.
    fn begin(&mut self, block: &mut Self::Block);

    /// Adds a chunk to `block`: as many records as `limit` allows, and the position after them.
    /// An error fails the step; a bad record is for [`Block::decode`] to report.
    fn read(&mut self, block: &mut Self::Block, limit: &mut ChunkLimit) -> Result<Filled>;

    /// Whether `block` holds enough memory, which is about `bytes` of input.
    fn is_full(&self, _block: &Self::Block, _bytes: usize) -> bool {
        false
    }

    /// Whether it knows that no record is left. A small input then needs no other thread.
    fn is_exhausted(&self) -> bool {
        false
    }

    /// Takes back whatever `block` holds beyond its last chunk.
    fn end(&mut self, _block: &Self::Block) {}

    /// Its position now, just after opening, if that must be saved before any item has an effect:
    /// because it holds the end that the cursor has chosen, say.
    fn start(&mut self) -> Option<PositionOf<Self>> {
        None
    }

    /// What hears each position that no restart will go back behind, as a queue needs to let go of
    /// its messages. It may hear one twice; after a crash, the source is opened to hear its last.
    fn on_commit(&self) -> Option<CommitHook<PositionOf<Self>>> {
        None
    }

    /// For each extent, whether one of the source's files has its records. `None` if the source is
    /// no file, or cannot be read twice.
    #[doc(hidden)]
    fn starts_with(&self, _extents: &[&Extent]) -> Result<Option<Vec<bool>>> {
        Ok(None)
    }
}

/// What [`Cursor::read`] has added to its block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filled {
    /// A chunk of this many records. One with none is the end of the input.
    Chunk(usize),
    /// Nothing, since no record is there yet. The cursor is soon asked again.
    Idle,
}

/// When a chunk is full.
#[derive(Debug)]
pub struct ChunkLimit {
    /// It has at most this many records.
    pub records: usize,
    /// It ends with the record that brings it to this much input, if the source can tell.
    pub bytes: usize,
    /// Whether a `Writer` may have had this chunk before a crash. It keeps its id only if it gets as
    /// many records again, so until they are there the cursor must be [idle](Filled::Idle).
    pub is_repeat: bool,
    pub(crate) deadline: Option<Instant>,
    /// How often reads have been repeated for it.
    pub(crate) retries: u64,
    /// How many items the cursor has dropped for it.
    pub(crate) filtered: u64,
}

impl ChunkLimit {
    pub(crate) fn new(records: usize, bytes: usize) -> Self {
        Self { records, bytes, is_repeat: false, deadline: None, retries: 0, filtered: 0 }
    }

    /// Whether the step's `time_limit` ends the chunk, once it has a record.
    pub fn is_due(&self) -> bool {
        self.deadline.is_some_and(|deadline| Ambient::current().clock.instant() >= deadline)
    }
}

/// Some consecutive chunks of raw records, which one worker has to itself.
pub trait Block: Records + Default {
    /// What its records become.
    type Item;
    /// What the source needs to go on after a restart. It is stored, so later builds must read it.
    type Position: Storable;

    /// Where the source resumes after this chunk.
    fn position(&self, chunk: usize) -> Result<Self::Position>;

    /// Is called at most once for each record. A [`BadRecord`](crate::BadRecord) can be skipped.
    fn decode(&self, record: usize) -> Result<Self::Item>;

    /// As [`decode`](Self::decode), with a chance to prepare for all of the records at once.
    #[inline]
    fn decoder(&self) -> impl FnMut(usize) -> Result<Self::Item> {
        |record| self.decode(record)
    }
}

/// The decoding of a source's blocks, with the stages after it.
pub trait Flow: Sync {
    type Block: Block;
    type Item;

    /// Gives `out` the block's items in order, each only once it has done with all earlier chunks.
    /// An error ends up in `tracker`.
    fn run(
        &self,
        block: &Self::Block,
        tracker: &mut Tracker,
        out: impl FnMut(Self::Item, &mut Tracker) -> Result<()>,
    );
}

/// The flow with no stages.
pub struct Decode<B>(pub(crate) PhantomData<fn() -> B>);

impl<B: Block> Flow for Decode<B> {
    type Block = B;
    type Item = B::Item;

    #[inline]
    fn run(
        &self,
        block: &B,
        tracker: &mut Tracker,
        out: impl FnMut(B::Item, &mut Tracker) -> Result<()>,
    ) {
        tracker.read_each(block.decoder(), out);
    }
}
