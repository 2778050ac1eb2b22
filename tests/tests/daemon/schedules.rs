use std::sync::Arc;
use std::thread;
use std::time::{Duration, SystemTime};

use batch_core::prelude::*;
use batch_store::{Access, RedbStore, Repository, Ticks};
use batch_tests::daemon::Daemon;
use batch_tests::eventually;
use batch_tests::program::Program;

use crate::{list, time};

#[job(schedule = "30 1,2 * * *", timezone = "America/New_York")]
fn twice_a_night() -> Result<()> {
    Ok(())
}

#[job(schedule = "0 * * * *", timezone = "America/New_York")]
fn hourly() -> Result<()> {
    Ok(())
}

/// Each from the one before, as a daemon that restarts after every tick would find them.
fn ticks<J: Job>(after: &str) -> Vec<String> {
    let next = |last| J::DEFINITION.schedule.unwrap().ticks_after(last).next();
    let ticks = std::iter::successors(next(after.parse().unwrap()), |last| next(last.timestamp()));
    ticks.take(3).map(|tick| tick.strftime("%d %H:%M %Z").to_string()).collect()
}

#[test]
fn daylight_saving_neither_drops_nor_doubles_a_tick() {
    assert_eq!(
        ticks::<twice_a_night>("2027-03-14T05:00:00.5Z"),
        ["14 01:30 EST", "14 03:00 EDT", "15 01:30 EDT"]
    );
    assert_eq!(
        ticks::<twice_a_night>("2027-11-07T04:00Z"),
        ["07 01:30 EDT", "07 02:30 EST", "08 01:30 EST"]
    );
    assert_eq!(
        ticks::<hourly>("2027-11-07T04:00Z"),
        ["07 01:00 EDT", "07 01:00 EST", "07 02:00 EST"]
    );
}

#[test]
fn ticks_run_once_over_daemons_and_restarts_and_never_overlap() {
    let program = Program::named("scheduled").with("TZ", "UTC");
    program
        .expect(2, "serve --listen 127.0.0.1:0")
        .says(&["the schedule of guarded cannot start it", "KEY"]);
    let program = program.with("KEY", "not much of a secret");
    let completed = |job: &str| list(&program, &format!("status {job} --status completed"));

    let daemons = [(); 2].map(|()| Daemon::start(&program, ""));
    eventually(|| (completed("every").len() >= 2).then_some(()));
    drop(daemons);
    thread::sleep(Duration::from_millis(2200));
    let daemons = [(); 2].map(|()| Daemon::start(&program, ""));
    eventually(|| (completed("every").len() >= 7 && completed("slow").len() >= 2).then_some(()));

    for job in ["every", "slow"] {
        for [earlier, later] in completed(job).array_windows() {
            assert!(time(&earlier["ended"]) <= time(&later["started"]));
        }
    }
    for [earlier, later] in completed("every").array_windows() {
        assert_eq!(time(&later["value"]).duration_since(time(&earlier["value"])).as_millis(), 1000);
    }
    let jobs = daemons[0].get("/api/jobs");
    assert_eq!(
        (&jobs[0]["ticks"]["missed"], &jobs[1]["schedule"]["missed"]),
        (&0.into(), &"latest".into())
    );
    assert!(jobs[1]["ticks"]["missed"].as_u64() >= Some(3));
    assert!(program.read("log").contains("slow has missed"));
}

#[test]
fn a_parameter_that_cannot_tell_a_repeated_hour_apart_is_refused() {
    let program = Program::named("scheduled").with("KEY", "not much of a secret");
    program
        .with("TZ", "America/New_York")
        .expect(2, "serve --listen 127.0.0.1:0")
        .says(&["the schedule of by_the_clock", "make it a `Timestamp`"]);
}

#[test]
fn a_new_schedule_counts_what_the_old_one_owed_and_does_not_run_it() {
    let program = Program::named("scheduled").with("KEY", "not much of a secret").with("TZ", "UTC");
    let store = RedbStore::open(&program.path("store.redb"), Access::Write).unwrap();
    let through = (SystemTime::now() - Duration::from_hours(3 * 24)).into();
    let daily = Ticks { cron: "@daily".into(), through, ..Ticks::default() };
    let repository = Repository::open(Arc::new(store)).unwrap();
    assert!(repository.update_ticks("guarded", None, &daily).unwrap());

    let daemon = Daemon::start(&program, "");
    let standing = || daemon.get("/api/jobs")[2]["ticks"].clone();
    let ticks = eventually(|| Some(standing()).filter(|ticks| ticks["missed"] != 0));
    assert_eq!((&ticks["missed"], ticks["last_request"].is_null()), (&3.into(), true));
    assert!(program.read("log").contains("the schedule of guarded was @daily"));
}
