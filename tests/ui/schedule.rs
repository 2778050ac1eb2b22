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

#[job(schedule = "0 0 2 ? * 1 *")]
fn quartz() -> Result<()> {
    Ok(())
}

#[job(schedule = "0 0 2 ? * MON,6#3")]
fn quartz_without_year() -> Result<()> {
    Ok(())
}

#[job(schedule = "0 0 2 ? * FRI#3 *")]
fn named() -> Result<()> {
    Ok(())
}

#[job(schedule = "0 0 2 * * 1")]
fn numbered() -> Result<()> {
    Ok(())
}

fn main() {}
