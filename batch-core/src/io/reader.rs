//! A file as the source of a pipeline: framing in order, decoding in parallel.

use std::marker::PhantomData;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use batch_store::{FileRead, FileStamp, Progress, Value};
use serde::{Deserialize, Serialize};

use super::format::{Decoder, Framer, HEAD_BYTES, Head, ReadFormat, count_line_breaks};
use super::input::{Input, Offset};
use crate::pipeline::parts::{ChunkLimit, Feed, Flow, Opening, Records};
use crate::pipeline::{BadRecord, Lane, Pipeline};
use crate::text::{count, quoted};
use crate::value;

const READ_BYTES: usize = 64 << 10;
/// Small enough that a block and its output stay in a core's cache.
const BLOCK_BYTES: usize = 256 << 10;
const MAX_RECORD_BYTES: usize = 16 << 20;

/// A [`Pipeline`] that reads items of type `T` from a file in format `F`.
#[must_use = "a pipeline does nothing until `write` or `fold` runs it"]
#[derive(Debug)]
pub struct FileReader<T, F> {
    path: PathBuf,
    pub(super) format: F,
    max_record_bytes: usize,
    item: PhantomData<fn() -> T>,
}

impl<T, F> FileReader<T, F> {
    pub(super) fn new(path: PathBuf, format: F) -> Self {
        Self { path, format, max_record_bytes: MAX_RECORD_BYTES, item: PhantomData }
    }

    /// Refuses a record that is longer than this. The default is 16 MiB.
    pub fn max_record_bytes(self, limit: usize) -> Self {
        Self { max_record_bytes: limit, ..self }
    }
}

#[derive(Serialize, Deserialize)]
struct Position<D> {
    offset: Offset,
    /// Whether the last record ended only because the file did.
    unterminated: bool,
    proof: Option<FileStamp>,
    dialect: D,
}

impl<T, F: ReadFormat<T>> Pipeline for FileReader<T, F> {
    type Item = T;
    type Feed = FileFeed<F::Dialect>;
    type Flow = FileFlow<T, F>;

    fn assemble(self, opening: &mut Opening) -> Result<(Self::Feed, Self::Flow)> {
        let mut input = Input::open(opening.step(), &self.path)?;
        let in_file = || self.path.display().to_string();
        let (dialect, offset, header) = match opening.position::<Position<F::Dialect>>()? {
            Some(Position { offset, unterminated, proof, dialect }) => {
                input.resume(offset, proof)?;
                let next = input.take(1)?;
                if unterminated && !matches!(next[..], [] | [b'\r' | b'\n']) {
                    bail!(input.changed_before(offset));
                }
                input.put_back(next, 0);
                (dialect, offset, opening.step().edit(|record| record.reject_header.clone()))
            }
            None => {
                let bytes = input.take(HEAD_BYTES)?;
                let head =
                    Head { path: &self.path, bytes: &bytes, whole: bytes.len() < HEAD_BYTES };
                let (dialect, len) = self.format.sniff(&head).with_context(in_file)?;
                let header = bytes[..len].to_vec();
                input.put_back(bytes, len);
                let offset = Offset {
                    bytes: len as u64,
                    checksum: crc32fast::hash(&header),
                    line_breaks: count_line_breaks(&header),
                };
                (dialect, offset, header)
            }
        };
        let decoder = self.format.decoder(&dialect).with_context(in_file)?;
        let file = Arc::new(OpenFile {
            name: self.path,
            len: input.stamp.map(|stamp| stamp.len),
            proof: input.proof,
            dialect,
        });
        let feed = FileFeed {
            input,
            file,
            offset,
            header,
            limit: self.max_record_bytes,
            carry: Vec::new(),
            at_end: false,
            blanks: 0,
        };
        Ok((feed, FileFlow(decoder, PhantomData)))
    }
}

/// What all blocks of a file share.
struct OpenFile<D> {
    name: PathBuf,
    len: Option<u64>,
    proof: Option<FileStamp>,
    dialect: D,
}

