//! Cutting the input into blocks of chunks, one worker at a time.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use batch_store::Phase;

use super::lane::{Fault, Marker, Snapshots};
use super::pace::BLOCK_TIME;
use crate::engine::Tally;
use crate::pipeline::Lane;
use crate::pipeline::parts::{ChunkLimit, Feed};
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

pub(crate) struct Intake<F> {
    pub feed: F,
    pub records: u64,
    /// The length of a chunk that may have been written already, and must be cut the same again.
    pub repeat: Option<usize>,
    /// The policy for snapshots, unless it depends on their size.
    pub snapshots: Option<Snapshots>,
    pub last_snapshot: Instant,
    pub ticket: u64,
    pub ended: bool,
}

impl<F: Feed> Intake<F> {
    /// Fills `block` and `lane` with the next chunks; returns false if there are no more.
    pub fn fetch(&mut self, block: &mut F::Block, lane: &mut Lane) -> bool {
        if self.ended {
            return false;
        }
        (lane.ticket, lane.first_record, lane.fault) = (self.ticket, self.records, None);
        lane.snapshots = self.snapshots.unwrap_or_else(|| self.affordable_snapshots(lane));
        lane.markers.clear();
        lane.overflowed = false;
        self.ticket += 1;

        let wanted = lane.pace.chunks.load(Relaxed).max(lane.pace.fewest_chunks.load(Relaxed));
        let began = Instant::now();
        self.feed.begin(block);
        loop {
            let records = self.read_chunk(block, lane);
            let full = lane.markers.len() >= wanted
                || records >= MOST_RECORDS
                || self.feed.is_full(block, lane.pace.block_bytes);
            if self.ended || full || began.elapsed() > BLOCK_TIME * 4 {
                self.feed.end(block);
                self.records += records as u64;
                return true;
            }
        }
    }

    /// Returns how many records the block now has.
    fn read_chunk(&mut self, block: &mut F::Block, lane: &mut Lane) -> usize {
        let limit = match self.repeat.take() {
            Some(records) => {
                let bytes = if lane.policy.is_format_1 { usize::MAX } else { REPEAT_BYTES };
                ChunkLimit { records, bytes, deadline: None }
            }
            None => ChunkLimit {
                records: lane.policy.chunk_size,
                bytes: CHUNK_BYTES,
                deadline: lane.policy.time_limit.map(|limit| lane.ambient.clock.instant() + limit),
            },
        };
        let start = lane.markers.last().map_or(0, |last| last.records.end);
        let mut marker = Marker::default();
        let counts = &mut marker.counts;
        match Tally::collect(&mut counts.counters, || {
            catch(|| self.feed.read_chunk(block, &limit, &mut counts.retries))
        }) {
            Ok(records) => {
                self.ended = records == 0;
                lane.markers.push(Marker { records: start..start + records, ..marker });
                start + records
            }
            Err(error) => {
                self.ended = true;
                lane.fault = Some(Fault { origin: None, phase: Phase::Read, error });
                start
            }
        }
    }

    fn affordable_snapshots(&mut self, lane: &Lane) -> Snapshots {
        let bytes = lane.pace.state_bytes.load(Relaxed);
        let wait = STATE_WAIT_PER_BYTE.saturating_mul(bytes.try_into().unwrap_or(u32::MAX));
        if bytes <= SMALL_STATE_BYTES.max(lane.policy.chunk_size) {
            Snapshots::EachChunk
        } else if self.last_snapshot.elapsed() >= wait {
            self.last_snapshot = Instant::now();
            Snapshots::AtEnd
        } else {
            Snapshots::Never
        }
    }
}
