//! The stage for work that waits on a service.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{mem, thread};

use anyhow::Result;
use batch_store::{Counts, Fate, Phase};
use parking_lot::{Condvar, Mutex};

use crate::engine::{Tally, with_retries};
use crate::pipeline::Pipeline;
use crate::pipeline::block::sent::Sent;
use crate::pipeline::block::tracker::Tracker;
use crate::pipeline::block::tracker::{Fault, Origin};
use crate::pipeline::parts::{Flow, Opening, Part};
use crate::pipeline::plan::Plan;
use crate::pipeline::policy::Policy;
use crate::pipeline::workers::turnstile::{Turn, Turnstile};
use crate::text::uuid;
use crate::work::{Ambient, Clock, Interrupted, catch};

/// One block being called, one ready to follow it, and one being written.
const BLOCKS_IN_FLIGHT: usize = 3;

/// The stage that [`Pipeline::call`] adds.
#[must_use = "a pipeline does nothing until `write` or `fold` runs it"]
pub struct Call<P, F> {
    before: P,
    f: F,
    concurrency: usize,
    spacing: Duration,
}

impl<P, F> Call<P, F> {
    pub(crate) fn new(before: P, f: F) -> Self {
        Self { before, f, concurrency: 1, spacing: Duration::ZERO }
    }

    /// Makes up to this many calls at a time, each on a thread. The default is one, in order.
    pub fn concurrency(self, calls: usize) -> Self {
        Self { concurrency: calls.max(1), ..self }
    }

    /// Starts at most `calls` in each `period`, evenly spaced. Retries count too.
    pub fn rate(self, calls: u32, period: Duration) -> Self {
        Self { spacing: period / calls.max(1), ..self }
    }
}

impl<P, U, F> Pipeline for Call<P, F>
where
    P: Pipeline<Item: Send>,
    U: Send,
    F: Fn(&P::Item, &str) -> Result<U> + Sync,
{
    type Item = U;
    type Cursor = P::Cursor;
    type Flow = Caller<P::Flow, F>;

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
        let Self { before, f, concurrency, spacing } = self;
        let (cursor, before) = before.assemble(opening, plan)?;
        opening.phase.waiting_workers += BLOCKS_IN_FLIGHT;
        opening.sends_items = true;
        let caller = Caller {
            sent: opening.sent.clone(),
            call: Call { before, f, concurrency, spacing },
            number: opening.number(Part::Call),
            starts: Turnstile::new(()),
            threads: Mutex::new(0),
            thread_ended: Condvar::new(),
            next_start: Mutex::new(None),
            first_failure: Mutex::new((u64::MAX, 0)),
        };
        Ok((cursor, caller))
    }
}

pub struct Caller<P, F> {
    call: Call<P, F>,
    sent: Arc<Sent>,
    /// Tells this stage's item ids from another's.
    number: u32,
    /// Held by a block until all of its calls have started.
    starts: Turnstile<()>,
    threads: Mutex<usize>,
    thread_ended: Condvar,
    next_start: Mutex<Option<Instant>>,
    /// A ticket, and an item of that block.
    first_failure: Mutex<(u64, usize)>,
}

impl<P, U, F> Flow for Caller<P, F>
where
    P: Flow<Item: Send>,
    U: Send,
    F: Fn(&P::Item, &str) -> Result<U> + Sync,
{
    type Block = P::Block;
    type Item = U;

    fn run(
        &self,
        block: &P::Block,
        tracker: &mut Tracker,
        mut out: impl FnMut(U, &mut Tracker) -> Result<()>,
    ) {
        let (mut held, most) =
            (Vec::<(Origin, _)>::with_capacity(tracker.records()), tracker.most_held());
        let (mut turn, mut in_block, mut in_chunk) = (None, 0_usize, 0);
        self.call.before.run(block, tracker, |item, tracker| {
            // Only whole chunks are sent.
            if held.last().is_some_and(|(last, _)| last.chunk < tracker.at.chunk) {
                in_chunk = 0;
                if held.len() >= most {
                    let items = mem::take(&mut held);
                    tracker.overflow(|tracker| {
                        self.send(items, block, tracker, (&mut turn, false), &mut out);
                    })?;
                }
            }
            tracker.check_growth(in_chunk)?;
            (in_block, in_chunk) = (in_block + 1, in_chunk + 1);
            held.push((tracker.at, item));
            Ok(())
        });
        held.truncate(held.partition_point(|(origin, _)| origin.chunk < tracker.markers.len()));
        tracker
            .pace
            .need_chunks((self.call.concurrency * tracker.markers.len()).div_ceil(in_block.max(1)));
        self.send(held, block, tracker, (&mut turn, true), &mut out);
    }
}

