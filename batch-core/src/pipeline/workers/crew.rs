//! The threads of one pipeline.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Instant;

use anyhow::{Error, Result};
use batch_store::Phase;
use parking_lot::Mutex;

use super::intake::Intake;
use super::lane::{Fault, Snapshots};
use super::outlet::Outlet;
use super::pace::Pace;
use super::turnstile::{Turn, Turnstile};
use crate::engine::has_cause;
use crate::pipeline::Lane;
use crate::pipeline::parts::{Encoder, Feed, Flow, Opening, Policy, Recovery, Target};
use crate::pipeline::recovery::checkpoint::Checkpointer;
use crate::work::{Ambient, Interrupted, catch};

/// A batch this large is written before the next chunk is put in, and one twice as large at once.
const BATCH_BYTES: usize = 4 << 20;

/// What the workers of one pipeline share.
pub(crate) struct Crew<'a, 'w, F, W, E, T> {
    intake: Mutex<Intake<F>>,
    flow: &'w W,
    encoder: &'a E,
    outlet: Turnstile<Outlet<'a, T>>,
    recovery: Recovery,
    policy: &'a Policy,
    checkpointer: &'a Checkpointer<'a>,
    waiting_workers: usize,
    pace: Pace,
    workers: AtomicUsize,
    error: Mutex<Option<Error>>,
}

