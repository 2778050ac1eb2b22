//! Records that wait in a spill until the last has come: to be grouped by their keys, so that one file
//! is open at a time, or for a title that gives their totals.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use batch_store::Progress;

use super::encoder::Encoded;
use super::totals::Totals;
use crate::pipeline::spill::{Merger, Record, Sorter, Spills};
use crate::rows::Text;
use crate::value::packed::Packer;

/// About how much is written between two chances of a checkpoint.
const PIECE_BYTES: usize = 256 << 10;

pub struct Held {
    spills: Arc<Spills>,
    number: u32,
    sorter: Sorter<Text>,
    /// How many amounts come before each record's text.
    sums: usize,
    /// Both are opened once the last record has come. The second is at the end of the last title's file.
    merger: Option<Merger<Text>>,
    scout: Option<Merger<Text>>,
    /// How far the records have been written.
    pub marks: Vec<u64>,
}

impl Held {
    pub fn open(spills: &Arc<Spills>, number: u32, sums: usize, marks: Vec<u64>) -> Self {
        let sorter = Sorter::open(spills, number);
        Self { spills: spills.clone(), number, sorter, sums, merger: None, scout: None, marks }
    }

    pub fn add(&mut self, batch: &Encoded, items: Range<usize>) -> Result<()> {
        let (mut packer, mut bytes) = (Packer::default(), Vec::new());
        for item in items {
            let key = batch.keys.get(item).cloned().unwrap_or_default();
            bytes.clear();
            packer.pack_key(&key, &mut bytes)?;
            let middle = bytes.len();
            let amounts = &batch.amounts[item * self.sums..][..self.sums];
            bytes.extend(amounts.iter().flat_map(|amount| amount.to_le_bytes()));
            bytes.extend_from_slice(&batch.output.bytes[batch.bytes_of(&(item..item + 1))]);
            self.sorter
                .add(key, Record { key: &bytes[..middle], body: &bytes[middle..], tag: 0 })?;
        }
        self.sorter.cut_if_full()
    }

    pub fn checkpoint(&mut self) -> Result<()> {
        self.sorter.checkpoint()
    }

    fn at_marks(&mut self, merger: Option<Merger<Text>>) -> Result<Merger<Text>> {
        let Some(merger) = merger else {
            self.checkpoint()?;
            return Merger::open(&self.spills.runs_of(self.number), &self.marks);
        };
        Ok(merger)
    }

    /// That of the next record to write, if there is one.
    pub fn next_key(&mut self) -> Result<Option<Text>> {
        let merger = self.merger.take();
        let merger = self.at_marks(merger)?;
        Ok(self.merger.insert(merger).key().cloned())
    }

    /// Some of the next records, of one key and at `most` so many.
    pub fn take(&mut self, most: u64) -> Result<Encoded> {
        let mut piece = Encoded::default();
        let Some(merger) = &mut self.merger else { return Ok(piece) };
        walk(merger, self.sums, |amounts, text| {
            piece.amounts.extend(amounts);
            piece.output.bytes.extend_from_slice(text);
            piece.ends.push(piece.output.bytes.len());
            Ok((piece.ends.len() as u64) < most && piece.output.bytes.len() < PIECE_BYTES)
        })?;
        self.marks = merger.marks().collect();
        Ok(piece)
    }

    /// Adds to `totals` those of the file that begins with the next record, and has at `most` so many.
    pub fn look_ahead(&mut self, totals: &mut Totals, most: u64) -> Result<()> {
        let scout = self.scout.take();
        let scout = self.at_marks(scout)?;
        walk(self.scout.insert(scout), self.sums, |amounts, _| {
            totals.add(1, amounts).map(|()| totals.items < most)
        })
    }

    pub fn progress(&self) -> Progress {
        Progress { done: self.marks.iter().sum(), total: self.spills.runs_of(self.number).bytes() }
    }
}

/// Gives `take` the amounts and the text of each record of the key at hand, for as long as it wants more.
fn walk(
    merger: &mut Merger<Text>,
    sums: usize,
    mut take: impl FnMut(&mut dyn Iterator<Item = i128>, &[u8]) -> Result<bool>,
) -> Result<()> {
    loop {
        let (amounts, text) = merger.record().body.split_at(sums * size_of::<i128>());
        let wants_more =
            take(&mut amounts.as_chunks().0.iter().copied().map(i128::from_le_bytes), text)?;
        let key = merger.pop()?;
        if !(wants_more && merger.is_at(key.as_ref())) {
            return Ok(());
        }
    }
}
