//! The store's record of loads: which command each is from, how far a run's own count against new
//! runs, and when another's no longer stand.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use batch_store::{Edit, Load, Owner, Repository, Result, Status, Step};

use super::params::{stamps_in, texts_of};
use crate::disk::fits;
use crate::engine::body::order::precedes;
use crate::engine::{Followers, StepRun};
use crate::location;
use crate::value::fingerprint;

/// Has the commit that completes a run close its loads, but for those that it has left half done:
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
    let is_kept = |load: &&Load| load.command.is_some() && load.dismissed_by.is_none();
    for load in loads.iter().filter(closed).filter(is_kept) {
        owner.stage([Edit::Load(&Load { completed: true, ..load.clone() })]);
    }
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
    /// A load of this step from `inputs`, as yet with none of them; `None` if nothing is recorded.
    pub fn begin_load(&self, table: Option<String>, inputs: &HashSet<PathBuf>) -> Option<Load> {
        let journal = self.run.journal.as_ref()?;
        journal.may_have_loads.store(true, Relaxed);
        let instance = &journal.instance;
        let (identity, prefix, params) = match self.call.as_deref() {
            Some(call) => (&call.identity, call.path.as_str(), call.params.clone()),
            None => (&instance.identity, "", instance.identifying()),
        };
        let names_input = |text: &str| {
            let Ok(path) = location::absolute(text) else { return false };
            match self.settings().disk.resolve(&path) {
                Ok(resolved) if inputs.contains(&resolved) => true,
                _ => text.contains(['*', '?', '[']) && inputs.iter().any(|file| fits(&path, file)),
            }
        };
        let (names, others): (BTreeMap<_, _>, BTreeMap<_, _>) = (params.iter())
            .map(|(name, value)| (name, texts_of(value)))
            .partition(|(_, texts)| texts.iter().any(|text| names_input(text)));
        let command = fingerprint(&(self.job, self.info.name, &table, others));
        Some(Load {
            run: journal.owner.id(),
            job: self.job.into(),
            step: self.path.clone(),
            place: (identity.clone(), self.path.strip_prefix(prefix)?.into()),
            table,
            command: (!names.is_empty()).then_some(command),
            stamp: names.values().flatten().flat_map(|text| stamps_in(text)).collect(),
            words: (names.values().flatten())
                .flat_map(|text| text.split(|c: char| !c.is_alphanumeric()).map(str::to_lowercase))
                .collect(),
            ..Load::default()
        })
    }

    /// What this step and those before it have removed from tables.
    pub fn removals(&self) -> Result<Vec<(String, u64)>> {
        let Some(journal) = &self.run.journal else { return Ok(Vec::new()) };
        let (mut steps, place) =
            (journal.repository.steps(journal.owner.id())?, self.edit(|own| own.place.clone()));
        // A transaction that failed has removed nothing.
        steps.retain(|step| {
            step.has_transactions && (step.path == self.path || precedes(&step.place, &place))
        });
        Ok(steps.into_iter().flat_map(|step| step.removals).collect())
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
