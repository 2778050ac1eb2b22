//! What a pipeline consists of, before any part of it is opened.
//!
//! A stage that needs all of its input ends a *phase*: it is that phase's destination, and the source
//! of a later one. Phases run one after another, and the checkpoint names the one that it is in.

use std::ops::Range;

use anyhow::{Result, bail};
use batch_store::{Extent, Value};

use super::Pipeline;
use super::parts::{Cursor, Encoder, Flow, OpenPhase, Opening, Sink};
use super::policy::{Objection, Rules};
use super::workers::books::Books;
use super::workers::crew;
use super::workers::rejected::RejectsDestination;
use super::workers::write_side::WriteSide;
use crate::engine::Refusal;
use crate::value;

#[derive(Default)]
pub struct Plan<'a> {
    /// Of each phase but the last.
    pub(crate) phases: Vec<Rules>,
    pub(crate) rejects: Vec<Box<dyn RejectsDestination<'a> + 'a>>,
    /// Those of the phases that are left to do, once the pipeline is assembled.
    pub(crate) earlier: Vec<Box<dyn EarlierPhase + 'a>>,
}

impl<'a> Plan<'a> {
    /// Surveys the pipeline `before` a stage, and returns the numbers of its phases so far.
    pub(crate) fn survey(&mut self, before: &mut (impl Pipeline + 'a)) -> Range<usize> {
        let first = self.phases.len();
        before.survey(self);
        first..self.phases.len()
    }

    /// The same for a stage that ends a phase, whose number is the last.
    pub(crate) fn end_phase(
        &mut self,
        before: &mut (impl Pipeline + 'a),
        doing: &'static str,
    ) -> Range<usize> {
        let earlier = self.survey(before);
        self.phases.push(Rules::new(doing));
        earlier.start..earlier.end + 1
    }

    /// Has a skip in one of these `phases` fail, if there is an objection.
    pub(crate) fn object(&mut self, phases: Range<usize>, objection: Option<Objection>) {
        for rules in &mut self.phases[phases] {
            rules.objections.extend(objection);
        }
    }

    /// Opens the phase with this number, unless it is over, and has the phase at hand read its runs.
    /// `end` makes its destination, from the number of that one's sorter.
    pub(crate) fn assemble<P: Pipeline + 'a, E, S>(
        &mut self,
        (before, number): (P, usize),
        opening: &mut Opening,
        end: impl FnOnce(&Opening, u32) -> Result<(E, S)>,
    ) -> Result<u32>
    where
        E: Encoder<P::Item> + 'a,
        S: Sink<Batch = E::Batch> + 'a,
    {
        // A destination's sorter has that part's number, which is no multiple of three.
        let sorter = 3 * number as u32;
        opening.phase.sorters.push(sorter);
        if number >= opening.resumed.number {
            let outer = opening.enter_phase(number, self.phases.len() - number);
            let (cursor, flow) = open_source(before, opening, self)?;
            let phase = std::mem::replace(&mut opening.phase, outer);
            let (rules, (encoder, sink)) = (self.phases[number].clone(), end(opening, sorter)?);
            self.earlier.push(Box::new(Earlier { phase, rules, cursor, flow, encoder, sink }));
        }
        Ok(sorter)
    }
}

/// Opens the source and the stages of the phase at hand.
pub(super) fn open_source<'a, P: Pipeline + 'a>(
    pipeline: P,
    opening: &mut Opening,
    plan: &mut Plan<'a>,
) -> Result<(P::Cursor, P::Flow)> {
    let source = pipeline.assemble(opening, plan)?;
    let OpenPhase { states, stages_with_state, has_records, .. } = &opening.phase;
    if *has_records && *stages_with_state != states.len() {
        bail!(Refusal::new("this build's pipeline has other ordered stages than the checkpoint"));
    }
    Ok(source)
}

/// A phase other than the last, with all of its parts open.
pub(crate) trait EarlierPhase {
    fn has_listening_source(&self) -> bool;

    /// This and the next are those of its [`Cursor`].
    fn starts_with(&self, extents: &[&Extent]) -> Result<Option<Vec<bool>>>;

    fn start(&mut self) -> Result<Option<Value>>;

    fn run(self: Box<Self>, books: &mut Books) -> Result<()>;
}

struct Earlier<C, W, E, S> {
    phase: OpenPhase,
    rules: Rules,
    cursor: C,
    flow: W,
    encoder: E,
    sink: S,
}

impl<C, W, E, S> EarlierPhase for Earlier<C, W, E, S>
where
    C: Cursor,
    W: Flow<Block = C::Block>,
    E: Encoder<W::Item>,
    S: Sink<Batch = E::Batch>,
{
    fn has_listening_source(&self) -> bool {
        self.cursor.on_commit().is_some()
    }

    fn starts_with(&self, extents: &[&Extent]) -> Result<Option<Vec<bool>>> {
        self.cursor.starts_with(extents)
    }

    fn start(&mut self) -> Result<Option<Value>> {
        self.cursor.start().as_ref().map(value::encode).transpose()
    }

    fn run(self: Box<Self>, books: &mut Books) -> Result<()> {
        let Self { phase, rules, cursor, flow, encoder, mut sink } = *self;
        let mut write_side = WriteSide::new(&mut sink, books, &phase, rules);
        crew::run_phase(cursor, &flow, &encoder, &mut write_side)?;
        write_side.hand_over()
    }
}
