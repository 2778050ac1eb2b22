use std::io::Write;

use batch_core::prelude::*;

#[chunk]
fn one_after_another(rows: Vec<u32>) -> Result<u32> {
    Csv::read::<u32>("in.csv").write(Csv::create("out.csv"))?;
    rows.fold(0, |sum, n| *sum += n)
}

#[chunk]
fn in_a_loop(names: Vec<String>) -> Result<()> {
    for name in names {
        Csv::read::<u32>(&name).write(Csv::create(name + ".out"))?;
    }
    Ok(())
}

#[chunk]
fn either_is_fine(rows: Vec<u32>, mut log: std::fs::File) -> Result<Counts> {
    log.write(b"starting")?;
    std::fs::File::options().write(true).open("log")?.write(b"starting")?;
    if rows.iter().fold(0, |sum, n| sum + n) == 0 {
        return Csv::read::<u32>("in.csv").write(Csv::create("out.csv"));
    }
    rows.write(Csv::create("out.csv"))
}

fn main() {}
