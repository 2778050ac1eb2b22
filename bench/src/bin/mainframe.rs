//! `convert` on records with packed numbers.

use std::path::{Path, PathBuf};

use batch_core::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Deserialize, Serialize)]
struct Payment {
    #[serde(alias = "id")]
    payment_id: Text,
    cents: i64,
    #[serde(alias = "currency")]
    currency_id: Text,
    #[serde(alias = "at")]
    paid_at: Text,
    payer: Text,
    payee: Text,
    #[serde(alias = "status")]
    state: Text,
    #[serde(default)]
    eur_cents: i64,
}

fn convert(payment: Payment) -> Payment {
    let percent = match payment.currency_id.as_str() {
        "USD" => 92,
        "GBP" => 117,
        _ => 100,
    };
    Payment { eur_cents: (payment.cents * percent + 50 * payment.cents.signum()) / 100, ..payment }
}

#[chunk]
fn copy(input: &Path, output: &Path, encoding: &str) -> Result<Counts> {
    let layout = Layout::from_copybook(include_str!("../../cobol/payment.cpy"))?;
    let records = FixedWidth::create(output, layout.clone()).encoding(encoding);
    match input.extension().is_some_and(|end| end == "csv") {
        true => Csv::read::<Payment>(input).write(records),
        false => FixedWidth::read(input, layout).encoding(encoding).map(convert).write(records),
    }
}

/// From CSV, it only makes the records.
#[job]
fn records(
    input: PathBuf,
    output: PathBuf,
    #[param(default = "UTF-8")] encoding: String,
) -> Result<Counts> {
    copy(&input, &output, &encoding)
}

batch_core::main!(records);
