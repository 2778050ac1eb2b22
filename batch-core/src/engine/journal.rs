use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use anyhow::{Result, ensure};
use batch_store::{Kind, Load, Owner, Repository, Step, Time, Value};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_128;

use super::body::called::Calls;
use super::evidence::files::RunFiles;
use super::evidence::receipts::Receipts;
use super::evidence::upserts::OtherUpserts;
use super::resume::replay::{Expected, diverged};
use super::{Exit, Refusal};
use crate::graph::{StepInfo, blank_keys};

/// The recorded side of a run.
pub(super) struct Journal {
    pub owner: Arc<Owner>,
    pub repository: Repository,
    /// As it was when this execution began.
    pub instance: batch_store::Instance,
    /// The number of this execution, from 1.
    pub execution: usize,
    /// The graph's steps, by their paths with blank keys.
    pub graph: HashMap<String, &'static StepInfo>,
    /// Records of earlier executions that the body has not come to yet.
    pub unvisited: Mutex<HashMap<String, Step>>,
    pub visited: Mutex<HashSet<u128>>,
    pub expected: Mutex<Expected>,
    /// The loops that have kept to their stored keys, by the fingerprint of the others that they were given.
    pub ignored_keys: Mutex<HashMap<u64, String>>,
    /// Whether this execution or its workers may have loaded anything.
    pub may_have_loads: AtomicBool,
    /// Whether any step may have left scratch files.
    pub may_have_litter: AtomicBool,
    /// Other runs' loads, once a step has asked.
    pub rivals: Mutex<Option<Arc<[Load]>>>,
    /// Other runs' upserts by table, once a step has asked.
    pub upserts: Mutex<HashMap<u64, Arc<OtherUpserts>>>,
    /// The files of the job's earlier runs, once a step has asked.
    pub written_under_format_1: OnceLock<batch_store::Result<HashSet<PathBuf>>>,
    /// The steps that the workers of each dispatch were last seen running.
    pub remote: Mutex<HashMap<String, Vec<Step>>>,
    pub calls: Calls,
    pub files: RunFiles,
    pub receipts: Receipts,
    /// The times between this instance's executions.
    pub pauses: Vec<Range<Time>>,
    pub result: OnceLock<(Value, Option<Exit>)>,
}

impl Journal {
    /// The record of the step at `path`, which the body has just come to.
    pub fn visit(&self, path: &str) -> Result<Option<Step>> {
        ensure!(
            self.graph.contains_key(&blank_keys(path)),
            "the step {path} is not in the job's graph: call it from the body itself, not through \
             a helper, a method or a function value"
        );
        ensure!(
            self.visited.lock().insert(xxh3_128(path.as_bytes())),
            "the step {path} was called twice; put each call under a label of its own"
        );
        Ok(self.take(path, Kind::Step))
    }

    /// As [`take`](Self::take), but leaves the record there.
    pub fn peek(&self, path: &str, kind: Kind) -> Option<Step> {
        self.unvisited.lock().get(path).filter(|record| record.kind == kind).cloned()
    }

    /// Takes in what workers have recorded.
    pub fn reload(&self) -> Result<()> {
        for step in self.repository.steps_with_files(self.owner.id())? {
            if !self.visited.lock().contains(&xxh3_128(step.path.as_bytes())) {
                if let Some(info) =
                    self.graph.get(&blank_keys(&step.path)).filter(|_| step.is_remote())
                {
                    self.files.note_step(&step, info);
                    self.receipts.note(&step);
                }
                self.unvisited.lock().insert(step.path.clone(), step);
            }
        }
        Ok(())
    }

    pub fn watch_remote(&self, dispatch: &str) -> Result<()> {
        let mut steps = self.repository.steps(self.owner.id())?;
        steps.retain(|step| step.is_remote() && step.status.is_running());
        self.remote.lock().insert(dispatch.into(), steps);
        Ok(())
    }

    pub fn take(&self, path: &str, kind: Kind) -> Option<Step> {
        let record = self.unvisited.lock().remove(path).filter(|record| record.kind == kind)?;
        self.expected.lock().meet(&record);
        Some(record)
    }

    /// Fails, with the step that it has missed, if the body has come to `step` by another path.
    pub fn check_path(&self, place: &[u32], step: &str) -> Result<(), (Refusal, String)> {
        let expected = self.expected.lock();
        expected
            .passed_by(place)
            .map_or(Ok(()), |missed| Err(diverged(missed, &format!("now comes to {step}"))))
    }

    /// As [`check_path`](Self::check_path), for replay only, which leaves the records where they are.
    pub fn check_place(&self, place: &[u32], step: &str) -> Result<(), (Refusal, String)> {
        let expected = self.expected.lock();
        let other = expected.at(place).filter(|recorded| *recorded != step);
        other.map_or(Ok(()), |missed| Err(diverged(missed, &format!("now comes to {step}"))))
    }

    /// As [`check_path`](Self::check_path), for a body that has returned a value.
    pub fn check_end(&self) -> Result<(), (Refusal, String)> {
        if let Some(missed) = self.expected.lock().any() {
            return Err(diverged(missed, "now ends"));
        }
        let unvisited = self.unvisited.lock();
        let is_half_done = |step: &&Step| step.kind == Kind::Step && !step.is_finished();
        let Some(step) = unvisited.values().filter(is_half_done).min_by_key(|step| &step.place)
        else {
            return Ok(());
        };
        let cause = format!(
            "the job would complete without finishing the step {}, which it began",
            step.path
        );
        Err((Refusal::new(cause), step.path.clone()))
    }
}
