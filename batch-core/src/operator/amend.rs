//! An operator's changes to a run that is at rest: `redo`, `skip` and `abandon`.

use std::collections::HashSet;
use std::fmt;

use batch_store::{Edit, Instance, Intervention, Kind, Owner, Status, Step, StepFile};

use super::sources::outputs;
use super::standing::files_under;
use super::{Operator, OperatorError, Result};
use crate::engine::{Followers, discard_outputs, lasting_effect};
use crate::graph::{blank_keys, matches_step};
use crate::rows::JsonMapping;
use crate::secret::{describe, quoted};
use crate::text::{count, list, shell_word};

/// How much [`Operator::redo`] forgets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Redo {
    /// The step, and every step after it.
    Onwards,
    /// The step alone.
    Only,
}

/// A change that is ready to be made. It displays as what it will do.
///
/// Nobody else can take the run while it exists, and dropping it changes nothing.
#[must_use = "nothing changes until `apply` is called"]
pub struct Amendment {
    operator: Operator,
    owner: Owner,
    instance: Instance,
    description: String,
    forgotten: Vec<Step>,
    changed: Vec<Step>,
    /// Steps that will never be resumed, as they were before.
    given_up: Vec<Step>,
    /// Why it would do harm, unless the operator has seen to that.
    objection: Option<String>,
}

impl Operator {
    /// Prepares to forget a step, so that the next execution runs it afresh. A completed run
    /// becomes stopped. `step` is a path, or any name or label in it.
    ///
    /// What the steps have written to a database or sent to a service stays, so forgetting such a step takes
    /// [`force`](Amendment::force).
    pub fn redo(&self, id: u64, step: &str, extent: Redo) -> Result<Amendment> {
        let mut amendment = self.amend(id)?;
        let records = self.repository.steps_with_files(id)?;
        let is_named = |record: &Step| {
            record.path == step
                || (matches!(record.kind, Kind::Step | Kind::Call)
                    && matches_step(step, &record.path))
        };
        if !records.iter().any(is_named) {
            return Err(OperatorError::Invalid(format!(
                "run {id} has not come to a step {}; it has {}",
                quoted(step),
                paths(&records)
            )));
        }
        let after = Followers::of(
            records.iter().filter(|record| extent == Redo::Onwards && is_named(record)),
        );
        let (calls, others): (Vec<_>, Vec<_>) =
            records.into_iter().partition(|record| record.kind == Kind::Call);
        let is_redone = |record: &Step| is_named(record) || after.contains(record);
        amendment.forgotten = others.into_iter().filter(is_redone).collect();
        let around: HashSet<_> = (amendment.forgotten.iter())
            .flat_map(|record| record.path.match_indices('/').map(|(at, _)| &record.path[..=at]))
            .collect();
        let calls: Vec<_> = calls
            .into_iter()
            .filter(|call| is_redone(call) || around.contains(&*call.path))
            .collect();
        let repeated = list(calls.iter().filter_map(|call| {
            Some(format!("{} (run {})", call.path.trim_end_matches('/'), call.done_by?))
        }));
        let reopen = |call| Step {
            status: Status::Started,
            reopened: true,
            value: None,
            done_by: None,
            ..call
        };
        amendment.changed = calls.into_iter().map(reopen).collect();
        amendment.description = match paths(&amendment.forgotten) {
            steps if steps.is_empty() => format!("forget {step}"),
            steps => format!("forget {steps}"),
        };
        let mut harms: Vec<_> = amendment.forgotten.iter().filter_map(lasting_effect).collect();
        harms.extend(
            (!repeated.is_empty()).then(|| format!("{repeated} would be done a second time")),
        );
        harms.extend(self.missing_input(&amendment.forgotten));
        if !harms.is_empty() {
            let harms = list(harms);
            amendment.description += &format!(", although {harms}");
            amendment.objection = Some(format!(
                "{harms}; see to that unless it does no harm, and then add `--force`"
            ));
        }
        let instance = &mut amendment.instance;
        if instance.status == Status::Completed {
            (instance.status, instance.value, instance.exit) = (Status::Stopped, None, None);
        }
        Ok(amendment)
    }

