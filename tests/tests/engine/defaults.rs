//! Which run a command means after a build has changed a parameter's default.

use std::sync::Arc;

use batch_core::operator::RunOptions;
use batch_core::store::MemoryStore;
use batch_core::{Operator, Params, jobs};

macro_rules! build {
    ($name:ident, $default:tt) => {
        mod $name {
            use batch_core::prelude::*;

            #[step]
            fn charge(days: u32, is_down: bool) -> Result<u32> {
                ensure!(!is_down || $default > 30, "down");
                Ok(days)
            }

            #[job]
            pub fn bill(month: u32, #[param(default = $default)] days: u32) -> Result<u32> {
                charge(days, month == 3)
            }
        }
    };
}
build!(old, 30);
build!(new, 45);

#[test]
fn a_command_means_the_run_that_had_its_values() {
    let store = Arc::new(MemoryStore::default());
    let old = Operator::with_store(store.clone(), jobs![old::bill]).unwrap();
    let new = Operator::with_store(store, jobs![new::bill]).unwrap();
    let run = |build: &Operator, month: u32, days: Option<u32>| {
        let params = Params::new().with("month", month).with("days", days);
        let run = build.start("bill", &params, &RunOptions::new()).and_then(|run| run.wait());
        run.map(|run| (run.id, run.value)).map_err(|error| error.exit_code())
    };
    for (month, days) in [(1, None), (2, Some(45)), (3, None)] {
        run(&old, month, days).unwrap();
    }
    for (month, days) in [(1, None), (1, Some(30)), (2, Some(45)), (2, None)] {
        assert_eq!(run(&new, month, days), Err(5), "{month} {days:?}");
    }
    assert_eq!(run(&new, 3, None), Ok((3, Some(30.into()))));
    assert_eq!(run(&new, 1, Some(45)), Ok((4, Some(45.into()))));
    assert_eq!(run(&new, 1, Some(45)), Err(5));
    assert_eq!(run(&new, 2, Some(30)), Ok((5, Some(30.into()))));
}
