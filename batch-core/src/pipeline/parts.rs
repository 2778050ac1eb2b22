//! The traits between the pipeline's machinery and what reads and writes. Each end comes in two
//! halves: one that works in order, and one that the workers share.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use batch_store::{Counts, FileRead, FileWritten, Progress, Value};

use super::Lane;
pub use super::policy::Policy;
use crate::engine::{Refusal, StepRun};
use crate::value::{self, Storable};

/// What the parts of a pipeline are opened with.
pub struct Opening {
    pub policy: Policy,
    pub(super) source: Option<Value>,
    pub(super) states: Vec<Value>,
    pub(super) stages_with_state: usize,
    /// Workers that the pipeline needs however few cores there are, because they mostly wait.
    pub(super) waiting_workers: usize,
    /// Whether the output is whole, and at most needs its final name.
    pub(crate) sealed: bool,
}

impl Opening {
    pub(crate) fn step(&self) -> &Arc<StepRun> {
        &self.policy.step
    }

    /// Where the source resumes.
    pub(crate) fn position<T: Storable>(&self) -> Result<Option<T>> {
        restore(self.source.as_ref(), "reader's position")
    }

    /// The saved state of the next stage that has one.
    pub(super) fn next_state<T: Storable>(&mut self) -> Result<Option<T>> {
        self.stages_with_state += 1;
        restore(self.states.get(self.stages_with_state - 1), "state of a stage")
    }
}

pub(crate) fn restore<T: Storable>(stored: Option<&Value>, what: &str) -> Result<Option<T>> {
    let unfit =
        |error| Refusal::new(format!("the checkpoint's {what} does not fit this build ({error})"));
    Ok(stored.map(value::decode).transpose().map_err(unfit)?)
}

/// When a chunk is full.
pub struct ChunkLimit {
    pub records: usize,
    pub deadline: Option<Instant>,
}

/// The ordered half of a source. It does as little as it can: for a file, find where records end.
pub trait Feed: Send {
    type Block: Records + Default;

    /// Empties `block` for reuse.
    fn begin(&mut self, block: &mut Self::Block);

    /// Adds a chunk to `block` and returns how many records it has: none only at the end.
    fn read_chunk(
        &mut self,
        block: &mut Self::Block,
        limit: &ChunkLimit,
        retries: &mut u64,
    ) -> Result<usize>;

    /// Whether `block` holds as much memory as it should.
    fn is_full(&self, _block: &Self::Block) -> bool {
        false
    }

    /// Takes back whatever `block` holds beyond its last chunk.
    fn end(&mut self, _block: &Self::Block) {}

    /// The files that were read, once the input has ended.
    fn files_read(&self) -> Vec<FileRead> {
        Vec::new()
    }

    /// The bytes that make a list of raw records a file like the input.
    fn reject_header(&self) -> Vec<u8> {
        Vec::new()
    }
}

/// The raw records of one block.
pub trait Records {
    /// Where the source resumes after this chunk, and how far that is.
    fn checkpoint(&self, chunk: usize) -> Result<(Value, Option<Progress>)>;

    /// Where a record is, if there is a better way to say so than its number.
    fn position(&self, _record: usize) -> Option<String> {
        None
    }

    /// A record's bytes with its terminator.
    fn raw(&self, _record: usize) -> Option<&[u8]> {
        None
    }
}

/// The shared half of a source, with the stages after it.
pub trait Flow: Sync {
    type Block: Records;
    type Item;

    /// Gives `out` the block's items in order. An error ends up in `lane`.
    fn run(
        &self,
        block: &mut Self::Block,
        lane: &mut Lane,
        out: impl FnMut(Self::Item, &mut Lane) -> Result<()>,
    );
}

/// Where a pipeline can write items of type `T`: a file, a `&mut Vec<T>` or a
/// [`Writer`](super::Writer).
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot write items of type `{T}`",
    label = "the pipeline yields `{T}`",
    note = "a file takes any `Serialize` type, a `&mut Vec` its element type, and a `Writer` its `Item`",
    note = "convert the items with `.map(..)`"
)]
pub trait Destination<T> {
    #[doc(hidden)]
    type Encoder: Encoder<T>;
    #[doc(hidden)]
    type Target: Target<Batch = <Self::Encoder as Encoder<T>>::Batch>;
    #[doc(hidden)]
    const RECOVERY: Recovery;

    /// `saved` is the target's [`Target::state`] in the checkpoint.
    #[doc(hidden)]
    fn prepare(
        self,
        opening: &Opening,
        saved: Option<&Value>,
    ) -> Result<(Self::Encoder, Self::Target)>;
}

/// What a destination can do about output that was written after the last checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Recovery {
    /// Cut it off, so checkpoints can be grouped by time.
    Rewinds,
    /// Nothing, so every chunk is a checkpoint.
    Repeats,
    /// All output dies with the process, so a restart begins at the top.
    Forgets,
}

/// The shared half of a destination.
pub trait Encoder<T>: Sync {
    type Batch: Default;

    fn clear(&self, batch: &mut Self::Batch);

    /// Adds an item, or leaves `batch` as it was.
    fn put(&self, batch: &mut Self::Batch, item: T, lane: &Lane) -> Result<()>;
}

/// Makes everything that a target has written so far durable, from any thread.
pub type Syncer = Box<dyn Fn() -> Result<()> + Send + Sync>;

/// The ordered half of a destination.
pub trait Target: Send {
    type Batch;

    /// Writes some of the batch's chunks. It is called on each chunk once, in order.
    fn write(&mut self, batch: &mut Self::Batch, delivery: &mut Delivery) -> Result<()>;

    /// What it needs to go on from here.
    fn state(&self) -> Result<Value> {
        value::encode(&())
    }

    fn syncer(&self) -> Syncer {
        Box::new(|| Ok(()))
    }

    fn files(&self) -> Vec<FileWritten> {
        Vec::new()
    }

    /// Writes whatever follows the last item.
    fn finish(&mut self, _counts: &Counts) -> Result<()> {
        Ok(())
    }

    /// Shows the sealed output to the world.
    fn publish(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Some consecutive chunks of a block, on their way to a target.
pub struct Delivery<'a, 'lane> {
    pub chunks: Range<usize>,
    pub lane: &'a mut Lane<'lane>,
    pub records: &'a dyn Records,
    /// How many items of earlier chunks were written.
    pub written: u64,
    /// How many more items may be skipped.
    pub skips_left: u64,
}

/// Where each chunk's output ends in a batch, in bytes or items.
#[derive(Default)]
pub struct Cuts(Vec<usize>);

impl Cuts {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Notes that the batch is `len` long after an item of the lane's current chunk.
    #[inline]
    pub fn note(&mut self, lane: &Lane, len: usize) {
        let chunk = lane.at.chunk;
        if self.0.len() <= chunk {
            self.0.resize(chunk + 1, self.0.last().copied().unwrap_or(0));
        }
        self.0[chunk] = len;
    }

    pub fn range(&self, chunks: &Range<usize>) -> Range<usize> {
        let before = |chunk: usize| self.0[..chunk.min(self.0.len())].last().copied().unwrap_or(0);
        before(chunks.start)..before(chunks.end)
    }
}
