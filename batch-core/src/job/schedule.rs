//! When a daemon starts a job by itself.

use serde::Serialize;

/// What `#[job(schedule = "..")]` declares. The macro has checked it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Schedule {
    /// The cron expression.
    pub cron: &'static str,
    /// The name of its time zone; `None` for the machine's own.
    pub timezone: Option<&'static str>,
    /// What becomes of ticks that could not be started in time.
    pub missed: Missed,
    /// The parameter that gets the tick.
    pub parameter: Option<&'static str>,
}

/// What becomes of the ticks that pass while no daemon runs, or while the last tick's run lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Missed {
    /// The latest is run as soon as possible, and the others are counted.
    Latest,
    /// All are run, in order.
    All,
    /// One that is over a minute late is only counted.
    Skip,
}

#[cfg(feature = "serve")]
impl Schedule {
    /// Its ticks after `time`, in order.
    ///
    /// A fixed time of day that daylight saving skips comes right after the gap, and one that it
    /// repeats comes only the first time.
    pub fn ticks_after(
        &self,
        time: jiff::Timestamp,
    ) -> impl Iterator<Item = jiff::ZonedDateTime> + use<> {
        ticks_after(self.cron, self.timezone, time)
    }
}

#[cfg(feature = "serve")]
pub(crate) fn ticks_after(
    cron: &str,
    timezone: Option<&str>,
    time: jiff::Timestamp,
) -> impl Iterator<Item = jiff::ZonedDateTime> + use<> {
    use croner::parser::{CronParser, FixedTimeRule};
    use jiff::tz::TimeZone;

    let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build();
    let zone = timezone.map_or_else(|| Ok(TimeZone::system()), TimeZone::get);
    let parts = parser.parse(cron).ok().zip(zone.ok());
    // A fraction of a second would carry over into the ticks.
    let time = jiff::Timestamp::from_second(time.as_second()).unwrap_or(time);
    parts.into_iter().flat_map(move |(cron, zone)| {
        let next = move |last: &jiff::ZonedDateTime| cron.find_next_occurrence(last, false).ok();
        std::iter::successors(Some(time.to_zoned_datetime(zone)), next).skip(1)
    })
}

impl std::fmt::Display for Schedule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ({})", self.cron, self.timezone.unwrap_or("local time"))
    }
}
