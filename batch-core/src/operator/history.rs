//! Looking at runs, and removing old ones.

use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use batch_store::{Instance, Reject, Status, Step, Time};
use memchr::memmem;

use super::{Operator, OperatorError, Result, RunReport};
use crate::graph::{blank_keys, matches_step};
use crate::secret::{MASK, quoted};
use crate::value::fingerprint;

/// How many records to hold in memory at a time.
const PAGE: usize = 1000;

/// Which runs [`Operator::runs`] returns.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct RunQuery {
    job: Option<String>,
    status: Option<Status>,
    before: u64,
    limit: usize,
    steps: bool,
}

impl RunQuery {
    /// The newest runs, at most `limit`.
    pub fn newest(limit: usize) -> Self {
        Self { job: None, status: None, before: u64::MAX, limit, steps: true }
    }

    /// Only those of one job.
    pub fn of_job(self, job: impl Into<String>) -> Self {
        Self { job: Some(job.into()), ..self }
    }

    /// Only those that have this status now.
    pub fn with_status(self, status: Status) -> Self {
        Self { status: Some(status), ..self }
    }

    /// Leaves their steps out, which is quicker if they have many.
    pub fn without_steps(self) -> Self {
        Self { steps: false, ..self }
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
        let (job, &RunQuery { before, limit, .. }) = (query.job.as_deref(), query);
        let instances = match query.status {
            Some(status) => self.repository.instances_with(status, job, before, limit)?,
            None => self.repository.instances(job, before, limit)?,
        };
        if let Some(job) = query.job.as_ref().filter(|_| instances.is_empty()) {
            self.job(job)?;
        }
        let report = |instance| match query.steps {
            true => self.report(instance),
            false => Ok(RunReport::new(instance, Vec::new())),
        };
        instances.into_iter().map(report).collect()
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
        self.rejects_from(id, step, 0)
    }

    /// Leaves out the first `offset`.
    pub(crate) fn rejects_from(
        &self,
        id: u64,
        step: Option<&str>,
        mut offset: u64,
    ) -> Result<impl Iterator<Item = Result<(String, Reject)>> + use<'_>> {
        Ok(self.steps_with_rejects(id, step)?.into_iter().flat_map(move |step| {
            let rejects = self.repository.rejects(id, &step.path, offset..step.counts.skipped);
            offset = offset.saturating_sub(step.counts.skipped);
            rejects.map(move |reject| Ok((step.path.clone(), reject?)))
        }))
    }

    /// Writes the rejects as a file like the input, header included, ready to fix and feed again.
    /// With `file`, only those from an input whose path ends like it.
    pub fn export_rejects(
        &self,
        id: u64,
        step: Option<&str>,
        file: Option<&str>,
        out: &mut dyn Write,
    ) -> Result<()> {
        let steps: HashMap<_, _> = self
            .steps_with_rejects(id, step)?
            .into_iter()
            .map(|step| (step.path, step.wrappings))
            .collect();
        let is_chosen = |reject: &Reject| {
            file.is_none_or(|file| Path::new(file_of(&reject.position)).ends_with(file))
        };
        let chosen = || {
            self.rejects(id, step).map(|all| {
                all.filter(|found| found.as_ref().map_or(true, |(_, reject)| is_chosen(reject)))
            })
        };
        let mut first = None;
        for reject in chosen()? {
            let (path, Reject { raw, position, wrapping, .. }) = reject?;
            // Format 1 kept such a record masked.
            if raw.as_ref().is_some_and(|raw| memmem::find(raw, MASK.as_bytes()).is_some()) {
                tracing::warn!(
                    "{position}: a secret's text was masked; put it back from the input"
                );
            }
            let Some(wrapping) = raw.and(steps.get(&path)).and_then(|known| known.get(wrapping))
            else {
                return Err(OperatorError::Invalid(format!(
                    "{path} has kept no text for {position}, so the rejects can only be listed"
                )));
            };
            let (expected, origin) = first.get_or_insert_with(|| (wrapping, position.clone()));
            if wrapping != *expected {
                return Err(OperatorError::Invalid(format!(
                    "the rejects of {} and {} have different headers; export one file's at a time with `--file`, or one step's with `--step`",
                    file_of(origin),
                    file_of(&position),
                )));
            }
        }
        let Some((wrapping, _)) = first else {
            let none =
                |file| Err(OperatorError::Invalid(format!("run {id} has no rejects from {file}")));
            return file.map_or(Ok(()), none);
        };
        let kinds: HashSet<_> = steps.keys().map(|path| blank_keys(path)).collect();
        let (mut previous, mut exported) = (None, HashMap::new());
        let mut write = |bytes: &[u8]| {
            out.write_all(bytes).map_err(|error| OperatorError::Output(error.into()))
        };
        for reject in chosen()? {
            let (path, Reject { position, raw, .. }) = reject?;
            // Two steps that read one file, as a check and a load do, skip the same records.
            let step = || fingerprint(&blank_keys(&path));
            if kinds.len() > 1
                && *exported.entry(fingerprint(&(&position, &raw))).or_insert_with(step) != step()
            {
                continue;
            }
            let (record, lead) = (
                Some((path, position)),
                if previous.is_none() { &wrapping.before } else { &wrapping.between },
            );
            // Several items from one record may have been skipped.
            if previous != record {
                write(lead).and_then(|()| write(&raw.unwrap_or_default()))?;
            }
            previous = record;
        }
        write(&wrapping.after)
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

    /// Removes old runs and requests, compacts the store, and returns how many runs went.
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
            removed += self.repository.purge(&page, &|instance| self.remains_of(instance))?.len();
        }
        (seen, before) = (HashMap::new(), u64::MAX);
        while let mut page = self.repository.requests(before, PAGE)?
            && let Some(oldest) = page.last()
        {
            before = oldest.number;
            page.retain(|request| {
                let newer = seen.entry(request.job.clone()).or_default();
                *newer += usize::from(!request.state.is_open());
                *newer > keep.count && request.ended.is_some_and(|ended| ended <= cutoff)
            });
            self.repository.purge_requests(&page)?;
        }
        self.repository.compact()?;
        Ok(removed)
    }
}

/// The file in a position such as `in.csv, line 7`.
fn file_of(position: &str) -> &str {
    position.rsplit_once(", ").map_or(position, |(file, _)| file)
}
