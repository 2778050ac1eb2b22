//! What a restart keeps, runs again and forgets, or why it must not begin.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use batch_store::{Argument, Edit, Instance, Kind, Owner, Status, Step, StepFile};

use super::replay::Expected;
use crate::disk::Disk;
use crate::engine::body::order::precedes;
use crate::engine::evidence::files::{RunFiles, is_same_turn};
use crate::engine::execution::last_signs_of_life;
use crate::engine::scratch::discard_scratch;
use crate::engine::{Followers, Settings, has_changed};
use crate::graph::{Graph, StepInfo, blank_keys};
use crate::text::{count, shell_word};

/// The records that an execution starts from.
#[derive(Default)]
pub(crate) struct Resumption {
    pub(crate) steps: Vec<Step>,
    pub(crate) files: RunFiles,
    pub(crate) expected: Expected,
    /// Whether workers of the last execution are still at it.
    pub(crate) attaches: bool,
    forgotten: Vec<Step>,
    /// Paths among `steps`.
    changed: HashSet<String>,
}

impl Resumption {
    /// Changes nothing yet. `confirmed` is an operator's `resume`, rather than a repeated `run`.
    pub fn plan(
        instance: &Instance,
        steps: Vec<Step>,
        graph: &Graph,
        settings: &Settings,
        (confirmed, attaches): (bool, bool),
    ) -> Result<Self, String> {
        let id = instance.id;
        let mut reopened = failures_to_retry(instance, &steps);
        // A worker may be reacting to its failure right now.
        for step in steps.iter().filter(|step| attaches && step.is_remote()) {
            reopened.remove(&step.path);
        }
        let (forgotten, mut steps): (Vec<_>, Vec<_>) = steps
            .into_iter()
            .partition(|step| step.handles.iter().any(|failed| reopened.contains(failed)));
        if let Some(step) = maybe_undone(&steps, &forgotten, &reopened).filter(|_| !confirmed) {
            return Err(format!(
                "the step {} wrote {}, and the steps that ran after the failure may have undone that. \
                 If they did, use {} first; if not, {}",
                step.path,
                count(step.counts.written, "item"),
                settings.command(format_args!("redo {id} {}", shell_word(&step.path))),
                settings.command(format_args!("resume {id}")),
            ));
        }

        let known: HashMap<_, _> = graph.steps().into_iter().collect();
        let mut changed = HashSet::new();
        for step in &mut steps {
            let info = known.get(&blank_keys(&step.path));
            if step.kind == Kind::Step && info.is_none() {
                return Err(format!(
                    "the recorded step {} is no longer in the job. If it was renamed, give it its \
                     old name with `name = \"..\"`; if it was removed, forget it with {}",
                    step.path,
                    settings.command(format_args!("redo {id} {} --only", shell_word(&step.path))),
                ));
            }
            let reopen = reopened.contains(&step.path);
            let release =
                step.kind == Kind::Stop && step.status == Status::Stopped && instance.held;
            step.reopened |= reopen;
            if release {
                step.status = Status::Completed;
            }
            let mut accept_inputs = false;
            for file in step.files.values_mut().filter(|_| settings.force) {
                if let StepFile::Read(read) | StepFile::Lookup(read) = file
                    && has_changed(&*settings.disk, read)
                {
                    (*file, accept_inputs) = (StepFile::Listed(read.path.clone()), true);
                }
            }
            if reopen || release || accept_inputs {
                changed.insert(step.path.clone());
            }
        }
        let until = last_signs_of_life(instance, &steps).pop().unwrap_or_default();
        let (mut forgotten, mut refusal) = (forgotten, None);
        let files = loop {
            let mut files = files_of(&steps, &known);
            let Err((cause, culprit)) = files.check_all(&*settings.disk, until) else {
                break files;
            };
            let refusal =
                refusal.get_or_insert_with(|| settings.explain(&cause, id, &culprit, &steps));
            // Format 1 did not record all that a step has done.
            let check = steps.iter().position(|step| {
                step.path == culprit
                    && instance.format > 1
                    && !attaches
                    && (is_corrected(step, &steps)
                        || is_mere_check(step, &steps, &known, &*settings.disk))
            });
            forgotten.push(steps.remove(check.ok_or_else(|| refusal.clone())?));
            tracing::info!(run = id, "{culprit} runs again, since {cause}");
        };
        let expected = Expected::of(instance, &steps, &known, settings);
        Ok(Self { steps, files, expected, attaches, forgotten, changed })
    }

    /// With nothing to forget, reopen or check.
    pub fn as_recorded(steps: Vec<Step>, graph: &Graph) -> Self {
        let files = files_of(&steps, &graph.steps().into_iter().collect());
        Self { steps, files, ..Self::default() }
    }

