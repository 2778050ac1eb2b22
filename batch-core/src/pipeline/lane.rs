//! A block's bookkeeping on its way through the stages.

use std::mem;
use std::ops::Range;

use anyhow::{Error, Result};
use batch_store::{Counts, Phase, Value};
use xxhash_rust::xxh3::xxh3_128;

use super::intake::Pace;
use super::parts::{Policy, Records};
use crate::engine::Tally;
use crate::work::{Ambient, catch};

/// Where in its block an item comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub chunk: usize,
    pub record: usize,
    /// Whether the item sums up earlier records, and this one only set it off.
    pub summary: bool,
}

/// Everything about one chunk that is committed with it.
#[derive(Default)]
pub(super) struct Marker {
    pub records: Range<usize>,
    pub counts: Counts,
    pub skips: Vec<Fault>,
    /// The state of each ordered stage after the chunk, if [`Snapshots`] asks for it.
    pub states: Vec<Value>,
}

pub(super) struct Fault {
    pub origin: Option<Origin>,
    pub phase: Phase,
    pub error: Error,
}

/// After which chunks of a block the ordered stages save their state.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Snapshots {
    Never,
    AtEnd,
    EachChunk,
}

pub struct Lane<'a> {
    pub policy: &'a Policy,
    pub(super) pace: &'a Pace,
    pub(super) ambient: &'a Ambient,
    /// The block's number in this execution.
    pub(super) ticket: u64,
    /// How many records of the input come before the block.
    pub(super) first_record: u64,
    /// The chunks that are still whole. The end of the input is a chunk with no records.
    pub(super) markers: Vec<Marker>,
    pub(super) snapshots: Snapshots,
    /// What happened to the chunk after the last whole one.
    pub(super) fault: Option<Fault>,
    /// The item at hand.
    pub at: Origin,
    phase: Phase,
}

impl<'a> Lane<'a> {
    pub(super) fn new(policy: &'a Policy, pace: &'a Pace, ambient: &'a Ambient) -> Self {
        Self {
            policy,
            pace,
            ambient,
            ticket: 0,
            first_record: 0,
            markers: Vec::new(),
            snapshots: Snapshots::Never,
            fault: None,
            at: Origin::default(),
            phase: Phase::Process,
        }
    }

    #[inline]
    pub(super) fn marker(&mut self) -> &mut Marker {
        &mut self.markers[self.at.chunk]
    }

    #[cfg(any(feature = "postgres", feature = "sqlite"))]
    pub(crate) fn counts_of(&mut self, chunk: usize) -> &mut Counts {
        &mut self.markers[chunk].counts
    }

    /// Calls `each` once per whole chunk, until it fails or panics.
    pub(super) fn drive(&mut self, mut each: impl FnMut(&mut Self) -> Result<()>) {
        for chunk in 0..self.markers.len() {
            self.at = Origin { chunk, record: self.markers[chunk].records.start, summary: false };
            let mut counters = mem::take(&mut self.marker().counts.counters);
            let result = Tally::collect(&mut counters, || {
                self.ambient.check()?;
                catch(|| each(self))
            });
            let mut counted = Counts::default();
            counted.counters = counters;
            self.marker().counts += &counted;
            if let Err(error) = result {
                let phase = mem::replace(&mut self.phase, Phase::Process);
                return self.cut(chunk, Fault { origin: Some(self.at), phase, error });
            }
        }
    }

    /// Decodes each record and gives `out` the item.
    #[inline]
    pub fn read_each<T>(
        &mut self,
        mut decode: impl FnMut(usize) -> Result<T>,
        mut out: impl FnMut(T, &mut Self) -> Result<()>,
    ) {
        self.drive(|lane| {
            for record in lane.marker().records.clone() {
                lane.at.record = record;
                match decode(record) {
                    Ok(item) => {
                        lane.marker().counts.read += 1;
                        out(item, lane)?;
                    }
                    Err(error) => lane.reject(Phase::Read, error)?,
                }
            }
            Ok(())
        });
    }

    /// Gives `out` those of the held-back `items` that belong to the current chunk.
    pub(super) fn replay<T>(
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
    pub(super) fn reject(&mut self, phase: Phase, error: Error) -> Result<()> {
        let error = self.policy.redact(error);
        if !self.policy.skips(&error) {
            self.phase = phase;
            return Err(error);
        }
        let origin = Some(self.at);
        self.marker().skips.push(Fault { origin, phase, error });
        Ok(())
    }

    /// Gives up `chunk` and those after it. Any earlier fault was in a later chunk.
    pub(super) fn cut(&mut self, chunk: usize, fault: Fault) {
        self.markers.truncate(chunk);
        self.fault = Some(fault);
    }

    pub(super) fn is_end_of_input(&self, chunk: usize) -> bool {
        self.markers[chunk].records.is_empty()
    }

    pub(super) fn wants_snapshot(&self, chunk: usize) -> bool {
        match self.snapshots {
            Snapshots::Never => self.is_end_of_input(chunk),
            Snapshots::AtEnd => chunk + 1 == self.markers.len(),
            Snapshots::EachChunk => true,
        }
    }

    /// Where an item comes from, in words.
    pub(crate) fn position(&self, records: &dyn Records, origin: Origin) -> String {
        let number = self.first_record + origin.record as u64 + 1;
        let record = records.position(origin.record).unwrap_or_else(|| format!("item {number}"));
        if origin.summary { format!("the total before {record}") } else { record }
    }

    /// Ids that stay the same across restarts and chunk sizes, and change with a record's text.
    /// `purpose` keeps the ids of different stages apart.
    pub(super) fn item_ids(
        &self,
        records: &dyn Records,
        purpose: u32,
        origins: impl Iterator<Item = Origin>,
    ) -> Vec<u128> {
        let mut previous = (None, 0u64);
        let id = |origin: Origin| {
            previous = if previous.0 == Some(origin.record) {
                (previous.0, previous.1 + 1)
            } else {
                (Some(origin.record), 0)
            };
            let (number, text) = records.identity(origin.record).map_or_else(
                || {
                    let text = records.raw(origin.record).map(|(bytes, _)| bytes);
                    (self.first_record + origin.record as u64, xxh3_128(&text.unwrap_or_default()))
                },
                |identity| (0, identity),
            );
            digest([self.policy.step.key, purpose.into(), number.into(), previous.1.into(), text])
        };
        origins.map(id).collect()
    }
}

pub(super) fn digest(parts: impl IntoIterator<Item = u128>) -> u128 {
    xxh3_128(&parts.into_iter().flat_map(u128::to_le_bytes).collect::<Vec<_>>())
}
