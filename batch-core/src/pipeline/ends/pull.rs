//! A source, one item at a time.

use std::fmt;

use anyhow::{Error, Result};
use batch_store::{Progress, Value};

use crate::engine::StepRun;
use crate::pipeline::block::pace::{BLOCK_BYTES, IDLE_PAUSE};
use crate::pipeline::parts::{
    Block, ChunkLimit, Cursor, Files, Filled, Opening, Records, Source, StoredHook,
};
use crate::pipeline::policy::Policy;
use crate::value;
use crate::work::Ambient;

const RECORDS_PER_BLOCK: usize = 256;

/// Each record is a chunk of its own, so that it knows its position after any item.
pub(crate) struct Pull<C: Cursor> {
    cursor: C,
    block: C::Block,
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
    /// What the cursor has dropped for each of the block's chunks, and for those that have been passed.
    dropped: Vec<u64>,
    pub filtered: u64,
}

impl<C: Cursor> Pull<C> {
    /// `cursor` has just been opened at `position`.
    pub fn new(mut cursor: C, position: Option<Value>) -> Result<Self> {
        let position = cursor.start().as_ref().map(value::encode).transpose()?.or(position);
        let (block, files_read) = Default::default();
        Ok(Self {
            cursor,
            block,
            chunks: 0,
            passed: 0,
            ended: false,
            error: None,
            start: (position, None),
            records_before: 0,
            files_read,
            retries: 0,
            dropped: Vec::new(),
            filtered: 0,
        })
    }

    /// Takes the next item, which stays ahead of the position until [`pass`](Self::pass).
    pub fn take(&mut self) -> Result<Option<<C::Block as Block>::Item>> {
        while self.passed == self.chunks && !self.ended {
            self.refill()?;
        }
        if self.passed + 1 >= self.chunks && self.ended {
            if self.passed < self.chunks {
                self.pass();
            }
            return Ok(None);
        }
        self.block.decode(self.passed).map(Some).map_err(|error| error.context(self.place()))
    }

    pub fn on_commit(&self) -> Option<StoredHook> {
        self.cursor.on_commit().map(|hook| hook.0)
    }

    pub fn pass(&mut self) {
        self.block.files_read(self.passed, &mut self.files_read);
        self.filtered += self.dropped[self.passed];
        self.passed += 1;
    }

    /// Where the item just taken is, in words.
    pub fn place(&self) -> String {
        self.block
            .place(self.passed)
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
                Ok((Some(value::encode(&self.block.position(last)?)?), self.block.progress(last)))
            }
            None => Ok(self.start.clone()),
        }
    }

    fn refill(&mut self) -> Result<()> {
        self.error.take().map_or(Ok(()), Err)?;
        self.start = self.position()?;
        self.records_before += self.chunks;
        (self.chunks, self.passed) = (0, 0);
        self.dropped.clear();
        self.cursor.begin(&mut self.block);
        // Blocks start small, so that a step which wants only the top of a file relies on no more.
        while self.chunks < self.records_before.clamp(1, RECORDS_PER_BLOCK)
            && !self.ended
            && self.error.is_none()
            && !self.cursor.is_full(&self.block, BLOCK_BYTES)
        {
            let mut limit = ChunkLimit::new(1, usize::MAX);
            match self.cursor.read(&mut self.block, &mut limit) {
                Ok(Filled::Chunk(records)) => {
                    (self.chunks, self.ended) = (self.chunks + 1, records == 0);
                }
                Ok(Filled::Idle) if self.chunks > 0 => break,
                Ok(Filled::Idle) => Ambient::current().sleep(IDLE_PAUSE)?,
                Err(error) => self.error = Some(error),
            }
            self.retries += limit.retries;
            self.dropped.resize(self.chunks, limit.filtered);
        }
        self.cursor.end(&self.block);
        Ok(())
    }
}

/// A file's items as a plain iterator, for a lookup table.
///
/// A bad record is an error in its place, and the iterator goes on; after any other error it ends.
/// It does not count as a chunk step's pipeline, but a restart checks what it has read.
pub struct Items<S: Source>(Result<Pull<S::Cursor>, Option<Error>>);

impl<S: Source> Items<S> {
    /// Opens `source`. An error in that is the first item.
    pub fn new(source: S) -> Self {
        let open = || {
            let mut opening = Opening::new(Policy::new(StepRun::stand_in()?.0));
            opening.is_lookup = true;
            Pull::new(source.open(&mut opening, None)?, None)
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
