//! Files that are read at offsets, as those with an index or a directory are.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use anyhow::{Context, Result, ensure};
use batch_store::{FileName, FileRead, FileStamp, StepFile};
use parking_lot::Mutex;

use super::input::{cannot_read, changed_meanwhile};
use crate::disk::{DiskFile, checksum};
use crate::engine::trusted_stamp;
use crate::location::absolute;
use crate::pipeline::parts::{Opening, Part};

/// A file at any [`Location`](crate::Location), for a [`Source`](crate::Source) to read at offsets.
///
/// A resume is refused if any of its bytes has changed, so a position need only say where in it the
/// source is, such as the number of a row group and of a row in that.
pub struct InputFile {
    name: PathBuf,
    stamp: FileStamp,
    file: Mutex<Box<dyn DiskFile>>,
}

impl InputFile {
    /// Opens a file, and reads it once for its checksum.
    pub fn open(opening: &mut Opening, location: &Path) -> Result<Self> {
        let (step, part) = (opening.step().clone(), opening.number(Part::Source));
        let disk = &step.settings().disk;
        let open = || {
            let mut file = disk.open(location)?;
            let stamp = file.stamp()?.context("this format needs a file, not a pipe")?;
            let (len, checksum) = checksum(&mut file, u64::MAX)?;
            let path = disk.resolve(location)?;
            let link = Some(absolute(location)?).filter(|name| *name != path).map(FileName);
            let stamp_as_proof = trusted_stamp(Some(stamp));
            let read =
                FileRead { path, link, stamp: stamp_as_proof, len, checksum, partial: false };
            anyhow::Ok((Self { name: location.into(), stamp, file: Mutex::new(file) }, read))
        };
        let (input, read) = open().with_context(|| cannot_read(location))?;
        step.verify_input(&read.path)?;
        opening.inputs.insert(read.path.clone());
        opening.reads_from(format!("a file of {} bytes with CRC {:08x}", read.len, read.checksum));
        let evidence =
            if opening.is_lookup { StepFile::Lookup(read) } else { StepFile::Read(read) };
        step.note_aside(evidence.clone());
        opening.phase.files_at_end.push(((part, 0), evidence));
        Ok(input)
    }

    /// Its length in bytes.
    pub fn size(&self) -> u64 {
        self.stamp.len
    }

    /// Fills `buffer` with the bytes from `offset` on, or fails. Any thread may call it.
    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let mut read = || {
            let file = &mut *self.file.lock();
            file.seek(offset)?;
            let filled = file.read_exact(buffer);
            io::Result::Ok((filled, file.stamp()?))
        };
        let (filled, now) = read().with_context(|| cannot_read(&self.name))?;
        ensure!(self.stamp.is_same_file(now), changed_meanwhile(&self.name));
        filled.with_context(|| cannot_read(&self.name))
    }
}

impl fmt::Debug for InputFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("InputFile").field(&self.name).finish()
    }
}
