use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, mem};

use anyhow::{Result, ensure};
use batch_store::Value;
use parking_lot::Mutex;

use super::fence::Fence;
use super::transaction::Transaction;
use crate::engine::{StepRun, restore};
use crate::pipeline::block::records::Files;
use crate::pipeline::block::sent::Sent;
use crate::pipeline::policy::Policy;
use crate::pipeline::spill::Spills;
use crate::value::Storable;

/// A pipeline that is being opened, as its source and its destination see it.
pub struct Opening {
    pub(crate) policy: Policy,
    /// The one whose parts are being opened.
    pub(crate) phase: OpenPhase,
    /// The one that the checkpoint is in, until its parts are opened.
    pub(crate) resumed: OpenPhase,
    pub(crate) spills: Arc<Spills>,
    pub(crate) is_sealed: bool,
    /// The files that the destinations have begun.
    pub(crate) claimed: Arc<Mutex<HashSet<PathBuf>>>,
    /// What the parts want recorded with the next checkpoint.
    pub(crate) files: Arc<Mutex<Files>>,
    /// Whether the source is read through a plain iterator.
    pub(crate) is_lookup: bool,
    /// The source's files, resolved.
    pub(crate) inputs: HashSet<PathBuf>,
    pub(crate) outputs: Vec<Output>,
    /// Which systems the source reads.
    pub(crate) systems: Vec<String>,
    /// Whether the source may be unable to go back to its start.
    pub(crate) reads_once: bool,
    /// Whether a destination spills its items, and writes them only after the last.
    pub(crate) holds_back: bool,
    /// Whether a part gives items to a service.
    pub(crate) sends_items: bool,
    pub(crate) sent: Arc<Sent>,
    /// That of the weakest destination.
    pub(crate) recovery: Recovery,
    /// The destinations that keep the checkpoint, of which there may be one.
    pub(crate) fences: Vec<Arc<Fence<dyn Transaction>>>,
    /// Whether that one has been opened.
    pub(crate) has_open_transaction: bool,
    /// How many of the destinations leave anything behind: one, until a pair or a `Vec` says otherwise.
    pub(crate) lasting_outputs: usize,
}

/// What the parts of one phase resume from, and what they ask for.
#[derive(Default)]
pub(crate) struct OpenPhase {
    pub number: usize,
    /// The source's position in the checkpoint.
    pub source: Option<Value>,
    pub states: Vec<Value>,
    /// Whether that is past any record, and whether any has had an effect even if not.
    pub has_records: bool,
    pub is_midway: bool,
    pub stages_with_state: usize,
    /// Workers that it needs however few cores there are, because they mostly wait.
    pub waiting_workers: usize,
    /// What is to be recorded once its input has ended.
    pub files_at_end: Files,
    /// The sorters whose runs it reads.
    pub sorters: Vec<u32>,
    /// How many sources, destinations and calls have been numbered.
    pub numbered: [u32; 3],
}

/// Keeps the numbers of parts the same whichever phases are opened.
const PARTS_PER_PHASE: u32 = 1 << 16;

/// The files that a destination may write.
pub(crate) struct Output {
    /// Whether a resolved path could be one of them.
    pub includes: Box<dyn Fn(&Path) -> bool>,
    /// Whether they are meant to be inputs too.
    pub in_place: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Part {
    Source,
    Destination,
    Call,
}

/// What a destination can do about output that was written after the last checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Recovery {
    /// Cut it off, so checkpoints can be grouped by time.
    Rewinds,
    /// Nothing, so every chunk is a checkpoint.
    Repeats,
    /// All output dies with the process, so a restart begins at the top.
    Forgets,
}

impl Opening {
    /// Whether anything has come of the items so far. Until then, a source may choose anew what it
    /// will read.
    pub fn is_midway(&self) -> bool {
        self.phase.is_midway
    }

    /// Whether the sink has [finished](super::Sink::finish), and is opened only to publish.
    pub fn is_sealed(&self) -> bool {
        self.is_sealed
    }

    /// Names the system that the source reads, as in "the database x", so that a resume is refused on
    /// another. The name
    /// holds no secret, and is the same by any address and after a failover.
    pub fn reads_from(&mut self, system: String) {
        self.systems.push(system);
    }

    pub(crate) fn new(policy: Policy) -> Self {
        let (phase, resumed, claimed, files, inputs, outputs, fences) = Default::default();
        Self {
            sent: Arc::new(Sent::recall(&policy.step, 0)),
            spills: Arc::new(Spills::new(&policy.step)),
            policy,
            phase,
            resumed,
            is_sealed: false,
            claimed,
            files,
            is_lookup: false,
            inputs,
            outputs,
            systems: Vec::new(),
            reads_once: false,
            holds_back: false,
            sends_items: false,
            recovery: Recovery::Rewinds,
            fences,
            has_open_transaction: false,
            lasting_outputs: 1,
        }
    }

    /// A number for the next part of this kind, which parts of other kinds do not shift.
    pub(crate) fn number(&mut self, part: Part) -> u32 {
        let count = &mut self.phase.numbered[part as usize];
        *count += 1;
        *count * 3 + part as u32
    }

    /// Fails unless a destination that is being opened has been declared, as `is_declared` tells.
    pub(crate) fn require(is_declared: bool) -> Result<()> {
        ensure!(
            is_declared,
            "a destination that wraps another must pass `Destination::declare` on to it"
        );
        Ok(())
    }

    pub(crate) fn step(&self) -> &Arc<StepRun> {
        &self.policy.step
    }

    /// The saved state of the next stage that has one.
    pub(crate) fn next_state<T: Storable>(&mut self) -> Result<Option<T>> {
        let OpenPhase { states, stages_with_state, .. } = &mut self.phase;
        *stages_with_state += 1;
        restore(states.get(*stages_with_state - 1), "state of a stage")
    }

    /// Turns to the phase with this number, which so many `later` ones follow. Returns the one that it
    /// was at.
    pub(crate) fn enter_phase(&mut self, number: usize, later: usize) -> OpenPhase {
        let saved = (number == self.resumed.number).then(|| mem::take(&mut self.resumed));
        self.resumed.number = saved.as_ref().map_or(self.resumed.number, |saved| saved.number);
        let numbered = [later as u32 * PARTS_PER_PHASE; 3];
        mem::replace(&mut self.phase, OpenPhase { number, numbered, ..saved.unwrap_or_default() })
    }
}

impl fmt::Debug for Opening {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Opening").field(&self.step().path).finish()
    }
}
