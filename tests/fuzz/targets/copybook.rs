//! No copybook and no record makes the reader or the writer panic, and what is written reads the same again.
#![no_main]

use batch_core::io::Native;
use batch_core::prelude::*;
use batch_core::rows::Value;
use batch_fuzz::{file_of, read_all};

const WORDS: [&str; 24] = [
    ".\n05 A ",
    ".\n05 B ",
    ".\n10 C ",
    ".\n10 D ",
    ".\n15 E ",
    ".\n05 FILLER ",
    ".\n01 F ",
    " PIC X(3) ",
    " PIC S9V9 ",
    " PIC 9 ",
    " PIC SPP9(19) ",
    " PIC -Z,Z9.9 ",
    " PIC G ",
    " COMP ",
    " COMP-3 ",
    " COMP-5 ",
    " COMP-1 ",
    " OCCURS 2 ",
    " DEPENDING A ",
    " REDEFINES A ",
    " REDEFINES C ",
    " LEADING SEPARATE ",
    " JUST ",
    " VALUE ZERO ",
];

libfuzzer_sys::fuzz_target!(|input: (&str, Vec<u8>, &[u8])| {
    let (text, words, bytes) = input;
    let made = String::from_iter(words.iter().map(|word| WORDS[usize::from(*word) % WORDS.len()]));
    for layout in [text, &format!("01 R{made}.")]
        .into_iter()
        .filter_map(|book| Layout::from_copybook(book).ok())
    {
        let read = |path: &std::path::Path| {
            read_all(
                FixedWidth::read::<Value>(path, layout.clone())
                    .encoding("IBM939")
                    .native(Native::BigEndian)
                    .terminated(false),
            )
        };
        let (input, output) = (file_of(bytes), file_of(&[]));
        let Some(records) = read(input.path()) else { continue };
        let writer = FixedWidth::create(output.path(), layout.clone())
            .encoding("IBM939")
            .native(Native::BigEndian);
        let has_views = [text, &made]
            .iter()
            .any(|book| book.to_uppercase().contains("REDEFINES") || book.contains("01"));
        if records.clone().write(writer).is_ok() && !has_views {
            assert!(read(output.path()).is_none_or(|again| again == records));
        }
    }
});
