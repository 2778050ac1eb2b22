//! Who wrote the file that is at a path now. The store knows, across runs and beyond their purge.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use batch_store::{Edit, FileStamp, FileWritten, Publication, StepFile};
use parking_lot::Mutex;

use super::files::WRITTEN_ASIDE;
use super::{Additions, StepRun};
use crate::disk::{Disk, checksum, starts_with};

/// What plain calls have published. They have no store, and so know only of their own process.
static UNRECORDED: Mutex<BTreeMap<PathBuf, Publication>> = Mutex::new(BTreeMap::new());

/// Whether the file at the publication's path is still the one that was published.
pub(crate) fn is_intact(disk: &dyn Disk, Publication { file, .. }: &Publication) -> bool {
    let Ok(Some(now)) = disk.stamp(&file.path) else { return false };
    // A crash may have come between the record and the rename.
    now.is_same_file(file.sealed)
        || now.is_same_file(file.replaces)
        || (now.len == file.len
            && starts_with(disk, &file.path, file.len, file.checksum).unwrap_or(false))
}

impl StepRun {
    /// The last publication under a resolved path, whatever has become of the file.
    pub fn publication(&self, path: &Path) -> Result<Option<Publication>> {
        Ok(match &self.outermost().run.journal {
            Some(journal) => journal.repository.publication(path)?,
            None => UNRECORDED.lock().get(path).cloned(),
        })
    }

    /// Whether a publication is from this step's job.
    pub fn is_from_our_job(&self, publication: &Publication) -> bool {
        publication.job == self.outermost().job
    }

    /// Whether a publication is from this step, in any run and under any key.
    pub fn is_from_this_step(&self, publication: &Publication) -> bool {
        self.is_from_our_job(publication) && publication.step == self.outermost().info.name
    }

    /// The other step of this run that wrote the file at `path`, if nothing has read it yet.
    pub fn writer_of_unread(&self, path: &Path, stamp: FileStamp) -> Option<String> {
        let step = self.outermost();
        let files = &step.run.journal.as_ref()?.files;
        step.edit(|record| files.unread_output(path, stamp, record))
    }

    /// Takes the files that are there, up to the first gap, for this step's own, if its job wrote
    /// the first of them before the store kept track.
    pub fn adopt(&self, series: impl Iterator<Item = PathBuf>) -> Result<()> {
        let step = self.outermost();
        let (Some(journal), disk) = (&step.run.journal, &*step.settings().disk) else {
            return Ok(());
        };
        let (mut adopted, job) = (0, &journal.instance.job);
        for path in series {
            let Ok(sealed @ Some(_)) = disk.stamp(&path) else { break };
            if step.publication(&path)?.is_some()
                || (adopted == 0 && !journal.repository.was_written_under_format_1(job, &path)?)
            {
                break;
            }
            let (len, checksum) = checksum(&mut disk.open(&path)?, u64::MAX)?;
            step.publish([&FileWritten { path, len, checksum, sealed, ..FileWritten::default() }]);
            adopted += 1;
        }
        if adopted > 0 { step.run.commit() } else { Ok(()) }
    }

    /// Has the step around this unrecorded pipeline answer for its whole files.
    pub(super) fn publish_aside(&self, files: &[&FileWritten]) -> Result<()> {
        let step = self.outermost();
        if !step.is_recorded() {
            step.publish(files.iter().copied());
            return Ok(());
        }
        let numbers = (step.count_files(WRITTEN_ASIDE)..).map(|number| (WRITTEN_ASIDE, number));
        let written = |file: &&FileWritten| {
            StepFile::Written(FileWritten { temporary: PathBuf::new(), ..(*file).clone() })
        };
        let files = numbers.zip(files.iter().map(written)).collect();
        step.save_with(&Additions { files, ..Additions::default() }, |_| {})
    }

    /// Has the next commit say that this step wrote these files.
    pub(super) fn publish<'a>(&self, files: impl IntoIterator<Item = &'a FileWritten>) {
        let patterns = self.patterns();
        for file in files {
            let publication = Publication {
                job: self.job.into(),
                step: self.info.name.into(),
                patterns: patterns.clone(),
                file: file.clone(),
            };
            match &self.run.journal {
                Some(journal) => journal.owner.stage([Edit::Publication(&publication)]),
                None => drop(UNRECORDED.lock().insert(file.path.clone(), publication)),
            }
        }
    }
}
