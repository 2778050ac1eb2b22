//! Chunks, restarts, skip and retry, with a reader and a writer of the user's own. Tests named `s1`
//! and so on restate scenarios of the Jakarta Batch TCK, with this framework's counts.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use batch_core::operator::RunOptions;
use batch_core::prelude::*;
use batch_core::testing::{Harness, Point};
use batch_tests::assert_mentions;

use crate::listeners::Ear;
use crate::stream::*;

#[track_caller]
fn check<J: Job>(
    job: fn(&Stream) -> Result<Counts>,
    stream: &Stream,
    size: usize,
    expected: &[&str],
) -> Harness {
    let mut harness = Harness::new::<J>();
    harness.options(RunOptions::new().chunk_size(size));
    for expected in expected {
        assert_eq!(summary(&harness.run(|| job(stream)).unwrap()), *expected);
    }
    harness
}

#[test]
fn s1_to_s4_chunks_are_counted_and_none_is_empty() {
    chunk_job!();
    let stream = Stream::of(250);
    assert_eq!(job(&stream).unwrap().commits, 3);
    assert_eq!(stream.write_starts(), [1, 101, 201]);

    let empty = Stream::of(0);
    check::<job>(job, &empty, 10, &["COMPLETED"]);
    assert!(empty.write_starts().is_empty() && empty.seeks.lock().is_empty());
    check::<job>(job, &Stream::of(9), 3, &["COMPLETED read 9 written 9 commits 3"]);
    check::<job>(job, &Stream::of(9), 31, &["COMPLETED read 9 written 9 commits 1"]);
}

#[test]
fn s5_filtering_is_not_skipping() {
    chunk_job!((), |stream| stream.items().filter(|&n| n != 3).write(stream.sink::<false>()));
    check::<job>(job, &Stream::of(9), 31, &["COMPLETED read 9 written 8 filtered 1 commits 1"]);
    check::<job>(job, &Stream::of(4), 1, &["COMPLETED read 4 written 3 filtered 1 commits 4"]);
}

#[test]
fn s6_s16_s23_listeners_hear_of_chunks_skips_and_errors() {
    chunk_job!(size = 3, skip(limit = 3));
    let ear = Ear::default();
    let heard = |stream: Stream| {
        Harness::new::<job>().listener(ear.clone()).run(|| job(&stream)).unwrap();
        ear.take().replace("job begins, copy begins, ", "")
    };
    assert_eq!(
        heard(Stream::of(7)),
        "from 0, to 3, from 3, to 6, from 6, to 7, copy COMPLETED with 7, job COMPLETED"
    );
    assert_eq!(
        heard(Stream {
            unreadable: vec![2],
            unprocessable: vec![1],
            unwritable: vec![4],
            ..Stream::of(5)
        }),
        "from 0, process skip item 1, read skip item 2, to 1, from 1, write skip item 4, to 2, copy COMPLETED with 4, job COMPLETED"
    );
    assert_eq!(
        heard(Stream::of(5).flaky(READ, &[5])),
        "from 0, to 3, read error flaky 5, copy FAILED with 3, job FAILED"
    );
    assert_eq!(
        heard(Stream::of(5).flaky(WRITE, &[1])),
        "from 0, write error flaky 1, copy FAILED, job FAILED"
    );
    assert_mentions(
        heard(Stream { unprocessable: vec![1, 2, 3, 4], ..Stream::of(5) }),
        &["process error bad 4, copy FAILED"],
    );
}

#[test]
fn s7_s10_a_time_limit_closes_a_chunk() {
    chunk_job!(size = 40, time_limit = "10s");
    let slow = || Stream { read_time: Duration::from_millis(510), ..Stream::of(30) };
    let stream = slow().flaky(READ, &[12]);
    check::<job>(job, &stream, 40, &["FAILED", "COMPLETED read 30 written 30 commits 2"]);
    assert_eq!(stream.write_starts(), [1, 21]);
}

