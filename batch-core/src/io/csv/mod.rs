//! CSV, with any separator.

mod decode;
mod encode;
mod header;
mod row;
mod split;
mod titles;
mod totals;

use std::path::Path;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::decode::CsvDecoder;
pub use self::encode::CsvOutput;
use self::header::Dialect;
pub use self::row::Row;
use super::{FileReader, FileWriter};
use crate::files::compression::uncompressed_name;
use crate::files::format::{Head, LineFormat, Named, ReadFormat, Sniffed, Tabular};
use crate::text::{Leaf, Shape, Spelling};

/// CSV files, in and out, through serde.
///
/// A struct's fields are found by name in the header, in any order, letter case or spacing. The
/// same names reveal the separator and any title rows above the header.
///
/// ```
/// use batch_core::prelude::*;
/// use serde::{Deserialize, Serialize};
///
/// #[derive(Deserialize, Serialize)]
/// struct Order { sku: String, unit_cents: u64 }
///
/// # let folder = tempfile::tempdir()?;
/// # let (input, output) = (folder.path().join("in.csv"), folder.path().join("out.csv"));
/// std::fs::write(&input, "Orders for May\r\nUnit Cents;SKU\r\n250;A,1\r\n")?;
/// Csv::read::<Order>(&input).write(Csv::create(&output))?;
/// assert_eq!(std::fs::read_to_string(&output)?, "sku,unit_cents\n\"A,1\",250\n");
/// # Result::<()>::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct Csv {
    separator: Option<char>,
    quote: Option<char>,
    header: Option<bool>,
    spaced: Option<bool>,
    keep_totals: bool,
}

impl Csv {
    /// Reads each row as a `T`: a struct, map or [`Row`] by the header's names; a tuple or `Vec` by
    /// position; or an enum whose variant the first field names.
    pub fn read<T: DeserializeOwned>(path: impl AsRef<Path>) -> FileReader<T, Self> {
        let format = Self {
            separator: None,
            quote: Some('"'),
            header: None,
            spaced: None,
            keep_totals: false,
        };
        FileReader::new(path.as_ref(), format)
    }

    /// Writes each item as a row, under a header if the items have field names.
    pub fn create<T: Serialize>(path: impl AsRef<Path>) -> FileWriter<T, CsvOutput> {
        FileWriter::new(path.as_ref(), CsvOutput::for_file(path.as_ref()))
    }
}

impl<T> FileReader<T, Csv> {
    /// Sets the separator, an ASCII character, instead of finding it.
    pub fn separator(mut self, separator: char) -> Self {
        self.format.separator = Some(separator);
        self
    }

    /// Sets the character that encloses fields, or with `None` makes `"` ordinary text.
    pub fn quote(mut self, quote: impl Into<Option<char>>) -> Self {
        self.format.quote = quote.into();
        self
    }

    /// Says whether the file has a header. By default it has one if `T` is a struct or a map.
    /// Without one, a struct's fields are read in order.
    pub fn header(mut self, present: bool) -> Self {
        self.format.header = Some(present);
        self
    }

    /// Says whether spaces after a separator belong to it, as in `id, name`, or to the next field.
    /// By default they belong to it if the header is written that way.
    pub fn spaced(mut self, spaced: bool) -> Self {
        self.format.spaced = Some(spaced);
        self
    }

    /// Reads a row such as `Total,,1250` like any other. By default it is a bad record for a
    /// struct or a tuple, because its amounts would be counted twice.
    pub fn keep_totals(mut self) -> Self {
        self.format.keep_totals = true;
        self
    }
}

impl LineFormat for Csv {}

impl Named for Csv {}

impl Tabular for Csv {}

impl<T: DeserializeOwned> ReadFormat<T> for Csv {
    type Dialect = Dialect;
    type Decoder = CsvDecoder;

    fn expects_header(&self) -> bool {
        self.has_header(Shape::of::<T>())
    }

    fn sniff(&self, head: &Head) -> Result<Sniffed<Dialect>> {
        header::sniff(self, head, Shape::of::<T>())
    }

    fn decoder(
        &self,
        dialect: &Dialect,
        spelling: &Spelling,
        optional: &[String],
    ) -> Result<CsvDecoder> {
        CsvDecoder::new::<T>(dialect, spelling, optional, self.keep_totals)
    }
}

impl Csv {
    fn has_header(&self, row: Shape) -> bool {
        let has_names = matches!(
            row,
            Shape { leaf: Leaf::Struct(_), list: false, .. } | Shape { leaf: Leaf::Map, .. }
        );
        self.header.unwrap_or(has_names)
    }
}

fn is_tsv(path: &Path) -> bool {
    uncompressed_name(path)
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("tsv"))
}
