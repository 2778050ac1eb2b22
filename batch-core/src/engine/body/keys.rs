//! The keys of a loop or partition. They are stored on first entry and are the authority afterwards.

use std::borrow::Borrow;
use std::collections::{HashMap, HashSet};
use std::marker::PhantomData;

use anyhow::{Context, Result};
use batch_store::{Kind, Status, Step};
use serde::Serialize;
use serde_json::Value as Json;

use super::frame::nest;
use crate::engine::{Frame, Refusal};
use crate::graph::key_text;
use crate::text::count;
use crate::value::{self, Storable, fingerprint};
use crate::work::Entered;

/// The keys to run, each with its text for step paths.
pub struct Keys<K> {
    /// The path of the record that has them.
    pub(crate) plan: String,
    pub(crate) texts: Vec<String>,
    pub(crate) keys: Vec<K>,
    /// If the body gave these very keys in another order: the index of each of those among them.
    pub(crate) given_order: Option<Vec<usize>>,
    /// For a body that is replayed more than once.
    pub(crate) copy: fn(&K) -> Result<K>,
}

impl<K> Keys<K> {
    /// Enters each key's scope in turn.
    pub fn each(self) -> impl Iterator<Item = (Entered, K)> {
        self.texts
            .into_iter()
            .zip(self.keys)
            .map(|(text, key)| (nest(|frame| frame.scope = frame.scope.with_key(&text)), key))
    }
}

/// Method resolution on `&&&KeysProbe` picks the kind for the most references that the key has.
pub struct KeysProbe<K>(PhantomData<K>);

impl<K> KeysProbe<K> {
    pub fn of(_: &impl Iterator<Item = K>) -> Self {
        Self(PhantomData)
    }
}

pub trait ProbeTwiceBorrowed {
    fn kind(&self) -> TwiceBorrowedKeys {
        TwiceBorrowedKeys
    }
}

impl<T: ?Sized> ProbeTwiceBorrowed for &&KeysProbe<&&T> {}

pub trait ProbeBorrowed {
    fn kind(&self) -> BorrowedKeys {
        BorrowedKeys
    }
}

impl<T: ?Sized> ProbeBorrowed for &KeysProbe<&T> {}

pub trait ProbeOwned {
    fn kind(&self) -> OwnedKeys {
        OwnedKeys
    }
}

impl<K> ProbeOwned for KeysProbe<K> {}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the key of a loop over steps",
    label = "these keys are stored, and a resumed job gets them back from the store",
    note = "a key is an owned value with `#[derive(Serialize, Deserialize)]`, or a reference to one",
    note = "for a tuple with references in it, loop over `.clone()` or `.iter().cloned().enumerate()`, or over `.keys()`"
)]
pub trait Key: Storable {}

#[diagnostic::do_not_recommend]
impl<K: Storable> Key for K {}

pub struct OwnedKeys;

impl OwnedKeys {
    pub fn plan<K: Key>(self, steps: &[&str], keys: impl Iterator<Item = K>) -> Result<Keys<K>> {
        plan(steps, keys.collect())
    }
}

pub struct BorrowedKeys;

impl BorrowedKeys {
    pub fn plan<'a, T>(
        self,
        steps: &[&str],
        keys: impl Iterator<Item = &'a T>,
    ) -> Result<Keys<&'a T>>
    where
        T: ToOwned + Serialize + ?Sized,
        T::Owned: Storable + 'a,
    {
        let mut keys: Vec<&T> = keys.collect();
        let Keys { plan, texts, keys: stored, given_order, .. } =
            plan(steps, keys.iter().map(|&key| key.to_owned()).collect())?;
        if fingerprint(&stored.iter().map(Borrow::borrow).collect::<Vec<&T>>())
            != fingerprint(&keys)
        {
            // The body wants references that outlive the loop, and nothing else holds the stored
            // keys. This leaks only when a restart finds that the keys have changed.
            keys = stored.leak().iter().map(Borrow::borrow).collect();
        }
        Ok(Keys { plan, texts, keys, given_order, copy: |key| Ok(*key) })
    }
}

