//! No file makes the fixed-width reader panic, and a file that it accepts has the records' length.
#![no_main]

use batch_core::prelude::*;
use batch_fuzz::{file_of, is_marked, read_all};
use rust_decimal::Decimal;

#[derive(Debug, PartialEq, serde::Deserialize)]
enum Record {
    Payment { payee: String, amount: Option<Decimal> },
    End(i8),
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = file_of(bytes);
    let payment =
        [Column::tag("D"), Column::text("payee", 3), Column::number("amount", 4).decimals(2)];
    let layout =
        Layout::variant("Payment", payment).or("End", [Column::number("n", 2), Column::tag("E")]);
    let reader = || FixedWidth::read::<Record>(&file, layout.clone());
    read_all(reader());
    read_all(reader().encoding("Shift_JIS").ragged().title_rows(1));

    if let Some(records) = read_all(reader().terminated(false)).filter(|_| !is_marked(bytes)) {
        let width = |record: &Record| if matches!(record, Record::End(_)) { 3 } else { 8 };
        let rest = &bytes[records.iter().map(width).sum::<usize>()..];
        assert!(rest.iter().all(|byte| b"\r\n\x1a".contains(byte)), "{rest:?} was dropped");
    }
});
