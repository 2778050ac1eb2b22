use std::collections::BTreeMap;
use std::mem;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, ensure};
use batch_store::{Counts, Edit, Progress, Reject, Slot, Step, StepFile, Time};
use parking_lot::Mutex;

use super::{Frame, Listeners, Run, Settings};
use crate::graph::{StepInfo, StepOptions};
use crate::work::{Ambient, Clock, Entered};

/// A step while it runs: its record, and the one way to change that.
pub(crate) struct StepRun {
    pub run: Arc<Run>,
    pub info: &'static StepInfo,
    pub path: String,
    pub key: u128,
    pub listeners: Listeners,
    /// The files that earlier executions recorded.
    pub files: BTreeMap<Slot, StepFile>,
    clock: Clock,
    record: Mutex<Step>,
    /// Counted since the last save. A repeat would count them again, so they are not recorded yet.
    counters: Mutex<BTreeMap<String, u64>>,
    progress_unsaved: AtomicBool,
    has_pipeline: AtomicBool,
}

/// What a step has come to since its last save, apart from its record.
#[derive(Default)]
pub(crate) struct Additions {
    pub files: Vec<(Slot, StepFile)>,
    /// The newest of the rejects that the record counts.
    pub rejects: Vec<Reject>,
}

impl StepRun {
    pub(super) fn new(
        run: Arc<Run>,
        info: &'static StepInfo,
        mut record: Step,
        listeners: Listeners,
    ) -> Self {
        Self {
            run,
            info,
            path: record.path.clone(),
            key: record.key,
            files: mem::take(&mut record.files),
            listeners,
            clock: Ambient::current().clock.clone(),
            record: Mutex::new(record),
            counters: Mutex::default(),
            progress_unsaved: AtomicBool::new(false),
            has_pipeline: AtomicBool::new(false),
        }
    }

    /// The step that a pipeline runs for: the current `#[chunk]`, or else a stand-in.
    pub fn for_pipeline() -> Result<(Arc<Self>, Option<Entered>)> {
        let current = Ambient::current();
        let Some(step) = Frame::of(&current)
            .and_then(|frame| frame.step.as_ref())
            .filter(|step| step.info.options.chunk.is_some())
        else {
            return Self::stand_in().map(|(step, entered)| (step, Some(entered)));
        };
        ensure!(
            !step.has_pipeline.swap(true, Relaxed),
            "the step {} runs a second pipeline; give each pipeline a `#[chunk]` function of its own",
            step.path
        );
        Ok((step.clone(), None))
    }

    /// A step with default options that nothing records.
    pub fn stand_in() -> Result<(Arc<Self>, Entered)> {
        static PLAIN: StepInfo = StepInfo {
            name: "pipeline",
            doc: "",
            options: StepOptions {
                always_run: false,
                start_limit: None,
                timeout: None,
                retry: None,
                chunk: None,
                value_from_json: |_| Ok(batch_store::Value::default()),
            },
        };
        let (mut frame, ambient) = Frame::for_call();
        ensure!(
            !frame.is_recorded_body(),
            "a pipeline runs in the job's body; move it into a `#[chunk]` function"
        );
        let record = Step { path: PLAIN.name.into(), key: fastrand::u128(..), ..Step::default() };
        let step = Arc::new(Self::new(frame.run.clone(), &PLAIN, record, Listeners::default()));
        frame.step = Some(step.clone());
        Ok((step, frame.enter(ambient)))
    }

    pub fn settings(&self) -> &Settings {
        &self.run.shared.settings
    }

    pub fn is_recorded(&self) -> bool {
        self.run.journal.is_some()
    }

    /// Looks at the record, or changes it for a later write to carry.
    pub fn edit<T>(&self, edit: impl FnOnce(&mut Step) -> T) -> T {
        edit(&mut self.record.lock())
    }

    /// Changes the record durably.
    pub fn save(&self, edit: impl FnOnce(&mut Step)) -> Result<()> {
        self.save_with(&Additions::default(), edit)
    }

    /// Changes the record durably, and adds to its files and rejects.
    pub fn save_with(&self, additions: &Additions, edit: impl FnOnce(&mut Step)) -> Result<()> {
        self.stage_with(additions, edit);
        self.run.commit()
    }

    pub(super) fn stage<T>(&self, edit: impl FnOnce(&mut Step) -> T) -> T {
        self.stage_with(&Additions::default(), edit)
    }

    fn stage_with<T>(
        &self,
        Additions { files, rejects }: &Additions,
        edit: impl FnOnce(&mut Step) -> T,
    ) -> T {
        let mut record = self.record.lock();
        if let Some(execution) = record.executions.last_mut() {
            execution.updated = self.clock.now().into();
        }
        let result = edit(&mut record);
        if let Some(journal) = &self.run.journal {
            files.iter().for_each(|(_, file)| journal.inputs.note(&self.path, file));
        }
        let numbers = record.counts.skipped - rejects.len() as u64..;
        let rejects =
            numbers.zip(rejects).map(|(number, reject)| Edit::Reject(&self.path, number, reject));
        let files = files.iter().map(|(slot, file)| Edit::File(&self.path, *slot, file));
        self.run.stage(rejects.chain(files).chain([Edit::Step(&record)]));
        result
    }

    /// Halts the run if an earlier step read or wrote `path` and it has changed since.
    pub fn verify_input(&self, path: &Path) -> Result<()> {
        let Some(journal) = self.run.journal.as_ref().filter(|_| !self.settings().force) else {
            return Ok(());
        };
        journal
            .inputs
            .verify(&*self.settings().disk, path, &self.path, |time| self.was_paused_at(time))
            .map_err(|(refusal, step)| self.run.refuse(&refusal, &step))
    }

    /// Whether the instance was waiting to be resumed at `time`.
    pub fn was_paused_at(&self, time: Time) -> bool {
        self.run
            .journal
            .iter()
            .flat_map(|journal| &journal.pauses)
            .any(|pause| pause.contains(&time))
    }

    pub(super) fn count(&self, name: &str, amount: u64) {
        super::context::add(&mut self.counters.lock(), name, amount);
    }

    pub(super) fn keep_counters(&self, record: &mut Step) {
        record.counts += &counts_of(mem::take(&mut self.counters.lock()));
    }

    pub(super) fn drop_counters(&self) {
        self.counters.lock().clear();
    }

    pub(super) fn set_progress(&self, progress: Progress) {
        self.record.lock().progress = Some(progress);
        self.progress_unsaved.store(true, Relaxed);
    }

    pub(super) fn stage_progress(&self) {
        if self.progress_unsaved.swap(false, Relaxed) {
            self.stage(|_| {});
        }
    }

    pub(super) fn live_record(&self) -> Step {
        let mut record = self.record.lock().clone();
        record.counts += &counts_of(self.counters.lock().clone());
        record
    }
}

fn counts_of(counters: BTreeMap<String, u64>) -> Counts {
    let mut counts = Counts::default();
    counts.counters = counters;
    counts
}
