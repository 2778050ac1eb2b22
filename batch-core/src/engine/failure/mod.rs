//! Errors, and trying again after them.

pub(super) mod connection;
pub(super) mod error;
pub(super) mod retry;
