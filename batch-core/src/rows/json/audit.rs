//! Checking the keys and strings that have gone to types which serde hides. Each place in the
//! documents has its trial once.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::RwLock;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::keys::refuse_near_miss;
use crate::rows::names::respellings;
use crate::rows::trial::{Heard, check_kept, is_at_risk};
use crate::rows::{CellError, Kind};
use crate::secret::quoted;

/// The string that stands for the decoy in a trial, and its JSON.
pub const DECOY_TEXT: &str = "\0decoy";
const DECOY_JSON: &str = r#""\u0000decoy""#;

const MOST_PLACES: usize = 1 << 14;
const MOST_DEPTH: usize = 128;
/// Beyond so many, an object's members or an array's elements are data, and all of one type.
const MOST_FIELDS: usize = 256;
const MOST_TUPLE: usize = 16;
/// Each trial reads the whole text again.
const MOST_RETRIED_BYTES: usize = 64 << 10;

/// Reads a text, and says whether it fits.
pub type Ask<'a> = &'a mut dyn FnMut(String) -> (bool, Heard);

/// What is known of each place, by a digest of the keys and tags that lead to it.
#[derive(Debug, Default)]
pub struct Audit(RwLock<HashMap<u64, Arc<Finding>>>);

#[derive(Debug)]
struct Finding {
    is_read: bool,
    is_tag: bool,
    kinds: Vec<Kind>,
    /// The field that a key misses by case or punctuation.
    near: Option<String>,
}

impl Audit {
    /// `text` fits its type.
    pub fn check(
        &self,
        text: &str,
        optional: Option<&[String]>,
        ask: Ask,
    ) -> Result<(), CellError> {
        Walk { audit: self, text, optional, ask }.value(text.trim_ascii(), None, 0, 0)
    }
}

struct Walk<'a, 'b> {
    audit: &'a Audit,
    text: &'a str,
    optional: Option<&'a [String]>,
    ask: Ask<'b>,
}

impl Walk<'_, '_> {
    /// `raw` and its `key` are parts of the text.
    fn value(
        &mut self,
        raw: &str,
        key: Option<&str>,
        place: u64,
        depth: usize,
    ) -> Result<(), CellError> {
        match raw.as_bytes().first() {
            _ if depth > MOST_DEPTH => Ok(()),
            Some(b'{') => self.object(raw, place, depth),
            Some(b'[') => {
                let elements: Vec<&RawValue> = serde_json::from_str(raw).unwrap_or_default();
                elements.iter().enumerate().try_for_each(|(index, element)| {
                    let place = xxh3_64_with_seed(&[index.min(MOST_TUPLE) as u8], place);
                    self.value(element.get(), None, place, depth + 1)
                })
            }
            Some(b'"') if !raw[1..].starts_with(char::is_lowercase) => {
                let text = unquoted(raw);
                if !is_at_risk(&text) {
                    return Ok(());
                }
                let mut finding = self.finding(place, key, raw);
                // Another variant of an `untagged` enum may have been there then.
                if !finding.is_read && self.text.len() < MOST_RETRIED_BYTES {
                    finding = self.try_out(key, raw).into();
                }
                check_kept(&finding.kinds, &text).map_err(|error| {
                    CellError::foreign(format_args!("{error}, found {}", quoted(&text)))
                })
            }
            _ => Ok(()),
        }
    }

    fn object(&mut self, raw: &str, mut place: u64, depth: usize) -> Result<(), CellError> {
        let members = serde_json::Deserializer::from_str(raw).deserialize_map(Members);
        let members = members.unwrap_or_default();
        for &(key, value) in members.iter().take(MOST_FIELDS) {
            let within = xxh3_64_with_seed(key.as_bytes(), place);
            if value.starts_with('"') && self.finding(within, Some(key), value).is_tag {
                place = xxh3_64_with_seed(value.as_bytes(), within);
            }
        }
        for (index, &(key, value)) in members.iter().enumerate() {
            let name = if index < MOST_FIELDS { key } else { "" };
            let place = xxh3_64_with_seed(name.as_bytes(), place);
            let finding = self.finding(place, Some(key), value);
            if let Some(field) = finding.near.as_ref().filter(|_| index < MOST_FIELDS)
                && !members.iter().any(|(key, _)| unquoted(key) == **field)
            {
                refuse_near_miss(&unquoted(key), field, self.optional)?;
            }
            if finding.is_read || value.starts_with('"') {
                self.value(value, Some(key), place, depth + 1)?;
            }
        }
        Ok(())
    }

    fn finding(&mut self, place: u64, key: Option<&str>, raw: &str) -> Arc<Finding> {
        if let Some(known) = self.audit.0.read().get(&place) {
            return known.clone();
        }
        let mut finding = self.try_out(key, raw);
        if let Some(key) = key.filter(|_| !finding.is_read) {
            let mut names = respellings(&unquoted(key)).into_iter();
            finding.near =
                names.find(|name| self.insert(key, &format!("\"{name}\"")).1.is_wanted());
        }
        let mut known = self.audit.0.write();
        if known.len() >= MOST_PLACES {
            known.clear();
        }
        known.entry(place).or_insert(finding.into()).clone()
    }

    fn try_out(&mut self, key: Option<&str>, raw: &str) -> Finding {
        let (fits, heard) = match key {
            Some(key) => self.insert(key, key),
            None => self.replace(self.range_of(raw), DECOY_JSON),
        };
        Finding {
            is_read: !fits || heard.is_wanted(),
            // The tag of an adjacently tagged enum complains where nobody hears.
            is_tag: heard.is_tag() || !(fits || heard.is_wanted() || raw.starts_with(|c| c != '"')),
            kinds: heard.kinds,
            near: None,
        }
    }

    /// Tries the decoy under `name`, just ahead of `key`.
    fn insert(&mut self, key: &str, name: &str) -> (bool, Heard) {
        let start = self.range_of(key).start;
        self.replace(start..start, &format!("{name}:{DECOY_JSON},"))
    }

    fn replace(&mut self, range: Range<usize>, with: &str) -> (bool, Heard) {
        (self.ask)([&self.text[..range.start], with, &self.text[range.end..]].concat())
    }

    fn range_of(&self, part: &str) -> Range<usize> {
        let start = part.as_ptr().addr() - self.text.as_ptr().addr();
        start..start + part.len()
    }
}

fn unquoted(raw: &str) -> std::borrow::Cow<'_, str> {
    match raw.contains('\\') {
        true => serde_json::from_str::<String>(raw).unwrap_or_default().into(),
        false => raw.trim_matches('"').into(),
    }
}

/// Gives an object's keys and values as they stand in the text.
struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(&'de str, &'de str)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let entries = std::iter::from_fn(|| map.next_entry::<&RawValue, &RawValue>().transpose());
        entries.map(|entry| entry.map(|(key, value)| (key.get(), value.get()))).collect()
    }
}
