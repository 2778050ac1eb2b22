//! One job with the whole language, crashed at each store write in turn.

use std::collections::HashSet;

use batch_core::Status;
use batch_core::operator::RunQuery;
use batch_core::prelude::*;
use batch_core::testing::{Harness, Point, Trial};

use crate::scenario::*;

steps!(
    #[step(always_run)]
    always,
    #[step(retry(limit = 2), timeout = "1h", start_limit = 9)]
    retried
);

#[step]
fn hopeless(w: &World) -> Result<String> {
    w.act()?;
    bail!("no way")
}

#[chunk(size = 2, skip(limit = 1))]
fn sum(w: &World, up_to: u64) -> Result<u64> {
    w.act()?;
    let checked = |n| if n == 2 { bail!("two") } else { Ok(n) };
    (1..=up_to).collect::<Vec<_>>().try_map(checked).fold(0, |sum, n| *sum += n)
}

fn double(n: u64) -> u64 {
    n * 2
}

scenario!(fn flow(w) -> u64 {
    let sums = partition!(limit = 2, for size in [3, 5] {
        let (total, _) = split!(sum(w, size), { a(w)?; 'twice: { a(w) } })?;
        Ok(total)
    })?;
    Ok(pure!(double(sums.iter().sum())))
});

scenario!(fn everything(w) -> Exit {
    let mut story = always(w)? + &retried(w)?;
    if let Err(error) = hopeless(w) {
        story += &format!("{error}{}", b(w)?);
    }
    stop!("halfway");
    let (total, _) = split!(flow(w), c(w))?;
    for key in ["x", "y"] {
        match d(w)?.as_str() {
            "OK" if key == "y" => return Ok(Exit::new(format!("{story}{total}"), 7)),
            _ => story += &e(w)?,
        }
    }
    bail!("unreachable")
});

/// What an operator does: repeat the command, and resume if the job holds itself.
fn go(harness: &mut Harness, world: &World) -> Option<Trial<Exit>> {
    let newest = harness.operator().unwrap().runs(&RunQuery::newest(1)).unwrap().pop();
    let held = newest.is_some_and(|run| run.held);
    if held { harness.resume(|| everything(world)) } else { harness.run(|| everything(world)) }.ok()
}

#[test]
fn a_crash_at_any_store_write_changes_nothing_and_repeats_no_completed_step() {
    let mut crashes = 0;
    for (crashed_execution, point) in [0, 1]
        .into_iter()
        .flat_map(|n| [Point::BeforeWrite, Point::AfterWrite].map(|point| (n, point)))
    {
        for write in 1..45 {
            let (mut harness, world) = (Harness::new::<everything>(), World::new("retried: !"));
            let (mut completed, mut last) = (HashSet::new(), None);
            for execution in 0..4 {
                if execution == crashed_execution {
                    harness.crash_at(point(write));
                }
                let trial = go(&mut harness, &world);
                let repeated: Vec<_> = world
                    .ran
                    .lock()
                    .drain(..)
                    .filter(|step| step != "always" && completed.contains(step))
                    .collect();
                assert!(repeated.is_empty(), "{repeated:?} ran again after {:?}", point(write));
                let Some(trial) = trial else { continue };
                completed.extend(
                    trial
                        .steps
                        .iter()
                        .filter(|step| step.status == Status::Completed)
                        .map(|step| step.name.clone()),
                );
                crashes += usize::from(trial.status == Status::Crashed);
                if last.insert(trial).status == Status::Completed {
                    break;
                }
            }
            let last = last.unwrap();
            assert_eq!(
                (last.id, last.exit_status.as_str(), last.exit_code),
                (1, "OKOKno wayOKOK34", Some(7)),
                "{:?}",
                point(write)
            );
            assert_eq!(
                last.step("flow/sum[5]").map(|sum| (sum.counts.read, sum.counts.skipped)),
                Some((5, 1))
            );
            assert!(
                write < 44 || last.executions.len() == 2,
                "the job has more writes than this test tries"
            );
        }
    }
    assert!(crashes > 50, "only {crashes} crashes happened");
}
