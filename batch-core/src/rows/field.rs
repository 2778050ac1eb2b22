//! One piece of text as a serde `Deserializer`.

use std::borrow::Cow;
use std::fmt::Display;
use std::str::FromStr;

use jiff::civil::Time;
use serde::de::{Deserializer, IntoDeserializer, Visitor};

use super::dates::{WITHOUT_TIME, check_whole, parse_date, standard_timestamp};
use super::numbers::{
    DecimalMark, exact_number, few_digits, fits_decimal, is_plain, is_rounded_by_decimal,
    is_standard, plain_number, too_long,
};
use super::{CellError, Kind, Spelling, find_name, known, marks, trial};

static USUAL: Spelling = Spelling::only(DecimalMark::Presumed);
static EXACT: Spelling = Spelling::only(DecimalMark::Point);

/// Text stays exactly as it is. Other types ignore the spaces around it, and nothing is inferred.
#[derive(Clone, Copy)]
pub struct Field<'a>(pub &'a str, pub &'a Spelling);

impl<'a> Field<'a> {
    /// With no declared spellings.
    #[inline]
    pub fn plain(text: &'a str) -> Self {
        Self(text, &USUAL)
    }

    /// As a program spells it, so that a point is a decimal point.
    pub fn exact(text: &'a str) -> Self {
        Self(text, &EXACT)
    }

    /// As a number of any size: an optional `-`, digits, and perhaps a point and more digits.
    pub fn digits(self) -> Result<Cow<'a, str>, CellError> {
        self.number(self.1.decimal_mark, "a decimal number")
    }

    fn is_of_a_file(self) -> bool {
        !std::ptr::eq(self.1, &USUAL) && !std::ptr::eq(self.1, &EXACT)
    }

    fn unmarked(self) -> Option<String> {
        self.is_of_a_file().then(|| self.1.marks.strip(self.0)).flatten()
    }

    fn number(self, mark: DecimalMark, what: &str) -> Result<Cow<'a, str>, CellError> {
        match self.unmarked() {
            Some(text) => exact_number(&text, mark, what).map(|number| number.into_owned().into()),
            None => exact_number(self.0, mark, what),
        }
        .map_err(|what| self.no_number(what))
    }

    #[cold]
    fn no_number(self, what: String) -> CellError {
        let text = self.unmarked().unwrap_or_else(|| self.0.into());
        match marks::advice(&text).filter(|_| self.is_of_a_file()) {
            Some(advice) => CellError::expected(format!("a number ({advice})")),
            None => self.unfit(what),
        }
    }

    /// Advice on a reader's options is of no use to a parameter or a database's value.
    #[cold]
    fn unfit(self, mut what: String) -> CellError {
        let advice = what.rfind(" (").filter(|&start| what[start..].contains("add `."));
        what.truncate(advice.filter(|_| std::ptr::eq(self.1, &USUAL)).unwrap_or(what.len()));
        CellError::expected(what)
    }

    #[inline(never)]
    fn integer<N: FromStr + Display>(self, least: N, most: N) -> Result<N, CellError> {
        if let Ok(number) = self.0.parse() {
            return Ok(number);
        }
        // As a whole number, `1.000` is more likely a thousand than one.
        let mark = Some(self.1.decimal_mark)
            .filter(|&mark| mark != DecimalMark::Presumed)
            .unwrap_or(DecimalMark::Doubtful);
        let number = self.number(mark, "a whole number")?;
        let (whole, fraction) = number.split_once('.').unwrap_or((&number, ""));
        if whole.is_empty() || fraction.bytes().any(|digit| digit != b'0') {
            return Err(CellError::expected("a whole number"));
        }
        whole
            .parse()
            .map_err(|_| CellError::expected(format!("a whole number from {least} to {most}")))
    }

    fn float<N: FromStr + Into<f64> + Copy>(self) -> Result<N, CellError> {
        if is_standard(self.0, self.1.decimal_mark)
            && let Ok(number) = self.0.parse()
        {
            return Ok(number);
        }
        let unmarked = self.unmarked();
        let text = unmarked.as_deref().unwrap_or(self.0.trim());
        if ["NaN", "inf", "-inf"].contains(&text)
            && let Ok(number) = text.parse()
        {
            return Ok(number);
        }
        let (mantissa, exponent) =
            text.split_at(text.bytes().position(|byte| byte | 0x20 == b'e').unwrap_or(text.len()));
        let mut number = plain_number(mantissa, self.1.decimal_mark, "a number")
            .map_err(|what| self.no_number(what))?;
        if !exponent.is_empty() {
            *number.to_mut() += exponent;
        }
        number
            .parse()
            .ok()
            .filter(|&number: &N| number.into().is_finite())
            .ok_or_else(|| CellError::expected("a number"))
    }

    #[inline]
    fn decimal(self) -> Result<Cow<'a, str>, CellError> {
        if is_standard(self.0, self.1.decimal_mark) {
            return Ok(self.0.into());
        }
        let number = self.digits()?;
        if fits_decimal(&number) {
            return Ok(number);
        }
        let unpadded =
            number.contains('.').then(|| number.trim_end_matches('0').trim_end_matches('.'));
        unpadded
            .filter(|number| fits_decimal(number))
            .map(|number| number.to_owned().into())
            .ok_or_else(too_long)
    }

    /// The text, unless a `Decimal` that parses it by itself would get another number than ours.
    fn hidden(self) -> Result<&'a str, CellError> {
        trial::meet_hidden();
        let is_misread = || is_plain(self.0) && !self.digits().is_ok_and(|number| number == self.0);
        if is_rounded_by_decimal(self.0) || is_misread() {
            return Err(CellError::expected(
                "a value that reads the same whatever its type, which `flatten`, `tag` and \
                 `untagged` hide (use a plain `Decimal` or `String` field)",
            ));
        }
        Ok(self.0)
    }

    /// As a type of this kind reads it without loss.
    #[inline(always)]
    pub(super) fn standard(self, kind: Kind) -> Result<Cow<'a, str>, CellError> {
        match kind {
            Kind::Decimal => self.decimal(),
            Kind::Date | Kind::DateTime => self.date(kind == Kind::DateTime),
            Kind::Timestamp => {
                standard_timestamp(self.0, &self.1.dates).map_err(|what| self.unfit(what))
            }
            _ => check_whole(kind, self.0)
                .map(|()| self.0.trim().into())
                .map_err(CellError::expected),
        }
    }

    #[inline]
    fn date(self, with_time: bool) -> Result<Cow<'a, str>, CellError> {
        if let [_, _, _, _, b'-', _, _, b'-', _, _] = self.0.as_bytes()
            && self.1.dates.is_empty()
        {
            return Ok(self.0.into());
        }
        match parse_date(self.0, &self.1.dates).map_err(|what| self.unfit(what))? {
            (date, time) if with_time => {
                Ok(date.to_datetime(time.unwrap_or_default()).to_string().into())
            }
            (date, time) if time.is_none_or(|time| time == Time::midnight()) => {
                Ok(date.to_string().into())
            }
            _ => Err(CellError::expected(WITHOUT_TIME)),
        }
    }
}

