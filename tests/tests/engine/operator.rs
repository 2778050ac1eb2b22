//! The embedding API: parameters, identity, verbs and queries.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use batch_core::operator::{OperatorError, Retention, RunOptions, RunQuery, RunReport};
use batch_core::prelude::*;
use batch_core::store::MemoryStore;
use batch_core::{Operator, Params, Status, jobs};
use batch_tests::{Folder, assert_mentions};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

#[derive(Serialize, Deserialize)]
enum Mode {
    DryRun,
    Live,
}

type Day = jiff::civil::Date;
const LIMIT: u32 = 5;

#[job]
fn typed(
    day: Day,
    mode: Mode,
    note: Option<String>,
    urgent: bool,
    #[param(default = LIMIT)] limit: u32,
    tags: HashSet<String>,
    files: &[PathBuf],
) -> Result<serde_json::Value> {
    Ok(json!([day, mode, note, urgent, limit, tags.len(), files]))
}

#[step]
fn unless_broken(marker: &str) -> Result<()> {
    ensure!(!std::path::Path::new(marker).exists(), "broken");
    Ok(())
}

#[job]
fn fragile(
    marker: &str,
    a: Option<u8>,
    #[param(identifying = false)] b: Option<u8>,
) -> Result<(Option<u8>, Option<u8>)> {
    unless_broken(marker)?;
    Ok((a, b))
}

#[step]
fn linger() -> Result<()> {
    let step = StepContext::current();
    if step.saved::<bool>()?.is_none() {
        step.save(&true)?;
        step.progress(1, 4);
        while !step.is_stopping() {
            thread::sleep(Duration::from_millis(1));
        }
    }
    Ok(())
}

#[job]
fn lingering(parts: u8) -> Result<()> {
    partition!(for _part in 0..parts {
        linger()
    })?;
    unless_broken("")
}

#[job(repeatable)]
fn nothing(_tag: u8) -> Result<()> {
    Ok(())
}

fn operator() -> Operator {
    Operator::with_store(
        Arc::new(MemoryStore::default()),
        jobs![typed, fragile, lingering, nothing, fees],
    )
    .unwrap()
}

fn run(operator: &Operator, job: &str, params: &Params) -> Result<RunReport, OperatorError> {
    operator.start(job, params, &RunOptions::new())?.wait()
}

#[job]
fn fees(first: Decimal, others: Vec<Decimal>) -> Result<Decimal> {
    Ok(first + others.iter().sum::<Decimal>())
}

#[test]
fn parameters_in_raw_json_keep_every_digit() {
    let json = r#"{"first": 12345678901234567.89, "others": [1000000000.00000001, "1"]}"#;
    let params: std::collections::BTreeMap<&str, &RawValue> = serde_json::from_str(json).unwrap();
    let report = run(&operator(), "fees", &params.into_iter().collect()).unwrap();
    assert_eq!(report.value, Some(json!("12345679901234568.89000001")));
}

#[test]
fn parameters_are_typed_and_equal_values_are_one_instance() {
    let operator = operator();
    let least = Params::new().with("day", "2027-01-02").with("mode", "dry-run");
    let report = run(
        &operator,
        "typed",
        &least.clone().with("tags", ["a", "b", "c", "d"]).with("files", ["x/./y"]),
    )
    .unwrap();
    let file = std::env::current_dir().unwrap().join("x/y");
    assert_eq!(report.value, Some(json!(["2027-01-02", "DryRun", null, false, 5, 4, [file]])));

    let same = Params::new()
        .with("day", jiff::civil::date(2027, 1, 2))
        .with("mode", Mode::DryRun)
        .with("limit", 5);
    let same =
        same.with("tags", ["d", "c", "b", "a"]).with("files", ["src/../x/y/"]).with("urgent", "no");
    assert!(matches!(
        run(&operator, "typed", &same),
        Err(OperatorError::AlreadyCompleted { id: 1, .. })
    ));
    assert_eq!(operator.start("typed", &same, &RunOptions::new().again()).unwrap().id(), 2);

    for (params, message) in [
        (Params::new().with("mode", "live"), "--day is required"),
        (least.clone().with("day", "2027-02-30"), "invalid value \"2027-02-30\" for --day"),
        (least.clone().with("mode", "fast"), "expected one of DryRun, Live"),
        (least.clone().with("limit", -1), "from 0 to 4294967295"),
        (least.clone().with("limit", [1, 2]), "expected one value"),
        (least.clone().with("colour", 1), "no parameter \"colour\""),
        (least.clone().with("note", "postgres://app:hunter2@db/x"), "--note contains a password"),
    ] {
        let error = run(&operator, "typed", &params).unwrap_err();
        assert!(error.exit_code() == 2 && !error.to_string().contains("hunter2"));
        assert_mentions(error, &[message]);
    }
}

#[test]
fn s44_old_parameters_do_not_leak_and_each_execution_has_its_own() {
    let (operator, folder) = (operator(), Folder::default());
    let params = Params::new().with("marker", folder.write("broken", ""));
    assert_eq!(
        run(&operator, "fragile", &params.clone().with("a", 1).with("b", 1)).unwrap().status,
        Status::Failed
    );
    assert_eq!(run(&operator, "fragile", &params.clone().with("a", 1).with("b", 2)).unwrap().id, 1);
    std::fs::remove_file(folder.path("broken")).unwrap();
    assert_eq!(run(&operator, "fragile", &params).unwrap().value, Some(json!([null, null])));

    let resumed = operator.resume(1, &RunOptions::new()).unwrap().wait().unwrap();
    assert_eq!(resumed.value, Some(json!([1, 2])));
    assert_eq!(
        resumed
            .executions
            .iter()
            .map(|execution| execution.params["b"].clone())
            .collect::<Vec<_>>(),
        [1, 2, 2]
    );
}

