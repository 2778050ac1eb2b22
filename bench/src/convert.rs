//! The `convert` job's rows, arithmetic and arguments, for the programs that race it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Deserialize, Serialize)]
pub struct Payment<S = String> {
    pub id: S,
    pub cents: i64,
    pub currency: S,
    pub at: S,
    pub payer: S,
    pub payee: S,
    pub status: S,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Converted<S = String> {
    pub id: S,
    pub cents: i64,
    pub currency: S,
    pub at: S,
    pub payer: S,
    pub payee: S,
    pub status: S,
    pub eur_cents: i64,
}

pub fn convert(payment: Payment) -> Converted {
    convert_any(payment)
}

/// For rows of any type of text.
pub fn convert_any<S: AsRef<str>>(payment: Payment<S>) -> Converted<S> {
    let Payment { id, cents, currency, at, payer, payee, status } = payment;
    let percent = match currency.as_ref() {
        "USD" => 92,
        "GBP" => 117,
        _ => 100,
    };
    Converted {
        eur_cents: (cents * percent + 50 * cents.signum()) / 100,
        id,
        cents,
        currency,
        at,
        payer,
        payee,
        status,
    }
}

/// The input and the output, from the command line.
pub fn paths() -> (String, String) {
    let mut arguments = std::env::args().rev();
    let output = arguments.next().expect("usage: INPUT OUTPUT");
    (arguments.next().expect("usage: INPUT OUTPUT"), output)
}