    /// Prepares to mark a step as completed without running it. `value` is its result as JSON,
    /// and may be left out for a step that returns `()` or [`Counts`](crate::Counts).
    ///
    /// The step's unfinished files are removed, so if they hold anything it takes
    /// [`force`](Amendment::force).
    pub fn skip(&self, id: u64, step: &str, value: Option<&str>) -> Result<Amendment> {
        let mut amendment = self.amend(id)?;
        let graph = self.job(&amendment.instance.job)?.graph.steps();
        let mut records = self.repository.steps_with_files(id)?;
        let is_refused_call =
            |record: &Step| (record.kind, record.status) == (Kind::Call, Status::Failed);
        if let Some(call) =
            records.iter().find(|call| is_refused_call(call) && matches_step(step, &call.path))
        {
            let value = JsonMapping::default()
                .read::<serde_json::Value>(value.unwrap_or("null"))
                .map_err(Into::into)
                .and_then(|json| crate::value::store(&json));
            let value = value.map_err(|error| {
                OperatorError::Invalid(format!("the value is no JSON: {}", describe(&error)))
            })?;
            amendment.description =
                format!("go on without calling {}", call.path.trim_end_matches('/'));
            amendment.changed.push(Step {
                status: Status::Completed,
                value: Some(value),
                ..call.clone()
            });
            return Ok(amendment);
        }
        records.retain(|record| record.kind == Kind::Step && matches_step(step, &record.path));
        if records.is_empty() {
            // The run has not come to it yet. Without a key, a step in a loop is no one step.
            let unreached = graph.iter().filter_map(|(path, _)| match path.contains('[') {
                true => (*path == blank_keys(step)).then(|| step.to_owned()),
                false => matches_step(step, path).then(|| path.clone()),
            });
            records.extend(unreached.map(|path| Step { path, ..Step::default() }));
        }
        let known = !records.is_empty();
        records.retain(|record| record.status != Status::Completed);
        let mut record = match <[Step; 1]>::try_from(records) {
            Ok([record]) => record,
            Err(none) if none.is_empty() && known => {
                return Err(OperatorError::Refused {
                    id,
                    message: format!("{step} has already completed"),
                });
            }
            Err(none) if none.is_empty() => {
                let steps = list(graph.iter().map(|(path, _)| path));
                return Err(OperatorError::Invalid(format!(
                    "the job has no step {}; it has {steps}",
                    quoted(step)
                )));
            }
            Err(many) => {
                return Err(OperatorError::Invalid(format!(
                    "{} could be {}; name one",
                    quoted(step),
                    paths(&many)
                )));
            }
        };
        let path = record.path.clone();
        let Some((_, info)) = graph.iter().find(|(known, _)| *known == blank_keys(&path)) else {
            let redo =
                self.settings.command(format_args!("redo {id} {} --only", shell_word(&path)));
            return Err(OperatorError::Invalid(format!(
                "{path} is no longer in the job; {redo} forgets it"
            )));
        };
        if info.options.always_run {
            return Err(OperatorError::Refused {
                id,
                message: format!("{path} is declared `always_run`, so it would run all the same"),
            });
        }
        let parse = info.options.value_from_json;
        let stored = match value {
            Some(json) => parse(json).map_err(|error| {
                format!("the value does not fit what {path} returns: {}", describe(&error))
            }),
            None => parse("null")
                .or_else(|_| parse("{}"))
                .map_err(|_| format!("{path} returns a value; give it as JSON with `--value`")),
        };
        let stored = stored.map_err(OperatorError::Invalid)?;
        amendment.description = match value {
            Some(_) => format!(
                "mark {path} as completed, with the value {}",
                crate::value::to_json(&stored)
            ),
            None => format!("mark {path} as completed"),
        };
        let unpublished = list(record.files.values().filter_map(|file| match file {
            StepFile::Written(file)
                if file.upload.is_some()
                    || matches!(self.settings.disk.stamp(&file.temporary), Ok(Some(_))) =>
            {
                Some(file.path.display())
            }
            _ => None,
        }));
        if !unpublished.is_empty() && record.counts.written > 0 {
            let loss = format!(
                "the {} written so far for {unpublished}",
                count(record.counts.written, "item")
            );
            amendment.description += &format!(", and discard {loss}");
            amendment.objection = Some(format!(
                "skipping {path} would discard {loss}; if that is meant, add `--force`"
            ));
            if !record.has_transactions && !record.sends_items {
                record.counts.written = 0;
            }
        }
        amendment.given_up.push(record.clone());
        (record.status, record.value, record.arguments, record.checkpoint) =
            (Status::Completed, Some(stored), None, None);
        amendment.changed.push(record);
        Ok(amendment)
    }

