use std::path::{Path, PathBuf};

use batch_core::prelude::*;

struct Config(String);

impl Config {
    fn load(path: &Path) -> Result<Self> {
        Ok(Self(std::fs::read_to_string(path)?))
    }

    fn current() -> Self {
        Self(std::env::var("RATES").unwrap_or_default())
    }
}

struct Shelf;

impl Shelf {
    fn latest(&self) -> Result<Config> {
        Config::load("rates".as_ref())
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

#[job]
fn by_any_name() -> Result<usize> {
    let both = (1, Config::current());
    apply(&both.1)
}

#[job]
fn from_a_service(#[param(from = Shelf)] shelf: Shelf) -> Result<usize> {
    apply(&shelf.latest()?)
}

fn main() {}
