//! What a restart keeps, runs again and forgets, or why it must not begin.

use std::collections::{HashMap, HashSet};

use batch_store::{Edit, Instance, Kind, Owner, Status, Step};

use super::inputs::Inputs;
use super::{Followers, Settings};
use crate::disk::Disk;
use crate::graph::{Graph, blank_keys};
use crate::text::{count, shell_word};

/// The records that an execution starts from.
#[derive(Default)]
pub(crate) struct Resumption {
    pub(super) steps: Vec<Step>,
    pub(super) inputs: Inputs,
    forgotten: Vec<Step>,
    /// Indexes into `steps`.
    changed: Vec<usize>,
}

impl Resumption {
    /// Changes nothing yet. `confirmed` is an operator's `resume`, rather than a repeated `run`.
    pub fn plan(
        instance: &Instance,
        steps: Vec<Step>,
        graph: &Graph,
        settings: &Settings,
        confirmed: bool,
    ) -> Result<Self, String> {
        let id = instance.id;
        let reopened = failures_to_retry(instance, &steps);
        let handlers = Followers::of(steps.iter().filter(|step| reopened.contains(&step.path)));
        let (forgotten, mut steps): (Vec<_>, Vec<_>) =
            steps.into_iter().partition(|step| handlers.contains(step));

        let ran = Followers::of(forgotten.iter().filter(|step| step.kind == Kind::Step));
        let maybe_undone = |step: &&Step| {
            reopened.contains(&step.path) && step.counts.written > 0 && ran.any_after(step)
        };
        if let Some(step) = steps.iter().find(maybe_undone).filter(|_| !confirmed) {
            return Err(format!(
                "the step {} failed after writing {}, and the steps that then handled the failure \
                 may have undone that. If they did, use {} first; if not, {}",
                step.path,
                count(step.counts.written, "item"),
                settings.command(format_args!("redo {id} {}", shell_word(&step.path))),
                settings.command(format_args!("resume {id}")),
            ));
        }

        let known: HashMap<_, _> = graph.steps().into_iter().collect();
        let (inputs, mut changed) = (Inputs::default(), Vec::new());
        for (index, step) in steps.iter_mut().enumerate() {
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
            let accept_inputs = settings.force && !step.inputs.is_empty();
            step.reopened |= reopen;
            if release {
                step.status = Status::Completed;
            }
            if accept_inputs {
                step.inputs.clear();
            }
            if reopen || release || accept_inputs {
                changed.push(index);
            }
            if info.is_some_and(|info| !info.options.always_run) {
                inputs.note(step);
            }
        }
        inputs
            .verify_all(&*settings.disk)
            .map_err(|(refusal, step)| settings.explain(&refusal, id, &step))?;
        Ok(Self { steps, inputs, forgotten, changed })
    }

    /// Records the plan together with the start of the execution.
    pub fn commit(
        &self,
        owner: &Owner,
        instance: &Instance,
        disk: &dyn Disk,
    ) -> batch_store::Result<()> {
        let forgotten = self.forgotten.iter().map(|step| Edit::Forget(&step.path));
        let changed = self.changed.iter().map(|&index| Edit::Step(&self.steps[index]));
        owner.stage(forgotten.chain(changed).chain([Edit::Instance(instance)]));
        owner.commit()?;
        discard_outputs(&self.forgotten, disk);
        Ok(())
    }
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

/// Removes the unfinished files of steps that will never be resumed.
pub(crate) fn discard_outputs(steps: &[Step], disk: &dyn Disk) {
    for output in steps.iter().flat_map(|step| &step.outputs) {
        if let Err(error) = disk.remove(&output.temporary) {
            tracing::warn!("cannot remove {}: {error}", output.temporary.display());
        }
    }
}
