//! The traits between the pipeline's machinery and what reads and writes. Each end comes in two
//! halves: one that works in order, and one that the workers share.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Error, Result};
use batch_store::{Counts, Extent, Phase, Progress, Slot, StepFile, Value, Wrapping};
use xxhash_rust::xxh3::xxh3_128;

use super::Lane;
pub use super::policy::Policy;
use super::recovery::sent::Sent;
use super::workers::lane::{Fault, Origin};
use crate::engine::{Refusal, StepRun};
use crate::value::{self, Storable};

/// What the parts of a pipeline are opened with.
pub struct Opening {
    pub policy: Policy,
    /// The source's position. A source may set it, to have it in the first checkpoint.
    pub(crate) source: Option<Value>,
    pub(super) states: Vec<Value>,
    pub(super) stages_with_state: usize,
    /// Workers that the pipeline needs however few cores there are, because they mostly wait.
    pub(super) waiting_workers: usize,
    /// Whether the output is whole, and at most needs its final name.
    pub(crate) sealed: bool,
    /// What the parts want recorded with the first checkpoint.
    pub(crate) files: Files,
    /// Whether the source is read through a plain iterator.
    pub(crate) is_lookup: bool,
    /// The source's files, resolved.
    pub(crate) inputs: HashSet<PathBuf>,
    pub(crate) outputs: Vec<Output>,
    /// Which databases the source reads.
    pub(crate) databases: Vec<String>,
    /// Whether the source may be unable to go back to its start.
    pub(super) reads_once: bool,
    /// Whether a part gives items to a service.
    pub(super) sends_items: bool,
    pub(super) sent: Arc<Sent>,
    /// Whether anything has come of the items so far.
    pub(crate) is_midway: bool,
    /// The destination's transactions, of which there may be one.
    pub(crate) transactions: Vec<Arc<dyn Transaction>>,
    /// How many sources, destinations and calls have been numbered.
    numbered: [u32; 3],
}

pub type Files = Vec<(Slot, StepFile)>;

/// The files that a destination may write.
pub struct Output {
    /// Whether a resolved path could be one of them.
    pub includes: Box<dyn Fn(&Path) -> bool>,
    /// Whether they are meant to be inputs too.
    pub in_place: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Part {
    Source,
    Destination,
    Call,
}

impl Opening {
    pub(super) fn new(policy: Policy) -> Self {
        let (source, states, files, inputs, outputs, transactions, numbered) = Default::default();
        Self {
            sent: Arc::new(Sent::recall(&policy.step, 0)),
            policy,
            source,
            states,
            stages_with_state: 0,
            waiting_workers: 0,
            sealed: false,
            files,
            is_lookup: false,
            inputs,
            outputs,
            databases: Vec::new(),
            reads_once: false,
            sends_items: false,
            is_midway: false,
            transactions,
            numbered,
        }
    }

    /// A number for the next part of this kind, which parts of other kinds do not shift.
    pub(crate) fn number(&mut self, part: Part) -> u32 {
        let count = &mut self.numbered[part as usize];
        *count += 1;
        *count * 3 + part as u32
    }

    /// Whether a destination that outlasts the step has been opened.
    pub(super) fn has_output(&self) -> bool {
        self.numbered[Part::Destination as usize] > 0
    }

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
    /// It ends with the record that brings it to this much input, if the source can tell.
    pub bytes: usize,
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

    /// Whether `block` holds as much memory as it should, which for a file is `bytes` of input.
    fn is_full(&self, _block: &Self::Block, _bytes: usize) -> bool {
        false
    }

    /// Takes back whatever `block` holds beyond its last chunk.
    fn end(&mut self, _block: &Self::Block) {}

    /// For each extent, whether one of the source's files has its records. `None` if the source is
    /// no file, or cannot be read twice.
    fn starts_with(&self, _extents: &[&Extent]) -> Result<Option<Vec<bool>>> {
        Ok(None)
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

    /// A record's bytes, and what would make them a file like the input.
    fn raw(&self, _record: usize) -> Option<(Cow<'_, [u8]>, &Wrapping)> {
        None
    }

    /// How much input a record is, if the source can tell.
    fn bytes(&self, _record: usize) -> usize {
        0
    }

    /// A digest of a record's text, if it has any.
    fn text_digest(&self, record: usize) -> Option<u128> {
        self.raw(record).map(|(bytes, _)| xxh3_128(&bytes))
    }

    /// What tells a record from all others, if a restart may find another under its number.
    fn identity(&self, _record: usize) -> Option<u128> {
        None
    }

    /// Adds the files whose end is in this chunk.
    fn files_read(&self, _chunk: usize, _files: &mut Files) {}

    /// Sets how much has been read, after this chunk, of each file that has records in it.
    fn extents(&self, _chunk: usize, _extents: &mut BTreeMap<u32, Extent>) {}
}

/// A pipeline that has no stages yet: a file, a `Vec` or a [`Reader`](super::Reader).
#[diagnostic::on_unimplemented(message = "this needs a plain reader, with no stages after it")]
pub trait Source: super::Pipeline {
    #[doc(hidden)]
    fn take(block: &<Self::Feed as Feed>::Block, record: usize) -> Result<Self::Item>;
}

/// The shared half of a source, with the stages after it.
pub trait Flow: Sync {
    type Block: Records;
    type Item;

