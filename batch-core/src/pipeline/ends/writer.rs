//! Users' own writers: retrying a failed write, and narrowing it to the guilty items.

use std::fmt;
use std::ops::{Deref, Range};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use batch_store::{Counts, Fate, Phase, Value};
use serde::{Deserialize, Serialize};

use super::vec::{Keep, Kept, take_delivered};
use crate::engine::with_retries;
use crate::pipeline::parts::{Delivery, Destination, Opening, Part, Recovery, Target, restore};
use crate::pipeline::recovery::sent::Sent;
use crate::pipeline::workers::lane::{Origin, digest};
use crate::secret::describe;
use crate::text::uuid;
use crate::value;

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
    type Encoder = Keep;
    type Target = WriterTarget<W>;
    const RECOVERY: Recovery = Recovery::Repeats;

    fn prepare(
        self,
        opening: &mut Opening,
        saved: Option<&Value>,
    ) -> Result<(Keep, WriterTarget<W>)> {
        let settled = restore(saved, "writer")?.unwrap_or_default();
        opening.sends_items = true;
        Ok((
            Keep,
            WriterTarget {
                writer: self,
                number: opening.number(Part::Destination),
                sent: opening.sent.clone(),
                checked: None,
                settled,
            },
        ))
    }
}

pub struct WriterTarget<W> {
    writer: W,
    number: u32,
    sent: Arc<Sent>,
    /// The ticket of the last block that was checked against that.
    checked: Option<u64>,
    /// The items of the current chunk that narrowing has dealt with. If the step then fails, a
    /// restart leaves them out.
    settled: Vec<Settled>,
}

#[derive(Serialize, Deserialize)]
struct Settled {
    id: u128,
    /// Why it was skipped; `None` if it was written.
    error: Option<String>,
}

/// One chunk, being written.
struct Attempt<'a, 'b, 'lane, T> {
    items: Vec<T>,
    origins: Vec<Origin>,
    ids: Vec<u128>,
    delivery: &'a mut Delivery<'b, 'lane>,
}

impl<W: Writer> Target for WriterTarget<W> {
    type Batch = Kept<W::Item>;

    fn write(&mut self, batch: &mut Self::Batch, delivery: &mut Delivery) -> Result<()> {
        if self.checked.replace(delivery.lane.ticket) != Some(delivery.lane.ticket) {
            self.sent.check(delivery.lane, delivery.records)?;
        }
        let (origins, items): (Vec<_>, Vec<_>) = take_delivered(batch, delivery).unzip();
        // No checkpoint yet says that anything relies on this build and its lookups.
        let is_first = delivery.lane.first_record == 0 && delivery.chunks.start == 0;
        if is_first {
            let name = |origin: &Origin| Sent::name(delivery.lane, delivery.records, origin.record);
            self.sent.announce(&origins.iter().map(name).collect::<Vec<_>>())?;
        }
        let ids = delivery.lane.item_ids(delivery.records, self.number, origins.iter().copied());
        let mut attempt = Attempt { items, origins, ids, delivery };
        let known = self
            .settled
            .iter()
            .zip(&attempt.ids)
            .take_while(|(settled, id)| settled.id == **id)
            .count();
        for (index, settled) in self.settled[..known].iter().enumerate() {
            if let Some(error) = &settled.error {
                attempt.delivery.skip(attempt.origins[index], anyhow!(error.clone()));
            }
        }
        let all = attempt.items.len();
        if known < all {
            self.settled.truncate(known);
            let written = self.write_part(&mut attempt, known..all);
            if written.is_err() || is_first {
                self.note_sent(&attempt);
            }
            written?;
        }
        self.settled.drain(..all);
        Ok(())
    }

    fn state(&self) -> Result<Value> {
        value::encode(&self.settled)
    }

    fn state_after_failure(&self, _: Value) -> Result<Value> {
        self.state()
    }

    fn finish(&mut self, counts: &Counts) -> Result<()> {
        self.writer.finish(counts)
    }
}

impl<W: Writer> WriterTarget<W> {
    fn note_sent(&self, Attempt { origins, delivery, .. }: &Attempt<W::Item>) {
        for (index, origin) in origins.iter().enumerate() {
            let fate = match self.settled.get(index) {
                Some(Settled { error: None, .. }) => Fate::Taken,
                _ if W::ROLLS_BACK => continue,
                _ => Fate::Failed,
            };
            self.sent.note(Sent::name(delivery.lane, delivery.records, origin.record), fate);
        }
    }

    fn write_part(&mut self, attempt: &mut Attempt<W::Item>, part: Range<usize>) -> Result<()> {
        let chunk = Chunk { items: &attempt.items[part.clone()], ids: &attempt.ids[part.clone()] };
        let lane = &mut *attempt.delivery.lane;
        let policy = lane.policy;
        let counts = &mut lane.marker().counts;
        let result = with_retries(&policy.step, Some(Phase::Write), &mut counts.retries, || {
            self.writer.write(&chunk).inspect_err(|_| counts.rollbacks += 1)
        });
        let Err(error) = result else {
            self.settled.extend(chunk.ids.iter().map(|&id| Settled { id, error: None }));
            return Ok(());
        };
        if !W::ROLLS_BACK || !attempt.delivery.may_narrow || !policy.skips(&error) {
            let first = lane.position(attempt.delivery.records, attempt.origins[part.start]);
            return Err(error.context(format!("cannot write the chunk that starts at {first}")));
        }
        if part.len() > 1 {
            let middle = part.start + part.len() / 2;
            self.write_part(attempt, part.start..middle)?;
            return self.write_part(attempt, middle..part.end);
        }
        if attempt.delivery.skips_left == 0 {
            let position = lane.position(attempt.delivery.records, attempt.origins[part.start]);
            return Err(policy.over_limit(error).context(position));
        }
        self.settled.push(Settled { id: chunk.ids[0], error: Some(describe(&error)) });
        attempt.delivery.skip(attempt.origins[part.start], error);
        Ok(())
    }
}
