//! Opens a pipeline at its checkpoint, runs its workers, and completes it.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use batch_store::{Counts, Value};

use super::Pipeline;
use super::block::sent::Sent;
use super::parts::{Cursor, Destination, Effect, Fence, Opening, Recovery, Sink, Transaction};
use super::policy::Policy;
use super::recovery::basis::{Basis, Midway};
use super::recovery::checkpoint::{Checkpoint, Checkpointer, Commit, Milestone};
use super::recovery::loads::Loading;
use super::workers::crew::Crew;
use super::workers::write_side::WriteSide;
use crate::engine::{Refusal, StepRun, Upserts, require_step, restore};
use crate::value;
use crate::work::Ambient;

/// Returns the step's counts and the final state of each ordered stage.
pub(super) fn run<P: Pipeline, D: Destination<P::Item>>(
    pipeline: P,
    destination: D,
) -> Result<(Counts, Vec<Value>)> {
    let (step, _in_step) = StepRun::for_pipeline()?;
    let mut commit = Commit::recorded(&step)?;
    // The pipeline's own signal ends its other threads when one of them fails.
    let outer = Ambient::current();
    let running = Ambient { signal: outer.signal.child(None), ..Ambient::clone(&outer) }.enter();
    let mut opening = Opening::new(Policy::new(step.clone()));
    destination.declare(&mut opening)?;
    let recovery = opening.recovery;
    if recovery == Recovery::Forgets {
        let Checkpoint { lookups, basis, .. } = commit.checkpoint;
        let checkpoint = Checkpoint { lookups, basis, ..Checkpoint::default() };
        commit = Commit { checkpoint, ..Commit::default() };
    }
    if commit.checkpoint.milestone == Milestone::Published {
        tell_source_again(pipeline, &commit.checkpoint, &mut opening)?;
        return Ok((commit.counts, commit.checkpoint.states));
    }
    ensure!(
        recovery != Recovery::Forgets
            || !step.is_recorded()
            || opening.outputs.iter().all(|output| !output.in_place),
        "a pipeline cannot write both in place and to a `Vec`: a restart would begin at the top for the \
         `Vec`, and read its own output"
    );
    let fence = only_fence(&opening)?;
    if let Some(fence) = &fence {
        commit = commit.reconcile(&step, fence)?;
    }
    resume_from(&mut commit, &mut opening)?;

    // The source first: if it refuses, the output has not been touched.
    let mut source = match commit.checkpoint.milestone {
        Milestone::Reading => Some(open_source(pipeline, &commit.checkpoint, &mut opening)?),
        _ => tell_source_again(pipeline, &commit.checkpoint, &mut opening).map(|()| None)?,
    };
    if let Some(start) = source.as_mut().and_then(|(cursor, _)| cursor.start()) {
        commit.checkpoint.source = Some(value::encode(&start)?);
    }
    let cursor = source.as_ref().map(|source| &source.0);
    let on_commit = cursor.and_then(Cursor::on_commit).map(|hook| hook.0);
    commit.checkpoint.source_listens |= on_commit.is_some();
    ensure!(
        on_commit.is_none()
            || !(step.has_recorded_host() || (step.is_recorded() && recovery == Recovery::Forgets)),
        "this source lets go of what has been read, and a restart would begin at the top; read it in a \
         `#[chunk]` function that the job itself calls, and not into a `Vec`"
    );
    let loading = fence.as_ref().map(|fence| begin_loading(&opening, fence, cursor, &commit));
    let loading = loading.transpose()?.flatten();
    let saved = restore(commit.checkpoint.target.as_ref(), "destination")?;
    let (encoder, sink) = destination.open(&mut opening, saved)?;
    step.edit(|record| {
        record.has_output = opening.lasting_outputs > 0;
        record.sends_items |= opening.sends_items;
    });
    if opening.sends_items {
        step.borrow_key(name_of_source(&opening, commit.checkpoint.source.as_ref()))?;
    }
    if source.is_some() {
        commit.checkpoint.basis = Some(Basis::of(&opening));
        step.keep_answers();
    }
    let checkpointer =
        Checkpointer::new(&opening, (sink.syncer(), on_commit), (fence, loading), &commit);
    let mut write_side = WriteSide::new(sink, &opening, &checkpointer, commit);
    if let Some((cursor, flow)) = source {
        write_side.flush()?;
        write_side = Crew::new(cursor, &flow, &encoder, write_side, &opening)
            .run()
            .inspect_err(|_| opening.sent.settle())?;
    }
    drop(running);
    opening.files.lock().extend_from_slice(&opening.files_at_end);
    write_side.complete()?;
    Ok((write_side.commit.counts, write_side.commit.checkpoint.states))
}

