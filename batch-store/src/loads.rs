//! The rows that runs which have not completed have added to tables.

use serde::{Deserialize, Serialize};

use crate::{Order, Repository, Result, keys};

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

/// What a step has committed from one of its inputs. It stays until the run completes with that
/// step finished, and otherwise also beyond the run's purge.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load {
    /// The instance's id.
    pub run: u64,
    /// The step's path.
    pub step: String,
    /// The identity of the innermost job around the step that has one, and the step's path in that job.
    pub place: (String, String),
    /// The table and its database, unless the statements were the step's own.
    pub table: Option<String>,
    /// The input's number among the step's.
    pub input: u32,
    /// How much of the input, if that is a file.
    pub extent: Option<Extent>,
    /// The run that has found the table empty since, or was forced to load the same.
    pub dismissed_by: Option<u64>,
}

impl Repository {
    /// The loads of one run.
    pub fn loads_of(&self, id: u64) -> Result<Vec<Load>> {
        self.list(&keys::loads(id), "", usize::MAX)
    }

    /// The loads of all other runs than `except` that stand, and that no process is at work on.
    pub fn loads(&self, except: u64) -> Result<Vec<Load>> {
        let (all, own) = (keys::under(keys::LOADS), keys::under(&keys::loads(except)));
        let mut loads: Vec<Load> = Vec::new();
        for range in [&*all.start..&*own.start, &*own.end..&*all.end] {
            for (_, bytes) in self.store.scan(range, Order::Ascending, usize::MAX)? {
                loads.push(self.decode(&bytes)?);
            }
        }
        loads.retain(|load| load.dismissed_by.is_none());
        let mut at_rest = Vec::new();
        for of_one_run in loads.chunk_by(|a, b| a.run == b.run) {
            if !self.store.is_locked(of_one_run[0].run)? {
                at_rest.extend_from_slice(of_one_run);
            }
        }
        Ok(at_rest)
    }
}
