//! What a restart makes of input and output files that have changed, or not.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::time::Duration;

use batch_core::Status;
use batch_core::operator::{Redo, RunOptions};
use batch_core::prelude::*;
use batch_core::testing::{Harness, Point, Trial};
use batch_tests::{Folder, assert_mentions};
use serde::{Deserialize, Serialize};

#[derive(Deserialize, Serialize)]
struct Row {
    id: u32,
    note: String,
}

type Hook<'a> = &'a (dyn Fn(u32) + Sync);

#[chunk(size = 2, version = "1")]
fn copy(input: &Path, output: &Path, hook: Hook) -> Result<Counts> {
    Csv::read(input).map(|row: Row| (hook(row.id), row).1).write(Csv::create(output))
}

#[job]
fn job(
    #[param(from = &Folder::default())] folder: &Folder,
    #[param(from = &|_| ())] hook: Hook<'_>,
) -> Result<Counts> {
    copy(&folder.path("in.csv"), &folder.path("out.csv"), hook)
}

const CLEAN: &str = "id,note\n1,a\n2,\"b\nb\"\n3,c\n4,d\n5,e\n6,f\n";

struct Case {
    folder: Folder,
    harness: Harness,
}

impl Case {
    /// A run that has failed on a bad fifth row, over an older output.
    fn failed() -> Self {
        let mut case = Self { folder: Folder::default(), harness: Harness::new::<job>() };
        case.folder.write("in.csv", CLEAN.replace("5,e", "five,e"));
        case.folder.write("out.csv", "yesterday");
        let failed = case.run();
        assert_mentions(
            failed.error.as_ref().unwrap(),
            &["in.csv, line 7: field `id`: expected a whole number, found \"five\""],
        );
        assert_eq!(
            (failed.steps[0].counts.written, case.folder.read("out.csv").as_str()),
            (4, "yesterday")
        );
        case.folder.edit("in.csv", "five", "5");
        case
    }

    fn run(&mut self) -> Trial<Counts> {
        self.harness.run(|| job(&self.folder, &|_| ())).unwrap()
    }

    fn temporary(&self) -> String {
        self.folder.names().into_iter().find(|name| name.ends_with(".tmp")).unwrap()
    }

    #[track_caller]
    fn assert_refused(&mut self, cause: &str, way_past: &str) {
        let contents = |folder: &Folder| {
            folder.names().iter().map(|name| folder.read(name)).collect::<Vec<_>>()
        };
        let before = contents(&self.folder);
        let refused = self.run();
        assert_eq!((refused.exit_code, contents(&self.folder)), (Some(6), before));
        assert_mentions(refused.error.as_ref().unwrap(), &[cause, way_past]);
    }

    #[track_caller]
    fn assert_completes(&mut self) {
        assert_eq!(self.run().returned.map(|counts| counts.written), Some(6));
        assert_eq!(
            (self.folder.read("out.csv"), self.folder.names()),
            (self.folder.read("in.csv"), vec!["in.csv".into(), "out.csv".into()])
        );
    }

    fn redo(&self) {
        self.harness.operator().unwrap().redo(1, "copy", Redo::Onwards).unwrap().apply().unwrap();
    }
}

#[test]
fn a_fixed_row_goes_on_from_the_checkpoint() {
    let mut case = Case::failed();
    let trial = case.harness.run(|| job(&case.folder, &|id| assert!(id > 4))).unwrap();
    assert_eq!((trial.status, case.folder.read("out.csv").as_str()), (Status::Completed, CLEAN));
}

#[test]
fn a_change_before_the_checkpoint_is_refused() {
    for (from, to) in [("3,c", "3,x"), ("1,a\n", ""), ("4,d\n5,e\n6,f\n", "")] {
        let mut case = Case::failed();
        case.folder.edit("in.csv", from, to);
        case.assert_refused("in.csv has changed before line 7", "`redo 1 copy`");
        case.folder.write("in.csv", CLEAN);
        case.assert_completes();
    }
}

#[test]
fn a_last_row_that_has_grown_is_refused() {
    let mut case = Case { folder: Folder::default(), harness: Harness::new::<job>() };
    case.folder.write("in.csv", "id,note\n1,a\n2,b");
    case.harness.stop_at(Point::Chunk("copy", 1));
    case.run();
    case.folder.write("in.csv", "id,note\n1,a\n2,b3,c\n");
    assert_mentions(
        case.harness.run(|| job(&case.folder, &|_| ())).unwrap_err(),
        &["in.csv has changed", "`redo 1 copy`"],
    );
}

