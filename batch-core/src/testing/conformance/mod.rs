//! Tests a [connector](crate::connect) by crashing it at every point.
//!
//! A pipeline of three items to a chunk runs on the real engine. It is crashed before each call of
//! its sink and on both sides of each write to the store, crashed again soon after, and then left to
//! finish. Each item must have arrived once, in order. The manual's "Writing a connector" has an
//! example.

mod power;
mod watched;

use std::fmt::Debug;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use batch_macros::{chunk, job};
use batch_store::{Counts, Status};
use parking_lot::Mutex;
use serde::Serialize;

use self::power::Volatile;
use self::watched::{Model, Watched};
use super::fault::Trap;
use super::{Harness, Point};
use crate::operator::RunOptions;
use crate::pipeline::parts::{Claim, Transaction};
use crate::pipeline::{Destination, Pipeline};

/// What an outside system keeps for a sink under test, such as a folder or a table.
pub trait Target: Send + Sync + 'static {
    /// What is written.
    type Item: Clone + Debug + PartialEq + Serialize + Send + Sync;

    /// The destination, as a step would make it in each attempt.
    fn destination(&self) -> Result<impl Destination<Self::Item>>;

    /// What has arrived, as another program would read it.
    fn contents(&self) -> Result<Vec<Self::Item>>;

    /// Loses whatever the system need not keep through a power cut. For an
    /// [`OutputFile`](crate::connect::OutputFile) that is done already.
    fn lose_power(&self) {}
}

/// Checks that `items` arrive exactly once in each new, empty `target`. Ten or so are enough.
///
/// A crashed sink is never dropped, as a killed process's is not, unless it has transactions.
pub fn sink<T: Target>(items: &[T::Item], target: impl Fn() -> Result<T>) -> Result<()> {
    each_history(items, || {
        let (target, items) = (Arc::new(target()?), items.to_vec());
        let (written, read) = (target.clone(), target.clone());
        Ok(Subject {
            run: Arc::new(move |trap| items.clone().write(Watched(written.destination()?, trap))),
            contents: Box::new(move || read.contents()),
            lose_power: Box::new(move || target.lose_power()),
        })
    })
}

/// Checks that a source yields `items` exactly once. `prepare` sets up its data anew, and returns
/// what makes the source in each attempt.
pub fn source<P, Make>(items: &[P::Item], prepare: impl Fn() -> Result<Make>) -> Result<()>
where
    P: Pipeline<Item: Clone + Debug + PartialEq + Send + 'static>,
    Make: Fn() -> Result<P> + Send + Sync + 'static,
{
    each_history(items, || {
        let (make, model) = (prepare()?, Model(Arc::new(Mutex::new(Vec::new()))));
        let arrived = model.0.clone();
        Ok(Subject {
            run: Arc::new(move |trap| make()?.write(Watched(Model(model.0.clone()), trap))),
            contents: Box::new(move || Ok(arrived.lock().clone())),
            lose_power: Box::new(|| {}),
        })
    })
}

/// Checks that `connect` makes sessions in which only the newest holder of a claim can commit. The
/// system must have no claims yet.
pub fn transaction<X: Transaction>(connect: impl Fn() -> Result<X>) -> Result<()> {
    let claim = |sequence, state: &[u8]| Claim {
        job: "conformance".into(),
        parameters: "0".into(),
        step: "transfer".into(),
        instance: "1".into(),
        step_key: "2".into(),
        epoch: 3,
        since: 4,
        sequence,
        finished: false,
        state: Some(state.into()),
    };
    let (mut old, mut new) = (connect()?, connect()?);
    ensure!(old.read(&claim(1, b""))?.is_none(), "a claim is there before the first `swap`");
    ensure!(old.swap(&claim(1, b"a"))?, "the first `swap` fails");
    ensure!(!new.swap(&claim(1, b"b"))?, "`swap` replaces a claim that it has not read");
    ensure!(old.begin(Some(&claim(2, b"")))?, "the holder cannot begin");
    old.commit(Some(&claim(2, b"c")))?;
    ensure!(new.read(&claim(1, b""))? == Some(claim(2, b"c")), "a commit has not stored its claim");
    ensure!(new.swap(&claim(3, b"c"))?, "a successor cannot take the claim over");
    let late = claim(3, b"d");
    let has_committed = old.begin(Some(&late)).unwrap_or(false) && old.commit(Some(&late)).is_ok();
    ensure!(!has_committed, "a holder commits after its claim has been taken over");
    Ok(())
}

