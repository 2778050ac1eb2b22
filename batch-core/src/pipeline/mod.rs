//! Reading, transforming and writing items in chunks.
//!
//! Every worker runs the same loop: take the next block of raw records from the [`ReadSide`], put it
//! through all stages, and hand it to the [`WriteSide`]. Whatever must happen in input order happens
//! behind a [`Turnstile`]. A block never changes threads, so memory is one block per worker.
//! One that yields more items than can be held takes its turns early, and streams them.
//!
//! [`ReadSide`]: workers::read_side::ReadSide
//! [`WriteSide`]: workers::write_side::WriteSide
//! [`Turnstile`]: workers::turnstile::Turnstile

mod block;
mod ends;
mod error;
pub(crate) mod parts;
mod phases;
mod plan;
mod policy;
mod recovery;
mod run;
pub(crate) mod spill;
mod stages;
mod workers;

use std::marker::PhantomData;

use anyhow::{Context, Result};
use batch_store::Counts;

pub use self::ends::join::{Joined, MergeJoin};
pub use self::ends::pull::Items;
pub use self::ends::reader::Reader;
pub use self::ends::tee::{adapt, route, tee};
pub use self::ends::writer::{Chunk, Writer};
pub use self::error::{BadRecord, Unskippable};
use self::parts::{Cursor, Decode, Flow, Opening};
pub use self::parts::{Destination, Source};
pub use self::phases::aggregate::Aggregate;
pub use self::phases::join::JoinBy;
use self::phases::sort::{Joinable, Purpose, SideOf};
pub use self::phases::sort::{Key, Snapshot, Sorted, snapshot};
use self::plan::Plan;
pub use self::stages::call::Call;
use self::stages::each::{Each, Filter, FlatMap, Map, TryMap};
pub use self::stages::group::{Group, GroupBy};
pub use self::stages::rejects_to::RejectsTo;
pub use self::stages::scan::Scan;
pub use self::workers::rejected::Rejected;
use crate::engine::restore;
use crate::value::{self, Storable};

/// A source of items and the stages after it. Nothing runs until [`write`](Self::write) or
/// [`fold`](Self::fold).
///
/// Files, a `Vec` and every [`Reader`] are pipelines. In a `#[chunk]` function the pipeline is
/// checkpointed and runs under the attribute's options; anywhere else it simply runs.
///
/// ```
/// use batch_core::prelude::*;
///
/// let mut squares = Vec::new();
/// let counts = vec![1, 2, 3, 4].filter(|n| n % 2 == 0).map(|n| n * n).write(&mut squares)?;
/// assert_eq!(squares, [4, 16]);
/// assert_eq!((counts.read, counts.filtered, counts.written), (4, 2, 2));
/// # Result::<()>::Ok(())
/// ```
#[must_use = "a pipeline does nothing until `write` or `fold` runs it"]
pub trait Pipeline: Sized {
    /// What comes out of the last stage.
    type Item;
    #[doc(hidden)]
    type Cursor: Cursor;
    #[doc(hidden)]
    type Flow: Flow<Block = <Self::Cursor as Cursor>::Block, Item = Self::Item>;

