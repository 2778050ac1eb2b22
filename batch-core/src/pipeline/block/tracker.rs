//! A block's bookkeeping on its way through the stages.

use std::mem;
use std::ops::Range;

use anyhow::{Error, Result, ensure};
use batch_store::{Counts, Phase, Value};
use xxhash_rust::xxh3::xxh3_128;

use super::pace::Pace;
use super::records::Records;
use crate::engine::Tally;
use crate::pipeline::error::Overgrown;
use crate::pipeline::policy::Policy;
use crate::work::{Ambient, Interrupted, catch};

/// A stage holds back at most this many more items than the block has records.
const SPARE_ITEMS: usize = 16_384;
/// How far a chunk may grow where it has to be in memory as a whole.
const MOST_GROWTH: usize = 1_000_000;

/// Where in its block an item comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub chunk: usize,
    pub record: usize,
    /// Tells it from the other items of its record, whatever becomes of those.
    pub branch: u64,
    /// Whether the item sums up earlier records, and this one only set it off.
    pub summary: bool,
}

impl Origin {
    /// That of the item with this index among those that a stage makes of this one.
    #[inline]
    pub(crate) fn offshoot(self, index: usize) -> Self {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        Self { branch: self.branch.wrapping_mul(ODD).wrapping_add(index as u64 + 1), ..self }
    }
}

/// Everything about one chunk that is committed with it.
#[derive(Default)]
pub(crate) struct Marker {
    pub records: Range<usize>,
    pub counts: Counts,
    pub skips: Vec<Fault>,
    /// The state of each ordered stage after the chunk, if [`Snapshots`] asks for it.
    pub states: Vec<Value>,
}

pub(crate) struct Fault {
    pub origin: Option<Origin>,
    pub phase: Phase,
    pub error: Error,
}

/// After which chunks of a block the ordered stages save their state.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Snapshots {
    Never,
    AtEnd,
    EachChunk,
}

pub struct Tracker<'a> {
    pub(crate) policy: &'a Policy,
    pub(crate) pace: &'a Pace,
    pub(crate) ambient: &'a Ambient,
    /// The block's number in this execution.
    pub(crate) ticket: u64,
    /// How many records of the input come before the block.
    pub(crate) first_record: u64,
    /// How many of those belong to earlier phases.
    pub(crate) phase_start: u64,
    /// The chunks that are still whole. The end of the input is a chunk with no records.
    pub(crate) markers: Vec<Marker>,
    pub(crate) snapshots: Snapshots,
    /// What happened to the chunk after the last whole one.
    pub(crate) fault: Option<Fault>,
    /// Whether the block has had more items than could be held.
    pub(crate) overflowed: bool,
    /// The item at hand.
    pub(crate) at: Origin,
    phase: Phase,
}

impl<'a> Tracker<'a> {
    pub(crate) fn new(policy: &'a Policy, pace: &'a Pace, ambient: &'a Ambient) -> Self {
        Self {
            policy,
            pace,
            ambient,
            ticket: 0,
            first_record: 0,
            phase_start: 0,
            markers: Vec::new(),
            snapshots: Snapshots::Never,
            fault: None,
            overflowed: false,
            at: Origin::default(),
            phase: Phase::Process,
        }
    }

    #[inline]
    pub(crate) fn marker(&mut self) -> &mut Marker {
        &mut self.markers[self.at.chunk]
    }

    /// Calls `each` once for each of `chunks` that is still whole, until it fails or panics.
    pub(crate) fn drive(
        &mut self,
        chunks: Range<usize>,
        mut each: impl FnMut(&mut Self) -> Result<()>,
    ) {
        for chunk in chunks.start..chunks.end.min(self.markers.len()) {
            self.at =
                Origin { chunk, record: self.markers[chunk].records.start, ..Origin::default() };
            let mut counters = mem::take(&mut self.marker().counts.counters);
            let result = Tally::collect(&mut counters, || {
                self.ambient.check()?;
                catch(|| each(self))
            });
            // A later stage has failed in an overflow.
            if chunk >= self.markers.len() {
                return;
            }
            let mut counted = Counts::default();
            counted.counters = counters;
            self.marker().counts += &counted;
            if let Err(error) = result {
                let phase = mem::replace(&mut self.phase, Phase::Process);
                return self.cut(chunk, Fault { origin: Some(self.at), phase, error });
            }
        }
    }

    /// Has `drain` pass on what is held, in the middle of the chunk at hand. From then on the block
    /// keeps each turn that it takes; it cannot deadlock, since earlier blocks have had those.
    #[cold]
    pub(crate) fn overflow(&mut self, drain: impl FnOnce(&mut Self)) -> Result<()> {
        let at = self.at;
        drain(self);
        (self.at, self.overflowed) = (at, true);
        ensure!(at.chunk < self.markers.len(), Interrupted);
        Ok(())
    }

    pub(crate) fn records(&self) -> usize {
        self.markers.last().map_or(0, |last| last.records.end)
    }

    /// How many items a stage may hold back.
    pub(crate) fn most_held(&self) -> usize {
        self.records() + SPARE_ITEMS
    }

    /// Fails if the chunk at hand cannot have one more than `items`. What follows the end of the
    /// input comes from a state, which is in memory anyway.
    pub(crate) fn check_growth(&self, items: usize) -> Result<()> {
        let records = self.markers[self.at.chunk].records.len();
        let is_exempt = records == 0 || self.policy.is_format_1;
        ensure!(is_exempt || items < records + MOST_GROWTH, Overgrown(MOST_GROWTH));
        Ok(())
    }

