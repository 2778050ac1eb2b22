//! Sorting more than fits in memory, in a way that a checkpoint can refer to.
//!
//! A [`Sorter`] cuts its records into sorted [`Run`]s, and a [`Merger`] reads those as one. A run
//! goes to disk only when memory is short or a checkpoint that names it is saved.

mod merge;
mod record;
mod run;
mod sorter;
mod space;

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use batch_store::{Extent, FileName, Slot, StepFile};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub(crate) use self::merge::Merger;
pub(crate) use self::record::{Record, Tag};
pub(crate) use self::run::{Run, Runs};
pub(crate) use self::sorter::Sorter;
use self::space::{EXTENSION, Space};
use crate::engine::{PLACES, StepRun};

/// How many checkpoint intervals' work may be lost, rather than spilled.
const INTERVALS_PER_ROUND: u32 = 30;

/// The part of a checkpoint that is about spills.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Spilled {
    /// By the number of their sorter, in input order.
    runs: BTreeMap<u32, Runs>,
    /// How much of the first source's files has been read, if the rows go to a database.
    #[serde(with = "shared")]
    pub extents: Arc<BTreeMap<u32, Extent>>,
}

impl Spilled {
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// What is left of it once the output is whole.
    pub fn sealed(&self) -> Self {
        Self { extents: self.extents.clone(), ..Self::default() }
    }

    pub fn runs(&self) -> impl Iterator<Item = &Arc<Run>> {
        self.runs.values().flat_map(|runs| &runs.0)
    }

    /// The first of its files that is not there.
    pub fn missing(&self, step: &StepRun) -> Option<&Path> {
        self.runs()
            .map(|run| run.path())
            .find(|path| matches!(step.settings().disk.stamp(path), Ok(None)))
    }
}

/// The spills of one pipeline, as they are now.
pub(crate) struct Spills {
    space: Arc<Space>,
    state: Mutex<Spilled>,
    /// The files that records come from. There may be too many for each checkpoint, so they are
    /// recorded one by one.
    files: Mutex<Arc<Vec<FileName>>>,
    /// Runs that have been cut, and that nobody has begun to sort.
    unsorted: Mutex<VecDeque<Arc<Run>>>,
    began: Instant,
}

impl Spills {
    pub fn new(step: &Arc<StepRun>) -> Self {
        let (state, files, unsorted) = Default::default();
        Self { space: Arc::new(Space::new(step)), state, files, unsorted, began: Instant::now() }
    }

    /// Takes up those of a checkpoint, and removes the files that came after it.
    pub fn recall(&self, spilled: &Spilled) {
        spilled.runs().for_each(|run| run.recall(&self.space));
        let known: HashSet<_> = spilled.runs().map(|run| run.path()).collect();
        let is_spill = |path: &Path| path.extension().is_some_and(|end| end == EXTENSION);
        self.space.step.sweep_scratch(|path| !is_spill(path) || known.contains(path));
        self.state.lock().clone_from(spilled);
        let name =
            |file| if let StepFile::Listed(path) = file { Some(FileName(path)) } else { None };
        *self.files.lock() =
            Arc::new(self.space.step.files_of(PLACES).into_iter().filter_map(name).collect());
    }

    pub fn files(&self) -> Arc<Vec<FileName>> {
        self.files.lock().clone()
    }

    /// The number of a file that records now come from, from 1. A new one is added to `unrecorded`.
    pub fn number_file(&self, file: &FileName, unrecorded: &mut Vec<(Slot, StepFile)>) -> usize {
        let files = &mut *self.files.lock();
        if files.last() != Some(file) {
            unrecorded.push(((PLACES, files.len() as u32), StepFile::Listed(file.0.clone())));
            Arc::make_mut(files).push(file.clone());
        }
        files.len()
    }

    pub fn edit<T>(&self, edit: impl FnOnce(&mut Spilled) -> T) -> T {
        edit(&mut self.state.lock())
    }

    /// Those that the sorter with this number had at its last checkpoint.
    pub fn runs_of(&self, sorter: u32) -> Runs {
        self.state.lock().runs.get(&sorter).cloned().unwrap_or_default()
    }

    /// Lets go of a sorter's runs, once they have been read.
    pub fn release(&self, sorter: u32) {
        self.state.lock().runs.remove(&sorter);
    }

    /// Sorts a run, if one is waiting. A worker does so between two blocks, where it holds nobody up.
    pub fn sort_one(&self) -> Result<()> {
        let run = self.unsorted.lock().pop_front();
        run.map_or(Ok(()), |run| run.make())
    }

    /// Counts periods of a few seconds from 0. Work is spilled once in each, but for the first.
    /// `None` if every chunk is to be.
    pub fn round(&self) -> Option<u128> {
        let round = self.space.step.settings().checkpoint_interval * INTERVALS_PER_ROUND;
        self.began.elapsed().as_nanos().checked_div(round.as_nanos())
    }

    /// What one of the pipeline's tables may hold.
    pub fn table_bytes(&self) -> usize {
        self.space.share() / 4
    }
}

/// serde's own form of an `Arc` is behind a feature, which would change users' types too.
mod shared {
    use std::sync::Arc;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<T: Serialize, S: Serializer>(
        value: &Arc<T>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        T::serialize(value, to)
    }

    pub fn deserialize<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Arc<T>, D::Error> {
        T::deserialize(from).map(Arc::new)
    }
}
