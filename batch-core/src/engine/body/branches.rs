//! `split!` and `partition!`: each branch is a sequence of its own, and all are waited for.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Error, Result, anyhow};
use parking_lot::Mutex;

use super::frame::{BodyPosition, PartitionHooks, Sequence};
use crate::engine::failure::error::{find_cause, messages};
use crate::engine::remote::{Coordinator, Mode, Role};
use crate::engine::{Frame, Halt, Keys, StepError};
use crate::text::list;
use crate::work::{Ambient, catch, fan_out};

/// Partitions at a time on a machine with fewer cores. Most wait for a disk or a server.
const DEFAULT_LIMIT: usize = 8;

pub type Branch<'a> = Box<dyn FnOnce() -> Result<()> + Send + 'a>;

pub fn branch<'a, T: Send>(
    slot: &'a mut Option<T>,
    body: impl FnOnce() -> Result<T> + Send + 'a,
) -> Branch<'a> {
    Box::new(move || body().map(|value| *slot = Some(value)))
}

pub fn filled<T>(slot: Option<T>) -> Result<T> {
    slot.context("a branch ended without a value")
}

pub fn split(branches: Vec<Branch<'_>>) -> Result<()> {
    let branches: Vec<_> = branches.into_iter().map(|branch| Mutex::new(Some(branch))).collect();
    let run = |index: usize| filled(branches[index].lock().take())?();
    let (parent, _) = Frame::for_call();
    run_branches((&parent, parent.advance()?), Some(branches.len()), branches.len(), None, &run)
}

pub fn partition<K: Send, T: Send>(
    limit: Option<usize>,
    keys: Result<Keys<K>>,
    body: impl Fn(K) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let Keys { plan, texts, keys, given_order, copy } = keys?;
    let (mut parent, _) = Frame::for_call();
    let position = parent.advance()?;
    let try_key = |mode, index: usize| {
        let frame = branch_frame(&Frame { mode, ..parent.clone() }, &position, index);
        let _ = run_branch(frame, Some(&texts[index]), || body(copy(&keys[index])?).map(drop));
    };
    if share_out(&parent, &plan, limit, keys.len(), &try_key)? {
        parent.mode = Mode::Settled;
    }
    let slots: Vec<_> = keys.into_iter().map(|key| Mutex::new((Some(key), None))).collect();
    run_branches((&parent, position), limit, slots.len(), Some(&texts), &|index| {
        let slot = &mut *slots[index].lock();
        body(filled(slot.0.take())?).map(|value| slot.1 = Some(value))
    })?;
    let order = given_order.unwrap_or_else(|| (0..slots.len()).collect());
    order.into_iter().map(|index| filled(slots[index].lock().1.take())).collect()
}

/// Plays this process's role in a partition. Returns whether workers have done its keys.
fn share_out(
    parent: &Frame,
    partition: &str,
    limit: Option<usize>,
    count: usize,
    try_key: &dyn Fn(Mode, usize),
) -> Result<bool> {
    let Some(journal) = &parent.run.journal else { return Ok(false) };
    match (&parent.run.shared.settings.role, &parent.mode) {
        (Role::Coordinator(launcher), Mode::Live) => {
            let is_unfinished = |index: &usize| {
                let unfinished = Arc::new(AtomicBool::new(false));
                try_key(Mode::ReplayOnly(unfinished.clone()), *index);
                unfinished.load(Relaxed)
            };
            let coordinator =
                Coordinator { frame: parent, journal, launcher: &**launcher, partition, limit };
            coordinator.settle(|| {
                let keys = (0..count).filter(is_unfinished).collect();
                // A halt or a stop would make any key look finished.
                parent.check_going().map(|()| keys)
            })?;
            Ok(true)
        }
        (Role::Worker(work), Mode::ReplayOnly(_)) if work.dispatch.partition == partition => {
            work.keys().filter(|index| *index < count).for_each(|index| try_key(Mode::Live, index));
            work.done.store(true, Relaxed);
            Err(parent.halt_unfinished())
        }
        _ => Ok(false),
    }
}

fn branch_frame(parent: &Frame, position: &BodyPosition, index: usize) -> Frame {
    let mut origin = position.clone();
    origin.place.push(index as u32);
    let sequence = Arc::new(Mutex::new(Sequence { origin, ..Sequence::default() }));
    Frame { sequence, handler: 0, ..parent.clone() }
}

