//! The rows that one worker has.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use batch_store::{Progress, Slot, StepFile, Wrapping};
use serde::{Deserialize, Serialize};

use super::Unit;
use crate::pipeline::parts::{Block, Files, Records, Spot};
use crate::secret::quoted;

/// The number of the next file to read from and, if any of it is done, where in it.
pub type Position = (u32, Option<Within>);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Within {
    pub rows: u64,
    /// The length and checksum of the whole file.
    pub file: (u64, u32),
    /// Of those rows.
    pub digest: Option<u32>,
}

/// Some of a unit's rows.
pub struct Slice<U> {
    pub file: Arc<Path>,
    pub unit: Arc<U>,
    /// How many rows of the file come before the unit.
    pub before: u64,
    pub first_row: usize,
    pub records: Range<usize>,
}

pub struct ContainerBlock<T, U> {
    pub slices: Vec<Slice<U>>,
    pub chunk_ends: Vec<(Position, Option<Progress>)>,
    /// The files that have ended, each with its chunk.
    pub finished: Vec<(usize, (Slot, StepFile))>,
    pub bytes: usize,
    json_lines: Wrapping,
    item: PhantomData<fn() -> T>,
}

impl<T, U> Default for ContainerBlock<T, U> {
    fn default() -> Self {
        let (slices, chunk_ends, finished, bytes, item) = Default::default();
        let json_lines = Wrapping { before: Vec::new(), between: "\n".into(), after: "\n".into() };
        Self { slices, chunk_ends, finished, bytes, json_lines, item }
    }
}

impl<T, U> ContainerBlock<T, U> {
    pub fn records(&self) -> usize {
        self.slices.last().map_or(0, |last| last.records.end)
    }

    #[inline]
    fn find(&self, record: usize) -> Option<(&Slice<U>, usize)> {
        let slice =
            self.slices.get(self.slices.partition_point(|slice| slice.records.end <= record))?;
        Some((slice, slice.first_row + record - slice.records.start))
    }
}

impl<T, U: Unit<T>> Block for ContainerBlock<T, U> {
    type Item = T;
    type Position = Position;

    fn position(&self, chunk: usize) -> Result<Position> {
        Ok(self.chunk_ends[chunk].0)
    }

    #[inline]
    fn decode(&self, record: usize) -> Result<T> {
        let (slice, row) = self.find(record).context("there is no such record")?;
        slice.unit.decode(row)
    }
}

impl<T, U: Unit<T>> Records for ContainerBlock<T, U> {
    fn progress(&self, chunk: usize) -> Option<Progress> {
        self.chunk_ends[chunk].1
    }

    fn spot(&self, record: usize) -> Option<Spot<'_>> {
        let (Slice { file, unit, before, .. }, row) = self.find(record)?;
        let line = unit.place(row).map(|(_, line)| line);
        Some(Spot {
            file,
            number: line.unwrap_or(before + row as u64 + 1),
            is_line: line.is_some(),
        })
    }

    fn place(&self, record: usize) -> Option<String> {
        let Some((slice, row)) = self.find(record) else {
            return Some("the end of the input".into());
        };
        Some(match slice.unit.place(row) {
            Some((sheet, row)) => {
                format!("{}, row {row} of {}", slice.file.display(), quoted(sheet))
            }
            None => self.spot(record)?.to_string(),
        })
    }

    fn raw(&self, record: usize) -> Option<(Cow<'_, [u8]>, &Wrapping)> {
        self.find(record)
            .map(|(slice, row)| (slice.unit.json(row).into_bytes().into(), &self.json_lines))
    }

    fn bytes(&self, record: usize) -> usize {
        self.find(record).map_or(0, |(slice, _)| slice.unit.bytes() / slice.unit.rows())
    }

    fn files_read(&self, chunk: usize, files: &mut Files) {
        files.extend(
            self.finished.iter().filter(|(end, _)| *end == chunk).map(|(_, file)| file.clone()),
        );
    }
}
