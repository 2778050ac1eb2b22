//! Looking at runs, and removing old ones.

use std::collections::HashMap;
use std::io::{self, Write};
use std::time::Duration;

use batch_store::{Instance, Reject, Step, Time};

use super::{Operator, OperatorError, Result, RunReport};
use crate::graph::matches_step;
use crate::text::{list, quoted};

/// How many records to hold in memory at a time.
const PAGE: usize = 1000;

/// Which runs [`Operator::runs`] returns.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct RunQuery {
    job: Option<String>,
    before: u64,
    limit: usize,
}

impl RunQuery {
    /// The newest runs, at most `limit`.
    pub fn newest(limit: usize) -> Self {
        Self { job: None, before: u64::MAX, limit }
    }

    /// Only those of one job.
    pub fn of_job(self, job: impl Into<String>) -> Self {
        Self { job: Some(job.into()), ..self }
    }

    /// Only those older than this run: the last of the previous page.
    pub fn before(self, id: u64) -> Self {
        Self { before: id, ..self }
    }
}

/// Which completed and abandoned runs [`Operator::purge`] keeps: those that meet either condition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    /// Those that ended less than this long ago.
    pub age: Duration,
    /// The newest this many of each job.
    pub count: usize,
}

impl Operator {
    /// One run, as it stands now.
    pub fn run(&self, id: u64) -> Result<RunReport> {
        self.report(self.instance(id)?)
    }

    /// Runs, newest first.
    pub fn runs(&self, query: &RunQuery) -> Result<Vec<RunReport>> {
        let instances =
            self.repository.instances(query.job.as_deref(), query.before, query.limit)?;
        if let Some(job) = query.job.as_ref().filter(|_| instances.is_empty()) {
            self.job(job)?;
        }
        instances.into_iter().map(|instance| self.report(instance)).collect()
    }

    pub(super) fn report(&self, instance: Instance) -> Result<RunReport> {
        let steps = self.repository.steps(instance.id)?;
        Ok(RunReport::new(instance, steps))
    }

    /// The records that a run has skipped, each with its step's path, in input order. With `step`,
    /// only those of the steps that it names.
    pub fn rejects(
        &self,
        id: u64,
        step: Option<&str>,
    ) -> Result<impl Iterator<Item = Result<(String, Reject)>> + use<'_>> {
        let pages = self.steps_with_rejects(id, step)?.into_iter().flat_map(|step| {
            let skipped = step.counts.skipped;
            (0..skipped)
                .step_by(PAGE)
                .map(move |from| (step.path.clone(), from, PAGE.min((skipped - from) as usize)))
        });
        Ok(pages.flat_map(move |(path, from, len)| {
            match self.repository.rejects(id, &path, from, len) {
                Ok(page) => page.into_iter().map(|reject| Ok((path.clone(), reject))).collect(),
                Err(error) => vec![Err(error.into())],
            }
        }))
    }

    /// Writes the rejects as a file like the input, header included, ready to fix and feed again.
    pub fn export_rejects(
        &self,
        id: u64,
        step: Option<&str>,
        out: &mut dyn Write,
    ) -> Result<io::Result<()>> {
        let steps = self.steps_with_rejects(id, step)?;
        for reject in self.rejects(id, step)? {
            if let (path, Reject { raw: None, position, .. }) = reject? {
                return Err(OperatorError::Invalid(format!(
                    "{path} has kept no text for {position}, so the rejects can only be listed"
                )));
            }
        }
        let mut wrappings = steps.iter().flat_map(|step| &step.wrappings);
        let Some(wrapping) = wrappings.next() else { return Ok(Ok(())) };
        if wrappings.any(|other| other != wrapping) {
            let paths = list(steps.iter().map(|step| &step.path));
            return Err(OperatorError::Invalid(format!(
                "the rejects of {paths} come from files with different headers; choose one step with `--step`, or list them with `--json`"
            )));
        }
        let (mut written, mut previous) = (Ok(()), None);
        for reject in self.rejects(id, step)? {
            let (path, Reject { position, raw, .. }) = reject?;
            let (record, lead) = (
                Some((path, position)),
                if previous.is_none() { &wrapping.before } else { &wrapping.between },
            );
            // Several items from one record may have been skipped.
            if previous != record {
                written = written
                    .and_then(|()| out.write_all(lead))
                    .and_then(|()| out.write_all(&raw.unwrap_or_default()));
            }
            previous = record;
        }
        Ok(written.and_then(|()| out.write_all(&wrapping.after)))
    }

    fn steps_with_rejects(&self, id: u64, name: Option<&str>) -> Result<Vec<Step>> {
        self.instance(id)?;
        let mut steps = self.repository.steps(id)?;
        steps.retain(|step| name.is_none_or(|name| matches_step(name, &step.path)));
        if let Some(name) = name.filter(|_| steps.is_empty()) {
            return Err(OperatorError::Invalid(format!(
                "run {id} has not come to a step {}",
                quoted(name)
            )));
        }
        steps.retain(|step| step.counts.skipped > 0);
        Ok(steps)
    }

    /// Removes old runs, compacts the store, and returns how many went.
    ///
    /// A run that can be resumed always stays, and a completed one is still not run twice.
    pub fn purge(&self, keep: Retention) -> Result<usize> {
        let cutoff = self.clock.now().checked_sub(keep.age).map_or(Time(0), Time::from);
        let (mut seen, mut before, mut removed) = (HashMap::<String, usize>::new(), u64::MAX, 0);
        while let mut page = self.repository.instances(None, before, PAGE)?
            && let Some(oldest) = page.last()
        {
            before = oldest.id;
            page.retain(|instance| {
                let newer = seen.entry(instance.job.clone()).or_default();
                *newer += usize::from(instance.status.is_final());
                let ended =
                    instance.executions.last().map(|last| last.ended.unwrap_or(last.started));
                *newer > keep.count && ended.is_none_or(|ended| ended <= cutoff)
            });
            removed += self.repository.purge(&page)?.len();
        }
        self.repository.compact()?;
        Ok(removed)
    }
}
