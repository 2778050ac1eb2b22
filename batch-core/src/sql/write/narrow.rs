//! Writing a block under savepoints, and narrowing a failure to the guilty items.

use std::mem;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Error, Result};
use batch_store::Phase;

use crate::engine::failure::setback::Setback;
use crate::engine::{Tally, has_cause, is_fatal, with_retries};
use crate::pipeline::BadRecord;
use crate::pipeline::parts::{Delivery, Target};
use crate::pipeline::workers::lane::Origin;
use crate::sql::driver::{Connection, Failure};
use crate::sql::ledger::Ledger;

/// What a writer does with its items.
pub trait Statements: Send {
    type Batch;

    fn origins(batch: &Self::Batch) -> impl Iterator<Item = Origin>;

    /// Returns how many of them the database has turned away without an error. A failure's row
    /// counts from the first of `items`.
    fn run(
        &mut self,
        connection: &mut dyn Connection,
        batch: &Self::Batch,
        items: Range<usize>,
    ) -> Result<usize, Failure>;
}

pub struct SqlTarget<S> {
    pub(super) ledger: Arc<Ledger>,
    pub(super) statements: S,
}

impl<S: Statements> Target for SqlTarget<S> {
    type Batch = S::Batch;

    fn write(&mut self, batch: &mut S::Batch, delivery: &mut Delivery) -> Result<()> {
        // Rows that refer to later ones are fine if all are committed at once.
        let checks =
            !self.ledger.atomic && !delivery.is_partial && delivery.lane.policy.step.is_recorded();
        self.ledger.write(|connection| {
            let check = if checks { connection.constraint_check() } else { "" };
            Block {
                connection,
                statements: &mut self.statements,
                origins: S::origins(batch).collect(),
                batch,
                check,
                delivery,
                suspect: None,
            }
            .write()
        })
    }
}

/// The outer error spoils the transaction. After the inner one it is as it was before.
type Undone<E> = Result<Result<(), E>>;

struct Block<'a, 'b, 'lane, S: Statements> {
    connection: &'a mut dyn Connection,
    statements: &'a mut S,
    batch: &'a S::Batch,
    origins: Vec<Origin>,
    check: &'static str,
    delivery: &'a mut Delivery<'b, 'lane>,
    /// An item that has failed. It is guilty unless an item before it turns out to be.
    suspect: Option<(usize, Error)>,
}

