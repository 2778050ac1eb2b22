//! One value on its way to or from a database, and Rust values as such cells, through serde.

use std::any::type_name;
use std::borrow::Cow;

use serde::de::DeserializeOwned;
use serde::ser::{self, Impossible, Serialize, SerializeSeq, Serializer};

use crate::text::{CellKind, CellSink, Field, Name, Problem, TextError, write_cells};
use crate::value::has_non_finite;

/// Dates, times and UUIDs are text in their standard form, as serde has them.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Cell<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// An exact number of any size, in plain digits.
    Decimal(Cow<'a, str>),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    /// Whatever has parts.
    Json(Cow<'a, str>),
}

impl Cell<'_> {
    /// Through its shortest digits, so that 0.1 stays 0.1.
    pub fn from_f32(value: f32) -> Self {
        Self::Float(value.to_string().parse().unwrap_or(value.into()))
    }

    /// As a JSON document, which plain text is taken to be already.
    pub fn document(&self) -> Result<Cow<'_, str>, TextError> {
        if let Self::Json(text) = self { Ok(Cow::Borrowed(text)) } else { self.text() }
    }

    /// Fails if `float` has not kept all digits of an exact number.
    pub fn check_kept_by(&self, float: impl ToString) -> Result<(), TextError> {
        let digits = |text: &str| text.replace('.', "").trim_matches(['-', '0']).to_owned();
        if matches!(self, Self::Int(_) | Self::Decimal(_))
            && digits(&self.text()?) != digits(&float.to_string())
        {
            return Err(expected("no more digits than a float keeps (round it first)"));
        }
        Ok(())
    }

    #[inline]
    pub fn text(&self) -> Result<Cow<'_, str>, TextError> {
        Ok(match self {
            Self::Json(text) if text.starts_with('"') => serde_json::from_str::<String>(text)
                .map_err(<TextError as ser::Error>::custom)?
                .into(),
            Self::Null => return Err(expected("a value, not NULL (an `Option` takes either)")),
            Self::Bool(value) => value.to_string().into(),
            Self::Int(value) => value.to_string().into(),
            Self::Float(value) => value.to_string().into(),
            Self::Decimal(text) | Self::Text(text) | Self::Json(text) => Cow::Borrowed(&**text),
            Self::Bytes(_) => return Err(expected("something other than bytes")),
        })
    }

    /// Hands `use_it` the cell as a field of a file would be, to be parsed the same way.
    pub fn as_field<T>(
        &self,
        use_it: impl FnOnce(Field) -> Result<T, TextError>,
    ) -> Result<T, TextError> {
        let text = self.text()?;
        use_it(if matches!(self, Self::Text(_) | Self::Json(_)) {
            Field::plain(&text)
        } else {
            Field::exact(&text)
        })
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, TextError> {
        self.as_field(|field| T::deserialize(field))
    }

    pub fn to_json(&self) -> serde_json::Value {
        match self {
            Self::Null => serde_json::Value::Null,
            Self::Bool(value) => (*value).into(),
            Self::Int(value) => (*value).into(),
            Self::Float(value) if value.is_finite() => (*value).into(),
            // As a number it would be `null`.
            Self::Float(value) => value.to_string().into(),
            Self::Decimal(text) | Self::Text(text) => (**text).into(),
            Self::Bytes(bytes) => (**bytes).into(),
            Self::Json(text) => serde_json::from_str(text).unwrap_or_default(),
        }
    }

    /// What a message shows of it, after the problem.
    pub fn detail(&self) -> Option<String> {
        self.text().ok().map(|text| format!(", found {}", crate::text::quoted(&text)))
    }

    pub fn into_owned(self) -> Cell<'static> {
        match self {
            Self::Null => Cell::Null,
            Self::Bool(value) => Cell::Bool(value),
            Self::Int(value) => Cell::Int(value),
            Self::Float(value) => Cell::Float(value),
            Self::Decimal(text) => Cell::Decimal(text.into_owned().into()),
            Self::Text(text) => Cell::Text(text.into_owned().into()),
            Self::Bytes(bytes) => Cell::Bytes(bytes.into_owned().into()),
            Self::Json(text) => Cell::Json(text.into_owned().into()),
        }
    }
}

