//! xlsx as a stream. Workers make and compress the rows, so the file can be cut back to any checkpoint.

mod archive;
mod cells;
mod encoder;
mod parts;
mod sink;

use std::fmt;
use std::path::{Path, PathBuf};

use batch_core::connect::{Destination, Opening, OutputFile};
use batch_core::rows::schema;
use batch_core::{Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::encoder::{ExcelEncoder, SheetOf, check_sheet_name};
use self::sink::{ExcelSink, Saved};

/// A [`Destination`] that writes items of type `T` to an xlsx file, each exactly once.
#[must_use = "nothing is written until it is given to a pipeline's `write`"]
pub struct ExcelWriter<T> {
    path: PathBuf,
    sheet: String,
    sheet_of: Option<SheetOf<T>>,
    columns: Option<Vec<String>>,
}

impl<T> ExcelWriter<T> {
    pub(crate) fn new(path: &Path) -> Self {
        Self { path: path.into(), sheet: "Sheet1".into(), sheet_of: None, columns: None }
    }

    /// Names the sheet.
    pub fn sheet(self, name: &str) -> Self {
        Self { sheet: name.into(), ..self }
    }

    /// Writes a sheet for each key. The items of one key must follow each other.
    pub fn sheet_per<K: fmt::Display>(self, key: impl Fn(&T) -> K + Send + Sync + 'static) -> Self {
        Self { sheet_of: Some(Box::new(move |item| key(item).to_string())), ..self }
    }

    /// Declares the header, for tuples or so that a workbook with no rows has it too.
    pub fn columns(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { columns: Some(names.into_iter().map(Into::into).collect()), ..self }
    }
}

impl<T: DeserializeOwned> ExcelWriter<T> {
    /// Takes those [`columns`](Self::columns) from the fields of `T`.
    pub fn columns_from_type(self) -> Self {
        Self {
            columns: schema::<T>()
                .map(|all| all.into_iter().map(|(name, _)| name.into()).collect()),
            ..self
        }
    }
}

impl<T> fmt::Debug for ExcelWriter<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ExcelWriter").field(&self.path).finish()
    }
}

impl<T: Serialize> Destination<T> for ExcelWriter<T> {
    type Encoder = ExcelEncoder<T>;
    type Sink = ExcelSink;

    fn declare(&self, opening: &mut Opening) -> Result<()> {
        OutputFile::declare(opening, &self.path)
    }

    fn open(
        self,
        opening: &mut Opening,
        saved: Option<Saved>,
    ) -> Result<(ExcelEncoder<T>, ExcelSink)> {
        let Self { path, sheet, sheet_of, columns } = self;
        let is_other = |end: &std::ffi::OsStr| {
            ["xls", "xlsb", "xlsm", "ods"].iter().any(|other| end.eq_ignore_ascii_case(other))
        };
        ensure!(
            !path.extension().is_some_and(is_other),
            "cannot write {}: only xlsx can be written, so end its name with that",
            path.display()
        );
        check_sheet_name(&sheet)?;
        let (file, state) = saved.unzip();
        let sink = ExcelSink::new(
            OutputFile::open(opening, &path, file)?,
            state.unwrap_or_default(),
            sheet.clone(),
            columns,
        );
        Ok((ExcelEncoder { sheet, sheet_of }, sink))
    }
}
