//! The sources and destinations that need no format: users' own, a `Vec`, and combinations.

pub(super) mod join;
pub(super) mod pull;
pub(super) mod reader;
pub(super) mod tee;
pub(super) mod vec;
pub(super) mod writer;