pub fn expected(what: impl Into<String>) -> TextError {
    Problem::Expected(what.into()).into()
}

/// A type's name without its modules.
pub fn short_type_name(name: &str) -> String {
    let parts = name.split_inclusive(|c: char| !c.is_alphanumeric() && !"_:".contains(c));
    parts.map(|part| part.rsplit("::").next().unwrap_or(part)).collect()
}

/// Gives `each` the fields of a struct, map, tuple or list, or else the one plain value, with the
/// name of each one's Rust type.
#[inline]
pub fn for_each_field<T: Serialize + ?Sized>(
    row: &T,
    mut each: impl FnMut(Name, &Cell, &'static str) -> Result<(), TextError>,
) -> Result<(), TextError> {
    match plain(row, &mut |cell| each(Name::None, cell, type_name::<T>())) {
        Err(Stop::HasParts) => write_cells(row, &mut Fields(each)),
        Err(Stop::Failed(error)) => Err(error),
        Ok(()) => Ok(()),
    }
}

/// A statement's parameters.
pub fn parameters<T: Serialize + ?Sized>(values: &T) -> anyhow::Result<Vec<Cell<'static>>> {
    let mut cells = Vec::new();
    if type_name::<T>().trim_start_matches('&') != "()" {
        for_each_field(values, |_, cell, _| {
            cells.push(cell.clone().into_owned());
            Ok(())
        })?;
    }
    Ok(cells)
}

struct Fields<F>(F);

impl<F: FnMut(Name, &Cell, &'static str) -> Result<(), TextError>> CellSink for Fields<F> {
    fn cell(&mut self, name: Name, _: CellKind, text: &str) -> Result<(), TextError> {
        self.field(name, text)
    }

    #[inline]
    fn field<T: Serialize + ?Sized>(&mut self, name: Name, value: &T) -> Result<(), TextError> {
        let mut out = |cell: &Cell| self.0(name, cell, type_name::<T>());
        match plain(value, &mut out) {
            Err(Stop::HasParts) => out(&json(value)?),
            Err(Stop::Failed(error)) => Err(error),
            Ok(()) => Ok(()),
        }
    }
}

fn json<T: Serialize + ?Sized>(value: &T) -> Result<Cell<'static>, TextError> {
    if has_non_finite(value) {
        return Err(expected("only finite numbers inside a list or structure"));
    }
    serde_json::to_string(value).map(|text| Cell::Json(text.into())).map_err(ser::Error::custom)
}

/// serde has no word for decimals, JSON or byte vectors, so their names give them away.
#[inline]
fn plain<T: Serialize + ?Sized, F: FnMut(&Cell) -> Result<(), TextError>>(
    value: &T,
    out: &mut F,
) -> Result<(), Stop> {
    let name = type_name::<T>().trim_start_matches('&');
    value.serialize(Plain {
        out,
        is_decimal: name == "rust_decimal::decimal::Decimal",
        is_json: name == "serde_json::value::Value",
        is_bytes: name == "alloc::vec::Vec<u8>" || name == "[u8]",
    })
}

#[derive(Debug, thiserror::Error)]
enum Stop {
    #[error("the value has parts")]
    HasParts,
    #[error(transparent)]
    Failed(#[from] TextError),
}

impl ser::Error for Stop {
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        Self::Failed(ser::Error::custom(message))
    }
}

struct Plain<'a, F> {
    out: &'a mut F,
    is_decimal: bool,
    is_json: bool,
    is_bytes: bool,
}

macro_rules! cells {
    ($($method:ident($($argument:tt: $type:ty),*) => $cell:expr;)*) => {$(
        #[inline]
        fn $method(self, $($argument: $type),*) -> Result<(), Stop> {
            Ok((self.out)(&$cell)?)
        }
    )*};
}

macro_rules! with_parts {
    ($($method:ident($($type:ty),*) => $name:ident;)*) => {$(
        type $name = Impossible<(), Stop>;

        fn $method(self, $(_: $type),*) -> Result<Self::$name, Stop> {
            Err(Stop::HasParts)
        }
    )*};
}

