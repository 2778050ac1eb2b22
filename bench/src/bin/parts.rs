//! The same rows through each part of a pipeline that the other jobs leave out.

use std::fs::File;
use std::path::{Path, PathBuf};

use batch_core::io::Row;
use batch_core::prelude::*;
use batch_core::{route, tee};
use bench::{Converted, Payment, convert};
use jiff::civil::Date;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

#[derive(Deserialize, Serialize)]
struct Invoice {
    id: Text,
    booked: Date,
    due: Date,
    net: Decimal,
    tax: Decimal,
    #[serde(skip_deserializing)]
    gross: Decimal,
}

#[derive(Deserialize, Serialize)]
struct Debit {
    id: Text,
    cents: i64,
    payer: Text,
}

#[derive(Deserialize, Serialize)]
struct Holder {
    account: Text,
    customer: Text,
    branch: Text,
}

struct OwnReader(csv::Reader<File>, csv::StringRecord);

impl Reader for OwnReader {
    type Item = Payment;
    type Position = u64;

    fn read(&mut self) -> Result<Option<Payment>> {
        let has_more = self.0.read_record(&mut self.1)?;
        Ok(has_more.then(|| self.1.deserialize(None)).transpose()?)
    }

    fn position(&self) -> u64 {
        self.0.position().byte()
    }

    fn seek(&mut self, byte: u64) -> Result<()> {
        Ok(self.0.seek(csv::Position::new().set_byte(byte).clone())?)
    }
}

struct OwnWriter;

impl Writer for OwnWriter {
    type Item = Converted;

    fn write(&mut self, chunk: &Chunk<Converted>) -> Result<()> {
        std::hint::black_box(chunk);
        Ok(())
    }
}

fn converted(input: &Path) -> impl Pipeline<Item = Converted> {
    Csv::read(input).map(convert)
}

macro_rules! parts {
    ($($job:ident, $name:literal: |$input:ident| $pipeline:expr;)*) => {
        $(mod $job {
            use super::*;

            #[chunk]
            fn copy($input: &Path) -> Result<Counts> {
                $pipeline
            }

            #[job(name = $name)]
            pub fn $job(input: PathBuf) -> Result<Counts> {
                copy(&input)
            }
        })*
        batch_core::main!($($job::$job),*);
    };
}

parts! {
    mapped, "map": |input| converted(input).write(Csv::create("out"));
    both, "tee": |input| converted(input).write(tee(Csv::create("out"), Csv::create("out2")));
    either, "route": |input| {
        let is_usd = |row: &Converted| row.currency == "USD";
        converted(input).write(route(is_usd, Csv::create("out"), Csv::create("out2")))
    };
    joined, "merge-join": |input| {
        let (left, right) = (Csv::read::<Payment>(input), Csv::read::<Payment>(input));
        let pairs = left.merge_join(right, |row| row.id.clone(), |row| row.id.clone());
        let matched = |pair| if let Joined::Both(row, _) = pair { Some(convert(row)) } else { None };
        pairs.flat_map(matched).write(Csv::create("out"))
    };
    held, "join": |input| {
        let (debits, holders) = (Csv::read::<Debit>(input), Csv::read::<Holder>("holders.csv"));
        let pairs = debits.join_by(holders, |row| row.payer.clone(), |row| row.account.clone());
        let matched = |pair| match pair {
            Joined::Both(Debit { id, cents, payer }, Holder { customer, branch, .. }) => {
                Some((id, cents, payer, customer, branch))
            }
            _ => None,
        };
        let columns = ["id", "cents", "payer", "customer", "branch"];
        pairs.flat_map(matched).write(Csv::create("out").columns(columns))
    };
    keyed, "file-per": |input| {
        std::fs::create_dir("out")?;
        let by_payer = |row: &Converted| Text::from(&row.payer[row.payer.len() - 4..]);
        converted(input).write(Csv::create("out/{}.csv").file_per(by_payer))
    };
    scanned, "scan": |input| {
        let running = |sum: &mut i64, row: Converted| {
            *sum += row.eur_cents;
            Ok([Converted { eur_cents: *sum, ..row }])
        };
        converted(input).scan(0, running).write(Csv::create("out"))
    };
    dated, "invoices": |input| {
        let add_up = |row: Invoice| Invoice { gross: row.net + row.tax, ..row };
        Csv::read(input).map(add_up).write(Csv::create("out"))
    };
    untyped, "row": |input| Csv::read::<Row>(input).write(Csv::create("out"));
    read, "reader": |input| {
        let reader = OwnReader(csv::Reader::from_path(input)?, csv::StringRecord::new());
        reader.map(convert).write(Csv::create("out"))
    };
    written, "writer": |input| converted(input).write(OwnWriter);
}
