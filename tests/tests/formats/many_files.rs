//! Globs, rolling output, several destinations and joins, across restarts.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use batch_core::Status;
use batch_core::operator::RunOptions;
use batch_core::prelude::*;
use batch_core::testing::{Harness, Point};
use batch_core::{adapt, route, tee};
use batch_tests::{Folder, assert_mentions};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{recorded, skipping};

#[derive(Clone, Deserialize, Serialize)]
struct Row {
    key: u32,
    text: String,
}

#[test]
fn a_globs_list_is_fixed_at_first() {
    let (folder, mut harness) = (Folder::default(), Harness::new::<recorded>());
    let body =
        || Csv::read::<Row>(folder.path("*.csv")).glob().write(Csv::create(folder.path("all.csv")));
    assert_mentions(skipping(&body).unwrap_err(), &["no file matches", "*.csv"]);

    folder.write("b.csv", "text;key\r\nc;3\r\nd;4\r\ne;5");
    folder.write("a.csv", "key,text\n1,a");
    folder.write("c.csv", "key,text\n");
    folder.write(".hidden.csv", "key,text\n0,x\n");
    harness.crash_at(Point::Chunk("skipping", 2)).run(|| recorded(&body)).unwrap();
    folder.write("0-late.csv", "key,text\n0,x\n");
    folder.write("a.csv", "key,text\n1,ab");
    assert_mentions(harness.run(|| recorded(&body)).unwrap_err(), &["a.csv has changed"]);
    folder.write("a.csv", "key,text\n1,a");
    harness.run(|| recorded(&body)).unwrap();
    assert_eq!(folder.read("all.csv"), "key,text\n1,a\n3,c\n4,d\n5,e\n");
}

#[test]
fn rejects_under_different_headers_are_exported_file_by_file() {
    let (folder, mut harness) = (Folder::default(), Harness::new::<recorded>());
    folder.write("a.csv", "key,text\nx,1\n");
    folder.write("b.csv", "text,key\n2,y\n");
    harness
        .run(|| recorded(&|| Csv::read::<Row>(folder.path("*.csv")).glob().write(&mut Vec::new())))
        .unwrap();
    let export = |file| {
        let mut text = Vec::new();
        harness.operator().unwrap().export_rejects(1, None, file, &mut text).map(|()| text)
    };
    assert_mentions(export(None).unwrap_err(), &["a.csv and", "different headers", "--file"]);
    assert_eq!(export(Some("b.csv")).unwrap(), b"text,key\n2,y\n");
    assert_mentions(export(Some("c.csv")).unwrap_err(), &["no rejects from c.csv"]);
}

#[test]
fn rolling_output_restarts_at_a_files_boundary_and_replaces_the_earlier_set() {
    for failing in [301, 325, 400] {
        let (folder, broken) = (Folder::default(), AtomicBool::new(true));
        let mut harness = Harness::new::<recorded>();
        let old = || vec!["old"; 6].write(Lines::create(folder.path("out.txt")).roll_every(1));
        harness.run(|| recorded(&old)).unwrap();
        let body = || {
            let checked = |n: u32| {
                if n == failing && broken.swap(false, SeqCst) {
                    Err(anyhow!("once")).transient()
                } else {
                    Ok(n)
                }
            };
            let parts = Lines::create(folder.path("out.txt"))
                .roll_every(100)
                .title("top")
                .sum(|n: &u32| *n);
            (1..=400)
                .collect::<Vec<_>>()
                .try_map(checked)
                .write(parts.footer(|totals| format!("{} {}", totals.items, totals.sums[0])))
        };
        harness.options(RunOptions::new().chunk_size(50));
        assert_eq!(
            (harness.run(|| recorded(&body)).unwrap().status, folder.read("out-0001.txt")),
            (Status::Failed, "old\n".into())
        );
        harness.run(|| recorded(&body)).unwrap();

        assert_eq!(
            folder.names(),
            ["out-0001.txt", "out-0002.txt", "out-0003.txt", "out-0004.txt"]
        );
        for (part, name) in (0..).zip(folder.names()) {
            let numbers = || part * 100 + 1..=part * 100 + 100;
            assert_eq!(
                folder.read(&name),
                format!(
                    "top\n{}100 {}\n",
                    numbers().map(|n| format!("{n}\n")).collect::<String>(),
                    numbers().sum::<u32>()
                )
            );
        }
    }
}

#[test]
fn a_footer_that_fails_once_is_written_once() {
    static BROKEN: AtomicBool = AtomicBool::new(true);
    let (folder, mut harness) = (Folder::default(), Harness::new::<recorded>());
    let footer = |_: &_| if BROKEN.swap(false, SeqCst) { "☃".into() } else { "end".into() };
    let body =
        || vec![1, 2, 3].write(Lines::create(folder.path("out")).encoding("latin1").footer(footer));
    assert_mentions(harness.run(|| recorded(&body)).unwrap().report.error.unwrap(), &["footer"]);
    harness.run(|| recorded(&body)).unwrap();
    assert_eq!(folder.read("out"), "1\n2\n3\nend\n");
}

