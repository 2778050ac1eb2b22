//! The table `batch_requests`.

use std::thread;
use std::time::Duration;

use batch_tests::daemon::Daemon;
use batch_tests::postgres::Server;
use batch_tests::program::Program;
use batch_tests::{assert_mentions, eventually};
use rustix::process::Signal;

fn wait_for_ends(server: &Server) {
    eventually(|| {
        (server.number("SELECT count(*) FROM batch_requests WHERE ended IS NULL") == 0)
            .then_some(())
    });
}

#[test]
fn rows_are_carried_out_or_end_with_a_reason() {
    let mut server = Server::default();
    let fixture = Program::fixture().with("BATCH_STORE", server.url());
    let daemon = Daemon::start(&fixture, "");
    // It must listen again.
    server.restart();
    server.run(
        r#"INSERT INTO batch_requests (job, params) VALUES
           ('nap', '{"millis": 1'), ('nap', '[1]'), ('nap', NULL), ('nap', '{"millis": -1}'),
           ('nap', '{"millis": 1, "\u0000": 2}'), ('nap', repeat(' ', 70000) || '{}'), ('<nip>', '{}'), (NULL, NULL),
           ('nap', '{"millis": 1, "tag": "postgres://a:hunter2@b"}'), ('nap', jsonb_build_object('millis', 1)::text)"#,
    );
    wait_for_ends(&server);
    let sql = "SELECT concat_ws(' ', state, exit_code, run, started <= ended, reason) FROM batch_requests ORDER BY id";
    let rows: Vec<String> =
        server.client().query(sql, &[]).unwrap().iter().map(|row| row.get(0)).collect();
    let reasons = [
        "EOF",
        "JSON object",
        "required",
        "invalid value",
        "no parameter",
        "longer than",
        "no job",
        "no job",
        "password",
    ];
    for (row, reason) in rows.iter().zip(reasons) {
        assert_mentions(row, &["REFUSED 2", reason]);
    }
    assert_eq!(rows[9], "COMPLETED 0 1 t");
    assert!(!fixture.read("log").contains("hunter2"));

    // A sender can neither take a request's number nor hold the daemon up.
    server.run(r#"INSERT INTO batch_requests (job, params, request) VALUES ('nap', '{"millis": 500}', 12)"#);
    eventually(|| (server.number("SELECT count(started) FROM batch_requests") == 2).then_some(()));
    let mut sender = server.client();
    sender.batch_execute("BEGIN; DELETE FROM batch_requests").unwrap();
    fixture.expect(0, "submit --wait nap --millis 900");
    drop(sender);
    server.run("INSERT INTO batch_requests (job) VALUES ('STOP')");
    assert_eq!(daemon.process.end().code, Some(0));
    assert_eq!(server.number("SELECT count(*) FROM batch_requests WHERE state = 'COMPLETED'"), 3);
}

#[test]
fn three_daemons_that_are_killed_run_each_row_once() {
    let (server, mut rng) = (Server::default(), fastrand::Rng::with_seed(8));
    let fixture = Program::fixture().with("BATCH_STORE", server.url());
    let mut daemons = [(); 3].map(|()| Daemon::start(&fixture, ""));
    for round in 1..=20 {
        server.run(
            "INSERT INTO batch_requests (job, params, again) \
             SELECT 'nap', json_build_object('millis', n % 3 * 40, 'tag', n % 10), n % 2 = 0 FROM generate_series(1, 15) AS n",
        );
        thread::sleep(Duration::from_millis(rng.u64(..200)));
        let victim = &mut daemons[rng.usize(..3)];
        victim.process.signal(Signal::KILL);
        *victim = Daemon::start(&fixture, "");
        // A run that has crashed five times is given up.
        if round % 4 == 0 {
            wait_for_ends(&server);
        }
    }
    let sql = "SELECT concat_ws(' ', state, reason) FROM batch_requests WHERE state <> 'COMPLETED'";
    let others: Vec<String> =
        server.client().query(sql, &[]).unwrap().iter().map(|row| row.get(0)).collect();
    assert_eq!(others, [""; 0]);
    assert_eq!(
        server.number("SELECT count(DISTINCT run) FROM batch_requests WHERE state = 'COMPLETED'"),
        300
    );
    let count = |command| fixture.json(&format!("{command} --limit 999")).as_array().unwrap().len();
    assert_eq!((count("status"), count("requests")), (300, 300));
    assert!(fixture.read("log").contains("which was CRASHED"));
}