#[test]
fn s8_s9_a_restart_goes_on_from_the_last_whole_chunk() {
    chunk_job!();
    for (size, first, position, starts) in
        [(7, 1, 7, &[8, 15, 22, 29][..]), (10, 1, 10, &[11, 21]), (5, 2, 10, &[11, 16, 21, 26])]
    {
        let stream = Stream::of(30).flaky(READ, &[12]);
        let failed = format!("FAILED read {position} written {position} commits {first}");
        let mut harness = check::<job>(job, &stream, size, &[&failed]);
        stream.write_starts();
        let counts = harness.run(|| job(&stream)).unwrap().returned.unwrap();
        assert_eq!((counts.read, counts.rollbacks, stream.write_starts()), (30, 1, starts.into()));
        assert_eq!(*stream.seeks.lock(), [position]);
        stream.assert_written_except(&[]);
    }
}

#[test]
fn a_failed_chunk_is_not_checkpointed() {
    chunk_job!();
    let stream = Stream::of(10).flaky(WRITE, &[5]);
    check::<job>(
        job,
        &stream,
        3,
        &["FAILED read 3 written 3 commits 1", "COMPLETED read 10 written 10 commits 4"],
    );
    assert_eq!(*stream.seeks.lock(), [3]);
    stream.assert_written_except(&[]);
}

#[test]
fn s13_s14_s15_only_the_guilty_items_are_skipped() {
    chunk_job!(skip(limit = 1000));
    let reads = Stream { unreadable: vec![2, 4, 5, 13], ..Stream::of(30) };
    check::<job>(job, &reads, 30, &["COMPLETED read 26 written 26 read_skips 4 commits 1"]);
    let maps = Stream { unprocessable: vec![8, 14], ..Stream::of(30) };
    let harness =
        check::<job>(job, &maps, 30, &["COMPLETED read 30 written 28 process_skips 2 commits 1"]);
    assert_eq!(rejects(&harness), ["process item 8: bad 8", "process item 14: bad 14"]);
    let writes = Stream { unwritable: vec![7, 16, 17, 27], ..Stream::of(30) };
    check::<job>(job, &writes, 3, &["COMPLETED read 30 written 26 write_skips 4 commits 10"]);
    writes.assert_written_except(&[7, 16, 17, 27]);
}

#[test]
fn s18_skip_covers_only_bad_records_of_the_kinds_asked_for() {
    #[chunk(skip(limit = 9))]
    fn any_kind(fail: &(dyn Fn() -> Result<()> + Sync)) -> Result<Counts> {
        vec![()].try_map(|()| fail()).write(&mut Vec::new())
    }
    #[chunk(skip(limit = 9, on = Bad))]
    fn one_kind(fail: &(dyn Fn() -> Result<()> + Sync)) -> Result<Counts> {
        vec![()].try_map(|()| fail()).write(&mut Vec::new())
    }
    assert_eq!(any_kind(&|| bail!("odd")).unwrap().skipped, 1);
    assert!(any_kind(&|| Err(io::Error::other("disk")).context("while looking up")).is_err());
    assert!(any_kind(&|| Err(Bad(1)).transient()).is_err());
    assert_mentions(any_kind(&|| panic!("bug")).unwrap_err(), &["item 1: panicked: bug"]);
    assert_eq!(one_kind(&|| Err(Bad(1)).context("wrapped")).unwrap().skipped, 1);
    assert!(one_kind(&|| bail!("odd")).is_err());
    assert!(vec![1].try_map(|n| Err::<(), _>(Bad(n).into())).write(&mut Vec::new()).is_err());
}

#[test]
fn a_write_is_narrowed_only_if_it_can_be_skipped_and_rolled_back() {
    chunk_job!((skip(limit = 9)), |stream| stream.items().write(stream.sink::<false>()));
    let stream = Stream { unwritable: vec![3], ..Stream::of(5) };
    assert_mentions(
        job(&stream).unwrap_err(),
        &["cannot write the chunk that starts at item 1: bad 3"],
    );
    assert_eq!(stream.write_starts(), [1]);
}

#[test]
fn a_fatal_write_error_is_not_narrowed() {
    chunk_job!(skip(limit = 9));
    let stream = Stream::of(5).flaky(WRITE, &[3]);
    assert!(job(&stream).is_err());
    assert_eq!(stream.write_starts(), [1]);
}

