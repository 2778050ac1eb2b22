//! Text as partners send it. Until a habit is declared, the error names the option that reads it.

use std::io::{Cursor, Write};

use batch_core::io::Row;
use batch_core::prelude::*;
use batch_tests::{Folder, assert_mentions};
use jiff::Timestamp;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use zip::write::SimpleFileOptions;

use crate::{read, read_skipping, written};

#[derive(Debug, Deserialize, PartialEq, Serialize)]
struct Part<T> {
    id: u32,
    value: T,
}

fn values<T>(parts: Result<Vec<Part<T>>>) -> Vec<T> {
    parts.unwrap().into_iter().map(|part| part.value).collect()
}

fn texts(rows: Result<Vec<Row>>) -> Vec<String> {
    let cell = |(name, text): &(String, String)| format!("{name}={text}");
    rows.unwrap().iter().map(|row| Vec::from_iter(row.0.iter().map(cell)).join(" ")).collect()
}

#[test]
fn signs_and_currency_marks() {
    let file = "id,value\n1,(41.10)\n2,\"$1,250.00\"\n3,($7.25)\n4,0.42\n5,41.10-\n6,41.10 CR\n7,-$ 3\n8,3 DR\n";
    let amounts = |path| Csv::read::<Part<Decimal>>(path);
    assert_mentions(read(file, amounts).unwrap_err(), &["line 3", r#".currency("$")"#]);
    assert_mentions(
        read(file, |path| amounts(path).currency("$")).unwrap_err(),
        &["line 6", r#".negative_suffix("-")"#],
    );
    let declared = |path| {
        amounts(path).currency("$").negative_suffix("-").negative_suffix("CR").positive_suffix("DR")
    };
    let found = Vec::from_iter(values(read(file, declared)).iter().map(Decimal::to_string));
    assert_eq!(found, ["-41.10", "1250.00", "-7.25", "0.42", "-41.10", "-41.10", "-3", "3"]);
    for bad in ["€5", "(-5)", "(5) CR", "$5$", "()", "(5"] {
        read(format!("id,value\n1,{bad}\n"), declared).unwrap_err();
    }
    assert_eq!(values(read("id,value\n1,(5)\n", Csv::read::<Part<f64>>)), [-5.0]);
}

#[test]
fn null_spellings() {
    let file = "id,value\n1,a\n2,\\N\n3,NULL\n4,\"NULL\"\n5,\n";
    let optional = |path| Csv::read::<Part<Option<String>>>(path);
    assert_mentions(read(file, optional).unwrap_err(), &["line 3", r#".null("\\N")"#]);
    let found = values(read(file, |path| optional(path).null("\\N").null("NULL")));
    assert_eq!(
        Vec::from_iter(found.iter().map(Option::as_deref)),
        [Some("a"), None, None, Some("NULL"), Some("")]
    );
    let found = values(read(file, |path| optional(path).null("")));
    assert_eq!((found[1].as_deref(), found[4].as_deref()), (Some("\\N"), None));

    let (file, numbers) =
        ("id,value\n1,NULL\n2,\n3,7\n", |path| Csv::read::<Part<Option<u8>>>(path));
    assert_mentions(read(file, numbers).unwrap_err(), &[r#".null("NULL")"#]);
    assert_eq!(values(read(file, |path| numbers(path).null("NULL"))), [None, None, Some(7)]);
}

#[test]
fn trailing_separators_need_no_option() {
    for file in ["a;b\n1;x;\n2;;\n", "a|b|\n1|x|\n2||\n", "a,b,\n1,x\n2,\n"] {
        assert_eq!(texts(read(file, Csv::read)), ["a=1 b=x", "a=2 b="], "{file}");
    }
    assert_eq!(read("1,2,\n3,4,\n", Csv::read::<(u8, u8)>).unwrap(), [(1, 2), (3, 4)]);
    // One such row among others has a separator in a field.
    read("a,b\n1,x\n2,Smith,\n3,y\n", Csv::read::<Row>).unwrap_err();
    read("a,b\n1,x,\n2,y,\n3,\n", Csv::read::<Row>).unwrap_err();
}

#[test]
fn an_escape_character() {
    let file = r#"id,value
1,pipe 2\" wide
2,"the \"best\" pipe"
3,"pipe, 2\""
4,"D:\\stock\pipes"
5,a\,b\
c
6,"say ""hi"""
"#;
    let found = values(read(file, |path| Csv::read::<Part<String>>(path).escape('\\')));
    assert_eq!(
        found,
        [
            "pipe 2\" wide",
            "the \"best\" pipe",
            "pipe, 2\"",
            r"D:\stock\pipes",
            "a,b\nc",
            "say \"hi\""
        ]
    );
    for row in file.lines().skip(1).take(3) {
        assert_mentions(
            read(format!("id,value\n{row}\n"), Csv::read::<Row>).unwrap_err(),
            &[r".escape('\\')"],
        );
    }
    assert_eq!(texts(read("a\n2\\\"\n", |path| Csv::read(path).escape(None))), ["a=2\\\""]);
    assert_eq!(texts(read("a,b\n\"C:\\\",\"D:\\\"\n", Csv::read)), [r"a=C:\ b=D:\"]);
}

#[test]
fn long_separators() {
    for separator in ["||", "~|~", "|^", "¦", "::"] {
        let file = "a,b,c\r\n1,Nut|washer,\"x,y\"\r\n,,\r\n".replace(',', separator);
        assert_eq!(
            texts(read(&file, |path| Csv::read(path).separator(separator))),
            [format!("a=1 b=Nut|washer c=x{separator}y")]
        );
        if separator.contains('|') {
            assert_mentions(
                read(&file, Csv::read::<Row>).unwrap_err(),
                &[&format!(".separator({separator:?})")],
            );
        }
    }
    assert_eq!(
        texts(read(b"a\xa6b\n\xe9\xa62\n", |path| Csv::read(path)
            .separator('¦')
            .encoding("latin1"))),
        ["a=é b=2"]
    );
}

#[test]
fn comments_and_rows_under_the_header() {
    let (file, numbers) =
        ("# made \"today\nid,value\n1,5\n# it's, \"odd\n2,6\n", |path| Csv::read::<Part<u8>>(path));
    assert_eq!(values(read(file, |path| numbers(path).comment('#'))), [5, 6]);
    assert_mentions(read("id,value\n1,5\n# end\n", numbers).unwrap_err(), &[r##".comment("#")"##]);

    let (file, labelled) = ("id,value\nNumber,How was it (1-5)?\n1,4\n2,x\n", |path| {
        numbers(path).rows_under_header(1)
    });
    assert_mentions(read(file, numbers).unwrap_err(), &[".rows_under_header(1)"]);
    assert_eq!(read_skipping(file, labelled).unwrap(), (1, file.replace("1,4\n", "").into_bytes()));
}

#[test]
fn timestamps() {
    let instant: Timestamp = "2027-01-03T21:40:12Z".parse().unwrap();
    let times = |path| Csv::read::<Part<Timestamp>>(path);
    let file = "id,value\n1,2027-01-03 23:40:12+02\n2,2027-01-03 21:40:12 UTC\n3,2027-01-03T16:10:12-05:30\n";
    assert_eq!(values(read(file, times)), [instant; 3]);
    assert_eq!(
        values(read(
            r#"{"id":1,"value":"2027-01-03 21:40:12 UTC"}"#,
            JsonLines::read::<Part<Timestamp>>
        )),
        [instant]
    );

    let declared =
        |path| times(path).date_format("dd/MM/yyyy HH:mm:ss XXX").date_format("dd/MM/yyyy");
    assert_eq!(
        values(read(
            "id,value\n1,03/01/2027 22:40:12 +01:00\n2,03/01/2027 21:40:12 UTC\n",
            declared
        )),
        [instant; 2]
    );
    assert_mentions(
        read("id,value\n1,03/01/2027 21:40:12\n", declared).unwrap_err(),
        &["with an offset"],
    );
    let bytes =
        written(vec![(instant,)], |path| Csv::create(path).date_format("yyyyMMdd HH:mm:ssZ"));
    assert_eq!(bytes.unwrap(), b"20270103 21:40:12+0000\n");
}

#[test]
fn an_array_under_a_key() {
    assert_eq!(read("{\n \"n\": [1,\n 2]\n}\n", Json::read::<u8>).unwrap(), [1, 2]);
    let file = r#"{"meta": {"n": ["]"]}, "data": {"n": [1, "x", 2], "more": [3]}, "end": {}}"#;
    assert_mentions(read(file, Json::read::<Value>).unwrap_err(), &[".at(..)"]);
    assert_mentions(
        read(r#"{"errors": [], "n": [1]}"#, Json::read::<u8>).unwrap_err(),
        &[".at(..)"],
    );
    assert_mentions(
        read(file, |path| Json::read::<u8>(path).at("rows")).unwrap_err(),
        &["\"meta\", \"data\""],
    );
    let (good, rejects) = read_skipping(file, |path| Json::read::<u8>(path).at("data/n")).unwrap();
    assert_eq!(
        (good, serde_json::from_slice(&rejects).unwrap()),
        (2, json!({"data": {"n": ["x"]}}))
    );
    for len in 0..file.len() {
        read(&file[..len], |path| Json::read::<Value>(path).at("data/n")).unwrap_err();
    }
}

#[test]
fn one_json_object_after_another() {
    let expected = [json!({"a": [1, "}"]}), json!({"a": {}})];
    let pretty = String::from_iter(expected.iter().map(|value| format!("{value:#}\n")));
    for file in [&pretty, &String::from_iter(expected.iter().map(Value::to_string))] {
        assert_eq!(read(file, JsonLines::read::<Value>).unwrap(), expected);
    }
    assert_mentions(
        read(&pretty[..pretty.len() - 3], JsonLines::read::<Value>).unwrap_err(),
        &["cut off"],
    );
}

fn archive(files: &[(&str, &str)]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in files {
        zip.start_file(*name, SimpleFileOptions::default()).unwrap();
        zip.write_all(content.as_bytes()).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

#[test]
fn zip_archives() {
    let folder = Folder::default();
    let rows = |bytes: &[u8]| Csv::read::<(u32, u32)>(folder.write("in.zip", bytes));
    let all = |reader: batch_core::io::FileReader<_, Csv>| {
        reader.into_iter().collect::<Result<Vec<(u32, u32)>>>()
    };
    let one = archive(&[("__MACOSX/._a.csv", "junk"), ("a.csv", "1,2\n3,4\n5,6\n7,8\n")]);
    assert_eq!(all(rows(&one)).unwrap().len(), 4);
    assert_mentions(all(rows(&one).max_expanded_bytes(10)).unwrap_err(), &["expands to 16 bytes"]);
    for at in 0..one.len() {
        all(rows(&one[..at])).unwrap_err();
        let mut damaged = one.clone();
        damaged[at] ^= 4;
        assert!(
            all(rows(&damaged)).map_or(true, |found| found == [(1, 2), (3, 4), (5, 6), (7, 8)])
        );
    }
    let path = folder.write("whole.zip", &one);
    let prepare = || {
        Ok({
            let path = path.clone();
            move || Ok(Csv::read::<(u32, u32)>(&path))
        })
    };
    batch_core::testing::conformance::source(&[(1, 2), (3, 4), (5, 6), (7, 8)], prepare).unwrap();

    let two = archive(&[("a.csv", "1,2\n"), ("b.csv", "3,4\n")]);
    assert_mentions(all(rows(&two)).unwrap_err(), &["\"a.csv\", \"b.csv\"", ".member(..)"]);
    assert_eq!(all(rows(&two).member("b.csv")).unwrap(), [(3, 4)]);
    assert_mentions(
        vec![1].write(Csv::create(folder.path("out.zip"))).unwrap_err(),
        &["only be read"],
    );
}