#[test]
fn an_item_that_one_side_of_a_tee_cannot_take_goes_to_neither() {
    let folder = Folder::default();
    let file = |name| Lines::create(folder.path(name));
    let body = || {
        vec!["a", "☃", "bb"].write(tee(
            route(|text: &&str| text.len() == 2, file("two"), file("other")),
            file("all").encoding("latin1"),
        ))
    };
    assert_eq!(skipping(&body).unwrap().write_skips, 1);
    assert_eq!(["two", "other", "all"].map(|name| folder.read(name)), ["bb\n", "a\n", "a\nbb\n"]);
}

#[test]
fn a_file_beside_a_failing_writer_is_still_written_exactly_once() {
    struct Service<'a>(&'a Mutex<Vec<u32>>, &'a AtomicBool);
    impl Writer for Service<'_> {
        type Item = u32;
        const ROLLS_BACK: bool = true;
        fn write(&mut self, chunk: &Chunk<u32>) -> Result<()> {
            ensure!(!(chunk.contains(&30) && self.1.swap(false, SeqCst)), "down");
            self.0.lock().extend(chunk.iter());
            Ok(())
        }
    }
    let (folder, sent, down, mut harness) =
        (Folder::default(), Mutex::default(), AtomicBool::new(true), Harness::new::<recorded>());
    let body = || {
        vec![1, 2, 3, 4, 5].write(tee(
            Lines::create(folder.path("out")).roll_every(3),
            adapt(|n: u32| n * 10, Service(&sent, &down)),
        ))
    };
    assert_eq!(
        [(); 2].map(|()| harness.run(|| recorded(&body)).unwrap().status),
        [Status::Failed, Status::Completed]
    );
    assert_eq!(
        (folder.read("out-0001") + &folder.read("out-0002"), sent.into_inner()),
        ("1\n2\n3\n4\n5\n".into(), vec![10, 20, 30, 40, 50])
    );
}

#[test]
fn a_join_resumes_anywhere() {
    let folder = Folder::default();
    let rows = |keys: Vec<u32>| {
        keys.iter().fold("key,text\n".to_owned(), |text, key| format!("{text}{key},t\n"))
    };
    let (left_keys, right_keys): (Vec<u32>, Vec<u32>) =
        ((0..900).map(|n| n / 3 * 2).collect(), (0..300).map(|n| n * 3).collect());
    let (left, right) = (
        folder.write("left", rows(left_keys.clone())),
        folder.write("right", rows(right_keys.clone())),
    );
    let describe = |joined: Joined<Row, Row>| match joined {
        Joined::Left(row) => (row.key, 'L'),
        Joined::Both(row, _) => (row.key, 'B'),
        Joined::Right(row) => (row.key, 'R'),
    };
    let body = || {
        Csv::read(&left)
            .merge_join(Csv::read(&right), |row: &Row| row.key, |row: &Row| row.key)
            .map(describe)
            .write(Csv::create(folder.path("out")))
    };
    let mut harness = Harness::new::<recorded>();
    for chunk in (2..550).step_by(7) {
        assert_eq!(
            harness
                .stop_at(Point::Chunk("skipping", chunk))
                .run(|| recorded(&body))
                .unwrap()
                .status,
            Status::Stopped
        );
    }
    harness.run(|| recorded(&body)).unwrap();

    let from_left =
        left_keys.iter().map(|key| (*key, if right_keys.contains(key) { 'B' } else { 'L' }));
    let mut expected: Vec<_> = from_left
        .chain(right_keys.iter().filter(|key| !left_keys.contains(key)).map(|key| (*key, 'R')))
        .collect();
    expected.sort_unstable();
    assert_eq!(
        folder.read("out"),
        expected.iter().map(|(key, side)| format!("{key},{side}\n")).collect::<String>()
    );
}

#[test]
fn a_join_insists_on_order_and_on_every_record() {
    let folder = Folder::default();
    let join = |left: &'static str, right: Vec<u32>| {
        let path = folder.write("left", left);
        skipping(&|| {
            Csv::read(&path).merge_join(right.clone(), |n: &u32| *n, |n| *n).write(&mut Vec::new())
        })
        .unwrap_err()
    };
    assert_mentions(join("2\n1\n", vec![]), &["left, line 2: the key 1 comes after 2; sort"]);
    assert_mentions(join("1\n", vec![1, 1]), &["item 2", "unique keys"]);
    assert_mentions(join("1\nx\n", vec![1]), &["left, line 2", "expected a whole number"]);
}

#[test]
fn an_iterator_over_a_missing_file_yields_the_error() {
    let folder = Folder::default();
    assert_mentions(
        Lines::read(folder.path("none")).into_iter().next().unwrap().unwrap_err(),
        &["cannot read"],
    );
}
