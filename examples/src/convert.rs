use std::path::Path;

use batch_core::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
pub struct Payment {
    id: Text,
    cents: i64,
    currency: Text,
    at: Text,
    payer: Text,
    payee: Text,
    status: Text,
}

#[derive(Serialize)]
pub struct Converted {
    id: Text,
    cents: i64,
    currency: Text,
    at: Text,
    payer: Text,
    payee: Text,
    status: Text,
    eur_cents: i64,
}

/// Declared, so that a day without payments still gets its header.
const COLUMNS: [&str; 8] =
    ["id", "cents", "currency", "at", "payer", "payee", "status", "eur_cents"];

pub fn to_euros(payment: Payment) -> Result<Converted> {
    let Payment { id, cents, currency, at, payer, payee, status } = payment;
    let percent = match currency.as_str() {
        "USD" => 92,
        "GBP" => 117,
        _ => 100,
    };
    // Half a cent rounds away from zero, so that a refund mirrors its payment.
    let half = 50 * cents.signum();
    let scaled = cents.checked_mul(percent).and_then(|scaled| scaled.checked_add(half));
    let eur_cents = scaled.with_context(|| format!("{cents} cents are too many to convert"))? / 100;
    Ok(Converted { id, cents, currency, at, payer, payee, status, eur_cents })
}

#[chunk]
pub fn convert_payments(input: &Path, output: &Path) -> Result<Counts> {
    Csv::read(input).try_map(to_euros).write(Csv::create(output).columns(COLUMNS))
}

/// Adds each payment's amount in euros.
#[job]
pub fn convert(
    /// CSV with the columns id, cents, currency, at, payer, payee and status.
    input: Location,
    /// Where to write the same rows with eur_cents added.
    output: Location,
) -> Result<()> {
    convert_payments(&input, &output)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn converts_the_sample() {
        let folder = tempfile::tempdir().unwrap();
        let output = folder.path().join("euros.csv");
        let counts = convert_payments(Path::new("data/payments.csv"), &output).unwrap();
        assert_eq!((counts.read, counts.written), (9, 9));

        let text = std::fs::read_to_string(output).unwrap();
        let euros: Vec<_> =
            text.lines().filter_map(|line| line.rsplit(',').next()).take(4).collect();
        assert_eq!(euros, ["eur_cents", "9200", "5850", "1999"]);
    }

    #[test]
    fn a_refund_mirrors_its_payment() {
        let euros = |cents, currency: &str| {
            let (id, at, payer, payee, status) = Default::default();
            let currency = currency.into();
            to_euros(Payment { id, cents, currency, at, payer, payee, status }).unwrap().eur_cents
        };
        assert_eq!(euros(-1250, "EUR"), -1250);
        assert_eq!([50, 0, -50].map(|cents| euros(cents, "GBP")), [59, 0, -59]);
    }
}
