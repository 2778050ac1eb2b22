//! Not adding to a table the rows that a run which never completed has added already.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, bail};
use batch_store::{Edit, Extent, Load, Status};

use super::parts::{Beginning, Feed, Transaction};
use crate::engine::{Refusal, StepRun};

/// A recorded pipeline whose rows would be doubled by doing it again.
pub(super) struct Loading {
    /// But for its input.
    load: Load,
    /// Whether the run was started with `--again`.
    again: bool,
    /// Whether the store knows of it.
    known: AtomicBool,
}

impl Loading {
    pub fn of(step: &StepRun, transaction: &dyn Transaction) -> Result<Option<Self>> {
        let Some(instance) = step.instance().filter(|_| !transaction.is_repeatable()) else {
            return Ok(None);
        };
        let load = Load {
            run: instance.id,
            identity: instance.identity.clone(),
            step: step.path.clone(),
            table: transaction.table()?,
            ..Load::default()
        };
        Ok(Some(Self { load, again: instance.again, known: AtomicBool::new(false) }))
    }

    /// Before its first row. Fails if `feed` starts with what another run has loaded.
    pub fn check(
        &self,
        step: &StepRun,
        transaction: &dyn Transaction,
        feed: &impl Feed,
    ) -> Result<()> {
        let rivals = self.rivals(step)?;
        if rivals.is_empty() {
            return Ok(());
        } else if transaction.is_table_empty()? {
            return dismiss(step, &rivals);
        }
        // The table's rows may be those of another partition, which found it empty.
        let mut rivals = self.rivals(step)?;
        let extents: Vec<_> = rivals.iter().filter_map(|rival| rival.extent).collect();
        let beginning = feed.beginning(&extents)?;
        rivals.retain(|rival| match (&beginning, rival.extent) {
            (Beginning::Among(found), Some(extent)) => found.contains(&extent),
            _ => self.is_repeat_of(rival),
        });
        let Some(rival) = rivals.first().filter(|_| !step.settings().force) else {
            return dismiss(step, &rivals);
        };
        step.edit(|record| record.overlaps = Some(rival.clone()));
        let (id, settings) = (rival.run, step.settings());
        let other = step.store().map(|store| store.instance(id)).transpose()?.flatten();
        let way_on = match other.map(|other| other.status) {
            Some(Status::Completed) => "that run has completed since".into(),
            Some(Status::Abandoned) | None => "remove those rows first".into(),
            Some(_) => format!(
                "{} finishes that load instead",
                settings.command(format_args!("resume {id}"))
            ),
        };
        let cause = format!(
            "the step {} of run {id} has committed rows from this input, which would be written a \
             second time; {way_on}",
            rival.step
        );
        bail!(Refusal { redoable: false, ..Refusal::forceable(cause) })
    }

    /// Has the store say how far the load is, in the same breath as `commit`.
    pub fn around(
        &self,
        step: &StepRun,
        extents: &BTreeMap<u32, Extent>,
        commit: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let from_file =
            |(&input, &extent)| Load { input, extent: Some(extent), ..self.load.clone() };
        let loads: Vec<_> = extents.iter().map(from_file).collect();
        // A crash must not leave rows of which the store knows nothing at all.
        if !self.known.swap(true, Relaxed) {
            let loads = if loads.is_empty() { std::slice::from_ref(&self.load) } else { &loads };
            step.run.stage(loads.iter().map(Edit::Load));
            return step.run.commit().and_then(|()| commit());
        }
        commit().map(|()| step.run.stage(loads.iter().map(Edit::Load)))
    }

    fn rivals(&self, step: &StepRun) -> Result<Vec<Load>> {
        let mut loads =
            step.store().map(|store| store.loads(self.load.run)).transpose()?.unwrap_or_default();
        loads.extend(step.edit(|record| record.overlaps.clone()));
        loads.retain(|load| match (&load.table, &self.load.table) {
            (Some(theirs), Some(ours)) => theirs == ours,
            _ => self.is_repeat_of(load),
        });
        Ok(loads)
    }

    fn is_repeat_of(&self, other: &Load) -> bool {
        self.again && (&other.identity, &other.step) == (&self.load.identity, &self.load.step)
    }
}

fn dismiss(step: &StepRun, loads: &[Load]) -> Result<()> {
    step.edit(|record| record.overlaps = None);
    step.run.stage(loads.iter().map(Edit::Dismiss));
    step.run.commit()
}
