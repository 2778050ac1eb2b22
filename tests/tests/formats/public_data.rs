//! Other projects' test files, from the folder that `BATCH_TEST_DATA` names: csv-spectrum,
//! TERASOLUNA's tutorials, Macchinetta's functional tests, ken_all, zengin4j, moov-io/ach, arrow-rs.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use batch_core::prelude::*;
use batch_core::{Destination, tee};
use batch_tests::{Folder, assert_mentions};
use jiff::civil::Date;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::written;

fn data(name: &str) -> PathBuf {
    PathBuf::from(std::env::var("BATCH_TEST_DATA").expect("BATCH_TEST_DATA names the folder"))
        .join(name)
}

/// The exit code, and the output file or else the error.
fn demo(job: &str, input: &str, flags: &[&str]) -> (i32, Vec<u8>) {
    let folder = Folder::default();
    let mut command = Command::new(env!("CARGO_BIN_EXE_demo-under-test"));
    command
        .args(["run", job, "--output", "out", "--store", "store", "--input"])
        .arg(data(input))
        .args(flags)
        .current_dir(folder.path(""));
    let ended = command.output().unwrap();
    (ended.status.code().unwrap(), fs::read(folder.path("out")).unwrap_or(ended.stderr))
}

fn demo_json(job: &str, input: &str, flags: &[&str]) -> Vec<Value> {
    let (code, output) = demo(job, input, flags);
    assert_eq!(code, 0, "{input}: {}", String::from_utf8_lossy(&output));
    serde_json::Deserializer::from_slice(&output).into_iter().map(Result::unwrap).collect()
}

fn all<T>(reader: impl IntoIterator<Item = Result<T>>) -> Result<Vec<T>> {
    reader.into_iter().collect()
}

/// Many expected files lack their last line end.
#[track_caller]
fn assert_same(actual: &[u8], expected: &str) {
    let expected = fs::read(data(expected)).unwrap();
    assert_eq!(
        actual.trim_ascii_end().escape_ascii().to_string(),
        expected.trim_ascii_end().escape_ascii().to_string()
    );
}

