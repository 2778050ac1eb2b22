//! Users' own writers, which cannot go back to a checkpoint.

use std::collections::VecDeque;
use std::fmt;
use std::ops::{Deref, Range};
use std::sync::Arc;

use anyhow::{Error, Result, anyhow};
use batch_store::{Counts, Fate};
use serde::{Deserialize, Serialize};

use crate::pipeline::block::sent::Sent;
use crate::pipeline::block::tracker::{Origin, digest};
use crate::pipeline::parts::{
    AsIs, Delivery, Destination, Failure, Narrowing, Opening, Part, Recovery, Sink, Undoable,
    Undone,
};
use crate::secret::describe;
use crate::text::uuid;
use crate::work::catch;

/// A destination of your own. It gets each chunk at least once.
///
/// A checkpoint follows every chunk, so a crash repeats at most one, under the same
/// [id](Chunk::id).
///
/// ```
/// use batch_core::prelude::*;
///
/// struct Mailer;
///
/// impl Writer for Mailer {
///     type Item = String;
///
///     fn write(&mut self, chunk: &Chunk<String>) -> Result<()> {
///         println!("sending {} letters as request {}", chunk.len(), chunk.id());
///         Ok(())
///     }
/// }
///
/// assert_eq!(vec!["Dear all".to_owned()].write(Mailer)?.written, 1);
/// # Result::<()>::Ok(())
/// ```
pub trait Writer: Send {
    /// What it writes.
    type Item;

    /// Whether a failed write leaves nothing behind, as a transaction that rolls back does.
    ///
    /// Only then can `skip` narrow a failed chunk to its guilty items and write the others.
    const ROLLS_BACK: bool = false;

    /// Writes a chunk, which is never empty. It must be durable when this returns.
    fn write(&mut self, chunk: &Chunk<'_, Self::Item>) -> Result<()>;

    /// Runs after the last chunk. If it fails, a restart calls it again and writes nothing.
    fn finish(&mut self, _counts: &Counts) -> Result<()> {
        Ok(())
    }
}

/// The items of one write, as a slice, with ids to recognise a repeat by.
pub struct Chunk<'a, T> {
    items: &'a [T],
    ids: &'a [u128],
}

impl<T> Chunk<'_, T> {
    /// A UUID that is the same when these items are written again, and never covers other items.
    pub fn id(&self) -> String {
        uuid(digest(self.ids.iter().copied()))
    }

    /// Each item with a UUID of its own, which stays the same whatever chunk the item is in.
    pub fn with_ids(&self) -> impl Iterator<Item = (String, &T)> {
        self.ids.iter().map(|&id| uuid(id)).zip(self.items)
    }
}

impl<T> Deref for Chunk<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.items
    }
}

impl<T: fmt::Debug> fmt::Debug for Chunk<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chunk").field("id", &self.id()).field("items", &self.items).finish()
    }
}

#[diagnostic::do_not_recommend]
impl<W: Writer> Destination<W::Item> for W {
    type Encoder = AsIs;
    type Sink = WriterSink<W>;

    fn declare(&self, opening: &mut Opening) -> Result<()> {
        opening.recovery = opening.recovery.max(Recovery::Repeats);
        Ok(())
    }

    fn open(
        self,
        opening: &mut Opening,
        saved: Option<Vec<Settled>>,
    ) -> Result<(AsIs, Self::Sink)> {
        Opening::require(opening.recovery >= Recovery::Repeats)?;
        opening.sends_items = true;
        let sink = WriterSink {
            writer: self,
            number: opening.number(Part::Destination),
            sent: opening.sent.clone(),
            checked: None,
            announced: None,
            settled: saved.unwrap_or_default(),
        };
        Ok((AsIs, sink))
    }
}

pub struct WriterSink<W> {
    writer: W,
    number: u32,
    sent: Arc<Sent>,
    /// The ticket of the last block that was checked against that.
    checked: Option<u64>,
    /// The number of the last record that has been announced there.
    announced: Option<u64>,
    /// The items of the current chunk that narrowing has dealt with. If the step then fails, a
    /// restart leaves them out.
    settled: Vec<Settled>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Settled {
    id: u128,
    /// Why it was skipped; `None` if it was written.
    error: Option<String>,
}

impl<W: Writer> Sink for WriterSink<W> {
    type Batch = VecDeque<W::Item>;
    type State = Vec<Settled>;

