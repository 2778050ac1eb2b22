//! Several runs as one. Of equal keys, those of an earlier run come first.

use std::mem;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use serde::de::DeserializeOwned;

use super::record::Record;
use super::run::{PAGE, Run, Runs};
use super::space::Kept;
use crate::value::packed::unpack;

struct RunReader {
    run: Arc<Run>,
    memory: Option<Arc<Kept>>,
    /// The part of the file that has been read last, unless all is in memory.
    window: Vec<u8>,
    /// Where that is in the run.
    offset: u64,
    /// Where the record at hand is in that.
    head: Range<usize>,
}

impl RunReader {
    fn open(run: &Arc<Run>, mark: u64) -> Result<Self> {
        let memory = run.memory()?;
        let offset = if memory.is_some() { 0 } else { mark - mark % PAGE as u64 };
        let start = (mark - offset) as usize;
        Ok(Self { run: run.clone(), memory, window: Vec::new(), offset, head: start..start })
    }

    #[inline(always)]
    fn bytes(&self) -> &[u8] {
        self.memory.as_ref().map_or(&self.window, |kept| &kept.bytes)
    }

    #[inline(always)]
    fn mark(&self) -> u64 {
        self.offset + self.head.start as u64
    }

    /// Goes to the next record, and returns its key.
    #[inline(always)]
    fn advance<K: DeserializeOwned>(&mut self) -> Result<Option<K>> {
        self.head.start = self.head.end;
        while self.mark() < self.run.len {
            let rest = self.bytes().get(self.head.start..).unwrap_or_default();
            if let Some(record) = Record::len_at(rest).and_then(|len| rest.get(..len)) {
                let (len, key) = (record.len(), unpack(str::from_utf8(Record::of(record).key)?)?);
                self.head.end += len;
                return Ok(Some(key));
            }
            self.read_on()?;
        }
        Ok(None)
    }

    #[cold]
    fn read_on(&mut self) -> Result<()> {
        let passed = self.window.drain(..self.head.start.min(self.window.len())).len();
        self.offset += passed as u64;
        self.head = self.head.start - passed..self.head.start - passed;
        let end = self.offset + self.window.len() as u64;
        self.run.read_page(end.div_ceil(PAGE as u64), &mut self.window)
    }
}

pub struct Merger<K> {
    readers: Vec<RunReader>,
    /// Of each reader's record at hand.
    keys: Vec<Option<K>>,
    /// A tournament of the readers: the winner, and then the loser of each match, the final first.
    ranks: Vec<usize>,
}

impl<K> Default for Merger<K> {
    fn default() -> Self {
        Self { readers: Vec::new(), keys: vec![None], ranks: vec![0] }
    }
}

impl<K: Ord + DeserializeOwned> Merger<K> {
    /// Goes on from its [`marks`](Self::marks), or from the start if there are none.
    pub fn open(runs: &Runs, marks: &[u64]) -> Result<Self> {
        if runs.0.is_empty() {
            return Ok(Self::default());
        }
        let marked = runs.0.iter().zip(marks.iter().chain([0].iter().cycle()));
        let mut readers: Vec<_> =
            marked.map(|(run, &mark)| RunReader::open(run, mark)).collect::<Result<_>>()?;
        let keys = readers.iter_mut().map(RunReader::advance).collect::<Result<_>>()?;
        let count = readers.len();
        let mut this = Self { readers, keys, ranks: vec![0; count] };
        let mut winners = Vec::from_iter((0..count).chain(0..count));
        for game in (1..count).rev() {
            let (a, b) = (winners[2 * game], winners[2 * game + 1]);
            (winners[game], this.ranks[game]) = if this.beats(a, b) { (a, b) } else { (b, a) };
        }
        this.ranks[0] = winners[1];
        Ok(this)
    }

    #[inline(always)]
    fn beats(&self, a: usize, b: usize) -> bool {
        match (&self.keys[a], &self.keys[b]) {
            (Some(ours), Some(theirs)) => ours.cmp(theirs).then(a.cmp(&b)).is_lt(),
            (ours, _) => ours.is_some(),
        }
    }

    /// That of the record at hand, or `None` at the end.
    #[inline(always)]
    pub fn key(&self) -> Option<&K> {
        self.keys[self.ranks[0]].as_ref()
    }

    /// Whether there is a record at hand, and it has this key.
    #[inline(always)]
    pub fn is_at(&self, key: Option<&K>) -> bool {
        self.key().zip(key).is_some_and(|(ours, theirs)| ours.cmp(theirs).is_eq())
    }

    /// The record at hand, if there is a [`key`](Self::key).
    #[inline(always)]
    pub fn record(&self) -> Record<'_> {
        Record::of(self.bytes())
    }

    #[inline(always)]
    pub(super) fn bytes(&self) -> &[u8] {
        let reader = &self.readers[self.ranks[0]];
        &reader.bytes()[reader.head.clone()]
    }

    /// Passes the record at hand, and returns its key.
    #[inline]
    pub fn pop(&mut self) -> Result<Option<K>> {
        let mut winner = self.ranks[0];
        let Some(reader) = self.readers.get_mut(winner) else { return Ok(None) };
        let passed = mem::replace(&mut self.keys[winner], reader.advance()?);
        let mut game = (winner + self.ranks.len()) / 2;
        while game > 0 {
            let rival = self.ranks[game];
            (winner, self.ranks[game]) = std::hint::select_unpredictable(
                self.beats(rival, winner),
                (rival, winner),
                (winner, rival),
            );
            game /= 2;
        }
        self.ranks[0] = winner;
        Ok(passed)
    }

    /// How far each run has been passed.
    pub fn marks(&self) -> impl Iterator<Item = u64> {
        self.readers.iter().map(RunReader::mark)
    }

    /// The number of the run that has the record at hand, and its mark.
    #[inline]
    pub fn head(&self) -> (usize, u64) {
        (self.ranks[0], self.readers[self.ranks[0]].mark())
    }
}
