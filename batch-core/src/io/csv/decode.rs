//! A record's cells as a value, and what to say when they are not one.

use anyhow::{Error, Result, bail};
use serde::de::{DeserializeOwned, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::header::Dialect;
use super::split::{Cells, Syntax};
use crate::io::format::{Decoder, count_line_breaks, without_line_end};
use crate::pipeline::{BadRecord, Unskippable};
use crate::text::{Field, Leaf, Problem, Shape, TextError, count, find_name, quoted};

pub struct CsvDecoder {
    syntax: Syntax,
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
}

impl CsvDecoder {
    pub(super) fn new(dialect: &Dialect, shape: Shape) -> Result<Self> {
        let (syntax, header) = (dialect.syntax, dialect.header.clone().unwrap_or_default());
        let (fields, width) = match shape.leaf {
            _ if shape.list => (&[][..], None),
            Leaf::Struct(fields) => (fields, Some(fields.len())),
            Leaf::Tuple(len) => (&[][..], Some(len)),
            _ => (&[][..], None),
        };
        if dialect.header.is_none() {
            let keys = fields.iter().map(|&field| field.into()).collect();
            return Ok(Self { syntax, header, keys, width, in_order: true, header_row: None });
        }
        let keys: Vec<String> =
            header.iter().map(|cell| find_name(cell, fields).unwrap_or(cell).into()).collect();
        let mut used = std::collections::HashMap::new();
        for (index, key) in keys.iter().enumerate() {
            let matters = shape.leaf == Leaf::Map || fields.contains(&key.as_str());
            if let Some(first) = used.insert(key, index).filter(|_| matters) {
                bail!(
                    "columns {} and {} of the header are both {}; rename or remove one",
                    first + 1,
                    index + 1,
                    quoted(key)
                );
            }
        }
        let header_row =
            (header.len() > 1).then(|| header.join(&(syntax.separator as char).to_string()));
        Ok(Self {
            syntax,
            width: Some(header.len()),
            in_order: keys == fields,
            header,
            keys,
            header_row,
        })
    }

    /// A row of the wrong shape explains any error in its cells, so that is looked for first.
    #[cold]
    fn explain(&self, text: &str, cells_read: usize, error: Option<TextError>) -> Error {
        let name = |index: usize| {
            self.header
                .get(index)
                .or(self.keys.get(index))
                .cloned()
                .unwrap_or_else(|| (index + 1).to_string())
        };
        let whole_row = || Some(format!(": {}", quoted(text)));
        let (cells, well_formed) = self.syntax.split(text);
        if !well_formed {
            let problem =
                "text follows the closing quote; inside a quoted field, write a quote as two";
            return BadRecord::new(Some(&name(cells.len())), problem, whole_row()).into();
        }
        let expected = self
            .width
            .or(error.is_none().then_some(cells_read))
            .filter(|&width| width != cells.len());
        if let Some(width) = expected.or(error.is_none().then_some(cells_read)) {
            let advice = if cells.len() > width {
                "; quote any field that contains the separator"
            } else {
                ""
            };
            let problem =
                format!("expected {}, found {}{advice}", count(width, "field"), cells.len());
            return match count_line_breaks(text.as_bytes()) {
                0 => BadRecord::new(None, problem, whole_row()).into(),
                more => Unskippable(format!(
                    "{problem}; a quote in this row runs on for {more} more lines"
                ))
                .into(),
            };
        }
        let index = cells_read.saturating_sub(1);
        let found = quoted(cells.get(index).map_or("", |cell| cell));
        match error.map(|error| *error.0) {
            Some(Problem::Expected(what)) => BadRecord::new(
                Some(&name(index)),
                format!("expected {what}"),
                Some(format!(", found {found}")),
            )
            .into(),
            Some(Problem::Custom(message)) => BadRecord::new(
                Some(&name(index)),
                "not valid",
                Some(format!(": {found} ({message})")),
            )
            .into(),
            Some(Problem::MissingField(field)) => {
                let present =
                    self.header.iter().map(|cell| quoted(cell)).collect::<Vec<_>>().join(", ");
                Unskippable(format!("the header has no column `{field}`; it has {present}")).into()
            }
            other => {
                Unskippable(other.map(|problem| problem.to_string()).unwrap_or_default()).into()
            }
        }
    }
}

impl<T: DeserializeOwned> Decoder<T> for CsvDecoder {
    #[inline]
    fn decode(&self, record: &str) -> Result<T> {
        let text = &record[..without_line_end(record.as_bytes()).len()];
        if self.header_row.as_deref() == Some(text) {
            bail!(BadRecord::new(None, "the header is repeated here; remove this row", None));
        }
        let keys = if self.in_order { &[] } else { &self.keys[..] };
        let mut row = Row { cells: self.syntax.cells(text), keys, read: 0 };
        match T::deserialize(&mut row) {
            Ok(item)
                if row.cells.is_done()
                    && (self.header.is_empty() || row.read == self.header.len()) =>
            {
                Ok(item)
            }
            other => Err(self.explain(text, row.read, other.err())),
        }
    }
}

struct Row<'a> {
    cells: Cells<'a>,
    /// Empty if the cells go by position.
    keys: &'a [String],
    read: usize,
}

impl Row<'_> {
    #[inline(always)]
    fn next_cell(&mut self) -> Result<&str, TextError> {
        self.read += 1;
        self.cells.next().ok_or_else(no_cell)
    }
}

#[cold]
fn no_cell() -> TextError {
    Problem::Expected("another field".into()).into()
}

impl<'de> Deserializer<'de> for &mut Row<'_> {
    type Error = TextError;

    crate::text::forward_to_field!(self => Field(self.next_cell()?));

    serde::forward_to_deserialize_any! { option map struct ignored_any }

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TextError> {
        if self.keys.is_empty() { visitor.visit_seq(self) } else { visitor.visit_map(self) }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TextError> {
        visitor.visit_seq(self)
    }

    fn deserialize_tuple<V: Visitor<'de>>(
        self,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, TextError> {
        visitor.visit_seq(self)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, TextError> {
        visitor.visit_seq(self)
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
    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, TextError> {
        self.keys.get(self.read).map(|key| seed.deserialize(Field(key))).transpose()
    }

    #[inline(always)]
    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, TextError> {
        seed.deserialize(Field(self.next_cell()?))
    }
}

impl<'de> SeqAccess<'de> for Row<'_> {
    type Error = TextError;

    #[inline]
    fn next_element_seed<E: DeserializeSeed<'de>>(
        &mut self,
        seed: E,
    ) -> Result<Option<E::Value>, TextError> {
        if self.cells.is_done() { Ok(None) } else { self.next_value_seed(seed).map(Some) }
    }
}
