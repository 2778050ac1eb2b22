//! Which failures a restart tries again, which it replays, and which nothing can swallow.

use batch_core::prelude::*;

use crate::scenario::*;

#[test]
fn a_failure_that_was_handled_is_replayed() {
    scenario!(fn job(w) -> String {
        let rate = match a(w) {
            Ok(rate) => rate,
            Err(error) => format!("{error}, so {}", b(w)?),
        };
        c(w)?;
        Ok(rate)
    });
    check::<job, _>(
        job,
        "a: !; c: !",
        &[("run", "a b c -> FAILED c broke"), ("run", "c -> COMPLETED a broke, so OK")],
    );
    check::<job, _>(
        job,
        "a: !",
        &[("crash before b", "a -> CRASHED"), ("run", "b c -> COMPLETED a broke, so OK")],
    );
}

#[test]
fn a_failure_that_ends_the_job_runs_again_and_its_handler_is_forgotten() {
    scenario!(fn passes_it_on(w) -> () {
        if let Err(error) = a(w) {
            b(w)?;
            return Err(error.context("cleaned up"));
        }
        Ok(())
    });
    scenario!(fn makes_its_own(w) -> () {
        let failed = a(w).is_err();
        if failed {
            b(w)?;
            bail!("cleaned up: a broke");
        }
        Ok(())
    });
    let failed = ("run", "a b -> FAILED cleaned up: a broke");
    let rows = [failed, failed, ("run", "a -> COMPLETED")];
    check::<passes_it_on, _>(passes_it_on, "a: ! !", &rows);
    check::<makes_its_own, _>(makes_its_own, "a: ! !", &rows);
}

#[test]
fn what_merely_came_after_a_failure_is_not_repeated() {
    scenario!(fn job(w) -> () {
        let mut errors = Vec::new();
        for _key in 0..2 {
            match a(w) {
                Ok(_) => drop(b(w)?),
                Err(error) => errors.push(error),
            }
        }
        errors.pop().map_or(Ok(()), Err)
    });
    check::<job, _>(
        job,
        "a[0]: !",
        &[("run", "a[0] a[1] b[1] -> FAILED a[0] broke"), ("run", "a[0] b[0] -> COMPLETED")],
    );
}

#[test]
fn a_failure_ahead_of_completed_steps_leaves_them_completed() {
    steps!(
        #[step(always_run)]
        connect
    );
    scenario!(fn job(w) -> String { connect(w)?; a(w)?; b(w) });
    check::<job, _>(
        job,
        "connect: OK !; b: !",
        &[
            ("run", "a b connect -> FAILED b broke"),
            ("run", "connect -> FAILED connect broke"),
            ("run", "b connect -> COMPLETED OK"),
        ],
    );
}

#[test]
fn all_of_a_handler_is_forgotten_however_deep() {
    scenario!(fn job(w) -> () {
        if let Err(error) = partition!(for _key in 0..2 { a(w) }) {
            split!(b(w), partition!(for _key in [9] { c(w) }))?;
            return Err(error);
        }
        Ok(())
    });
    let failed = ("run", "a[1] b c[9] -> FAILED…");
    check::<job, _>(
        job,
        "a[0]: !; a[1]: ! ! !",
        &[("run", "a[0] a[1] b c[9] -> FAILED…"), ("run", "a[0] a[1] b c[9] -> FAILED…"), failed],
    );
}

#[test]
fn the_bodys_own_error_does_not_repeat_what_came_after_an_old_failure() {
    scenario!(fn job(w) -> () {
        if a(w).is_err() {
            b(w)?;
        }
        ensure!(c(w)? == "PAID", "not paid");
        Ok(())
    });
    let advice = "not paid (the job went on after a failed, so a restart replays that failure; `redo 1 a` runs it again)";
    check::<job, _>(
        job,
        "a: !",
        &[("run", &format!("a b c -> FAILED {advice}")), ("run", &format!("FAILED {advice}"))],
    );
}

#[test]
fn a_handlers_own_failure_is_resumed_first() {
    scenario!(fn job(w) -> () {
        if let Err(error) = a(w) {
            b(w)?;
            return Err(error);
        }
        Ok(())
    });
    check::<job, _>(
        job,
        "a: !; b: !",
        &[
            ("run", "a b -> FAILED b broke"),
            ("run", "b -> FAILED a broke"),
            ("run", "a -> COMPLETED"),
        ],
    );
}

#[test]
fn a_flows_own_error_still_blames_its_step() {
    scenario!(fn flow(w) -> () {
        ensure!(a(w).is_ok(), "no luck");
        Ok(())
    });
    scenario!(fn job(w) -> () {
        let result = flow(w);
        b(w)?;
        result
    });
    check::<job, _>(
        job,
        "flow/a: !",
        &[("run", "b flow/a -> FAILED no luck"), ("run", "flow/a -> COMPLETED")],
    );
}

#[test]
fn a_panic_fails_its_step() {
    scenario!(fn job(w) -> String { a(w) });
    check::<job, _>(
        job,
        "a: PANIC",
        &[("run", "a -> FAILED panicked: a lost its head"), ("run", "a -> COMPLETED OK")],
    );
}

#[test]
fn no_handler_swallows_a_stop_or_a_dead_store() {
    scenario!(fn gate(_w) -> () {
        stop!("wait");
        Ok(())
    });
    scenario!(fn stops(w) -> bool { Ok(gate(w).is_ok() | a(w).is_ok()) });
    scenario!(fn shrugs(w) -> bool { Ok(a(w).is_ok() | b(w).is_ok() | c(w).is_ok()) });
    check::<stops, _>(stops, "", &[("run", "STOPPED wait"), ("resume", "a -> COMPLETED true")]);
    check::<shrugs, _>(
        shrugs,
        "",
        &[
            ("signal after a", "a -> STOPPED the test asked"),
            ("crash after b", "b -> CRASHED"),
            ("run", "c -> COMPLETED true"),
        ],
    );
    assert!(stops(&World::default()).unwrap_err().is::<Stopped>());
}

#[test]
fn a_decision_on_another_steps_result_is_no_handler() {
    scenario!(fn job(w) -> String {
        let first = a(w);
        let second = b(w);
        if first.is_ok() {
            c(w)?;
        }
        second
    });
    check::<job, _>(
        job,
        "b: !",
        &[("run", "a b c -> FAILED b broke"), ("run", "b -> COMPLETED OK")],
    );
}
