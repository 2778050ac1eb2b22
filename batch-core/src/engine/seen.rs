//! What a step's own code reads through the library, beside the pipeline that is checkpointed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use batch_store::{FileName, FileRead, Listing, StepFile};

use super::files::READ_ASIDE;
use super::{Additions, StepRun, has_changed};

/// Of the files that stages read, a few may be tables that were loaded late. More are items' own.
const MOST_LATE_TABLES: usize = 8;

/// One attempt's.
#[derive(Default)]
pub(super) struct Seen {
    /// By path or pattern.
    files: BTreeMap<PathBuf, StepFile>,
    /// The files in which the pipeline's items are looked up.
    tables: Vec<FileRead>,
    late_tables: usize,
}

impl StepRun {
    /// Tells the step around this one, if any, of a file or a listing that no checkpoint will have.
    pub fn note_aside(&self, file: StepFile) {
        let Some(host) = &self.run.host else { return };
        let (is_late, seen) = (host.has_begun_pipeline(), &mut *host.seen.lock());
        let path = match &file {
            StepFile::Read(read) | StepFile::Lookup(read) => {
                let counts = !is_late || (!read.partial && seen.late_tables < MOST_LATE_TABLES);
                if counts && !(is_late && seen.tables.iter().any(|table| table.path == read.path)) {
                    seen.late_tables += usize::from(is_late);
                    seen.tables.push(read.clone());
                }
                read.path.clone()
            }
            StepFile::Listing(listing) => listing.pattern.0.clone(),
            _ => return,
        };
        seen.files.insert(path, file);
    }

    /// The step's lookup tables, leaving out the first `known`.
    pub fn tables_from(&self, known: usize) -> Vec<FileRead> {
        self.seen.lock().tables.iter().skip(known).cloned().collect()
    }

    /// Counts among them one that only an earlier execution has read.
    pub fn inherit_table(&self, table: FileRead) {
        self.seen.lock().tables.push(table);
    }

    /// Whether the code around this pipeline has read the file at a resolved path.
    pub fn has_read_aside(&self, path: &Path) -> bool {
        self.outermost().seen.lock().files.contains_key(path)
    }

    /// The patterns that the step has read.
    pub(super) fn patterns(&self) -> Vec<FileName> {
        let pattern = |file: &StepFile| match file {
            StepFile::Listing(listing) => Some(listing.pattern.clone()),
            _ => None,
        };
        let (seen, files) = (self.seen.lock(), self.files.lock());
        seen.files.values().chain(files.values()).filter_map(pattern).collect()
    }

    /// What to record with the step's completion. What it has changed itself is no evidence.
    pub(super) fn evidence(&self) -> Additions {
        let files = std::mem::take(&mut self.seen.lock().files).into_values().filter(|file| {
            self.is_recorded()
                && !matches!(file, StepFile::Read(read) | StepFile::Lookup(read)
                    if has_changed(&*self.settings().disk, read))
        });
        let files = (0..).map(|number| (READ_ASIDE, number)).zip(files).collect();
        Additions { files, ..Additions::default() }
    }

    /// Halts the run if an earlier step read or wrote `path` and it has changed since.
    pub fn verify_input(&self, path: &Path) -> Result<()> {
        let step = self.outermost();
        let Some(journal) = step.run.journal.as_ref().filter(|_| !step.settings().force) else {
            return Ok(());
        };
        journal
            .files
            .check_read(&*step.settings().disk, path, &step.path, |time| step.was_paused_at(time))
            .map_err(|(refusal, culprit)| step.run.refuse(&refusal, &culprit))
    }

    /// Makes `found` the list that its pattern has in this run, if it has one already.
    pub fn keep_to_earlier_list(&self, found: &mut Listing) {
        let step = self.outermost();
        if let Some(journal) = &step.run.journal {
            journal.files.keep_to_earlier_list(found, &*step.settings().disk, &step.path);
        }
    }
}
