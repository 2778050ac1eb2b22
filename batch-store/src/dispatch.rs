//! Partitions that a run has handed to workers on other machines.
//!
//! Each worker owns its share as a process owns a run: by a lock and an epoch. Withdrawing the
//! dispatch removes the epochs, so that none of its workers can write any more.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::record::encode;
use crate::repository::guard;
use crate::{Change, Guard, Owner, Repository, Result, keys};

/// Where a run's partitions go, as the operator asks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LaunchSettings {
    /// The kind of cluster.
    pub cluster: Cluster,
    /// More arguments for its command.
    pub options: Vec<String>,
    /// The most workers for one `partition!`.
    pub workers: usize,
    /// How long to wait while none of them runs, in seconds.
    pub patience: u64,
}

/// A kind of cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cluster {
    /// A job array, through `sbatch`.
    Slurm,
    /// An Indexed Job of the pod in this file, through `kubectl`.
    Kubernetes(PathBuf),
}

/// One submission of some of a partition's keys to a cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dispatch {
    /// Its name in the cluster, which nothing else has.
    pub name: String,
    /// The path of the partition's plan.
    pub partition: String,
    /// The indexes of the keys. Worker `n` has every `workers`th, from the `n`th on.
    pub keys: Vec<usize>,
    /// How many workers there are.
    pub workers: usize,
    /// A digest of the executable.
    pub build: u64,
    /// The number of the execution that made it.
    pub execution: usize,
    /// Whether that goes on although something has changed.
    pub force: bool,
    /// What a worker must be able to see, to have the same files.
    pub landmarks: Vec<PathBuf>,
}

/// What one worker says of itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Share {
    /// Its index.
    pub worker: usize,
    /// Where it runs.
    pub host: String,
    /// How it has ended, unless it is at work or was cut short.
    pub end: Option<ShareEnd>,
    /// Some of the files that it has left, with their lengths, for the coordinator to look for.
    #[serde(default)]
    pub outputs: Vec<(String, u64)>,
}

/// How a worker has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ShareEnd {
    /// Each of its keys has come to an end, which may be a failure.
    Done,
    /// It could not do its work.
    Failed(String),
    /// Going on would not have been safe.
    Refused(String),
}

impl Repository {
    /// An instance's dispatches that have not been withdrawn.
    pub fn dispatches(&self, id: u64) -> Result<Vec<Dispatch>> {
        self.list(&keys::dispatch(id, ""), "", usize::MAX)
    }

    /// The workers of a dispatch that have started.
    pub fn shares(&self, id: u64, name: &str) -> Result<Vec<Share>> {
        self.list(&keys::shares(id, name), "", usize::MAX)
    }

    /// Whether a live process is that worker.
    pub fn is_working(&self, name: &str, worker: usize) -> Result<bool> {
        self.store.is_locked(keys::share_lock(name, worker))
    }

    /// Becomes a worker, and shuts out whoever was that worker before.
    ///
    /// Returns `None` if a live process is, or if the dispatch has been withdrawn.
    pub fn take_share(&self, id: u64, dispatch: &Dispatch, worker: usize) -> Result<Option<Owner>> {
        let Some(lock) = self.store.try_lock(keys::share_lock(&dispatch.name, worker))? else {
            return Ok(None);
        };
        let key = keys::share_epoch(id, &dispatch.name, worker);
        let before = self.get::<u64>(&key)?;
        let epoch = before.unwrap_or(0) + 1;
        let stands =
            Guard { key: keys::dispatch(id, &dispatch.name), value: Some(encode(dispatch)) };
        let taken = self
            .store
            .commit(&[stands, guard(&key, before)], &[Change::Put(key.clone(), encode(&epoch))])?;
        Ok(taken.then(|| Owner::new(self.store.clone(), id, guard(&key, Some(epoch)), lock)))
    }
}
