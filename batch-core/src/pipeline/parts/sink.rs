use std::collections::VecDeque;

use anyhow::Result;
use batch_store::Counts;

use super::delivery::Delivery;
use super::opening::Opening;
use crate::value::Storable;

/// Where a pipeline can write items of type `T`: a file, a database, a `&mut Vec<T>` or a
/// [`Writer`](crate::Writer).
///
/// All workers share its [`Encoder`], and take turns at its [`Sink`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot write items of type `{T}`",
    label = "the pipeline yields `{T}`",
    note = "a file takes any `Serialize` type, a `&mut Vec` its element type, and a `Writer` its `Item`",
    note = "convert the items with `.map(..)` or, if that yields a `Result`, with `.try_map(..)`"
)]
pub trait Destination<T> {
    /// What prepares the items.
    type Encoder: Encoder<T>;
    /// What writes them.
    type Sink: Sink<Batch = <Self::Encoder as Encoder<T>>::Batch>;

    /// Is called before the source is opened. One that wraps another destination must pass it on.
    fn declare(&self, _opening: &mut Opening) -> Result<()> {
        Ok(())
    }

    /// Opens it exactly as it was at the checkpoint that `saved` is from, or empty if there is
    /// none. Whatever was written beyond that is discarded here.
    fn open(
        self,
        opening: &mut Opening,
        saved: Option<StateOf<Self::Sink>>,
    ) -> Result<(Self::Encoder, Self::Sink)>;
}

/// What a sink can resume from.
pub type StateOf<S> = <S as Sink>::State;

/// Turns items into what a sink writes, on all cores.
pub trait Encoder<T>: Sync {
    /// One worker's items, numbered from 0.
    type Batch: Default;

    /// Adds an item. After an error, `batch` is truncated to the items before it.
    fn put(&self, batch: &mut Self::Batch, item: T) -> Result<()>;

    /// Keeps only the first `items`.
    fn truncate(&self, batch: &mut Self::Batch, items: usize);

    /// About how much memory `batch` takes.
    fn bytes(&self, batch: &Self::Batch) -> usize;

    /// Does what more it can in parallel for the first `items`, which are likely to be written.
    fn close(&self, _batch: &mut Self::Batch, _items: usize) {}
}

/// The encoder of sinks that take items as they are.
#[derive(Clone, Copy, Debug)]
pub struct AsIs;

/// What an item owns cannot be measured.
const PRESUMED_HEAP_BYTES: usize = 200;

impl AsIs {
    pub(crate) fn presumed_bytes<T>(items: usize) -> usize {
        items * (size_of::<T>() + PRESUMED_HEAP_BYTES)
    }
}

impl<T> Encoder<T> for AsIs {
    type Batch = VecDeque<T>;

    fn put(&self, batch: &mut VecDeque<T>, item: T) -> Result<()> {
        batch.push_back(item);
        Ok(())
    }

    fn truncate(&self, batch: &mut VecDeque<T>, items: usize) {
        batch.truncate(items);
    }

    fn bytes(&self, batch: &VecDeque<T>) -> usize {
        Self::presumed_bytes::<T>(batch.len())
    }
}

/// Makes all that a sink has written so far durable, from any thread.
pub type Syncer = Box<dyn Fn() -> Result<()> + Send + Sync>;

/// An open destination, which gets the items in order and can go back to a checkpoint.
///
/// After an error it is not used again.
pub trait Sink: Send {
    /// Its encoder's.
    type Batch;
    /// What it needs to go on after a restart. It is stored, so later builds must read it.
    type State: Storable;

    /// Writes the [items](Delivery::items) of `batch` that `delivery` names, which may be none.
    fn write(&mut self, batch: &mut Self::Batch, delivery: &mut Delivery) -> Result<()>;

    /// Says "not yet" to a checkpoint, as in the middle of a row group. It is not asked just after
    /// opening or finishing, nor beside a `Writer`.
    fn is_ready(&self) -> bool {
        true
    }

    /// What it needs to go on from here. It is asked often, and the newest answer is saved about
    /// every 100 ms. All that the state refers to must be durable once the syncer has run.
    fn checkpoint(&mut self) -> Result<Self::State>;

    /// What runs before a state is saved, while later items are being written.
    fn syncer(&self) -> Syncer {
        Box::new(|| Ok(()))
    }

    /// After the last item: writes a little of what it has held back, and returns false once none is
    /// left. Checkpoints come in between.
    #[doc(hidden)]
    fn catch_up(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// Writes whatever follows the last item. A checkpoint comes next.
    fn finish(&mut self, _counts: &Counts) -> Result<()> {
        Ok(())
    }

    /// Shows the finished output to the world, durably. After a crash it is called again, on a sink
    /// opened at its last state, and must then do only what is left.
    fn publish(&mut self) -> Result<Published> {
        Ok(Published::Nothing)
    }

    /// The state to save after a failed write, given the last one. Only a `Writer` has another, and a
    /// sink that wraps one passes this on.
    fn state_after_failure(&mut self, before: Self::State) -> Result<Self::State> {
        Ok(before)
    }
}

/// What [`Sink::publish`] has done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Published {
    /// There was nothing to do.
    Nothing,
    /// Others may now take the output away, so the sink is not opened again.
    Output,
}
