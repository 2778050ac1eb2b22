//! PostgreSQL's types in their binary form.

use serde::de::Error as _;
use serde_json::Value as Json;
use serde_json::value::RawValue;
use tokio_postgres::types::{Kind, Type};
use uuid::Uuid;

use super::numeric;
use super::times::{self, Unit};
use crate::rows::{Cell, CellError, Problem};
use crate::sql::driver::{Column, put_cell};
use crate::text::list;

const JSONB_VERSION: u8 = 1;

pub enum Codec {
    Bool,
    Int2,
    Int4,
    Int8,
    Float4,
    Float8,
    /// With how many decimals the column keeps, if it limits them.
    Numeric(Option<i32>),
    Text,
    Enum(Vec<String>),
    Bytes,
    Date,
    Time(Unit),
    DateTime(Unit),
    Timestamp(Unit),
    Uuid,
    Json,
    Jsonb,
    /// Of one dimension, with the id of its elements' type.
    Array(u32, Box<Codec>),
    Void,
    Unknown,
}

pub fn column(column: &tokio_postgres::Column, modifier: i32) -> Column {
    let codec = Codec::of(column.type_(), modifier);
    let ty = column.type_();
    let is_extension = *ty.kind() == Kind::Simple && ty.schema() != "pg_catalog";
    Column {
        name: column.name().into(),
        type_name: ty.name().into(),
        extension: is_extension.then(|| ty.schema().into()),
        encode: Box::new(move |cell, out| codec.encode(cell, out)),
    }
}

impl Codec {
    pub fn of(ty: &Type, modifier: i32) -> Self {
        match (ty.kind(), ty.name()) {
            (Kind::Domain(base), _) => Self::of(base, modifier),
            (Kind::Enum(labels), _) => Self::Enum(labels.clone()),
            (Kind::Array(element), _) => match Self::of(element, modifier) {
                Self::Unknown => Self::Unknown,
                codec => Self::Array(element.oid(), Box::new(codec)),
            },
            (Kind::Composite(_), _) => Self::Unknown,
            (_, "bool") => Self::Bool,
            (_, "int2") => Self::Int2,
            (_, "int4") => Self::Int4,
            (_, "int8") => Self::Int8,
            (_, "float4") => Self::Float4,
            (_, "float8") => Self::Float8,
            (_, "numeric") => Self::Numeric(numeric::scale(modifier)),
            (_, "text" | "varchar" | "bpchar" | "name" | "citext" | "xml" | "unknown") => {
                Self::Text
            }
            (_, "bytea") => Self::Bytes,
            (_, "date") => Self::Date,
            (_, "time") => Self::Time(Unit::of(modifier)),
            (_, "timestamp") => Self::DateTime(Unit::of(modifier)),
            (_, "timestamptz") => Self::Timestamp(Unit::of(modifier)),
            (_, "uuid") => Self::Uuid,
            (_, "json") => Self::Json,
            (_, "jsonb") => Self::Jsonb,
            (_, "void") => Self::Void,
            _ => Self::Unknown,
        }
    }

    /// `cell` is not NULL. Text is parsed as a file's field is, and nothing is rounded but
    /// floats. Times are cut to the column's precision.
    #[inline]
    pub fn encode(&self, cell: &Cell, out: &mut Vec<u8>) -> Result<(), CellError> {
        match (self, cell) {
            (Self::Int8, Cell::Int(value)) => out.extend(value.to_be_bytes()),
            (Self::Bytes, Cell::Bytes(bytes)) => out.extend_from_slice(bytes),
            (Self::Text, _) | (Self::Bytes, Cell::Text(_)) => {
                out.extend_from_slice(cell.text()?.as_bytes());
            }
            (Self::Bytes, _) => return Err(CellError::expected("bytes, such as a `Vec<u8>`")),
            (Self::Bool, _) => out.push(cell.parse::<bool>()?.into()),
            (Self::Int2, _) => out.extend(cell.parse::<i16>()?.to_be_bytes()),
            (Self::Int4, _) => out.extend(cell.parse::<i32>()?.to_be_bytes()),
            (Self::Int8, _) => out.extend(cell.parse::<i64>()?.to_be_bytes()),
            (Self::Float4, _) => {
                let float = cell.parse::<f32>()?;
                out.extend(cell.check_kept_by(float).map(|()| float.to_be_bytes())?);
            }
            (Self::Float8, _) => {
                let float = cell.parse::<f64>()?;
                out.extend(cell.check_kept_by(float).map(|()| float.to_be_bytes())?);
            }
            (Self::Numeric(scale), _) => numeric::encode(cell, *scale, out)?,
            (Self::Enum(labels), _) => {
                let text = cell.text()?;
                let label = labels.iter().find(|label| **label == text);
                out.extend(
                    label
                        .ok_or_else(|| CellError::expected(format!("one of {}", list(labels))))?
                        .bytes(),
                );
            }
            (Self::Date, _) => out.extend(times::encode_date(cell)?.to_be_bytes()),
            (Self::Time(unit), _) => out.extend(times::encode_time(cell, *unit)?.to_be_bytes()),
            (Self::DateTime(unit), _) => {
                out.extend(times::encode_civil(cell, *unit)?.to_be_bytes());
            }
            (Self::Timestamp(unit), _) => {
                out.extend(times::encode_instant(cell, *unit)?.to_be_bytes());
            }
            (Self::Uuid, _) => {
                let uuid = Uuid::try_parse(cell.text()?.trim())
                    .map_err(|_| CellError::expected("a UUID"))?;
                out.extend(uuid.as_bytes());
            }
            (Self::Json | Self::Jsonb, _) => {
                out.extend(matches!(self, Self::Jsonb).then_some(JSONB_VERSION));
                out.extend_from_slice(cell.document()?.as_bytes());
            }
            (Self::Array(oid, codec), _) => encode_array(*oid, codec, cell, out)?,
            (Self::Void | Self::Unknown, _) => {
                let advice = "this type is not supported here; use `each`, and give it as text";
                return Err(Problem::Unfit(advice.into()).into());
            }
        }
        Ok(())
    }

