//! The end of a phase, where blocks arrive in order: skip limit, listeners, writing, counting.

use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Error, Result};
use batch_store::{Counts, Phase};

use super::books::{Books, is_about_the_run};
use crate::engine::{Additions, Hook, Tally, has_cause};
use crate::pipeline::block::tracker::{Fault, Origin, Tracker};
use crate::pipeline::error::Overgrown;
use crate::pipeline::parts::{Block, Cursor, Delivery, OpenPhase, Published, Recovery, Sink};
use crate::pipeline::policy::{Policy, Rules};
use crate::pipeline::recovery::checkpoint::{Checkpointer, Milestone};
use crate::value;
use crate::work::{Ambient, catch};

/// One worker's items, and where each comes from.
#[derive(Default)]
pub(crate) struct Batch<B> {
    pub encoded: B,
    pub origins: Vec<Origin>,
}

pub(crate) struct WriteSide<'s, 'a, S> {
    sink: &'s mut S,
    pub books: &'s mut Books<'a>,
    pub phase: &'s OpenPhase,
    rules: Rules,
    is_last: bool,
    pub recovery: Recovery,
    pub policy: &'a Policy,
    pub checkpointer: &'a Checkpointer<'a>,
    /// The [round](crate::pipeline::spill::Spills::round) of the last offer, and the skips until then.
    round: Option<u128>,
    skipped_at_offer: u64,
    /// Whether the sink has just what the books' commit says, which has not been offered.
    has_unoffered: bool,
    pub drained: bool,
    /// The first chunk of the current block that is not wholly written, and whether part of it is.
    pub next: (usize, bool),
}

impl<'s, 'a, S: Sink> WriteSide<'s, 'a, S> {
    pub fn new(
        sink: &'s mut S,
        books: &'s mut Books<'a>,
        phase: &'s OpenPhase,
        rules: Rules,
    ) -> Self {
        let is_last = phase.number == books.earlier_phases;
        Self {
            sink,
            phase,
            rules,
            is_last,
            recovery: match books.recovery {
                Recovery::Repeats if !is_last => Recovery::Rewinds,
                recovery => recovery,
            },
            round: Some(0),
            skipped_at_offer: books.counts.skipped,
            policy: books.policy,
            checkpointer: books.checkpointer,
            has_unoffered: false,
            drained: books.commit.checkpoint.is_phase_over,
            books,
            next: (0, false),
        }
    }

    /// Before the first block.
    pub fn begin<C: Cursor>(&mut self, cursor: &mut C) -> Result<()> {
        let is_holding = self.is_last && self.books.holds_back;
        self.books
            .name_phase(self.phase.number, if is_holding { "grouping" } else { self.rules.doing });
        self.rules.counts_reads &= !C::IS_SPILL;
        let checkpoint = &mut self.books.commit.checkpoint;
        if let Some(start) = cursor.start() {
            checkpoint.source = Some(value::encode(&start)?);
        }
        let on_commit = cursor.on_commit().map(|hook| hook.0);
        checkpoint.source_listens |= on_commit.is_some();
        self.checkpointer.listen(on_commit);
        match self.books.earlier_phases {
            0 => self.flush(),
            _ if self.recovery == Recovery::Forgets => Ok(()),
            // Items get their ids from their numbers, so those must stay.
            _ if self.books.sends_items => self.flush(),
            _ if !self.books.are_rejects_ready() => Ok(()),
            // A commit beside such a source might have to wait for its end.
            _ if !self.rules.is_resumable => self.flush(),
            _ => self.offer(),
        }
    }

    /// Whether its items go to a transaction.
    pub fn is_transactional(&self) -> bool {
        self.is_last && self.checkpointer.is_transactional()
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
            if self.is_transactional() && !self.next.1 {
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
            self.books.commit.checkpoint.failed_at_size = Some(self.policy.chunk_size);
            self.flush()?;
        }
        let error = match origin.filter(|_| !is_about_the_run(&error)) {
            Some(origin) => error.context(tracker.place(records, origin)),
            None => error,
        };
        if origin.is_some() && self.phase.number > 0 {
            self.books.await_correction(&error);
        }
        self.salvage();
        Err(self.books.fail(phase, error, 1))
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
            || self.books.rejects_keep.repeats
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
        let mut left = self.policy.skip_limit.saturating_sub(self.books.counts.skipped);
        let objection = self.rules.objection(self.policy);
        for chunk in chunks.clone() {
            let skips = &mut tracker.markers[chunk].skips;
            skips.sort_by_key(|skip| skip.origin.map(|origin| origin.record));
            if let Some(reason) = objection.filter(|_| !skips.is_empty()) {
                let fault = skips.swap_remove(0);
                tracker.cut(chunk, Fault { error: fault.error.context(reason), ..fault });
                return (chunks.start..chunk, left);
            }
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
            && self.books.commit.checkpoint.next_chunk != Some(marker.records.len())
        {
            self.books.commit.checkpoint.next_chunk = Some(marker.records.len());
            self.flush()?;
        }
        if announced && !self.next.1 {
            step.listeners
                .tell(|listener| listener.before_chunk(&step.path, &self.books.counts))?;
        }
        delivery.tracker.at.chunk = last;
        let was_committable = !self.is_last || self.checkpointer.hold()?;
        let mut counted = Counts::default();
        self.has_unoffered = false;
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
            step.listeners.tell(|listener| listener.after_chunk(&step.path, &self.books.counts))?;
        }
        Ok(())
    }

