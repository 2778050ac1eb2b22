//! EBCDIC, COBOL's numbers and descriptor words, with layouts by hand.

use std::process::Command;

use batch_core::io::Descriptor;
use batch_core::prelude::*;
use batch_tests::{Folder, assert_mentions};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use crate::{read, read_skipping, written};

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
enum Record {
    Sale { name: String, zoned: Decimal, packed: Option<Decimal>, binary: i32 },
    End { count: u16 },
}

fn layout() -> Layout {
    let numbers = [
        Column::zoned("zoned", 3).decimals(1),
        Column::packed("packed", 5).decimals(2),
        Column::binary("binary", 4),
    ];
    Layout::variant("Sale", [Column::tag("D"), Column::text("name", 3)].into_iter().chain(numbers))
        .or("End", [Column::tag("T"), Column::packed("count", 3).unsigned()])
}

fn records() -> Vec<Record> {
    let sale = |name: &str, zoned, packed, binary| Record::Sale {
        name: name.into(),
        zoned: Decimal::new(zoned, 1),
        packed,
        binary,
    };
    vec![
        sale("[a", -123, Some(Decimal::new(-12345, 2)), -2),
        sale("B", 120, None, 2570),
        Record::End { count: 2 },
    ]
}

const BYTES: [&[u8]; 3] = [
    b"\xc4\xba\x81\x40\xf1\xf2\xd3\x12\x34\x5d\xff\xfe",
    b"\xc4\xc2\x40\x40\xf1\xf2\xc0\0\0\0\x0a\x0a",
    b"\xe3\x00\x2f",
];

#[test]
fn records_have_a_mainframes_bytes() {
    let bytes =
        written(records(), |path| FixedWidth::create(path, layout()).encoding("IBM037")).unwrap();
    assert_eq!(bytes, BYTES.concat());
    let reader = |path| FixedWidth::read::<Record>(path, layout()).encoding("cp037");
    assert_eq!(read(&bytes, reader).unwrap(), records());
    for len in (1..bytes.len()).filter(|len| len % 12 > 0) {
        assert_mentions(read(&bytes[..len], reader).unwrap_err(), &["cut off"]);
    }
    for end in [&b"\x15"[..], b"\x0d\x25", b"\n"] {
        assert_eq!(
            read(BYTES.map(|record| [record, end].concat()).concat(), reader).unwrap(),
            records()
        );
    }
    assert_mentions(read("D12345678901", reader).unwrap_err(), &["ASCII text"]);
}

#[test]
fn descriptor_words_of_each_kind() {
    let reader = |path| FixedWidth::read::<Record>(path, layout()).encoding("IBM037");
    let kinds = [
        (Descriptor::Ibm, [0, 16, 0, 0]),
        (Descriptor::Exclusive, [0, 12, 0, 0]),
        (Descriptor::LittleEndian, [0, 0, 12, 0]),
    ];
    for (kind, first) in kinds {
        let bytes = written(records(), |path| {
            FixedWidth::create(path, layout()).encoding("IBM037").descriptors(kind)
        })
        .unwrap();
        assert_eq!(bytes[..16], [&first, BYTES[0]].concat());
        assert_eq!(read(&bytes, |path| reader(path).descriptors(kind)).unwrap(), records());
        for (other, _) in kinds.into_iter().filter(|other| other.0 != kind) {
            assert_mentions(
                read(&bytes, |path| reader(path).descriptors(other)).unwrap_err(),
                &[&format!("Descriptor::{kind:?}")],
            );
        }
        assert_mentions(
            read(&bytes[..bytes.len() - 1], |path| reader(path).descriptors(kind)).unwrap_err(),
            &["cut off"],
        );
    }
}

#[test]
fn a_bad_number_is_a_reject_with_its_bytes() {
    let mut bytes = BYTES.concat();
    bytes[8] = 0x3a;
    let reader = |path| FixedWidth::read::<Record>(path, layout()).encoding("IBM037");
    assert_mentions(read(&bytes, reader).unwrap_err(), &["record 1", "`packed`", "123A5D"]);
    assert_eq!(read_skipping(&bytes, reader).unwrap(), (2, bytes[..12].into()));
}

