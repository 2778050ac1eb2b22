//! `serve` and `submit`, as processes.
#![cfg(test)]

mod api;
mod browser;
mod console;
mod gate;
mod queue;
mod schedules;

use batch_tests::program::Program;
use serde_json::Value;

/// All of them, oldest first.
fn list(program: &Program, command: &str) -> Vec<Value> {
    let Value::Array(newest_first) = program.json(&format!("{command} --limit 100000")) else {
        panic!()
    };
    newest_first.into_iter().rev().collect()
}

fn time(value: &Value) -> jiff::Timestamp {
    value.as_str().unwrap().parse().unwrap()
}
