//! Opens a pipeline at its checkpoint, runs its workers, and completes it.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Instant;

use anyhow::{Error, Result, bail, ensure};
use batch_store::{Counts, Phase, Value};
use parking_lot::Mutex;

use super::checkpoint::{Checkpoint, Checkpointer, Commit, Milestone};
use super::intake::{Intake, Pace};
use super::lane::Snapshots;
use super::outlet::Outlet;
use super::parts::{
    Destination, Encoder, Feed, Flow, Opening, Policy, Recovery, Target, Transaction,
};
use super::turnstile::Turnstile;
use super::{Lane, Pipeline};
use crate::engine::{Additions, Refusal, StepRun, has_cause};
use crate::work::{Ambient, Interrupted, catch};

/// Returns the step's counts and the final state of each ordered stage.
pub(super) fn run<P: Pipeline, D: Destination<P::Item>>(
    pipeline: P,
    destination: D,
) -> Result<(Counts, Vec<Value>)> {
    let (step, _in_step) = StepRun::for_pipeline()?;
    let mut commit = match D::RECOVERY {
        Recovery::Forgets => Commit::default(),
        _ => Commit::recorded(&step)?,
    };
    if commit.checkpoint.milestone == Milestone::Published {
        return Ok((commit.counts, commit.checkpoint.states));
    }
    // The pipeline's own signal ends its other threads when one of them fails.
    let outer = Ambient::current();
    let running = Ambient { signal: outer.signal.child(None), ..Ambient::clone(&outer) }.enter();
    let policy = Policy::new(step.clone());
    let mut opening = Opening::new(policy.clone());
    destination.claim(&mut opening)?;
    let transaction = only_transaction(&opening, D::RECOVERY)?;
    if let Some(transaction) = &transaction {
        commit = commit.reconcile(&step, &**transaction)?;
    }
    commit.checkpoint.keep_lookups(&step)?;
    let Checkpoint { milestone, source, states, target, serial, .. } = commit.checkpoint.clone();
    (opening.source, opening.states, opening.sealed) =
        (source, states, milestone == Milestone::Sealed);

    // The source first: if it refuses, the output has not been touched.
    let source =
        (milestone == Milestone::Reading).then(|| pipeline.assemble(&mut opening)).transpose()?;
    if source.is_some()
        && commit.checkpoint.records > 0
        && opening.stages_with_state != opening.states.len()
    {
        bail!(Refusal::new("this build's pipeline has other ordered stages than the checkpoint"));
    }
    let (encoder, target) = destination.prepare(&mut opening, target.as_ref())?;
    step.edit(|record| {
        record.has_output = opening.has_output();
        record.has_transactions |= transaction.is_some();
    });
    commit.checkpoint.source = opening.source.take();
    let checkpointer = Checkpointer::new(&step, target.syncer(), transaction, serial);
    let mut outlet = Outlet {
        target,
        recovery: D::RECOVERY,
        policy: &policy,
        checkpointer: &checkpointer,
        stages_with_state: opening.stages_with_state,
        counts: commit.counts.clone(),
        commit,
        additions: Additions { files: std::mem::take(&mut opening.files), rejects: Vec::new() },
        drained: false,
    };
    if let Some((feed, flow)) = source {
        outlet.flush()?;
        outlet = Crew::new(feed, &flow, &encoder, outlet, &opening).run()?;
    }
    drop(running);
    outlet.complete()?;
    Ok((outlet.commit.counts, outlet.commit.checkpoint.states))
}

fn only_transaction(opening: &Opening, recovery: Recovery) -> Result<Option<Arc<dyn Transaction>>> {
    let [transaction, others @ ..] = &opening.transactions[..] else { return Ok(None) };
    ensure!(
        others.is_empty(),
        "a pipeline can have one database writer, since two could not commit as one; write to \
         several tables with `each`, or use a step for each database"
    );
    ensure!(
        !opening.step().has_recorded_host(),
        "a restart would write these rows again; write to a database in a `#[chunk]` function that \
         the job itself calls"
    );
    if opening.step().is_recorded() {
        ensure!(
            recovery != Recovery::Forgets,
            "a pipeline cannot write to both a database and a `Vec`: a restart would begin at the \
             top for the `Vec`, and write the rows twice"
        );
        ensure!(
            recovery == Recovery::Rewinds || !transaction.is_atomic(),
            "a pipeline with a `Writer` cannot be `atomic`, since the `Writer` cannot go back"
        );
    }
    Ok(Some(transaction.clone()))
}

/// What the workers of one pipeline share.
struct Crew<'a, 'w, F, W, E, T> {
    intake: Mutex<Intake<F>>,
    flow: &'w W,
    encoder: &'a E,
    outlet: Turnstile<Outlet<'a, T>>,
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
    fn new(feed: F, flow: &'w W, encoder: &'a E, outlet: Outlet<'a, T>, opening: &Opening) -> Self {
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
            checkpointer: outlet.checkpointer,
            outlet: Turnstile::new(outlet),
            waiting_workers: opening.waiting_workers,
            pace: Pace::new(to_database),
            workers: AtomicUsize::new(1),
            error: Mutex::new(None),
        }
    }

    fn run(self) -> Result<Outlet<'a, T>> {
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
            self.flow.run(&mut block, &mut lane, |item, lane| {
                match self.encoder.put(&mut batch, item, lane) {
                    Ok(()) => {
                        lane.marker().counts.written += 1;
                        Ok(())
                    }
                    Err(error) => lane.reject(Phase::Write, error),
                }
            });

            self.encoder.close(&mut batch, lane.markers.len());

            let Some(mut outlet) = self.outlet.enter(&mut lane) else { return Ok(()) };
            outlet.deliver(&mut batch, &block, &mut lane)?;
            outlet.pass(&lane);
            self.pace.took(chunks, began.elapsed());
        }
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