#[test]
fn a_change_during_the_read_is_refused() {
    let folder = Folder::default();
    let rows: String = (0..300_000).map(|id| format!("{id},a\n")).collect();
    folder.write("in.csv", format!("id,note\n{rows}"));
    let meddle = |id| drop((id == 1).then(|| folder.write("in.csv", "id,note\n1,other\n")));
    let mut harness = Harness::new::<job>().checkpoint_interval(Duration::from_millis(100));
    let refused = harness.run(|| job(&folder, &meddle)).unwrap();
    assert_mentions(refused.error.as_ref().unwrap(), &["in.csv changed while it was being read"]);
    assert!(!folder.path("out.csv").exists());
}

#[test]
fn a_change_to_a_file_that_an_earlier_step_read_is_refused_or_checked_again() {
    #[chunk]
    fn validate(input: &Path) -> Result<u32> {
        Csv::read(input).fold(0, |rows, _: Row| *rows += 1)
    }
    #[step]
    fn meddle(folder: &Folder, really: bool) -> Result<()> {
        really.then(|| folder.edit("in.csv", "6,f", "6,g"));
        Ok(())
    }
    #[job]
    fn checked(
        #[param(from = &Folder::default())] folder: &Folder,
        meddles: bool,
    ) -> Result<Counts> {
        validate(&folder.path("in.csv"))?;
        meddle(folder, meddles)?;
        job(folder, &|_| ())
    }
    let (folder, advice) = (
        Folder::default(),
        ["in.csv has changed since the step validate read it", "`redo 1 validate`"],
    );
    folder.write("in.csv", CLEAN);
    assert_mentions(
        Harness::new::<checked>().run(|| checked(&folder, true)).unwrap().report.error.unwrap(),
        &advice,
    );

    let mut harness = Harness::new::<checked>();
    harness.fail_at(Point::Chunk("copy", 2)).run(|| checked(&folder, false)).unwrap();
    folder.write("in.csv", CLEAN);
    let resumed = harness.run(|| checked(&folder, false)).unwrap();
    assert_eq!(resumed.steps[0].executions[0].number, 2);
    assert_eq!(folder.read("out.csv"), CLEAN);
}

#[test]
fn a_file_that_an_earlier_step_wrote_must_not_be_replaced_between_executions() {
    #[chunk]
    fn count(input: &Path) -> Result<u32> {
        Csv::read(input).fold(0, |rows, _: Row| *rows += 1)
    }
    #[job]
    fn chained(#[param(from = &Folder::default())] folder: &Folder) -> Result<u32> {
        copy(&folder.path("in.csv"), &folder.path("out.csv"), &|_| ())?;
        count(&folder.path("out.csv"))
    }
    let (folder, mut harness) = (Folder::default(), Harness::new::<chained>());
    folder.write("in.csv", CLEAN);
    harness.fail_at(Point::Before("count")).run(|| chained(&folder)).unwrap();
    // File times are coarse.
    let tick = || std::thread::sleep(Duration::from_millis(30));
    tick();
    folder.write("out.csv", "id,note\n9,another run's\n");
    tick();
    assert_mentions(
        harness.run(|| chained(&folder)).unwrap().report.error.unwrap(),
        &["out.csv has changed since the step copy wrote it", "`redo 1 copy`", "--force"],
    );
    let forced = harness.options(RunOptions::new().force()).resume(|| chained(&folder)).unwrap();
    assert_eq!(forced.status, Status::Completed);
}

#[test]
fn a_temporary_file_that_is_missing_short_or_different_is_refused() {
    for damage in [None, Some("id,note\n"), Some("id,note\n1,A\n2,\"b\nb\"\n3,c\n4,d\n")] {
        let mut case = Case::failed();
        match damage {
            Some(content) => drop(case.folder.write(&case.temporary(), content)),
            None => fs::remove_file(case.folder.path(case.temporary())).unwrap(),
        }
        case.assert_refused("is missing or has changed", "`redo 1 copy`");
        case.redo();
        case.assert_completes();
    }
}

#[test]
fn bytes_after_the_checkpoint_are_cut_off() {
    let mut case = Case::failed();
    case.folder.edit(&case.temporary(), "4,d\n", "4,d\n5,torn and much longer than the rest");
    case.assert_completes();
}