#[test]
fn nothing_is_cut_or_rounded() {
    let write = |column: Column, value: &'static str| {
        written(vec![(value,)], |path| {
            FixedWidth::create(path, Layout::new([column])).encoding("IBM037")
        })
    };
    assert_mentions(write(Column::packed("n", 4), "10000").unwrap_err(), &["4 digits"]);
    assert_mentions(write(Column::zoned("n", 4).decimals(1), "1.25").unwrap_err(), &["1 decimal"]);
    assert_mentions(write(Column::binary("n", 4).unsigned(), "-1").unwrap_err(), &["no sign"]);
    assert_mentions(write(Column::text("n", 4), "€").unwrap_err(), &["IBM037", "U+20AC"]);
}

#[test]
fn overpunched_text() {
    let file = "AC010001250{\nAC020000731J\nAC030000420E\nAC040000990}\nAC050000001q\n";
    let amounts = |column: Column| {
        move |path| {
            FixedWidth::read::<(Decimal,)>(
                path,
                Layout::new([Column::filler(4), column.decimals(2)]),
            )
        }
    };
    assert_mentions(
        read(file, amounts(Column::number("amount", 8))).unwrap_err(),
        &["Column::zoned"],
    );
    let found = Vec::from_iter(
        read(file, amounts(Column::zoned("amount", 8)))
            .unwrap()
            .iter()
            .map(|(amount,)| amount.to_string()),
    );
    assert_eq!(found, ["125.00", "-73.11", "42.05", "-99.00", "-0.11"]);
}

#[test]
fn a_footer_is_a_record_in_the_code_page() {
    let layout = Layout::new([Column::text("name", 3)]);
    let bytes = written(vec![("A",)], |path| {
        FixedWidth::create(path, layout)
            .encoding("IBM500")
            .footer(|totals| format!("T{}", totals.items))
    });
    assert_eq!(bytes.unwrap(), b"\xc1\x40\x40\xe3\xf1\x40");
}

#[test]
fn double_bytes_have_their_shifts_within_the_width() {
    let layout = || Layout::new([Column::text("name", 9)]);
    let bytes = written(vec![("A東京ｱ",)], |path| {
        FixedWidth::create(path, layout()).encoding("IBM930")
    })
    .unwrap();
    assert_eq!((bytes[1], bytes[6], &bytes[7..]), (0x0e, 0x0f, &b"\x81\x40"[..]));
    assert_eq!(
        read(&bytes, |path| FixedWidth::read::<(String,)>(path, layout()).encoding("IBM930"))
            .unwrap()[0]
            .0,
        "A東京ｱ"
    );
    read(b"\x0e\x45\x57\x45\x75\x45\x57\x45\x75", |path| {
        FixedWidth::read::<(String,)>(path, layout()).encoding("IBM930")
    })
    .unwrap_err();
}

#[test]
#[ignore = "needs iconv"]
fn code_pages_agree_with_iconv() {
    let japanese =
        String::from_iter(('ぁ'..='ん').chain("漢字東京都銀行振込ｱｲｳｴｵ ABC abc 123".chars()));
    let latin = String::from_iter(('!'..='~').chain('À'..='ÿ'));
    for page in ["IBM037", "IBM273", "IBM500", "IBM1047", "IBM1140", "IBM930", "IBM939"] {
        let (folder, text) =
            (Folder::default(), if page.starts_with("IBM9") { &japanese } else { &latin });
        let theirs = Command::new("iconv")
            .args(["-f", "UTF-8", "-t", page])
            .arg(folder.write("text", text))
            .output()
            .unwrap()
            .stdout;
        let layout = || Layout::new([Column::text("all", theirs.len())]);
        assert_eq!(
            written(vec![(text,)], |path| FixedWidth::create(path, layout()).encoding(page))
                .unwrap(),
            theirs,
            "{page}"
        );
        assert_eq!(
            read(&theirs, |path| FixedWidth::read::<(String,)>(path, layout()).encoding(page))
                .unwrap()[0]
                .0,
            *text
        );
    }
}
