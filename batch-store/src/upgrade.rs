//! From format 1 to format 2, which only adds records and fields.

use crate::record::encode;
use crate::{Change, FORMAT_VERSION, Instance, Load, Repository, Result, Status, keys};

impl Repository {
    /// What brings the store to this build's format. It rides with the commit that creates or takes
    /// a run, so it is atomic, and merely looking at a store leaves it as it is.
    pub(crate) fn upgrade(&self) -> Result<Vec<Change>> {
        let format = self.get::<u64>(keys::FORMAT)?;
        let mut changes = Vec::new();
        if format == Some(1) {
            let next = self.get::<u64>(keys::NEXT_ID)?.unwrap_or(1);
            changes.push(Change::Put(keys::UPGRADED_AT.into(), encode(&next)));
            let loads = self.unfinished_loads()?;
            changes.extend(loads.iter().map(|load| Change::Put(keys::load(load), encode(load))));
        }
        if format < Some(FORMAT_VERSION) {
            changes.push(Change::Put(keys::FORMAT.into(), encode(&FORMAT_VERSION)));
        }
        Ok(changes)
    }

    /// Format 1 says which steps have written to a database, but neither to which table nor what.
    fn unfinished_loads(&self) -> Result<Vec<Load>> {
        let mut loads = Vec::new();
        for (run, ..) in self.list::<(u64, Status, String)>(keys::UNFINISHED, "", usize::MAX)? {
            let instance = self.get::<Instance>(&keys::instance(run))?;
            let Some(Instance { identity, format: 0, .. }) = instance else { continue };
            for step in self.steps(run)? {
                if step.has_transactions && step.counts.written > 0 {
                    let place = (identity.clone(), step.path.clone());
                    loads.push(Load { run, place, step: step.path, ..Load::default() });
                }
            }
        }
        Ok(loads)
    }
}
