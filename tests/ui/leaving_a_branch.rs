use batch_core::prelude::*;

#[step]
fn load() -> Result<u32> {
    Ok(1)
}

#[job]
fn nightly() -> Result<()> {
    for day in 0..3 {
        partition!(for key in 0..3 {
            if key > day {
                continue;
            }
            if key == 2 {
                break;
            }
            load()
        })?;
    }
    split!('a: { load() }, {
        if 'b: { load()? } == 0 {
            return Ok(());
        }
        Ok(1)
    })?;
    Ok(())
}

fn main() {}
