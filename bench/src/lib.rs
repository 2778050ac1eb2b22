//! What the entrants share.

mod convert;

use std::fs::File;
use std::io::{self, Read};

pub use convert::*;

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

pub fn decompressed(name: &str, file: File) -> io::Result<Box<dyn Read>> {
    Ok(match name.rsplit('.').next() {
        Some("gz") => Box::new(flate2::read::MultiGzDecoder::new(file)),
        Some("zst") => Box::new(zstd::Decoder::new(file)?),
        _ => Box::new(file),
    })
}
