use batch_core::prelude::*;
use batch_tests::assert_mentions;
use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time};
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

#[derive(Debug, PartialEq, Deserialize)]
struct Field<T> {
    value: T,
}

#[derive(Debug, PartialEq, Deserialize)]
struct Flattened<T> {
    #[serde(flatten)]
    inner: Field<T>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(tag = "kind")]
enum Tagged<T> {
    Only { value: T },
}

/// What becomes of `json` as a `T` under `flatten` and under `tag`.
fn hidden<T: serde::de::DeserializeOwned + Send>(json: &str) -> [Result<T>; 2] {
    let line = format!(r#"{{"value": {json}, "kind": "Only", "text": "\"0.10000000000000001"}}"#);
    [
        read(&line, JsonLines::read::<Flattened<T>>).map(|mut all| all.remove(0).inner.value),
        read(&line, JsonLines::read).map(|mut all| match all.remove(0) {
            Tagged::Only { value } => value,
        }),
    ]
}

#[test]
fn a_number_whose_type_is_hidden_is_exact_or_bad() {
    for long in ["12345678901234567.89", "-18446744073709551617", "1.00000000000000001e2"] {
        for result in hidden::<Decimal>(long) {
            assert_mentions(result.unwrap_err(), &["would round", "`Decimal`"]);
        }
        let error = read(format!("{{\"a\": [0.5, {long}]}}"), JsonLines::read::<Value>);
        assert_mentions(error.unwrap_err(), &["field `a[1]`", "would round"]);
    }
    for exact in ["0.1", "-19.9900000000000000", "0.30000000000000004", "\"12345678901234567.89\""]
    {
        for result in hidden::<Decimal>(exact) {
            assert_eq!(result.unwrap(), exact.trim_matches('"').parse().unwrap());
        }
    }
    let long = "\"0.12345678901234567890123456789\"";
    for result in hidden::<Decimal>(long) {
        assert_mentions(result.unwrap_err(), &["28 digits"]);
    }
    for result in hidden::<String>(long) {
        assert_eq!(result.unwrap(), long.trim_matches('"'));
    }
    let error = read("1.2345678901234567890123456789012e5", JsonLines::read::<Decimal>);
    assert_mentions(error.unwrap_err(), &["28 digits"]);
}

#[test]
fn no_offset_or_time_of_day_is_dropped() {
    for text in ["2027-01-03 23:40:12.25+02", "2027-01-04T06:00:00-05:30"] {
        let json = &format!("{text:?}");
        let plain = read(json, JsonLines::read::<DateTime>).map(|all| all[0]);
        for result in hidden::<DateTime>(json).into_iter().chain([plain]) {
            assert_mentions(result.unwrap_err(), &["without an offset", "`Timestamp`"]);
        }
        assert_mentions(read(json, JsonLines::read::<Date>).unwrap_err(), &["offset"]);
        assert_mentions(read(json, JsonLines::read::<Time>).unwrap_err(), &["offset"]);
        assert_eq!(hidden::<Timestamp>(json).map(Result::unwrap), [text.parse().unwrap(); 2]);
        assert_eq!(hidden::<String>(json).map(Result::unwrap), [text; 2]);
    }
    let (morning, midnight) = ("\"2027-01-04T06:00\"", "\"2027-01-04T00:00\"");
    assert_mentions(read(morning, JsonLines::read::<Date>).unwrap_err(), &["time of day"]);
    assert_eq!(read(midnight, JsonLines::read::<Date>).unwrap()[0].day(), 4);
    assert_eq!(read(morning, JsonLines::read::<DateTime>).unwrap()[0].hour(), 6);
}

#[test]
fn a_key_that_nearly_names_an_empty_field_is_an_error() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Price {
        net_discount: Option<i64>,
    }
    for key in ["Net_Discount", "netDiscount", "@net-discount"] {
        let array = format!(r#"[{{"value": {{"{key}": 5}}}}]"#);
        assert_mentions(
            read(&array, Json::read::<Field<Price>>).unwrap_err(),
            &["`net_discount`", &format!("alias = {key:?}"), ".optional("],
        );
        let waived =
            read(&array, |path| Json::read::<Field<Price>>(path).optional(["net_discount"]));
        assert_eq!(waived.unwrap()[0].value.net_discount, None);
    }
    let lines = "{}\n{\"net_discounts\": 1}\n{\"NetDiscount\": 1, \"net_discount\": 5}\n";
    let prices = [None, None, Some(5)].map(|net_discount| Price { net_discount });
    assert_eq!(read(lines, JsonLines::read::<Price>).unwrap(), prices);
}
