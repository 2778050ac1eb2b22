//! What a pipeline has done so far, in all of its phases.

use std::mem;
use std::sync::Arc;

use anyhow::{Error, Result};
use batch_store::{Counts, Phase, Reject, Value, Wrapping};
use parking_lot::Mutex;

use super::rejected::{Rejected, RejectsSink};
use crate::engine::{Additions, Refusal, has_cause};
use crate::pipeline::block::records::Records;
use crate::pipeline::block::tracker::{Fault, Tracker};
use crate::pipeline::parts::{Files, Opening, Recovery, StoredHook};
use crate::pipeline::policy::Policy;
use crate::pipeline::recovery::checkpoint::{Checkpointer, Commit, Milestone};
use crate::pipeline::spill::Spills;
use crate::secret::{self, describe};
use crate::work::Interrupted;

/// Further skips are in the store, but would flood the log.
const SKIPS_LOGGED: u64 = 10;

/// What the destination of rejects asks of checkpoints, in all phases.
#[derive(Clone, Copy, Default)]
pub(crate) struct Keeping {
    pub is_transactional: bool,
    /// Whether it cannot go back, so that one follows each chunk that has rejects.
    pub repeats: bool,
}

pub(crate) struct Books<'a> {
    pub policy: &'a Policy,
    pub checkpointer: &'a Checkpointer<'a>,
    pub spills: &'a Spills,
    /// How many phases come before the last.
    pub earlier_phases: usize,
    /// Whether a destination writes only after that, which users see as one more.
    pub holds_back: bool,
    /// That of the weakest destination.
    pub recovery: Recovery,
    /// Whether a part gives items to a service.
    pub sends_items: bool,
    /// The newest point that the pipeline could resume from.
    pub commit: Commit,
    /// The counts and files up to the last chunk written, which may be further on.
    pub counts: Counts,
    pub additions: Additions,
    /// What the parts want recorded with their next states.
    new_files: Arc<Mutex<Files>>,
    pub rejects: Option<Box<dyn RejectsSink + 'a>>,
    pub rejects_keep: Keeping,
    /// The sources of earlier phases whose ends could not be committed, and which hear of them last.
    pub untold: Vec<(StoredHook, Value)>,
}

impl<'a> Books<'a> {
    pub fn new(opening: &'a Opening, checkpointer: &'a Checkpointer<'a>, commit: Commit) -> Self {
        Self {
            policy: &opening.policy,
            checkpointer,
            spills: &opening.spills,
            earlier_phases: opening.phase.number,
            recovery: opening.recovery,
            rejects_keep: Keeping::default(),
            sends_items: opening.sends_items,
            counts: commit.counts.clone(),
            commit,
            additions: Additions::default(),
            new_files: opening.files.clone(),
            rejects: None,
            untold: Vec::new(),
            holds_back: opening.holds_back,
        }
    }

    pub fn name_phase(&self, number: usize, doing: &str) {
        if let phases @ 2.. = self.earlier_phases + 1 + usize::from(self.holds_back) {
            self.policy.step.set_phase(format!("{} of {phases}: {doing}", number + 1));
        }
    }

    /// After an item has failed whose file has been read to the end. If that file is then changed,
    /// the step starts over, as it would go on in a pipeline of one phase.
    pub fn await_correction(&self, error: &Error) {
        let basis = self.commit.checkpoint.basis.as_ref();
        if basis.is_some_and(|basis| basis.repeatable) && !is_about_the_run(error) {
            self.policy.step.edit(|record| record.awaits_correction = true);
        }
    }

    /// Counts and keeps the skips of a chunk that has been written.
    pub fn skip(
        &mut self,
        records: &dyn Records,
        tracker: &mut Tracker,
        chunk: usize,
    ) -> Result<()> {
        let (step, mut rows) = (&self.policy.step, Vec::new());
        let mut skips = mem::take(&mut tracker.markers[chunk].skips);
        skips.sort_by_key(|skip| skip.origin.map(|origin| origin.record));
        for Fault { origin, phase, error } in skips {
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
            if self.rejects.is_some() {
                rows.push((origin, Rejected::new(&reject, &error, records, origin)));
            }
            self.checkpointer.keep(reject)?;
        }
        let Some(sink) = self.rejects.as_mut().filter(|_| !rows.is_empty()) else { return Ok(()) };
        if self.rejects_keep.is_transactional {
            self.checkpointer.hold()?;
        }
        sink.write(rows, records, tracker).inspect_err(|_| self.checkpointer.give_up())
    }

    /// Whether the destination of rejects, if any, can take a checkpoint.
    pub fn are_rejects_ready(&self) -> bool {
        self.rejects.iter().all(|sink| sink.is_ready())
    }

    fn number_of(&mut self, wrapping: &Wrapping) -> usize {
        let known = &mut self.commit.wrappings;
        known.iter().position(|known| known == wrapping).unwrap_or_else(|| {
            known.push(wrapping.clone());
            known.len() - 1
        })
    }

    /// Hands the commit to the checkpointer. The sink of the phase at hand has put its state in.
    pub fn offer(&mut self) -> Result<()> {
        let (step, checkpoint) = (&self.policy.step, &mut self.commit.checkpoint);
        checkpoint.rejects = self.rejects.as_mut().map(|sink| sink.checkpoint()).transpose()?;
        checkpoint.spilled = self.spills.edit(|spilled| {
            if checkpoint.milestone >= Milestone::Sealed {
                *spilled = spilled.sealed();
            }
            spilled.clone()
        });
        step.add_late_tables(checkpoint.records);
        checkpoint.lookups.extend(step.tables_from(checkpoint.lookups.len()));
        self.additions.files.append(&mut self.new_files.lock());
        self.checkpointer.offer(self.commit.clone(), &mut self.additions);
        Ok(())
    }

    pub fn fail(&mut self, phase: Phase, error: Error, rollbacks: u64) -> Error {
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
}

/// Whether `error` would have come whatever record was at hand.
pub fn is_about_the_run(error: &Error) -> bool {
    has_cause::<Interrupted>(error) || has_cause::<Refusal>(error)
}
