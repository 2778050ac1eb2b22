//! What a writer's files are called.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::cannot_write;
use crate::disk::Disk;
use crate::engine::StepRun;
use crate::files::compression::uncompressed_name;
use crate::location::is_url;

/// Leaves room for our additions within the usual limit of 255 bytes.
const LONGEST_NAME: usize = 200;

/// How a writer's items are dealt to files.
#[derive(Clone, Copy, PartialEq)]
pub enum Series {
    One,
    Rolled,
    Keyed,
}

/// What a key takes the place of in a file's name.
const PLACEHOLDER: &[u8] = b"{}";

/// What could lead out of the folder or cannot be in a name, and what such characters are spelt with.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'/').add(b'\\').add(b'%');

/// `key` as a part of a name, which no other key has.
pub fn spell_key(key: &str) -> String {
    let mut spelt = String::new();
    for (at, letter) in key.char_indices() {
        match letter {
            // It would hide the file, or name a folder.
            '.' if at == 0 => spelt.push_str("%2E"),
            _ if letter.is_ascii() => spelt.extend(utf8_percent_encode(&key[at..=at], ESCAPED)),
            _ => spelt.push(letter),
        }
    }
    spelt
}

#[derive(Clone)]
pub struct Names {
    pub series: Series,
    /// Resolved.
    path: PathBuf,
    /// In a set: what comes before and after a file's number or key.
    around: Option<(Vec<u8>, Vec<u8>)>,
    /// What cannot resume needs no name of its own, and so leaves no litter after a crash. A URL
    /// has no lock to keep others off such a name.
    key: Option<u64>,
    /// With a shared store an earlier attempt may live on, so each has files of its own.
    pub attempt: Option<usize>,
    /// Whether they may be the names of the step's inputs.
    pub in_place: bool,
}

impl Names {
    pub(super) fn new(step: &StepRun, name: &Path, series: Series, in_place: bool) -> Result<Self> {
        let disk = &step.settings().disk;
        disk.stamp(name)?;
        let path = disk.resolve(name).context("its folder must exist and be open to this user")?;
        let name = file_name(&path);
        let around = match series {
            Series::One => None,
            Series::Rolled => {
                let stem = uncompressed_name(&path).file_stem().unwrap_or_default().as_bytes();
                Some(([stem, b"-"].concat(), name[stem.len()..].to_vec()))
            }
            Series::Keyed => {
                let at = memchr::memmem::find(name, PLACEHOLDER)
                    .context("`file_per` needs `{}` in the file's name, where the key goes")?;
                Some((name[..at].to_vec(), name[at + PLACEHOLDER.len()..].to_vec()))
            }
        };
        let (key, attempt) = (
            (step.is_recorded() || is_url(&path)).then_some((step.key >> 80) as u64),
            step.shared_store().map(|_| step.attempt()),
        );
        Ok(Self { series, path, around, key, attempt, in_place })
    }

    /// The final name of the file with this index. A keyed set has only its pattern.
    pub fn destination(&self, index: u32) -> PathBuf {
        match self.series {
            Series::Rolled => self.member(&format!("{:04}", index + 1)),
            _ => self.path.clone(),
        }
    }

    /// The name in the set that has this number or spelt key.
    pub fn member(&self, part: &str) -> PathBuf {
        let (before, after) = self.around.clone().unwrap_or_default();
        self.sibling(&[&before, part.as_bytes(), &after])
    }

    /// A glob for at least the names of its set.
    pub fn pattern(&self) -> PathBuf {
        let before = self.around.as_ref().map(|around| String::from_utf8_lossy(&around.0));
        self.path.with_file_name(glob::Pattern::escape(&before.unwrap_or_default()) + "*")
    }

    /// The most bytes that a spelt key may have.
    pub fn longest_key(&self) -> usize {
        (255 + PLACEHOLDER.len()).saturating_sub(file_name(&self.path).len())
    }

    /// The final names from this index on, which for a rolled set have no end.
    pub fn destinations_from(&self, index: u32) -> impl Iterator<Item = PathBuf> {
        let end = match self.series {
            Series::One => 1,
            Series::Rolled => u32::MAX,
            Series::Keyed => 0,
        };
        (index..end).map(|index| self.destination(index))
    }

    /// How the paths of its temporaries begin, if they are local and the step's alone.
    pub fn stem_of_temporaries(&self) -> Option<PathBuf> {
        self.key.filter(|_| !is_url(&self.path)).map(|key| self.hidden(&format!("{key:012x}")))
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
        let Some((before, after)) = &self.around else { return path == self.path };
        let number = file_name(path)
            .strip_prefix(&before[..])
            .and_then(|rest| rest.strip_suffix(&after[..]));
        path.parent() == self.path.parent()
            && number.is_some_and(|number| {
                self.series == Series::Keyed
                    || (number.len() >= 4 && number.iter().all(u8::is_ascii_digit))
            })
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