#[test]
fn a_resumed_run_does_not_replace_newer_output() {
    let mut case = Case::failed();
    case.folder.write("out.csv", "from a later run");
    case.assert_refused("out.csv was written after this run began", "`resume 1 --force`");
    case.harness.options(RunOptions::new().force());
    case.assert_completes();
}

#[test]
fn nor_does_one_that_had_not_come_to_its_output() {
    let mut case = Case { folder: Folder::default(), harness: Harness::new::<job>() };
    assert_mentions(case.run().report.error.unwrap(), &["cannot read", "in.csv", "No such file"]);
    std::thread::sleep(Duration::from_millis(20));
    case.folder.write("in.csv", CLEAN);
    case.folder.write("out.csv", "from a later run");
    std::thread::sleep(Duration::from_millis(20));
    case.assert_refused("out.csv was written after this run began", "`resume 1 --force`");
}

#[test]
fn columns_that_changed_with_a_new_build_are_refused() {
    #[derive(Serialize)]
    struct Renamed {
        id: u32,
        remark: String,
    }
    #[chunk(name = "copy", version = "1")]
    fn rename(input: &Path, output: &Path) -> Result<Counts> {
        Csv::read(input)
            .map(|Row { id, note }| Renamed { id, remark: note })
            .write(Csv::create(output))
    }
    #[job(name = "job")]
    fn new(#[param(from = &Folder::default())] folder: &Folder) -> Result<Counts> {
        rename(&folder.path("in.csv"), &folder.path("out.csv"))
    }
    let case = Case::failed();
    let refused = case.harness.rebuilt::<new>().run(|| new(&case.folder)).unwrap();
    assert_mentions(
        refused.error.as_ref().unwrap(),
        &["columns were id, note and are now id, remark"],
    );
    assert_eq!(refused.exit_code, Some(6));
}

#[test]
fn a_sealed_pipeline_only_finishes_its_rename_even_in_place() {
    #[chunk(size = 2)]
    fn renumber(file: &Path) -> Result<Counts> {
        Csv::read(file)
            .map(|row: Row| Row { id: row.id * 10, ..row })
            .write(Csv::create(file).in_place())
    }
    #[job(repeatable)]
    fn in_place(file: &Path) -> Result<Counts> {
        renumber(file)
    }
    for point in (2..8).flat_map(|write| [Point::BeforeWrite(write), Point::AfterWrite(write)]) {
        let (folder, mut harness) = (Folder::default(), Harness::new::<in_place>());
        let file = folder.write("rows.csv", "id,note\n1,a\n2,b\n3,c\n");
        assert_eq!(
            harness.crash_at(point).run(|| in_place(&file)).unwrap().status,
            Status::Crashed
        );
        assert_eq!(harness.run(|| in_place(&file)).unwrap().returned.unwrap().written, 3);
        assert_eq!(
            (folder.read("rows.csv").as_str(), folder.names().len()),
            ("id,note\n10,a\n20,b\n30,c\n", 1),
            "{point:?}"
        );
    }
}

#[test]
fn a_destination_has_one_writer_at_a_time() {
    #[step]
    fn intrude(output: &Path) -> Result<Counts> {
        vec![1].write(Csv::create(output))
    }
    let folder = Folder::default();
    folder.write("in.csv", CLEAN);
    let rival = |_| {
        assert_mentions(
            intrude(&folder.path("./out.csv")).unwrap_err(),
            &["another step or process is writing"],
        );
    };
    job(&folder, &rival).unwrap();
    assert_eq!(folder.read("out.csv"), CLEAN);
}

#[test]
fn a_replaced_file_keeps_its_links_and_its_privacy() {
    let folder = Folder::default();
    folder.write("in.csv", CLEAN);
    fs::set_permissions(folder.write("real.csv", "old"), fs::Permissions::from_mode(0o640))
        .unwrap();
    symlink("real.csv", folder.path("out.csv")).unwrap();
    job(&folder, &|_| ()).unwrap();
    assert_eq!(
        (
            folder.read("real.csv").as_str(),
            fs::metadata(folder.path("real.csv")).unwrap().permissions().mode() & 0o777
        ),
        (CLEAN, 0o640)
    );
    assert!(folder.path("out.csv").is_symlink());
}

