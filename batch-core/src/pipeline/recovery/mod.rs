//! What a pipeline resumes from, and whether it may.

pub(super) mod basis;
pub(super) mod checkpoint;
pub(super) mod loads;
pub(super) mod rejects;
