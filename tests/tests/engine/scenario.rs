//! Scripted steps, and the one function that checks a job's executions against a table.

use std::collections::{HashMap, VecDeque};

use batch_core::operator::{OperatorError, Redo};
use batch_core::prelude::*;
use batch_core::testing::{Harness, Point};
use parking_lot::Mutex;
use serde::Serialize;

/// Tells steps what to return, and notes which ran.
#[derive(Default)]
pub struct World {
    script: Mutex<HashMap<String, VecDeque<String>>>,
    pub ran: Mutex<Vec<String>>,
}

impl World {
    /// `"a: ! GO; b[1]: X"` makes the step at `a` fail and then return GO. Unscripted, a step returns OK.
    pub fn new(script: &str) -> Self {
        let entry = |entry: &str| {
            let (path, results) = entry.split_once(':').unwrap();
            (path.trim().to_owned(), results.split_whitespace().map(String::from).collect())
        };
        Self {
            script: Mutex::new(script.split_terminator(';').map(entry).collect()),
            ran: Mutex::default(),
        }
    }

    pub fn act(&self) -> Result<String> {
        let path = StepContext::current().path().to_owned();
        self.ran.lock().push(path.clone());
        let result = self.script.lock().get_mut(&path).and_then(VecDeque::pop_front);
        match result.as_deref() {
            Some("!") => bail!("{path} broke"),
            Some("PANIC") => panic!("{path} lost its head"),
            other => Ok(other.unwrap_or("OK").into()),
        }
    }
}

macro_rules! steps {
    ($($(#[$options:meta])? $name:ident),*) => {$(
        $(#[$options])?
        pub fn $name(world: &World) -> Result<String> {
            world.act()
        }
    )*};
}
pub(crate) use steps;

steps!(
    #[step]
    a,
    #[step]
    b,
    #[step]
    c,
    #[step]
    d,
    #[step]
    e
);

/// Defines a job whose one parameter is the world.
macro_rules! scenario {
    (fn $name:ident($world:ident) -> $value:ty $body:block) => {
        #[job]
        fn $name(#[param(from = &World::default())] $world: &World) -> Result<$value> $body
    };
}
pub(crate) use scenario;

/// Each row is an action, and what comes of it: the steps that ran, sorted, then the status and
/// any value or error.
#[track_caller]
pub fn check<J: Job, T: Serialize>(
    job: fn(&World) -> Result<T>,
    script: &str,
    rows: &[(&'static str, &str)],
) {
    let (mut harness, world) = (Harness::new::<J>(), World::new(script));
    for (number, (action, expected)) in rows.iter().enumerate() {
        let actual = act(&mut harness, action, || job(&world))
            .unwrap_or_else(|refusal| format!("refused: {refusal}"));
        let mut ran = std::mem::take(&mut *world.ran.lock());
        ran.sort();
        let actual = if ran.is_empty() { actual } else { format!("{} -> {actual}", ran.join(" ")) };
        let matches = expected
            .strip_suffix('…')
            .map_or(actual == *expected, |start| actual.starts_with(start));
        assert!(
            matches,
            "row {} ({action}):\nexpected: {expected}\n  actual: {actual}",
            number + 1
        );
    }
}

fn act<T: Serialize>(
    harness: &mut Harness,
    action: &'static str,
    job: impl FnOnce() -> Result<T>,
) -> Result<String, OperatorError> {
    let operator = harness.operator()?;
    let apply = |amendment: batch_core::operator::Amendment| {
        let description = amendment.to_string();
        amendment.apply().map(|()| description)
    };
    let trial = match action.split(' ').collect::<Vec<_>>()[..] {
        ["run"] => harness.run(job),
        ["resume"] => harness.resume(job),
        ["crash", "before", step] => harness.crash_at(Point::Before(step)).run(job),
        ["crash", "after", step] => harness.crash_at(Point::After(step)).run(job),
        ["signal", "after", step] => harness.stop_at(Point::After(step)).run(job),
        ["redo", step] => return apply(operator.redo(1, step, Redo::Onwards)?),
        ["redo", step, "--only"] => return apply(operator.redo(1, step, Redo::Only)?),
        ["skip", step, value] => return apply(operator.skip(1, step, Some(value))?),
        ["abandon"] => return operator.abandon(1).map(|()| "abandoned".into()),
        _ => panic!("unknown action {action}"),
    }?;
    let value =
        trial.returned.as_ref().map(|value| serde_json::to_string(value).unwrap().replace('"', ""));
    let detail = value.filter(|value| value != "null").or(trial.error.clone());
    Ok(detail.map_or(trial.exit_status.clone(), |detail| format!("{} {detail}", trial.exit_status)))
}
