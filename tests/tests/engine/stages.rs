//! `call`, `scan`, `group_by` and `fold`.

use std::collections::{BTreeMap, HashMap};
use std::sync::Barrier;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use batch_core::operator::RunOptions;
use batch_core::prelude::*;
use batch_core::testing::{Harness, Point};
use batch_tests::assert_mentions;
use parking_lot::Mutex;

use crate::stream::*;

#[test]
fn calls_overlap_up_to_their_concurrency_and_keep_their_order() {
    let (together, now, most) = (Barrier::new(8), AtomicUsize::new(0), AtomicUsize::new(0));
    let ask = |&n: &u32, _: &str| {
        most.fetch_max(now.fetch_add(1, SeqCst) + 1, SeqCst);
        together.wait();
        now.fetch_sub(1, SeqCst);
        Ok(n)
    };
    let stream = Stream::of(808);
    stream.items().call(ask).concurrency(8).write(stream.sink::<false>()).unwrap();
    stream.assert_written_except(&[]);
    assert_eq!(most.into_inner(), 8);
}

#[test]
fn a_rate_spaces_the_calls() {
    chunk_job!((), |stream| stream
        .items()
        .call(|&n, _| Ok(n))
        .rate(2, Duration::from_secs(60))
        .write(stream.sink::<false>()));
    let mut harness = Harness::new::<job>();
    harness.run(|| job(&Stream::of(11))).unwrap();
    assert_eq!(harness.slept().as_secs_f64().round(), 300.0);
}

#[test]
fn an_items_id_survives_restarts_and_no_call_follows_a_fatal_one() {
    static IDS: Mutex<Vec<(u32, String)>> = Mutex::new(Vec::new());
    chunk_job!((size = 4), |stream| {
        let ask = |&n: &u32, id: &str| {
            IDS.lock().push((n, id.into()));
            stream.stumble(CALL, n).map(|()| n)
        };
        stream.items().call(ask).write(stream.sink::<false>())
    });
    let (mut harness, stream) = (Harness::new::<job>(), Stream::of(20).flaky(CALL, &[7]));
    harness.run(|| job(&stream)).unwrap();
    assert_eq!(IDS.lock().len(), 7);
    harness.options(RunOptions::new().chunk_size(3)).run(|| job(&stream)).unwrap();
    stream.assert_written_except(&[]);

    let by_id: HashMap<_, _> = IDS.lock().drain(..).map(|(n, id)| (id, n)).collect();
    assert_eq!(by_id.len(), 20);
}

#[test]
fn state_and_counters_commit_with_their_chunk_and_retries_rerun_no_stage() {
    chunk_job!((size = 3, retry(limit = 1)), |stream| {
        let running = stream.items().scan(0, |sum, n| {
            StepContext::current().count("scanned", 1);
            *sum += n;
            Ok(Some(*sum))
        });
        running.at_end(|sum| Ok([*sum * 100])).map(|n| n + 1).write(stream.sink::<false>())
    });
    for chunk in 1..=4 {
        let (mut harness, stream) = (Harness::new::<job>(), Stream::of(7).flaky(WRITE, &[11, 0]));
        harness.crash_at(Point::Chunk("copy", chunk)).run(|| job(&stream)).unwrap();
        harness.run(|| job(&stream)).unwrap();
        let counts = harness.run(|| job(&stream)).unwrap().returned.unwrap();
        assert_eq!(
            (counts.counter("scanned"), &stream.written.lock()[..]),
            (7, &[2, 4, 7, 11, 16, 22, 29, 2801][..])
        );
    }
}

#[test]
fn a_group_is_emitted_once_wherever_the_run_is_cut() {
    chunk_job!((size = 2), |stream| {
        let groups =
            stream.items().group_by(|n| n / 3, 0, |sum, n| *sum += n).subtotal(|key| key / 2);
        groups.map(|group| group.total + 1000 * group.level as u32).write(stream.sink::<false>())
    });
    for chunk in 1..=5 {
        let (mut harness, stream) = (Harness::new::<job>(), Stream::of(7));
        harness.stop_at(Point::Chunk("copy", chunk)).run(|| job(&stream)).unwrap();
        if chunk < 5 {
            harness.run(|| job(&stream)).unwrap();
        }
        assert_eq!(*stream.written.lock(), [3, 12, 1015, 13, 1013]);
    }
}

#[test]
fn a_key_that_goes_backwards_is_an_error_unless_declared() {
    let groups = || vec!["b", "b", "a"].group_by(|key| key.to_string(), 0, |count, _| *count += 1);
    assert_mentions(
        groups().write(&mut Vec::new()).unwrap_err(),
        &["item 3", r#""a" comes after "b""#, ".unsorted()"],
    );
    assert_eq!(groups().unsorted().write(&mut Vec::new()).unwrap().written, 2);
}

#[test]
fn skipping_ahead_of_a_group_is_opt_in() {
    #[chunk(skip(limit = 9))]
    fn total(stream: &Stream, allow: bool) -> Result<u32> {
        let groups = stream.items().group_by(|_| true, 0, |sum, n| *sum += n);
        if allow { groups.allow_skips() } else { groups }.fold(0, |sum, group| *sum += group.total)
    }
    let stream = Stream { unreadable: vec![2], ..Stream::of(4) };
    assert_mentions(total(&stream, false).unwrap_err(), &["item 2", ".allow_skips()", "bad 2"]);
    assert_eq!(total(&stream, true).unwrap(), 8);
}

#[test]
fn a_fold_with_a_large_state_resumes_exactly() {
    #[chunk(size = 10)]
    fn tally(stream: &Stream) -> Result<BTreeMap<u32, u32>> {
        let state = stream
            .items()
            .fold(BTreeMap::new(), |seen, n| *seen.entry(n % 2000).or_default() += 1)?;
        stream.stumble(WRITE, 0).map(|()| state)
    }
    #[job]
    fn job(#[param(from = &Stream::default())] stream: &Stream) -> Result<bool> {
        Ok(tally(stream)? == (0..2000).map(|n| (n, 10)).collect())
    }
    let stream = Stream::of(20_000).flaky(READ, &[15_555]).flaky(WRITE, &[0]);
    let mut harness = Harness::new::<job>().checkpoint_interval(Duration::from_millis(1));
    let results: Vec<_> = (0..3).map(|_| harness.run(|| job(&stream)).unwrap().returned).collect();
    assert_eq!(results, [None, None, Some(true)]);
    assert_eq!(stream.seeks.lock().len(), 1, "the finished pipeline is not opened again");
}
