//! Several destinations under one checkpoint.

use std::marker::PhantomData;

use anyhow::Result;
use batch_store::{Counts, Value};

use crate::engine::restore;
use crate::pipeline::block::tracker::Origin;
use crate::pipeline::parts::{
    Delivery, Destination, Encoder, Opening, Published, Sink, StateOf, Syncer,
};
use crate::value;

/// Writes every item to both destinations. Nest it for more.
///
/// An item that either cannot encode goes to neither. What a [`Writer`](crate::pipeline::Writer) or a
/// database refuses cannot be skipped, since the other destination would still have it.
///
/// ```
/// use batch_core::{adapt, prelude::*, route, tee};
///
/// let (mut large, mut small, mut log) = (Vec::new(), Vec::new(), Vec::new());
/// let by_size = route(|&cents| cents >= 100, &mut large, &mut small);
/// vec![5, 500].write(tee(by_size, adapt(|cents| format!("saw {cents}"), &mut log)))?;
/// assert_eq!((large, small, log.len()), (vec![500], vec![5], 2));
/// # Result::<()>::Ok(())
/// ```
pub fn tee<T: Clone>(
    first: impl Destination<T>,
    second: impl Destination<T>,
) -> impl Destination<T> {
    Pair { deal: |item: T| (Some(item.clone()), Some(item)), first, second, shares_items: true }
}

/// Writes the items that `test` accepts to `yes`, and the others to `no`. Nest it for more.
/// [`tee`] has an example.
pub fn route<T>(
    test: impl Fn(&T) -> bool + Sync,
    yes: impl Destination<T>,
    no: impl Destination<T>,
) -> impl Destination<T> {
    let deal = move |item| if test(&item) { (Some(item), None) } else { (None, Some(item)) };
    Pair { deal, first: yes, second: no, shares_items: false }
}

/// Converts the items for one destination of a [`tee`] or [`route`].
pub fn adapt<T, U>(
    convert: impl Fn(T) -> U + Sync,
    destination: impl Destination<U>,
) -> impl Destination<T> {
    Adapter(convert, destination, PhantomData)
}

struct Pair<Deal, A, B> {
    deal: Deal,
    first: A,
    second: B,
    shares_items: bool,
}

impl<T, Deal, A, B> Destination<T> for Pair<Deal, A, B>
where
    Deal: Fn(T) -> (Option<T>, Option<T>) + Sync,
    A: Destination<T>,
    B: Destination<T>,
{
    type Encoder = Pair<Deal, A::Encoder, B::Encoder>;
    type Sink = Sinks<A::Sink, B::Sink>;

    fn declare(&self, opening: &mut Opening) -> Result<()> {
        self.first.declare(opening).and_then(|()| self.second.declare(opening))
    }

    fn open(
        self,
        opening: &mut Opening,
        saved: Option<(Value, Value)>,
    ) -> Result<(Self::Encoder, Self::Sink)> {
        let (Self { deal, first, second, shares_items }, saved) = (self, saved.unzip());
        opening.lasting_outputs += 1;
        let first = first.open(opening, restore(saved.0.as_ref(), "first destination")?)?;
        let had_transaction = opening.has_open_transaction;
        let second = second.open(opening, restore(saved.1.as_ref(), "second destination")?)?;
        let second_leads = opening.has_open_transaction && !had_transaction;
        Ok((
            Pair { deal, first: first.0, second: second.0, shares_items },
            Sinks { first: first.1, second: second.1, shares_items, second_leads },
        ))
    }
}

#[derive(Default)]
struct Batches<A, B> {
    first: A,
    second: B,
    /// How many items each of the two had after each item.
    lens: Vec<[usize; 2]>,
    /// Of each one's items, among the first `sorted` of all.
    origins: [Vec<Origin>; 2],
    sorted: usize,
}

impl<A, B> Batches<A, B> {
    /// How many of the first `items` each of the two has.
    fn lens_of(&self, items: usize) -> [usize; 2] {
        self.lens[..items].last().copied().unwrap_or_default()
    }
}

