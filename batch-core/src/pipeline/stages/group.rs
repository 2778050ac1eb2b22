use std::mem;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::ordered::{Machine, Ordered};
use crate::pipeline::Pipeline;
use crate::pipeline::parts::Opening;
use crate::pipeline::plan::Plan;
use crate::pipeline::policy::Objection;
use crate::value::{self, Storable};

/// The total of a run of items, from [`Pipeline::group_by`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group<K, S> {
    /// 0 for the group of one key, 1 for the first [`subtotal`](GroupBy::subtotal), and so on.
    pub level: usize,
    /// The key of its last item.
    pub key: K,
    /// Its items, folded.
    pub total: S,
}

/// The stage that [`Pipeline::group_by`] adds.
#[must_use = "a pipeline does nothing until `write` or `fold` runs it"]
pub struct GroupBy<'a, P, K, S, KeyOf, Add> {
    before: P,
    grouper: Grouper<'a, K, S, KeyOf, Add>,
}

type Differs<'a, K> = Box<dyn Fn(&K, &K) -> bool + Send + 'a>;

pub struct Grouper<'a, K, S, KeyOf, Add> {
    key_of: KeyOf,
    zero: S,
    add: Add,
    subtotals: Vec<Differs<'a, K>>,
    sorted: bool,
    allow_skips: bool,
}

impl<'a, P, K, S, KeyOf, Add> GroupBy<'a, P, K, S, KeyOf, Add> {
    pub(crate) fn new(before: P, key_of: KeyOf, zero: S, add: Add) -> Self {
        let grouper =
            Grouper { key_of, zero, add, subtotals: Vec::new(), sorted: true, allow_skips: false };
        Self { before, grouper }
    }

    /// Adds a wider level, whose total follows the narrower ones whenever `part` of the key changes.
    pub fn subtotal<Part: PartialEq>(mut self, part: impl Fn(&K) -> Part + Send + 'a) -> Self {
        self.grouper.subtotals.push(Box::new(move |a, b| part(a) != part(b)));
        self
    }

    /// Declares that equal keys are together but in no order. Otherwise a key that goes backwards
    /// is an error, since it would split a group in two.
    pub fn unsorted(mut self) -> Self {
        self.grouper.sorted = false;
        self
    }

    /// Lets the step skip bad records ahead of this stage, although the totals then lack them.
    pub fn allow_skips(mut self) -> Self {
        self.grouper.allow_skips = true;
        self
    }
}

impl<'a, P, K, S, KeyOf, Add> Pipeline for GroupBy<'a, P, K, S, KeyOf, Add>
where
    P: Pipeline,
    K: Send,
    S: Send,
    Grouper<'a, K, S, KeyOf, Add>: Machine<P::Item, State = Open<K, S>, Out = Group<K, S>>,
{
    type Item = Group<K, S>;
    type Cursor = P::Cursor;
    type Flow = Ordered<P::Flow, Grouper<'a, K, S, KeyOf, Add>>;

    fn survey<'p>(&mut self, plan: &mut Plan<'p>)
    where
        Self: 'p,
    {
        let earlier = plan.survey(&mut self.before);
        plan.object(earlier, self.grouper.objection_to_skips());
    }

    fn assemble<'p>(
        self,
        opening: &mut Opening,
        plan: &mut Plan<'p>,
    ) -> Result<(Self::Cursor, Self::Flow)>
    where
        Self: 'p,
    {
        Ordered::assemble(self.before, (self.grouper, None), opening, plan)
    }
}

/// The current key, and the open total of each level.
type Open<K, S> = Option<(K, Vec<S>)>;

impl<T, K, S, KeyOf, Add> Machine<T> for Grouper<'_, K, S, KeyOf, Add>
where
    K: Ord + Clone + Storable + Send,
    S: Clone + Storable + Send,
    KeyOf: FnMut(&T) -> K + Send,
    Add: FnMut(&mut S, &T) + Send,
{
    type State = Open<K, S>;
    type Out = Group<K, S>;
    const SUMMARISES: bool = true;

    fn step(
        &mut self,
        open: &mut Open<K, S>,
        item: T,
        mut out: impl FnMut(Group<K, S>) -> Result<()>,
    ) -> Result<()> {
        let (key, levels) = ((self.key_of)(&item), self.subtotals.len() + 1);
        let (current, totals) =
            open.get_or_insert_with(|| (key.clone(), vec![self.zero.clone(); levels]));
        if totals.len() != levels {
            bail!(crate::engine::Refusal::new(
                "this build has other subtotals than the checkpoint"
            ));
        }
        if key != *current {
            if self.sorted && key < *current {
                bail!(
                    "the key {} comes after {}; sort the input or, if equal keys are together in \
                     another order, add `.unsorted()` to `group_by`",
                    value::show(&key),
                    value::show(current)
                );
            }
            let widest = self
                .subtotals
                .iter()
                .rposition(|differs| differs(current, &key))
                .map_or(0, |at| at + 1);
            for (level, total) in totals[..=widest].iter_mut().enumerate() {
                out(Group {
                    level,
                    key: current.clone(),
                    total: mem::replace(total, self.zero.clone()),
                })?;
            }
            *current = key;
        }
        totals.iter_mut().for_each(|total| (self.add)(total, &item));
        Ok(())
    }

    fn end(
        &mut self,
        open: &mut Open<K, S>,
        mut out: impl FnMut(Group<K, S>) -> Result<()>,
    ) -> Result<()> {
        if let Some((key, totals)) = open.take() {
            totals
                .into_iter()
                .enumerate()
                .try_for_each(|(level, total)| out(Group { level, key: key.clone(), total }))?;
        }
        Ok(())
    }

    fn objection_to_skips(&self) -> Option<Objection> {
        Objection::unless(
            self.allow_skips,
            "not skipped, as a total would lack it (`.allow_skips()` on `group_by` accepts that)",
        )
    }
}
