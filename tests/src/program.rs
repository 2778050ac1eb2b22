//! The test binaries as processes.
#![allow(missing_docs, reason = "test support")]

use std::env;
use std::ops::Deref;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::{Folder, assert_mentions, eventually};

pub const HEADER: &str = "id,cents,currency,at,payer,payee,status";
pub const CONVERT: &str = "run convert --input in.csv --output out.csv";

/// A binary with a folder and a store of its own.
pub struct Program {
    pub binary: String,
    /// The whole environment that it gets.
    pub env: Vec<(&'static str, String)>,
    folder: Folder,
}

pub struct Ended {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Program {
    pub fn demo() -> Self {
        Self::named("demo-under-test")
    }

    pub fn fixture() -> Self {
        Self::named("fixture")
    }

    pub fn named(name: &str) -> Self {
        Self::at(env::var(format!("CARGO_BIN_EXE_{name}")).unwrap())
    }

    pub fn at(binary: String) -> Self {
        let folder = Folder::default();
        let store = folder.path("store.redb").display().to_string();
        Self { binary, env: vec![("BATCH_STORE", store)], folder }
    }

    pub fn with(mut self, variable: &'static str, value: impl Into<String>) -> Self {
        self.env.push((variable, value.into()));
        self
    }

    pub fn prepare(&self, mut command: Command, arguments: &str) -> Command {
        command.args(arguments.split_whitespace()).current_dir(self.path("")).env_clear();
        command.envs(self.env.clone()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn command(&self, arguments: &str) -> Command {
        self.prepare(Command::new(&self.binary), arguments)
    }

    pub fn start(&self, arguments: &str) -> Running {
        Running(Some(self.command(arguments).spawn().unwrap()))
    }

    /// Runs to the end, which must come with `code`.
    #[track_caller]
    pub fn expect(&self, code: i32, arguments: &str) -> Ended {
        expect(code, &mut self.command(arguments))
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        self.expect(0, &format!("--json {arguments}")).json()
    }

    /// Asks `status` until the newest run is as `wanted`.
    #[track_caller]
    pub fn wait_for(&self, wanted: impl Fn(&Value) -> bool) -> Value {
        eventually(|| Some(self.json("status")[0].clone()).filter(&wanted))
    }
}

impl Deref for Program {
    type Target = Folder;

    fn deref(&self) -> &Folder {
        &self.folder
    }
}

#[track_caller]
pub fn expect(code: i32, command: &mut Command) -> Ended {
    let ended = Running(Some(command.spawn().unwrap())).end();
    assert_eq!(ended.code, Some(code), "{command:?}\n{}{}", ended.stdout, ended.stderr);
    ended
}

impl Ended {
    #[track_caller]
    pub fn says(self, parts: &[&str]) -> Self {
        assert_mentions(format!("{}{}", self.stdout, self.stderr), parts);
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

/// A process that does not outlive its test.
pub struct Running(Option<Child>);

impl Running {
    pub fn from(child: Child) -> Self {
        Self(Some(child))
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.0.as_ref().unwrap()), signal).unwrap();
    }

    pub fn id(&self) -> u32 {
        self.0.as_ref().unwrap().id()
    }

    pub fn has_ended(&mut self) -> bool {
        self.0.as_mut().unwrap().try_wait().unwrap().is_some()
    }

    pub fn end(mut self) -> Ended {
        let output = self.0.take().unwrap().wait_with_output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ended {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

/// Payments with quoted newlines and non-ASCII text. One in `bad_every` has no valid amount.
pub fn payments(rows: u64, bad_every: u64) -> String {
    let mut rng = fastrand::Rng::with_seed(rows);
    let row = |id: u64| {
        let cents =
            if id.is_multiple_of(bad_every) { "n/a".into() } else { rng.i32(..).to_string() };
        let payer = ["Acme", "\"東京\n商事\"", "\"Süd, \"\"Ost\"\"\r\n\""][rng.usize(..3)];
        format!(
            "{id},{cents},{},2027-01-02,{payer},Globex,settled\n",
            ["USD", "GBP", "EUR"][rng.usize(..3)]
        )
    };
    format!("{HEADER}\n{}", (1..=rows).map(row).collect::<String>())
}
