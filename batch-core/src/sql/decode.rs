//! A row of a result as a serde `Deserializer`.

use std::any::type_name;
use std::cell::RefCell;

use anyhow::Error;
use serde::de::value::SeqDeserializer;
use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, IntoDeserializer, MapAccess, SeqAccess,
    Visitor,
};

use super::cell::{Cell, short_type_name};
use super::driver::Rows;
use crate::connect::{BadRecord, Unskippable};
use crate::text::known::{self, Wanted};
use crate::text::{
    CellSource, Document, Exact, Leaf, Problem, Shape, TextError, Unfilled, count, find_name, list,
};

/// Makes values of one type from the rows of one query.
pub struct Decoder {
    /// What the type calls each column.
    names: Vec<String>,
    /// Whether the type takes a column's value, rather than the row.
    takes_cell: bool,
    /// Whether the columns are a struct's fields in their order, so that names need no matching.
    in_order: bool,
    unfilled: Option<Unfilled>,
    /// Whether the rows come through a reader, which has options.
    has_reader: bool,
}

impl Decoder {
    /// `optional` are the fields that the reader, if there is one, lets go without a column.
    pub fn new<T: DeserializeOwned>(
        columns: &[String],
        optional: Option<&[String]>,
    ) -> Result<Self, Unskippable> {
        let shape = Shape::of::<T>();
        let (fields, width) = match shape.leaf {
            _ if columns.len() == 1 && shape.list => (&[][..], None),
            _ if shape.list => (&[][..], Some(columns.len())),
            Leaf::Struct(fields) => (fields, Some(columns.len())),
            Leaf::Map => (&[][..], Some(columns.len())),
            Leaf::Tuple(len) => (&[][..], Some(len)),
            _ if columns.len() > 1 && known::is_json::<T>() => (&[][..], Some(columns.len())),
            _ => (&[][..], None),
        };
        if width.unwrap_or(1) != columns.len() {
            return Err(Unskippable(format!(
                "`{}` takes {}, and the query has {}",
                short_type_name(type_name::<T>()),
                count(width.unwrap_or(1), "column"),
                list(columns)
            )));
        }
        let name = |column: &String| find_name(column, fields).unwrap_or(column).into();
        let names: Vec<String> = columns.iter().map(name).collect();
        Ok(Self {
            in_order: names == fields,
            unfilled: width
                .and_then(|_| Unfilled::find::<T>(None, &names, optional.unwrap_or_default())),
            has_reader: optional.is_some(),
            names,
            takes_cell: width.is_none(),
        })
    }

    #[inline]
    pub fn decode<T: DeserializeOwned>(&self, rows: &dyn Rows, row: usize) -> anyhow::Result<T> {
        let guilty = RefCell::new(None);
        let mut cells = Row { decoder: self, rows, row, column: 0, guilty: &guilty };
        let decoded = match self.takes_cell {
            true => cells.next_value(),
            false => T::deserialize(cells),
        };
        let item = decoded.map_err(|error| self.explain(error, rows, row, guilty.into_inner()))?;
        if let Some(unfilled) = &self.unfilled
            && let Some(field) = unfilled.first::<T, _>(|| (rows, row))
        {
            return Err(self.no_column(field, rows, self.has_reader));
        }
        Ok(item)
    }

    #[cold]
    fn no_column(&self, field: &str, rows: &dyn Rows, may_be_optional: bool) -> Error {
        let advice = match may_be_optional {
            true => format!("add `.optional([{field:?}])`"),
            false => "mark the field `#[serde(default)]`".into(),
        };
        Unskippable(format!(
            "the query has no column for the field `{field}`; it has {}. Select one `AS {field}`, \
             or {advice}",
            list(&rows.names()[..self.names.len()])
        ))
        .into()
    }

    #[cold]
    fn explain(&self, error: TextError, rows: &dyn Rows, row: usize, guilty: Guilty) -> Error {
        let columns = &rows.names()[..self.names.len()];
        let Some((column, rust_type)) = guilty else {
            return match *error.0 {
                Problem::MissingField(field) => self.no_column(field, rows, false),
                Problem::Unfit(problem) => Unskippable(problem).into(),
                problem => BadRecord::new(
                    None,
                    "the row does not fit its type",
                    Some(format!(": {problem}")),
                )
                .into(),
            };
        };
        let cell = rows.cell(row, column).ok();
        let is_endless = |text: &str| {
            ["infinity", "-infinity", "9999-12-3", "10000-"].iter().any(|end| text.starts_with(end))
        };
        let types = format!(
            "the column's {} does not fit `{}`{}",
            rows.type_name(row, column),
            short_type_name(rust_type),
            match &cell {
                Some(Cell::Text(text)) if is_endless(text) => " (a `String` takes any time)",
                _ => "",
            }
        );
        misfit(&columns[column], &types, error, cell.as_ref())
    }
}

impl CellSource for (&dyn Rows, usize) {
    fn give<'de, S: DeserializeSeed<'de>>(
        &mut self,
        column: usize,
        seed: S,
    ) -> Result<S::Value, TextError> {
        seed.deserialize(self.0.cell(self.1, column)?)
    }
}

