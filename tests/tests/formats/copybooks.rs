//! Layouts from COBOL copybooks.

use std::path::PathBuf;
use std::process::Command;

use batch_core::io::{Descriptor, FileReader, Native};
use batch_core::prelude::*;
use batch_core::rows::Value;
use batch_tests::{Folder, assert_mentions};
use jiff::civil::{Date, date};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{read, written};

const ORDER: &str = "
000100* An order, on cards.                                             ORDER001
000200 01  ORDER-RECORD.                                                ORDER002
000300     05  ORDER-ID        PIC 9(5).                                ORDER003
000400     05  FILLER          PIC X VALUE '/'.
000500     05  PLACED.
000600         10  DAY         PIC 9(8) COMP-3.
000700         10  KIND        PIC X.
000800             88  IS-GIFT VALUE 'G' 'g'.
000900     05  LINE-COUNT      PIC S9(4) USAGE IS BINARY.
001000     05  ORDER-LINE      OCCURS 0 TO 3 TIMES
001100                         DEPENDING ON LINE-COUNT INDEXED BY I.
001200         10  SKU         PIC XX.
001300         10  PRICE       PIC S9(3)V99 COMP-3.
001400     05  NOTE            PIC X(3).
001500     05  POINTS REDEFINES NOTE PIC S9(5) COMP-3.
";

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
struct Order {
    order_id: String,
    day: u32,
    kind: char,
    line_count: usize,
    order_line: Vec<Line>,
    note: Option<String>,
    points: Option<i32>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
struct Line {
    sku: String,
    price: Decimal,
}

fn order(lines: usize) -> Order {
    let order_line = vec![Line { sku: "A1".into(), price: Decimal::new(-1250, 2) }; lines];
    Order {
        order_id: "00042".into(),
        day: 20270131,
        kind: 'G',
        line_count: lines,
        order_line,
        note: Some("Hi".into()),
        points: None,
    }
}

fn orders<T: serde::de::DeserializeOwned>(path: PathBuf) -> FileReader<T, FixedWidth> {
    FixedWidth::read(path, Layout::from_copybook(ORDER).unwrap()).encoding("IBM037")
}

fn write(orders: Vec<impl Serialize + Send>, descriptor: Option<Descriptor>) -> Result<Vec<u8>> {
    let writer =
        |path| FixedWidth::create(path, Layout::from_copybook(ORDER).unwrap()).encoding("IBM037");
    written(orders, |path| {
        descriptor.into_iter().fold(writer(path), |writer, kind| writer.descriptors(kind))
    })
}

#[test]
fn a_table_that_varies_moves_what_follows_it() {
    let all = vec![order(1), order(0), order(3)];
    let bytes = write(all.clone(), Some(Descriptor::Ibm)).unwrap();
    assert_eq!(bytes[..26], *b"\0\x1a\0\0\xf0\xf0\xf0\xf4\xf2\x61\x02\x02\x70\x13\x1f\xc7\0\x01\xc1\xf1\x01\x25\x0d\xc8\x89\x40");
    assert_eq!(
        read(&bytes, |path| orders::<Order>(path).descriptors(Descriptor::Ibm)).unwrap(),
        all
    );
    let padded = write(all.clone(), None).unwrap();
    assert_eq!((padded.len(), read(&padded, orders::<Order>).unwrap()), (3 * 32, all));
    assert_eq!(
        serde_json::to_value(&read(&padded, orders::<Value>).unwrap()[0]).unwrap(),
        json!({"ORDER-ID": 42, "PLACED": {"DAY": 20270131, "KIND": "G"}, "LINE-COUNT": 1,
            "ORDER-LINE": [{"SKU": "A1", "PRICE": "-12.50"}], "NOTE": "Hi", "POINTS": null})
    );
}

#[test]
fn a_struct_takes_what_it_needs_and_lacks_nothing() {
    #[derive(Debug, Deserialize)]
    struct Brief {
        day: Date,
        coupon: Option<u8>,
    }
    let mut bytes = write(vec![order(1)], None).unwrap();
    assert_mentions(read(&bytes, orders::<Brief>).unwrap_err(), &["no field `coupon`"]);
    let found = read(&bytes, |path| orders::<Brief>(path).optional(["coupon"])).unwrap();
    assert_eq!((found[0].day, found[0].coupon), (date(2027, 1, 31), None));
    bytes[13] = 4;
    assert_mentions(
        read(&bytes, orders::<Order>).unwrap_err(),
        &["record 1", "LINE-COUNT to be from 0 to 3"],
    );
}

#[test]
fn an_item_must_agree_with_itself() {
    assert_mentions(
        write(vec![Order { line_count: 2, ..order(1) }], None).unwrap_err(),
        &["ORDER-LINE", "2 items"],
    );
    assert_mentions(write(vec![order(4)], None).unwrap_err(), &["ORDER-LINE", "3 items"]);
    assert_mentions(
        write(vec![Order { points: Some(1), ..order(1) }], None).unwrap_err(),
        &["POINTS", "redefines"],
    );
    assert_mentions(write(vec![json!({"ORDER-ID": 1})], None).unwrap_err(), &["no value for DAY"]);
}

#[test]
fn what_cannot_be_known_is_refused() {
    for (book, words) in [
        ("01 A.\n 05 B PIC X\n 05 C PIC X.", "line 2 of the copybook: a period is missing"),
        ("01 A. 05 B PIC 9 COMP SYNC.", "SYNC"),
        ("01 A. COPY OTHER.", "expected a level number"),
        ("01 A. 05 B PIC X OCCURS 9 DEPENDING ON N.", "depends on N"),
        ("01 A. 05 B PIC X(9999999) OCCURS 9999999.", "16 MiB"),
        ("01 A. 05 B PIC N(4).", "not supported"),
        ("01 A. 05 B PIC ZZ.ZZ9,99.", "DECIMAL-POINT IS COMMA"),
        ("01 A. 05 B PIC X. 88 OK VALUE 'Y'\n 05 C PIC X.", "period is missing"),
        ("       01 A.\n*CR12      05 B PIC X.\n", "line 2 of the copybook may be a comment"),
    ] {
        assert_mentions(Layout::from_copybook(book).unwrap_err(), &[words]);
    }
    let floats = |path| {
        FixedWidth::read::<Value>(path, Layout::from_copybook("01 A. 05 B COMP-1.").unwrap())
    };
    assert_mentions(read(b"\xc2\x76\xa0\0", floats).unwrap_err(), &["Native::Mainframe"]);
    let found = read(b"\xc2\x76\xa0\0", |path| floats(path).native(Native::Mainframe)).unwrap();
    assert_eq!(serde_json::to_value(&found).unwrap(), json!([{"B": -118.625}]));
    let layout = Layout::from_copybook("01 A. 05 B COMP-1.").unwrap();
    assert_eq!(
        written(found, |path| FixedWidth::create(path, layout).native(Native::Mainframe)).unwrap(),
        b"\xc2\x76\xa0\0"
    );
}

#[test]
fn bytes_that_are_no_number_do_not_become_one() {
    let first = |fields: &str, bytes: &[u8]| {
        let layout = Layout::from_copybook(&format!("01 R. {fields}")).unwrap();
        read(bytes, |path| FixedWidth::read::<Value>(path, layout).encoding("IBM037"))
            .map(|all| serde_json::to_value(&all[0]).unwrap())
    };
    assert_eq!(first("05 A PIC S9(7)V99 COMP.", b"\x40\x40\x40\x40").unwrap(), json!({"A": null}));
    first("05 A PIC 9(4) COMP-3.", b"\x91\x23\x4f").unwrap_err();
    first("05 A PIC 99.", b"\xf1\xe2").unwrap_err();
    first("05 A PIC S999 COMP-3. 05 FILLER REDEFINES A PIC XX.", b"\xab\x12").unwrap_err();
    assert_mentions(first("05 A PIC X. 05 A PIC X.", b"\xc1\xc2").unwrap_err(), &["A twice"]);

    let tables = "05 N PIC 9. 05 T PIC X OCCURS 2 DEPENDING N. 05 M PIC 9. 05 U PIC X OCCURS 1 DEPENDING M. 05 Z PIC X.";
    assert_eq!(
        first(tables, b"\xf1\xc1\xf1\xc2\xc3\x40").unwrap(),
        json!({"N": 1, "T": ["A"], "M": 1, "U": ["B"], "Z": "C"})
    );
    assert_mentions(
        first(tables, b"\xf1\xc1\xf1\xc2\xc3\xc4").unwrap_err(),
        &["data after its end"],
    );
}

#[test]
#[ignore = "needs GnuCOBOL"]
fn numbers_have_the_bytes_that_gnucobol_gives_them() {
    let pictures = [
        "S9(5)V99",
        "S9(5)V99 SIGN LEADING",
        "S9(5)V99 SIGN LEADING SEPARATE",
        "S9(5)V99 SIGN TRAILING SEPARATE",
        "S9(5)V99 COMP-3",
        "S9(6)V99 COMP-3",
        "S9(5)V99 COMP",
        "S9(15)V99 COMP",
        "S9(5)V99 COMP-5",
        "ZZ,ZZ9.99-",
        "+9(5).99",
        "---,--9.99",
        "$$$,$$9.99CR",
        "**,**9.99+",
        "COMP-2",
    ];
    let field = |(number, picture): (usize, &&str)| {
        format!("05 F{number} {} {picture}.\n", if *picture == "COMP-2" { "" } else { "PIC" })
    };
    let book = format!("01 REC.\n{}", String::from_iter(pictures.iter().enumerate().map(field)));
    let (folder, amounts) =
        (Folder::default(), ["-12345.75", "0.00", "0.25", "-7.50", "100.00", "1000.00", "-999.50"]);
    let fields = String::from_iter((0..pictures.len()).map(|number| format!(" F{number}")));
    let moves =
        String::from_iter(amounts.map(|amount| format!("MOVE {amount} TO{fields}\nWRITE REC\n")));
    let program = format!(
        "IDENTIFICATION DIVISION. PROGRAM-ID. P.\nENVIRONMENT DIVISION. INPUT-OUTPUT SECTION. FILE-CONTROL.\n\
         SELECT F ASSIGN TO \"theirs\".\nDATA DIVISION. FILE SECTION. FD F.\n{book}\
         PROCEDURE DIVISION.\nOPEN OUTPUT F\n{moves}CLOSE F\nSTOP RUN.\n"
    );
    let mut cobol = Command::new("cobc");
    cobol
        .args(["-xj", "-free", "-fsign=EBCDIC", "-fbinary-size=2-4-8"])
        .arg(folder.write("p.cob", program));
    assert!(cobol.current_dir(folder.path("")).status().unwrap().success());
    let theirs = std::fs::read(folder.path("theirs")).unwrap();

    let layout = || Layout::from_copybook(&book).unwrap();
    let record = |amount: &str| {
        std::collections::BTreeMap::from_iter(
            (0..pictures.len())
                .map(|number| (format!("F{number}"), amount.parse::<Decimal>().unwrap())),
        )
    };
    let ours = written(amounts.map(record).into(), |path| {
        FixedWidth::create(path, layout()).native(Native::LittleEndian)
    });
    assert_eq!(ours.unwrap().escape_ascii().to_string(), theirs.escape_ascii().to_string());
    let found: Vec<std::collections::BTreeMap<String, Decimal>> =
        read(theirs, |path| FixedWidth::read(path, layout()).native(Native::LittleEndian)).unwrap();
    assert_eq!(found, amounts.map(record));
}

/// Cobrix has other names, numbers for decimals, and no key for a null.
fn assert_like_cobrix(ours: &serde_json::Value, theirs: &serde_json::Value, path: &str) {
    use serde_json::Value::*;
    match (ours, theirs) {
        (Object(ours), _) => ours.iter().for_each(|(name, ours)| {
            assert_like_cobrix(ours, &theirs[name.replace('-', "_")], &format!("{path}/{name}"));
        }),
        (Array(ours), Array(theirs)) if ours.len() == theirs.len() => {
            ours.iter().zip(theirs).for_each(|(a, b)| assert_like_cobrix(a, b, path));
        }
        // It also shows a view that the record ends in.
        (Null, String(text)) if path.ends_with("TAXPAYER-STR") => assert_eq!(text, "", "{path}"),
        (String(digits), Number(number)) => {
            assert_eq!(digits.parse().ok(), number.as_f64(), "{path}");
        }
        (Number(ours), Number(theirs)) => assert_eq!(ours.as_f64(), theirs.as_f64(), "{path}"),
        (String(ours), String(theirs)) => {
            // Its default code page has only printable ASCII.
            let printable = ours.replace(|c: char| !c.is_ascii_graphic(), " ");
            assert_eq!(printable.trim(), theirs, "{path}");
        }
        _ => assert_eq!(ours, theirs, "{path}"),
    }
}

#[test]
#[ignore = "needs BATCH_TEST_DATA"]
fn the_files_of_cobrix() {
    type Reader = FileReader<Value, FixedWidth>;
    type Case = (&'static str, &'static str, &'static str, fn(Reader) -> Reader);
    let cases: [Case; 7] = [
        ("test1_copybook", "test1_data", "test1_expected/test1", |reader| reader),
        ("test3_copybook", "test3_data", "test3_expected/test3", |reader| reader),
        ("test5_copybook", "test5_data", "test5_expected/test5", |reader| {
            reader.descriptors(Descriptor::LittleEndian)
        }),
        ("test5_copybook", "test5b_data", "test5_expected/test5b", |reader| {
            reader.descriptors(Descriptor::Exclusive)
        }),
        ("test6_copybook", "test6_data", "test6_expected/test6", |reader| {
            reader.native(Native::BigEndian)
        }),
        ("test13a_file_header_footer", "test13a_data", "test13_expected/test13a", |reader| {
            reader.margins(10, 12)
        }),
        (
            "test19_display_num",
            "test19_display_num",
            "test19_display_num_expected/test19",
            |reader| reader,
        ),
    ];
    let root = PathBuf::from(std::env::var("BATCH_TEST_DATA").unwrap()).join("cobrix");
    for (book, data, expected, options) in cases {
        let text = |name: String| std::fs::read_to_string(root.join(name)).unwrap();
        let reader = FixedWidth::read(
            root.join(data).join("*"),
            Layout::from_copybook(&text(format!("{book}.cob"))).unwrap(),
        );
        let mut records: Vec<_> = options(reader.glob().encoding("IBM037")).into_iter().collect();
        if data == "test19_display_num" {
            // Cobrix makes null of letters in a number, and in one field 0 of spaces.
            let error = format!("{:#}", records.pop().unwrap().unwrap_err());
            assert!(error.contains("record 7") && error.contains("WS-DATE-NUM"), "{error}");
        }
        let json = |record: Result<Value>| {
            serde_json::from_str(&serde_json::to_string(&record.unwrap()).unwrap()).unwrap()
        };
        let mut ours: Vec<serde_json::Value> = records.into_iter().map(json).collect();
        let mut theirs: Vec<serde_json::Value> = text(format!("{expected}.txt"))
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect();
        match data {
            "test3_data" => ours.retain(|record| record["SIGNATURE"] == "S9276511"),
            "test13a_data" => ours.sort_by_key(|record| {
                (
                    record["COMPANY-ID"].to_string(),
                    record["AMOUNT"].as_str().unwrap().parse::<Decimal>().unwrap(),
                )
            }),
            "test19_display_num" => {
                theirs.pop();
                theirs[5]["WS_AMOUNT_FRACTION"].take();
            }
            _ => {}
        }
        for (number, theirs) in theirs.iter().enumerate() {
            assert_like_cobrix(&ours[number], theirs, &format!("{data} {number}"));
        }
    }
}

#[test]
fn a_sign_in_the_last_digit_goes_with_a_written_point() {
    let layout = || Layout::from_copybook("       01 R. 05 A PIC S9(3).99.").unwrap();
    let amount = json!({"A": "-35.03"});
    let bytes = written(vec![amount.clone()], |path| FixedWidth::create(path, layout())).unwrap();
    assert_eq!(bytes, b"035.0L\n");
    let found: Vec<serde_json::Value> =
        read(bytes, |path| FixedWidth::read(path, layout())).unwrap();
    assert_eq!(found, [amount]);
}

#[test]
fn filler_gets_its_value() {
    let cards = [
        "000100 01 R. 05 A PIC 9.9BCR. 05 FILLER PIC XX VALUE X'0D25'.",
        "000200 05 FILLER PIC XX VALUE HIGH-VALUES. 05 FILLER PIC X(5) VALUE",
        &format!("000300{:>66}", "'OK"),
        "000400-   '''S'.",
    ];
    let layout = Layout::from_copybook(&cards.join("\n")).unwrap();
    let bytes = written(vec![json!({"A": -1.5})], |path| {
        FixedWidth::create(path, layout).descriptors(Descriptor::Ibm)
    });
    assert_eq!(bytes.unwrap()[4..], *b"1.5 CR\r\x25\xff\xffOK'S ");
}
