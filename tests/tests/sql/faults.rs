//! `load` and `billing`, as processes, while they, their connections and their server fail. No
//! table that they write has a unique key. `BATCH_KILLS` sets how many faults of each kind come.

use std::time::Duration;
use std::{fs, thread};

use batch_tests::postgres::{Server, url_at};
use batch_tests::program::{Program, Running, payments};
use batch_tests::relay::{Cut, Relay};
use batch_tests::{effort, eventually};
use fastrand::Rng;
use rustix::process::Signal;

pub const LOAD: &str = "run load --input in.csv --table payments";
pub const PAYMENTS: &str = "CREATE TABLE payments (id BIGINT, cents BIGINT CHECK (id % 9973 <> 0), \
    currency TEXT, at DATE, payer TEXT, payee TEXT, status TEXT, eur_cents BIGINT)";

const ROWS: i64 = if cfg!(debug_assertions) { 60_000 } else { 600_000 };
const ORDERS: i64 = 3000;

#[derive(Clone, Copy, PartialEq)]
enum Job {
    Load,
    Billing,
}

struct Scene {
    job: Job,
    server: Server,
    relay: Relay,
    demo: Program,
    rng: Rng,
    /// Each round is a run of its own.
    round: u64,
}

impl Scene {
    fn new(job: Job) -> Self {
        let server = Server::default();
        // The writer must insist on durable commits.
        server.run(&format!("{PAYMENTS}; ALTER DATABASE postgres SET synchronous_commit = off"));
        let relay = Relay::to(server.port);
        let demo = Program::demo().with("DATABASE_URL", url_at(relay.port));
        demo.write("in.csv", payments(ROWS as u64, 4999));
        let mut scene = Self { job, server, relay, demo, rng: Rng::with_seed(24), round: 0 };
        scene.demo.expect(0, "run billing --day 1999-01-01 --samples 0 --store other");
        scene.next_round();
        scene
    }

    fn next_round(&mut self) {
        self.round += 1;
        self.server.run(&format!(
            "SET synchronous_commit = on; \
             TRUNCATE payments, billing_orders, billing_invoices, billing_lines; \
             INSERT INTO billing_orders SELECT n, 'c', n FROM generate_series(1, {ORDERS}) AS n"
        ));
        fs::hard_link(self.demo.path("in.csv"), self.demo.path(format!("{}.csv", self.round)))
            .unwrap();
    }

    fn command(&self) -> String {
        match self.job {
            Job::Load => {
                format!("run load --input {}.csv --table payments --skip-limit 999", self.round)
            }
            Job::Billing => format!("run billing --day {}-01-01 --samples 0", 2000 + self.round),
        }
    }

    fn committed(&self) -> i64 {
        self.server
            .number("SELECT (SELECT count(*) FROM payments) + count(*) FROM billing_invoices")
    }

    /// Waits for a commit and a seeded moment more. Returns whether the process still runs.
    fn is_midway(&mut self, running: &mut Running) -> bool {
        let before = self.committed();
        eventually(|| (running.has_ended() || self.committed() > before).then_some(()));
        thread::sleep(Duration::from_millis(self.rng.u64(..120)));
        !running.has_ended()
    }

    #[track_caller]
    fn assert_exactly_once(&self) {
        let (number, run) = (|sql| self.server.number(sql), self.demo.json("status")[0].take());
        let step = run["steps"].as_array().unwrap().last().unwrap();
        assert_eq!(run["status"], "COMPLETED");
        if self.job == Job::Load {
            let skipped = ROWS / 4999 + ROWS / 9973;
            let rejects = self.demo.json(&format!("rejects {}", run["id"]));
            assert_eq!(rejects.as_array().unwrap().len() as i64, skipped);
            assert_eq!(number("SELECT count(DISTINCT id) FROM payments"), ROWS - skipped);
            assert_eq!((self.committed(), &step["skipped"]), (ROWS - skipped, &skipped.into()));
        } else {
            assert_eq!(number("SELECT count(*) FROM billing_orders WHERE billed"), ORDERS);
            assert_eq!(number("SELECT count(DISTINCT number) FROM billing_invoices"), ORDERS);
            assert_eq!(
                (self.committed(), number("SELECT count(*) FROM billing_lines")),
                (ORDERS, ORDERS * 2)
            );
        }
        assert_eq!(step["written"], self.committed());
    }

