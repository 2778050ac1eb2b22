//! The rows that runs which have not completed have added to tables.

use serde::{Deserialize, Serialize};

use crate::{Order, Repository, Result, keys};

/// The start of a file, after decompression.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    /// How many bytes.
    pub len: u64,
    /// Their CRC-32.
    pub checksum: u32,
}

/// What a step has committed from one of its inputs. It stays until the run completes, also beyond
/// the purge of an abandoned one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load {
    /// The instance's id.
    pub run: u64,
    /// The instance's identity.
    pub identity: String,
    /// The step's path.
    pub step: String,
    /// The table and its database, unless the statements were the step's own.
    pub table: Option<String>,
    /// The input's number among the step's.
    pub input: u32,
    /// How much of the input, if that is a file.
    pub extent: Option<Extent>,
}

impl Repository {
    /// The loads of all other runs than `except` that no process is at work on.
    pub fn loads(&self, except: u64) -> Result<Vec<Load>> {
        let (all, own) = (keys::under(keys::LOADS), keys::under(&keys::loads(except)));
        let mut loads: Vec<Load> = Vec::new();
        for range in [&*all.start..&*own.start, &*own.end..&*all.end] {
            for (_, bytes) in self.store.scan(range, Order::Ascending, usize::MAX)? {
                loads.push(self.decode(&bytes)?);
            }
        }
        let mut at_rest = Vec::new();
        for of_one_run in loads.chunk_by(|a, b| a.run == b.run) {
            if !self.store.is_locked(of_one_run[0].run)? {
                at_rest.extend_from_slice(of_one_run);
            }
        }
        Ok(at_rest)
    }
}