fn integer<N: TryInto<i64> + ToString + Copy>(value: N) -> Cell<'static> {
    value.try_into().map_or_else(|_| Cell::Decimal(value.to_string().into()), Cell::Int)
}

impl<'a, F: FnMut(&Cell) -> Result<(), TextError>> Serializer for Plain<'a, F> {
    type Ok = ();
    type Error = Stop;
    type SerializeSeq = ByteList<'a, F>;

    cells! {
        serialize_bool(value: bool) => Cell::Bool(value);
        serialize_i8(value: i8) => integer(value);
        serialize_i16(value: i16) => integer(value);
        serialize_i32(value: i32) => integer(value);
        serialize_i64(value: i64) => integer(value);
        serialize_i128(value: i128) => integer(value);
        serialize_u8(value: u8) => integer(value);
        serialize_u16(value: u16) => integer(value);
        serialize_u32(value: u32) => integer(value);
        serialize_u64(value: u64) => integer(value);
        serialize_u128(value: u128) => integer(value);
        serialize_f32(value: f32) => Cell::from_f32(value);
        serialize_f64(value: f64) => Cell::Float(value);
        serialize_char(value: char) => Cell::Text(value.to_string().into());
        serialize_bytes(value: &[u8]) => Cell::Bytes(value.into());
        serialize_none() => Cell::Null;
        serialize_unit() => Cell::Null;
        serialize_unit_struct(_: &'static str) => Cell::Null;
        serialize_unit_variant(_: &'static str, _: u32, name: &'static str) => Cell::Text(name.into());
    }

    with_parts! {
        serialize_tuple(usize) => SerializeTuple;
        serialize_tuple_struct(&'static str, usize) => SerializeTupleStruct;
        serialize_tuple_variant(&'static str, u32, &'static str, usize) => SerializeTupleVariant;
        serialize_map(Option<usize>) => SerializeMap;
        serialize_struct(&'static str, usize) => SerializeStruct;
        serialize_struct_variant(&'static str, u32, &'static str, usize) => SerializeStructVariant;
    }

    #[inline]
    fn serialize_str(self, text: &str) -> Result<(), Stop> {
        if self.is_json {
            return Ok((self.out)(&json(text)?)?);
        }
        let cell = if self.is_decimal { Cell::Decimal } else { Cell::Text };
        Ok((self.out)(&cell(text.into()))?)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Stop> {
        plain(value, self.out)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        value: &T,
    ) -> Result<(), Stop> {
        plain(value, self.out)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        _: &'static str,
        _: &T,
    ) -> Result<(), Stop> {
        Err(Stop::HasParts)
    }

    fn serialize_seq(self, len: Option<usize>) -> Result<ByteList<'a, F>, Stop> {
        match self.is_bytes {
            true => Ok(ByteList { out: self.out, bytes: Vec::with_capacity(len.unwrap_or(0)) }),
            false => Err(Stop::HasParts),
        }
    }
}

struct ByteList<'a, F> {
    out: &'a mut F,
    bytes: Vec<u8>,
}

impl<F: FnMut(&Cell) -> Result<(), TextError>> SerializeSeq for ByteList<'_, F> {
    type Ok = ();
    type Error = Stop;

    fn serialize_element<T: Serialize + ?Sized>(&mut self, byte: &T) -> Result<(), Stop> {
        push_byte(byte, &mut self.bytes)
    }

    fn end(self) -> Result<(), Stop> {
        Ok((self.out)(&Cell::Bytes(self.bytes.into()))?)
    }
}

/// Through `dyn`, or the serializer's type would nest without end.
fn push_byte<T: Serialize + ?Sized>(byte: &T, bytes: &mut Vec<u8>) -> Result<(), Stop> {
    let mut push: &mut dyn FnMut(&Cell) -> Result<(), TextError> = &mut |cell| {
        if let Cell::Int(byte) = *cell {
            bytes.push(byte as u8);
        }
        Ok(())
    };
    plain(byte, &mut push)
}
