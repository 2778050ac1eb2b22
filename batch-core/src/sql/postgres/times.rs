//! Dates and times, which the server counts from the year 2000. Its range is wider than jiff's,
//! and tables do hold `infinity` and the last second of 9999, so text can have all of it.

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::temporal::Pieces;
use jiff::{SignedDuration, Timestamp};

use crate::rows::{Cell, CellError};

const EPOCH: DateTime = DateTime::constant(2000, 1, 1, 0, 0, 0, 0);
const DAY: i64 = 86_400_000_000;
/// The calendar repeats after 400 years.
const CYCLE_DAYS: i64 = 146_097;
const END_OF_DAY: &str = "24:00:00";

/// How many microseconds a column tells apart.
#[derive(Clone, Copy)]
pub struct Unit(i64);

impl Unit {
    pub fn of(modifier: i32) -> Self {
        Self(u32::try_from(modifier).map_or(1, |digits| 10i64.pow(6 - digits.min(6))))
    }

    /// The server would round, and so turn 23:59:59.7 into the next day.
    fn cut(self, duration: SignedDuration) -> i64 {
        duration.as_nanos().div_euclid(i128::from(self.0) * 1000) as i64 * self.0
    }
}

pub fn encode_date(cell: &Cell) -> Result<i32, CellError> {
    let days = |cell: &Cell| Ok(cell.parse::<Date>()?.duration_since(EPOCH.date()).as_hours() / 24);
    match in_any_year(cell, 1, days)? {
        i64::MAX => Ok(i32::MAX),
        i64::MIN => Ok(i32::MIN),
        days => days.try_into().map_err(|_| too_late()),
    }
}

pub fn encode_time(cell: &Cell, unit: Unit) -> Result<i64, CellError> {
    match cell.text()?.trim() {
        text if text.contains(['+', '-', 'Z']) => Err(CellError::expected(
            "a time of day with no date or offset, which this column cannot keep",
        )),
        END_OF_DAY => Ok(DAY),
        _ => Ok(unit.cut(cell.parse::<Time>()?.duration_since(Time::MIN))),
    }
}

pub fn encode_civil(cell: &Cell, unit: Unit) -> Result<i64, CellError> {
    in_any_year(cell, DAY, |cell| Ok(unit.cut(civil(cell)?.duration_since(EPOCH))))
}

pub fn encode_instant(cell: &Cell, unit: Unit) -> Result<i64, CellError> {
    in_any_year(cell, DAY, |cell| {
        let instant = cell.text()?.trim().parse::<Timestamp>().map_err(|_| {
            CellError::expected("a time with its offset from UTC, such as 2027-01-31T09:00:00Z")
        })?;
        Ok(unit.cut(instant.as_duration() - SignedDuration::from_secs(946_684_800)))
    })
}

/// Lets `count`, which makes `per_day` of a day, see only ordinary years.
fn in_any_year(
    cell: &Cell,
    per_day: i64,
    count: impl Fn(&Cell) -> Result<i64, CellError>,
) -> Result<i64, CellError> {
    let text = cell.text()?;
    let text = text.trim();
    let year = text.match_indices('-').find(|(at, _)| *at > 3);
    let year = year.and_then(|(at, _)| Some((text[..at].parse::<i32>().ok()?, &text[at..])));
    match year {
        _ if text.eq_ignore_ascii_case("infinity") => Ok(i64::MAX),
        _ if text.eq_ignore_ascii_case("-infinity") => Ok(i64::MIN),
        Some((year @ (..0 | 9999..), rest)) => {
            let near = count(&Cell::Text(format!("{}{rest}", 2000 + year.rem_euclid(400)).into()))?;
            let days = i64::from(year.div_euclid(400) - 5) * CYCLE_DAYS;
            days.checked_mul(per_day).and_then(|far| far.checked_add(near)).ok_or_else(too_late)
        }
        _ => count(cell),
    }
}

fn too_late() -> CellError {
    CellError::expected("a year that the column can hold")
}

/// The server would drop an offset without a word.
fn civil(cell: &Cell) -> Result<DateTime, CellError> {
    let text = cell.text()?;
    let Some(pieces) = Pieces::parse(text.trim()).ok().filter(|pieces| pieces.offset().is_some())
    else {
        return cell.parse();
    };
    if pieces.to_numeric_offset().is_some_and(|offset| offset.seconds() != 0) {
        return Err(CellError::expected(
            "a time with no offset from UTC, which this column cannot keep",
        ));
    }
    Ok(pieces.date().to_datetime(pieces.time().unwrap_or_default()))
}

pub fn decode_date(days: i32) -> Option<String> {
    let later = |days| EPOCH.date().checked_add(SignedDuration::from_hours(days * 24)).ok();
    match (days, i64::from(days)) {
        (i32::MAX, _) => Some("infinity".into()),
        (i32::MIN, _) => Some("-infinity".into()),
        (_, days) => later(days).map(|date| date.to_string()).or_else(|| {
            let near = later(days % CYCLE_DAYS)?;
            let year = i64::from(near.year()) + days / CYCLE_DAYS * 400;
            Some(format!("{year}-{:02}-{:02}", near.month(), near.day()))
        }),
    }
}

pub fn decode_time(micros: i64) -> Option<String> {
    let time = Time::MIN.checked_add(SignedDuration::from_micros(micros));
    time.map(|time| time.to_string()).ok().or_else(|| (micros == DAY).then(|| END_OF_DAY.into()))
}

pub fn decode_moment(micros: i64, zone: &str) -> Option<String> {
    match micros {
        i64::MAX => decode_date(i32::MAX),
        i64::MIN => decode_date(i32::MIN),
        _ => {
            let date = decode_date(micros.div_euclid(DAY).try_into().ok()?)?;
            Some(date + "T" + &decode_time(micros.rem_euclid(DAY))? + zone)
        }
    }
}
