use batch_core::prelude::*;
use batch_tests::assert_mentions;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use crate::{read, read_skipping, written};

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
struct Sale {
    name: String,
    amount: Option<Decimal>,
    code: String,
}

fn layout() -> Layout {
    Layout::new([
        Column::number("code", 3),
        Column::filler(1).pad('*'),
        Column::number("amount", 5).decimals(2),
        Column::text("name", 4),
    ])
}

fn sale(name: &str, amount: &str) -> Sale {
    Sale { name: name.into(), amount: amount.parse().ok(), code: "007".into() }
}

fn reader(path: std::path::PathBuf) -> batch_core::io::FileReader<Sale, FixedWidth> {
    FixedWidth::read(path, layout())
}

#[test]
fn records_end_with_anything_or_nothing() {
    let (sales, records) =
        (vec![sale(" é", "-0.05"), sale("", "")], ["007*-0005 é ", "007*         "]);
    assert_eq!(
        written(sales.clone(), |path| FixedWidth::create(path, layout())).unwrap(),
        (records.join("\n") + "\n").as_bytes()
    );
    for (between, ending) in
        [("\n", ""), ("\r\n", "\r\n\x1a"), ("\r", "\r\r"), ("", ""), ("", "\r\n"), ("", "\x1a")]
    {
        assert_eq!(
            read(records.join(between) + ending, reader).unwrap(),
            sales,
            "{between:?} {ending:?}"
        );
    }
}

#[test]
fn nothing_is_cut_or_rounded() {
    for (bad, complaint) in [
        (sale("ééé", "1"), "field `name`: 6 bytes do not fit a width of 4"),
        (sale("", "1000"), "field `amount`: 6 bytes do not fit"),
        (sale("", "0.001"), "at most 2 decimals"),
        (sale("a\nb", "1"), "line break"),
    ] {
        assert_mentions(
            written(vec![bad], |path| FixedWidth::create(path, layout())).unwrap_err(),
            &["item 1", complaint],
        );
    }
    assert_mentions(
        written(vec![(1, 2)], |path| FixedWidth::create(path, layout())).unwrap_err(),
        &["2 fields, and the layout 3 columns"],
    );
}

#[test]
fn a_line_of_the_wrong_length_is_bad_unless_only_spaces_may_differ() {
    let trimmed = "007*00100ab\n007*00100ab      \n007*\n";
    assert_mentions(read(trimmed, reader).unwrap_err(), &["line 1: expected 13 bytes, found 11"]);
    assert_mentions(read("007*00100ab\n\n007*00100ab\n", reader).unwrap_err(), &[".ragged()"]);
    assert_eq!(
        read_skipping(trimmed, |path| reader(path).ragged()).unwrap(),
        (2, b"007*\n".into())
    );
    assert_mentions(
        read("007*00100abcde\n007*00100abcd\n", |path| reader(path).ragged()).unwrap_err(),
        &["found 14"],
    );
}

#[test]
fn bad_fields_and_cut_files_are_named() {
    assert_mentions(
        read("007*01.00abcd\n", reader).unwrap_err(),
        &["field `amount`", "point is implied", "\"01.00\""],
    );
    assert_mentions(
        read("007*0010é_bc\n", reader).unwrap_err(),
        &["field `name`", "broken character"],
    );
    assert_mentions(read("007*00100abcd007*0010xabcd", reader).unwrap_err(), &["record 2"]);
    for cut_off in ["007*00100abcd007*001", "007*00100abcd\n007*001"] {
        assert_mentions(read_skipping(cut_off, reader).unwrap_err(), &["may have been cut off"]);
    }
    assert_mentions(
        read("007\n", |path| {
            FixedWidth::read::<Sale>(path, Layout::new([Column::text("code", 3)]))
        })
        .unwrap_err(),
        &["no column `name`"],
    );
}