impl<S: Statements> Block<'_, '_, '_, S> {
    /// All at once if that works. Otherwise by chunks, so as to end between two of them.
    fn write(mut self) -> Result<()> {
        let mut chunks = self.delivery.chunks.clone();
        if self.delivery.is_continued && !self.check.is_empty() {
            if let Err(error) = self.write_last_part(chunks.start)? {
                self.delivery.stop_at(chunks.start, error);
                return Ok(());
            }
            chunks.start += 1;
        }
        let all = self.items_of(&chunks);
        if all.is_empty() || self.attempt(all)?.is_ok() {
            return Ok(());
        }
        for chunk in chunks {
            let items = self.items_of(&(chunk..chunk + 1));
            if let Err(error) = self.savepoint("", |block| block.narrow(items))? {
                self.delivery.stop_at(chunk, error);
                break;
            }
        }
        Ok(())
    }

    /// The check also covers the chunk's earlier parts, so its failure is blamed on no item here.
    fn write_last_part(&mut self, chunk: usize) -> Undone<Error> {
        let (check, mut is_written) = (mem::take(&mut self.check), false);
        let items = self.items_of(&(chunk..chunk + 1));
        let checked = self.savepoint(check, |block| {
            block.narrow(items).inspect(|narrowed| is_written = narrowed.is_ok())
        })?;
        self.check = check;
        let Delivery { lane, records, .. } = &*self.delivery;
        let first =
            Origin { chunk, record: lane.markers[chunk].records.start, ..Origin::default() };
        Ok(checked.map_err(|error| match is_written {
            false => error,
            true => lane.policy.redact(error).context(format!(
                "the chunk from {} breaks a deferred constraint, and has grown too large to find \
                 the row in; fix that, or lower `--chunk-size`",
                lane.position(*records, first)
            )),
        }))
    }

    fn items_of(&self, chunks: &Range<usize>) -> Range<usize> {
        let before = |chunk| self.origins.partition_point(|origin| origin.chunk < chunk);
        before(chunks.start)..before(chunks.end)
    }

    /// Writes `items` but for the guilty ones, or fails at the first that cannot be skipped.
    fn narrow(&mut self, mut items: Range<usize>) -> Undone<Error> {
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
                Ok(()) => items.start = end,
                Err(Blame::OnSuspect) => {}
                Err(Blame::OnAny) => {
                    let middle = items.start.midpoint(end);
                    if let Err(error) = self.narrow(items.start..middle)? {
                        return Ok(Err(error));
                    }
                    items.start = middle;
                }
            }
        }
        Ok(Ok(()))
    }

    fn attempt(&mut self, items: Range<usize>) -> Undone<Blame> {
        let (policy, mut retries, mut row) = (self.delivery.lane.policy, 0, None);
        let (mut spoilt, mut declined) = (None, 0);
        let written = with_retries(&policy.step, Some(Phase::Write), &mut retries, || {
            let run = |block: &mut Self| {
                let ran = block.statements.run(block.connection, block.batch, items.clone());
                Ok(ran.map(|count| declined = count).map_err(|failure| {
                    row = failure.row;
                    policy.redact(failure.error)
                }))
            };
            self.savepoint(self.check, run).unwrap_or_else(|error| {
                spoilt = Some(error);
                Ok(())
            })
        });
        spoilt.map_or(Ok(()), Err)?;
        let counts = self.delivery.lane.counts_of(self.origins[items.start].chunk);
        counts.retries += retries;
        counts.rollbacks += retries + u64::from(written.is_err());
        let Err(error) = written.map_err(|error| policy.redact(error)) else {
            self.count_as_filtered(items.end - declined..items.end);
            return Ok(Ok(()));
        };
        let item = match row.map(|row| items.start + row).filter(|item| items.contains(item)) {
            _ if is_fatal(&error) => return Err(error),
            Some(item) => item,
            None if items.len() > 1 && has_cause::<BadRecord>(&error) => {
                return Ok(Err(Blame::OnAny));
            }
            // What is no row's fault is met at the first.
            None => items.start,
        };
        self.suspect = Some((item, error));
        Ok(Err(Blame::OnSuspect))
    }

    /// Which items were turned away is not known, but their chunks are committed together.
    fn count_as_filtered(&mut self, items: Range<usize>) {
        // The other half of a `tee` has written them.
        if self.delivery.may_narrow {
            for origin in &self.origins[items] {
                let counts = self.delivery.lane.counts_of(origin.chunk);
                counts.written -= 1;
                counts.filtered += 1;
            }
        }
    }

    fn convict(&mut self, item: usize, error: Error) -> Result<()> {
        let (delivery, origin) = (&mut *self.delivery, self.origins[item]);
        let policy = delivery.lane.policy;
        let error = match policy.skips(&error) {
            false => error,
            true if !delivery.may_narrow => {
                error.context("it cannot be skipped in only one half of a `tee`")
            }
            true if delivery.skips_left == 0 => policy.over_limit(error),
            true => {
                delivery.skip(origin, error);
                return Ok(());
            }
        };
        Err(error.context(delivery.lane.position(delivery.records, origin)))
    }

    /// Runs `work` and then `check`. If either fails, takes back all that they did and counted.
    fn savepoint(
        &mut self,
        check: &str,
        work: impl FnOnce(&mut Self) -> Undone<Error>,
    ) -> Undone<Error> {
        let counted = Tally::snapshot();
        self.connection.script("SAVEPOINT items")?;
        let release = format!("{check}RELEASE items");
        match work(self)?.and_then(|()| self.connection.script(&release)) {
            Ok(()) => Ok(Ok(())),
            Err(error) if has_cause::<Setback>(&error) => Err(error),
            Err(error) => {
                counted.restore();
                match self.connection.script("ROLLBACK TO items; RELEASE items") {
                    Ok(()) => Ok(Err(error)),
                    Err(lost) if has_cause::<Setback>(&lost) => Err(lost),
                    // The error has ended the whole transaction, as SQLite's may.
                    Err(_) => Err(error),
                }
            }
        }
    }
}

enum Blame {
    OnSuspect,
    OnAny,
}