    /// Gives `out` the block's items in order, each only once it has done with all earlier chunks.
    /// An error ends up in `lane`.
    fn run(
        &self,
        block: &Self::Block,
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
    note = "convert the items with `.map(..)` or, if that yields a `Result`, with `.try_map(..)`"
)]
pub trait Destination<T> {
    #[doc(hidden)]
    type Encoder: Encoder<T>;
    #[doc(hidden)]
    type Target: Target<Batch = <Self::Encoder as Encoder<T>>::Batch>;
    #[doc(hidden)]
    const RECOVERY: Recovery;
    /// Whether it has a [`Transaction`].
    #[doc(hidden)]
    const TRANSACTIONAL: bool = false;

    /// Declares its files and its transaction, before anything is opened.
    #[doc(hidden)]
    fn claim(&self, _opening: &mut Opening) -> Result<()> {
        Ok(())
    }

    /// `saved` is the target's [`Target::state`] in the checkpoint.
    #[doc(hidden)]
    fn prepare(
        self,
        opening: &mut Opening,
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

/// Where a destination keeps the checkpoint itself, committed together with its output.
pub(crate) trait Transaction: Send + Sync {
    /// Whether nothing is to be committed until the output is whole.
    fn is_atomic(&self) -> bool;

    /// Whether writing an item twice is as good as writing it once.
    fn is_repeatable(&self) -> bool;

    /// The one table that it adds to, if there is one, with its database.
    fn table(&self) -> Result<Option<String>>;

    /// Whether there is such a table, and it has no rows.
    fn is_table_empty(&self) -> Result<bool>;

    /// Shuts out the step's earlier executions, and returns the last state that they committed.
    fn open(&self, step: &StepRun) -> Result<Option<Value>>;

    /// Shuts out the same step of earlier runs, which can then no longer be resumed.
    fn take_over(&self, step: &StepRun) -> Result<()>;

    /// Commits what has been written since the last commit, along with `state`.
    fn commit(&self, state: &Value, finished: bool) -> Result<()>;
}

/// The shared half of a destination.
pub trait Encoder<T>: Sync {
    type Batch: Default;

    fn clear(&self, batch: &mut Self::Batch);

    /// Adds an item, or leaves `batch` as it was.
    fn put(&self, batch: &mut Self::Batch, item: T, lane: &Lane) -> Result<()>;

    /// About how much memory `batch` takes.
    fn bytes(&self, batch: &Self::Batch) -> usize;

    /// Takes back the item just put.
    fn undo(&self, batch: &mut Self::Batch);

    /// Does what more it can in parallel, now that `chunks` are known to be whole.
    fn close(&self, _batch: &mut Self::Batch, _chunks: usize) {}
}

/// Makes everything that a target has written so far durable, from any thread.
pub type Syncer = Box<dyn Fn() -> Result<()> + Send + Sync>;

/// The ordered half of a destination.
pub trait Target: Send {
    type Batch;

    /// Writes some of the batch's chunks. It is called on each chunk once, in order; or, if it
    /// rewinds, once for each part of a chunk that is too large for one batch.
    ///
    /// A target that fails cleanly between two chunks calls [`Delivery::stop_at`] instead of
    /// returning the error.
    fn write(&mut self, batch: &mut Self::Batch, delivery: &mut Delivery) -> Result<()>;

    /// What it needs to go on from here.
    fn state(&self) -> Result<Value> {
        value::encode(&())
    }

    /// Its state after a failed write, given that before.
    fn state_after_failure(&self, before: Value) -> Result<Value> {
        Ok(before)
    }

    fn syncer(&self) -> Syncer {
        Box::new(|| Ok(()))
    }

    /// Adds the files that it has begun or finished since it was last asked.
    fn new_files(&mut self, _files: &mut Files) {}

    /// Writes whatever follows the last item.
    fn finish(&mut self, _counts: &Counts) -> Result<()> {
        Ok(())
    }

    /// Shows the sealed output to the world.
    fn publish(&mut self) -> Result<Published> {
        Ok(Published::Nothing)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Published {
    Nothing,
    Files,
}

/// Some consecutive chunks of a block, on their way to a target.
pub struct Delivery<'a, 'lane> {
    pub chunks: Range<usize>,
    /// Whether a part of the first one has been written.
    pub is_continued: bool,
    /// Whether more items of the last one may follow.
    pub is_partial: bool,
    pub lane: &'a mut Lane<'lane>,
    pub records: &'a dyn Records,
    /// Whether the target may skip single items, which it may not if another has them too.
    pub may_narrow: bool,
    /// How many more items may be skipped.
    pub skips_left: u64,
}

impl Delivery<'_, '_> {
    /// Counts an item as skipped rather than written.
    pub(crate) fn skip(&mut self, origin: Origin, error: Error) {
        self.skips_left = self.skips_left.saturating_sub(1);
        let marker = &mut self.lane.markers[origin.chunk];
        marker.counts.written -= 1;
        marker.skips.push(Fault { origin: Some(origin), phase: Phase::Write, error });
    }

    /// Reports that the chunks before `chunk` are written, and nothing from there on.
    #[cfg(any(feature = "postgres", feature = "sqlite"))]
    pub(crate) fn stop_at(&mut self, chunk: usize, error: Error) {
        self.chunks.end = chunk;
        self.lane.cut(chunk, Fault { origin: None, phase: Phase::Write, error });
    }
}
