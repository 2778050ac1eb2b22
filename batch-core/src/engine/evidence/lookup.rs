//! One query of a chunk step, as a connector sees it.

use std::sync::Arc;

use anyhow::Result;
use batch_store::{StepFile, Value};
use serde::Serialize;

use super::files::{ANSWERS, SENT};
use crate::engine::{Frame, StepRun, has_sent};
use crate::secret;
use crate::value::{self, Storable, fingerprint};
use crate::work::Ambient;

/// How much of a step's answers is saved. Of the rest only a digest is.
const MOST_BYTES: usize = 4 << 20;

/// The result of a [`lookup`].
pub trait Answer: Sized {
    /// The form in which it is saved.
    type Saved: Storable + Into<Self>;

    /// That form, unless it would be much more than `bytes`.
    fn save(&self, bytes: usize) -> Option<Self::Saved>;

    /// Its parts, whose order does not matter.
    fn rows(&self) -> impl Iterator<Item: Serialize>;
}

/// Asks an outside system a `question` that the items of a pipeline may come to rely on.
///
/// Before the pipeline of a chunk step that is half done, it yields what it first did. An answer
/// that was too large to save is asked for again, and the step is refused if it has changed.
pub fn lookup<A: Answer>(question: &impl Serialize, ask: impl FnOnce() -> Result<A>) -> Result<A> {
    let Some(question) = Question::current(|| fingerprint(question)) else { return ask() };
    let (answer, stored) = match question.first_answer() {
        Some(stored) => (value::decode::<A::Saved>(&stored)?.into(), Some(stored)),
        None => {
            let (answer, room) = (ask()?, question.room());
            let stored = answer.save(room).as_ref().map(value::encode).transpose()?;
            (answer, stored.filter(|stored| stored.0.len() <= room && !secret::is_in(&stored.0)))
        }
    };
    question.answer(answer.rows().map(|row| fingerprint(&row)).fold(0, u64::wrapping_add), stored);
    Ok(answer)
}

struct Question {
    step: Arc<StepRun>,
    key: u64,
}

impl Question {
    /// `None` unless this thread works for a recorded chunk step whose pipeline has yet to begin.
    fn current(query: impl FnOnce() -> u64) -> Option<Self> {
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
    fn first_answer(&self) -> Option<Value> {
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
    fn room(&self) -> usize {
        MOST_BYTES.saturating_sub(self.step.answers.lock().kept_bytes)
    }

    /// Notes the digest of the rows that the step gets, and the rows if they can be saved.
    fn answer(self, digest: u64, rows: Option<Value>) {
        let mut answers = self.step.answers.lock();
        answers.digest = answers.digest.wrapping_add(digest);
        answers.kept_bytes += rows.as_ref().map_or(0, |rows| rows.0.len());
        answers.kept.extend(rows.map(|rows| (self.key, rows)));
    }
}
