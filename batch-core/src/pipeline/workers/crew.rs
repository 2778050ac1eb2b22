//! The threads of one phase.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Instant;

use anyhow::{Error, Result};
use batch_store::Phase;
use parking_lot::Mutex;

use super::read_side::ReadSide;
use super::turnstile::{Turn, Turnstile};
use super::write_side::{Batch, WriteSide};
use crate::engine::has_cause;
use crate::pipeline::block::pace::Pace;
use crate::pipeline::block::tracker::Tracker;
use crate::pipeline::block::tracker::{Fault, Snapshots};
use crate::pipeline::parts::{Cursor, Encoder, Flow, Recovery, Sink};
use crate::pipeline::policy::Policy;
use crate::pipeline::recovery::checkpoint::Checkpointer;
use crate::pipeline::spill::Spills;
use crate::work::{Ambient, Interrupted, catch};

/// A batch this large is written before the next chunk is put in, and one twice as large at once.
const BATCH_BYTES: usize = 4 << 20;

/// Puts all records that are left of a phase through its stages.
pub(crate) fn run_phase<C, W, E, T>(
    mut cursor: C,
    flow: &W,
    encoder: &E,
    write_side: &mut WriteSide<T>,
) -> Result<()>
where
    C: Cursor,
    W: Flow<Block = C::Block>,
    E: Encoder<W::Item>,
    T: Sink<Batch = E::Batch>,
{
    write_side.begin(&mut cursor)?;
    if write_side.drained {
        return Ok(());
    }
    // The phase's own signal ends its other threads when one of them fails.
    let outer = Ambient::current();
    let _running = Ambient { signal: outer.signal.child(None), ..Ambient::clone(&outer) }.enter();
    Crew::new(cursor, flow, encoder, write_side).run()
}

/// What the workers of one phase share.
struct Crew<'c, 's, 'a, C, W, E, T> {
    read_side: Mutex<ReadSide<C>>,
    flow: &'c W,
    encoder: &'c E,
    write_side: Turnstile<&'c mut WriteSide<'s, 'a, T>>,
    recovery: Recovery,
    is_transactional: bool,
    policy: &'a Policy,
    checkpointer: &'a Checkpointer<'a>,
    spills: &'a Spills,
    phase_start: u64,
    waiting_workers: usize,
    pace: Pace,
    workers: AtomicUsize,
    error: Mutex<Option<Error>>,
}

