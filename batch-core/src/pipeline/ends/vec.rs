//! A `Vec` at either end of a pipeline.

use std::collections::VecDeque;
use std::vec;

use anyhow::{Result, bail};
use batch_store::{Progress, Value};
use serde::Serialize;

use super::reader::ReaderBlock;
use crate::engine::Refusal;
use crate::pipeline::parts::{Delivery, Destination, Encoder, Opening, Recovery, Source, Target};
use crate::pipeline::workers::lane::Origin;
use crate::pipeline::{Lane, Pipeline, Reader};
use crate::value::{self, fingerprint};

/// The items are `Serialize` so that a restart can tell that they are the same, in the same order.
impl<T: Serialize + Send> Pipeline for Vec<T> {
    type Item = T;
    type Feed = <VecReader<T> as Pipeline>::Feed;
    type Flow = <VecReader<T> as Pipeline>::Flow;

    fn assemble(self, opening: &mut Opening) -> Result<(Self::Feed, Self::Flow)> {
        let digest = |digest, item| fingerprint(&(digest, item));
        let digest = if opening.step().is_recorded() { self.iter().fold(0, digest) } else { 0 };
        let reader = VecReader { total: self.len(), digest, items: self.into_iter() };
        // Items may get their ids before any chunk is done.
        opening.source.get_or_insert(value::encode(&reader.position())?);
        let reads_once = opening.reads_once;
        reader.assemble(opening).inspect(|_| opening.reads_once = reads_once)
    }
}

impl<T: Serialize + Send> Source for Vec<T> {
    fn take(block: &ReaderBlock<VecReader<T>>, record: usize) -> Result<T> {
        VecReader::take(block, record)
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

/// The encoder of destinations that take items as they are.
pub struct Keep;

/// What an item owns cannot be measured.
const PRESUMED_HEAP_BYTES: usize = 200;

pub type Kept<T> = VecDeque<(Origin, T)>;

impl<T> Encoder<T> for Keep {
    type Batch = Kept<T>;

    fn clear(&self, batch: &mut Kept<T>) {
        batch.clear();
    }

    fn bytes(&self, batch: &Kept<T>) -> usize {
        batch.len() * (size_of::<(Origin, T)>() + PRESUMED_HEAP_BYTES)
    }

    fn undo(&self, batch: &mut Kept<T>) {
        batch.pop_back();
    }

    fn put(&self, batch: &mut Kept<T>, item: T, lane: &Lane) -> Result<()> {
        batch.push_back((lane.at, item));
        Ok(())
    }
}

pub(crate) fn take_delivered<'a, T>(
    batch: &'a mut Kept<T>,
    delivery: &Delivery,
) -> impl Iterator<Item = (Origin, T)> + use<'a, T> {
    batch.drain(..batch.partition_point(|(origin, _)| origin.chunk < delivery.chunks.end))
}

impl<T: Send> Destination<T> for &mut Vec<T> {
    type Encoder = Keep;
    type Target = Self;
    const RECOVERY: Recovery = Recovery::Forgets;

    fn prepare(self, _: &mut Opening, _: Option<&Value>) -> Result<(Keep, Self)> {
        Ok((Keep, self))
    }
}

impl<T: Send> Target for &mut Vec<T> {
    type Batch = Kept<T>;

    fn write(&mut self, batch: &mut Kept<T>, delivery: &mut Delivery) -> Result<()> {
        self.extend(take_delivered(batch, delivery).map(|(_, item)| item));
        Ok(())
    }
}
