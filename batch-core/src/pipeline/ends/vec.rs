//! A `Vec` at either end of a pipeline.

use std::collections::VecDeque;
use std::vec;

use anyhow::{Result, bail};
use batch_store::Progress;
use serde::Serialize;

use super::reader::{Reader, ReaderCursor};
use crate::engine::Refusal;
use crate::pipeline::parts::{AsIs, Delivery, Destination, Opening, Recovery, Sink, Source};
use crate::value::fingerprint;

/// The items are `Serialize` so that a restart can tell that they are the same, in the same order.
impl<T: Serialize + Send> Source for Vec<T> {
    type Item = T;
    type Cursor = ReaderCursor<VecReader<T>>;
    const IS_REPEATABLE: bool = true;

    fn open(self, opening: &mut Opening, at: Option<(usize, u64)>) -> Result<Self::Cursor> {
        let digest = |digest, item| fingerprint(&(digest, item));
        // In a plain step no restart compares them, so the first names the pipeline and each its own id.
        let is_hosted = opening.step().has_recorded_host();
        let compared =
            if opening.step().is_recorded() { self.len() } else { usize::from(is_hosted) };
        let digest = self.iter().take(compared).fold(0, digest);
        let reader = VecReader { total: self.len(), digest, items: self.into_iter() };
        let at = at.filter(|_| opening.is_midway() || opening.sent.has_been_tried());
        let mut cursor = reader.open(opening, at)?;
        // Items may get their ids before any chunk is done.
        cursor.saves_start = true;
        cursor.digest = is_hosted.then_some(|item| fingerprint(item));
        Ok(cursor)
    }
}

pub struct VecReader<T> {
    items: vec::IntoIter<T>,
    total: usize,
    digest: u64,
}

impl<T: Send> Reader for VecReader<T> {
    type Item = T;
    type Position = (usize, u64);

    fn read(&mut self) -> Result<Option<T>> {
        Ok(self.items.next())
    }

    fn position(&self) -> (usize, u64) {
        (self.total - self.items.len(), self.digest)
    }

    fn seek(&mut self, (done, digest): (usize, u64)) -> Result<()> {
        if digest != self.digest {
            bail!(Refusal::new(
                "the `Vec` being read has other items than before, or another order (as from a hash set)"
            ));
        }
        self.items.by_ref().take(done).for_each(drop);
        Ok(())
    }

    fn progress(&self) -> Option<Progress> {
        Some(Progress { done: self.position().0 as u64, total: self.total as u64 })
    }
}

impl<T: Send> Destination<T> for &mut Vec<T> {
    type Encoder = AsIs;
    type Sink = Self;

    fn declare(&self, opening: &mut Opening) -> Result<()> {
        opening.recovery = Recovery::Forgets;
        Ok(())
    }

    fn open(self, opening: &mut Opening, _: Option<()>) -> Result<(AsIs, Self)> {
        Opening::require(opening.recovery == Recovery::Forgets)?;
        opening.lasting_outputs -= 1;
        Ok((AsIs, self))
    }
}

impl<T: Send> Sink for &mut Vec<T> {
    type Batch = VecDeque<T>;
    type State = ();

    fn write(&mut self, batch: &mut VecDeque<T>, delivery: &mut Delivery) -> Result<()> {
        self.extend(batch.drain(..delivery.items().len()));
        Ok(())
    }

    fn checkpoint(&mut self) -> Result<()> {
        Ok(())
    }
}
