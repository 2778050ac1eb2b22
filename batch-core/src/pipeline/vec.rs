//! A `Vec` at either end of a pipeline.

use std::collections::VecDeque;
use std::vec;

use anyhow::{Result, bail};
use batch_store::{Progress, Value};

use super::lane::Origin;
use super::parts::{Delivery, Destination, Encoder, Opening, Recovery, Target};
use super::{Lane, Pipeline, Reader};
use crate::engine::Refusal;

impl<T: Send> Pipeline for Vec<T> {
    type Item = T;
    type Feed = <VecReader<T> as Pipeline>::Feed;
    type Flow = <VecReader<T> as Pipeline>::Flow;

    fn assemble(self, opening: &mut Opening) -> Result<(Self::Feed, Self::Flow)> {
        VecReader { total: self.len() as u64, items: self.into_iter() }.assemble(opening)
    }
}

pub struct VecReader<T> {
    items: vec::IntoIter<T>,
    total: u64,
}

impl<T: Send> Reader for VecReader<T> {
    type Item = T;
    type Position = Progress;

    fn read(&mut self) -> Result<Option<T>> {
        Ok(self.items.next())
    }

    fn position(&self) -> Progress {
        Progress { done: self.total - self.items.len() as u64, total: self.total }
    }

    fn seek(&mut self, Progress { done, total }: Progress) -> Result<()> {
        if total != self.total {
            bail!(Refusal::new(format!(
                "the `Vec` being read had {total} items and now has {}",
                self.total
            )));
        }
        self.items.by_ref().take(done as usize).for_each(drop);
        Ok(())
    }

    fn progress(&self) -> Option<Progress> {
        Some(self.position())
    }
}

/// The encoder of destinations that take items as they are.
pub struct Keep;

pub type Kept<T> = VecDeque<(Origin, T)>;

impl<T> Encoder<T> for Keep {
    type Batch = Kept<T>;

    fn clear(&self, batch: &mut Kept<T>) {
        batch.clear();
    }

    fn put(&self, batch: &mut Kept<T>, item: T, lane: &Lane) -> Result<()> {
        batch.push_back((lane.at, item));
        Ok(())
    }
}

pub(super) fn take_delivered<'a, T>(
    batch: &'a mut Kept<T>,
    delivery: &Delivery,
) -> impl Iterator<Item = (Origin, T)> + use<'a, T> {
    batch.drain(..batch.partition_point(|(origin, _)| origin.chunk < delivery.chunks.end))
}

impl<T: Send> Destination<T> for &mut Vec<T> {
    type Encoder = Keep;
    type Target = Self;
    const RECOVERY: Recovery = Recovery::Forgets;

    fn prepare(self, _: &Opening, _: Option<&Value>) -> Result<(Keep, Self)> {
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
