//! Opens a pipeline at its checkpoint, runs its workers, and completes it.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use batch_store::{Counts, Extent, Value};

use super::Pipeline;
use super::block::sent::Sent;
use super::parts::{
    Cursor, Destination, Effect, Fence, OpenPhase, Opening, Recovery, Sink, Syncer, Transaction,
};
use super::plan::{Plan, open_source};
use super::policy::{Policy, Rules};
use super::recovery::basis::{Basis, Midway};
use super::recovery::checkpoint::{Checkpoint, Checkpointer, Commit, Milestone};
use super::recovery::loads::{Loading, StartsWith};
use super::workers::books::{Books, Keeping};
use super::workers::crew::run_phase;
use super::workers::write_side::WriteSide;
use crate::engine::{Refusal, StepRun, Upserts, require_step, restore};
use crate::value;
use crate::work::Ambient;

/// Returns the step's counts and the final state of each ordered stage of the last phase.
pub(super) fn run<P: Pipeline, D: Destination<P::Item>>(
    mut pipeline: P,
    destination: D,
) -> Result<(Counts, Vec<Value>)> {
    let (step, _in_step) = StepRun::for_pipeline()?;
    let mut commit = Commit::recorded(&step)?;
    let (mut opening, mut plan) = (Opening::new(Policy::new(step.clone())), Plan::default());
    pipeline.survey(&mut plan);
    let rejects = plan.rejects.pop();
    ensure!(
        plan.rejects.is_empty(),
        "a pipeline has one `rejects_to`, which gets all of its rejects"
    );
    rejects.iter().try_for_each(|rejects| rejects.declare(&mut opening))?;
    opening.policy.writes_rejects = rejects.is_some();
    let rejects_keep = Keeping {
        is_transactional: !opening.fences.is_empty(),
        repeats: opening.recovery == Recovery::Repeats,
    };
    // Rejects are not worth a phase of their own.
    opening.holds_back = false;
    destination.declare(&mut opening)?;
    let forgets = opening.recovery == Recovery::Forgets;
    if forgets {
        let Checkpoint { lookups, basis, .. } = commit.checkpoint;
        let checkpoint = Checkpoint { lookups, basis, ..Checkpoint::default() };
        commit = Commit { checkpoint, ..Commit::default() };
    }
    if commit.checkpoint.milestone == Milestone::Published {
        tell_source_again(pipeline, &commit.checkpoint, (&mut opening, &mut plan))?;
        return Ok((commit.counts, commit.checkpoint.states));
    }
    ensure!(
        !forgets || !step.is_recorded() || opening.outputs.iter().all(|output| !output.in_place),
        "a pipeline cannot write both in place and to a `Vec`: a restart would begin at the top for the \
         `Vec`, and read its own output"
    );
    let fence = only_fence(&opening)?;
    if let Some(fence) = &fence {
        commit = commit.reconcile(&step, fence)?;
    }
    let is_midway = resume_from(&mut commit, &mut opening, plan.phases.len())?;

    // The sources first: if one refuses, the output has not been touched.
    let mut source = None;
    if commit.checkpoint.milestone == Milestone::Reading {
        opening.enter_phase(plan.phases.len(), 0);
        source = Some(open_source(pipeline, &mut opening, &mut plan)?);
        if is_midway && !step.settings().force {
            midway(&step, &commit.checkpoint).check_source(&opening)?;
        }
    } else {
        tell_source_again(pipeline, &commit.checkpoint, (&mut opening, &mut plan))?;
    }
    let cursor = source.as_ref().map(|source| &source.0);
    let listens = cursor.and_then(Cursor::on_commit).is_some()
        || plan.earlier.iter().any(|phase| phase.has_listening_source());
    ensure!(
        !listens || !(step.has_recorded_host() || (step.is_recorded() && forgets)),
        "this source lets go of what has been read, and a restart would begin at the top; read it in a \
         `#[chunk]` function that the job itself calls, and not into a `Vec`"
    );
    let starts_with = |extents: &[&Extent]| match (plan.earlier.first(), cursor) {
        (Some(first), _) => first.starts_with(extents),
        (None, cursor) => cursor.map_or(Ok(None), |cursor| cursor.starts_with(extents)),
    };
    let has_first_source = cursor.is_some() && commit.checkpoint.phase == 0;
    let loading = match &fence {
        Some(fence) if rejects_keep.is_transactional => fence.take_over(&step).map(|()| None)?,
        Some(fence) => {
            begin_loading(&opening, fence, has_first_source.then_some(&starts_with), &commit)?
        }
        None => None,
    };
    let saved = restore(commit.checkpoint.target.as_ref(), "destination")?;
    let (encoder, mut sink) = destination.open(&mut opening, saved)?;
    let saved = commit.checkpoint.rejects.as_ref();
    let mut rejects = rejects.map(|rejects| rejects.open(&mut opening, saved)).transpose()?;
    let rejects = rejects.as_mut().map(|open| open.sink());
    step.edit(|record| {
        record.has_output = opening.lasting_outputs > 0;
        record.sends_items |= opening.sends_items;
    });
    if opening.sends_items {
        let start = source.as_mut().and_then(|(cursor, _)| cursor.start());
        let start = match plan.earlier.first_mut() {
            Some(first) => first.start()?,
            None => start.as_ref().map(value::encode).transpose()?,
        };
        step.borrow_key(name_of_source(&opening, start.as_ref()))?;
    }
    if source.is_some() {
        let earlier = commit.checkpoint.basis.take().filter(|_| commit.checkpoint.phase > 0);
        commit.checkpoint.basis = Some(Basis::of(&opening, earlier));
        step.keep_answers();
    }

    let syncers = Vec::from_iter(rejects.iter().map(|sink| sink.syncer()).chain([sink.syncer()]));
    let sync: Syncer = Box::new(move || syncers.iter().try_for_each(|sync| sync()));
    let checkpointer = Checkpointer::new(&opening, sync, (fence, loading), &commit);
    let mut books = Books::new(&opening, &checkpointer, commit);
    books.rejects = rejects.map(|sink| sink as _);
    books.rejects_keep = rejects_keep;
    let rules = Rules::new("writing");
    if !opening.is_sealed && (!plan.phases.is_empty() || source.is_none()) {
        // The store must know of the output's drafts before they grow.
        WriteSide::new(&mut sink, &mut books, &opening.phase, rules.clone()).flush()?;
    }
    let settle = |_: &anyhow::Error| opening.sent.settle();
    plan.earlier.drain(..).try_for_each(|phase| phase.run(&mut books)).inspect_err(settle)?;
    let mut write_side = WriteSide::new(&mut sink, &mut books, &opening.phase, rules);
    if let Some((cursor, flow)) = source {
        run_phase(cursor, &flow, &encoder, &mut write_side).inspect_err(settle)?;
    }
    write_side.complete()?;
    Ok((books.commit.counts, books.commit.checkpoint.states))
}

