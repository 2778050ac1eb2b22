//! A block of records on its way from the source to the sink.

pub(super) mod pace;
pub(super) mod records;
pub(super) mod sent;
pub(super) mod tracker;
