//! The raw records that one worker has, and decoding them.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use batch_store::{Extent, Progress, Slot, StepFile, Wrapping};
use encoding_rs::UTF_8;

use super::input::Offset;
use super::open::{Findings, OpenFile};
use crate::files::format::{Decoder, ReadFormat, Record, hexadecimal};
use crate::pipeline::parts::{Block, Files, Records, Spot};

/// The number of the next file to read from and, once that is open, where in it.
pub type FilePosition<D> = (u32, Option<(Offset, Findings<D>)>);

type Scratch<T, F> = <<F as ReadFormat<T>>::Decoder as Decoder<T>>::Scratch;

pub struct Span {
    pub bytes: Range<usize>,
    pub line_breaks: u64,
    /// Its number in its file.
    pub number: u64,
    /// An index into the block's files.
    pub file: u32,
    pub unterminated: bool,
}

pub struct ChunkEnd {
    pub file_number: u32,
    /// With an index into the block's files.
    pub within: Option<(Offset, usize)>,
    pub progress: Option<Progress>,
}

pub struct FileBlock<T, F: ReadFormat<T>> {
    pub files: Vec<Arc<OpenFile<T, F>>>,
    /// Only grows, so that it is zeroed only once. `..framed` is records, `framed..filled` the rest.
    pub buffer: Vec<u8>,
    pub framed: usize,
    pub filled: usize,
    pub records: Vec<Span>,
    pub chunk_ends: Vec<ChunkEnd>,
    pub finished: Vec<Finished>,
    /// For records that are decoded one at a time.
    scratch: RefCell<Scratch<T, F>>,
}

/// A file that has ended.
pub struct Finished {
    pub chunk: usize,
    pub slot: Slot,
    pub evidence: StepFile,
    /// Unless it has no records.
    pub extent: Option<Extent>,
}

impl<T, F: ReadFormat<T>> Default for FileBlock<T, F> {
    fn default() -> Self {
        let (files, buffer, records, chunk_ends, finished, scratch) = Default::default();
        Self { files, buffer, framed: 0, filled: 0, records, chunk_ends, finished, scratch }
    }
}

impl<T, F: ReadFormat<T>> FileBlock<T, F> {
    fn finished_in(&self, chunk: usize) -> impl Iterator<Item = &Finished> {
        let from = self.finished.partition_point(|file| file.chunk < chunk);
        self.finished[from..].iter().take_while(move |file| file.chunk == chunk)
    }

    /// For the records that follow. It takes the place of the last file, if nothing refers to that.
    pub fn go_on_with(&mut self, file: Arc<OpenFile<T, F>>) {
        let by_records = self.records.last().map(|last| last.file as usize + 1);
        let by_chunks =
            self.chunk_ends.iter().rev().find_map(|end| end.within).map(|(_, file)| file + 1);
        self.files.truncate(by_records.max(by_chunks).unwrap_or(0));
        self.files.push(file);
    }

    /// Space for `len` more bytes.
    pub fn room(&mut self, len: usize) -> &mut [u8] {
        let end = self.filled + len;
        if self.buffer.len() < end {
            self.buffer.resize(end, 0);
        }
        &mut self.buffer[self.filled..end]
    }

    pub fn unframed(&self) -> &[u8] {
        &self.buffer[self.framed..self.filled]
    }

    /// `text` is the buffer if that is known to be text, and otherwise empty.
    #[inline(always)]
    fn decode_in(&self, record: usize, text: &str, scratch: &mut Scratch<T, F>) -> Result<T> {
        let Span { bytes, file, unterminated, .. } = &self.records[record];
        let OpenFile { decoder, encoding, .. } = &*self.files[*file as usize];
        decoder.0.decode(
            Record {
                bytes: &self.buffer[bytes.clone()],
                text: text.get(bytes.clone()),
                encoding,
                unterminated: *unterminated,
            },
            scratch,
        )
    }
}

impl<T, F: ReadFormat<T>> Block for FileBlock<T, F> {
    type Item = T;
    type Position = FilePosition<F::Dialect>;

    fn position(&self, chunk: usize) -> Result<Self::Position> {
        let ChunkEnd { file_number, within, .. } = self.chunk_ends[chunk];
        Ok((file_number, within.map(|(offset, file)| (offset, self.files[file].findings.clone()))))
    }

    fn decode(&self, record: usize) -> Result<T> {
        self.decode_in(record, "", &mut self.scratch.borrow_mut())
    }

    #[inline]
    fn decoder(&self) -> impl FnMut(usize) -> Result<T> {
        // One check of the whole block is much faster than one per record.
        let bytes = &self.buffer[..self.framed];
        let may_be_text = self.files.iter().all(|file| file.encoding == UTF_8) || bytes.is_ascii();
        let text = may_be_text.then(|| simdutf8::basic::from_utf8(bytes).ok()).flatten();
        let mut scratch = Default::default();
        #[inline(always)]
        move |record| self.decode_in(record, text.unwrap_or_default(), &mut scratch)
    }
}

impl<T, F: ReadFormat<T>> Records for FileBlock<T, F> {
    fn progress(&self, chunk: usize) -> Option<Progress> {
        self.chunk_ends[chunk].progress
    }

    #[inline]
    fn spot(&self, record: usize) -> Option<Spot<'_>> {
        let span = self.records.get(record)?;
        Some(self.files[span.file as usize].spot(span.line_breaks, span.number))
    }

    fn place(&self, record: usize) -> Option<String> {
        Some(
            self.spot(record)
                .map_or_else(|| "the end of the input".into(), |spot| spot.to_string()),
        )
    }

    fn text(&self, record: usize) -> Option<String> {
        let span = self.records.get(record)?;
        let (file, bytes) = (&self.files[span.file as usize], &self.buffer[span.bytes.clone()]);
        Some(match file.is_binary {
            true => hexadecimal(bytes),
            false => file.encoding.decode_without_bom_handling(bytes).0.into(),
        })
    }

    fn raw(&self, record: usize) -> Option<(Cow<'_, [u8]>, &Wrapping)> {
        self.records.get(record).map(|span| {
            (
                self.buffer[span.bytes.clone()].into(),
                &self.files[span.file as usize].findings.wrapping,
            )
        })
    }

    fn bytes(&self, record: usize) -> usize {
        self.records.get(record).map_or(0, |span| span.bytes.len())
    }

    fn files_read(&self, chunk: usize, files: &mut Files) {
        files.extend(self.finished_in(chunk).map(|file| (file.slot, file.evidence.clone())));
    }

    fn extents(&self, chunk: usize, extents: &mut BTreeMap<u32, Extent>) {
        let ChunkEnd { file_number, within, .. } = self.chunk_ends[chunk];
        let ended =
            self.finished_in(chunk).filter_map(|file| Some((file.slot.1, file.extent.clone()?)));
        let begun = within.filter(|(offset, _)| offset.records > 0);
        let begun =
            begun.map(|(offset, file)| (file_number, self.files[file].findings.extent(offset)));
        extents.extend(ended.chain(begun));
    }
}
