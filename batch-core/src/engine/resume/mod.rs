//! What a later execution keeps, checks and recommends.

pub(super) mod redo;
pub(super) mod replay;
pub(super) mod restart;
