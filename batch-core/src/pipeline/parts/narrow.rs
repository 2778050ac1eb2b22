//! Retrying a write that can be undone, and narrowing its failure to the guilty items.

use std::ops::Range;

use anyhow::{Error, Result};
use batch_store::Phase;

use super::delivery::Delivery;
use crate::engine::{Tally, has_cause, is_fatal, with_retries};
use crate::pipeline::error::BadRecord;

/// A write that has failed.
#[derive(Debug)]
pub struct Failure {
    /// A [`BadRecord`] if some item is at fault.
    pub error: Error,
    /// Which of the items it was, counted from the first of the write. Without it, they are halved
    /// until it is found.
    pub item: Option<usize>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, item: None }
    }
}

/// After the outer error nothing more can be written. After the inner one, all is as it was before.
pub(crate) type Undone<T, E> = Result<Result<T, E>>;

pub(crate) trait Undoable {
    /// Writes all of `items` or none. Returns how many were turned away without an error.
    fn write(&mut self, items: Range<usize>) -> Undone<usize, Failure>;

    /// Whether a write that has failed with `error` may be tried in parts.
    fn may_narrow(&self, error: &Error, delivery: &Delivery) -> bool;

    fn note_skip(&mut self, _item: usize, _error: &Error) {}
}

pub(crate) struct Narrowing<'a, 'b, 't, U> {
    pub target: U,
    pub delivery: &'a mut Delivery<'b, 't>,
    /// An item that has failed. It is guilty unless an item before it turns out to be.
    suspect: Option<(usize, Error)>,
}

/// What has come of trying some items together.
#[derive(PartialEq)]
enum Tried {
    Written,
    HasSuspect,
    NeedsHalving,
}

impl<'a, 'b, 't, U: Undoable> Narrowing<'a, 'b, 't, U> {
    pub fn new(target: U, delivery: &'a mut Delivery<'b, 't>) -> Self {
        Self { target, delivery, suspect: None }
    }

    /// Writes `items` but for the guilty ones, or fails at the first that cannot be skipped.
    pub fn write(&mut self, mut items: Range<usize>) -> Undone<(), Error> {
        while !items.is_empty() {
            if let Some((item, error)) = self.suspect.take_if(|(item, _)| *item == items.start) {
                if let Err(error) = self.convict(item, error) {
                    return Ok(Err(error));
                }
                items.start += 1;
                continue;
            }
            let end = self.suspect.as_ref().map_or(items.end, |(item, _)| items.end.min(*item));
            match self.attempt(items.start..end)? {
                Tried::Written => items.start = end,
                Tried::HasSuspect => {}
                Tried::NeedsHalving => {
                    let middle = items.start.midpoint(end);
                    if let Err(error) = self.write(items.start..middle)? {
                        return Ok(Err(error));
                    }
                    items.start = middle;
                }
            }
        }
        Ok(Ok(()))
    }

    /// Whether all of `items` could be written at once.
    pub fn try_all(&mut self, items: Range<usize>) -> Result<bool> {
        Ok(items.is_empty() || self.attempt(items)? == Tried::Written)
    }

    fn attempt(&mut self, items: Range<usize>) -> Result<Tried> {
        let (policy, counted) = (self.delivery.tracker.policy, Tally::snapshot());
        let (mut retries, mut guilty) = (0, None);
        let written = with_retries(&policy.step, Some(Phase::Write), &mut retries, || {
            match self.target.write(items.clone()) {
                Ok(Ok(declined)) => Ok(Ok(declined)),
                Ok(Err(Failure { error, item })) => {
                    guilty = item.map(|item| items.start + item);
                    Err(policy.redact(error))
                }
                Err(spoilt) => Ok(Err(spoilt)),
            }
        });
        let counts = self.delivery.counts(items.start);
        counts.retries += retries;
        counts.rollbacks += retries + u64::from(written.is_err());
        let error = match written {
            Ok(declined) => {
                self.count_as_filtered(items.end - declined?.min(items.len())..items.end);
                return Ok(Tried::Written);
            }
            Err(error) => error,
        };
        counted.restore();
        let item = match guilty.filter(|item| items.contains(item)) {
            _ if is_fatal(&error) => return Err(error),
            _ if !self.target.may_narrow(&error, self.delivery) => {
                let first = self.delivery.place(items.start);
                return Err(error.context(format!("cannot write the chunk that starts at {first}")));
            }
            Some(item) => item,
            None if items.len() > 1 && (has_cause::<BadRecord>(&error) || policy.skips(&error)) => {
                return Ok(Tried::NeedsHalving);
            }
            // What is no item's fault is met at the first.
            None => items.start,
        };
        self.suspect = Some((item, error));
        Ok(Tried::HasSuspect)
    }

    /// Which items were turned away is not known, but their chunks are committed together.
    fn count_as_filtered(&mut self, items: Range<usize>) {
        // The other half of a `tee` has written them.
        if !self.delivery.is_shared {
            for item in items {
                let counts = self.delivery.counts(item);
                counts.written -= 1;
                counts.filtered += 1;
            }
        }
    }

    fn convict(&mut self, item: usize, error: Error) -> Result<()> {
        let policy = self.delivery.tracker.policy;
        let error = match policy.skips(&error) {
            false => error,
            true if self.delivery.is_shared => {
                error.context("it cannot be skipped in only one half of a `tee`")
            }
            true if self.delivery.skips_left == 0 => policy.over_limit(error),
            true => {
                self.target.note_skip(item, &error);
                self.delivery.skip(item, error);
                return Ok(());
            }
        };
        Err(error.context(self.delivery.place(item)))
    }
}
