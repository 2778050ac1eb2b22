//! The work manager.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use batch_core::Status;
use batch_core::prelude::*;
use batch_core::testing::{Harness, Point};
use batch_core::work::{
    Panicked, Rejected, WorkContext, WorkManager, WorkStatus, wait_all, wait_any,
};
use parking_lot::Mutex;

const BRIEFLY: Option<Duration> = Some(Duration::from_millis(20));

fn until_released(work: &WorkContext) -> Result<bool> {
    Ok(work.sleep(Duration::MAX).is_err() && work.is_released())
}

#[test]
fn waits_see_every_kind_of_end_and_a_timeout_cancels_nothing() {
    let manager = WorkManager::new();
    let slow = manager.schedule(until_released).unwrap();
    let failing = manager.schedule(|_| Err::<(), _>(anyhow!("no"))).unwrap();
    let panicking = manager.schedule::<u8>(|_| panic!("oh")).unwrap();
    assert!(wait_all(&[&failing, &panicking], None) && wait_all(&[], None));
    assert_eq!(wait_any(&[&slow, &failing, &panicking], None), [1, 2]);
    assert!(wait_any(&[&slow], BRIEFLY).is_empty() && wait_any(&[], None).is_empty());
    assert!(!wait_all(&[&slow, &failing], Some(Duration::ZERO)));

    assert_eq!(failing.status(), WorkStatus::Completed);
    assert!(failing.result().is_err() && panicking.result().unwrap_err().is::<Panicked>());
    slow.release();
    assert!(slow.result().unwrap());
}

#[test]
fn excess_work_waits_or_is_rejected_and_daemons_stand_outside() {
    let events = Arc::new(Mutex::new(Vec::new()));
    let log = events.clone();
    let manager = WorkManager::new()
        .threads(1)
        .capacity(2)
        .listener(move |event| log.lock().push((event.id, event.status)));
    let first = manager.schedule(until_released).unwrap();
    let second = manager.schedule(|_| Ok(())).unwrap();
    assert!(matches!(manager.schedule(|_| Ok(())), Err(Rejected::Full(2))));
    let daemon = manager.schedule_daemon(until_released).unwrap();
    assert!(!wait_all(&[&second], BRIEFLY) && second.status() == WorkStatus::Accepted);

    first.release();
    second.result().unwrap();
    manager.schedule(|_| Ok(())).unwrap();
    drop(manager);
    assert!(daemon.status() == WorkStatus::Completed && daemon.result().unwrap());
    let of = |id| {
        events.lock().iter().filter(|event| event.0 == id).map(|event| event.1).collect::<Vec<_>>()
    };
    assert_eq!(of(2), [WorkStatus::Accepted, WorkStatus::Started, WorkStatus::Completed]);
    assert_eq!(of(3), [WorkStatus::Rejected]);
}

#[test]
fn waiting_inside_work_neither_deadlocks_nor_piles_up_threads() {
    static WAITING: AtomicUsize = AtomicUsize::new(0);
    fn descend(work: &WorkContext, depth: usize) -> Result<usize> {
        let waiting = WAITING.fetch_add(1, SeqCst) + 1;
        let below = if depth == 0 {
            0
        } else {
            work.schedule(move |work| descend(work, depth - 1))?.result()?
        };
        WAITING.fetch_sub(1, SeqCst);
        Ok(waiting.max(below))
    }
    let manager = WorkManager::new().threads(1);
    let all: Vec<_> =
        (0..300).map(|_| manager.schedule(|work| descend(work, 3)).unwrap()).collect();
    assert_eq!(all.into_iter().map(|work| work.result().unwrap()).max(), Some(4));

    let impatient = manager.schedule(|work| {
        let child = work.schedule(until_released)?;
        ensure!(!wait_all(&[&child], BRIEFLY));
        child.release();
        child.result()
    });
    assert!(impatient.unwrap().result().unwrap());
}

#[test]
fn work_inherits_its_step() {
    #[step]
    fn delegate() -> Result<String> {
        let (manager, (sender, receiver)) = (WorkManager::new(), mpsc::channel());
        manager.schedule(move |work| {
            StepContext::current().count("delegated", 1);
            Ok(sender.send((
                StepContext::current().path().to_owned(),
                work.is_released(),
                thread::current().id(),
            ))?)
        })?;
        let (path, _, thread) = receiver.recv()?;
        ensure!(thread != thread::current().id());
        Ok(path)
    }
    #[job]
    fn job() -> Result<String> {
        delegate()
    }
    let mut harness = Harness::new::<job>();
    let stopped = harness.stop_at(Point::Before("delegate")).run(job).unwrap();
    assert_eq!(
        stopped.steps[0].status,
        Status::Stopped,
        "its work saw the stop, and may have ended early"
    );
    let trial = harness.run(job).unwrap();
    assert_eq!(
        (trial.returned.as_deref(), trial.steps[0].counts.counter("delegated")),
        (Some("delegate"), 1)
    );
}
