//! A destination that keeps the checkpoint with its items, and writes them under savepoints.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;
use std::{fmt, mem};

use anyhow::{Error, Result, ensure};
use serde_bytes::ByteBuf;

use super::delivery::Delivery;
use super::fence::Fence;
use super::narrow::{Failure, Narrowing, Undoable, Undone};
use super::opening::{Opening, Part};
use super::sink::{Destination, Encoder, Sink};
use super::transaction::Transaction;
use crate::engine::{ConnectionFault, Refusal, Tally, has_cause};
use crate::pipeline::block::tracker::Origin;
use crate::pipeline::error::BadRecord;
use crate::secret;

/// How items of type `T` are written in a transaction of `X`.
pub trait TransactionalSink<T, X>: Send {
    /// What prepares the items.
    type Encoder: Encoder<T>;

    /// Is called once, before the first transaction.
    fn open(&mut self) -> Result<Self::Encoder>;

    /// Writes `items`, and returns how many of them the system has turned away without an error.
    /// After a rollback it may get them again.
    fn write(
        &mut self,
        transaction: &mut X,
        batch: &<Self::Encoder as Encoder<T>>::Batch,
        items: Range<usize>,
    ) -> Result<usize, Failure>;

    /// If it [overwrites](super::Effect::Overwrites), a digest of each item's key that is the same in
    /// every build. A resumed run then does not put older values over a later run's.
    fn keys(
        &self,
        _batch: &<Self::Encoder as Encoder<T>>::Batch,
        _items: Range<usize>,
    ) -> Vec<u64> {
        Vec::new()
    }

    /// What [`has`](Self::has) can find an item by, such as this one, which it has just written or
    /// turned away. One witness is saved, so that a resume notices if somebody has removed the load's rows.
    fn witness(
        &mut self,
        _transaction: &mut X,
        _batch: &<Self::Encoder as Encoder<T>>::Batch,
        _item: usize,
    ) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    /// Whether the system still has the item of a witness, as far as can be told.
    fn has(&mut self, _witness: &[u8]) -> Result<bool> {
        Ok(true)
    }
}

/// The most that a checkpoint carries for that.
const WITNESS_BYTES: usize = 16 << 10;

/// With the last attempt at the step that knew its item to be there.
type Witness = (ByteBuf, usize);

/// A [`Destination`] that writes each item exactly once, by committing the checkpoint with it.
///
/// It commits about every 100 ms. In a plain call, as in a unit test, there is nothing to resume,
/// so there it is always [`atomic`](Self::atomic).
#[must_use = "nothing is written until it is given to a pipeline's `write`"]
pub struct Transactional<X, S> {
    fence: Arc<Fence<X>>,
    sink: S,
}

impl<X: Transaction, S> Transactional<X, S> {
    /// Has `sink` write in the transactions of `system`.
    pub fn new(system: X, sink: S) -> Self {
        Self { fence: Arc::new(Fence::new(system)), sink }
    }

    /// Writes all or nothing, in one transaction. A restart begins at the top.
    pub fn atomic(self) -> Self {
        self.fence.make_atomic();
        self
    }
}

impl<X: Transaction, S> fmt::Debug for Transactional<X, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let atomic = self.fence.is_atomic();
        f.debug_struct("Transactional").field("atomic", &atomic).finish_non_exhaustive()
    }
}

#[diagnostic::do_not_recommend]
impl<T, X: Transaction, S: TransactionalSink<T, X>> Destination<T> for Transactional<X, S> {
    type Encoder = S::Encoder;
    type Sink = Committing<T, X, S>;

    fn declare(&self, opening: &mut Opening) -> Result<()> {
        opening.fences.push(self.fence.clone());
        Ok(())
    }

    fn open(
        mut self,
        opening: &mut Opening,
        saved: Option<Option<Witness>>,
    ) -> Result<(S::Encoder, Self::Sink)> {
        let is_ours = |fence| std::ptr::addr_eq(Arc::as_ptr(fence), Arc::as_ptr(&self.fence));
        Opening::require(opening.fences.iter().any(is_ours))?;
        opening.number(Part::Destination);
        opening.has_open_transaction = true;
        // Rows that refer to later ones are fine if all are committed at once.
        let checks = !self.fence.is_atomic() && opening.step().is_recorded();
        let (encoder, step, witness) = (self.sink.open()?, opening.step(), saved.flatten());
        let attempt = step.attempt();
        if let Some((witness, _)) = witness.as_ref().filter(|(_, last)| *last != attempt)
            && !(opening.is_sealed || step.settings().force)
        {
            let cause = format!(
                "the first row that the step {} has inserted is gone or changed",
                step.path
            );
            ensure!(self.sink.has(witness)?, Refusal::forceable(cause));
        }
        let wants_witness = witness.is_none() && checks && opening.policy.keep_text;
        let witness = witness.map(|(witness, _)| (witness, attempt));
        Ok((encoder, Committing { to: self, checks, witness, wants_witness, item: PhantomData }))
    }
}

pub struct Committing<T, X, S> {
    to: Transactional<X, S>,
    checks: bool,
    witness: Option<Witness>,
    wants_witness: bool,
    item: PhantomData<fn(T)>,
}

impl<T, X: Transaction, S: TransactionalSink<T, X>> Sink for Committing<T, X, S> {
    type Batch = <S::Encoder as Encoder<T>>::Batch;
    type State = Option<Witness>;

