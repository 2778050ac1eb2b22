//! A listed job is completed once for its parameters, whether it is run or called.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use batch_core::operator::{OperatorError, Redo, Retention, RunOptions, RunReport};
use batch_core::prelude::*;
use batch_core::store::MemoryStore;
use batch_core::{Operator, Params, jobs};
use batch_tests::{Folder, assert_mentions};

#[step]
fn post(books: &Path, day: u32) -> Result<u32> {
    ensure!(!books.with_file_name(format!("closed-{day}")).exists(), "closed");
    fs::write(books, fs::read_to_string(books)? + &day.to_string())?;
    Ok(day * 10)
}

#[job]
fn daily(books: &Path, day: u32) -> Result<u32> {
    post(books, day)
}

#[job(repeatable)]
fn audit(books: &Path, day: u32) -> Result<u32> {
    post(books, day)
}

#[job]
fn catch_up(books: PathBuf, day: u32) -> Result<u32> {
    let mut total = 0;
    for day in 1..=day {
        total += daily(&books, day)?;
    }
    Ok(total)
}

#[job(repeatable)]
fn check(books: PathBuf, day: u32) -> Result<u32> {
    audit(&books, day)
}

#[job]
fn twice(books: PathBuf, day: u32) -> Result<u32> {
    let first = 'first: { daily(&books, day) };
    if first.is_err() {
        reopen(&books, day)?;
    }
    let second = 'second: { daily(&books, day)? };
    Ok(second + 'third: { daily(&books, day)? })
}

#[step]
fn reopen(books: &Path, day: u32) -> Result<()> {
    Ok(fs::remove_file(books.with_file_name(format!("closed-{day}")))?)
}

struct Bank(Folder, Operator);

impl Bank {
    fn new() -> Self {
        let (folder, jobs) = (Folder::default(), jobs![daily, audit, catch_up, check, twice]);
        folder.write("books", "");
        Self(folder, Operator::with_store(Arc::new(MemoryStore::default()), jobs).unwrap())
    }

    fn run_with(
        &self,
        job: &str,
        day: u32,
        options: &RunOptions,
    ) -> Result<RunReport, OperatorError> {
        let params = Params::new().with("books", self.0.path("books")).with("day", day);
        self.1.start(job, &params, options)?.wait()
    }

    fn run(&self, job: &str, day: u32) -> Result<RunReport, OperatorError> {
        self.run_with(job, day, &RunOptions::new())
    }

    fn books(&self) -> String {
        self.0.read("books")
    }
}

#[test]
fn no_day_is_posted_twice_whichever_comes_first() {
    let bank = Bank::new();
    bank.run("daily", 2).unwrap();
    assert_eq!(bank.run("catch_up", 3).unwrap().value, Some(60.into()));
    assert_eq!(bank.run("daily", 3).unwrap_err().exit_code(), 5);
    assert_eq!(bank.run("catch_up", 4).unwrap().value, Some(100.into()));
    assert_eq!(bank.books(), "2134");

    bank.1.purge(Retention::default()).unwrap();
    assert_eq!(bank.run("daily", 3).unwrap_err().exit_code(), 5);
    let refused = bank.run("catch_up", 5).unwrap();
    assert_mentions(
        refused.error.unwrap(),
        &["daily[1]", "no longer stored", "`skip 4 'daily[1]' --value"],
    );
    assert_eq!((refused.exit_code, &*bank.books()), (Some(6), "2134"));
    for day in 1..=3 {
        bank.1.skip(4, &format!("daily[{day}]"), Some("1")).unwrap().apply().unwrap();
        assert_eq!(bank.run("catch_up", 5).unwrap().exit_code, Some(6));
    }
    bank.1.redo(4, "daily[4]", Redo::Only).unwrap().force().apply().unwrap();
    assert_eq!(
        (bank.run("catch_up", 5).unwrap().value, &*bank.books()),
        (Some(93.into()), "213445")
    );
}

#[test]
fn a_day_that_another_run_has_begun_is_left_to_that_run() {
    for (first, second) in [("daily", "catch_up"), ("catch_up", "daily")] {
        let bank = Bank::new();
        let closed = bank.0.write("closed-1", "");
        assert_eq!(bank.run(first, 1).unwrap().exit_code, Some(1));
        fs::remove_file(closed).unwrap();
        let refusal =
            bank.run(second, 1).map_or_else(|error| error.to_string(), |run| run.error.unwrap());
        assert_mentions(refusal, &["`resume 1` finishes it"]);
        assert_eq!(bank.run(first, 1).unwrap().error, None);
        assert!(
            bank.run(second, 1)
                .map_or_else(|error| error.exit_code() == 5, |run| run.error.is_none())
        );
        assert_eq!(bank.books(), "1");
    }
}

#[test]
fn a_caller_does_not_finish_what_a_later_run_has_started_anew() {
    let bank = Bank::new();
    let closed = bank.0.write("closed-1", "");
    bank.run("catch_up", 1).unwrap();
    fs::remove_file(closed).unwrap();
    bank.run_with("daily", 1, &RunOptions::new().again()).unwrap();
    assert_mentions(
        bank.run("catch_up", 1).unwrap().error.unwrap(),
        &["a later run has started it anew"],
    );
    assert_eq!(bank.books(), "1");
}

#[test]
fn again_and_redo_pass_down() {
    let bank = Bank::new();
    bank.run("daily", 2).unwrap();
    bank.run("catch_up", 2).unwrap();
    let redo = || bank.1.redo(2, "daily[2]", Redo::Onwards).unwrap();
    assert_mentions(redo().apply().unwrap_err(), &["daily[2] (run 1)", "--force"]);
    redo().force().apply().unwrap();
    bank.run("catch_up", 2).unwrap();
    assert_eq!(bank.books(), "212");
    bank.run_with("catch_up", 2, &RunOptions::new().again()).unwrap();
    bank.run_with("daily", 1, &RunOptions::new().again()).unwrap();
    assert_eq!(bank.books(), "212121");
}

#[test]
fn a_repeatable_job_runs_each_time_that_it_is_called() {
    let bank = Bank::new();
    for job in ["audit", "check", "check"] {
        bank.run(job, 7).unwrap();
    }
    assert_eq!(bank.books(), "777");
}

#[test]
fn one_run_completes_a_job_once_however_often_it_calls_it() {
    let bank = Bank::new();
    bank.0.write("closed-2", "");
    bank.run("daily", 3).unwrap();
    for day in 1..=3 {
        assert_eq!(bank.run("twice", day).unwrap().value, Some((day * 20).into()));
    }
    assert_eq!(bank.run("daily", 2).unwrap_err().exit_code(), 5);
    bank.run_with("twice", 1, &RunOptions::new().again()).unwrap();
    assert_eq!(bank.books(), "3121");
}