#[test]
fn tags_choose_the_variant_and_its_width() {
    #[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
    enum Record {
        Long(u8, String),
        Short { n: u8 },
        Mark,
    }
    let layout = Layout::variant(
        "Long",
        [Column::number("n", 1), Column::tag("L"), Column::text("text", 3).right().pad('.')],
    )
    .or("Short", [Column::number("n", 1), Column::tag("S")])
    .or("Mark", [Column::tag("--")]);
    let records = vec![Record::Short { n: 1 }, Record::Long(2, "a".into()), Record::Mark];
    assert_eq!(
        written(records.clone(), |path| FixedWidth::create(path, layout.clone()).line_end(""))
            .unwrap(),
        b"1S2L..a--"
    );
    assert_eq!(
        read("1S2L..a--", |path| FixedWidth::read::<Record>(path, layout.clone())).unwrap(),
        records
    );
    assert_mentions(
        read_skipping("1S2X..a--", |path| FixedWidth::read::<Record>(path, layout.clone()))
            .unwrap_err(),
        &["record 2: no layout has"],
    );
    assert_eq!(
        read_skipping("1S\n2X\n--", |path| FixedWidth::read::<Record>(path, layout.clone()))
            .unwrap(),
        (2, b"2X\n".into())
    );
}

#[test]
fn widths_in_characters_are_declared_and_never_pass_for_ragged_lines() {
    type Customer = (String, String, String);
    let layout = || {
        let (city, code) = (Column::text("city", 6).right(), Column::text("code", 5));
        Layout::new([Column::text("name", 5), Column::tag("|"), city, code])
    };
    let reader = |path| FixedWidth::read::<Customer>(path, layout());
    let customers = [("Ana", "Köln", "AB1"), ("Zoé", "東京", "É2")];
    let customers: Vec<Customer> = customers.map(|(a, b, c)| (a.into(), b.into(), c.into())).into();
    let content = "Ana  |  KölnAB1  \nZoé  |    東京É2   \n";

    for error in [read(content, reader), read(content, |path| reader(path).ragged())] {
        assert_mentions(error.unwrap_err(), &["line 1", "add `.widths_in_characters()`"]);
    }
    assert_eq!(read(content, |path| reader(path).widths_in_characters()).unwrap(), customers);
    let trimmed = content.replace("  \n", "\n");
    let ragged = read(trimmed, |path| reader(path).widths_in_characters().ragged());
    assert_eq!(ragged.unwrap(), customers);
    let writer = |path| FixedWidth::create(path, layout()).widths_in_characters();
    assert_eq!(written(customers, writer).unwrap(), content.as_bytes());
}

#[test]
fn a_ragged_line_is_not_cut_by_a_guess() {
    let layout = || Layout::new([Column::text("name", 5), Column::text("city", 8)]);
    let reader = |path| FixedWidth::read::<(String, String)>(path, layout()).ragged();
    let pair = |name: &str, city: &str| [(name.to_owned(), city.to_owned())];
    for line in ["Zoé  Bonn\n", "Zoé  Leipzig\n", "Zoé Bonn\n"] {
        let error = read(line, reader).unwrap_err();
        assert_mentions(error, &["`.widths_in_characters()` or `.widths_in_bytes()`"]);
    }
    let in_characters = read("Zoé  Bonn\n", |path| reader(path).widths_in_characters());
    assert_eq!(in_characters.unwrap(), pair("Zoé", "Bonn"));
    let in_bytes = read("Zoé Bonn\n", |path| reader(path).widths_in_bytes());
    assert_eq!(in_bytes.unwrap(), pair("Zoé", "Bonn"));
    assert_eq!(read("Ana  Köln\n", reader).unwrap(), pair("Ana", "Köln"));
}

#[test]
fn an_option_needs_a_column_in_the_layout() {
    #[derive(Debug, PartialEq, Deserialize)]
    enum Record {
        Sale(Sale),
    }
    let columns = [Column::text("code", 3), Column::text("name", 1), Column::number("amuont", 1)];
    let reader = |path| FixedWidth::read::<Record>(path, Layout::variant("Sale", columns.clone()));
    assert_mentions(read_skipping("007a5\n", reader).unwrap_err(), &["no column `amount`"]);
    let declared = read("007a5\n", |path| reader(path).optional(["amount"]));
    assert_eq!(declared.unwrap(), [Record::Sale(sale("a", ""))]);
}
