//! State that no checkpoint would have, skips that nobody would see, and threads without a step.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use batch_core::operator::RunOptions;
use batch_core::prelude::*;
use batch_core::store::MemoryStore;
use batch_core::testing::Harness;
use batch_core::{Operator, Params, jobs};
use batch_tests::{Folder, assert_mentions};
use serde::{Deserialize, Serialize};

#[test]
fn a_test_shows_what_a_restart_would_lose_of_a_state() {
    #[derive(Default, Deserialize, Serialize)]
    struct Distinct {
        count: usize,
        #[serde(skip)]
        seen: BTreeSet<u8>,
    }
    #[chunk]
    fn distinct() -> Result<usize> {
        let add = |state: &mut Distinct, n| state.count += usize::from(state.seen.insert(n));
        Ok(vec![7, 7].fold(Distinct::default(), add)?.count)
    }
    #[job]
    fn job() -> Result<usize> {
        distinct()
    }
    assert_eq!(
        (distinct().unwrap(), Harness::new::<job>().run(job).unwrap().returned),
        (2, Some(2))
    );
}

fn checked(lines: Vec<&'static str>) -> impl Pipeline<Item = u32> {
    lines.try_map(|line| Ok(line.parse()?))
}

#[test]
fn nothing_is_skipped_ahead_of_a_scan_unless_it_allows_that() {
    struct Sink;
    impl Writer for Sink {
        type Item = u32;
        fn write(&mut self, _: &Chunk<u32>) -> Result<()> {
            Ok(())
        }
    }
    #[chunk(size = 2, skip(limit = 1))]
    fn assemble(allows: bool) -> Result<Counts> {
        let scan = checked(vec!["x", "1", "2"]).scan(0, |_, n| Ok([n]));
        if allows { scan.allow_skips() } else { scan }.write(Sink)
    }
    assert_mentions(assemble(false).unwrap_err(), &["item 1", "`.allow_skips()` on `scan`"]);
    assert_eq!(assemble(true).map(|counts| (counts.written, counts.skipped)).unwrap(), (2, 1));
}

#[test]
fn a_chunk_step_inside_a_step_skips_nothing() {
    #[chunk(skip(limit = 5))]
    fn inner() -> Result<u32> {
        checked(vec!["1", "x"]).fold(0, |sum, n| *sum += n)
    }
    #[step]
    fn outer() -> Result<u32> {
        inner()
    }
    #[job]
    fn job() -> Result<u32> {
        outer()
    }
    assert_mentions(
        Harness::new::<job>().run(job).unwrap().report.error.unwrap(),
        &["item 2", "only if the job itself calls it"],
    );
}

#[test]
fn a_thread_that_a_step_spawns_has_no_key_of_its_own() {
    #[step]
    fn send(hands_over: bool) -> Result<bool> {
        let step = StepContext::current();
        let handed = hands_over.then(|| step.clone());
        let key = thread::spawn(|| handed.unwrap_or_else(StepContext::current).idempotency_key());
        let key = key.join().map_err(|panic| anyhow!("{:?}", panic.downcast_ref::<String>()))?;
        Ok(key == step.idempotency_key())
    }
    #[job]
    fn job(hands_over: bool) -> Result<bool> {
        send(hands_over)
    }
    let operator = Operator::with_store(Arc::new(MemoryStore::default()), jobs![job]).unwrap();
    let run = |hands_over| {
        let params = Params::new().with("hands_over", hands_over);
        operator.start("job", &params, &RunOptions::new()).unwrap().wait().unwrap()
    };
    assert_mentions(run(false).error.unwrap(), &["belongs to no step", "WorkManager"]);
    assert_eq!(run(true).value, Some(true.into()));
}

#[test]
fn a_test_can_poll_something_real_under_a_timeout() {
    #[step(timeout = "30s")]
    fn wait_for_child() -> Result<()> {
        let mut child = std::process::Command::new("sleep").arg("0.1").spawn()?;
        while child.try_wait()?.is_none() {
            StepContext::current().sleep(Duration::from_millis(200))?;
        }
        Ok(())
    }
    wait_for_child().unwrap();
}

#[test]
fn a_password_that_is_a_mere_word_changes_no_data_and_a_real_secret_is_never_stored() {
    #[chunk(skip(limit = 5))]
    fn read(folder: &Folder) -> Result<String> {
        StepContext::current().count("sent with k3y-9f2c", 1);
        Csv::read::<u32>(folder.path("in")).write(&mut Vec::new())?;
        Ok("/var/lib/acmesql".into())
    }
    #[job]
    fn job(#[param(from = &Folder::default())] folder: &Folder) -> Result<String> {
        read(folder)
    }
    let _secrets = (Secret::new("postgres://app:acme@db/x"), Secret::new("k3y-9f2c"));
    let (folder, mut harness) = (Folder::default(), Harness::new::<job>());
    folder.write("in", "1\nbilling@acme.com\nk3y-9f2c\n");
    let run = harness.run(|| job(&folder)).unwrap();
    assert_eq!((run.error.as_ref(), run.steps[0].counts.counter("sent with [secret]")), (None, 1));
    let operator = harness.operator().unwrap();
    let kept: Vec<_> =
        operator.rejects(1, None).unwrap().map(|reject| reject.unwrap().1.raw).collect();
    assert_eq!(kept, [Some(b"billing@acme.com".to_vec()), None]);
}

#[test]
fn a_record_that_two_steps_have_skipped_is_exported_once() {
    #[chunk(skip(limit = 5))]
    fn read(folder: &Folder) -> Result<u32> {
        Csv::read(folder.path("in")).fold(0, |sum, n: u32| *sum += n)
    }
    #[job]
    fn job(#[param(from = &Folder::default())] folder: &Folder) -> Result<u32> {
        'check: {
            read(folder)?;
        }
        read(folder)
    }
    let (folder, mut harness, mut text) = (Folder::default(), Harness::new::<job>(), Vec::new());
    folder.write("in", "1\nx\nx\n");
    harness.run(|| job(&folder)).unwrap();
    harness.operator().unwrap().export_rejects(1, None, None, &mut text).unwrap();
    assert_eq!(text, b"x\nx\n");
}
