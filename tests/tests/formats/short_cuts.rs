//! The fast ways to read and write agree with the csv crate and serde_json, on files of many blocks.

use std::collections::HashSet;

use batch_core::prelude::*;
use fastrand::Rng;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use crate::{read, read_skipping, written};

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
struct Row<S> {
    name: S,
    count: i64,
    note: S,
}

/// Mostly plain, of every length around those of the vectors.
fn text(rng: &mut Rng, odd: &str) -> String {
    let odd: Vec<_> = odd.chars().collect();
    let (longest, rarity) = ([3, 30, 70, 300][rng.usize(..4)], [4, 50, 5000][rng.usize(..3)]);
    let letter = |rng: &mut Rng| match rng.u32(..rarity) {
        0 => odd[rng.usize(..odd.len())],
        _ => rng.alphanumeric(),
    };
    (0..rng.usize(..=longest)).map(|_| letter(rng)).collect()
}

fn rows<S: From<String>>(odd: &str) -> Vec<Row<S>> {
    let rng = &mut Rng::with_seed(odd.len() as u64);
    let row = |_| Row {
        name: text(rng, odd).into(),
        count: rng.i64(-9..=10i64.pow(18)) / 10i64.pow(rng.u32(..20) % 19)
            * [1, -1][rng.usize(..2)],
        note: text(rng, odd).into(),
    };
    (0..6000).map(row).collect()
}

const IN_CSV: &str = ",;\"\r\n é東";
const IN_JSON: &str = "\"\\/\n\u{1}\u{1f}\u{7f} é東,:}";

#[test]
fn csv_is_read_and_written_as_the_csv_crate_does() {
    use csv::{QuoteStyle, Terminator};
    let by_crate = |separator, terminator, style| {
        let mut builder = csv::WriterBuilder::new();
        builder.delimiter(separator).terminator(terminator).quote_style(style);
        let mut writer = builder.from_writer(Vec::new());
        rows::<String>(IN_CSV).iter().for_each(|row| writer.serialize(row).unwrap());
        writer.into_inner().unwrap()
    };
    let plain = by_crate(b',', Terminator::CRLF, QuoteStyle::Necessary);
    assert!(plain.len() > 512 << 10);
    assert!(written(rows::<Text>(IN_CSV), |at| Csv::create(at).line_end("\r\n")).unwrap() == plain);
    assert!(
        written(rows::<String>(IN_CSV), |at| Csv::create(at).line_end("\r\n")).unwrap() == plain
    );
    for bytes in [
        plain,
        by_crate(b';', Terminator::Any(b'\n'), QuoteStyle::NonNumeric),
        by_crate(b'\t', Terminator::Any(b'\r'), QuoteStyle::Always),
    ] {
        assert!(read(&bytes, Csv::read::<Row<Text>>).unwrap() == rows(IN_CSV));
    }
}

#[test]
fn json_is_read_and_written_as_serde_json_does() {
    let line = |row| serde_json::to_string(row).unwrap() + "\n";
    let lines: String = rows::<String>(IN_JSON).iter().map(line).collect();
    assert!(written(rows::<Text>(IN_JSON), JsonLines::create).unwrap() == lines.as_bytes());
    assert!(written(rows::<String>(IN_JSON), JsonLines::create).unwrap() == lines.as_bytes());
    assert!(read(&lines, JsonLines::read::<Row<Text>>).unwrap() == rows(IN_JSON));
}

#[test]
fn json_of_every_kind_of_field_is_that_of_serde_json() {
    fn check<T: Serialize + Send>(value: T) {
        let item = Row { name: Some(value), count: 0, note: None };
        let expected = serde_json::to_string(&item).unwrap() + "\n";
        assert_eq!(written(vec![item], JsonLines::create).unwrap(), expected.as_bytes());
    }
    #[derive(Serialize)]
    struct Sparse {
        #[serde(skip_serializing_if = "Option::is_none")]
        left_out: Option<u8>,
        #[serde(rename = "a\"b")]
        odd: (),
    }
    [0.1, -0.0, 1e21, 1e-7, 5e15].into_iter().for_each(check::<f64>);
    check(1e15f32);
    check(u64::MAX);
    check(true);
    check(Decimal::new(150, 2));
    check(jiff::civil::date(2027, 1, 2));
    check(vec![1u8]);
    check(serde_json::json!("a"));
    check(Ok::<u8, u8>(1));
    let sparse = written(vec![Sparse { left_out: None, odd: () }], JsonLines::create);
    assert_eq!(sparse.unwrap(), b"{\"a\\\"b\":null}\n");
}

#[test]
fn a_damaged_line_is_taken_only_if_serde_json_takes_it() {
    let whole = r#"{"name": "0123456789abcdefg","count":10, "note":"c"}"#;
    let mut lines = Vec::new();
    for at in 0..whole.len() {
        for other in ["", "0", "-", ".", "e", " ", "\t", "\"", "\\", ",", "}", "}}", "\u{1}"] {
            lines.push([&whole[..at], other, &whole[at + 1..]].concat());
            lines.push([&whole[..at], other, &whole[at..]].concat());
        }
    }
    let (good, bad): (Vec<_>, Vec<_>) =
        lines.into_iter().partition(|line| serde_json::from_str::<Row<String>>(line).is_ok());
    let expected = good.iter().map(|line| serde_json::from_str(line).unwrap());
    let expected: Vec<Row<String>> = expected.collect();
    assert_eq!(read(good.join("\n"), JsonLines::read::<Row<String>>).unwrap(), expected);
    for some in bad.chunks(100) {
        let content = format!("{whole}\n{}\n", some.join("\n"));
        assert_eq!(read_skipping(content, JsonLines::read::<Row<String>>).unwrap().0, 1);
    }
}

#[test]
fn a_text_is_a_string_at_every_length() {
    let all = "abcdefghijklmnopqrstuvwxyz0123456789";
    for string in
        (0..=all.len()).flat_map(|len| [all[..len].to_owned(), format!("{}é\0", &all[..len])])
    {
        let text = Text::from(&*string);
        assert_eq!((text.as_str(), text.as_bytes()), (&*string, string.as_bytes()));
        assert_eq!(text, Text::from(string.clone()));
        assert_eq!(text.cmp(&"abcde".into()), string.as_str().cmp("abcde"));
        assert!(HashSet::from([text]).contains(&*string));
    }
    let rows = vec![(1, Some(Text::default())), (2, None), (3, Some("1.5".into()))];
    let bytes = written(rows.clone(), |path| Csv::create(path).decimal_mark(',')).unwrap();
    assert_eq!(bytes, b"1,\"\"\n2,\n3,1.5\n");
    assert_eq!(written(rows.clone(), Csv::create).unwrap(), bytes);
    assert_eq!(read(bytes, Csv::read::<(i32, Option<Text>)>).unwrap(), rows);
}

#[test]
fn digits_and_their_neighbours_are_read_as_std_reads_them() {
    let mut rng = Rng::with_seed(4);
    for _ in 0..20_000 {
        let len = rng.usize(1..11);
        let symbol = |_| {
            if rng.u8(..12) == 0 { rng.choice(['/', ':', 'é', '\0']) } else { Some(rng.digit(10)) }
        };
        let text: String = (0..len).filter_map(symbol).collect();
        let cell = batch_core::rows::Cell::Text(text.as_str().into());
        assert_eq!(cell.parse::<u32>().ok(), text.parse().ok(), "{text:?}");
        assert_eq!(cell.parse::<i16>().ok(), text.parse().ok(), "{text:?}");
    }
}
