//! The queries that a chunk step makes before its pipeline. Once items rely on their rows, every
//! further attempt at the step gets the same.

use std::collections::HashMap;

use batch_store::{StepFile, Value};

use super::files::ANSWERS;
use super::{Additions, StepRun};

/// One attempt's.
#[derive(Default)]
pub(super) struct Answers {
    /// How often each query has been made.
    #[cfg_attr(not(any(feature = "postgres", feature = "sqlite")), allow(dead_code))]
    pub asked: HashMap<u64, u64>,
    pub kept: Vec<(u64, Value)>,
    /// Of all their rows, kept or not.
    pub digest: u64,
}

impl StepRun {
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
