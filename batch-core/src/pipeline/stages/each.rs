//! The stages that have no state: `map`, `try_map`, `filter` and `flat_map`.

use anyhow::Result;
use batch_store::Phase;

use crate::pipeline::Pipeline;
use crate::pipeline::block::tracker::Tracker;
use crate::pipeline::parts::{Flow, Opening};
use crate::pipeline::plan::Plan;

/// What a stage makes of one item. It passes that on by itself, since any wrapper would be a copy.
pub trait Apply<T>: Sync {
    type Out;

    fn apply(
        &self,
        item: T,
        tracker: &mut Tracker,
        out: &mut impl FnMut(Self::Out, &mut Tracker) -> Result<()>,
    ) -> Result<()>;
}

macro_rules! stages {
    ($($stage:ident<$($generic:ident $(: $bound:path)?),*>($input:ty) -> $output:ty => $made:ty: |$f:ident, $item:ident, $tracker:ident, $out:ident| $apply:expr;)*) => {$(
        pub struct $stage<F>(pub(crate) F);

        impl<T, $($generic $(: $bound)?,)* F: Fn($input) -> $output + Sync> Apply<T> for $stage<F> {
            type Out = $made;

            #[inline(always)]
            fn apply(
                &self,
                $item: T,
                $tracker: &mut Tracker,
                $out: &mut impl FnMut($made, &mut Tracker) -> Result<()>,
            ) -> Result<()> {
                let $f = &self.0;
                $apply
            }
        }
    )*};
}

stages! {
    Map<U>(T) -> U => U: |f, item, tracker, out| out(f(item), tracker);
    TryMap<U>(T) -> Result<U> => U: |f, item, tracker, out| match f(item) {
        Ok(made) => out(made, tracker),
        Err(error) => tracker.reject(Phase::Process, error),
    };
    Filter<>(&T) -> bool => T: |keep, item, tracker, out| {
        if keep(&item) {
            return out(item, tracker);
        }
        tracker.marker().counts.filtered += 1;
        Ok(())
    };
    FlatMap<I: IntoIterator>(T) -> I => I::Item: |f, item, tracker, out| {
        let (mut filtered, origin) = (1, tracker.at);
        for (index, made) in f(item).into_iter().enumerate() {
            (filtered, tracker.at) = (0, origin.offshoot(index));
            out(made, tracker)?;
        }
        tracker.marker().counts.filtered += filtered;
        Ok(())
    };
}

/// A pipeline with one more stage that has no state.
#[must_use = "a pipeline does nothing until `write` or `fold` runs it"]
pub struct Each<P, F> {
    pub(crate) before: P,
    pub(crate) f: F,
}

impl<P: Pipeline, F: Apply<P::Item>> Pipeline for Each<P, F> {
    type Item = F::Out;
    type Cursor = P::Cursor;
    type Flow = Each<P::Flow, F>;

    fn survey<'p>(&mut self, plan: &mut Plan<'p>)
    where
        Self: 'p,
    {
        self.before.survey(plan);
    }

    fn assemble<'p>(
        self,
        opening: &mut Opening,
        plan: &mut Plan<'p>,
    ) -> Result<(Self::Cursor, Self::Flow)>
    where
        Self: 'p,
    {
        let (cursor, before) = self.before.assemble(opening, plan)?;
        Ok((cursor, Each { before, f: self.f }))
    }
}

impl<P: Flow, F: Apply<P::Item>> Flow for Each<P, F> {
    type Block = P::Block;
    type Item = F::Out;

    #[inline]
    fn run(
        &self,
        block: &P::Block,
        tracker: &mut Tracker,
        mut out: impl FnMut(Self::Item, &mut Tracker) -> Result<()>,
    ) {
        self.before.run(
            block,
            tracker,
            #[inline(always)]
            |item, tracker| self.f.apply(item, tracker, &mut out),
        );
    }
}
