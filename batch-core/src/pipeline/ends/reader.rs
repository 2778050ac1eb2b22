//! Users' own readers.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::Arc;

use anyhow::{Context, Result};
use batch_store::{Phase, Progress, Value};

use crate::engine::with_retries;
use crate::pipeline::parts::{ChunkLimit, Feed, Flow, Opening, Policy, Records, Source};
use crate::pipeline::{Lane, Pipeline};
use crate::value::{self, Storable};
use crate::work::Ambient;

/// A source of items that can go on from a position.
///
/// ```
/// use batch_core::prelude::*;
///
/// struct Countdown(u32);
///
/// impl Reader for Countdown {
///     type Item = u32;
///     type Position = u32;
///
///     fn read(&mut self) -> Result<Option<u32>> {
///         Ok(self.0.checked_sub(1).inspect(|&next| self.0 = next))
///     }
///     fn position(&self) -> u32 { self.0 }
///     fn seek(&mut self, position: u32) -> Result<()> { Ok(self.0 = position) }
/// }
///
/// assert_eq!(Countdown(4).fold(0, |sum, n| *sum += n)?, 3 + 2 + 1);
/// # Result::<()>::Ok(())
/// ```
pub trait Reader: Send {
    /// What it yields.
    type Item;
    /// What it needs to go on after a restart.
    type Position: Storable;

    /// The next item, or `None` at the end.
    ///
    /// After an error that the step skips, the next call must move on to the next item. After one
    /// that it retries, the next call must try the same item.
    fn read(&mut self) -> Result<Option<Self::Item>>;

    /// The position after the last item read.
    fn position(&self) -> Self::Position;

    /// Goes to a position from an earlier execution. It is called at most once, before any read.
    fn seek(&mut self, position: Self::Position) -> Result<()>;

    /// How far it is, for the progress bar.
    fn progress(&self) -> Option<Progress> {
        None
    }
}

impl<R: Reader> Pipeline for R {
    type Item = R::Item;
    type Feed = ReaderFeed<R>;
    type Flow = ReaderFlow<R>;

    fn assemble(mut self, opening: &mut Opening) -> Result<(Self::Feed, Self::Flow)> {
        if let Some(position) = opening.position()? {
            self.seek(position).context("the reader cannot go to its checkpoint")?;
        } else if !opening.transactions.is_empty() {
            // The same reader may have to come back here, if it outlives a lost connection.
            opening.source = Some(value::store(&self.position())?);
        }
        opening.reads_once = true;
        let feed = ReaderFeed {
            reader: self,
            policy: opening.policy.clone(),
            ambient: Ambient::current(),
            ended: false,
        };
        Ok((feed, ReaderFlow(PhantomData)))
    }
}

impl<R: Reader> Source for R {
    fn take(block: &ReaderBlock<R>, record: usize) -> Result<R::Item> {
        block.items[record].take().context("the item has been taken")?
    }
}

pub struct ReaderFeed<R> {
    reader: R,
    policy: Policy,
    ambient: Arc<Ambient>,
    ended: bool,
}

pub struct ReaderBlock<R: Reader> {
    items: Vec<Cell<Option<Result<R::Item>>>>,
    chunk_ends: Vec<(R::Position, Option<Progress>)>,
}

impl<R: Reader> Default for ReaderBlock<R> {
    fn default() -> Self {
        Self { items: Vec::new(), chunk_ends: Vec::new() }
    }
}

impl<R: Reader> Records for ReaderBlock<R> {
    fn checkpoint(&self, chunk: usize) -> Result<(Value, Option<Progress>)> {
        let (position, progress) = &self.chunk_ends[chunk];
        Ok((value::store(position).context("in the reader's position")?, *progress))
    }
}

impl<R: Reader> Feed for ReaderFeed<R> {
    type Block = ReaderBlock<R>;

    fn begin(&mut self, block: &mut ReaderBlock<R>) {
        block.items.clear();
        block.chunk_ends.clear();
    }

    fn read_chunk(
        &mut self,
        block: &mut ReaderBlock<R>,
        limit: &ChunkLimit,
        retries: &mut u64,
    ) -> Result<usize> {
        let mut records = 0;
        while records < limit.records && !self.ended {
            self.ambient.check()?;
            match with_retries(&self.policy.step, Some(Phase::Read), retries, || self.reader.read())
                .transpose()
            {
                Some(Err(error)) if !self.policy.skips(&error) => return Err(error),
                Some(item) => {
                    block.items.push(Some(item).into());
                    records += 1;
                }
                None => self.ended = true,
            }
            if limit.deadline.is_some_and(|deadline| self.ambient.clock.instant() >= deadline) {
                break;
            }
        }
        block.chunk_ends.push((self.reader.position(), self.reader.progress()));
        Ok(records)
    }
}

pub struct ReaderFlow<R>(PhantomData<fn() -> R>);

impl<R: Reader> Flow for ReaderFlow<R> {
    type Block = ReaderBlock<R>;
    type Item = R::Item;

    fn run(
        &self,
        block: &ReaderBlock<R>,
        lane: &mut Lane,
        out: impl FnMut(R::Item, &mut Lane) -> Result<()>,
    ) {
        lane.read_each(|record| R::take(block, record), out);
    }
}
