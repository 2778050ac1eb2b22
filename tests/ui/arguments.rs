use batch_core::prelude::*;

struct Ticket;

#[step]
fn add(totals: &mut Vec<u64>) -> Result<()> {
    totals.push(1);
    Ok(())
}

#[step(retry(limit = 3))]
fn redeem(_ticket: Ticket) -> Result<()> {
    Ok(())
}

#[step(retry(limit = 3, on = Ticket))]
fn narrowed() -> Result<()> {
    Ok(())
}

#[job]
fn service(_clock: &dyn Fn() -> u64) -> Result<()> {
    Ok(())
}

fn main() {}
