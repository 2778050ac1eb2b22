//! Seeded properties: what is written is read back, and the framers agree with other parsers.

use std::fs;
use std::path::Path;

use batch_core::prelude::*;
use batch_core::{Destination, Source};
use batch_tests::Folder;
use fastrand::Rng;
use jiff::civil::Date;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
struct Row {
    text: String,
    number: Option<i64>,
    amount: Decimal,
    day: Date,
}

/// Each encoding, with characters that it has and that have awkward bytes in it.
const ENCODINGS: [(&str, &str); 9] = [
    ("UTF-8", "é東𠮷\u{2028}"),
    ("Shift_JIS", "ソポｱ①髙"),
    ("GBK", "東乗亅"),
    ("Big5", "功許會"),
    ("windows-1252", "€ÿ"),
    ("EUC-KR", "한똠"),
    ("UTF-16LE", "\u{a0a}\u{2c22}𠮷"),
    ("UTF-16BE", "\u{a0d}𠮷"),
    ("ISO-2022-JP", "東あ"),
];

fn text(rng: &mut Rng, alphabet: &str, longest: usize) -> String {
    let letters: Vec<char> = alphabet.chars().collect();
    (0..rng.usize(..=longest)).map(|_| letters[rng.usize(..letters.len())]).collect()
}

fn rows(rng: &mut Rng, mut text: impl FnMut(&mut Rng) -> String) -> Vec<Row> {
    let count = rng.usize(..300);
    let row = |_| Row {
        text: text(rng),
        number: rng.bool().then(|| rng.i64(..)),
        amount: Decimal::new(rng.i64(-99_999..999_999), 2),
        day: Date::new(rng.i16(1000..3000), rng.i8(1..=12), rng.i8(1..=28)).unwrap(),
    };
    (0..count).map(row).collect()
}

#[track_caller]
fn round_trip<T>(
    case: &str,
    items: Vec<T>,
    writer: impl Destination<T>,
    reader: impl Source<Item = T>,
) where
    T: Clone + PartialEq + Send + Serialize + std::fmt::Debug,
{
    let mut back = Vec::new();
    items
        .clone()
        .write(writer)
        .and_then(|_| reader.write(&mut back))
        .unwrap_or_else(|error| panic!("{case}: {error:#}"));
    assert_eq!(back, items, "{case}");
}

#[test]
fn every_format_reads_back_what_it_wrote() {
    let folder = Folder::default();
    for (seed, (encoding, special)) in (0..).zip(ENCODINGS.iter().cycle().take(54)) {
        let (rng, case) = (&mut Rng::with_seed(seed), format!("seed {seed}, {encoding}"));
        let path = &folder.path(["file", "file.gz", "file.zst"][seed as usize / 9 % 3]);
        let (separator, line_end, mark) = (
            [',', ';', '\t', '|'][rng.usize(..4)],
            ["\n", "\r\n", "\r"][rng.usize(..3)],
            ['.', ','][rng.usize(..2)],
        );
        let on_one_line = format!("a0 \t,;|\"'\\[]{{}}{special}");
        let any_text = |rng: &mut Rng| text(rng, &format!("{on_one_line}\r\n"), 80);

        let writer = Csv::create(path)
            .encoding(*encoding)
            .separator(separator)
            .line_end(line_end)
            .decimal_mark(mark)
            .date_format("dd/MM/yyyy");
        round_trip(
            &case,
            rows(rng, any_text),
            writer,
            Csv::read(path).encoding(*encoding).decimal_mark(mark).date_format("dd/MM/yyyy"),
        );
        round_trip(
            &case,
            rows(rng, any_text),
            JsonLines::create(path).encoding(*encoding).line_end(line_end),
            JsonLines::read(path).encoding(*encoding),
        );
        round_trip(&case, rows(rng, any_text), Json::create(path), Json::read(path));
        let lines = (0..rng.u8(..)).map(|_| text(rng, &on_one_line, 9)).collect();
        round_trip(
            &case,
            lines,
            Lines::create(path).encoding(*encoding).line_end(line_end),
            Lines::read(path).encoding(*encoding),
        );

        if !encoding.starts_with("UTF-16") && !encoding.starts_with("ISO") {
            let columns = [
                Column::text("text", 40),
                Column::number("number", 20),
                Column::number("amount", 6).decimals(2),
                Column::text("day", 8),
            ];
            let writer = FixedWidth::create(path, Layout::new(columns.clone()))
                .encoding(*encoding)
                .date_format("yyyyMMdd")
                .line_end([line_end, ""][rng.usize(..2)]);
            let reader = FixedWidth::read(path, Layout::new(columns))
                .encoding(*encoding)
                .date_format("yyyyMMdd");
            round_trip(
                &case,
                rows(rng, |rng| text(rng, &on_one_line, 10).trim_end_matches(' ').into()),
                writer,
                reader,
            );
        }
    }
}

fn by_csv_crate(path: &Path) -> Vec<Vec<String>> {
    let reader =
        csv::ReaderBuilder::new().has_headers(false).flexible(true).from_path(path).unwrap();
    reader.into_deserialize().map(Result::unwrap).collect()
}

#[test]
fn an_independent_parser_reads_our_csv() {
    let (folder, rng) = (Folder::default(), &mut Rng::with_seed(15));
    let rows: Vec<Vec<String>> = (0..3000)
        .map(|_| (0..rng.u8(1..5)).map(|_| text(rng, "ab,\"\r\n é", 4)).collect())
        .collect();
    rows.clone().write(Csv::create(folder.path("out"))).unwrap();
    assert_eq!(by_csv_crate(&folder.path("out")), rows);
}

/// The reader takes 64 KiB at a time. A first record that grows by a byte moves that boundary
/// through every byte of the records after it.
#[test]
fn the_framers_agree_with_other_parsers_wherever_a_read_ends() {
    let (folder, rng) = (Folder::default(), &mut Rng::with_seed(16));
    let cell = |rng: &mut Rng| match rng.u8(..3) {
        0 => format!("\"{}\"", text(rng, "a,\"\r\né", 70).replace('"', "\"\"")),
        1 => format!("x{}", text(rng, "a\" é", 5)),
        _ => String::new(),
    };
    for _ in 0..3 {
        let csv: String = (0..6)
            .map(|_| {
                format!(
                    "{},x,{}{}",
                    cell(rng),
                    cell(rng),
                    ["\n", "\r\n", "\r", "\n\n"][rng.usize(..4)]
                )
            })
            .collect();
        let json: Vec<_> = (0..4)
            .map(|_| {
                serde_json::json!({ text(rng, "\"\\]},", 4): [text(rng, "\"\\[{é", 30), {}] })
                    .to_string()
            })
            .collect();
        let json = json.join(" ,\r\n") + " ] \n";
        for shift in 0..csv.len().max(json.len()) + 4 {
            let padding = "p".repeat((64 << 10) - shift);
            let path = folder.write("in", format!("{padding}\n{csv}"));
            let ours: Vec<Vec<String>> =
                Csv::read(&path).separator(',').into_iter().collect::<Result<_>>().unwrap();
            assert!(ours == by_csv_crate(&path), "{csv:?} at {shift}");

            folder.write("in", format!("[\"{padding}\",{json}"));
            let ours: Vec<serde_json::Value> =
                Json::read(&path).into_iter().collect::<Result<_>>().unwrap();
            assert!(
                ours == serde_json::from_slice::<Vec<serde_json::Value>>(&fs::read(&path).unwrap())
                    .unwrap(),
                "{json:?} at {shift}"
            );
        }
    }
}
