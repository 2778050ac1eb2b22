//! What a type asks of its deserializer, learnt without any data. Aliases and newtypes, which
//! would fool a macro that reads the type's spelling, are seen through.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem::discriminant;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, Expected, IntoDeserializer, MapAccess, Visitor,
};

use super::read::Variant;
use super::{CellError, Field, Problem, known};

/// What a column holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// The type does not say.
    #[default]
    Unknown,
    /// A string.
    Text,
    /// A `PathBuf`.
    Path,
    /// A `bool`.
    Bool,
    /// A whole number.
    Integer {
        /// From 8 to 128.
        bits: u8,
        /// Whether it can be negative.
        signed: bool,
    },
    /// A binary fraction.
    Float {
        /// 32 or 64.
        bits: u8,
    },
    /// An exact number.
    Decimal,
    /// A day.
    Date,
    /// A time of day.
    Time,
    /// A day and a time, with no offset.
    DateTime,
    /// An instant.
    Timestamp,
    /// A byte string.
    Bytes,
    /// An enum with these variants.
    Choice(&'static [&'static str]),
    /// A struct with these fields and aliases.
    Struct(&'static [&'static str]),
    /// A tuple of this length.
    Tuple(usize),
    /// A map, or a struct that has a flattened field.
    Map,
    /// A list in a list, or an option in an option.
    Nested,
}

/// A type's outline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    /// Whether it is an `Option`.
    pub optional: bool,
    /// Whether it is a `Vec` or the like.
    pub list: bool,
    /// What is inside the option and the list, if any.
    pub kind: Kind,
}

impl Shape {
    /// That of `T`.
    pub fn of<T: DeserializeOwned>() -> Self {
        Self::at::<T>(&[])
    }

    /// That of the part of `T` to which these fields and variants lead.
    pub fn at<T: DeserializeOwned>(path: &[&str]) -> Self {
        probe::<T>(path).shape
    }
}

/// The name and shape of each field of the struct `T`, in order. `None` if it is no struct, or has
/// a flattened field.
pub fn schema<T: DeserializeOwned>() -> Option<Vec<(&'static str, Shape)>> {
    // Only the complaint about a doubled field tells its name from its aliases.
    let own_name = |alias, sample| {
        let twice = [(Field::plain(alias), Field::plain(sample)); 2];
        match T::deserialize(MapDeserializer::new(twice.into_iter())).err()?.problem() {
            Problem::Doubled(name) => Some(*name),
            _ => None,
        }
    };
    let column = |names: &'static [&'static str]| {
        let shape = Shape::at::<T>(&names[..1]);
        let choice = if let Kind::Choice([first, ..]) = shape.kind { first } else { "" };
        let mut samples = [choice, "0", "2000-01-01", "00:00", "2000-01-01T00:00Z"].into_iter();
        (samples.find_map(|sample| own_name(names[0], sample)).unwrap_or(names[0]), shape)
    };
    let is_struct = matches!(Shape::of::<T>(), Shape { kind: Kind::Struct(_), list: false, .. });
    is_struct.then(|| fields::<T>(None).into_iter().map(column).collect())
}

/// The names of each field of the struct `T`, or of that `variant` of it.
pub(super) fn fields<T: DeserializeOwned>(variant: Option<&str>) -> Vec<&'static [&'static str]> {
    if Shape::at::<T>(variant.as_slice()).list {
        Vec::new()
    } else {
        fields_at::<T>(variant.as_slice())
    }
}

/// The same for the struct, or list of them, to which `path` leads.
pub(super) fn fields_at<T: DeserializeOwned>(path: &[&str]) -> Vec<&'static [&'static str]> {
    let Kind::Struct(names) = Shape::at::<T>(path).kind else { return Vec::new() };
    let identity = |name| probe::<T>(&[path, &[name]].concat()).key;
    // Each name stands beside its aliases. A visitor that is written by hand may not tell.
    names.chunk_by(|a, b| identity(a).is_some() && identity(a) == identity(b)).collect()
}

#[derive(Default)]
pub(super) struct Found {
    pub shape: Shape,
    /// Whether the last struct or map has `#[derive(Deserialize)]`.
    pub is_derived: bool,
    /// The same for all names of the last field. `None` if the struct refuses the name.
    pub key: Option<u64>,
}