#[test]
fn skips_do_not_shift_the_restart_point_and_the_limit_counts_per_instance() {
    chunk_job!(size = 5, skip(limit = 3));
    let mut stream = Stream { unwritable: vec![2, 3, 7, 11], ..Stream::of(15) };
    let failed = "FAILED read 10 written 7 write_skips 3 commits 2";
    let mut harness = check::<job>(job, &stream, 5, &[failed, failed]);
    stream.unwritable.pop();
    harness.run(|| job(&stream)).unwrap();
    stream.assert_written_except(&[2, 3, 7]);
    assert_eq!(
        rejects(&harness),
        ["write item 2: bad 2", "write item 3: bad 3", "write item 7: bad 7"]
    );
}

#[test]
fn what_narrowing_wrote_before_a_failure_is_not_written_again() {
    chunk_job!(size = 5, skip(limit = 1));
    for (still_bad, limit) in [(vec![2], 1), (vec![2, 3], 2)] {
        let mut stream = Stream { unwritable: vec![2, 3], ..Stream::of(5) };
        let mut harness = Harness::new::<job>();
        assert_mentions(
            harness.run(|| job(&stream)).unwrap().report.error.unwrap(),
            &["item 3", "--skip-limit", "bad 3"],
        );
        stream.unwritable = still_bad;
        let counts = harness
            .options(RunOptions::new().skip_limit(limit))
            .run(|| job(&stream))
            .unwrap()
            .returned
            .unwrap();
        stream.assert_written_except(&stream.unwritable);
        assert_eq!((counts.written, rejects(&harness).len() as u64), (5 - limit, limit));
    }
}

#[test]
fn s19_s20_s21_retries_count_per_item_or_chunk() {
    chunk_job!((retry(limit = 1)), |stream| {
        let ask = |&n: &u32, _: &str| {
            StepContext::current().count("asked", 1);
            stream.stumble(CALL, n).map(|()| n)
        };
        stream.items().call(ask).write(stream.sink::<false>())
    });
    for (phase, name) in [(READ, "read"), (CALL, "process"), (WRITE, "write")] {
        let (stream, ear) = (Stream::of(30).flaky(phase, &[9, 14, 23]), Ear::default());
        let mut harness = Harness::new::<job>().listener(ear.clone());
        let trial = harness.options(RunOptions::new().chunk_size(5)).run(|| job(&stream)).unwrap();
        assert_eq!(summary(&trial), "COMPLETED read 30 written 30 commits 6 retries 3");
        assert_eq!(
            (
                ear.take().matches(&format!("{name} retry 1")).count(),
                trial.steps[0].counts.counter("asked")
            ),
            (3, 30)
        );
        stream.assert_written_except(&[]);
        assert_mentions(job(&Stream::of(30).flaky(phase, &[9, 9])).unwrap_err(), &["flaky 9"]);
    }
}

#[test]
fn one_input_may_give_many_outputs_each_skipped_on_its_own() {
    chunk_job!((size = 2, skip(limit = 1)), |stream| {
        stream
            .items()
            .flat_map(|n| [&[][..], &[20], &[30, 31, 32]][n as usize - 1].to_vec())
            .write(stream.sink::<true>())
    });
    let stream = Stream { unwritable: vec![31], ..Stream::of(3) };
    let mut harness = Harness::new::<job>();
    harness.crash_at(Point::Chunk("copy", 2)).run(|| job(&stream)).unwrap();
    assert_eq!(
        summary(&harness.run(|| job(&stream)).unwrap()),
        "COMPLETED read 3 written 3 filtered 1 write_skips 1 commits 2"
    );
    assert_eq!(*stream.written.lock(), [20, 30, 32]);
}

#[test]
fn a_crash_repeats_at_most_one_chunk_under_its_id_whatever_the_new_size() {
    chunk_job!(time_limit = "3s");
    for write in 2..14 {
        let mut stream = Stream { read_time: Duration::from_secs(1), ..Stream::of(11) };
        let mut harness = Harness::new::<job>();
        harness
            .options(RunOptions::new().chunk_size(4))
            .crash_at(Point::BeforeWrite(write))
            .run(|| job(&stream))
            .unwrap();
        stream.read_time = Duration::ZERO;
        if harness.operator().unwrap().run(1).unwrap().exit_code.is_none() {
            harness.options(RunOptions::new().chunk_size(2)).run(|| job(&stream)).unwrap();
        }
        let (attempts, mut by_id) = (stream.attempts.into_inner(), HashMap::new());
        for (id, items) in &attempts {
            assert_eq!(*by_id.entry(id).or_insert(items), items);
        }
        let mut once: Vec<u32> = by_id.values().copied().flatten().copied().collect();
        once.sort_unstable();
        assert_eq!(once, (1..=11).collect::<Vec<_>>());
        assert!(attempts.len() <= by_id.len() + 1);
    }
}

