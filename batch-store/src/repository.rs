use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::owner::instance_changes;
use crate::record::encode;
use crate::{
    Change, Error, Guard, Instance, Lock, Order, Owner, Result, Slot, Status, Step, StepFile,
    Store, keys,
};

/// The newest format that this build reads, and the one that it writes.
pub const FORMAT_VERSION: u64 = 2;
/// How many records to scan at a time.
const PAGE: usize = 1000;

/// The runs in a [`Store`]. Anyone may read them; changing one takes its [`Owner`].
#[derive(Clone, Debug)]
pub struct Repository {
    pub(crate) store: Arc<dyn Store>,
}

/// The newest instance of an identity, or the newest that has called a job with it.
#[derive(Clone, Debug)]
pub struct Latest {
    /// Its id.
    pub id: u64,
    /// Its record; `None` if it has been purged.
    pub instance: Option<Instance>,
}

/// What stays of an identity's newest instance after its purge, unless it simply completed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Remains {
    /// The instance's id.
    pub id: u64,
    /// Whether it never completed.
    pub abandoned: bool,
    /// The evidence of the sources that its parameters named.
    pub sources: Vec<StepFile>,
}

impl Repository {
    /// Reads `store`, unless a later release wrote it.
    pub fn open(store: Arc<dyn Store>) -> Result<Self> {
        let repository = Self { store };
        match repository.get(keys::FORMAT)? {
            Some(found) if found > FORMAT_VERSION => Err(Error::NewerFormat {
                store: repository.location(),
                found,
                supported: FORMAT_VERSION,
            }),
            _ => Ok(repository),
        }
    }

    /// Where the store is.
    pub fn location(&self) -> String {
        self.store.location()
    }

    /// Whether other machines can reach the store. A process may then lose a lock and live on.
    pub fn is_shared(&self) -> bool {
        self.store.is_shared()
    }

    /// Takes one of `limit` places that all processes share under a digest, if one is free.
    pub fn take_place(&self, digest: u64, limit: usize) -> Result<Option<Lock>> {
        let lock = |place| self.store.try_lock(keys::place_lock(digest, place)).transpose();
        (0..limit as u64).find_map(lock).transpose()
    }

    /// An instance as it stands now: crashed, if its owner has died.
    pub fn instance(&self, id: u64) -> Result<Option<Instance>> {
        self.get(&keys::instance(id))?.map(|stored| self.with_live_status(stored)).transpose()
    }

    /// Up to `limit` instances with an id below `before`, newest first.
    pub fn instances(&self, job: Option<&str>, before: u64, limit: usize) -> Result<Vec<Instance>> {
        let (start, end) = match job {
            Some(job) => (keys::job(job), keys::job_entry(job, before)),
            None => (keys::INSTANCES.into(), keys::instance(before)),
        };
        let mut instances = Vec::new();
        for (_, bytes) in self.store.scan(&start..&end, Order::Descending, limit)? {
            instances.extend(match job {
                Some(_) => self.instance(self.decode(&bytes)?)?,
                None => Some(self.with_live_status(self.decode(&bytes)?)?),
            });
        }
        Ok(instances)
    }

    /// As [`instances`](Self::instances), but only those that have `status` now.
    pub fn instances_with(
        &self,
        status: Status,
        job: Option<&str>,
        mut before: u64,
        limit: usize,
    ) -> Result<Vec<Instance>> {
        let mut found = Vec::new();
        while found.len() < limit {
            let (candidates, oldest) = if status == Status::Completed {
                let page = self.instances(job, before, limit.min(PAGE))?;
                let oldest = page.last().map(|oldest| oldest.id);
                (page, oldest)
            } else {
                self.unfinished(status, job, before, limit - found.len())?
            };
            let Some(oldest) = oldest else { break };
            found.extend(candidates.into_iter().filter(|instance| instance.status == status));
            before = oldest;
        }
        found.truncate(limit);
        Ok(found)
    }

    /// Up to `limit` instances that may have `status`, and the oldest id that was looked at.
    fn unfinished(
        &self,
        status: Status,
        job: Option<&str>,
        before: u64,
        limit: usize,
    ) -> Result<(Vec<Instance>, Option<u64>)> {
        let (mut candidates, mut oldest) = (Vec::new(), None);
        let range = keys::UNFINISHED..&*keys::unfinished(before);
        for (_, bytes) in self.store.scan(range, Order::Descending, PAGE)? {
            let (id, stored, name): (u64, Status, String) = self.decode(&bytes)?;
            oldest = Some(id);
            // What is stored as started may be stopping, or have crashed.
            if (stored == status || stored.is_running()) && job.is_none_or(|job| job == name) {
                candidates.extend(self.instance(id)?);
            }
            if candidates.len() == limit {
                break;
            }
        }
        Ok((candidates, oldest))
    }

