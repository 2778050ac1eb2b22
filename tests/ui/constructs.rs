use batch_core::prelude::*;

#[step]
fn load() -> Result<u32> {
    Ok(1)
}

#[step]
fn inside_a_step() -> Result<()> {
    stop!("no");
    Ok(())
}

#[job]
fn nightly() -> Result<()> {
    stop!();
    split!(load())?;
    partition!(0..3)?;
    partition!(limit = 0, for key in 0..3 { load() })?;
    partition!(for key in 0..3 { Ok(key) })?;
    Ok(())
}

fn main() {}
