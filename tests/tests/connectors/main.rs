//! The formats in `connectors`. Their conformance tests are in `connect`.
#![cfg(test)]

mod excel;
mod kills;
mod readers;
mod typed;
mod xml;

use batch_core::prelude::*;
use batch_core::testing::Harness;

fn all<T>(reader: impl IntoIterator<Item = Result<T>>) -> Result<Vec<T>> {
    reader.into_iter().collect()
}

type Body<'a> = &'a (dyn Fn() -> Result<Counts> + Sync);

#[chunk(size = 2, skip(limit = 100))]
fn skipping(body: Body) -> Result<Counts> {
    body()
}

#[job]
fn recorded(#[param(from = &|| bail!("no body"))] body: Body<'_>) -> Result<Counts> {
    skipping(body)
}

/// How many items a step that may skip writes, each reject's place, and their export.
fn with_skips(body: Body) -> Result<(u64, Vec<String>, String)> {
    let (mut harness, mut export) = (Harness::new::<recorded>(), Vec::new());
    let trial = harness.run(|| recorded(body))?;
    let counts = trial.returned.with_context(|| trial.report.error.unwrap_or_default())?;
    let operator = harness.operator()?;
    let name = |place: String| place.rsplit('/').next().unwrap().to_owned();
    let places =
        operator.rejects(1, None)?.map(|reject| name(reject.unwrap().1.position)).collect();
    operator.export_rejects(1, None, None, &mut export)?;
    Ok((counts.written, places, String::from_utf8(export)?))
}
