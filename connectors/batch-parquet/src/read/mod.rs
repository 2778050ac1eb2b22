//! Row groups as batches of rows.

mod batch;
mod leaf;
mod plan;

use std::io::{BufReader, Read};
use std::sync::Arc;

use batch_core::connect::{ContainerFormat, InputFile, Units};
use batch_core::rows::{Heading, Kind, Mapping, Shape, TimeUnit, Type};
use batch_core::{Context, Progress, Result, ensure};
use bytes::Bytes;
use parquet::basic::{Compression, ConvertedType, LogicalType, Type as Physical};
use parquet::column::reader::{ColumnReader, get_column_reader};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length, SerializedPageReader};
use serde::de::DeserializeOwned;

use self::batch::{Batch, Table};
use self::leaf::Leaf;
use self::plan::Plan;
use crate::Parquet;

const BATCH_ROWS: u64 = 4096;
const BATCH_BYTES: u64 = 1 << 20;

impl<T: DeserializeOwned> ContainerFormat<T> for Parquet {
    type Unit = Batch;

    fn open(&self, file: InputFile, done: u64, optional: &[String]) -> Result<Units<Batch>> {
        let file = Arc::new(File(file));
        let metadata = ParquetMetaDataReader::new().parse_and_finish(&*file);
        let metadata = metadata
            .context("it does not end as a Parquet file does, so it may have been cut off")?;
        let schema = metadata.file_metadata().schema_descr();
        let mut plan = Plan::new(schema)?;
        let names = Vec::from_iter(plan.columns.iter().map(|(name, _)| name.clone()));
        let mapping = Mapping::new::<T>(Heading { names: &names, optional, ..Heading::default() })?;
        mapping.check_distinct()?;

        let mut is_needed = vec![false; plan.types.len()];
        for (column, (_, node)) in
            plan.columns.iter().enumerate().filter(|(column, _)| mapping.reads(*column))
        {
            is_needed[node.leaves.clone()].fill(true);
            node.each_leaf(&[&mapping.keys()[column]], &mut |leaf, path| {
                // INT96 does not say whether it is in UTC.
                if schema.column(leaf).physical_type() == Physical::INT96
                    && Shape::at::<T>(path).kind == Kind::Timestamp
                {
                    plan.types[leaf] = Type::Timestamp(TimeUnit::Nanos);
                }
            });
        }
        let chunks =
            metadata.row_groups().iter().flat_map(|group| group.columns().iter().zip(&is_needed));
        chunks
            .filter(|(_, is_needed)| **is_needed)
            .try_for_each(|(chunk, _)| check_readable(chunk))?;
        let sizes: Vec<u64> = metadata
            .row_groups()
            .iter()
            .map(|group| group.num_rows().try_into())
            .collect::<Result<_, _>>()?;
        let mut progress =
            Progress { done: 0, total: sizes.iter().fold(0, |sum, size| size.saturating_add(sum)) };
        let mut next_group = 0;
        while let Some(size) = sizes.get(next_group).filter(|size| **size <= done - progress.done) {
            (progress.done, next_group) = (progress.done + size, next_group + 1);
        }
        let table = Arc::new(Table { plan, mapping });
        let mut groups = Groups {
            file,
            metadata,
            table,
            is_needed,
            next_group,
            readers: Vec::new(),
            left: 0,
            batch_rows: 0,
            progress,
        };
        Ok(Units {
            passed: progress.done,
            rest: Box::new(std::iter::from_fn(move || groups.batch().transpose())),
        })
    }
}

fn check_readable(chunk: &ColumnChunkMetaData) -> Result<()> {
    let (leaf, name) = (chunk.column_descr(), chunk.column_path());
    ensure!(
        !matches!(chunk.compression(), Compression::BROTLI(_) | Compression::LZO),
        "its column {name} has the codec Brotli or LZO, and only snappy, gzip, zstd and LZ4 can be read"
    );
    ensure!(
        leaf.converted_type() != ConvertedType::INTERVAL
            && leaf.logical_type_ref() != Some(&LogicalType::Float16),
        "its column {name} is an interval or a float of 16 bits, which cannot be read; use a struct without that field"
    );
    Ok(())
}

struct Groups {
    file: Arc<File>,
    metadata: ParquetMetaData,
    table: Arc<Table>,
    /// For each leaf.
    is_needed: Vec<bool>,
    next_group: usize,
    /// Of the group at hand, which has so many rows `left`.
    readers: Vec<Option<ColumnReader>>,
    left: u64,
    batch_rows: u64,
    progress: Progress,
}

impl Groups {
    fn batch(&mut self) -> Result<Option<Batch>> {
        while self.left == 0 {
            if self.next_group == self.metadata.num_row_groups() {
                return Ok(None);
            }
            self.open_group()?;
        }
        let (rows, schema) =
            (self.left.min(self.batch_rows), self.metadata.file_metadata().schema_descr());
        (self.left, self.progress.done) = (self.left - rows, self.progress.done + rows);
        let read = |(reader, column): (
            &mut Option<ColumnReader>,
            &Arc<parquet::schema::types::ColumnDescriptor>,
        )| {
            let leaf =
                reader.as_mut().map(|reader| Leaf::read(reader, column, rows as usize)).transpose();
            leaf.with_context(|| {
                format!("in the column {} of row group {}", column.path(), self.next_group)
            })
        };
        let leaves =
            self.readers.iter_mut().zip(schema.columns()).map(read).collect::<Result<_>>()?;
        Ok(Some(Batch::new(self.table.clone(), leaves, rows as usize, self.progress)))
    }

    fn open_group(&mut self) -> Result<()> {
        let group = self.metadata.row_group(self.next_group);
        (self.next_group, self.left) = (self.next_group + 1, group.num_rows().unsigned_abs());
        let mut bytes = 1u64;
        self.readers.clear();
        for (chunk, &is_needed) in group.columns().iter().zip(&self.is_needed) {
            let pages = is_needed
                .then(|| {
                    SerializedPageReader::new(self.file.clone(), chunk, self.left as usize, None)
                })
                .transpose()?;
            self.readers.push(
                pages.map(|pages| get_column_reader(chunk.column_descr_ptr(), Box::new(pages))),
            );
            // A value takes room however well it is encoded.
            let size =
                chunk.uncompressed_size().saturating_add(chunk.num_values().saturating_mul(16));
            bytes = bytes.saturating_add(if is_needed { size.unsigned_abs() } else { 0 });
        }
        self.batch_rows = (BATCH_BYTES.saturating_mul(self.left) / bytes).clamp(1, BATCH_ROWS);
        Ok(())
    }
}

struct File(InputFile);

impl Length for File {
    fn len(&self) -> u64 {
        self.0.size()
    }
}

impl ChunkReader for File {
    type T = BufReader<InputFile>;

    /// For the header of a page.
    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::with_capacity(1024, self.0.at(start)))
    }

    fn get_bytes(&self, start: u64, len: usize) -> Result<Bytes, ParquetError> {
        if start.saturating_add(len as u64) > self.len() {
            return Err(ParquetError::EOF("a page lies beyond the end of the file".into()));
        }
        let mut bytes = vec![0; len];
        self.0.at(start).read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}
