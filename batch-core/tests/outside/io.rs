//! All of `io` but its options, which are inherent methods.

#[path = "../../src/io/csv/mod.rs"]
pub mod csv;
#[path = "../../src/io/fixed/mod.rs"]
pub mod fixed;
#[path = "../../src/io/json/mod.rs"]
mod json;
#[path = "../../src/io/lines.rs"]
mod lines;
#[path = "../../src/io/scan.rs"]
mod scan;

pub use batch_core::io::{FileReader, FileWriter};
