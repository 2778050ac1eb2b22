//! Which files a pattern stands for, and which a step may replace.

use std::fs;

use batch_core::operator::{Retention, RunOptions};
use batch_core::prelude::*;
use batch_core::testing::{Harness, Point};
use batch_tests::{Folder, assert_mentions};
use serde::{Deserialize, Serialize};

use crate::{Body, recorded};

#[derive(Debug, Deserialize, PartialEq, Serialize)]
struct Row {
    n: u32,
}

/// A folder, and the store of a job that runs there every night.
struct Nightly(Harness);

impl Nightly {
    fn new() -> (Self, Folder) {
        (Self(Harness::new::<recorded>()), Folder::default())
    }

    /// How many items it has read.
    #[track_caller]
    fn completes(&mut self, body: Body) -> u64 {
        let run = self.0.run(|| recorded(body)).unwrap();
        assert_eq!(run.error, None);
        run.steps[0].counts.read
    }

    #[track_caller]
    fn is_refused(&mut self, folder: &Folder, body: Body, words: &[&str]) {
        let visible = || {
            let names = folder.names().into_iter().filter(|name| !name.starts_with('.'));
            names.map(|name| (folder.read(&name), name)).collect::<Vec<_>>()
        };
        let before = visible();
        let run = self.0.run(|| recorded(body)).unwrap();
        assert_eq!((run.exit_code, visible()), (Some(6), before));
        assert_mentions(run.error.as_ref().unwrap(), words);
    }
}

fn merge(folder: &Folder, pattern: &str, output: &str) -> Result<Counts> {
    Csv::read::<Row>(folder.path(pattern)).glob().write(Csv::create(folder.path(output)))
}

fn roll(folder: &Folder, files: u32) -> Result<Counts> {
    (0..files).collect::<Vec<_>>().write(Lines::create(folder.path("inv.csv")).roll_every(1))
}

#[test]
fn a_glob_reads_date_stamped_inputs_and_not_the_rolled_output_beside_them() {
    let (mut nightly, folder) = Nightly::new();
    for name in ["sales-20270103.csv", "sales-2026.csv", "sales-east.csv"] {
        folder.write(name, "n\n1\n2\n3\n");
    }
    let body = || {
        let parts = Csv::create(folder.path("sales.csv")).roll_every(4);
        Csv::read::<Row>(folder.path("sales-*.csv")).glob().write(parts)
    };
    assert_eq!([nightly.completes(&body), nightly.completes(&body)], [9, 9]);
    assert_eq!(folder.names().len(), 6);
}

#[test]
fn a_glob_leaves_out_what_it_has_fed_before_but_not_what_the_step_made_of_other_input() {
    let (mut nightly, folder) = Nightly::new();
    folder.write("a.txt", "n\n1\n");
    nightly.completes(&|| merge(&folder, "*.txt", "a.csv"));
    assert_eq!(nightly.completes(&|| merge(&folder, "*.csv", "monday.csv")), 1);
    assert_eq!(nightly.completes(&|| merge(&folder, "*.csv", "tuesday.csv")), 1);
}

#[test]
fn a_rolled_set_replaces_only_what_this_job_wrote() {
    let (mut nightly, folder) = Nightly::new();
    for number in 1..=3 {
        folder.write(&format!("inv-000{number}.csv"), "theirs");
    }
    nightly.is_refused(&folder, &|| roll(&folder, 1), &["inv-0001.csv", "move it away"]);
    fs::remove_file(folder.path("inv-0001.csv")).unwrap();
    nightly.completes(&|| roll(&folder, 1));
    assert_eq!([folder.read("inv-0002.csv"), folder.read("inv-0003.csv")], ["theirs"; 2]);
}

#[test]
fn a_rolled_set_replaces_last_nights_after_a_purge_a_copy_and_a_partial_collection() {
    let (mut nightly, folder) = Nightly::new();
    nightly.completes(&|| roll(&folder, 5));
    assert_eq!(nightly.0.operator().unwrap().purge(Retention::default()).unwrap(), 1);
    fs::remove_file(folder.path("inv-0003.csv")).unwrap();
    fs::rename(folder.write("copy", folder.read("inv-0001.csv")), folder.path("inv-0001.csv"))
        .unwrap();
    nightly.completes(&|| roll(&folder, 2));
    assert_eq!(folder.names(), ["inv-0001.csv", "inv-0002.csv"]);

    folder.write("inv-0002.csv", "corrected by hand");
    nightly.is_refused(&folder, &|| roll(&folder, 1), &["inv-0002.csv", "--force"]);
}

