use batch_core::prelude::*;

#[step]
fn load() -> Result<u32> {
    Ok(1)
}

use load as fetch;

#[job]
fn twice() -> Result<u32> {
    load()?;
    stop!("check");
    stop!("check");
    load()
}

#[job]
fn aliased() -> Result<u32> {
    load()?;
    fetch()
}

#[job(name = "twice")]
fn namesake() -> Result<()> {
    Ok(())
}

const _JOBS: &[batch_core::JobDefinition] = batch_core::jobs![aliased, twice, namesake];

fn main() {}
