//! The stages that need all of their input. Each is a destination that fills a
//! [`Sorter`](super::spill::Sorter), and then a source over its runs.

pub(super) mod aggregate;
mod block;
mod cursor;
pub(super) mod join;
mod sink;
pub(super) mod sort;
mod table;
mod tag;
