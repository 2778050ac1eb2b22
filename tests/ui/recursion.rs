use batch_core::prelude::*;

#[job]
fn direct() -> Result<()> {
    direct()
}

fn main() {}
