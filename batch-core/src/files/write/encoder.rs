//! The half of a file writer that the workers share.

use std::ops::Range;

use anyhow::Result;

use super::names::spell_key;
use super::{Amount, KeyOf};
use crate::files::compression::Compression;
use crate::files::format::{Output, Style, WriteFormat};
use crate::pipeline::BadRecord;
use crate::pipeline::parts::Encoder;
use crate::rows::Text;
use crate::secret::quoted;

pub struct FileEncoder<T, F> {
    pub format: F,
    pub style: Style,
    pub amounts: Vec<Amount<T>>,
    /// With the most bytes that one may have in a name.
    pub key: Option<(KeyOf<T>, usize)>,
    pub compression: Option<Compression>,
}

/// One block's items, encoded.
#[derive(Default)]
pub struct Encoded {
    pub output: Output,
    /// Where each item's bytes end.
    pub ends: Vec<usize>,
    /// Each item's, if they have any.
    pub keys: Vec<Text>,
    /// Each item's amounts.
    pub amounts: Vec<i128>,
    /// The bytes of all whole chunks, compressed in parallel in the hope that all are written.
    pub packed: Option<(Range<usize>, Vec<u8>)>,
}

impl Encoded {
    pub fn bytes_of(&self, items: &Range<usize>) -> Range<usize> {
        let before = |item: usize| item.checked_sub(1).map_or(0, |last| self.ends[last]);
        before(items.start)..before(items.end)
    }
}

impl<T, F: WriteFormat<T>> Encoder<T> for FileEncoder<T, F> {
    type Batch = Encoded;

    #[inline]
    fn put(&self, batch: &mut Encoded, item: T) -> Result<()> {
        self.format.encode(&item, &self.style, &mut batch.output)?;
        for amount in &self.amounts {
            batch.amounts.push(amount(&item)?);
        }
        if let Some((key_of, longest)) = &self.key {
            batch.keys.push(checked(key_of(&item), *longest)?);
        }
        batch.ends.push(batch.output.bytes.len());
        Ok(())
    }

    fn truncate(&self, batch: &mut Encoded, items: usize) {
        batch.output.bytes.truncate(batch.bytes_of(&(0..items)).end);
        batch.output.columns = batch.output.columns.take().or_else(|| self.format.columns());
        batch.ends.truncate(items);
        batch.keys.truncate(items);
        batch.amounts.truncate(items * self.amounts.len());
    }

    #[inline]
    fn bytes(&self, batch: &Encoded) -> usize {
        batch.output.bytes.len() + size_of_val(&batch.ends[..])
    }

    fn close(&self, batch: &mut Encoded, items: usize) {
        batch.packed = self.compression.and_then(|compression| {
            let bytes = batch.bytes_of(&(0..items));
            Some((bytes.clone(), (compression.compress)(&batch.output.bytes[bytes]).ok()?))
        });
    }
}

fn checked(key: Text, longest: usize) -> Result<Text, BadRecord> {
    let problem = match key.as_bytes().len() {
        0 => "the key of its file is empty".into(),
        len if len * 3 <= longest || spell_key(&key).len() <= longest => return Ok(key),
        _ => format!("the key of its file is longer than the {longest} bytes that fit in a name"),
    };
    Err(BadRecord::new(None, problem, (!key.is_empty()).then(|| format!(": {}", quoted(&key)))))
}
