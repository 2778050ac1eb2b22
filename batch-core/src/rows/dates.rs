//! Dates as people write them.

use std::borrow::Cow;

use anyhow::ensure;
use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime::{self, BrokenDownTime};

use super::Kind;

/// Spellings that can mean only one day. Day, month and year as three numbers is not among them.
const USUAL_DATES: [&str; 16] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%Y年%m月%d日",
    "%Y%m%d",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%d-%B-%Y",
    "%d/%b/%Y",
    "%d%b%Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%b %d %Y",
    "%B %d %Y",
    "%A, %B %d, %Y",
];
const USUAL_TIMES: [&str; 4] = ["%I:%M:%S %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M"];

const WITHOUT_OFFSET: &str = "a date or time without an offset (a `Timestamp` takes one)";
pub const WITHOUT_TIME: &str = "a date without a time of day";

/// A pattern such as `yyyyMMdd`, kept as its `strftime` form.
#[derive(Clone, Debug, serde::Serialize)]
pub struct DateFormat {
    pattern: String,
    strftime: String,
    has_time: bool,
    /// The first of the hundred years that `yy` stands for. Only readers have one.
    #[serde(skip)]
    years_from: Option<i16>,
}

impl DateFormat {
    pub fn new(pattern: &str, years_from: Option<i16>) -> Result<Self, String> {
        let (mut strftime, mut rest, mut quoted) = (String::new(), pattern, false);
        while let Some(c) = rest.chars().next() {
            let is_field = c.is_ascii_alphabetic() && !quoted;
            let len =
                if is_field { rest.len() - rest.trim_start_matches(c).len() } else { c.len_utf8() };
            let (part, after) = rest.split_at(len);
            quoted ^= c == '\'';
            strftime += match part {
                "'" => "",
                "%" => "%%",
                _ if !is_field => part,
                "yyyy" => "%Y",
                "yy" => "%y",
                "MMMM" => "%B",
                "MMM" => "%b",
                "MM" => "%m",
                "M" => "%-m",
                "dd" => "%d",
                "d" => "%-d",
                "HH" => "%H",
                "H" => "%-H",
                "hh" => "%I",
                "h" => "%-I",
                "mm" => "%M",
                "ss" => "%S",
                "SSS" => "%3f",
                "a" => "%p",
                "XXX" => "%:z",
                "XX" | "Z" => "%z",
                "X" => "%:::z",
                _ => {
                    return Err(format!(
                        "the date format {pattern:?} has an unknown part {part:?}; write as in yyyy-MM-dd HH:mm:ss"
                    ));
                }
            };
            rest = after;
        }
        let has = |parts: &[&str]| parts.iter().any(|part| strftime.contains(part));
        if !(has(&["%Y", "%y"]) && has(&["%m", "%-m", "%b", "%B"]) && has(&["%d", "%-d"])) {
            return Err(format!(
                "the date format {pattern:?} needs a year (yyyy), a month (MM) and a day (dd)"
            ));
        }
        let (has_time, years_from) =
            (has(&["%H", "%-H", "%I", "%-I"]), years_from.filter(|_| has(&["%y"])));
        Ok(Self { pattern: pattern.into(), has_time, strftime, years_from })
    }

    fn has_offset(&self) -> bool {
        ["%:z", "%z", "%:::z"].iter().any(|part| self.strftime.contains(part))
    }

    /// Fails if reading by it would mean a guess.
    pub fn check_century(&self) -> anyhow::Result<()> {
        ensure!(
            !self.strftime.contains("%y") || matches!(self.years_from, Some(100..=9900)),
            "the date format {:?} leaves the century open; declare the earliest year that the file \
             can hold, as in `.years_from(1930)` for 1930 to 2029",
            self.pattern
        );
        Ok(())
    }
}

/// A date with any time of day, by the `declared` formats or else a usual one; or what was expected.
pub fn parse_date(text: &str, declared: &[DateFormat]) -> Result<(Date, Option<Time>), String> {
    let text = text.trim();
    let by = |format: &str, least_year, years_from: Option<i16>| {
        let (mut parsed, len) = BrokenDownTime::parse_prefix(format, text).ok()?;
        set_century(&mut parsed, years_from)?;
        let date = parsed.to_date().ok().filter(|date| date.year() >= least_year)?;
        let Some(rest) = text.get(len..).filter(|rest| !rest.is_empty()) else {
            return Some((date, parsed.hour().and_then(|_| parsed.to_time().ok())));
        };
        let time = rest.strip_prefix([' ', 'T']).filter(|_| parsed.hour().is_none())?;
        USUAL_TIMES
            .iter()
            .find_map(|format| strtime::parse(format, time).ok()?.to_time().ok())
            .map(|time| (date, Some(time)))
    };
    let mut readings = declared
        .iter()
        .filter(|format| !format.has_offset())
        .filter_map(|format| by(&format.strftime, 100, format.years_from));
    match readings.next() {
        Some(first) if readings.all(|other| other == first) => return Ok(first),
        Some(_) => return Err("a date that only one of the declared formats fits".into()),
        None => {}
    }
    // A short year would let `01/02/03` through, and eight digits may well begin with the day.
    let least_year = |format: &str| match format {
        "%Y%m%d"
            if text.bytes().take_while(u8::is_ascii_digit).count() == 8
                && text.starts_with(['1', '2', '9']) =>
        {
            1300
        }
        "%Y%m%d" => i16::MAX,
        "%Y-%m-%d" if text.as_bytes().get(4) == Some(&b'-') => 0,
        _ => 1000,
    };
    // Where a format is declared, only the standard one stands beside it.
    let usual = if declared.is_empty() { &USUAL_DATES[..] } else { &USUAL_DATES[..1] };
    usual.iter().find_map(|format| by(format, least_year(format), None)).ok_or_else(|| match declared {
        _ if offset_start(text).is_some() || text.ends_with('Z') => WITHOUT_OFFSET.into(),
        [] => "a date such as 2027-01-31 (for another order, add `.date_format(\"dd/MM/yyyy\")` or the like)".into(),
        _ => format!("a date as {}", declared.iter().map(|format| &*format.pattern).collect::<Vec<_>>().join(" or ")),
    })
}

