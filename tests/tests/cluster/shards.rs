//! The `shards` job on a store in PostgreSQL, with what a local run makes of it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;

use batch_tests::postgres::Server;
use batch_tests::program::{Program, payments};
use serde_json::Value;

pub const RUN: &str = "run shards --input in --output out";
pub const PASSWORD: &str = "hunter2";

pub struct Shards {
    pub demo: Program,
    pub server: Server,
}

impl Shards {
    /// The first of the 32 files has `rows`, so that its worker can be caught at work.
    pub fn new(rows: u64) -> Self {
        let server = Server::default();
        let url = server.url().replace("test@", &format!("test:{PASSWORD}@"));
        let demo =
            Program::demo().with("BATCH_STORE", url).with("PATH", std::env::var("PATH").unwrap());
        fs::create_dir(demo.path("in")).unwrap();
        for shard in 0..32 {
            demo.write(
                &format!("in/{shard:02}.csv"),
                payments(if shard == 0 { rows } else { shard }, u64::MAX),
            );
        }
        demo.expect(0, "run shards --input in --output expected --store local.redb");
        Self { demo, server }
    }

    /// The large file's step, once it is in its `attempt`th attempt and beyond `rows`.
    pub fn large_step(&self, attempt: usize, rows: u64) -> Value {
        let is_there = |step: &Value| {
            step["name"] == "convert_payments[00.csv]"
                && step["executions"].as_array().unwrap().len() == attempt
                && step["written"].as_u64() > Some(rows)
        };
        self.demo.wait_for(|run| is_there(&run["steps"][1]))["steps"][1].take()
    }

    /// Hidden files count too.
    #[track_caller]
    pub fn assert_as_local(&self) {
        let files = |folder| -> BTreeMap<OsString, Vec<u8>> {
            let entries = fs::read_dir(self.demo.path(folder)).unwrap().flatten();
            entries.map(|entry| (entry.file_name(), fs::read(entry.path()).unwrap())).collect()
        };
        let (found, expected) = (files("out"), files("expected"));
        assert!(found == expected, "{:?}", found.keys());
        let written = |store| self.demo.json(&format!("show 1 {store}"))["value"]["written"].take();
        assert_eq!((written(""), files("in").len()), (written("--store local.redb"), 32));
    }
}
