use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fmt, thread};

use parking_lot::{Condvar, Mutex};

use super::{Operator, OperatorError, Result, RunReport, StepReport};
use crate::engine::{Execution, ExecutionState, LiveRun};
use crate::work::{Ambient, catch};

/// As much as the main thread usually has, since that is where users try their code.
const STACK_BYTES: usize = 8 << 20;

/// A run in progress on a thread of its own. Dropping the handle does not end it.
#[derive(Clone)]
pub struct RunHandle {
    id: u64,
    run: Weak<ExecutionState>,
    end: Arc<(Mutex<Option<Result<RunReport>>>, Condvar)>,
}

impl RunHandle {
    pub(super) fn spawn(
        operator: Operator,
        execution: Execution,
        body: impl FnOnce() -> anyhow::Result<()> + Send + 'static,
    ) -> Result<Self> {
        let handle =
            Self { id: execution.id(), run: Arc::downgrade(&execution.run), end: Arc::default() };
        let end = handle.end.clone();
        let task = move || {
            let live = LiveRun::begin(&execution.run);
            let report = catch(|| Ok(operator.finish(execution, body).map(|(report, _)| report)));
            drop(live);
            *end.0.lock() =
                Some(report.unwrap_or_else(|panic| Err(OperatorError::Thread(panic.to_string()))));
            end.1.notify_all();
        };
        let builder = thread::Builder::new().name("batch-job".into()).stack_size(STACK_BYTES);
        builder
            .spawn(Ambient::new(Default::default()).carry(task))
            .map_err(|error| OperatorError::Thread(error.to_string()))?;
        Ok(handle)
    }

    /// The instance's id.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Waits for the end. A job that failed or stopped is a report, not an error.
    pub fn wait(&self) -> Result<RunReport> {
        loop {
            if let Some(report) = self.wait_timeout(Duration::MAX) {
                return report;
            }
        }
    }

    /// As [`wait`](Self::wait), but gives `None` if the run outlasts `timeout`.
    pub fn wait_timeout(&self, timeout: Duration) -> Option<Result<RunReport>> {
        let mut end = self.end.0.lock();
        self.end.1.wait_while_for(&mut end, |end| end.is_none(), timeout);
        end.clone()
    }

    /// Asks the run to stop because the process is shutting down, as SIGTERM does. Unlike after
    /// [`Operator::stop`], the next [`Operator::start`] resumes it.
    pub fn interrupt(&self, reason: &str) {
        self.run.upgrade().inspect(|run| run.request_stop(reason, false));
    }

    /// As [`interrupt`](Self::interrupt), but first waits up to `grace` for the pipelines that no
    /// other build could finish.
    pub fn interrupt_within(&self, reason: &str, grace: Duration) {
        self.run.upgrade().inspect(|run| run.stop_within(reason, grace));
    }

    /// The steps that are running now, without a visit to the store.
    pub fn active_steps(&self) -> Vec<StepReport> {
        let steps = self.run.upgrade().map(|run| run.active_steps()).unwrap_or_default();
        steps.into_iter().map(|step| StepReport::new(step, &[], |_| true)).collect()
    }
}

impl Operator {
    /// Runs `body` on this thread as the rest of `execution`.
    pub(crate) fn finish<T>(
        &self,
        execution: Execution,
        body: impl FnOnce() -> anyhow::Result<T>,
    ) -> Result<(RunReport, Option<T>)> {
        let (instance, value) = execution.finish(body)?;
        Ok((self.report(instance)?, value))
    }
}

impl fmt::Debug for RunHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RunHandle").field(&self.id).finish()
    }
}
