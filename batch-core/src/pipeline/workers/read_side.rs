//! Cutting the input into blocks of chunks, one worker at a time.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use batch_store::Phase;

use crate::engine::Tally;
use crate::pipeline::block::pace::{BLOCK_TIME, IDLE_PAUSE};
use crate::pipeline::block::tracker::Tracker;
use crate::pipeline::block::tracker::{Fault, Marker, Snapshots};
use crate::pipeline::parts::{ChunkLimit, Cursor, Filled};
use crate::work::catch;

/// A chunk of wide records ends early, at this much input.
const CHUNK_BYTES: usize = 2 << 20;
/// A checkpoint gives the next chunk its full length until a shorter one is about to be written. So
/// a repeat needs a bound too, but one that it does not meet just because its rows have grown.
const REPEAT_BYTES: usize = 4 * CHUNK_BYTES;
const MOST_RECORDS: usize = 16_384;
/// A state this small is saved after every chunk.
const SMALL_STATE_BYTES: usize = 256;
/// A larger one waits this long per byte, which keeps saving it to about a tenth of the time.
const STATE_WAIT_PER_BYTE: Duration = Duration::from_nanos(400);

pub(crate) struct ReadSide<C> {
    pub cursor: C,
    pub records: u64,
    /// The length of a chunk that may have been written already, and must be cut the same again.
    pub repeat: Option<usize>,
    /// The policy for snapshots, unless it depends on their size.
    pub snapshots: Option<Snapshots>,
    pub last_snapshot: Instant,
    pub ticket: u64,
    pub ended: bool,
}

impl<C: Cursor> ReadSide<C> {
    /// Fills `block` and `tracker` with the next chunks; returns false if there are no more.
    pub fn fetch(&mut self, block: &mut C::Block, tracker: &mut Tracker) -> bool {
        if self.ended {
            return false;
        }
        (tracker.ticket, tracker.first_record, tracker.fault) = (self.ticket, self.records, None);
        tracker.snapshots = self.snapshots.unwrap_or_else(|| self.affordable_snapshots(tracker));
        tracker.markers.clear();
        tracker.overflowed = false;
        self.ticket += 1;

        let wanted =
            tracker.pace.chunks.load(Relaxed).max(tracker.pace.fewest_chunks.load(Relaxed));
        let began = Instant::now();
        self.cursor.begin(block);
        loop {
            let is_idle = !self.read_chunk(block, tracker);
            let full = tracker.markers.len() >= wanted
                || tracker.records() >= MOST_RECORDS
                || self.cursor.is_full(block, tracker.pace.block_bytes);
            let is_due = (is_idle || full || began.elapsed() > BLOCK_TIME * 4)
                && !(self.ticket == 1 && self.cursor.is_exhausted());
            if self.ended || (is_due && !tracker.markers.is_empty()) {
                self.cursor.end(block);
                self.records += tracker.records() as u64;
                return true;
            }
        }
    }

    /// Returns false if the source is idle.
    fn read_chunk(&mut self, block: &mut C::Block, tracker: &mut Tracker) -> bool {
        let mut limit = match self.repeat {
            Some(records) if tracker.policy.is_format_1 => ChunkLimit::new(records, usize::MAX),
            Some(records) => ChunkLimit::new(records, REPEAT_BYTES),
            None => ChunkLimit {
                deadline: tracker
                    .policy
                    .time_limit
                    .map(|limit| tracker.ambient.clock.instant() + limit),
                ..ChunkLimit::new(tracker.policy.chunk_size, CHUNK_BYTES)
            },
        };
        limit.is_repeat = self.repeat.is_some();
        let (start, mut marker) = (tracker.records(), Marker::default());
        let read = || {
            let filled = self.cursor.read(block, &mut limit)?;
            if filled == Filled::Idle && start == 0 {
                tracker.ambient.sleep(IDLE_PAUSE)?;
            }
            Ok(filled)
        };
        match Tally::collect(&mut marker.counts.counters, || catch(read)) {
            Ok(Filled::Idle) => return false,
            Ok(Filled::Chunk(records)) => {
                (self.ended, self.repeat) = (records == 0, None);
                (marker.counts.retries, marker.counts.filtered) = (limit.retries, limit.filtered);
                tracker.markers.push(Marker { records: start..start + records, ..marker });
            }
            Err(error) => {
                self.ended = true;
                tracker.fault = Some(Fault { origin: None, phase: Phase::Read, error });
            }
        }
        true
    }

    fn affordable_snapshots(&mut self, tracker: &Tracker) -> Snapshots {
        let bytes = tracker.pace.state_bytes.load(Relaxed);
        let wait = STATE_WAIT_PER_BYTE.saturating_mul(bytes.try_into().unwrap_or(u32::MAX));
        if bytes <= SMALL_STATE_BYTES.max(tracker.policy.chunk_size) {
            Snapshots::EachChunk
        } else if self.last_snapshot.elapsed() >= wait {
            self.last_snapshot = Instant::now();
            Snapshots::AtEnd
        } else {
            Snapshots::Never
        }
    }
}
