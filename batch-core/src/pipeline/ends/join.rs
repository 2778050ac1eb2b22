//! Two sorted readers as one.

use std::cell::Cell;
use std::cmp::Ordering;
use std::marker::PhantomData;

use anyhow::{Context, Result, anyhow};
use batch_store::{Progress, Value};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::pull::Pull;
use crate::engine::restore;
use crate::pipeline::Pipeline;
use crate::pipeline::parts::{
    Block, ChunkLimit, CommitHook, Cursor, Decode, Files, Filled, Opening, Records, StoredHook,
};
use crate::pipeline::plan::Plan;
use crate::pipeline::policy::Objection;
use crate::value::{self, Storable};

/// What [`join_by`](Pipeline::join_by) or [`merge_join`](Pipeline::merge_join) finds for a key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Joined<L, R> {
    /// An item of the first side with no partner.
    Left(L),
    /// An item of the first side with a partner.
    Both(L, R),
    /// An item of the second side that nothing matched.
    Right(R),
}

/// The source that [`merge_join`](crate::Pipeline::merge_join) makes.
#[must_use = "a pipeline does nothing until `write` or `fold` runs it"]
pub struct MergeJoin<L, R, LeftKey, RightKey> {
    pub(crate) left: (L, LeftKey),
    pub(crate) right: (R, RightKey),
}

/// Each side's position and the key before it, and whether the next item on the right has matched.
type JoinPosition<K> = ((Option<Value>, Option<K>), (Option<Value>, Option<K>), bool);

/// A pipeline whose cursor gives its items, with no stage in between.
pub trait Plain:
    Pipeline<Cursor: Cursor<Block: Block<Item = Self::Item> + Send>, Item: Send>
{
}

impl<P: Pipeline<Cursor: Cursor<Block: Block<Item = P::Item> + Send>, Item: Send>> Plain for P {}

impl<L, R, K, LeftKey, RightKey> Pipeline for MergeJoin<L, R, LeftKey, RightKey>
where
    L: Plain,
    R: Plain<Item: Clone>,
    K: Ord + Storable + Send,
    LeftKey: Fn(&L::Item) -> K + Send,
    RightKey: Fn(&R::Item) -> K + Send,
{
    type Item = Joined<L::Item, R::Item>;
    type Cursor = JoinCursor<L, R, K, LeftKey, RightKey>;
    type Flow = Decode<JoinBlock<Self::Item, K>>;

    fn survey<'p>(&mut self, plan: &mut Plan<'p>)
    where
        Self: 'p,
    {
        let earlier = plan.survey(&mut self.left.0).start..plan.survey(&mut self.right.0).end;
        plan.phases[earlier.clone()].iter_mut().for_each(|rules| rules.counts_reads = false);
        let reason = "not skipped, as its partner in `merge_join` would look unmatched";
        plan.object(earlier, Some(Objection { reason, yields_to_rejects: false }));
    }

    fn assemble<'p>(
        self,
        opening: &mut Opening,
        plan: &mut Plan<'p>,
    ) -> Result<(Self::Cursor, Self::Flow)>
    where
        Self: 'p,
    {
        let at: Option<JoinPosition<K>> =
            restore(opening.phase.source.as_ref(), "reader's position")?;
        let (left, right, matched) = at.unwrap_or_default();
        let left = Side::open(self.left, left, (opening, plan))?;
        let right = Side::open(self.right, right, (opening, plan))?;
        Ok((JoinCursor { left, right, matched }, Decode(PhantomData)))
    }
}

struct Side<S: Plain, K, KeyOf> {
    pull: Pull<S::Cursor>,
    key_of: KeyOf,
    ahead: Option<(K, S::Item)>,
    behind: Option<K>,
    /// Of the item that was passed last.
    marks: Marks,
    /// Of that item's record.
    bytes: usize,
}

/// What the id of a record's items is made from.
#[derive(Clone, Copy, Default)]
struct Marks {
    identity: Option<u128>,
    text: Option<u128>,
}

