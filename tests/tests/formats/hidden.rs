//! Rows and documents of types under serde's `flatten`, `tag` and `untagged`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use batch_core::operator::RunOptions;
use batch_core::prelude::*;
use batch_core::testing::Harness;
use batch_tests::assert_mentions;
use jiff::Timestamp;
use jiff::civil::{Date, DateTime, date};
use rust_decimal::Decimal;
use serde::Deserialize;

use crate::{read, read_skipping};

#[derive(Debug, PartialEq, Deserialize)]
struct Flat<T> {
    id: u8,
    #[serde(flatten)]
    rest: T,
}

#[derive(Debug, PartialEq, Deserialize)]
struct Terms {
    code: String,
    amount: Decimal,
    due_day: Date,
    discount: Option<i64>,
    note: Option<String>,
}

fn terms(code: &str, discount: Option<i64>, note: Option<&str>) -> Terms {
    let (code, note) = (code.into(), note.map(Into::into));
    Terms { code, amount: 1234.into(), due_day: date(2027, 1, 2), discount, note }
}

#[test]
fn flattened_fields_are_read_like_any_others() {
    let reader = |path| Csv::read::<Flat<Terms>>(path).decimal_mark(',').date_format("dd.MM.yyyy");
    let content = "Note;Due Day;ID;other;AMOUNT;discount;code\n\
                   x;02.01.2027;1;1.5;1.234;5;007\n;02.01.2027;2;;1234;;\n";
    let rests = Vec::from_iter(read(content, reader).unwrap().into_iter().map(|row| row.rest));
    assert_eq!(rests, [terms("007", Some(5), Some("x")), terms("", None, None)]);

    for (bad, field) in [("1234;x;a", "discount"), (";5;a", "AMOUNT"), ("1.5;5;a", "AMOUNT")] {
        let content = content.replacen("1.234;5;007", bad, 1);
        assert_mentions(
            read(&content, reader).unwrap_err(),
            &[&format!("line 2: field `{field}`")],
        );
        assert_eq!(read_skipping(&content, reader).unwrap().0, 1);
    }

    let columns = [("id", 1), ("code", 3), ("due_day", 8), ("discount", 1), ("note", 1)];
    let columns = columns.map(|(name, width)| Column::text(name, width));
    let layout = Layout::new(columns.into_iter().chain([Column::number("amount", 6).decimals(2)]));
    let rows = read("1007202701025 123400\n", |path| FixedWidth::read::<Flat<Terms>>(path, layout));
    assert_eq!(rows.unwrap()[0].rest, terms("007", Some(5), None));
}

#[test]
fn a_flattened_map_takes_the_other_columns_as_they_are() {
    let rows =
        read("Net Sum,id,b\n1.50,1,\n", Csv::read::<Flat<BTreeMap<String, String>>>).unwrap();
    assert_eq!(rows[0].rest, [("Net Sum".into(), "1.50".into()), ("b".into(), "".into())].into());
}

#[test]
fn a_renamed_column_does_not_pass_for_an_empty_one() {
    let content = "id,code,amount,due_day,note,discount_pct\n1,a,1234,2027-01-02,,5\n";
    let error = read_skipping(content, Csv::read::<Flat<Terms>>).unwrap_err();
    assert_mentions(error, &["no column `discount`", ".optional([\"discount\"])"]);
    let declared = read(content, |path| Csv::read::<Flat<Terms>>(path).optional(["discount"]));
    assert_eq!(declared.unwrap()[0].rest, terms("a", None, None));
    let error = read(content.replace("discount_pct", "Discont"), Csv::read::<Flat<Terms>>);
    assert_mentions(error.unwrap_err(), &["no column `discount`"]);
    let error = read_skipping("id,code\n1,a\n", Csv::read::<Flat<Terms>>).unwrap_err();
    assert_mentions(error, &["no column `amount`"]);
}

#[test]
fn a_flattened_option_is_none_only_if_its_cells_are_empty() {
    let reader = Csv::read::<Flat<Option<Terms>>>;
    let header = "id,code,amount,due_day,discount,note";
    let rows = read(format!("{header}\n1,,,,,\n2,a,1234,2027-01-02,,\n"), reader).unwrap();
    assert_eq!([&rows[0].rest, &rows[1].rest], [&None, &Some(terms("a", None, None))]);
    let error = read(format!("{header}\n1,a,1234,,,\n"), reader).unwrap_err();
    assert_mentions(error, &["line 2: field `code`", "flattened `Option`"]);
    assert_mentions(read("id,code\n1,a\n", reader).unwrap_err(), &["no column `amount`"]);
    assert_mentions(read("id,code_new\n1,a\n", reader).unwrap_err(), &["no column `code`"]);
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(tag = "kind")]
enum Event {
    Seen { at: DateTime, label: Option<u8> },
    Due { at: Date, net_sum: Option<i64> },
    Sent { at: String, label: Option<String> },
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(untagged)]
enum When {
    Instant(Timestamp),
    Day(Date),
    Words(String),
}

