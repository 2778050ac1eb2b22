//! Stages that see items in order and have a state. Only the stage itself is serial: what comes
//! before and after it still runs on all workers.

use anyhow::{Context, Result};

use crate::pipeline::Pipeline;
use crate::pipeline::block::tracker::Origin;
use crate::pipeline::block::tracker::Tracker;
use crate::pipeline::parts::{Flow, Opening};
use crate::pipeline::plan::Plan;
use crate::pipeline::policy::Objection;
use crate::pipeline::workers::turnstile::{Turn, Turnstile};
use crate::value::{self, Storable};

/// The logic of an ordered stage over items of type `T`.
pub trait Machine<T>: Send {
    type State: Storable + Send;
    type Out;
    /// Whether its output sums up earlier items rather than follows from the one at hand.
    const SUMMARISES: bool;

    fn step(
        &mut self,
        state: &mut Self::State,
        item: T,
        out: impl FnMut(Self::Out) -> Result<()>,
    ) -> Result<()>;

    fn end(
        &mut self,
        state: &mut Self::State,
        out: impl FnMut(Self::Out) -> Result<()>,
    ) -> Result<()>;

    /// Why a record must not be skipped ahead of this stage.
    fn objection_to_skips(&self) -> Option<Objection>;
}

pub struct Ordered<P: Flow, M: Machine<P::Item>> {
    before: P,
    machine: Turnstile<(M, M::State)>,
}

impl<P: Flow, M: Machine<P::Item>> Ordered<P, M> {
    pub(crate) fn assemble<'p, B: Pipeline<Flow = P> + 'p>(
        before: B,
        (machine, initial): (M, M::State),
        opening: &mut Opening,
        plan: &mut Plan<'p>,
    ) -> Result<(B::Cursor, Self)> {
        let (cursor, before) = before.assemble(opening, plan)?;
        let state = opening.next_state()?.unwrap_or(initial);
        Ok((cursor, Self { before, machine: Turnstile::new((machine, state)) }))
    }
}

impl<P: Flow, M: Machine<P::Item>> Flow for Ordered<P, M> {
    type Block = P::Block;
    type Item = M::Out;

    fn run(
        &self,
        block: &P::Block,
        tracker: &mut Tracker,
        out: impl FnMut(M::Out, &mut Tracker) -> Result<()>,
    ) {
        let most = tracker.most_held();
        let mut visit = Visit {
            machine: &self.machine,
            turn: None,
            inputs: Vec::with_capacity(tracker.records()),
            outputs: Outputs { held: Vec::new(), most, out },
            chunk: 0,
            later_skips: 0,
        };
        self.before.run(block, tracker, |item, tracker| {
            visit.inputs.push((tracker.at, item));
            if visit.inputs.len() < most {
                return Ok(());
            }
            tracker.overflow(|tracker| visit.step_through(Some(tracker.at.chunk), tracker))
        });
        visit.step_through(None, tracker);
        let Some(turn) = visit.turn else { return };
        turn.pass(tracker);
        visit.outputs.release(tracker);
    }
}

/// One block at an ordered stage. Its items are held back on both sides, to keep its turn short.
struct Visit<'a, T, M: Machine<T>, Out> {
    machine: &'a Turnstile<(M, M::State)>,
    turn: Option<Turn<'a, (M, M::State)>>,
    inputs: Vec<(Origin, T)>,
    outputs: Outputs<M::Out, Out>,
    /// The first chunk that the machine has not finished.
    chunk: usize,
    /// How many of its skips are from later stages.
    later_skips: usize,
}

impl<T, M: Machine<T>, Out: FnMut(M::Out, &mut Tracker) -> Result<()>> Visit<'_, T, M, Out> {
    /// Puts the inputs through the machine. The chunk that is `open` has more to come.
    fn step_through(&mut self, open: Option<usize>, tracker: &mut Tracker) {
        self.turn = self.turn.take().or_else(|| self.machine.enter(tracker));
        let Some((machine, state)) = self.turn.as_deref_mut() else { return };
        let (mut inputs, outputs) = (self.inputs.drain(..).peekable(), &mut self.outputs);
        let rehearses = tracker.policy.rehearses;
        tracker.drive(self.chunk..open.map_or(usize::MAX, |open| open + 1), |tracker| {
            if let Some(objection) =
                machine.objection_to_skips().and_then(|it| it.under(tracker.policy))
                && tracker.marker().skips.len() > self.later_skips
            {
                let skip = tracker.marker().skips.swap_remove(self.later_skips);
                tracker.at = skip.origin.unwrap_or(tracker.at);
                return Err(skip.error.context(objection));
            }
            tracker.replay(&mut inputs, |item, tracker| {
                let origin = Origin { summary: tracker.at.summary || M::SUMMARISES, ..tracker.at };
                machine.step(state, item, outputs.collect(origin, tracker))?;
                if rehearses && (tracker.first_record + origin.record as u64 + 1).is_power_of_two()
                {
                    *state =
                        value::decode(&value::store(state).context("in the state of a stage")?)?;
                }
                Ok(())
            })?;
            let chunk = tracker.at.chunk;
            if open == Some(chunk) {
                self.later_skips = tracker.marker().skips.len();
                return Ok(());
            }
            if tracker.is_end_of_input(chunk) {
                tracker.at.summary = true;
                machine.end(state, outputs.collect(tracker.at, tracker))?;
            }
            if tracker.wants_snapshot(chunk) {
                tracker
                    .marker()
                    .states
                    .push(value::store_state(state).context("in the state of a stage")?);
            } else if has_input_doubled(tracker) {
                value::check_size(state).context("in the state of a stage")?;
            }
            (self.chunk, self.later_skips) = (chunk + 1, 0);
            Ok(())
        });
    }
}

/// Whether the chunk at hand takes the count of records past a power of two. A large state is seldom
/// saved, and could outgrow the memory in between.
fn has_input_doubled(tracker: &mut Tracker) -> bool {
    let records = tracker.marker().records.clone();
    let magnitude = |record: usize| (tracker.first_record + record as u64).checked_ilog2();
    magnitude(records.start) != magnitude(records.end)
}

struct Outputs<U, Out> {
    held: Vec<(Origin, U)>,
    most: usize,
    out: Out,
}

impl<U, Out: FnMut(U, &mut Tracker) -> Result<()>> Outputs<U, Out> {
    /// Takes the items that the stage makes at `origin`.
    fn collect(&mut self, origin: Origin, tracker: &mut Tracker) -> impl FnMut(U) -> Result<()> {
        let mut made = 0;
        move |output| {
            self.held.push((origin.offshoot(made), output));
            made += 1;
            if self.held.len() < self.most {
                return Ok(());
            }
            tracker.overflow(|tracker| self.release(tracker))
        }
    }

    fn release(&mut self, tracker: &mut Tracker) {
        tracker.release(&mut self.held, &mut self.out);
    }
}
