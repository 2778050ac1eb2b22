//! A source that is idle at times, and lets go of its messages when it hears of a commit.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use batch_core::connect::*;
use batch_core::prelude::*;
use batch_core::testing::{Point, conformance};

const MESSAGES: u32 = 8;

/// Holds how many messages have been acknowledged.
#[derive(Clone, Default)]
struct Queue(Arc<AtomicU32>);

struct Consumer {
    queue: Queue,
    taken: u32,
    polls: u32,
}

#[derive(Default)]
struct Messages {
    numbers: Vec<u32>,
    ends: Vec<u32>,
}

impl Source for Queue {
    type Item = u32;
    type Cursor = Consumer;

    fn open(self, _: &mut Opening, taken: Option<u32>) -> Result<Consumer> {
        let taken = taken.unwrap_or(0);
        ensure!(taken >= self.0.load(SeqCst), "the messages after {taken} are gone");
        Ok(Consumer { queue: self, taken, polls: 0 })
    }
}

impl Cursor for Consumer {
    type Block = Messages;

    fn begin(&mut self, block: &mut Messages) {
        *block = Messages::default();
    }

    fn read(&mut self, block: &mut Messages, limit: &mut ChunkLimit) -> Result<Filled> {
        self.polls += 1;
        if !self.polls.is_multiple_of(3) {
            return Ok(Filled::Idle);
        }
        let count = (MESSAGES - self.taken).min(limit.records as u32);
        block.numbers.extend(self.taken + 1..=self.taken + count);
        self.taken += count;
        block.ends.push(self.taken);
        Ok(Filled::Chunk(count as usize))
    }

    fn on_commit(&self) -> Option<CommitHook<u32>> {
        let queue = self.queue.clone();
        Some(CommitHook::new(move |taken| queue.0.store(taken, SeqCst)))
    }
}

impl Records for Messages {}

impl Block for Messages {
    type Item = u32;
    type Position = u32;

    fn position(&self, chunk: usize) -> Result<u32> {
        Ok(self.ends[chunk])
    }

    fn decode(&self, record: usize) -> Result<u32> {
        Ok(self.numbers[record])
    }
}

#[test]
fn it_never_lets_go_of_a_message_that_a_restart_needs() {
    let all = Vec::from_iter(1..=MESSAGES);
    let prepare = || {
        let queue = Queue::default();
        Ok(move || Ok(queue.clone()))
    };
    conformance::source(&all, prepare).unwrap();

    let prepare_join = || {
        let make = prepare()?;
        Ok(move || {
            Ok(make()?.merge_join(vec![2], |n| *n, |n| *n).map(|joined| match joined {
                Joined::Left(n) | Joined::Both(n, _) | Joined::Right(n) => n,
            }))
        })
    };
    conformance::source(&all, prepare_join).unwrap();
}

#[test]
fn it_hears_of_its_end_ahead_of_a_sort() {
    let sort = |queue: Queue, folder: &batch_tests::Folder| {
        let output = folder.path("out.jsonl");
        move || queue.clone().sorted_by_key(|n| !n).write(JsonLines::create(&output))
    };
    for write in 1..20 {
        let (queue, folder, mut harness) =
            (Queue::default(), batch_tests::Folder::default(), crate::harness());
        let work = crate::Work::new(sort(queue.clone(), &folder));
        let _ = harness.crash_at(Point::AfterWrite(write)).run(|| crate::nightly(&work));
        let _ = harness.run(|| crate::nightly(&work));
        assert_eq!(
            (queue.0.load(SeqCst), folder.read("out.jsonl").replace('\n', "")),
            (MESSAGES, "87654321".into())
        );
    }
    let (queue, folder) = (Queue::default(), batch_tests::Folder::default());
    sort(queue.clone(), &folder)().unwrap();
    assert_eq!(queue.0.load(SeqCst), MESSAGES);
}

#[test]
fn it_hears_of_each_checkpoint_in_a_run_and_of_the_end_in_a_plain_call() {
    let (queue, folder) = (Queue::default(), batch_tests::Folder::default());
    let (source, output) = (queue.clone(), folder.path("out.jsonl"));
    let work = crate::Work::new(move || source.clone().write(JsonLines::create(&output)));
    let third = Point::Chunk("transfer", 3);
    crate::harness().fail_at(third).run(|| crate::nightly(&work)).unwrap();
    assert_eq!(queue.0.load(SeqCst), 4);

    let queue = Queue::default();
    let heard = |_| queue.0.load(SeqCst);
    assert_eq!(queue.clone().map(heard).fold(0, |sum, heard| *sum += heard).unwrap(), 0);
    assert_eq!(queue.0.load(SeqCst), MESSAGES);
}

#[test]
fn it_hears_of_the_end_whenever_the_run_has_crashed() {
    for write in 1..16 {
        let (queue, folder, mut harness) =
            (Queue::default(), batch_tests::Folder::default(), crate::harness());
        let (source, output) = (queue.clone(), folder.path("out.jsonl"));
        let work = crate::Work::new(move || source.clone().write(JsonLines::create(&output)));
        let _ = harness.crash_at(Point::AfterWrite(write)).run(|| crate::nightly(&work));
        let _ = harness.run(|| crate::nightly(&work));
        assert_eq!((queue.0.load(SeqCst), folder.read("out.jsonl").lines().count()), (MESSAGES, 8));
    }
}

#[test]
fn it_cannot_be_read_where_a_restart_would_begin_at_the_top() {
    let queue = Queue::default();
    let source = queue.clone();
    let work = crate::Work::new(move || source.clone().write(&mut Vec::new()));
    let failed = crate::harness().run(|| crate::nightly(&work)).unwrap();
    batch_tests::assert_mentions(
        failed.error.as_ref().unwrap(),
        &["lets go of what has been read"],
    );
    assert_eq!(queue.0.load(SeqCst), 0);
}
