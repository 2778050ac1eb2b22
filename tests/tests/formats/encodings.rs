//! Encodings and compression.

use std::fs;
use std::io::Read;

use batch_core::prelude::*;
use batch_core::testing::{Harness, Point};
use batch_tests::{Folder, assert_mentions};
use encoding_rs::SHIFT_JIS;

use crate::{read, read_skipping, recorded, written};

type Pair = (String, String);

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn second_bytes_that_look_like_ascii_are_not() {
    // ポ ends in the byte of `|`, and ソ in that of `\`.
    let shift_jis = |text| SHIFT_JIS.encode(text).0;
    let rows = read(shift_jis("ポ\"|\"ポ\n\"\nソ|ポ\n"), |path| {
        Csv::read::<Pair>(path).encoding("cp932")
    })
    .unwrap();
    assert_eq!(rows, [("ポ\"".into(), "ポ\n".into()), ("ソ".into(), "ポ".into())]);
    assert_eq!(
        read(shift_jis("[\"ソ\", \"マ\"]"), |path| Json::read::<String>(path)
            .encoding("Shift_JIS"))
        .unwrap(),
        ["ソ", "マ"]
    );
}

#[test]
fn what_does_not_decode_or_encode_is_a_bad_record_that_names_the_option() {
    assert_mentions(
        read(b"a,b\nS\xfcd,c\n", Csv::read::<Pair>).unwrap_err(),
        &["line 2", "not UTF-8", ".encoding("],
    );
    assert_eq!(
        read(b"S\xfcd,c\n", |path| Csv::read::<Pair>(path).encoding("windows-1252")).unwrap()[0].0,
        "Süd"
    );
    assert_eq!(
        read_skipping(b"a,\x93\n\x93\x8c,b\n", |path| Csv::read::<Pair>(path).encoding("sjis"))
            .unwrap(),
        (1, b"a,\x93\n".into())
    );

    let lone_surrogate = [utf16("\u{feff}a\nb"), vec![0, 0xd8], utf16("\nc\n")].concat();
    assert_mentions(
        read(&lone_surrogate, Lines::read).unwrap_err(),
        &["line 2", "broken character"],
    );
    assert_mentions(
        read(utf16("a,b\n"), Csv::read::<Pair>).unwrap_err(),
        &["UTF-16 without a byte order mark"],
    );
    assert_mentions(
        read("", |path| Lines::read(path).encoding("klingon")).unwrap_err(),
        &["\"klingon\" is no known encoding"],
    );
    assert_mentions(
        written(vec!["a", "𠮷"], |path| Csv::create(path).encoding("Shift_JIS")).unwrap_err(),
        &["item 2", "U+20BB7", ".encoding("],
    );
}

#[test]
fn a_missing_shift_in_iso_2022_jp_is_not_skipped_with_the_lines_that_it_hides() {
    let skipping = read_skipping(b"a,\x1b$BEl\nbb,1\nc,\x1b(B2\n", |path| {
        Csv::read::<Pair>(path).encoding("ISO-2022-JP")
    });
    assert_mentions(skipping.unwrap_err(), &["not valid ISO-2022-JP"]);
}

#[test]
fn rejects_from_utf16_can_be_fed_to_the_same_reader() {
    let reader = |path| Csv::read::<(String, u8)>(path).encoding("UTF-16LE");
    let (_, rejects) = read_skipping(utf16("é,x\nb,1\n"), reader).unwrap();
    assert_eq!(
        read(String::from_utf8(rejects).unwrap().replace('x', "2"), reader).unwrap(),
        [("é".into(), 2)]
    );
}

#[test]
fn a_restart_leaves_one_byte_order_mark() {
    let (folder, mut harness) = (Folder::default(), Harness::new::<recorded>());
    let input = folder.write("in", utf16("\u{feff}1\n2\n3\n4\n5\n"));
    let body = || Lines::read(&input).write(Lines::create(folder.path("out")).encoding("UTF-16LE"));
    harness.crash_at(Point::Chunk("skipping", 2)).run(|| recorded(&body)).unwrap();
    harness.run(|| recorded(&body)).unwrap();
    assert_eq!(fs::read(folder.path("out")).unwrap(), fs::read(&input).unwrap());
}

#[test]
fn compressed_files_suit_other_tools_and_are_never_taken_as_whole_when_cut() {
    let (folder, text): (_, String) =
        (Folder::default(), (0..5000).map(|n| format!("{n}\n")).collect());
    for name in ["numbers.txt.gz", "numbers.txt.ZST"] {
        (0..5000).collect::<Vec<_>>().write(Lines::create(folder.path(name))).unwrap();
        let (packed, mut unpacked) = (fs::read(folder.path(name)).unwrap(), String::new());
        let mut decoder: Box<dyn Read> = match name.ends_with("gz") {
            true => Box::new(flate2::read::MultiGzDecoder::new(&packed[..])),
            false => Box::new(zstd::Decoder::new(&packed[..]).unwrap()),
        };
        decoder.read_to_string(&mut unpacked).unwrap();
        assert!(unpacked == text && packed.len() < text.len());

        for len in [0, 5, packed.len() - 1] {
            let cut = folder.write(name, &packed[..len]);
            assert_mentions(
                crate::skipping(&|| Lines::read(&cut).write(&mut Vec::new())).unwrap_err(),
                &["cannot read", name],
            );
        }
        Vec::<u8>::new().write(Lines::create(folder.path(name))).unwrap();
        assert_eq!(Lines::read(folder.path(name)).into_iter().count(), 0);
    }
}

#[test]
fn ascii_and_latin_1_are_written_without_the_additions_of_windows() {
    let write = |text, label| written(vec![text], |path| Lines::create(path).encoding(label));
    assert_eq!(write("é€", "cp1252").unwrap(), b"\xe9\x80\n");
    assert_eq!(write("é", "Latin1").unwrap(), b"\xe9\n");
    assert_mentions(write("é€", "Latin1").unwrap_err(), &["in ISO-8859-1", "U+20AC"]);
    assert_mentions(write("é", "US-ASCII").unwrap_err(), &["in ASCII", "U+00E9"]);
}
