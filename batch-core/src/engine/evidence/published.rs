//! Who wrote the file that is at a path now. The store knows, across runs and beyond their purge.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use batch_store::{Edit, FileStamp, FileWritten, Hazard, Load, Publication, StepFile};
use parking_lot::Mutex;

use super::files::{WRITTEN_ASIDE, is_as_written, is_same_turn};
use crate::disk::{Disk, checksum};
use crate::engine::remote::Role;
use crate::engine::{Additions, StepRun};
use crate::value::fingerprint;

/// What plain calls have published. They have no store, and so know only of their own process.
static UNRECORDED: Mutex<BTreeMap<PathBuf, Publication>> = Mutex::new(BTreeMap::new());

/// Whether the file at the publication's path is still the one that was published.
pub(crate) fn is_intact(disk: &dyn Disk, Publication { file, .. }: &Publication) -> bool {
    let Ok(Some(now)) = disk.stamp(&file.path) else { return false };
    // A crash may have come between the record and the rename.
    now.is_same_file(file.replaces) || is_as_written(disk, file, now)
}

impl StepRun {
    /// The last publication under a resolved path, whatever has become of the file.
    pub fn publication(&self, path: &Path) -> Result<Option<Publication>> {
        Ok(match &self.outermost().run.journal {
            Some(journal) => journal.repository.publication(path)?,
            None => UNRECORDED.lock().get(path).cloned(),
        })
    }

    /// The same for many paths at once.
    pub fn publications(&self, paths: &[PathBuf]) -> Result<Vec<Option<Publication>>> {
        match self.outermost().store() {
            Some(store) => Ok(store.publications(paths)?),
            None => paths.iter().map(|path| self.publication(path)).collect(),
        }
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
    pub fn writer_of_unread(&self, path: &Path, stamp: FileStamp) -> Result<Option<String>> {
        let step = self.outermost();
        let Some(journal) = &step.run.journal else { return Ok(None) };
        if !matches!(step.settings().role, Role::Worker(_)) || journal.files.knows(path) {
            return Ok(step.edit(|record| journal.files.unread_output(path, stamp, record)));
        }
        // What other workers have written since this one began is only in the store.
        let writer = step
            .publication(path)?
            .filter(|found| stamp.is_same_file(found.file.sealed))
            .map(|found| found.writer);
        let is_beside = |(run, other): &(u64, String)| {
            *run == journal.owner.id() && !is_same_turn(other, &step.path)
        };
        Ok(writer.filter(is_beside).map(|(_, other)| other))
    }

    /// Before it replaces its input at `path`. Fails if this run takes the place of one that never
    /// completed, and that has left its own output there.
    pub fn begin_rewrite(&self, path: &Path, stamp: FileStamp) -> Result<()> {
        let step = self.outermost();
        let file = Some(path.to_string_lossy().into());
        let Some(ours) = step.begin_load(file, &HashSet::new()) else { return Ok(()) };
        let is_again = step.instance().is_some_and(|instance| instance.again);
        let mut earlier = if is_again { step.rival_loads()?.to_vec() } else { Vec::new() };
        earlier.retain(|load| (&load.place, &load.table) == (&ours.place, &ours.table));
        if !earlier.is_empty()
            && let Some(Publication { writer: (run, _), file, .. }) = step.publication(path)?
            && earlier.iter().any(|load| load.run == run)
            && is_as_written(&*step.settings().disk, &file, stamp)
        {
            let cause = format!(
                "run {run} has already rewritten {} and never completed, so the step {} would work \
                 on its own output; put the original back",
                path.display(),
                step.path
            );
            step.object(Hazard::DoubledRows, cause)?;
        }
        let ours = Load { input: fingerprint(&ours.table) as u32, ..ours };
        step.run.stage([Edit::Load(&ours)]);
        Ok(())
    }

    /// Takes the files that are there, up to the first gap, for this step's own, if its job wrote
    /// the first of them before the store kept track.
    pub fn adopt(&self, series: impl Iterator<Item = PathBuf>) -> Result<()> {
        let step = self.outermost();
        let (Some(journal), disk) = (&step.run.journal, &*step.settings().disk) else {
            return Ok(());
        };
        let was_written = |path: &Path| {
            let ask = || journal.repository.written_under_format_1(&journal.instance.job);
            journal
                .written_under_format_1
                .get_or_init(ask)
                .as_ref()
                .map(|paths| paths.contains(path))
                .map_err(Clone::clone)
        };
        let mut adopted = 0;
        for path in series {
            let Ok(sealed @ Some(_)) = disk.stamp(&path) else { break };
            if step.publication(&path)?.is_some() || (adopted == 0 && !was_written(&path)?) {
                break;
            }
            let (len, checksum) = checksum(&mut disk.open(&path)?, u64::MAX)?;
            step.publish([&FileWritten { path, len, checksum, sealed, ..FileWritten::default() }]);
            adopted += 1;
        }
        if adopted > 0 { step.run.commit() } else { Ok(()) }
    }

    /// Has the step around this unrecorded pipeline answer for its whole files.
    pub(crate) fn publish_aside(&self, files: &[&FileWritten]) -> Result<()> {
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
    pub(crate) fn publish<'a>(&self, files: impl IntoIterator<Item = &'a FileWritten>) {
        let patterns = self.patterns();
        for file in files {
            let publication = Publication {
                job: self.job.into(),
                step: self.info.name.into(),
                writer: (self.instance().map_or(0, |instance| instance.id), self.path.clone()),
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
