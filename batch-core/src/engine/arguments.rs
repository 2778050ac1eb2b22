//! What the engine learns of a step's arguments, and how the body gets them for each attempt.

use serde::Serialize;

use super::Frame;
use crate::value::fingerprint;
use crate::work::Ambient;

/// Only a database can make a step start over, so without one nothing is copied for that.
const MAY_REWIND: bool = cfg!(any(feature = "postgres", feature = "sqlite"));

pub type Copier<T> = Option<fn(&T) -> T>;

pub struct Arguments {
    /// Of the data arguments; nothing, and free, in a plain call.
    pub(super) digest: Option<u64>,
    /// Whether there are arguments for more than one attempt.
    pub(super) repeatable: bool,
}

impl Arguments {
    pub fn begin() -> Self {
        let recorded = Frame::of(&Ambient::current()).is_some_and(Frame::is_recorded_body);
        Self { digest: recorded.then_some(0), repeatable: recorded && MAY_REWIND }
    }

    pub fn add<T: Serialize + ?Sized>(&mut self, argument: &T) {
        self.digest = self.digest.map(|digest| fingerprint(&(digest, argument)));
    }

    /// Yields a chunk step's argument for each attempt.
    pub fn supply<T>(&mut self, copier: Copier<T>, argument: T) -> impl FnMut() -> T + use<T> {
        self.repeatable &= copier.is_some();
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
