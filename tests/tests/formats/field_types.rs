use std::fmt::{Debug, Display};

use batch_core::io::FileReader;
use batch_core::prelude::*;
use batch_tests::assert_mentions;
use jiff::civil::{Date, DateTime, Time, date};
use rust_decimal::Decimal;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{read, written};

type Reader<T> = FileReader<(T, u8), Csv>;

/// Each spelling gives the value after `=>`, or an error that has the words after `!>`.
#[track_caller]
fn check<T: DeserializeOwned + Display + Debug + Send>(
    options: fn(Reader<T>) -> Reader<T>,
    cases: &[&str],
) {
    for case in cases {
        let (spellings, expected) =
            case.split_once(" => ").or_else(|| case.split_once(" !> ")).unwrap();
        for spelling in spellings.split('|') {
            match read(format!("{spelling}\t0\n"), |path| options(Csv::read(path).separator('\t')))
            {
                Ok(rows) => {
                    assert_eq!(format!("{spellings} => {}", rows[0].0), *case, "{spelling:?}");
                }
                Err(error) if case.contains(" !> ") => {
                    assert_mentions(error, &["field `1`", expected]);
                }
                Err(error) => panic!("{spelling:?}: {error:#}"),
            }
        }
    }
}

#[test]
fn numbers() {
    check::<i32>(
        |r| r,
        &[
            "1234567| +1234567 |001234567|1,234,567|1 234 567|1'234'567|12,34,567|1234567.00 => 1234567",
            "-5|−5|-5.0|-5E0|-50e-1|(5) => -5",
            "5.000E+03 => 5000",
            "1e3|1.23457E+11 !> a spreadsheet may have rounded",
            "1,234|1.000|12,5|1.234.567 !> .decimal_mark(",
            "1.5|x|1e|15e-1|1 2|--5|. !> expected a whole number",
            "5-|5 CR !> .negative_suffix(",
            "$5|5 EUR !> .currency(",
            "9999999999 !> from -2147483648 to 2147483647",
        ],
    );
    check::<i32>(|r| r.decimal_mark('.'), &["1,234|1234.000 => 1234"]);
    check::<Decimal>(
        |r| r,
        &[
            "1234.50|1,234.50| +1 234.50|1.23450E+03 => 1234.50",
            "-1.5E-7 => -0.00000015",
            "1.234 => 1.234",
            ".5 => 0.5",
            "1,234|12,5|1.234,5|0,123 !> .decimal_mark(",
            "1_000|1.2E+11|1e-999|12%|1,23,4.5 !> expected a decimal number",
            "33.333333333333333333333333333 => 33.333333333333333333333333333",
            "0.12345678901234567890123456789|99.333333333333333333333333333 !> at most 28 digits",
        ],
    );
    check::<Decimal>(
        |r| r.decimal_mark(','),
        &["1234,50|1.234,50|1\u{a0}234,50 => 1234.50", "1.234 => 1234", "12.5 !> decimal comma"],
    );
    check::<f64>(
        |r| r,
        &["1500|1.5e3|1,500.0|15E+2 => 1500", "1e999|infinity|e5|1e !> expected a number"],
    );
    assert_mentions(read("1.234;0\n", Csv::read::<(Decimal, u8)>).unwrap_err(), &["only one way"]);
}

#[test]
fn booleans_and_blanks() {
    check::<bool>(
        |r| r,
        &["TRUE|Yes| y |1|on => true", "False|NO|0 => false", "maybe|2 !> true or false"],
    );
    assert_eq!(
        read(" , ,1\n", Csv::read::<(Option<u8>, Option<String>, u8)>).unwrap(),
        [(None, Some(" ".into()), 1)]
    );
}

