//! A short cut for an object that has exactly a struct's fields, in their order. Its errors say
//! nothing, since the long way then decides.

use std::marker::PhantomData;

use serde::de::{Deserialize, DeserializeSeed, Deserializer, IgnoredAny, SeqAccess, Visitor};
use serde_json::de::StrRead;
use wide::u8x16;

use super::{Document, Exact};
use crate::rows::read::Inlined;
use crate::rows::{CellError, Problem, known};

pub struct Flat<'a> {
    rest: &'a str,
    optional: Option<&'a [String]>,
    /// Those that are still to come, each in quotes and with its colon.
    keys: &'a [String],
}

#[cold]
fn unlike() -> CellError {
    Problem::Nested.into()
}

impl<'a> Flat<'a> {
    /// `T` is a derived struct, with one of `keys` for each field.
    #[inline(always)]
    pub fn read<T: Deserialize<'a>>(
        text: &'a str,
        keys: &'a [String],
        optional: Option<&'a [String]>,
    ) -> Result<T, CellError> {
        let mut flat = Self { rest: text, optional, keys };
        flat.pass(b'{').ok_or_else(unlike)?;
        T::deserialize(Object(&mut flat))
    }

    /// Passes over `mark`, and a space after it.
    #[inline(always)]
    fn pass(&mut self, mark: u8) -> Option<()> {
        self.rest = match *self.rest.as_bytes() {
            [first, b' ', ..] if first == mark => self.rest.get(2..)?,
            [first, ..] if first == mark => self.rest.get(1..)?,
            _ => return None,
        };
        Some(())
    }

    #[inline(always)]
    fn pass_key(&mut self) -> Option<()> {
        let rest = self.rest.strip_prefix(&**self.keys.split_off_first()?)?;
        self.rest = rest.strip_prefix(' ').unwrap_or(rest);
        Some(())
    }

    /// The next value, if it is a string with no escapes.
    #[inline(always)]
    fn plain_string(&mut self) -> Option<&'a str> {
        let (text, mut len) = (self.rest.strip_prefix('"')?, 0);
        while let Some(&piece) = text.as_bytes()[len..].first_chunk() {
            let piece = u8x16::from_array(piece);
            let controls = piece.min(u8x16::splat(0x1f)).simd_eq(piece);
            let stops = (piece.simd_eq(b'"') | piece.simd_eq(b'\\') | controls).to_bitmask();
            len += (stops | 1 << 16).trailing_zeros() as usize;
            if stops != 0 {
                break;
            }
        }
        while !matches!(text.as_bytes().get(len)?, b'"' | b'\\' | ..b' ') {
            len += 1;
        }
        let (text, rest) = text.split_at_checked(len)?;
        self.rest = rest.strip_prefix('"')?;
        Some(text)
    }

    /// The next value, if it is a short whole number with no sign.
    #[inline(always)]
    fn plain_number(&mut self) -> Option<u64> {
        let (bytes, mut number, mut len) = (self.rest.as_bytes(), 0, 0);
        while let Some(digit @ b'0'..=b'9') = bytes.get(len).filter(|_| len < 18) {
            (number, len) = (number * 10 + u64::from(digit - b'0'), len + 1);
        }
        let is_whole = matches!(bytes.get(len), Some(b',' | b'}'));
        self.rest = self
            .rest
            .get(len..)
            .filter(|_| is_whole && (len == 1 || len > 1 && bytes[0] != b'0'))?;
        Some(number)
    }

    /// Has serde_json read the next value.
    #[inline(never)]
    fn any_value<T>(
        &mut self,
        read: impl FnOnce(Exact<&mut serde_json::Deserializer<StrRead<'a>>>) -> Result<T, CellError>,
    ) -> Result<T, CellError> {
        let mut json = serde_json::Deserializer::from_str(self.rest);
        let value = read(Document::new(self.rest, self.optional).around(&mut json))?;
        self.rest =
            self.rest.get(json.into_iter::<IgnoredAny>().byte_offset()..).ok_or_else(unlike)?;
        Ok(value)
    }
}

struct Object<'f, 'a>(&'f mut Flat<'a>);

impl<'de> Deserializer<'de> for Object<'_, 'de> {
    type Error = CellError;

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, CellError> {
        Err(unlike())
    }

    #[inline(always)]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, CellError> {
        visitor.visit_seq(self)
    }
}

impl<'de> SeqAccess<'de> for Object<'_, 'de> {
    type Error = CellError;

    #[inline(always)]
    fn next_element<T: Deserialize<'de>>(&mut self) -> Result<Option<T>, CellError> {
        self.next_element_seed(Inlined(PhantomData))
    }

    #[inline(always)]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, CellError> {
        self.0.pass_key().ok_or_else(unlike)?;
        let value = seed.deserialize(&mut *self.0)?;
        let goes_on = match self.0.keys {
            [] => self.0.rest == "}",
            _ => self.0.pass(b',').is_some(),
        };
        if goes_on { Ok(Some(value)) } else { Err(unlike()) }
    }
}

macro_rules! values {
    (strings: $($string:ident)*; numbers: $($number:ident)*; $($method:ident($($argument:ident: $type:ty),*))*) => {
        $(#[inline(always)]
        fn $string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, CellError> {
            match known::takes_any_text::<V>().then(|| self.plain_string()).flatten() {
                Some(text) => visitor.visit_borrowed_str(text),
                None => self.any_value(|json| json.$string(visitor)),
            }
        })*
        $(#[inline(always)]
        fn $number<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, CellError> {
            match self.plain_number() {
                Some(number) => visitor.visit_u64(number),
                None => self.any_value(|json| json.$number(visitor)),
            }
        })*
        $(fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, CellError> {
            self.any_value(|json| json.$method($($argument,)* visitor))
        })*
    };
}

impl<'de> Deserializer<'de> for &mut Flat<'de> {
    type Error = CellError;

    values! {
        strings: deserialize_str deserialize_string;
        numbers: deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_u8
            deserialize_u16 deserialize_u32 deserialize_u64;
        deserialize_any() deserialize_bool() deserialize_i128() deserialize_u128() deserialize_f32()
        deserialize_f64() deserialize_char() deserialize_bytes() deserialize_byte_buf()
        deserialize_option() deserialize_unit() deserialize_seq() deserialize_map()
        deserialize_identifier() deserialize_ignored_any()
        deserialize_unit_struct(name: &'static str) deserialize_newtype_struct(name: &'static str)
        deserialize_tuple(len: usize) deserialize_tuple_struct(name: &'static str, len: usize)
        deserialize_struct(name: &'static str, fields: &'static [&'static str])
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }
}