#[test]
fn s42_s43_a_running_job_can_be_stopped_but_not_touched() {
    let (operator, params) = (operator(), Params::new().with("parts", 4));
    let handle = operator.start("lingering", &params, &RunOptions::new()).unwrap();
    while operator.run(1).unwrap().steps.iter().filter(|step| step.progress.is_some()).count() < 4 {
        thread::sleep(Duration::from_millis(5));
    }
    assert!(handle.wait_timeout(Duration::ZERO).is_none() && handle.active_steps().len() == 4);
    let again = operator.start("lingering", &params, &RunOptions::new().again()).map(drop);
    for refused in [
        again,
        operator.abandon(1),
        operator.resume(1, &RunOptions::new()).map(drop),
        operator.skip(1, "linger", None).map(drop),
    ] {
        assert_eq!(refused.unwrap_err().exit_code(), 4);
    }

    operator.stop(1).unwrap();
    let stopped = handle.wait().unwrap();
    assert!(stopped.held && stopped.steps.iter().all(|step| step.status == Status::Stopped));
    assert_mentions(
        run(&operator, "lingering", &params).unwrap_err(),
        &["an operator asked", "`resume 1`"],
    );
    assert_mentions(operator.stop(1).unwrap_err(), &["not running"]);
    assert_eq!(operator.resume(1, &RunOptions::new()).unwrap().wait().unwrap().steps.len(), 5);
}

#[test]
fn s44_history_is_paged_newest_first() {
    let operator = operator();
    for _ in 0..10 {
        run(&operator, "nothing", &Params::new().with("tag", 1)).unwrap();
    }
    let ids = |query| operator.runs(&query).unwrap().iter().map(|run| run.id).collect::<Vec<_>>();
    assert_eq!(ids(RunQuery::newest(3)), [10, 9, 8]);
    assert_eq!(ids(RunQuery::newest(3).of_job("nothing").before(3)), [2, 1]);
    assert!(ids(RunQuery::newest(3).of_job("typed")).is_empty());
    assert!(matches!(
        operator.runs(&RunQuery::newest(1).of_job("nope")),
        Err(OperatorError::UnknownJob(_))
    ));
    assert!(matches!(operator.run(11), Err(OperatorError::UnknownRun(_))));
}

#[test]
fn of_racing_starts_one_wins() {
    let folder = Folder::default();
    let start = || {
        let operator = Operator::open(folder.path("store"), jobs![fragile]).unwrap();
        run(&operator, "fragile", &Params::new().with("marker", "")).is_ok()
    };
    let winners = thread::scope(|scope| {
        [(); 8].map(|()| scope.spawn(start)).map(|racer| racer.join().unwrap())
    });
    assert_eq!(winners.iter().filter(|&&won| won).count(), 1);
}

#[test]
fn purging_levels_the_store_off_and_forgets_nothing_that_matters() {
    let folder = Folder::default();
    let operator = Operator::open(folder.path("store"), jobs![fragile, nothing]).unwrap();
    let (failing, completing) =
        (Params::new().with("marker", folder.path("")), Params::new().with("marker", ""));
    for params in [&failing, &completing] {
        run(&operator, "fragile", params).unwrap();
    }
    assert_eq!(operator.purge(Retention { age: Duration::from_secs(60), count: 0 }).unwrap(), 0);
    assert_eq!(operator.purge(Retention::default()).unwrap(), 1);

    let round = |_| {
        (0..150).for_each(|tag| {
            drop(run(&operator, "nothing", &Params::new().with("tag", tag)).unwrap());
        });
        operator.purge(Retention { count: 10, ..Retention::default() }).unwrap();
        std::fs::metadata(folder.path("store")).unwrap().len()
    };
    let sizes: Vec<u64> = (0..6).map(round).collect();
    assert!(sizes[5] <= sizes[0] * 3 / 2, "{sizes:?}");
    let left = operator.runs(&RunQuery::newest(99)).unwrap();
    assert_eq!((left.len(), left[0].id, left[10].id), (11, 902, 1));
    assert!(matches!(
        run(&operator, "fragile", &completing),
        Err(OperatorError::AlreadyCompleted { id: 2, .. })
    ));
}

#[test]
fn a_build_with_more_optional_parameters_knows_the_earlier_runs() {
    #[job(name = "fragile")]
    fn newer(
        marker: &str,
        _urgent: bool,
        _tags: Vec<u8>,
        #[param(default = LIMIT)] _limit: u32,
    ) -> Result<()> {
        unless_broken(marker)
    }
    let (store, params) = (Arc::new(MemoryStore::default()), Params::new().with("marker", ""));
    run(&Operator::with_store(store.clone(), jobs![fragile]).unwrap(), "fragile", &params).unwrap();
    let operator = Operator::with_store(store, jobs![newer]).unwrap();
    assert!(matches!(
        run(&operator, "fragile", &params),
        Err(OperatorError::AlreadyCompleted { id: 1, .. })
    ));
    assert_eq!(run(&operator, "fragile", &params.with("limit", 6)).unwrap().id, 2);
}

#[test]
fn passwords_are_recognised_in_their_usual_places() {
    let operator = operator();
    let accepted =
        |text: &str| run(&operator, "fragile", &Params::new().with("marker", text)).is_ok();
    assert!(
        !["Server=x;Password=hunter2", "https://x/?PWD=hunter2", "postgres://app:ab/cd@db/x"]
            .into_iter()
            .any(accepted)
    );
    assert!(
        [
            "https://host:8080/@name",
            "ssh://git@host:22/x",
            "http://[::1]:80/a@b",
            "https://x/a:b@c"
        ]
        .into_iter()
        .all(accepted)
    );
}
