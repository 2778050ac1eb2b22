//! Opens a pipeline at its checkpoint, runs its workers, and completes it.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use batch_store::{Counts, Value};

use super::Pipeline;
use super::parts::{Destination, Feed, Opening, Policy, Recovery, Target, Transaction};
use super::recovery::basis::{Basis, Midway};
use super::recovery::checkpoint::{Checkpoint, Checkpointer, Commit, Milestone};
use super::recovery::loads::Loading;
use super::recovery::sent::Sent;
use super::workers::crew::Crew;
use super::workers::outlet::Outlet;
use crate::engine::{Additions, Refusal, StepRun, require_step};
use crate::work::Ambient;

/// Returns the step's counts and the final state of each ordered stage.
pub(super) fn run<P: Pipeline, D: Destination<P::Item>>(
    pipeline: P,
    destination: D,
) -> Result<(Counts, Vec<Value>)> {
    let (step, _in_step) = StepRun::for_pipeline()?;
    let mut commit = Commit::recorded(&step)?;
    if D::RECOVERY == Recovery::Forgets {
        let Checkpoint { lookups, basis, .. } = commit.checkpoint;
        let checkpoint = Checkpoint { lookups, basis, ..Checkpoint::default() };
        commit = Commit { checkpoint, ..Commit::default() };
    }
    if commit.checkpoint.milestone == Milestone::Published {
        return Ok((commit.counts, commit.checkpoint.states));
    }
    // The pipeline's own signal ends its other threads when one of them fails.
    let outer = Ambient::current();
    let running = Ambient { signal: outer.signal.child(None), ..Ambient::clone(&outer) }.enter();
    let policy = Policy::new(step.clone());
    let mut opening = Opening::new(policy.clone());
    destination.claim(&mut opening)?;
    ensure!(
        D::RECOVERY != Recovery::Forgets
            || !step.is_recorded()
            || opening.outputs.iter().all(|output| !output.in_place),
        "a pipeline cannot write both in place and to a `Vec`: a restart would begin at the top for the \
         `Vec`, and read its own output"
    );
    let transaction = only_transaction(&opening, D::RECOVERY)?;
    if let Some(transaction) = &transaction {
        commit = commit.reconcile(&step, &**transaction)?;
    }
    resume_from(&mut commit, &mut opening)?;

    // The source first: if it refuses, the output has not been touched.
    let source = (commit.checkpoint.milestone == Milestone::Reading)
        .then(|| open_source(pipeline, &commit.checkpoint, &mut opening))
        .transpose()?;
    let feed = source.as_ref().map(|source| &source.0);
    let loading = transaction.as_ref().map(|to| begin_loading(&step, &**to, feed, &commit));
    let loading = loading.transpose()?.flatten();
    let (encoder, target) = destination.prepare(&mut opening, commit.checkpoint.target.as_ref())?;
    step.edit(|record| {
        record.has_output = opening.has_output();
        record.sends_items |= opening.sends_items;
    });
    commit.checkpoint.source = opening.source.take();
    if source.is_some() {
        commit.checkpoint.basis = Some(Basis::of(&opening));
        step.keep_answers();
    }
    let checkpointer = Checkpointer::new(
        &step,
        target.syncer(),
        (transaction, loading),
        opening.sent.clone(),
        &commit,
    );
    let mut outlet = Outlet {
        target,
        recovery: D::RECOVERY,
        policy: &policy,
        checkpointer: &checkpointer,
        stages_with_state: opening.stages_with_state,
        counts: commit.counts.clone(),
        commit,
        additions: Additions { files: std::mem::take(&mut opening.files), ..Additions::default() },
        drained: false,
        next: (0, false),
    };
    if let Some((feed, flow)) = source {
        outlet.flush()?;
        outlet = Crew::new(feed, &flow, &encoder, outlet, &opening)
            .run()
            .inspect_err(|_| opening.sent.settle())?;
    }
    drop(running);
    outlet.complete()?;
    Ok((outlet.commit.counts, outlet.commit.checkpoint.states))
}

/// Sets `opening` to go on from `commit`, or from the start if that is the safe way.
fn resume_from(commit: &mut Commit, opening: &mut Opening) -> Result<()> {
    let (step, checkpoint) = (opening.step().clone(), &commit.checkpoint);
    opening.sent = Arc::new(Sent::recall(&step, checkpoint.records));
    opening.is_midway = checkpoint.records > 0 || opening.sent.has_had_effect();
    if checkpoint.milestone == Milestone::Reading && opening.is_midway {
        if checkpoint
            .basis
            .as_ref()
            .is_some_and(|basis| basis.calls_for_a_new_start(&step, &checkpoint.states))
        {
            tracing::info!(
                "starting over, since another build began this step or serde skips a field of its state"
            );
            step.start_over()?;
            (*commit, opening.is_midway) = (Commit::default(), false);
        } else if !step.settings().force {
            midway(&step, checkpoint).check(&checkpoint.lookups)?;
        }
    }
    let Checkpoint { milestone, source, states, lookups, .. } = &mut commit.checkpoint;
    lookups.clear();
    (opening.source, opening.states) = (source.clone(), states.clone());
    opening.sealed = *milestone == Milestone::Sealed;
    Ok(())
}

fn midway<'a>(step: &'a StepRun, checkpoint: &'a Checkpoint) -> Midway<'a> {
    Midway {
        step,
        records: checkpoint.records,
        basis: checkpoint.basis.as_ref(),
        states: &checkpoint.states,
    }
}

fn open_source<P: Pipeline>(
    pipeline: P,
    checkpoint: &Checkpoint,
    opening: &mut Opening,
) -> Result<(P::Feed, P::Flow)> {
    let source = pipeline.assemble(opening)?;
    if checkpoint.records > 0 && opening.stages_with_state != opening.states.len() {
        bail!(Refusal::new("this build's pipeline has other ordered stages than the checkpoint"));
    }
    if opening.is_midway && !opening.step().settings().force {
        midway(opening.step(), checkpoint).check_source(opening)?;
    }
    Ok(source)
}

/// `feed` is the source, unless all of it has been written.
fn begin_loading(
    step: &StepRun,
    transaction: &dyn Transaction,
    feed: Option<&impl Feed>,
    from: &Commit,
) -> Result<Option<Loading>> {
    let loading = Loading::of(step, transaction)?;
    match loading.as_ref().zip(feed) {
        Some(_) if from.counts.written > 0 => Loading::check_resume(step, transaction)?,
        Some((loading, feed)) => loading.check_start(step, transaction, feed)?,
        None => {}
    }
    // Only now, so that a refusal leaves the other run able to finish.
    transaction.take_over(step).map(|()| loading)
}

fn only_transaction(opening: &Opening, recovery: Recovery) -> Result<Option<Arc<dyn Transaction>>> {
    let [transaction, others @ ..] = &opening.transactions[..] else { return Ok(None) };
    ensure!(
        others.is_empty(),
        "a pipeline can have one database writer, since two could not commit as one; write to \
         several tables with `each`, or use a step for each database"
    );
    require_step(&Ambient::current(), "a database writer")?;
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