    fn write(&mut self, batch: &mut Self::Batch, delivery: &mut Delivery) -> Result<()> {
        let (Transactional { fence, sink }, checks) =
            (&mut self.to, self.checks && !delivery.is_partial);
        fence.write(|system| {
            let skips_left = delivery.skips_left;
            let write = |system: &mut X, items| sink.write(system, batch, items);
            let target = Savepoints { system, write, checks, has_them: true, knows_item: false };
            write_chunks(&mut Narrowing::new(target, delivery))?;
            let is_whole = delivery.skips_left == skips_left;
            if let Some(first) = delivery.items().next().filter(|_| self.wants_witness && is_whole)
            {
                let fits = |bytes: &Vec<u8>| bytes.len() <= WITNESS_BYTES && !secret::is_in(bytes);
                let attempt = delivery.tracker.policy.step.attempt();
                let witness = sink.witness(system, batch, first)?;
                self.witness = witness.filter(fits).map(|bytes| (bytes.into(), attempt));
                self.wants_witness = self.witness.is_none();
            }
            let mut upserts = fence.upserts.lock();
            upserts
                .iter_mut()
                .try_for_each(|upserts| upserts.note(sink.keys(batch, delivery.items())))
        })
    }

    fn checkpoint(&mut self) -> Result<Option<Witness>> {
        Ok(self.witness.clone())
    }
}

struct Savepoints<'a, X, W> {
    system: &'a mut X,
    write: W,
    /// Whether each write is followed by a check of the deferred constraints.
    checks: bool,
    has_them: bool,
    /// Whether the last failure has named its item.
    knows_item: bool,
}

trait Write<X>: FnMut(&mut X, Range<usize>) -> Result<usize, Failure> {}

impl<X, W: FnMut(&mut X, Range<usize>) -> Result<usize, Failure>> Write<X> for W {}

impl<X: Transaction, W: Write<X>> Undoable for Savepoints<'_, X, W> {
    fn write(&mut self, items: Range<usize>) -> Undone<usize, Failure> {
        let (counted, mut item) = (self.begin()?, None);
        let written = (self.write)(self.system, items).map_err(|failure| {
            item = failure.item;
            failure.error
        });
        self.knows_item = item.is_some();
        Ok(self.end(counted, self.checks, written)?.map_err(|error| Failure { error, item }))
    }

    /// An error that blames no item, such as a denied right, would have every one skipped.
    fn may_narrow(&self, error: &Error, delivery: &Delivery) -> bool {
        self.knows_item || has_cause::<BadRecord>(error) || !delivery.tracker.policy.skips(error)
    }
}

impl<X: Transaction, W> Savepoints<'_, X, W> {
    fn begin(&mut self) -> Result<Tally> {
        self.has_them = self.system.savepoint()?;
        Ok(Tally::snapshot())
    }

    /// If the work or its check has failed, takes back all that they did and counted.
    fn end<T>(&mut self, counted: Tally, checks: bool, work: Result<T>) -> Undone<T, Error> {
        if !self.has_them {
            return work.map(Ok);
        }
        match work.and_then(|value| self.system.release(checks).map(|()| value)) {
            Ok(value) => Ok(Ok(value)),
            Err(error) if has_cause::<ConnectionFault>(&error) => Err(error),
            Err(error) => {
                counted.restore();
                match self.system.roll_back() {
                    Ok(()) => Ok(Err(error)),
                    Err(lost) if has_cause::<ConnectionFault>(&lost) => Err(lost),
                    // The error has ended the whole transaction, as SQLite's may.
                    Err(_) => Err(error),
                }
            }
        }
    }
}

/// All at once if that works. Otherwise by chunks, so as to end between two of them.
fn write_chunks<X: Transaction>(
    narrowing: &mut Narrowing<Savepoints<X, impl Write<X>>>,
) -> Result<()> {
    let mut chunks = narrowing.delivery.chunks.clone();
    if narrowing.delivery.is_continued && narrowing.target.checks {
        if let Err(error) = write_last_part(narrowing, chunks.start)? {
            narrowing.delivery.stop_at(chunks.start, error);
            return Ok(());
        }
        chunks.start += 1;
    }
    if narrowing.try_all(narrowing.delivery.items_of(chunks.clone()))? {
        return Ok(());
    }
    for chunk in chunks {
        let counted = narrowing.target.begin()?;
        let written = narrowing.write(narrowing.delivery.items_of(chunk..chunk + 1))?;
        if let Err(error) = narrowing.target.end(counted, false, written)? {
            narrowing.delivery.stop_at(chunk, error);
            break;
        }
    }
    Ok(())
}

/// The check also covers the chunk's earlier parts, so its failure is blamed on no item here.
fn write_last_part<X: Transaction>(
    narrowing: &mut Narrowing<Savepoints<X, impl Write<X>>>,
    chunk: usize,
) -> Undone<(), Error> {
    let (checks, counted) = (mem::take(&mut narrowing.target.checks), narrowing.target.begin()?);
    let written = narrowing.write(narrowing.delivery.items_of(chunk..chunk + 1))?;
    narrowing.target.checks = checks;
    let is_written = written.is_ok();
    let checked = narrowing.target.end(counted, checks, written)?;
    let Delivery { tracker, records, .. } = &*narrowing.delivery;
    let first = Origin { chunk, record: tracker.markers[chunk].records.start, ..Origin::default() };
    Ok(checked.map_err(|error| match is_written {
        false => error,
        true => tracker.policy.redact(error).context(format!(
            "the chunk from {} breaks a deferred constraint, and has grown too large to find the \
             row in; fix that, or lower `--chunk-size`",
            tracker.place(*records, first)
        )),
    }))
}
