//! Users' own readers.

use std::cell::Cell;
use std::sync::Arc;

use anyhow::{Context, Result};
use batch_store::{Phase, Progress};

use crate::engine::with_retries;
use crate::pipeline::parts::{Block, ChunkLimit, Cursor, Filled, Opening, Records, Source};
use crate::pipeline::policy::Policy;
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

#[diagnostic::do_not_recommend]
impl<R: Reader> Source for R {
    type Item = R::Item;
    type Cursor = ReaderCursor<R>;

    fn open(mut self, opening: &mut Opening, at: Option<R::Position>) -> Result<ReaderCursor<R>> {
        // The same reader may have to come back to its start, if it outlives a lost connection.
        let saves_start = at.is_none() && !opening.fences.is_empty();
        if let Some(position) = at {
            self.seek(position).context("the reader cannot go to its checkpoint")?;
        } else if saves_start {
            value::store(&self.position()).context("in the reader's position")?;
        }
        let (policy, ambient) = (opening.policy.clone(), Ambient::current());
        Ok(ReaderCursor { reader: self, saves_start, digest: None, policy, ambient, ended: false })
    }
}

pub struct ReaderCursor<R: Reader> {
    reader: R,
    /// Whether the first checkpoint is to have its position.
    pub(super) saves_start: bool,
    /// What stands for an item's text in its id, if anything does.
    pub(super) digest: Option<fn(&R::Item) -> u64>,
    policy: Policy,
    ambient: Arc<Ambient>,
    ended: bool,
}

pub struct ReaderBlock<R: Reader> {
    items: Vec<Cell<Option<Result<R::Item>>>>,
    digests: Vec<u64>,
    chunk_ends: Vec<(R::Position, Option<Progress>)>,
}

impl<R: Reader> Default for ReaderBlock<R> {
    fn default() -> Self {
        Self { items: Vec::new(), digests: Vec::new(), chunk_ends: Vec::new() }
    }
}

impl<R: Reader> Records for ReaderBlock<R> {
    fn progress(&self, chunk: usize) -> Option<Progress> {
        self.chunk_ends[chunk].1
    }

    fn text_digest(&self, record: usize) -> Option<u128> {
        self.digests.get(record).map(|&digest| digest.into())
    }
}

impl<R: Reader> Block for ReaderBlock<R> {
    type Item = R::Item;
    type Position = R::Position;

    fn position(&self, chunk: usize) -> Result<R::Position> {
        value::decode(&value::store(&self.chunk_ends[chunk].0).context("in the reader's position")?)
    }

    fn decode(&self, record: usize) -> Result<R::Item> {
        self.items[record].take().context("the item has been taken")?
    }
}

impl<R: Reader> Cursor for ReaderCursor<R> {
    type Block = ReaderBlock<R>;

    fn begin(&mut self, block: &mut ReaderBlock<R>) {
        block.items.clear();
        block.digests.clear();
        block.chunk_ends.clear();
    }

    fn read(&mut self, block: &mut ReaderBlock<R>, limit: &mut ChunkLimit) -> Result<Filled> {
        let (step, mut records) = (&self.policy.step, 0);
        while records < limit.records && !self.ended {
            self.ambient.check()?;
            let read = || self.reader.read();
            match with_retries(step, Some(Phase::Read), &mut limit.retries, read).transpose() {
                Some(Err(error)) if !self.policy.skips(&error) => return Err(error),
                Some(item) => {
                    block.digests.extend(
                        self.digest.zip(item.as_ref().ok()).map(|(digest, item)| digest(item)),
                    );
                    block.items.push(Some(item).into());
                    records += 1;
                }
                None => self.ended = true,
            }
            if limit.is_due() {
                break;
            }
        }
        block.chunk_ends.push((self.reader.position(), self.reader.progress()));
        Ok(Filled::Chunk(records))
    }

    fn start(&mut self) -> Option<R::Position> {
        self.saves_start.then(|| self.reader.position())
    }
}
