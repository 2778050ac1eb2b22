//! One input file as a stream of bytes that is known not to change.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use batch_store::FileStamp;
use serde::{Deserialize, Serialize};

use crate::disk::{DiskFile, checksum};
use crate::engine::{Refusal, StepRun, trusted_stamp};

/// A point in a file, with the evidence that the file is still the same up to there.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Offset {
    pub bytes: u64,
    pub checksum: u32,
    pub line_breaks: u64,
}

pub struct Input {
    /// As the user gave it, for messages.
    pub name: PathBuf,
    pub path: PathBuf,
    /// At opening; `None` for a pipe.
    pub stamp: Option<FileStamp>,
    /// The same, if an equal stamp will prove the file untouched.
    pub proof: Option<FileStamp>,
    file: Box<dyn DiskFile>,
    /// Bytes that were looked at and are to be read again.
    unread: io::Cursor<Vec<u8>>,
}

impl Input {
    pub fn open(step: &StepRun, name: &Path) -> Result<Self> {
        let disk = &step.settings().disk;
        let open = || {
            let file = disk.open(name)?;
            let stamp = file.stamp()?;
            let path = if stamp.is_some() { disk.resolve(name)? } else { name.into() };
            io::Result::Ok(Self {
                name: name.into(),
                path,
                stamp,
                proof: trusted_stamp(stamp),
                file,
                unread: io::Cursor::default(),
            })
        };
        let input = open().with_context(|| format!("cannot read {}", name.display()))?;
        step.verify_input(&input.path)?;
        Ok(input)
    }

    /// Goes to `offset`, which was reached when the file's stamp was `proof`.
    pub fn resume(&mut self, offset: Offset, proof: Option<FileStamp>) -> Result<()> {
        if proof.is_some() && proof == self.stamp {
            return self.file.seek(offset.bytes).with_context(|| self.cannot_read());
        }
        if checksum(&mut self.file, offset.bytes).with_context(|| self.cannot_read())?
            != (offset.bytes, offset.checksum)
        {
            bail!(self.changed_before(offset));
        }
        Ok(())
    }

    pub fn changed_before(&self, offset: Offset) -> Refusal {
        Refusal::new(format!(
            "{} has changed before line {}, in the part that is already processed; undo that change \
             to go on (later lines may be edited)",
            self.name.display(),
            offset.line_breaks + 1,
        ))
    }

    /// The next `len` bytes, or all that are left.
    pub fn take(&mut self, len: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(
            self.stamp.map_or(0, |stamp| stamp.len).min(len as u64) as usize + 1,
        );
        (&mut self.file)
            .take(len as u64)
            .read_to_end(&mut bytes)
            .with_context(|| self.cannot_read())?;
        self.check_unchanged().map(|()| bytes)
    }

    /// Makes `bytes[from..]` the next that are read.
    pub fn put_back(&mut self, bytes: Vec<u8>, from: usize) {
        self.unread = io::Cursor::new(bytes);
        self.unread.set_position(from as u64);
    }

    pub fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let len = loop {
            match (&mut self.unread).chain(&mut self.file).read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                other => break other.with_context(|| self.cannot_read())?,
            }
        };
        self.check_unchanged().map(|()| len)
    }

    fn check_unchanged(&self) -> Result<()> {
        let content = |stamp: Option<FileStamp>| stamp.map(|stamp| (stamp.len, stamp.modified));
        if content(self.file.stamp().with_context(|| self.cannot_read())?) != content(self.stamp) {
            bail!(Refusal::new(format!(
                "{} changed while it was being read; when nothing writes to it any more, repeat the command",
                self.name.display()
            )));
        }
        Ok(())
    }

    fn cannot_read(&self) -> String {
        format!("cannot read {}", self.name.display())
    }
}
