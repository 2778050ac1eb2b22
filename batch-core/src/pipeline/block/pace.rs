//! How large the blocks are.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// Blocks grow while they take less than this, and shrink at several times as much: long enough
/// to make turn-taking free, short enough to spread slow work over the workers.
pub(crate) const BLOCK_TIME: Duration = Duration::from_millis(2);
/// The same for a database, where each block costs some round trips.
const DATABASE_BLOCK_TIME: Duration = Duration::from_millis(25);
/// Small enough that a block and its output stay in a core's cache.
pub(crate) const BLOCK_BYTES: usize = 256 << 10;
/// PostgreSQL takes about a millisecond to set up each `COPY`.
const DATABASE_BLOCK_BYTES: usize = 768 << 10;
/// Between two reads of a source that has no records yet.
pub(crate) const IDLE_PAUSE: Duration = Duration::from_millis(10);

/// What the workers learn about how to cut the next blocks.
#[derive(Default)]
pub struct Pace {
    block_time: Duration,
    pub(crate) block_bytes: usize,
    pub(crate) chunks: AtomicUsize,
    pub(crate) fewest_chunks: AtomicUsize,
    pub(crate) state_bytes: AtomicUsize,
}

impl Pace {
    pub(crate) fn new(to_database: bool) -> Self {
        let (block_time, block_bytes) = match to_database {
            true => (DATABASE_BLOCK_TIME, DATABASE_BLOCK_BYTES),
            false => (BLOCK_TIME, BLOCK_BYTES),
        };
        Self { block_time, block_bytes, ..Self::default() }
    }

    /// A block that `overflowed` has kept the others waiting.
    pub(crate) fn took(&self, chunks: usize, time: Duration, overflowed: bool) {
        if overflowed || time > self.block_time * 4 {
            self.chunks.store(chunks / 2, Relaxed);
        } else if time < self.block_time {
            self.chunks.store(chunks * 2, Relaxed);
        }
    }

    pub(crate) fn need_chunks(&self, chunks: usize) {
        self.fewest_chunks.store(chunks, Relaxed);
    }

    pub(crate) fn saw_state(&self, bytes: usize) {
        self.state_bytes.store(bytes, Relaxed);
    }
}
