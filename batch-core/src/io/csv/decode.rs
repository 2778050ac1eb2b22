//! A record's cells as a value, and what to say when they are not one.

use std::collections::HashMap;
use std::marker::PhantomData;

use anyhow::{Error, Result, bail};
use serde::de::{
    Deserialize, DeserializeOwned, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor,
};

use super::header::Dialect;
use super::split::{Cells, Syntax};
use super::totals::is_totals;
use crate::files::format::{Decoder, Record, bad_field, count_line_breaks};
use crate::pipeline::{BadRecord, Unskippable};
use crate::text::{
    CellSource, DecimalMark, Field, Leaf, Problem, Shape, Spelling, TextError, Unfilled, Variant,
    count, find_name, is_one_letter_off, known, quoted, refuse_flatten,
};

pub struct CsvDecoder {
    syntax: Syntax,
    spelling: Spelling,
    /// The cells of the header, if there is one.
    header: Vec<String>,
    /// What the row type calls each column.
    keys: Vec<String>,
    /// The number of cells in every row, if that is fixed.
    width: Option<usize>,
    /// Whether the columns are a struct's fields in their order, so that names need no matching.
    in_order: bool,
    /// The header as a row would spell it.
    header_row: Option<String>,
    refuses_totals: bool,
    quotes_all: bool,
    unfilled: Option<Unfilled>,
}

impl CsvDecoder {
    pub(super) fn new<T: DeserializeOwned>(
        dialect: &Dialect,
        spelling: &Spelling,
        optional: &[String],
        keep_totals: bool,
    ) -> Result<Self> {
        refuse_flatten::<T>(None)?;
        let shape = Shape::of::<T>();
        let (syntax, header, mut spelling) =
            (dialect.syntax, dialect.header.clone().unwrap_or_default(), spelling.clone());
        if syntax.separator == b';' && spelling.decimal_mark == DecimalMark::Presumed {
            spelling.decimal_mark = DecimalMark::Doubtful;
        }
        let (fields, width) = match shape.leaf {
            _ if shape.list => (&[][..], None),
            Leaf::Struct(fields) => (fields, Some(fields.len())),
            Leaf::Tuple(len) => (&[][..], Some(len)),
            _ => (&[][..], None),
        };
        let has_header = dialect.header.is_some();
        let keys = if has_header {
            column_keys(&header, fields, shape.leaf == Leaf::Map)?
        } else {
            fields.iter().map(|&field| field.into()).collect()
        };
        Ok(Self {
            syntax,
            spelling,
            width: if has_header { Some(header.len()) } else { width },
            in_order: keys == fields,
            header_row: (header.len() > 1)
                .then(|| header.join(&(syntax.separator as char).to_string())),
            unfilled: Unfilled::find::<T>(None, &keys, optional),
            quotes_all: dialect.quotes_all,
            header,
            keys,
            refuses_totals: !keep_totals && width.is_some(),
        })
    }

    fn no_column(&self, field: &str) -> String {
        let present = self.header.iter().map(|cell| quoted(cell)).collect::<Vec<_>>().join(", ");
        format!("the header has no column `{field}`; it has {present}")
    }

    /// `text` is a row that fits `T`.
    #[inline(never)]
    fn check_filled<T: DeserializeOwned>(&self, unfilled: &Unfilled, text: &str) -> Result<()> {
        match unfilled.first::<T, _>(|| (self.syntax.split(text).0, &self.spelling)) {
            Some(field) => bail!(Unskippable(format!(
                "{}. If it has another name, give the field that `#[serde(alias = \"..\")]`; if it \
                 may be absent, add `.optional([{field:?}])`",
                self.no_column(field)
            ))),
            None => Ok(()),
        }
    }

