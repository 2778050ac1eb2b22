use std::path::Path;

use batch_avro::Avro;
use batch_core::connect::format::uncompressed_name;
use batch_core::prelude::*;
use batch_excel::Excel;
use batch_parquet::Parquet;
use batch_xml::Xml;
use serde::{Deserialize, Serialize};

const RECORDS: &str = "payments/payment";
const KNOWN: &str = "its name must end in .csv, .jsonl, .xml, .xlsx, .parquet or .avro";

#[derive(Deserialize, Serialize)]
struct Payment {
    id: Text,
    cents: i64,
    currency: Text,
    at: Text,
    payer: Text,
    payee: Text,
    status: Text,
}

fn extension(path: &Path) -> String {
    uncompressed_name(path).extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn write(payments: impl Pipeline<Item = Payment>, output: &Path) -> Result<Counts> {
    match extension(output).as_str() {
        "csv" => payments.write(Csv::create(output).columns_from_type()),
        "jsonl" => payments.write(JsonLines::create(output)),
        "xml" => payments.write(Xml::create(output, RECORDS)),
        "xlsx" => payments.write(Excel::create(output).sheet("Payments").columns_from_type()),
        "parquet" => payments.write(Parquet::create(output)),
        "avro" => payments.write(Avro::create(output)),
        _ => bail!("cannot write {}: {KNOWN}", output.display()),
    }
}

#[chunk]
fn copy_payments(input: &Path, output: &Path) -> Result<Counts> {
    match extension(input).as_str() {
        "csv" => write(Csv::read(input), output),
        "jsonl" => write(JsonLines::read(input), output),
        "xml" => write(Xml::read(input, RECORDS), output),
        "xlsx" | "xls" | "ods" => write(Excel::read(input), output),
        "parquet" => write(Parquet::read(input), output),
        "avro" => write(Avro::read(input), output),
        _ => bail!("cannot read {}: {KNOWN}", input.display()),
    }
}

/// Copies payments from one format to another.
#[job]
pub fn reformat(
    /// A .csv, .jsonl, .xml, .xlsx, .parquet or .avro file with the columns of `convert`'s input.
    input: Location,
    /// A file of any of those kinds.
    output: Location,
) -> Result<()> {
    copy_payments(&input, &output)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn payments_come_through_every_format_unchanged() {
        let folder = tempfile::tempdir().unwrap();
        let mut last = Path::new("data/payments.csv").to_owned();
        for name in ["first.csv", "a.xml", "a.parquet", "a.xlsx", "a.avro", "a.jsonl", "last.csv"] {
            assert_eq!(copy_payments(&last, &folder.path().join(name)).unwrap().written, 9);
            last = folder.path().join(name);
        }
        let text = |name| std::fs::read_to_string(folder.path().join(name)).unwrap();
        assert_eq!(text("last.csv"), text("first.csv"));
    }
}
