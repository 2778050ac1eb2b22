//! A record's columns as a value.

use std::borrow::Cow;

use anyhow::{Error, Result, bail};
use serde::de::{DeserializeOwned, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::layout::{Column, Layout, Shape};
use crate::io::format::{Decoder, Record, bad_field};
use crate::pipeline::{BadRecord, Unskippable};
use crate::text::{Field, Problem, Spelling, TextError, Variant};

pub struct FixedDecoder {
    pub(super) layout: Layout,
    pub(super) spelling: Spelling,
    pub(super) ragged: bool,
}

impl<T: DeserializeOwned> Decoder<T> for FixedDecoder {
    #[inline]
    fn decode(&self, record: Record) -> Result<T> {
        let Some(shape) = self.layout.shape_of(record.bytes) else {
            bail!(BadRecord::new(
                None,
                "no layout has this record's tag",
                Some(format!(": {}", record.quoted()))
            ));
        };
        if record.bytes.len() != shape.width {
            self.check_length(record, shape)?;
        }
        let mut row = Reading { record, shape, spelling: &self.spelling, read: 0 };
        T::deserialize(&mut row).map_err(|error| row.explain(error))
    }
}

impl FixedDecoder {
    #[cold]
    fn check_length(&self, record: Record, shape: &Shape) -> Result<()> {
        let (len, width) = (record.bytes.len(), shape.width);
        let could_be_spaces = |column: &Column| {
            column.range().end <= len
                || (column.pad == ' ' && (!column.right || column.start >= len))
        };
        let only_spaces = shape.fields.iter().all(could_be_spaces)
            && record.bytes.iter().skip(width).all(|&byte| byte == b' ');
        let advice = match (only_spaces, self.ragged) {
            (true, true) => return Ok(()),
            (true, false) => "if only trailing spaces differ, add `.ragged()`",
            (false, _) => "widths are in bytes, so check the `.encoding(..)` too",
        };
        let problem = format!("expected {width} bytes, found {len} ({advice})");
        Err(if len < width {
            record.incomplete(problem)
        } else {
            BadRecord::new(None, problem, Some(format!(": {}", record.quoted()))).into()
        })
    }
}

/// A record being read.
struct Reading<'a> {
    record: Record<'a>,
    shape: &'a Shape,
    spelling: &'a Spelling,
    read: usize,
}

impl<'a> Reading<'a> {
    #[inline]
    fn part(&self, column: &Column) -> Record<'a> {
        let len = self.record.bytes.len();
        self.record.slice(column.start.min(len)..column.range().end.min(len))
    }

    #[inline]
    fn with_next<T>(
        &mut self,
        visit: impl FnOnce(Field) -> Result<T, TextError>,
    ) -> Result<T, TextError> {
        let column = self.shape.fields.get(self.read).ok_or_else(|| {
            Problem::Unfit("the layout has too few columns for the row type".into())
        })?;
        self.read += 1;
        let visited = self.part(column).with_text(|text| {
            let value = unpadded(text, column);
            if column.decimals == 0 || value.is_empty() {
                return visit(Field(value, self.spelling));
            }
            visit(Field::plain(&with_point(value, column.decimals)?))
        });
        visited.ok_or_else(|| Problem::Expected("text".into()))?
    }

    #[cold]
    fn explain(&self, error: TextError) -> Error {
        match (&*error.0, self.read.checked_sub(1).map(|last| &self.shape.fields[last])) {
            (Problem::MissingField(field), _) => {
                Unskippable(format!("the layout has no column `{field}`")).into()
            }
            (_, Some(column)) => match self.part(column).decode() {
                Some(found) => bad_field(error, column.name().unwrap_or_default(), &found),
                None => self.part(column).undecodable(column.name()),
            },
            (_, None) => {
                Unskippable(format!("the layout does not fit the row type: {error}")).into()
            }
        }
    }
}

#[inline]
fn unpadded<'a>(text: &'a str, column: &Column) -> &'a str {
    let is_pad = |byte: &u8| *byte == column.pad as u8;
    let bytes = text.as_bytes();
    match column.pad {
        '0' => text.trim_ascii(),
        _ if column.right => {
            &text[bytes.iter().position(|byte| !is_pad(byte)).unwrap_or(bytes.len())..]
        }
        _ => &text[..bytes.iter().rposition(|byte| !is_pad(byte)).map_or(0, |last| last + 1)],
    }
}

fn with_point(text: &str, decimals: usize) -> Result<Cow<'_, str>, TextError> {
    let (sign, digits) = text.split_at(usize::from(text.starts_with(['-', '+'])));
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(
            Problem::Expected("only digits, since the decimal point is implied".into()).into()
        );
    }
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(decimals));
    Ok([sign, "0", whole, ".", &"0".repeat(decimals - fraction.len()), fraction].concat().into())
}

impl<'de> Deserializer<'de> for &mut Reading<'_> {
    type Error = TextError;

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit
        unit_struct map struct identifier ignored_any
    }

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TextError> {
        visitor.visit_map(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TextError> {
        visitor.visit_seq(self)
    }

    fn deserialize_tuple<V: Visitor<'de>>(
        self,
        len: usize,
        visitor: V,
    ) -> Result<V::Value, TextError> {
        if len != self.shape.fields.len() {
            return Err(Problem::Unfit(format!(
                "it has {} fields for a tuple of {len}",
                self.shape.fields.len()
            ))
            .into());
        }
        visitor.visit_seq(self)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        len: usize,
        visitor: V,
    ) -> Result<V::Value, TextError> {
        self.deserialize_tuple(len, visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, TextError> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, TextError> {
        let variant = self
            .shape
            .variant
            .as_deref()
            .ok_or_else(|| Problem::Unfit("an enum needs `Layout::variant`".into()))?;
        visitor.visit_enum(Variant(variant, self))
    }
}

impl<'de> MapAccess<'de> for Reading<'_> {
    type Error = TextError;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, TextError> {
        self.shape
            .fields
            .get(self.read)
            .and_then(Column::name)
            .map(|name| seed.deserialize(Field::plain(name)))
            .transpose()
    }

    #[inline]
    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, TextError> {
        self.with_next(|field| seed.deserialize(field))
    }
}

impl<'de> SeqAccess<'de> for Reading<'_> {
    type Error = TextError;

    fn next_element_seed<E: DeserializeSeed<'de>>(
        &mut self,
        seed: E,
    ) -> Result<Option<E::Value>, TextError> {
        (self.read < self.shape.fields.len()).then(|| self.next_value_seed(seed)).transpose()
    }
}
