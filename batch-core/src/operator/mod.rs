//! Starting, steering and looking at recorded runs from an application.
//!
//! The command line is a thin layer over [`Operator`]. Any number of operators, in any number of
//! processes, may share a store.
//!
//! ```
//! use batch_core::{Operator, Params, Status, jobs, prelude::*};
//!
//! #[step]
//! fn greet(name: &str) -> Result<String> { Ok(format!("hello, {name}")) }
//!
//! #[job]
//! fn welcome(name: String) -> Result<String> { greet(&name) }
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("runs.redb");
//! let operator = Operator::open(path, jobs![welcome])?;
//! let handle = operator.start("welcome", &Params::new().with("name", "world"), &Default::default())?;
//! // A web handler would answer with `handle.id()` here.
//! let run = handle.wait()?;
//! assert_eq!((run.status, run.value), (Status::Completed, Some("hello, world".into())));
//! # Result::<()>::Ok(())
//! ```

mod amend;
mod cluster;
mod defaults;
mod error;
mod handle;
mod history;
mod jobs;
mod launch;
mod overtaken;
mod report;
mod requests;
mod sources;
mod standing;
pub(crate) mod words;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

pub use batch_store::RequestState;
use batch_store::{Access, Instance, Owner, RedbStore, Repository, Status, Store};

pub use self::amend::{Amendment, Redo};
pub use self::cluster::Launcher;
pub use self::error::OperatorError;
pub use self::handle::RunHandle;
pub use self::history::{Retention, RunQuery};
pub use self::jobs::{JobReport, ParameterReport};
pub use self::launch::RunOptions;
#[cfg(feature = "serve")]
pub(crate) use self::report::timestamp;
pub use self::report::{ExecutionReport, InterventionReport, RejectReport, RunReport, StepReport};
pub use self::requests::RequestReport;
pub(crate) use self::requests::STOP;
use crate::engine::Settings;
use crate::job::JobDefinition;
pub use crate::job::{Missed, Schedule};
use crate::secret::{Secret, quoted};
use crate::work::Clock;

type Result<T> = std::result::Result<T, OperatorError>;

/// The verbs and queries on the runs of some jobs in one store. Clones share the store.
#[derive(Clone)]
pub struct Operator {
    jobs: Arc<[JobDefinition]>,
    pub(crate) repository: Repository,
    pub(crate) settings: Settings,
    pub(crate) clock: Clock,
    /// For workers.
    store_url: Option<Secret>,
}

impl Operator {
    /// Uses the store in the file at `path`, creating it if need be.
    pub fn open(path: impl AsRef<Path>, jobs: &[JobDefinition]) -> Result<Self> {
        Self::with_store(Arc::new(RedbStore::open(path.as_ref(), Access::Write)?), jobs)
    }

    /// Uses the store in the PostgreSQL database at `url`, creating its tables if need be.
    #[cfg(feature = "postgres")]
    pub fn connect(url: &Secret, jobs: &[JobDefinition]) -> Result<Self> {
        let store = batch_store::postgres::PostgresStore::connect(url.expose())?;
        store.passwords().for_each(|password| drop(Secret::new(password)));
        Ok(Self { store_url: Some(url.clone()), ..Self::with_store(Arc::new(store), jobs)? })
    }

    /// Uses any [store](crate::store).
    pub fn with_store(store: Arc<dyn Store>, jobs: &[JobDefinition]) -> Result<Self> {
        // The system's own temporary folder may be memory, and may not outlast a reboot.
        let spill_folder = store.folder().unwrap_or("/var/tmp".as_ref()).into();
        Ok(Self {
            jobs: jobs.into(),
            repository: Repository::open(store)?,
            settings: Settings {
                executable: crate::executable::digest(),
                is_test: false,
                spill_folder,
                ..Settings::default()
            },
            clock: Clock::default(),
            store_url: None,
        })
    }

    /// Vouches that all builds with this version treat items alike, so that one may finish a pipeline
    /// that another began. A `#[chunk]`'s own `version` takes precedence.
    #[must_use]
    pub fn version(mut self, version: impl Into<String>) -> Self {
        self.settings.version = Some(version.into());
        self
    }

    /// Puts what sorts, joins and aggregates spill in this folder, rather than beside the store's file
    /// or, if it has none, in `/var/tmp`.
    #[must_use]
    pub fn spill_folder(mut self, folder: impl AsRef<Path>) -> Self {
        self.settings.spill_folder = folder.as_ref().into();
        self
    }

    /// Where its store is.
    pub fn location(&self) -> String {
        self.repository.location()
    }

    /// The jobs that it can start.
    pub fn jobs(&self) -> &[JobDefinition] {
        &self.jobs
    }

    /// Asks a run, in whatever process, to stop at its next step or chunk. Then only
    /// [`resume`](Self::resume) starts it again.
    pub fn stop(&self, id: u64) -> Result<()> {
        match self.instance(id)?.status {
            status if status.is_running() || !self.repository.dispatches(id)?.is_empty() => {
                Ok(self.repository.request_stop(id)?)
            }
            status => Err(OperatorError::Refused {
                id,
                message: format!("run {id} is not running; it is {status}"),
            }),
        }
    }

    pub(crate) fn job(&self, name: &str) -> Result<&JobDefinition> {
        self.jobs.iter().find(|job| job.graph.name == name).ok_or_else(|| {
            let known: Vec<_> = self.jobs.iter().map(|job| job.graph.name).collect();
            OperatorError::UnknownJob(format!(
                "there is no job {}; there are {}",
                quoted(name),
                known.join(", ")
            ))
        })
    }

    pub(crate) fn instance(&self, id: u64) -> Result<Instance> {
        self.repository.instance(id)?.ok_or_else(|| {
            let (store, status) = (self.repository.location(), self.settings.command("status"));
            OperatorError::UnknownRun(format!(
                "the store {store} has no run {id}; {status} lists its runs"
            ))
        })
    }

    /// Becomes the owner of a run that is neither running nor abandoned.
    fn take(&self, id: u64) -> Result<(Owner, Instance)> {
        self.instance(id)?;
        match self.repository.take(id)? {
            Some((_, instance)) if instance.status == Status::Abandoned => {
                Err(self.cannot_resume(id, "was abandoned"))
            }
            Some(taken) => Ok(taken),
            None => {
                let (show, stop) = (
                    self.settings.command(format_args!("show {id}")),
                    self.settings.command(format_args!("stop {id}")),
                );
                Err(OperatorError::AlreadyRunning {
                    id,
                    message: format!(
                        "run {id} is running; {show} shows how far it is, and {stop} stops it"
                    ),
                })
            }
        }
    }

    fn cannot_resume(&self, id: u64, why: &str) -> OperatorError {
        OperatorError::Refused {
            id,
            message: format!("run {id} {why}; to start a new one, add `--again` to `run`"),
        }
    }
}

impl fmt::Debug for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Operator")
            .field("store", &self.repository.location())
            .field("jobs", &self.jobs)
            .finish()
    }
}
