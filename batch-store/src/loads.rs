//! What runs have written to tables, as far as another run could repeat or undo it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::record::is_default;
use crate::{Order, Repository, Result, Status, keys};

/// Fewer records may be the same by chance, as a bank file's leading ones are.
const FEWEST_SAMPLES: usize = 4;
/// How many of a command's completed loads a new one is compared with.
const LOADS_ASKED: usize = 1000;

/// The start of a file, after decompression.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    /// How many bytes.
    pub len: u64,
    /// Their CRC-32.
    pub checksum: u32,
    /// That of each of their first few records, by which a corrected or converted copy is known.
    pub samples: Vec<u32>,
}

impl Extent {
    /// Whether a file with these `samples` has most of its first records, if they are enough to tell by.
    pub fn is_found_in(&self, samples: &[u32]) -> Option<bool> {
        let shared = self.samples.iter().filter(|sample| samples.contains(sample));
        (self.samples.len() >= FEWEST_SAMPLES).then(|| shared.count() * 2 > self.samples.len())
    }

    /// Whether the two look like the starts of one file.
    pub fn resembles(&self, other: &Self) -> bool {
        self.is_found_in(&other.samples) == Some(true)
            || other.is_found_in(&self.samples) == Some(true)
    }
}

/// What a step has committed from one of its inputs. It outlives the run's purge, but one that has no
/// command goes once the run completes with that step finished.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load {
    /// The instance's id.
    pub run: u64,
    /// The name of the innermost job around the step.
    #[serde(default)]
    pub job: String,
    /// The step's path.
    pub step: String,
    /// The identity of the innermost job around the step that has one, and the step's path in that job.
    pub place: (String, String),
    /// The table and its database, or a file that is rewritten in place; none for the step's own statements.
    pub table: Option<String>,
    /// The input's number among the step's.
    pub input: u32,
    /// How much of the input, if that is a file.
    pub extent: Option<Extent>,
    /// The run that has found the table empty since, or was forced to load the same.
    pub dismissed_by: Option<u64>,
    /// A digest of the job, the step, the table and the identifying parameters, if one of those names
    /// the input, and without that one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub command: Option<u64>,
    /// The digits of the date or serial number in that parameter, if it has any.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stamp: String,
    /// The words and numbers of that parameter.
    #[serde(default, skip_serializing_if = "is_default")]
    pub words: BTreeSet<String>,
    /// Whether the run has completed, with the step finished.
    #[serde(default, skip_serializing_if = "is_default")]
    pub completed: bool,
    /// Whether a process was at work on the run when this was read.
    #[serde(skip)]
    pub live: bool,
}

/// Some keys that a run has upserted while an earlier run of its job was waiting to be resumed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Upserted {
    /// A digest of the job and the table.
    pub table: u64,
    /// The instance's id.
    pub run: u64,
    /// Their digests; `None` for more than are kept.
    pub keys: Option<Vec<u64>>,
}

impl Repository {
    /// The loads of one run.
    pub fn loads_of(&self, id: u64) -> Result<Vec<Load>> {
        self.list(&keys::loads(id), "", usize::MAX)
    }

    /// The loads of all other runs than `except` that stand, and are not completed.
    pub fn loads(&self, except: u64) -> Result<Vec<Load>> {
        let (all, own) = (keys::under(keys::LOADS), keys::under(&keys::loads(except)));
        let mut loads: Vec<Load> = Vec::new();
        for range in [&*all.start..&*own.start, &*own.end..&*all.end] {
            for (_, bytes) in self.store.scan(range, Order::Ascending, usize::MAX)? {
                loads.push(self.decode(&bytes)?);
            }
        }
        loads.retain(|load| load.dismissed_by.is_none());
        for of_one_run in loads.chunk_by_mut(|a, b| a.run == b.run) {
            let live = self.store.is_locked(of_one_run[0].run)?;
            of_one_run.iter_mut().for_each(|load| load.live = live);
        }
        Ok(loads)
    }

    /// The newest completed loads with this command that stand, of other runs than `except`.
    pub fn completed_loads(&self, command: u64, except: u64) -> Result<Vec<Load>> {
        let all = keys::under(&keys::completed_loads(command));
        let mut loads: Vec<Load> = Vec::new();
        for (_, bytes) in self.store.scan(&all.start..&all.end, Order::Descending, LOADS_ASKED)? {
            loads.push(self.decode(&bytes)?);
        }
        loads.retain(|load| load.run != except && load.dismissed_by.is_none());
        Ok(loads)
    }

    /// The runs of `job` that may yet write, oldest first, each with whether it is at rest.
    pub fn open_runs(&self, job: &str) -> Result<Vec<(u64, bool)>> {
        let all = self.list::<(u64, Status, String)>(keys::UNFINISHED, "", usize::MAX)?;
        let open = all.into_iter().filter(|(_, status, name)| name == job && !status.is_final());
        open.map(|(id, ..)| Ok((id, !self.store.is_locked(id)?))).collect()
    }

    /// What the runs after `run` have upserted into a table.
    pub fn upserted_after(&self, table: u64, run: u64) -> Result<Vec<Upserted>> {
        self.list(&keys::upserts(table), &keys::upserts_of(table, run + 1), usize::MAX)
    }
}
