//! A single step: its value, its options and its context.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;
use std::{io, thread};

use batch_core::operator::RunOptions;
use batch_core::prelude::*;
use batch_core::testing::{Harness, Point};
use batch_core::{Status, StepError, Storable};
use batch_tests::assert_mentions;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::scenario::*;

type Code<'a, T> = &'a (dyn Fn() -> Result<T> + Sync);

#[step]
fn any<T: Storable>(code: Code<T>) -> Result<T> {
    code()
}

#[job]
fn just(#[param(from = &|| Ok(()))] code: Code<'_, ()>) -> Result<()> {
    any(code)
}

#[test]
fn values_come_back_exactly() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Awkward(
        f64,
        f32,
        u128,
        i64,
        BTreeMap<(u8, String), Option<char>>,
        HashSet<u8>,
        jiff::civil::Date,
    );
    let map = [((1, "東".repeat(3000)), Some('x')), ((2, String::new()), None)].into();
    let value = Awkward(
        0.1 + 0.2,
        f32::MIN_POSITIVE,
        u128::MAX,
        i64::MIN,
        map,
        (0..50).collect(),
        jiff::civil::date(2027, 1, 2),
    );
    assert_eq!(any(&|| Ok(value.clone())).unwrap(), value);
    assert!(any(&|| Ok(f64::NAN)).unwrap().is_nan());
    assert!(any(&|| Ok(-0.0f64)).unwrap().is_sign_negative());
    assert_mentions(
        any(&|| Ok(Some(None::<u8>))).unwrap_err(),
        &["cannot store", "would come back changed"],
    );
}

