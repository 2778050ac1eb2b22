//! One typed value, and reading it as a Rust value.

use std::borrow::Cow;

use serde::de::value::SeqDeserializer;
use serde::de::{DeserializeOwned, Deserializer, Visitor};

use super::json::{Document, Exact};
use super::numbers::{append_digits, is_plain, units_of};
use super::{CellError, Field, Kind, known, trial};
use crate::text::count;

/// One value of a row.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Cell<'a> {
    /// No value.
    Null,
    /// True or false.
    Bool(bool),
    /// A whole number. A greater one is a `Decimal`.
    Int(i64),
    /// A binary fraction.
    Float(f64),
    /// An exact number of any size, in plain digits.
    Decimal(Cow<'a, str>),
    /// Also a date or time in ISO 8601, and a UUID.
    Text(Cow<'a, str>),
    /// A byte string.
    Bytes(Cow<'a, [u8]>),
    /// Whatever has parts, as JSON.
    Json(Cow<'a, str>),
}

impl Cell<'_> {
    /// Through its shortest digits, so that 0.1 stays 0.1.
    pub fn from_f32(value: f32) -> Self {
        Self::Float(zmij::Buffer::new().format(value).parse().unwrap_or(value.into()))
    }

    /// An `Int` if it fits.
    #[inline(always)]
    pub fn from_integer<N: TryInto<i64> + ToString + Copy>(value: N) -> Self {
        value.try_into().map_or_else(|_| Self::Decimal(value.to_string().into()), Self::Int)
    }

    /// The number that is so many `units` of its last place, of which it has `scale` after the point.
    pub fn from_units(units: i128, scale: i32) -> Self {
        let mut text = String::with_capacity(24);
        let (mut buffer, places) = (itoa::Buffer::new(), scale.unsigned_abs() as usize);
        let digits = buffer.format(units.unsigned_abs());
        text.extend((units < 0).then_some('-'));
        if scale > 0 {
            let (whole, fraction) = digits.split_at(digits.len().saturating_sub(places));
            text.extend([if whole.is_empty() { "0" } else { whole }, "."]);
            text.extend(std::iter::repeat_n('0', places - fraction.len()));
            text.push_str(fraction);
        } else {
            text.push_str(digits);
            text.extend(std::iter::repeat_n('0', if units == 0 { 0 } else { places }));
        }
        Self::Decimal(text.into())
    }

    /// The reverse, if that is exact and has at most so many `digits`, up to 38.
    pub fn to_units(&self, digits: usize, scale: i32) -> Result<i128, CellError> {
        let (units, places) = match self {
            Self::Int(whole) => (Some(i128::from(*whole)), 0),
            Self::Decimal(number) if is_plain(number) => units_of(number),
            _ => units_of(&self.digits()?),
        };
        let shift = i64::from(scale) - places as i64;
        let factor =
            u32::try_from(shift.unsigned_abs()).ok().and_then(|power| 10i128.checked_pow(power));
        let units = match units.zip(factor) {
            Some((units, factor)) if shift >= 0 => units.checked_mul(factor),
            Some((units, factor)) if units % factor == 0 => Some(units / factor),
            _ if shift < 0 && scale >= 0 => {
                return Err(CellError::expected(format!(
                    "a number of at most {}",
                    count(scale, "decimal")
                )));
            }
            _ => None,
        };
        units.filter(|units| units.unsigned_abs() < 10u128.pow(digits.min(38) as u32)).ok_or_else(
            || {
                CellError::expected(format!(
                    "a number that fits {}, {scale} of them after the point",
                    count(digits, "digit")
                ))
            },
        )
    }

    /// Hands `use_it` what a file of text has for it, without allocating. Null is empty.
    #[inline(always)]
    pub fn spell<T>(&self, use_it: impl FnOnce(&str) -> T) -> Result<T, CellError> {
        let (mut whole, mut float);
        Ok(use_it(match self {
            Self::Null => "",
            Self::Bool(value) => ["false", "true"][usize::from(*value)],
            Self::Int(value) => {
                whole = itoa::Buffer::new();
                whole.format(*value)
            }
            Self::Float(value) => {
                float = zmij::Buffer::new();
                float.format(*value)
            }
            Self::Decimal(text) | Self::Text(text) | Self::Json(text) => text,
            Self::Bytes(bytes) => str::from_utf8(bytes).map_err(CellError::foreign)?,
        }))
    }

    /// The same, but a JSON string loses its quotes.
    #[inline(always)]
    pub fn spell_plainly<T>(&self, use_it: impl FnOnce(&str) -> T) -> Result<T, CellError> {
        if let Self::Json(_) = self {
            self.text().map(|text| use_it(&text))
        } else {
            self.spell(use_it)
        }
    }

    /// Appends what [`spell`](Self::spell) gives.
    #[inline(always)]
    pub fn append_to(&self, out: &mut Vec<u8>) -> Result<(), CellError> {
        match *self {
            Self::Int(small @ 0..100_000_000) => {
                append_digits(small as u64, out);
                Ok(())
            }
            Self::Int(other) => {
                append_any_integer(other, out);
                Ok(())
            }
            _ => self.spell(
                #[inline(always)]
                |text| out.extend_from_slice(text.as_bytes()),
            ),
        }
    }

    /// As a number of any size: an optional `-`, digits, and perhaps a point and more digits.
    pub fn digits(&self) -> Result<String, CellError> {
        self.as_field(|field| field.digits().map(String::from))
    }

    /// The digits of this number times ten to the power of `places`, with any sign, if that is whole.
    pub fn units(&self, places: usize) -> Result<String, CellError> {
        let unfit =
            || CellError::expected(format!("a number of at most {}", count(places, "decimal")));
        let number = self.digits().map_err(|_| unfit())?;
        let (sign, digits) = number.split_at(usize::from(number.starts_with('-')));
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let fraction = fraction.trim_end_matches('0');
        let zeros = "0".repeat(places.checked_sub(fraction.len()).ok_or_else(unfit)?);
        let whole = if places == 0 { whole } else { whole.trim_start_matches('0') };
        Ok([sign, whole, fraction, &zeros].concat())
    }

    /// As a JSON document, which plain text is taken to be already.
    pub fn document(&self) -> Result<Cow<'_, str>, CellError> {
        if let Self::Json(text) = self { Ok(Cow::Borrowed(text)) } else { self.text() }
    }

    /// Fails if `float` has not kept all digits of an exact number.
    pub fn check_kept_by(&self, float: impl ToString) -> Result<(), CellError> {
        let digits = |text: &str| text.replace('.', "").trim_matches(['-', '0']).to_owned();
        if matches!(self, Self::Int(_) | Self::Decimal(_))
            && digits(&self.text()?) != digits(&float.to_string())
        {
            return Err(CellError::expected("no more digits than a float keeps (round it first)"));
        }
        Ok(())
    }

    /// As a `String` would get it. Null and bytes are errors.
    #[inline]
    pub fn text(&self) -> Result<Cow<'_, str>, CellError> {
        Ok(match self {
            Self::Json(text) if text.starts_with('"') => {
                serde_json::from_str::<String>(text).map_err(CellError::foreign)?.into()
            }
            Self::Null => {
                return Err(CellError::expected("a value, not NULL (an `Option` takes either)"));
            }
            Self::Bool(value) => value.to_string().into(),
            Self::Int(value) => value.to_string().into(),
            // Its shortest digits would be another integer.
            Self::Float(whole) if (9e15..2e19).contains(&whole.abs()) => {
                format!("{whole:.0}").into()
            }
            Self::Float(value) => value.to_string().into(),
            Self::Decimal(text) | Self::Text(text) | Self::Json(text) => Cow::Borrowed(&**text),
            Self::Bytes(_) => return Err(CellError::expected("something other than bytes")),
        })
    }

    /// Hands `use_it` the cell as a field of a file would be, to be parsed the same way.
    pub(super) fn as_field<T>(
        &self,
        use_it: impl FnOnce(Field) -> Result<T, CellError>,
    ) -> Result<T, CellError> {
        let text = self.text()?;
        use_it(if matches!(self, Self::Text(_) | Self::Json(_)) {
            Field::plain(&text)
        } else {
            Field::exact(&text)
        })
    }

    /// As a plain value, which text may spell as it may in a file.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, CellError> {
        self.as_field(|field| T::deserialize(field))
    }

    /// As JSON, in which a `Decimal` is a string.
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

    /// One that borrows nothing.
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

