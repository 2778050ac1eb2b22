//! The `convert` job's rows, arithmetic and arguments, for the programs that race it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Deserialize, Serialize)]
pub struct Payment {
    pub id: String,
    pub cents: i64,
    pub currency: String,
    pub at: String,
    pub payer: String,
    pub payee: String,
    pub status: String,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Converted {
    pub id: String,
    pub cents: i64,
    pub currency: String,
    pub at: String,
    pub payer: String,
    pub payee: String,
    pub status: String,
    pub eur_cents: i64,
}

pub fn convert(payment: Payment) -> Converted {
    let Payment { id, cents, currency, at, payer, payee, status } = payment;
    let percent = match currency.as_str() {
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
