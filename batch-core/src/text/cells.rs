//! A row as a list of cells of text, through serde.

use std::fmt::Display;

use serde::ser::{self, Serialize, Serializer};

use super::{Problem, TextError, known};

/// What a row calls one of its cells.
#[derive(Clone, Copy)]
pub(crate) enum Name<'a> {
    None,
    Field(&'static str),
    Key(&'a str),
}

impl<'a> Name<'a> {
    #[inline]
    pub fn as_str(self) -> Option<&'a str> {
        match self {
            Self::None => None,
            Self::Field(name) => Some(name),
            Self::Key(name) => Some(name),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CellKind {
    Text,
    /// Text in an `Option`, so that being empty is not being `None`.
    SomeText,
    /// A string from a type that may hold a `Decimal` as well as text.
    Unknown,
    /// Made of digits, a sign, a point and an exponent only.
    Number,
    /// A date, or a date and time, in its standard form.
    Date,
}

pub(crate) trait CellSink: Sized {
    fn cell(&mut self, name: Name, kind: CellKind, text: &str) -> Result<(), TextError>;

    /// One field of the row, before it is turned into text.
    #[inline(always)]
    fn field<T: Serialize + ?Sized>(&mut self, name: Name, value: &T) -> Result<(), TextError> {
        write_value(value, self, name)
    }

    /// The row is this variant of an enum, whose rows need not be alike.
    fn variant(&mut self, _name: &str) -> Result<(), TextError> {
        Ok(())
    }
}

/// Gives `sink` each cell of `row`: a struct, map, tuple or list of plain values, or one such value.
#[inline]
pub(crate) fn write_cells<T: Serialize + ?Sized>(
    row: &T,
    sink: &mut impl CellSink,
) -> Result<(), TextError> {
    write_value(row, sink, Name::None)
}

#[inline(always)]
fn write_value<T: Serialize + ?Sized>(
    value: &T,
    sink: &mut impl CellSink,
    name: Name,
) -> Result<(), TextError> {
    let kind = if known::is_decimal::<T>() {
        CellKind::Number
    } else if known::is_text::<T>() {
        CellKind::Text
    } else {
        CellKind::Unknown
    };
    value.serialize(CellSerializer { sink, name, kind })
}

struct CellSerializer<'a, S> {
    sink: &'a mut S,
    name: Name<'a>,
    /// What a string stands for: a `Decimal` writes itself as one.
    kind: CellKind,
}

struct Compound<'a, S> {
    sink: &'a mut S,
    key: String,
}

impl<'a, S: CellSink> CellSerializer<'a, S> {
    #[inline]
    fn compound(self, variant: Option<&'static str>) -> Result<Compound<'a, S>, TextError> {
        if let Some(name) = self.name.as_str() {
            let advice = "turn it into text, or give its parts columns with `#[serde(flatten)]`";
            return Err(Problem::Unfit(format!(
                "the field `{name}` holds more than one value; {advice}"
            ))
            .into());
        }
        variant.map(|variant| self.sink.variant(variant)).transpose()?;
        Ok(Compound { sink: self.sink, key: String::new() })
    }
}

macro_rules! numbers {
    ($buffer:ty: $($method:ident $type:ty),*) => {$(
        #[inline]
        fn $method(self, value: $type) -> Result<(), TextError> {
            self.sink.cell(self.name, CellKind::Number, <$buffer>::new().format(value))
        }
    )*};
}

impl<'a, S: CellSink> Serializer for CellSerializer<'a, S> {
    type Ok = ();
    type Error = TextError;
    type SerializeSeq = Compound<'a, S>;
    type SerializeTuple = Compound<'a, S>;
    type SerializeTupleStruct = Compound<'a, S>;
    type SerializeTupleVariant = Compound<'a, S>;
    type SerializeMap = Compound<'a, S>;
    type SerializeStruct = Compound<'a, S>;
    type SerializeStructVariant = Compound<'a, S>;

    numbers!(itoa::Buffer:
        serialize_i8 i8, serialize_i16 i16, serialize_i32 i32, serialize_i64 i64,
        serialize_i128 i128, serialize_u8 u8, serialize_u16 u16, serialize_u32 u32,
        serialize_u64 u64, serialize_u128 u128
    );
    numbers!(zmij::Buffer: serialize_f32 f32, serialize_f64 f64);

    #[inline(always)]
    fn serialize_str(self, value: &str) -> Result<(), TextError> {
        self.sink.cell(self.name, self.kind, value)
    }

    fn collect_str<T: Display + ?Sized>(self, value: &T) -> Result<(), TextError> {
        let kind = if known::is_date::<T>() { CellKind::Date } else { self.kind };
        self.sink.cell(self.name, kind, &value.to_string())
    }

    fn serialize_bool(self, value: bool) -> Result<(), TextError> {
        self.serialize_str(if value { "true" } else { "false" })
    }

    fn serialize_char(self, value: char) -> Result<(), TextError> {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    fn serialize_bytes(self, value: &[u8]) -> Result<(), TextError> {
        self.serialize_str(str::from_utf8(value).map_err(<TextError as ser::Error>::custom)?)
    }

    fn serialize_none(self) -> Result<(), TextError> {
        self.sink.cell(self.name, CellKind::Text, "")
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), TextError> {
        if known::is_text::<T>() {
            return value.serialize(CellSerializer { kind: CellKind::SomeText, ..self });
        }
        write_value(value, self.sink, self.name)
    }

    fn serialize_unit(self) -> Result<(), TextError> {
        self.serialize_none()
    }

    fn serialize_unit_struct(self, _: &str) -> Result<(), TextError> {
        self.serialize_none()
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Result<(), TextError> {
        self.sink.cell(self.name, CellKind::Text, variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: &str,
        value: &T,
    ) -> Result<(), TextError> {
        write_value(value, self.sink, self.name)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Result<(), TextError> {
        write_cells(value, self.compound(Some(variant))?.sink)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Compound<'a, S>, TextError> {
        self.compound(None)
    }

    fn serialize_tuple(self, _: usize) -> Result<Compound<'a, S>, TextError> {
        self.compound(None)
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Compound<'a, S>, TextError> {
        self.compound(None)
    }

    fn serialize_tuple_variant(
        self,
        _: &str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Compound<'a, S>, TextError> {
        self.compound(Some(variant))
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Compound<'a, S>, TextError> {
        self.compound(None)
    }

    #[inline]
    fn serialize_struct(self, _: &str, _: usize) -> Result<Compound<'a, S>, TextError> {
        self.compound(None)
    }

    fn serialize_struct_variant(
        self,
        _: &str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Compound<'a, S>, TextError> {
        self.compound(Some(variant))
    }
}

macro_rules! compounds {
    ($($trait:ident $method:ident),*; $($named:ident),*) => {
        $(impl<S: CellSink> ser::$trait for Compound<'_, S> {
            type Ok = ();
            type Error = TextError;

            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), TextError> {
                self.sink.field(Name::None, value)
            }

            fn end(self) -> Result<(), TextError> {
                Ok(())
            }
        })*
        $(impl<S: CellSink> ser::$named for Compound<'_, S> {
            type Ok = ();
            type Error = TextError;

            #[inline(always)]
            fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Result<(), TextError> {
                self.sink.field(Name::Field(name), value)
            }

            /// The column stays, or later cells would move into it.
            fn skip_field(&mut self, name: &'static str) -> Result<(), TextError> {
                self.sink.field(Name::Field(name), &None::<()>)
            }

            fn end(self) -> Result<(), TextError> {
                Ok(())
            }
        })*
    };
}

compounds!(
    SerializeSeq serialize_element, SerializeTuple serialize_element,
    SerializeTupleStruct serialize_field, SerializeTupleVariant serialize_field;
    SerializeStruct, SerializeStructVariant
);

impl<S: CellSink> ser::SerializeMap for Compound<'_, S> {
    type Ok = ();
    type Error = TextError;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), TextError> {
        self.key.clear();
        write_cells(key, &mut self.key)
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), TextError> {
        self.sink.field(Name::Key(&self.key), value)
    }

    fn end(self) -> Result<(), TextError> {
        Ok(())
    }
}

impl CellSink for String {
    fn cell(&mut self, _: Name, _: CellKind, text: &str) -> Result<(), TextError> {
        self.push_str(text);
        Ok(())
    }
}
