//! What one step has read or written, and what a later step or execution makes of that.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use batch_core::Status;
use batch_core::operator::{Redo, RunOptions};
use batch_core::prelude::*;
use batch_core::testing::{Harness, Point};
use batch_tests::{Folder, assert_mentions};

type Code<'a> = &'a (dyn Fn() -> Result<u64> + Sync);

const NOTHING: Code = &|| Ok(0);

#[step]
fn plain(code: Code) -> Result<u64> {
    code()
}

#[chunk(size = 1)]
fn chunked(code: Code) -> Result<u64> {
    code()
}

#[job]
fn plain_then_chunked(#[param(from = [NOTHING; 2])] code: [Code<'_>; 2]) -> Result<u64> {
    Ok(plain(code[0])? + chunked(code[1])?)
}

#[job]
fn two_chunked(#[param(from = [NOTHING; 2])] code: [Code<'_>; 2]) -> Result<u64> {
    let total = 'first: { chunked(code[0])? };
    Ok(total + 'second: { chunked(code[1])? })
}

fn numbers(path: impl AsRef<Path>) -> batch_core::io::FileReader<u64, Csv> {
    Csv::read(path)
}

fn sum(path: impl AsRef<Path>) -> Result<u64> {
    numbers(path).glob().fold(0, |sum, n| *sum += n)
}

fn first(path: impl AsRef<Path>) -> Result<u64> {
    numbers(path).into_iter().next().context("empty")?
}

#[test]
fn what_a_plain_step_has_read_in_any_way_must_not_change_before_a_resume() {
    let ways: [fn(PathBuf) -> Result<u64>; 3] =
        [sum, first, |path| numbers(path).into_iter().sum()];
    for read in ways {
        let (folder, mut harness) = (Folder::default(), Harness::new::<plain_then_chunked>());
        let path = folder.write("rates", "1\n0\n0\n");
        let job = || plain_then_chunked([&|| read(path.clone()), NOTHING]);
        harness.fail_at(Point::Before("chunked")).run(job).unwrap();
        folder.write("rates", "2\n0\n0\n");
        assert_mentions(harness.run(job).unwrap_err(), &["rates has changed", "`redo 1 plain`"]);
        harness.operator().unwrap().redo(1, "plain", Redo::Onwards).unwrap().apply().unwrap();
        assert_eq!(harness.run(job).unwrap().returned, Some(2));
    }
}

#[test]
fn a_step_that_looked_at_the_top_of_a_file_lets_a_later_row_be_fixed() {
    let (folder, mut harness) = (Folder::default(), Harness::new::<plain_then_chunked>());
    let path = folder.write("in", "1\n2\n3\nx\n");
    let job = || plain_then_chunked([&|| first(&path), &|| Ok(first(&path)? + sum(&path)?)]);
    assert_eq!(harness.run(job).unwrap().status, Status::Failed);
    folder.edit("in", "x", "40");
    assert_eq!(harness.run(job).unwrap().returned, Some(48));
}

#[test]
fn a_plain_step_may_rewrite_what_it_has_read() {
    let (folder, mut harness) = (Folder::default(), Harness::new::<plain_then_chunked>());
    let path = folder.write("counter", "1\n");
    let advance =
        || first(&path).inspect(|n| drop(folder.write("counter", format!("{}\n", n + 1))));
    let job = || plain_then_chunked([&advance, &|| sum(&path)]);
    harness.fail_at(Point::Before("chunked")).run(job).unwrap();
    assert_eq!(harness.run(job).unwrap().returned, Some(3));
}

#[test]
fn a_table_must_not_change_under_a_half_done_pipeline_however_it_is_read() {
    let ways: [fn(&Folder) -> Result<u64>; 5] = [
        |folder| {
            let mut still_open = numbers(folder.path("rate1")).into_iter();
            let rate = still_open.next().context("none")??;
            vec![1, 1, 1].fold(0, |sum, n| *sum += n * rate)
        },
        |folder| {
            let rate = first(folder.path("rate1"))?;
            vec![1, 1, 1].fold(0, |sum, n| *sum += n * rate)
        },
        |folder| {
            let rate = OnceLock::new();
            let rate = || {
                rate.get_or_init(|| {
                    numbers(folder.path("rate1")).into_iter().flatten().sum::<u64>()
                })
            };
            vec![1, 1, 1].fold(0, |sum, n| *sum += n * rate())
        },
        |folder| {
            let rate =
                numbers(folder.path("rate*")).glob().into_iter().last().context("none")??;
            vec![1, 1, 1].fold(0, |sum, n| *sum += n * rate)
        },
        |folder| {
            let rate = first(folder.path(folder.names().last().context("none")?))?;
            vec![1, 1, 1].fold(0, |sum, n| *sum += n * rate)
        },
    ];
    for (way, changed) in ways.into_iter().zip(["rate1", "rate1", "rate1", "rate2", "rate2"]) {
        let (folder, mut harness) = (Folder::default(), Harness::new::<plain_then_chunked>());
        folder.write("rate1", "5\n0\n");
        let job = || plain_then_chunked([NOTHING, &|| way(&folder)]);
        harness.crash_at(Point::Chunk("chunked", 2)).run(job).unwrap();
        harness.crash_at(Point::Chunk("chunked", 3)).run(job).unwrap();
        folder.write(changed, "7\n0\n");
        let refused = harness.run(job).unwrap();
        assert_eq!(refused.exit_code, Some(6));
        assert_mentions(refused.error.as_ref().unwrap(), &[changed, "`redo 1 chunked`"]);
    }
}

#[test]
fn many_files_that_a_stage_reads_are_tables_unless_each_item_has_its_own() {
    for (files, exit_code) in [(10, 6), (50, 0)] {
        let (folder, mut harness) = (Folder::default(), Harness::new::<plain_then_chunked>());
        let table = |n: u64| format!("rate{}", n % files);
        (0..files).for_each(|n| drop(folder.write(&table(n), "1\n")));
        let rate = |n| numbers(folder.path(table(n))).into_iter().flatten().sum::<u64>();
        let total = || Vec::from_iter(0..50).map(rate).fold(0, |sum, n| *sum += n);
        let job = || plain_then_chunked([NOTHING, &total]);
        harness.options(RunOptions::new().threads(1));
        harness.crash_at(Point::Chunk("chunked", 48)).run(job).unwrap();
        folder.write(&table(49), "2\n");
        assert_eq!(harness.run(job).unwrap().exit_code, Some(exit_code));
    }
}

#[test]
fn a_completed_pipelines_table_may_change_unless_another_step_reads_it_too() {
    let (folder, mut harness) = (Folder::default(), Harness::new::<two_chunked>());
    let path = folder.write("rate", "5\n");
    let job = || two_chunked([&|| vec![first(&path)?].fold(0, |sum, n| *sum += n), NOTHING]);
    harness.fail_at(Point::Before("second")).run(job).unwrap();
    folder.write("rate", "7\n");
    assert_eq!(harness.run(job).unwrap().returned, Some(5));

    let price = || vec![first(&path)?].fold(0, |sum, n| *sum += n);
    harness.fail_at(Point::Before("second")).run(|| two_chunked([&price, &price])).unwrap();
    while_paused(|| folder.write("rate", "9\n"));
    let refused = harness.run(|| two_chunked([&price, &price])).unwrap();
    assert_mentions(
        refused.error.as_ref().unwrap(),
        &["rate has changed since the step first/chunked read it"],
    );
}

/// File times are coarse.
fn while_paused<T>(change: impl FnOnce() -> T) {
    std::thread::sleep(std::time::Duration::from_millis(30));
    change();
}

#[test]
fn a_link_that_has_moved_is_a_change() {
    let (folder, mut harness) = (Folder::default(), Harness::new::<two_chunked>());
    let link = folder.path("current");
    std::os::unix::fs::symlink(folder.write("monday", "1\n"), &link).unwrap();
    let job = || two_chunked([&|| sum(&link), &|| sum(&link)]);
    harness.fail_at(Point::Before("second")).run(job).unwrap();
    fs::remove_file(&link).unwrap();
    std::os::unix::fs::symlink(folder.write("tuesday", "2\n"), &link).unwrap();
    assert_mentions(harness.run(job).unwrap_err(), &["current has changed"]);
}

#[test]
fn a_pattern_has_one_list_in_a_run_until_its_files_are_gone() {
    let (folder, mut harness) = (Folder::default(), Harness::new::<two_chunked>());
    let all = || sum(folder.path("*.csv"));
    folder.write("a.csv", "1\n");
    harness.fail_at(Point::Before("second")).run(|| two_chunked([&all, &all])).unwrap();
    folder.write("unchecked.csv", "100\n");
    assert_eq!(harness.run(|| two_chunked([&all, &all])).unwrap().returned, Some(2));

    let next_delivery = || {
        folder.names().iter().try_for_each(|name| fs::remove_file(folder.path(name)))?;
        folder.write("b.csv", "5\n");
        all()
    };
    assert_eq!(harness.run(|| two_chunked([&all, &next_delivery])).unwrap().returned, Some(106));
}

#[test]
fn a_late_file_that_is_archived_unread_is_named() {
    #[job]
    fn load_and_archive(#[param(from = [NOTHING; 2])] code: [Code<'_>; 2]) -> Result<u64> {
        Ok(chunked(code[0])? + plain(code[1])?)
    }
    for (archived, exit_code) in [(&["a.csv"][..], 0), (&["a.csv", "late.csv"], 6)] {
        let (folder, mut harness) = (Folder::default(), Harness::new::<load_and_archive>());
        let archive = || {
            archived.iter().try_for_each(|name| fs::remove_file(folder.path(name)))?;
            Ok(0)
        };
        let job = || load_and_archive([&|| sum(folder.path("*.csv")), &archive]);
        folder.write("a.csv", "1\n");
        harness.fail_at(Point::Before("plain")).run(job).unwrap();
        folder.write("late.csv", "2\n");
        let resumed = harness.run(job).unwrap().report;
        assert_eq!(resumed.exit_code, Some(exit_code));
        if let Some(error) = resumed.error {
            assert_mentions(error, &["late.csv", "`resume 1`"]);
            folder.write("late.csv", "2\n");
            assert_eq!(harness.run(job).unwrap().returned, Some(1));
        }
    }
}

#[chunk]
fn export(n: u64, output: &Path) -> Result<Counts> {
    vec![n].write(Csv::create(output))
}

#[test]
fn a_step_does_not_replace_what_an_earlier_one_wrote_and_nothing_has_read() {
    #[step]
    fn export_plainly(n: u64, output: &Path) -> Result<Counts> {
        vec![n].write(Csv::create(output))
    }
    #[job]
    fn copy_all(output: &Path, plainly: bool) -> Result<()> {
        for n in 1..3 {
            if plainly {
                export_plainly(n, output)?
            } else {
                export(n, output)?
            };
        }
        Ok(())
    }
    for plainly in [false, true] {
        let (folder, mut harness) = (Folder::default(), Harness::new::<copy_all>());
        let job = || copy_all(&folder.path("out"), plainly);
        for _ in 0..2 {
            let refused = harness.run(job).unwrap();
            assert_eq!((refused.exit_code, &*folder.read("out")), (Some(6), "1\n"));
            assert_mentions(refused.error.as_ref().unwrap(), &["[1] has written", "--force"]);
        }
        assert_eq!(harness.options(RunOptions::new().force()).resume(job).unwrap().error, None);
    }
}

#[test]
fn a_scratch_file_may_be_reused_once_a_pipeline_or_a_plain_step_has_had_it() {
    #[job]
    fn send_all(
        scratch: &Path,
        plainly: bool,
        #[param(from = NOTHING)] send: Code<'_>,
    ) -> Result<u64> {
        let mut sent = 0;
        for n in 1..4 {
            export(n, scratch)?;
            sent += if plainly { plain(send)? } else { chunked(send)? };
        }
        Ok(sent)
    }
    let folder = Folder::default();
    let scratch = folder.path("scratch");
    let sends: [(bool, Code); 3] = [
        (true, &|| Ok(folder.read("scratch").trim().parse()?)),
        (false, &|| sum(&scratch)),
        (false, &|| first(&scratch)),
    ];
    for (plainly, send) in sends {
        let mut harness = Harness::new::<send_all>();
        harness
            .fail_at(Point::Before("export[2]"))
            .run(|| send_all(&scratch, plainly, send))
            .unwrap();
        assert_eq!(harness.run(|| send_all(&scratch, plainly, send)).unwrap().returned, Some(6));
    }
}

#[test]
fn giving_a_run_up_removes_the_lock_of_its_killed_writer() {
    #[job]
    fn once(output: &Path) -> Result<Counts> {
        export(1, output)
    }
    let (folder, mut harness) = (Folder::default(), Harness::new::<once>());
    harness.crash_at(Point::Chunk("export", 1)).run(|| once(&folder.path("out"))).unwrap();
    folder.write(".out.lock", "");
    harness.operator().unwrap().abandon(1).unwrap();
    assert_eq!(folder.names(), [""; 0]);
}

#[test]
fn one_list_holds_for_all_partitions() {
    #[job]
    fn check_and_load(#[param(from = NOTHING)] code: Code<'_>) -> Result<Vec<u64>> {
        'check: {
            chunked(code)?;
        }
        partition!(
            limit = 1,
            for _region in [1, 2] {
                chunked(code)
            }
        )
    }
    let (folder, mut harness) = (Folder::default(), Harness::new::<check_and_load>());
    let job = || check_and_load(&|| sum(folder.path("*.csv")));
    folder.write("a.csv", "1\n");
    harness.fail_at(Point::Before("chunked[2]")).run(job).unwrap();
    folder.write("late.csv", "100\n");
    assert_eq!(harness.run(job).unwrap().returned, Some(vec![1, 1]));
}

