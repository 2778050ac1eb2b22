//! `aggregate`. Items are added up in a table as they come. If that outgrows its memory, it is
//! spilled, and the remaining items are sorted behind it and added when the runs are merged.

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;

use super::block::{Parts, Unpack};
use super::cursor::{Feed, SpillCursor, Unpacking, check_stop};
use super::sink::{Key, Packed, SortSink, wants_names};
use super::table::Table;
use crate::pipeline::Pipeline;
use crate::pipeline::parts::{AsIs, Delivery, Encoder, Opening, Sink};
use crate::pipeline::plan::Plan;
use crate::pipeline::policy::Objection;
use crate::pipeline::spill::{Merger, Runs, Spills, Tag};
use crate::pipeline::stages::group::Group;
use crate::value::packed::{Packer, digest, unpack};
use crate::value::{self, Storable};
use crate::work::catch;

/// Marks a record that is a total so far, rather than an item.
const TOTAL: Tag = Tag::MAX;

/// The stage that [`Pipeline::aggregate`] adds.
#[must_use = "a pipeline does nothing until `write` or `fold` runs it"]
pub struct Aggregate<P, KeyOf, S, Add> {
    before: P,
    key_of: KeyOf,
    zero: S,
    add: Add,
    allow_skips: bool,
    phase: usize,
}

impl<P, KeyOf, S, Add> Aggregate<P, KeyOf, S, Add> {
    pub(crate) fn new(before: P, key_of: KeyOf, zero: S, add: Add) -> Self {
        Self { before, key_of, zero, add, allow_skips: false, phase: 0 }
    }

    /// Lets the step skip bad records ahead of this stage, although the totals then lack them.
    pub fn allow_skips(self) -> Self {
        Self { allow_skips: true, ..self }
    }
}

impl<P, K, KeyOf, S, Add> Pipeline for Aggregate<P, KeyOf, S, Add>
where
    P: Pipeline<Item: Storable>,
    K: Key + Clone,
    KeyOf: Fn(&P::Item) -> K + Sync,
    S: Storable + Clone + Send,
    Add: Fn(&mut S, &P::Item) + Send + Sync,
{
    type Item = Group<K, S>;
    type Cursor = SpillCursor<Groups<K, P::Item, S, Add>>;
    type Flow = Unpacking<Groups<K, P::Item, S, Add>>;

    fn survey<'p>(&mut self, plan: &mut Plan<'p>)
    where
        Self: 'p,
    {
        let phases = plan.end_phase(&mut self.before, "totalling");
        self.phase = phases.end - 1;
        let reason = "not skipped, as a total would lack it (`rejects_to`, or `.allow_skips()` on `aggregate`, accepts that)";
        plan.object(phases, Objection::unless(self.allow_skips, reason));
    }

    fn assemble<'p>(
        self,
        opening: &mut Opening,
        plan: &mut Plan<'p>,
    ) -> Result<(Self::Cursor, Self::Flow)>
    where
        Self: 'p,
    {
        let Self { before, key_of, zero, add, phase, .. } = self;
        let add = Arc::new(add);
        let sorter = plan.assemble((before, phase), opening, |opening, sorter| {
            let (overflow, names) = (SortSink::open(opening, sorter), wants_names(opening));
            let table = recall_table(&opening.spills.runs_of(sorter), &zero)?;
            let is_full = Arc::new(AtomicBool::new(table.is_none()));
            let seed = fastrand::u64(..);
            let (spills, zero, add) = (opening.spills.clone(), zero.clone(), add.clone());
            Ok((
                Digester { key_of, is_full: is_full.clone(), seed, names },
                Totaller { table, overflow, is_full, spills, zero, add, names, item: PhantomData },
            ))
        })?;
        let (merger, packer, packed, item) = Default::default();
        SpillCursor::open(Groups { merger, zero, add, packer, packed, item }, &[sorter], opening)
    }
}

/// The table that `runs` were made of, unless it had been given up.
fn recall_table<K: Key + Clone, S: Storable + Clone>(
    runs: &Runs,
    zero: &S,
) -> Result<Option<Table<K, S>>> {
    let (mut table, mut merger) = (Table::new(), Merger::<K>::open(runs, &[])?);
    while let Some(key) = merger.key() {
        let record = merger.record();
        if record.tag != TOTAL {
            return Ok(None);
        }
        *table.total(key, 0, zero) = unpack(str::from_utf8(record.body)?)?;
        merger.pop()?;
    }
    Ok(Some(table))
}

/// One worker's items: as they are while there is a table, and otherwise packed.
struct Batch<K, T> {
    whole: Vec<(u64, K, T)>,
    packed: Packed<K>,
    is_packed: bool,
    room: Vec<u8>,
}

impl<K, T> Default for Batch<K, T> {
    fn default() -> Self {
        Self { whole: Vec::new(), packed: Packed::default(), is_packed: false, room: Vec::new() }
    }
}

struct Digester<KeyOf> {
    key_of: KeyOf,
    is_full: Arc<AtomicBool>,
    seed: u64,
    names: bool,
}

impl<T: Storable, K: Key + Clone, KeyOf: Fn(&T) -> K + Sync> Encoder<T> for Digester<KeyOf> {
    type Batch = Batch<K, T>;

