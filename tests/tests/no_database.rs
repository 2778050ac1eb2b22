//! A process of its own, since a database or a secret anywhere in it would count.
#![cfg(test)]

use batch_core::prelude::*;
use batch_core::testing::Harness;

#[test]
fn a_chunk_step_copies_no_argument_in_a_program_without_a_database() {
    struct Costly(String);
    impl Clone for Costly {
        fn clone(&self) -> Self {
            panic!("{} was copied", self.0)
        }
    }
    #[chunk]
    fn take(costly: Costly) -> Result<usize> {
        Ok(costly.0.len())
    }
    #[job]
    fn job() -> Result<usize> {
        take(Costly("it".into()))
    }
    assert_eq!(Harness::new::<job>().run(job).unwrap().returned, Some(2));
}
