//! The stored records of the files that steps read and write.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::record::is_default;
use crate::{Order, Repository, Result, Time, Value, keys};

/// How many of a job's runs of format 1 are asked about a file.
const RUNS_ASKED: usize = 1000;

/// serde's own form of a path must be UTF-8.
mod path_bytes {
    use std::ffi::OsString;
    use std::os::unix::ffi::{OsStrExt, OsStringExt};
    use std::path::{Path, PathBuf};

    pub fn serialize<S: serde::Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(path.as_os_str().as_bytes())
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(
        deserializer: D,
    ) -> Result<PathBuf, D::Error> {
        serde_bytes::deserialize(deserializer).map(|bytes| OsString::from_vec(bytes).into())
    }
}

/// A path as an element of a stored list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileName(#[serde(with = "path_bytes")] pub PathBuf);

/// What the file system says of a file. Any write changes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileStamp {
    /// Its length in bytes.
    pub len: u64,
    /// Its number in the file system.
    pub inode: u64,
    /// When its content last changed, as programs may set it.
    pub modified: Time,
    /// When anything about it last changed, as only the system sets it.
    pub changed: Time,
}

impl FileStamp {
    /// Whether this is the file that had `earlier`, perhaps renamed but not written to.
    pub fn is_same_file(&self, earlier: Option<Self>) -> bool {
        let content = |stamp: &Self| (stamp.inode, stamp.len, stamp.modified);
        earlier.is_some_and(|earlier| content(&earlier) == content(self))
    }
}

/// The first `len` bytes of a file, as a step read them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileRead {
    /// The file, as an absolute path with links followed.
    #[serde(with = "path_bytes")]
    pub path: PathBuf,
    /// The absolute name that it was opened by, if that is another.
    #[serde(default, skip_serializing_if = "is_default")]
    pub link: Option<FileName>,
    /// Its stamp, if an equal stamp proves it untouched.
    pub stamp: Option<FileStamp>,
    /// How many bytes were read.
    pub len: u64,
    /// Their CRC-32.
    pub checksum: u32,
    /// Whether the step stopped before the end.
    #[serde(default, skip_serializing_if = "is_default")]
    pub partial: bool,
}

impl FileRead {
    /// The name that the step knows it by.
    pub fn name(&self) -> &Path {
        self.link.as_ref().map_or(&self.path, |link| &link.0)
    }
}

/// A file that a step writes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileWritten {
    /// Its final name.
    #[serde(with = "path_bytes")]
    pub path: PathBuf,
    /// Its name until it is whole; empty if that is not the step's alone.
    #[serde(with = "path_bytes")]
    pub temporary: PathBuf,
    /// The lock that is held while it is written.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lock: Option<FileName>,
    /// How many bytes it has.
    pub len: u64,
    /// Their CRC-32.
    pub checksum: u32,
    /// The file that had the final name when this one was begun.
    pub replaces: Option<FileStamp>,
    /// Its stamp, once it is whole.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sealed: Option<FileStamp>,
    /// What its storage needs to go on with it or abort it, until a URL's file is published.
    #[serde(default, skip_serializing_if = "is_default")]
    pub upload: Option<Value>,
}

/// The files that a pattern stands for in a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing {
    /// The pattern, made absolute.
    pub pattern: FileName,
    /// Absolute, in the order in which they are read.
    pub files: Vec<FileName>,
}

/// Which part of a step a file belongs to, and its number there.
pub type Slot = (u32, u32);

/// One file of a step, or something else of which a step can have many.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StepFile {
    /// An input of whose content nothing is known.
    Listed(#[serde(with = "path_bytes")] PathBuf),
    /// What a pattern matched.
    Listing(Listing),
    /// A pipeline's input.
    Read(FileRead),
    /// What was read through a plain iterator.
    Lookup(FileRead),
    /// An output.
    Written(FileWritten),
    /// The rows that an unfinished step first got for the question with this digest.
    Answer(u64, Value),
    /// Records beyond the checkpoint whose items have gone to a service.
    Sent(Vec<SentRecord>),
    /// How the paths begin of files that nobody needs once the step is over.
    Scratch(FileName),
}

/// A record's number, the digest of its text, and what has come of it.
pub type SentRecord = (u64, u64, Fate);

/// What has come of giving a record's items to a service, from the least effect to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Fate {
    /// The service answered with an error.
    Failed,
    /// The process died before it could say.
    Unknown,
    /// The service has it.
    Taken,
}

/// Who last wrote a file. It is recorded just before the file gets its name, and outlives its run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Publication {
    /// The name of the innermost job around the step.
    pub job: String,
    /// The step's own name.
    pub step: String,
    /// The run's id, and the step's path in it.
    pub writer: (u64, String),
    /// The patterns that the step read.
    pub patterns: Vec<FileName>,
    /// The file.
    pub file: FileWritten,
}

impl Repository {
    /// The last publication under a resolved path.
    pub fn publication(&self, path: &Path) -> Result<Option<Publication>> {
        self.get(&keys::publication(path))
    }

    /// The same for many paths at once.
    pub fn publications(&self, paths: &[PathBuf]) -> Result<Vec<Option<Publication>>> {
        let found = self
            .store
            .get_many(&Vec::from_iter(paths.iter().map(|path| keys::publication(path))))?;
        found.into_iter().map(|bytes| bytes.map(|bytes| self.decode(&bytes)).transpose()).collect()
    }

    /// What [`Edit::Column`](crate::Edit::Column) has added, in any run.
    pub fn columns(&self, job: &str, step: &str) -> Result<Vec<String>> {
        self.list(&keys::columns(job, step), "", usize::MAX)
    }

    /// The files that the newest runs of `job` under format 1 wrote. That had no publications.
    pub fn written_under_format_1(&self, job: &str) -> Result<HashSet<PathBuf>> {
        let mut paths = HashSet::new();
        let Some(first_new) = self.get(keys::UPGRADED_AT)? else { return Ok(paths) };
        let runs = &*keys::job(job)..&*keys::job_entry(job, first_new);
        for (_, id) in self.store.scan(runs, Order::Descending, RUNS_ASKED)? {
            let files: Vec<(String, Slot, StepFile)> =
                self.list(&keys::all_files(self.decode(&id)?), "", usize::MAX)?;
            paths.extend(files.into_iter().filter_map(|(.., file)| match file {
                StepFile::Written(file) if file.lock.is_none() => Some(file.path),
                _ => None,
            }));
        }
        Ok(paths)
    }
}