    /// Gives a run up for good, and removes its unfinished output files.
    pub fn abandon(&self, id: u64) -> Result<()> {
        let mut amendment = self.amend(id)?;
        (amendment.instance.status, amendment.instance.held) = (Status::Abandoned, false);
        amendment.description = "abandon".into();
        amendment.given_up = self.repository.steps_with_files(id)?;
        amendment.apply()
    }

    /// In words, a file that a pattern has fed to one of these steps, and would no longer match.
    fn missing_input(&self, steps: &[Step]) -> Option<String> {
        let files = files_under("", steps);
        let remade = outputs(&files);
        let globbing = steps
            .iter()
            .filter(|step| step.files.values().any(|file| matches!(file, StepFile::Listing(_))));
        globbing.flat_map(|step| step.files.values().map(move |file| (step, file))).find_map(
            |(step, file)| match file {
                StepFile::Read(read)
                    if !remade.contains(&*read.path)
                        && matches!(self.settings.disk.stamp(read.name()), Ok(None)) =>
                {
                    Some(format!(
                        "{} would go without {}, which is gone",
                        step.path,
                        read.name().display()
                    ))
                }
                _ => None,
            },
        )
    }

    fn amend(&self, id: u64) -> Result<Amendment> {
        // First, since taking a run withdraws a request to stop it.
        self.check_no_live_workers(id)?;
        let (owner, instance) = self.take(id)?;
        let (description, forgotten, changed, given_up) = Default::default();
        Ok(Amendment {
            operator: self.clone(),
            owner,
            instance,
            description,
            forgotten,
            changed,
            given_up,
            objection: None,
        })
    }
}

fn paths<'a>(records: impl IntoIterator<Item = &'a Step>) -> String {
    list(records.into_iter().filter(|record| record.kind == Kind::Step).map(|record| &record.path))
}

impl Amendment {
    /// Lets it do what it warns of: forget steps that will write everything again, or remove a
    /// skipped step's unfinished files.
    pub fn force(self) -> Self {
        Self { objection: None, ..self }
    }

    /// Makes the change, and records it with the run.
    pub fn apply(mut self) -> Result<()> {
        if let Some(message) = self.objection {
            return Err(OperatorError::Refused { id: self.instance.id, message });
        }
        self.operator.withdraw_workers(&self.owner, |_| false)?;
        self.instance
            .interventions
            .push(Intervention { at: self.operator.clock.now().into(), action: self.description });
        let forgotten = self.forgotten.iter().map(|step| Edit::Forget(&step.path));
        self.owner.stage(
            forgotten
                .chain(self.changed.iter().map(Edit::Step))
                .chain([Edit::Instance(&self.instance)]),
        );
        self.owner.commit()?;
        for steps in [&self.forgotten, &self.given_up] {
            discard_outputs(steps, &*self.operator.settings.disk);
        }
        Ok(())
    }
}

impl fmt::Display for Amendment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.description)
    }
}

impl fmt::Debug for Amendment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Amendment").field(&self.description).finish()
    }
}
