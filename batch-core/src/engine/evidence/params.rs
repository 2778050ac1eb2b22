//! What a job's parameters say of its files.

use batch_store::Value;
use serde_json::Value as Json;

use crate::value::to_json;

/// This many digits are a date or a serial number.
const STAMP_DIGITS: usize = 6;

/// A parameter as it is typed: one text, or one for each item of a list.
pub(crate) fn texts_of(value: &Value) -> Vec<String> {
    let text = |json: Json| json.as_str().map_or_else(|| json.to_string(), Into::into);
    match to_json(value) {
        Json::Array(items) => items.into_iter().map(text).collect(),
        one => vec![text(one)],
    }
}

/// The digits of each date or serial number in `text`.
pub(crate) fn stamps_in(text: &str) -> impl Iterator<Item = String> {
    let runs = text.split(|c: char| !c.is_ascii_digit() && !"-_./:T".contains(c));
    runs.map(|run| run.replace(|c: char| !c.is_ascii_digit(), ""))
        .filter(|digits| digits.len() >= STAMP_DIGITS)
}