#[test]
fn a_glob_does_not_go_without_a_file_of_the_run_that_has_gone_in_a_pause() {
    for is_written in [false, true] {
        let (folder, mut harness) = (Folder::default(), Harness::new::<two_chunked>());
        let all = || sum(folder.path("*.csv"));
        let write = || Ok(vec![2].write(Csv::create(folder.path("b.csv")))?.written);
        let job = || two_chunked([if is_written { &write } else { &all }, &all]);
        folder.write("a.csv", "1\n");
        folder.write("b.csv", "2\n");
        harness.fail_at(Point::Before("second")).run(job).unwrap();
        fs::rename(folder.path("b.csv"), folder.path("away")).unwrap();
        assert_mentions(harness.run(job).unwrap().report.error.unwrap(), &["b.csv", "is gone"]);
        fs::rename(folder.path("away"), folder.path("b.csv")).unwrap();
        assert_eq!(harness.run(job).unwrap().error, None);
    }
}

#[test]
fn a_bad_file_that_was_moved_away_takes_force_and_a_redo_names_what_is_archived() {
    let (folder, mut harness) = (Folder::default(), Harness::new::<plain_then_chunked>());
    let job = || plain_then_chunked([NOTHING, &|| sum(folder.path("*.csv"))]);
    for (name, text) in [("a.csv", "1\n"), ("b.csv", "10\nx\n"), ("c.csv", "100\n")] {
        folder.write(name, text);
    }
    assert_eq!(harness.run(job).unwrap().exit_code, Some(1));
    fs::remove_file(folder.path("b.csv")).unwrap();
    assert_mentions(
        harness.run(job).unwrap().report.error.unwrap(),
        &["b.csv is on this run's list", "--force"],
    );
    assert_eq!(harness.options(RunOptions::new().force()).run(job).unwrap().returned, Some(111));

    fs::remove_file(folder.path("a.csv")).unwrap();
    let redo = harness.operator().unwrap().redo(1, "chunked", Redo::Onwards).unwrap();
    assert_mentions(redo.apply().unwrap_err(), &["would go without", "a.csv"]);
}