impl<P, U, F> Caller<P, F>
where
    P: Flow<Item: Send>,
    U: Send,
    F: Fn(&P::Item, &str) -> Result<U> + Sync,
{
    /// Gives `out` the answers for some of a block's items. The last of them pass the `turn` on.
    fn send<'a>(
        &'a self,
        items: Vec<(Origin, P::Item)>,
        block: &P::Block,
        tracker: &mut Tracker,
        (turn, are_last): (&mut Option<Turn<'a, ()>>, bool),
        out: &mut impl FnMut(U, &mut Tracker) -> Result<()>,
    ) {
        let (origins, items): (Vec<_>, Vec<_>) = items.into_iter().unzip();
        let ids = tracker.item_ids(block, self.number, origins.iter().copied());
        let names: Vec<_> =
            origins.iter().map(|origin| Sent::name(tracker, block, origin.record)).collect();
        let answers: Vec<_> = ids.iter().map(|_| Mutex::new(None)).collect();
        let waiting = Mutex::new(items.into_iter().zip(ids).zip(&answers).enumerate());
        let (policy, ambient, ticket) = (tracker.policy, tracker.ambient, tracker.ticket);
        let serve = || {
            while let Some((index, ((item, id), answer))) = { waiting.lock().next() } {
                *answer.lock() = Some(self.ask(&item, (id, names[index]), policy, (ticket, index)));
            }
            ambient.clock.join(&Ambient::current().clock);
            *self.threads.lock() -= 1;
            self.thread_ended.notify_one();
        };
        let (mut checked, mut first_chunk) =
            (Ok(()), origins.first().map_or(0, |first| first.chunk));
        if turn.is_none() {
            let Some(entered) = self.starts.enter(tracker) else { return };
            (*turn, checked, first_chunk) = (Some(entered), self.sent.check(tracker, block), 0);
        }
        if let Err(error) = checked.and_then(|()| self.sent.announce(&names)) {
            return tracker.cut(first_chunk, Fault { origin: None, phase: Phase::Read, error });
        }
        thread::scope(|scope| {
            for _ in 0..answers.len() {
                let mut threads = self.threads.lock();
                self.thread_ended
                    .wait_while(&mut threads, |threads| *threads >= self.call.concurrency);
                if waiting.lock().len() == 0 {
                    break;
                }
                *threads += 1;
                drop(threads);
                if ambient.fork().spawn(scope, "batch-call", serve).is_err() {
                    serve();
                }
            }
            if let Some(turn) = turn.take_if(|_| are_last) {
                turn.pass(tracker);
            }
        });
        drop(waiting);
        let Some(&Origin { chunk: last_chunk, .. }) = origins.last() else { return };
        let mut answers = origins.into_iter().zip(answers).peekable();
        tracker.drive(first_chunk..last_chunk + 1, |tracker| {
            tracker.replay(&mut answers, |answer, tracker| {
                let (counts, result) = answer.into_inner().ok_or(Interrupted)?;
                tracker.marker().counts += &counts;
                match result {
                    Ok(value) => out(value, tracker),
                    Err(error) => tracker.reject(Phase::Process, error),
                }
            })
        });
    }

    fn ask(
        &self,
        item: &P::Item,
        (id, name): (u128, (u64, u64)),
        policy: &Policy,
        order: (u64, usize),
    ) -> (Counts, Result<U>) {
        let mut counts = Counts::default();
        // Calls have effects, so none starts for an item after one that has failed the step.
        if *self.first_failure.lock() < order {
            return (counts, Err(Interrupted.into()));
        }
        let id = uuid(id);
        let result = Tally::collect(&mut counts.counters, || {
            with_retries(&policy.step, Some(Phase::Process), &mut counts.retries, || {
                self.wait_for_rate(policy)?;
                let answer = catch(|| (self.call.f)(item, &id));
                self.sent.note(name, if answer.is_ok() { Fate::Taken } else { Fate::Failed });
                answer
            })
        });
        if result.as_ref().is_err_and(|error| !policy.skips(error)) {
            let mut first = self.first_failure.lock();
            *first = order.min(*first);
        }
        (counts, result)
    }

    fn wait_for_rate(&self, policy: &Policy) -> Result<(), Interrupted> {
        let ambient = Ambient::current();
        if self.call.spacing.is_zero() {
            return ambient.check();
        }
        // A plain call skips other sleeps, but may well be talking to the real service.
        let clock = if policy.step.is_recorded() { &ambient.clock } else { &Clock::default() };
        let now = clock.instant();
        let mut next_start = self.next_start.lock();
        let start = next_start.map_or(now, |next| next.max(now));
        *next_start = Some(start + self.call.spacing);
        drop(next_start);
        ambient.signal.sleep(clock, start - now)
    }
}
