//! The file formats, through plain calls.
#![cfg(test)]

mod compression;
mod copybooks;
mod csv_files;
mod encodings;
mod field_types;
mod fixed_width;
mod grouped;
mod hidden;
mod json;
mod mainframe;
mod many_files;
mod own_files;
mod partners;
mod properties;
mod public_data;
mod short_cuts;

use std::fs;
use std::path::PathBuf;

use batch_core::prelude::*;
use batch_core::testing::Harness;
use batch_tests::Folder;

/// The items of a file with this content.
fn read<P: Pipeline<Item: Send>>(
    content: impl AsRef<[u8]>,
    reader: impl FnOnce(PathBuf) -> P,
) -> Result<Vec<P::Item>> {
    let (folder, mut items) = (Folder::default(), Vec::new());
    reader(folder.write("in", content)).write(&mut items).map(|_| items)
}

/// The bytes of a file with these items.
fn written<T: serde::Serialize + Send, D: batch_core::Destination<T>>(
    items: Vec<T>,
    writer: impl FnOnce(PathBuf) -> D,
) -> Result<Vec<u8>> {
    let folder = Folder::default();
    items.write(writer(folder.path("out")))?;
    Ok(fs::read(folder.path("out"))?)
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

/// What a step that may skip reads from this content, and its exported rejects.
fn read_skipping<P: Pipeline<Item: Send>>(
    content: impl AsRef<[u8]>,
    reader: impl Fn(PathBuf) -> P + Sync,
) -> Result<(u64, Vec<u8>)> {
    let (folder, mut harness, mut rejects) =
        (Folder::default(), Harness::new::<recorded>(), Vec::new());
    let path = folder.write("in", content);
    let trial = harness.run(|| recorded(&|| reader(path.clone()).write(&mut Vec::new())))?;
    let counts = trial.returned.with_context(|| trial.report.error.unwrap_or_default())?;
    harness.operator()?.export_rejects(1, None, None, &mut rejects)?;
    Ok((counts.written, rejects))
}
