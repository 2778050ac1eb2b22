//! Files at either end of a pipeline: [`Csv`], [`FixedWidth`], [`JsonLines`], [`Json`] and [`Lines`].
//!
//! Each format's `read` gives a [`FileReader`] and its `create` a [`FileWriter`], which have the
//! options. A reader resumes at its checkpoint, after making sure that nothing before that has
//! changed. A writer works under a hidden name, and the file appears only when it is whole.

mod csv;
mod fixed;
mod json;
mod lines;
mod options;
mod scan;

pub use self::csv::{Csv, CsvOutput, Row};
pub use self::fixed::{Column, Descriptor, FixedWidth, Layout, Native};
pub use self::json::{Json, JsonLines};
pub use self::lines::Lines;
pub use crate::connect::format::{FileReader, FileWriter, Grouped, Totals};
