//! A call of a step: replay its record, or run it and make one.

use std::sync::Arc;

use anyhow::{Error, Result, anyhow};
use batch_store::{Edit, Kind, Status, Step, StepExecution, Value};
use tracing::Level;

use crate::engine::evidence::files::{PLACES, SCRATCH, SENT};
use crate::engine::failure::connection::rewinding;
use crate::engine::failure::error::{find_cause, messages};
use crate::engine::journal::Journal;
use crate::engine::remote::{Mode, Role};
use crate::engine::{
    Additions, Arguments, Frame, Halt, Listeners, Outcome, Refusal, StepRun, with_retries,
};
use crate::graph::{StepInfo, matches_step};
use crate::text::{count, list, shell_word};
use crate::value::{self, Storable};
use crate::work::{Ambient, Interrupted, catch};

/// Runs the body of a `#[step]` or `#[chunk]`.
pub fn step<T: Storable>(
    info: &'static StepInfo,
    arguments: Arguments,
    listeners: Listeners,
    mut body: impl FnMut() -> Result<T>,
) -> Result<T> {
    let (frame, ambient) = Frame::for_call();
    let call = Call {
        path: frame.scope.path_of(info.name),
        listeners: frame.listeners.and(listeners),
        repeatable: arguments.repeatable,
        info,
        frame,
        ambient,
    };
    // Tests get the stored form too, but a step inside a step has no use for it.
    let inside_step = call.frame.run.host.is_some();
    let mut original = None;
    let stored = call.run(&arguments, &mut || {
        let value = body()?;
        if !inside_step {
            return value::store(&value);
        }
        original = Some(value);
        Ok(Value::default())
    })?;
    original.map_or_else(|| value::decode(&stored), Ok).map_err(|error| {
        let cause = format!("the stored value of {} no longer fits its type ({error})", call.path);
        call.frame.run.refuse(&Refusal::new(cause), &call.path)
    })
}

type Body<'a> = &'a mut dyn FnMut() -> Result<Value>;

struct Call {
    info: &'static StepInfo,
    path: String,
    listeners: Listeners,
    /// Whether the body can be called more than once.
    repeatable: bool,
    frame: Frame,
    ambient: Ambient,
}

impl Call {
    fn run(&self, arguments: &Arguments, body: Body) -> Result<Value> {
        let Self { frame, path, .. } = self;
        let position = frame.advance()?;
        let Some(journal) = &frame.run.journal else {
            return self.execute(Step { path: path.clone(), ..Step::default() }, body);
        };
        if frame.is_replay_only() {
            journal
                .check_place(&position.place, path)
                .map_err(|(refusal, step)| frame.run.refuse(&refusal, &step))?;
            return self.replay_only(journal, arguments);
        }
        let mut record = frame
            .insist(journal.visit(path))?
            .unwrap_or_else(|| Step { path: path.clone(), ..Step::default() });
        let always_run = self.info.options.always_run && matches!(frame.mode, Mode::Live);
        let finished = record.is_finished();
        let settings = &frame.run.shared.settings;
        if finished && always_run {
            self.check_start_limit(&record)?;
            frame.run.stage([Edit::Forget(path)]);
            record = Step { path: record.path, executions: record.executions, ..Step::default() };
        } else {
            self.check_arguments(&record, arguments)?;
        }
        if !matches!(settings.role, Role::Worker(_)) {
            journal
                .check_path(&position.place, path)
                .map_err(|(refusal, step)| frame.run.refuse(&refusal, &step))?;
        }
        let moved = position.mark(&mut record) || record.arguments != arguments.digest;
        (record.arguments, record.each_argument) = (arguments.digest, arguments.each.clone());

        let value = if finished && !always_run {
            frame.run.stage(moved.then_some(Edit::Step(&record)));
            self.replay(record)?
        } else {
            self.check_start_limit(&record)?;
            self.execute(record, body)?
        };
        if settings.until.as_ref().is_some_and(|until| matches_step(until, path)) {
            frame.halt(Halt::Stopped {
                reason: format!("{path} is done, as --until asked"),
                held: false,
            });
        }
        Ok(value)
    }

    fn replay_only(&self, journal: &Journal, arguments: &Arguments) -> Result<Value> {
        // A coordinator has such a step run anew in each execution.
        let must_be_new = self.info.options.always_run
            && matches!(self.frame.run.shared.settings.role, Role::Coordinator(_));
        let is_new = |record: &Step| {
            record.executions.last().is_some_and(|last| last.execution == journal.execution)
        };
        match journal
            .peek(&self.path, Kind::Step)
            .filter(|record| record.is_finished() && (!must_be_new || is_new(record)))
        {
            Some(record) => {
                self.check_arguments(&record, arguments).and_then(|()| self.replay(record))
            }
            None => Err(self.frame.halt_unfinished()),
        }
    }

