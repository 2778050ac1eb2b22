//! A reader and a writer of numbers that fail where a test says.

use std::time::Duration;

use batch_core::prelude::*;
use batch_core::testing::{Harness, Trial};
use parking_lot::Mutex;

#[derive(Debug, thiserror::Error)]
#[error("bad {0}")]
pub struct Bad(pub u32);

/// The items 1 to `len`, and what happens to them.
#[derive(Default)]
pub struct Stream {
    pub len: u32,
    pub read_time: Duration,
    pub unreadable: Vec<u32>,
    pub unprocessable: Vec<u32>,
    pub unwritable: Vec<u32>,
    /// Each entry makes one attempt at that item fail: reading, calling or writing it.
    pub flaky: [Mutex<Vec<u32>>; 3],
    pub seeks: Mutex<Vec<u32>>,
    /// The id and items of each write, failed ones too.
    pub attempts: Mutex<Vec<(String, Vec<u32>)>>,
    pub written: Mutex<Vec<u32>>,
}

pub const READ: usize = 0;
pub const CALL: usize = 1;
pub const WRITE: usize = 2;

impl Stream {
    pub fn of(len: u32) -> Self {
        Self { len, ..Self::default() }
    }

    pub fn flaky(self, phase: usize, items: &[u32]) -> Self {
        self.flaky[phase].lock().extend(items);
        self
    }

    pub fn stumble(&self, phase: usize, item: u32) -> Result<()> {
        let mut flaky = self.flaky[phase].lock();
        match flaky.iter().position(|&planned| planned == item) {
            Some(index) => Err(anyhow!("flaky {}", flaky.remove(index))).transient(),
            None => Ok(()),
        }
    }

    pub fn items(&self) -> impl Pipeline<Item = u32> {
        Numbers(self, 0)
            .try_map(|n| if self.unprocessable.contains(&n) { bail!(Bad(n)) } else { Ok(n) })
    }

    pub fn sink<const ROLLS_BACK: bool>(&self) -> Sink<'_, ROLLS_BACK> {
        Sink(self)
    }

    pub fn write_starts(&self) -> Vec<u32> {
        self.attempts.lock().drain(..).map(|(_, items)| items[0]).collect()
    }

    #[track_caller]
    pub fn assert_written_except(&self, missing: &[u32]) {
        assert_eq!(
            *self.written.lock(),
            (1..=self.len).filter(|n| !missing.contains(n)).collect::<Vec<_>>()
        );
    }
}

struct Numbers<'a>(&'a Stream, u32);

impl Reader for Numbers<'_> {
    type Item = u32;
    type Position = u32;

    fn read(&mut self) -> Result<Option<u32>> {
        if self.1 == self.0.len {
            return Ok(None);
        }
        StepContext::current().sleep(self.0.read_time)?;
        self.0.stumble(READ, self.1 + 1)?;
        self.1 += 1;
        ensure!(!self.0.unreadable.contains(&self.1), Bad(self.1));
        Ok(Some(self.1))
    }

    fn position(&self) -> u32 {
        self.1
    }

    fn seek(&mut self, position: u32) -> Result<()> {
        self.0.seeks.lock().push(position);
        self.1 = position;
        Ok(())
    }
}

pub struct Sink<'a, const ROLLS_BACK: bool>(&'a Stream);

impl<const ROLLS_BACK: bool> Writer for Sink<'_, ROLLS_BACK> {
    type Item = u32;
    const ROLLS_BACK: bool = ROLLS_BACK;

    fn write(&mut self, chunk: &Chunk<u32>) -> Result<()> {
        self.0.attempts.lock().push((chunk.id(), chunk.to_vec()));
        for &item in chunk.iter() {
            self.0.stumble(WRITE, item)?;
            ensure!(!self.0.unwritable.contains(&item), Bad(item));
        }
        self.0.written.lock().extend(chunk.iter());
        Ok(())
    }

    fn finish(&mut self, _: &Counts) -> Result<()> {
        self.0.stumble(WRITE, 0)
    }
}

/// Defines `job`, whose one step `copy` has these options and this body.
macro_rules! chunk_job {
    (($($options:tt)*), |$stream:ident| $body:expr) => {
        #[chunk($($options)*)]
        fn copy($stream: &Stream) -> Result<Counts> {
            $body
        }
        #[job(repeatable)]
        fn job(#[param(from = &Stream::default())] stream: &Stream) -> Result<Counts> {
            copy(stream)
        }
    };
    ($($options:tt)*) => {
        chunk_job!(($($options)*), |stream| stream.items().write(stream.sink::<true>()));
    };
}
pub(crate) use chunk_job;

/// The status and the counts that are not zero, as in `FAILED read 7 written 7 commits 1`.
pub fn summary<T>(trial: &Trial<T>) -> String {
    let c = &trial.steps[0].counts;
    let counts = [
        ("read", c.read),
        ("written", c.written),
        ("filtered", c.filtered),
        ("read_skips", c.read_skips),
        ("process_skips", c.process_skips),
        ("write_skips", c.write_skips),
        ("commits", c.commits),
        ("retries", c.retries),
    ];
    assert_eq!(c.skipped, c.read_skips + c.process_skips + c.write_skips);
    counts
        .iter()
        .filter(|count| count.1 > 0)
        .fold(trial.status.to_string(), |text, (name, count)| format!("{text} {name} {count}"))
}

pub fn rejects(harness: &Harness) -> Vec<String> {
    let operator = harness.operator().unwrap();
    let all = operator.rejects(1, None).unwrap().map(Result::unwrap);
    all.map(|(_, reject)| format!("{} {}: {}", reject.phase, reject.position, reject.error))
        .collect()
}
