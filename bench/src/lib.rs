//! The `convert` job's rows and arithmetic, for the programs that race it.

use std::fs::File;
use std::io::{self, Read};

use serde::{Deserialize, Serialize};

#[derive(Deserialize, Serialize)]
pub struct Payment {
    pub id: String,
    pub cents: i64,
    pub currency: String,
    pub at: String,
    pub payer: String,
    pub payee: String,
    pub status: String,
}

#[derive(Serialize)]
pub struct Converted {
    id: String,
    cents: i64,
    currency: String,
    at: String,
    payer: String,
    payee: String,
    status: String,
    eur_cents: i64,
}

pub fn convert(payment: Payment) -> Converted {
    let Payment { id, cents, currency, at, payer, payee, status } = payment;
    let percent = match currency.as_str() {
        "USD" => 92,
        "GBP" => 117,
        _ => 100,
    };
    Converted {
        eur_cents: (cents * percent + 50) / 100,
        id,
        cents,
        currency,
        at,
        payer,
        payee,
        status,
    }
}

/// Each field's width in bytes, and whether it is a number. The last is only in the output.
pub const COLUMNS: [(&str, usize, bool); 8] = [
    ("id", 11, false),
    ("cents", 9, true),
    ("currency", 3, false),
    ("at", 20, false),
    ("payer", 16, false),
    ("payee", 16, false),
    ("status", 7, false),
    ("eur_cents", 9, true),
];

/// The input and the output, from the command line.
pub fn paths() -> (String, String) {
    let mut arguments = std::env::args().rev();
    let output = arguments.next().expect("usage: INPUT OUTPUT");
    (arguments.next().expect("usage: INPUT OUTPUT"), output)
}

pub fn decompressed(name: &str, file: File) -> io::Result<Box<dyn Read>> {
    Ok(match name.rsplit('.').next() {
        Some("gz") => Box::new(flate2::read::MultiGzDecoder::new(file)),
        Some("zst") => Box::new(zstd::Decoder::new(file)?),
        _ => Box::new(file),
    })
}
