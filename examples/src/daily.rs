use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use batch_core::prelude::*;
use jiff::civil::{Date, Weekday};
use serde::{Deserialize, Serialize};

/// Where exchange rates come from. Tests pass their own.
pub trait Rates: Sync {
    fn eur_cents_per_dollar(&self, day: Date) -> Result<u64>;
}

/// Stands in for a web service, and like one is busy at first.
#[derive(Default)]
struct SampleRates(AtomicBool);

impl Rates for SampleRates {
    fn eur_cents_per_dollar(&self, _: Date) -> Result<u64> {
        if !self.0.swap(true, Ordering::Relaxed) {
            bail!(Transient::new(anyhow!("the sample rate service is busy")));
        }
        Ok(92)
    }
}

#[derive(Deserialize)]
struct Trade {
    day: Date,
    supplier: String,
    usd_cents: u32,
}

#[derive(Deserialize, Serialize)]
struct Owed {
    supplier: String,
    eur_cents: u64,
}

#[step(retry(limit = 3, backoff = "200ms", on = Transient), timeout = "30s")]
fn fetch_rate(rates: &dyn Rates, day: Date) -> Result<u64> {
    rates.eur_cents_per_dollar(day)
}

#[chunk(skip(limit = 10))]
fn convert_trades(trades: &Path, day: Date, rate: u64, output: &Path) -> Result<Counts> {
    fs::create_dir_all(output.parent().context("the output has no folder")?)?;
    Csv::read(trades)
        .filter(|trade: &Trade| trade.day == day)
        .map(|trade| Owed {
            supplier: trade.supplier,
            eur_cents: (u64::from(trade.usd_cents) * rate + 50) / 100,
        })
        .write(Csv::create(output))
}

#[chunk]
fn add_up(converted: &Path) -> Result<BTreeMap<String, u64>> {
    Csv::read(converted).fold(BTreeMap::new(), |totals, owed: Owed| {
        *totals.entry(owed.supplier).or_default() += owed.eur_cents;
    })
}

#[step]
fn notify(recipient: &str, message: &str) -> Result<()> {
    // A real mailer would pass on `StepContext::current().idempotency_key()`.
    println!("To {recipient}: {message}");
    Ok(())
}

#[step]
fn archive(trades: &Path, copy: &Path) -> Result<u64> {
    fs::copy(trades, copy).with_context(|| format!("cannot write {}", copy.display()))
}

/// A job inside a job is a flow.
#[job]
fn notify_suppliers(converted: &Path) -> Result<usize> {
    let totals = add_up(converted)?;
    let notified = partition!(
        limit = 4,
        for supplier in totals.keys() {
            let cents = totals[supplier];
            notify(supplier, &format!("we owe you €{}.{:02}", cents / 100, cents % 100))
        }
    )?;
    Ok(notified.len())
}

/// Converts a day's trades to euros, tells the suppliers, and archives the trades.
#[job(repeatable)]
pub fn daily(
    /// The day to settle.
    #[param(default = Date::constant(2027, 1, 8))]
    day: Date,
    /// CSV with the columns day, supplier and usd_cents.
    #[param(default = "examples/data/trades.csv")]
    trades: PathBuf,
    /// The folder for the results.
    #[param(default = "target/daily")]
    output: PathBuf,
    #[param(from = &SampleRates::default())] rates: &dyn Rates,
) -> Result<Exit> {
    let rate = fetch_rate(rates, day)?;
    let converted = output.join(format!("{day}.csv"));
    let counts = convert_trades(&trades, day, rate, &converted)?;
    if counts.skipped > 0 {
        stop!("{} trades were rejected; check them before the suppliers hear", counts.skipped);
    }
    if counts.written == 0 {
        return Ok(Exit::new("NO_TRADES", 0));
    }
    split!(
        notify_suppliers(&converted),
        archive(&trades, &output.join(format!("{day}-trades.csv")))
    )?;
    if day.weekday() == Weekday::Friday {
        'weekly: {
            notify("the treasury", "the week is settled")?;
        }
    }
    Ok(Exit::completed())
}

#[cfg(test)]
mod tests {
    use batch_core::testing::{Harness, Point};

    use super::*;

    struct Parity;

    impl Rates for Parity {
        fn eur_cents_per_dollar(&self, _: Date) -> Result<u64> {
            Ok(100)
        }
    }

    const FRIDAY: Date = Date::constant(2027, 1, 8);

    #[test]
    fn a_day_without_trades_ends_early() {
        let folder = tempfile::tempdir().unwrap();
        let exit = daily(
            Date::constant(2027, 1, 9),
            "data/trades.csv".into(),
            folder.path().into(),
            &Parity,
        );
        assert_eq!(exit.unwrap().name, "NO_TRADES");
    }

    #[test]
    fn a_bad_trade_stops_the_job() {
        let folder = tempfile::tempdir().unwrap();
        let trades = folder.path().join("trades.csv");
        fs::write(&trades, "day,supplier,usd_cents\n2027-01-08,Acme,lots\n").unwrap();
        assert!(daily(FRIDAY, trades, folder.path().into(), &Parity).unwrap_err().is::<Stopped>());
    }

    #[test]
    fn a_restart_tells_only_the_supplier_that_was_missed() {
        let folder = tempfile::tempdir().unwrap();
        let job = || daily(FRIDAY, "data/trades.csv".into(), folder.path().into(), &Parity);
        let mut harness = Harness::new::<daily>();
        harness.fail_at(Point::Before("notify[Globex]")).run(job).unwrap();
        assert_eq!(
            harness.run(job).unwrap().ran(),
            ["notify_suppliers/notify[Globex]", "weekly/notify"]
        );
    }
}
