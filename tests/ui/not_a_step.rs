use batch_core::prelude::*;

fn helper() -> u32 {
    1
}

#[job]
fn nightly() -> Result<String> {
    let rate = helper();
    let _days = vec![std::process::id(); 3];
    Ok(format!("{rate} {:?}", std::env::var("HOME")))
}

fn main() {}
