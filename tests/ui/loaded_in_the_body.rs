use std::path::{Path, PathBuf};

use batch_core::prelude::*;

struct Config(String);

impl Config {
    fn load(path: &Path) -> Result<Self> {
        Ok(Self(std::fs::read_to_string(path)?))
    }
}

#[step]
fn apply(config: &Config) -> Result<usize> {
    Ok(config.0.len())
}

#[job]
fn nightly(path: PathBuf) -> Result<usize> {
    let config = Config::load(&path).context("no settings")?;
    apply(&config)
}

fn main() {}