    /// The newest instance with this identity.
    pub fn latest(&self, identity: &str) -> Result<Option<Latest>> {
        let id = self.get(&keys::identity(identity))?;
        id.map(|id| Ok(Latest { id, instance: self.instance(id)? })).transpose()
    }

    /// What stays of the purged instance that is the newest with this identity.
    pub fn remains(&self, identity: &str, id: u64) -> Result<Remains> {
        let remains = self.get::<Remains>(&keys::remains(identity))?;
        Ok(remains.filter(|remains| remains.id == id).unwrap_or_default())
    }

    /// Makes `caller` the newest instance with this identity, if `previous` still is.
    pub fn hand_over(&self, identity: &str, previous: Option<u64>, caller: u64) -> Result<bool> {
        let key = keys::identity(identity);
        self.store.commit(&[guard(&key, previous)], &[Change::Put(key.clone(), encode(&caller))])
    }

    /// An instance's steps, in the order of the job's body, without their files.
    pub fn steps(&self, id: u64) -> Result<Vec<Step>> {
        let mut steps: Vec<Step> = self.list(&keys::step(id, ""), "", usize::MAX)?;
        steps.sort_by(|a, b| a.place.cmp(&b.place));
        Ok(steps)
    }

    /// As [`steps`](Self::steps), with their files.
    pub fn steps_with_files(&self, id: u64) -> Result<Vec<Step>> {
        let mut files = HashMap::<String, BTreeMap<Slot, StepFile>>::new();
        for (path, slot, file) in self.list(&keys::all_files(id), "", usize::MAX)? {
            files.entry(path).or_default().insert(slot, file);
        }
        let with_files =
            |step: Step| Step { files: files.remove(&step.path).unwrap_or_default(), ..step };
        Ok(self.steps(id)?.into_iter().map(with_files).collect())
    }

    /// Stores a new instance, gives it an id and takes it.
    ///
    /// Returns `None` if `previous` is no longer the newest instance of its identity, or if its
    /// request has got a run in the meantime.
    pub fn create(&self, instance: &mut Instance, previous: Option<u64>) -> Result<Option<Owner>> {
        let identity = keys::identity(&instance.identity);
        let link = instance.executions.last().and_then(|last| last.request).map(keys::run_of);
        while self.get(&identity)? == previous
            && link.as_ref().map(|link| self.store.get(link)).transpose()?.flatten().is_none()
        {
            let next = self.get(keys::NEXT_ID)?;
            let lock = self.lock_free_id(next.unwrap_or(1), &mut instance.id)?;
            let id = instance.id;
            let mut guards = vec![guard(keys::NEXT_ID, next), guard(&identity, previous)];
            guards.extend(link.as_ref().map(|link| guard(link, None)));
            instance.format = FORMAT_VERSION;
            let mut changes = self.upgrade()?;
            changes.extend([
                Change::Put(keys::NEXT_ID.into(), encode(&(id + 1))),
                Change::Put(identity.clone(), encode(&id)),
                Change::Put(keys::job_entry(&instance.job, id), encode(&id)),
                Change::Put(keys::epoch(id), encode(&1)),
            ]);
            changes.extend(instance_changes(instance));
            if self.store.commit(&guards, &changes)? {
                return Ok(Some(Owner::new(
                    self.store.clone(),
                    id,
                    guard(&keys::epoch(id), Some(1)),
                    lock,
                )));
            }
        }
        Ok(None)
    }

    /// Takes an instance, and shuts out whoever had it before.
    ///
    /// Returns `None` if a live process has it, or if it does not exist.
    pub fn take(&self, id: u64) -> Result<Option<(Owner, Instance)>> {
        let Some(lock) = self.store.try_lock(id)? else { return Ok(None) };
        let Some(epoch) = self.get::<u64>(&keys::epoch(id))? else { return Ok(None) };
        let mut changes = self.upgrade()?;
        changes.extend([
            Change::Put(keys::epoch(id), encode(&(epoch + 1))),
            Change::Delete(keys::stop_request(id)),
        ]);
        if !self.store.commit(&[guard(&keys::epoch(id), Some(epoch))], &changes)? {
            return Ok(None);
        }
        // Only now can the record no longer change under us.
        Ok(self.get::<Instance>(&keys::instance(id))?.map(|mut instance| {
            instance.orphan();
            (
                Owner::new(self.store.clone(), id, guard(&keys::epoch(id), Some(epoch + 1)), lock),
                instance,
            )
        }))
    }

