//! What the API and the console both ask of the operator.

use batch_store::{Flags, Status, Tuning};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Answer;
use crate::daemon::Daemon;
use crate::daemon::ticks::{Standing, standing};
use crate::job::{JobDefinition, Params};
use crate::operator::{Amendment, JobReport, Redo, RequestReport, RunOptions, RunQuery, RunReport};

const PAGE: usize = 50;
const LARGEST_PAGE: usize = 1000;

/// A job, and how it is doing.
#[derive(Serialize)]
pub struct Overview {
    #[serde(flatten)]
    pub job: JobReport,
    pub last_run: Option<RunReport>,
    pub ticks: Option<Standing>,
}

pub fn overview(daemon: &Daemon, job: &JobDefinition) -> Answer<Overview> {
    let newest = RunQuery::newest(1).of_job(job.graph.name).without_steps();
    Ok(Overview {
        job: job.report(),
        last_run: daemon.operator.runs(&newest)?.pop(),
        ticks: standing(&daemon.operator, job)?,
    })
}

pub fn overviews(daemon: &Daemon) -> Answer<Vec<Overview>> {
    daemon.operator.jobs().iter().map(|job| overview(daemon, job)).collect()
}

/// The query string of a list.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Listing {
    pub job: String,
    #[serde(deserialize_with = "blank_as_none")]
    pub status: Option<Status>,
    pub step: String,
    pub file: String,
    /// The `next` of the page before.
    pub cursor: Option<u64>,
    pub limit: Option<usize>,
}

/// A form sends a field that was left empty too.
fn blank_as_none<'de, D: serde::Deserializer<'de>>(text: D) -> Result<Option<Status>, D::Error> {
    let text = String::deserialize(text)?;
    Deserialize::deserialize(crate::rows::Field::plain(&text)).map_err(serde::de::Error::custom)
}

pub fn given(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}

#[derive(Serialize)]
pub struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<u64>,
}

impl Listing {
    /// `fetch` gets one more than a page, and `cursor` makes the next cursor of the page's last item.
    fn page<T>(
        &self,
        fetch: impl FnOnce(usize) -> Answer<Vec<T>>,
        cursor: impl Fn(&T, usize) -> u64,
    ) -> Answer<Page<T>> {
        let limit = self.limit.unwrap_or(PAGE).clamp(1, LARGEST_PAGE);
        let mut items = fetch(limit + 1)?;
        let next = (items.len() > limit).then(|| cursor(&items[limit - 1], limit));
        items.truncate(limit);
        Ok(Page { items, next })
    }

    pub fn runs(&self, daemon: &Daemon) -> Answer<Page<RunReport>> {
        let fetch = |limit| {
            let query =
                RunQuery::newest(limit).before(self.cursor.unwrap_or(u64::MAX)).without_steps();
            let query = given(&self.job).into_iter().fold(query, RunQuery::of_job);
            Ok(daemon.operator.runs(&self.status.into_iter().fold(query, RunQuery::with_status))?)
        };
        self.page(fetch, |run, _| run.id)
    }

    pub fn requests(&self, daemon: &Daemon) -> Answer<Page<RequestReport>> {
        let fetch = |limit| Ok(daemon.operator.requests(self.cursor.unwrap_or(u64::MAX), limit)?);
        self.page(fetch, |request, _| request.number)
    }

    pub fn rejects(&self, daemon: &Daemon, id: u64) -> Answer<Page<crate::operator::RejectReport>> {
        let from = self.cursor.unwrap_or(0);
        let fetch = |limit| {
            let rejects = daemon.operator.rejects_from(id, given(&self.step), from)?.take(limit);
            Ok(rejects.map(|reject| reject.map(Into::into)).collect::<Result<_, _>>()?)
        };
        self.page(fetch, |_, len| from + len as u64)
    }

    /// The rejects as a file like the input, for a browser to save and never to show.
    pub fn export(
        &self,
        daemon: &Daemon,
        id: u64,
    ) -> Answer<impl axum::response::IntoResponse + use<>> {
        let mut bytes = Vec::new();
        daemon.operator.export_rejects(id, given(&self.step), given(&self.file), &mut bytes)?;
        Ok(([("content-disposition", format!("attachment; filename=\"rejects-{id}.txt\""))], bytes))
    }
}

/// The flags of `run` and `resume`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    again: bool,
    ok_if_completed: bool,
    force: bool,
    until: Option<String>,
    chunk_size: Option<std::num::NonZeroUsize>,
    threads: Option<std::num::NonZeroU8>,
    skip_limit: Option<u64>,
    #[serde(deserialize_with = "size")]
    memory: Option<u64>,
}

fn size<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    let text = Option::<String>::deserialize(from)?;
    text.as_deref().map(crate::text::parse_size).transpose().map_err(serde::de::Error::custom)
}

impl From<Options> for RunOptions {
    fn from(
        Options { again, ok_if_completed, force, until, chunk_size, threads, skip_limit, memory }: Options,
    ) -> Self {
        let (chunk_size, threads) =
            (chunk_size.map(Into::into), threads.map(|threads| threads.get().into()));
        let tuning = Tuning { chunk_size, threads, skip_limit, memory };
        Self {
            flags: Flags { again, ok_if_completed, force, until, tuning, launcher: None },
            ..Self::default()
        }
    }
}

pub fn submit(
    daemon: &Daemon,
    job: &str,
    params: &Params,
    options: Options,
) -> Answer<RequestReport> {
    Ok(daemon.operator.submit(job, params, &options.into()).inspect(|_| daemon.wake())?)
}

pub fn resume(daemon: &Daemon, id: u64, options: Options) -> Answer<RequestReport> {
    Ok(daemon.operator.submit_resume(id, &options.into()).inspect(|_| daemon.wake())?)
}

/// A `redo` or `skip`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Amend {
    pub step: String,
    #[serde(default)]
    pub only: bool,
    #[serde(default)]
    pub force: bool,
    pub value: Option<Box<RawValue>>,
    #[serde(default)]
    pub dry_run: bool,
}

impl Amend {
    pub fn redo(&self, daemon: &Daemon, id: u64) -> Answer<String> {
        let extent = if self.only { Redo::Only } else { Redo::Onwards };
        self.apply(daemon.operator.redo(id, &self.step, extent)?)
    }

    pub fn skip(&self, daemon: &Daemon, id: u64) -> Answer<String> {
        self.apply(daemon.operator.skip(
            id,
            &self.step,
            self.value.as_deref().map(RawValue::get),
        )?)
    }

    /// Returns what it changes.
    fn apply(&self, amendment: Amendment) -> Answer<String> {
        let change = amendment.to_string();
        if !self.dry_run {
            if self.force { amendment.force() } else { amendment }.apply()?;
        }
        Ok(change)
    }
}