#[test]
fn the_body_sees_the_stored_form_in_the_first_execution_too() {
    #[derive(Serialize, Deserialize)]
    struct Cached(#[serde(skip)] u8, u8);
    #[job]
    fn job() -> Result<(u8, Vec<String>)> {
        let cached = any(&|| Ok(Cached(1, 2)))?;
        let error =
            'failing: { any::<()>(&|| Err(anyhow!(io::Error::other("inner")).context("outer"))) }
                .unwrap_err();
        ensure!(
            pure!(error.is::<StepError>() && !error.is::<io::Error>()),
            "the original error leaked"
        );
        Ok((cached.0, error.chain().map(ToString::to_string).collect()))
    }
    assert_eq!(
        Harness::new::<job>().run(job).unwrap().returned,
        Some((0, vec!["outer".into(), "inner".into()]))
    );
}

#[test]
fn changed_arguments_are_refused_until_forced() {
    #[step]
    fn pay(_to: &HashSet<String>, _limits: HashMap<u8, u8>, amounts: &[u64]) -> Result<u64> {
        Ok(amounts[0])
    }
    #[job]
    fn job(amounts: Vec<u64>) -> Result<u64> {
        let everyone = (0..20).map(|n| n.to_string()).collect();
        let paid = pay(&everyone, (0..20).map(|n| (n, n)).collect(), &amounts)?;
        any(&|| Ok(paid))
    }
    let mut harness = Harness::new::<job>();
    harness.fail_at(Point::Before("any")).run(|| job(vec![1, 2])).unwrap();
    let again = harness.fail_at(Point::Before("any")).run(|| job(vec![1, 2])).unwrap();
    assert_eq!(again.exit_code, Some(1), "the order of a hash set or map is no change");

    let refused = harness.run(|| job(vec![2, 1])).unwrap();
    assert_eq!((refused.exit_code, refused.ran()), (Some(6), vec![]));
    assert_mentions(
        refused.error.as_ref().unwrap(),
        &["pay has other arguments", "`redo 1 pay`", "`resume 1 --force`"],
    );
    assert_eq!(
        harness.options(RunOptions::new().force()).resume(|| job(vec![2, 1])).unwrap().returned,
        Some(1)
    );
}

#[test]
fn retry_backs_off_and_gives_each_attempt_its_arguments() {
    #[step(retry(limit = 4, backoff = "10s", max_backoff = "30s"))]
    fn shaky(w: &World, mut tag: String) -> Result<String> {
        tag += "!";
        Ok(w.act()? + &tag)
    }
    scenario!(fn job(w) -> String { shaky(w, "?".into()) });
    let mut harness = Harness::new::<job>();
    let trial = harness.run(|| job(&World::new("shaky: ! ! ! !"))).unwrap();
    assert_eq!((trial.returned.as_deref(), trial.steps[0].counts.retries), (Some("OK?!"), 4));
    assert!((71..=90).contains(&harness.slept().as_secs()), "10 + 20 + 30 + 30 s, less jitter");

    assert!(job(&World::new("shaky: ! ! ! ! !")).is_err());
    check::<job, _>(job, "shaky: PANIC", &[("run", "shaky -> FAILED panicked…")]);
}

#[test]
fn retry_can_be_narrowed_and_waits_as_long_as_it_is_told() {
    #[step(retry(limit = 5, on = Transient, on = std::fmt::Error))]
    fn ask(errors: &Mutex<Vec<batch_core::Error>>) -> Result<()> {
        errors.lock().pop().map_or(Ok(()), Err)
    }
    #[job]
    fn job(
        #[param(from = &Mutex::default())] errors: &Mutex<Vec<batch_core::Error>>,
    ) -> Result<()> {
        ask(errors)
    }
    let throttled = Transient::new(anyhow!("slow down")).after(Duration::from_secs(600));
    let errors = Mutex::new(vec![
        anyhow!("unseen"),
        anyhow!("final"),
        anyhow!(std::fmt::Error).context("wrapped"),
        throttled.into(),
    ]);
    let mut harness = Harness::new::<job>();
    assert_eq!(harness.run(|| job(&errors)).unwrap().error.as_deref(), Some("final"));
    assert_eq!(harness.slept().as_secs(), 600);
}

#[test]
fn a_timeout_fails_a_step_that_noticed_it_whatever_it_returns() {
    #[step(timeout = "1m", retry(limit = 1, backoff = "0s"))]
    fn wait(seconds: u64) -> Result<()> {
        let _ = StepContext::current().sleep(Duration::from_secs(seconds));
        Ok(())
    }
    #[job]
    fn job(seconds: u64) -> Result<()> {
        wait(seconds)
    }
    assert!(job(59).is_ok());
    let mut harness = Harness::new::<job>();
    assert_eq!(harness.run(|| job(3600)).unwrap().error.as_deref(), Some("timed out after 60s"));
    assert_eq!(harness.slept().as_secs_f64().round(), 120.0);
}

#[test]
fn s12_saved_state_counters_and_the_key_carry_over() {
    let keys = Mutex::new(HashSet::new());
    let count_to_three = || {
        let step = StepContext::current();
        keys.lock().insert(step.idempotency_key());
        let done = step.saved::<u8>()?.unwrap_or(0) + 1;
        step.count("saved", 1);
        step.save(&done)?;
        thread::scope(|scope| scope.spawn(|| step.count("unsaved", 1)).join().unwrap());
        ensure!(done == 3, "not yet");
        Ok(())
    };
    let mut harness = Harness::new::<just>();
    let statuses: Vec<_> = (0..3).map(|_| harness.run(|| just(&count_to_three)).unwrap()).collect();
    assert_eq!(
        statuses.iter().map(|trial| trial.status).collect::<Vec<_>>(),
        [Status::Failed, Status::Failed, Status::Completed]
    );
    let counts = &statuses[2].steps[0].counts;
    assert_eq!((counts.counter("saved"), counts.counter("unsaved"), keys.lock().len()), (3, 1, 1));

    harness.run(|| just(&count_to_three)).unwrap();
    assert_eq!(keys.lock().len(), 2, "a new instance has a new key");
}

#[test]
fn a_crash_before_the_record_repeats_the_step() {
    scenario!(fn job(w) -> String { a(w) });
    let (mut harness, world) = (Harness::new::<job>(), World::default());
    let crashed = harness.crash_at(Point::Unrecorded("a")).run(|| job(&world)).unwrap();
    assert_eq!((crashed.status, crashed.steps[0].status), (Status::Crashed, Status::Crashed));
    harness.run(|| job(&world)).unwrap();
    assert_eq!(*world.ran.lock(), ["a", "a"]);
}

#[test]
fn a_step_inside_a_step_is_a_plain_call() {
    let world = World::default();
    let trial = Harness::new::<just>()
        .run(|| just(&|| a(&world).and_then(|_| a(&world)).map(drop)))
        .unwrap();
    assert_eq!(
        (trial.ran(), world.ran.into_inner()),
        (vec!["any".into()], vec!["any".to_owned(); 2])
    );
}

#[test]
fn a_step_that_the_graph_cannot_see_is_caught_in_the_first_run() {
    scenario!(fn job(w) -> bool { Ok(pure!(a(w)).is_ok()) });
    check::<job, _>(job, "", &[("run", "FAILED the step a is not in the job's graph…")]);
}

#[test]
fn outside_a_step_the_context_does_nothing() {
    let step = StepContext::current();
    step.save(&1).unwrap();
    step.count("x", 1);
    assert_eq!((step.saved::<u8>().unwrap(), step.is_stopping(), step.path()), (None, false, ""));
}

#[test]
fn until_stops_after_the_named_step() {
    scenario!(fn job(w) -> String { a(w)?; b(w)?; c(w) });
    let (mut harness, world) = (Harness::new::<job>(), World::default());
    let stopped = harness.options(RunOptions::new().until("b")).run(|| job(&world)).unwrap();
    assert_eq!((stopped.exit_code, stopped.ran()), (Some(3), vec!["a".into(), "b".into()]));
    assert_mentions(
        harness.options(RunOptions::new().until("z")).run(|| job(&world)).unwrap_err(),
        &["no step \"z\"", "a, b, c"],
    );
    assert_eq!(harness.options(RunOptions::new()).run(|| job(&world)).unwrap().ran(), ["c"]);
}
