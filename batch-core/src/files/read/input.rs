//! One input file as a stream of bytes that can be framed, and that is known not to change.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use batch_store::{FileName, FileRead, FileStamp, Progress};
use crc32fast::Hasher;
use encoding_rs::{Encoding, UTF_8};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::FileReader;
use super::offsets::InputFile;
use crate::disk::{DiskFile, checksum, extend_checksum};
use crate::engine::{Refusal, StepRun, trusted_stamp};
use crate::files::charset::Transcoder;
use crate::files::compression::{Compression, Stream, is_zip};
use crate::files::format::ReadFormat;

/// Enough for a byte order mark, or a declaration of the encoding.
const START_BYTES: u64 = 128;

/// A point in the stream, with the evidence that it is still the same up to there.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Offset {
    pub bytes: u64,
    pub checksum: u32,
    pub line_breaks: u64,
    pub records: u64,
}

pub struct Input {
    /// As the user gave it, for messages.
    pub name: PathBuf,
    /// The stream's.
    pub encoding: &'static Encoding,
    pub transcoded: bool,
    /// The file's stamp, if an equal one will prove it untouched.
    pub proof: Option<FileStamp>,
    /// Resolved.
    pub path: PathBuf,
    /// At opening; `None` for a pipe.
    stamp: Option<FileStamp>,
    file: Arc<dyn DiskFile>,
    /// The length and checksum of what was read from the file, if the stream is other bytes.
    raw: Option<Arc<Mutex<(u64, u32)>>>,
    stream: Stream,
    /// Bytes that were looked at and are to be read again.
    unread: io::Cursor<Vec<u8>>,
}

struct Raw(Arc<dyn DiskFile>, Arc<Mutex<(u64, u32)>>);

impl Read for Raw {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.0.read(buffer)?;
        if Arc::strong_count(&self.1) > 1 {
            let (total, checksum) = &mut *self.1.lock();
            (*total, *checksum) = (*total + len as u64, extend_checksum(*checksum, &buffer[..len]));
        }
        Ok(len)
    }
}

impl Input {
    pub fn open<T, F: ReadFormat<T>>(
        step: &StepRun,
        name: &Path,
        reader: &FileReader<T, F>,
    ) -> Result<Self> {
        let is_resolved = reader.resolved.contains(name);
        let disk = &step.settings().disk;
        let open = || {
            let file: Arc<dyn DiskFile> = disk.open(name)?.into();
            let (stamp, raw, compression) = (file.stamp()?, Arc::default(), Compression::of(name)?);
            let mut stream: Stream = Box::new(Raw(file.clone(), Arc::clone(&raw)));
            if let Some(compression) = compression {
                stream = (compression.decompress)(stream)?;
            }
            if is_zip(name) {
                stream = reader.member.open(InputFile::open(&**disk, name)?, stream)?;
            }
            let mut start = Vec::new();
            (&mut stream).take(START_BYTES).read_to_end(&mut start)?;
            let mut encoding = reader.encoding_of(&start)?;
            let transcoded = encoding != UTF_8
                && !(encoding.is_ascii_compatible() && reader.format.can_frame(encoding));
            let mut unread = io::Cursor::new(start);
            if transcoded {
                stream =
                    Box::new(Transcoder::new(std::mem::take(&mut unread).chain(stream), encoding));
                encoding = UTF_8;
            }
            if stamp.is_none() {
                step.forbid_rewind();
            }
            let path =
                if stamp.is_some() && !is_resolved { disk.resolve(name)? } else { name.into() };
            let raw = (transcoded || compression.is_some() || is_zip(name)).then_some(raw);
            anyhow::Ok(Self {
                name: name.into(),
                encoding,
                transcoded,
                proof: trusted_stamp(stamp),
                path,
                stamp,
                file,
                raw,
                stream,
                unread,
            })
        };
        let input = open().with_context(|| cannot_read(name))?;
        step.verify_input(&input.path)?;
        Ok(input)
    }

