//! The layer between serde_json and a type, which sees every value.

use std::fmt;

use serde::de::{
    self, Deserialize, DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess,
    VariantAccess, Visitor,
};
use serde_json::value::RawValue;

use super::keys::Object;
use super::{Document, audit};
use crate::rows::dates::check_whole;
use crate::rows::numbers::{is_rounded_by_decimal, too_long};
use crate::rows::trial::{DECOY, is_listening, meet_hidden};
use crate::rows::{CellError, Field, Kind, known};

/// Goes around serde_json's deserializer, and around all that leads from it to a nested value. Its
/// errors are our own, which a trial can hear.
pub struct Exact<'a, T>(T, &'a Document<'a>);

impl<'a> Document<'a> {
    /// `json` reads this document's text.
    #[inline]
    pub fn around<T>(&'a self, json: T) -> Exact<'a, T> {
        Exact(json, self)
    }
}

/// A visitor, with what it has asked for.
struct Checked<'a, V>(V, &'a Document<'a>, Asked);

enum Asked {
    Anything,
    Struct(&'static [&'static str]),
    Type,
}

fn read_decimal<'de, D: Deserializer<'de>, V: Visitor<'de>>(
    json: D,
    visitor: V,
) -> Result<V::Value, CellError> {
    let raw = Box::<RawValue>::deserialize(json).map_err(CellError::foreign)?;
    let (raw, bare) = (raw.get(), raw.get().trim_matches('"'));
    if !bare.is_empty() && bare.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'-' | b'.')) {
        Field::exact(bare).deserialize_any(visitor)
    } else if is_rounded_by_decimal(bare) {
        Err(too_long())
    } else if raw.starts_with(|first: char| first.is_ascii_digit() || first == '-') {
        visitor.visit_str(raw)
    } else {
        let other = raw.parse::<serde_json::Value>();
        other.and_then(|other| other.deserialize_any(visitor)).map_err(CellError::foreign)
    }
}