    fn count(&mut self, records: &impl Block, tracker: &mut Tracker, chunk: usize) -> Result<()> {
        let (books, marker) = (&mut *self.books, &mut tracker.markers[chunk]);
        records.files_read(chunk, &mut books.additions.files);
        if self.checkpointer.is_transactional() && self.rules.counts_reads && self.phase.number == 0
        {
            match self.is_last {
                true => records.extents(chunk, &mut books.additions.extents),
                false => {
                    books
                        .spills
                        .edit(|all| records.extents(chunk, Arc::make_mut(&mut all.extents)));
                }
            }
        }
        books.counts.commits += u64::from(!marker.records.is_empty() || marker.counts.written > 0);
        marker.counts.read *= u64::from(self.rules.counts_reads);
        marker.counts.written *= u64::from(self.is_last);
        books.counts += &marker.counts;
        if marker.skips.is_empty() { Ok(()) } else { books.skip(records, tracker, chunk) }
    }

    /// Moves the point to resume from to the end of `chunk`, if the stages' states are known there.
    fn advance(&mut self, records: &impl Block, tracker: &mut Tracker, chunk: usize) -> Result<()> {
        self.drained = tracker.is_end_of_input(chunk);
        let marker = &mut tracker.markers[chunk];
        let is_ready = self.drained
            || self.recovery == Recovery::Repeats
            || (self.sink.is_ready() && self.books.are_rejects_ready());
        let has_spills = self.books.spills.edit(|spilled| !spilled.is_empty());
        let progress = records.progress(chunk);
        if let Some(progress) = progress.filter(|_| has_spills) {
            self.policy.step.set_progress(progress);
        }
        if marker.states.len() < self.phase.stages_with_state
            || !is_ready
            || !(self.rules.is_resumable || self.drained)
        {
            return Ok(());
        }
        tracker.pace.saw_state(marker.states.iter().map(|state| state.0.len()).sum());
        let source = value::encode(&records.position(chunk)?)?;
        let checkpoint = &mut self.books.commit.checkpoint;
        checkpoint.records = tracker.first_record + marker.records.end as u64;
        (checkpoint.source, checkpoint.states) = (Some(source), mem::take(&mut marker.states));
        checkpoint.next_chunk =
            (self.recovery == Recovery::Repeats).then_some(self.policy.chunk_size);
        checkpoint.failed_at_size = None;
        (self.books.commit.counts, self.books.commit.progress) =
            (self.books.counts.clone(), progress);
        // The end of the input is committed only with its milestone, or end hooks would run again.
        match self.recovery {
            _ if self.drained => Ok(()),
            Recovery::Forgets => Ok(()),
            _ if self.flushes_each_chunk() || self.has_sent_rejects() => self.flush(),
            // Each offer would cut a run.
            _ if (!self.is_last || self.books.holds_back)
                && self.books.spills.round() == self.round =>
            {
                self.has_unoffered = true;
                Ok(())
            }
            _ => self.offer().and_then(|()| self.checkpointer.catch_up()),
        }
    }

    fn has_sent_rejects(&self) -> bool {
        self.books.rejects_keep.repeats && self.books.counts.skipped > self.skipped_at_offer
    }

    fn offer(&mut self) -> Result<()> {
        (self.round, self.skipped_at_offer) =
            (self.books.spills.round(), self.books.counts.skipped);
        self.has_unoffered = false;
        let state =
            catch(|| self.sink.checkpoint()).inspect_err(|_| self.checkpointer.give_up())?;
        if self.is_last {
            self.books.commit.checkpoint.target = Some(value::encode(&state)?);
        }
        self.books.offer()
    }

    pub fn flush(&mut self) -> Result<()> {
        self.offer()?;
        self.checkpointer.flush()
    }

