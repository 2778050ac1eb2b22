//! Parquet and Avro, which have types of their own.

use std::collections::BTreeMap;

use batch_core::prelude::*;
use batch_core::rows::{Column, Schema, Type, TypedRow};
use batch_tests::{Folder, assert_mentions};
use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time, date, time};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{all, with_skips};

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Everything {
    id: u32,
    small: i8,
    ok: Option<bool>,
    ratio: f32,
    name: String,
    blob: Vec<u8>,
    net: Decimal,
    wide: Option<Decimal>,
    day: Date,
    time: Time,
    local: DateTime,
    at: Timestamp,
    lines: Vec<Line>,
    owner: Option<Line>,
    tags: BTreeMap<String, Vec<i64>>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
struct Line {
    price: Decimal,
    notes: Option<Vec<String>>,
}

pub fn schema() -> Schema {
    Schema::of::<Everything>()
        .decimal("net", 9, 2)
        .decimal("wide", 28, 4)
        .decimal("lines.price", 18, 2)
        .decimal("owner.price", 18, 2)
}

pub fn everything(id: u32) -> Everything {
    let (n, signed) = (id as usize, i64::from(id) - 2);
    let line = |k: usize| Line {
        price: Decimal::new(signed * 128, 2),
        notes: (k > 0).then(|| vec!["é\"".into(); k - 1]),
    };
    Everything {
        id: u32::MAX - id,
        small: -(id as i8 & 63),
        ok: (!id.is_multiple_of(3)).then_some(id.is_multiple_of(2)),
        ratio: 0.1,
        name: format!("payee {id}"),
        blob: vec![0xff; 1 + n % 3],
        net: Decimal::new(signed * 125, 2),
        wide: (id % 2 == 1)
            .then(|| Decimal::from_i128_with_scale(i128::from(signed) * 10i128.pow(22) + 1, 4)),
        day: date(1969, 12, 31),
        time: time(23, 59, 59, 999_999_000),
        local: date(2027, 1, 31).at(8, 0, 0, 1000),
        at: "1969-12-31T23:59:59.5Z".parse().unwrap(),
        lines: (0..n % 5).map(line).collect(),
        owner: (id % 4 > 1).then(|| line(n % 3)),
        tags: (0..n % 3).map(|k| (format!("k{k}"), vec![signed; k])).collect(),
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
struct Sale {
    cents: i64,
    note: Option<String>,
}

fn sales(count: i64) -> Vec<Sale> {
    (0..count).map(|cents| Sale { cents: cents * 100, note: Some(format!("n{cents}")) }).collect()
}

macro_rules! formats {
    ($($module:ident: $format:ty, $codecs:expr;)*) => {$(
        mod $module {
            use super::*;

            type Format = $format;

            #[test]
            fn every_type_comes_back_under_each_codec() {
                let (folder, rows) = (Folder::default(), Vec::from_iter((0..1500).map(everything)));
                for codec in $codecs {
                    rows.clone().write(Format::create_with(folder.path("a"), schema()).codec(codec)).unwrap();
                    assert!(all(Format::read::<Everything>(folder.path("a"))).unwrap() == rows, "{codec:?}");
                }
                Format::read::<TypedRow>(folder.path("a")).write(Format::create_with(folder.path("b"), schema())).unwrap();
                assert!(all(Format::read::<Everything>(folder.path("b"))).unwrap() == rows);
            }

            #[test]
            fn nothing_is_rounded() {
                let folder = Folder::default();
                let write = |row| vec![row].write(Format::create_with(folder.path("a"), schema())).unwrap_err();
                assert_mentions(write(Everything { net: Decimal::new(1, 3), ..everything(1) }), &["`net`", "2 decimals"]);
                assert_mentions(write(Everything { net: Decimal::new(10_000_000, 0), ..everything(1) }), &["`net`", "9 digits"]);
                assert_mentions(write(Everything { time: time(0, 0, 0, 1), ..everything(1) }), &["`time`", "microseconds"]);
                assert_mentions(vec![everything(1)].write(Format::create(folder.path("a"))).unwrap_err(), &[r#".decimal("net", 18, 2)"#]);
            }

            #[test]
            fn a_skipped_item_leaves_nothing_behind() {
                let (folder, bad) = (Folder::default(), Everything { at: "2027-01-01T00:00:00.0000001Z".parse().unwrap(), ..everything(4) });
                let rows = vec![everything(2), bad, everything(3)];
                let skipped = with_skips(&|| rows.clone().write(Format::create_with(folder.path("a"), schema())));
                assert_mentions(skipped.unwrap_err(), &["can only be listed"]);
                assert_eq!(all(Format::read::<Everything>(folder.path("a"))).unwrap(), [2, 3].map(everything));
            }

            #[test]
            fn declared_columns_take_keys_in_any_order() {
                let folder = Folder::default();
                let columns = [Column::new("note", Type::Text).optional(), Column::new("cents", Type::Integer { bits: 16, signed: true })];
                let write = |row| vec![row].write(Format::create_with(folder.path("a"), Schema::new(columns.clone())));
                assert_mentions(write(json!({"cents": 1, "fee": 2})).unwrap_err(), &["no column for the field `fee`"]);
                assert_mentions(write(json!({"note": "x"})).unwrap_err(), &["`cents`", "not optional"]);
                write(json!({"cents": 5, "note": "x"})).unwrap();
                assert_eq!(all(Format::read::<Sale>(folder.path("a"))).unwrap(), [Sale { cents: 5, note: Some("x".into()) }]);
            }

            #[test]
            fn a_pattern_takes_files_with_no_rows_too() {
                let folder = Folder::default();
                for (name, count) in [("1.part", 3), ("2.part", 0), ("3.part", 5)] {
                    sales(count).write(Format::create(folder.path(name))).unwrap();
                }
                let prepare = || Ok({ let path = folder.path("*.part"); move || Ok(Format::read::<Sale>(&path).glob()) });
                batch_core::testing::conformance::source(&[sales(3), sales(5)].concat(), prepare).unwrap();
            }

            #[test]
            fn a_field_needs_a_column_and_a_reject_has_its_place() {
                #[derive(Debug, Deserialize)]
                #[expect(dead_code)]
                struct Narrow {
                    cents: u8,
                    fee: Option<u8>,
                }
                let (folder, read) = (Folder::default(), Format::read::<Narrow>);
                sales(4).write(Format::create(folder.path("a"))).unwrap();
                assert_mentions(all(read(folder.path("a"))).unwrap_err(), &["no column `fee`", ".optional("]);
                let (written, places, export) = with_skips(&|| read(folder.path("a")).optional(["fee"]).write(&mut Vec::new())).unwrap();
                assert_eq!((written, places), (3, vec!["a, record 4".into()]));
                assert!(export.starts_with(r#"{"cents":300"#), "{export}");
            }

            #[test]
            fn a_cut_or_damaged_file_is_an_error_and_no_panic() {
                let folder = Folder::default();
                Vec::from_iter((0..6).map(everything)).write(Format::create_with(folder.path("a"), schema()).codec($codecs[0])).unwrap();
                let (bytes, mut rng) = (std::fs::read(folder.path("a")).unwrap(), fastrand::Rng::with_seed(5));
                let read = |bytes: &[u8]| all(Format::read::<TypedRow>(folder.write("b", bytes)));
                for len in (0..bytes.len()).rev().step_by(7) {
                    // Avro has no mark for its end, but an error for a cut that is not between two blocks.
                    assert!(read(&bytes[..len]).is_err() || bytes[..len].ends_with(&bytes[bytes.len() - 16..]), "{len}");
                }
                for _ in 0..batch_tests::effort("BATCH_MUTATIONS", 500) {
                    let mut damaged = bytes.clone();
                    damaged[rng.usize(..bytes.len())] = rng.u8(..);
                    assert!(read(&damaged).map_or(true, |rows| rows.len() <= 6));
                }
            }
        }
    )*};
}

formats! {
    avro: batch_avro::Avro, { use batch_avro::Codec::*; [None, Deflate, Snappy, Zstd] };
    parquet: batch_parquet::Parquet, { use batch_parquet::Codec::*; [None, Snappy, Zstd] };
}
