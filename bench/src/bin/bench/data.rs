//! Seeded input files.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::ops::Range;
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
    /// 4 MB a row.
    Huge,
    /// As plain, with one amount in a hundred that is no number.
    Dirty,
    /// As plain, with no amount that is a number.
    Bad,
}

pub fn payment(rng: &mut Rng, id: u64, style: Style) -> Payment {
    let mut party = || match style {
        Style::Quoted => format!("Müller \"{}\", 東京\nFloor {}", rng.u32(..100_000), rng.u8(..30)),
        Style::Wide => (0..rng.usize(300..700)).map(|_| rng.alphanumeric()).collect(),
        Style::Huge => rng.alphanumeric().to_string().repeat(2_000_000),
        Style::Plain | Style::Dirty | Style::Bad => format!("account-{:06}", rng.u32(..100_000)),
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
    write_rows(path, &mut Rng::with_seed(rows), 0..rows, style)
}

/// The rows of [`write_payments`], dealt in order to the `files` of a new folder.
pub fn write_shards(folder: &Path, files: u64, rows: u64, style: Style) -> Result<()> {
    let _ = fs::remove_dir_all(folder);
    fs::create_dir(folder)?;
    let mut rng = Rng::with_seed(rows);
    (0..files).try_for_each(|file| {
        let ids = file * rows / files..(file + 1) * rows / files;
        write_rows(&folder.join(format!("{file:04}.csv")), &mut rng, ids, style)
    })
}

fn write_rows(path: &Path, rng: &mut Rng, ids: Range<u64>, style: Style) -> Result<()> {
    let mut writer = csv::WriterBuilder::new().has_headers(false).from_path(path)?;
    writer.write_record(["id", "cents", "currency", "at", "payer", "payee", "status"])?;
    for number in ids {
        let payment = payment(rng, number, style);
        if style == Style::Bad || (style == Style::Dirty && number % 100 == 50) {
            let Payment { id, currency, at, payer, payee, status, .. } = &payment;
            writer.write_record([id, "n/a", currency, at, payer, payee, status])?;
        } else {
            writer.serialize(payment)?;
        }
    }
    Ok(writer.flush()?)
}

/// A day, a branch, a customer and yen in 49 bytes of Shift_JIS, in groups of about a hundred.
pub fn write_movements(path: &Path, rows: u64) -> Result<()> {
    let (mut rng, mut out, mut group) =
        (Rng::with_seed(rows), BufWriter::new(File::create(path)?), 0);
    for _ in 0..rows {
        group += u32::from(rng.u8(..100) == 0);
        let name = ["佐藤", "鈴木", "高橋", "田中"][rng.usize(..4)];
        let (day, branch, customer, yen) =
            (20_270_101 + group / 5000, group % 5000, rng.u32(..100_000), rng.u32(..1_000_000));
        let line = format!("{day}東京支店{branch:04}{name}商事{customer:<12}{yen:>9}\n");
        out.write_all(&encoding_rs::SHIFT_JIS.encode(&line).0)?;
    }
    Ok(out.flush()?)
}

/// An id, two dates and two decimals.
pub fn write_invoices(path: &Path, rows: u64) -> Result<()> {
    let (mut rng, mut out) = (Rng::with_seed(rows), BufWriter::new(File::create(path)?));
    writeln!(out, "id,booked,due,net,tax")?;
    for id in 0..rows {
        let [booked, due] =
            [(); 2].map(|()| format!("2027-{:02}-{:02}", rng.u8(1..13), rng.u8(1..29)));
        let [net, tax] =
            [100_000, 10_000].map(|most| format!("{}.{:02}", rng.u32(..most), rng.u8(..100)));
        writeln!(out, "I{id:010},{booked},{due},{net},{tax}")?;
    }
    Ok(out.flush()?)
}

/// A holder for each of so many accounts, in no order. Payments use the first 100,000.
pub fn write_holders(path: &Path, accounts: u32) -> Result<()> {
    let (mut rng, mut out) = (Rng::with_seed(accounts.into()), BufWriter::new(File::create(path)?));
    let mut numbers = Vec::from_iter(0..accounts);
    rng.shuffle(&mut numbers);
    writeln!(out, "account,customer,branch")?;
    for number in numbers {
        writeln!(
            out,
            "account-{number:06},customer-{},b{}",
            rng.u32(..accounts / 2),
            rng.u16(..300)
        )?;
    }
    Ok(out.flush()?)
}
