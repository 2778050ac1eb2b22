use std::collections::BTreeMap;
use std::mem;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use batch_store::{
    Counts, Edit, Extent, Hazard, Progress, Reject, Repository, Slot, Step, StepFile, Time,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::evidence::answers::Answers;
use super::evidence::files::WRITTEN_ASIDE;
use super::evidence::seen::Seen;
use super::{ExecutionState, Frame, Listeners, Refusal, Settings, discard_outputs};
use crate::graph::{StepInfo, StepOptions};
use crate::value::fingerprint;
use crate::work::{Ambient, Clock, Entered};

const PIPELINE: &str = "pipeline";

/// A step while it runs: its record, and the one way to change that.
pub(crate) struct StepRun {
    pub run: Arc<ExecutionState>,
    pub info: &'static StepInfo,
    /// The name of the innermost job around it.
    pub(super) job: &'static str,
    pub path: String,
    /// The innermost call of a job that has an identity.
    pub(super) call: Option<Arc<Step>>,
    pub key: u128,
    /// What a plain call's items have in its place, if a step around it gives them one.
    borrowed_key: OnceLock<u128>,
    pub listeners: Listeners,
    /// The files that have been recorded, in this execution or an earlier one.
    pub(super) files: Mutex<BTreeMap<Slot, StepFile>>,
    clock: Clock,
    pub(super) began: Instant,
    record: Mutex<Step>,
    /// Counted since the last save. A repeat would count them again, so they are not recorded yet.
    counters: Mutex<BTreeMap<String, u64>>,
    progress_unsaved: AtomicBool,
    /// What this attempt has begun, of the things that a step has only one of.
    begun: Mutex<Vec<&'static str>>,
    pub(super) seen: Mutex<Seen>,
    pub(super) answers: Mutex<Answers>,
    can_rewind: AtomicBool,
    /// Whether no other build could finish its pipeline.
    bound_to_build: AtomicBool,
}

/// What a step has come to since its last save, apart from its record.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Additions {
    pub files: Vec<(Slot, StepFile)>,
    /// The newest of the rejects that the record counts, in a database's checkpoint of format 1.
    #[serde(default, skip_serializing)]
    pub rejects: Vec<Reject>,
    /// How much of each input file is behind the checkpoint, where that has changed.
    #[serde(skip)]
    pub extents: BTreeMap<u32, Extent>,
}

