//! Chunks that would not fit in memory: wide records, and items that become many.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use batch_core::operator::RunOptions;
use batch_core::prelude::*;
use batch_core::testing::Harness;
use batch_tests::{Folder, assert_mentions};
use parking_lot::Mutex;

use crate::listeners::Ear;
use crate::stream::*;

/// Rows from 1 on, each with this many kilobytes of padding.
fn padded(kilobytes: &[usize]) -> String {
    (1..).zip(kilobytes).map(|(id, width)| format!("{id},x{}\n", "x".repeat(width << 10))).collect()
}

#[test]
fn a_chunk_of_wide_records_ends_early_and_is_cut_the_same_again() {
    #[chunk(size = 4)]
    fn copy(input: &Path, stream: &Stream) -> Result<Counts> {
        Csv::read(input).map(|(id, _): (u32, String)| id).write(stream.sink::<false>())
    }
    #[job]
    fn job(
        #[param(from = (Path::new(""), &Stream::default()))] with: (&Path, &Stream),
    ) -> Result<Counts> {
        copy(with.0, with.1)
    }
    let (folder, stream) = (Folder::default(), Stream::of(10).flaky(WRITE, &[5, 7]));
    let mut harness = Harness::new::<job>();
    // The records of a chunk that has failed may shrink or grow.
    for widths in [
        [0, 0, 0, 0, 1100, 1100, 0, 0, 0, 0],
        [0, 0, 0, 0, 0, 0, 0, 0, 0, 0],
        [0, 0, 0, 0, 0, 0, 3000, 0, 0, 0],
    ] {
        let input = folder.write("in.csv", padded(&widths));
        harness.run(|| job((&input, &stream))).unwrap();
    }
    assert_eq!(stream.write_starts(), [1, 5, 5, 7, 7]);
    stream.assert_written_except(&[]);
}

#[test]
fn a_joined_record_is_as_wide_as_both_of_its_sides() {
    let (folder, stream) = (Folder::default(), Stream::of(5));
    let input = folder.write("in.csv", padded(&[600; 5]));
    let side = || Csv::read::<(u32, String)>(&input);
    let id = |joined| if let Joined::Both((id, _), _) = joined { id } else { 0 };
    let joined = side().merge_join(side(), |row| row.0, |row| row.0);
    joined.map(id).write(stream.sink::<false>()).unwrap();
    assert_eq!(stream.write_starts(), [1, 3, 5]);
    stream.assert_written_except(&[]);
}

/// The numbers from 0 to 99,999, from 300 records of which two make nearly all.
fn bursts() -> impl Pipeline<Item = u32> {
    let start = |record: u32| match record {
        0..=150 => record,
        151..=255 => 50_000 + record,
        _ => 99_700 + record,
    };
    (0..300).collect::<Vec<_>>().flat_map(move |record| start(record)..start(record + 1))
}

#[test]
fn a_chunk_that_is_written_in_parts_is_still_all_or_nothing() {
    #[chunk(size = 10, skip(limit = 2))]
    fn spread(output: &Path, stream: &Stream) -> Result<Counts> {
        bursts()
            .try_map(|n| stream.stumble(READ, n).map(|()| n))
            .scan(0, |seen: &mut u32, n| {
                *seen += 1;
                StepContext::current().count("seen", 1);
                Ok([(n, *seen)])
            })
            .try_map(|(n, seen)| {
                stream.stumble(WRITE, n)?;
                ensure!(n % 50_000 != 200, Bad(n));
                Ok(format!("{n} {seen} {}", "x".repeat(400)))
            })
            .write(Lines::create(output))
    }
    #[job]
    fn job(
        #[param(from = (Path::new(""), &Stream::default()))] with: (&Path, &Stream),
    ) -> Result<Counts> {
        spread(with.0, with.1)
    }
    #[chunk]
    fn check(output: &Path) -> Result<Vec<String>> {
        Lines::read(output).fold(Vec::new(), |lines, line| lines.push(line.replace('x', "")))
    }
    let kept = (0..100_000).filter(|n| n % 50_000 != 200);
    let expected: Vec<_> = kept.map(|n| format!("{n} {} ", n + 1)).collect();
    for (name, threads, interval) in [("out.txt", 1, 0), ("out.txt.zst", 3, 100)] {
        let stream = Stream::default().flaky(READ, &[45_000]).flaky(WRITE, &[95_000]);
        let (folder, interval) = (Folder::default(), Duration::from_millis(interval));
        let mut harness = Harness::new::<job>().checkpoint_interval(interval);
        harness.options(RunOptions::new().threads(threads));
        let output = folder.path(name);
        let mut run = || harness.run(|| job((&output, &stream))).unwrap();
        assert_eq!(summary(&run()), "FAILED read 150 written 150 commits 15");
        assert_eq!(summary(&run()), "FAILED read 250 written 50248 process_skips 2 commits 25");
        let counts = run().returned.unwrap();
        assert_eq!((counts.written, counts.skipped), (99_998, 2));
        assert_eq!((counts.commits, counts.counter("seen")), (30, 100_000));
        assert!(check(&output).unwrap() == expected);
    }
}

