//! The queries that a chunk step makes before its pipeline. Once items rely on their rows, every
//! further attempt at the step gets the same.

use std::collections::HashMap;

use batch_store::{StepFile, Value};

use super::files::ANSWERS;
use crate::engine::{Additions, StepRun};

/// One attempt's.
#[derive(Default)]
pub(crate) struct Answers {
    /// How often each query has been made.
    pub asked: HashMap<u64, u64>,
    pub kept: Vec<(u64, Value)>,
    pub kept_bytes: usize,
    /// Those of an earlier attempt that are to be given again, once a query has asked.
    pub earlier: Option<HashMap<u64, Value>>,
    pub any_given_again: bool,
    /// Of all their rows, kept or not.
    pub digest: u64,
}

impl StepRun {
    /// What to add to this attempt's error, if correcting a table in the database would not help.
    pub(crate) fn note_on_answers(&self) -> Option<String> {
        let id = self.instance().filter(|_| self.answers.lock().any_given_again)?.id;
        let force = self.settings().command(format_args!("resume {id} --force"));
        Some(format!(
            "the step has the rows that its queries first had; if you have corrected those, {force} goes on with the new ones"
        ))
    }

    /// A digest of the rows that this attempt's queries have yielded.
    pub fn digest_of_answers(&self) -> u64 {
        self.answers.lock().digest
    }

    /// Has the next commit save this attempt's answers in place of any earlier ones.
    pub fn keep_answers(&self) {
        let kept = std::mem::take(&mut self.answers.lock().kept);
        let kept: Vec<_> =
            kept.into_iter().map(|(question, rows)| StepFile::Answer(question, rows)).collect();
        if kept != self.files_of(ANSWERS) {
            self.remove_files((ANSWERS, 0)..=(ANSWERS, u32::MAX));
            let files = (0..).map(|number| (ANSWERS, number)).zip(kept).collect();
            self.stage_with(&Additions { files, ..Additions::default() }, |_| {});
        }
    }
}
