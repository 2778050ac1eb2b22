use std::path::{Path, PathBuf};

use batch_core::io::Row;
use batch_core::prelude::*;

#[chunk]
fn to_json_lines(input: &Path, output: &Path, encoding: &str, no_header: bool) -> Result<Counts> {
    if no_header {
        Csv::read::<Vec<String>>(input).encoding(encoding).write(JsonLines::create(output))
    } else {
        Csv::read::<Row>(input).encoding(encoding).write(JsonLines::create(output))
    }
}

/// Turns any CSV file into JSON Lines, with every value a string.
#[job]
pub fn recode(
    /// The CSV file.
    input: PathBuf,
    /// Where to write an object for each row.
    output: PathBuf,
    /// The input's encoding, such as Shift_JIS or windows-1252.
    #[param(default = "UTF-8")]
    encoding: String,
    /// The input has no header; write arrays instead.
    no_header: bool,
) -> Result<()> {
    to_json_lines(&input, &output, &encoding, no_header)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first_line(input: &str, encoding: &str, no_header: bool) -> String {
        let folder = tempfile::tempdir().unwrap();
        let output = folder.path().join("rows.jsonl");
        recode(input.into(), output.clone(), encoding.into(), no_header).unwrap();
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
