//! Errors, and trying again after them.

pub(super) mod error;
pub(super) mod retry;
pub(crate) mod setback;
