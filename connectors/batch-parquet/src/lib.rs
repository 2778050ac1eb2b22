//! Parquet files, in and out, for [batch-core](batch_core).
//!
//! ```
//! use batch_core::prelude::*;
//! use batch_parquet::Parquet;
//!
//! #[derive(serde::Deserialize, serde::Serialize)]
//! struct Sale { sku: String, cents: i64 }
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("sales.parquet");
//! vec![Sale { sku: "A1".into(), cents: 250 }].write(Parquet::create(&path))?;
//! assert_eq!(Parquet::read(&path).fold(0, |sum, sale: Sale| *sum += sale.cents)?, 250);
//! # Result::<()>::Ok(())
//! ```

mod read;
mod write;

use std::path::Path;

use batch_core::connect::ContainerReader;
use batch_core::rows::Schema;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::write::{Codec, ParquetWriter};

/// Parquet files, through serde.
#[derive(Clone, Copy, Debug)]
pub struct Parquet(());

impl Parquet {
    /// Reads each row as a `T`. Only the columns that a struct has fields for are decoded.
    pub fn read<T: DeserializeOwned>(path: impl AsRef<Path>) -> ContainerReader<T, Self> {
        ContainerReader::new(path, Self(()))
    }

    /// Writes each item as a row, with the fields of the struct `T` as columns.
    pub fn create<T: Serialize + DeserializeOwned>(path: impl AsRef<Path>) -> ParquetWriter<T> {
        Self::create_with(path, Schema::of::<T>())
    }

    /// Writes each item as a row of this `schema`.
    pub fn create_with<T: Serialize>(path: impl AsRef<Path>, schema: Schema) -> ParquetWriter<T> {
        ParquetWriter::new(path.as_ref(), schema)
    }
}
