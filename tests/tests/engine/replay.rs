//! A replay must take the path of the record.

use std::path::Path;

use batch_core::Status;
use batch_core::operator::{Redo, RunOptions};
use batch_core::prelude::*;
use batch_core::testing::{Harness, Point};
use batch_tests::{Folder, assert_mentions};

#[step]
fn wire() -> Result<()> {
    Ok(())
}

#[step]
fn cheque(_payee: u32) -> Result<()> {
    Ok(())
}

#[step]
fn close() -> Result<()> {
    Ok(())
}

/// Stands for whatever a body should not depend on.
struct Whim(u32);

#[job]
fn pay(#[param(from = Whim(0))] whim: Whim) -> Result<()> {
    match whim.0 {
        0 => wire()?,
        1 => 'single: {
            cheque(1)?;
        }
        2 => {
            partition!(for payee in [1, 2] {
                cheque(payee)
            })?;
        }
        3 => {}
        _ => return Ok(()),
    }
    close()
}

#[test]
fn another_path_is_refused_before_any_new_step_runs() {
    for (first, second) in [(0, 1), (0, 2), (2, 0), (0, 3), (0, 4)] {
        let mut harness = Harness::new::<pay>();
        harness.fail_at(Point::Before("close")).run(|| pay(Whim(first))).unwrap();
        let refused = harness.run(|| pay(Whim(second))).unwrap();
        assert_eq!((refused.exit_code, refused.ran()), (Some(6), vec![]), "{first} {second}");
        assert_mentions(refused.error.as_ref().unwrap(), &["where it first came to", "--force"]);
        assert_eq!(harness.run(|| pay(Whim(first))).unwrap().ran(), ["close"]);
    }
}

#[test]
fn force_and_another_build_may_take_another_path() {
    for rebuilds in [false, true] {
        let mut harness = Harness::new::<pay>();
        harness.fail_at(Point::Before("close")).run(|| pay(Whim(0))).unwrap();
        if rebuilds {
            harness = harness.rebuilt::<pay>();
        } else {
            harness.options(RunOptions::new().force());
        }
        harness.fail_at(Point::Before("close")).run(|| pay(Whim(1))).unwrap();
        let last = harness.options(RunOptions::new()).run(|| pay(Whim(1))).unwrap();
        assert_eq!(last.status, Status::Completed);
    }
}

#[test]
fn a_run_never_completes_over_a_step_that_it_began() {
    #[step(always_run)]
    fn is_due(whim: &Whim) -> Result<bool> {
        Ok(whim.0 == 0)
    }
    #[job]
    fn when_due(#[param(from = Whim(0))] whim: Whim) -> Result<()> {
        if is_due(&whim)? {
            cheque(1)?;
            wire()?;
        }
        close()
    }
    let mut harness = Harness::new::<when_due>();
    harness.fail_at(Point::Before("wire")).run(|| when_due(Whim(0))).unwrap();
    let refused = harness.run(|| when_due(Whim(1))).unwrap();
    assert_mentions(
        refused.error.as_ref().unwrap(),
        &["without finishing the step wire", "`redo 1 wire`"],
    );
    harness.operator().unwrap().redo(1, "wire", Redo::Only).unwrap().apply().unwrap();
    assert_eq!(harness.run(|| when_due(Whim(1))).unwrap().status, Status::Completed);
}

#[test]
fn a_body_cannot_read_even_if_it_swallows_the_error() {
    #[job]
    fn counting(input: &Path) -> Result<()> {
        if pure!(Lines::read(input).into_iter().flatten().count()) > 0 {
            wire()?;
        }
        close()
    }
    let folder = Folder::default();
    let input = folder.write("in", "a\n");
    assert_mentions(counting(&input).unwrap_err(), &["in the body of the job counting"]);
    let failed = Harness::new::<counting>().run(|| counting(&input)).unwrap();
    assert_eq!((failed.status, failed.ran()), (Status::Failed, vec![]));
}

#[test]
fn a_partitions_results_follow_the_order_in_which_its_keys_are_given() {
    #[step]
    fn square(n: u32) -> Result<u32> {
        Ok(n * n)
    }
    #[job]
    fn squares(#[param(from = Whim(0))] whim: Whim) -> Result<Vec<u32>> {
        let keys = if whim.0 == 0 { [1, 2, 2, 3] } else { [2, 3, 1, 2] };
        let all = partition!(for key in &keys {
            square(*key)
        })?;
        close()?;
        Ok(all)
    }
    let mut harness = Harness::new::<squares>();
    harness.fail_at(Point::Before("close")).run(|| squares(Whim(0))).unwrap();
    let resumed = harness.run(|| squares(Whim(1))).unwrap();
    assert_eq!((resumed.ran(), resumed.returned), (vec!["close".into()], Some(vec![4, 9, 1, 4])));
}

#[test]
fn an_argument_that_has_changed_is_named_with_its_values() {
    #[job]
    fn paying(#[param(from = Whim(0))] whim: Whim) -> Result<()> {
        cheque(whim.0)?;
        close()
    }
    let mut harness = Harness::new::<paying>();
    harness.fail_at(Point::Before("close")).run(|| paying(Whim(7))).unwrap();
    assert_mentions(
        harness.run(|| paying(Whim(8))).unwrap().report.error.unwrap(),
        &["`_payee` was 7, and is now 8"],
    );
}

#[test]
fn a_step_does_not_get_the_new_list_that_a_loop_has_ignored() {
    #[step(always_run)]
    fn list(whim: &Whim) -> Result<Vec<u32>> {
        Ok((0..whim.0).collect())
    }
    #[step]
    fn archive(payees: &[u32]) -> Result<usize> {
        Ok(payees.len())
    }
    #[job]
    fn inbox(#[param(from = Whim(0))] whim: Whim) -> Result<usize> {
        let payees = list(&whim)?;
        for payee in &payees {
            cheque(*payee)?;
        }
        archive(&payees)
    }
    let mut harness = Harness::new::<inbox>();
    harness.fail_at(Point::Before("cheque[1]")).run(|| inbox(Whim(2))).unwrap();
    let refused = harness.run(|| inbox(Whim(3))).unwrap();
    assert_mentions(
        refused.error.as_ref().unwrap(),
        &["archive is given other keys", "redo 1 'for(cheque)'"],
    );
    harness.operator().unwrap().redo(1, "for(cheque)", Redo::Only).unwrap().apply().unwrap();
    assert_eq!(harness.run(|| inbox(Whim(3))).unwrap().ran(), ["list", "cheque[2]", "archive"]);
}
