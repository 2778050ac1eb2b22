use serde::ser::{self, Serialize, Serializer};

use super::*;

pub(crate) struct Writer<'a> {
    pub out: &'a mut Vec<u8>,
    pub names: bool,
    pub has_collection: bool,
    /// Whether the bytes that come next are [`RAW_TEXT`].
    pub is_text: bool,
}

type Written = Result<(), Error>;

impl Writer<'_> {
    #[inline(always)]
    fn tag(&mut self, tag: u8) -> Written {
        self.out.push(tag);
        Ok(())
    }

    #[inline(always)]
    fn number(&mut self, tag: u8, number: u64) -> Written {
        self.out.push(tag);
        self.digits(number)
    }

    #[inline(always)]
    fn digits(&mut self, mut number: u64) -> Written {
        while number >= MORE.into() {
            self.out.push(number as u8 & (MORE - 1) | MORE);
            number >>= 6;
        }
        self.tag(number as u8)
    }

    fn wide(&mut self, tag: u8, number: u128) -> Written {
        self.number(tag, number as u64).and_then(|()| self.digits((number >> 64) as u64))
    }

    #[inline(always)]
    fn text(&mut self, text: &[u8]) -> Written {
        match u8::try_from(text.len()) {
            Ok(len @ ..SHORT_TEXT) => self.tag(SHORT_TEXT + len)?,
            _ => self.number(TEXT, text.len() as u64)?,
        }
        self.out.extend_from_slice(text);
        Ok(())
    }

    #[inline(always)]
    fn variant(&mut self, tag: u8, index: u32, name: &str) -> Written {
        self.tag(tag)?;
        if self.names { self.text(name.as_bytes()) } else { self.number(U32, index.into()) }
    }

    #[inline(always)]
    fn open(&mut self, tag: u8) -> Result<&mut Self, Error> {
        self.has_collection = true;
        self.tag(tag).map(|()| self)
    }
}

macro_rules! numbers {
    ($($method:ident($value:ident: $type:ty) => $tag:ident $bits:expr;)*) => {$(
        #[inline(always)]
        fn $method(self, $value: $type) -> Written {
            self.number($tag, $bits)
        }
    )*};
}

/// Small numbers of either sign get few digits.
#[inline(always)]
fn zigzag(number: i64) -> u64 {
    ((number << 1) ^ (number >> 63)) as u64
}

impl Serializer for &mut Writer<'_> {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    numbers! {
        serialize_i8(value: i8) => I8 zigzag(value.into());
        serialize_i16(value: i16) => I16 zigzag(value.into());
        serialize_i32(value: i32) => I32 zigzag(value.into());
        serialize_i64(value: i64) => I64 zigzag(value);
        serialize_u8(value: u8) => U8 value.into();
        serialize_u16(value: u16) => U16 value.into();
        serialize_u32(value: u32) => U32 value.into();
        serialize_u64(value: u64) => U64 value;
        serialize_f32(value: f32) => F32 value.to_bits().into();
        serialize_f64(value: f64) => F64 value.to_bits();
        serialize_char(value: char) => CHAR value.into();
    }

    fn serialize_i128(self, value: i128) -> Written {
        self.wide(I128, value as u128)
    }

    fn serialize_u128(self, value: u128) -> Written {
        self.wide(U128, value)
    }

    #[inline(always)]
    fn serialize_bool(self, value: bool) -> Written {
        self.tag(if value { TRUE } else { FALSE })
    }

    #[inline(always)]
    fn serialize_str(self, value: &str) -> Written {
        self.text(value.as_bytes())
    }

    #[inline(always)]
    fn serialize_bytes(self, value: &[u8]) -> Written {
        if std::mem::take(&mut self.is_text)
            && let Some((padded, end)) = value.split_last_chunk()
        {
            // A copy of fixed length needs no call.
            let end = usize::from_ne_bytes(*end);
            let len = self.out.len() + end;
            self.out.push(SHORT_TEXT + end as u8 - 1);
            self.out.extend_from_slice(padded);
            self.out.truncate(len);
            return Ok(());
        }
        self.number(BYTES, value.len() as u64)?;
        value.iter().try_for_each(|&byte| self.digits(byte.into()))
    }

    #[inline(always)]
    fn serialize_none(self) -> Written {
        self.tag(NONE)
    }

    #[inline(always)]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Written {
        self.tag(SOME).and_then(|()| value.serialize(self))
    }

    #[inline(always)]
    fn serialize_unit(self) -> Written {
        self.tag(UNIT)
    }

    fn serialize_unit_struct(self, _: &str) -> Written {
        self.tag(UNIT)
    }

    #[inline(always)]
    fn serialize_unit_variant(self, _: &str, index: u32, name: &str) -> Written {
        self.variant(UNIT_VARIANT, index, name)
    }

    #[inline(always)]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: &str, value: &T) -> Written {
        self.is_text = name == RAW_TEXT;
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        index: u32,
        name: &str,
        value: &T,
    ) -> Written {
        self.variant(VARIANT, index, name).and_then(|()| value.serialize(self))
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Self, Error> {
        self.open(LIST)
    }

    #[inline(always)]
    fn serialize_tuple(self, len: usize) -> Result<Self, Error> {
        self.number(TUPLE, len as u64).map(|()| self)
    }

    #[inline(always)]
    fn serialize_tuple_struct(self, _: &str, len: usize) -> Result<Self, Error> {
        self.serialize_tuple(len)
    }

    fn serialize_tuple_variant(
        self,
        _: &str,
        index: u32,
        name: &str,
        len: usize,
    ) -> Result<Self, Error> {
        self.variant(VARIANT, index, name).and_then(|()| self.serialize_tuple(len))
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Self, Error> {
        self.open(MAP)
    }

    #[inline(always)]
    fn serialize_struct(self, _: &str, len: usize) -> Result<Self, Error> {
        if self.names { self.tag(MAP) } else { self.number(FIELDS, len as u64) }.map(|()| self)
    }

    fn serialize_struct_variant(
        self,
        _: &str,
        index: u32,
        name: &str,
        len: usize,
    ) -> Result<Self, Error> {
        self.variant(VARIANT, index, name).and_then(|()| self.serialize_struct("", len))
    }
}

macro_rules! parts {
    ($($trait:ident { $($method:ident($($name:ident)?))+ } |$writer:ident| $has_end:expr;)*) => {$(
        impl ser::$trait for &mut Writer<'_> {
            type Ok = ();
            type Error = Error;

            $(#[inline(always)]
            fn $method<T: Serialize + ?Sized>(&mut self, $($name: &str,)? value: &T) -> Written {
                $(if self.names {
                    self.text($name.as_bytes())?;
                })?
                value.serialize(&mut **self)
            })+

            #[inline(always)]
            fn end(self) -> Written {
                let $writer = &self;
                if $has_end { self.tag(END) } else { Ok(()) }
            }
        }
    )*};
}

parts! {
    SerializeSeq { serialize_element() } |_writer| true;
    SerializeMap { serialize_key() serialize_value() } |_writer| true;
    SerializeTuple { serialize_element() } |_writer| false;
    SerializeTupleStruct { serialize_field() } |_writer| false;
    SerializeTupleVariant { serialize_field() } |_writer| false;
    SerializeStruct { serialize_field(name) } |writer| writer.names;
    SerializeStructVariant { serialize_field(name) } |writer| writer.names;
}
