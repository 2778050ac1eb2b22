//! What a step's own code reads through the library, beside the pipeline that is checkpointed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use batch_store::{Argument, FileName, FileRead, FileStamp, Listing, Publication, StepFile};

use super::files::READ_ASIDE;
use crate::engine::stray::running_steps;
use crate::engine::{Additions, StepRun, has_changed};

/// Of the files that stages read, a few may be tables that were loaded late. More are items' own,
/// unless there are several records to each.
const FIRST_LATE_TABLES: usize = 8;
const RECORDS_PER_TABLE: u64 = 4;
const MOST_LATE_TABLES: usize = 1000;

/// How far back to look for the table that an iterator is reading.
const MOST_OPEN_TABLES: usize = 16;

/// One attempt's.
#[derive(Default)]
pub(crate) struct Seen {
    /// By path or pattern.
    files: BTreeMap<PathBuf, StepFile>,
    /// The files in which the pipeline's items are looked up.
    tables: Vec<FileRead>,
    /// The files that stages have read to the end, and how many of them are among those.
    late: Vec<FileRead>,
    late_tables: usize,
    patterns: BTreeSet<PathBuf>,
    /// How many pipelines of each kind have sent items, after the first.
    pub(crate) senders: BTreeMap<u64, u128>,
    /// The databases in which the run's last commit has been found.
    pub(super) databases: BTreeSet<u64>,
}

impl StepRun {
    /// Tells the step around this one, if any, of a file or a listing that no checkpoint will have.
    pub fn note_aside(&self, file: StepFile) {
        if self.run.shared.is_stray {
            // It may be another step's, so it is never taken for a new table.
            running_steps().iter().for_each(|step| step.note(file.clone(), true));
        } else if let Some(host) = &self.run.host {
            host.note(file, host.has_begun_pipeline());
        }
    }

    fn note(&self, file: StepFile, is_late: bool) {
        let seen = &mut *self.seen.lock();
        let path = match &file {
            StepFile::Read(read) | StepFile::Lookup(read) => {
                let tables = seen.tables.iter_mut().rev();
                if !is_late {
                    // An iterator reports each time that it has read further.
                    match tables.take(MOST_OPEN_TABLES).find(|table| {
                        table.partial && table.path == read.path && table.len <= read.len
                    }) {
                        Some(table) => *table = read.clone(),
                        None => seen.tables.push(read.clone()),
                    }
                } else if !read.partial
                    && seen.late.len() <= MOST_LATE_TABLES
                    && tables.chain(&mut seen.late).all(|table| table.path != read.path)
                {
                    seen.late.push(read.clone());
                }
                read.path.clone()
            }
            StepFile::Listing(listing) => {
                seen.patterns.insert(listing.pattern.0.clone());
                listing.pattern.0.clone()
            }
            _ => return,
        };
        seen.files.insert(path, file);
    }

    /// The step's lookup tables, leaving out the first `known`.
    pub fn tables_from(&self, known: usize) -> Vec<FileRead> {
        self.seen.lock().tables.iter().skip(known).cloned().collect()
    }

    /// Counts among them the files that stages have read for so many `records`, if those may be tables.
    pub fn add_late_tables(&self, records: u64) {
        let Seen { tables, late, late_tables, .. } = &mut *self.seen.lock();
        let are_shared =
            late.len() <= MOST_LATE_TABLES && late.len() as u64 * RECORDS_PER_TABLE <= records;
        let end = if are_shared { late.len() } else { late.len().min(FIRST_LATE_TABLES) };
        tables.extend_from_slice(late.get(*late_tables..end).unwrap_or_default());
        *late_tables = end.max(*late_tables);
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
    pub(crate) fn patterns(&self) -> Vec<FileName> {
        let pattern = |file: &StepFile| match file {
            StepFile::Listing(listing) => Some(listing.pattern.clone()),
            _ => None,
        };
        let aside: Vec<_> = self.seen.lock().patterns.iter().cloned().map(FileName).collect();
        let of_pipeline = (READ_ASIDE + 1, 0)..;
        self.files
            .lock()
            .range(of_pipeline)
            .filter_map(|(_, file)| pattern(file))
            .chain(aside)
            .collect()
    }

    /// What to record with the step's completion. What it has changed itself is no evidence.
    pub(crate) fn evidence(&self) -> Additions {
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
        let is_foreign = |now: FileStamp| {
            let by_another_run = |found: Publication| {
                found.writer.0 != journal.owner.id() && now.is_same_file(found.file.sealed)
            };
            step.was_paused_at(now.changed)
                || step.publication(path).ok().flatten().is_some_and(by_another_run)
        };
        let checked =
            journal.files.check_read(&*step.settings().disk, path, &step.path, is_foreign);
        checked.map_err(|(refusal, culprit)| step.run.refuse(&refusal, &culprit))
    }

    /// As [`verify_input`](Self::verify_input), for the run's outputs among a plain step's arguments
    /// in a resumed run. Its own code may be about to send such a file off.
    pub(crate) fn verify_arguments(&self) -> Result<()> {
        let is_plain = self.info.options.chunk.is_none();
        let Some(journal) =
            self.run.journal.as_ref().filter(|journal| is_plain && journal.execution > 1)
        else {
            return Ok(());
        };
        let arguments = self.edit(|record| record.each_argument.clone());
        let output = |Argument(_, _, json): Argument| {
            let path = self
                .settings()
                .disk
                .resolve(&serde_json::from_str::<PathBuf>(&json?).ok()?)
                .ok()?;
            journal.files.has_written(&path).then_some(path)
        };
        arguments.into_iter().filter_map(output).try_for_each(|path| self.verify_input(&path))
    }

    /// Makes `found` the list that its pattern has in this run, or halts the run if it lacks a file.
    pub fn keep_to_earlier_list(&self, found: &mut Listing) -> Result<()> {
        let step = self.outermost();
        let (Some(journal), disk) = (&step.run.journal, &*step.settings().disk) else {
            return Ok(());
        };
        journal.files.keep_to_earlier_list(found, disk, &step.path);
        match step.edit(|record| journal.files.check_none_gone(disk, &found.pattern.0, record)) {
            Err((refusal, culprit)) if !step.settings().force => {
                Err(step.run.refuse(&refusal, &culprit))
            }
            _ => Ok(()),
        }
    }
}