#[test]
fn a_chunk_in_parts_is_announced_once() {
    #[chunk(size = 2, listener = ear.clone())]
    fn spread(output: &Path, ear: &Ear) -> Result<Counts> {
        let line = "x".repeat(1 << 20);
        vec![1, 30, 1].flat_map(|lines| vec![&line; lines]).write(Lines::create(output))
    }
    let (folder, ear) = (Folder::default(), Ear::default());
    spread(&folder.path("out.txt"), &ear).unwrap();
    assert_mentions(ear.take(), &["begins, from 0, to 31, from 31, to 32, spread COMPLETED"]);
}

#[test]
fn a_skip_ahead_of_a_scan_is_noticed_late_in_a_large_chunk() {
    chunk_job!((skip(limit = 9)), |stream| {
        let check = |bad| move |n| if n == bad { bail!(Bad(n)) } else { Ok(n) };
        let scanned = bursts().try_map(check(40_000)).scan((), |(), n| Ok([n]));
        scanned.try_map(check(500)).write(stream.sink::<false>())
    });
    let failed = Harness::new::<job>().run(|| job(&Stream::default())).unwrap();
    assert_mentions(
        failed.error.as_ref().unwrap(),
        &["item 151", "`scan` would lack it", "bad 40000"],
    );
}

#[test]
fn items_keep_their_ids_however_their_block_is_sent() {
    type Ids = Mutex<HashMap<u32, String>>;
    #[chunk(size = 1)]
    fn send(ids: &Ids, stream: &Stream) -> Result<u64> {
        let ask = |&n: &u32, id: &str| {
            assert_eq!(ids.lock().entry(n).or_insert_with(|| id.into()), id);
            stream.stumble(CALL, n).map(|()| u64::from(n))
        };
        bursts().call(ask).concurrency(8).fold(0, |sum, n| *sum += n)
    }
    #[job]
    fn job(
        #[param(from = (&Ids::default(), &Stream::default()))] with: (&Ids, &Stream),
    ) -> Result<u64> {
        send(with.0, with.1)
    }
    let (ids, stream) = (Ids::default(), Stream::default().flaky(CALL, &[50_152]));
    let mut harness = Harness::new::<job>();
    let failed = harness.run(|| job((&ids, &stream))).unwrap();
    assert_eq!(summary(&failed), "FAILED read 152 written 50152 commits 152");
    assert_eq!(harness.run(|| job((&ids, &stream))).unwrap().returned, Some(4_999_950_000));
}

#[test]
fn a_chunk_that_must_be_held_whole_has_a_limit() {
    let error = vec![()].flat_map(|()| 0_u64..).call(|_, _| Ok(())).fold((), |(), ()| {});
    assert_mentions(error.unwrap_err(), &["item 1", "more than 1000000 items", "`call`"]);

    chunk_job!((size = 2), |stream| {
        let many = |n| std::iter::repeat_n(n, if n < 3 { 1 } else { 500_002 });
        stream.items().flat_map(many).write(stream.sink::<false>())
    });
    let (mut harness, stream) = (Harness::new::<job>(), Stream::of(4));
    let failed = harness.run(|| job(&stream)).unwrap();
    assert_mentions(failed.error.as_ref().unwrap(), &["item 4", "lower `--chunk-size`"]);
    harness.options(RunOptions::new().chunk_size(1)).run(|| job(&stream)).unwrap();
    assert_eq!(stream.write_starts(), [1, 3, 4]);
}
