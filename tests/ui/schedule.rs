use batch_core::prelude::*;

#[job(schedule = "0 25 * * *")]
fn late() -> Result<()> {
    Ok(())
}

#[job(schedule = "0 2 30 2 *")]
fn never() -> Result<()> {
    Ok(())
}

#[job(schedule = "0 2 * * *", timezone = "Asia/Tokio", missed = "some")]
fn misspelt() -> Result<()> {
    Ok(())
}

#[job]
fn unscheduled(#[param(scheduled)] at: String) -> Result<String> {
    Ok(at)
}

fn main() {}