macro_rules! deserialize {
    ($($method:ident($($argument:ident: $type:ty),*))* => $asked:expr) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, CellError> {
            if known::wanted_by::<V>() == Kind::Decimal {
                return read_decimal(self.0, visitor);
            }
            if known::is_hidden::<V>() {
                meet_hidden();
            }
            self.0.$method($($argument,)* Checked(visitor, self.1, $asked)).map_err(CellError::foreign)
        }
    )*};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Exact<'_, D> {
    type Error = CellError;

    deserialize! { deserialize_any() => Asked::Anything }

    deserialize! {
        deserialize_struct(name: &'static str, fields: &'static [&'static str]) => Asked::Struct(fields)
    }

    deserialize! {
        deserialize_bool() deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64()
        deserialize_i128() deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64()
        deserialize_u128() deserialize_f32() deserialize_f64() deserialize_char() deserialize_str()
        deserialize_string() deserialize_bytes() deserialize_byte_buf() deserialize_unit()
        deserialize_seq() deserialize_map() deserialize_identifier() deserialize_ignored_any()
        deserialize_unit_struct(name: &'static str)
        deserialize_newtype_struct(name: &'static str)
        deserialize_tuple(len: usize)
        deserialize_tuple_struct(name: &'static str, len: usize)
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
        => Asked::Type
    }

    /// rust_decimal has visitors for options too, which come back for the number.
    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, CellError> {
        self.0.deserialize_option(Checked(visitor, self.1, Asked::Type)).map_err(CellError::foreign)
    }
}

macro_rules! visit {
    ($($plain:ident($($value:ident: $type:ty)?))*; $($text:ident($string:ty))*; $($nested:ident($access:ident))*) => {
        $(#[inline]
        fn $plain<E: de::Error>(self, $($value: $type)?) -> Result<V::Value, E> {
            self.0.$plain($($value)?)
        })*
        $(#[inline]
        fn $text<E: de::Error>(self, text: $string) -> Result<V::Value, E> {
            check_whole(known::wanted_by::<V>(), &text).map_err(|what| E::custom(format_args!("expected {what}")))?;
            if known::wanted_by::<V>() == Kind::Timestamp {
                return Field::plain(&text).deserialize_any(self.0).map_err(E::custom);
            }
            if text == audit::DECOY_TEXT && is_listening() {
                return DECOY.deserialize_any(self.0).map_err(E::custom);
            }
            self.0.$text(text)
        })*
        $(#[inline]
        fn $nested<A: $access<'de>>(self, access: A) -> Result<V::Value, A::Error> {
            self.0.$nested(self.1.around(access)).map_err(de::Error::custom)
        })*
    };
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Checked<'_, V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.expecting(f)
    }

    visit! {
        visit_bool(value: bool) visit_i64(value: i64) visit_i128(value: i128) visit_u64(value: u64)
        visit_u128(value: u128) visit_bytes(value: &[u8]) visit_borrowed_bytes(value: &'de [u8])
        visit_none() visit_unit();
        visit_str(&str) visit_borrowed_str(&'de str) visit_string(String);
        visit_some(Deserializer) visit_newtype_struct(Deserializer) visit_seq(SeqAccess)
        visit_enum(EnumAccess)
    }

    #[inline]
    fn visit_f64<E: de::Error>(self, value: f64) -> Result<V::Value, E> {
        if matches!(self.2, Asked::Anything) && self.1.has_rounded(value) {
            return Err(E::custom(
                "a `Value`, or a field under `flatten`, `tag` or `untagged`, would round this \
                 number; read it into a `Decimal` or `f64` field of a plain struct",
            ));
        }
        self.0.visit_f64(value)
    }

    #[inline]
    fn visit_map<A: MapAccess<'de>>(self, access: A) -> Result<V::Value, A::Error> {
        match self.2 {
            Asked::Struct(fields) => self.0.visit_map(Object::new(access, fields, self.1)),
            _ => self.0.visit_map(self.1.around(access)),
        }
        .map_err(de::Error::custom)
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Exact<'_, S> {
    type Value = S::Value;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<S::Value, D::Error> {
        self.0.deserialize(self.1.around(json)).map_err(de::Error::custom)
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Exact<'_, A> {
    type Error = CellError;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, CellError> {
        self.0.next_element_seed(self.1.around(seed)).map_err(CellError::foreign)
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Exact<'_, A> {
    type Error = CellError;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, CellError> {
        match matches!(known::written_by::<S::Value>(), Kind::Date | Kind::DateTime) {
            true => self.0.next_key_seed(self.1.around(seed)),
            false => self.0.next_key_seed(seed),
        }
        .map_err(CellError::foreign)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, CellError> {
        self.0.next_value_seed(self.1.around(seed)).map_err(CellError::foreign)
    }
}

impl<'a, 'de, A: EnumAccess<'de>> EnumAccess<'de> for Exact<'a, A> {
    type Error = CellError;
    type Variant = Exact<'a, A::Variant>;

    fn variant_seed<S: DeserializeSeed<'de>>(
        self,
        seed: S,
    ) -> Result<(S::Value, Self::Variant), CellError> {
        self.0
            .variant_seed(seed)
            .map(|(name, variant)| (name, self.1.around(variant)))
            .map_err(CellError::foreign)
    }
}

impl<'de, A: VariantAccess<'de>> VariantAccess<'de> for Exact<'_, A> {
    type Error = CellError;

    fn unit_variant(self) -> Result<(), CellError> {
        self.0.unit_variant().map_err(CellError::foreign)
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, CellError> {
        self.0.newtype_variant_seed(self.1.around(seed)).map_err(CellError::foreign)
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, CellError> {
        self.0.tuple_variant(len, Checked(visitor, self.1, Asked::Type)).map_err(CellError::foreign)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, CellError> {
        self.0
            .struct_variant(fields, Checked(visitor, self.1, Asked::Struct(fields)))
            .map_err(CellError::foreign)
    }
}
