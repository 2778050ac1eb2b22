//! A file has one writer at a time. SQLite's own waiting is not fair, so a partition that begins
//! again right after each commit would starve the others.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::{Condvar, Mutex};

use crate::connect::StepContext;

const LOOK_FOR_STOP: Duration = Duration::from_millis(100);
const SUSPICIOUS: Duration = Duration::from_secs(30);

/// Everybody in this process who has or wants a turn, in order of arrival.
static LINE: Mutex<Vec<(u64, PathBuf)>> = Mutex::new(Vec::new());
static MOVED: Condvar = Condvar::new();
static NEXT: AtomicU64 = AtomicU64::new(0);

pub struct WriteTurn(u64);

impl WriteTurn {
    pub fn wait(file: &Path) -> Result<Self> {
        let (turn, mut began) = (Self(NEXT.fetch_add(1, Relaxed)), Some(Instant::now()));
        let mut line = LINE.lock();
        line.push((turn.0, file.into()));
        while line
            .iter()
            .find(|(_, wanted)| wanted == file)
            .is_some_and(|(first, _)| *first != turn.0)
        {
            MOVED.wait_for(&mut line, LOOK_FOR_STOP);
            StepContext::current().check_stop()?;
            if began.take_if(|began| began.elapsed() > SUSPICIOUS).is_some() {
                tracing::warn!(
                    "waiting for another transaction of this program in {}",
                    file.display()
                );
            }
        }
        Ok(turn)
    }
}

impl Drop for WriteTurn {
    fn drop(&mut self) {
        LINE.lock().retain(|(number, _)| *number != self.0);
        MOVED.notify_all();
    }
}
