//! What the test suites share. The manual's code is compiled and run from here too.
#![allow(clippy::unwrap_used, reason = "test support")]

pub mod daemon;
#[cfg(feature = "postgres")]
pub mod postgres;
pub mod program;
pub mod relay;

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

use tempfile::TempDir;

/// A temporary folder.
pub struct Folder(TempDir);

impl Default for Folder {
    fn default() -> Self {
        Self(tempfile::tempdir().unwrap())
    }
}

impl Folder {
    /// The path of a file in it.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes a file, and returns its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    /// A file's text.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Replaces text that must be there.
    pub fn edit(&self, name: &str, from: &str, to: &str) {
        let text = self.read(name);
        assert!(text.contains(from), "{name} has no {from:?}");
        self.write(name, text.replacen(from, to, 1));
    }

    /// The names in it, hidden ones too, sorted.
    pub fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.0.path()).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

/// Asserts that a message has each of `parts`.
#[track_caller]
pub fn assert_mentions(message: impl std::fmt::Display, parts: &[&str]) {
    let message = format!("{message:#}");
    for part in parts {
        assert!(message.contains(part), "expected {part:?} in:\n{message}");
    }
}

/// Asks until there is an answer.
#[track_caller]
pub fn eventually<T>(mut ask: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(answer) = ask() {
            return answer;
        }
        assert!(began.elapsed() < Duration::from_secs(120), "waited in vain");
        thread::sleep(Duration::from_millis(10));
    }
}

/// A loopback port that nothing listens on.
pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// How much to try: the environment variable's number, or `default`.
pub fn effort(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |number| number.parse().unwrap())
}

macro_rules! manual {
    ($($name:ident: $page:literal),*) => {$(
        #[cfg(doctest)]
        #[doc = include_str!(concat!("../../", $page))]
        mod $name {}
    )*};
}

manual!(
    readme: "README.md", tutorial: "docs/tutorial.md", jobs: "docs/jobs.md",
    pipelines: "docs/pipelines.md", sorting: "docs/sorting.md",
    files: "docs/files.md", csv: "docs/csv.md",
    fixed_width: "docs/fixed-width.md", json: "docs/json.md", operating: "docs/operating.md",
    mainframe: "docs/mainframe.md", testing: "docs/testing.md", connectors: "docs/connectors.md"
);
#[cfg(feature = "formats")]
manual!(xml: "docs/xml.md", excel: "docs/excel.md", typed: "docs/parquet-and-avro.md");
#[cfg(feature = "sqlite")]
manual!(databases: "docs/databases.md");
#[cfg(feature = "serve")]
manual!(daemon_page: "docs/daemon.md");