/// Of a slice of `&str`, say.
pub struct TwiceBorrowedKeys;

impl TwiceBorrowedKeys {
    pub fn plan<'a, 'b, T>(
        self,
        steps: &[&str],
        keys: impl Iterator<Item = &'a &'b T>,
    ) -> Result<Keys<&'a &'b T>>
    where
        T: ToOwned + Serialize + ?Sized,
        T::Owned: Storable + 'b,
    {
        let given: Vec<&&T> = keys.collect();
        let Keys { plan, texts, keys, given_order, .. } =
            BorrowedKeys.plan(steps, given.iter().map(|&&key| key))?;
        let lend = |(index, key): (usize, &'b T)| {
            let same = given.get(index).copied().filter(|&&given| std::ptr::eq(given, key));
            same.unwrap_or_else(|| Box::leak(Box::new(key)))
        };
        Ok(Keys {
            plan,
            texts,
            given_order,
            keys: keys.into_iter().enumerate().map(lend).collect(),
            copy: |key| Ok(*key),
        })
    }
}

/// A loop goes by the name of any of its `steps`, so that a new build may add or remove some.
fn plan<K: Storable>(steps: &[&str], given: Vec<K>) -> Result<Keys<K>> {
    let (frame, _) = Frame::for_call();
    let position = frame.advance()?;
    let paths: Vec<String> =
        steps.iter().map(|step| frame.scope.path_of(&format!("for({step})"))).collect();
    let earlier = frame.recall(&paths, Kind::Plan)?;
    let is_replay = earlier.is_some();
    let mut record = match earlier {
        Some(record) => record,
        None => Step {
            path: paths.into_iter().next().unwrap_or_default(),
            kind: Kind::Plan,
            status: Status::Completed,
            value: Some(frame.insist(value::store(&given).context("in the keys of a loop"))?),
            ..Step::default()
        },
    };
    if position.mark(&mut record) {
        frame.note(&record);
    }
    let stored = record.value.unwrap_or_default();
    let keys: Vec<K> = value::decode(&stored).map_err(|error| {
        let cause = format!("the stored keys of a loop no longer fit their type ({error})");
        frame.run.refuse(&Refusal::new(cause), &record.path)
    })?;
    let texts = distinct_texts(&value::to_json(&stored));
    let given_order = is_replay.then(|| order_among(&given, &keys)).flatten();
    if is_replay && given_order.is_none() && !frame.is_replay_only() {
        if let Some(journal) = &frame.run.journal {
            journal.ignored_keys.lock().insert(fingerprint(&given), record.path.clone());
        }
        let (now, then) = (count(given.len(), "key"), count(keys.len(), "key"));
        tracing::warn!(
            "{} goes on with the {then} that it first had, and not with the {now} given now",
            record.path
        );
    }
    Ok(Keys {
        plan: record.path,
        texts,
        keys,
        given_order,
        copy: |key| value::decode(&value::encode(key)?),
    })
}

/// The index in `stored` of each of `given`, if they are the same keys.
fn order_among<K: Serialize>(given: &[K], stored: &[K]) -> Option<Vec<usize>> {
    let mut indexes = HashMap::<u64, Vec<usize>>::new();
    for (index, key) in stored.iter().enumerate().rev() {
        indexes.entry(fingerprint(key)).or_default().push(index);
    }
    let order = given.iter().map(|key| indexes.get_mut(&fingerprint(key))?.pop());
    order.collect::<Option<Vec<_>>>().filter(|order| order.len() == stored.len())
}

/// Equal keys run once each, as in any loop; later ones get their position added.
fn distinct_texts(keys: &Json) -> Vec<String> {
    let mut taken = HashSet::new();
    let text = |(index, key)| {
        let mut text = key_text(key);
        while !taken.insert(text.clone()) {
            text += &format!("#{}", index + 1);
        }
        text
    };
    keys.as_array().into_iter().flatten().enumerate().map(text).collect()
}