#[test]
fn a_scratch_file_that_is_not_this_runs_any_more_is_not_sent() {
    #[step]
    fn upload(file: &Path) -> Result<String> {
        Ok(fs::read_to_string(file)?)
    }
    #[job]
    fn deliver(scratch: &Path) -> Result<String> {
        export(1, scratch)?;
        upload(scratch)
    }
    let (folder, mut harness) = (Folder::default(), Harness::new::<deliver>());
    let (older, job) = (folder.write("older", "7\n"), || deliver(&folder.path("scratch")));
    harness.fail_at(Point::Before("upload")).run(job).unwrap();
    while_paused(|| fs::rename(older, folder.path("scratch")));
    assert_mentions(
        harness.run(job).unwrap().report.error.unwrap(),
        &["scratch has changed", "`redo 1 export`"],
    );
    while_paused(|| folder.write("scratch", "1\n"));
    assert_eq!(harness.run(job).unwrap().returned.as_deref(), Some("1\n"));
}

#[test]
fn a_redo_of_a_step_that_worked_in_place_takes_force() {
    let (folder, mut harness) = (Folder::default(), Harness::new::<plain_then_chunked>());
    let path = folder.write("prices", "100\n");
    let tax = || Ok(numbers(&path).map(|n| n + 10).write(Csv::create(&path).in_place())?.written);
    harness.run(|| plain_then_chunked([NOTHING, &tax])).unwrap();
    let redo = harness.operator().unwrap().redo(1, "plain", Redo::Onwards).unwrap();
    assert_mentions(redo.apply().unwrap_err(), &["its own output", "--force"]);
}

