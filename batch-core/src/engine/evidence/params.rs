//! What a job's parameters say of its files.

use std::path::Path;

use batch_store::Value;
use serde_json::Value as Json;

use crate::location;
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

/// Whether a parameter's `text` is `path` or a folder above it, or is what a part of it is made of.
pub(crate) fn names(text: &str, path: &Path) -> bool {
    if location::absolute(text).is_ok_and(|named| path.starts_with(named)) {
        return true;
    }
    let whole = path.to_string_lossy();
    let (folders, file) = whole.rsplit_once('/').unwrap_or_default();
    let is_among = |text: Vec<String>, path: Vec<String>| {
        !text.is_empty() && path.windows(text.len()).any(|part| part == text)
    };
    let is_stamp = text.bytes().filter(u8::is_ascii_digit).count() >= STAMP_DIGITS;
    let stem = file.split('.').next().unwrap_or_default();
    !text.contains('/')
        && ((is_stamp && (whole.contains(text) || whole.contains(&text.replace('-', ""))))
            || is_among(words(text).collect(), words(folders).collect())
            || is_among(syllables(text), syllables(stem)))
}

fn words(text: &str) -> impl Iterator<Item = String> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(plain)
}

/// As [`words`], but letters are parted from digits, as in `day02`.
fn syllables(text: &str) -> Vec<String> {
    let chars = Vec::from_iter(text.chars());
    let runs = chars.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.flat_map(|run| words(&String::from_iter(run)).collect::<Vec<_>>()).collect()
}

/// Without capitals and padding.
fn plain(word: &str) -> String {
    word.trim_start_matches('0').to_lowercase()
}
