//! A record's columns as a value.

use std::borrow::Cow;

use anyhow::{Error, Result, bail};
use encoding_rs::UTF_8;
use serde::de::{DeserializeOwned, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::layout::{Column, RecordLayout};
use super::{FixedWidth, STAND_IN};
use crate::files::format::{Decoder, Record, bad_field};
use crate::pipeline::{BadRecord, Unskippable};
use crate::text::{
    CellSource, Field, Problem, Spelling, TextError, Unfilled, Variant, refuse_flatten,
};

pub struct FixedDecoder {
    format: FixedWidth,
    spelling: Spelling,
    /// For each kind of record.
    unfilled: Vec<Option<Unfilled>>,
}

impl<T: DeserializeOwned> Decoder<T> for FixedDecoder {
    #[inline]
    fn decode(&self, record: Record) -> Result<T> {
        if self.format.in_characters && !record.bytes.is_ascii() {
            return self.read_characters(record);
        }
        self.read(record, record.bytes, &[])
    }
}

impl FixedDecoder {
    pub(super) fn new<T: DeserializeOwned>(
        format: FixedWidth,
        spelling: Spelling,
        optional: &[String],
    ) -> Result<Self> {
        let unfilled = |shape: &RecordLayout| {
            let names: Vec<_> = shape.fields.iter().filter_map(Column::name).collect();
            refuse_flatten::<T>(shape.variant.as_deref())?;
            Ok(Unfilled::find::<T>(shape.variant.as_deref(), &names, optional))
        };
        let unfilled = format.layout.0.iter().map(unfilled).collect::<Result<_>>()?;
        Ok(Self { format, spelling, unfilled })
    }

    #[inline(never)]
    fn read_characters<T: DeserializeOwned>(&self, record: Record) -> Result<T> {
        let text = record.text()?;
        let unit = |c: char| if c.is_ascii() { c as u8 } else { STAND_IN };
        let (mut starts, units): (Vec<_>, Vec<_>) =
            text.char_indices().map(|(start, c)| (start, unit(c))).unzip();
        starts.push(text.len());
        let record =
            Record { bytes: text.as_bytes(), text: Some(&text), encoding: UTF_8, ..record };
        self.read(record, &units, &starts)
    }

    /// `units` has a byte for each unit of width, and `starts` is as in [`Reading`].
    #[inline]
    fn read<T: DeserializeOwned>(
        &self,
        record: Record,
        units: &[u8],
        starts: &[usize],
    ) -> Result<T> {
        let Some(kind) = self.format.layout.kind_of(units) else {
            bail!(BadRecord::new(
                None,
                "no layout has this record's tag",
                Some(format!(": {}", record.quoted()))
            ));
        };
        let shape = &self.format.layout.0[kind];
        if units.len() != shape.width {
            self.check_length(record, units, shape)?;
        }
        let mut row = Reading { record, starts, shape, spelling: &self.spelling, read: 0 };
        let item = T::deserialize(&mut row).map_err(|error| row.explain(error))?;
        if let Some(unfilled) = &self.unfilled[kind]
            && let Some(field) = unfilled.first::<T, _>(|| row)
        {
            bail!(Unskippable(format!(
                "the layout has no column `{field}`; add one, or `.optional([{field:?}])`"
            )));
        }
        Ok(item)
    }

    #[cold]
    fn check_length(&self, record: Record, units: &[u8], shape: &RecordLayout) -> Result<()> {
        let FixedWidth { ragged, in_characters, .. } = self.format;
        let (len, width) = (units.len(), shape.width);
        let could_be_spaces = |column: &Column| {
            column.range().end <= len
                || (column.pad == ' ' && (!column.right || column.start >= len))
        };
        let only_spaces = shape.fields.iter().all(could_be_spaces)
            && units.iter().skip(width).all(|&byte| byte == b' ');
        let advice = if record.decode().is_some_and(|text| text.chars().count() == width) {
            "it has that many characters; if the layout counts those, add `.widths_in_characters()`"
        } else if only_spaces && ragged {
            return Ok(());
        } else if only_spaces && in_characters {
            "if only trailing spaces differ, add `.ragged()`"
        } else if only_spaces {
            "if only trailing spaces differ, add `.ragged()`, and `.widths_in_characters()` too if \
             the layout counts those"
        } else {
            "check the layout and the `.encoding(..)`"
        };
        let unit = if in_characters { "characters" } else { "bytes" };
        let problem = format!("expected {width} {unit}, found {len} ({advice})");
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
    /// Where each character starts and the last ends; empty if a unit of width is a byte.
    starts: &'a [usize],
    shape: &'a RecordLayout,
    spelling: &'a Spelling,
    read: usize,
}

impl CellSource for Reading<'_> {
    fn give<'de, S: DeserializeSeed<'de>>(
        &mut self,
        column: usize,
        seed: S,
    ) -> Result<S::Value, TextError> {
        self.read = column;
        self.next_value_seed(seed)
    }
}

impl<'a> Reading<'a> {
    #[inline]
    fn part(&self, column: &Column) -> Record<'a> {
        let byte = |unit: usize| match self.starts {
            [] => unit.min(self.record.bytes.len()),
            [.., end] => *self.starts.get(unit).unwrap_or(end),
        };
        self.record.slice(byte(column.start)..byte(column.range().end))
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
