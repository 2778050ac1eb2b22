//! Jobs that each put weight on one part of the engine.

use std::collections::HashMap;
use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use batch_core::prelude::*;
use bench::Payment;

#[step]
fn trivial(key: u64) -> Result<u64> {
    Ok(key)
}

#[job]
fn partitions(count: u64) -> Result<u64> {
    Ok(partition!(for key in 0..count {
        trivial(key)
    })?
    .iter()
    .sum())
}

#[job(repeatable)]
fn tiny() -> Result<u64> {
    let first = trivial(1)?;
    'second: { trivial(first) }
}

#[chunk]
fn call_service(items: u64) -> Result<u64> {
    let slow_service = |item: &u64, _: &str| {
        thread::sleep(Duration::from_millis(10));
        Ok(*item)
    };
    (0..items)
        .collect::<Vec<_>>()
        .call(slow_service)
        .concurrency(64)
        .fold(0, |sum, item| *sum += item)
}

#[job]
fn calls(items: u64) -> Result<u64> {
    call_service(items)
}

#[chunk]
fn hash_rows(input: &Path, output: &Path) -> Result<Counts> {
    let grind = |payment: Payment| {
        (0..2000).fold(payment.cents as u64, |hash, n| {
            black_box(hash.rotate_left(5) ^ n).wrapping_mul(31)
        })
    };
    Csv::read(input).map(grind).write(Csv::create(output))
}

#[job]
fn heavy(input: PathBuf, output: PathBuf) -> Result<Counts> {
    hash_rows(&input, &output)
}

#[chunk]
fn total_by_payer(input: &Path) -> Result<HashMap<String, i64>> {
    Csv::read(input).fold(HashMap::new(), |totals, payment: Payment| {
        *totals.entry(payment.payer).or_default() += payment.cents
    })
}

#[job]
fn totals(input: PathBuf) -> Result<usize> {
    Ok(total_by_payer(&input)?.len())
}

batch_core::main!(partitions, tiny, calls, heavy, totals);
