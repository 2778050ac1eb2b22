//! The same rows under another name, in commands that differ in nothing else.

use std::fs;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use batch_core::operator::{Retention, RunHandle, RunOptions, RunReport};
use batch_core::prelude::*;
use batch_core::store::MemoryStore;
use batch_core::{Operator, Params, jobs};
use batch_tests::{Folder, assert_mentions, eventually};

use crate::{Row, all, create_rows, ids, run};

/// It waits at the row that `<input>.hold` names, for as long as that file is there.
#[chunk(size = 4)]
fn load(db: &Database, input: &Path, by_each: bool) -> Result<Counts> {
    let hold = input.with_extension("hold");
    let rows = Csv::read::<Row>(input).map(|row| {
        while fs::read_to_string(&hold).is_ok_and(|id| id == row.id.to_string()) {
            let _ = fs::write(input.with_extension("held"), "");
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        row
    });
    let insert = "INSERT INTO rows VALUES ($1, $2)";
    match by_each {
        true => {
            rows.write(db.each(|tx, row: &Row| tx.execute(insert, (row.id, row.cents)).map(drop)))
        }
        false => rows.write(db.insert("rows")),
    }
}

#[step]
fn prepare(db: &Database, sql: &str) -> Result<u64> {
    db.once(|tx| tx.execute(sql, ()))
}

#[job]
fn import(
    input: PathBuf,
    by_each: bool,
    _day: Option<u32>,
    first: Option<String>,
    #[param(from = Database::sqlite(input.with_file_name("test.db"))?)] db: Database,
) -> Result<Counts> {
    if let Some(sql) = &first {
        prepare(&db, sql)?;
    }
    load(&db, &input, by_each)
}

struct Site {
    folder: Folder,
    db: Database,
    operator: Operator,
    params: Params,
}

impl Site {
    fn new(by_each: bool) -> Self {
        let (folder, store) = (Folder::default(), Arc::new(MemoryStore::default()));
        let db = Database::sqlite(folder.path("test.db")).unwrap();
        create_rows(&db);
        let operator = Operator::with_store(store, jobs![import]).unwrap();
        Self { folder, db, operator, params: Params::new().with("by_each", by_each) }
    }

    /// The database rejects the row `bad`.
    fn file(&self, name: &str, ids: RangeInclusive<i64>, bad: i64) {
        let line = |id| format!("{id},{}\n", if id == bad { -1 } else { 0 });
        self.folder.write(name, "id,cents\n".to_owned() + &ids.map(line).collect::<String>());
    }

    fn start(&self, name: &str, options: &RunOptions) -> RunHandle {
        let params = self.params.clone().with("input", self.folder.path(name));
        self.operator.start("import", &params, options).unwrap()
    }

    fn run(&self, name: &str) -> RunReport {
        self.start(name, &RunOptions::new()).wait().unwrap()
    }

    #[track_caller]
    fn assert_refuses(&self, name: &str, words: &str) {
        let (before, refused) = (ids(&self.db), self.run(name));
        assert_eq!((refused.exit_code, ids(&self.db)), (Some(6), before));
        assert_mentions(refused.error.unwrap(), &[words, "--force"]);
    }
}

#[test]
fn own_statements_do_not_repeat_a_half_done_load_from_a_corrected_copy() {
    let mut site = Site::new(true);
    site.file("bad.csv", 1..=20, 10);
    site.file("fixed.csv", 1..=20, 0);
    site.file("next.csv", 21..=40, 0);
    assert_eq!(site.run("bad.csv").exit_code, Some(1));
    site.assert_refuses("fixed.csv", "`resume 1` finishes");
    assert_eq!(site.run("next.csv").error, None);
    site.params = site.params.with("day", 2);
    assert_eq!(site.run("fixed.csv").error, None);
}

#[test]
fn a_completed_file_is_not_loaded_again_under_another_name() {
    for by_each in [false, true] {
        let site = Site::new(by_each);
        for name in ["pay-20270103.csv", "pay-20270103-resent.csv", "copy.csv"] {
            site.file(name, 1..=20, 0);
        }
        assert_eq!(site.run("pay-20270103.csv").error, None);
        site.assert_refuses("pay-20270103-resent.csv", "`abandon 2`");
        site.operator.purge(Retention::default()).unwrap();
        site.assert_refuses("copy.csv", "that run has completed");
        assert_eq!(site.start("copy.csv", &RunOptions::new().force()).wait().unwrap().error, None);
    }
}

#[test]
fn a_run_that_had_committed_nothing_does_not_load_what_its_stand_in_has() {
    for by_each in [false, true] {
        let site = Site::new(by_each);
        site.file("bad.csv", 1..=8, 1);
        site.file("fixed.csv", 1..=8, 0);
        assert_eq!(site.run("bad.csv").exit_code, Some(1));
        assert_eq!(site.run("fixed.csv").error, None);
        site.folder.edit("bad.csv", "-1", "1");
        site.assert_refuses("bad.csv", "`abandon 1`");
    }
}

#[test]
fn an_equal_file_may_be_another_days_or_tiny_or_follow_a_clearing() {
    let mut site = Site::new(false);
    run(&site.db, "INSERT INTO rows VALUES (0, 0)");
    let load = |site: &Site, name, ids| {
        site.file(name, ids, 0);
        assert_eq!(site.run(name).error, None, "{name}");
    };
    for name in ["rates-2027-01-03.csv", "rates-2027-01-04.csv"] {
        load(&site, name, 1..=20);
    }
    for name in ["fee.csv", "same-fee.csv"] {
        load(&site, name, 31..=36);
    }
    load(&site, "stock.csv", 41..=70);
    load(&site, "less-stock.csv", 41..=69);
    run(&site.db, "DELETE FROM rows");
    load(&site, "stock-again.csv", 41..=70);
    for day in [1, 2] {
        site.params = site.params.with("day", day);
        load(&site, "rates.csv", 1..=20);
    }
    site.params = site.params.with("first", "DELETE FROM rows WHERE id > 100");
    for name in ["top.csv", "same-top.csv"] {
        load(&site, name, 101..=120);
    }
}

#[test]
fn a_copy_is_not_loaded_beside_a_run_that_is_still_at_it() {
    let site = Site::new(false);
    site.db.query::<String>("PRAGMA journal_mode = WAL", ()).unwrap();
    site.file("a.csv", 1..=5000, 0);
    site.file("b.csv", 1..=5000, 0);
    let hold = site.folder.write("a.hold", "5000");
    let first = site.start("a.csv", &RunOptions::new());
    eventually(|| (site.folder.path("a.held").exists() && !ids(&site.db).is_empty()).then_some(()));
    let second = site.run("b.csv");
    fs::remove_file(hold).unwrap();
    assert_mentions(second.error.unwrap(), &["of run 1", "still at it"]);
    assert_eq!((first.wait().unwrap().error, ids(&site.db)), (None, all(1..=5000)));
}

#[test]
fn of_two_runs_that_have_begun_with_the_same_rows_only_one_commits() {
    let site = Site::new(false);
    site.file("a.csv", 1..=20, 0);
    site.file("b.csv", 1..=20, 0);
    let hold = site.folder.write("a.hold", "1");
    let first = site.start("a.csv", &RunOptions::new());
    eventually(|| site.folder.path("a.held").exists().then_some(()));
    assert_eq!(site.run("b.csv").error, None);
    fs::remove_file(hold).unwrap();
    assert_eq!((first.wait().unwrap().exit_code, ids(&site.db)), (Some(6), all(1..=20)));
    site.assert_refuses("a.csv", "`abandon 1`");
}

#[test]
fn a_job_that_deletes_just_the_rows_of_its_half_done_load_may_start_anew() {
    for by_each in [false, true] {
        for (sql, clears) in
            [("delete from rows where id > 0", true), ("DELETE FROM rows WHERE id < 0", false)]
        {
            let mut site = Site::new(by_each);
            site.params = site.params.with("first", sql);
            site.file("in.csv", 1..=20, 10);
            assert_eq!(site.run("in.csv").exit_code, Some(1));
            let old_rows = (-9..=0).map(|id| format!("({id}, 0)")).collect::<Vec<_>>().join(",");
            run(&site.db, &format!("INSERT INTO rows VALUES {old_rows}"));
            site.file("in.csv", 1..=20, 0);
            let again = site.start("in.csv", &RunOptions::new().again()).wait().unwrap();
            let expected = if clears { (Some(0), all(-9..=20)) } else { (Some(6), all(0..=8)) };
            assert_eq!((again.exit_code, ids(&site.db)), expected);
        }
    }
}

#[test]
fn another_branchs_file_may_be_equal_and_another_days_may_begin_alike() {
    let site = Site::new(false);
    for (name, ids, bad, code) in [
        ("east.csv", 1..=20, 0, 0),
        ("west.csv", 1..=20, 0, 0),
        ("2027-01-08.csv", 101..=140, 139, 1),
        ("2027-01-09.csv", 101..=120, 0, 0),
    ] {
        site.file(name, ids, bad);
        let params = site.params.clone().with("input", site.folder.path(name));
        let run =
            site.operator.start("import", &params, &RunOptions::new()).unwrap().wait().unwrap();
        assert_eq!(run.exit_code, Some(code), "{name}: {:?}", run.error);
    }
}