impl<S: Plain, K: Ord + Storable, KeyOf: Fn(&S::Item) -> K> Side<S, K, KeyOf> {
    fn open<'p>(
        (source, key_of): (S, KeyOf),
        (position, behind): (Option<Value>, Option<K>),
        (opening, plan): (&mut Opening, &mut Plan<'p>),
    ) -> Result<Self>
    where
        S: 'p,
    {
        opening.phase.source.clone_from(&position);
        Ok(Self {
            pull: Pull::new(source.assemble(opening, plan)?.0, position)?,
            key_of,
            ahead: None,
            behind,
            marks: Marks::default(),
            bytes: 0,
        })
    }

    fn peek(&mut self, unique: bool) -> Result<Option<&K>> {
        if self.ahead.is_none()
            && let Some(item) = self.pull.take()?
        {
            let key = (self.key_of)(&item);
            if let Some(behind) =
                self.behind.as_ref().filter(|&behind| *behind > key || (unique && *behind == key))
            {
                let rule = if *behind == key {
                    "the second reader of `merge_join` needs unique keys"
                } else {
                    "sort the input"
                };
                let problem = anyhow!(
                    "the key {} comes after {}; {rule}",
                    value::show(&key),
                    value::show(behind)
                );
                return Err(problem.context(self.pull.place()));
            }
            self.ahead = Some((key, item));
        }
        Ok(self.ahead.as_ref().map(|(key, _)| key))
    }

    fn advance(&mut self) -> Option<S::Item> {
        let (key, item) = self.ahead.take()?;
        let identity = self.pull.identity();
        let text = identity.is_none().then(|| self.pull.text_digest()).flatten();
        (self.marks, self.bytes) = (Marks { identity, text }, self.pull.bytes());
        self.pull.pass();
        self.behind = Some(key);
        Some(item)
    }
}

pub struct JoinCursor<L: Plain, R: Plain, K, LeftKey, RightKey> {
    left: Side<L, K, LeftKey>,
    right: Side<R, K, RightKey>,
    matched: bool,
}

impl<L, R, K, LeftKey, RightKey> JoinCursor<L, R, K, LeftKey, RightKey>
where
    L: Plain,
    R: Plain<Item: Clone>,
    K: Ord + Storable,
    LeftKey: Fn(&L::Item) -> K,
    RightKey: Fn(&R::Item) -> K,
{
    fn position(&self) -> Result<(Value, Option<Progress>)> {
        let Self { left, right, matched } = self;
        let ((left_at, progress), (right_at, _)) = (left.pull.position()?, right.pull.position()?);
        let position = ((left_at, &left.behind), (right_at, &right.behind), matched);
        Ok((value::encode(&position)?, progress))
    }

    fn next(&mut self) -> Result<Option<Joined<L::Item, R::Item>>> {
        loop {
            let order = match (self.left.peek(false)?, self.right.peek(true)?) {
                (Some(left), Some(right)) => left.cmp(right),
                (None, Some(_)) => Ordering::Greater,
                (_, None) => Ordering::Less,
            };
            return Ok(match order {
                Ordering::Less => self.left.advance().map(Joined::Left),
                Ordering::Equal => {
                    self.matched = true;
                    self.left
                        .advance()
                        .zip(self.right.ahead.as_ref())
                        .map(|(left, (_, right))| Joined::Both(left, right.clone()))
                }
                Ordering::Greater => match self.right.advance() {
                    _ if std::mem::take(&mut self.matched) => continue,
                    right => right.map(Joined::Right),
                },
            });
        }
    }
}

pub struct JoinBlock<T, K> {
    items: Vec<Cell<Option<T>>>,
    marks: Vec<Marks>,
    /// Of the input that its items were made from.
    bytes: usize,
    chunk_ends: Vec<(Value, Option<Progress>, Files)>,
    key: PhantomData<fn() -> K>,
}

impl<T, K> Default for JoinBlock<T, K> {
    fn default() -> Self {
        Self {
            items: Vec::new(),
            marks: Vec::new(),
            bytes: 0,
            chunk_ends: Vec::new(),
            key: PhantomData,
        }
    }
}

