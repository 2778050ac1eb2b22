use std::any::Any;
use std::cell::RefCell;
use std::io;
use std::sync::Arc;
use std::thread::{self, Scope};
use std::time::Duration;

use tracing::span::EnteredSpan;
use tracing::{Dispatch, Span, dispatcher};

use super::{Clock, Interrupted, Signal};

thread_local! {
    static CURRENT: RefCell<Option<Arc<Ambient>>> = const { RefCell::new(None) };
}

/// What a thread inherits from the code that gave it its work.
#[derive(Clone)]
pub(crate) struct Ambient {
    pub signal: Signal,
    pub clock: Clock,
    pub span: Span,
    /// The engine's position in a job, which this module only carries.
    pub context: Option<Arc<dyn Any + Send + Sync>>,
}

impl Ambient {
    pub fn new(clock: Clock) -> Self {
        Self { signal: Signal::default(), clock, span: Span::current(), context: None }
    }

    pub fn current() -> Arc<Self> {
        CURRENT.with_borrow(Option::clone).unwrap_or_else(|| Arc::new(Self::new(Clock::default())))
    }

    /// The same surroundings, for work that runs beside ours.
    pub fn fork(&self) -> Self {
        Self { clock: self.clock.fork(), ..self.clone() }
    }

    /// Makes this the current thread's, until the guard is dropped.
    pub fn enter(self) -> Entered {
        let span = self.span.clone().entered();
        Entered { outer: CURRENT.replace(Some(Arc::new(self))), _span: span }
    }

    /// Wraps `task` so that on any thread it runs in these surroundings and logs as we do.
    pub fn carry<T>(self, task: impl FnOnce() -> T + Send) -> impl FnOnce() -> T + Send {
        let logger = dispatcher::get_default(Dispatch::clone);
        move || {
            dispatcher::with_default(&logger, || {
                let _entered = self.enter();
                task()
            })
        }
    }

    /// Runs `task` on a new thread, in these surroundings.
    pub fn spawn<'s>(
        &self,
        scope: &'s Scope<'s, '_>,
        name: &str,
        task: impl FnOnce() + Send + 's,
    ) -> io::Result<()> {
        thread::Builder::new()
            .name(name.into())
            .spawn_scoped(scope, self.clone().carry(task))
            .map(drop)
    }

    pub fn check(&self) -> Result<(), Interrupted> {
        self.signal.check(&self.clock)
    }

    pub fn sleep(&self, duration: Duration) -> Result<(), Interrupted> {
        self.signal.sleep(&self.clock, duration)
    }
}

#[must_use]
pub struct Entered {
    outer: Option<Arc<Ambient>>,
    _span: EnteredSpan,
}

impl Drop for Entered {
    fn drop(&mut self) {
        CURRENT.replace(self.outer.take());
    }
}
