//! The destination of a phase: items are packed on all cores, and go to a sorter in order.

use std::collections::VecDeque;

use anyhow::Result;

use super::tag::Tagger;
use crate::pipeline::error::Unskippable;
use crate::pipeline::parts::{Delivery, Encoder, Opening, Sink};
use crate::pipeline::spill::{Record, Sorter};
use crate::value::Storable;
use crate::value::packed::Packer;

/// What items can be sorted by: any owned value with an order that serde can write and read.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a key",
    note = "use an owned type with `#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]`",
    note = "for a field that is not `Copy`, return a `.clone()` of it",
    note = "a float has no order; use `Decimal`, or an integer of its smallest unit"
)]
pub trait Key: Ord + Storable + Send + 'static {}

#[diagnostic::do_not_recommend]
impl<K: Ord + Storable + Send + 'static> Key for K {}

/// One worker's items.
pub struct Packed<K> {
    /// Of those that have not been written.
    pub keys: VecDeque<K>,
    bytes: Vec<u8>,
    /// Of each one's key, and of the item after that.
    ends: Vec<(usize, usize)>,
    packers: [Packer; 2],
}

impl<K> Default for Packed<K> {
    fn default() -> Self {
        let (keys, bytes, ends, packers) = Default::default();
        Self { keys, bytes, ends, packers }
    }
}

impl<K: Key> Packed<K> {
    #[inline(always)]
    pub fn push<T: Storable>(&mut self, key: K, item: &T) -> Result<()> {
        // It is the type that is at fault.
        let unskippable = |error: anyhow::Error| Unskippable(error.to_string());
        self.packers[0].pack_key(&key, &mut self.bytes).map_err(unskippable)?;
        let middle = self.bytes.len();
        self.packers[1].pack(item, &mut self.bytes).map_err(unskippable)?;
        self.ends.push((middle, self.bytes.len()));
        self.keys.push_back(key);
        Ok(())
    }

    /// `names` is [`wants_names`].
    pub fn truncate(&mut self, items: usize, names: bool) {
        self.keys.truncate(items);
        self.ends.truncate(items);
        self.bytes.truncate(self.start_of(items));
        self.packers.iter_mut().for_each(|packer| packer.names |= names);
    }

    pub fn size(&self) -> usize {
        self.bytes.len() + self.ends.len() * size_of::<(K, usize, usize)>()
    }

    #[inline(always)]
    fn start_of(&self, item: usize) -> usize {
        item.checked_sub(1).map_or(0, |last| self.ends[last].1)
    }

    /// Gives `sorter` the first item that it has not had, which has this number.
    #[inline(always)]
    pub fn pass_on(&mut self, item: usize, tag: u64, sorter: &mut Sorter<K>) -> Result<()> {
        let (start, (middle, end)) = (self.start_of(item), self.ends[item]);
        let record =
            Record { key: &self.bytes[start..middle], body: &self.bytes[middle..end], tag };
        self.keys.pop_front().map_or(Ok(()), |key| sorter.add(key, record))
    }
}

/// Whether another build may read the spill, whose structs may have their fields in another order.
pub fn wants_names(opening: &Opening) -> bool {
    opening.step().version().is_some()
}

pub struct KeyEncoder<KeyOf> {
    key_of: KeyOf,
    names: bool,
}

impl<T: Storable, K: Key, KeyOf: Fn(&T) -> K + Sync> Encoder<T> for KeyEncoder<KeyOf> {
    type Batch = Packed<K>;

    #[inline]
    fn put(&self, batch: &mut Packed<K>, item: T) -> Result<()> {
        batch.push((self.key_of)(&item), &item)
    }

    fn truncate(&self, batch: &mut Packed<K>, items: usize) {
        batch.truncate(items, self.names);
    }

    #[inline]
    fn bytes(&self, batch: &Packed<K>) -> usize {
        batch.size()
    }
}

pub struct SortSink<K> {
    pub sorter: Sorter<K>,
    tagger: Tagger,
}

impl<K: Key> SortSink<K> {
    pub fn open(opening: &Opening, sorter: u32) -> Self {
        Self { sorter: Sorter::open(&opening.spills, sorter), tagger: Tagger::new(opening) }
    }
}

/// Both halves of the destination that sorts by `key_of`.
pub fn by_key<K: Key, KeyOf>(
    key_of: KeyOf,
) -> impl FnOnce(&Opening, u32) -> Result<(KeyEncoder<KeyOf>, SortSink<K>)> {
    |opening, sorter| {
        Ok((KeyEncoder { key_of, names: wants_names(opening) }, SortSink::open(opening, sorter)))
    }
}

impl<K: Key> Sink for SortSink<K> {
    type Batch = Packed<K>;
    type State = ();

    fn write(&mut self, batch: &mut Packed<K>, delivery: &mut Delivery) -> Result<()> {
        for item in delivery.items() {
            batch.pass_on(item, self.tagger.tag(delivery, item), &mut self.sorter)?;
        }
        self.sorter.cut_if_full()
    }

    fn checkpoint(&mut self) -> Result<()> {
        self.sorter.checkpoint()
    }
}