    fn replay(&self, record: Step) -> Result<Value> {
        match record.status {
            Status::Completed => Ok(record.value.unwrap_or_default()),
            _ => Err(self.stored_failure(&record)),
        }
    }

    fn check_arguments(&self, record: &Step, arguments: &Arguments) -> Result<()> {
        let (run, path) = (&self.frame.run, &self.path);
        if !arguments.are_as_in(record) && !run.shared.settings.force {
            let difference = arguments.difference_from(record);
            let cause =
                format!("the step {path} has other arguments than when it first ran{difference}");
            return Err(run.refuse(&Refusal::forceable(cause), path));
        }
        // To archive a new list of files, say, of which the loop has loaded only the old one.
        if let Some(plan) = arguments.ignored_by.as_ref().filter(|_| !run.shared.settings.force) {
            let cause =
                format!("the step {path} is given other keys than the loop {plan} has gone by");
            return Err(run.refuse(&Refusal::forceable(cause), plan));
        }
        Ok(())
    }

    fn check_start_limit(&self, record: &Step) -> Result<()> {
        let run = &self.frame.run;
        let (Some(limit), Some(journal)) = (self.info.options.start_limit, &run.journal) else {
            return Ok(());
        };
        if record.executions.len() < limit {
            return Ok(());
        }
        let redo = run.shared.settings.command(format_args!(
            "redo {} {}",
            journal.owner.id(),
            shell_word(&self.path)
        ));
        let limit = count(limit, "start");
        Err(run.halt(Halt::Failed(format!(
            "the step {} has had its {limit}; {redo} resets the count",
            self.path
        ))))
    }

    fn stored_failure(&self, record: &Step) -> Error {
        let error = record.executions.last().map_or(&[][..], |last| &last.error);
        self.frame.fail(error, vec![self.path.clone()])
    }

    fn execute(&self, mut record: Step, body: Body) -> Result<Value> {
        let Self { frame, path, .. } = self;
        let run = &frame.run;
        let span = match &run.journal {
            Some(journal) => {
                tracing::span!(parent: None, Level::ERROR, "step", run = journal.owner.id(), step = %path)
            }
            None => self.ambient.span.clone(),
        };
        let _in_span = span.enter();
        frame.insist(frame.partition.as_ref().map_or(Ok(()), |hooks| hooks.announce()))?;
        self.mark_started(&mut record);
        run.journal.iter().for_each(|journal| journal.files.note_step(&record, self.info));
        let step = Arc::new(StepRun::new(frame, self.info, record, self.listeners.clone()));
        step.save(|_| {})?;

        run.active.lock().push(step.clone());
        let inner = Frame { step: Some(step.clone()), ..frame.clone() };
        let entered = inner.enter(Ambient { span: span.clone(), ..self.ambient.clone() });
        let result = self
            .listeners
            .tell(|listener| listener.before_step(path))
            .and_then(|()| step.verify_arguments())
            .and_then(|()| self.attempts(&step, body));
        drop(entered);
        run.active.lock().retain(|active| !Arc::ptr_eq(active, &step));

        let (status, mut result) = self.classify(result);
        if let (Status::Failed, Err(error), Some(note)) =
            (status, &mut result, step.note_on_answers())
        {
            *error = anyhow!("{error:#} ({note})");
        }
        let record = self.mark_ended(&step, status, &result);
        self.check_arrivals();
        if self.listeners.may_have(crate::engine::Hook::AfterStep) {
            run.commit()?;
            let outcome =
                Outcome { status, error: result.as_ref().err(), counts: record.counts.clone() };
            frame.insist(self.listeners.tell(|listener| listener.after_step(path, &outcome)))?;
        }
        result.map_err(|error| match frame.halted() {
            Some(halt) => halt.to_error(),
            None if run.journal.is_some() => self.stored_failure(&record),
            None => error,
        })
    }

    /// Halts the job if the step's own code has taken away a file that the next run would have read.
    fn check_arrivals(&self) {
        let (run, is_plain) = (&self.frame.run, self.info.options.chunk.is_none());
        let Some(journal) = run.journal.as_ref().filter(|_| is_plain) else { return };
        let lost = journal.files.lost_arrivals(&*run.shared.settings.disk);
        if !lost.is_empty() {
            run.halt(Halt::Refused(format!(
                "no step has read {}, which came after this run made its list and is gone after the step \
                 {}; put that back for the next run, and {} goes on",
                list(lost.iter().map(|path| path.display())),
                self.path,
                run.shared.settings.command(format_args!("resume {}", journal.owner.id()))
            )));
        }
    }