    fn write(&mut self, batch: &mut Self::Batch, delivery: &mut Delivery) -> Result<()> {
        if self.checked.replace(delivery.tracker.ticket) != Some(delivery.tracker.ticket) {
            self.sent.check(delivery.tracker, delivery.records)?;
        }
        let items = delivery.items();
        let origins = &delivery.origins[items.clone()];
        let is_first = delivery.tracker.first_record == 0 && delivery.chunks.start == 0;
        let name = |origin: &Origin| Sent::name(delivery.tracker, delivery.records, origin.record);
        // The rest of the block too, to save a commit for each chunk.
        if origins.last().map(|last| name(last).0) > self.announced {
            let names = Vec::from_iter(delivery.origins[items.start..].iter().map(name));
            self.sent.announce(&names)?;
            self.announced = names.last().map(|last| last.0);
        }
        let ids = delivery.tracker.item_ids(delivery.records, self.number, origins.iter().copied());
        let is_known = |(settled, id): &(&Settled, &u128)| settled.id == **id;
        let known = self.settled.iter().zip(&ids).take_while(is_known).count();
        for (item, settled) in items.clone().zip(&self.settled[..known]) {
            if let Some(error) = &settled.error {
                delivery.skip(item, anyhow!(error.clone()));
            }
        }
        if known < items.len() {
            self.settled.truncate(known);
            let chunk = Chunk { items: &batch.make_contiguous()[items.clone()], ids: &ids };
            let attempt = Attempt { sink: self, chunk, first: items.start };
            let written = Narrowing::new(attempt, delivery).write(items.start + known..items.end);
            let written = written.flatten();
            if written.is_err() || is_first {
                self.note_sent(origins, delivery);
            }
            written?;
        }
        self.settled.drain(..items.len());
        Ok(())
    }

    fn checkpoint(&mut self) -> Result<Vec<Settled>> {
        Ok(self.settled.clone())
    }

    fn state_after_failure(&mut self, _: Vec<Settled>) -> Result<Vec<Settled>> {
        self.checkpoint()
    }

    fn finish(&mut self, counts: &Counts) -> Result<()> {
        self.writer.finish(counts)
    }
}

impl<W: Writer> WriterSink<W> {
    fn note_sent(&self, origins: &[Origin], delivery: &Delivery) {
        for (index, origin) in origins.iter().enumerate() {
            let fate = match self.settled.get(index) {
                Some(Settled { error: None, .. }) => Fate::Taken,
                _ if W::ROLLS_BACK => continue,
                _ => Fate::Failed,
            };
            self.sent.note(Sent::name(delivery.tracker, delivery.records, origin.record), fate);
        }
    }
}

/// One chunk, being written.
struct Attempt<'a, W: Writer> {
    sink: &'a mut WriterSink<W>,
    chunk: Chunk<'a, W::Item>,
    /// The number of its first item in the batch.
    first: usize,
}

impl<W: Writer> Undoable for Attempt<'_, W> {
    fn write(&mut self, items: Range<usize>) -> Undone<usize, Failure> {
        let part = items.start - self.first..items.end - self.first;
        let part = Chunk { items: &self.chunk.items[part.clone()], ids: &self.chunk.ids[part] };
        if let Err(error) = catch(|| self.sink.writer.write(&part)) {
            return Ok(Err(error.into()));
        }
        self.sink.settled.extend(part.ids.iter().map(|&id| Settled { id, error: None }));
        Ok(Ok(0))
    }

    fn may_narrow(&self, error: &Error, delivery: &Delivery) -> bool {
        W::ROLLS_BACK && !delivery.is_shared && delivery.tracker.policy.skips(error)
    }

    fn note_skip(&mut self, item: usize, error: &Error) {
        let id = self.chunk.ids[item - self.first];
        self.sink.settled.push(Settled { id, error: Some(describe(error)) });
    }
}
