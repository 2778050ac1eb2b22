//! What makes any format exactly once: framing, encodings, compression, checksums and staging.

pub mod charset;
pub mod compression;
pub mod format;
mod read;
mod write;

pub use self::read::{
    ContainerFormat, ContainerReader, FileReader, Grouped, InputFile, Unit, Units,
};
pub use self::write::{FileWriter, OutputFile, OutputState, Totals};
