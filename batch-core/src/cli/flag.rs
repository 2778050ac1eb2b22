//! What the commands build their flags from.

use clap::{Arg, ArgAction};
use jiff::{Span, SpanRelativeTo};

pub fn flag(name: &'static str, help: &'static str) -> Arg {
    Arg::new(name).long(name).help(help).action(ArgAction::SetTrue)
}

pub fn option(name: &'static str, value: &'static str, help: &'static str) -> Arg {
    Arg::new(name).long(name).value_name(value).help(help)
}

pub fn age(text: &str) -> Result<std::time::Duration, String> {
    let duration =
        text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    duration
        .and_then(TryInto::try_into)
        .map_err(|_| "expected weeks, days, hours, minutes or seconds, such as 30d or 12h".into())
}
