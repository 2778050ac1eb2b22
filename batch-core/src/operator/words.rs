//! Parts of reports as text for people, the same on the command line and in the console.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::Value as Json;

use super::ExecutionReport;

/// Crashed executions have no known length.
pub fn spent<'a>(executions: impl IntoIterator<Item = &'a ExecutionReport>) -> String {
    let length = |execution: &ExecutionReport| {
        let end = execution.ended.or_else(|| execution.status.is_running().then(Timestamp::now))?;
        Duration::try_from(end.duration_since(execution.started)).ok()
    };
    executions.into_iter().filter_map(length).reduce(|a, b| a + b).map(duration).unwrap_or_default()
}

pub fn local_time(time: Timestamp) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

pub fn duration(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{} ms", duration.as_millis()),
        1..60 => format!("{:.1} s", duration.as_secs_f64()),
        seconds @ 60..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
    }
}

/// A parameter as it is typed.
pub fn plain(value: &Json) -> String {
    match value {
        Json::String(text) => text.clone(),
        Json::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(" "),
        other => other.to_string(),
    }
}

/// The first paragraph of a doc comment, on one line.
pub fn summary(doc: &str) -> String {
    doc.split("\n\n").next().unwrap_or_default().replace('\n', " ").trim_end_matches('.').into()
}
