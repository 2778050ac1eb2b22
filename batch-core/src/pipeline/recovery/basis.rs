//! What the items behind a checkpoint rely on, and whether the rest would rely on the same.

use std::collections::HashSet;

use anyhow::{Result, bail};
use batch_store::{FileRead, Value};
use serde::{Deserialize, Serialize};

use crate::engine::{Refusal, StepRun, has_changed};
use crate::pipeline::parts::Opening;
use crate::text::{count, list};
use crate::value::is_partial;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Basis {
    build: u64,
    /// A digest of the rows of the queries before the pipeline.
    answers: u64,
    /// Those that the source reads.
    databases: Vec<String>,
    /// Whether the pipeline has no outside effect before its end, and can read its input again.
    pub repeatable: bool,
}

impl Basis {
    /// Of a pipeline whose parts are all open, but for those of the phases that are over. If there are
    /// any, they relied on `earlier`.
    pub fn of(opening: &Opening, earlier: Option<Self>) -> Self {
        let step = opening.step();
        let repeatable = !opening.sends_items
            && opening.fences.is_empty()
            && !opening.reads_once
            && step.can_rewind()
            && earlier.as_ref().is_none_or(|earlier| earlier.repeatable);
        if !repeatable {
            step.bind_to_build();
        }
        let (build, answers) = (step.build(), step.digest_of_answers());
        Self { build, answers, databases: opening.systems.clone(), repeatable }
    }

    /// Whether the pipeline can simply do it all again.
    pub fn allows_a_new_start(&self, step: &StepRun) -> bool {
        self.repeatable && step.has_all_inputs()
    }

    pub fn reads_a_database(&self) -> bool {
        !self.databases.is_empty()
    }

    /// Whether this build cannot go on from `states`.
    pub fn is_outdated(&self, step: &StepRun, states: &[Value]) -> bool {
        self.build != step.build() || states.iter().any(is_partial)
    }
}

/// A pipeline that is half done.
pub(crate) struct Midway<'a> {
    pub step: &'a StepRun,
    pub records: u64,
    pub basis: Option<&'a Basis>,
    pub states: &'a [Value],
}

impl Midway<'_> {
    /// Before the source is opened. `tables` are the checkpoint's.
    pub fn check(&self, tables: &[FileRead]) -> Result<()> {
        let circumstance = match self.basis {
            Some(basis) if basis.build != self.step.build() => {
                "in another build, which may have treated them otherwise"
            }
            Some(basis) if basis.answers != self.step.digest_of_answers() => {
                "with other rows from its queries than it has now"
            }
            _ if self.states.iter().any(is_partial) => {
                "with a state that has a `#[serde(skip)]` field, which the rest would find empty"
            }
            _ => return self.check_tables(tables),
        };
        bail!(Refusal::forceable(format!(
            "the step {} did {} {circumstance}",
            self.step.path,
            self.done()
        )))
    }

    /// Once the source is open.
    pub fn check_source(&self, opening: &Opening) -> Result<()> {
        // Those of the phases that are over are not opened again.
        let differs = |basis: &&Basis| match opening.resumed.number {
            0 => basis.databases != opening.systems,
            _ => opening.systems.iter().any(|system| !basis.databases.contains(system)),
        };
        match self.basis.filter(differs) {
            Some(basis) => bail!(Refusal::forceable(format!(
                "the step {} read {} from {}, and now reads {}",
                self.step.path,
                self.done(),
                list(&basis.databases),
                list(&opening.systems)
            ))),
            None => Ok(()),
        }
    }

    /// Tables are compared by content, since their names may be made up anew in each attempt.
    fn check_tables(&self, before: &[FileRead]) -> Result<()> {
        let (step, now) = (self.step, self.step.tables_from(0));
        let content = |table: &FileRead| (table.len, table.checksum);
        let [old_content, new_content] =
            [before, &now].map(|tables| tables.iter().map(content).collect::<HashSet<_>>());
        let had_path_of = |table: &FileRead| before.iter().any(|old| old.path == table.path);
        // Format 1 knew only of those that were read to the end.
        let counts = |new: &FileRead| self.basis.is_some() || (had_path_of(new) && !new.partial);
        let other = now.iter().find(|new| !old_content.contains(&content(new)) && counts(new));
        let unread = || before.iter().filter(|old| !new_content.contains(&content(old)));
        let Some(changed) =
            other.or_else(|| unread().find(|old| has_changed(&*step.settings().disk, old)))
        else {
            unread().for_each(|old| step.inherit_table(old.clone()));
            return Ok(());
        };
        let (name, path, done) = (changed.name().display(), &step.path, self.done());
        bail!(Refusal::forceable(match had_path_of(changed) {
            true => format!("{name} has changed since the step {path} used it for {done}"),
            false => format!("the step {path} did {done} without {name}"),
        }))
    }

    fn done(&self) -> String {
        match self.records {
            0 => "its first records".into(),
            records => format!("its first {}", count(records, "record")),
        }
    }
}
