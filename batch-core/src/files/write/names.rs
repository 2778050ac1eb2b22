//! What a writer's files are called.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::cannot_write;
use crate::disk::Disk;
use crate::engine::StepRun;
use crate::files::compression::uncompressed_name;
use crate::location::is_url;

/// Leaves room for our additions within the usual limit of 255 bytes.
const LONGEST_NAME: usize = 200;

#[derive(Clone)]
pub struct Names {
    /// Resolved.
    path: PathBuf,
    /// With rolling: what comes before and after a file's number.
    around_number: Option<(Vec<u8>, Vec<u8>)>,
    /// What cannot resume needs no name of its own, and so leaves no litter after a crash. A URL
    /// has no lock to keep others off such a name.
    key: Option<u64>,
    /// With a shared store an earlier attempt may live on, so each has files of its own.
    pub attempt: Option<usize>,
    /// Whether they may be the names of the step's inputs.
    pub in_place: bool,
}

impl Names {
    pub(super) fn new(step: &StepRun, name: &Path, rolling: bool, in_place: bool) -> Result<Self> {
        let disk = &step.settings().disk;
        disk.stamp(name)?;
        let path = disk.resolve(name).context("its folder must exist and be open to this user")?;
        let around_number = rolling.then(|| {
            let stem = uncompressed_name(&path).file_stem().unwrap_or_default().as_bytes();
            ([stem, b"-"].concat(), file_name(&path)[stem.len()..].to_vec())
        });
        let (key, attempt) = (
            (step.is_recorded() || is_url(&path)).then_some((step.key >> 80) as u64),
            step.shared_store().map(|_| step.attempt()),
        );
        Ok(Self { path, around_number, key, attempt, in_place })
    }

    /// The final name of the file with this index.
    pub fn destination(&self, index: u32) -> PathBuf {
        match &self.around_number {
            Some((before, after)) => {
                self.sibling(&[before, format!("{:04}", index + 1).as_bytes(), after])
            }
            None => self.path.clone(),
        }
    }

    /// The final names from this index on, which for a rolled set have no end.
    pub fn destinations_from(&self, index: u32) -> impl Iterator<Item = PathBuf> {
        (index..if self.is_rolled() { u32::MAX } else { 1 }).map(|index| self.destination(index))
    }

    pub fn is_rolled(&self) -> bool {
        self.around_number.is_some()
    }

    pub fn temporary(&self, index: u32) -> PathBuf {
        self.temporary_of(self.attempt, index)
    }

    pub fn temporary_of(&self, attempt: Option<usize>, index: u32) -> PathBuf {
        let attempt = attempt.map(|attempt| format!("-{attempt}")).unwrap_or_default();
        let key = self.key.map(|key| format!("{key:012x}{attempt}.")).unwrap_or_default();
        self.hidden(&if index == 0 { format!("{key}tmp") } else { format!("{key}{index}.tmp") })
    }

    pub fn lock(&self) -> PathBuf {
        self.hidden("lock")
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new("/"))
    }

    /// Removes a series of files in the folder. Last first, so that a crash leaves no gap.
    pub fn remove(&self, disk: &dyn Disk, series: &[PathBuf]) -> Result<()> {
        series.iter().rev().try_for_each(|path| {
            let removed = disk.remove(path).and_then(|()| disk.sync_folder(self.folder()));
            removed.with_context(|| cannot_write(path))
        })
    }

    pub fn includes(&self, path: &Path) -> bool {
        let Some((before, after)) = &self.around_number else { return path == self.path };
        let number = file_name(path)
            .strip_prefix(&before[..])
            .and_then(|rest| rest.strip_suffix(&after[..]));
        path.parent() == self.path.parent()
            && number
                .is_some_and(|number| number.len() >= 4 && number.iter().all(u8::is_ascii_digit))
    }

    /// `.name.suffix`, which globs and most listings pass over.
    fn hidden(&self, suffix: &str) -> PathBuf {
        let name = file_name(&self.path);
        let kept = str::from_utf8(name)
            .map_or(name.len().min(LONGEST_NAME), |name| name.floor_char_boundary(LONGEST_NAME));
        // Long names may differ only in what is cut off.
        let rest = if kept < name.len() {
            format!("{:08x}", crc32fast::hash(name))
        } else {
            String::new()
        };
        self.sibling(&[b".", &name[..kept], rest.as_bytes(), b".", suffix.as_bytes()])
    }

    fn sibling(&self, parts: &[&[u8]]) -> PathBuf {
        self.path.with_file_name(OsString::from_vec(parts.concat()))
    }
}

fn file_name(path: &Path) -> &[u8] {
    path.file_name().unwrap_or_default().as_bytes()
}
