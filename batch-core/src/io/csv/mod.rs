//! CSV, with any separator.

mod decode;
mod dialect;
mod encode;
mod header;
mod row;
mod split;
mod unusual;

use std::path::Path;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::decode::CsvDecoder;
use self::dialect::Dialect;
pub use self::encode::CsvOutput;
pub use self::row::Row;
use self::unusual::Unusual;
use super::{FileReader, FileWriter};
use crate::connect::format::{
    Encoding, Head, LineFormat, Named, ReadFormat, Sniffed, Tabular, uncompressed_name,
};
use crate::rows::{Kind, Shape, Spelling};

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
    pub(crate) separator: Option<String>,
    /// `Some(None)` if the user has said that there is none.
    pub(crate) escape: Option<Option<char>>,
    pub(crate) comment: Option<String>,
    pub(crate) nulls: Vec<String>,
    pub(crate) rows_under_header: usize,
    pub(crate) quote: Option<char>,
    pub(crate) header: Option<bool>,
    pub(crate) spaced: Option<bool>,
    pub(crate) keep_totals: bool,
}

impl Csv {
    /// Reads each row as a `T`: a struct, map or [`Row`] by the header's names; a tuple or `Vec` by
    /// position; or an enum whose variant the first field names.
    pub fn read<T: DeserializeOwned>(path: impl AsRef<Path>) -> FileReader<T, Self> {
        let format = Self {
            separator: None,
            escape: None,
            comment: None,
            nulls: Vec::new(),
            rows_under_header: 0,
            quote: Some('"'),
            header: None,
            spaced: None,
            keep_totals: false,
        };
        FileReader::new(path, format)
    }

    /// Writes each item as a row, under a header if the items have field names.
    pub fn create<T: Serialize>(path: impl AsRef<Path>) -> FileWriter<T, CsvOutput> {
        FileWriter::new(path.as_ref(), CsvOutput::for_file(path.as_ref()))
    }
}

impl LineFormat for Csv {}

impl Named for Csv {}

impl Tabular for Csv {}

impl<T: DeserializeOwned> ReadFormat<T> for Csv {
    type Dialect = Dialect;
    type Decoder = CsvDecoder;

    fn can_frame(&self, _: &'static Encoding) -> bool {
        !Unusual::is_needed(self.separator.as_deref().unwrap_or(","), self.escape.flatten())
    }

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
        CsvDecoder::new::<T>(self, dialect, spelling, optional)
    }
}

impl Csv {
    fn has_header(&self, row: Shape) -> bool {
        let has_names = matches!(
            row,
            Shape { kind: Kind::Struct(_), list: false, .. } | Shape { kind: Kind::Map, .. }
        );
        self.header.unwrap_or(has_names)
    }
}

fn is_tsv(path: &Path) -> bool {
    uncompressed_name(path)
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("tsv"))
}
