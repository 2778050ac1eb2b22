//! Splits and partitions.

use std::collections::HashSet;
use std::sync::Barrier;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use batch_core::prelude::*;
use batch_core::testing::Harness;

use crate::scenario::*;

#[test]
fn s37_s40_a_restart_runs_only_the_unfinished_partitions() {
    scenario!(fn job(w) -> Vec<String> { partition!(for _key in 0..3 { a(w) }) });
    check::<job, _>(
        job,
        "a[0]: ! X; a[1]: Y; a[2]: ! ! Z",
        &[
            ("run", "a[0] a[1] a[2] -> FAILED 2 of 3 partitions failed, first 0: a[0] broke"),
            ("run", "a[0] a[2] -> FAILED the partition 2 failed: a[2] broke"),
            ("run", "a[2] -> COMPLETED [X,Y,Z]"),
        ],
    );
}

#[test]
fn s41_partitions_that_always_run() {
    steps!(
        #[step(always_run)]
        part
    );
    scenario!(fn job(w) -> String {
        partition!(for _key in 0..2 { part(w) })?;
        b(w)
    });
    check::<job, _>(
        job,
        "part[1]: !; b: !",
        &[
            ("run", "part[0] part[1] -> FAILED…"),
            ("run", "b part[0] part[1] -> FAILED b broke"),
            ("run", "b part[0] part[1] -> COMPLETED OK"),
        ],
    );
}

#[test]
fn a_planner_that_failed_leaves_no_empty_plan() {
    scenario!(fn job(w) -> usize {
        let keys = a(w)?;
        Ok(partition!(for _key in keys.split(',') { b(w) })?.len())
    });
    check::<job, _>(
        job,
        "a: ! p,q",
        &[("run", "a -> FAILED a broke"), ("run", "a b[p] b[q] -> COMPLETED 2")],
    );
}

#[test]
fn the_stored_keys_are_the_authority() {
    steps!(
        #[step(always_run)]
        plan
    );
    scenario!(fn job(w) -> Vec<String> {
        let keys = plan(w)?;
        partition!(limit = 1, for key in keys.split(',') { Ok(a(w)? + key) })
    });
    check::<job, _>(
        job,
        "plan: p,q,r x,y; a[q]: !",
        &[
            ("run", "a[p] a[q] a[r] plan -> FAILED…"),
            ("run", "a[q] plan -> COMPLETED [OKp,OKq,OKr]"),
        ],
    );
}

#[test]
fn redoing_one_partition_leaves_its_siblings() {
    scenario!(fn job(w) -> String {
        partition!(for _key in ["x", "y"] { a(w)?; b(w) })?;
        c(w)
    });
    check::<job, _>(
        job,
        "",
        &[
            ("run", "a[x] a[y] b[x] b[y] c -> COMPLETED OK"),
            ("redo a[x]", "forget a[x], b[x], c"),
            ("run", "a[x] b[x] c -> COMPLETED OK"),
        ],
    );
}

#[test]
fn a_crash_does_not_turn_a_failed_partition_into_a_handled_one() {
    scenario!(fn job(w) -> usize { Ok(partition!(limit = 1, for _key in 0..3 { a(w) })?.len()) });
    check::<job, _>(
        job,
        "a[0]: !",
        &[("crash after a[1]", "a[0] a[1] -> CRASHED"), ("run", "a[0] a[2] -> COMPLETED 3")],
    );
}

#[test]
fn a_stop_lets_other_branches_finish_and_a_failure_outranks_it() {
    scenario!(fn job(w) -> String {
        split!({ stop!("left"); a(w) }, { b(w)?; c(w) })?;
        d(w)
    });
    check::<job, _>(
        job,
        "c: !",
        &[
            ("run", "b c -> FAILED c broke"),
            ("run", "c -> STOPPED left"),
            ("resume", "a d -> COMPLETED OK"),
        ],
    );
}

#[test]
fn the_branches_of_a_split_run_at_the_same_time() {
    #[step]
    fn meet(barrier: &Barrier) -> Result<bool> {
        Ok(barrier.wait().is_leader())
    }
    #[job]
    fn job(#[param(from = &Barrier::new(3))] all: &Barrier) -> Result<bool> {
        let (x, y, z) = split!('x: { meet(all) }, 'y: { meet(all) }, meet(all))?;
        Ok(x ^ y ^ z)
    }
    assert!(job(&Barrier::new(3)).unwrap());
}

#[derive(Default)]
struct Crowd {
    now: AtomicUsize,
    most: AtomicUsize,
}

#[step]
fn mingle(crowd: &Crowd) -> Result<()> {
    crowd.most.fetch_max(crowd.now.fetch_add(1, SeqCst) + 1, SeqCst);
    thread::sleep(Duration::from_millis(2));
    crowd.now.fetch_sub(1, SeqCst);
    Ok(())
}

#[test]
fn a_limit_holds_and_nesting_does_not_multiply_threads() {
    #[job]
    fn nested(
        limit: usize,
        width: u32,
        #[param(from = &Crowd::default())] crowd: &Crowd,
    ) -> Result<()> {
        partition!(
            limit = limit,
            for _x in 0..width {
                partition!(
                    limit = limit,
                    for _y in 0..width {
                        partition!(
                            limit = limit,
                            for _z in 0..width {
                                mingle(crowd)
                            }
                        )
                    }
                )
            }
        )?;
        Ok(())
    }
    for (limit, width, allowed) in [(1, 3, 1..=1), (2, 4, 2..=8), (12, 12, 12..=65)] {
        let crowd = Crowd::default();
        let trial = Harness::new::<nested>().run(|| nested(limit, width, &crowd)).unwrap();
        assert_eq!(
            trial.steps.iter().map(|step| &step.name).collect::<HashSet<_>>().len(),
            width.pow(3) as usize
        );
        assert!(allowed.contains(&crowd.most.into_inner()));
    }
}