#[test]
fn each_variant_has_its_own_types() {
    let content = "id,kind,at,label\n1,Seen,2027-01-02T10:00,07\n2,Sent,2027-01-02T10:00+09,07\n";
    let rows = read(content, Csv::read::<Flat<Event>>).unwrap();
    assert_eq!(rows[0].rest, Event::Seen { at: date(2027, 1, 2).at(10, 0, 0, 0), label: Some(7) });
    assert!(matches!(&rows[1].rest, Event::Sent { label: Some(label), .. } if label == "07"));
    let error = read(format!("{content}3,Due,2027-01-02T10:00,\n"), Csv::read::<Flat<Event>>);
    assert_mentions(error.unwrap_err(), &["line 4: field `at`", "without a time of day"]);

    let lines = r#"{"at": "2027-01-02T10:00", "kind": "Seen"}
        {"at": "2027-01-02T10:00", "kind": "Sent"}
        {"at": "2027-01-02T00:00", "kind": "Due"}
        {"at": "2027-01-02T10:00", "kind": "Due"}"#;
    let error = read(lines, JsonLines::read::<Event>).unwrap_err();
    assert_mentions(error, &["line 4", "without a time of day"]);
}

#[test]
fn an_untagged_variant_drops_no_time_of_day() {
    let (whole, cut) = (["2027-01-02T10:00+09", "2027-01-02", "1-2 days"], "2027-01-02T10:00");
    let lines = |texts: &[&str], line: &str| -> String {
        texts.iter().map(|text| line.replace('#', text) + "\n").collect()
    };
    let all = [&whole[..], &[cut]].concat();
    let errors = [
        read(lines(&all, "#,1"), Csv::read::<(When, u8)>).unwrap_err(),
        read(lines(&all, r##""#""##), JsonLines::read::<When>).unwrap_err(),
        read(lines(&all, r##"{"a": ["#"]}"##), JsonLines::read::<BTreeMap<String, Vec<When>>>)
            .unwrap_err(),
    ];
    for error in errors {
        assert_mentions(error, &["line 4", "without a time of day"]);
    }
}

#[test]
fn a_key_that_nearly_names_a_hidden_field_is_an_error() {
    let line = r#"{"id": 1, "kind": "Due", "at": "2027-01-02", "netSum": 5, "Label": 1}"#;
    let beside = line.replace('}', r#", "net_sum": 6}"#);
    let lines = format!("{beside}\n{line}\n");
    for error in [
        read(&lines, JsonLines::read::<Event>).unwrap_err(),
        read(&lines, JsonLines::read::<Flat<Event>>).unwrap_err(),
    ] {
        assert_mentions(error, &["line 2", "`net_sum`", "alias = \"netSum\"", ".optional("]);
    }
    assert!(read(&lines, |path| JsonLines::read::<Event>(path).optional(["net_sum"])).is_ok());
}

#[test]
fn an_untagged_decimal_needs_all_its_digits() {
    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(untagged)]
    enum Reference {
        Number(Decimal),
        Words(String),
    }
    let rows = read("1.25E+2,1\nE11,2\n", Csv::read::<(Reference, u8)>).unwrap();
    assert_eq!(rows, [(Reference::Number(125.into()), 1), (Reference::Words("E11".into()), 2)]);
    let error = read("1,1\n1.23457E+11,2\n", Csv::read::<(Reference, u8)>).unwrap_err();
    assert_mentions(error, &["line 2", "with all its digits"]);
}

#[derive(Deserialize)]
struct Remarks {
    #[serde(alias = "remark")]
    note: Option<String>,
    #[serde(flatten)]
    _others: BTreeMap<String, String>,
}

#[chunk]
fn count_notes(file: &Path) -> Result<usize> {
    let rows = Csv::read::<Flat<Remarks>>(file);
    rows.fold(0, |notes, row| *notes += usize::from(row.rest.note.is_some()))
}

#[job]
fn nightly(file: PathBuf) -> Result<usize> {
    count_notes(&file)
}

#[test]
fn a_column_that_an_earlier_run_has_read_is_missed() {
    let (folder, mut harness) = (tempfile::tempdir().unwrap(), Harness::new::<nightly>());
    harness.options(RunOptions::new().again());
    let mut run = |header: &str| {
        let file = folder.path().join(header.replace(',', "-"));
        std::fs::write(&file, format!("{header}\n1,a,b\n")).unwrap();
        harness.run(|| nightly(file)).unwrap().error.clone()
    };
    assert_eq!([run("id,note,monday"), run("id,remark,tuesday")], [None, None]);
    assert_mentions(run("id,memo,monday").unwrap(), &["no column `note`", ".optional("]);
}
