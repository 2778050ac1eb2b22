use std::fmt;
use std::ops::Range;

use anyhow::Error;
use batch_store::{Counts, Phase};

use crate::pipeline::block::records::Records;
use crate::pipeline::block::tracker::{Fault, Origin, Tracker};

/// Some consecutive items of a batch, on their way to a sink.
pub struct Delivery<'a, 't> {
    pub(crate) chunks: Range<usize>,
    /// Whether a part of the first chunk has been written.
    pub(crate) is_continued: bool,
    /// Whether more items of the last chunk may follow.
    pub(crate) is_partial: bool,
    /// Of all the batch's items.
    pub(crate) origins: &'a [Origin],
    pub(crate) tracker: &'a mut Tracker<'t>,
    pub(crate) records: &'a dyn Records,
    /// Whether another sink has the same items, so that this one cannot leave any out.
    pub(crate) is_shared: bool,
    /// How many more items may be skipped.
    pub(crate) skips_left: u64,
}

impl<'t> Delivery<'_, 't> {
    /// The numbers of the items to write. They follow those of the last write of the same batch.
    pub fn items(&self) -> Range<usize> {
        self.items_of(self.chunks.clone())
    }

    pub(crate) fn items_of(&self, chunks: Range<usize>) -> Range<usize> {
        let before = |chunk| self.origins.partition_point(|origin| origin.chunk < chunk);
        before(chunks.start)..before(chunks.end)
    }

    /// Where an item comes from, in words.
    pub(crate) fn place(&self, item: usize) -> String {
        self.tracker.place(self.records, self.origins[item])
    }

    /// Those of an item's chunk.
    pub(crate) fn counts(&mut self, item: usize) -> &mut Counts {
        &mut self.tracker.markers[self.origins[item].chunk].counts
    }

    /// Counts an item as skipped rather than written.
    pub(crate) fn skip(&mut self, item: usize, error: Error) {
        let origin = self.origins[item];
        self.skips_left = self.skips_left.saturating_sub(1);
        let marker = &mut self.tracker.markers[origin.chunk];
        marker.counts.written -= 1;
        marker.skips.push(Fault { origin: Some(origin), phase: Phase::Write, error });
    }

    /// Reports that the chunks before `chunk` are written, and nothing from there on.
    pub(crate) fn stop_at(&mut self, chunk: usize, error: Error) {
        self.chunks.end = chunk;
        self.tracker.cut(chunk, Fault { origin: None, phase: Phase::Write, error });
    }

    /// Has `write` deliver the same chunks from another batch, whose items have these `origins`.
    pub(crate) fn divert<T>(
        &mut self,
        (origins, is_shared): (&[Origin], bool),
        write: impl FnOnce(&mut Delivery<'_, 't>) -> T,
    ) -> T {
        let mut inner = Delivery {
            chunks: self.chunks.clone(),
            origins,
            tracker: &mut *self.tracker,
            is_shared: self.is_shared || is_shared,
            ..*self
        };
        let written = write(&mut inner);
        (self.chunks, self.skips_left) = (inner.chunks, inner.skips_left);
        written
    }
}

impl fmt::Debug for Delivery<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Delivery").field(&self.items()).finish()
    }
}
