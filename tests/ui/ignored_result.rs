use batch_core::prelude::*;

#[step]
fn load() -> Result<u32> {
    Ok(1)
}

#[job]
fn nightly() -> Result<()> {
    load();
    'again: {
        let _ = load();
    }
    split!('a: { load() }, 'b: { load() });
    Ok(())
}

fn main() {}