pub(super) fn probe<T: DeserializeOwned>(path: &[&str]) -> Found {
    let mut found = Found::default();
    let _ = T::deserialize(Probe(&mut found, path));
    found
}

/// With the path that is still ahead.
struct Probe<'a>(&'a mut Found, &'a [&'a str]);

impl Probe<'_> {
    fn found<'de, V: Visitor<'de>>(self, plainly: Kind, visitor: V) -> Result<V::Value, CellError> {
        self.0.shape.kind = match known::wanted_by::<V>() {
            _ if !self.1.is_empty() => Kind::Unknown,
            _ if known::described_by(&(&visitor as &dyn Expected).to_string()) == Kind::Path => {
                Kind::Path
            }
            Kind::Unknown => plainly,
            known => known,
        };
        self.0.is_derived = known::is_derived::<V>();
        Err(Problem::Nested.into())
    }

    fn descend(&mut self) -> Probe<'_> {
        self.0.shape = Shape::default();
        Probe(self.0, &self.1[1..])
    }
}

macro_rules! kinds {
    ($($($method:ident($($argument:tt: $type:ty),*))|+ => $kind:expr;)*) => {$($(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, CellError> {
            self.found($kind, visitor)
        }
    )+)*};
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = CellError;

    kinds! {
        deserialize_any() => Kind::Unknown;
        deserialize_char() | deserialize_str() | deserialize_string() => Kind::Text;
        deserialize_bytes() | deserialize_byte_buf() => Kind::Bytes;
        deserialize_bool() => Kind::Bool;
        deserialize_i8() => Kind::Integer { bits: 8, signed: true };
        deserialize_i16() => Kind::Integer { bits: 16, signed: true };
        deserialize_i32() => Kind::Integer { bits: 32, signed: true };
        deserialize_i64() => Kind::Integer { bits: 64, signed: true };
        deserialize_i128() => Kind::Integer { bits: 128, signed: true };
        deserialize_u8() => Kind::Integer { bits: 8, signed: false };
        deserialize_u16() => Kind::Integer { bits: 16, signed: false };
        deserialize_u32() => Kind::Integer { bits: 32, signed: false };
        deserialize_u64() => Kind::Integer { bits: 64, signed: false };
        deserialize_u128() => Kind::Integer { bits: 128, signed: false };
        deserialize_f32() => Kind::Float { bits: 32 };
        deserialize_f64() => Kind::Float { bits: 64 };
        deserialize_tuple(len: usize) => Kind::Tuple(len);
        deserialize_tuple_struct(_: &str, len: usize) => Kind::Tuple(len);
    }

    serde::forward_to_deserialize_any! { unit unit_struct identifier ignored_any }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, CellError> {
        self.0.is_derived = known::is_derived::<V>();
        match self.1 {
            [] => self.found(Kind::Struct(names), visitor),
            _ => visitor.visit_map(self),
        }
    }

    /// The path leads on to the values of a map, but not into a flattened struct.
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, CellError> {
        self.0.is_derived = known::is_derived::<V>();
        match self.1.is_empty() || self.0.is_derived {
            true => self.found(Kind::Map, visitor),
            false => visitor.visit_map(self),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        mut self,
        _: &str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, CellError> {
        match self.1 {
            [] => self.found(Kind::Choice(names), visitor),
            [name, ..] => visitor.visit_enum(Variant(name, self.descend())),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, CellError> {
        match std::mem::replace(&mut self.0.shape.optional, true) {
            true => self.found(Kind::Nested, visitor),
            false => visitor.visit_some(self),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, CellError> {
        match std::mem::replace(&mut self.0.shape.list, true) {
            true => self.found(Kind::Nested, visitor),
            false => visitor.visit_seq(SeqDeserializer::new([self].into_iter())),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, CellError> {
        visitor.visit_newtype_struct(self)
    }
}

impl<'de> MapAccess<'de> for Probe<'_> {
    type Error = CellError;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, CellError> {
        // A derived type makes a variant of an enum of it.
        let (key, mut hasher) = (seed.deserialize(Field::plain(self.1[0]))?, DefaultHasher::new());
        discriminant(&key).hash(&mut hasher);
        self.0.key = self.0.is_derived.then(|| hasher.finish());
        Ok(Some(key))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, CellError> {
        seed.deserialize(self.descend()).and_then(|_| Err(Problem::Nested.into()))
    }
}

impl IntoDeserializer<'_, CellError> for Probe<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
