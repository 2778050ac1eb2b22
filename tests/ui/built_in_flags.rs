use batch_core::prelude::*;

#[job]
#[allow(unused_variables)]
fn nightly(
    again: bool,
    ok_if_completed: bool,
    chunk_size: u32,
    threads: u32,
    skip_limit: u32,
    until: String,
    store: String,
    json: bool,
    help: bool,
    launcher: String,
    launcher_option: String,
    launcher_pod: String,
    launcher_workers: u32,
    launcher_timeout: String,
    spill_folder: String,
) -> Result<()> {
    Ok(())
}

fn main() {}
