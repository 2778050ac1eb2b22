//! `join_by`: both sides are sorted, and then walked together.

use std::cmp::Ordering;
use std::marker::PhantomData;

use anyhow::Result;

use super::block::{Parts, Unpack};
use super::cursor::{Feed, SpillCursor, Unpacking, check_stop};
use super::sink::{Key, by_key};
use crate::pipeline::Pipeline;
use crate::pipeline::ends::join::Joined;
use crate::pipeline::parts::Opening;
use crate::pipeline::plan::Plan;
use crate::pipeline::policy::Objection;
use crate::pipeline::spill::{Merger, Runs};
use crate::value::Storable;
use crate::value::packed::unpack;

/// A key's further partners are read again for each item.
const HELD_BYTES: usize = 2 << 20;
const HELD_PARTNERS: usize = 1 << 16;

/// The stage that [`Pipeline::join_by`] adds.
#[must_use = "a pipeline does nothing until `write` or `fold` runs it"]
pub struct JoinBy<L, R, LeftKey, RightKey> {
    left: (L, LeftKey),
    right: (R, RightKey),
    allow_skips: bool,
    phases: [usize; 2],
}

impl<L, R, LeftKey, RightKey> JoinBy<L, R, LeftKey, RightKey> {
    pub(crate) fn new(left: (L, LeftKey), right: (R, RightKey)) -> Self {
        Self { left, right, allow_skips: false, phases: [0; 2] }
    }

    /// Lets the step skip bad records of the other side, although their partners then go without them.
    pub fn allow_skips(self) -> Self {
        Self { allow_skips: true, ..self }
    }
}

impl<L, R, K, LeftKey, RightKey> Pipeline for JoinBy<L, R, LeftKey, RightKey>
where
    L: Pipeline<Item: Storable>,
    R: Pipeline<Item: Storable>,
    K: Key,
    LeftKey: Fn(&L::Item) -> K + Sync,
    RightKey: Fn(&R::Item) -> K + Sync,
{
    type Item = Joined<L::Item, R::Item>;
    type Cursor = SpillCursor<Pairs<K, L::Item, R::Item>>;
    type Flow = Unpacking<Pairs<K, L::Item, R::Item>>;

    fn survey<'p>(&mut self, plan: &mut Plan<'p>)
    where
        Self: 'p,
    {
        let left = plan.end_phase(&mut self.left.0, "sorting for a join");
        let right = plan.end_phase(&mut self.right.0, "sorting the other side of a join");
        self.phases = [left.end - 1, right.end - 1];
        let reason = "not skipped, as its partners would go without it (`.allow_skips()` on `join_by` accepts that)";
        plan.object(
            right,
            (!self.allow_skips).then_some(Objection { reason, yields_to_rejects: false }),
        );
    }

    fn assemble<'p>(
        self,
        opening: &mut Opening,
        plan: &mut Plan<'p>,
    ) -> Result<(Self::Cursor, Self::Flow)>
    where
        Self: 'p,
    {
        let Self { left, right, phases, .. } = self;
        let sorters = [
            plan.assemble((left.0, phases[0]), opening, by_key(left.1))?,
            plan.assemble((right.0, phases[1]), opening, by_key(right.1))?,
        ];
        let (left, right, right_runs, partners, rereader, paired, items) = Default::default();
        SpillCursor::open(
            Pairs { left, right, right_runs, partners, rereader, paired, items },
            &sorters,
            opening,
        )
    }
}

pub struct Pairs<K, L, R> {
    left: Merger<K>,
    right: Merger<K>,
    right_runs: Runs,
    partners: Partners,
    /// At the next partner, once that is not among those that are held.
    rereader: Option<Merger<K>>,
    /// How many partners the item at hand on the left has had.
    paired: u64,
    items: PhantomData<fn() -> (L, R)>,
}

/// The items on the right that have the key at hand. The merger has passed them.
#[derive(Default)]
struct Partners {
    count: u64,
    /// The first of them.
    held: Parts,
    /// Where they begin in each run that has any.
    starts: Vec<(usize, u64)>,
}

