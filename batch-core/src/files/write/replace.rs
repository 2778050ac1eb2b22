//! Which of the files that are there already a writer may replace or remove.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use batch_store::{FileStamp, FileWritten, Hazard};

use super::cannot_write;
use super::names::{Names, Series};
use crate::engine::{Refusal, StepRun, is_intact};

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

    /// The files that this job's earlier, longer set had from `index` on. Others' stay where they are.
    pub fn leftovers(&self, names: &Names, index: u32) -> Result<Vec<PathBuf>> {
        let mut leftovers = Vec::new();
        for path in names.destinations_from(index) {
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
