//! No file makes the CSV reader panic, and the rows that it accepts are the csv crate's.
#![no_main]

use batch_core::io::Row;
use batch_core::prelude::*;
use batch_fuzz::{file_of, is_marked, read_all};

#[derive(serde::Deserialize)]
#[expect(dead_code)]
struct Named {
    a: String,
    b_c: Option<i64>,
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = file_of(bytes);
    read_all(Csv::read::<Named>(&file));
    read_all(Csv::read::<Row>(&file).encoding("Shift_JIS").trailer(["T"]));
    read_all(Csv::read::<(String, u8)>(&file).title_rows(1));

    read_all(
        Csv::read::<Row>(&file)
            .separator("|¦")
            .escape('\\')
            .comment('#')
            .null("N")
            .rows_under_header(1),
    );

    let Some(mut ours) = read_all(Csv::read::<Vec<String>>(&file).separator(',').escape(None))
    else {
        return;
    };
    if is_marked(bytes) || bytes.to_ascii_lowercase().windows(4).any(|word| word == b"sep=") {
        return;
    }
    let mut oracle = csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(bytes);
    let mut theirs: Vec<Vec<String>> = oracle.deserialize().map(Result::unwrap).collect();
    for rows in [&mut ours, &mut theirs] {
        rows.retain(|row| row.iter().any(|field| !field.trim().is_empty()));
    }
    assert_eq!(ours, theirs);

    // With an escape character that never occurs, the slow way must agree.
    let slow = read_all(Csv::read::<Vec<String>>(&file).separator(',').escape('~'))
        .filter(|_| !bytes.contains(&b'~'));
    let is_filled = |row: &Vec<String>| row.iter().any(|field| !field.trim().is_empty());
    assert!(slow.is_none_or(|slow| slow.into_iter().filter(is_filled).eq(ours)));
});