/// How the branches of one fan-out ended.
#[derive(Default)]
struct Ends {
    failures: Vec<(usize, Error)>,
    halts: Vec<(usize, Halt)>,
}

fn run_branches(
    (parent, position): (&Frame, BodyPosition),
    limit: Option<usize>,
    count: usize,
    keys: Option<&[String]>,
    body: &(dyn Fn(usize) -> Result<()> + Sync),
) -> Result<()> {
    let ends = Mutex::new(Ends::default());
    let task = |index: usize| {
        let frame = branch_frame(parent, &position, index);
        let (result, halt) = run_branch(frame, keys.map(|keys| &*keys[index]), || body(index));
        let mut ends = ends.lock();
        match (halt, result) {
            (Some(halt), _) => ends.halts.push((index, halt)),
            (None, Err(error)) => ends.failures.push((index, error)),
            (None, Ok(())) => {}
        }
    };
    let shared = &parent.run.shared;
    let limit = limit.unwrap_or(shared.settings.threads().max(DEFAULT_LIMIT));
    // A step's end waits for the next commit on its thread; an idle thread has none coming.
    fan_out(&shared.branch_threads, limit, count, &task, &|| drop(parent.run.commit()));
    join(parent, ends.into_inner(), count, keys)
}

fn run_branch(
    mut frame: Frame,
    key: Option<&str>,
    body: impl FnOnce() -> Result<()>,
) -> (Result<()>, Option<Halt>) {
    if let Some(key) = key {
        frame.scope = frame.scope.with_key(key);
        frame.partition = Some(Arc::new(PartitionHooks {
            key: key.into(),
            listeners: frame.listeners.clone(),
            announced: Mutex::new(false),
            outer: frame.partition.take(),
        }));
    }
    let _entered = frame.enter(Ambient::clone(&Ambient::current()));
    let result = frame.conclude(catch(body));
    if let Some(hooks) =
        frame.partition.as_ref().filter(|hooks| key.is_some() && *hooks.announced.lock())
    {
        let outcome = frame.outcome(&result);
        let _ = frame.insist(
            hooks.listeners.tell(|listener| listener.after_partition(&hooks.key, &outcome)),
        );
    }
    (result, frame.halted())
}

fn join(
    parent: &Frame,
    Ends { mut failures, halts }: Ends,
    count: usize,
    keys: Option<&[String]>,
) -> Result<()> {
    failures.sort_by_key(|(index, _)| *index);
    let blamed = failures.iter().filter_map(|(_, error)| find_cause::<StepError>(error));
    let causes = blamed.flat_map(|error| error.causes.clone()).collect();
    let failed = failures.len();
    let failure = failures.into_iter().next().map(|(index, error)| match (keys, failed) {
        (Some(keys), 1) => error.context(format!("the partition {} failed", keys[index])),
        (Some(keys), _) => {
            error.context(format!("{failed} of {count} partitions failed, first {}", keys[index]))
        }
        (None, 1) => error,
        (None, _) => error.context(anyhow!("{failed} of {count} branches failed")),
    });
    match (failure, gravest(halts)) {
        (None, None) => Ok(()),
        (None, Some(halt)) => Err(parent.halt(halt)),
        (Some(error), Some(_)) => Err(parent.halt(Halt::Failed(messages(&error).join(": ")))),
        (Some(error), None) if parent.run.journal.is_some() => {
            Err(parent.fail(&messages(&error), causes))
        }
        (Some(error), None) => Err(error),
    }
}

/// One `resume` passes every `stop!` that holds the run, so the operator hears of them all.
fn gravest(mut halts: Vec<(usize, Halt)>) -> Option<Halt> {
    halts.sort_by_key(|(index, halt)| {
        (
            matches!(halt, Halt::Stopped { .. }),
            matches!(halt, Halt::Stopped { held: false, .. }),
            *index,
        )
    });
    let holding = halts.iter().map_while(|(_, halt)| {
        if let Halt::Stopped { reason, held: true } = halt { Some(reason) } else { None }
    });
    let mut reasons: Vec<_> = holding.collect();
    reasons.dedup();
    if reasons.is_empty() {
        halts.into_iter().next().map(|(_, halt)| halt)
    } else {
        Some(Halt::Stopped { reason: list(reasons), held: true })
    }
}
