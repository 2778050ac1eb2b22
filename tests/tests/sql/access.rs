//! Reaching a PostgreSQL server: TLS, passwords and rights. psql says what is right.

mod settings;
mod tls;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use batch_tests::postgres::{Server, url_at};
use batch_tests::program::{Ended, Program, Running, payments};
use batch_tests::{assert_mentions, free_port};

use crate::faults::{LOAD, PAYMENTS};

/// A server that logs who comes in, and a user whose home is the folder of `demo`.
struct Site {
    server: Server,
    demo: Program,
}

impl Site {
    fn new() -> Self {
        let (mut server, demo) = (Server::default(), Program::demo());
        server.run("ALTER SYSTEM SET log_connections = on");
        server.run("ALTER SYSTEM SET fsync = off");
        server.restart();
        let home = demo.path("").display().to_string();
        Self { server, demo: demo.with("HOME", home).with("PATH", std::env::var("PATH").unwrap()) }
    }

    /// `rules` are for every role but the superuser.
    fn admit(&mut self, rules: &str) {
        self.server.folder.write("data/pg_hba.conf", format!("host all test all trust\n{rules}\n"));
        self.server.restart();
    }

    fn write_private(&self, name: &str, content: impl AsRef<[u8]>) {
        let file = self.demo.write(name, content);
        fs::set_permissions(file, fs::Permissions::from_mode(0o600)).unwrap();
    }

    /// What the server has logged of the session that `command` got, if it got one.
    fn session_of(&self, command: &mut Command, env: &[(&str, &str)]) -> (Option<String>, Ended) {
        let port = self.server.port.to_string();
        command.envs(env.iter().map(|(name, value)| (name, value.replace("PORT", &port))));
        let ended = Running::from(command.spawn().unwrap()).end();
        let log = self.server.folder.read("log");
        let session = log.lines().rev().find_map(|line| line.split_once("authorized: "));
        let session = session.filter(|_| ended.code == Some(0)).map(|(_, session)| {
            let who = session.split(" application_name").next().unwrap();
            format!("{who} tls={}", session.contains("SSL enabled"))
        });
        (session, ended)
    }

    fn ours(&self, url: &str, env: &[(&str, &str)]) -> (Option<String>, Ended) {
        let url = url.replace("PORT", &self.server.port.to_string());
        self.session_of(self.demo.command("status --store").arg(url), env)
    }

    /// Asserts that we get the session that psql gets, or none if it gets none.
    #[track_caller]
    fn compare(&self, url: &str, env: &[(&str, &str)]) -> (Option<String>, Ended) {
        // On Debian's search path is a wrapper, which sets PGHOST.
        let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let newest = versions.map(|version| version.path().join("bin/psql")).max();
        let psql = Command::new(newest.unwrap_or("psql".into()));
        let mut psql = self.demo.prepare(psql, "-X -w -c SELECT");
        psql.arg(url.replace("PORT", &self.server.port.to_string()));
        let ((theirs, psql), (ours, ended)) =
            (self.session_of(&mut psql, env), self.ours(url, env));
        assert_eq!(ours, theirs, "{url} {env:?}\nours: {}psql: {}", ended.stderr, psql.stderr);
        (ours, ended)
    }

    #[track_caller]
    fn both_connect(&self, url: &str, env: &[(&str, &str)]) -> String {
        let (session, ended) = self.compare(url, env);
        session.unwrap_or_else(|| panic!("{url} {env:?}: {}", ended.stderr))
    }

    #[track_caller]
    fn both_fail(&self, url: &str, env: &[(&str, &str)], complaint: &str) {
        let (session, ended) = self.compare(url, env);
        assert_eq!(session, None, "{url} {env:?}");
        ended.says(&[complaint]);
    }
}

#[test]
fn a_role_that_cannot_create_the_table_is_told_what_to_ask_for() {
    let server = Server::default();
    server.run(&format!("{PAYMENTS}; CREATE ROLE clerk LOGIN"));
    let demo = Program::demo().with("DATABASE_URL", server.url().replace("test@", "clerk@"));
    demo.write("in.csv", payments(10, u64::MAX));
    let error =
        demo.expect(1, &format!("--json {LOAD}")).json()["error"].as_str().unwrap().to_owned();
    assert_mentions(&error, &["permission denied"]);

    let statements = error.split_once("for: ").unwrap().1.rsplit_once(';').unwrap().0;
    server.run(&statements.replace("<this role>", "clerk"));
    demo.expect(1, LOAD).says(&["permission denied for table payments"]);
    server.run("GRANT INSERT ON payments TO clerk");
    demo.expect(0, LOAD);
    assert_eq!(server.number("SELECT count(*) FROM payments"), 10);
}

#[test]
fn a_wrong_address_fails_at_once_and_keeps_the_password() {
    let url = url_at(free_port()).replace("test@", "test:hunter2@");
    let demo = Program::demo().with("DATABASE_URL", url);
    demo.write("in.csv", payments(10, u64::MAX));
    let ended = demo.expect(1, LOAD).says(&["cannot connect to test@127.0.0.1:", "refused"]);
    assert!(!ended.stderr.contains("hunter2") && !ended.stderr.contains("going back"));
    demo.with("DATABASE_URL", "host=db password=hunter2")
        .expect(1, LOAD)
        .says(&["expected postgres://"]);
}