/// The error for a value that cannot go from one of two `types` to the other.
pub fn misfit(column: &str, types: &str, error: TextError, value: Option<&Cell>) -> Error {
    let (problem, detail) = match *error.0 {
        Problem::Unfit(why) => return Unskippable(format!("`{column}`: {types}: {why}")).into(),
        Problem::Expected(what) => {
            (format!("{types}: expected {what}"), value.and_then(Cell::detail))
        }
        // A type's own complaint may quote the value.
        other => (types.into(), Some(format!(": {other}"))),
    };
    BadRecord::new(Some(column), problem, detail).into()
}

/// The column that failed, and the type that it was to become.
type Guilty = Option<(usize, &'static str)>;

struct Row<'a> {
    decoder: &'a Decoder,
    rows: &'a dyn Rows,
    row: usize,
    column: usize,
    guilty: &'a RefCell<Guilty>,
}

impl<'de> Deserializer<'de> for Row<'_> {
    type Error = TextError;

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct map struct enum identifier ignored_any
    }

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TextError> {
        if self.decoder.in_order { visitor.visit_seq(self) } else { visitor.visit_map(self) }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TextError> {
        visitor.visit_seq(self)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, v: V) -> Result<V::Value, TextError> {
        v.visit_seq(self)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, TextError> {
        visitor.visit_seq(self)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TextError> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, TextError> {
        visitor.visit_newtype_struct(self)
    }
}

impl<'de> MapAccess<'de> for Row<'_> {
    type Error = TextError;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, TextError> {
        let name = self.decoder.names.get(self.column);
        name.map(|name| seed.deserialize(name.as_str().into_deserializer())).transpose()
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, TextError> {
        let column = self.column;
        self.column += 1;
        // A column that the type ignores may be of a type that cannot be read.
        let ignored = known::is_ignored::<S::Value>();
        let cell = if ignored { Ok(Cell::Null) } else { self.rows.cell(self.row, column) };
        cell.and_then(|cell| seed.deserialize(cell))
            .inspect_err(|_| *self.guilty.borrow_mut() = Some((column, type_name::<S::Value>())))
    }
}

impl<'de> SeqAccess<'de> for Row<'_> {
    type Error = TextError;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, TextError> {
        (self.column < self.decoder.names.len()).then(|| self.next_value_seed(seed)).transpose()
    }
}

type JsonText<'a> = serde_json::Deserializer<serde_json::de::IoRead<&'a [u8]>>;

impl Cell<'_> {
    /// SQLite keeps JSON as text.
    fn as_json<T>(
        &self,
        read: impl FnOnce(Exact<&mut JsonText>) -> serde_json::Result<T>,
    ) -> Result<T, TextError> {
        let text = self.document()?;
        let mut json = serde_json::Deserializer::from_reader(text.as_bytes());
        read(Document::new(&text, None).around(&mut json))
            .and_then(|value| json.end().map(|()| value))
            .map_err(de::Error::custom)
    }
}

macro_rules! parsed {
    ($($method:ident)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TextError> {
            match self {
                Self::Json(_) => self.as_json(|json| json.$method(visitor)),
                _ => self.as_field(|field| field.$method(visitor)),
            }
        }
    )*};
}

macro_rules! from_json {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, TextError> {
            match &self {
                Self::Bytes(bytes) => SeqDeserializer::new(bytes.iter().copied()).deserialize_any(visitor),
                _ => self.as_json(|json| json.$method($($argument,)* visitor)),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for Cell<'_> {
    type Error = TextError;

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
    fn deserialize_i64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TextError> {
        match self {
            Self::Int(value) => visitor.visit_i64(value),
            _ => self.as_field(|field| field.deserialize_i64(visitor)),
        }
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TextError> {
        match &self {
            Self::Null if known::wanted_by::<V>() != Wanted::Decimal => visitor.visit_unit(),
            Self::Bool(value) => visitor.visit_bool(*value),
            Self::Int(value) => visitor.visit_i64(*value),
            // A `Value` would make `null` of it.
            Self::Float(value) if !value.is_finite() && known::is_json::<V::Value>() => {
                visitor.visit_string(value.to_string())
            }
            Self::Float(value) if known::wanted_by::<V>() != Wanted::Decimal => {
                visitor.visit_f64(*value)
            }
            Self::Json(_) => self.as_json(|json| json.deserialize_any(visitor)),
            _ => self.deserialize_str(visitor),
        }
    }

    #[inline]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TextError> {
        match &self {
            Self::Bytes(bytes) => visitor.visit_bytes(bytes),
            _ => self.as_field(|field| field.deserialize_str(visitor)),
        }
    }

    #[inline]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TextError> {
        match &self {
            // With any quotes, since a `String` is written back as a document.
            Self::Json(document) => visitor.visit_str(document),
            _ => self.deserialize_str(visitor),
        }
    }

    serde::forward_to_deserialize_any! { char bytes byte_buf unit unit_struct identifier ignored_any }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TextError> {
        if self == Self::Null { visitor.visit_none() } else { visitor.visit_some(self) }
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
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, TextError> {
        if matches!(self, Self::Json(_)) || self.text()?.starts_with('{') {
            return self.as_json(|json| json.deserialize_enum(name, variants, visitor));
        }
        self.as_field(|field| field.deserialize_enum(name, variants, visitor))
    }
}
