//! Cells in and out of the `postgres` crate, which sees only their bytes.

use std::borrow::Cow;
use std::error::Error as StdError;
use std::ops::Range;

use anyhow::Result;
use bytes::BytesMut;
use tokio_postgres::Row;
use tokio_postgres::types::{Format, FromSql, IsNull, ToSql, Type, to_sql_checked};

use serde::de::Error as _;

use super::types::Codec;
use crate::rows::{Cell, CellError};
use crate::sql::decode::misfit;
use crate::sql::driver::Rows;

type Fallible<T> = Result<T, Box<dyn StdError + Send + Sync>>;

/// A parameter, encoded.
#[derive(Debug)]
pub struct Bound<'a>(Option<Cow<'a, [u8]>>, Format);

impl<'a> Bound<'a> {
    pub fn new(number: usize, ty: &Type, cell: &Cell) -> Result<Self> {
        let mut bytes = Vec::new();
        match (Codec::of(ty, -1), cell) {
            (_, Cell::Null) => return Ok(Self::encoded(None)),
            // The server can parse text into any type.
            (Codec::Unknown, Cell::Text(text)) => {
                return Ok(Self(Some(text.as_bytes().to_vec().into()), Format::Text));
            }
            (codec, cell) => codec.encode(cell, &mut bytes).map_err(|error| {
                let types = format!("the value does not fit the parameter's {}", ty.name());
                misfit(&format!("${number}"), &types, error, Some(cell))
            })?,
        }
        Ok(Self(Some(bytes.into()), Format::Binary))
    }

    pub fn encoded(bytes: Option<&'a [u8]>) -> Self {
        Self(bytes.map(Cow::Borrowed), Format::Binary)
    }
}

impl ToSql for Bound<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Fallible<IsNull> {
        let Some(bytes) = &self.0 else { return Ok(IsNull::Yes) };
        out.extend_from_slice(bytes);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        self.1
    }

    to_sql_checked!();
}

struct Raw<'a>(&'a [u8]);

impl<'a> FromSql<'a> for Raw<'a> {
    fn from_sql(_: &Type, bytes: &'a [u8]) -> Fallible<Self> {
        Ok(Self(bytes))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

pub struct Fetched {
    names: Vec<String>,
    types: Vec<(Type, Codec)>,
    rows: Vec<Row>,
}

impl Fetched {
    pub fn new(columns: &[tokio_postgres::Column], rows: Vec<Row>) -> Self {
        let typed = |column: &tokio_postgres::Column| {
            (column.type_().clone(), Codec::of(column.type_(), -1))
        };
        Self {
            names: columns.iter().map(|column| column.name().into()).collect(),
            types: columns.iter().map(typed).collect(),
            rows,
        }
    }
}

impl Rows for Fetched {
    fn len(&self) -> usize {
        self.rows.len()
    }

    fn row_bytes(&self, row: usize) -> usize {
        self.rows[row].raw_size_bytes()
    }

    fn keep(&mut self, range: Range<usize>) -> Range<usize> {
        self.rows.truncate(range.end);
        self.rows.drain(..range.start);
        0..self.rows.len()
    }

    fn names(&self) -> &[String] {
        &self.names
    }

    fn type_name(&self, _: usize, column: usize) -> &str {
        self.types[column].0.name()
    }

    fn text(&self, row: usize, column: usize) -> Option<&str> {
        let Codec::Text = self.types[column].1 else { return None };
        str::from_utf8(self.rows[row].try_get::<_, Raw>(column).ok()?.0).ok()
    }

    #[inline]
    fn cell(&self, row: usize, column: usize) -> Result<Cell<'_>, CellError> {
        let raw: Option<Raw> = self.rows[row].try_get(column).map_err(CellError::custom)?;
        raw.map_or(Ok(Cell::Null), |Raw(bytes)| self.types[column].1.decode(bytes))
    }
}
