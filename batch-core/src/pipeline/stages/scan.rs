use anyhow::Result;

use super::ordered::{Machine, Ordered};
use crate::pipeline::Pipeline;
use crate::pipeline::parts::{Delivery, Destination, Encoder, Opening, Sink};
use crate::pipeline::plan::Plan;
use crate::pipeline::policy::Objection;
use crate::value::Storable;

/// The stage that [`Pipeline::scan`] adds.
#[must_use = "a pipeline does nothing until `write` or `fold` runs it"]
pub struct Scan<'a, P, S, U, F> {
    before: P,
    initial: S,
    scanner: Scanner<'a, S, U, F>,
}

type EndHook<'a, S, U> =
    Box<dyn FnOnce(&mut S, &mut dyn FnMut(U) -> Result<()>) -> Result<()> + Send + 'a>;

pub struct Scanner<'a, S, U, F> {
    step: F,
    end: Option<EndHook<'a, S, U>>,
    allow_skips: bool,
}

impl<'a, P, S, U, F> Scan<'a, P, S, U, F> {
    pub(crate) fn new(before: P, initial: S, step: F) -> Self {
        Self { before, initial, scanner: Scanner { step, end: None, allow_skips: false } }
    }

    /// Lets the step skip bad records ahead of this stage, although the state then lacks them.
    pub fn allow_skips(mut self) -> Self {
        self.scanner.allow_skips = true;
        self
    }

    /// Runs `end` after the last item of the whole input, to check the state or yield more items.
    pub fn at_end<I: IntoIterator<Item = U>>(
        mut self,
        end: impl FnOnce(&mut S) -> Result<I> + Send + 'a,
    ) -> Self {
        self.scanner.end = Some(Box::new(|state, out| end(state)?.into_iter().try_for_each(out)));
        self
    }
}

impl<'a, P, S, I, F> Pipeline for Scan<'a, P, S, I::Item, F>
where
    P: Pipeline,
    S: Storable + Send,
    I: IntoIterator,
    F: FnMut(&mut S, P::Item) -> Result<I> + Send,
{
    type Item = I::Item;
    type Cursor = P::Cursor;
    type Flow = Ordered<P::Flow, Scanner<'a, S, I::Item, F>>;

    fn survey<'p>(&mut self, plan: &mut Plan<'p>)
    where
        Self: 'p,
    {
        let earlier = plan.survey(&mut self.before);
        plan.object(earlier, self.scanner.objection_to_skips());
    }

    fn assemble<'p>(
        self,
        opening: &mut Opening,
        plan: &mut Plan<'p>,
    ) -> Result<(Self::Cursor, Self::Flow)>
    where
        Self: 'p,
    {
        Ordered::assemble(self.before, (self.scanner, self.initial), opening, plan)
    }
}

impl<T, S, I, F> Machine<T> for Scanner<'_, S, I::Item, F>
where
    S: Storable + Send,
    I: IntoIterator,
    F: FnMut(&mut S, T) -> Result<I> + Send,
{
    type State = S;
    type Out = I::Item;
    const SUMMARISES: bool = false;

    fn step(
        &mut self,
        state: &mut S,
        item: T,
        out: impl FnMut(I::Item) -> Result<()>,
    ) -> Result<()> {
        (self.step)(state, item)?.into_iter().try_for_each(out)
    }

    fn end(&mut self, state: &mut S, mut out: impl FnMut(I::Item) -> Result<()>) -> Result<()> {
        self.end.take().map_or(Ok(()), |end| end(state, &mut out))
    }

    fn objection_to_skips(&self) -> Option<Objection> {
        Objection::unless(
            self.allow_skips,
            "not skipped, as the state of `scan` would lack it (`.allow_skips()` on `scan` accepts that)",
        )
    }
}

/// The destination of a fold, which is a scan that keeps only its state.
pub(crate) struct Discard;

impl Destination<()> for Discard {
    type Encoder = Self;
    type Sink = Self;

    fn open(self, opening: &mut Opening, _: Option<()>) -> Result<(Self, Self)> {
        opening.lasting_outputs -= 1;
        Ok((Self, Self))
    }
}

impl Encoder<()> for Discard {
    type Batch = ();

    fn put(&self, (): &mut (), (): ()) -> Result<()> {
        Ok(())
    }

    fn truncate(&self, (): &mut (), _: usize) {}

    fn bytes(&self, (): &()) -> usize {
        0
    }
}

impl Sink for Discard {
    type Batch = ();
    type State = ();

    fn write(&mut self, (): &mut (), _: &mut Delivery) -> Result<()> {
        Ok(())
    }

    fn checkpoint(&mut self) -> Result<()> {
        Ok(())
    }
}