/// A crash may have come between the last commit and the source's hearing of it.
fn tell_source_again<'a>(
    pipeline: impl Pipeline + 'a,
    checkpoint: &Checkpoint,
    (opening, plan): (&mut Opening, &mut Plan<'a>),
) -> Result<()> {
    opening.resumed.number = checkpoint.phase;
    opening.enter_phase(checkpoint.phase, 0);
    if let Some(position) = checkpoint.source.as_ref().filter(|_| checkpoint.source_listens) {
        (opening.phase.source, opening.phase.is_midway) = (Some(position.clone()), true);
        pipeline.assemble(opening, plan)?.0.on_commit().inspect(|hook| hook.0(position));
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

/// Sets `opening` to go on from `commit`, or from the start if that is the safe way. Returns whether
/// anything has come of the items so far.
fn resume_from(commit: &mut Commit, opening: &mut Opening, earlier_phases: usize) -> Result<bool> {
    let (step, checkpoint) = (opening.step().clone(), &commit.checkpoint);
    opening.sent = Arc::new(Sent::recall(&step, checkpoint.records));
    let mut is_midway =
        checkpoint.records > 0 || checkpoint.phase > 0 || opening.sent.has_had_effect();
    let is_reading = checkpoint.milestone == Milestone::Reading;
    let missing = checkpoint.spilled.missing(&step).map(|path| path.display().to_string());
    let basis = checkpoint.basis.as_ref().filter(|_| is_midway);
    let has_failed_late = step.edit(|record| std::mem::take(&mut record.awaits_correction));
    let cause = basis.and_then(|basis| match &missing {
        Some(file) => Some(format!("the spill file {file} is gone")),
        None if has_failed_late && basis.reads_a_database() => {
            Some("the rows that it has read may have been corrected".into())
        }
        None => (is_reading && basis.is_outdated(&step, &checkpoint.states))
            .then(|| "another build began this step or serde skips a field of its state".into()),
    });
    let can_start_over = || basis.is_some_and(|basis| basis.allows_a_new_start(&step));
    if let Some(cause) = cause.filter(|_| can_start_over()) {
        tracing::info!("starting over, since {cause}");
        step.start_over()?;
        (*commit, is_midway) = (Commit::default(), false);
    } else if let Some(file) = missing {
        bail!(Refusal::new(format!(
            "the spill file {file}, which holds the work so far, is gone; put it back, or resume on \
             the machine that has it"
        )));
    } else if is_reading && is_midway && !step.settings().force {
        midway(&step, checkpoint).check(&checkpoint.lookups)?;
    }
    let checkpoint = &mut commit.checkpoint;
    ensure!(
        !is_midway || checkpoint.last_phase == earlier_phases,
        Refusal::new("this build's pipeline has other sorts or joins than the checkpoint")
    );
    checkpoint.last_phase = earlier_phases;
    checkpoint.lookups.clear();
    let has_records = checkpoint.records > checkpoint.phase_start;
    opening.resumed = OpenPhase {
        number: checkpoint.phase,
        source: checkpoint.source.clone(),
        states: checkpoint.states.clone(),
        has_records,
        is_midway: has_records || opening.sent.has_had_effect(),
        ..OpenPhase::default()
    };
    opening.is_sealed = checkpoint.milestone == Milestone::Sealed;
    opening.spills.recall(&checkpoint.spilled);
    if checkpoint.phase > 0 || !checkpoint.spilled.is_empty() {
        opening.inputs.extend(step.files_read());
    }
    Ok(is_midway)
}

fn midway<'a>(step: &'a StepRun, checkpoint: &'a Checkpoint) -> Midway<'a> {
    Midway {
        step,
        records: checkpoint.records,
        basis: checkpoint.basis.as_ref(),
        states: &checkpoint.states,
    }
}

/// `source` is the first one, unless all of it has been read.
fn begin_loading(
    opening: &Opening,
    fence: &Fence<dyn Transaction>,
    source: Option<StartsWith>,
    from: &Commit,
) -> Result<Option<Loading>> {
    let step = opening.step();
    let effect =
        if step.is_recorded() { fence.ask(Transaction::effect)? } else { return Ok(None) };
    if let Effect::Overwrites(table) = &effect {
        *fence.upserts.lock() = Upserts::begin(step, table)?;
    }
    let mut loading = Loading::of(step, effect, &opening.inputs);
    let is_reading = from.checkpoint.milestone == Milestone::Reading;
    match (&mut loading, source) {
        (Some(_), _) if is_reading && from.counts.written > 0 => {
            Loading::check_resume(step, fence)?;
        }
        (Some(loading), Some(source)) => loading.check_start(step, fence, source)?,
        _ => {}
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
