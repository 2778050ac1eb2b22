//! Items come back from a spill as they went in, or do not go in.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Debug;

use batch_core::Storable;
use batch_tests::assert_mentions;
use rust_decimal::Decimal;
use serde_json::json;

use crate::*;

fn spilled<T: Storable + Send>(items: Vec<T>) -> Result<Vec<T>> {
    let mut back = Vec::new();
    items.sorted_by_key(|_| ()).write(&mut back).map(|_| back)
}

#[track_caller]
fn same<T: Storable + Send + Clone + Debug + PartialEq>(items: Vec<T>) {
    assert_eq!(spilled(items.clone()).unwrap(), items);
}

#[test]
fn numbers_texts_and_options() {
    same(vec![
        (i8::MIN, i16::MIN, i32::MIN, i64::MIN, i128::MIN),
        (-1, 63, 64, i64::MAX, i128::MAX),
    ]);
    same(vec![(u8::MAX, u16::MAX, u32::MAX, u64::MAX, u128::MAX, '𠮷', true)]);
    same(vec![None, Some(None), Some(Some(()))]);
    same(Vec::from_iter((0..70).map(|len| ("é".repeat(len), Text::from("\0".repeat(len))))));
    same(vec![std::ffi::CString::new([255, 128, 1]).unwrap()]);
    let floats = [f64::NAN, -0.0, f64::INFINITY, f64::MIN_POSITIVE];
    assert_eq!(
        Vec::from_iter(spilled(floats.into()).unwrap().into_iter().map(f64::to_bits)),
        floats.map(f64::to_bits)
    );
    assert_eq!(spilled(vec![Decimal::new(1050, 2)]).unwrap()[0].to_string(), "10.50");
    same(vec![(jiff::civil::date(2027, 1, 31), jiff::Timestamp::MAX, uuid::Uuid::from_u128(7))]);
}

#[test]
fn collections_in_any_order() {
    same(vec![(
        HashMap::<_, _>::from_iter((0..50).map(|n| ((n, n), vec![n]))),
        HashSet::<u8>::from_iter(0..50),
    )]);
    same(vec![json!({ "a": [1, -2, 0.5, null, { "b": "c" }] }), json!(null)]);
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
enum Plain {
    Unit,
    New(()),
    Tuple(u8, u8),
    Fields { x: u8 },
}

#[test]
fn serde_attributes() {
    #[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
    struct Credit {
        credit: u8,
    }
    #[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
    struct Debit {
        debit: u8,
    }
    #[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
    #[serde(untagged)]
    enum Untagged {
        Credit(Credit),
        Debit(Debit),
        Other(Plain),
    }
    #[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
    #[serde(tag = "kind")]
    enum Tagged {
        Empty,
        Full { plain: Plain },
    }
    #[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
    #[serde(tag = "t", content = "c")]
    enum Adjacent {
        Empty,
        Full(u8),
    }
    #[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
    struct Sparse {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        first: Option<u8>,
        #[serde(alias = "2nd")]
        second: Option<u8>,
    }
    #[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
    struct Flat {
        #[serde(flatten)]
        credit: Credit,
        #[serde(flatten)]
        rest: BTreeMap<String, Decimal>,
    }
    #[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
    struct Renamed {
        #[serde(rename(deserialize = "Betrag"))]
        amount: u8,
    }

    #[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
    struct With {
        #[serde(with = "jiff::fmt::serde::timestamp::second::required")]
        at: jiff::Timestamp,
    }

    same(vec![vec![With { at: jiff::Timestamp::UNIX_EPOCH }]]);
    let plain = vec![Plain::Unit, Plain::New(()), Plain::Tuple(1, 2), Plain::Fields { x: 3 }];
    same(plain.clone());
    same(vec![Untagged::Debit(Debit { debit: 1 }), Untagged::Credit(Credit { credit: 1 })]);
    same(plain.iter().cloned().map(Untagged::Other).collect());
    same(plain.into_iter().map(|plain| Tagged::Full { plain }).chain([Tagged::Empty]).collect());
    same(vec![Adjacent::Empty, Adjacent::Full(1)]);
    same(vec![Sparse { first: None, second: Some(1) }, Sparse { first: Some(1), second: None }]);
    same(vec![Flat { credit: Credit { credit: 1 }, rest: [("fee".into(), Decimal::TEN)].into() }]);
    same(vec![Renamed { amount: 1 }]);
}

#[test]
fn an_item_that_would_change_fails_the_step() {
    #[derive(Debug, Deserialize, Serialize)]
    struct InEuros(#[serde(deserialize_with = "to_cents")] i64);
    fn to_cents<'de, D: serde::Deserializer<'de>>(from: D) -> Result<i64, D::Error> {
        i64::deserialize(from).map(|euros| euros * 100)
    }
    #[derive(Debug, Deserialize, Serialize)]
    struct Noted {
        id: u64,
        #[serde(skip)]
        _note: String,
    }
    #[derive(Debug, Deserialize, Serialize)]
    struct Derived {
        #[serde(skip_deserializing)]
        gross: u8,
    }

    #[derive(Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord, Serialize)]
    struct Rounded {
        #[serde(serialize_with = "to_tens")]
        cents: i64,
    }
    fn to_tens<S: serde::Serializer>(cents: &i64, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_i64(cents / 10 * 10)
    }

    assert_mentions(spilled(vec![Rounded { cents: 15 }]).unwrap_err(), &["`serialize_with` alone"]);
    let by_rounded = vec![15].sorted_by_key(|&cents| Rounded { cents }).write(&mut Vec::new());
    assert_mentions(by_rounded.unwrap_err(), &["Rounded` cannot pass through a spill"]);
    let error = spilled(vec![InEuros(0), InEuros(5)]).unwrap_err();
    assert_mentions(
        error,
        &["item 2", "InEuros` cannot pass through a spill", "`deserialize_with`"],
    );
    assert_mentions(
        spilled(vec![Derived { gross: 1 }]).unwrap_err(),
        &["cannot pass through a spill"],
    );
    let noted = || vec![Noted { id: 1, _note: "x".into() }];
    assert_mentions(spilled(noted()).unwrap_err(), &["serde skips one of its fields"]);
    // Nor is it skipped, or let through while a table has room.
    let totals =
        || noted().aggregate(|noted| noted.id, 0, |_, _| {}).allow_skips().write(&mut Vec::new());
    Site::new().fail(&totals, &["serde skips one of its fields"]);
}