impl<'a, 'w, F, W, E, T> Crew<'a, 'w, F, W, E, T>
where
    F: Feed,
    W: Flow<Block = F::Block>,
    E: Encoder<W::Item>,
    T: Target<Batch = E::Batch>,
{
    pub fn new(
        feed: F,
        flow: &'w W,
        encoder: &'a E,
        outlet: Outlet<'a, T>,
        opening: &Opening,
    ) -> Self {
        let (policy, checkpoint) = (outlet.policy, &outlet.commit.checkpoint);
        // A smaller size after a failed write is the operator's way past a chunk that is too big.
        let shrunk = checkpoint.failed_at_size.is_some_and(|size| policy.chunk_size < size);
        let intake = Intake {
            feed,
            records: checkpoint.records,
            repeat: checkpoint.next_chunk.filter(|_| !shrunk),
            snapshots: match outlet.recovery {
                _ if !policy.step.is_recorded() => Some(Snapshots::Never),
                Recovery::Forgets => Some(Snapshots::Never),
                Recovery::Repeats => Some(Snapshots::EachChunk),
                Recovery::Rewinds => None,
            },
            last_snapshot: Instant::now(),
            ticket: 0,
            ended: false,
        };
        let to_database = outlet.checkpointer.is_transactional();
        Self {
            intake: Mutex::new(intake),
            flow,
            encoder,
            policy,
            recovery: outlet.recovery,
            checkpointer: outlet.checkpointer,
            outlet: Turnstile::new(outlet),
            waiting_workers: opening.waiting_workers,
            pace: Pace::new(to_database),
            workers: AtomicUsize::new(1),
            error: Mutex::new(None),
        }
    }

    pub fn run(self) -> Result<Outlet<'a, T>> {
        let step = &self.policy.step;
        thread::scope(|timer_scope| {
            let (_working, ended) = mpsc::channel::<()>();
            let (this, interval) = (&self, step.settings().checkpoint_interval);
            let timer = move || {
                let mut last = Instant::now();
                while ended.recv_timeout(interval / 5) == Err(RecvTimeoutError::Timeout) {
                    if last.elapsed() < interval {
                        this.attempt(|| this.checkpointer.sync_ahead());
                    } else {
                        last = Instant::now();
                        this.attempt(|| this.checkpointer.flush());
                    }
                }
            };
            if step.is_recorded() && !interval.is_zero() {
                self.attempt(|| {
                    Ok(Ambient::current().spawn(timer_scope, "batch-checkpoint", timer)?)
                });
            }
            thread::scope(|scope| self.attempt(|| self.work(&|| self.hire(scope))));
        });
        let outlet = self.outlet.into_inner();
        match self.error.into_inner() {
            None if outlet.drained => Ok(outlet),
            error => {
                // Failing to keep the last whole chunk only means that it is done again.
                let _ = self.checkpointer.flush();
                Err(error.unwrap_or_else(|| Interrupted.into()))
            }
        }
    }

    /// Adds workers as far as the run's threads allow.
    fn hire<'s>(&'s self, scope: &'s thread::Scope<'s, '_>) {
        let step = &self.policy.step;
        let threads = step.settings().threads();
        while let workers = self.workers.load(Relaxed)
            && workers < threads.max(self.waiting_workers)
        {
            let most = if workers < self.waiting_workers { usize::MAX } else { threads - 1 };
            if !step
                .run
                .shared
                .worker_threads
                .try_spawn(scope, most, || self.attempt(|| self.work(&|| {})))
            {
                break;
            }
            self.workers.fetch_add(1, Relaxed);
        }
    }

    fn work(&self, hire: &dyn Fn()) -> Result<()> {
        let ambient = Ambient::current();
        let mut lane = Lane::new(self.policy, &self.pace, &ambient);
        let (mut block, mut batch) = (F::Block::default(), E::Batch::default());
        loop {
            ambient.check()?;
            let began = Instant::now();
            let mut intake = self.intake.lock();
            if !intake.fetch(&mut block, &mut lane) {
                return Ok(());
            }
            let (more, chunks) = (!intake.ended, lane.markers.len());
            drop(intake);
            if more {
                hire();
            }

            self.encoder.clear(&mut batch);
            let (mut turn, mut early_writes) = (None, Ok(()));
            self.flow.run(&block, &mut lane, |item, lane| {
                let bytes = self.encoder.bytes(&batch);
                if bytes >= BATCH_BYTES && self.needs_room(bytes, lane)? {
                    lane.overflow(|lane| {
                        early_writes = self.make_room(&mut turn, &mut batch, &block, lane);
                    })?;
                }
                match self.encoder.put(&mut batch, item, lane) {
                    Ok(()) => {
                        lane.marker().counts.written += 1;
                        Ok(())
                    }
                    Err(error) => lane.reject(Phase::Write, error),
                }
            });
            early_writes?;

            self.encoder.close(&mut batch, lane.markers.len());

            let Some(mut outlet) = turn.or_else(|| self.outlet.enter(&mut lane)) else {
                return Ok(());
            };
            outlet.deliver(&mut batch, &block, &mut lane)?;
            outlet.pass(&lane);
            self.pace.took(chunks, began.elapsed(), lane.overflowed);
        }
    }

    /// Whether a large batch is to be written before the item at hand is put in.
    #[cold]
    fn needs_room(&self, bytes: usize, lane: &mut Lane) -> Result<bool> {
        let (items, records) = (lane.marker().counts.written as usize, lane.marker().records.len());
        Ok(match self.recovery {
            _ if items == 0 => true,
            // A database can skip a row for a deferred constraint only in a chunk that it has whole.
            Recovery::Rewinds if self.checkpointer.is_transactional() && items <= records => false,
            Recovery::Rewinds => bytes >= 2 * BATCH_BYTES,
            Recovery::Repeats => lane.check_growth(items).map(|()| false)?,
            Recovery::Forgets => false,
        })
    }

    /// Takes the block's `turn` at the outlet early, and empties `batch`.
    fn make_room<'s>(
        &'s self,
        turn: &mut Option<Turn<'s, Outlet<'a, T>>>,
        batch: &mut E::Batch,
        block: &F::Block,
        lane: &mut Lane,
    ) -> Result<()> {
        *turn = turn.take().or_else(|| self.outlet.enter(lane));
        let Some(outlet) = turn else { return Ok(()) };
        let written = catch(|| {
            // As far as the first write goes.
            self.encoder.close(batch, lane.at.chunk.max(outlet.next.0 + 1));
            outlet.make_room(batch, block, lane)
        });
        self.encoder.clear(batch);
        let fault = || Fault { origin: None, phase: Phase::Write, error: Interrupted.into() };
        written.inspect_err(|_| lane.cut(0, fault()))
    }

    /// The first real error ends the pipeline. The interruptions that it causes do not count.
    fn attempt(&self, task: impl FnOnce() -> Result<()>) {
        let Err(error) = catch(task) else { return };
        if !has_cause::<Interrupted>(&error) {
            self.error.lock().get_or_insert(error);
        }
        Ambient::current().signal.raise();
    }
}