impl StepRun {
    pub(super) fn new(
        frame: &Frame,
        info: &'static StepInfo,
        mut record: Step,
        listeners: Listeners,
    ) -> Self {
        Self {
            run: frame.run.clone(),
            info,
            job: frame.job,
            call: frame.call.clone(),
            path: record.path.clone(),
            key: record.key,
            borrowed_key: OnceLock::new(),
            files: Mutex::new(mem::take(&mut record.files)),
            listeners,
            clock: Ambient::current().clock.clone(),
            began: Instant::now(),
            record: Mutex::new(record),
            counters: Mutex::default(),
            progress_unsaved: AtomicBool::new(false),
            begun: Mutex::default(),
            seen: Mutex::default(),
            answers: Mutex::default(),
            can_rewind: AtomicBool::new(true),
            bound_to_build: AtomicBool::new(false),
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
            step.is_first(PIPELINE),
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
        Frame::forbid_in_body("a reader or pipeline is used")?;
        let (mut frame, ambient) = Frame::for_call();
        ensure!(
            !frame.is_recorded_body(),
            "a pipeline runs outside any step; move it into a `#[chunk]` function"
        );
        let record = Step { path: PLAIN.name.into(), key: fastrand::u128(..), ..Step::default() };
        let step = Arc::new(Self::new(&frame, &PLAIN, record, Listeners::default()));
        frame.step = Some(step.clone());
        Ok((step, frame.enter(ambient)))
    }

    pub fn settings(&self) -> &Settings {
        &self.run.shared.settings
    }

    pub fn is_recorded(&self) -> bool {
        self.run.journal.is_some()
    }

    /// The instance as it was when this execution began, unless nothing is recorded.
    pub fn instance(&self) -> Option<&batch_store::Instance> {
        self.run.journal.as_ref().map(|journal| &journal.instance)
    }

    /// The store, unless nothing is recorded.
    pub fn store(&self) -> Option<&Repository> {
        self.run.journal.as_ref().map(|journal| &journal.repository)
    }

    /// The store, if it is one whose owners may lose their locks and live on.
    pub fn shared_store(&self) -> Option<&Repository> {
        self.store().filter(|store| store.is_shared())
    }

    /// The step that answers for this one's files: itself, unless it is a plain call inside another.
    pub fn outermost(&self) -> &Self {
        self.run.host.as_deref().unwrap_or(self)
    }

    /// Whether this is a plain call from inside a step that is recorded.
    pub fn has_recorded_host(&self) -> bool {
        self.run.host.as_ref().is_some_and(|host| host.is_recorded())
    }

    /// What the ids of its pipeline's items are made from.
    pub fn key_of_items(&self) -> u128 {
        self.borrowed_key.get().copied().unwrap_or(self.key)
    }

    /// Gives the items of a pipeline that is not recorded the same ids in each attempt at the step around
    /// it. An attempt may leave out pipelines that are done, so they are told apart by their `source`
    /// and by what the step has saved, and only then by their order.
    pub fn borrow_key(&self, source: Option<u64>) -> Result<()> {
        // What a stage does for one item is repeated from any checkpoint, in no fixed order.
        let host = self.run.host.as_ref();
        let Some(host) = host.filter(|host| host.is_recorded() && !host.has_begun_pipeline())
        else {
            return Ok(());
        };
        let source = source.context(
            "a restart would send these items under new ids; use a `Reader` of your own with `call` or \
             a `Writer` only in a `#[chunk]` function that the job itself calls",
        )?;
        let kind = host.edit(|record| fingerprint(&(source, &record.saved)));
        let number = *host.seen.lock().senders.entry(kind).and_modify(|n| *n += 1).or_default();
        let parts = [host.key, kind.into(), number].map(u128::to_le_bytes);
        self.borrowed_key.get_or_init(|| xxh3_128(parts.as_flattened()));
        Ok(())
    }

    /// The number of this attempt at the step, from 1.
    pub fn attempt(&self) -> usize {
        self.record.lock().executions.len()
    }

    /// Whether this is the first thing of its `kind` in this attempt.
    pub fn is_first(&self, kind: &'static str) -> bool {
        let mut begun = self.begun.lock();
        let first = !begun.contains(&kind);
        begun.extend(first.then_some(kind));
        first
    }

    pub(super) fn has_begun_pipeline(&self) -> bool {
        self.begun.lock().contains(&PIPELINE)
    }

    /// Notes that this process could not read the step's input a second time.
    pub fn forbid_rewind(&self) {
        self.can_rewind.store(false, Relaxed);
    }

    pub fn can_rewind(&self) -> bool {
        self.can_rewind.load(Relaxed)
    }

    /// Refuses for `cause`, unless `--force` was given with this hazard in view: not just to get past
    /// something else, before the run had come here.
    pub fn object(&self, hazard: Hazard, cause: String) -> Result<(), Refusal> {
        let step = self.outermost();
        let previous = step.instance().and_then(|instance| instance.executions.iter().nth_back(1));
        let is_in_view =
            step.attempt() > 1 || previous.is_none_or(|last| last.refused_for == Some(hazard));
        if !(step.settings().force && is_in_view) {
            return Err(Refusal {
                redoable: false,
                hazard: Some(hazard),
                ..Refusal::forceable(cause)
            });
        }
        tracing::warn!(
            "going on by force, although {}",
            cause.split(';').next().unwrap_or_default()
        );
        Ok(())
    }

    pub fn version(&self) -> Option<&str> {
        self.info
            .options
            .chunk
            .and_then(|chunk| chunk.version)
            .or(self.settings().version.as_deref())
    }

    /// What this build has in common with those that may finish its pipeline.
    pub fn build(&self) -> u64 {
        self.version().map_or(self.settings().executable, fingerprint)
    }

    /// Notes that its pipeline cannot start over, so that only a version lets another build finish it.
    pub fn bind_to_build(&self) {
        self.bound_to_build.store(self.version().is_none(), Relaxed);
    }

    pub(super) fn is_bound_to_build(&self) -> bool {
        self.bound_to_build.load(Relaxed)
    }

    /// Forgets all that its pipeline has done, but for its lists of files.
    pub fn start_over(&self) -> Result<()> {
        let (mut record, mut files) = (self.record.lock(), self.files.lock());
        let is_kept = |slot: &Slot, file: &StepFile| {
            slot.0 == WRITTEN_ASIDE || matches!(file, StepFile::Listing(_))
        };
        let discarded = files.extract_if(.., |slot, file| !is_kept(slot, file)).collect();
        (record.checkpoint, record.counts, record.progress, record.wrappings) = Default::default();
        let kept = files.iter().map(|(slot, file)| Edit::File(&self.path, *slot, file));
        self.run.stage([Edit::Forget(&self.path), Edit::Step(&record)].into_iter().chain(kept));
        drop((record, files));
        self.run.commit()?;
        discard_outputs(&[Step { files: discarded, ..Step::default() }], &*self.settings().disk);
        Ok(())
    }

    /// Has the next commit remove some of its files, if it has any of them.
    pub fn remove_files(&self, slots: RangeInclusive<Slot>) {
        if self.files.lock().extract_if(slots.clone(), |_, _| true).count() > 0 {
            self.run.stage([Edit::RemoveFiles(&self.path, &slots)]);
        }
    }

    /// Whether all files that its pipeline has read or listed are still there.
    pub fn has_all_inputs(&self) -> bool {
        let exists = |path: &Path| matches!(self.settings().disk.stamp(path), Ok(Some(_)));
        self.files.lock().values().all(|file| match file {
            StepFile::Listing(listing) => listing.files.iter().all(|file| exists(&file.0)),
            StepFile::Read(read) => exists(read.name()),
            _ => true,
        })
    }

    /// The files that its pipeline has read to the end.
    pub fn files_read(&self) -> Vec<PathBuf> {
        let read = |file: &StepFile| {
            if let StepFile::Read(read) = file { Some(read.path.clone()) } else { None }
        };
        self.files.lock().values().filter_map(read).collect()
    }

    /// The recorded files of one part of the pipeline.
    pub fn files_of(&self, part: u32) -> Vec<StepFile> {
        self.files
            .lock()
            .range((part, 0)..=(part, u32::MAX))
            .map(|(_, file)| file.clone())
            .collect()
    }

    pub fn count_files(&self, part: u32) -> u32 {
        let files = self.files.lock();
        files.range((part, 0)..=(part, u32::MAX)).next_back().map_or(0, |((_, last), _)| last + 1)
    }

    /// Looks at the record, or changes it for a later write to carry.
    pub fn edit<T>(&self, edit: impl FnOnce(&mut Step) -> T) -> T {
        edit(&mut self.record.lock())
    }

    /// Changes the record durably.
    pub fn save(&self, edit: impl FnOnce(&mut Step)) -> Result<()> {
        self.save_with(&Additions::default(), edit)
    }

    /// Changes the record durably, and adds to its files.
    pub fn save_with(&self, additions: &Additions, edit: impl FnOnce(&mut Step)) -> Result<()> {
        let sealed: Vec<_> = (additions.files.iter())
            .filter_map(|(_, file)| match file {
                StepFile::Written(file) if file.sealed.is_some() => Some(file),
                _ => None,
            })
            .collect();
        match (&sealed[..], self.is_recorded()) {
            ([], _) => {}
            (_, true) => self.publish(sealed),
            (_, false) => self.publish_aside(&sealed)?,
        }
        self.stage_with(additions, edit);
        self.run.commit()
    }

    pub(super) fn stage<T>(&self, edit: impl FnOnce(&mut Step) -> T) -> T {
        self.stage_with(&Additions::default(), edit)
    }

    pub fn stage_with<T>(
        &self,
        Additions { files, rejects, .. }: &Additions,
        edit: impl FnOnce(&mut Step) -> T,
    ) -> T {
        let mut record = self.record.lock();
        if let Some(execution) = record.executions.last_mut() {
            execution.updated = self.clock.now().into();
        }
        let result = edit(&mut record);
        self.files.lock().extend(files.iter().cloned());
        let Some(journal) = &self.run.journal else { return result };
        files.iter().for_each(|(slot, file)| journal.files.note(&record, *slot, file));
        files.iter().for_each(|(_, file)| self.settings().role.note(file));
        if !rejects.is_empty() {
            self.stage_rejects(record.counts.skipped - rejects.len() as u64, rejects);
        }
        let files = files.iter().map(|(slot, file)| Edit::File(&self.path, *slot, file));
        self.run.stage(files.chain([Edit::Step(&record)]));
        result
    }

    /// Has the next commit replace its rejects from the number `first` on.
    pub fn stage_rejects(&self, first: u64, rejects: &[Reject]) {
        self.run.stage([Edit::Rejects(&self.path, first, rejects)]);
    }

    /// Whether the store has its reject with this number.
    pub fn has_reject(&self, number: u64) -> Result<bool> {
        let Some(journal) = &self.run.journal else { return Ok(false) };
        let id = journal.owner.id();
        let found = journal.repository.rejects(id, &self.path, number..number + 1).next();
        Ok(found.transpose()?.is_some())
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

    pub(super) fn begin_attempt(&self) {
        self.begun.lock().clear();
        *self.seen.lock() = Seen::default();
        *self.answers.lock() = Answers::default();
        self.counters.lock().clear();
    }

    pub fn set_progress(&self, progress: Progress) {
        self.record.lock().progress = Some(progress);
        self.progress_unsaved.store(true, Relaxed);
    }

    /// Says what its progress is about from now on.
    pub fn set_phase(&self, phase: String) {
        let record = &mut *self.record.lock();
        if record.phase.replace(phase) != record.phase {
            record.progress = None;
        }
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
