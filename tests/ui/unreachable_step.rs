use batch_core::prelude::*;

#[step]
fn load() -> Result<u32> {
    Ok(1)
}

#[job]
#[allow(unreachable_code)]
fn nightly(late: bool) -> Result<u32> {
    if late {
        bail!("too late");
    } else {
        return Ok(0);
    }
    load()
}

fn main() {}