#[test]
fn a_new_run_replaces_the_set_of_one_that_crashed_anywhere() {
    for write in 1..9 {
        let (mut nightly, folder) = Nightly::new();
        nightly.completes(&|| roll(&folder, 3));
        let longer = || {
            (7..11).collect::<Vec<_>>().write(Lines::create(folder.path("inv.csv")).roll_every(1))
        };
        nightly.0.crash_at(Point::AfterWrite(write)).run(|| recorded(&longer)).unwrap();
        nightly.0.options(RunOptions::new().again());
        nightly.completes(&|| roll(&folder, 2));
        let visible = folder.names().into_iter().filter(|name| !name.starts_with('.'));
        assert_eq!(visible.count(), 2, "{write}");
    }
}

#[test]
fn a_step_does_not_replace_its_own_input_unless_it_says_so() {
    let (mut nightly, folder) = Nightly::new();
    let jan = folder.write("jan.csv", "n\n1\n");
    folder.write("feb.csv", "n\n2\n");
    std::os::unix::fs::symlink(&jan, folder.path("link")).unwrap();
    let words = ["the step reads", "jan.csv", "`.in_place()`"];
    nightly.is_refused(&folder, &|| merge(&folder, "*.csv", "jan.csv"), &words);
    let through_link = || Csv::read::<Row>(folder.path("link")).write(Csv::create(&jan));
    nightly.is_refused(&folder, &through_link, &words);
    let by_iterator =
        || Csv::read::<Row>(&jan).into_iter().collect::<Result<Vec<_>>>()?.write(Csv::create(&jan));
    nightly.is_refused(&folder, &by_iterator, &words);

    let meant =
        || Csv::read::<Row>(folder.path("*.csv")).glob().write(Csv::create(&jan).in_place());
    assert_eq!([nightly.completes(&meant), nightly.completes(&meant)], [2, 3]);
}

#[test]
fn a_folder_that_exists_is_no_pattern_and_an_extension_has_either_case() {
    let folder = Folder::default();
    for (name, n) in
        [("in[2027]/a.csv", 1), ("in[2027]/B.CSV", 2), ("in2/a.csv", 3), ("in2/[x].csv", 4)]
    {
        fs::create_dir_all(folder.path(name).parent().unwrap()).unwrap();
        folder.write(name, format!("n\n{n}\n"));
    }
    let read = |pattern| -> Vec<u32> {
        Csv::read::<Row>(folder.path(pattern))
            .glob()
            .into_iter()
            .map(|row| row.unwrap().n)
            .collect()
    };
    assert_eq!(read("in[2027]/*.csv"), [2, 1]);
    assert_eq!(read("in[0-9]/a.csv"), [3]);
    assert_eq!(read("in2/[x].csv"), [4]);
    assert_eq!(read("**/a.csv"), [3, 1]);
}

#[test]
fn an_input_without_even_a_header_replaces_nothing_unless_we_wrote_it_so() {
    for nothing in ["", "\u{feff}\r\n"] {
        let (mut nightly, folder) = Nightly::new();
        folder.write("in.txt", nothing);
        folder.write("out.csv", "yesterday");
        let failed = nightly.0.run(|| recorded(&|| merge(&folder, "in.txt", "out.csv"))).unwrap();
        assert_mentions(failed.error.as_ref().unwrap(), &["in.txt is empty", "header"]);
        assert_eq!(folder.read("out.csv"), "yesterday");

        folder.write("in.txt", "n\n");
        nightly.completes(&|| merge(&folder, "in.txt", "out.csv"));
        assert_eq!(folder.read("out.csv"), "");
        assert_eq!(nightly.completes(&|| merge(&folder, "out.csv", "next.csv")), 0);
    }
}

#[test]
fn an_iterator_goes_on_after_a_bad_record_and_ends_after_a_broken_file() {
    let folder = Folder::default();
    let items = |text| {
        Csv::read::<Row>(folder.write("in.csv", text))
            .into_iter()
            .map(|row| row.ok().map(|row| row.n))
    };
    assert!(items("n\n1\n2\nx\n4\n").eq([Some(1), Some(2), None, Some(4)]));
    assert!(items("n\n1\n\"2\n3\n").eq([Some(1), None]));
}
