//! No text or date pattern makes a field's parser panic, and plain spellings mean what they always do.
#![no_main]

use std::fmt::Debug;
use std::str::FromStr;

use batch_core::prelude::*;
use batch_fuzz::{file_of, read_all};
use jiff::civil::{Date, DateTime};
use rust_decimal::Decimal;
use serde::de::DeserializeOwned;

fn check<T>(text: &str, pattern: &str)
where
    T: DeserializeOwned + FromStr + PartialEq + Debug + ToString + Send + 'static,
{
    let file = file_of(format!("x,\"{}\"\n", text.replace('"', "\"\"")).as_bytes());
    let reader = || Csv::read::<(char, T)>(&file).separator(',');
    read_all(reader().decimal_mark(',').date_format(pattern).years_from(1950));
    let ours = read_all(reader()).and_then(|mut rows| rows.pop());
    if let (Some((_, ours)), Ok(plain)) = (ours, text.parse::<T>()) {
        // By text, since a NaN does not equal itself.
        assert!(
            ours == plain || ours.to_string() == plain.to_string(),
            "{ours:?} is not {plain:?}"
        );
    }
}

libfuzzer_sys::fuzz_target!(|input: &str| {
    let (text, pattern) = input.split_once('|').unwrap_or((input, "d/M/yy"));
    check::<i64>(text, pattern);
    check::<f64>(text, pattern);
    check::<Decimal>(text, pattern);
    check::<bool>(text, pattern);
    check::<Date>(text, pattern);
    check::<DateTime>(text, pattern);
});
