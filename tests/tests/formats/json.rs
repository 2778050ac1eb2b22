use batch_core::prelude::*;
use batch_tests::assert_mentions;
use rust_decimal::Decimal;
use serde::Deserialize;
use serde_json::Value;

use crate::{read, read_skipping, written};

#[derive(Debug, PartialEq, Deserialize)]
struct Item {
    n: u8,
    #[serde(default)]
    inner: Vec<Item>,
}

#[test]
fn a_mistyped_element_is_skipped_and_the_rest_is_read() {
    let bad = r#"{"inner": [{"n": "x\"],"}], "n": 2}"#;
    let array = format!("[{{\"n\": 1}},\n {bad} ,\r\n{{\"n\": 3}}\n]\n");
    assert_mentions(
        read(&array, Json::read::<Item>).unwrap_err(),
        &["line 2: field `inner[0].n`", "expected u8"],
    );
    assert_eq!(
        read_skipping(&array, Json::read::<Item>).unwrap(),
        (2, format!("[\n{bad}\n]\n").into())
    );
    assert_eq!(
        read_skipping(
            format!("{{\"n\":1}}\n\n{bad}\nnonsense\n{{\"n\":\n{{\"n\":3}}"),
            JsonLines::read::<Item>
        )
        .unwrap()
        .0,
        2
    );
}

#[test]
fn a_broken_array_is_never_a_skip_or_a_clean_end() {
    let whole = "[ {\"n\": 1}, {\"n\": 2} ]";
    for len in 0..whole.len() {
        assert!(read_skipping(&whole[..len], Json::read::<Item>).is_err(), "{}", &whole[..len]);
    }
    for broken in
        ["[1,]", "[,1]", "[1 2]", "[1],", "[] 1", "[1}", "[{\"n\": \"a}, {\"n\": \"b}]", "{}"]
    {
        assert!(read_skipping(broken, Json::read::<Value>).is_err(), "{broken}");
    }
    assert!(read("\u{feff} [ ] \n", Json::read::<Item>).unwrap().is_empty());
    assert_mentions(
        read_skipping("{\"n\": 1}\n{\"n\"", JsonLines::read::<Item>).unwrap_err(),
        &["cut off"],
    );
}

#[test]
fn the_other_kind_of_json_is_named() {
    assert_mentions(read("[{\"n\": 1}]", JsonLines::read::<Item>).unwrap_err(), &["`Json::read`"]);
    assert_mentions(
        read("{\n \"n\": 1\n}", JsonLines::read::<Item>).unwrap_err(),
        &["over many lines"],
    );
    assert_mentions(read("{\"n\": 1}", Json::read::<Item>).unwrap_err(), &["`JsonLines::read`"]);
}

#[test]
fn a_decimal_keeps_every_digit_at_any_depth() {
    #[derive(Debug, Deserialize, serde::Serialize)]
    enum Entry {
        Fee(Decimal),
        Split { parts: Vec<Option<Decimal>>, rate: f64 },
    }
    let lines = r#"{"Fee": 12345678901234567.89}
        {"Split": {"parts": [-0.100000000000000001, null, "7.50", 15e2, 18446744073709551617], "rate": 0.10000000000000001}}"#;
    let expected = r#"{"Fee":"12345678901234567.89"}
{"Split":{"parts":["-0.100000000000000001",null,"7.50","1500","18446744073709551617"],"rate":0.1}}
"#;
    let entries = read(lines, JsonLines::read::<Entry>).unwrap();
    assert_eq!(written(entries, JsonLines::create).unwrap(), expected.as_bytes());

    let long = "0.12345678901234567890123456789";
    for (fee, problem) in
        [(long, "28 digits"), (&format!("{long:?}"), "28 digits"), ("[1]", "Decimal")]
    {
        let error = read(format!(r#"[{{"Fee": {fee}}}]"#), Json::read::<Entry>).unwrap_err();
        assert_mentions(error, &["field `Fee`", problem]);
    }
}

#[test]
fn deep_nesting_is_refused() {
    let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    assert_mentions(read(&deep, JsonLines::read::<Value>).unwrap_err(), &["128 levels"]);
    assert_mentions(read(&deep, Json::read::<Value>).unwrap_err(), &["128 levels"]);
}

#[test]
fn what_a_format_cannot_hold_is_not_written() {
    assert_eq!(written(vec![None, Some(0.1)], JsonLines::create).unwrap(), b"null\n0.1\n");
    assert_eq!(written(Vec::<u8>::new(), Json::create).unwrap(), b"[\n]\n");
    assert_mentions(written(vec![[f64::NAN]], Json::create).unwrap_err(), &["no NaN"]);
    assert_mentions(written(vec!["a\rb"], Lines::create).unwrap_err(), &["line break"]);
}
