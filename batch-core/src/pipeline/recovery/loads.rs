//! Not adding to a table the rows that another run has added already.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use anyhow::{Result, bail};
use batch_store::{Edit, Extent, Hazard, Load, Repository, Status, Step};

use crate::engine::{Followers, Refusal, StepRun};
use crate::pipeline::parts::{Effect, Fence, Transaction};

/// The input's number in a load whose source is no file.
const NO_FILE: u32 = u32::MAX;

/// A shorter file may well be the same as one that an earlier run has completed.
const FEWEST_RECORDS: usize = 16;

/// [`Cursor::starts_with`](crate::connect::Cursor::starts_with) of the first source.
pub(crate) type StartsWith<'a> = &'a dyn Fn(&[&Extent]) -> Result<Option<Vec<bool>>>;

/// A recorded pipeline whose rows would be doubled by doing it again.
pub(crate) struct Loading {
    store: Repository,
    /// But for its input.
    load: Load,
    /// Whether the run takes the place of earlier ones with its parameters.
    is_repeat: bool,
    /// Whether it is meant to load what a completed run has.
    is_anew: bool,
    /// The runs whose loads its start was checked against.
    checked: HashSet<u64>,
}

impl Loading {
    /// `inputs` are the source's files.
    pub fn of(step: &StepRun, effect: Effect, inputs: &HashSet<PathBuf>) -> Option<Self> {
        let (store, instance) = step.store().zip(step.instance())?;
        let table = match effect {
            Effect::Adds(table) => Some(table),
            Effect::Overwrites(_) => return None,
            Effect::Unknown => None,
        };
        step.begin_load(table, inputs).map(|load| Self {
            store: store.clone(),
            // A repeatable job needs no `--again`, and its own statements may well pick up what is left.
            is_repeat: instance.again || (instance.repeatable && load.table.is_some()),
            is_anew: instance.again || instance.repeatable,
            load: Load { input: NO_FILE, ..load },
            checked: HashSet::new(),
        })
    }

