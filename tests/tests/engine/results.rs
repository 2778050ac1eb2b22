//! Uses of a step's result that are near to those in `ui/late_handler.rs` and
//! `ui/swallowed_result.rs`, and are right.

use batch_core::prelude::*;

use crate::scenario::*;

#[test]
fn a_handler_is_repeated_with_its_step_if_the_error_is_passed_on_later() {
    scenario!(fn declared(w) -> String {
        let result = a(w);
        if result.is_err() {
            b(w)?;
        }
        c(w)?;
        result
    });
    scenario!(fn assigned(w) -> String {
        let mut result = d(w);
        if result.is_ok() {
            result = a(w);
            if result.is_err() {
                b(w)?;
            }
        }
        c(w)?;
        result
    });
    let (again, done) = (("run", "a b -> FAILED a broke"), ("run", "a -> COMPLETED OK"));
    check::<declared, _>(declared, "a: ! !", &[("run", "a b c -> FAILED…"), again, done]);
    check::<assigned, _>(assigned, "a: ! !", &[("run", "a b c d -> FAILED…"), again, done]);
}

#[test]
fn a_later_decision_may_run_steps_after_a_success() {
    scenario!(fn one(w) -> String {
        let result = a(w);
        b(w)?;
        match result {
            Err(error) => Err(error),
            _ => c(w),
        }
    });
    scenario!(fn many(w) -> () {
        let (mut done, mut errors) = (0, Vec::new());
        for _key in 0..2 {
            match a(w) {
                Ok(_) => done += 1,
                Err(error) => errors.push(error),
            }
        }
        if done > 0 {
            b(w)?;
        }
        if errors.is_empty() {
            c(w)?;
        }
        errors.pop().map_or(Ok(()), Err)
    });
    check::<one, _>(one, "a: !", &[("run", "a b -> FAILED…"), ("run", "a c -> COMPLETED OK")]);
    let rows = [("run", "a[0] a[1] b -> FAILED…"), ("run", "a[0] c -> COMPLETED")];
    check::<many, _>(many, "a[0]: !", &rows);
}

#[test]
fn a_later_decision_may_react_to_a_failure_that_stays() {
    scenario!(fn job(w) -> String {
        let result = a(w);
        b(w)?;
        match result {
            Err(error) if error.to_string().contains("broke") => c(w),
            other => other,
        }
    });
    let rows = [("run", "a b c -> FAILED c broke"), ("run", "c -> COMPLETED OK")];
    check::<job, _>(job, "a: !; c: !", &rows);
}

#[test]
fn a_result_can_be_looked_at_in_many_ways() {
    scenario!(fn job(w) -> String {
        let (fallback, shown) = (a(w).unwrap_or_default(), b(w).is_ok());
        let mut all = Vec::new();
        all.push(c(w));
        let mut going = true;
        for _key in 0..3 {
            if going {
                going = d(w).is_ok();
            }
        }
        let mut results = partition!(for _key in [7] { Ok(e(w)) })?;
        results.append(&mut all);
        Ok(format!("{fallback}{shown}{}", results.iter().flatten().count()))
    });
    let rows = [("run", "a b c d[0] d[1] e[7] -> COMPLETED true1")];
    check::<job, _>(job, "a: !; c: !; d[1]: !", &rows);
}
