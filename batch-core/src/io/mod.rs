//! Files at either end of a pipeline.
//!
//! A reader resumes at the byte where its checkpoint is, after making sure that nothing before it
//! has changed. A writer works under a hidden name, and the file appears only when it is whole.

mod csv;
mod format;
mod input;
mod reader;
mod staged;
mod writer;

pub use self::csv::{Csv, CsvOutput};
pub use self::reader::FileReader;
pub use self::writer::FileWriter;
