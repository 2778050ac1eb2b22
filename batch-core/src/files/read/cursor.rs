//! Cutting files into records, in order.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use batch_store::{Extent, FileRead, Progress, StepFile};

use super::FileReader;
use super::block::{ChunkEnd, FileBlock, FilePosition, Finished, Span};
use super::input::Offset;
use super::list::list;
use super::open::Current;
use crate::disk::extend_checksum;
use crate::engine::StepRun;
use crate::files::format::{Bounds, Framer, ReadFormat, frame_line};
use crate::pipeline::parts::{ChunkLimit, Cursor, Filled, Opening, Part};
use crate::secret::quoted;
use crate::text::count;
use crate::work::Ambient;

const READ_BYTES: usize = 64 << 10;

pub struct FileCursor<T, F: ReadFormat<T>> {
    reader: FileReader<T, F>,
    step: Arc<StepRun>,
    ambient: Arc<Ambient>,
    part: u32,
    /// How a file that it has read is recorded.
    read: fn(FileRead) -> StepFile,
    /// `None` for a file that the run goes on without.
    paths: Vec<Option<PathBuf>>,
    /// Of the file that is open, or is to be opened next.
    file_number: u32,
    current: Option<Current<T, F>>,
    progress: Option<Progress>,
    /// Bytes that were read for the last block and belong to the next.
    carry: Vec<u8>,
}

/// What lies at the start of the unframed bytes.
enum Next {
    Bounds(Bounds),
    /// The lines of the trailer, and the end of the file.
    Trailer(Vec<String>),
    End,
    NeedsBytes,
}

/// How many more records a chunk may take, and how many more bytes.
#[derive(Clone, Copy)]
struct Room {
    records: usize,
    bytes: usize,
}

/// Frames on their way into a block, with all that they change held close at hand.
struct Run<'a> {
    records: &'a mut Vec<Span>,
    file: u32,
    framed: usize,
    room: Room,
    offset: Offset,
    blanks: u64,
}

impl<'a> Run<'a> {
    #[inline(always)]
    fn at<T, F: ReadFormat<T>>(
        &Current { offset, blanks, .. }: &Current<T, F>,
        framed: usize,
        room: &Room,
        records: &'a mut Vec<Span>,
        file: u32,
    ) -> Self {
        Self { records, file, framed, room: *room, offset, blanks }
    }

    #[inline(always)]
    fn add(&mut self, Bounds { content, len, line_breaks, blank }: Bounds, unterminated: bool) {
        let Self { room, offset, .. } = self;
        room.bytes = room.bytes.saturating_sub(len);
        if blank {
            self.blanks += 1;
        } else {
            self.records.push(Span {
                bytes: self.framed..self.framed + content,
                line_breaks: offset.line_breaks,
                number: offset.records,
                file: self.file,
                unterminated,
            });
            offset.records += 1;
            room.records = if room.bytes == 0 { 0 } else { room.records - 1 };
        }
        self.framed += len;
        offset.line_breaks += line_breaks;
    }

    /// Returns how much of the block is framed.
    #[inline(always)]
    fn end<T, F: ReadFormat<T>>(self, current: &mut Current<T, F>, room: &mut Room) -> usize {
        (current.offset, current.blanks, *room) = (self.offset, self.blanks, self.room);
        self.framed
    }
}

impl<T, F: ReadFormat<T>> FileCursor<T, F> {
    pub fn open(
        mut reader: FileReader<T, F>,
        opening: &mut Opening,
        position: Option<FilePosition<F::Dialect>>,
    ) -> Result<Self> {
        reader.is_loaded = !opening.fences.is_empty();
        let (part, step) = (opening.number(Part::Source), opening.step().clone());
        let (mut file_number, mut within) = position.unwrap_or_default();
        reader.text.encoding.take_if(|label| reader.format.take_encoding(label));
        let paths = list(&reader.path, reader.glob, (part, file_number), opening)?;
        reader.resolved.clone_from(&opening.inputs);
        while let Some(None) = paths.get(file_number as usize) {
            (file_number, within) = (file_number + 1, None);
        }
        let current = paths
            .get(file_number as usize)
            .and_then(Option::as_ref)
            .map(|path| reader.open_file(&step, path, within, None))
            .transpose()?;
        Ok(Self {
            reader,
            step,
            ambient: Ambient::current(),
            part,
            read: if opening.is_lookup { StepFile::Lookup } else { StepFile::Read },
            paths,
            file_number,
            current,
            progress: None,
            carry: Vec::new(),
        })
    }

