use std::fmt::Debug;
use std::ops::Range;

use crate::{InboxRow, Request, Result};

/// The primitives that a back end provides.
pub trait Store: Debug + Send + Sync {
    /// Where the store is, for messages.
    fn location(&self) -> String;

    /// The folder of its file, if it is one.
    fn folder(&self) -> Option<&std::path::Path> {
        None
    }

    /// The value under `key`.
    fn get(&self, key: &str) -> Result<Option<Vec<u8>>>;

    /// The value of each of `keys`.
    fn get_many(&self, keys: &[String]) -> Result<Vec<Option<Vec<u8>>>> {
        keys.iter().map(|key| self.get(key)).collect()
    }

    /// The first `limit` entries in `keys`, from one snapshot. Keys compare as bytes.
    fn scan(&self, keys: Range<&str>, order: Order, limit: usize)
    -> Result<Vec<(String, Vec<u8>)>>;

    /// Applies all `changes`, in order and durably, if every guard holds; returns whether it did.
    ///
    /// After an error, either all of the changes or none of them were saved.
    fn commit(&self, guards: &[Guard], changes: &[Change]) -> Result<bool>;

    /// Takes lock number `id`, unless it is held. A lock dies with its process.
    fn try_lock(&self, id: u64) -> Result<Option<Lock>>;

    /// Whether lock number `id` is held. Asking never makes [`Store::try_lock`] fail.
    fn is_locked(&self, id: u64) -> Result<bool>;

    /// Whether other machines can reach it. A process may then lose a lock and live on.
    fn is_shared(&self) -> bool {
        false
    }

    /// Whether a request or an inbox row may have come since this was last asked.
    fn has_news(&self) -> bool {
        true
    }

    /// The oldest inbox rows that no [`Change::Reply`] has answered yet.
    fn inbox(&self, _limit: usize) -> Result<Vec<InboxRow>> {
        Ok(Vec::new())
    }

    /// Gives unused space back to the system, if the store is idle enough.
    fn compact(&self) -> Result<()> {
        Ok(())
    }
}

/// The direction of a scan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Lowest key first.
    Ascending,
    /// Highest key first.
    Descending,
}

impl Order {
    pub(crate) fn take<I: DoubleEndedIterator, C: FromIterator<I::Item>>(
        self,
        ascending: I,
        limit: usize,
    ) -> C {
        match self {
            Self::Ascending => ascending.take(limit).collect(),
            Self::Descending => ascending.rev().take(limit).collect(),
        }
    }
}

/// A condition of a commit: `key` holds exactly `value`.
#[derive(Clone, Debug)]
pub struct Guard {
    /// The key to look at.
    pub key: String,
    /// What it must hold; `None` if it must be absent.
    pub value: Option<Vec<u8>>,
}

/// One write of a commit.
#[derive(Clone, Debug)]
pub enum Change {
    /// Sets a key.
    Put(String, Vec<u8>),
    /// Removes a key.
    Delete(String),
    /// Removes every key in a range.
    DeleteRange(Range<String>),
    /// Shows a request's state to the sender of its inbox row. If the request is new, this is also a
    /// guard: that no other request has been made of the inbox row.
    Reply(Box<Request>),
}

/// A held lock, released when dropped.
#[derive(Debug)]
pub struct Lock {
    _held: Box<dyn Debug + Send + Sync>,
}

impl Lock {
    /// Wraps the value whose drop releases the lock.
    pub fn new(held: impl Debug + Send + Sync + 'static) -> Self {
        Self { _held: Box::new(held) }
    }
}
