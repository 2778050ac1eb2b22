//! A container file, a block at a time. It can be cut back to the end of any block.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;
use std::path::{Path, PathBuf};

use batch_core::connect::{
    Delivery, Destination, Encoder, Opening, OutputFile, OutputState, Published, Refusal, Sink,
    Syncer,
};
use batch_core::rows::{Column, Schema, write_in_order};
use batch_core::{Context, Counts, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::encode::{put, put_bytes, put_long, record_schema};
use crate::{Codec, MAGIC, Marker};

/// A [`Destination`] that writes items of type `T` to an Avro file, each exactly once.
#[must_use = "nothing is written until it is given to a pipeline's `write`"]
pub struct AvroWriter<T> {
    path: PathBuf,
    schema: Schema,
    codec: Codec,
    item: PhantomData<fn(T)>,
}

impl<T> AvroWriter<T> {
    pub(crate) fn new(path: &Path, schema: Schema) -> Self {
        Self { path: path.into(), schema, codec: Codec::default(), item: PhantomData }
    }

    /// Sets how blocks are compressed.
    pub fn codec(self, codec: Codec) -> Self {
        Self { codec, ..self }
    }

    /// The columns, and the header without its marker.
    fn header(&self) -> Result<(Vec<Column>, Vec<u8>)> {
        let (columns, mut header) = (self.schema.columns()?, MAGIC.to_vec());
        put_long(2, &mut header);
        for text in [
            "avro.schema",
            &record_schema("batch", &columns)?.to_string(),
            "avro.codec",
            self.codec.name(),
        ] {
            put_bytes(text.as_bytes(), &mut header);
        }
        put_long(0, &mut header);
        Ok((columns, header))
    }
}

impl<T> fmt::Debug for AvroWriter<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AvroWriter").field(&self.path).finish()
    }
}

impl<T: Serialize> Destination<T> for AvroWriter<T> {
    type Encoder = AvroEncoder;
    type Sink = AvroSink;

    fn declare(&self, opening: &mut Opening) -> Result<()> {
        OutputFile::declare(opening, &self.path)
    }

    fn open(self, opening: &mut Opening, saved: Option<Saved>) -> Result<(AvroEncoder, AvroSink)> {
        let (columns, header) =
            self.header().with_context(|| format!("cannot write {}", self.path.display()))?;
        let (file, begun) =
            saved.map(|Saved { file, header, marker }| (file, (header, marker))).unzip();
        let file = OutputFile::open(opening, &self.path, file)?;
        let new = || (crc32fast::hash(&header), fastrand::u128(..).to_le_bytes());
        let (checksum, marker) = begun.filter(|_| file.offset() > 0).unwrap_or_else(new);
        ensure!(
            checksum == crc32fast::hash(&header),
            Refusal::new(
                "this build writes the output with another schema or codec than it was begun with"
            )
        );
        Ok((
            AvroEncoder { columns, codec: self.codec },
            AvroSink { file, header, checksum, marker, codec: self.codec },
        ))
    }
}

pub struct AvroEncoder {
    columns: Vec<Column>,
    codec: Codec,
}

#[derive(Default)]
pub struct Batch {
    bytes: Vec<u8>,
    ends: Vec<usize>,
    /// A block of the first so many items, in the hope that all of them are written at once.
    block: Option<(usize, Vec<u8>)>,
}

impl Batch {
    fn start_of(&self, item: usize) -> usize {
        item.checked_sub(1).map_or(0, |last| self.ends[last])
    }

    /// Without its marker.
    fn block(&self, items: Range<usize>, codec: Codec) -> Result<Vec<u8>> {
        let mut block = Vec::new();
        put_long(items.len() as i64, &mut block);
        put_bytes(
            &codec.compress(&self.bytes[self.start_of(items.start)..self.start_of(items.end)])?,
            &mut block,
        );
        Ok(block)
    }
}

impl<T: Serialize> Encoder<T> for AvroEncoder {
    type Batch = Batch;

    #[inline]
    fn put(&self, batch: &mut Batch, item: T) -> Result<()> {
        write_in_order(&item, &self.columns, |column, cell| {
            put(&self.columns[column], cell, &mut batch.bytes)
        })?;
        batch.ends.push(batch.bytes.len());
        Ok(())
    }

    fn truncate(&self, batch: &mut Batch, items: usize) {
        batch.bytes.truncate(batch.start_of(items));
        batch.ends.truncate(items);
        batch.block = None;
    }

    fn bytes(&self, batch: &Batch) -> usize {
        batch.bytes.len()
    }

    fn close(&self, batch: &mut Batch, items: usize) {
        batch.block = batch.block(0..items, self.codec).ok().map(|block| (items, block));
    }
}

pub struct AvroSink {
    file: OutputFile,
    header: Vec<u8>,
    checksum: u32,
    marker: Marker,
    codec: Codec,
}

#[derive(Serialize, Deserialize)]
pub struct Saved {
    file: OutputState,
    /// Its checksum.
    header: u32,
    marker: Marker,
}

impl AvroSink {
    fn begin(&mut self) -> Result<()> {
        if self.file.offset() > 0 {
            Ok(())
        } else {
            self.file.append(&[&self.header[..], &self.marker].concat())
        }
    }
}

impl Sink for AvroSink {
    type Batch = Batch;
    type State = Saved;

    fn write(&mut self, batch: &mut Batch, delivery: &mut Delivery) -> Result<()> {
        let items = delivery.items();
        if items.is_empty() {
            return Ok(());
        }
        let ready = batch.block.take().filter(|(count, _)| items == (0..*count));
        let mut block =
            ready.map_or_else(|| batch.block(items, self.codec), |(_, block)| Ok(block))?;
        block.extend(self.marker);
        self.begin().and_then(|()| self.file.append(&block))
    }

    fn is_ready(&self) -> bool {
        self.file.is_ready()
    }

    fn checkpoint(&mut self) -> Result<Saved> {
        Ok(Saved { file: self.file.checkpoint()?, header: self.checksum, marker: self.marker })
    }

    fn syncer(&self) -> Syncer {
        self.file.syncer()
    }

    fn finish(&mut self, _: &Counts) -> Result<()> {
        self.begin().and_then(|()| self.file.finish())
    }

    fn publish(&mut self) -> Result<Published> {
        self.file.publish()
    }
}
