//! Jobs with schedules, some of which tick every second.

use std::time::Duration;

use batch_core::prelude::*;
use jiff::Timestamp;

#[step]
fn linger(millis: u64) -> Result<()> {
    Ok(StepContext::current().sleep(Duration::from_millis(millis))?)
}

#[job(schedule = "* * * * * *", timezone = "Asia/Tokyo", missed = "all")]
fn every(#[param(scheduled)] at: Timestamp) -> Result<Timestamp> {
    linger(20)?;
    Ok(at)
}

#[job(schedule = "* * * * * *")]
fn slow(#[param(default = 2300)] millis: u64) -> Result<()> {
    linger(millis)
}

#[job(schedule = "@yearly")]
fn guarded(_key: Secret) -> Result<()> {
    linger(0)
}

#[job(schedule = "30 * * * *")]
fn by_the_clock(#[param(scheduled)] _at: jiff::civil::DateTime) -> Result<()> {
    linger(0)
}

batch_core::main!(version = "1", every, slow, guarded, by_the_clock);
