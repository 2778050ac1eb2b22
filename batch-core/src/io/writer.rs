//! A file as the destination of a pipeline: encoding in parallel, appending in order.

use std::path::PathBuf;

use anyhow::{Result, bail};
use batch_store::{Counts, FileWritten, Value};
use serde::{Deserialize, Serialize};

use super::format::{Columns, Envelope, WriteFormat};
use super::staged::{StagedFile, Written};
use crate::engine::Refusal;
use crate::pipeline::Lane;
use crate::pipeline::parts::{
    Cuts, Delivery, Destination, Encoder, Opening, Recovery, Syncer, Target, restore,
};
use crate::value;

/// A [`Destination`] that writes a file in format `F`, with each item exactly once.
///
/// The file replaces any earlier one of its name, atomically and only when it is whole.
#[must_use = "nothing is written until it is given to a pipeline's `write`"]
#[derive(Debug)]
pub struct FileWriter<F> {
    path: PathBuf,
    pub(super) format: F,
}

impl<F> FileWriter<F> {
    pub(super) fn new(path: PathBuf, format: F) -> Self {
        Self { path, format }
    }
}

#[derive(Serialize, Deserialize)]
struct State {
    file: Written,
    /// Set when the header is written.
    columns: Option<Columns>,
}

#[diagnostic::do_not_recommend]
impl<T, F: WriteFormat<T>> Destination<T> for FileWriter<F> {
    type Encoder = FileEncoder<F>;
    type Target = FileTarget<F>;
    const RECOVERY: Recovery = Recovery::Rewinds;

    fn prepare(
        self,
        opening: &Opening,
        saved: Option<&Value>,
    ) -> Result<(FileEncoder<F>, FileTarget<F>)> {
        let (written, columns) =
            restore::<State>(saved, "output")?.map(|state| (state.file, state.columns)).unzip();
        let file = StagedFile::open(opening.step(), &self.path, written, opening.sealed)?;
        let columns = columns.flatten();
        let target =
            FileTarget { file, format: self.format.clone(), inherited: columns.is_some(), columns };
        Ok((FileEncoder(self.format), target))
    }
}

pub struct FileEncoder<F>(F);

#[derive(Default)]
pub struct Encoded {
    bytes: Vec<u8>,
    cuts: Cuts,
    columns: Option<Columns>,
}

impl<T, F: WriteFormat<T>> Encoder<T> for FileEncoder<F> {
    type Batch = Encoded;

    fn clear(&self, batch: &mut Encoded) {
        batch.bytes.clear();
        batch.cuts.clear();
        batch.columns = batch.columns.take().or_else(|| self.0.columns());
    }

    #[inline]
    fn put(&self, batch: &mut Encoded, item: T, lane: &Lane) -> Result<()> {
        let start = batch.bytes.len();
        self.0
            .encode(&item, &mut batch.columns, &mut batch.bytes)
            .inspect_err(|_| batch.bytes.truncate(start))?;
        batch.cuts.note(lane, batch.bytes.len());
        Ok(())
    }
}

pub struct FileTarget<F> {
    file: StagedFile,
    format: F,
    columns: Option<Columns>,
    /// Whether `columns` are only known from an earlier execution, which may have been another build.
    inherited: bool,
}

impl<F: Envelope> FileTarget<F> {
    fn ensure_header(&mut self, columns: &Columns) -> Result<()> {
        match &self.columns {
            None => {
                self.file.append(&self.format.header(columns)?)?;
                self.columns = Some(columns.clone());
            }
            Some(known) if known == columns => {}
            Some(known) => {
                let change = format!(
                    "the output's columns were {} and are now {}",
                    known.join(", "),
                    columns.join(", ")
                );
                if self.inherited {
                    bail!(Refusal::new(change));
                }
                bail!("{change}; write rows that all have the same fields in the same order");
            }
        }
        self.inherited = false;
        Ok(())
    }
}

impl<F: Envelope> Target for FileTarget<F> {
    type Batch = Encoded;

    fn write(&mut self, batch: &mut Encoded, delivery: &mut Delivery) -> Result<()> {
        let bytes = &batch.bytes[batch.cuts.range(&delivery.chunks)];
        if bytes.is_empty() {
            return Ok(());
        }
        self.ensure_header(batch.columns.as_ref().unwrap_or(&Vec::new()))?;
        self.file.append(bytes)
    }

    fn state(&self) -> Result<Value> {
        value::encode(&State { file: self.file.written.clone(), columns: self.columns.clone() })
    }

    fn syncer(&self) -> Syncer {
        self.file.syncer()
    }

    fn files(&self) -> Vec<FileWritten> {
        vec![self.file.names()]
    }

    fn finish(&mut self, _: &Counts) -> Result<()> {
        match self.columns {
            None => self.ensure_header(&self.format.columns().unwrap_or_default()),
            Some(_) => Ok(()),
        }
    }

    fn publish(&mut self) -> Result<()> {
        self.file.publish()
    }
}