#[test]
#[ignore = "needs BATCH_TEST_DATA"]
fn csv_spectrum() {
    let cases: Vec<_> = fs::read_dir(data("csv-spectrum/json"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    assert_eq!(cases.len(), 11);
    for expected in cases {
        let name = expected.file_stem().unwrap().to_str().unwrap();
        let input = format!(
            "csv-spectrum/{}/{name}.csv",
            if name.ends_with("crlf") { "derived" } else { "csvs" }
        );
        assert_eq!(
            demo_json("recode", &input, &[]),
            all(Json::read::<Value>(&expected)).unwrap(),
            "{name}"
        );
    }
}

#[test]
#[ignore = "needs BATCH_TEST_DATA"]
fn terasoluna_tutorials() {
    let (code, members) =
        demo("points", "terasoluna5-tutorial/input/input-member-info-data.csv", &[]);
    assert_eq!(code, 0);
    assert_same(&members, "terasoluna5-tutorial/expect/expect-member-info-data.csv");
    let with_error = "terasoluna5-tutorial/input/input-member-info-error-data.csv";
    let (code, members) = demo("points", with_error, &[]);
    assert_eq!((code, members.iter().filter(|&&byte| byte == b'\n').count()), (200, 14));
    assert_eq!(demo("points", with_error, &["--skip-limit", "0"]).0, 1);

    assert_same(
        &demo("deposits", "terasoluna3-tutorial/inputFile/SMP004_input.csv", &[]).1,
        "terasoluna3-tutorial/outputFile/SMP004_output.csv",
    );
    let shift_jis =
        |input: &str| demo_json("recode", input, &["--no-header", "--encoding", "Shift_JIS"]);
    assert_eq!(shift_jis("terasoluna3-tutorial/inputFile/SMP002_input.csv").len(), 50);
    assert_eq!(
        shift_jis("terasoluna3-tutorial/inputFile/SMP003_input.csv")
            .iter()
            .filter(|row| row[1] == "")
            .count(),
        7
    );
    let towns = shift_jis("japan-post/import-test.csv");
    assert_eq!(
        (towns.len(), json!(towns[0].as_array().unwrap()[..4])),
        (9, json!(["01101", "060  ", "0600000", "ﾎｯｶｲﾄﾞｳ"]))
    );
}

#[test]
#[ignore = "needs BATCH_TEST_DATA"]
fn bank_files() {
    let transfers = demo_json("zengin", "zengin/input/sougou-furikomi.txt", &[]);
    assert_eq!(
        json!([
            transfers[0]["yen"],
            transfers[1]["yen"],
            transfers[1]["name"],
            transfers[1]["bank_name"]
        ]),
        json!([54878, 60137, "ﾓｼﾞ ｼﾖｳ", ""])
    );
    for (name, entries) in [
        ("web-debit", 6),
        ("ppd-mixedDebitCredit", 3),
        ("ppd-debit", 1),
        ("long-line", 1),
        ("ppd-debit-fixedLength", 1),
    ] {
        assert_eq!(
            demo_json("ach", &format!("nacha-ach/{name}.ach"), &[]).len(),
            entries,
            "{name}"
        );
    }
}

#[test]
#[ignore = "needs BATCH_TEST_DATA"]
fn json_lines() {
    for name in ["basic", "basic_nulls", "mixed_arrays", "nested_structs", "nested_with_nulls"] {
        let path = data(&format!("jsonl/{name}.json"));
        let expected: Vec<Value> = fs::read_to_string(&path)
            .unwrap()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect();
        assert_eq!(all(JsonLines::read::<Value>(&path)).unwrap(), expected);
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
struct Plan {
    branch_id: String,
    year: u32,
    month: u8,
    customer_id: String,
    amount: Option<u64>,
}

fn plan_file(name: &str) -> PathBuf {
    data(&format!("macchinetta/input/sales_plan_detail_{name}"))
}

fn plans(name: &str) -> batch_core::io::FileReader<Plan, Csv> {
    Csv::read(plan_file(name)).header(false)
}

#[track_caller]
fn assert_writes<T: Serialize + Send, D: Destination<T>>(
    items: Vec<T>,
    writer: impl FnOnce(PathBuf) -> D,
    expected: &str,
) {
    assert_same(&written(items, writer).unwrap(), &format!("macchinetta/{expected}"));
}

#[test]
#[ignore = "needs BATCH_TEST_DATA"]
fn macchinetta_csv() {
    let bare = |path| Csv::create(path).header(false);
    assert_eq!(all(plans("01.csv")).unwrap().len(), 3);
    assert!(all(plans("02.csv")).unwrap().iter().all(|plan| plan.amount.is_none()));
    assert_writes(all(plans("03.csv")).unwrap(), bare, "expect/sales_plan_detail_01.csv");
    assert_writes(
        all(plans("03.csv")).unwrap(),
        |path| bare(path).quote_all(),
        "expect/sales_plan_detail_02.csv",
    );
    assert_writes(
        all(plans("04.tsv").quote('\'')).unwrap(),
        |path| bare(path).separator('\t').quote('\''),
        "expect/sales_plan_detail_03.tsv",
    );
    assert_writes(all(plans("20.csv")).unwrap(), bare, "expect/sales_plan_detail_20.csv");

    let dated = all(Csv::read::<(String, Date, String, u64)>(plan_file("05.csv"))).unwrap();
    assert_eq!((dated[2].1, dated[2].3), (jiff::civil::date(2018, 3, 3), 3_000_000_000));
    assert_mentions(all(plans("06.csv")).unwrap_err(), &["line 1: expected 5 fields, found 4"]);
    assert_mentions(all(plans("07.csv")).unwrap_err(), &["line 4: expected 5 fields, found 8"]);

    let (trailer, three) = (
        ["number of items", "total of amounts"],
        all(Csv::read::<Plan>(plan_file("11.csv"))).unwrap(),
    );
    for reader in [
        Csv::read(plan_file("13.csv")).trailer(trailer),
        plans("14.csv").title_rows(1),
        plans("15.csv").trailer(trailer),
    ] {
        assert_eq!(all(reader).unwrap(), three);
    }
    let totals = |joint: &'static str| {
        move |totals: &batch_core::io::Totals| {
            format!(
                "{}{joint}{}\n{}{joint}{}",
                trailer[0], totals.items, trailer[1], totals.sums[0]
            )
        }
    };
    let summed = |path| bare(path).sum(|plan: &Plan| plan.amount.unwrap());
    assert_writes(three.clone(), bare, "expect/sales_plan_detail_05.csv");
    assert_writes(
        three.clone(),
        |path| summed(path).footer(totals(" is ")),
        "expect/sales_plan_detail_06.csv",
    );
    let folder = Folder::default();
    three
        .write(tee(bare(folder.path("data")), summed(folder.path("both")).footer(totals(","))))
        .unwrap();
    assert_same(folder.read("data").as_bytes(), "macchinetta/expect/sales_plan_detail_data_01.csv");
    assert_same(
        &folder.read("both").as_bytes()[folder.read("data").len()..],
        "macchinetta/expect/sales_plan_detail_footer_01.csv",
    );

    let months: Vec<u8> =
        all(plans("for_multi_*.csv").glob()).unwrap().iter().map(|plan| plan.month).collect();
    assert_eq!(months, [1, 2, 3, 4, 5, 6, 7, 8, 9]);
    let valid = |plan: &Plan| plan.branch_id.len() == 6 && plan.year < 10_000 && plan.month <= 12;
    let checked =
        all(Csv::read::<Plan>(data("macchinetta/validation/sales_plan_detail_01.csv"))
            .header(false))
        .unwrap();
    assert_eq!(
        (1..)
            .zip(&checked)
            .filter(|(_, plan)| !valid(plan))
            .map(|(row, _)| row)
            .collect::<Vec<_>>(),
        [5, 6, 7]
    );
}

#[test]
#[ignore = "needs BATCH_TEST_DATA"]
fn macchinetta_layouts_and_control_breaks() {
    #[derive(Deserialize, Serialize)]
    enum Line {
        #[serde(rename(serialize = "HH"))]
        H(String),
        #[serde(rename(serialize = "DD"))]
        D(Plan),
        #[serde(rename(serialize = "TT"))]
        T(String, u8, u64),
        #[serde(rename(serialize = "EE"))]
        E(u8, u8, u64),
    }
    assert_writes(
        all(Csv::read::<Line>(plan_file("17.csv"))).unwrap(),
        Csv::create,
        "expect/sales_plan_detail_07.csv",
    );

    let mut summaries = Vec::new();
    Csv::read(data("macchinetta/input/sales_performance_detail_01.csv"))
        .header(false)
        .group_by(
            |plan: &Plan| (plan.branch_id.clone(), plan.year, plan.month),
            0,
            |sum, plan| *sum += plan.amount.unwrap(),
        )
        .subtotal(|key| (key.0.clone(), key.1))
        .subtotal(|key| key.0.clone())
        .unsorted()
        .map(|Group { level, key, total }| {
            format!(
                "Summary {},0,0,,{total}",
                [
                    format!("Month : {}", key.2),
                    format!("Year : {}", key.1),
                    format!("Branch Id : {}", key.0)
                ][level]
            )
        })
        .write(&mut summaries)
        .unwrap();
    let expected = fs::read_to_string(data(
        "macchinetta/expect/sales_performance_detail_control_break_01.csv",
    ))
    .unwrap();
    assert_eq!(
        summaries,
        expected.lines().filter(|line| line.starts_with("Summary")).collect::<Vec<_>>()
    );
}

#[test]
#[ignore = "needs BATCH_TEST_DATA"]
fn macchinetta_fixed_width() {
    let widths = [("branch_id", 6), ("year", 4), ("month", 2), ("customer_id", 10), ("amount", 10)];
    let layout = || Layout::new(widths.map(|(name, width)| Column::text(name, width).right()));
    let read = |path| FixedWidth::read::<Plan>(path, layout());
    let first = Plan {
        branch_id: "売上01".into(),
        year: 2016,
        month: 1,
        customer_id: "0000001".into(),
        amount: Some(1_000_000_000),
    };
    for name in ["08", "09"] {
        let plans =
            all(read(data(&format!("macchinetta/derived-cp932/sales_plan_detail_{name}.txt")))
                .encoding("Shift_JIS"))
            .unwrap();
        assert_eq!((plans.len(), &plans[0]), (3, &first));
    }
    assert_eq!(all(read(plan_file("12.txt")).title_rows(2)).unwrap().len(), 3);
    assert_eq!(all(read(plan_file("19.txt"))).unwrap()[0].branch_id, "𠮷01");
    assert_mentions(
        all(read(plan_file("18.txt"))).unwrap_err(),
        &["record 3: the file ends 31 bytes into a record of 32"],
    );
    for (line_end, expected) in [("\n", "02"), ("", "03")] {
        let writer =
            |path| FixedWidth::create(path, layout()).encoding("Shift_JIS").line_end(line_end);
        assert_writes(
            all(plans("10.csv")).unwrap(),
            writer,
            &format!("derived-cp932/customer_list_{expected}.txt"),
        );
    }
}