#[test]
fn a_writer_that_fails_to_finish_fails_the_step_and_gets_nothing_twice() {
    chunk_job!();
    let stream = Stream::of(4).flaky(WRITE, &[0]);
    check::<job>(
        job,
        &stream,
        3,
        &["FAILED read 4 written 4 commits 2", "COMPLETED read 4 written 4 commits 2"],
    );
    stream.assert_written_except(&[]);
}

#[test]
fn a_signal_stops_at_a_chunk_boundary() {
    chunk_job!(size = 3);
    let (mut harness, stream) = (Harness::new::<job>(), Stream::of(10));
    let stopped = harness.stop_at(Point::Chunk("copy", 2)).run(|| job(&stream)).unwrap();
    assert_eq!(summary(&stopped), "STOPPED read 6 written 6 commits 2");
    harness.run(|| job(&stream)).unwrap();
    stream.assert_written_except(&[]);
}

#[test]
fn a_handler_after_committed_rows_makes_the_operator_choose() {
    chunk_job!(size = 3);
    #[step]
    fn clean_up() -> Result<()> {
        Ok(())
    }
    #[step]
    fn verify(counts: Counts) -> Result<Counts> {
        Ok(counts)
    }
    #[job]
    fn flow(#[param(from = &Stream::default())] stream: &Stream) -> Result<Counts> {
        verify(copy(stream)?)
    }
    #[job]
    fn careful(#[param(from = &Stream::default())] stream: &Stream) -> Result<Counts> {
        let result = flow(stream);
        if result.is_err() {
            clean_up()?;
        }
        result
    }
    let (mut harness, stream) = (Harness::new::<careful>(), Stream::of(9));
    harness.fail_at(Point::Before("verify")).run(|| careful(&stream)).unwrap();
    assert_mentions(harness.run(|| careful(&stream)).unwrap_err(), &["flow/copy wrote 9 items"]);

    let (mut harness, stream) = (Harness::new::<careful>(), Stream::of(9).flaky(WRITE, &[5]));
    harness.run(|| careful(&stream)).unwrap();
    assert_mentions(
        harness.run(|| careful(&stream)).unwrap_err(),
        &["wrote 3 items", "`redo 1 flow/copy`", "`resume 1`"],
    );
    assert_eq!(harness.resume(|| careful(&stream)).unwrap().ran(), ["flow/copy", "flow/verify"]);
    stream.assert_written_except(&[]);
}

#[test]
fn a_vec_as_destination_starts_over_and_a_second_pipeline_is_an_error() {
    chunk_job!((size = 2), |stream| {
        let mut all = Vec::new();
        let counts = stream.items().write(&mut all)?;
        ensure!(all == [1, 2, 3, 4, 5], "lost some");
        let unseen_by_the_compiler = || all.write(&mut Vec::new());
        assert_mentions(unseen_by_the_compiler().unwrap_err(), &["runs a second pipeline"]);
        Ok(counts)
    });
    check::<job>(
        job,
        &Stream::of(5).flaky(READ, &[4]),
        2,
        &["FAILED", "COMPLETED read 5 written 5 commits 3"],
    );
}

#[test]
fn a_vec_whose_order_has_changed_is_refused() {
    chunk_job!((size = 2), |stream| stream.unreadable.clone().write(stream.sink::<false>()));
    for stumble in [1, 3] {
        let mut stream =
            Stream { unreadable: vec![1, 2, 3], ..Stream::of(3) }.flaky(WRITE, &[stumble]);
        let mut harness = Harness::new::<job>();
        harness.run(|| job(&stream)).unwrap();
        stream.unreadable.reverse();
        assert_eq!(harness.run(|| job(&stream)).unwrap().exit_code, Some(6));
        stream.unreadable.reverse();
        harness.run(|| job(&stream)).unwrap();
        stream.assert_written_except(&[]);
    }
}