#[test]
fn again_does_not_rewrite_what_an_abandoned_run_has_rewritten_in_place() {
    let (folder, mut harness) = (Folder::default(), Harness::new::<two_chunked>());
    let path = folder.write("prices", "100\n");
    let tax = || Ok(numbers(&path).map(|n| n + 10).write(Csv::create(&path).in_place())?.written);
    let job = || two_chunked([&tax, NOTHING]);
    harness.fail_at(Point::Before("second")).run(job).unwrap();
    harness.operator().unwrap().abandon(1).unwrap();
    harness.operator().unwrap().purge(Default::default()).unwrap();
    harness.options(RunOptions::new().again());
    for _ in 0..2 {
        let refusal = harness.run(job).unwrap().report.error.unwrap();
        assert_mentions(refusal, &["run 1 has already rewritten", "--force"]);
    }
    folder.write("prices", "1000\n");
    for expected in ["1010\n", "1020\n"] {
        assert_eq!(harness.run(job).unwrap().error, None);
        assert_eq!(folder.read("prices"), expected);
    }
}

#[test]
fn force_for_one_thing_does_not_let_a_later_step_replace_a_strangers_file() {
    let (folder, mut harness) = (Folder::default(), Harness::new::<plain_then_chunked>());
    let roll = || Ok(vec![1].write(Csv::create(folder.path("out.csv")).roll_every(1))?.written);
    let job = || plain_then_chunked([NOTHING, &roll]);
    folder.write("out-0001.csv", "theirs");
    harness.fail_at(Point::Before("plain")).run(job).unwrap();
    harness.options(RunOptions::new().force());
    assert_eq!([(); 2].map(|()| harness.run(job).unwrap().exit_code), [Some(6), Some(0)]);
}
