use anyhow::Result;

use crate::pipeline::Pipeline;
use crate::pipeline::parts::{Destination, Opening};
use crate::pipeline::plan::Plan;
use crate::pipeline::workers::rejected::Rejected;

/// A pipeline with a destination for its rejects, from [`Pipeline::rejects_to`].
#[must_use = "a pipeline does nothing until `write` or `fold` runs it"]
pub struct RejectsTo<P, D> {
    pub(crate) before: P,
    pub(crate) destination: Option<D>,
}

impl<P: Pipeline, D: Destination<Rejected>> Pipeline for RejectsTo<P, D> {
    type Item = P::Item;
    type Cursor = P::Cursor;
    type Flow = P::Flow;

    fn survey<'p>(&mut self, plan: &mut Plan<'p>)
    where
        Self: 'p,
    {
        self.before.survey(plan);
        plan.rejects.extend(self.destination.take().map(|to| Box::new(to) as _));
    }

    fn assemble<'p>(
        self,
        opening: &mut Opening,
        plan: &mut Plan<'p>,
    ) -> Result<(Self::Cursor, Self::Flow)>
    where
        Self: 'p,
    {
        self.before.assemble(opening, plan)
    }
}