    /// Each process must get through all its faults by itself.
    fn survive(mut self, fault: impl Fn(&mut Self, &mut Running)) {
        let mut repeats = 0;
        while repeats < effort("BATCH_KILLS", 6) {
            let mut running = self.demo.start(&self.command());
            for _ in 0..3 {
                if self.is_midway(&mut running) {
                    fault(&mut self, &mut running);
                }
            }
            let ended = running.end();
            assert_eq!(ended.code, Some(0), "{}", ended.stderr);
            repeats += ended.stderr.matches("going back").count() as u64;
            self.assert_exactly_once();
            self.next_round();
            assert!(self.round < 10 + effort("BATCH_KILLS", 6), "the faults keep missing");
        }
    }
}

fn killed(job: Job) {
    let (mut scene, mut kills) = (Scene::new(job), 0);
    while kills < effort("BATCH_KILLS", 12) {
        loop {
            let mut running = scene.demo.start(&format!("{} --ok-if-completed", scene.command()));
            if scene.rng.u8(..4) == 0 {
                thread::sleep(Duration::from_millis(scene.rng.u64(..100)));
            } else if !scene.is_midway(&mut running) {
                let ended = running.end();
                break assert_eq!(ended.code, Some(0), "{}", ended.stderr);
            }
            kills += 1;
        }
        scene.assert_exactly_once();
        scene.next_round();
    }
}

fn terminated(job: Job) {
    Scene::new(job).survive(|scene, _| {
        let ours = "pg_stat_activity WHERE application_name = 'batch'";
        scene.server.run(&format!("SELECT pg_terminate_backend(pid) FROM {ours}"));
    });
}

fn restarted(job: Job) {
    Scene::new(job).survive(|scene, _| scene.server.restart());
}

fn cut_at_commit(job: Job) {
    for cut in [Cut::Reply, Cut::Delay(Duration::from_millis(110)), Cut::Silently] {
        Scene::new(job).survive(|scene, running| {
            scene.relay.cut_at("COMMIT", cut);
            eventually(|| (!scene.relay.is_armed() || running.has_ended()).then_some(()));
        });
    }
}

/// A paused process keeps its store's lock, so its successor has to come from a copy of the store.
fn paused(job: Job) {
    let (mut scene, mut woken) = (Scene::new(job), 0);
    while woken < effort("BATCH_KILLS", 4) {
        let mut old = scene.demo.start(&format!("{} --store old", scene.command()));
        if scene.is_midway(&mut old) {
            old.signal(Signal::STOP);
            thread::sleep(Duration::from_millis(20));
            fs::copy(scene.demo.path("old"), scene.demo.path("store.redb")).unwrap();
            let mut new = scene.demo.start(&format!("{} --ok-if-completed", scene.command()));
            // It wakes either beside its successor or after it.
            if scene.rng.bool() {
                eventually(|| new.has_ended().then_some(()));
            } else {
                scene.is_midway(&mut new);
                scene.is_midway(&mut new);
            }
            old.signal(Signal::CONT);
            let (old, new) = (old.end(), new.end());
            assert_eq!(new.code, Some(0), "{}", new.stderr);
            // Unless it had committed its last row.
            if old.code != Some(0) {
                assert_eq!(old.says(&["taken this step over"]).code, Some(6));
                woken += 1;
            }
            scene.assert_exactly_once();
        }
        scene.next_round();
        assert!(scene.round < 10 + 2 * effort("BATCH_KILLS", 4), "the pauses keep missing");
    }
}

macro_rules! for_both_jobs {
    ($($test:ident: $play:ident),*) => {$(
        mod $test {
            #[test]
            fn load() {
                super::$play(super::Job::Load);
            }

            #[test]
            fn billing() {
                super::$play(super::Job::Billing);
            }
        }
    )*};
}

for_both_jobs!(
    exactly_once_after_kills: killed,
    exactly_once_after_terminated_backends: terminated,
    exactly_once_after_server_restarts: restarted,
    exactly_once_after_unanswered_commits: cut_at_commit,
    exactly_once_after_an_old_owner_wakes: paused
);

#[test]
fn a_deadlock_is_undone_and_never_skipped() {
    let scene = Scene::new(Job::Billing);
    let mut rival = scene.server.client();
    rival.batch_execute("SET deadlock_timeout = '1min'; BEGIN").unwrap();
    let lock = |id| format!("SELECT FROM billing_orders WHERE id = {id} FOR UPDATE");
    rival.batch_execute(&lock(2)).unwrap();
    let running = scene.demo.start(&format!("{} --skip-limit 9", scene.command()));
    let waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted";
    eventually(|| (scene.server.number(waiting) > 0).then_some(()));
    rival.batch_execute(&format!("{}; ROLLBACK", lock(1))).unwrap();
    assert_eq!(running.end().says(&["deadlock detected"]).code, Some(0));
    scene.assert_exactly_once();
}
