//! The end of a pipeline, where blocks arrive in order: skip limit, listeners, writing, counting.

use std::mem;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Error, Result};
use batch_store::{Counts, Phase, Reject, Wrapping};
use parking_lot::Mutex;

use crate::engine::{Additions, Hook, Refusal, Tally, has_cause};
use crate::pipeline::block::tracker::Tracker;
use crate::pipeline::block::tracker::{Fault, Origin};
use crate::pipeline::error::Overgrown;
use crate::pipeline::parts::{Block, Delivery, Files, Opening, Published, Recovery, Sink};
use crate::pipeline::policy::Policy;
use crate::pipeline::recovery::checkpoint::{Checkpointer, Commit, Milestone};
use crate::secret::{self, describe};
use crate::value;
use crate::work::{Interrupted, catch};

/// Further skips are in the store, but would flood the log.
const SKIPS_LOGGED: u64 = 10;

/// One worker's items, and where each comes from.
#[derive(Default)]
pub(crate) struct Batch<B> {
    pub encoded: B,
    pub origins: Vec<Origin>,
}

pub(crate) struct WriteSide<'a, S> {
    sink: S,
    pub recovery: Recovery,
    pub policy: &'a Policy,
    pub checkpointer: &'a Checkpointer<'a>,
    stages_with_state: usize,
    /// The newest point that the pipeline could resume from.
    pub commit: Commit,
    /// The counts and files up to the last chunk written, which may be further on.
    counts: Counts,
    additions: Additions,
    /// What the sink wants recorded with its next state.
    new_files: Arc<Mutex<Files>>,
    pub drained: bool,
    /// The first chunk of the current block that is not wholly written, and whether part of it is.
    pub next: (usize, bool),
}

impl<'a, S: Sink> WriteSide<'a, S> {
    pub fn new(
        sink: S,
        opening: &'a Opening,
        checkpointer: &'a Checkpointer<'a>,
        commit: Commit,
    ) -> Self {
        Self {
            sink,
            recovery: opening.recovery,
            policy: &opening.policy,
            checkpointer,
            stages_with_state: opening.stages_with_state,
            counts: commit.counts.clone(),
            commit,
            additions: Additions::default(),
            new_files: opening.files.clone(),
            drained: false,
            next: (0, false),
        }
    }

    /// Writes what `batch` has, up to the item at hand, while the block is still in the stages.
    /// After a part of a chunk, no checkpoint is offered until the rest has followed.
    pub fn make_room(
        &mut self,
        batch: &mut Batch<S::Batch>,
        records: &impl Block,
        tracker: &mut Tracker,
    ) -> Result<()> {
        let (open, has_part) = (tracker.at.chunk, tracker.marker().counts.written > 0);
        self.write_until(open, false, batch, records, tracker)?;
        if has_part {
            // The whole chunks would be rolled back with this one.
            if self.checkpointer.is_transactional() && !self.next.1 {
                self.checkpointer.flush()?;
            }
            self.write_until(open + 1, true, batch, records, tracker)?;
        }
        Ok(())
    }

    /// Writes the block's whole chunks, then fails if the block did.
    pub fn deliver(
        &mut self,
        batch: &mut Batch<S::Batch>,
        records: &impl Block,
        tracker: &mut Tracker,
    ) -> Result<()> {
        self.write_until(usize::MAX, false, batch, records, tracker)?;
        self.next = (0, false);
        let Some(Fault { origin, phase, error }) = tracker.fault.take() else { return Ok(()) };
        if self.recovery == Recovery::Repeats && has_cause::<Overgrown>(&error) {
            self.commit.checkpoint.failed_at_size = Some(self.policy.chunk_size);
            self.flush()?;
        }
        let error = match origin.filter(|_| !is_about_the_run(&error)) {
            Some(origin) => error.context(tracker.place(records, origin)),
            None => error,
        };
        Err(self.fail(phase, error, 1))
    }

    fn write_until(
        &mut self,
        end: usize,
        is_partial: bool,
        batch: &mut Batch<S::Batch>,
        records: &impl Block,
        tracker: &mut Tracker,
    ) -> Result<()> {
        let mut start = self.next.0;
        while let end = end.min(tracker.markers.len())
            && start < end
        {
            tracker.ambient.check()?;
            let wanted = start..if self.writes_singly() { start + 1 } else { end };
            let (chunks, skips_left) = self.within_skip_limit(tracker, wanted);
            start = chunks.end;
            if !chunks.is_empty() {
                self.write(
                    &mut batch.encoded,
                    records,
                    &mut Delivery {
                        chunks,
                        is_continued: self.next.1,
                        is_partial,
                        tracker,
                        records,
                        origins: &batch.origins,
                        is_shared: false,
                        skips_left,
                    },
                )?;
                self.next = (start - usize::from(is_partial), is_partial);
            }
        }
        Ok(())
    }

