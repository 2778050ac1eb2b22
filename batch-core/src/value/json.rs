//! Stored values as people and scripts see them.

use ciborium::Value as Cbor;
use serde_json::Value as Json;

use super::{Value, decode};

/// What JSON has no spelling for (NaN, a huge integer, a key that is not text) becomes a string.
pub(crate) fn to_json(stored: &Value) -> Json {
    decode(stored).map_or(Json::Null, convert)
}

/// Only the size of a large value, since its JSON can take thirty times as much memory.
pub(crate) fn to_brief_json(stored: &Value) -> Json {
    match stored.0.len() / 1_000_000 {
        0 => to_json(stored),
        megabytes => format!("[a value of {megabytes} MB]").into(),
    }
}

fn convert(value: Cbor) -> Json {
    match value {
        Cbor::Bool(flag) => flag.into(),
        Cbor::Text(text) => text.into(),
        Cbor::Bytes(bytes) => bytes.into(),
        Cbor::Integer(integer) => {
            let integer = i128::from(integer);
            serde_json::Number::from_i128(integer)
                .map_or_else(|| integer.to_string().into(), Json::Number)
        }
        Cbor::Float(float) if float.is_finite() => float.into(),
        Cbor::Float(float) => float.to_string().into(),
        Cbor::Array(items) => items.into_iter().map(convert).collect(),
        Cbor::Map(entries) => entries.into_iter().map(|(k, v)| (key(k), convert(v))).collect(),
        big @ Cbor::Tag(..) => {
            let unsigned = big.deserialized::<u128>().map(|n| n.to_string());
            unsigned.or_else(|_| big.deserialized::<i128>().map(|n| n.to_string())).ok().into()
        }
        _ => Json::Null,
    }
}

fn key(key: Cbor) -> String {
    match convert(key) {
        Json::String(text) => text,
        other => other.to_string(),
    }
}
