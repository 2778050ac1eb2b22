//! `sorted_by_key` and `unique_by`, and a spill that only keeps its items.

use std::marker::PhantomData;

use anyhow::Result;

use super::block::{Parts, Unpack};
use super::cursor::{Feed, SpillCursor, Unpacking, check_stop};
pub use super::sink::Key;
use super::sink::by_key;
use crate::pipeline::Pipeline;
use crate::pipeline::parts::{Decode, Flow, Opening, Source};
use crate::pipeline::plan::Plan;
use crate::pipeline::spill::{Merger, Runs};
use crate::pipeline::stages::call::Caller;
use crate::pipeline::stages::each::Each;
use crate::pipeline::stages::ordered::{Machine, Ordered};
use crate::value::Storable;
use crate::value::packed::unpack;

/// The stage that [`Pipeline::sorted_by_key`] or [`Pipeline::unique_by`] adds.
#[must_use = "a pipeline does nothing until `write` or `fold` runs it"]
pub struct Sorted<P, KeyOf> {
    before: P,
    key_of: KeyOf,
    purpose: Purpose,
    phase: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Sort,
    Unique,
    Keep,
    Snapshot,
}

impl<P, KeyOf> Sorted<P, KeyOf> {
    pub(crate) fn new(before: P, key_of: KeyOf, purpose: Purpose) -> Self {
        Self { before, key_of, purpose, phase: 0 }
    }
}

/// The items of a pipeline, in their own order, once all have been spilled.
pub type Snapshot<P> = Sorted<P, fn(&<P as Pipeline>::Item)>;

/// For a source that can be read only from its start: reads all of it into a spill, from which the
/// rest of the pipeline can resume. The source never gets a position.
pub fn snapshot<S: Source>(source: S) -> Snapshot<S> {
    Sorted::new(source, |_| (), Purpose::Snapshot)
}

impl<P, K, KeyOf> Pipeline for Sorted<P, KeyOf>
where
    P: Pipeline<Item: Storable>,
    K: Key,
    KeyOf: Fn(&P::Item) -> K + Sync,
{
    type Item = P::Item;
    type Cursor = SpillCursor<InOrder<K, P::Item>>;
    type Flow = Unpacking<InOrder<K, P::Item>>;

    fn survey<'p>(&mut self, plan: &mut Plan<'p>)
    where
        Self: 'p,
    {
        let doing = match self.purpose {
            Purpose::Sort => "sorting",
            Purpose::Unique => "finding duplicates",
            Purpose::Keep | Purpose::Snapshot => "reading",
        };
        self.phase = plan.end_phase(&mut self.before, doing).end - 1;
        plan.phases[self.phase].is_resumable = self.purpose != Purpose::Snapshot;
    }

    fn assemble<'p>(
        self,
        opening: &mut Opening,
        plan: &mut Plan<'p>,
    ) -> Result<(Self::Cursor, Self::Flow)>
    where
        Self: 'p,
    {
        let sorter = plan.assemble((self.before, self.phase), opening, by_key(self.key_of))?;
        let is_unique = self.purpose == Purpose::Unique;
        SpillCursor::open(
            InOrder { merger: Merger::default(), is_unique, item: PhantomData },
            &[sorter],
            opening,
        )
    }
}

pub struct InOrder<K, T> {
    merger: Merger<K>,
    is_unique: bool,
    item: PhantomData<fn() -> T>,
}

impl<K: Key, T: Storable> Feed for InOrder<K, T> {
    type Unpack = Self;

    fn open(&mut self, runs: &[Runs], marks: &[u64]) -> Result<()> {
        Merger::open(&runs[0], marks).map(|merger| self.merger = merger)
    }

    fn marks(&self, out: &mut Vec<u64>) {
        out.extend(self.merger.marks());
    }

    #[inline]
    fn next(&mut self, out: &mut Parts) -> Result<Option<u64>> {
        if self.merger.key().is_none() {
            return Ok(None);
        }
        let record = self.merger.record();
        out.push(record.body, &[], record.tag);
        let (key, mut dropped) = (self.merger.pop()?, 0);
        while self.is_unique && self.merger.is_at(key.as_ref()) {
            self.merger.pop()?;
            dropped += 1;
            check_stop(dropped)?;
        }
        Ok(Some(dropped))
    }
}

impl<K, T: Storable> Unpack for InOrder<K, T> {
    type Item = T;

    #[inline(always)]
    fn unpack(item: &str, _: &str) -> Result<T> {
        unpack(item)
    }
}

/// The flow of a pipeline `P` that is to be a side of `merge_join`, which takes items straight from a
/// cursor. If there are stages in between, their output is spilled first.
#[diagnostic::on_unimplemented(
    message = "after stages, `merge_join` needs items that are `Storable`"
)]
pub trait Joinable<P> {
    type Side;

    fn side(pipeline: P) -> Self::Side;
}

pub type SideOf<P> = <<P as Pipeline>::Flow as Joinable<P>>::Side;

impl<B, P> Joinable<P> for Decode<B> {
    type Side = P;

    fn side(pipeline: P) -> P {
        pipeline
    }
}

macro_rules! staged {
    ($([$($generics:tt)*] $flow:ty;)*) => {$(
        impl<P: Pipeline<Item: Storable>, $($generics)*> Joinable<P> for $flow {
            type Side = Snapshot<P>;

            fn side(pipeline: P) -> Snapshot<P> {
                Sorted::new(pipeline, |_| (), Purpose::Keep)
            }
        }
    )*};
}

staged! {
    [W, F] Each<W, F>;
    [W, F] Caller<W, F>;
    [W: Flow, M: Machine<W::Item>] Ordered<W, M>;
}
