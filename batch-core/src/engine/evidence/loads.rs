//! The store's record of loads: when a run's own stop counting against new runs, and when another's
//! no longer stand.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use batch_store::{Edit, Load, Owner, Repository, Result, Status, Step};

use crate::engine::{Followers, StepRun};

/// Has the commit that completes a run remove its loads, but for those that it has left half done:
/// of a step whose failure the body handled, or that an operator skipped.
pub(crate) fn close_loads(owner: &Owner, repository: &Repository) -> Result<()> {
    owner.commit()?;
    let loads = repository.loads_of(owner.id())?;
    let steps = if loads.is_empty() { Vec::new() } else { repository.steps(owner.id())? };
    let has_finished =
        |step: &&Step| step.executions.last().is_some_and(|last| last.status == Status::Completed);
    let finished: HashSet<_> = steps.iter().filter(has_finished).map(|step| &step.path).collect();
    let closed = |load: &&Load| finished.contains(&load.step) || load.dismissed_by.is_some();
    owner.stage(loads.iter().filter(closed).map(Edit::RemoveLoad));
    Ok(())
}

/// A load that another run has dismissed, unless a later step may have moved its rows on before.
pub(crate) fn lost_load<'a>(loads: &'a [Load], steps: &[Step]) -> Option<(&'a Load, u64)> {
    let has_written = |step: &&Step| step.has_transactions && step.status == Status::Completed;
    let writers = Followers::of(steps.iter().filter(has_written));
    let exposed: HashSet<_> =
        steps.iter().filter(|step| !writers.any_after(step)).map(|step| &step.path).collect();
    loads
        .iter()
        .filter(|load| exposed.contains(&load.step))
        .find_map(|load| Some((load, load.dismissed_by?)))
}

impl StepRun {
    /// A load of this step, as yet with no table or input; `None` if nothing is recorded.
    pub fn begin_load(&self) -> Option<Load> {
        let journal = self.run.journal.as_ref()?;
        journal.may_have_loads.store(true, Relaxed);
        let (identity, prefix) = match self.call.as_deref() {
            Some((identity, prefix)) => (identity, prefix.as_str()),
            None => (&journal.instance.identity, ""),
        };
        let place = (identity.clone(), self.path.strip_prefix(prefix)?.into());
        Some(Load { run: journal.owner.id(), step: self.path.clone(), place, ..Load::default() })
    }

    /// Other runs' loads that stand. The store is asked once, since there may be many partitions.
    pub fn rival_loads(&self) -> Result<Arc<[Load]>> {
        let Some(journal) = &self.run.journal else { return Ok(Arc::default()) };
        let rivals = &mut *journal.rivals.lock();
        match rivals {
            Some(known) => Ok(known.clone()),
            None => Ok(rivals.insert(journal.repository.loads(journal.owner.id())?.into()).clone()),
        }
    }

    /// Lets new runs repeat these loads, and tells their own runs that they no longer stand.
    pub fn dismiss(&self, loads: &[Load]) -> anyhow::Result<()> {
        let Some(journal) = &self.run.journal else { return Ok(()) };
        for of_one_run in loads.chunk_by(|a, b| a.run == b.run) {
            let other = journal.repository.instance(of_one_run[0].run)?;
            for load in of_one_run {
                let marked = Load { dismissed_by: Some(journal.owner.id()), ..load.clone() };
                let can_resume = other.as_ref().is_some_and(|other| !other.status.is_final());
                self.run.stage([if can_resume {
                    Edit::Load(&marked)
                } else {
                    Edit::RemoveLoad(load)
                }]);
            }
        }
        self.run.commit().map(|()| *journal.rivals.lock() = None)
    }
}
