//! Packed items on their way to a worker, which unpacks them.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::sync::{Arc, LazyLock};

use anyhow::Result;
use batch_store::{FileName, Progress, Wrapping};
use serde::Serialize;

use super::tag::{self, SUMMARY};
use crate::pipeline::error::Unskippable;
use crate::pipeline::parts::{Block, Records, Spot};
use crate::pipeline::spill::Tag;
use crate::value;

/// An item that comes out of a spill in two packed parts, of which either may be empty.
pub trait Unpack {
    type Item: Serialize;

    fn unpack(first: &str, second: &str) -> Result<Self::Item>;

    /// What to call one that sums up others.
    fn name(_item: &Self::Item) -> String {
        "a total".into()
    }
}

#[derive(Default)]
pub struct Parts {
    bytes: Vec<u8>,
    /// Where each item's first part starts, where its second starts and ends, and its tag.
    spans: Vec<([usize; 3], Tag)>,
    /// The bytes of the records that have been read for them, beyond their own.
    pub consumed: usize,
}

impl Parts {
    #[inline(always)]
    pub fn push(&mut self, first: &[u8], second: &[u8], tag: Tag) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(first);
        if !second.is_empty() {
            self.bytes.extend_from_slice(second);
        }
        self.spans.push(([start, start + first.len(), self.bytes.len()], tag));
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.spans.clear();
        self.consumed = 0;
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes.len() + self.consumed
    }

    /// Both parts of an item, if there is one with this number.
    #[inline]
    pub fn get(&self, item: usize) -> Option<&[u8]> {
        self.spans.get(item).map(|&([start, _, end], _)| &self.bytes[start..end])
    }
}

pub struct SpillBlock<U> {
    pub parts: Parts,
    /// The position after each chunk, each `width` long.
    pub marks: Vec<u64>,
    pub width: usize,
    /// The length of all runs.
    pub total: u64,
    pub files: Arc<Vec<FileName>>,
    item: PhantomData<fn() -> U>,
}

impl<U> Default for SpillBlock<U> {
    fn default() -> Self {
        let (parts, marks, width, total, files, item) = Default::default();
        Self { parts, marks, width, total, files, item }
    }
}

impl<U: Unpack> SpillBlock<U> {
    fn marks(&self, chunk: usize) -> &[u64] {
        &self.marks[chunk * self.width..][..self.width]
    }

    /// `text` is all of the block's bytes, or empty.
    #[inline(always)]
    fn decode_in(&self, record: usize, text: &str) -> Result<U::Item> {
        let ([start, middle, end], _) = self.parts.spans[record];
        let part = |from, to| {
            text.get(from..to).map_or_else(|| str::from_utf8(&self.parts.bytes[from..to]), Ok)
        };
        U::unpack(part(start, middle)?, part(middle, end)?)
            .map_err(|error| Unskippable(error.to_string()).into())
    }

    fn item(&self, record: usize) -> Option<U::Item> {
        self.parts.get(record).and_then(|_| self.decode(record).ok())
    }
}

impl<U: Unpack> Block for SpillBlock<U> {
    type Item = U::Item;
    type Position = Vec<u64>;

    fn position(&self, chunk: usize) -> Result<Vec<u64>> {
        Ok(self.marks(chunk).into())
    }

    fn decode(&self, record: usize) -> Result<U::Item> {
        self.decode_in(record, "")
    }

    #[inline]
    fn decoder(&self) -> impl FnMut(usize) -> Result<U::Item> {
        let text = simdutf8::basic::from_utf8(&self.parts.bytes).unwrap_or_default();
        #[inline(always)]
        move |record| self.decode_in(record, text)
    }
}

impl<U: Unpack> Records for SpillBlock<U> {
    fn progress(&self, chunk: usize) -> Option<Progress> {
        Some(Progress { done: self.total.min(self.marks(chunk).iter().sum()), total: self.total })
    }

    #[inline]
    fn tag(&self, record: usize) -> Option<Tag> {
        self.parts.spans.get(record).map(|span| span.1)
    }

    fn spot(&self, record: usize) -> Option<Spot<'_>> {
        tag::spot(self.tag(record)?, &self.files)
    }

    fn place(&self, record: usize) -> Option<String> {
        Some(match (self.spot(record), self.tag(record)) {
            (Some(spot), _) => spot.to_string(),
            (_, None) => "the end of the input".into(),
            (_, Some(SUMMARY)) => U::name(&self.item(record)?),
            (_, Some(number)) => format!("item {number}"),
        })
    }

    /// As a line of JSON.
    fn raw(&self, record: usize) -> Option<(Cow<'_, [u8]>, &Wrapping)> {
        static LINES: LazyLock<Wrapping> = LazyLock::new(Wrapping::lines);
        let item = self.item(record)?;
        let json =
            serde_json::to_vec(&item).unwrap_or_else(|_| value::show(&item).to_string().into());
        Some((json.into(), &LINES))
    }

    fn bytes(&self, record: usize) -> usize {
        self.parts.get(record).map_or(0, <[u8]>::len)
    }

    /// Not of its bytes, which may differ when a total or a plain call's spill is made again.
    fn text_digest(&self, record: usize) -> Option<u128> {
        self.item(record).map(|item| value::fingerprint(&item).into())
    }
}