    #[inline]
    fn put(&self, batch: &mut Batch<K, T>, item: T) -> Result<()> {
        let key = (self.key_of)(&item);
        if batch.is_packed {
            return batch.packed.push(key, &item);
        }
        if batch.whole.is_empty() {
            // So that a type which cannot be spilled fails in a test, and not on the first large night.
            batch.packed.push(key.clone(), &item)?;
            batch.packed.truncate(0, self.names);
        }
        batch.whole.push((digest(&key, self.seed, &mut batch.room), key, item));
        Ok(())
    }

    fn truncate(&self, batch: &mut Batch<K, T>, items: usize) {
        batch.whole.truncate(items);
        batch.packed.truncate(if batch.is_packed { items } else { 0 }, self.names);
        batch.is_packed |= items == 0 && self.is_full.load(Relaxed);
    }

    #[inline]
    fn bytes(&self, batch: &Batch<K, T>) -> usize {
        batch.packed.size() + AsIs::presumed_bytes::<(K, T)>(batch.whole.len())
    }
}

struct Totaller<K, T, S, Add> {
    table: Option<Table<K, S>>,
    overflow: SortSink<K>,
    is_full: Arc<AtomicBool>,
    spills: Arc<Spills>,
    zero: S,
    add: Arc<Add>,
    names: bool,
    item: PhantomData<fn(T)>,
}

impl<K: Key + Clone, T, S: Storable + Clone, Add> Totaller<K, T, S, Add> {
    /// Makes the table, if there is one, all that the sorter has.
    fn spill_table(&mut self) -> Result<()> {
        let Some(table) = &self.table else { return Ok(()) };
        let (sorter, mut packed) = (&mut self.overflow.sorter, Packed::default());
        sorter.clear();
        for (key, total) in table.entries() {
            packed.truncate(0, self.names);
            packed.push(key.clone(), total)?;
            packed.pass_on(0, TOTAL, sorter).and_then(|()| sorter.cut_if_full())?;
        }
        sorter.cut()
    }
}

impl<K, T, S, Add> Sink for Totaller<K, T, S, Add>
where
    K: Key + Clone,
    T: Storable,
    S: Storable + Clone + Send,
    Add: Fn(&mut S, &T) + Send + Sync,
{
    type Batch = Batch<K, T>;
    type State = ();

    fn write(&mut self, batch: &mut Batch<K, T>, delivery: &mut Delivery) -> Result<()> {
        let items = delivery.items();
        let Some(table) = &mut self.table else {
            if !std::mem::replace(&mut batch.is_packed, true) {
                batch
                    .whole
                    .drain(..)
                    .try_for_each(|(_, key, item)| batch.packed.push(key, &item))?;
                batch.packed.keys.drain(..items.start);
            }
            return self.overflow.write(&mut batch.packed, delivery);
        };
        let mut at = items.start;
        let added = catch(|| {
            for (digest, key, item) in &batch.whole[items] {
                (self.add)(table.total(key, *digest, &self.zero), item);
                at += 1;
            }
            Ok(())
        });
        added.map_err(|error| error.context(delivery.place(at)))?;
        if table.bytes() > self.spills.table_bytes() {
            self.spill_table()?;
            self.table = None;
            self.is_full.store(true, Relaxed);
        }
        Ok(())
    }

    fn checkpoint(&mut self) -> Result<()> {
        self.spill_table().and_then(|()| self.overflow.checkpoint())
    }
}

pub struct Groups<K, T, S, Add> {
    merger: Merger<K>,
    zero: S,
    add: Arc<Add>,
    packer: Packer,
    /// The key and the total at hand.
    packed: Vec<u8>,
    item: PhantomData<fn(T)>,
}

impl<K, T, S, Add> Feed for Groups<K, T, S, Add>
where
    K: Key,
    T: Storable,
    S: Storable + Clone + Send,
    Add: Fn(&mut S, &T) + Send + Sync,
{
    type Unpack = Group<K, S>;

    fn open(&mut self, runs: &[Runs], marks: &[u64]) -> Result<()> {
        Merger::open(&runs[0], marks).map(|merger| self.merger = merger)
    }

    fn marks(&self, out: &mut Vec<u64>) {
        out.extend(self.merger.marks());
    }

    fn next(&mut self, out: &mut Parts) -> Result<Option<u64>> {
        if self.merger.key().is_none() {
            return Ok(None);
        }
        self.packed.clear();
        self.packed.extend_from_slice(self.merger.record().key);
        let (middle, mut total) = (self.packed.len(), self.zero.clone());
        for records in 0.. {
            check_stop(records)?;
            let record = self.merger.record();
            let body = simdutf8::basic::from_utf8(record.body)?;
            out.consumed += body.len();
            match record.tag {
                TOTAL => total = unpack(body)?,
                _ => (self.add)(&mut total, &unpack(body)?),
            }
            let key = self.merger.pop()?;
            if !self.merger.is_at(key.as_ref()) {
                break;
            }
        }
        self.packer.pack(&total, &mut self.packed)?;
        out.push(&self.packed[..middle], &self.packed[middle..], super::tag::SUMMARY);
        Ok(Some(0))
    }
}

impl<K: Storable, S: Storable> Unpack for Group<K, S> {
    type Item = Self;

    fn unpack(key: &str, total: &str) -> Result<Self> {
        Ok(Self { level: 0, key: unpack(key)?, total: unpack(total)? })
    }

    fn name(group: &Self) -> String {
        format!("the total of {}", value::show(&group.key))
    }
}
