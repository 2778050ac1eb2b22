//! The stages that have no state: `map`, `try_map`, `filter` and `flat_map`.

use anyhow::Result;
use batch_store::Phase;

use super::parts::{Flow, Opening};
use super::{Lane, Pipeline};

pub struct Each<P, F> {
    before: P,
    f: F,
}

impl<P: Pipeline, I: IntoIterator, F: Fn(P::Item) -> Result<I> + Sync> Each<P, F> {
    pub(super) fn new(before: P, f: F) -> Self {
        Self { before, f }
    }
}

impl<P: Pipeline, I: IntoIterator, F: Fn(P::Item) -> Result<I> + Sync> Pipeline for Each<P, F> {
    type Item = I::Item;
    type Feed = P::Feed;
    type Flow = Each<P::Flow, F>;

    fn assemble(self, opening: &mut Opening) -> Result<(Self::Feed, Self::Flow)> {
        let (feed, before) = self.before.assemble(opening)?;
        Ok((feed, Each { before, f: self.f }))
    }
}

impl<P: Flow, I: IntoIterator, F: Fn(P::Item) -> Result<I> + Sync> Flow for Each<P, F> {
    type Block = P::Block;
    type Item = I::Item;

    #[inline]
    fn run(
        &self,
        block: &mut P::Block,
        lane: &mut Lane,
        mut out: impl FnMut(I::Item, &mut Lane) -> Result<()>,
    ) {
        self.before.run(block, lane, |item, lane| {
            let items = match (self.f)(item) {
                Ok(items) => items,
                Err(error) => return lane.reject(Phase::Process, error),
            };
            let mut filtered = 1;
            for item in items {
                filtered = 0;
                out(item, lane)?;
            }
            lane.marker().counts.filtered += filtered;
            Ok(())
        });
    }
}
