//! The threads of a pipeline, and a block's way through them.

pub(super) mod crew;
pub(super) mod intake;
pub(crate) mod lane;
pub(super) mod outlet;
pub(super) mod pace;
pub(super) mod turnstile;
