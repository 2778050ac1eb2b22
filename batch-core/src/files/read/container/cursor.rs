//! Cutting units into chunks, in order.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use batch_store::{FileRead, Progress, StepFile};

use super::block::{ContainerBlock, Position, Slice, Within};
use super::{ContainerFormat, ContainerReader, Unit, Units};
use crate::engine::{Refusal, StepRun};
use crate::files::read::InputFile;
use crate::files::read::input::cannot_read;
use crate::files::read::list::list;
use crate::pipeline::parts::{ChunkLimit, Cursor, Filled, Opening, Part};
use crate::text::count;
use crate::work::{Ambient, catch};

pub struct ContainerCursor<T, F: ContainerFormat<T>> {
    reader: ContainerReader<T, F>,
    step: Arc<StepRun>,
    part: u32,
    /// How a file that it has read is recorded.
    read: fn(FileRead) -> StepFile,
    paths: Vec<Option<PathBuf>>,
    /// Of the file that is open, or is to be opened next.
    file_number: u32,
    current: Option<Current<F::Unit>>,
}

struct Current<U> {
    file: InputFile,
    name: Arc<Path>,
    evidence: FileRead,
    units: Units<U>,
    /// The last that has come. `units.passed` counts the rows up to its end.
    unit: Option<Arc<U>>,
    done: u64,
}

impl<U> Current<U> {
    /// The unit that has the next row, if any.
    fn unit<T>(&mut self) -> Result<Option<&Arc<U>>>
    where
        U: Unit<T>,
    {
        while self.units.passed <= self.done {
            Ambient::current().check()?;
            let Some(unit) = about(&self.file, || self.units.rest.next().transpose())? else {
                return Ok(None);
            };
            self.units.passed += unit.rows() as u64;
            self.unit = Some(Arc::new(unit));
        }
        Ok(self.unit.as_ref())
    }

    /// Of the rows that are done, if the last of them is in the unit at hand.
    fn digest<T>(&self) -> Option<u32>
    where
        U: Unit<T>,
    {
        let (unit, ahead) = (self.unit.as_ref()?, self.units.passed.checked_sub(self.done)?);
        unit.digest(unit.rows().checked_sub(ahead as usize + 1)?)
    }
}

/// A library may panic on a damaged file, and may hide that the file has changed.
fn about<T>(file: &InputFile, read: impl FnOnce() -> Result<T>) -> Result<T> {
    catch(read)
        .or_else(|error| file.check_unchanged().and(Err(error.context(cannot_read(file.name())))))
}

impl<T, F: ContainerFormat<T>> ContainerCursor<T, F> {
    pub fn open(
        reader: ContainerReader<T, F>,
        opening: &mut Opening,
        (file_number, within): Position,
    ) -> Result<Self> {
        let (part, step) = (opening.number(Part::Source), opening.step().clone());
        let paths = list(&reader.path, reader.glob, (part, file_number), opening)?;
        let read = if opening.is_lookup { StepFile::Lookup } else { StepFile::Read };
        let mut cursor = Self { reader, step, part, read, paths, file_number, current: None };
        if let Some(Some(path)) = cursor.paths.get(file_number as usize) {
            cursor.current = Some(cursor.open_file(path, within)?);
        }
        Ok(cursor)
    }

    fn open_file(&self, name: &Path, within: Option<Within>) -> Result<Current<F::Unit>> {
        let disk = &*self.step.settings().disk;
        let file = InputFile::open(disk, name).with_context(|| cannot_read(name))?;
        let evidence = about(&file, || file.evidence(disk))?;
        self.step.verify_input(&evidence.path)?;
        self.step.note_aside((self.read)(evidence.clone()));
        let (ContainerReader { format, optional, .. }, done) =
            (&self.reader, within.map_or(0, |within| within.rows));
        let changed = within
            .filter(|within| within.rows > 0 && within.file != (evidence.len, evidence.checksum));
        let refusal = || {
            Refusal::new(format!(
                "{} has changed, and its first {} may not be those that are already processed; undo that change to go on",
                name.display(),
                count(done, "row")
            ))
        };
        ensure!(changed.is_none_or(|within| within.digest.is_some()), refusal());
        let units = about(&file, || format.open(file.clone(), done, optional))?;
        ensure!(units.passed <= done, "the format has passed over rows that are not done");
        let mut current = Current { file, name: name.into(), evidence, units, unit: None, done };
        if let Some(Within { digest, .. }) = changed {
            current.done -= 1;
            current.unit()?;
            current.done += 1;
            ensure!(current.digest() == digest, refusal());
        }
        Ok(current)
    }
}

impl<T, F: ContainerFormat<T>> Cursor for ContainerCursor<T, F> {
    type Block = ContainerBlock<T, F::Unit>;

    fn begin(&mut self, block: &mut Self::Block) {
        block.slices.clear();
        block.chunk_ends.clear();
        block.finished.clear();
        block.bytes = 0;
    }

    fn read(&mut self, block: &mut Self::Block, limit: &mut ChunkLimit) -> Result<Filled> {
        let (first, first_bytes) = (block.records(), block.bytes);
        while let room @ 1.. = limit.records - (block.records() - first)
            && block.bytes - first_bytes < limit.bytes
            && let Some(path) = self.paths.get(self.file_number as usize)
        {
            let mut current = match (self.current.take(), path) {
                (Some(current), _) => current,
                (None, Some(path)) => self.open_file(path, None)?,
                (None, None) => {
                    self.file_number += 1;
                    continue;
                }
            };
            let Some(unit) = current.unit()?.cloned() else {
                if current.done == 0 {
                    tracing::warn!("{} has no records", current.name.display());
                }
                let file = ((self.part, self.file_number), (self.read)(current.evidence));
                block.finished.push((block.chunk_ends.len(), file));
                self.file_number += 1;
                continue;
            };
            let (before, each) = (
                current.units.passed - unit.rows() as u64,
                unit.bytes().div_ceil(unit.rows()).max(1),
            );
            let (first_row, start) = ((current.done - before) as usize, block.records());
            let fitting = (limit.bytes - (block.bytes - first_bytes)).div_ceil(each);
            let rows = room.min(unit.rows() - first_row).min(fitting);
            (current.done, block.bytes) = (current.done + rows as u64, block.bytes + rows * each);
            match block.slices.last_mut().filter(|last| Arc::ptr_eq(&last.unit, &unit)) {
                Some(last) => last.records.end += rows,
                None => block.slices.push(Slice {
                    file: current.name.clone(),
                    unit,
                    before,
                    first_row,
                    records: start..start + rows,
                }),
            }
            self.current = Some(current);
        }
        let within = self.current.as_ref().map(|current @ Current { evidence, .. }| Within {
            rows: current.done,
            file: (evidence.len, evidence.checksum),
            digest: current.digest(),
        });
        let progress = match self.paths.len() {
            1 => block.slices.last().and_then(|last| last.unit.progress()),
            files => Some(Progress { done: self.file_number.into(), total: files as u64 }),
        };
        block.chunk_ends.push(((self.file_number, within), progress));
        Ok(Filled::Chunk(block.records() - first))
    }

    fn is_full(&self, block: &Self::Block, bytes: usize) -> bool {
        block.bytes >= bytes
    }

    fn is_exhausted(&self) -> bool {
        self.file_number as usize >= self.paths.len()
    }
}