    /// Goes to `offset`, which was reached when the file's stamp was `proof`.
    pub fn resume(&mut self, offset: Offset, proof: Option<FileStamp>) -> Result<()> {
        if proof.is_some() && proof == self.stamp && self.raw.is_none() {
            self.unread = io::Cursor::default();
            return self.file.seek(offset.bytes).with_context(|| cannot_read(&self.name));
        }
        let found = checksum(&mut (&mut self.unread).chain(&mut self.stream), offset.bytes);
        if found.with_context(|| cannot_read(&self.name))? != (offset.bytes, offset.checksum) {
            bail!(Refusal::new(format!(
                "{} has changed before line {}, in the part that is already processed; undo that \
                 change to go on (later lines may be edited)",
                self.name.display(),
                offset.line_breaks + 1,
            )));
        }
        Ok(())
    }

    /// Reads on from `offset` until it is `len` bytes into the stream, or at its end.
    pub fn skip_to(&mut self, offset: &mut Offset, len: u64) -> Result<()> {
        let mut stream = (&mut self.unread).chain(&mut self.stream);
        let (more, sum) = checksum(&mut stream, len.saturating_sub(offset.bytes))
            .with_context(|| cannot_read(&self.name))?;
        let mut crc = Hasher::new_with_initial(offset.checksum);
        crc.combine(&Hasher::new_with_initial_len(sum, more));
        (offset.bytes, offset.checksum) = (offset.bytes + more, crc.finalize());
        Ok(())
    }

    /// The next `len` bytes, or all that are left.
    pub fn take(&mut self, len: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(
            self.stamp.map_or(0, |stamp| stamp.len).min(len as u64) as usize + 1,
        );
        (&mut self.unread)
            .chain(&mut self.stream)
            .take(len as u64)
            .read_to_end(&mut bytes)
            .with_context(|| cannot_read(&self.name))?;
        self.check_unchanged().map(|()| bytes)
    }

    /// Makes `bytes[from..]` the next that are read.
    pub fn put_back(&mut self, bytes: Vec<u8>, from: usize) {
        self.unread = io::Cursor::new(bytes);
        self.unread.set_position(from as u64);
    }

    pub fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        // These are from before the last check.
        if let len @ 1.. = self.unread.read(buffer)? {
            return Ok(len);
        }
        let len = loop {
            match self.stream.read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                other => break other.with_context(|| cannot_read(&self.name))?,
            }
        };
        self.check_unchanged().map(|()| len)
    }

    pub fn progress(&self, offset: Offset) -> Option<Progress> {
        self.stamp.map(|stamp| Progress { done: self.in_file(offset).0, total: stamp.len })
    }

    /// The evidence of the file up to `offset`, which is its end unless `partial`. A pipe leaves none.
    pub fn evidence(&self, offset: Offset, partial: bool) -> Option<FileRead> {
        let ((len, checksum), path) = (self.in_file(offset), self.path.clone());
        let link =
            crate::location::absolute(&self.name).ok().filter(|name| *name != path).map(FileName);
        self.stamp.map(|_| FileRead { path, link, stamp: self.proof, len, checksum, partial })
    }

    fn in_file(&self, offset: Offset) -> (u64, u32) {
        self.raw.as_ref().map_or((offset.bytes, offset.checksum), |raw| *raw.lock())
    }

    fn check_unchanged(&self) -> Result<()> {
        let content = |stamp: Option<FileStamp>| stamp.map(|stamp| (stamp.len, stamp.modified));
        if content(self.file.stamp().with_context(|| cannot_read(&self.name))?)
            != content(self.stamp)
        {
            bail!(changed_meanwhile(&self.name));
        }
        Ok(())
    }
}

pub fn changed_meanwhile(name: &Path) -> Refusal {
    Refusal::new(format!(
        "{} changed while it was being read; when nothing writes to it any more, repeat the command",
        name.display()
    ))
}

pub fn cannot_read(name: &Path) -> String {
    format!("cannot read {}", name.display())
}
