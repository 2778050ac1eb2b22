//! From format 1 to format 2, which only adds records and fields.

use crate::record::encode;
use crate::{Change, FORMAT_VERSION, Repository, Result, keys};

impl Repository {
    /// What brings the store to this build's format. It rides with the commit that creates or takes
    /// a run, so it is atomic, and merely looking at a store leaves it as it is.
    pub(crate) fn upgrade(&self) -> Result<Vec<Change>> {
        let format = self.get::<u64>(keys::FORMAT)?;
        let mut changes = Vec::new();
        if format == Some(1) {
            let next = self.get::<u64>(keys::NEXT_ID)?.unwrap_or(1);
            changes.push(Change::Put(keys::UPGRADED_AT.into(), encode(&next)));
        }
        if format < Some(FORMAT_VERSION) {
            changes.push(Change::Put(keys::FORMAT.into(), encode(&FORMAT_VERSION)));
        }
        Ok(changes)
    }
}