    /// Before its first row. Fails if the `source` starts with what another run has loaded.
    pub fn check_start(
        &mut self,
        step: &StepRun,
        fence: &Fence<dyn Transaction>,
        source: StartsWith,
    ) -> Result<()> {
        let rivals = self.rivals(step, &step.rival_loads()?)?;
        self.checked.extend(rivals.iter().map(|rival| rival.run));
        if rivals.is_empty() {
            return Ok(());
        }
        let (mut gone, rivals): (Vec<_>, _) = match fence.ask(Transaction::is_empty)? {
            // A live run's first rows may be on their way.
            true => rivals.into_iter().partition(|rival| !rival.live),
            // Anew, as the rows may be those of another partition, which found the table empty.
            false => (Vec::new(), self.rivals(step, &step.rival_loads()?)?),
        };
        let repeated = self.repeated(&rivals, source)?;
        if !repeated.is_empty() {
            gone.extend(self.removed(step, &rivals, &repeated)?.into_iter().cloned());
        }
        if let Some(rival) = repeated.iter().find(|rival| !gone.contains(rival)) {
            step.edit(|record| record.overlaps = Some(rival.clone()));
            step.object(Hazard::DoubledRows, self.cause(step, rival)?)?;
        }
        step.edit(|record| record.overlaps = None);
        step.dismiss(&[gone, repeated].concat())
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

    /// Before its first rows are committed, and once the store has its [note](Self::note). So of two
    /// runs that began to load the same file at once, at least one finds the other.
    pub fn check_first_commit(
        &self,
        step: &StepRun,
        extents: &BTreeMap<u32, Extent>,
    ) -> Result<()> {
        if self.load.command.is_none() {
            return Ok(());
        }
        let is_repeated = |rival: &&Load| {
            let is_ours = |theirs: &Extent| extents.values().any(|ours| ours.resembles(theirs));
            !self.checked.contains(&rival.run) && rival.extent.as_ref().is_some_and(is_ours)
        };
        let rivals = self.rivals(step, &self.store.loads(self.load.run)?)?;
        let Some(rival) = rivals.iter().find(is_repeated) else { return Ok(()) };
        Ok(step.object(Hazard::DoubledRows, self.cause(step, rival)?).inspect_err(|_| {
            step.run.stage(self.loads(extents).iter().map(Edit::RemoveLoad));
        })?)
    }

    /// Has the store's next commit say how far the load is. For a source that is no file, that is
    /// said only once.
    pub fn note(&self, step: &StepRun, extents: &BTreeMap<u32, Extent>, is_first: bool) {
        let loads = self.loads(extents);
        let no_file = (is_first && loads.is_empty()).then_some(&self.load);
        step.run.stage(loads.iter().chain(no_file).map(Edit::Load));
    }

    fn loads(&self, extents: &BTreeMap<u32, Extent>) -> Vec<Load> {
        let from_file = |(&input, extent): (_, &Extent)| Load {
            input,
            extent: Some(extent.clone()),
            ..self.load.clone()
        };
        extents.iter().map(from_file).collect()
    }

    /// The loads that this one must not repeat. `open` are those of all runs that have not completed.
    fn rivals(&self, step: &StepRun, open: &[Load]) -> Result<Vec<Load>> {
        let command = self.load.command.filter(|_| !self.is_anew);
        let completed = command.map(|command| self.store.completed_loads(command, self.load.run));
        let completed = completed.transpose()?.unwrap_or_default();
        let is_rival = |load: &&Load| match (&load.table, &self.load.table) {
            _ if load.live || load.completed => self.differs_only_in_name(load),
            (Some(theirs), Some(ours)) => theirs == ours,
            _ => self.takes_place_of(load) || self.differs_only_in_name(load),
        };
        let remembered = step.edit(|record| record.overlaps.clone());
        Ok(open.iter().chain(&completed).chain(&remembered).filter(is_rival).cloned().collect())
    }

    /// Those of `rivals` whose rows the `source` has too, as far as can be told.
    fn repeated(&self, rivals: &[Load], source: StartsWith) -> Result<Vec<Load>> {
        let find = |extents: Vec<&Extent>| source(&extents);
        let mut repeated = rivals.to_vec();
        // Another try at the same load may bring its rows corrected or saved anew. But the same job's
        // file for another day or branch may well begin much like it.
        let sought = |rival: &Load| {
            let extent = rival.extent.clone()?;
            let is_retry = rival.job != self.load.job
                || self.takes_place_of(rival)
                || self.differs_only_in_name(rival);
            Some(if is_retry { extent } else { Extent { samples: Vec::new(), ..extent } })
        };
        let found = find(Vec::from_iter(rivals.iter().filter_map(sought)).iter().collect())?;
        let mut found = found.map(Vec::into_iter);
        repeated.retain(|rival| {
            let is_in_source = rival.extent.as_ref().and(found.as_mut()).and_then(Iterator::next);
            is_in_source.unwrap_or_else(|| self.takes_place_of(rival))
        });
        // Unless it came later, a completed load was no stand-in for this one, and only a true copy counts.
        let older = repeated.extract_if(.., |rival| rival.completed && rival.run < self.load.run);
        let whole = |rival: Load| {
            let extent = rival.extent.clone().filter(|all| all.samples.len() >= FEWEST_RECORDS)?;
            let (ours, theirs) = (&self.load.words, &rival.words);
            let is_named_as_copy = ours.is_subset(theirs)
                || theirs.is_subset(ours)
                || self.load.stamp.is_empty() != rival.stamp.is_empty();
            is_named_as_copy.then_some((rival, Extent { samples: Vec::new(), ..extent }))
        };
        let (older, extents): (Vec<_>, Vec<_>) = older.filter_map(whole).unzip();
        let copied = find(extents.iter().collect())?.unwrap_or_default();
        repeated.extend(older.into_iter().zip(copied).filter(|one| one.1).map(|one| one.0));
        Ok(repeated)
    }

    /// Those of `rivals` whose rows this run has deleted, as a job does that clears before it loads.
    fn removed<'a>(
        &self,
        step: &StepRun,
        rivals: &'a [Load],
        repeated: &[Load],
    ) -> Result<Vec<&'a Load>> {
        let mut removals = step.removals()?;
        removals.retain(|(table, _)| {
            self.load.table.as_ref().is_none_or(|ours| ours.eq_ignore_ascii_case(table))
        });
        let mut removed = Vec::new();
        for of_one_run in rivals.chunk_by(|a, b| a.run == b.run).filter(|_| !removals.is_empty()) {
            let all = Vec::from_iter(of_one_run);
            let some = Vec::from_iter(of_one_run.iter().filter(|load| repeated.contains(load)));
            if of_one_run[0].completed {
                removed.extend(some);
                continue;
            }
            let steps = self.store.steps(of_one_run[0].run)?;
            let is_removed = |loads: &Vec<&Load>| {
                let rows = self.rows_of(loads, &steps).filter(|&rows| rows > 0);
                removals.iter().any(|removal| Some(removal.1) == rows)
            };
            removed.extend([all, some].into_iter().find(is_removed).unwrap_or_default());
        }
        Ok(removed)
    }

    /// How many rows some `loads` of one run have added, if that number tells them from any others.
    fn rows_of(&self, loads: &[&Load], steps: &[Step]) -> Option<u64> {
        let is_ours = |load: &&Load| {
            !load.live && (load.place.0 == self.load.place.0 || self.differs_only_in_name(load))
        };
        let (loaders, others): (Vec<_>, Vec<_>) =
            (steps.iter().filter(|step| step.has_transactions))
                .partition(|step| loads.iter().any(|load| load.step == step.path));
        let rows = loaders.iter().map(|step| step.counts.written).sum();
        // The table of a step's own statements is not known.
        let later = Followers::of(loaders);
        let is_in_doubt = self.load.table.is_none()
            && others.iter().any(|other| other.counts.written == rows || later.contains(other));
        (loads.iter().all(is_ours) && !is_in_doubt).then_some(rows)
    }

    fn takes_place_of(&self, other: &Load) -> bool {
        self.is_repeat && other.place == self.load.place
    }

    /// Whether the two commands are the same but for the file's name, and that shows no other date.
    fn differs_only_in_name(&self, other: &Load) -> bool {
        let (ours, theirs) = (&self.load.stamp, &other.stamp);
        self.load.command.is_some()
            && self.load.command == other.command
            && (ours.contains(theirs) || theirs.contains(ours))
    }

    fn cause(&self, step: &StepRun, rival: &Load) -> Result<String> {
        let id = rival.run;
        let command = |verb, id| step.settings().command(format_args!("{verb} {id}"));
        let give_up = format!("{} gives this one up", command("abandon", self.load.run));
        let has_completed_a_step = (self.store.steps(self.load.run)?.iter())
            .any(|step| step.status == Status::Completed && !step.executions.is_empty());
        let way_on = match self.store.instance(id)?.map(|other| other.status) {
            _ if rival.completed => format!("that run has completed, and {give_up}"),
            Some(Status::Completed) if !step.rival_loads()?.contains(rival) => {
                format!("that run has completed since, and {give_up}")
            }
            Some(status) if status.is_running() => {
                format!("that run is still at it, and {give_up}")
            }
            // Finishing the other would then leave its first rows out.
            _ if has_completed_a_step => {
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
