//! Records of several lines.

use batch_tests::assert_mentions;
use serde::Deserialize;

use crate::*;

#[derive(Debug, Deserialize, PartialEq)]
enum Line {
    H(String),
    D(u32),
}

fn invoices(path: PathBuf) -> impl Pipeline<Item = Vec<Line>> {
    Csv::read(path).records_from("H,").trailer(["T,"]).check_trailer(|lines, records| {
        ensure!(lines == [format!("T,{records}")], "miscounted");
        Ok(())
    })
}

#[test]
fn a_header_line_and_its_details_are_one_record() {
    let clean = "H,\"a\nH,b\"\nD,1\n\nD,2\nH,c\n\"H\",d\nD,3\nT,3\n";
    for content in [clean, clean.trim_end(), &format!("\u{feff}{clean}\n\n")] {
        let expected = [
            vec![Line::H("a\nH,b".into()), Line::D(1), Line::D(2)],
            vec![Line::H("c".into())],
            vec![Line::H("d".into()), Line::D(3)],
        ];
        assert_eq!(read(content, invoices).unwrap(), expected);
    }
}

#[test]
fn a_mark_in_csv_is_a_field_in_any_spelling_and_under_any_separator() {
    let expected = [
        vec![Line::H("a".into()), Line::D(1)],
        vec![Line::H("b".into())],
        vec![Line::H("c".into())],
    ];
    for (content, mark) in [
        ("H,a\nD,1\nH ,b\n h,c\n", "H,"),
        ("H;a\nD;1\nH;b\nH;c\n", "H,"),
        ("H,a\nD,1\nH,b\nH,c", "H"),
    ] {
        assert_eq!(
            read(content, |path| Csv::read::<Line>(path).records_from(mark)).unwrap(),
            expected
        );
    }
    let longer = read("H,a\nHD,b\n", |path| Csv::read::<(String, String)>(path).records_from("H"));
    assert_eq!(longer.unwrap().len(), 1);
}

#[test]
fn a_wrong_mark_is_not_one_skip() {
    let all_stray =
        read_skipping("H,a\n".repeat(200), |path| Csv::read::<Line>(path).records_from("X"));
    assert_mentions(all_stray.unwrap_err(), &["cannot skip more than 100"]);
}

#[test]
fn one_bad_line_rejects_its_whole_record() {
    let content = "D,9\nH,a\nD,1\nH,b\nD,2\nD,x\nH,c\nT,4\n";
    assert_mentions(read(content, invoices).unwrap_err(), &["line 1", "in no record"]);
    assert_mentions(
        read(content[4..].replace("T,4", "T,3"), invoices).unwrap_err(),
        &["line 3", "in the record's line 3", "\"x\""],
    );
    let (written, rejects) = read_skipping(content, invoices).unwrap();
    assert_eq!((written, str::from_utf8(&rejects).unwrap()), (2, "D,9\nH,b\nD,2\nD,x\nT,\n"));
}

#[test]
fn marks_enclose_a_record_of_any_length() {
    let marked = |path| Lines::read(path).records_between("BEGIN", "END");
    let long = format!("BEGIN\r\n{}END\r\n", "x\r\n".repeat(100_000));
    let records = read(format!("BEGIN 1\r\nEND 1\r\n\r\n{long}"), marked).unwrap();
    assert_eq!(
        (&records[0][..], records[1].len()),
        (&["BEGIN 1".to_owned(), "END 1".into()][..], 100_002)
    );

    let broken = "BEGIN\na\nBEGIN\nb\nEND\nstray\nEND\nBEGIN\nc\n";
    assert_mentions(read(broken, marked).unwrap_err(), &["line 1", "lacks its last line"]);
    let (written, rejects) = read_skipping(broken, marked).unwrap();
    assert_eq!(
        (written, str::from_utf8(&rejects).unwrap()),
        (1, "BEGIN\na\nstray\nEND\nBEGIN\nc\n")
    );
    assert_mentions(read_skipping("BEGIN\nc", marked).unwrap_err(), &["cut off"]);
}
