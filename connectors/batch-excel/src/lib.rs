//! Workbooks for [batch-core](batch_core): xlsx, xlsb, xls and ods in, and xlsx out.
//!
//! ```
//! use batch_core::prelude::*;
//! use batch_excel::{Excel, ExcelReader};
//!
//! #[derive(serde::Deserialize, serde::Serialize)]
//! struct Sale { sku: String, cents: i64 }
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("sales.xlsx");
//! vec![Sale { sku: "A1".into(), cents: 250 }].write(Excel::create(&path).sheet("May"))?;
//! assert_eq!(Excel::read(&path).sheet("May").fold(0, |sum, sale: Sale| *sum += sale.cents)?, 250);
//! # Result::<()>::Ok(())
//! ```

mod read;
mod write;

use std::path::Path;

use batch_core::connect::ContainerReader;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::write::ExcelWriter;

/// Workbooks, through serde.
#[derive(Clone, Debug, Default)]
pub struct Excel {
    sheets: Sheets,
    header: Option<bool>,
    title_rows: Option<u32>,
    rows_under_header: u32,
    trailer: Option<String>,
    keep_totals: bool,
    date_formats: Vec<String>,
    years_from: Option<i16>,
    decimal_mark: Option<char>,
}

#[derive(Clone, Debug, Default)]
enum Sheets {
    #[default]
    Only,
    Named(String),
    All,
}

impl Excel {
    /// Reads each row as a `T`: a struct or map by the header's names, and a tuple or `Vec` by position.
    pub fn read<T: DeserializeOwned>(path: impl AsRef<Path>) -> ContainerReader<T, Self> {
        ContainerReader::new(path, Self::default())
    }

    /// Writes each item as a row of an xlsx file, under a header if the items have field names. Each variant
    /// of an enum gets a sheet of its name.
    pub fn create<T: Serialize>(path: impl AsRef<Path>) -> ExcelWriter<T> {
        ExcelWriter::new(path.as_ref())
    }
}

/// The options of [`Excel::read`].
pub trait ExcelReader {
    /// Reads the sheet of this name, instead of finding it.
    fn sheet(self, name: &str) -> Self;

    /// Reads each visible sheet that has the header, in the workbook's order.
    fn all_sheets(self) -> Self;

    /// Says whether a sheet has a header. By default it has one if the row type is a struct or a map.
    fn header(self, present: bool) -> Self;

    /// Passes over exactly this many rows at the top of a sheet.
    fn title_rows(self, rows: u32) -> Self;

    /// Passes over this many rows just under the header, which give labels or units.
    fn rows_under_header(self, rows: u32) -> Self;

    /// Declares that a sheet ends with a row that starts like this, and is no record.
    fn trailer(self, start: &str) -> Self;

    /// Reads a row such as `Total` and its sums like any other. By default it is a bad record.
    fn keep_totals(self) -> Self;

    /// Declares how dates are written in cells of text, as in `dd/MM/yyyy`.
    fn date_format(self, pattern: &str) -> Self;

    /// Declares the first of the hundred years that `yy` stands for there.
    fn years_from(self, first: i16) -> Self;

    /// Declares the decimal mark of numbers in cells of text, `'.'` or `','`.
    fn decimal_mark(self, mark: char) -> Self;
}

impl<T> ExcelReader for ContainerReader<T, Excel> {
    fn sheet(self, name: &str) -> Self {
        self.with_format(|excel| excel.sheets = Sheets::Named(name.into()))
    }

    fn all_sheets(self) -> Self {
        self.with_format(|excel| excel.sheets = Sheets::All)
    }

    fn header(self, present: bool) -> Self {
        self.with_format(|excel| excel.header = Some(present))
    }

    fn title_rows(self, rows: u32) -> Self {
        self.with_format(|excel| excel.title_rows = Some(rows))
    }

    fn rows_under_header(self, rows: u32) -> Self {
        self.with_format(|excel| excel.rows_under_header = rows)
    }

    fn trailer(self, start: &str) -> Self {
        self.with_format(|excel| excel.trailer = Some(start.into()))
    }

    fn keep_totals(self) -> Self {
        self.with_format(|excel| excel.keep_totals = true)
    }

    fn date_format(self, pattern: &str) -> Self {
        self.with_format(|excel| excel.date_formats.push(pattern.into()))
    }

    fn years_from(self, first: i16) -> Self {
        self.with_format(|excel| excel.years_from = Some(first))
    }

    fn decimal_mark(self, mark: char) -> Self {
        self.with_format(|excel| excel.decimal_mark = Some(mark))
    }
}

/// `A` for 0, and `AA` for 26.
fn column_letters(column: u32) -> String {
    let last = char::from(b'A' + (column % 26) as u8);
    (column / 26).checked_sub(1).map(column_letters).unwrap_or_default()
        + last.encode_utf8(&mut [0; 4])
}
