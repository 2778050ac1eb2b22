use std::num::NonZero;
use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, LazyLock, OnceLock};
use std::thread;
use std::time::Duration;

use anyhow::{Error, Result};
use batch_store::{Edit, Hazard, Step, Tuning, Value};
use parking_lot::Mutex;

use super::journal::Journal;
use super::remote::Role;
use super::{Halt, Listeners, Refusal, Registry, StepRun};
use crate::disk::{Disk, RealDisk};
use crate::work::{Signal, Slots};

/// Stands in for the steps that a name matches.
pub(crate) type Stub = (String, Arc<dyn Fn() -> Result<Value> + Send + Sync>);

/// How to run, as the operator or a test asks.
#[derive(Clone)]
pub(crate) struct Settings {
    pub tuning: Tuning,
    pub until: Option<String>,
    pub force: bool,
    /// A digest of the program's file.
    pub executable: u64,
    /// What the program declares, to vouch that its builds treat items alike.
    pub version: Option<String>,
    pub role: Role,
    /// Whether it is a harness or a plain call.
    pub is_test: bool,
    pub registry: Option<Arc<dyn Registry>>,
    /// The start of the commands that messages suggest, such as `demo --store runs.redb`.
    pub program: String,
    pub disk: Arc<dyn Disk>,
    pub spill_folder: PathBuf,
    /// Between the checkpoints of a writer that can rewind; zero for one after every chunk.
    pub checkpoint_interval: Duration,
    pub listeners: Listeners,
    pub stubs: Vec<Stub>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            tuning: Tuning::default(),
            until: None,
            force: false,
            executable: 0,
            version: None,
            role: Role::Alone,
            is_test: true,
            registry: None,
            program: String::new(),
            disk: Arc::new(super::WithUrls(Arc::new(RealDisk))),
            spill_folder: std::env::temp_dir(),
            checkpoint_interval: Duration::from_millis(100),
            listeners: Listeners::default(),
            stubs: Vec::new(),
        }
    }
}

impl Settings {
    pub fn threads(&self) -> usize {
        static CORES: LazyLock<usize> =
            LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get));
        self.tuning.threads.unwrap_or_else(|| *CORES)
    }

    /// What the run's sorts, joins and aggregates may hold together.
    pub fn memory(&self) -> usize {
        self.tuning.memory.unwrap_or(256_000_000).try_into().unwrap_or(usize::MAX)
    }

    /// A command to suggest, in backticks.
    pub fn command(&self, arguments: impl std::fmt::Display) -> String {
        format!("`{}`", format!("{} {arguments}", self.program).trim_start())
    }
}

/// What all threads of a run share with the plain calls inside it.
#[derive(Default)]
pub(crate) struct Shared {
    pub settings: Settings,
    pub branch_threads: Slots,
    pub worker_threads: Slots,
    pub memory: Memory,
    /// Whether it is a plain call on a thread that a step has spawned.
    pub is_stray: bool,
}

/// How [`Settings::memory`] is being used.
#[derive(Default)]
pub(crate) struct Memory {
    /// The bytes of sorted items that have no need of the disk.
    pub kept: AtomicUsize,
    /// How many pipelines share the rest.
    pub sharers: AtomicUsize,
}

/// One execution of a job or, without a journal, one plain call.
#[derive(Default)]
pub(crate) struct ExecutionState {
    pub shared: Arc<Shared>,
    pub(super) journal: Option<Journal>,
    /// The step that this plain call is made from.
    pub(super) host: Option<Arc<StepRun>>,
    pub(super) signal: Signal,
    pub(super) stop_request: OnceLock<Halt>,
    pub(super) halt: OnceLock<Halt>,
    pub(super) refused_for: OnceLock<Hazard>,
    pub(super) active: Mutex<Vec<Arc<StepRun>>>,
}

impl ExecutionState {
    /// Asks the run to stop. If `held`, only `resume` starts it again.
    pub fn request_stop(&self, reason: &str, held: bool) {
        self.stop_request.get_or_init(|| Halt::Stopped { reason: reason.into(), held });
        self.signal.raise();
    }

    /// As [`request_stop`](Self::request_stop), but first waits up to `grace` for the pipelines that
    /// no other build could finish.
    pub fn stop_within(&self, reason: &str, grace: Duration) {
        self.stop_request.get_or_init(|| Halt::Stopped { reason: reason.into(), held: false });
        let began = std::time::Instant::now();
        while began.elapsed() < grace
            && self.active.lock().iter().any(|step| step.is_bound_to_build())
        {
            thread::sleep(Duration::from_millis(10));
        }
        self.signal.raise();
    }

    /// The steps that are running now.
    pub fn active_steps(&self) -> Vec<Step> {
        let remote = self.journal.iter().flat_map(|journal| {
            journal.remote.lock().values().flatten().cloned().collect::<Vec<_>>()
        });
        self.active.lock().iter().map(|step| step.live_record()).chain(remote).collect()
    }

    /// Lets no further step start, on any thread.
    pub(super) fn halt(&self, halt: Halt) -> Error {
        self.halt.get_or_init(|| halt).to_error()
    }

    pub(super) fn refuse(&self, refusal: &Refusal, step: &str) -> Error {
        let id = self.journal.as_ref().map_or(0, |journal| journal.owner.id());
        // They only improve the advice.
        let steps =
            self.journal.iter().filter_map(|journal| journal.repository.steps_with_files(id).ok());
        let steps: Vec<_> = steps.flatten().collect();
        if let Some(hazard) = refusal.hazard {
            let _ = self.refused_for.set(hazard);
        }
        self.halt(Halt::Refused(self.shared.settings.explain(refusal, id, step, &steps)))
    }

    pub fn stage<'a>(&self, edits: impl IntoIterator<Item = Edit<'a>>) {
        if let Some(journal) = &self.journal {
            journal.owner.stage(edits);
        }
    }

    /// A run that cannot record anything must not do anything, so a failure halts it.
    pub fn commit(&self) -> Result<()> {
        let Some(Err(error)) = self.journal.as_ref().map(|journal| journal.owner.commit()) else {
            return Ok(());
        };
        self.halt(Halt::Store(error.clone()));
        self.signal.raise();
        Err(error.into())
    }
}
