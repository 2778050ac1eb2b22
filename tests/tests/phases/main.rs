//! Pipelines that sort, join and aggregate, and the destinations that go with them.
#![cfg(test)]

mod exact;
mod keyed;
mod rejects;
mod restarts;
mod stages;

use std::time::Duration;

use batch_core::Status;
use batch_core::operator::RunOptions;
use batch_core::prelude::*;
use batch_core::testing::{Harness, Point, Trial};
use batch_tests::Folder;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
struct Sale {
    id: u32,
    shop: String,
    cents: i64,
}

/// With keys from so many `shops`, in no order.
fn sales(count: u32, shops: u32) -> Vec<Sale> {
    let mut rng = fastrand::Rng::with_seed(count.into());
    let sale =
        |id| Sale { id, shop: format!("店{}", rng.u32(..shops)), cents: rng.i64(-99..1000) };
    (0..count).map(sale).collect()
}

fn csv(sales: &[Sale]) -> String {
    let rows = sales.iter().map(|Sale { id, shop, cents }| format!("{id},{shop},{cents}\n"));
    format!("id,shop,cents\n{}", String::from_iter(rows))
}

type Body<'a> = &'a (dyn Fn() -> Result<Counts> + Sync);

#[chunk(size = 10, skip(limit = 100))]
fn work(body: Body) -> Result<Counts> {
    body()
}

#[job]
fn nightly(#[param(from = &|| bail!("no body"))] body: Body<'_>) -> Result<Counts> {
    work(body)
}

/// A run with its own folder for spills.
struct Site {
    harness: Harness,
    spills: Folder,
}

impl Site {
    /// With a checkpoint after every chunk.
    fn new() -> Self {
        let spills = Folder::default();
        Self { harness: Harness::new::<nightly>().spill_folder(spills.path("")), spills }
    }

    /// One that spills only for lack of memory, or after a failure.
    fn with_memory(bytes: u64) -> Self {
        let Self { harness, spills } = Self::new();
        let mut harness = harness.checkpoint_interval(Duration::from_secs(100));
        harness.options(RunOptions::new().memory(bytes).threads(3));
        Self { harness, spills }
    }

    fn run(&mut self, body: Body) -> Trial<Counts> {
        self.harness.run(|| nightly(body)).unwrap()
    }

    #[track_caller]
    fn complete(&mut self, body: Body) -> Counts {
        let Trial { returned, report, .. } = self.run(body);
        let counts = returned.unwrap_or_else(|| panic!("{:?}", report.error));
        assert_eq!(self.spills.names(), [""; 0]);
        counts
    }

    /// Crashes at `point` if the run comes to that, and then goes on to its end. Returns the phase
    /// that it crashed in.
    fn survive(&mut self, point: Point, body: Body) -> Option<String> {
        let crashed = self.harness.crash_at(point).run(|| nightly(body)).ok();
        if crashed.as_ref().is_none_or(|run| run.status != Status::Completed) {
            self.complete(body);
        }
        crashed?.steps.first()?.phase.clone()
    }

    #[track_caller]
    fn fail(&mut self, body: Body, parts: &[&str]) {
        batch_tests::assert_mentions(self.run(body).report.error.unwrap(), parts);
    }
}
