//! Against readers that share no code with ours, and other projects' files: those of parquet-testing, Apache
//! Avro, calamine, genkgo/camt and iso20022.js. `BATCH_TEST_PYTHON` has the packages in `tests/readers`.

use std::path::{Path, PathBuf};
use std::process::Command;

use batch_avro::Avro;
use batch_core::prelude::*;
use batch_core::rows::{self, TypedRow};
use batch_excel::{Excel, ExcelReader};
use batch_parquet::Parquet;
use batch_tests::program::Program;
use batch_tests::{Folder, assert_mentions};
use batch_xml::Xml;
use serde_json::{Value, json};

use crate::all;
use crate::excel::typed;
use crate::typed::{everything, schema};

fn data(name: &str) -> PathBuf {
    PathBuf::from(std::env::var("BATCH_TEST_DATA").expect("BATCH_TEST_DATA names the folder"))
        .join(name)
}

fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let all = std::fs::read_dir(data(folder)).unwrap().map(|entry| entry.unwrap().path());
    let found =
        Vec::from_iter(all.filter(|path| path.extension().is_some_and(|end| end == extension)));
    assert!(!found.is_empty());
    found
}

fn theirs(kind: &str, path: &Path) -> Vec<Value> {
    let mut python =
        Command::new(std::env::var("BATCH_TEST_PYTHON").expect("BATCH_TEST_PYTHON names it"));
    let output = python
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/readers/read.py"))
        .arg(kind)
        .arg(path)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}: {}",
        path.display(),
        String::from_utf8_lossy(&output.stderr)
    );
    serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap).collect()
}

/// Python has no float of 32 bits, and openpyxl gives a day a time.
fn is_same(ours: &Value, theirs: &Value) -> bool {
    match (ours, theirs) {
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(name, value)| is_same(value, &b[name]))
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same(a, b))
        }
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => {
            a.as_f64().unwrap() as f32 == b.as_f64().unwrap() as f32
        }
        (Value::String(a), Value::String(b))
            if a.starts_with('P')
                && let Ok(span) = a.parse::<jiff::SignedDuration>() =>
        {
            *b == format!("{:?} seconds", span.as_secs_f64())
        }
        (Value::String(a), Value::String(b)) => a == b || format!("{a}T00:00:00") == *b,
        _ => ours == theirs,
    }
}

#[track_caller]
fn assert_agrees<T: serde::Serialize>(
    ours: impl IntoIterator<Item = Result<T>>,
    kind: &str,
    path: &Path,
) {
    let (ours, theirs) = (all(ours).unwrap(), theirs(kind, path));
    assert_eq!(ours.len(), theirs.len(), "{}", path.display());
    for (ours, theirs) in ours.iter().map(|row| serde_json::to_value(row).unwrap()).zip(theirs) {
        assert!(is_same(&ours, &theirs), "{}\n{ours}\n{theirs}", path.display());
    }
}

#[test]
#[ignore = "needs BATCH_TEST_PYTHON"]
fn pyarrow_and_fastavro_read_what_we_write() {
    let (folder, rows) = (Folder::default(), Vec::from_iter((0..3000).map(everything)));
    let path = folder.path("out");
    for rows in [&rows[..], &[]] {
        for codec in [batch_parquet::Codec::Snappy, batch_parquet::Codec::Zstd] {
            rows.to_vec()
                .write(Parquet::create_with(&path, schema()).codec(codec).rows_per_group(1000))
                .unwrap();
            assert_agrees(rows.iter().map(Ok), "parquet", &path);
        }
        for codec in
            [batch_avro::Codec::Deflate, batch_avro::Codec::Snappy, batch_avro::Codec::Zstd]
        {
            rows.to_vec().write(Avro::create_with(&path, schema()).codec(codec)).unwrap();
            assert_agrees(rows.iter().map(Ok), "avro", &path);
        }
    }
}

#[test]
#[ignore = "needs BATCH_TEST_PYTHON"]
fn openpyxl_reads_what_we_write() {
    let folder = Folder::default();
    let path = folder.path("out.xlsx");
    vec![typed("=SUM(A1:A9) and some more")].write(Excel::create(&path)).unwrap();
    assert_agrees(Excel::read::<Vec<rows::Value>>(&path), "xlsx", &path);
    let looks = json!({"frozen": "A2", "bold": [true, false], "kinds": "snnnbdddsn", "format": "0.00", "widths": [28.0, 19.0]});
    assert_eq!(theirs("looks", &path), [looks]);
}

#[test]
#[ignore = "needs BATCH_TEST_PYTHON"]
fn a_sepa_order_is_valid() {
    let demo = Program::demo();
    demo.write("in.csv", include_str!("../../../examples/data/transfers.csv"));
    demo.expect(0, "run sepa --input in.csv --output out.xml --id R1 --due 2027-01-29 --debtor Fabrikam --iban DE89370400440532013000");
    assert_eq!(theirs("pain", &demo.path("out.xml")), [json!([])]);
}

