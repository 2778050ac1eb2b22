use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::OnceLock;

use anyhow::{Result, ensure};
use batch_store::{Instance, Kind, Owner, Step, Time, Value};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_128;

use super::Exit;
use super::inputs::Inputs;
use crate::graph::blank_keys;

/// The recorded side of a run.
pub(super) struct Journal {
    pub owner: Owner,
    /// As it was when this execution began.
    pub instance: Instance,
    /// The number of this execution, from 1.
    pub execution: usize,
    /// The paths of the graph's steps, with blank keys.
    pub graph: HashSet<String>,
    /// Records of earlier executions that the body has not come to yet.
    pub unvisited: Mutex<HashMap<String, Step>>,
    pub visited: Mutex<HashSet<u128>>,
    pub inputs: Inputs,
    /// The times between this instance's executions.
    pub pauses: Vec<Range<Time>>,
    pub result: OnceLock<(Value, Option<Exit>)>,
}

impl Journal {
    /// The record of the step at `path`, which the body has just come to.
    pub fn visit(&self, path: &str) -> Result<Option<Step>> {
        ensure!(
            self.graph.contains(&blank_keys(path)),
            "the step {path} is not in the job's graph: call it from the body itself, not through \
             a helper, a method or a function value"
        );
        ensure!(
            self.visited.lock().insert(xxh3_128(path.as_bytes())),
            "the step {path} was called twice; put each call under a label of its own"
        );
        Ok(self.take(path, Kind::Step))
    }

    pub fn take(&self, path: &str, kind: Kind) -> Option<Step> {
        self.unvisited.lock().remove(path).filter(|record| record.kind == kind)
    }
}
