//! An output file that nobody sees until it is whole, and that can be cut back to a checkpoint.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use batch_store::{FileStamp, FileWritten, Lock};
use serde::{Deserialize, Serialize};

use crate::disk::{Disk, DiskFile, checksum};
use crate::engine::{Refusal, StepRun};
use crate::pipeline::parts::Syncer;

/// Leaves room for our additions within the usual limit of 255 bytes.
const LONGEST_NAME: usize = 200;

/// A staged file as its checkpoint describes it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Written {
    path: PathBuf,
    pub len: u64,
    checksum: u32,
    /// The file that had the final name when the step began.
    replaces: Option<FileStamp>,
}

pub struct StagedFile {
    step: Arc<StepRun>,
    pub written: Written,
    temporary: PathBuf,
    /// `None` once it has its final name.
    file: Option<Arc<dyn DiskFile>>,
    _lock: Lock,
}

impl StagedFile {
    /// Locks the destination, and starts the file or takes it up where `saved` says.
    pub fn open(
        step: &Arc<StepRun>,
        name: &Path,
        saved: Option<Written>,
        sealed: bool,
    ) -> Result<Self> {
        let (disk, cannot_write) =
            (&*step.settings().disk, || format!("cannot write {}", name.display()));
        let present = disk.stamp(name).with_context(cannot_write)?;
        let path = disk
            .resolve(name)
            .context("its folder cannot be reached")
            .with_context(cannot_write)?;
        let lock = disk.try_lock(&hidden(&path, "lock")).with_context(cannot_write)?;
        let lock =
            lock.context("another step or process is writing it").with_context(cannot_write)?;
        // What cannot resume needs no name of its own, and so leaves no litter after a crash.
        let suffix =
            if step.is_recorded() { format!("{:012x}.tmp", step.key >> 80) } else { "tmp".into() };
        let written = match saved {
            Some(saved) if saved.path != path => {
                bail!(Refusal::new(format!(
                    "the step was writing {}, and now names {}",
                    saved.path.display(),
                    path.display()
                )))
            }
            Some(saved) => saved,
            // What appeared while the run was waiting to be resumed is not ours to replace.
            None => Written {
                path,
                replaces: present.filter(|file| !step.was_paused_at(file.modified)),
                ..Written::default()
            },
        };
        let temporary = hidden(&written.path, &suffix);
        let mut staged = Self { step: step.clone(), written, temporary, file: None, _lock: lock };
        let renamed = sealed
            && disk.stamp(&staged.temporary)?.is_none()
            && staged.holds_output(&staged.written.path)?;
        if !renamed {
            staged.check_destination()?;
            staged.file = Some(staged.open_temporary()?.into());
        }
        Ok(staged)
    }

    fn disk(&self) -> &dyn Disk {
        &*self.step.settings().disk
    }

    fn folder(&self) -> &Path {
        self.written.path.parent().unwrap_or(Path::new("/"))
    }

    fn cannot_write(&self) -> String {
        format!("cannot write {}", self.written.path.display())
    }

    fn open_temporary(&self) -> Result<Box<dyn DiskFile>> {
        let (disk, len) = (self.disk(), self.written.len);
        if len > 0 && !self.holds_output(&self.temporary)? {
            let temporary = self.temporary.display();
            bail!(Refusal::new(format!(
                "{temporary}, which holds the output so far, is missing or has changed"
            )));
        }
        let open = || {
            if len > 0 {
                let file = disk.reopen(&self.temporary)?;
                return file.truncate(len).map(|()| file);
            }
            disk.remove(&self.temporary)?;
            let file = disk.create(&self.temporary, &self.written.path)?;
            disk.sync_folder(self.folder()).map(|()| file)
        };
        open().with_context(|| self.cannot_write())
    }

    /// Whether the file at `path` starts with all that the checkpoint says was written.
    fn holds_output(&self, path: &Path) -> Result<bool> {
        let Written { len, checksum: expected, .. } = self.written;
        match self.disk().open(path).and_then(|mut file| checksum(&mut file, len)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            found => Ok(found.with_context(|| format!("cannot read {}", path.display()))?
                == (len, expected)),
        }
    }

    fn check_destination(&mut self) -> Result<()> {
        let present = self.disk().stamp(&self.written.path).with_context(|| self.cannot_write())?;
        let content =
            |stamp: Option<FileStamp>| stamp.map(|stamp| (stamp.inode, stamp.len, stamp.modified));
        if present.is_some()
            && content(present) != content(self.written.replaces)
            && !self.step.settings().force
        {
            let path = self.written.path.display();
            bail!(Refusal::forceable(format!(
                "{path} was written after this run began, and would be lost; move it away first"
            )));
        }
        self.written.replaces = present.or(self.written.replaces);
        Ok(())
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let file = self.file.as_ref().context("the file is already published")?;
        file.append(bytes).with_context(|| self.cannot_write())?;
        let mut crc = crc32fast::Hasher::new_with_initial(self.written.checksum);
        crc.update(bytes);
        self.written.checksum = crc.finalize();
        self.written.len += bytes.len() as u64;
        Ok(())
    }

    pub fn syncer(&self) -> Syncer {
        let (file, cannot_write) = (self.file.clone(), self.cannot_write());
        Box::new(move || {
            file.iter().try_for_each(|file| file.sync()).with_context(|| cannot_write.clone())
        })
    }

    pub fn names(&self) -> FileWritten {
        FileWritten { path: self.written.path.clone(), temporary: self.temporary.clone() }
    }

    pub fn publish(&mut self) -> Result<()> {
        if self.file.is_some() {
            self.check_destination()?;
            self.disk()
                .rename(&self.temporary, &self.written.path)
                .with_context(|| self.cannot_write())?;
            self.file = None;
        }
        self.disk().sync_folder(self.folder()).with_context(|| self.cannot_write())
    }
}

impl Drop for StagedFile {
    fn drop(&mut self) {
        if self.file.is_some() && (!self.step.is_recorded() || self.written.len == 0) {
            let _ = self.disk().remove(&self.temporary);
        }
    }
}

/// `folder/.name.suffix`, which globs and most listings pass over.
fn hidden(path: &Path, suffix: &str) -> PathBuf {
    let name = path.file_name().unwrap_or_default();
    let kept = name
        .to_str()
        .map_or(name.len().min(LONGEST_NAME), |name| name.floor_char_boundary(LONGEST_NAME));
    path.with_file_name(OsString::from_vec(
        [b".", &name.as_bytes()[..kept], b".", suffix.as_bytes()].concat(),
    ))
}
