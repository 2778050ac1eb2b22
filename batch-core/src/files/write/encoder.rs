//! The half of a file writer that the workers share.

use std::ops::Range;

use anyhow::Result;

use super::Amount;
use crate::files::compression::Compression;
use crate::files::format::{Output, Style, WriteFormat};
use crate::pipeline::Lane;
use crate::pipeline::parts::Encoder;

pub struct FileEncoder<T, F> {
    pub format: F,
    pub style: Style,
    pub amounts: Vec<Amount<T>>,
    pub compression: Option<Compression>,
}

/// One block's items, encoded.
#[derive(Default)]
pub struct Encoded {
    pub output: Output,
    /// Each item's chunk, and where its bytes end.
    ends: Vec<(usize, usize)>,
    /// Each item's amounts.
    pub amounts: Vec<i128>,
    /// The bytes of all whole chunks, compressed in parallel in the hope that all are written.
    pub packed: Option<(Range<usize>, Vec<u8>)>,
}

impl Encoded {
    pub fn items_of(&self, chunks: &Range<usize>) -> Range<usize> {
        let before = |chunk| self.ends.partition_point(|end| end.0 < chunk);
        before(chunks.start)..before(chunks.end)
    }

    pub fn bytes_of(&self, items: &Range<usize>) -> Range<usize> {
        let before = |item: usize| item.checked_sub(1).map_or(0, |last| self.ends[last].1);
        before(items.start)..before(items.end)
    }
}

impl<T, F: WriteFormat<T>> Encoder<T> for FileEncoder<T, F> {
    type Batch = Encoded;

    fn clear(&self, batch: &mut Encoded) {
        batch.output.bytes.clear();
        batch.output.columns = batch.output.columns.take().or_else(|| self.format.columns());
        batch.ends.clear();
        batch.amounts.clear();
    }

    #[inline]
    fn put(&self, batch: &mut Encoded, item: T, lane: &Lane) -> Result<()> {
        let start = batch.output.bytes.len();
        self.format
            .encode(&item, &self.style, &mut batch.output)
            .inspect_err(|_| batch.output.bytes.truncate(start))?;
        batch.amounts.extend(self.amounts.iter().map(|amount| amount(&item)));
        batch.ends.push((lane.at.chunk, batch.output.bytes.len()));
        Ok(())
    }

    #[inline]
    fn bytes(&self, batch: &Encoded) -> usize {
        batch.output.bytes.len() + size_of_val(&batch.ends[..])
    }

    fn undo(&self, batch: &mut Encoded) {
        batch.ends.pop();
        batch.output.bytes.truncate(batch.ends.last().map_or(0, |last| last.1));
        batch.amounts.truncate(batch.ends.len() * self.amounts.len());
    }

    fn close(&self, batch: &mut Encoded, chunks: usize) {
        batch.packed = self.compression.and_then(|compression| {
            let bytes = batch.bytes_of(&batch.items_of(&(0..chunks)));
            Some((bytes.clone(), (compression.compress)(&batch.output.bytes[bytes]).ok()?))
        });
    }
}