    /// Asks the process that runs an instance to stop.
    pub fn request_stop(&self, id: u64) -> Result<()> {
        self.store.commit(&[], &[Change::Put(keys::stop_request(id), Vec::new())]).map(drop)
    }

    /// Whether the instance has been asked to stop since it was last taken.
    pub fn stop_requested(&self, id: u64) -> Result<bool> {
        Ok(self.store.get(&keys::stop_request(id))?.is_some())
    }

    /// Removes those of `instances` that are final and unchanged, and returns their ids.
    ///
    /// The identity of one that is not repeatable stays, so that it is still not run twice, and so
    /// do the `remains` of each identity that it is the newest instance of.
    pub fn purge(
        &self,
        instances: &[Instance],
        remains: &impl Fn(&Instance) -> Result<Vec<(String, Remains)>>,
    ) -> Result<Vec<u64>> {
        let (mut guards, mut changes, mut ids) = (Vec::new(), Vec::new(), Vec::new());
        for instance in instances.iter().filter(|instance| instance.status.is_final()) {
            let (id, identity) = (instance.id, keys::identity(&instance.identity));
            // The epoch is read first: whoever takes the instance after the comparison raises it.
            let epoch = self.get(&keys::epoch(id))?;
            if self.store.is_locked(id)? || self.instance(id)?.as_ref() != Some(instance) {
                continue;
            }
            guards.push(guard(&keys::epoch(id), epoch));
            if instance.repeatable && self.get(&identity)? == Some(id) {
                guards.push(guard(&identity, Some(id)));
                changes.push(Change::Delete(identity));
            }
            for (identity, remains) in remains(instance)? {
                if self.get(&keys::identity(&identity))? == Some(id) {
                    changes.push(Change::Put(keys::remains(&identity), encode(&remains)));
                }
            }
            changes.extend([keys::instance(id), keys::unfinished(id)].map(Change::Delete));
            changes.push(Change::Delete(keys::job_entry(&instance.job, id)));
            changes.push(Change::DeleteRange(keys::under(&keys::run(id))));
            ids.push(id);
        }
        if ids.is_empty() || self.store.commit(&guards, &changes)? {
            Ok(ids)
        } else {
            self.purge(instances, remains)
        }
    }

    /// Gives unused space back to the system.
    pub fn compact(&self) -> Result<()> {
        self.store.compact()
    }

    /// Passes over the ids that other processes are about to use, rather than wait for them.
    fn lock_free_id(&self, from: u64, id: &mut u64) -> Result<Lock> {
        *id = from;
        loop {
            match self.store.try_lock(*id)? {
                Some(lock) => return Ok(lock),
                None => *id += 1,
            }
        }
    }

    fn with_live_status(&self, mut instance: Instance) -> Result<Instance> {
        while instance.status.is_running() {
            if self.store.is_locked(instance.id)? {
                if self.stop_requested(instance.id)? {
                    instance.status = Status::Stopping;
                }
                break;
            }
            // The owner may have ended in good order between the read and the probe.
            match self.get(&keys::instance(instance.id))? {
                Some(reread) if reread != instance => instance = reread,
                _ => instance.orphan(),
            }
        }
        Ok(instance)
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.store.get(key)?.map(|bytes| self.decode(&bytes)).transpose()
    }

    pub(crate) fn list<T: DeserializeOwned>(
        &self,
        prefix: &str,
        from: &str,
        limit: usize,
    ) -> Result<Vec<T>> {
        let all = keys::under(prefix);
        let entries = self.store.scan(from.max(&all.start)..&all.end, Order::Ascending, limit)?;
        entries.into_iter().map(|(_, bytes)| self.decode(&bytes)).collect()
    }

    pub(crate) fn decode<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T> {
        ciborium::from_reader(bytes)
            .map_err(|error| self.damaged(format!("a record does not decode: {error}")))
    }

    pub(crate) fn damaged(&self, cause: String) -> Error {
        Error::Damaged { store: self.location(), cause }
    }
}

pub(crate) fn guard(key: &str, number: Option<u64>) -> Guard {
    Guard { key: key.into(), value: number.as_ref().map(encode) }
}
