//! What the engine learns of a step's arguments, and how the body gets them for each attempt.

use std::any::type_name;
use std::collections::{BTreeMap, HashMap};
use std::mem::needs_drop;

use batch_store::{Argument, Step, Value};
use serde::Serialize;

use crate::engine::ConnectionFault;
use crate::engine::Frame;
use crate::secret::mask;
use crate::value::{self, fingerprint};
use crate::work::Ambient;

/// A longer argument is only digested, and no message can show it.
const LONGEST_SHOWN: usize = 160;

pub type Copier<T> = Option<fn(&T) -> T>;

/// Takes in the data arguments of a call. In a plain call that is free.
pub trait Collector {
    fn add<T: Serialize + ?Sized>(&mut self, name: &'static str, argument: &T);
}

/// A step's.
pub struct Arguments {
    /// Of all data arguments.
    pub(crate) digest: Option<u64>,
    /// Of those that are `Serialize` even if no crate of the build turns on serde's feature `rc`.
    unshared: u64,
    pub(crate) each: Vec<Argument>,
    /// Those of the journal, and the loop whose ignored keys are among the arguments.
    ignored_keys: HashMap<u64, String>,
    pub(crate) ignored_by: Option<String>,
    /// Whether there are arguments for more than one attempt.
    pub(crate) repeatable: bool,
}

impl Collector for Arguments {
    fn add<T: Serialize + ?Sized>(&mut self, name: &'static str, argument: &T) {
        let Some(digest) = &mut self.digest else { return };
        let has = |parts: &[&str]| parts.iter().any(|part| type_name::<T>().contains(part));
        let is_shared = has(&["alloc::sync::", "alloc::rc::"]);
        // What is shared so that it can change is a service, with that feature as without.
        if is_shared && has(&["::Mutex<", "::RwLock<", "core::sync::atomic::", "core::cell::"]) {
            return;
        }
        let before = *digest;
        *digest = fingerprint(&(before, argument));
        match (is_shared, self.unshared == before) {
            (true, _) => {}
            (false, true) => self.unshared = *digest,
            (false, false) => self.unshared = fingerprint(&(self.unshared, argument)),
        }
        if !self.ignored_keys.is_empty() {
            self.ignored_by =
                self.ignored_keys.remove(&fingerprint(argument)).or(self.ignored_by.take());
        }
        let mut room = std::io::Cursor::new([0; LONGEST_SHOWN]);
        let json = serde_json::to_writer(&mut room, argument).ok();
        let json =
            json.and_then(|()| str::from_utf8(&room.get_ref()[..room.position() as usize]).ok());
        self.each.push(Argument(name.into(), *digest, json.map(|json| mask(json).into())));
    }
}

/// Those of a job that another job calls, in their stored form.
pub struct JobArguments(pub(crate) Option<BTreeMap<String, Value>>);

impl JobArguments {
    pub fn begin() -> Self {
        let is_called = |frame: &Frame| frame.is_recorded_body() && !frame.job.is_empty();
        Self(Frame::of(&Ambient::current()).is_some_and(is_called).then(BTreeMap::new))
    }
}

impl Collector for JobArguments {
    fn add<T: Serialize + ?Sized>(&mut self, name: &'static str, argument: &T) {
        if let Some(values) = &mut self.0 {
            values.extend(value::encode(argument).ok().map(|value| (name.into(), value)));
        }
    }
}

impl Arguments {
    pub fn begin() -> Self {
        let ambient = Ambient::current();
        let journal = Frame::of(&ambient)
            .filter(|frame| frame.step.is_none())
            .and_then(|frame| frame.run.journal.as_ref());
        Self {
            digest: journal.map(|_| 0),
            unshared: 0,
            each: Vec::new(),
            ignored_keys: journal
                .map(|journal| journal.ignored_keys.lock().clone())
                .unwrap_or_default(),
            ignored_by: None,
            repeatable: journal.is_some(),
        }
    }

    /// Whether they are what a step first had, perhaps in a build that could not see into an `Arc`.
    pub(crate) fn are_as_in(&self, first: &Step) -> bool {
        first.arguments.is_none_or(|first| Some(first) == self.digest || first == self.unshared)
    }

    /// In words, how they differ from those that a step first had.
    pub(crate) fn difference_from(&self, first: &Step) -> String {
        // Each digest covers the arguments before it too, so only the first difference is certain.
        match first.each_argument.iter().zip(&self.each).find(|(old, new)| old.1 != new.1) {
            Some((Argument(_, _, Some(old)), Argument(name, _, Some(new)))) if old != new => {
                format!(": `{name}` was {old}, and is now {new}")
            }
            Some((_, Argument(name, ..))) => format!(": `{name}` has changed"),
            None => String::new(),
        }
    }

    /// Yields a chunk step's argument for each attempt.
    pub fn supply<T>(&mut self, copier: Copier<T>, argument: T) -> impl FnMut() -> T + use<T> {
        // Only a database can make a step start over, so without one nothing costly is copied.
        self.repeatable &=
            copier.is_some() && (!needs_drop::<T>() || ConnectionFault::is_expected());
        let copier = copier.filter(|_| self.repeatable);
        let mut argument = Some(argument);
        move || {
            let next = copier.and_then(|copy| argument.as_ref().map(copy));
            next.or_else(|| argument.take()).expect("only copied arguments have a second attempt")
        }
    }
}

/// Adapts the body of a step that is never retried.
pub fn once<R>(body: impl FnOnce() -> R) -> impl FnMut() -> R {
    let mut body = Some(body);
    move || body.take().expect("only a step with `retry` has a second attempt")()
}
