//! Rows whose columns and types are not known in advance.

use std::fmt;

use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A row of any columns: each name with its value, in the file's order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TypedRow(pub Vec<(String, Value)>);

/// A value of a [`TypedRow`].
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Value {
    /// No value.
    #[default]
    Null,
    /// True or false.
    Bool(bool),
    /// A whole number.
    Int(i128),
    /// A finite binary fraction.
    Float(f64),
    /// Also a decimal, a date or time in ISO 8601, `NaN`, `inf`, and bytes that are UTF-8.
    Text(String),
    /// Also other bytes.
    List(Vec<Value>),
    /// A structure or a map.
    Record(TypedRow),
}

impl TypedRow {
    /// The value in the column with exactly this name.
    pub fn get(&self, column: &str) -> Option<&Value> {
        self.0.iter().find(|(name, _)| name == column).map(|(_, value)| value)
    }
}

impl Serialize for TypedRow {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

impl<'de> Deserialize<'de> for TypedRow {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match deserializer.deserialize_map(Anything)? {
            Value::Record(row) => Ok(row),
            _ => Err(Error::custom("expected named fields")),
        }
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_option(Anything)
    }
}

struct Anything;

macro_rules! visit {
    ($($method:ident($($argument:ident: $type:ty)?) => $value:expr;)*) => {$(
        fn $method<E: Error>(self, $($argument: $type)?) -> Result<Value, E> {
            Ok($value)
        }
    )*};
}

impl<'de> Visitor<'de> for Anything {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    visit! {
        visit_none() => Value::Null;
        visit_unit() => Value::Null;
        visit_bool(value: bool) => Value::Bool(value);
        visit_i64(value: i64) => Value::Int(value.into());
        visit_u64(value: u64) => Value::Int(value.into());
        visit_i128(value: i128) => Value::Int(value);
        visit_f64(value: f64) => if value.is_finite() { Value::Float(value) } else { Value::Text(value.to_string()) };
        visit_str(text: &str) => Value::Text(text.into());
        visit_bytes(bytes: &[u8]) => match str::from_utf8(bytes) {
            Ok(text) => Value::Text(text.into()),
            Err(_) => Value::List(bytes.iter().map(|&byte| Value::Int(byte.into())).collect()),
        };
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let entries = std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>();
        entries.map(|entries| Value::Record(TypedRow(entries)))
    }
}