impl<D> OpenFile<D> {
    fn position(&self, line_breaks: u64) -> String {
        format!("{}, line {}", self.name.display(), line_breaks + 1)
    }
}

pub struct FileBlock<D> {
    file: Option<Arc<OpenFile<D>>>,
    /// Only grows, so that it is zeroed only once. `..framed` is records, `framed..filled` the rest.
    buffer: Vec<u8>,
    framed: usize,
    filled: usize,
    /// Each record's bytes, and the line breaks before it.
    records: Vec<(Range<usize>, u64)>,
    chunk_ends: Vec<(Offset, bool)>,
}

impl<D> Default for FileBlock<D> {
    fn default() -> Self {
        Self {
            file: None,
            buffer: Vec::new(),
            framed: 0,
            filled: 0,
            records: Vec::new(),
            chunk_ends: Vec::new(),
        }
    }
}

impl<D> FileBlock<D> {
    fn room(&mut self, len: usize) -> &mut [u8] {
        let end = self.filled + len;
        if self.buffer.len() < end {
            self.buffer.resize(end, 0);
        }
        &mut self.buffer[self.filled..end]
    }
}

impl<D: Framer> Records for FileBlock<D> {
    fn checkpoint(&self, chunk: usize) -> Result<(Value, Option<Progress>)> {
        let file = self.file.as_ref().context("the block has no file")?;
        let (offset, unterminated) = self.chunk_ends[chunk];
        let position = Position { offset, unterminated, proof: file.proof, dialect: &file.dialect };
        Ok((
            value::encode(&position)?,
            file.len.map(|total| Progress { done: offset.bytes, total }),
        ))
    }

    fn position(&self, record: usize) -> Option<String> {
        let file = self.file.as_ref()?;
        Some(match self.records.get(record) {
            Some((_, line_breaks)) => file.position(*line_breaks),
            None => format!("the end of {}", file.name.display()),
        })
    }

    fn raw(&self, record: usize) -> Option<&[u8]> {
        self.records.get(record).map(|(bytes, _)| &self.buffer[bytes.clone()])
    }
}

pub struct FileFeed<D> {
    input: Input,
    file: Arc<OpenFile<D>>,
    /// After the last record framed. The checksum lags until the end of the chunk.
    offset: Offset,
    header: Vec<u8>,
    limit: usize,
    /// Bytes that were read for the last block and belong to the next.
    carry: Vec<u8>,
    at_end: bool,
    blanks: u64,
}

impl<D: Framer> FileFeed<D> {
    /// Moves the offset past the framed bytes from `from` on.
    fn digest(&mut self, block: &FileBlock<D>, from: usize) {
        let mut crc = crc32fast::Hasher::new_with_initial(self.offset.checksum);
        crc.update(&block.buffer[from..block.framed]);
        self.offset.checksum = crc.finalize();
        self.offset.bytes += (block.framed - from) as u64;
    }

    fn refill(&mut self, block: &mut FileBlock<D>) -> Result<()> {
        // Blank lines after the last record need no keeping, however many there are.
        let keep = block.records.last().map_or(0, |(bytes, _)| bytes.end);
        block.buffer.copy_within(block.framed..block.filled, keep);
        (block.framed, block.filled) = (keep, keep + block.filled - block.framed);
        // Doubling keeps the rescanning of a long record linear.
        let wanted = READ_BYTES.max(block.filled - block.framed);
        let len = self.input.read(block.room(wanted))?;
        block.filled += len;
        self.at_end = len == 0;
        Ok(())
    }

    #[cold]
    fn too_long(&self) -> anyhow::Error {
        let message = format!(
            "this record is longer than {} bytes; look for a quote that is never closed, or raise \
             `max_record_bytes`",
            self.limit
        );
        anyhow::anyhow!(message).context(self.file.position(self.offset.line_breaks))
    }
}