    /// Frames records of one file while there is `room`; returns whether the file has ended.
    fn frame_records(
        &self,
        current: &mut Current<T, F>,
        block: &mut FileBlock<T, F>,
        room: &mut Room,
    ) -> Result<bool> {
        let mut digested = block.framed;
        let trailer = loop {
            self.frame_many(current, block, room);
            let rest = block.unframed();
            // A last record without a terminator must be committed with the end of its file, or
            // a restart could not tell that it has grown.
            if room.records == 0 && !(current.at_end && rest.is_empty()) {
                digest(current, block, digested);
                return Ok(false);
            }
            let place = || {
                current.file.spot(current.offset.line_breaks, current.offset.records).to_string()
            };
            let next = match self.next(current, rest) {
                Ok(next) => next,
                Err(error) => return Err(error.context(place())),
            };
            match next {
                Next::Bounds(frame) => {
                    let unterminated = current.at_end && frame.content == rest.len();
                    let changed = current
                        .file
                        .findings
                        .dialect
                        .after(&rest[..frame.len])
                        .with_context(place)?;
                    let file = block.files.len() as u32 - 1;
                    let mut run = Run::at(current, block.framed, room, &mut block.records, file);
                    run.add(frame, unterminated);
                    block.framed = run.end(current, room);
                    if let Some(dialect) = changed {
                        current.file = Arc::new(self.reader.reframe(&current.file, dialect)?);
                        block.go_on_with(current.file.clone());
                    }
                }
                Next::NeedsBytes => {
                    digest(current, block, digested);
                    self.refill(current, block)?;
                    digested = block.framed;
                }
                Next::Trailer(lines) => break Some(lines),
                Next::End => break None,
            }
        };
        block.framed = block.filled;
        digest(current, block, digested);
        (current.file.findings.dialect.check_end())
            .and_then(|()| self.check_trailer(trailer, current.offset.records))
            .with_context(|| current.file.name.display().to_string())
            .map(|()| true)
    }

    /// Takes the records ahead that need no special care.
    #[inline(never)]
    fn frame_many(
        &self,
        current: &mut Current<T, F>,
        block: &mut FileBlock<T, F>,
        room: &mut Room,
    ) {
        let (bytes, file) = (&block.buffer[..block.filled], block.files.len() as u32 - 1);
        let mut run = Run::at(current, block.framed, room, &mut block.records, file);
        let (limit, trailer) = (self.reader.max_record_bytes, current.file.trailer.first());
        current.file.findings.dialect.frame_many(
            &bytes[block.framed..],
            #[inline(always)]
            |frame| {
                let is_plain = run.room.records > 0
                    && frame.content <= limit
                    && trailer.is_none_or(|first| !may_start_trailer(&bytes[run.framed..], first));
                if is_plain {
                    run.add(frame, false);
                }
                is_plain
            },
        );
        block.framed = run.end(current, room);
    }

    #[inline]
    fn next(&self, current: &Current<T, F>, rest: &[u8]) -> Result<Next> {
        let next = match (rest, current.file.trailer.first()) {
            ([], _) if current.at_end => return Ok(Next::End),
            ([], _) => return Ok(Next::NeedsBytes),
            (_, Some(first)) if let Some(trailer) = trailer_at(current, rest, first) => trailer,
            _ => current
                .file
                .findings
                .dialect
                .frame(rest, current.at_end)?
                .map_or(Next::NeedsBytes, Next::Bounds),
        };
        let limit = self.reader.max_record_bytes;
        match next {
            Next::Bounds(frame) if frame.content <= limit => Ok(next),
            // The frame may be whole but for its terminator.
            Next::NeedsBytes | Next::Trailer(_) if rest.len() <= limit.saturating_add(2) => {
                Ok(next)
            }
            _ => Err(anyhow!(
                "this record is longer than {limit} bytes; look for a quote that is never closed, or raise `.max_record_bytes(..)`"
            )),
        }
    }

    fn refill(&self, current: &mut Current<T, F>, block: &mut FileBlock<T, F>) -> Result<()> {
        self.ambient.check()?;
        // Blank lines after the last record need no keeping, however many there are.
        let keep = block.records.last().map_or(0, |last| last.bytes.end);
        let unframed = block.framed..block.filled;
        (block.framed, block.filled) = (keep, keep + unframed.len());
        block.buffer.copy_within(unframed.clone(), keep);
        // A long record is scanned again after each refill; doubling keeps that linear.
        loop {
            let len = current.input.read(block.room(READ_BYTES))?;
            block.filled += len;
            current.at_end = len == 0;
            let pending = block.filled - block.framed;
            if len == 0
                || unframed.len() < READ_BYTES
                || pending >= unframed.len() * 2
                || pending > self.reader.max_record_bytes
            {
                return Ok(());
            }
        }
    }

    fn check_trailer(&self, lines: Option<Vec<String>>, records: u64) -> Result<()> {
        match (lines, &self.reader.check_trailer) {
            (None, _) if let Some(first) = self.reader.trailer.first() => {
                bail!(
                    "the file does not end with its trailer, which starts with {}; it may have been cut off",
                    quoted(first)
                )
            }
            (lines, Some(check)) => check(&lines.unwrap_or_default(), records)
                .context("the trailer does not fit the file"),
            (_, None) => Ok(()),
        }
    }

