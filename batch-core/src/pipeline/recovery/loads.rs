//! Not adding to a table the rows that a load which never finished has added already.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use batch_store::{Edit, Extent, Hazard, Load, Status};

use crate::engine::{Refusal, StepRun};
use crate::pipeline::parts::{Cursor, Effect, Fence, Transaction};

/// The input's number in a load whose source is no file.
const NO_FILE: u32 = u32::MAX;

/// A recorded pipeline whose rows would be doubled by doing it again.
pub(crate) struct Loading {
    /// But for its input.
    load: Load,
    /// Whether the run takes the place of earlier ones with its parameters.
    is_repeat: bool,
}

impl Loading {
    pub fn of(step: &StepRun, fence: &Fence<dyn Transaction>) -> Result<Option<Self>> {
        let Some((load, instance)) = step.begin_load().zip(step.instance()) else {
            return Ok(None);
        };
        let table = match fence.ask(Transaction::effect)? {
            Effect::Adds(table) => Some(table),
            Effect::Overwrites => return Ok(None),
            Effect::Unknown => None,
        };
        let load = Load { table, input: NO_FILE, ..load };
        // A repeatable job needs no `--again`, and its own statements may well pick up what is left.
        let is_repeat = instance.again || (instance.repeatable && load.table.is_some());
        Ok(Some(Self { load, is_repeat }))
    }

    /// Before its first row. Fails if `cursor` starts with what another run has loaded.
    pub fn check_start(
        &self,
        step: &StepRun,
        fence: &Fence<dyn Transaction>,
        cursor: &impl Cursor,
    ) -> Result<()> {
        let rivals = self.rivals(step)?;
        if rivals.is_empty() {
            return Ok(());
        }
        let rivals = match fence.ask(Transaction::is_empty)? {
            true => rivals,
            false => {
                // Anew, as the rows may be those of another partition, which found the table empty.
                let repeated = self.repeated(self.rivals(step)?, cursor)?;
                if let Some(rival) = repeated.first() {
                    step.edit(|record| record.overlaps = Some(rival.clone()));
                    step.object(Hazard::DoubledRows, self.cause(step, rival)?)?;
                }
                repeated
            }
        };
        step.edit(|record| record.overlaps = None);
        step.dismiss(&rivals)
    }

    /// Before it goes on from a checkpoint that has rows behind it.
    pub fn check_resume(step: &StepRun, fence: &Fence<dyn Transaction>) -> Result<()> {
        if !step.settings().force && fence.ask(Transaction::is_empty)? {
            bail!(Refusal::forceable(format!(
                "the rows that the step {} has inserted are gone",
                step.path
            )));
        }
        Ok(())
    }

    /// Has the store's next commit say how far the load is. For a source that is no file, that is
    /// said only once.
    pub fn note(&self, step: &StepRun, extents: &BTreeMap<u32, Extent>, is_first: bool) {
        let from_file = |(&input, extent): (_, &Extent)| Load {
            input,
            extent: Some(extent.clone()),
            ..self.load.clone()
        };
        let loads: Vec<_> = extents.iter().map(from_file).collect();
        let no_file = (is_first && loads.is_empty()).then_some(&self.load);
        step.run.stage(loads.iter().chain(no_file).map(Edit::Load));
    }

    fn rivals(&self, step: &StepRun) -> Result<Vec<Load>> {
        let (all, remembered) = (step.rival_loads()?, step.edit(|record| record.overlaps.clone()));
        let is_rival = |load: &&Load| match (&load.table, &self.load.table) {
            (Some(theirs), Some(ours)) => theirs == ours,
            _ => self.takes_place_of(load),
        };
        Ok(all.iter().chain(&remembered).filter(is_rival).cloned().collect())
    }

    /// Those of `rivals` whose rows `cursor` has too, as far as can be told.
    fn repeated(&self, mut rivals: Vec<Load>, cursor: &impl Cursor) -> Result<Vec<Load>> {
        let extents: Vec<_> = rivals.iter().filter_map(|rival| rival.extent.as_ref()).collect();
        let mut starts_with = cursor.starts_with(&extents)?.map(Vec::into_iter);
        rivals.retain(|rival| {
            let is_in_source =
                starts_with.as_mut().filter(|_| rival.extent.is_some()).and_then(Iterator::next);
            is_in_source.unwrap_or_else(|| self.takes_place_of(rival))
        });
        Ok(rivals)
    }

    fn takes_place_of(&self, other: &Load) -> bool {
        self.is_repeat && other.place == self.load.place
    }

    fn cause(&self, step: &StepRun, rival: &Load) -> Result<String> {
        let (id, store) = (rival.run, step.store());
        let command = |verb, id| step.settings().command(format_args!("{verb} {id}"));
        let other = store.map(|store| store.instance(id)).transpose()?.flatten();
        let ours = store.map(|store| store.steps(self.load.run)).transpose()?.unwrap_or_default();
        let way_on = match other.map(|other| other.status) {
            Some(Status::Completed) if !step.rival_loads()?.contains(rival) => {
                format!(
                    "that run has completed since, and {} gives this one up",
                    command("abandon", self.load.run)
                )
            }
            // Finishing the other would then leave its first rows out.
            _ if ours
                .iter()
                .any(|step| step.status == Status::Completed && !step.executions.is_empty()) =>
            {
                "remove those rows first, unless an earlier step of this run has".into()
            }
            Some(status) if !status.is_final() => format!(
                "correct the input where that run reads it, and {} finishes that load instead",
                command("resume", id)
            ),
            _ => "remove those rows first".into(),
        };
        Ok(format!(
            "the step {} of run {id} has committed rows from this input, which would be written a \
             second time; {way_on}",
            rival.step
        ))
    }
}