    /// A row of the wrong shape explains any error in its cells, so that is looked for first.
    #[cold]
    fn explain(
        &self,
        record: Record,
        text: &str,
        cells_read: usize,
        error: Option<TextError>,
    ) -> Error {
        let name = |index: usize| {
            self.header
                .get(index)
                .or(self.keys.get(index))
                .cloned()
                .unwrap_or_else(|| (index + 1).to_string())
        };
        let (cells, well_formed) = self.syntax.split(text);
        let more_lines = count_line_breaks(text.as_bytes());
        let misshapen = |field: Option<&str>, problem: String| match more_lines {
            0 => BadRecord::new(field, problem, Some(format!(": {}", quoted(text)))).into(),
            _ => Unskippable(format!(
                "{problem}; a quote in this row runs on for {}",
                count(more_lines, "more line")
            ))
            .into(),
        };
        if !well_formed {
            return misshapen(
                Some(&name(cells.len())),
                "text follows the closing quote; inside a quoted field, write a quote as two"
                    .into(),
            );
        }
        let expected = self
            .width
            .filter(|&width| width != cells.len())
            .or((error.is_none() || cells_read > cells.len()).then_some(cells_read));
        match (expected, error) {
            (Some(width), _) if cells.len() < width && more_lines == 0 => {
                record.incomplete(format!("expected {}, found {} (if this is a total or a note, remove it or declare `.trailer(..)`)", count(width, "field"), cells.len()))
            }
            (Some(width), _) => misshapen(None, format!("expected {}, found {}; quote any field that contains the separator", count(width, "field"), cells.len())),
            (None, Some(TextError(problem))) if let Problem::MissingField(field) = *problem => {
                Unskippable(self.no_column(field)).into()
            }
            (None, error) => {
                let index = cells_read.saturating_sub(1);
                bad_field(error.unwrap_or_else(no_cell), &name(index), cells.get(index).map_or("", String::as_str))
            }
        }
    }
}

impl CellSource for (Vec<String>, &Spelling) {
    fn give<'de, S: DeserializeSeed<'de>>(
        &mut self,
        column: usize,
        seed: S,
    ) -> Result<S::Value, TextError> {
        seed.deserialize(Field(self.0.get(column).ok_or_else(no_cell)?, self.1))
    }
}

/// What the row type calls each column. Only those that it reads must be distinct.
fn column_keys(header: &[String], fields: &[&'static str], reads_all: bool) -> Result<Vec<String>> {
    let keys: Vec<String> =
        header.iter().map(|cell| find_name(cell, fields).unwrap_or(cell).into()).collect();
    let mut used = HashMap::new();
    for (index, key) in keys.iter().enumerate() {
        let matters = reads_all || fields.contains(&key.as_str());
        if let Some(first) = used.insert(key, index).filter(|_| matters) {
            let advice = if key.is_empty() {
                "name them, or if this row is a title add `.title_rows(..)`"
            } else {
                "rename or remove one"
            };
            bail!(
                "columns {} and {} of the header are both {}; {advice}",
                first + 1,
                index + 1,
                quoted(key)
            );
        }
    }
    warn_of_misspellings(&keys, fields);
    Ok(keys)
}

/// A field that is optional would stay empty without a word.
fn warn_of_misspellings(keys: &[String], fields: &[&str]) {
    let unread = || keys.iter().filter(|key| !fields.contains(&key.as_str()));
    for field in fields.iter().filter(|&field| !keys.iter().any(|key| key == field)) {
        if let Some(key) = unread().find(|key| is_one_letter_off(key, field)) {
            tracing::warn!(
                "no column fills the field `{field}`, and the column {} is not read; if they are the \
                 same, rename one",
                quoted(key)
            );
        }
    }
}

impl<T: DeserializeOwned> Decoder<T> for CsvDecoder {
    #[inline]
    fn decode(&self, record: Record) -> Result<T> {
        let text = record.text()?;
        self.syntax.check_width(&text)?;
        if self.header_row.as_deref() == Some(&text) {
            bail!(BadRecord::new(None, "the header is repeated here; remove this row", None));
        }
        if self.refuses_totals && is_totals(&text, self.syntax) {
            let problem = "this looks like a row of totals; remove it or declare `.trailer(..)`, \
                           or if it is a record add `.keep_totals()`";
            bail!(BadRecord::new(None, problem, Some(format!(": {}", quoted(&text)))));
        }
        if let Some(unfilled) = &self.unfilled {
            let item = self.read_by_name(record, &text)?;
            return self.check_filled::<T>(unfilled, &text).map(|()| item);
        }
        self.read(record, &text, if self.in_order { &[] } else { &self.keys })
    }
}

impl CsvDecoder {
    #[inline]
    fn read<T: DeserializeOwned>(&self, record: Record, text: &str, keys: &[String]) -> Result<T> {
        let mut row = Reading {
            cells: self.syntax.cells(text),
            spelling: &self.spelling,
            keys,
            quotes_all: self.quotes_all,
            read: 0,
        };
        match T::deserialize(&mut row) {
            Ok(item)
                if row.cells.is_done()
                    && (self.header.is_empty() || row.read == self.header.len()) =>
            {
                Ok(item)
            }
            // Going by position was only a short cut, which a field with an alias spoils.
            _ if keys.is_empty() && !self.header.is_empty() => self.read_by_name(record, text),
            other => Err(self.explain(record, text, row.read, other.err())),
        }
    }

    #[inline(never)]
    fn read_by_name<T: DeserializeOwned>(&self, record: Record, text: &str) -> Result<T> {
        self.read(record, text, &self.keys)
    }
}

/// A row being read.
struct Reading<'a, F> {
    cells: Cells<'a, F>,
    spelling: &'a Spelling,
    /// Empty if the cells go by position.
    keys: &'a [String],
    quotes_all: bool,
    read: usize,
}