impl<K: Key, L, R> Pairs<K, L, R> {
    #[inline]
    fn find_partners(&mut self) -> Result<()> {
        let Self { left, right, partners: Partners { count, held, starts }, .. } = self;
        held.clear();
        while right.is_at(left.key()) {
            let (run, mark) = right.head();
            if starts.last().is_none_or(|last| last.0 != run) {
                starts.push((run, mark));
            }
            if held.bytes() < HELD_BYTES && held.len() < HELD_PARTNERS {
                held.push(right.record().body, &[], 0);
            }
            *count += 1;
            right.pop()?;
            check_stop(*count)?;
        }
        Ok(())
    }

    #[inline]
    fn pair(&mut self, out: &mut Parts) -> Result<()> {
        match self.partners.held.get(self.paired as usize) {
            Some(partner) => out.push(self.left.record().body, partner, self.left.record().tag),
            None => self.pair_by_rereading(out)?,
        }
        self.paired += 1;
        if self.paired == self.partners.count {
            (self.paired, self.rereader) = (0, None);
            let key = self.left.pop()?;
            if !self.left.is_at(key.as_ref()) {
                self.partners.count = 0;
                self.partners.starts.clear();
            }
        }
        Ok(())
    }

    #[cold]
    fn pair_by_rereading(&mut self, out: &mut Parts) -> Result<()> {
        let mut rereader = match self.rereader.take() {
            Some(rereader) => rereader,
            None => {
                let mut marks = Vec::new();
                self.right_marks(&mut marks);
                let mut rereader = Merger::open(&self.right_runs, &marks)?;
                (0..self.paired).try_for_each(|_| rereader.pop().map(drop))?;
                rereader
            }
        };
        out.push(self.left.record().body, rereader.record().body, self.left.record().tag);
        rereader.pop()?;
        self.rereader = Some(rereader);
        Ok(())
    }

    /// As they were before the partners at hand.
    fn right_marks(&self, out: &mut Vec<u64>) {
        let first = out.len();
        out.extend(self.right.marks());
        self.partners.starts.iter().for_each(|&(run, mark)| out[first + run] = mark);
    }
}

impl<K: Key, L: Storable, R: Storable> Feed for Pairs<K, L, R> {
    type Unpack = Self;

    fn open(&mut self, runs: &[Runs], marks: &[u64]) -> Result<()> {
        let (&paired, marks) = marks.split_last().unwrap_or((&0, &[]));
        let (left, right) = marks.split_at(marks.len().min(runs[0].len()));
        (self.left, self.right) = (Merger::open(&runs[0], left)?, Merger::open(&runs[1], right)?);
        (self.right_runs, self.paired) = (runs[1].clone(), paired);
        Ok(())
    }

    fn marks(&self, out: &mut Vec<u64>) {
        out.extend(self.left.marks());
        self.right_marks(out);
        out.push(self.paired);
    }

    #[inline]
    fn next(&mut self, out: &mut Parts) -> Result<Option<u64>> {
        let order = match (self.left.key(), self.right.key()) {
            _ if self.partners.count > 0 => return self.pair(out).map(|()| Some(0)),
            (Some(left), Some(right)) => left.cmp(right),
            (Some(_), None) => Ordering::Less,
            (None, Some(_)) => Ordering::Greater,
            (None, None) => return Ok(None),
        };
        match order {
            Ordering::Less => {
                out.push(self.left.record().body, &[], self.left.record().tag);
                self.left.pop()?;
            }
            Ordering::Greater => {
                out.push(&[], self.right.record().body, self.right.record().tag);
                self.right.pop()?;
            }
            Ordering::Equal => self.find_partners().and_then(|()| self.pair(out))?,
        }
        Ok(Some(0))
    }
}

impl<K, L: Storable, R: Storable> Unpack for Pairs<K, L, R> {
    type Item = Joined<L, R>;

    #[inline(always)]
    fn unpack(left: &str, right: &str) -> Result<Joined<L, R>> {
        Ok(match (left, right) {
            (_, "") => Joined::Left(unpack(left)?),
            ("", _) => Joined::Right(unpack(right)?),
            _ => Joined::Both(unpack(left)?, unpack(right)?),
        })
    }
}
