use std::fs;

use batch_tests::daemon::Daemon;
use batch_tests::eventually;
use batch_tests::program::{Program, payments};
use serde_json::json;

use crate::browser::{Browser, ENTER, TAB};

fn signed_in(daemon: &Daemon, path: &str) -> Browser {
    let browser = Browser::start();
    // WebDriver cannot fill in the browser's own dialogue.
    browser.open(&daemon.url.replace("://", &format!("://operator:{}@", daemon.token)));
    browser.open(&format!("{}{path}", daemon.url));
    browser.wait_for("Requests");
    browser
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn an_operator_launches_a_job_reads_its_error_and_resumes_it() {
    let demo = Program::demo();
    demo.write("in.csv", payments(1000, 700));
    let daemon = Daemon::start(&demo, "");
    let browser = signed_in(&daemon, "/");
    browser.click("convert");
    browser.fill("input", "in.csv");
    browser.fill("output", &format!("out.csv{ENTER}"));
    browser.wait_for("FAILED");
    browser.wait_for("field `cents`: expected a whole number");
    browser.look("failed");

    demo.edit("in.csv", "n/a", "125");
    let focused = || browser.evaluate("document.activeElement.textContent");
    eventually(|| {
        browser.press(TAB);
        (focused() == "Resume").then_some(())
    });
    browser.press(ENTER);
    browser.wait_for("exit code 0");
    assert_eq!(
        (demo.json("show 1")["steps"][0]["written"].take(), browser.evaluate("document.title")),
        (1000.into(), "COMPLETED · run 1 of convert · batch".into())
    );

    browser.open(&format!("{}/jobs/sleepers", daemon.url));
    browser.click("Submit");
    browser.wait_for("STARTED");
    browser.click("Stop");
    browser.wait_for("an operator asked");
    browser.look("stopped");
    browser.click("Abandon");
    browser.click("Abandon the run");
    browser.wait_for("ABANDONED");

    browser.open(&format!("{}/jobs/daily", daemon.url));
    browser.fill("day", &format!("someday{ENTER}"));
    browser.wait_for("invalid value \"someday\"");
    browser.look("launch");
    for (path, name) in
        [("/", "jobs"), ("/runs", "runs"), ("/requests", "queue"), ("/requests/1", "request")]
    {
        browser.open(&format!("{}{path}", daemon.url));
        browser.look(name);
    }
    browser.open(&format!("{}/runs", daemon.url));
    drop(daemon);
    browser.wait_for("No answer from the daemon");
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn the_failed_ones_of_a_thousand_partitions_are_found_and_skipped() {
    let demo = Program::demo();
    fs::create_dir(demo.path("in")).unwrap();
    for shard in 0..1000 {
        let bad_every = match shard {
            617 => 2,
            _ if shard % 300 == 40 => 9,
            _ => u64::MAX,
        };
        demo.write(&format!("in/{shard:04}.csv"), payments(10, bad_every));
    }
    let daemon = Daemon::start(&demo, "");
    let browser = signed_in(&daemon, "/runs");
    let params = json!({ "input": "in", "output": "out" });
    daemon.post(
        "/api/requests",
        &json!({ "job": "shards", "params": params, "options": { "skip_limit": 1 } }),
    );
    browser.click("run 1");
    browser.wait_for("Timeline");
    browser.look("running");
    browser.wait_for("999 COMPLETED");
    browser.wait_for("exit code 1");
    browser.look("partitions");

    browser.click("4 records skipped");
    browser.wait_for("9,n/a");
    browser.look("rejects");
    browser.click("run 1");
    browser.click("convert_payments[0617.csv]");
    browser.wait_for("cannot skip more than 1");
    browser.look("step");
    browser.click("Skip…");
    browser.wait_for("This will mark convert_payments[0617.csv] as completed");
    browser.look("confirm");
    browser.click("Change the run");
    browser.click("Resume");
    browser.wait_for("exit code 0");
}
