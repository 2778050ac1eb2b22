//! A sink that dies with its run, and one that is too simple to be wrong.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::{Context, Result};
use batch_store::Counts;
use parking_lot::Mutex;

use crate::pipeline::parts::{
    AsIs, Delivery, Destination, Opening, Published, Sink, StateOf, Syncer,
};
use crate::testing::fault::Trap;

const DEAD: &str = "the test crashed the run";

/// Makes each call of a destination's sink a point to crash at.
pub(super) struct Watched<D>(pub D, pub Arc<Trap>);

pub(super) struct WatchedSink<S> {
    sink: Option<S>,
    trap: Arc<Trap>,
    /// A server ends a dead client's transaction, which here only dropping can do.
    is_dropped_in_a_crash: bool,
}

impl<T, D: Destination<T>> Destination<T> for Watched<D> {
    type Encoder = D::Encoder;
    type Sink = WatchedSink<D::Sink>;

    fn declare(&self, opening: &mut Opening) -> Result<()> {
        self.0.declare(opening)
    }

    fn open(
        self,
        opening: &mut Opening,
        saved: Option<StateOf<D::Sink>>,
    ) -> Result<(D::Encoder, Self::Sink)> {
        self.1.pass().context(DEAD)?;
        let (encoder, sink) = self.0.open(opening, saved)?;
        let is_dropped_in_a_crash = opening.has_open_transaction;
        Ok((encoder, WatchedSink { sink: Some(sink), trap: self.1, is_dropped_in_a_crash }))
    }
}

impl<S> WatchedSink<S> {
    fn alive(&mut self) -> Result<&mut S> {
        self.trap.pass().and(self.sink.as_mut()).context(DEAD)
    }
}

impl<S: Sink> Sink for WatchedSink<S> {
    type Batch = S::Batch;
    type State = S::State;

    fn write(&mut self, batch: &mut S::Batch, delivery: &mut Delivery) -> Result<()> {
        self.alive()?.write(batch, delivery)
    }

    fn is_ready(&self) -> bool {
        self.sink.as_ref().is_some_and(Sink::is_ready)
    }

    fn checkpoint(&mut self) -> Result<S::State> {
        self.alive()?.checkpoint()
    }

    fn syncer(&self) -> Syncer {
        let (sync, trap) = (self.sink.as_ref().map(Sink::syncer), self.trap.clone());
        Box::new(move || trap.pass().and(sync.as_ref()).context(DEAD)?())
    }

    fn finish(&mut self, counts: &Counts) -> Result<()> {
        self.alive()?.finish(counts)
    }

    fn publish(&mut self) -> Result<Published> {
        self.alive()?.publish()
    }

    fn state_after_failure(&mut self, before: S::State) -> Result<S::State> {
        self.alive()?.state_after_failure(before)
    }
}

impl<S> Drop for WatchedSink<S> {
    /// A buffer that is flushed when it is dropped would hide a checkpoint that has not flushed it.
    fn drop(&mut self) {
        if self.trap.has_crashed() && !self.is_dropped_in_a_crash {
            std::mem::forget(self.sink.take());
        }
    }
}

/// Items in memory that outlasts a crash.
pub(super) struct Model<T>(pub Arc<Mutex<Vec<T>>>);

impl<T: Send> Destination<T> for Model<T> {
    type Encoder = AsIs;
    type Sink = Self;

    fn open(self, _: &mut Opening, saved: Option<usize>) -> Result<(AsIs, Self)> {
        self.0.lock().truncate(saved.unwrap_or(0));
        Ok((AsIs, self))
    }
}

impl<T: Send> Sink for Model<T> {
    type Batch = VecDeque<T>;
    type State = usize;

    fn write(&mut self, batch: &mut VecDeque<T>, delivery: &mut Delivery) -> Result<()> {
        self.0.lock().extend(batch.drain(..delivery.items().len()));
        Ok(())
    }

    fn checkpoint(&mut self) -> Result<usize> {
        Ok(self.0.lock().len())
    }
}