    fn writes_singly(&self) -> bool {
        let listeners = &self.policy.step.listeners;
        self.recovery != Recovery::Rewinds
            || self.flushes_each_chunk()
            || listeners.may_have(Hook::BeforeChunk)
            || listeners.may_have(Hook::AfterChunk)
    }

    fn flushes_each_chunk(&self) -> bool {
        self.recovery == Recovery::Repeats
            || self.policy.step.settings().checkpoint_interval.is_zero()
    }

    /// Those of `chunks` that the skip limit allows, and how many skips it allows after them.
    fn within_skip_limit(
        &self,
        tracker: &mut Tracker,
        chunks: Range<usize>,
    ) -> (Range<usize>, u64) {
        let mut left = self.policy.skip_limit.saturating_sub(self.counts.skipped);
        for chunk in chunks.clone() {
            let skips = &mut tracker.markers[chunk].skips;
            skips.sort_by_key(|skip| skip.origin.map(|origin| origin.record));
            if skips.len() as u64 > left {
                let fault = skips.swap_remove(left as usize);
                tracker.cut(chunk, Fault { error: self.policy.over_limit(fault.error), ..fault });
                return (chunks.start..chunk, left);
            }
            left -= skips.len() as u64;
        }
        (chunks, left)
    }

    fn write(
        &mut self,
        batch: &mut S::Batch,
        records: &impl Block,
        delivery: &mut Delivery,
    ) -> Result<()> {
        let (step, last) = (&self.policy.step, delivery.chunks.end - 1);
        let marker = &delivery.tracker.markers[last];
        let announced = !marker.records.is_empty() || marker.counts.written > 0;
        if self.recovery == Recovery::Repeats
            && !marker.records.is_empty()
            && self.commit.checkpoint.next_chunk != Some(marker.records.len())
        {
            self.commit.checkpoint.next_chunk = Some(marker.records.len());
            self.flush()?;
        }
        if announced && !self.next.1 {
            step.listeners.tell(|listener| listener.before_chunk(&step.path, &self.counts))?;
        }
        delivery.tracker.at.chunk = last;
        let (was_committable, mut counted) = (self.checkpointer.hold()?, Counts::default());
        let write = || catch(|| self.sink.write(batch, delivery));
        if let Err(error) = Tally::collect(&mut counted.counters, write) {
            let attempt = delivery.tracker.markers.get(last).map(|marker| marker.counts.clone());
            return Err(self.fail_write(error, &attempt.unwrap_or_default()));
        }
        let Some(last) = delivery.chunks.clone().last() else {
            self.checkpointer.set_committable(was_committable);
            return Ok(());
        };
        delivery.tracker.markers[last].counts += &counted;
        if delivery.is_partial {
            return Ok(());
        }
        for chunk in delivery.chunks.clone() {
            self.count(records, delivery.tracker, chunk)?;
        }
        self.advance(records, delivery.tracker, last)?;
        if announced {
            step.listeners.tell(|listener| listener.after_chunk(&step.path, &self.counts))?;
        }
        Ok(())
    }

    fn count(&mut self, records: &impl Block, tracker: &mut Tracker, chunk: usize) -> Result<()> {
        let step = &self.policy.step;
        let marker = &mut tracker.markers[chunk];
        records.files_read(chunk, &mut self.additions.files);
        if self.checkpointer.is_transactional() {
            records.extents(chunk, &mut self.additions.extents);
        }
        self.counts += &marker.counts;
        self.counts.commits += u64::from(!marker.records.is_empty() || marker.counts.written > 0);
        marker.skips.sort_by_key(|skip| skip.origin.map(|origin| origin.record));
        for Fault { origin, phase, error } in mem::take(&mut marker.skips) {
            let origin = origin.unwrap_or_default();
            let raw =
                records.raw(origin.record).filter(|_| self.policy.keep_text && !origin.summary);
            // Masked, it would be fed back as if that were its text.
            let raw = raw.filter(|(bytes, _)| !secret::is_in(bytes));
            let reject = Reject {
                phase,
                position: tracker.place(records, origin),
                raw: raw.as_ref().map(|(bytes, _)| bytes.to_vec()),
                wrapping: raw.map_or(0, |(_, wrapping)| self.number_of(wrapping)),
                error: describe(&error),
            };
            self.counts.skipped += 1;
            *match phase {
                Phase::Read => &mut self.counts.read_skips,
                Phase::Process => &mut self.counts.process_skips,
                Phase::Write => &mut self.counts.write_skips,
            } += 1;
            if self.counts.skipped <= SKIPS_LOGGED {
                let more = if self.counts.skipped == SKIPS_LOGGED {
                    " (further skips are not logged)"
                } else {
                    ""
                };
                tracing::warn!("skipped {}: {}{more}", reject.position, reject.error);
            }
            step.listeners.tell(|listener| listener.on_skip(&step.path, &reject, &error))?;
            self.checkpointer.keep(reject)?;
        }
        Ok(())
    }

