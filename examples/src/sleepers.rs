use std::time::Duration;

use batch_core::prelude::*;

#[step]
fn sleep(seconds: u64) -> Result<u64> {
    StepContext::current().sleep(Duration::from_secs(seconds))?;
    Ok(seconds)
}

#[step]
fn wake(slept: u64) -> Result<u64> {
    println!("Slept {slept} s between us.");
    Ok(slept)
}

/// Sleeps 1, 2 and 3 s side by side, which takes 3 s.
#[job]
pub fn sleepers() -> Result<u64> {
    let (a, b, c) = split!('short: { sleep(1) }, 'medium: { sleep(2) }, 'long: { sleep(3) })?;
    wake(a + b + c)
}

#[cfg(test)]
mod tests {
    use batch_core::testing::Harness;

    use super::*;

    #[test]
    fn the_sleeps_overlap() {
        assert_eq!(sleepers().unwrap(), 6);

        let mut harness = Harness::new::<sleepers>();
        harness.run(sleepers).unwrap();
        assert_eq!(harness.slept().as_secs_f64().round(), 3.0);
    }
}
