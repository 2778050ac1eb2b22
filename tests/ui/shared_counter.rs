use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use batch_core::prelude::*;

#[chunk]
fn count() -> Result<u64> {
    let rows = AtomicU64::new(0);
    vec![1, 2].fold(0, |last, _| *last = rows.fetch_add(1, Relaxed))?;
    Ok(rows.into_inner())
}

#[chunk]
fn distinct() -> Result<Counts> {
    let seen = Arc::new(Mutex::new(HashSet::new()));
    vec![1, 1].filter(|n| seen.lock().unwrap().insert(*n)).write(Csv::create("out.csv"))
}

#[chunk]
fn a_cache_and_a_static_are_fine() -> Result<Counts> {
    static MISSES: AtomicU64 = AtomicU64::new(0);
    let cache = Mutex::new(HashMap::new());
    let square = |n: u64| {
        *cache.lock().unwrap().entry(n).or_insert_with(|| {
            MISSES.fetch_add(1, Relaxed);
            n * n
        })
    };
    vec![1, 1].map(square).write(Csv::create("out.csv"))
}

fn main() {}