impl<T, K: Storable> Block for JoinBlock<T, K> {
    type Item = T;
    type Position = JoinPosition<K>;

    fn position(&self, chunk: usize) -> Result<JoinPosition<K>> {
        value::decode(&self.chunk_ends[chunk].0)
    }

    fn decode(&self, record: usize) -> Result<T> {
        self.items[record].take().context("the item has been taken")
    }
}

impl<T, K> Records for JoinBlock<T, K> {
    fn progress(&self, chunk: usize) -> Option<Progress> {
        self.chunk_ends[chunk].1
    }

    fn identity(&self, record: usize) -> Option<u128> {
        self.marks.get(record)?.identity
    }

    fn text_digest(&self, record: usize) -> Option<u128> {
        self.marks.get(record)?.text
    }

    fn files_read(&self, chunk: usize, files: &mut Files) {
        files.extend_from_slice(&self.chunk_ends[chunk].2);
    }
}

impl<L, R, K, LeftKey, RightKey> Cursor for JoinCursor<L, R, K, LeftKey, RightKey>
where
    L: Plain,
    R: Plain<Item: Clone>,
    K: Ord + Storable + Send,
    LeftKey: Fn(&L::Item) -> K + Send,
    RightKey: Fn(&R::Item) -> K + Send,
{
    type Block = JoinBlock<Joined<L::Item, R::Item>, K>;

    fn begin(&mut self, block: &mut Self::Block) {
        block.items.clear();
        block.marks.clear();
        block.bytes = 0;
        block.chunk_ends.clear();
    }

    fn read(&mut self, block: &mut Self::Block, limit: &mut ChunkLimit) -> Result<Filled> {
        let (first, bytes_before) = (block.items.len(), block.bytes);
        while block.items.len() - first < limit.records
            && block.bytes - bytes_before < limit.bytes
            && let Some(joined) = self.next()?
        {
            block.bytes += match joined {
                Joined::Left(_) => self.left.bytes,
                Joined::Both(..) => self.left.bytes + self.right.pull.bytes(),
                Joined::Right(_) => self.right.bytes,
            };
            block.marks.push(match joined {
                // Inverted, since both sides may have the same keys.
                Joined::Right(_) => Marks {
                    identity: self.right.marks.identity.map(|identity| !identity),
                    ..self.right.marks
                },
                _ => self.left.marks,
            });
            block.items.push(Some(joined).into());
        }
        let (position, progress) = self.position()?;
        let (left, right) = (&mut self.left, &mut self.right);
        block.chunk_ends.push((
            position,
            progress,
            left.pull.files_read.drain(..).chain(right.pull.files_read.drain(..)).collect(),
        ));
        limit.retries +=
            std::mem::take(&mut left.pull.retries) + std::mem::take(&mut right.pull.retries);
        limit.filtered +=
            std::mem::take(&mut left.pull.filtered) + std::mem::take(&mut right.pull.filtered);
        Ok(Filled::Chunk(block.items.len() - first))
    }

    fn is_full(&self, block: &Self::Block, bytes: usize) -> bool {
        block.bytes >= bytes
    }

    fn start(&mut self) -> Option<JoinPosition<K>> {
        self.position().and_then(|(position, _)| value::decode(&position)).ok()
    }

    fn on_commit(&self) -> Option<CommitHook<JoinPosition<K>>> {
        let sides = [self.left.pull.on_commit(), self.right.pull.on_commit()];
        sides.iter().any(Option::is_some).then(|| CommitHook(tell_both(sides), PhantomData))
    }
}

fn tell_both(sides: [Option<StoredHook>; 2]) -> StoredHook {
    Box::new(move |position| {
        let Ok(((left, _), (right, _), _)) = value::decode::<JoinPosition<IgnoredAny>>(position)
        else {
            return;
        };
        for (hook, position) in sides.iter().zip([left, right]) {
            hook.iter().zip(position).for_each(|(hook, position)| hook(&position));
        }
    })
}
