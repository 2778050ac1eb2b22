//! One piece of text as a serde `Deserializer`.

use std::num::IntErrorKind;

use serde::de::{Deserializer, IntoDeserializer, Visitor};

use super::{Problem, TextError, find_name};

/// Text stays exactly as it is. Other types ignore the spaces around it, and nothing is inferred.
#[derive(Clone, Copy)]
pub(crate) struct Field<'a>(pub &'a str);

#[cold]
fn expected(what: impl Into<String>) -> TextError {
    Problem::Expected(what.into()).into()
}

#[cold]
fn not_a_number(text: &str, what: &str) -> TextError {
    let separated =
        text.contains(|c: char| c.is_ascii_digit()) && text.contains([',', '\'', ' ', '\u{a0}']);
    expected(if separated { format!("{what}, without separators") } else { what.into() })
}

macro_rules! integers {
    ($($method:ident $visit:ident $type:ty),*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TextError> {
            match self.0.parse().or_else(|_| self.0.trim().parse::<$type>()) {
                Ok(number) => visitor.$visit(number),
                Err(error) => Err(match error.kind() {
                    IntErrorKind::InvalidDigit if self.0.trim().parse::<i128>().is_err() => {
                        not_a_number(self.0.trim(), "a whole number")
                    }
                    IntErrorKind::Empty => expected("a whole number"),
                    _ => expected(format!("a whole number from {} to {}", <$type>::MIN, <$type>::MAX)),
                }),
            }
        }
    )*};
}

macro_rules! floats {
    ($($method:ident $visit:ident $type:ty),*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TextError> {
            let text = self.0.trim();
            match text.parse::<$type>() {
                // Only `inf` and `NaN` themselves may be infinite, not an overflow.
                Ok(number) if number.is_finite() || !text.contains(|c: char| c.is_ascii_digit()) => {
                    visitor.$visit(number)
                }
                _ => Err(not_a_number(text, "a number such as 1234.5")),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for Field<'_> {
    type Error = TextError;

    integers!(
        deserialize_i8 visit_i8 i8, deserialize_i16 visit_i16 i16, deserialize_i32 visit_i32 i32,
        deserialize_i64 visit_i64 i64, deserialize_i128 visit_i128 i128,
        deserialize_u8 visit_u8 u8, deserialize_u16 visit_u16 u16, deserialize_u32 visit_u32 u32,
        deserialize_u64 visit_u64 u64, deserialize_u128 visit_u128 u128
    );
    floats!(deserialize_f32 visit_f32 f32, deserialize_f64 visit_f64 f64);

    serde::forward_to_deserialize_any! {
        char str string bytes byte_buf identifier seq tuple tuple_struct map struct
    }

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TextError> {
        visitor.visit_str(self.0)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TextError> {
        let is =
            |words: [&str; 6]| words.iter().any(|word| word.eq_ignore_ascii_case(self.0.trim()));
        if is(["true", "t", "yes", "y", "on", "1"]) {
            visitor.visit_bool(true)
        } else if is(["false", "f", "no", "n", "off", "0"]) {
            visitor.visit_bool(false)
        } else {
            Err(expected("true or false, yes or no, 1 or 0"))
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TextError> {
        if self.0.is_empty() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, TextError> {
        let known = find_name(self.0, variants);
        // An unknown name may still suit `#[serde(other)]`.
        let chosen = visitor.visit_enum(known.unwrap_or(self.0).into_deserializer());
        match known {
            Some(_) => chosen,
            None => chosen.map_err(|_| expected(format!("one of {}", variants.join(", ")))),
        }
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, TextError> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TextError> {
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, TextError> {
        visitor.visit_unit()
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TextError> {
        visitor.visit_unit()
    }
}

impl IntoDeserializer<'_, TextError> for Field<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// The `Deserializer` methods for plain values, in a deserializer that hands them to a [`Field`].
macro_rules! forward_to_field {
    ($this:ident => $field:expr) => {
        $crate::text::forward_to_field!($this => $field;
            deserialize_bool() deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64()
            deserialize_i128() deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64()
            deserialize_u128() deserialize_f32() deserialize_f64() deserialize_char() deserialize_str()
            deserialize_string() deserialize_bytes() deserialize_byte_buf() deserialize_identifier()
            deserialize_unit() deserialize_unit_struct(name: &'static str)
            deserialize_enum(name: &'static str, variants: &'static [&'static str])
        );
    };
    ($this:ident => $field:expr; $($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>($this, $($argument: $type,)* visitor: V) -> Result<V::Value, TextError> {
            $field.$method($($argument,)* visitor)
        }
    )*};
}

pub(crate) use forward_to_field;
