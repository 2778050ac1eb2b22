//! Connectors written outside batch-core, and ours under the same conformance test.
#![cfg(test)]

mod bucket;
mod cells;
mod containers;
mod locations;
mod ours;
mod pairs;
mod queue;
mod transactions;
mod wrong;

use std::sync::Arc;

use batch_core::prelude::*;
use batch_core::testing::Harness;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
struct Row {
    id: u32,
    name: String,
}

fn rows(count: u32) -> Vec<Row> {
    (1..=count).map(|id| Row { id, name: format!("payee {id}") }).collect()
}

/// A pipeline, to run in a recorded step.
#[derive(Clone)]
struct Work(Arc<dyn Fn() -> Result<Counts> + Send + Sync>);

impl Work {
    fn new(pipeline: impl Fn() -> Result<Counts> + Send + Sync + 'static) -> Self {
        Self(Arc::new(pipeline))
    }
}

#[chunk(size = 2, skip(limit = 2))]
fn transfer(work: &Work) -> Result<Counts> {
    work.0()
}

#[job]
fn nightly(#[param(from = &Work::new(|| bail!("no work")))] work: &Work) -> Result<Counts> {
    transfer(work)
}

fn harness() -> Harness {
    Harness::new::<nightly>()
}