    #[inline]
    pub fn decode<'a>(&self, raw: &'a [u8]) -> Result<Cell<'a>, CellError> {
        let text =
            |bytes| simdutf8::basic::from_utf8(bytes).map_err(|_| CellError::expected("UTF-8"));
        let micros = || fixed(raw).map(i64::from_be_bytes);
        let moment =
            |text: Option<String>| text.map(|text| Cell::Text(text.into())).ok_or_else(malformed);
        Ok(match self {
            Self::Bool => Cell::Bool(raw == [1]),
            Self::Int2 => Cell::Int(i16::from_be_bytes(fixed(raw)?).into()),
            Self::Int4 => Cell::Int(i32::from_be_bytes(fixed(raw)?).into()),
            Self::Int8 => Cell::Int(i64::from_be_bytes(fixed(raw)?)),
            Self::Float4 => Cell::from_f32(f32::from_be_bytes(fixed(raw)?)),
            Self::Float8 => Cell::Float(f64::from_be_bytes(fixed(raw)?)),
            Self::Numeric(_) => numeric::decode(raw).ok_or_else(malformed)?,
            Self::Text | Self::Enum(_) => Cell::Text(text(raw)?.into()),
            Self::Bytes => Cell::Bytes(raw.into()),
            Self::Date => moment(times::decode_date(i32::from_be_bytes(fixed(raw)?)))?,
            Self::Time(_) => moment(times::decode_time(micros()?))?,
            Self::DateTime(_) => moment(times::decode_moment(micros()?, ""))?,
            Self::Timestamp(_) => moment(times::decode_moment(micros()?, "Z"))?,
            Self::Uuid => Cell::Text(Uuid::from_bytes(fixed(raw)?).to_string().into()),
            Self::Json => Cell::Json(text(raw)?.into()),
            Self::Jsonb => {
                Cell::Json(text(raw.strip_prefix(&[JSONB_VERSION]).ok_or_else(malformed)?)?.into())
            }
            Self::Array(_, codec) => decode_array(codec, raw)?,
            Self::Void => Cell::Null,
            Self::Unknown => {
                let advice = "this type is not supported; cast the column with `::text`";
                return Err(Problem::Unfit(advice.into()).into());
            }
        })
    }
}

fn fixed<const N: usize>(raw: &[u8]) -> Result<[u8; N], CellError> {
    raw.try_into().map_err(|_| malformed())
}

fn malformed() -> CellError {
    CellError::custom("the server sent a malformed value")
}

fn encode_array(oid: u32, codec: &Codec, cell: &Cell, out: &mut Vec<u8>) -> Result<(), CellError> {
    let list = cell.text()?;
    let elements: Vec<&RawValue> =
        serde_json::from_str(&list).map_err(|_| CellError::expected("a list"))?;
    // One dimension, the flag for NULLs (which the server works out), and the lower bound last.
    out.extend([1, 0, oid, elements.len() as u32, 1].into_iter().flat_map(u32::to_be_bytes));
    for element in elements.into_iter().map(RawValue::get) {
        let cell = match element.parse().map_err(|_| CellError::expected("a list"))? {
            Json::Null => Cell::Null,
            Json::String(text) if !matches!(codec, Codec::Json | Codec::Jsonb) => {
                Cell::Text(text.into())
            }
            Json::Number(_) => Cell::Decimal(element.into()),
            _ => Cell::Json(element.into()),
        };
        put_cell(&cell, out, |cell, out| codec.encode(cell, out))?;
    }
    Ok(())
}

fn decode_array(codec: &Codec, mut raw: &[u8]) -> Result<Cell<'static>, CellError> {
    let number =
        |raw: &mut &[u8]| fixed(raw.split_off(..4).unwrap_or_default()).map(i32::from_be_bytes);
    let header_len = match number(&mut raw)? {
        0 => 8,
        1 => 16,
        _ => return Err(CellError::expected("an array of one dimension")),
    };
    raw = raw.get(header_len..).ok_or_else(malformed)?;
    let mut elements = Vec::new();
    while !raw.is_empty() {
        let len = number(&mut raw)?;
        let bytes = usize::try_from(len).ok().and_then(|len| raw.split_off(..len));
        elements
            .push(bytes.map(|bytes| codec.decode(bytes)).transpose()?.map(|cell| cell.to_json()));
    }
    Ok(Cell::Json(Json::from(elements).to_string().into()))
}
