use std::path::{Path, PathBuf};

use batch_core::io::{Descriptor, Native};
use batch_core::prelude::*;
use batch_core::rows::{TypedRow, Value};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Records {
    Fixed,
    Rdw,
    RdwExclusive,
    RdwLittleEndian,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Machine {
    Mainframe,
    BigEndian,
    LittleEndian,
}

fn trim(value: &mut Value) {
    match value {
        Value::Text(text) => *text = text.trim_matches(|c: char| c == ' ' || c.is_control()).into(),
        Value::List(items) => items.iter_mut().for_each(trim),
        Value::Record(TypedRow(fields)) => fields.iter_mut().for_each(|(_, value)| trim(value)),
        _ => {}
    }
}

#[chunk]
fn decode_records(
    copybook: &Path,
    input: &Path,
    output: &Path,
    encoding: &str,
    records: Records,
    native: Option<Machine>,
) -> Result<Counts> {
    // Only its comments can be other than ASCII.
    let lines: Vec<_> =
        Lines::read(copybook).encoding("windows-1252").into_iter().collect::<Result<_>>()?;
    let layout =
        Layout::from_copybook(&lines.join("\n")).with_context(|| copybook.display().to_string())?;
    let reader = FixedWidth::read::<Value>(input, layout).encoding(encoding);
    let reader = match records {
        Records::Fixed => reader,
        Records::Rdw => reader.descriptors(Descriptor::Ibm),
        Records::RdwExclusive => reader.descriptors(Descriptor::Exclusive),
        Records::RdwLittleEndian => reader.descriptors(Descriptor::LittleEndian),
    };
    let reader = match native {
        None => reader,
        Some(Machine::Mainframe) => reader.native(Native::Mainframe),
        Some(Machine::BigEndian) => reader.native(Native::BigEndian),
        Some(Machine::LittleEndian) => reader.native(Native::LittleEndian),
    };
    let trimmed = |mut record: Value| {
        trim(&mut record);
        record
    };
    reader.map(trimmed).write(JsonLines::create(output))
}

/// Turns a mainframe file into JSON Lines, by its copybook.
#[job]
pub fn copybook(
    /// The COBOL copybook of a record.
    copybook: PathBuf,
    /// The records.
    input: Location,
    /// Where to write an object for each.
    output: Location,
    /// The code page of the text.
    #[param(default = "IBM037")]
    encoding: String,
    /// Whether each record starts with its length, and in which way.
    #[param(default = Records::Fixed)]
    records: Records,
    /// How COMP-1, COMP-2 and COMP-5 are kept, if there are any.
    native: Option<Machine>,
) -> Result<()> {
    decode_records(&copybook, &input, &output, &encoding, records, native)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_become_objects() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        std::fs::write(
            path("book"),
            "01 SALE. 05 SKU-ID PIC X(3). 05 FILLER PIC X. 05 NET PIC S9(3)V99 COMP-3.",
        )
        .unwrap();
        std::fs::write(path("in"), b"\0\x0b\0\0\xc1\xf1\x40\x40\x12\x34\x5d").unwrap();
        decode_records(&path("book"), &path("in"), &path("out"), "IBM037", Records::Rdw, None)
            .unwrap();
        assert_eq!(
            std::fs::read_to_string(path("out")).unwrap(),
            "{\"SKU-ID\":\"A1\",\"NET\":\"-123.45\"}\n"
        );
    }
}
