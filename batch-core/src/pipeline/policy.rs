use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Error;

use super::error::{BadRecord, Unskippable};
use crate::engine::{StepRun, Transient, has_cause, is_fatal};
use crate::graph::ErrorFilter;

const DEFAULT_CHUNK_SIZE: usize = 100;

/// A step's options, with the operator's overrides applied.
#[derive(Clone)]
pub(crate) struct Policy {
    pub(crate) step: Arc<StepRun>,
    pub(crate) chunk_size: usize,
    pub(crate) time_limit: Option<Duration>,
    pub(crate) skip_limit: u64,
    pub(crate) keep_text: bool,
    /// Whether states now and then pass through their stored form, so that a test sees what a
    /// restart would lose.
    pub(crate) rehearses: bool,
    /// Whether the run began in store format 1, whose ids and chunks it must keep.
    pub(crate) is_format_1: bool,
    /// Whether `rejects_to` has each skipped record, so that a total may go without it.
    pub(crate) writes_rejects: bool,
    skip_on: ErrorFilter,
}

impl Policy {
    pub(crate) fn new(step: Arc<StepRun>) -> Self {
        let (tuning, chunk) = (step.settings().tuning, step.info.options.chunk);
        let skip = chunk.and_then(|chunk| chunk.skip);
        let raised_limit = tuning.skip_limit.filter(|_| step.is_recorded());
        // What an unrecorded pipeline skips is kept nowhere, which only a test can afford.
        let declared_limit = skip.map(|skip| skip.limit).filter(|_| !step.has_recorded_host());
        Self {
            chunk_size: tuning
                .chunk_size
                .or(chunk.and_then(|chunk| chunk.size))
                .unwrap_or(DEFAULT_CHUNK_SIZE),
            time_limit: chunk.and_then(|chunk| chunk.time_limit),
            skip_limit: raised_limit.or(declared_limit).unwrap_or(0),
            keep_text: skip.is_none_or(|skip| skip.keep_text),
            rehearses: step.settings().is_test && chunk.is_some(),
            is_format_1: step.instance().is_some_and(|instance| instance.format < 2),
            writes_rejects: false,
            skip_on: skip.and_then(|skip| skip.on),
            step,
        }
    }

    /// Whether `error` is the kind that this step skips. The limit is applied later, in order.
    pub(crate) fn skips(&self, error: &Error) -> bool {
        self.skip_limit > 0
            && !is_fatal(error)
            && !has_cause::<io::Error>(error)
            && !has_cause::<Transient>(error)
            && !has_cause::<Unskippable>(error)
            && self.skip_on.is_none_or(|on| on(error))
    }

    /// Takes the record's text out of `error`, if the step does not keep that.
    pub(crate) fn redact(&self, mut error: Error) -> Error {
        if !self.keep_text {
            error.downcast_mut().map(BadRecord::forget_text);
        }
        error
    }

    /// Says why `error` is not skipped although the step has `skip`, if that would be a riddle.
    pub(crate) fn explain(&self, error: Error) -> Error {
        let info = self.step.info;
        if !self.step.has_recorded_host()
            || info.options.chunk.and_then(|chunk| chunk.skip).is_none()
        {
            return error;
        }
        error.context(format!(
            "{} skips records only if the job itself calls it, since no reject would be kept",
            info.name
        ))
    }

    pub(crate) fn over_limit(&self, error: Error) -> Error {
        error.context(format!(
            "cannot skip more than {} (--skip-limit raises the limit)",
            self.skip_limit
        ))
    }
}

/// Why a record must not be skipped ahead of a stage.
#[derive(Clone, Copy)]
pub struct Objection {
    pub reason: &'static str,
    /// Whether it is enough that `rejects_to` keeps the record.
    pub yields_to_rejects: bool,
}

impl Objection {
    /// That of a stage whose result would lack the record.
    pub(crate) fn unless(allow_skips: bool, reason: &'static str) -> Option<Self> {
        (!allow_skips).then_some(Self { reason, yields_to_rejects: true })
    }

    pub(crate) fn under(self, policy: &Policy) -> Option<&'static str> {
        (!(self.yields_to_rejects && policy.writes_rejects)).then_some(self.reason)
    }
}

/// What holds for one phase of a pipeline.
#[derive(Clone)]
pub(crate) struct Rules {
    /// For its name.
    pub doing: &'static str,
    /// Those of stages in later phases.
    pub objections: Vec<Objection>,
    pub counts_reads: bool,
    /// Whether its source can go on from the middle.
    pub is_resumable: bool,
}

impl Rules {
    pub fn new(doing: &'static str) -> Self {
        Self { doing, objections: Vec::new(), counts_reads: true, is_resumable: true }
    }

    pub fn objection(&self, policy: &Policy) -> Option<&'static str> {
        self.objections.iter().find_map(|objection| objection.under(policy))
    }
}
