//! Several destinations under one checkpoint.

use std::marker::PhantomData;

use anyhow::Result;
use batch_store::{Counts, Value};

use crate::pipeline::Lane;
use crate::pipeline::parts::{
    Delivery, Destination, Encoder, Files, Opening, Published, Recovery, Syncer, Target, restore,
};
use crate::value;

/// Writes every item to both destinations. Nest it for more.
/// [`tee`] has an example.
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
    type Target = Targets<A::Target, B::Target>;
    const RECOVERY: Recovery =
        if A::RECOVERY as u8 > B::RECOVERY as u8 { A::RECOVERY } else { B::RECOVERY };
    const TRANSACTIONAL: bool = A::TRANSACTIONAL || B::TRANSACTIONAL;

    fn claim(&self, opening: &mut Opening) -> Result<()> {
        self.first.claim(opening).and_then(|()| self.second.claim(opening))
    }

    fn prepare(
        self,
        opening: &mut Opening,
        saved: Option<&Value>,
    ) -> Result<(Self::Encoder, Self::Target)> {
        let Self { deal, first, second, shares_items } = self;
        let (first_saved, second_saved) =
            restore::<(Value, Value)>(saved, "pair of destinations")?.unzip();
        let (first, second) = (
            first.prepare(opening, first_saved.as_ref())?,
            second.prepare(opening, second_saved.as_ref())?,
        );
        Ok((
            Pair { deal, first: first.0, second: second.0, shares_items },
            Targets {
                first: first.1,
                second: second.1,
                shares_items,
                second_leads: B::TRANSACTIONAL,
            },
        ))
    }
}

impl<T, Deal, A, B> Encoder<T> for Pair<Deal, A, B>
where
    Deal: Fn(T) -> (Option<T>, Option<T>) + Sync,
    A: Encoder<T>,
    B: Encoder<T>,
{
    /// With which of the two has the last item.
    type Batch = (A::Batch, B::Batch, [bool; 2]);

    fn clear(&self, batch: &mut Self::Batch) {
        self.first.clear(&mut batch.0);
        self.second.clear(&mut batch.1);
    }

    fn put(&self, batch: &mut Self::Batch, item: T, lane: &Lane) -> Result<()> {
        let (first, second) = (self.deal)(item);
        batch.2 = [first.is_some(), false];
        first.map(|item| self.first.put(&mut batch.0, item, lane)).transpose()?;
        let put = second.map(|item| self.second.put(&mut batch.1, item, lane)).transpose();
        batch.2[1] = put.inspect_err(|_| self.undo(batch))?.is_some();
        Ok(())
    }

    fn bytes(&self, batch: &Self::Batch) -> usize {
        self.first.bytes(&batch.0) + self.second.bytes(&batch.1)
    }

    fn undo(&self, batch: &mut Self::Batch) {
        if batch.2[0] {
            self.first.undo(&mut batch.0);
        }
        if batch.2[1] {
            self.second.undo(&mut batch.1);
        }
    }

    fn close(&self, batch: &mut Self::Batch, chunks: usize) {
        self.first.close(&mut batch.0, chunks);
        self.second.close(&mut batch.1, chunks);
    }
}

struct Targets<A, B> {
    first: A,
    second: B,
    shares_items: bool,
    /// A transaction is written first, since it may stop short and the other cannot go back.
    second_leads: bool,
}

impl<A: Target, B: Target> Target for Targets<A, B> {
    type Batch = (A::Batch, B::Batch, [bool; 2]);

    fn write(&mut self, batch: &mut Self::Batch, delivery: &mut Delivery) -> Result<()> {
        let may_narrow = delivery.may_narrow;
        delivery.may_narrow &= !self.shares_items;
        let written =
            [self.second_leads, !self.second_leads].into_iter().try_for_each(
                |second| match second {
                    _ if delivery.chunks.is_empty() => Ok(()),
                    true => self.second.write(&mut batch.1, delivery),
                    false => self.first.write(&mut batch.0, delivery),
                },
            );
        delivery.may_narrow = may_narrow;
        written
    }

    fn state(&self) -> Result<Value> {
        value::encode(&(self.first.state()?, self.second.state()?))
    }

    fn state_after_failure(&self, before: Value) -> Result<Value> {
        let (first, second) = value::decode(&before)?;
        value::encode(&(
            self.first.state_after_failure(first)?,
            self.second.state_after_failure(second)?,
        ))
    }

    fn syncer(&self) -> Syncer {
        let (first, second) = (self.first.syncer(), self.second.syncer());
        Box::new(move || first().and_then(|()| second()))
    }

    fn new_files(&mut self, files: &mut Files) {
        self.first.new_files(files);
        self.second.new_files(files);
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
    type Target = D::Target;
    const RECOVERY: Recovery = D::RECOVERY;
    const TRANSACTIONAL: bool = D::TRANSACTIONAL;

    fn claim(&self, opening: &mut Opening) -> Result<()> {
        self.1.claim(opening)
    }

    fn prepare(
        self,
        opening: &mut Opening,
        saved: Option<&Value>,
    ) -> Result<(Self::Encoder, D::Target)> {
        self.1
            .prepare(opening, saved)
            .map(|(encoder, target)| (Adapter(self.0, encoder, PhantomData), target))
    }
}

impl<T, U, F: Fn(T) -> U + Sync, E: Encoder<U>> Encoder<T> for Adapter<F, E, U> {
    type Batch = E::Batch;

    fn clear(&self, batch: &mut E::Batch) {
        self.1.clear(batch);
    }

    fn put(&self, batch: &mut E::Batch, item: T, lane: &Lane) -> Result<()> {
        self.1.put(batch, (self.0)(item), lane)
    }

    fn bytes(&self, batch: &E::Batch) -> usize {
        self.1.bytes(batch)
    }

    fn undo(&self, batch: &mut E::Batch) {
        self.1.undo(batch);
    }

    fn close(&self, batch: &mut E::Batch, chunks: usize) {
        self.1.close(batch, chunks);
    }
}
