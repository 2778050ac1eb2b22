use std::collections::{BTreeMap, HashSet};
use std::ops::{Bound, Range};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::{Change, Guard, Lock, Order, Result, Store};

/// A store that lives as long as the value does.
#[derive(Debug, Default)]
pub struct MemoryStore {
    entries: Mutex<BTreeMap<String, Vec<u8>>>,
    locks: ProcessLocks,
}

impl Store for MemoryStore {
    fn location(&self) -> String {
        "in memory".into()
    }

    fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.entries.lock().get(key).cloned())
    }

    fn scan(
        &self,
        keys: Range<&str>,
        order: Order,
        limit: usize,
    ) -> Result<Vec<(String, Vec<u8>)>> {
        let entries = self.entries.lock();
        let range =
            entries.range::<str, _>((Bound::Included(keys.start), Bound::Excluded(keys.end)));
        Ok(order.take(range.map(|(key, value)| (key.clone(), value.clone())), limit))
    }

    fn commit(&self, guards: &[Guard], changes: &[Change]) -> Result<bool> {
        let mut entries = self.entries.lock();
        if guards.iter().any(|guard| entries.get(&guard.key) != guard.value.as_ref()) {
            return Ok(false);
        }
        for change in changes {
            match change {
                Change::Put(key, value) => drop(entries.insert(key.clone(), value.clone())),
                Change::Delete(key) => drop(entries.remove(key)),
                Change::DeleteRange(keys) => {
                    entries.extract_if(keys.clone(), |_, _| true).for_each(drop);
                }
                Change::Reply(_) => {}
            }
        }
        Ok(true)
    }

    fn try_lock(&self, id: u64) -> Result<Option<Lock>> {
        Ok(self.locks.try_lock(id))
    }

    fn is_locked(&self, id: u64) -> Result<bool> {
        Ok(self.locks.is_locked(id))
    }
}

/// Locks for a store that no other process can reach.
#[derive(Clone, Debug, Default)]
pub(crate) struct ProcessLocks(Arc<Mutex<HashSet<u64>>>);

impl ProcessLocks {
    pub(crate) fn try_lock(&self, id: u64) -> Option<Lock> {
        let free = self.0.lock().insert(id);
        free.then(|| Lock::new(Held(self.clone(), id)))
    }

    pub(crate) fn is_locked(&self, id: u64) -> bool {
        self.0.lock().contains(&id)
    }
}

#[derive(Debug)]
struct Held(ProcessLocks, u64);

impl Drop for Held {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}
