//! A job's body: where a thread is in it, and each construct that it can come to.

#[allow(missing_docs, reason = "public only for the macros")]
pub(super) mod arguments;
#[allow(missing_docs, reason = "public only for the macros")]
pub(super) mod branches;
pub(super) mod called;
pub(super) mod frame;
pub(super) mod job;
#[allow(missing_docs, reason = "public only for the macros")]
pub(super) mod keys;
pub(super) mod order;
#[allow(missing_docs, reason = "public only for the macros")]
pub(super) mod step;
