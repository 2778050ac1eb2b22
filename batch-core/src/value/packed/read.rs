use serde::de::{
    self, Deserialize, DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess,
    VariantAccess, Visitor,
};

use super::*;

pub(super) struct Reader<'de> {
    packed: &'de str,
    at: usize,
}

type Read<T> = Result<T, Error>;

#[cold]
fn misshapen() -> Error {
    de::Error::custom("it has another shape than was written")
}

impl<'de> Reader<'de> {
    #[inline(always)]
    pub fn whole<T: Deserialize<'de>>(packed: &'de str) -> Read<T> {
        let mut reader = Self { packed, at: 0 };
        let value = T::deserialize(&mut reader);
        if value.is_ok() && reader.at != packed.len() { Err(misshapen()) } else { value }
    }

    #[inline(always)]
    fn peek(&self) -> Read<u8> {
        self.packed.as_bytes().get(self.at).copied().ok_or_else(misshapen)
    }

    #[inline(always)]
    fn byte(&mut self) -> Read<u8> {
        self.peek().inspect(|_| self.at += 1)
    }

    /// Passes over the next tag if it is this one.
    #[inline(always)]
    fn takes(&mut self, tag: u8) -> bool {
        let is_next = self.packed.as_bytes().get(self.at) == Some(&tag);
        self.at += usize::from(is_next);
        is_next
    }

    #[inline(always)]
    fn number(&mut self) -> Read<u64> {
        let (mut number, mut shift) = (0, 0);
        loop {
            let digit = self.byte()?;
            number |= u64::from(digit & (MORE - 1)).wrapping_shl(shift);
            if digit < MORE {
                return Ok(number);
            }
            shift += 6;
        }
    }

    #[inline(always)]
    fn signed(&mut self) -> Read<i64> {
        self.number().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    fn wide(&mut self) -> Read<u128> {
        Ok(u128::from(self.number()?) | u128::from(self.number()?) << 64)
    }

    #[inline(always)]
    fn text(&mut self, len: usize) -> Read<&'de str> {
        let text = self.packed.get(self.at..self.at.wrapping_add(len)).ok_or_else(misshapen);
        text.inspect(|_| self.at += len)
    }

    #[inline(always)]
    fn tuple<V: Visitor<'de>>(&mut self, len: usize, visitor: V) -> Read<V::Value> {
        visitor.visit_seq(Counted(self, len))
    }

    /// Whatever `visit` makes of the parts up to their end.
    fn closed<T>(&mut self, visit: impl FnOnce(Closed<'_, 'de>) -> Read<T>) -> Read<T> {
        let value = visit(Closed(self))?;
        if self.takes(END) { Ok(value) } else { Err(misshapen()) }
    }
}