impl<'c, 's, 'a, C, W, E, T> Crew<'c, 's, 'a, C, W, E, T>
where
    C: Cursor,
    W: Flow<Block = C::Block>,
    E: Encoder<W::Item>,
    T: Sink<Batch = E::Batch>,
{
    fn new(
        cursor: C,
        flow: &'c W,
        encoder: &'c E,
        write_side: &'c mut WriteSide<'s, 'a, T>,
    ) -> Self {
        let (policy, checkpoint) = (write_side.policy, &write_side.books.commit.checkpoint);
        // A smaller size after a failed write is the operator's way past a chunk that is too big.
        let shrunk = checkpoint.failed_at_size.is_some_and(|size| policy.chunk_size < size);
        let read_side = ReadSide {
            cursor,
            records: checkpoint.records,
            repeat: checkpoint.next_chunk.filter(|_| !shrunk),
            snapshots: match write_side.recovery {
                _ if !policy.step.is_recorded() => Some(Snapshots::Never),
                Recovery::Forgets => Some(Snapshots::Never),
                Recovery::Repeats => Some(Snapshots::EachChunk),
                Recovery::Rewinds => None,
            },
            last_snapshot: Instant::now(),
            ticket: 0,
            ended: false,
        };
        let is_transactional = write_side.is_transactional();
        Self {
            read_side: Mutex::new(read_side),
            flow,
            encoder,
            policy,
            recovery: write_side.recovery,
            checkpointer: write_side.checkpointer,
            is_transactional,
            spills: write_side.books.spills,
            phase_start: checkpoint.phase_start,
            waiting_workers: write_side.phase.waiting_workers,
            write_side: Turnstile::new(write_side),
            pace: Pace::new(is_transactional),
            workers: AtomicUsize::new(1),
            error: Mutex::new(None),
        }
    }

    fn run(self) -> Result<()> {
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
                        this.attempt(|| this.checkpointer.tick());
                    }
                }
            };
            let timer = Cell::new((step.is_recorded() && !interval.is_zero()).then_some(timer));
            thread::scope(|scope| {
                let hire = || {
                    let start =
                        |timer| Ambient::current().spawn(timer_scope, "batch-checkpoint", timer);
                    self.attempt(|| Ok(timer.take().map_or(Ok(()), start)?));
                    self.hire(scope);
                };
                self.attempt(|| self.work(&hire));
            });
        });
        let write_side = self.write_side.into_inner();
        match self.error.into_inner() {
            None if write_side.drained => Ok(()),
            error => {
                write_side.salvage();
                // Failing to keep the last whole chunk only means that it is done again.
                let _ = self.checkpointer.flush();
                Err(error.unwrap_or_else(|| Interrupted.into()))
            }
        }
    }

    /// Adds workers as far as the run's threads allow.
    fn hire<'t>(&'t self, scope: &'t thread::Scope<'t, '_>) {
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
        let mut tracker = Tracker::new(self.policy, &self.pace, &ambient);
        tracker.phase_start = self.phase_start;
        let (mut block, mut batch) = (C::Block::default(), Batch::default());
        loop {
            ambient.check()?;
            let began = Instant::now();
            let mut read_side = self.read_side.lock();
            if !read_side.fetch(&mut block, &mut tracker) {
                return Ok(());
            }
            let (more, chunks) = (!read_side.ended, tracker.markers.len());
            drop(read_side);
            if more {
                hire();
            }

            self.clear(&mut batch);
            let (mut turn, mut early_writes) = (None, Ok(()));
            self.flow.run(
                &block,
                &mut tracker,
                #[inline(always)]
                |item, tracker| {
                    let bytes =
                        self.encoder.bytes(&batch.encoded) + size_of_val(&batch.origins[..]);
                    if bytes >= BATCH_BYTES && self.needs_room(bytes, tracker)? {
                        tracker.overflow(|tracker| {
                            early_writes = self.make_room(&mut turn, &mut batch, &block, tracker);
                        })?;
                    }
                    match self.encoder.put(&mut batch.encoded, item) {
                        Ok(()) => {
                            batch.origins.push(tracker.at);
                            tracker.marker().counts.written += 1;
                            Ok(())
                        }
                        Err(error) => {
                            self.encoder.truncate(&mut batch.encoded, batch.origins.len());
                            tracker.reject(Phase::Write, error)
                        }
                    }
                },
            );
            early_writes?;

            self.close(&mut batch, tracker.markers.len());

            let Some(mut write_side) = turn.or_else(|| self.write_side.enter(&mut tracker)) else {
                return Ok(());
            };
            write_side.deliver(&mut batch, &block, &mut tracker)?;
            write_side.pass(&tracker);
            self.pace.took(chunks, began.elapsed(), tracker.overflowed);
            self.spills.sort_one()?;
        }
    }

    fn clear(&self, batch: &mut Batch<E::Batch>) {
        self.encoder.truncate(&mut batch.encoded, 0);
        batch.origins.clear();
    }

    fn close(&self, batch: &mut Batch<E::Batch>, chunks: usize) {
        let items = batch.origins.partition_point(|origin| origin.chunk < chunks);
        self.encoder.close(&mut batch.encoded, items);
    }

    /// Whether a large batch is to be written before the item at hand is put in.
    #[cold]
    fn needs_room(&self, bytes: usize, tracker: &mut Tracker) -> Result<bool> {
        let (items, records) =
            (tracker.marker().counts.written as usize, tracker.marker().records.len());
        Ok(match self.recovery {
            _ if items == 0 => true,
            // A database can skip a row for a deferred constraint only in a chunk that it has whole.
            Recovery::Rewinds if self.is_transactional && items <= records => false,
            Recovery::Rewinds => bytes >= 2 * BATCH_BYTES,
            Recovery::Repeats => tracker.check_growth(items).map(|()| false)?,
            Recovery::Forgets => false,
        })
    }

    /// Takes the block's `turn` at the write side early, and empties `batch`.
    fn make_room<'t>(
        &'t self,
        turn: &mut Option<Turn<'t, &'c mut WriteSide<'s, 'a, T>>>,
        batch: &mut Batch<E::Batch>,
        block: &C::Block,
        tracker: &mut Tracker,
    ) -> Result<()> {
        *turn = turn.take().or_else(|| self.write_side.enter(tracker));
        let Some(write_side) = turn else { return Ok(()) };
        let written = catch(|| {
            // As far as the first write goes.
            self.close(batch, tracker.at.chunk.max(write_side.next.0 + 1));
            write_side.make_room(batch, block, tracker)
        });
        self.clear(batch);
        let fault = || Fault { origin: None, phase: Phase::Write, error: Interrupted.into() };
        written.inspect_err(|_| tracker.cut(0, fault()))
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