    /// Decodes each record and gives `out` the item.
    #[inline]
    pub(crate) fn read_each<T>(
        &mut self,
        mut decode: impl FnMut(usize) -> Result<T>,
        mut out: impl FnMut(T, &mut Self) -> Result<()>,
    ) {
        self.drive(0..usize::MAX, |tracker| {
            let (records, mut bad) = (tracker.marker().records.clone(), 0);
            for record in records.clone() {
                (tracker.at.record, tracker.at.branch) = (record, 0);
                match decode(record) {
                    Ok(item) => out(item, tracker)?,
                    Err(error) => {
                        bad += 1;
                        tracker.reject(Phase::Read, error)?;
                    }
                }
            }
            tracker.marker().counts.read += (records.len() - bad) as u64;
            Ok(())
        });
    }

    /// Gives `out` the held-back `items` of whole chunks.
    pub(crate) fn release<T>(
        &mut self,
        items: &mut Vec<(Origin, T)>,
        mut out: impl FnMut(T, &mut Self) -> Result<()>,
    ) {
        let Some(((first, _), (last, _))) = items.first().zip(items.last()) else { return };
        let (chunks, mut items) = (first.chunk..last.chunk + 1, items.drain(..).peekable());
        self.drive(chunks, |tracker| tracker.replay(&mut items, &mut out));
    }

    /// Gives `out` those of the held-back `items` that belong to the current chunk.
    pub(crate) fn replay<T>(
        &mut self,
        items: &mut std::iter::Peekable<impl Iterator<Item = (Origin, T)>>,
        mut out: impl FnMut(T, &mut Self) -> Result<()>,
    ) -> Result<()> {
        let chunk = self.at.chunk;
        while let Some((origin, item)) = items.next_if(|(origin, _)| origin.chunk == chunk) {
            self.at = origin;
            out(item, self)?;
        }
        Ok(())
    }

    /// Skips the item at hand, or returns `error` if the step does not skip that kind.
    #[cold]
    pub(crate) fn reject(&mut self, phase: Phase, error: Error) -> Result<()> {
        let error = self.policy.redact(error);
        if !self.policy.skips(&error) {
            self.phase = phase;
            return Err(self.policy.explain(error));
        }
        // With more, the chunk is sure to fail at the write side.
        if self.marker().skips.len() as u64 <= self.policy.skip_limit.max(SPARE_ITEMS as u64) {
            let origin = Some(self.at);
            self.marker().skips.push(Fault { origin, phase, error });
        }
        Ok(())
    }

    /// Gives up `chunk` and those after it. Any earlier fault was in a later chunk.
    pub(crate) fn cut(&mut self, chunk: usize, fault: Fault) {
        self.markers.truncate(chunk);
        self.fault = Some(fault);
    }

    pub(crate) fn is_end_of_input(&self, chunk: usize) -> bool {
        self.markers[chunk].records.is_empty()
    }

    pub(crate) fn wants_snapshot(&self, chunk: usize) -> bool {
        match self.snapshots {
            Snapshots::Never => self.is_end_of_input(chunk),
            Snapshots::AtEnd => chunk + 1 == self.markers.len(),
            Snapshots::EachChunk => true,
        }
    }

    /// That of an item's record in its source, from 1.
    #[inline]
    pub(crate) fn number(&self, origin: Origin) -> u64 {
        self.first_record - self.phase_start + origin.record as u64 + 1
    }

    /// Where an item comes from, in words.
    pub(crate) fn place(&self, records: &dyn Records, origin: Origin) -> String {
        let number = self.number(origin);
        let record = records.place(origin.record).unwrap_or_else(|| format!("item {number}"));
        if origin.summary { format!("the total before {record}") } else { record }
    }

    /// Ids that stay the same across restarts and chunk sizes, and change with a record's text.
    /// `purpose` keeps the ids of different stages apart.
    pub(crate) fn item_ids(
        &self,
        records: &dyn Records,
        purpose: u32,
        origins: impl Iterator<Item = Origin>,
    ) -> Vec<u128> {
        let (step, is_format_1) = (&self.policy.step, self.policy.is_format_1);
        let mut survivor = (None, 0);
        let id = |Origin { record, branch, .. }| {
            let (mut place, mut text) = (branch, None);
            let identity = records.identity(record);
            // Its ids must stay as they were: it counted the items that came this far, and knew no
            // text of a joined record.
            if is_format_1 {
                survivor =
                    (Some(record), if survivor.0 == Some(record) { survivor.1 + 1 } else { 0 });
                place = survivor.1;
            }
            if identity.is_none() && (!is_format_1 || records.raw(record).is_some()) {
                text = records.text_digest(record);
            }
            let number = if identity.is_some() { 0 } else { self.first_record + record as u64 };
            let text = identity.or(text).unwrap_or_else(|| xxh3_128(&[]));
            digest([step.key_of_items(), purpose.into(), number.into(), place.into(), text])
        };
        origins.map(id).collect()
    }
}

pub(crate) fn digest(parts: impl IntoIterator<Item = u128>) -> u128 {
    xxh3_128(&parts.into_iter().flat_map(u128::to_le_bytes).collect::<Vec<_>>())
}
