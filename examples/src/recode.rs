#![allow(clippy::too_many_arguments, reason = "each is a flag")]

use std::path::{Path, PathBuf};

use batch_core::io::Row;
use batch_core::prelude::*;
use batch_core::rows::{TypedRow, Value};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// What has been said of the input.
#[derive(Default, Deserialize, Serialize)]
struct Options {
    encoding: String,
    no_header: bool,
    separator: Option<String>,
    escape: Option<char>,
    null: Option<String>,
    sheet: Option<String>,
    title_rows: Option<u32>,
}

fn from_csv<T: DeserializeOwned + Serialize>(
    input: &Path,
    output: &Path,
    options: &Options,
) -> Result<Counts> {
    let mut rows = Csv::read::<T>(input).encoding(&options.encoding);
    if let Some(separator) = &options.separator {
        rows = rows.separator(separator.replace("\\t", "\t"));
    }
    if let Some(escape) = options.escape {
        rows = rows.escape(escape);
    }
    if let Some(null) = &options.null {
        rows = rows.null(null);
    }
    if let Some(titles) = options.title_rows {
        rows = rows.title_rows(titles as usize);
    }
    rows.write(JsonLines::create(output))
}

#[cfg(feature = "formats")]
fn from_excel<T: DeserializeOwned + Serialize>(
    input: &Path,
    output: &Path,
    options: &Options,
) -> Result<Counts> {
    use batch_excel::{Excel, ExcelReader};
    let rows = options.sheet.iter().fold(Excel::read::<T>(input), |rows, name| rows.sheet(name));
    let rows = options.title_rows.into_iter().fold(rows, |rows, titles| rows.title_rows(titles));
    rows.write(JsonLines::create(output))
}

#[chunk]
fn to_json_lines(input: &Path, output: &Path, options: &Options) -> Result<Counts> {
    let extension = input.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_for_csv =
        options.separator.is_some() || options.escape.is_some() || options.null.is_some();
    match (extension.as_str(), options.no_header) {
        ("json" | "jsonl" | "xml", _) => bail!("{} is no table", input.display()),
        ("avro" | "parquet" | "xlsx" | "xlsb" | "xls" | "ods", _) if is_for_csv => {
            bail!("--separator, --escape and --null are only for CSV")
        }
        #[cfg(feature = "formats")]
        ("avro", _) => batch_avro::Avro::read::<TypedRow>(input).write(JsonLines::create(output)),
        #[cfg(feature = "formats")]
        ("parquet", _) => {
            batch_parquet::Parquet::read::<TypedRow>(input).write(JsonLines::create(output))
        }
        #[cfg(feature = "formats")]
        ("xlsx" | "xlsb" | "xls" | "ods", false) => from_excel::<TypedRow>(input, output, options),
        #[cfg(feature = "formats")]
        ("xlsx" | "xlsb" | "xls" | "ods", true) => from_excel::<Vec<Value>>(input, output, options),
        #[cfg(not(feature = "formats"))]
        ("avro" | "parquet" | "xlsx" | "xlsb" | "xls" | "ods", _) => {
            bail!("a .{extension} file needs `--features formats`")
        }
        (_, false) if options.null.is_some() => from_csv::<TypedRow>(input, output, options),
        (_, true) if options.null.is_some() => from_csv::<Vec<Value>>(input, output, options),
        (_, false) => from_csv::<Row>(input, output, options),
        (_, true) => from_csv::<Vec<String>>(input, output, options),
    }
}

/// Turns any table into JSON Lines. Each value of a CSV file is a string.
#[job]
pub fn recode(
    /// CSV, which may be zipped; a workbook; Parquet; or Avro.
    input: PathBuf,
    /// Where to write an object for each row.
    output: PathBuf,
    /// The input's encoding, such as Shift_JIS or windows-1252.
    #[param(default = "UTF-8")]
    encoding: String,
    /// The input has no header; write arrays instead.
    no_header: bool,
    /// What separates fields, if that is unusual; \t is a tab.
    separator: Option<String>,
    /// The character that makes a quote or a separator plain text.
    escape: Option<char>,
    /// How the input spells no value, such as NULL.
    null: Option<String>,
    /// Which sheet of a workbook to read.
    sheet: Option<String>,
    /// How many rows stand above the header.
    title_rows: Option<u32>,
) -> Result<()> {
    to_json_lines(
        &input,
        &output,
        &Options { encoding, no_header, separator, escape, null, sheet, title_rows },
    )?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first_line(input: &str, encoding: &str, no_header: bool) -> String {
        let folder = tempfile::tempdir().unwrap();
        let output = folder.path().join("rows.jsonl");
        let options = Options { encoding: encoding.into(), no_header, ..Options::default() };
        to_json_lines(Path::new(input), &output, &options).unwrap();
        std::fs::read_to_string(output).unwrap().lines().next().unwrap().into()
    }

    #[test]
    fn rows_become_objects_or_arrays() {
        assert_eq!(
            first_line("data/trades.csv", "UTF-8", false),
            r#"{"day":"2027-01-07","supplier":"Acme","usd_cents":"125000"}"#
        );
        assert_eq!(
            first_line("data/deposits.csv", "Shift_JIS", true),
            r#"["福岡","017","1","5000","20270104"]"#
        );
    }
}
