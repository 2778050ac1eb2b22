use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

/// Real time or, in tests, real time plus every sleep that was skipped.
#[derive(Clone, Debug, Default)]
pub(crate) struct Clock {
    skipped_nanos: Option<Arc<AtomicU64>>,
}

impl Clock {
    pub fn skipping() -> Self {
        Self { skipped_nanos: Some(Arc::default()) }
    }

    pub fn skipped(&self) -> Duration {
        Duration::from_nanos(self.skipped_nanos.as_ref().map_or(0, |nanos| nanos.load(Relaxed)))
    }

    pub fn instant(&self) -> Instant {
        Instant::now() + self.skipped()
    }

    pub fn now(&self) -> SystemTime {
        SystemTime::now() + self.skipped()
    }

    /// Jumps ahead, unless this is the real clock; returns whether it did.
    pub fn skip(&self, duration: Duration) -> bool {
        let Some(nanos) = &self.skipped_nanos else { return false };
        nanos.fetch_add(duration.as_nanos() as u64, Relaxed);
        true
    }

    /// A clock for parallel work, whose sleeps overlap ours instead of adding to them.
    pub fn fork(&self) -> Self {
        let copy = |nanos: &Arc<AtomicU64>| Arc::new(AtomicU64::new(nanos.load(Relaxed)));
        Self { skipped_nanos: self.skipped_nanos.as_ref().map(copy) }
    }

    /// Catches up with a fork that we have waited for.
    pub fn join(&self, fork: &Self) {
        if let Some(nanos) = &self.skipped_nanos {
            nanos.fetch_max(fork.skipped().as_nanos() as u64, Relaxed);
        }
    }
}
