//! Carrying out one claimed request: start its run or resume it, wait, and record the end.

use batch_store::{Instance, Request, RequestState, Status};

use super::Daemon;
use crate::operator::{OperatorError, RunHandle, RunOptions, RunReport};
use crate::secret::mask;

type Result<T> = std::result::Result<T, OperatorError>;

/// After this many crashes a run is left alone, since it may be what kills the daemon.
const MOST_CRASHES: usize = 5;

/// How a request's thread leaves it.
pub enum Parting {
    Ended,
    /// It is still open, and worth another attempt in a while.
    Later,
}

/// How often a daemon has died in this instance's executions for `request`.
pub fn crashes(instance: &Instance, request: u64) -> usize {
    let ours = instance.executions.iter().filter(|execution| execution.request == Some(request));
    ours.filter(|execution| execution.status == Status::Crashed).count()
}

pub fn carry_out(daemon: &Daemon, mut request: Request) -> Parting {
    let number = request.number;
    let ended = match attempt(daemon, &mut request) {
        Ok(false) | Err(OperatorError::AlreadyRunning { .. }) => return Parting::Later,
        Ok(true) => end(daemon, request),
        Err(error @ (OperatorError::Store(_) | OperatorError::Thread(_))) => Err(error),
        Err(error) => {
            refuse(&mut request, &error);
            if let Ok(Some(id)) = daemon.operator.repository.run_of(number) {
                // Part of it has run.
                (request.state, request.run) = (RequestState::Failed, Some(id));
            }
            end(daemon, request)
        }
    };
    ended.map_or_else(
        |error| {
            tracing::warn!(request = number, "{error}; trying again");
            Parting::Later
        },
        |()| Parting::Ended,
    )
}

/// Returns whether the request has its outcome.
fn attempt(daemon: &Daemon, request: &mut Request) -> Result<bool> {
    let operator = &daemon.operator;
    let options = RunOptions { flags: request.flags.clone(), request: Some(request.number) };
    let run = match operator.repository.run_of(request.number)? {
        None => match request.run.filter(|_| request.resumes) {
            Some(id) => operator.resume(id, &options)?,
            None => {
                operator.start_with(&request.job, &Default::default(), &request.params, &options)?
            }
        },
        Some(id) => {
            let instance = operator.instance(id)?;
            let is_ours =
                instance.executions.last().is_some_and(|last| last.request == options.request);
            let crashes = crashes(&instance, request.number);
            match instance.status {
                status if status.is_running() => return Ok(false),
                Status::Crashed if operator.repository.stop_requested(id)? => {
                    (request.state, request.run, request.exit_code) =
                        (RequestState::Stopped, Some(id), Some(3));
                    request.reason =
                        Some("its daemon died after an operator had asked it to stop".into());
                    return Ok(true);
                }
                Status::Crashed | Status::Stopped
                    if is_ours && !instance.held && crashes < MOST_CRASHES =>
                {
                    operator.restart(id, &options, false)?
                }
                _ => {
                    conclude(request, &operator.run(id)?);
                    if is_ours && crashes >= MOST_CRASHES {
                        let resume = operator.settings.command(format_args!("resume {id}"));
                        request.reason = Some(format!(
                            "its daemon has died {crashes} times while it ran; {resume} tries once more"
                        ));
                    }
                    return Ok(true);
                }
            }
        }
    };
    let report = follow(daemon, request, &run)?;
    if report.status == Status::Stopped
        && !report.held
        && daemon.state.lock().interruption.is_some()
    {
        return Ok(false);
    }
    conclude(request, &report);
    Ok(true)
}

fn follow(daemon: &Daemon, request: &mut Request, run: &RunHandle) -> Result<RunReport> {
    let mut state = daemon.state.lock();
    state.interruption.iter().for_each(|reason| run.interrupt(reason));
    state.busy.insert(request.number, Some(run.clone()));
    drop(state);
    (request.state, request.run) = (RequestState::Running, Some(run.id()));
    request.started.get_or_insert(daemon.operator.clock.now().into());
    // This is only for people to see, and the run must be waited for in any case.
    let _ = daemon.operator.repository.update_request(request);
    run.wait()
}

fn conclude(request: &mut Request, run: &RunReport) {
    request.state = match run.status {
        Status::Completed => RequestState::Completed,
        Status::Stopped => RequestState::Stopped,
        _ => RequestState::Failed,
    };
    (request.run, request.exit_code) = (Some(run.id), Some(run.exit_code.unwrap_or(1)));
    let unexplained =
        || (run.status != Status::Completed).then(|| format!("the run is {}", run.status));
    request.reason = run.error.clone().or_else(unexplained);
}

pub fn refuse(request: &mut Request, error: &OperatorError) {
    (request.state, request.exit_code) = match error {
        OperatorError::AlreadyCompleted { .. } if request.flags.ok_if_completed => {
            (RequestState::Completed, Some(0))
        }
        _ => (RequestState::Refused, Some(error.exit_code())),
    };
    if let OperatorError::AlreadyCompleted { id, .. } | OperatorError::Refused { id, .. } = error {
        request.run = Some(*id);
    }
    request.reason = Some(mask(&error.to_string()).into());
}

pub fn end(daemon: &Daemon, mut request: Request) -> Result<()> {
    request.ended = Some(daemon.operator.clock.now().into());
    if daemon.operator.repository.update_request(&request)? {
        report_end(daemon, &request);
    }
    Ok(())
}

pub fn report_end(daemon: &Daemon, Request { number, job, state, reason, .. }: &Request) {
    match reason {
        Some(reason) => tracing::warn!(request = number, "{job:?}: {state}: {reason}"),
        None => tracing::info!(request = number, "{job:?}: {state}"),
    }
    // Names that anybody can make up would make counters without end.
    let job = daemon.operator.job(job).map_or("", |job| job.graph.name);
    *daemon.state.lock().ended.entry((job.into(), *state)).or_default() += 1;
}
