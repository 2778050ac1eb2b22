//! Seeded input files.

use std::path::Path;

use anyhow::Result;
use bench::Payment;
use fastrand::Rng;

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// About 83 bytes a row, and nothing to quote.
    Plain,
    /// Commas, quotes, line breaks and non-ASCII text in two fields of every row.
    Quoted,
    /// About 1 kB a row.
    Wide,
    /// As plain, with one amount in a hundred that is no number.
    Dirty,
}

pub fn payment(rng: &mut Rng, id: u64, style: Style) -> Payment {
    let mut party = || match style {
        Style::Quoted => format!("Müller \"{}\", 東京\nFloor {}", rng.u32(..100_000), rng.u8(..30)),
        Style::Wide => (0..rng.usize(300..700)).map(|_| rng.alphanumeric()).collect(),
        Style::Plain | Style::Dirty => format!("account-{:06}", rng.u32(..100_000)),
    };
    Payment {
        payer: party(),
        payee: party(),
        id: format!("P{id:010}"),
        cents: rng.i64(-10_000..10_000_000),
        currency: ["USD", "GBP", "EUR", "CHF"][rng.usize(..4)].into(),
        at: format!(
            "2027-01-{:02}T{:02}:{:02}:{:02}Z",
            rng.u8(1..29),
            rng.u8(..24),
            rng.u8(..60),
            rng.u8(..60)
        ),
        status: ["settled", "pending", "failed"][rng.usize(..3)].into(),
    }
}

pub fn write_payments(path: &Path, rows: u64, style: Style) -> Result<()> {
    let (mut rng, mut writer) = (Rng::with_seed(rows), csv::Writer::from_path(path)?);
    for id in 0..rows {
        let payment = payment(&mut rng, id, style);
        if style == Style::Dirty && id % 100 == 50 {
            writer.write_record([
                &payment.id,
                "n/a",
                &payment.currency,
                &payment.at,
                &payment.payer,
                &payment.payee,
                &payment.status,
            ])?;
        } else {
            writer.serialize(payment)?;
        }
    }
    Ok(writer.into_inner()?.sync_all()?)
}
