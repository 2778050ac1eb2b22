use batch_core::prelude::*;

#[step]
fn load() -> Result<u32> {
    Ok(1)
}

#[job]
fn nightly(input: std::path::PathBuf) -> Result<()> {
    let _started = std::time::Instant::now();
    if input.exists() {
        std::fs::File::create("done")?;
    }
    if let Err(error) = load() {
        ensure!(error.downcast_ref::<std::io::Error>().is_some());
    }
    Ok(())
}

fn main() {}
