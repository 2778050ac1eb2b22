//! Turning the ticks of schedules into requests, each once.
//!
//! A tick's request is committed together with how far the schedule has been followed, and only if
//! no other daemon has moved that on.

use std::collections::HashMap;

use batch_store::{Request, Source, Ticks, Time};
use jiff::{SignedDuration, Timestamp, ZonedDateTime};
use serde::Serialize;

use crate::operator::{Missed, OperatorError, RunOptions, Schedule, timestamp};
use crate::{JobDefinition, Operator, Params};

type Result<T> = std::result::Result<T, OperatorError>;

/// With `missed = "skip"`, a tick may be this late.
const GRACE: SignedDuration = SignedDuration::from_mins(1);
const WAIT_FOR_LAST: SignedDuration = SignedDuration::from_millis(250);
/// So that a long outage of a quick schedule does not hold the dispatcher up.
const MOST_AT_ONCE: usize = 10_000;

/// Where a job's schedule stands.
#[derive(Serialize)]
pub struct Standing {
    pub next: Option<Timestamp>,
    pub missed: u64,
    pub last_missed: Option<Timestamp>,
    pub last_request: Option<u64>,
}

pub fn standing(operator: &Operator, job: &JobDefinition) -> Result<Option<Standing>> {
    let Some(schedule) = job.schedule else { return Ok(None) };
    let stored = operator.repository.ticks(job.graph.name)?;
    let through = stored.as_ref().map_or_else(Timestamp::now, |ticks| timestamp(ticks.through));
    let ticks = stored.unwrap_or_default();
    Ok(Some(Standing {
        next: schedule.ticks_after(through).next().map(|tick| tick.timestamp()),
        missed: ticks.missed,
        last_missed: ticks.last_missed.map(timestamp),
        last_request: ticks.request,
    }))
}

/// Finds out at once, rather than at night, if a tick could not start the job.
pub fn check(operator: &Operator, job: &JobDefinition) -> Result<()> {
    let Some(schedule) = job.schedule else { return Ok(()) };
    let Some(tick) = schedule.ticks_after(Timestamp::now()).next() else {
        tracing::warn!("the schedule of {} has no more ticks", job.graph.name);
        return Ok(());
    };
    let checked = draft(operator, job, schedule, &tick).and_then(|_| operator.check_secrets(job));
    checked.map_err(|error| {
        OperatorError::Invalid(format!(
            "the schedule of {} cannot start it: {error}",
            job.graph.name
        ))
    })
}

/// The tick goes to the job in the first of these spellings that its parameter's type takes.
fn draft(
    operator: &Operator,
    job: &JobDefinition,
    schedule: Schedule,
    tick: &ZonedDateTime,
) -> Result<Request> {
    let draft = |params| operator.draft(job.graph.name, &params, &RunOptions::new());
    let Some(name) = schedule.parameter else { return draft(Params::new()) };
    let with = |text: String| draft(Params::new().with(name, text));
    with(tick.timestamp().display_with_offset(tick.offset()).to_string())
        .or_else(|_| with(tick.to_string()))
        .or_else(|_| with(tick.datetime().to_string()))
        .or_else(|_| with(tick.date().to_string()))
}

/// When each job's schedule next needs a look.
#[derive(Default)]
pub struct Clock(HashMap<&'static str, Timestamp>);

impl Clock {
    pub fn queue_due_ticks(&mut self, operator: &Operator) -> Result<()> {
        let now = Timestamp::now();
        for job in operator.jobs() {
            let (name, Some(schedule)) = (job.graph.name, job.schedule) else { continue };
            if self.0.get(name).is_none_or(|due| *due <= now) {
                self.0.insert(name, follow(operator, job, schedule, now)?);
            }
        }
        Ok(())
    }
}

/// Takes one step along the schedule, and returns when to look again.
fn follow(
    operator: &Operator,
    job: &JobDefinition,
    schedule: Schedule,
    now: Timestamp,
) -> Result<Timestamp> {
    let (repository, name) = (&operator.repository, job.graph.name);
    let before = match repository.ticks(name)? {
        Some(ticks) if ticks.schedule == schedule.to_string() => ticks,
        // A new schedule has missed nothing.
        other => {
            let earlier = other.clone().unwrap_or_default();
            let through = earlier.through.max(time(now));
            let begun = Ticks { schedule: schedule.to_string(), through, ..earlier };
            return Ok(repository.update_ticks(name, other.as_ref(), &begun).map(|_| now)?);
        }
    };
    let mut ticks = schedule.ticks_after(timestamp(before.through)).peekable();
    let Some(mut tick) = ticks.next() else { return Ok(Timestamp::MAX) };
    if tick.timestamp() > now {
        return Ok(tick.timestamp());
    }
    let last = before.request.map(|number| repository.request(number)).transpose()?.flatten();
    if last.is_some_and(|last| last.state.is_open()) {
        return Ok(now + WAIT_FOR_LAST);
    }

    let (mut after, mut is_wanted) = (before.clone(), true);
    let mut miss = |tick: &ZonedDateTime| {
        (after.missed, after.last_missed) = (after.missed + 1, Some(time(tick.timestamp())));
    };
    for count in 1.. {
        let is_due =
            |next: &ZonedDateTime| schedule.missed != Missed::All && next.timestamp() <= now;
        let Some(next) = ticks.next_if(is_due) else { break };
        if count == MOST_AT_ONCE {
            is_wanted = false;
            break;
        }
        miss(&std::mem::replace(&mut tick, next));
    }
    is_wanted &= schedule.missed != Missed::Skip || now.duration_since(tick.timestamp()) <= GRACE;
    if !is_wanted {
        miss(&tick);
    }
    after.through = time(tick.timestamp());
    let is_ours = if is_wanted {
        let mut request =
            Request { tick: Some(after.through), ..draft(operator, job, schedule, &tick)? };
        repository.submit(&mut request, Source::Schedule(&before, &after))?
    } else {
        repository.update_ticks(name, Some(&before), &after)?
    };
    if let Some(last) = after.last_missed.filter(|_| is_ours && after.missed > before.missed) {
        let missed = crate::text::count(after.missed - before.missed, "tick");
        tracing::warn!("{name} has missed {missed}, the last at {}", timestamp(last));
    }
    Ok(now)
}

fn time(timestamp: Timestamp) -> Time {
    Time(timestamp.as_microsecond().try_into().unwrap_or(0))
}
