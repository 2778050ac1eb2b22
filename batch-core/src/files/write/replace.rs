//! Which of the files that are there already a writer may replace or remove.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use batch_store::{FileName, FileStamp, FileWritten, Hazard};

use super::cannot_write;
use super::names::{Names, Series};
use crate::engine::{Refusal, StepRun, is_intact};
use crate::text::list;

pub struct Replacer {
    pub step: Arc<StepRun>,
    /// The pipeline's inputs, resolved.
    pub inputs: HashSet<PathBuf>,
}

impl Replacer {
    /// The stamp of the file that one of `names` is about to replace, unless that would lose it.
    pub fn claim(&self, path: &Path, names: &Names) -> Result<Option<FileStamp>> {
        let Some(stamp) = self.stamp(path)? else { return Ok(None) };
        let name = path.display();
        if self.is_input(path) {
            if !names.in_place {
                let cause = format!(
                    "the step reads {name}, and its output would replace it; name another output or, \
                     if that is meant, add `.in_place()` to the writer"
                );
                bail!(Refusal { redoable: false, ..Refusal::new(cause) });
            }
            self.step.begin_rewrite(path, stamp)?;
        } else if let Some(writer) = self.step.writer_of_unread(path, stamp)? {
            self.object(format!(
                "the step {writer} has written {name}, and nothing has read it since; give each step \
                 an output of its own, or move this one away first"
            ))?;
        } else if names.series != Series::One && !self.is_ours(path)? {
            let kind = if names.series == Series::Rolled { "rolled" } else { "keyed" };
            self.object(format!(
                "{name} has a name of the {kind} output, but this job did not leave it so, and it would \
                 be lost; move it away first, with any others of its set"
            ))?;
        }
        // What appeared while the run was waiting to be resumed is not ours to replace.
        Ok(Some(stamp).filter(|stamp| !self.step.was_paused_at(stamp.modified)))
    }

    /// Fails if the file under the final name is no longer the one that was claimed.
    pub fn check(&self, FileWritten { path, replaces, .. }: &FileWritten) -> Result<()> {
        match self.stamp(path)? {
            Some(present) if !present.is_same_file(*replaces) => self.object(format!(
                "{} was written after this run began, and would be lost; move it away first or, if it supersedes this run, `abandon` the run",
                path.display()
            )),
            _ => Ok(()),
        }
    }

    /// The files that this job's earlier set had beyond `files`. Others' stay where they are.
    pub fn leftovers(&self, names: &Names, files: &[FileWritten]) -> Result<Vec<PathBuf>> {
        if names.series == Series::Keyed {
            return self.superseded_keys(names, files);
        }
        let mut leftovers = Vec::new();
        for path in names.destinations_from(files.len() as u32) {
            let Some(publication) = self.step.publication(&path)? else { break };
            if self.step.is_from_our_job(&publication) && self.stamp(&path)?.is_some() {
                let replaces = self.claim(&path, names)?;
                self.check(&FileWritten {
                    path: path.clone(),
                    replaces,
                    ..FileWritten::default()
                })?;
                leftovers.push(path);
            }
        }
        Ok(leftovers)
    }

    /// Those that this step wrote before it was redone. Any other run's
    /// may be meant to add up, as files by date do.
    fn superseded_keys(&self, names: &Names, files: &[FileWritten]) -> Result<Vec<PathBuf>> {
        let step = self.step.outermost();
        let (Some(ours), disk) = (step.instance(), &*step.settings().disk) else {
            return Ok(Vec::new());
        };
        let written: HashSet<_> = files.iter().map(|file| &file.path).collect();
        let mut others =
            disk.glob(&names.pattern()).with_context(|| cannot_write(names.folder()))?;
        others.retain(|path| names.includes(path) && !written.contains(path));
        let (lock, mut superseded, mut staying) =
            (Some(FileName(names.lock())), Vec::new(), Vec::new());
        for found in step.publications(&others)?.into_iter().flatten() {
            let (run, path) = &found.writer;
            if found.file.lock != lock || *path != step.path {
                continue;
            }
            // A plain step may have several pipelines that write under one pattern.
            let is_repeated = self.step.is_recorded() && *run == ours.id;
            let is_superseded =
                is_repeated && is_intact(disk, &found) && !self.is_input(&found.file.path);
            if is_superseded { &mut superseded } else { &mut staying }.push(found.file.path);
        }
        if !staying.is_empty() {
            let staying = list(staying.iter().map(|path| path.display()));
            tracing::info!("this run has no items for {staying}, which an earlier one has written");
        }
        Ok(superseded)
    }

    fn is_input(&self, path: &Path) -> bool {
        self.inputs.contains(path) || self.step.has_read_aside(path)
    }

    fn is_ours(&self, path: &Path) -> Result<bool> {
        Ok(self.step.publication(path)?.is_some_and(|publication| {
            self.step.is_from_our_job(&publication)
                && is_intact(&*self.step.settings().disk, &publication)
        }))
    }

    fn stamp(&self, path: &Path) -> Result<Option<FileStamp>> {
        self.step.settings().disk.stamp(path).with_context(|| cannot_write(path))
    }

    fn object(&self, cause: String) -> Result<()> {
        Ok(self.step.object(Hazard::LostFile, cause)?)
    }
}