    fn close(&mut self, current: &Current<T, F>, block: &mut FileBlock<T, F>) {
        if current.offset.records == 0 {
            tracing::warn!("{} has no records", current.file.name.display());
        }
        if current.blanks > 0 && F::Dialect::HAS_ROWS {
            tracing::info!(
                "passed over {} in {}",
                count(current.blanks, "empty row"),
                current.file.name.display()
            );
        }
        let evidence = current.input.evidence(current.offset, false).map(self.read);
        evidence.iter().for_each(|file| self.step.note_aside(file.clone()));
        let (chunk, slot) = (block.chunk_ends.len(), (self.part, self.file_number));
        block.finished.extend(evidence.map(|evidence| Finished {
            chunk,
            slot,
            evidence,
            extent:
                (current.offset.records > 0).then(|| current.file.findings.extent(current.offset)),
        }));
        self.file_number += 1;
    }
}

/// Moves the offset past the framed bytes from `from` on.
fn digest<T, F: ReadFormat<T>>(current: &mut Current<T, F>, block: &FileBlock<T, F>, from: usize) {
    current.offset.checksum =
        extend_checksum(current.offset.checksum, &block.buffer[from..block.framed]);
    current.offset.bytes += (block.framed - from) as u64;
}

pub(super) fn starts(line: &[u8], start: &[u8]) -> bool {
    line.starts_with(start) || line.strip_prefix(b"\"").is_some_and(|line| line.starts_with(start))
}

fn may_start_trailer(rest: &[u8], first: &[u8]) -> bool {
    rest.len() <= first.len() || starts(rest, first)
}

/// The trailer, if `rest` is it; or that this cannot be told yet. A record may start like it too.
fn trailer_at<T, F: ReadFormat<T>>(
    current: &Current<T, F>,
    mut rest: &[u8],
    first: &[u8],
) -> Option<Next> {
    if !may_start_trailer(rest, first) {
        return None;
    }
    let (mut expected, mut lines) = (current.file.trailer.iter(), Vec::new());
    while !rest.is_empty() {
        let Some(Bounds { content, len, .. }) = frame_line(rest, current.at_end) else {
            return Some(Next::NeedsBytes);
        };
        if rest[..content].iter().any(|byte| !b" \t,;|".contains(byte)) {
            expected.next().filter(|start| starts(&rest[..content], start))?;
            lines.push(
                current
                    .file
                    .encoding
                    .decode_without_bom_handling_and_without_replacement(&rest[..content])?
                    .into_owned(),
            );
        }
        rest = &rest[len..];
    }
    if current.at_end {
        expected.next().is_none().then_some(Next::Trailer(lines))
    } else {
        Some(Next::NeedsBytes)
    }
}

impl<T, F: ReadFormat<T>> Cursor for FileCursor<T, F> {
    type Block = FileBlock<T, F>;

    fn begin(&mut self, block: &mut Self::Block) {
        block.files.clear();
        block.files.extend(self.current.as_ref().map(|current| current.file.clone()));
        block.records.clear();
        block.chunk_ends.clear();
        block.finished.clear();
        (block.framed, block.filled) = (0, 0);
        block.room(self.carry.len()).copy_from_slice(&self.carry);
        block.filled = self.carry.len();
    }

    fn read(&mut self, block: &mut Self::Block, limit: &mut ChunkLimit) -> Result<Filled> {
        let first = block.records.len();
        let mut room = Room { records: limit.records, bytes: limit.bytes };
        while room.records > 0
            && let Some(path) = self.paths.get(self.file_number as usize)
        {
            let Some(path) = path else {
                self.file_number += 1;
                continue;
            };
            let mut current = match self.current.take() {
                Some(current) => current,
                None => self
                    .reader
                    .open_file(&self.step, path, None, block.files.last().map(|last| &**last))
                    .inspect(|opened| block.files.push(opened.file.clone()))?,
            };
            let ended = self.frame_records(&mut current, block, &mut room)?;
            self.progress = current.input.progress(current.offset);
            if ended { self.close(&current, block) } else { self.current = Some(current) }
        }
        let by_files = Progress { done: self.file_number.into(), total: self.paths.len() as u64 };
        block.chunk_ends.push(ChunkEnd {
            file_number: self.file_number,
            within: self.current.as_ref().map(|current| (current.offset, block.files.len() - 1)),
            progress: if self.paths.len() > 1 { Some(by_files) } else { self.progress },
        });
        Ok(Filled::Chunk(block.records.len() - first))
    }

    fn starts_with(&self, extents: &[&Extent]) -> Result<Option<Vec<bool>>> {
        self.reader.starts_with(&self.step, self.paths.iter().flatten(), extents)
    }

    fn is_full(&self, block: &Self::Block, bytes: usize) -> bool {
        block.framed >= bytes
    }

    fn is_exhausted(&self) -> bool {
        self.file_number as usize >= self.paths.len()
    }

    fn end(&mut self, block: &Self::Block) {
        self.carry.clear();
        self.carry.extend_from_slice(block.unframed());
        if !self.step.is_recorded()
            && let Some(Current { input, offset, .. }) = &self.current
            && let Some(read) = input.evidence(*offset, true)
        {
            self.step.note_aside((self.read)(read));
        }
    }
}