impl<D: Framer> Feed for FileFeed<D> {
    type Block = FileBlock<D>;

    fn begin(&mut self, block: &mut FileBlock<D>) {
        block.file = Some(self.file.clone());
        block.records.clear();
        block.chunk_ends.clear();
        (block.framed, block.filled) = (0, 0);
        block.room(self.carry.len()).copy_from_slice(&self.carry);
        block.filled = self.carry.len();
    }

    fn read_chunk(
        &mut self,
        block: &mut FileBlock<D>,
        limit: &ChunkLimit,
        _: &mut u64,
    ) -> Result<usize> {
        let (first, mut digested) = (block.records.len(), block.framed);
        while block.records.len() - first < limit.records {
            let rest = &block.buffer[block.framed..block.filled];
            let frame = match rest {
                [] if self.at_end => break,
                [] => None,
                _ => self
                    .file
                    .dialect
                    .frame(rest, self.at_end)
                    .with_context(|| self.file.position(self.offset.line_breaks))?,
            };
            if frame.map_or(rest.len(), |frame| frame.len) > self.limit {
                return Err(self.too_long());
            }
            let Some(frame) = frame else {
                self.digest(block, digested);
                self.refill(block)?;
                digested = block.framed;
                continue;
            };
            if frame.blank {
                self.blanks += 1;
            } else {
                block
                    .records
                    .push((block.framed..block.framed + frame.len, self.offset.line_breaks));
            }
            block.framed += frame.len;
            self.offset.line_breaks += frame.line_breaks;
        }
        self.digest(block, digested);
        let unterminated =
            block.buffer[..block.framed].last().is_some_and(|last| !matches!(last, b'\n' | b'\r'));
        block.chunk_ends.push((self.offset, unterminated && self.at_end));
        if block.records.len() == first && self.blanks > 0 {
            tracing::info!(
                "passed over {} in {}",
                count(self.blanks, "empty row"),
                self.file.name.display()
            );
        }
        Ok(block.records.len() - first)
    }

    fn is_full(&self, block: &FileBlock<D>) -> bool {
        block.framed >= BLOCK_BYTES
    }

    fn end(&mut self, block: &FileBlock<D>) {
        self.carry.clear();
        self.carry.extend_from_slice(&block.buffer[block.framed..block.filled]);
    }

    fn files_read(&self) -> Vec<FileRead> {
        let Offset { bytes: len, checksum, .. } = self.offset;
        let read =
            |_| FileRead { path: self.input.path.clone(), stamp: self.input.proof, len, checksum };
        self.input.stamp.iter().map(read).collect()
    }

    fn reject_header(&self) -> Vec<u8> {
        self.header.clone()
    }
}

pub struct FileFlow<T, F: ReadFormat<T>>(F::Decoder, PhantomData<fn() -> T>);

impl<T, F: ReadFormat<T>> Flow for FileFlow<T, F> {
    type Block = FileBlock<F::Dialect>;
    type Item = T;

    #[inline]
    fn run(
        &self,
        block: &mut Self::Block,
        lane: &mut Lane,
        out: impl FnMut(T, &mut Lane) -> Result<()>,
    ) {
        let bytes = &block.buffer[..block.framed];
        // One check of the whole block is much faster than one per record.
        let text = simdutf8::basic::from_utf8(bytes).unwrap_or_default();
        let decode = |record: usize| {
            let range = block.records[record].0.clone();
            self.0.decode(text.get(range.clone()).map_or_else(|| record_text(&bytes[range]), Ok)?)
        };
        lane.read_each(decode, out);
    }
}

fn record_text(record: &[u8]) -> Result<&str> {
    str::from_utf8(record).map_err(|_| {
        let lossy = format!(": {}", quoted(String::from_utf8_lossy(record).trim_end()));
        BadRecord::new(None, "the row is not UTF-8; save the file as UTF-8", Some(lossy)).into()
    })
}