#[test]
fn what_cannot_be_written_is_named() {
    let folder = Folder::default();
    assert_mentions(
        vec![1].write(Csv::create(folder.path("no/out.csv"))).unwrap_err(),
        &["cannot write", "no/out.csv", "folder"],
    );
    assert_mentions(
        vec![1].write(Csv::create(folder.path(""))).unwrap_err(),
        &["not a regular file"],
    );
}

#[test]
fn abandoning_removes_unfinished_output() {
    let case = Case::failed();
    case.harness.operator().unwrap().abandon(1).unwrap();
    assert_eq!(case.folder.names(), ["in.csv", "out.csv"]);
}

#[test]
fn an_empty_output_still_replaces_the_old_one_after_any_crash() {
    for write in 2..6 {
        let mut case = Case { folder: Folder::default(), harness: Harness::new::<job>() };
        case.folder.write("in.csv", "id,note\n");
        case.folder.write("out.csv", "yesterday");
        case.harness.crash_at(Point::AfterWrite(write));
        assert_eq!([case.run().status, case.run().status], [Status::Crashed, Status::Completed]);
        assert_eq!(case.folder.read("out.csv"), "");
    }
}

#[test]
fn a_loop_may_reuse_a_scratch_file_whose_name_is_not_utf8() {
    #[step]
    fn fetch(folder: &Folder, day: u32) -> Result<()> {
        Ok(fs::write(folder.path("in.csv"), format!("id,note\n{day},a\n"))?)
    }
    #[job]
    fn days(#[param(from = &Folder::default())] folder: &Folder) -> Result<()> {
        for day in 1..4 {
            fetch(folder, day)?;
            job(folder, &|_| ())?;
        }
        Ok(())
    }
    let folder = Folder::default();
    symlink(
        <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(b"\x93\x8c.csv"),
        folder.path("in.csv"),
    )
    .unwrap();
    assert_eq!(Harness::new::<days>().run(|| days(&folder)).unwrap().error, None);
    assert_eq!(folder.read("out.csv"), "id,note\n3,a\n");
}

#[chunk(size = 1)]
fn price(orders: &Path, rates: &Path, output: &Path) -> Result<Counts> {
    let rates: HashMap<String, u32> = Csv::read(rates).into_iter().collect::<Result<_>>()?;
    let rate_of = |currency: String| rates.get(&currency).copied().context("no such rate");
    Lines::read(orders).try_map(rate_of).write(Lines::create(output))
}

#[job]
fn pricing(#[param(from = &Folder::default())] folder: &Folder) -> Result<Counts> {
    price(&folder.path("orders"), &folder.path("rates"), &folder.path("out"))
}

#[test]
fn a_lookup_table_may_change_only_until_a_record_has_used_it() {
    let (folder, mut harness) = (Folder::default(), Harness::new::<pricing>());
    folder.write("orders", "USD\nGBP\nUSD\n");
    let run = |harness: &mut Harness, rates| {
        folder.write("rates", rates);
        harness.run(|| pricing(&folder)).unwrap()
    };
    for rates in ["JPY,1\n", "USD,92\n", "USD,92\n"] {
        assert_mentions(run(&mut harness, rates).error.as_ref().unwrap(), &["no such rate"]);
    }
    assert_mentions(
        run(&mut harness, "USD,93\nGBP,117\n").error.as_ref().unwrap(),
        &["rates has changed since the step price used it for its first 1 record", "--force"],
    );
    harness.operator().unwrap().redo(1, "price", Redo::Onwards).unwrap().apply().unwrap();
    assert_eq!(run(&mut harness, "USD,93\nGBP,117\n").status, Status::Completed);
    assert_eq!(folder.read("out"), "93\n117\n93\n");
}

#[test]
fn skipping_a_half_written_file_takes_force_and_counts_nothing_as_written() {
    let case = Case::failed();
    let (operator, temporary) = (case.harness.operator().unwrap(), case.temporary());
    let skip = || operator.skip(1, "copy", None).unwrap();
    assert_mentions(skip().apply().unwrap_err(), &["discard the 4 items", "out.csv", "--force"]);
    assert!(case.folder.path(temporary).exists());
    skip().force().apply().unwrap();
    assert_eq!(operator.run(1).unwrap().steps[0].counts.written, 0);
    assert_eq!(case.folder.names(), ["in.csv", "out.csv"]);
}
