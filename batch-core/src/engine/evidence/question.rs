//! One query of a chunk step, as a database connector sees it.

use std::sync::Arc;

use batch_store::{StepFile, Value};

use super::files::{ANSWERS, SENT};
use crate::engine::{Frame, StepRun, has_sent};
use crate::value::fingerprint;
use crate::work::Ambient;

/// How much of a step's answers is saved. Of the rest only a digest is.
const MOST_BYTES: usize = 4 << 20;

/// A query that the items of a pipeline may come to rely on.
pub(crate) struct Question {
    step: Arc<StepRun>,
    key: u64,
}

impl Question {
    /// `None` unless this thread works for a recorded chunk step whose pipeline has yet to begin.
    pub fn current(query: impl FnOnce() -> u64) -> Option<Self> {
        let step = Frame::of(&Ambient::current())?.host()?.clone();
        if !step.is_recorded() || step.info.options.chunk.is_none() || step.has_begun_pipeline() {
            return None;
        }
        let (query, mut answers) = (query(), step.answers.lock());
        let times = *answers.asked.entry(query).and_modify(|times| *times += 1).or_default();
        drop(answers);
        // Another build starts over or is refused, and so has no use for the old answers.
        Some(Self { key: fingerprint(&(step.build(), query, times)), step })
    }

    /// What an earlier attempt got, if items rely on that.
    pub fn first_answer(&self) -> Option<Value> {
        let Self { step, key } = self;
        let has_begun = step.edit(|record| record.counts.commits > 0);
        let answers = &mut *step.answers.lock();
        let earlier = answers.earlier.get_or_insert_with(|| {
            let is_relied_on =
                !step.settings().force && (has_begun || has_sent(&step.files_of(SENT)));
            let answer = |file| match file {
                StepFile::Answer(question, rows) if is_relied_on => Some((question, rows)),
                _ => None,
            };
            step.files_of(ANSWERS).into_iter().filter_map(answer).collect()
        });
        earlier.remove(key).inspect(|_| answers.any_given_again = true)
    }

    /// How many more bytes of rows can be saved.
    pub fn room(&self) -> usize {
        MOST_BYTES.saturating_sub(self.step.answers.lock().kept_bytes)
    }

    /// Notes the digest of the rows that the step gets, and the rows if they can be saved.
    pub fn answer(self, digest: u64, rows: Option<Value>) {
        let mut answers = self.step.answers.lock();
        answers.digest = answers.digest.wrapping_add(digest);
        answers.kept_bytes += rows.as_ref().map_or(0, |rows| rows.0.len());
        answers.kept.extend(rows.map(|rows| (self.key, rows)));
    }
}
