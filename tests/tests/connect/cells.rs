//! Typed cells in and out, as a format with columns of its own would use them. These tests also fail
//! if serde, serde_json, jiff or rust_decimal renames a type that `rows` knows by name.

use std::path::PathBuf;

use batch_core::rows::{
    Cell, CellError, CellSink, Heading, Kind, Label, Mapping, Problem, Shape, schema, write,
};
use batch_tests::assert_mentions;
use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time, date};
use rust_decimal::Decimal;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
struct Money(Decimal);

/// As a user's own module for `#[serde(with)]`.
mod as_it_is {
    use super::*;

    pub fn serialize<S: serde::Serializer>(day: &Date, out: S) -> Result<S::Ok, S::Error> {
        day.serialize(out)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Date, D::Error> {
        Date::deserialize(from)
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
struct Entry {
    #[serde(alias = "code", alias = "number")]
    id: u16,
    amount: Money,
    #[serde(with = "as_it_is")]
    day: Date,
    clock: Time,
    local: DateTime,
    moment: Option<Timestamp>,
    rate: f32,
    paid: bool,
    note: Option<String>,
    scan: Vec<u8>,
    tags: Vec<String>,
    extra: serde_json::Value,
}

#[derive(Default)]
struct Columns(Vec<String>, Vec<Kind>, Vec<Cell<'static>>);

impl CellSink for Columns {
    const NESTS: bool = true;

    fn cell(&mut self, label: Label, cell: &Cell) -> Result<(), CellError> {
        self.0.extend(label.name.as_str().map(String::from));
        self.1.push(label.kind);
        self.2.push(cell.clone().into_owned());
        Ok(())
    }
}

fn read<T: DeserializeOwned>(names: &[&str], mut cells: &[Cell]) -> Result<T, CellError> {
    let names = &Vec::from_iter(names.iter().map(|&name| name.into()));
    Mapping::new::<T>(Heading { names, ..Heading::default() })?.read(&mut cells)
}

fn text(text: &str) -> Cell<'_> {
    Cell::Text(text.into())
}

const ID: Kind = Kind::Integer { bits: 16, signed: false };
const KINDS: [Kind; 9] = {
    use Kind::*;
    [ID, Decimal, Date, Time, DateTime, Timestamp, Float { bits: 32 }, Bool, Text]
};

#[test]
fn an_item_becomes_typed_cells_and_comes_back() {
    let local = date(2027, 1, 2).at(3, 4, 5, 0);
    let entry = Entry {
        id: 7,
        amount: Money(Decimal::new(1250, 2)),
        day: local.date(),
        clock: local.time(),
        local,
        moment: Some(Timestamp::UNIX_EPOCH),
        rate: 0.1,
        paid: true,
        note: None,
        scan: vec![0, 255],
        tags: vec!["a".into()],
        extra: "b".into(),
    };
    let mut columns = Columns::default();
    write(&entry, &mut columns).unwrap();
    let Columns(mut names, kinds, mut cells) = columns;
    assert_eq!(kinds, [&KINDS[..], &[Kind::Bytes, Kind::Nested, Kind::Nested]].concat());
    assert_eq!(cells[..3], [Cell::Int(7), Cell::Decimal("12.50".into()), text("2027-01-02")]);
    assert_eq!(cells[6..9], [Cell::Float(0.1), Cell::Bool(true), Cell::Null]);
    assert_eq!(cells[10..], [Cell::Json(r#"["a"]"#.into()), Cell::Json(r#""b""#.into())]);

    names.reverse();
    cells.reverse();
    let names = Vec::from_iter(names.iter().map(String::as_str));
    assert_eq!(read::<Entry>(&names, &cells).unwrap(), entry);

    cells[9] = text("2027-01-02T10:00");
    let error = read::<Entry>(&names, &cells).unwrap_err();
    assert_eq!(error.column().map(|(column, _)| names[column]), Some("day"));
    assert_mentions(error.blame(Some("day"), None), &["without a time of day"]);
    let error = read::<Entry>(&["id"], &[Cell::Int(1)]).unwrap_err();
    assert!(matches!(error.problem(), Problem::Missing("amount")));
}

#[test]
fn a_schema_needs_no_item() {
    let columns = schema::<Entry>().unwrap();
    let names = Vec::from_iter(columns.iter().map(|(name, _)| *name));
    assert_eq!(names.join(" "), "id amount day clock local moment rate paid note scan tags extra");
    assert_eq!(Vec::from_iter(columns[..9].iter().map(|(_, shape)| shape.kind)), KINDS);
    assert_eq!(columns[8].1, Shape { optional: true, list: false, kind: Kind::Text });
    assert_eq!(columns[10].1, Shape { optional: false, list: true, kind: Kind::Text });
    assert_eq!(Shape::at::<Vec<Result<Entry, ()>>>(&["Ok", "code"]).kind, ID);
    assert_eq!(Shape::of::<PathBuf>().kind, Kind::Path);
    assert_eq!(schema::<(u8, u8)>(), None);
}

#[test]
fn a_column_that_no_field_reads_is_not_asked_for() {
    struct OnlyFirst;

    impl batch_core::rows::Cells for OnlyFirst {
        fn width(&self) -> usize {
            2
        }

        fn cell(&mut self, column: usize) -> Result<Cell<'_>, CellError> {
            assert_eq!(column, 0);
            Ok(Cell::Int(1))
        }
    }

    #[derive(Deserialize)]
    struct Few {
        id: u8,
        #[serde(default)]
        more: u8,
    }
    let names = &["id".into(), "shape".into()];
    let mapping = Mapping::new::<Few>(Heading { names, ..Heading::default() }).unwrap();
    let Few { id, more } = mapping.read(&mut OnlyFirst).unwrap();
    assert_eq!((id, more), (1, 0));
}

#[test]
fn what_serde_hides_is_read_as_if_it_were_not() {
    #[derive(Debug, Deserialize, PartialEq)]
    struct Flat<T> {
        #[serde(flatten)]
        inner: Inner<T>,
    }
    #[derive(Debug, Deserialize, PartialEq)]
    struct Inner<T> {
        value: T,
    }
    fn same<T: DeserializeOwned + PartialEq + std::fmt::Debug>(good: &str, bad: &str) {
        let hidden = |value| read::<Flat<T>>(&["Value"], &[text(value)]).map(|flat| flat.inner);
        assert_eq!(hidden(good).unwrap(), read(&["Value"], &[text(good)]).unwrap());
        assert!(matches!(hidden(bad).unwrap_err().problem(), Problem::Expected(_)), "{bad}");
    }
    same::<bool>("yes", "maybe");
    same::<u64>("18,446,744,073,709,551,615", "1.5");
    same::<f64>("1e3", "x");
    same::<Money>("1,234.50", "0.12345678901234567890123456789");
    same::<Date>("2 Jan 2027", "2027-01-02T10:00");
    same::<Option<DateTime>>("2027/1/2 14:05", "2027-01-02T10:00+09");
    same::<Time>("10:00", "10:00+09");
    assert!(read::<Flat<Timestamp>>(&["value"], &[text(" 2027-01-02T10:00+09")]).is_ok());
    assert_eq!(read::<Flat<String>>(&["value"], &[Cell::Int(7)]).unwrap().inner.value, "7");
}
