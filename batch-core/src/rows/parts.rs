//! Taking a nested cell apart, and putting one together.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{Cell, CellError};

/// What a [`Cell`] holds.
#[derive(Clone, Debug, PartialEq)]
pub enum Parts<'a> {
    /// One value.
    Plain,
    /// A list or tuple.
    List(Vec<Cell<'a>>),
    /// A struct or map, in its order.
    Record(Vec<(String, Cell<'a>)>),
}

impl Cell<'_> {
    /// Its parts. A number among them has all its digits, and a decimal or date is `Text`.
    #[inline]
    pub fn parts(&self) -> Result<Parts<'_>, CellError> {
        match self {
            Self::Json(json) => parts_of(json).map_err(CellError::foreign),
            _ => Ok(Parts::Plain),
        }
    }

    /// Appends it as JSON, for a part of a [`Cell::Json`]. A `Decimal` is a string.
    pub fn append_json(&self, out: &mut String) {
        match self {
            Self::Json(json) => out.push_str(json),
            other => out.push_str(&other.to_json().to_string()),
        }
    }
}

fn parts_of(json: &str) -> serde_json::Result<Parts<'_>> {
    Ok(match json.as_bytes().first() {
        Some(b'[') => Parts::List(
            serde_json::from_str::<Vec<_>>(json)?
                .into_iter()
                .map(cell)
                .collect::<Result<_, _>>()?,
        ),
        Some(b'{') => {
            Parts::Record(serde_json::Deserializer::from_str(json).deserialize_map(InOrder)?)
        }
        _ => Parts::Plain,
    })
}

fn cell(raw: &RawValue) -> serde_json::Result<Cell<'_>> {
    Ok(match raw.get() {
        "null" => Cell::Null,
        truth @ ("true" | "false") => Cell::Bool(truth == "true"),
        json if json.starts_with(['[', '{']) => Cell::Json(json.into()),
        text if text.starts_with('"') => Cell::Text(
            serde_json::from_str(text)
                .map(Cow::Borrowed)
                .or_else(|_| serde_json::from_str(text).map(Cow::Owned))?,
        ),
        float if float.contains(['.', 'e', 'E']) => Cell::Float(serde_json::from_str(float)?),
        whole => whole.parse().map_or(Cell::Decimal(whole.into()), Cell::Int),
    })
}

struct InOrder;

impl<'de> Visitor<'de> for InOrder {
    type Value = Vec<(String, Cell<'de>)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut entries = Vec::new();
        while let Some((name, raw)) = map.next_entry()? {
            entries.push((name, cell(raw).map_err(serde::de::Error::custom)?));
        }
        Ok(entries)
    }
}
