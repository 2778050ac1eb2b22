//! What a run knows of the files, queries and loads of its steps.

pub(super) mod answers;
pub(super) mod files;
pub(super) mod loads;
pub(super) mod published;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub(super) mod question;
pub(super) mod seen;