#[test]
fn dates() {
    check::<Date>(
        |r| r,
        &[
            "2027-01-02| 2027-1-2 |2027/1/2|2027.01.02|20270102|2027年1月2日|2 Jan 2027|02-JAN-2027|January 2, 2027|2027-01-02 00:00:00 => 2027-01-02",
            "01/02/2027|13/02/2027|02.01.2027|01/02/03|2-Jan-27|02012027|2027012|46389|27-01-02 !> .date_format(",
            "2027-02-30 !> not valid",
            "2027-01-02 10:30|2027-01-02T10:30:00 !> without a time of day",
        ],
    );
    check::<Date>(
        |r| r.date_format("dd/MM/yyyy").date_format("yyyy年M月d日"),
        &[
            "02/01/2027|2/1/2027|2027年1月2日|2027-01-02 => 2027-01-02",
            "02/01/27|01/13/2027 !> a date as dd/MM/yyyy or",
        ],
    );
    check::<Date>(
        |r| r.date_format("dd/MM/yyyy").date_format("MM/dd/yyyy"),
        &["01/02/2027 !> only one of the declared"],
    );
    check::<DateTime>(
        |r| r,
        &[
            "2027-01-02T14:05:00|2027/1/2 14:05|2 Jan 2027 2:05 PM => 2027-01-02T14:05:00",
            "2027-01-02T14:05:00+09:00|2027-01-02T14:05:00Z !> without an offset",
        ],
    );
    check::<DateTime>(
        |r| r.date_format("yyyyMMdd'T'HHmm"),
        &["20270102T1405 => 2027-01-02T14:05:00"],
    );
    assert_mentions(
        read("", |path| Csv::read::<Date>(path).date_format("YYYY-mm-DD")).unwrap_err(),
        &["unknown part \"YYYY\""],
    );
}

#[test]
fn declared_spellings_apply_to_output_but_not_to_text() {
    let day = date(2027, 1, 2);
    let row = vec![(day, day.at(3, 4, 5, 0), Some(Decimal::new(125, 1)), 0.5, "1.5", "2027-01-02")];
    let bytes = written(row, |path| {
        Csv::create(path)
            .decimal_mark(',')
            .date_format("yyyy年M月d日")
            .date_format("dd.MM.yyyy HH:mm")
    })
    .unwrap();
    assert_eq!(
        String::from_utf8(bytes).unwrap(),
        "2027年1月2日,02.01.2027 03:04,\"12,5\",\"0,5\",1.5,2027-01-02\n"
    );
}

#[test]
fn a_time_of_day_does_not_lose_its_offset() {
    check::<Time>(|r| r, &[" 14:05 => 14:05:00", "14:05+09|14:05:00-05:30 !> an offset"]);
}

#[test]
fn the_century_of_a_short_year_is_declared() {
    let error = read("09-03-61\n", |path| Csv::read::<Date>(path).date_format("dd-MM-yy"));
    assert_mentions(error.unwrap_err(), &["century", ".years_from("]);
    check::<Date>(
        |r| r.date_format("dd-MM-yy").date_format("dd/MM/yyyy").years_from(1930),
        &[
            "09-03-61 => 1961-03-09",
            "01-01-30 => 1930-01-01",
            "31-12-29 => 2029-12-31",
            "29-02-00 => 2000-02-29",
            "09/03/2061 => 2061-03-09",
        ],
    );
    check::<Date>(|r| r.date_format("dd-MM-yy").years_from(1900), &["29-02-00 !> a date as"]);
}

#[test]
fn a_hidden_decimal_never_gets_the_wrong_mark() {
    #[derive(Clone, Serialize)]
    #[serde(transparent)]
    struct Hidden(Decimal);
    #[derive(Serialize)]
    struct Money(Decimal);
    #[derive(Serialize)]
    struct Version(String);

    let amount = Decimal::new(-1250, 3);
    let hidden = vec![(1, Hidden(amount))];
    let error = written(hidden.clone(), |path| Csv::create(path).decimal_mark(','));
    assert_mentions(error.unwrap_err(), &["field `2`", "without `#[serde(transparent)]`"]);
    let layout = Layout::new([Column::text("id", 1), Column::text("amount", 6)]);
    let error = written(hidden.clone(), |path| FixedWidth::create(path, layout).decimal_mark(','));
    assert_mentions(error.unwrap_err(), &["field `amount`", "transparent"]);
    assert!(
        written(hidden, |path| Csv::create(path).spreadsheet()).unwrap().ends_with(b",-1.250\r\n")
    );
    let open = vec![(Money(amount), Version("1.5".into()))];
    assert_eq!(
        written(open, |path| Csv::create(path).decimal_mark(',')).unwrap(),
        b"\"-1,250\",1.5\n"
    );

    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(untagged)]
    enum Either {
        Amount(Decimal),
        Text(String),
    }
    let reader = |path| Csv::read::<(Either, u8)>(path).decimal_mark(',');
    assert_mentions(read("1.234;0\n", reader).unwrap_err(), &["field `1`", "`untagged`"]);
    assert_eq!(
        read("12;0\nn/a;0\n", reader).unwrap(),
        [(Either::Amount(12.into()), 0), (Either::Text("n/a".into()), 0)]
    );
}