    #[doc(hidden)]
    fn survey<'p>(&mut self, _plan: &mut Plan<'p>)
    where
        Self: 'p,
    {
    }

    #[doc(hidden)]
    fn assemble<'p>(
        self,
        opening: &mut Opening,
        plan: &mut Plan<'p>,
    ) -> Result<(Self::Cursor, Self::Flow)>
    where
        Self: 'p;

    /// Transforms each item, on all cores, keeping the order.
    ///
    /// After a restart `f` may see an item again, so it should have no effects. The same goes for
    /// `try_map`, `filter` and `flat_map`.
    fn map<U, F: Fn(Self::Item) -> U + Sync>(self, f: F) -> Each<Self, Map<F>> {
        Each { before: self, f: Map(f) }
    }

    /// Transforms each item. An error makes it a bad record, which fails the step or is skipped.
    fn try_map<U, F: Fn(Self::Item) -> Result<U> + Sync>(self, f: F) -> Each<Self, TryMap<F>> {
        Each { before: self, f: TryMap(f) }
    }

    /// Keeps the items that `keep` accepts, and counts the others as filtered.
    fn filter<F: Fn(&Self::Item) -> bool + Sync>(self, keep: F) -> Each<Self, Filter<F>> {
        Each { before: self, f: Filter(keep) }
    }

    /// Turns each item into any number of items, each of which can be skipped on its own.
    fn flat_map<I: IntoIterator, F: Fn(Self::Item) -> I + Sync>(
        self,
        f: F,
    ) -> Each<Self, FlatMap<F>> {
        Each { before: self, f: FlatMap(f) }
    }

    /// Asks a service about each item, several at a time, keeping the order.
    ///
    /// `f` runs at least once per item and is what `retry` repeats. Its second argument is a UUID
    /// that stays the same for the item across retries and restarts.
    ///
    /// ```
    /// use std::time::Duration;
    /// use batch_core::prelude::*;
    ///
    /// let mut receipts = Vec::new();
    /// vec![120, 450]
    ///     .call(|cents, key| Ok(format!("charged {cents} under {key}")))
    ///     .concurrency(16)
    ///     .rate(100, Duration::from_secs(1))
    ///     .write(&mut receipts)?;
    /// assert!(receipts[1].starts_with("charged 450"));
    /// # Result::<()>::Ok(())
    /// ```
    fn call<U, F>(self, f: F) -> Call<Self, F>
    where
        F: Fn(&Self::Item, &str) -> Result<U> + Sync,
    {
        Call::new(self, f)
    }

    /// Runs `f` on each item in order, with a state that is part of the checkpoint.
    ///
    /// `f` returns what goes on: an `Option`, an array or any other collection. Its errors are
    /// never skipped, because the state may be half changed. All that it changes must be in the
    /// state, as a restart would lose anything else; the same goes for `group_by` and `fold`.
    ///
    /// ```
    /// use batch_core::prelude::*;
    ///
    /// let mut lines = Vec::new();
    /// vec![5, 7]
    ///     .scan(0, |balance, amount| {
    ///         *balance += amount;
    ///         Ok([format!("{amount} makes {balance}")])
    ///     })
    ///     .at_end(|balance| Ok([format!("closing {balance}")]))
    ///     .write(&mut lines)?;
    /// assert_eq!(lines, ["5 makes 5", "7 makes 12", "closing 12"]);
    /// # Result::<()>::Ok(())
    /// ```
    fn scan<'a, S, I, F>(self, state: S, f: F) -> Scan<'a, Self, S, I::Item, F>
    where
        S: Storable + Send,
        I: IntoIterator,
        F: Fn(&mut S, Self::Item) -> Result<I> + Send + Sync,
    {
        Scan::new(self, state, f)
    }

    /// Folds each run of items with the same key into one [`Group`]: a control break.
    ///
    /// The input must be sorted by the key. Only the open totals are kept in memory.
    ///
    /// ```
    /// use batch_core::prelude::*;
    ///
    /// let sales = vec![(2026, 11, 5), (2026, 11, 1), (2026, 12, 2), (2027, 1, 4)];
    /// let mut report = Vec::new();
    /// sales
    ///     .group_by(|sale| (sale.0, sale.1), 0, |sum, sale| *sum += sale.2)
    ///     .subtotal(|&(year, _)| year)
    ///     .subtotal(|_| ())
    ///     .map(|Group { level, key: (year, month), total }| match level {
    ///         0 => format!("{year}-{month}: {total}"),
    ///         1 => format!("{year}: {total}"),
    ///         _ => format!("all: {total}"),
    ///     })
    ///     .write(&mut report)?;
    /// assert_eq!(report, ["2026-11: 6", "2026-12: 2", "2026: 8", "2027-1: 4", "2027: 4", "all: 12"]);
    /// # Result::<()>::Ok(())
    /// ```
    fn group_by<'a, K, S, KeyOf, Add>(
        self,
        key: KeyOf,
        zero: S,
        add: Add,
    ) -> GroupBy<'a, Self, K, S, KeyOf, Add>
    where
        K: Ord + Clone + Storable + Send,
        S: Clone + Storable + Send,
        KeyOf: Fn(&Self::Item) -> K + Send + Sync,
        Add: Fn(&mut S, &Self::Item) + Send + Sync,
    {
        GroupBy::new(self, key, zero, add)
    }

    /// Sorts all items by a key, on all cores and in bounded memory. Equal keys keep their order.
    ///
    /// ```
    /// use std::cmp::Reverse;
    /// use batch_core::prelude::*;
    ///
    /// let mut sorted = Vec::new();
    /// vec![('a', 5), ('b', 9), ('c', 5)].sorted_by_key(|sale| Reverse(sale.1)).write(&mut sorted)?;
    /// assert_eq!(sorted, [('b', 9), ('a', 5), ('c', 5)]);
    /// # Result::<()>::Ok(())
    /// ```
    fn sorted_by_key<K: Key, KeyOf>(self, key: KeyOf) -> Sorted<Self, KeyOf>
    where
        Self::Item: Storable,
        KeyOf: Fn(&Self::Item) -> K + Sync,
    {
        Sorted::new(self, key, Purpose::Sort)
    }

    /// Keeps the first item of each key, and counts the others as filtered. The items come out in the
    /// order of their keys.
    ///
    /// ```
    /// use batch_core::prelude::*;
    ///
    /// let mut firsts = Vec::new();
    /// let counts = vec![(2, 'a'), (1, 'b'), (2, 'c')].unique_by(|row| row.0).write(&mut firsts)?;
    /// assert_eq!((firsts, counts.filtered), (vec![(1, 'b'), (2, 'a')], 1));
    /// # Result::<()>::Ok(())
    /// ```
    fn unique_by<K: Key, KeyOf>(self, key: KeyOf) -> Sorted<Self, KeyOf>
    where
        Self::Item: Storable,
        KeyOf: Fn(&Self::Item) -> K + Sync,
    {
        Sorted::new(self, key, Purpose::Unique)
    }

    /// Folds the items of each key into one [`Group`], whatever their order. `add` sees a key's items in
    /// the order of the input, and the groups come out in the order of their keys.
    ///
    /// ```
    /// use batch_core::prelude::*;
    ///
    /// let mut totals = Vec::new();
    /// vec![('b', 5), ('a', 1), ('b', 2)]
    ///     .aggregate(|sale| sale.0, 0, |sum, sale| *sum += sale.1)
    ///     .map(|group| (group.key, group.total))
    ///     .write(&mut totals)?;
    /// assert_eq!(totals, [('a', 1), ('b', 7)]);
    /// # Result::<()>::Ok(())
    /// ```
    fn aggregate<K, S, KeyOf, Add>(
        self,
        key: KeyOf,
        zero: S,
        add: Add,
    ) -> Aggregate<Self, KeyOf, S, Add>
    where
        Self::Item: Storable,
        K: Key + Clone,
        S: Clone + Storable + Send,
        KeyOf: Fn(&Self::Item) -> K + Sync,
        Add: Fn(&mut S, &Self::Item) + Send + Sync,
    {
        Aggregate::new(self, key, zero, add)
    }

    /// Pairs each item with each item of `other` that has the same key. Neither needs to be sorted.
    ///
    /// The result is in the order of the keys, then of this side's input, then of the other's.
    ///
    /// ```
    /// use batch_core::prelude::*;
    ///
    /// let (payments, holders) = (vec![(3, 5), (1, 50)], vec![(1, 'A'), (2, 'B'), (1, 'C')]);
    /// let mut joined = Vec::new();
    /// payments.join_by(holders, |payment| payment.0, |holder| holder.0).write(&mut joined)?;
    /// assert_eq!(joined[..2], [Joined::Both((1, 50), (1, 'A')), Joined::Both((1, 50), (1, 'C'))]);
    /// assert_eq!(joined[2..], [Joined::Right((2, 'B')), Joined::Left((3, 5))]);
    /// # Result::<()>::Ok(())
    /// ```
    fn join_by<R, K, LeftKey, RightKey>(
        self,
        other: R,
        key: LeftKey,
        other_key: RightKey,
    ) -> JoinBy<Self, R, LeftKey, RightKey>
    where
        Self::Item: Storable,
        R: Pipeline<Item: Storable>,
        K: Key,
        LeftKey: Fn(&Self::Item) -> K + Sync,
        RightKey: Fn(&R::Item) -> K + Sync,
    {
        JoinBy::new((self, key), (other, other_key))
    }

    /// Writes each record that the step skips to `destination` too, under the same checkpoint. That
    /// covers all stages, wherever this call stands.
    ///
    /// A total may then go without such a record, as if it had `.allow_skips()`.
    fn rejects_to<D: Destination<Rejected>>(self, destination: D) -> RejectsTo<Self, D> {
        RejectsTo { before: self, destination: Some(destination) }
    }

    /// Pairs these items with those of `other`, when both are sorted by their keys already.
    ///
    /// Keys may repeat here, but not in `other`. A bad record on either side is never skipped,
    /// since its partner would look unmatched. A side with stages is spilled first.
    ///
    /// ```
    /// use batch_core::prelude::*;
    ///
    /// let (payments, accounts) = (vec![(1, 50), (1, 20), (3, 5)], vec![(1, 'A'), (2, 'B')]);
    /// let mut joined = Vec::new();
    /// payments.merge_join(accounts, |payment| payment.0, |account| account.0).write(&mut joined)?;
    /// assert_eq!(joined[1..], [Joined::Both((1, 20), (1, 'A')), Joined::Right((2, 'B')), Joined::Left((3, 5))]);
    /// # Result::<()>::Ok(())
    /// ```
    fn merge_join<R, K, LeftKey, RightKey>(
        self,
        other: R,
        key: LeftKey,
        other_key: RightKey,
    ) -> MergeJoin<SideOf<Self>, SideOf<R>, LeftKey, RightKey>
    where
        Self::Flow: Joinable<Self>,
        R: Pipeline<Item: Clone, Flow: Joinable<R>>,
        K: Ord + Storable + Send,
        LeftKey: Fn(&Self::Item) -> K + Send,
        RightKey: Fn(&R::Item) -> K + Send,
    {
        MergeJoin { left: (Self::Flow::side(self), key), right: (R::Flow::side(other), other_key) }
    }

    /// Runs the pipeline into `destination`, and returns the counts of all executions so far.
    fn write(self, destination: impl Destination<Self::Item>) -> Result<Counts> {
        run::run(self, destination).map(|(counts, _)| counts)
    }

    /// Runs the pipeline into a state that is part of the checkpoint, and returns that.
    ///
    /// ```
    /// use batch_core::prelude::*;
    ///
    /// assert_eq!(vec![1, 2, 3].fold(0, |sum, n| *sum += n)?, 6);
    /// # Result::<()>::Ok(())
    /// ```
    fn fold<S: Storable + Send>(
        self,
        state: S,
        add: impl Fn(&mut S, Self::Item) + Send + Sync,
    ) -> Result<S> {
        self.fold_with_counts(state, add).map(|(state, _)| state)
    }

    /// As [`fold`](Self::fold), with the counts of all executions. `written` is how many items were added.
    fn fold_with_counts<S: Storable + Send>(
        self,
        state: S,
        add: impl Fn(&mut S, Self::Item) + Send + Sync,
    ) -> Result<(S, Counts)> {
        let folding = self.scan(state, move |state, item| {
            add(state, item);
            Ok([()])
        });
        let (counts, states) = run::run(folding.allow_skips(), stages::scan::Discard)?;
        let state = states.last().context("the checkpoint has no state to return")?;
        Ok((value::decode(state)?, counts))
    }
}

#[diagnostic::do_not_recommend]
impl<S: Source> Pipeline for S {
    type Item = S::Item;
    type Cursor = S::Cursor;
    type Flow = Decode<<S::Cursor as Cursor>::Block>;

    fn assemble<'p>(
        self,
        opening: &mut Opening,
        _: &mut Plan<'p>,
    ) -> Result<(S::Cursor, Self::Flow)>
    where
        Self: 'p,
    {
        let position = restore(opening.phase.source.as_ref(), "reader's position")?;
        opening.reads_once |= !S::IS_REPEATABLE;
        Ok((self.open(opening, position)?, Decode(PhantomData)))
    }
}
