use anyhow::Result;

use super::claim::Claim;

/// A session with a system that can commit a step's [`Claim`] atomically with its items.
///
/// It only stores and compares; who may write, and what follows a lost connection, is decided above
/// it. It connects when first used, and reports a lost connection as a
/// [`ConnectionFault`](crate::connect::ConnectionFault). Dropping it ends its transaction.
pub trait Transaction: Send + 'static {
    /// The committed entry that has the key of `claim`. They are kept in `batch_checkpoints`.
    fn read(&mut self, claim: &Claim) -> Result<Option<Claim>>;

    /// Commits `claim` at once, if the entry's `sequence` is one less, or there is none and this is
    /// 1. Returns whether it has.
    fn swap(&mut self, claim: &Claim) -> Result<bool>;

    /// Begins a transaction. In it, sets the entry's `sequence` to that of `claim` if it is one
    /// less, so that no `swap` can come before the commit; returns false if it is not.
    ///
    /// There is no claim in a plain call.
    fn begin(&mut self, claim: Option<&Claim>) -> Result<bool>;

    /// Stores `claim` in the transaction and commits that, durably.
    fn commit(&mut self, claim: Option<&Claim>) -> Result<()>;

    /// Gives up the transaction, if there is one.
    fn abort(&mut self);

    /// Marks a point in the transaction to come back to; these nest. Returns false if it cannot, and
    /// then no item that the system refuses can be skipped.
    fn savepoint(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// Keeps what was written since the last savepoint, and forgets that. If `checked`, it first
    /// fails as a commit would for a deferred constraint.
    fn release(&mut self, _checked: bool) -> Result<()> {
        Ok(())
    }

    /// Undoes what was written since the last savepoint, and forgets that.
    fn roll_back(&mut self) -> Result<()> {
        Ok(())
    }

    /// Where it is. A run then notices if the system has lost what its earlier steps committed.
    fn address(&self) -> Option<Address> {
        None
    }

    /// What writing an item does, which decides whether a half-done load is a danger.
    fn effect(&mut self) -> Result<Effect> {
        Ok(Effect::Unknown)
    }

    /// Whether what it [adds to](Effect::Adds) is known to be empty.
    fn is_empty(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// What the open transaction of [`once`](crate::connect::once) has removed items from, named as in
    /// [`Effect::Adds`], and how many; zero if the system does not say. A job that clears before it
    /// loads is then not refused for rows that are gone.
    fn removals(&mut self) -> Result<Vec<(String, u64)>> {
        Ok(Vec::new())
    }
}

/// Where a system is, in words that hold no secret. All sessions with one address have the same claims,
/// and a restored system keeps its address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    /// In another process.
    Server(String),
    /// In a file, which a job may replace between two steps.
    File(String),
}

/// What a transactional sink does with an item.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Adds it to the table or topic of this name, which also says in which system.
    Adds(String),
    /// Puts it under its [key](super::TransactionalSink::keys) in the table of this name, so writing
    /// it twice is as good as writing it once.
    Overwrites(String),
    /// Anything else.
    Unknown,
}
