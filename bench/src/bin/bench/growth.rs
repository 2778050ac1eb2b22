//! What many rejects and a large store cost.

use std::fs;

use anyhow::Result;
use batch_core::prelude::{job, step};
use batch_core::{Operator, Params, jobs};

use crate::CONVERT;
use crate::data::{Style, write_payments};
use crate::rig::{Rig, entrant};

pub fn growth(rig: &Rig) -> Result<()> {
    rejects(rig)?;
    large_store(rig)
}

fn rejects(rig: &Rig) -> Result<()> {
    write_payments(&rig.path("in.csv"), 1_000_000, Style::Plain)?;
    write_payments(&rig.path("bad.csv"), 1_000_000, Style::Bad)?;
    let all_bad =
        || entrant("all bad", "demo run convert --input bad.csv --output out --skip-limit 1000000");
    rig.race("`convert`, 1 million rows", 3, false, &[entrant("clean", CONVERT), all_bad()])?;
    rig.run(&all_bad())?;
    let size = |name| fs::metadata(rig.path(name)).map(|file| file.len() as f64);
    println!("\nThe store takes {:.2} times the rejects' text.", size("store")? / size("bad.csv")?);
    rig.remove(&["store", "out", "bad.csv"]);
    Ok(())
}

#[step]
fn text(bytes: usize) -> Result<String> {
    Ok("x".repeat(bytes))
}

#[job(repeatable)]
fn ballast(bytes: usize) -> Result<()> {
    text(bytes)?;
    Ok(())
}

fn large_store(rig: &Rig) -> Result<()> {
    for (name, large_runs) in [("small", 0), ("large", 2000)] {
        let operator = Operator::open(rig.path(name), jobs![ballast])?;
        // The newest, which `status` shows, are alike in both.
        for bytes in std::iter::repeat_n(1_000_000, large_runs).chain([1; 100]) {
            let params = Params::new().with("bytes", bytes);
            operator.start("ballast", &params, &Default::default())?.wait()?;
        }
    }
    for command in ["status", "run hello"] {
        let entrants = [("100 runs", "small"), ("2 GB more", "large")]
            .map(|(label, store)| entrant(label, &format!("demo {command} --store {store}")));
        rig.race(&format!("`{command}`"), 21, false, &entrants)?;
    }
    rig.remove(&["small", "large"]);
    Ok(())
}