/// A crash may have come between the last commit and the source's hearing of it.
fn tell_source_again(
    pipeline: impl Pipeline,
    checkpoint: &Checkpoint,
    opening: &mut Opening,
) -> Result<()> {
    if let Some(position) = checkpoint.source.as_ref().filter(|_| checkpoint.source_listens) {
        (opening.source, opening.is_midway) = (Some(position.clone()), true);
        pipeline.assemble(opening)?.0.on_commit().inspect(|hook| hook.0(position));
    }
    Ok(())
}

/// A digest that tells it from others: of its first file, its database, or where it starts, which for a
/// `Vec` covers the first item.
fn name_of_source(opening: &Opening, start: Option<&Value>) -> Option<u64> {
    match (opening.inputs.iter().min(), opening.systems.first()) {
        (Some(file), _) => Some(value::fingerprint(&file.to_string_lossy())),
        (None, Some(system)) => Some(value::fingerprint(system)),
        (None, None) => start.map(value::fingerprint),
    }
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
    opening.is_sealed = *milestone == Milestone::Sealed;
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
) -> Result<(P::Cursor, P::Flow)> {
    let source = pipeline.assemble(opening)?;
    if checkpoint.records > 0 && opening.stages_with_state != opening.states.len() {
        bail!(Refusal::new("this build's pipeline has other ordered stages than the checkpoint"));
    }
    if opening.is_midway && !opening.step().settings().force {
        midway(opening.step(), checkpoint).check_source(opening)?;
    }
    Ok(source)
}

/// `cursor` is the source, unless all of it has been written.
fn begin_loading(
    opening: &Opening,
    fence: &Fence<dyn Transaction>,
    cursor: Option<&impl Cursor>,
    from: &Commit,
) -> Result<Option<Loading>> {
    let step = opening.step();
    let effect =
        if step.is_recorded() { fence.ask(Transaction::effect)? } else { return Ok(None) };
    if let Effect::Overwrites(table) = &effect {
        *fence.upserts.lock() = Upserts::begin(step, table)?;
    }
    let mut loading = Loading::of(step, effect, &opening.inputs);
    match loading.as_mut().zip(cursor) {
        Some(_) if from.counts.written > 0 => Loading::check_resume(step, fence)?,
        Some((loading, cursor)) => loading.check_start(step, fence, cursor)?,
        None => {}
    }
    // Only now, so that a refusal leaves the other run able to finish.
    fence.take_over(step)?;
    fence.note_receipt(step);
    Ok(loading)
}

fn only_fence(opening: &Opening) -> Result<Option<Arc<Fence<dyn Transaction>>>> {
    let [fence, others @ ..] = &opening.fences[..] else { return Ok(None) };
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
            opening.recovery != Recovery::Forgets,
            "a pipeline cannot write to both a database and a `Vec`: a restart would begin at the \
             top for the `Vec`, and write the rows twice"
        );
        ensure!(
            opening.recovery == Recovery::Rewinds || !fence.is_atomic(),
            "a pipeline with a `Writer` cannot be `atomic`, since the `Writer` cannot go back"
        );
    }
    Ok(Some(fence.clone()))
}
