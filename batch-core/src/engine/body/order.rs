//! Which steps come after which.
//!
//! A record's place is its position in the body's sequence and then, for each split or partition
//! around it, the branch and the position in that branch. Two places that first differ in a
//! position are ordered; two that first differ in a branch ran side by side.

use std::collections::HashMap;

use batch_store::Step;

/// Each sequence that a place lies in, with the position in it.
fn positions(place: &[u32]) -> impl Iterator<Item = (&[u32], u32)> {
    (0..place.len()).step_by(2).map(|depth| (&place[..depth], place[depth]))
}

/// Whether one place comes before another, rather than after or beside it.
pub(crate) fn precedes(earlier: &[u32], later: &[u32]) -> bool {
    let depth = earlier.iter().zip(later).position(|(earlier, later)| earlier != later);
    depth.is_some_and(|depth| depth % 2 == 0 && earlier[depth] < later[depth])
}

/// The first and last position that a set of steps has in each sequence.
pub(crate) struct Followers(HashMap<Vec<u32>, (u32, u32)>);

impl Followers {
    pub fn of<'a>(steps: impl IntoIterator<Item = &'a Step>) -> Self {
        let mut spans = HashMap::new();
        for (sequence, position) in steps.into_iter().flat_map(|step| positions(&step.place)) {
            let (first, last) = spans.entry(sequence.to_vec()).or_insert((position, position));
            (*first, *last) = (position.min(*first), position.max(*last));
        }
        Self(spans)
    }

    /// Whether `step` comes after one of the set.
    pub fn contains(&self, step: &Step) -> bool {
        positions(&step.place)
            .any(|(sequence, at)| self.0.get(sequence).is_some_and(|span| span.0 < at))
    }

    /// Whether one of the set comes after `step`.
    pub fn any_after(&self, step: &Step) -> bool {
        positions(&step.place)
            .any(|(sequence, at)| self.0.get(sequence).is_some_and(|span| span.1 > at))
    }
}