    fn number_of(&mut self, wrapping: &Wrapping) -> usize {
        let known = &mut self.commit.wrappings;
        known.iter().position(|known| known == wrapping).unwrap_or_else(|| {
            known.push(wrapping.clone());
            known.len() - 1
        })
    }

    /// Moves the point to resume from to the end of `chunk`, if the stages' states are known there.
    fn advance(&mut self, records: &impl Block, tracker: &mut Tracker, chunk: usize) -> Result<()> {
        self.drained = tracker.is_end_of_input(chunk);
        let marker = &mut tracker.markers[chunk];
        let is_ready = self.drained || self.recovery == Recovery::Repeats || self.sink.is_ready();
        if marker.states.len() < self.stages_with_state || !is_ready {
            return Ok(());
        }
        tracker.pace.saw_state(marker.states.iter().map(|state| state.0.len()).sum());
        let (source, progress) =
            (value::encode(&records.position(chunk)?)?, records.progress(chunk));
        let checkpoint = &mut self.commit.checkpoint;
        checkpoint.records = tracker.first_record + marker.records.end as u64;
        (checkpoint.source, checkpoint.states) = (Some(source), mem::take(&mut marker.states));
        checkpoint.next_chunk =
            (self.recovery == Recovery::Repeats).then_some(self.policy.chunk_size);
        checkpoint.failed_at_size = None;
        (self.commit.counts, self.commit.progress) = (self.counts.clone(), progress);
        // The end of the input is committed only with its milestone, or end hooks would run again.
        match self.recovery {
            _ if self.drained => Ok(()),
            Recovery::Forgets => Ok(()),
            _ if self.flushes_each_chunk() => self.flush(),
            _ => self.offer().and_then(|()| self.checkpointer.catch_up()),
        }
    }

    fn offer(&mut self) -> Result<()> {
        self.commit.checkpoint.target = Some(value::encode(&self.sink.checkpoint()?)?);
        self.policy.step.add_late_tables(self.commit.checkpoint.records);
        let lookups = &mut self.commit.checkpoint.lookups;
        lookups.extend(self.policy.step.tables_from(lookups.len()));
        self.additions.files.append(&mut self.new_files.lock());
        self.checkpointer.offer(self.commit.clone(), &mut self.additions);
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        self.offer()?;
        self.checkpointer.flush()
    }

    /// `attempt` holds the counts of the chunk that failed.
    fn fail_write(&mut self, error: Error, attempt: &Counts) -> Error {
        if self.recovery == Recovery::Repeats && !self.checkpointer.is_transactional() {
            self.commit.checkpoint.failed_at_size = Some(self.policy.chunk_size);
            self.commit.counts.retries += attempt.retries;
            let before = self.commit.checkpoint.target.take().unwrap_or_default();
            // If this cannot be saved, the checkpoint before it stands.
            let state =
                value::decode(&before).and_then(|before| self.sink.state_after_failure(before));
            if let Ok(state) = state.and_then(|state| value::encode(&state)) {
                self.commit.checkpoint.target = Some(state);
                self.checkpointer.offer(self.commit.clone(), &mut Additions::default());
            }
        } else {
            self.checkpointer.give_up();
        }
        self.fail(Phase::Write, error, attempt.rollbacks.max(1))
    }

    fn fail(&mut self, phase: Phase, error: Error, rollbacks: u64) -> Error {
        let step = &self.policy.step;
        // Before the count is changed, which a later flush would overwrite.
        let _ = self.checkpointer.flush();
        if !is_about_the_run(&error) {
            step.edit(|record| record.counts.rollbacks += rollbacks);
            let _ = step.listeners.tell(|listener| {
                listener.on_chunk_error(&step.path, phase, &error);
                Ok(())
            });
        }
        error
    }

    /// Goes through the milestones that remain once every item is written.
    pub fn complete(&mut self) -> Result<()> {
        if self.recovery == Recovery::Repeats
            && self.commit.checkpoint.milestone < Milestone::Drained
        {
            self.reach(Milestone::Drained)?;
        }
        if self.commit.checkpoint.milestone < Milestone::Sealed {
            catch(|| self.sink.finish(&self.counts))?;
            self.reach(Milestone::Sealed)?;
        }
        // Code after the pipeline may move the output, and a restart must not miss it then.
        if catch(|| self.sink.publish())? == Published::Output {
            self.reach(Milestone::Published)?;
        }
        self.checkpointer.tell_source(self.commit.checkpoint.source.take());
        Ok(())
    }

    fn reach(&mut self, milestone: Milestone) -> Result<()> {
        self.commit.checkpoint.milestone = milestone;
        self.flush()
    }
}

/// Whether `error` would have come whatever record was at hand.
fn is_about_the_run(error: &Error) -> bool {
    has_cause::<Interrupted>(error) || has_cause::<Refusal>(error)
}
