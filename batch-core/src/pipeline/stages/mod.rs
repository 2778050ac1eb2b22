//! What happens to items between the two ends.

pub(super) mod call;
pub(super) mod each;
pub(super) mod group;
pub(super) mod ordered;
pub(super) mod rejects_to;
pub(super) mod scan;
