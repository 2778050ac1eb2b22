//! The threads of a pipeline, and a block's way through them.

pub(super) mod books;
pub(super) mod crew;
pub(super) mod read_side;
pub(super) mod rejected;
pub(super) mod turnstile;
pub(super) mod write_side;