/// The usual tag for each method, ahead of the large match.
macro_rules! short_cuts {
    ($($method:ident: $tag:ident => $visit:ident($read:ident);)*) => {$(
        #[inline(always)]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
            match self.takes($tag) {
                true => visitor.$visit(self.$read()? as _),
                false => self.deserialize_any(visitor),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for &mut Reader<'de> {
    type Error = Error;

    #[inline(never)]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        match self.byte()? {
            UNIT => visitor.visit_unit(),
            tag @ (FALSE | TRUE) => visitor.visit_bool(tag == TRUE),
            NONE => visitor.visit_none(),
            SOME => visitor.visit_some(self),
            I8 => visitor.visit_i8(self.signed()? as i8),
            I16 => visitor.visit_i16(self.signed()? as i16),
            I32 => visitor.visit_i32(self.signed()? as i32),
            I64 => visitor.visit_i64(self.signed()?),
            I128 => visitor.visit_i128(self.wide()? as i128),
            U8 => visitor.visit_u8(self.number()? as u8),
            U16 => visitor.visit_u16(self.number()? as u16),
            U32 => visitor.visit_u32(self.number()? as u32),
            U64 => visitor.visit_u64(self.number()?),
            U128 => visitor.visit_u128(self.wide()?),
            F32 => visitor.visit_f32(f32::from_bits(self.number()? as u32)),
            F64 => visitor.visit_f64(f64::from_bits(self.number()?)),
            CHAR => {
                visitor.visit_char(char::from_u32(self.number()? as u32).ok_or_else(misshapen)?)
            }
            tag @ (TEXT | SHORT_TEXT..) => {
                let len = if tag == TEXT { self.number()? } else { (tag - SHORT_TEXT).into() };
                visitor.visit_borrowed_str(self.text(len as usize)?)
            }
            BYTES => {
                let bytes = (0..self.number()?).map(|_| Ok(self.number()? as u8));
                visitor.visit_byte_buf(bytes.collect::<Read<_>>()?)
            }
            LIST => self.closed(|items| visitor.visit_seq(items)),
            MAP => self.closed(|entries| visitor.visit_map(entries)),
            TUPLE => self.number().and_then(|len| self.tuple(len as usize, visitor)),
            // These two as in JSON, which is how `flatten` and `untagged` expect them.
            UNIT_VARIANT if self.peek()? != U32 => self.deserialize_any(visitor),
            VARIANT if self.peek()? != U32 => visitor.visit_map(Counted(self, 1)),
            // It would have to guess at names.
            _ => Err(misshapen()),
        }
    }

    short_cuts! {
        deserialize_i32: I32 => visit_i32(signed);
        deserialize_i64: I64 => visit_i64(signed);
        deserialize_u32: U32 => visit_u32(number);
        deserialize_u64: U64 => visit_u64(number);
    }

    #[inline(always)]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        let Some(len) = self.peek()?.checked_sub(SHORT_TEXT) else {
            return self.deserialize_any(visitor);
        };
        self.at += 1;
        visitor.visit_borrowed_str(self.text(len.into())?)
    }

    #[inline(always)]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        self.deserialize_str(visitor)
    }

    #[inline(always)]
    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Read<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    #[inline(always)]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &[&str],
        visitor: V,
    ) -> Read<V::Value> {
        match self.takes(FIELDS) {
            true if self.number()? == fields.len() as u64 => self.tuple(fields.len(), visitor),
            true => Err(misshapen()),
            false => self.deserialize_any(visitor),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Read<V::Value> {
        let tag @ (UNIT_VARIANT | VARIANT) = self.byte()? else { return Err(misshapen()) };
        visitor.visit_enum(Variant { reader: self, is_unit: tag == UNIT_VARIANT })
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i128 u8 u16 u128 f32 f64 char bytes byte_buf option unit unit_struct seq tuple
        tuple_struct map identifier ignored_any
    }
}

/// Parts of which so many are left.
struct Counted<'a, 'de>(&'a mut Reader<'de>, usize);

/// Parts up to an [`END`].
struct Closed<'a, 'de>(&'a mut Reader<'de>);

impl Counted<'_, '_> {
    #[inline(always)]
    fn has_more(&mut self) -> bool {
        self.1.checked_sub(1).map(|left| self.1 = left).is_some()
    }

    fn left(&self) -> Option<usize> {
        Some(self.1)
    }
}

impl Closed<'_, '_> {
    fn has_more(&self) -> bool {
        self.0.peek().is_ok_and(|tag| tag != END)
    }

    fn left(&self) -> Option<usize> {
        None
    }
}

macro_rules! parts {
    ($($parts:ident)*) => {$(
        impl<'de> SeqAccess<'de> for $parts<'_, 'de> {
            type Error = Error;

            #[inline(always)]
            fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Read<Option<S::Value>> {
                if self.has_more() { seed.deserialize(&mut *self.0).map(Some) } else { Ok(None) }
            }

            #[inline(always)]
            fn next_element<T: Deserialize<'de>>(&mut self) -> Read<Option<T>> {
                if self.has_more() { T::deserialize(&mut *self.0).map(Some) } else { Ok(None) }
            }

            fn size_hint(&self) -> Option<usize> {
                self.left()
            }
        }

        impl<'de> MapAccess<'de> for $parts<'_, 'de> {
            type Error = Error;

            fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Read<Option<S::Value>> {
                self.next_element_seed(seed)
            }

            fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Read<S::Value> {
                seed.deserialize(&mut *self.0)
            }
        }
    )*};
}

parts!(Counted Closed);

struct Variant<'a, 'de> {
    reader: &'a mut Reader<'de>,
    is_unit: bool,
}

impl<'a, 'de> Variant<'a, 'de> {
    fn content(self) -> Read<&'a mut Reader<'de>> {
        if self.is_unit { Err(misshapen()) } else { Ok(self.reader) }
    }
}

impl<'de> EnumAccess<'de> for Variant<'_, 'de> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Read<(S::Value, Self)> {
        seed.deserialize(&mut *self.reader).map(|name| (name, self))
    }
}

impl<'de> VariantAccess<'de> for Variant<'_, 'de> {
    type Error = Error;

    fn unit_variant(self) -> Read<()> {
        if self.is_unit { Ok(()) } else { Err(misshapen()) }
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Read<S::Value> {
        seed.deserialize(self.content()?)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Read<V::Value> {
        self.content()?.deserialize_any(visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Read<V::Value> {
        self.content()?.deserialize_struct("", fields, visitor)
    }
}