    /// Records the plan together with the start of the execution.
    pub fn commit(
        &self,
        owner: &Owner,
        instance: &Instance,
        disk: &dyn Disk,
    ) -> batch_store::Result<()> {
        let forgotten = self.forgotten.iter().map(|step| Edit::Forget(&step.path));
        let changed = self.steps.iter().filter(|step| self.changed.contains(&step.path));
        let changed = changed.flat_map(|step| {
            step.files
                .iter()
                .map(|(&slot, file)| Edit::File(&step.path, slot, file))
                .chain([Edit::Step(step)])
        });
        owner.stage(forgotten.chain(changed).chain([Edit::Instance(instance)]));
        owner.commit()?;
        discard_outputs(&self.forgotten, disk);
        Ok(())
    }
}

fn files_of(steps: &[Step], known: &HashMap<String, &StepInfo>) -> RunFiles {
    let files = RunFiles::default();
    for step in steps {
        known.get(&blank_keys(&step.path)).inspect(|info| files.note_step(step, info));
    }
    files
}

/// Whether a change in the input of `step` is the mending of the record that it has failed at.
fn is_corrected(step: &Step, steps: &[Step]) -> bool {
    step.awaits_correction
        && !step.is_finished()
        && !steps.iter().any(|other| precedes(&step.place, &other.place))
}

/// Whether `check` has only looked through its input for a later pipeline, which is unfinished. If
/// that input has been corrected, it can look again.
fn is_mere_check(
    check: &Step,
    steps: &[Step],
    known: &HashMap<String, &StepInfo>,
    disk: &dyn Disk,
) -> bool {
    let is_chunk = |step: &Step| {
        known.get(&blank_keys(&step.path)).is_some_and(|info| info.options.chunk.is_some())
    };
    let has_effect = |step: &Step| {
        !is_chunk(step)
            || step.has_output
            || step.has_transactions
            || step.sends_items
            || step.has_given_key
            || step.files.values().any(|file| matches!(file, StepFile::Written(_)))
    };
    let is_input = |path: PathBuf| {
        let is_at = |file: &_| matches!(file, StepFile::Read(read) if read.path.starts_with(&path));
        check.files.values().any(is_at)
    };
    let names_input = |Argument(_, _, json): &Argument| {
        let path = json.as_deref().and_then(|json| serde_json::from_str::<PathBuf>(json).ok());
        path.and_then(|path| disk.resolve(&path).ok()).is_some_and(is_input)
    };
    // An operator may have approved the old content, or a step's own code may have used it.
    let relies_on_it = |step: &Step| {
        step.kind == Kind::Stop
            || (step.status == Status::Completed
                && has_effect(step)
                && step.each_argument.iter().any(names_input))
    };
    let is_load = |step: &Step| {
        step.has_output && !step.is_finished() && is_same_turn(&check.path, &step.path)
    };
    let later = || steps.iter().filter(|step| precedes(&check.place, &step.place));
    !has_effect(check) && later().any(is_load) && !later().any(relies_on_it)
}

/// The first step whose output a reaction to one of the `reopened` failures could have removed.
fn maybe_undone<'a>(
    kept: &'a [Step],
    handlers: &[Step],
    reopened: &HashSet<String>,
) -> Option<&'a Step> {
    let last_ran = |step: &Step| step.executions.last().map(|last| last.execution);
    let failed_in =
        kept.iter().filter(|step| reopened.contains(&step.path)).filter_map(last_ran).min();
    let handlers = Followers::of(handlers.iter().filter(|step| step.kind == Kind::Step));
    let since_failure = Followers::of(
        kept.iter().filter(|step| last_ran(step).is_some() && last_ran(step) >= failed_in),
    );
    let is_exposed = |step: &Step| {
        handlers.any_after(step) || (reopened.contains(&step.path) && since_failure.any_after(step))
    };
    kept.iter().find(|step| step.has_output && step.counts.written > 0 && is_exposed(step))
}

/// The failed steps that run again. Any other failure was handled, and is replayed.
fn failures_to_retry(instance: &Instance, steps: &[Step]) -> HashSet<String> {
    let failed = steps.iter().filter(|step| step.status == Status::Failed);
    match instance.executions.last().and_then(|last| last.causes.as_ref()) {
        Some(causes) => {
            let causes: HashSet<_> = causes.iter().collect();
            failed.map(|step| &step.path).filter(|path| causes.contains(path)).cloned().collect()
        }
        // The body never got to say. A failure that nothing came after has influenced nothing.
        None => {
            let all = Followers::of(steps);
            failed.filter(|step| !all.any_after(step)).map(|step| step.path.clone()).collect()
        }
    }
}

/// Removes the unfinished files of steps that will never be resumed, and the locks of dead writers.
pub(crate) fn discard_outputs(steps: &[Step], disk: &dyn Disk) {
    steps.iter().for_each(|step| discard_scratch(step, disk));
    for file in steps.iter().flat_map(|step| step.files.values()) {
        let StepFile::Written(output) = file else { continue };
        if let Err(error) = crate::engine::discard(disk, output) {
            tracing::warn!("cannot remove {}: {error}", output.temporary.display());
        }
        if let Some(lock) =
            output.lock.as_ref().filter(|lock| matches!(disk.stamp(&lock.0), Ok(Some(_))))
        {
            // Whoever has held a lock removes it.
            let _ = disk.try_lock(&lock.0);
        }
    }
}
