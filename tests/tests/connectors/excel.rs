use batch_core::prelude::*;
use batch_core::rows::{TypedRow, Value};
use batch_core::testing::{Harness, Point};
use batch_excel::{Excel, ExcelReader};
use batch_tests::{Folder, assert_mentions};
use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time, date, time};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{all, recorded, with_skips};

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Typed {
    text: String,
    whole: i64,
    net: Decimal,
    ratio: f64,
    ok: bool,
    day: Date,
    time: Time,
    local: DateTime,
    at: Timestamp,
    note: Option<String>,
}

pub fn typed(text: &str) -> Typed {
    Typed {
        text: text.into(),
        whole: -999_999_999_999_999,
        net: Decimal::new(1250, 2),
        ratio: 0.1 + 0.2,
        ok: true,
        day: date(1900, 3, 1),
        time: time(23, 59, 59, 999_000_000),
        local: date(2027, 1, 31).at(8, 0, 1, 0),
        at: "2027-01-31T08:00:00Z".parse().unwrap(),
        note: None,
    }
}

#[derive(Debug, Deserialize, PartialEq)]
struct Sale {
    sku: String,
    net_amount: Decimal,
}

/// A workbook in which each row starts with the name of its sheet.
fn book(rows: serde_json::Value) -> (Folder, std::path::PathBuf) {
    #[derive(Serialize)]
    #[serde(transparent)]
    struct Line(#[serde(skip)] String, Vec<Value>);
    let line = |row: &serde_json::Value| {
        Line(
            row[0].as_str().unwrap().into(),
            serde_json::from_value(row.as_array().unwrap()[1..].into()).unwrap(),
        )
    };
    let (folder, rows) =
        (Folder::default(), Vec::from_iter(rows.as_array().unwrap().iter().map(line)));
    let path = folder.path("in.xlsx");
    rows.write(Excel::create(&path).sheet_per(|line: &Line| line.0.clone())).unwrap();
    (folder, path)
}

fn nets(sales: Result<Vec<Sale>>) -> Vec<String> {
    sales.unwrap().iter().map(|sale| format!("{} {}", sale.sku, sale.net_amount)).collect()
}

#[test]
fn what_is_written_reads_back() {
    let folder = Folder::default();
    let rows = Vec::from_iter(["=1+1", " a\r\n<&> ", "\u{1}_x0041_", "007", "東京"].map(typed));
    rows.clone().write(Excel::create(folder.path("a.xlsx"))).unwrap();
    assert_eq!(all(Excel::read::<Typed>(folder.path("a.xlsx"))).unwrap(), rows);
    Vec::<Typed>::new().write(Excel::create(folder.path("a.xlsx")).columns_from_type()).unwrap();
    assert_eq!(
        all(Excel::read::<Vec<String>>(folder.path("a.xlsx"))).unwrap()[0][..2],
        ["text", "whole"]
    );
}

#[test]
fn what_excel_would_change_is_refused() {
    let folder = Folder::default();
    let write = |row| vec![row].write(Excel::create(folder.path("a.xlsx"))).unwrap_err();
    assert_mentions(
        write(Typed { whole: 4_111_111_111_111_111, ..typed("") }),
        &["`whole`", "15 digits"],
    );
    assert_mentions(
        write(Typed { net: Decimal::ONE / Decimal::from(3), ..typed("") }),
        &["`net`", "15 digits"],
    );
    assert_mentions(
        write(Typed { day: date(1899, 12, 31), ..typed("") }),
        &["`day`", "March 1900"],
    );
    assert_mentions(write(Typed { ratio: f64::NAN, ..typed("") }), &["`ratio`"]);
    assert_mentions(write(typed(&"x".repeat(32_768))), &["`text`", "32,767"]);
    let by_key =
        || Excel::create(folder.path("a.xlsx")).sheet_per(|row: &(&str,)| row.0.to_owned());
    assert_mentions(vec![("a",), ("b",), ("A",)].write(by_key()).unwrap_err(), &["sorted_by_key"]);
    assert_mentions(vec![("a/b",)].write(by_key()).unwrap_err(), &["a sheet's name"]);
    assert!(folder.names().is_empty());
}

#[test]
fn the_header_is_found_as_in_csv() {
    let (_folder, path) = book(json!([
        ["Notes", "Read me"],
        ["May", null, "Sales in May"],
        ["May"],
        ["May", null, "Net Amount", "Note", "SKU"],
        ["May", null, 0.1 + 0.2, "", 17],
        ["May", " "],
        ["May", null, "1,250.50", null, "B"],
    ]));
    assert_eq!(nets(all(Excel::read(path))), ["17 0.3", "B 1250.50"]);
    let (_folder, path) = book(json!([["S", "A", 1], ["S", "sku", "net_amount"], ["S", "B", 2]]));
    assert_mentions(all(Excel::read::<Sale>(&path)).unwrap_err(), &["row 1", ".title_rows(1)"]);
    assert_eq!(nets(all(Excel::read(&path).title_rows(1))), ["B 2"]);
}

#[test]
fn sheets_that_are_alike_need_a_choice() {
    let (_folder, path) = book(json!([
        ["May", "sku", "net amount"],
        ["May", "A", 1],
        ["June", "net amount", "sku"],
        ["June", 2, "B"]
    ]));
    assert_mentions(
        all(Excel::read::<Sale>(&path)).unwrap_err(),
        &["\"May\", \"June\"", ".all_sheets()"],
    );
    assert_eq!(nets(all(Excel::read(&path).all_sheets())), ["A 1", "B 2"]);
    assert_eq!(nets(all(Excel::read(&path).sheet("june"))), ["B 2"]);
    assert_mentions(
        all(Excel::read::<Sale>(&path).sheet("July")).unwrap_err(),
        &["no sheet \"July\""],
    );
}

#[test]
fn rejects_have_their_sheet_and_row() {
    let (_folder, path) = book(json!([
        ["S", "sku", "net amount"],
        ["S", "A", 1],
        ["S", "B", 4.11111111111111e15],
        ["S"],
        ["S", "Total", 9]
    ]));
    let (written, places, _) =
        with_skips(&|| Excel::read::<Sale>(&path).write(&mut Vec::new())).unwrap();
    assert_eq!(
        (written, places),
        (1, vec!["in.xlsx, row 3 of \"S\"".into(), "in.xlsx, row 5 of \"S\"".into()])
    );
    assert_eq!(Excel::read::<Sale>(&path).trailer("Total").into_iter().count(), 2);
    assert_mentions(
        Excel::read::<Vec<Value>>(&path).trailer("End").into_iter().last().unwrap().unwrap_err(),
        &["trailer"],
    );
}

#[test]
fn a_cut_or_damaged_file_never_gives_other_rows() {
    let (folder, path) = book(json!([["S", "sku", "net amount"], ["S", "A", 1], ["S", "B", 2]]));
    let bytes = std::fs::read(path).unwrap();
    let read = |bytes: &[u8]| all(Excel::read::<Sale>(folder.write("b.xlsx", bytes)));
    for at in (0..bytes.len()).step_by(11) {
        read(&bytes[..at]).unwrap_err();
        let mut damaged = bytes.clone();
        damaged[at] ^= 1;
        assert!(read(&damaged).map_or(true, |rows| nets(Ok(rows)) == ["A 1", "B 2"]), "{at}");
    }
}

#[test]
fn each_variant_gets_a_sheet() {
    #[derive(Serialize)]
    enum Report {
        Sales { sku: u8 },
        Summary { count: u8, by: u8 },
    }
    let folder = Folder::default();
    vec![Report::Sales { sku: 7 }, Report::Summary { count: 1, by: 2 }]
        .write(Excel::create(folder.path("a.xlsx")))
        .unwrap();
    assert_eq!(
        all(Excel::read::<Vec<String>>(folder.path("a.xlsx")).sheet("Summary")).unwrap(),
        [["count", "by"], ["1", "2"]]
    );
}

#[test]
fn a_sheet_that_goes_on_is_not_passed_over() {
    let header = json!(["May", "sku", "net amount", "note"]);
    for second in [json!(["June", "B", 2, "y"]), json!(["June", "sku", "net amount", "remark"])] {
        let (_folder, path) = book(json!([header, ["May", "A", 1, "x"], second]));
        assert_mentions(all(Excel::read::<Sale>(&path)).unwrap_err(), &["\"May\", \"June\""]);
        assert_mentions(all(Excel::read::<TypedRow>(&path)).unwrap_err(), &["\"May\", \"June\""]);
    }
}

#[test]
fn notes_and_titles_are_no_records() {
    let (_folder, path) = book(json!([
        ["S", "Report", "May"],
        ["S"],
        ["S", "sku", "net amount", "by"],
        ["S", "A", 1],
        ["S", null, null, null, "ask Bo"]
    ]));
    assert_mentions(all(Excel::read::<TypedRow>(&path)).unwrap_err(), &[".title_rows(1)"]);
    assert_eq!(nets(all(Excel::read(path).title_rows(2))), ["A 1"]);
}

#[test]
fn only_rows_after_the_checkpoint_may_be_corrected() {
    for (first, is_refused) in [(1, false), (9, true)] {
        let rows = |first, last| {
            json!([
                ["S", "sku", "net amount"],
                ["S", "A", first],
                ["S", "B", 2],
                ["S", "C", 3],
                ["S", "D", last]
            ])
        };
        let ((folder, path), mut harness) = (book(rows(1, 4)), Harness::new::<recorded>());
        let copy = || Excel::read::<TypedRow>(&path).write(JsonLines::create(folder.path("out")));
        harness.fail_at(Point::Chunk("skipping", 2)).run(|| recorded(&copy)).unwrap();
        let (_other, corrected) = book(rows(first, 5));
        std::fs::copy(corrected, &path).unwrap();
        match harness.run(|| recorded(&copy)).unwrap().error.as_ref() {
            Some(error) => assert!(is_refused && error.contains("has changed"), "{error}"),
            None => assert!(!is_refused && folder.read("out").ends_with(":5}\n")),
        }
    }
}
