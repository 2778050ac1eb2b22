use batch_core::prelude::*;

#[step]
fn charge() -> Result<()> {
    Ok(())
}

#[step]
fn audit() -> Result<()> {
    Ok(())
}

#[step]
fn release() -> Result<()> {
    Ok(())
}

#[job]
fn after_another_step() -> Result<()> {
    let result = charge();
    audit()?;
    if let Err(error) = result {
        release()?;
        return Err(error);
    }
    Ok(())
}

#[job]
fn after_a_step_that_may_run(strict: bool) -> Result<()> {
    let result = charge();
    let failed = result.is_err();
    if strict {
        audit()?;
    }
    if failed {
        release()?;
    }
    result
}

#[job]
fn after_a_stop() -> Result<()> {
    let result = partition!(for _day in 1..=3 { charge() });
    stop!("look");
    match result {
        Ok(_) => audit(),
        Err(error) => release().and(Err(error)),
    }
}

#[job]
fn after_an_early_return() -> Result<()> {
    let Err(error) = charge() else { return Ok(()) };
    release()?;
    bail!(error)
}

#[job]
fn after_a_loop() -> Result<()> {
    let (mut days, mut errors) = (Vec::new(), Vec::new());
    for day in 1..=3 {
        if let Err(error) = charge() {
            days.push(day);
            errors.push(error);
        }
    }
    for _day in days {
        release()?;
    }
    errors.pop().map_or(Ok(()), Err)
}

fn main() {}
