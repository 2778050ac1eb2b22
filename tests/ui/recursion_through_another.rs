use batch_core::prelude::*;

#[job]
fn ping() -> Result<()> {
    pong()
}

#[job]
fn pong() -> Result<()> {
    ping()
}

fn main() {}