impl<T, Deal, A, B> Encoder<T> for Pair<Deal, A, B>
where
    Deal: Fn(T) -> (Option<T>, Option<T>) + Sync,
    A: Encoder<T>,
    B: Encoder<T>,
{
    type Batch = Batches<A::Batch, B::Batch>;

    fn put(&self, batch: &mut Self::Batch, item: T) -> Result<()> {
        let ((first, second), mut lens) = ((self.deal)(item), batch.lens_of(batch.lens.len()));
        if let Some(item) = first {
            self.first.put(&mut batch.first, item)?;
            lens[0] += 1;
        }
        if let Some(item) = second {
            self.second.put(&mut batch.second, item)?;
            lens[1] += 1;
        }
        batch.lens.push(lens);
        Ok(())
    }

    fn truncate(&self, batch: &mut Self::Batch, items: usize) {
        let lens = batch.lens_of(items);
        self.first.truncate(&mut batch.first, lens[0]);
        self.second.truncate(&mut batch.second, lens[1]);
        batch.lens.truncate(items);
        batch.origins.iter_mut().for_each(Vec::clear);
        batch.sorted = 0;
    }

    fn bytes(&self, batch: &Self::Batch) -> usize {
        self.first.bytes(&batch.first) + self.second.bytes(&batch.second)
    }

    fn close(&self, batch: &mut Self::Batch, items: usize) {
        let lens = batch.lens_of(items);
        self.first.close(&mut batch.first, lens[0]);
        self.second.close(&mut batch.second, lens[1]);
    }
}

struct Sinks<A, B> {
    first: A,
    second: B,
    shares_items: bool,
    /// A transaction is written first, since it may stop short and the other cannot go back.
    second_leads: bool,
}

impl<A: Sink, B: Sink> Sink for Sinks<A, B> {
    type Batch = Batches<A::Batch, B::Batch>;
    type State = (Value, Value);

    fn write(&mut self, batch: &mut Self::Batch, delivery: &mut Delivery) -> Result<()> {
        let (all, end) = (delivery.origins, delivery.items().end);
        for item in (batch.sorted..end).filter(|_| !self.shares_items) {
            let is_second = batch.lens[item][0] == batch.origins[0].len();
            batch.origins[usize::from(is_second)].push(all[item]);
        }
        batch.sorted = batch.sorted.max(end);
        for is_second in [self.second_leads, !self.second_leads] {
            let own = if self.shares_items { all } else { &batch.origins[usize::from(is_second)] };
            delivery.divert((own, self.shares_items), |delivery| match is_second {
                _ if delivery.chunks.is_empty() => Ok(()),
                true => self.second.write(&mut batch.second, delivery),
                false => self.first.write(&mut batch.first, delivery),
            })?;
        }
        Ok(())
    }

    fn is_ready(&self) -> bool {
        self.first.is_ready() && self.second.is_ready()
    }

    fn checkpoint(&mut self) -> Result<(Value, Value)> {
        Ok((value::encode(&self.first.checkpoint()?)?, value::encode(&self.second.checkpoint()?)?))
    }

    fn state_after_failure(&mut self, before: (Value, Value)) -> Result<(Value, Value)> {
        Ok((
            value::encode(&self.first.state_after_failure(value::decode(&before.0)?)?)?,
            value::encode(&self.second.state_after_failure(value::decode(&before.1)?)?)?,
        ))
    }

    fn syncer(&self) -> Syncer {
        let (first, second) = (self.first.syncer(), self.second.syncer());
        Box::new(move || first().and_then(|()| second()))
    }

    fn catch_up(&mut self) -> Result<bool> {
        Ok(self.first.catch_up()? || self.second.catch_up()?)
    }

    fn finish(&mut self, counts: &Counts) -> Result<()> {
        self.first.finish(counts).and_then(|()| self.second.finish(counts))
    }

    fn publish(&mut self) -> Result<Published> {
        Ok(self.first.publish()?.max(self.second.publish()?))
    }
}

struct Adapter<F, D, U>(F, D, PhantomData<fn() -> U>);

impl<T, U, F: Fn(T) -> U + Sync, D: Destination<U>> Destination<T> for Adapter<F, D, U> {
    type Encoder = Adapter<F, D::Encoder, U>;
    type Sink = D::Sink;

    fn declare(&self, opening: &mut Opening) -> Result<()> {
        self.1.declare(opening)
    }

    fn open(
        self,
        opening: &mut Opening,
        saved: Option<StateOf<D::Sink>>,
    ) -> Result<(Self::Encoder, D::Sink)> {
        let (encoder, sink) = self.1.open(opening, saved)?;
        Ok((Adapter(self.0, encoder, PhantomData), sink))
    }
}

impl<T, U, F: Fn(T) -> U + Sync, E: Encoder<U>> Encoder<T> for Adapter<F, E, U> {
    type Batch = E::Batch;

    fn put(&self, batch: &mut E::Batch, item: T) -> Result<()> {
        self.1.put(batch, (self.0)(item))
    }

    fn truncate(&self, batch: &mut E::Batch, items: usize) {
        self.1.truncate(batch, items);
    }

    fn bytes(&self, batch: &E::Batch) -> usize {
        self.1.bytes(batch)
    }

    fn close(&self, batch: &mut E::Batch, items: usize) {
        self.1.close(batch, items);
    }
}
