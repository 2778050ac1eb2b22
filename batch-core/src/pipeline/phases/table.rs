//! The totals of an `aggregate`, for as long as they fit in memory.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasherDefault, Hasher};
use std::mem::needs_drop;

use super::sink::Key;
use crate::value::Storable;
use crate::value::packed::packed_len;

/// Beside an entry's own size: its share of the two indexes, and of spare capacity.
const INDEX_BYTES: usize = 64;
/// Entries that own memory are measured again once so many items may have made them grow by a few bytes.
const FEWEST_ITEMS: usize = 4096;
const BYTES_PER_ITEM: usize = 256;
/// What a value in memory may take for each byte of its packed form.
const EXPANSION: usize = 4;

pub struct Table<K, S> {
    entries: Vec<(K, S)>,
    in_order: BTreeMap<K, u32>,
    /// A short cut, by a key's digest. Keys that are equal may have several, as `1.0` and `1.00` do.
    by_digest: HashMap<u64, u32, BuildHasherDefault<Digest>>,
    /// What the keys own, and what the totals did when they were last measured.
    key_bytes: usize,
    total_bytes: usize,
    items_since: usize,
}

impl<K: Key + Clone, S: Storable + Clone> Table<K, S> {
    pub fn new() -> Self {
        let (entries, in_order, by_digest) = Default::default();
        Self { entries, in_order, by_digest, key_bytes: 0, total_bytes: 0, items_since: 0 }
    }

    #[inline(always)]
    pub fn total(&mut self, key: &K, digest: u64, zero: &S) -> &mut S {
        self.items_since += 1;
        let index = match self.by_digest.get(&digest) {
            Some(&index) if self.entries[index as usize].0.cmp(key).is_eq() => index,
            _ => self.find(key, digest, zero),
        };
        &mut self.entries[index as usize].1
    }

    #[cold]
    fn find(&mut self, key: &K, digest: u64, zero: &S) -> u32 {
        let index = *self.in_order.entry(key.clone()).or_insert_with(|| {
            self.key_bytes += if needs_drop::<K>() { 2 * packed_len(key) } else { 0 };
            self.entries.push((key.clone(), zero.clone()));
            self.entries.len() as u32 - 1
        });
        self.by_digest.insert(digest, index);
        index
    }

    /// About how much memory it takes.
    pub fn bytes(&mut self) -> usize {
        let patience = FEWEST_ITEMS.max(self.entries.len()).max(self.total_bytes / BYTES_PER_ITEM);
        if needs_drop::<S>() && self.items_since >= patience {
            let packed: usize = self.entries.iter().map(|entry| packed_len(&entry.1)).sum();
            (self.total_bytes, self.items_since) = (EXPANSION * packed, 0);
        }
        let entry = size_of::<(K, S)>() + size_of::<K>() + INDEX_BYTES;
        self.by_digest.len().max(self.entries.len()) * entry + self.key_bytes + self.total_bytes
    }

    /// In the order of their keys.
    pub fn entries(&self) -> impl Iterator<Item = &(K, S)> {
        self.in_order.values().map(|&index| &self.entries[index as usize])
    }
}

/// A digest needs no hashing.
#[derive(Default)]
struct Digest(u64);

impl Hasher for Digest {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.first_chunk().copied().map_or(0, u64::from_ne_bytes);
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}