    fn mark_started(&self, record: &mut Step) {
        if let Some(last) = record.executions.last_mut().filter(|last| last.status.is_running()) {
            last.status = Status::Crashed;
        }
        let now = self.ambient.clock.now().into();
        let execution = self.frame.run.journal.as_ref().map_or(0, |journal| journal.execution);
        record.executions.push(StepExecution {
            execution,
            started: now,
            updated: now,
            host: match &self.frame.run.shared.settings.role {
                Role::Worker(work) => Some(work.host.clone()),
                _ => None,
            },
            ..StepExecution::default()
        });
        (record.status, record.reopened) = (Status::Started, false);
        if record.key == 0 {
            record.key = value::random_id();
        }
        self.log(if record.executions.len() > 1 { "resuming" } else { "starting" });
    }

    /// The record rides with the next commit, which comes before anything can depend on it.
    fn mark_ended(&self, step: &StepRun, status: Status, result: &Result<Value>) -> Step {
        match result {
            Err(error)
                if status == Status::Failed
                    && self.frame.run.halt.get().is_none()
                    && step.is_recorded() =>
            {
                tracing::warn!("failed: {}", messages(error).join(": "));
            }
            _ => self.log(&status.to_string().to_lowercase()),
        }
        if result.is_err() && !step.files_of(SCRATCH).is_empty() {
            step.leave_scratch();
        }
        let halted = self.frame.halted().is_some();
        let evidence = if result.is_ok() { step.evidence() } else { Additions::default() };
        let record = step.stage_with(&evidence, |record| {
            record.status = status;
            record.reopened = status == Status::Failed && halted;
            if let Ok(value) = result {
                step.keep_counters(record);
                (record.value, record.checkpoint, record.saved) = (Some(value.clone()), None, None);
                record.phase = None;
            }
            if let Some(execution) = record.executions.last_mut() {
                execution.status = status;
                execution.error = result
                    .as_ref()
                    .err()
                    .filter(|_| status == Status::Failed)
                    .map(messages)
                    .unwrap_or_default();
            }
            record.clone()
        });
        if result.is_ok() {
            step.sweep_scratch(|_| false);
            step.remove_files((PLACES, 0)..=(SENT, u32::MAX));
            step.run.journal.iter().for_each(|journal| journal.receipts.note(&record));
        }
        record
    }

    /// Thousands of partitions would drown everything else.
    fn log(&self, event: &str) {
        if self.frame.run.journal.is_none() || self.path.contains('[') {
            tracing::debug!("{event}");
        } else {
            tracing::info!("{event}");
        }
    }

    fn attempts(&self, step: &StepRun, body: Body) -> Result<Value> {
        let options = &self.info.options;
        let stubs = if step.is_recorded() { &step.run.shared.settings.stubs[..] } else { &[] };
        let stub = stubs.iter().rev().find(|(name, _)| matches_step(name, &self.path));
        let outer = Ambient::current();
        let mut attempt = || {
            let signal =
                outer.signal.child(options.timeout.map(|timeout| outer.clock.instant() + timeout));
            let _entered = Ambient { signal: signal.clone(), ..Ambient::clone(&outer) }.enter();
            step.begin_attempt();
            let result = match stub {
                Some((_, stub)) => stub(),
                None if step.is_recorded() => catch(&mut *body),
                None => body(),
            };
            // Whatever it returns, a step that saw the request may have left work undone.
            match (signal.was_noticed(), options.timeout) {
                (false, _) => result,
                (true, Some(timeout)) if outer.check().is_ok() => {
                    Err(anyhow!("timed out after {timeout:?}"))
                }
                (true, _) => Err(Interrupted.into()),
            }
        };
        if options.chunk.is_some() {
            return if self.repeatable && step.is_recorded() {
                rewinding(step, attempt)
            } else {
                attempt()
            };
        }
        let mut retries = 0;
        let result = with_retries(step, None, &mut retries, attempt);
        step.edit(|record| record.counts.retries += retries);
        result
    }

    /// Halts the job if the step's error is not one that the body may handle.
    fn classify(&self, result: Result<Value>) -> (Status, Result<Value>) {
        let Err(error) = result else { return (Status::Completed, result) };
        let run = &self.frame.run;
        match (find_cause::<Refusal>(&error), run.stop_request.get()) {
            (Some(refusal), _) if run.journal.is_some() => {
                (Status::Failed, Err(run.refuse(refusal, &self.path)))
            }
            (None, Some(stop)) if find_cause::<Interrupted>(&error).is_some() => {
                (Status::Stopped, Err(self.frame.halt(stop.clone())))
            }
            _ => (Status::Failed, Err(error)),
        }
    }
}
