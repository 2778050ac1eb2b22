//! A step's rejects, in compressed packs under the number of their first.
//!
//! Like an output file they are written ahead of the checkpoint, whose count says how many are
//! valid. After a restart a pack may begin inside the one before it, and then overrides its rest.

use std::iter;
use std::ops::Range;

use lz4_flex::block::{compress_prepend_size, decompress_size_prepended};
use serde_bytes::{ByteBuf, Bytes};

use crate::record::encode;
use crate::{Order, Phase, Reject, Repository, Result, keys};

/// The first byte of a pack. Format 1 has each reject on its own, as a CBOR map.
const PACK: u8 = 1;
/// About how much to scan at a time.
const SCAN_BYTES: usize = 256 << 10;

pub(crate) fn pack(rejects: &[Reject]) -> Vec<u8> {
    let rows = rejects.iter().map(|Reject { phase, position, raw, wrapping, error }| {
        (phase, wrapping, position, raw.as_deref().map(Bytes::new), error)
    });
    [vec![PACK], compress_prepend_size(&encode(&rows.collect::<Vec<_>>()))].concat()
}

impl Repository {
    /// Those of a step's rejects that have these `numbers`, in input order. Only the numbers below
    /// its count of skips mean anything.
    pub fn rejects(
        &self,
        id: u64,
        path: &str,
        numbers: Range<u64>,
    ) -> impl Iterator<Item = Result<Reject>> + use<'_> {
        let mut packs = self.packs(keys::rejects(id, path), numbers.clone()).peekable();
        let unpacked = iter::from_fn(move || {
            Some(packs.next()?.and_then(|(first, bytes)| {
                let end = match packs.peek() {
                    Some(next) => next.as_ref().map_err(Clone::clone)?.0,
                    None => numbers.end,
                };
                let numbered = (first..end).zip(self.unpack(&bytes)?);
                let wanted = numbered.filter(|(number, _)| numbers.contains(number));
                Ok(wanted.map(|(_, reject)| reject).collect())
            }))
        });
        unpacked.flat_map(each)
    }

    /// The packs that may hold any of `numbers`, each with its first number.
    fn packs(
        &self,
        prefix: String,
        numbers: Range<u64>,
    ) -> impl Iterator<Item = Result<(u64, Vec<u8>)>> {
        // First the one that begins at or before the range, then those that begin inside it.
        let inside = numbers.start.saturating_add(1);
        let mut next = (!numbers.is_empty()).then_some((0..inside, Order::Descending, 1));
        let scans = iter::from_fn(move || {
            let (range, order, limit) = next.take().filter(|(range, ..)| !range.is_empty())?;
            let [start, end] = [range.start, range.end].map(|n| keys::reject(&prefix, n));
            let numbered = |(key, bytes): (String, _)| {
                let number = keys::number_of_reject(&key);
                Ok((number.ok_or_else(|| self.damaged(format!("it has a key {key:?}")))?, bytes))
            };
            let found = self.store.scan(&start..&end, order, limit).and_then(|found| {
                found.into_iter().map(numbered).collect::<Result<Vec<(u64, Vec<u8>)>>>()
            });
            if let Some(found) = found
                .as_ref()
                .ok()
                .filter(|found| order == Order::Descending || found.len() == limit)
            {
                let after = found.last().map_or(inside, |(first, _)| inside.max(first + 1));
                let largest = found.iter().map(|(_, bytes)| bytes.len()).max();
                let fitting = SCAN_BYTES.div_ceil(largest.unwrap_or(1).max(1));
                next = Some((after..numbers.end, Order::Ascending, fitting.min(2 * limit)));
            }
            Some(found)
        });
        scans.flat_map(each)
    }

    fn unpack(&self, bytes: &[u8]) -> Result<Vec<Reject>> {
        let [PACK, packed @ ..] = bytes else { return Ok(vec![self.decode(bytes)?]) };
        let rows = decompress_size_prepended(packed)
            .map_err(|error| self.damaged(format!("some rejects do not unpack: {error}")))?;
        let rows: Vec<(Phase, usize, String, Option<ByteBuf>, String)> = self.decode(&rows)?;
        let rejects = rows.into_iter().map(|(phase, wrapping, position, raw, error)| Reject {
            phase,
            position,
            raw: raw.map(ByteBuf::into_vec),
            wrapping,
            error,
        });
        Ok(rejects.collect())
    }
}

fn each<T>(all: Result<Vec<T>>) -> Vec<Result<T>> {
    all.map_or_else(|error| vec![Err(error)], |all| all.into_iter().map(Ok).collect())
}