fn set_century(parsed: &mut BrokenDownTime, years_from: Option<i16>) -> Option<()> {
    let Some((first, year)) = years_from.zip(parsed.year()) else { return Some(()) };
    parsed.set_year(Some(first + (year - first).rem_euclid(100))).ok()
}

/// An instant as jiff reads it, from one that may be in a `declared` format or end with `UTC`; or what was
/// expected.
#[inline]
pub fn standard_timestamp<'a>(
    text: &'a str,
    declared: &[DateFormat],
) -> Result<Cow<'a, str>, String> {
    let text = text.trim();
    match declared.is_empty() && !text.ends_with(['C', 'T']) {
        true => Ok(text.into()),
        false => unusual_timestamp(text, declared),
    }
}

fn unusual_timestamp<'a>(text: &'a str, declared: &[DateFormat]) -> Result<Cow<'a, str>, String> {
    let in_utc = ["UTC", "GMT", "Z"].iter().find_map(|zone| text.strip_suffix(zone));
    let by = |format: &DateFormat, text: &str| {
        let mut parsed = strtime::parse(&format.strftime, text).ok()?;
        set_century(&mut parsed, format.years_from).and_then(|()| parsed.to_timestamp().ok())
    };
    let mut readings =
        declared.iter().filter(|format| format.has_offset()).filter_map(|format| match in_utc {
            Some(local) => {
                ["+00:00", "+0000"].iter().find_map(|zero| by(format, &[local, zero].concat()))
            }
            None => by(format, text),
        });
    match readings.next() {
        Some(first) if readings.all(|other| other == first) => return Ok(first.to_string().into()),
        Some(_) => return Err("a time that only one of the declared formats fits".into()),
        None => {}
    }
    match (
        in_utc,
        parse_date(text, declared).or_else(|what| parse_date(in_utc.ok_or(what)?, declared)),
    ) {
        (Some(_), Ok((date, Some(time)))) => Ok(format!("{}Z", date.to_datetime(time)).into()),
        (None, Ok(_)) => {
            Err("a time with an offset or `UTC` after it (a `DateTime` needs neither)".into())
        }
        (Some(_), Err(what)) if !text.ends_with('Z') => Err(what),
        _ => Ok(text.into()),
    }
}

/// Where the offset or time zone starts, if `text` is an ISO 8601 date and time that has one.
#[inline]
pub fn offset_start(text: &str) -> Option<usize> {
    let bytes = text.as_bytes();
    let date = match bytes {
        [b'0'..=b'9', _, _, _, b'-', _, _, b'-', _, _, b'T' | b't' | b' ', ..] => 11,
        [b'0'..=b'9', _, _, _, _, _, _, b'0'..=b'9', b'T' | b't' | b' ', ..] => 9,
        _ => return None,
    };
    let time = bytes[date..].iter().position(|byte| !matches!(byte, b'0'..=b':' | b'.' | b','))?;
    (time > 0 && matches!(bytes[date + time], b'+' | b'-' | b'[')).then_some(date + time)
}

/// What was expected, if jiff would drop a part of the ISO 8601 `text` to make the `wanted` type.
#[inline]
pub fn check_whole(wanted: Kind, text: &str) -> Result<(), &'static str> {
    let has_time = || text.parse().is_ok_and(|moment: DateTime| moment.time() != Time::midnight());
    match wanted {
        Kind::Date | Kind::DateTime if offset_start(text).is_some() => Err(WITHOUT_OFFSET),
        Kind::Date if text.len() > 10 && has_time() => Err(WITHOUT_TIME),
        Kind::Time if text.contains(['+', '-', '[']) && text.trim().parse::<Time>().is_ok() => {
            Err("a time of day without a date or an offset")
        }
        _ => Ok(()),
    }
}

/// A date or date and time, given in its standard form, in the first `declared` format for its kind.
pub fn format_date(standard: &str, declared: &[DateFormat]) -> Option<String> {
    let format = declared
        .iter()
        .find(|format| !format.has_offset() && format.has_time == standard.contains('T'))?;
    let moment: DateTime = standard.parse().ok()?;
    strtime::format(&format.strftime, moment).ok()
}

/// An instant in UTC, in the first `declared` format that has an offset.
pub fn format_timestamp(standard: &str, declared: &[DateFormat]) -> Option<String> {
    let format = declared.iter().find(|format| format.has_offset())?;
    strtime::format(&format.strftime, standard.parse::<Timestamp>().ok()?).ok()
}
