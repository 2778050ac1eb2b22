use std::any::TypeId;
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Error, Result};
use batch_store::{Counts, Phase, Reject, Status};

use crate::work::catch;

/// Hooks around jobs, steps, partitions and chunks, attached with `listener = expr`.
///
/// A job's listener hears of everything in the job, and a step's of that step. What a restart
/// only replays is not announced again. An error from a hook fails the step that it is in or
/// about to start, and otherwise the job.
///
/// With `before_chunk` or `after_chunk`, each chunk is written on its own, which slows a database
/// or a compressed file.
///
/// ```
/// use batch_core::prelude::*;
///
/// struct Alarm;
///
/// impl Listener for Alarm {
///     fn after_step(&self, step: &str, outcome: &Outcome) -> Result<()> {
///         if let Some(error) = outcome.error {
///             eprintln!("{step} failed: {error:#}");
///         }
///         Ok(())
///     }
/// }
///
/// #[step(listener = Alarm)]
/// fn settle() -> Result<()> { Ok(()) }
/// ```
#[allow(unused_variables)]
pub trait Listener: Send + Sync + 'static {
    /// A job, or a job inside it, begins.
    fn before_job(&self, job: &str) -> Result<()> {
        Ok(())
    }

    /// It has ended.
    fn after_job(&self, job: &str, outcome: &Outcome) -> Result<()> {
        Ok(())
    }

    /// The step with this path begins.
    fn before_step(&self, step: &str) -> Result<()> {
        Ok(())
    }

    /// It has ended, and that is recorded.
    fn after_step(&self, step: &str, outcome: &Outcome) -> Result<()> {
        lacks::<Self>(Hook::AfterStep)
    }

    /// The partition with this key is about to start a step.
    fn before_partition(&self, key: &str) -> Result<()> {
        Ok(())
    }

    /// It has ended.
    fn after_partition(&self, key: &str, outcome: &Outcome) -> Result<()> {
        Ok(())
    }

    /// A chunk is about to be written. `counts` are the step's so far.
    fn before_chunk(&self, step: &str, counts: &Counts) -> Result<()> {
        lacks::<Self>(Hook::BeforeChunk)
    }

    /// It has been written, and is in `counts`. If the writer can rewind, a crash may still
    /// repeat it.
    fn after_chunk(&self, step: &str, counts: &Counts) -> Result<()> {
        lacks::<Self>(Hook::AfterChunk)
    }

    /// A chunk has failed, and so will its step.
    fn on_chunk_error(&self, step: &str, phase: Phase, error: &Error) {}

    /// A record is being skipped.
    fn on_skip(&self, step: &str, reject: &Reject, error: &Error) -> Result<()> {
        Ok(())
    }

    /// Attempt number `attempt`, from 1, has failed and will be repeated. `phase` is `None` if it
    /// was an attempt at a whole step.
    fn on_retry(
        &self,
        step: &str,
        phase: Option<Phase>,
        attempt: u32,
        error: &Error,
    ) -> Result<()> {
        Ok(())
    }
}

/// How a job, step or partition ended.
#[derive(Debug)]
#[non_exhaustive]
pub struct Outcome<'a> {
    /// Completed, failed or stopped.
    pub status: Status,
    /// Why, unless it completed.
    pub error: Option<&'a Error>,
    /// A step's counts; zero for a job or a partition.
    pub counts: Counts,
}

/// The hooks for whose sake the engine does more work.
#[derive(Clone, Copy)]
pub(crate) enum Hook {
    AfterStep = 1,
    BeforeChunk = 2,
    AfterChunk = 4,
}

/// The default body of a hook, which is the only way to learn that a listener has none of its own.
/// It names the type, as a listener may pass some calls on to another.
fn lacks<L: Listener + ?Sized>(hook: Hook) -> Result<()> {
    LACKING.set(Some((TypeId::of::<L>(), hook)));
    Ok(())
}

struct Attached<L: ?Sized = dyn Listener> {
    kind: TypeId,
    /// The [`Hook`]s that it is known to lack.
    lacking: AtomicU8,
    listener: L,
}

impl Attached {
    fn tell(&self, hook: impl Fn(&dyn Listener) -> Result<()>) -> Result<()> {
        let told = hook(&self.listener);
        if let Some((_, hook)) = LACKING.take().filter(|(kind, _)| *kind == self.kind) {
            self.lacking.fetch_or(hook as u8, Relaxed);
        }
        told
    }
}

/// The listeners of a place in a job, outermost first.
#[derive(Clone, Default)]
pub struct Listeners(Vec<Arc<Attached>>);

impl Listeners {
    /// Adds an innermost one.
    #[must_use]
    pub fn with<L: Listener>(mut self, listener: L) -> Self {
        self.0.push(Arc::new(Attached { kind: TypeId::of::<L>(), lacking: 0.into(), listener }));
        self
    }

    pub(crate) fn and(&self, inner: Self) -> Self {
        Self(self.0.iter().cloned().chain(inner.0).collect())
    }

    /// False once each of them has been told of it, and has turned out to lack it.
    pub(crate) fn may_have(&self, hook: Hook) -> bool {
        self.0.iter().any(|attached| attached.lacking.load(Relaxed) & hook as u8 == 0)
    }

    pub(crate) fn tell(&self, hook: impl Fn(&dyn Listener) -> Result<()>) -> Result<()> {
        let outer = TELLING.replace(true);
        let told = catch(|| self.0.iter().try_for_each(|attached| attached.tell(&hook)));
        TELLING.set(outer);
        told.context("a listener failed")
    }
}

thread_local! {
    static TELLING: Cell<bool> = const { Cell::new(false) };
    static LACKING: Cell<Option<(TypeId, Hook)>> = const { Cell::new(None) };
}

/// Whether this thread is in a listener, which decides nothing and so may do what the body may not.
pub(super) fn is_telling() -> bool {
    TELLING.get()
}