macro_rules! integers {
    ($($method:ident $visit:ident $type:ty),*) => {$(
        #[inline(always)]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, CellError> {
            visitor.$visit(match few_digits(self.0).map(<$type>::try_from) {
                Some(Ok(number)) => number,
                _ => self.integer(<$type>::MIN, <$type>::MAX)?,
            })
        }
    )*};
}

impl<'de> Deserializer<'de> for Field<'_> {
    type Error = CellError;

    integers!(
        deserialize_i8 visit_i8 i8, deserialize_i16 visit_i16 i16, deserialize_i32 visit_i32 i32,
        deserialize_i64 visit_i64 i64, deserialize_i128 visit_i128 i128,
        deserialize_u8 visit_u8 u8, deserialize_u16 visit_u16 u16, deserialize_u32 visit_u32 u32,
        deserialize_u64 visit_u64 u64, deserialize_u128 visit_u128 u128
    );

    serde::forward_to_deserialize_any! {
        char bytes byte_buf identifier seq tuple tuple_struct map struct
    }

    #[inline(always)]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, CellError> {
        self.deserialize_any(visitor)
    }

    #[inline(always)]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, CellError> {
        self.deserialize_any(visitor)
    }

    /// Dates and decimals ask only for a string.
    #[inline(always)]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, CellError> {
        match known::wanted_by::<V>() {
            _ if known::is_hidden::<V>() => visitor.visit_str(self.hidden()?),
            Kind::Unknown if !known::is_time::<V>() => visitor.visit_str(self.0),
            kind => visitor.visit_str(&self.standard(kind)?),
        }
    }

    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, CellError> {
        visitor.visit_f32(self.float()?)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, CellError> {
        match known::wanted_by::<V>() {
            Kind::Decimal => self.deserialize_any(visitor),
            _ => visitor.visit_f64(self.float()?),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, CellError> {
        let is =
            |words: [&str; 6]| words.iter().any(|word| word.eq_ignore_ascii_case(self.0.trim()));
        if is(["true", "t", "yes", "y", "on", "1"]) {
            visitor.visit_bool(true)
        } else if is(["false", "f", "no", "n", "off", "0"]) {
            visitor.visit_bool(false)
        } else {
            Err(CellError::expected("true or false, yes or no, 1 or 0"))
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, CellError> {
        // Spaces are a value only to text.
        let is_blank = || {
            self.0.starts_with(' ')
                && self.0.trim().is_empty()
                && !known::is_optional_text::<V::Value>()
        };
        if self.0.is_empty() || is_blank() {
            visitor.visit_none()
        } else if self.0 == "\\N" && self.1.doubts_null {
            Err(CellError::expected(
                r#"to be told what \N is (add `.null("\\N")` if it is no value, or `.null("")` if it is text)"#,
            ))
        } else {
            visitor.visit_some(self)
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, CellError> {
        let known = find_name(self.0, variants);
        // An unknown name may still suit `#[serde(other)]`.
        let chosen = visitor.visit_enum(known.unwrap_or(self.0).into_deserializer());
        match known {
            Some(_) => chosen,
            None => {
                chosen.map_err(|_| CellError::expected(format!("one of {}", variants.join(", "))))
            }
        }
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, CellError> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, CellError> {
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, CellError> {
        visitor.visit_unit()
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, CellError> {
        visitor.visit_unit()
    }
}

impl IntoDeserializer<'_, CellError> for Field<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// The `Deserializer` methods for plain values, in a deserializer that hands them to a [`Field`].
macro_rules! forward_to_field {
    ($this:ident => $field:expr) => {
        $crate::rows::forward_to_field!($this => $field;
            deserialize_bool() deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64()
            deserialize_i128() deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64()
            deserialize_u128() deserialize_f32() deserialize_f64() deserialize_char() deserialize_str()
            deserialize_string() deserialize_bytes() deserialize_byte_buf() deserialize_identifier()
            deserialize_unit() deserialize_unit_struct(name: &'static str)
        );
    };
    ($this:ident => $field:expr; $($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>($this, $($argument: $type,)* visitor: V) -> Result<V::Value, CellError> {
            $field.$method($($argument,)* visitor)
        }
    )*};
}

pub(crate) use forward_to_field;
