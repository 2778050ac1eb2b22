//! Jobs whose data is as large as they are told, for the tests of memory.

use std::path::{Path, PathBuf};

use batch_core::prelude::*;

#[step]
fn text(megabytes: usize) -> Result<String> {
    Ok("x".repeat(megabytes * 1_000_000))
}

#[job]
fn value(megabytes: usize) -> Result<usize> {
    let text = text(megabytes)?;
    Ok(text.len())
}

#[step]
fn zeros(count: usize) -> Result<Vec<u8>> {
    Ok(vec![0; count])
}

#[job]
fn numbers(count: usize) -> Result<usize> {
    let zeros = zeros(count)?;
    Ok(zeros.len())
}

#[chunk(size = 1)]
fn hoard(megabytes: usize) -> Result<usize> {
    let add = |all: &mut Vec<String>, ()| all.push("x".repeat(1_000_000));
    Ok(vec![(); megabytes].fold(Vec::new(), add)?.len())
}

#[job]
fn state(megabytes: usize) -> Result<usize> {
    hoard(megabytes)
}

/// It has no checkpoint before its end.
#[chunk(skip(limit = 1_000_000))]
fn gather(input: &Path) -> Result<usize> {
    let mut rows = Vec::<(u64, u64)>::new();
    Csv::read(input).write(&mut rows)?;
    Ok(rows.len())
}

#[job]
fn gathering(input: PathBuf) -> Result<usize> {
    gather(&input)
}

batch_core::main!(value, numbers, state, gathering);
