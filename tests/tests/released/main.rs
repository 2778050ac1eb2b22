//! Stores that a release has written still open, and their runs still resume.
#![cfg(test)]

mod site;

use std::collections::BTreeSet;
use std::time::Instant;
use std::{fs, thread};

use serde_json::{Value, json};

use crate::site::{Kind, Site, kept};

/// Each run's id, the code that it ended with, and its job and parameters.
fn runs() -> Vec<(usize, i32, String)> {
    let run = |(id, line): (usize, &str)| {
        let (code, arguments) = line.split_once(' ').unwrap();
        (id, code.parse().unwrap(), arguments.into())
    };
    (1..).zip(fs::read_to_string(kept("runs")).unwrap().lines()).map(run).collect()
}

fn run_of(job: &str) -> (usize, i32, String) {
    runs().into_iter().find(|run| run.2.starts_with(job)).unwrap()
}

/// A later build may report more fields.
#[track_caller]
fn assert_covers(now: &Value, then: &Value, place: &str) {
    match (now, then) {
        (Value::Object(_), Value::Object(fields)) => {
            for (name, then) in fields {
                assert_covers(&now[name], then, &format!("{place}.{name}"));
            }
        }
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            for (index, (now, then)) in now.iter().zip(then).enumerate() {
                assert_covers(now, then, &format!("{place}[{index}]"));
            }
        }
        _ => assert_eq!(now, then, "{place}"),
    }
}

fn steps(report: &Value) -> &[Value] {
    report["steps"].as_array().unwrap()
}

/// What must not depend on how often a run was interrupted.
fn outcome(site: &Site, id: usize) -> Value {
    let pick = |from: &Value, names: &[&str]| -> Value {
        names.iter().map(|&name| (name, from[name].clone())).collect()
    };
    let (report, rejects) = (site.json(&format!("show {id}")), site.json(&format!("rejects {id}")));
    let step = |step| pick(step, &["name", "status", "read", "written", "skipped", "counters"]);
    let reject = |reject| pick(reject, &["step", "phase", "position", "raw"]);
    json!({
        "run": pick(&report, &["job", "exit_status", "value"]),
        "steps": steps(&report).iter().map(step).collect::<Value>(),
        "rejects": rejects.as_array().unwrap().iter().map(reject).collect::<Value>(),
    })
}

fn the_history_is_whole(kind: Kind) {
    let site = Site::restored(kind);
    let commands: Vec<_> = fs::read_dir(site.home.join("history")).unwrap().collect();
    assert!(commands.len() > 2 * runs().len());
    for command in commands {
        let command = command.unwrap().file_name().into_string().unwrap();
        let then = serde_json::from_str(&site.text(&format!("history/{command}"))).unwrap();
        assert_covers(&site.json(&command), &then, &command);
    }
    assert_eq!(site.expect(0, "rejects 3 --export").stdout, site.text("exported-rejects"));
}

fn each_run_ends_as_if_undisturbed(kind: Kind) {
    let (site, undisturbed) = (Site::restored(kind), Site::untouched(kind));
    for (id, code, arguments) in runs() {
        let (run, resume) = (format!("run {arguments}"), format!("resume {id}"));
        let before = site.json(&format!("show {id}"));
        if code == 3 {
            site.expect(6, &run).says(&[&resume]);
            site.expect(0, &resume);
            undisturbed.expect(3, &run);
            undisturbed.expect(0, &resume);
        } else {
            if code != 0 {
                assert_eq!(site.expect(0, &format!("--json {run}")).json()["id"], id, "{run}");
            }
            undisturbed.expect(0, &run);
        }
        assert_eq!(outcome(&site, id), outcome(&undisturbed, id), "{run}");
        let after = site.json(&format!("show {id}"));
        for step in steps(&before).iter().filter(|step| step["status"] == "COMPLETED") {
            assert!(steps(&after).contains(step), "{} ran again", step["name"]);
        }
    }
    let told = site.text("told");
    let release = site.told_by_the_release();
    assert_eq!(told.lines().collect::<BTreeSet<_>>(), release.lines().collect());

    site.serve();
    undisturbed.expect(0, "run copy --input in/short.csv --output out/served.csv");
    undisturbed.expect(0, "run copy --input in/sales.csv --output out/queued.csv --roll 600");
    let queued = runs().len() + 2;
    assert_eq!(outcome(&site, queued), outcome(&undisturbed, queued));
    assert_eq!(site.json(&format!("show {queued}"))["steps"][0]["commits"], 4);

    assert_eq!(site.outputs(), undisturbed.outputs());
    let loaded = |site: &Site| -> Vec<(i64, String, i64)> {
        site.database().query("SELECT * FROM loaded ORDER BY id", ()).unwrap()
    };
    assert_eq!(loaded(&site), loaded(&undisturbed));
    assert_eq!(loaded(&site).len(), 998);
}

/// The other side of resuming: a build that ignored the stored digests would resume anything.
fn what_is_done_or_has_changed_is_refused(kind: Kind) {
    let site = Site::restored(kind);
    site.expect(5, &format!("run {}", run_of("copy").2));
    site.expect(6, &format!("run {} --copies 2", run_of("contract").2)).says(&["sign"]);
    for (input, job) in [("fees.csv", "price"), ("letters.csv", "letters")] {
        let changed = site.text(&format!("in/{input}")).replacen('1', "9", 1);
        fs::write(site.home.join("in").join(input), changed).unwrap();
        site.expect(6, &format!("run {job}")).says(&[input, "has changed"]);
    }
}

fn a_repeatable_job_replaces_its_rolled_set(kind: Kind) {
    let site = Site::restored(kind);
    let set = || -> Vec<_> {
        site.outputs().into_iter().filter(|(name, _)| name.starts_with("statement")).collect()
    };
    assert_eq!(set().len(), 4);
    fs::write(site.home.join("in/short.csv"), "id,region,cents\n1,east,5\n").unwrap();
    site.expect(0, "run statements");
    assert_eq!(set(), [("statement-0001.csv".into(), "id,region,cents\n1,east,5\nEND,5\n".into())]);
}

/// Adopting the set and knowing of the load each need a part of the upgrade.
fn the_upgrade_survives_kills(kind: Kind) {
    let mut rng = fastrand::Rng::with_seed(2);
    for _ in 0..if matches!(kind, Kind::Redb) { 8 } else { 2 } {
        let site = Site::restored(kind);
        let before = site.json("status");
        let began = Instant::now();
        site.expect(0, "status");
        // It takes the run, which upgrades the store, and is then refused.
        let (lifetime, command) = (began.elapsed(), format!("run {}", run_of("approve").2));
        for attempt in 0..6 {
            let _killed_when_dropped = site.start(&command);
            thread::sleep(lifetime.mul_f64((f64::from(attempt) + rng.f64()) / 4.0));
        }
        assert_eq!(site.json("status"), before);
        site.expect(0, "run statements");
        site.expect(6, "run tables --again").says(&["would be written a second time"]);
    }
}

macro_rules! for_each_store {
    ($($test:ident),*) => {
        mod in_redb {
            $(#[test] fn $test() { super::$test(super::Kind::Redb) })*
        }
        #[cfg(feature = "postgres")]
        mod in_postgres {
            $(#[test] fn $test() { super::$test(super::Kind::Postgres) })*
        }
    };
}

for_each_store!(
    the_history_is_whole,
    each_run_ends_as_if_undisturbed,
    what_is_done_or_has_changed_is_refused,
    a_repeatable_job_replaces_its_rolled_set,
    the_upgrade_survives_kills
);
