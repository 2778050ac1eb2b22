//! Workers make whole pages, and the sink gathers them into row groups. The footer is in the checkpoint.

mod footer;
mod page;
mod shred;
mod sink;

use std::fmt;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use batch_core::connect::{Destination, Opening, OutputFile};
use batch_core::rows::Schema;
use batch_core::{Context, Result};
use serde::Serialize;

pub use self::page::Codec;
use self::shred::Shredder;
use self::sink::{ParquetSink, Saved};

/// A [`Destination`] that writes items of type `T` to a Parquet file, each exactly once.
#[must_use = "nothing is written until it is given to a pipeline's `write`"]
pub struct ParquetWriter<T> {
    path: PathBuf,
    schema: Schema,
    codec: Codec,
    group_rows: u64,
    item: PhantomData<fn(T)>,
}

impl<T> ParquetWriter<T> {
    pub(crate) fn new(path: &Path, schema: Schema) -> Self {
        Self {
            path: path.into(),
            schema,
            codec: Codec::default(),
            group_rows: 500_000,
            item: PhantomData,
        }
    }

    /// Sets how pages are compressed.
    pub fn codec(self, codec: Codec) -> Self {
        Self { codec, ..self }
    }

    /// Ends a row group soon after it has so many rows. The default is 500,000.
    pub fn rows_per_group(self, rows: u64) -> Self {
        Self { group_rows: rows.max(1), ..self }
    }
}

impl<T> fmt::Debug for ParquetWriter<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ParquetWriter").field(&self.path).finish()
    }
}

impl<T: Serialize> Destination<T> for ParquetWriter<T> {
    type Encoder = Shredder;
    type Sink = ParquetSink;

    fn declare(&self, opening: &mut Opening) -> Result<()> {
        OutputFile::declare(opening, &self.path)
    }

    fn open(self, opening: &mut Opening, saved: Option<Saved>) -> Result<(Shredder, ParquetSink)> {
        let shredder = self.schema.columns().and_then(|columns| Shredder::new(columns, self.codec));
        let shredder = shredder.with_context(|| format!("cannot write {}", self.path.display()))?;
        let sink =
            ParquetSink::open(opening, &self.path, (shredder.clone(), self.group_rows), saved)?;
        Ok((shredder, sink))
    }
}
