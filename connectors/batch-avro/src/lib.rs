//! Avro container files, in and out, for [batch-core](batch_core).
//!
//! ```
//! use batch_avro::Avro;
//! use batch_core::prelude::*;
//!
//! #[derive(serde::Deserialize, serde::Serialize)]
//! struct Sale { sku: String, cents: i64 }
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("sales.avro");
//! vec![Sale { sku: "A1".into(), cents: 250 }].write(Avro::create(&path))?;
//! assert_eq!(Avro::read(&path).fold(0, |sum, sale: Sale| *sum += sale.cents)?, 250);
//! # Result::<()>::Ok(())
//! ```

mod codec;
mod decode;
mod encode;
mod read;
mod schema;
mod write;

use std::path::Path;

use batch_core::connect::ContainerReader;
use batch_core::rows::Schema;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::codec::Codec;
pub use self::write::AvroWriter;

const MAGIC: &[u8; 4] = b"Obj\x01";

/// What follows the header and each block of one file.
type Marker = [u8; 16];

/// Avro container files, through serde.
#[derive(Clone, Copy, Debug)]
pub struct Avro(());

impl Avro {
    /// Reads each record as a `T`, by the file's own schema.
    pub fn read<T: DeserializeOwned>(path: impl AsRef<Path>) -> ContainerReader<T, Self> {
        ContainerReader::new(path, Self(()))
    }

    /// Writes each item as a record, with the fields of the struct `T`.
    pub fn create<T: Serialize + DeserializeOwned>(path: impl AsRef<Path>) -> AvroWriter<T> {
        Self::create_with(path, Schema::of::<T>())
    }

    /// Writes each item as a record of this `schema`.
    pub fn create_with<T: Serialize>(path: impl AsRef<Path>, schema: Schema) -> AvroWriter<T> {
        AvroWriter::new(path.as_ref(), schema)
    }
}
