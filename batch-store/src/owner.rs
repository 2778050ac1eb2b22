use std::mem;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use xxhash_rust::xxh3::xxh3_128;

use crate::record::encode;
use crate::rejects::pack;
use crate::{
    Change, Dispatch, Error, Guard, Instance, Load, Lock, Publication, Reject, Result, Share, Slot,
    Status, Step, StepFile, Store, Upserted, keys,
};

/// A change to an instance.
#[derive(Clone, Copy, Debug)]
pub enum Edit<'a> {
    /// Replaces the instance's record.
    Instance(&'a Instance),
    /// Replaces a step's record.
    Step(&'a Step),
    /// Sets a file of the step with this path.
    File(&'a str, Slot, &'a StepFile),
    /// Removes some files of the step with this path.
    RemoveFiles(&'a str, &'a RangeInclusive<Slot>),
    /// Sets a load, of whatever instance.
    Load(&'a Load),
    /// Removes a load, of whatever instance.
    RemoveLoad(&'a Load),
    /// Adds to the keys that have been upserted.
    Upserted(&'a Upserted),
    /// Removes those of the table with this digest, of the runs up to this id.
    RemoveUpserted(u64, u64),
    /// Says who has written a file.
    Publication(&'a Publication),
    /// Adds a column to those that a job's step, by its name, has read.
    Column(&'a str, &'a str, &'a str),
    /// Removes the step with this path, with its files, rejects and loads.
    Forget(&'a str),
    /// Replaces the rejects of the step with this path, from this number on.
    Rejects(&'a str, u64, &'a [Reject]),
    /// Hands some of a partition's keys to workers.
    Dispatch(&'a Dispatch),
    /// Removes the dispatch with this name, and shuts its workers out.
    Withdraw(&'a str),
    /// Sets what a worker of the dispatch with this name says of itself.
    Share(&'a str, &'a Share),
}

/// The right to change one instance, or a worker's share of one. While it exists, the instance counts as alive.
///
/// Edits reach the store in the order given, and threads that commit at the same time share one
/// transaction. After one failed commit nothing more is written, because what the store holds is
/// then unknown.
#[derive(Debug)]
pub struct Owner {
    store: Arc<dyn Store>,
    id: u64,
    epoch: [Guard; 1],
    queue: Mutex<Queue>,
    committed: Condvar,
    joined: Condvar,
    lock: Mutex<Option<Lock>>,
}

/// How long a commit waits for the threads that the last one has released. Short steps would otherwise
/// fall into two groups that take turns, and need twice the commits.
const GATHERING: Duration = Duration::from_micros(100);

#[derive(Debug, Default)]
struct Queue {
    changes: Vec<Change>,
    /// How many changes have ever been queued, and how many of them are durable.
    queued: usize,
    durable: usize,
    committing: bool,
    /// How many threads have asked for the next commit, and how many were waiting when the last ended.
    callers: usize,
    usual_callers: usize,
    failure: Option<Error>,
}

impl Owner {
    pub(crate) fn new(store: Arc<dyn Store>, id: u64, epoch: Guard, lock: Lock) -> Self {
        Self {
            store,
            id,
            epoch: [epoch],
            queue: Mutex::default(),
            committed: Condvar::new(),
            joined: Condvar::new(),
            lock: Mutex::new(Some(lock)),
        }
    }

    /// The instance's id.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Queues `edits` to be saved, all or none, by the next commit.
    pub fn stage<'a>(&self, edits: impl IntoIterator<Item = Edit<'a>>) {
        let (id, mut changes) = (self.id, Vec::new());
        for edit in edits {
            match edit {
                Edit::Instance(instance) => changes.extend(instance_changes(instance)),
                Edit::Step(step) => {
                    changes.push(Change::Put(keys::step(id, &step.path), encode(step)));
                }
                Edit::Rejects(path, first, rejects) => {
                    let prefix = keys::rejects(id, path);
                    let key = keys::reject(&prefix, first);
                    changes.push(Change::DeleteRange(key.clone()..keys::under(&prefix).end));
                    changes.push(Change::Put(key, pack(rejects)));
                }
                Edit::File(path, slot, file) => {
                    changes
                        .push(Change::Put(keys::file(id, path, slot), encode(&(path, slot, file))));
                }
                Edit::RemoveFiles(path, slots) => {
                    let [first, last] =
                        [slots.start(), slots.end()].map(|&slot| keys::file(id, path, slot));
                    changes.push(Change::DeleteRange(first..last + "0"));
                }
                Edit::Load(load) => changes.push(Change::Put(keys::load(load), encode(load))),
                Edit::RemoveLoad(load) => changes.push(Change::Delete(keys::load(load))),
                Edit::Upserted(upserted) => {
                    let (key, bytes) = (keys::upserts_of(upserted.table, id), encode(upserted));
                    changes.push(Change::Put(format!("{key}{:032x}", xxh3_128(&bytes)), bytes));
                }
                Edit::RemoveUpserted(table, run) => changes.push(Change::DeleteRange(
                    keys::upserts(table)..keys::upserts_of(table, run + 1),
                )),
                Edit::Publication(publication) => {
                    let key = keys::publication(&publication.file.path);
                    changes.push(Change::Put(key, encode(publication)));
                }
                Edit::Column(job, step, column) => {
                    changes.push(Change::Put(keys::columns(job, step) + column, encode(&column)));
                }
                Edit::Dispatch(dispatch) => {
                    changes.push(Change::Put(keys::dispatch(id, &dispatch.name), encode(dispatch)));
                }
                Edit::Withdraw(name) => changes.extend([
                    Change::Delete(keys::dispatch(id, name)),
                    Change::DeleteRange(keys::under(&keys::workers(id, name))),
                ]),
                Edit::Share(name, share) => {
                    changes.push(Change::Put(keys::share(id, name, share.worker), encode(share)));
                }
                Edit::Forget(path) => {
                    let prefixes = [
                        keys::files(id, path),
                        keys::rejects(id, path),
                        keys::step_loads(id, path),
                    ];
                    changes.push(Change::Delete(keys::step(id, path)));
                    changes
                        .extend(prefixes.map(|prefix| Change::DeleteRange(keys::under(&prefix))));
                }
            }
        }
        let mut queue = self.queue.lock();
        queue.queued += changes.len();
        queue.changes.append(&mut changes);
    }

    /// Gives the instance up, as dropping does. Later commits fail.
    pub fn release(&self) {
        self.queue.lock().failure.get_or_insert(Error::Fenced(self.id));
        self.lock.lock().take();
    }

    /// Makes everything staged so far durable.
    pub fn commit(&self) -> Result<()> {
        let mut queue = self.queue.lock();
        let wanted = queue.queued;
        queue.callers += usize::from(queue.durable < wanted);
        if queue.callers >= queue.usual_callers {
            self.joined.notify_one();
        }
        loop {
            if let Some(error) = &queue.failure {
                return Err(error.clone());
            } else if queue.durable >= wanted {
                return Ok(());
            } else if queue.committing {
                self.committed.wait(&mut queue);
                continue;
            }
            queue.committing = true;
            self.joined.wait_while_for(
                &mut queue,
                |queue| queue.callers < queue.usual_callers,
                GATHERING,
            );
            let (changes, served) = (mem::take(&mut queue.changes), mem::take(&mut queue.callers));
            match MutexGuard::unlocked(&mut queue, || self.store.commit(&self.epoch, &changes)) {
                Ok(true) => queue.durable += changes.len(),
                Ok(false) => queue.failure = Some(Error::Fenced(self.id)),
                Err(error) => queue.failure = Some(error),
            }
            (queue.committing, queue.usual_callers) = (false, served + queue.callers);
            self.committed.notify_all();
        }
    }
}

/// An instance's record, and the indexes that follow from it.
pub(crate) fn instance_changes(instance: &Instance) -> impl Iterator<Item = Change> {
    let Instance { id, status, job, .. } = instance;
    let unfinished = match status {
        Status::Completed => Change::Delete(keys::unfinished(*id)),
        _ => Change::Put(keys::unfinished(*id), encode(&(id, status, job))),
    };
    let request = instance.executions.last().and_then(|last| last.request);
    let link = request.filter(|_| status.is_running());
    let link = link.map(|request| Change::Put(keys::run_of(request), encode(id)));
    [Change::Put(keys::instance(*id), encode(instance)), unfinished].into_iter().chain(link)
}
