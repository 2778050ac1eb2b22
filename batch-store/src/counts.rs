//! How much a step has done.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// Work done out of a total, in any unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// What is done.
    pub done: u64,
    /// What there is in all.
    pub total: u64,
}

/// What a step has done, over all executions of its run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Counts {
    /// Items read without error.
    pub read: u64,
    /// Items written.
    pub written: u64,
    /// Items that a `filter` dropped, or that a `flat_map` turned into nothing.
    pub filtered: u64,
    /// Bad records skipped: the sum of the next three.
    pub skipped: u64,
    /// Records that could not be read.
    pub read_skips: u64,
    /// Items that could not be processed.
    pub process_skips: u64,
    /// Items that could not be written.
    pub write_skips: u64,
    /// Chunks finished.
    pub commits: u64,
    /// Chunks, or writes of a chunk, that failed.
    pub rollbacks: u64,
    /// Attempts repeated after an error.
    pub retries: u64,
    /// The step's own named counters.
    pub counters: BTreeMap<String, u64>,
}

impl Counts {
    /// The named counter's value; zero if it was never counted.
    pub fn counter(&self, name: &str) -> u64 {
        self.counters.get(name).copied().unwrap_or(0)
    }
}

impl AddAssign<&Self> for Counts {
    fn add_assign(&mut self, other: &Self) {
        self.read += other.read;
        self.written += other.written;
        self.filtered += other.filtered;
        self.skipped += other.skipped;
        self.read_skips += other.read_skips;
        self.process_skips += other.process_skips;
        self.write_skips += other.write_skips;
        self.commits += other.commits;
        self.rollbacks += other.rollbacks;
        self.retries += other.retries;
        for (name, count) in &other.counters {
            let total = self.counters.entry(name.clone()).or_default();
            *total = total.saturating_add(*count);
        }
    }
}

impl<C: std::borrow::Borrow<Self>> std::iter::Sum<C> for Counts {
    fn sum<I: Iterator<Item = C>>(all: I) -> Self {
        let mut total = Self::default();
        all.for_each(|counts| total += counts.borrow());
        total
    }
}