struct Subject<T> {
    run: Arc<dyn Fn(Arc<Trap>) -> Result<Counts> + Send + Sync>,
    contents: Box<dyn Fn() -> Result<Vec<T>>>,
    lose_power: Box<dyn Fn()>,
}

#[derive(Default)]
struct Attempt(Option<Box<dyn Fn() -> Result<Counts> + Send + Sync>>);

#[chunk(size = 3)]
fn transfer(attempt: &Attempt) -> Result<Counts> {
    attempt.0.as_ref().context("there is nothing to run")?()
}

#[job]
fn conformance(#[param(from = &Attempt::default())] attempt: &Attempt) -> Result<Counts> {
    transfer(attempt)
}

fn each_history<T: Debug + PartialEq>(
    items: &[T],
    subject: impl Fn() -> Result<Subject<T>>,
) -> Result<()> {
    play(items, subject()?, &[], false).context("with no crash")?;
    for number in 1.. {
        let mut has_crashed = false;
        let points = [Point::BeforeWrite(number), Point::AfterWrite(number)];
        for (point, cuts_power) in points.into_iter().flat_map(|at| [(at, false), (at, true)]) {
            let (crashes, kind) = (
                [point, Point::BeforeWrite(3 + number % 7)],
                if cuts_power { "power cut" } else { "kill" },
            );
            let played = play(items, subject()?, &crashes, cuts_power);
            has_crashed |= played.with_context(|| format!("after a {kind} at {point:?}, counting calls of the sink and writes to the store"))?;
        }
        if !has_crashed {
            break;
        }
    }
    Ok(())
}

/// Returns whether the run got as far as its first crash.
fn play<T: Debug + PartialEq>(
    items: &[T],
    subject: Subject<T>,
    crashes: &[Point],
    cuts_power: bool,
) -> Result<bool> {
    let disk = Arc::new(Volatile::default());
    let mut harness = Harness::new::<conformance>().disk(disk.clone());
    harness.options(RunOptions::new().threads(1));
    for execution in 0.. {
        if let Some(&point) = crashes.get(execution) {
            harness.crash_at(point);
        }
        let (run, trap) = (subject.run.clone(), harness.trap.clone());
        let attempt = Attempt(Some(Box::new(move || run(trap.clone()))));
        let trap = harness.trap.clone();
        let trial = harness.run(|| conformance(&attempt));
        let is_complete = trial.as_ref().is_ok_and(|trial| trial.status == Status::Completed);
        if trap.has_crashed() && !is_complete {
            trap.locks.release();
            disk.crash(cuts_power)?;
            if cuts_power {
                (subject.lose_power)();
            }
            continue;
        }
        let trial = trial?;
        let error = trial.executions.last().and_then(|last| last.error.as_deref());
        ensure!(is_complete, "the run has not completed: {}", error.unwrap_or_default());
        compare(items, &(subject.contents)()?)?;
        return Ok(execution > 0 || trap.has_crashed());
    }
    bail!("the run never ends")
}

fn compare<T: Debug + PartialEq>(expected: &[T], found: &[T]) -> Result<()> {
    let same = expected.iter().zip(found).take_while(|(a, b)| a == b).count();
    ensure!(
        expected == found,
        "{} items have arrived of {}, and after the first {same} comes {:?} instead of {:?}",
        found.len(),
        expected.len(),
        found.get(same),
        expected.get(same)
    );
    Ok(())
}
