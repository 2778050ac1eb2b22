//! A private PostgreSQL server on loopback.

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use postgres::{Client, NoTls};
use rustix::process::{Signal, geteuid};

use crate::program::Running;
use crate::{Folder, eventually, free_port};

/// It ends when dropped.
pub struct Server {
    process: Option<Running>,
    /// The port that it listens on.
    pub port: u16,
    /// Its data is in `data` here.
    pub folder: Folder,
    /// The user and group to run as, since the server refuses to be root.
    owner: Option<(u32, u32)>,
}

impl Default for Server {
    fn default() -> Self {
        let id = |flag| {
            let output = Command::new("id").args([flag, "postgres"]).output().unwrap();
            String::from_utf8(output.stdout).unwrap().trim().parse().unwrap()
        };
        let owner = geteuid().is_root().then(|| (id("-u"), id("-g")));
        let mut server =
            Self { process: None, port: free_port(), folder: Folder::default(), owner };
        server.give("");
        let init = "--username test --auth trust --encoding UTF8 --no-locale --no-sync";
        let output = server.program("initdb").args(init.split(' ')).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        server.restart();
        server
    }
}

impl Server {
    fn program(&self, name: &str) -> Command {
        // Debian keeps them off the search path.
        let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let newest = versions.map(|version| version.path().join("bin").join(name)).max();
        let mut command = Command::new(newest.unwrap_or(PathBuf::from(name)));
        command.env("PGDATA", self.folder.path("data")).current_dir(self.folder.path(""));
        if let Some((user, group)) = self.owner {
            command.uid(user).gid(group);
        }
        command
    }

    /// Makes a file in its folder the server's alone.
    pub fn give(&self, name: &str) {
        let ((user, group), path) = (self.owner.unzip(), self.folder.path(name));
        chown(&path, user, group).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o700)).unwrap();
    }

    /// Ends it at once, as `pg_ctl stop --mode immediate` does.
    pub fn stop(&mut self) {
        self.end_by(Signal::QUIT);
    }

    /// Ends it cleanly, as `pg_ctl stop --mode fast` does.
    pub fn shut_down(&mut self) {
        self.end_by(Signal::INT);
    }

    fn end_by(&mut self, signal: Signal) {
        if let Some(process) = self.process.take() {
            process.signal(signal);
            process.end();
        }
    }

    /// Ends it at once, if it runs, and waits until it has recovered.
    pub fn restart(&mut self) {
        self.stop();
        let log = File::options().append(true).create(true).open(self.folder.path("log")).unwrap();
        let mut command = self.program("postgres");
        command.args(["-h", "127.0.0.1", "-k", "", "-p", &self.port.to_string()]);
        let mut process = Running::from(command.stdout(Stdio::null()).stderr(log).spawn().unwrap());
        eventually(|| {
            assert!(!process.has_ended(), "{}", self.folder.read("log"));
            Client::connect(&self.url(), NoTls).ok()
        });
        self.process = Some(process);
    }

    /// For its superuser.
    pub fn url(&self) -> String {
        url_at(self.port)
    }

    /// A connection of the test's own.
    pub fn client(&self) -> Client {
        Client::connect(&self.url(), NoTls).unwrap()
    }

    /// Runs statements.
    #[track_caller]
    pub fn run(&self, sql: &str) {
        self.client().batch_execute(sql).unwrap();
    }

    /// The one `bigint` that a query yields.
    #[track_caller]
    pub fn number(&self, sql: &str) -> i64 {
        self.client().query_one(sql, &[]).unwrap().get(0)
    }
}

/// The URL of a [`Server`] that is reached through `port`.
pub fn url_at(port: u16) -> String {
    format!("postgres://test@127.0.0.1:{port}/postgres")
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}
