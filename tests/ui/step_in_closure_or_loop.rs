use batch_core::prelude::*;

#[step]
fn load() -> Result<u32> {
    Ok(1)
}

#[job]
fn nightly() -> Result<()> {
    let _all: Vec<_> = (0..3).map(|_| load()).collect();
    while load()? > 0 {}
    loop {
        stop!("again");
    }
}

fn main() {}
