use std::time::Duration;

use batch_core::prelude::*;
use batch_core::work::{WorkContext, WorkManager, wait_all};

fn toil(work: &WorkContext, seconds: u64) -> Result<u64> {
    work.sleep(Duration::from_secs(seconds))?;
    println!("The work of {seconds} s is done.");
    Ok(seconds)
}

#[step]
fn delegate() -> Result<u64> {
    let manager = WorkManager::new();
    let short = manager.schedule(|work| toil(work, 5))?;
    let long = manager.schedule(|work| toil(work, 8))?;
    ensure!(wait_all(&[&short, &long], Some(Duration::from_secs(60))), "the work is overdue");
    Ok(short.result()? + long.result()?)
}

/// Schedules work of 5 s and 8 s on a work manager, which takes 8 s.
#[job]
pub fn workers() -> Result<u64> {
    delegate()
}

#[cfg(test)]
mod tests {
    use batch_core::testing::Harness;

    use super::*;

    #[test]
    fn the_work_overlaps() {
        assert_eq!(workers().unwrap(), 13);

        let mut harness = Harness::new::<workers>();
        harness.run(workers).unwrap();
        assert_eq!(harness.slept().as_secs_f64().round(), 8.0);
    }
}
