//! A failed run meets a new build of its job.

use batch_core::operator::Redo;
use batch_core::prelude::*;
use batch_core::testing::Harness;
use batch_tests::assert_mentions;

use crate::scenario::*;

macro_rules! build {
    (fn $name:ident($world:ident) $body:block) => {
        #[job(name = "nightly")]
        fn $name(#[param(from = &World::default())] $world: &World) -> Result<String> $body
    };
}

build!(fn old(w) {
    a(w)?;
    for _key in [1, 2] {
        b(w)?;
    }
    c(w)
});

fn failed_run() -> (Harness, World) {
    let (mut harness, world) = (Harness::new::<old>(), World::new("b[2]: !"));
    harness.run(|| old(&world)).unwrap();
    (harness, world)
}

#[test]
fn s29_added_steps_and_renamed_functions_resume() {
    steps!(
        #[step(name = "a")]
        renamed
    );
    build!(fn new(w) {
        d(w)?;
        renamed(w)?;
        for _key in [7, 8, 9] {
            e(w)?;
            b(w)?;
        }
        c(w)
    });
    let (harness, world) = failed_run();
    assert_eq!(
        harness.rebuilt::<new>().run(|| new(&world)).unwrap().ran(),
        ["d", "e[1]", "e[2]", "b[2]", "c"]
    );
}

#[test]
fn a_step_that_left_the_graph_is_refused_until_it_is_forgotten() {
    build!(fn new(w) {
        a(w)?;
        b(w)
    });
    let (harness, world) = failed_run();
    let mut harness = harness.rebuilt::<new>();
    assert_mentions(
        harness.run(|| new(&world)).unwrap_err(),
        &["b[1] is no longer in the job", "`redo 1 'b[1]' --only`"],
    );
    assert_eq!(harness.operator().unwrap().run(1).unwrap().executions.len(), 1);

    harness.operator().unwrap().redo(1, "b", Redo::Only).unwrap().apply().unwrap();
    assert_eq!(harness.run(|| new(&world)).unwrap().ran(), ["b"]);
}

#[test]
fn a_value_that_no_longer_decodes_is_refused() {
    #[step(name = "a")]
    fn number(_world: &World) -> Result<u64> {
        Ok(1)
    }
    build!(fn new(w) {
        if number(w).is_err() {
            d(w)?;
        }
        for _key in [1, 2] {
            b(w)?;
        }
        c(w)
    });
    let (harness, world) = failed_run();
    let refused = harness.rebuilt::<new>().run(|| new(&world)).unwrap();
    assert_eq!((refused.exit_code, refused.ran()), (Some(6), vec![]));
    assert_mentions(
        refused.error.as_ref().unwrap(),
        &["the stored value of a no longer fits", "`redo 1 a`"],
    );
}