#[test]
#[ignore = "needs BATCH_TEST_DATA and BATCH_TEST_PYTHON"]
fn public_parquet_and_avro() {
    files("parquet", "parquet")
        .iter()
        .for_each(|path| assert_agrees(Parquet::read::<TypedRow>(path), "parquet", path));
    for path in ["avro/data", "avro/data/schemas/simple", "avro/data/schemas/withUnion"]
        .iter()
        .flat_map(|folder| files(folder, "avro"))
    {
        match path.ends_with("syncInMeta.avro") {
            true => assert_eq!(all(Avro::read::<TypedRow>(path)).unwrap().len(), 6001),
            false => assert_agrees(Avro::read::<TypedRow>(&path), "avro", &path),
        }
    }
}

#[test]
#[ignore = "needs BATCH_TEST_DATA and BATCH_TEST_PYTHON"]
fn public_workbooks() {
    let read = |name: &str| Excel::read::<Vec<rows::Value>>(data("excel").join(name));
    for path in files("excel", "xlsx") {
        let name = path.file_name().unwrap().to_str().unwrap();
        match name {
            "errors.xlsx" => {
                assert_mentions(all(read(name)).unwrap_err(), &["row 1 of", "#DIV/0!"]);
            }
            _ => assert_agrees(read(name), "xlsx", &path),
        }
    }
    let days = |name: &str| {
        Vec::from_iter(all(read(name)).unwrap().into_iter().take(2).map(|row| row[0].clone()))
    };
    for name in ["date.xls", "date_1904.xls", "date.xlsb", "date.ods"] {
        assert_eq!(days(name)[0], days("date.xlsx")[0], "{name}");
    }
    assert_eq!(
        all(read("merged_range.xls").sheet("Sheet1")).unwrap(),
        all(read("merged_range.xlsx").sheet("Sheet1")).unwrap()
    );
}

#[test]
#[ignore = "needs BATCH_TEST_DATA"]
fn public_iso_20022() {
    for path in files("iso20022-camt", "xml") {
        let (demo, text) = (Program::demo(), std::fs::read_to_string(&path).unwrap());
        demo.expect(0, &format!("run camt --input {} --output out", path.display()));
        let entries: Vec<Value> = all(JsonLines::read(demo.path("out"))).unwrap();
        assert_eq!(entries.len(), text.matches("<Ntry>").count());
        for entry in entries {
            let [account, amount, currency] =
                ["account", "amount", "currency"].map(|name| entry[name].as_str().unwrap());
            assert_mentions(
                &text,
                &[&format!(">{account}<"), &format!("<Amt Ccy=\"{currency}\">{amount}</Amt>")],
            );
        }
    }
    #[derive(serde::Deserialize)]
    struct Transfer {
        #[serde(rename = "../CtrlSum")]
        sum: rust_decimal::Decimal,
        #[serde(rename = "Amt/InstdAmt")]
        amount: rust_decimal::Decimal,
    }
    for path in
        files("iso20022-pain", "xml").iter().filter(|path| path.to_string_lossy().contains("sepa_"))
    {
        let transfers: Vec<Transfer> = all(Xml::read(path, "PmtInf/CdtTrfTxInf")).unwrap();
        assert_eq!(
            transfers.len(),
            std::fs::read_to_string(path).unwrap().matches("<PmtInf>").count()
        );
        assert!(transfers.iter().all(|transfer| transfer.amount == transfer.sum));
    }
}

#[test]
#[ignore = "needs BATCH_TEST_PYTHON"]
fn other_writers_habits() {
    #[derive(Debug, serde::Deserialize, PartialEq)]
    struct Entry<T> {
        op: T,
        cents: Option<i64>,
    }
    #[derive(Debug, serde::Deserialize, PartialEq)]
    enum Op {
        Credit { cents: u8 },
        Debit { cents: u8 },
    }
    #[derive(Debug, serde::Deserialize, PartialEq)]
    struct Stamp {
        at: jiff::Timestamp,
    }
    let folder = Folder::default();
    theirs("samples", &folder.path(""));
    let book = |name| {
        all(Excel::read::<Entry<Option<u8>>>(folder.path(name)).optional(["op"])).unwrap_err()
    };
    assert_mentions(book("uncomputed.xlsx"), &["row 3", "not been computed"]);
    assert_mentions(book("sum.xlsx"), &["row 3", "totals"]);
    assert_mentions(book("bare.xlsx"), &["0.00 USD", "put quotes around"]);
    let quoted = all(Excel::read::<Entry<jiff::civil::DateTime>>(folder.path("quoted.xlsx")));
    assert_eq!(quoted.unwrap()[0].cents, Some(1234));
    assert_eq!(
        all(Avro::read::<Entry<Op>>(folder.path("union.avro")).optional(["cents"])).unwrap()[0].op,
        Op::Debit { cents: 5 }
    );
    let op = Stamp { at: "2027-01-31T00:00Z".parse().unwrap() };
    assert_eq!(
        all(Parquet::read::<Entry<Stamp>>(folder.path("spark.parquet"))).unwrap(),
        [Entry { op, cents: Some(1 << 60) }]
    );
}
