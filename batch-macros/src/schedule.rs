//! A job's `schedule`, `timezone` and `missed`.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Error, Ident, LitStr, Result};

use crate::errors::Errors;
use crate::tokens::option;

#[derive(Default)]
pub struct Schedule {
    pub cron: Option<LitStr>,
    pub timezone: Option<LitStr>,
    pub missed: Option<LitStr>,
}

impl Schedule {
    /// `scheduled` are the parameters that ask for the tick.
    pub fn emit(&self, scheduled: &[(&Ident, &str)], errors: &mut Errors) -> TokenStream {
        let Some(cron) = &self.cron else {
            let spans = self.timezone.iter().chain(&self.missed).map(LitStr::span);
            if let Some(span) = spans.chain(scheduled.iter().map(|(ident, _)| ident.span())).next()
            {
                errors.at(span, r#"this needs a schedule, as in `#[job(schedule = "0 2 * * *")]`"#);
            }
            return option(None::<bool>);
        };
        if let Some((ident, _)) = scheduled.get(1) {
            errors.on(ident, "only one parameter can get the scheduled time");
        }
        errors.keep(check(cron, self.timezone.as_ref()));
        let missed = match self.missed.as_ref().map(|missed| (missed.value(), missed)) {
            None => quote!(Latest),
            Some((name, _)) if name == "latest" => quote!(Latest),
            Some((name, _)) if name == "all" => quote!(All),
            Some((name, literal)) => {
                if name != "skip" {
                    errors.on(literal, r#"`missed` is "latest", "all" or "skip""#);
                }
                quote!(Skip)
            }
        };
        let timezone = option(self.timezone.as_ref());
        let parameter = option(scheduled.first().map(|(_, name)| name));
        option(Some(quote!(::batch_core::operator::Schedule {
            cron: #cron,
            timezone: #timezone,
            missed: ::batch_core::operator::Missed::#missed,
            parameter: #parameter,
        })))
    }
}

#[cfg(feature = "schedule")]
fn check(cron: &LitStr, timezone: Option<&LitStr>) -> Result<()> {
    if has_doubtful_weekday(&cron.value()) {
        return Err(Error::new(
            cron.span(),
            "weekday 1 is Sunday in Quartz, which this looks like, and Monday in cron; \
             name the days, as in SUN, MON-FRI or FRI#3",
        ));
    }
    let advice = r#"write minute, hour, day, month and weekday, as in "0 2 * * MON-FRI""#;
    let parsed = croner::parser::CronParser::new().parse(&cron.value()).map_err(|error| {
        Error::new(cron.span(), format!("{}; {advice}", error.to_string().trim_end_matches('.')))
    })?;
    // From a fixed day, so that a build does not depend on when it is made.
    if parsed.find_next_occurrence(&jiff::civil::date(2000, 1, 1).at(0, 0, 0, 0), true).is_err() {
        return Err(Error::new(cron.span(), format!("this time never comes; {advice}")));
    }
    match timezone.filter(|name| jiff::tz::TimeZone::get(&name.value()).is_err()) {
        Some(name) => Err(Error::new(
            name.span(),
            r#"unknown time zone; use an IANA name, such as "Asia/Tokyo" or "UTC""#,
        )),
        None => Ok(()),
    }
}

/// Whether it numbers a weekday, and has Quartz's `?` or year.
#[cfg(feature = "schedule")]
fn has_doubtful_weekday(cron: &str) -> bool {
    let fields: Vec<_> = cron.split_whitespace().collect();
    let (&[_, _, _, _, weekdays] | &[_, _, _, _, _, weekdays, ..]) = &fields[..] else {
        return false;
    };
    // What follows `#` or `/` is a count.
    let mut days = weekdays.split(',').filter_map(|days| days.split(['#', '/']).next());
    (cron.contains('?') || fields.len() == 7) && days.any(|days| days.contains(char::is_numeric))
}

#[cfg(not(feature = "schedule"))]
fn check(cron: &LitStr, _: Option<&LitStr>) -> Result<()> {
    Err(Error::new(
        cron.span(),
        "a schedule needs the daemon; turn on batch-core's feature `serve`",
    ))
}