    /// After a failure: spills the whole chunks since the last offer.
    pub fn salvage(&mut self) {
        if self.has_unoffered && self.policy.step.is_recorded() {
            // Failing to keep them only means that they are done again.
            let _ = self.offer();
        }
    }

    /// `attempt` holds the counts of the chunk that failed.
    fn fail_write(&mut self, error: Error, attempt: &Counts) -> Error {
        if self.recovery == Recovery::Repeats && !self.is_transactional() {
            let commit = &mut self.books.commit;
            commit.checkpoint.failed_at_size = Some(self.policy.chunk_size);
            commit.counts.retries += attempt.retries;
            let before = commit.checkpoint.target.take().unwrap_or_default();
            // If this cannot be saved, the checkpoint before it stands.
            let state =
                value::decode(&before).and_then(|before| self.sink.state_after_failure(before));
            if let Ok(state) = state.and_then(|state| value::encode(&state)) {
                commit.checkpoint.target = Some(state);
                self.checkpointer.offer(commit.clone(), &mut Additions::default());
            }
        } else {
            self.checkpointer.give_up();
        }
        self.books.fail(Phase::Write, error, attempt.rollbacks.max(1))
    }

    fn end_input(&mut self) {
        self.books.additions.files.extend_from_slice(&self.phase.files_at_end);
        self.phase.sorters.iter().for_each(|&sorter| self.books.spills.release(sorter));
    }

    /// Moves the point to resume from to the start of the next phase.
    pub fn hand_over(mut self) -> Result<()> {
        self.end_input();
        let checkpoint = &mut self.books.commit.checkpoint;
        if checkpoint.source_listens {
            // A crash before the source has heard of its end must find it in the checkpoint.
            checkpoint.is_phase_over = true;
            self.flush()?;
            if !self.policy.step.is_recorded() || self.checkpointer.is_atomic {
                let position = self.books.commit.checkpoint.source.take();
                self.books.untold.extend(self.checkpointer.listen(None).zip(position));
            }
        } else {
            catch(|| self.sink.checkpoint())?;
        }
        self.books.commit.enter_next_phase();
        Ok(())
    }

    /// Goes through the milestones that remain once every item is written.
    pub fn complete(mut self) -> Result<()> {
        self.end_input();
        if self.recovery == Recovery::Repeats && self.milestone() < Milestone::Drained {
            self.reach(Milestone::Drained)?;
        }
        if self.milestone() < Milestone::Sealed {
            self.catch_up().inspect_err(|error| self.books.await_correction(error))?;
            let Books { counts, rejects, .. } = &mut *self.books;
            catch(|| self.sink.finish(counts))?;
            rejects.iter_mut().try_for_each(|sink| catch(|| sink.finish(counts)))?;
            self.reach(Milestone::Sealed)?;
        }
        // The rejects first, so that whoever waits for the output finds both.
        let rejects =
            self.books.rejects.as_mut().map(|sink| catch(|| sink.publish())).transpose()?;
        // Code after the pipeline may move the output, and a restart must not miss it then.
        if rejects.max(Some(catch(|| self.sink.publish())?)) == Some(Published::Output) {
            self.reach(Milestone::Published)?;
        }
        self.books.untold.iter().for_each(|(hook, position)| hook(position));
        self.checkpointer.tell_source(self.books.commit.checkpoint.source.take());
        Ok(())
    }

    /// Has the sink write what it has held back, with checkpoints on the way.
    fn catch_up(&mut self) -> Result<()> {
        if self.books.holds_back {
            self.books.name_phase(self.phase.number + 1, "writing");
        }
        let (ambient, mut last) = (Ambient::current(), Instant::now());
        let interval = self.policy.step.settings().checkpoint_interval;
        while catch(|| self.sink.catch_up())? {
            let stop = ambient.check();
            if (last.elapsed() >= interval || stop.is_err())
                && self.recovery != Recovery::Forgets
                && self.sink.is_ready()
                && self.books.are_rejects_ready()
            {
                self.books.commit.checkpoint.milestone = Milestone::Drained;
                self.books.commit.progress = self.policy.step.edit(|record| record.progress);
                self.offer()?;
                if stop.is_err() { self.checkpointer.flush() } else { self.checkpointer.tick() }?;
                last = Instant::now();
            }
            stop?;
        }
        Ok(())
    }

    fn milestone(&self) -> Milestone {
        self.books.commit.checkpoint.milestone
    }

    fn reach(&mut self, milestone: Milestone) -> Result<()> {
        self.books.commit.checkpoint.milestone = milestone;
        self.flush()
    }
}
