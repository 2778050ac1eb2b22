use batch_core::prelude::*;

#[step]
fn load() -> Result<u32> {
    Ok(1)
}

#[step]
fn check() -> Result<u32> {
    Ok(1)
}

#[job]
fn converted() -> Result<()> {
    load().ok();
    let _ = check().context("optional").unwrap_or_default();
    Ok(())
}

#[job]
fn named() -> Result<()> {
    let _r = load();
    let checked = check().is_ok();
    drop(Some(checked));
    Ok(())
}

#[job]
fn in_arms(urgent: bool) -> Result<u32> {
    let _ = if urgent { load() } else { Ok(0) };
    let (_first, second) = ('a: { check() }, 'b: { check() });
    second
}

#[job]
#[allow(unused)]
fn replaced() -> Result<u32> {
    let mut result = load();
    result = check();
    result?;
    let result = 'again: { load() };
    let result = Ok(0);
    result
}

#[job]
fn in_loops() -> Result<u32> {
    let (mut last, mut all) = (Ok(0), Vec::new());
    for _day in 1..=3 {
        last = load();
        all.push(check());
    }
    last
}

#[job]
fn in_branches() -> Result<()> {
    partition!(for _day in 1..=3 { Ok(load()) })?;
    let _all = partition!(for _day in 1..=3 { check() });
    Ok(())
}

fn main() {}
