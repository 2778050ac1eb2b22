//! A file whose locks have a deadline. redb's own wait for ever behind a paused process.

use std::ops::Bound;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use redb::backends::FileBackend;
use redb::{BackendError, StorageBackend};

type Result<T> = std::result::Result<T, BackendError>;

#[derive(Debug, thiserror::Error)]
#[error("a lock was not released within {0:?}")]
struct GaveUp(Duration);

/// How long the call waited, if `error` is a missed deadline.
pub fn gave_up(error: &redb::Error) -> Option<Duration> {
    match error {
        redb::Error::Backend(cause) => cause.downcast_ref().map(|GaveUp(waited)| *waited),
        _ => None,
    }
}

#[derive(Debug)]
pub struct Patient {
    file: FileBackend,
    patience: Duration,
    /// Spares the clean-up after a missed deadline a second wait.
    exhausted: AtomicBool,
    /// Whether nobody can see the file yet, so that one sync at the end will do.
    is_draft: bool,
}

impl Patient {
    pub fn new(file: FileBackend, patience: Duration) -> Self {
        Self { file, patience, exhausted: AtomicBool::new(false), is_draft: false }
    }

    pub fn draft(self) -> Self {
        Self { is_draft: true, ..self }
    }

    fn wait(&self, try_lock: impl Fn() -> Result<bool>) -> Result<()> {
        let began = Instant::now();
        while !try_lock()? {
            let waited = began.elapsed();
            if waited > self.patience || self.exhausted.load(Ordering::Relaxed) {
                self.exhausted.store(true, Ordering::Relaxed);
                return Err(BackendError::Other(Box::new(GaveUp(self.patience))));
            }
            thread::sleep((waited / 8).clamp(Duration::from_micros(50), Duration::from_millis(1)));
        }
        Ok(())
    }
}

impl StorageBackend for Patient {
    fn lock_range(&self, start: Bound<u64>, end: Bound<u64>) -> Result<()> {
        self.wait(|| self.file.try_lock_range(start, end))
    }

    fn lock_shared_range(&self, start: Bound<u64>, end: Bound<u64>) -> Result<()> {
        self.wait(|| self.file.try_lock_shared_range(start, end))
    }

    fn try_lock_range(&self, start: Bound<u64>, end: Bound<u64>) -> Result<bool> {
        self.file.try_lock_range(start, end)
    }

    fn try_lock_shared_range(&self, start: Bound<u64>, end: Bound<u64>) -> Result<bool> {
        self.file.try_lock_shared_range(start, end)
    }

    fn unlock_range(&self, start: Bound<u64>, end: Bound<u64>) -> Result<()> {
        self.file.unlock_range(start, end)
    }

    fn query_lock_range(&self, start: Bound<u64>, end: Bound<u64>) -> Result<bool> {
        self.file.query_lock_range(start, end)
    }

    fn len(&self) -> Result<u64> {
        self.file.len()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.file.read(offset, out)
    }

    fn set_len(&self, len: u64) -> Result<()> {
        self.file.set_len(len)
    }

    fn sync_data(&self) -> Result<()> {
        if self.is_draft { Ok(()) } else { self.file.sync_data() }
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<()> {
        self.file.write(offset, data)
    }

    fn close(&self) -> Result<()> {
        self.file.close()
    }
}
