use batch_core::prelude::*;

#[step]
async fn fetch() -> Result<()> {
    Ok(())
}

#[step]
fn silent() {}

#[job]
struct Nightly;

#[job]
fn generic<T>() -> Result<()> {
    Ok(())
}

struct Ledger;

impl Ledger {
    #[step]
    fn close(&self) -> Result<()> {
        Ok(())
    }
}

fn main() {}