impl<F: Fn(u8) -> bool + Copy> Reading<'_, F> {
    #[inline(always)]
    fn next_field(&mut self) -> Result<Field<'_>, TextError> {
        self.read += 1;
        Ok(Field(self.cells.next().ok_or_else(no_cell)?, self.spelling))
    }
}

#[cold]
fn no_cell() -> TextError {
    Problem::Expected("another field".into()).into()
}

impl<'de, F: Fn(u8) -> bool + Copy> Deserializer<'de> for &mut Reading<'_, F> {
    type Error = TextError;

    crate::text::forward_to_field!(self => self.next_field()?);

    serde::forward_to_deserialize_any! { option map struct ignored_any }

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TextError> {
        if self.keys.is_empty() {
            visitor.visit_seq(Elements(self))
        } else {
            visitor.visit_map(self)
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TextError> {
        visitor.visit_seq(Elements(self))
    }

    fn deserialize_tuple<V: Visitor<'de>>(
        self,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, TextError> {
        visitor.visit_seq(Elements(self))
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, TextError> {
        visitor.visit_seq(Elements(self))
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, TextError> {
        visitor.visit_newtype_struct(self)
    }

    /// The first cell names the variant, and the others are its fields.
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, TextError> {
        let variant = find_name(self.next_field()?.0, variants)
            .ok_or_else(|| Problem::Expected(format!("one of {}", variants.join(", "))))?;
        self.keys = &[];
        visitor.visit_enum(Variant(variant, self))
    }
}

impl<'de, F: Fn(u8) -> bool + Copy> MapAccess<'de> for Reading<'_, F> {
    type Error = TextError;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, TextError> {
        self.keys.get(self.read).map(|key| seed.deserialize(Field::plain(key))).transpose()
    }

    #[inline(always)]
    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, TextError> {
        if known::is_optional_text::<V::Value>()
            && !self.quotes_all
            && self.cells.is_at_empty_text()
        {
            self.next_field()?;
            // Unlike a field, this is `Some` though it is empty.
            return seed.deserialize(serde_json::Value::from("")).map_err(serde::de::Error::custom);
        }
        seed.deserialize(self.next_field()?)
    }
}

/// serde's own impl for a reference would not be inlined, and would copy each value once more.
struct Elements<'r, 'a, F>(&'r mut Reading<'a, F>);

impl<'de, F: Fn(u8) -> bool + Copy> SeqAccess<'de> for Elements<'_, '_, F> {
    type Error = TextError;

    #[inline(always)]
    fn next_element<T: Deserialize<'de>>(&mut self) -> Result<Option<T>, TextError> {
        self.next_element_seed(PhantomData)
    }

    #[inline(always)]
    fn next_element_seed<E: DeserializeSeed<'de>>(
        &mut self,
        seed: E,
    ) -> Result<Option<E::Value>, TextError> {
        if self.0.cells.is_done() { Ok(None) } else { self.0.next_value_seed(seed).map(Some) }
    }
}
