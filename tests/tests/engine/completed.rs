//! When "already completed" is the answer, and when the source has changed too much for that.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use batch_core::operator::{OperatorError, Retention, RunOptions};
use batch_core::prelude::*;
use batch_core::store::MemoryStore;
use batch_core::{Operator, Params, jobs};
use batch_tests::{Folder, assert_mentions};

#[chunk]
fn copy(input: &Path, rates: &Path, output: &Path) -> Result<Counts> {
    let rate: u32 = Csv::read::<u32>(rates).into_iter().sum::<Result<u32>>()?;
    Csv::read(input).glob().map(|n: u32| n * rate).write(Csv::create(output).in_place())
}

#[job]
fn import(input: PathBuf, rates: PathBuf, output: PathBuf) -> Result<Counts> {
    copy(&input, &rates, &output)
}

struct Case {
    folder: Folder,
    operator: Operator,
    params: Params,
}

impl Case {
    fn completed(input: &str, output: &str) -> Self {
        let folder = Folder::default();
        folder.write("a.csv", "1\n");
        let params = Params::new()
            .with("input", folder.path(input))
            .with("rates", folder.write("rates", "2\n"))
            .with("output", folder.path(output));
        let operator =
            Operator::with_store(Arc::new(MemoryStore::default()), jobs![import]).unwrap();
        let first = operator.start("import", &params, &RunOptions::new()).unwrap();
        assert_eq!(first.wait().unwrap().error, None);
        Self { folder, operator, params }
    }

    fn answer(&self) -> OperatorError {
        self.operator.start("import", &self.params, &RunOptions::new()).unwrap_err()
    }
}

#[test]
fn other_content_or_more_files_are_refused_also_after_a_purge() {
    for purges in [false, true] {
        for (input, changed, words) in
            [("a.csv", "a.csv", "now has other content"), ("*.csv", "b.csv", "has not read")]
        {
            let case = Case::completed(input, "out");
            if purges {
                assert_eq!(case.operator.purge(Retention::default()).unwrap(), 1);
            }
            assert_eq!(case.answer().exit_code(), 5);
            case.folder.write(changed, "3\n");
            assert_eq!(case.answer().exit_code(), 6);
            assert_mentions(case.answer(), &[changed, words, "--again"]);
        }
    }
}

#[test]
fn an_archived_source_a_new_copy_a_lookup_and_the_runs_own_output_are_no_change() {
    for (input, output) in [("a.csv", "out"), ("a.csv", "a.csv"), ("*.csv", "all.csv")] {
        let case = Case::completed(input, output);
        case.folder.write("rates", "5\n");
        case.folder.write("a.csv", case.folder.read("a.csv"));
        assert_eq!(case.answer().exit_code(), 5);
        fs::rename(case.folder.path("a.csv"), case.folder.path("a.done")).unwrap();
        assert_eq!(case.answer().exit_code(), 5);
    }
}

#[test]
fn an_abandoned_run_does_not_become_a_completed_one_by_its_purge() {
    let case = Case::completed("a.csv", "out");
    case.folder.write("a.csv", "x\n");
    let failed = case.operator.start("import", &case.params, &RunOptions::new().again()).unwrap();
    case.operator.abandon(failed.wait().unwrap().id).unwrap();
    assert_eq!(case.operator.purge(Retention::default()).unwrap(), 2);
    assert_eq!(case.answer().exit_code(), 6);
    assert_mentions(case.answer(), &["run 2 was abandoned"]);
}

#[test]
fn a_date_names_the_source_whose_path_is_made_of_it() {
    #[job]
    fn daily(
        day: jiff::civil::Date,
        #[param(identifying = false)] home: PathBuf,
    ) -> Result<Counts> {
        copy(
            &home.join(day.strftime("%Y%m%d.csv").to_string()),
            &home.join("rates"),
            &home.join("out"),
        )
    }
    let folder = Folder::default();
    let operator = Operator::with_store(Arc::new(MemoryStore::default()), jobs![daily]).unwrap();
    let params = Params::new().with("day", "2027-01-03").with("home", folder.path(""));
    folder.write("rates", "1\n");
    folder.write("20270103.csv", "1\n");
    assert_eq!(
        operator.start("daily", &params, &RunOptions::new()).unwrap().wait().unwrap().error,
        None
    );
    folder.write("20270103.csv", "2\n");
    assert_eq!(operator.start("daily", &params, &RunOptions::new()).unwrap_err().exit_code(), 6);
}

#[test]
fn a_word_or_a_small_number_names_the_source_whose_path_has_it() {
    #[job]
    fn daily(_key: String, #[param(identifying = false)] input: PathBuf) -> Result<Counts> {
        copy(&input, &input.with_file_name("rates"), &input.with_file_name("out"))
    }
    for (key, code) in [("east", 6), ("2", 6), ("north", 6), ("csv", 5), ("20", 5), ("eas", 5)] {
        let folder = Folder::default();
        let operator =
            Operator::with_store(Arc::new(MemoryStore::default()), jobs![daily]).unwrap();
        fs::create_dir(folder.path("branch=north")).unwrap();
        folder.write("branch=north/rates", "1\n");
        let input = folder.write("branch=north/East_day02.csv", "1\n");
        let params = Params::new().with("key", key).with("input", &input);
        let start = || operator.start("daily", &params, &RunOptions::new());
        assert_eq!(start().unwrap().wait().unwrap().error, None);
        fs::write(input, "2\n").unwrap();
        assert_eq!(start().unwrap_err().exit_code(), code, "{key}");
    }
}
