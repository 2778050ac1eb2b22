//! Stages that see items in order and have a state. Only the stage itself is serial: what comes
//! before and after it still runs on all workers.

use anyhow::{Context, Result};

use super::lane::Origin;
use super::parts::{Flow, Opening};
use super::turnstile::Turnstile;
use super::{Lane, Pipeline};
use crate::value::{self, Storable};

/// The logic of an ordered stage over items of type `T`.
pub trait Machine<T>: Send {
    type State: Storable + Send;
    type Out;
    /// Whether its output sums up earlier items rather than follows from the one at hand.
    const SUMMARISES: bool;

    fn step(&mut self, state: &mut Self::State, item: T, out: impl FnMut(Self::Out)) -> Result<()>;

    fn end(&mut self, state: &mut Self::State, out: impl FnMut(Self::Out)) -> Result<()>;

    /// Why a record must not be skipped ahead of this stage.
    fn objection_to_skips(&self) -> Option<&'static str>;
}

pub struct Ordered<P: Flow, M: Machine<P::Item>> {
    before: P,
    machine: Turnstile<(M, M::State)>,
}

impl<P: Flow, M: Machine<P::Item>> Ordered<P, M> {
    pub(super) fn assemble<B: Pipeline<Flow = P>>(
        before: B,
        (machine, initial): (M, M::State),
        opening: &mut Opening,
    ) -> Result<(B::Feed, Self)> {
        let (feed, before) = before.assemble(opening)?;
        let state = opening.next_state()?.unwrap_or(initial);
        Ok((feed, Self { before, machine: Turnstile::new((machine, state)) }))
    }
}

impl<P: Flow, M: Machine<P::Item>> Flow for Ordered<P, M> {
    type Block = P::Block;
    type Item = M::Out;

    fn run(
        &self,
        block: &mut P::Block,
        lane: &mut Lane,
        mut out: impl FnMut(M::Out, &mut Lane) -> Result<()>,
    ) {
        let mut inputs = hold_back(&self.before, block, lane).into_iter().peekable();
        let Some(mut turn) = self.machine.enter(lane) else { return };
        let (machine, state) = &mut *turn;
        let (mut outputs, rehearses) = (Vec::new(), lane.policy.rehearses);
        lane.drive(|lane| {
            if let Some(objection) = machine.objection_to_skips()
                && let Some(skip) = std::mem::take(&mut lane.marker().skips).into_iter().next()
            {
                lane.at = skip.origin.unwrap_or(lane.at);
                return Err(skip.error.context(objection));
            }
            lane.replay(&mut inputs, |item, lane| {
                let origin = Origin { summary: lane.at.summary || M::SUMMARISES, ..lane.at };
                machine.step(state, item, collect(origin, &mut outputs))?;
                if rehearses && (lane.first_record + origin.record as u64 + 1).is_power_of_two() {
                    *state =
                        value::decode(&value::store(state).context("in the state of a stage")?)?;
                }
                Ok(())
            })?;
            if lane.is_end_of_input(lane.at.chunk) {
                lane.at.summary = true;
                machine.end(state, collect(lane.at, &mut outputs))?;
            }
            if lane.wants_snapshot(lane.at.chunk) {
                lane.marker().states.push(value::store(state).context("in the state of a stage")?);
            } else if has_input_doubled(lane) {
                value::check_size(state).context("in the state of a stage")?;
            }
            Ok(())
        });
        turn.pass(lane);
        let mut outputs = outputs.into_iter().peekable();
        lane.drive(|lane| lane.replay(&mut outputs, &mut out));
    }
}

/// Whether the chunk at hand takes the count of records past a power of two. A large state is seldom
/// saved, and could outgrow the memory in between.
fn has_input_doubled(lane: &mut Lane) -> bool {
    let records = lane.marker().records.clone();
    let magnitude = |record: usize| (lane.first_record + record as u64).checked_ilog2();
    magnitude(records.start) != magnitude(records.end)
}

/// Takes the items that a stage makes at `origin`.
fn collect<T>(origin: Origin, outputs: &mut Vec<(Origin, T)>) -> impl FnMut(T) {
    let first = outputs.len();
    move |output| outputs.push((origin.offshoot(outputs.len() - first), output))
}

/// Runs the stages so far over the whole block, and keeps what they yield for whole chunks.
pub(super) fn hold_back<P: Flow>(
    flow: &P,
    block: &mut P::Block,
    lane: &mut Lane,
) -> Vec<(Origin, P::Item)> {
    let mut items = Vec::with_capacity(lane.markers.last().map_or(0, |last| last.records.end));
    flow.run(block, lane, |item, lane| {
        items.push((lane.at, item));
        Ok(())
    });
    items.truncate(items.partition_point(|(origin, _)| origin.chunk < lane.markers.len()));
    items
}