#[inline(never)]
fn append_any_integer(number: i64, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

type JsonText<'a> = serde_json::Deserializer<serde_json::de::IoRead<&'a [u8]>>;

impl Cell<'_> {
    /// SQLite keeps JSON as text.
    fn as_json<T>(
        &self,
        read: impl FnOnce(Exact<&mut JsonText>) -> Result<T, CellError>,
    ) -> Result<T, CellError> {
        let text = self.document()?;
        let mut json = serde_json::Deserializer::from_reader(text.as_bytes());
        let value = read(Document::new(&text, None).around(&mut json))?;
        json.end().map(|()| value).map_err(CellError::foreign)
    }
}

macro_rules! parsed {
    ($($method:ident)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, CellError> {
            match self {
                Self::Json(_) => self.as_json(|json| json.$method(visitor)),
                _ => self.as_field(|field| field.$method(visitor)),
            }
        }
    )*};
}

macro_rules! from_json {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, CellError> {
            match &self {
                Self::Bytes(bytes) => SeqDeserializer::new(bytes.iter().copied()).deserialize_any(visitor),
                _ => self.as_json(|json| json.$method($($argument,)* visitor)),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for Cell<'_> {
    type Error = CellError;

    parsed! {
        deserialize_bool deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i128
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128
        deserialize_f32 deserialize_f64
    }

    from_json! {
        deserialize_seq() deserialize_map() deserialize_tuple(len: usize)
        deserialize_tuple_struct(name: &'static str, len: usize)
        deserialize_struct(name: &'static str, fields: &'static [&'static str])
    }

    #[inline]
    fn deserialize_i64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, CellError> {
        match self {
            Self::Int(value) => visitor.visit_i64(value),
            _ => self.as_field(|field| field.deserialize_i64(visitor)),
        }
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, CellError> {
        if known::is_hidden::<V>() {
            trial::meet_hidden();
        }
        match &self {
            Self::Null if known::wanted_by::<V>() != Kind::Decimal => visitor.visit_unit(),
            Self::Bool(value) => visitor.visit_bool(*value),
            Self::Int(value) => visitor.visit_i64(*value),
            // A `Value` would make `null` of it.
            Self::Float(value) if !value.is_finite() && known::is_json::<V::Value>() => {
                visitor.visit_string(value.to_string())
            }
            Self::Float(value) if known::wanted_by::<V>() != Kind::Decimal => {
                visitor.visit_f64(*value)
            }
            Self::Json(_) => self.as_json(|json| json.deserialize_any(visitor)),
            _ => self.deserialize_str(visitor),
        }
    }

    #[inline]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, CellError> {
        match &self {
            Self::Bytes(bytes) => visitor.visit_bytes(bytes),
            _ => self.as_field(|field| field.deserialize_str(visitor)),
        }
    }

    #[inline]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, CellError> {
        match &self {
            // With any quotes, since a `String` is written back as a document.
            Self::Json(document) => visitor.visit_str(document),
            _ => self.deserialize_str(visitor),
        }
    }

    serde::forward_to_deserialize_any! { char bytes byte_buf unit unit_struct identifier ignored_any }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, CellError> {
        if self == Self::Null { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, CellError> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, CellError> {
        if matches!(self, Self::Json(_)) || self.text()?.starts_with('{') {
            return self.as_json(|json| json.deserialize_enum(name, variants, visitor));
        }
        self.as_field(|field| field.deserialize_enum(name, variants, visitor))
    }
}
