//! A source, one item at a time.

use std::fmt;

use anyhow::{Error, Result};
use batch_store::{Progress, Value};

use crate::engine::StepRun;
use crate::pipeline::parts::{ChunkLimit, Feed, Files, Opening, Policy, Records, Source};
use crate::pipeline::workers::pace::BLOCK_BYTES;

const RECORDS_PER_BLOCK: usize = 256;

/// Each record is a chunk of its own, so that it knows its position after any item.
pub(crate) struct Pull<S: Source> {
    feed: S::Feed,
    block: <S::Feed as Feed>::Block,
    /// The block's chunks, and how many of them have been passed.
    chunks: usize,
    passed: usize,
    /// Whether its last chunk is the end of the input, or is followed by this error.
    ended: bool,
    error: Option<Error>,
    /// The position before the block.
    start: (Option<Value>, Option<Progress>),
    records_before: usize,
    pub files_read: Files,
    pub retries: u64,
}

impl<S: Source> Pull<S> {
    pub fn open(source: S, position: Option<Value>, opening: &mut Opening) -> Result<Self> {
        let outer = std::mem::replace(&mut opening.source, position);
        let (feed, _) = source.assemble(opening)?;
        let position = std::mem::replace(&mut opening.source, outer);
        let (block, files_read) = Default::default();
        Ok(Self {
            feed,
            block,
            chunks: 0,
            passed: 0,
            ended: false,
            error: None,
            start: (position, None),
            records_before: 0,
            files_read,
            retries: 0,
        })
    }

    /// Takes the next item, which stays ahead of the position until [`pass`](Self::pass).
    pub fn take(&mut self) -> Result<Option<S::Item>> {
        while self.passed == self.chunks && !self.ended {
            self.refill()?;
        }
        if self.passed + 1 >= self.chunks && self.ended {
            if self.passed < self.chunks {
                self.pass();
            }
            return Ok(None);
        }
        S::take(&self.block, self.passed).map(Some).map_err(|error| error.context(self.place()))
    }

    pub fn pass(&mut self) {
        self.block.files_read(self.passed, &mut self.files_read);
        self.passed += 1;
    }

    /// Where the item just taken is, in words.
    pub fn place(&self) -> String {
        self.block
            .position(self.passed)
            .unwrap_or_else(|| format!("item {}", self.records_before + self.passed + 1))
    }

    /// Of the item just taken.
    pub fn identity(&self) -> Option<u128> {
        self.block.identity(self.passed)
    }

    /// Of the item just taken.
    pub fn text_digest(&self) -> Option<u128> {
        self.block.text_digest(self.passed)
    }

    /// Of the item just taken.
    pub fn bytes(&self) -> usize {
        self.block.bytes(self.passed)
    }

    pub fn position(&self) -> Result<(Option<Value>, Option<Progress>)> {
        match self.passed.checked_sub(1) {
            Some(last) => {
                self.block.checkpoint(last).map(|(position, progress)| (Some(position), progress))
            }
            None => Ok(self.start.clone()),
        }
    }

    fn refill(&mut self) -> Result<()> {
        self.error.take().map_or(Ok(()), Err)?;
        self.start = self.position()?;
        self.records_before += self.chunks;
        (self.chunks, self.passed) = (0, 0);
        self.feed.begin(&mut self.block);
        // Blocks start small, so that a step which wants only the top of a file relies on no more.
        while self.chunks < self.records_before.clamp(1, RECORDS_PER_BLOCK)
            && !self.ended
            && self.error.is_none()
            && !self.feed.is_full(&self.block, BLOCK_BYTES)
        {
            match self.feed.read_chunk(
                &mut self.block,
                &ChunkLimit { records: 1, bytes: usize::MAX, deadline: None },
                &mut self.retries,
            ) {
                Ok(records) => (self.chunks, self.ended) = (self.chunks + 1, records == 0),
                Err(error) => self.error = Some(error),
            }
        }
        self.feed.end(&self.block);
        Ok(())
    }
}

/// A file's items as a plain iterator, for a lookup table.
///
/// A bad record is an error in its place, and the iterator goes on; after any other error it ends.
/// It does not count as a chunk step's pipeline, but a restart checks what it has read.
pub struct Items<S: Source>(Result<Pull<S>, Option<Error>>);

impl<S: Source> Items<S> {
    pub(crate) fn new(source: S) -> Self {
        let open = || {
            let mut opening = Opening::new(Policy::new(StepRun::stand_in()?.0));
            opening.is_lookup = true;
            Pull::open(source, None, &mut opening)
        };
        Self(open().map_err(Some))
    }
}

impl<S: Source> Iterator for Items<S> {
    type Item = Result<S::Item>;

    fn next(&mut self) -> Option<Self::Item> {
        let pull = match &mut self.0 {
            Ok(pull) => pull,
            Err(error) => return error.take().map(Err),
        };
        let item = pull.take().transpose();
        match item {
            Some(_) if pull.passed < pull.chunks => pull.pass(),
            _ => self.0 = Err(None),
        }
        item
    }
}

impl<S: Source> fmt::Debug for Items<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Items").finish_non_exhaustive()
    }
}
