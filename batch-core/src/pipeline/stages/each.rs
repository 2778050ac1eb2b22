//! The stages that have no state: `map`, `try_map`, `filter` and `flat_map`.

use anyhow::Result;
use batch_store::Phase;

use crate::pipeline::Pipeline;
use crate::pipeline::block::tracker::Tracker;
use crate::pipeline::parts::{Flow, Opening};

/// What a stage makes of one item.
pub trait Apply<T>: Sync {
    type Out: IntoIterator;
    /// Whether that may be several items.
    const EXPANDS: bool;

    fn apply(&self, item: T) -> Result<Self::Out>;
}

macro_rules! stages {
    ($($stage:ident<$($generic:ident $(: $bound:path)?),*>($input:ty) -> $output:ty => $out:ty, $expands:literal: |$f:ident, $item:ident| $apply:expr;)*) => {$(
        pub struct $stage<F>(pub(crate) F);

        impl<T, $($generic $(: $bound)?,)* F: Fn($input) -> $output + Sync> Apply<T> for $stage<F> {
            type Out = $out;
            const EXPANDS: bool = $expands;

            #[inline]
            fn apply(&self, $item: T) -> Result<$out> {
                let $f = &self.0;
                $apply
            }
        }
    )*};
}

stages! {
    Map<U>(T) -> U => Option<U>, false: |f, item| Ok(Some(f(item)));
    TryMap<U>(T) -> Result<U> => Option<U>, false: |f, item| f(item).map(Some);
    Filter<>(&T) -> bool => Option<T>, false: |keep, item| Ok(keep(&item).then_some(item));
    FlatMap<I: IntoIterator>(T) -> I => I, true: |f, item| Ok(f(item));
}

/// A pipeline with one more stage that has no state.
#[must_use = "a pipeline does nothing until `write` or `fold` runs it"]
pub struct Each<P, F> {
    pub(crate) before: P,
    pub(crate) f: F,
}

impl<P: Pipeline, F: Apply<P::Item>> Pipeline for Each<P, F> {
    type Item = <F::Out as IntoIterator>::Item;
    type Cursor = P::Cursor;
    type Flow = Each<P::Flow, F>;

    fn assemble(self, opening: &mut Opening) -> Result<(Self::Cursor, Self::Flow)> {
        let (cursor, before) = self.before.assemble(opening)?;
        Ok((cursor, Each { before, f: self.f }))
    }
}

impl<P: Flow, F: Apply<P::Item>> Flow for Each<P, F> {
    type Block = P::Block;
    type Item = <F::Out as IntoIterator>::Item;

    #[inline]
    fn run(
        &self,
        block: &P::Block,
        tracker: &mut Tracker,
        mut out: impl FnMut(Self::Item, &mut Tracker) -> Result<()>,
    ) {
        self.before.run(block, tracker, |item, tracker| {
            let items = match self.f.apply(item) {
                Ok(items) => items,
                Err(error) => return tracker.reject(Phase::Process, error),
            };
            let (mut filtered, origin) = (1, tracker.at);
            for (index, item) in items.into_iter().enumerate() {
                if F::EXPANDS {
                    tracker.at = origin.offshoot(index);
                }
                filtered = 0;
                out(item, tracker)?;
            }
            tracker.marker().counts.filtered += filtered;
            Ok(())
        });
    }
}
