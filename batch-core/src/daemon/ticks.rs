//! Turning the ticks of schedules into requests, each once.
//!
//! A tick's request is committed together with how far the schedule has been followed, and only if
//! no other daemon has moved that on.

use std::collections::{HashMap, HashSet};

use batch_store::{Request, Submitter, Ticks, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ZonedDateTime};
use serde::Serialize;

use crate::job::schedule::ticks_after;
use crate::job::{JobDefinition, Params};
use crate::operator::{Missed, Operator, OperatorError, RunOptions, Schedule, timestamp};

type Result<T> = std::result::Result<T, OperatorError>;

/// With `missed = "skip"`, a tick may be this late.
const GRACE: SignedDuration = SignedDuration::from_mins(1);
const LOOK_AGAIN: SignedDuration = SignedDuration::from_secs(10);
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
    let next = stored.as_ref().map_or_else(
        || schedule.ticks_after(Timestamp::now()).next(),
        |ticks| upcoming(ticks).next(),
    );
    let ticks = stored.unwrap_or_default();
    Ok(Some(Standing {
        next: next.map(|tick| tick.timestamp()),
        missed: ticks.missed,
        last_missed: ticks.last_missed.map(timestamp),
        last_request: ticks.request,
    }))
}

fn upcoming(ticks: &Ticks) -> impl Iterator<Item = ZonedDateTime> + use<> {
    ticks_after(&ticks.cron, ticks.timezone.as_deref(), timestamp(ticks.through))
}

/// Finds out at once, rather than at night, if a tick could not start the job.
pub fn check(operator: &Operator, job: &JobDefinition) -> Result<()> {
    let Some(schedule) = job.schedule else { return Ok(()) };
    let unfit = |why: String| {
        OperatorError::Invalid(format!("the schedule of {} cannot start it: {why}", job.graph.name))
    };
    let ticks = samples(schedule);
    if ticks.is_empty() {
        tracing::warn!("the schedule of {} has no more ticks", job.graph.name);
    }
    let drafts =
        ticks.iter().map(|tick| draft(operator, job, schedule, tick)).collect::<Result<Vec<_>>>();
    let drafts =
        operator.check_secrets(job).and(drafts).map_err(|error| unfit(error.to_string()))?;
    let identities: HashSet<_> = drafts.iter().map(|draft| &draft.identity).collect();
    if !job.repeatable && identities.len() < drafts.len() {
        return Err(unfit(
            "its parameter does not tell one tick from the next; make it a `Timestamp`".into(),
        ));
    }
    Ok(())
}

/// The next ticks, and those an hour apart at the next changes of the clock, which may look alike.
fn samples(schedule: Schedule) -> Vec<ZonedDateTime> {
    let mut ticks: Vec<_> = schedule.ticks_after(Timestamp::now()).take(3).collect();
    let Some(zone) = ticks.first().map(|tick| tick.time_zone().clone()) else { return ticks };
    for change in zone.following(Timestamp::now()).take(2) {
        for seconds in [3601, 1] {
            let before = change.timestamp().checked_sub(SignedDuration::from_secs(seconds));
            ticks.extend(before.ok().and_then(|before| schedule.ticks_after(before).next()));
        }
    }
    ticks.sort_by_key(ZonedDateTime::timestamp);
    ticks.dedup_by_key(|tick| tick.timestamp());
    ticks
}

/// Makes this the schedule that all daemons follow, from now on. What the last one still owed is missed.
fn register(operator: &Operator, job: &str, schedule: Schedule) -> Result<()> {
    let timezone = schedule
        .timezone
        .map(String::from)
        .or_else(|| TimeZone::system().iana_name().map(String::from));
    loop {
        let stored = operator.repository.ticks(job)?;
        let ours = Ticks {
            cron: schedule.cron.into(),
            timezone: timezone.clone(),
            ..stored.clone().unwrap_or_default()
        };
        match &stored {
            Some(same) if *same == ours => return Ok(()),
            Some(old) => tracing::warn!(
                "the schedule of {job} was {} in {}, and is {schedule} from now on",
                old.cron,
                old.timezone.as_deref().unwrap_or("local time")
            ),
            None => {}
        }
        let now = Timestamp::now();
        let mut begun = Ticks { through: ours.through.max(time(now)), ..ours };
        let owed = stored.iter().flat_map(upcoming).take_while(|tick| tick.timestamp() <= now);
        owed.take(MOST_AT_ONCE).for_each(|tick| miss(&mut begun, &tick));
        if operator.repository.update_ticks(job, stored.as_ref(), &begun)? {
            log_missed(job, &stored.unwrap_or_default(), &begun);
            return Ok(());
        }
    }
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
            if !self.0.contains_key(name) {
                register(operator, name, schedule)?;
            }
            let due = self.0.entry(name).or_insert(now);
            if *due <= now {
                // Another daemon may change the schedule, and an error must not stop the other jobs'.
                *due = now + LOOK_AGAIN;
                *due = follow(operator, job, schedule, now)?.min(*due);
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
    let Some(before) = repository.ticks(name)? else {
        return register(operator, name, schedule).map(|()| now);
    };
    let mut ticks = upcoming(&before).peekable();
    let Some(mut tick) = ticks.next() else { return Ok(Timestamp::MAX) };
    if tick.timestamp() > now {
        return Ok(tick.timestamp());
    }
    let last = before.request.map(|number| repository.request(number)).transpose()?.flatten();
    if last.is_some_and(|last| last.state.is_open()) {
        return Ok(now + WAIT_FOR_LAST);
    }

    let (mut after, mut is_wanted) = (before.clone(), true);
    for count in 1.. {
        let is_due =
            |next: &ZonedDateTime| schedule.missed != Missed::All && next.timestamp() <= now;
        let Some(next) = ticks.next_if(is_due) else { break };
        if count == MOST_AT_ONCE {
            is_wanted = false;
            break;
        }
        miss(&mut after, &std::mem::replace(&mut tick, next));
    }
    is_wanted &= schedule.missed != Missed::Skip || now.duration_since(tick.timestamp()) <= GRACE;
    if !is_wanted {
        miss(&mut after, &tick);
    }
    after.through = time(tick.timestamp());
    let is_ours = if is_wanted {
        let mut request =
            Request { tick: Some(after.through), ..draft(operator, job, schedule, &tick)? };
        repository.submit(&mut request, Submitter::Schedule(&before, &after))?
    } else {
        repository.update_ticks(name, Some(&before), &after)?
    };
    if is_ours {
        log_missed(name, &before, &after);
    }
    Ok(now)
}

fn miss(ticks: &mut Ticks, tick: &ZonedDateTime) {
    (ticks.missed, ticks.last_missed) = (ticks.missed + 1, Some(time(tick.timestamp())));
}

fn log_missed(job: &str, before: &Ticks, after: &Ticks) {
    if let Some(last) = after.last_missed.filter(|_| after.missed > before.missed) {
        let missed = crate::text::count(after.missed - before.missed, "tick");
        tracing::warn!("{job} has missed {missed}, the last at {}", timestamp(last));
    }
}

fn time(timestamp: Timestamp) -> Time {
    Time(timestamp.as_microsecond().try_into().unwrap_or(0))
}
