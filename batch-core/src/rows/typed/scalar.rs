//! Between cells and the numbers and bytes that a typed file keeps for them.

use std::borrow::Cow;

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{TimeUnit, Type};
use crate::rows::{Cell, CellError, Problem};

const EPOCH: DateTime = jiff::civil::date(1970, 1, 1).at(0, 0, 0, 0);
const DAY: i128 = 86_400 * 1_000_000_000;

/// One value of a [`Type`] that has no parts, as a file keeps it.
#[derive(Clone, Debug, PartialEq)]
pub enum Scalar<'a> {
    /// A `Bool`.
    Bool(bool),
    /// An `Integer`, the units of a `Decimal`, or days or time units since 1970 or midnight.
    Int(i128),
    /// A `Float`.
    Float(f64),
    /// Any other type. A `Decimal` may be read from these too, in two's complement with the high byte first.
    Bytes(Cow<'a, [u8]>),
}

impl TimeUnit {
    fn nanos(self) -> i128 {
        match self {
            Self::Millis => 1_000_000,
            Self::Micros => 1000,
            Self::Nanos => 1,
        }
    }

    fn count(self, nanos: i128) -> Result<Scalar<'static>, CellError> {
        match nanos % self.nanos() {
            0 if i64::try_from(nanos / self.nanos()).is_ok() => {
                Ok(Scalar::Int(nanos / self.nanos()))
            }
            0 => Err(CellError::expected(
                "a time from 1678 to 2261, which is as far as nanoseconds count",
            )),
            _ => Err(CellError::expected(format!(
                "a time in whole {} (round it, or give its column a finer `TimeUnit`)",
                if self == Self::Millis { "milliseconds" } else { "microseconds" }
            ))),
        }
    }
}

impl Type {
    /// The cell that a file's `scalar` stands for.
    #[inline]
    pub fn cell<'a>(&self, scalar: Scalar<'a>) -> Result<Cell<'a>, CellError> {
        match (self, scalar) {
            (Self::Integer { .. }, Scalar::Int(whole)) => Ok(Cell::from_integer(whole)),
            (Self::Text, Scalar::Bytes(Cow::Borrowed(bytes))) => {
                text(bytes).map(|text| Cell::Text(text.into()))
            }
            (_, scalar) => self.rarer_cell(scalar),
        }
    }

    fn rarer_cell<'a>(&self, scalar: Scalar<'a>) -> Result<Cell<'a>, CellError> {
        let moment = |nanos: i128| {
            let since = Some(nanos)
                .filter(|nanos| nanos.abs() < 20_000 * 366 * DAY)
                .map(SignedDuration::from_nanos_i128);
            since
                .and_then(|since| EPOCH.checked_add(since).ok())
                .ok_or_else(|| CellError::expected("a year from -9999 to 9999"))
        };
        let nanos = |count: i128, unit: &TimeUnit| count.saturating_mul(unit.nanos());
        Ok(match (self, scalar) {
            (_, Scalar::Bool(truth)) => Cell::Bool(truth),
            (Self::Float { bits: 32 }, Scalar::Float(float))
                if !(1e7..2e19).contains(&float.abs()) =>
            {
                Cell::from_f32(float as f32)
            }
            (_, Scalar::Float(float)) => Cell::Float(float),
            (Self::Decimal { scale, .. }, Scalar::Int(units)) => {
                Cell::from_units(units, (*scale).into())
            }
            (Self::Decimal { scale, .. }, Scalar::Bytes(bytes)) => {
                Cell::from_units(big_endian(&bytes)?, (*scale).into())
            }
            (Self::Date, Scalar::Int(days)) => {
                Cell::Text(moment(days.saturating_mul(DAY))?.date().to_string().into())
            }
            (Self::Time(unit), Scalar::Int(count)) => match nanos(count, unit) {
                nanos @ 0..DAY => Cell::Text(moment(nanos)?.time().to_string().into()),
                _ => return Err(CellError::expected("a time of day before 24:00")),
            },
            (Self::DateTime(unit), Scalar::Int(count)) => {
                Cell::Text(moment(nanos(count, unit))?.to_string().into())
            }
            (Self::Timestamp(unit), Scalar::Int(count)) => {
                Cell::Text((moment(nanos(count, unit))?.to_string() + "Z").into())
            }
            (_, Scalar::Int(whole)) => Cell::from_integer(whole),
            (Self::Uuid, Scalar::Bytes(bytes)) if bytes.len() == 16 => {
                let hex = String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")));
                Cell::Text(
                    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]]
                        .join("-")
                        .into(),
                )
            }
            (Self::Json, Scalar::Bytes(bytes)) => {
                serde_json::from_slice::<IgnoredAny>(&bytes).map_err(CellError::foreign)?;
                Cell::Json(text(&bytes)?.trim().to_owned().into())
            }
            (Self::Text, Scalar::Bytes(bytes)) => Cell::Text(text(&bytes)?.to_owned().into()),
            (_, Scalar::Bytes(bytes)) => Cell::Bytes(bytes),
        })
    }

    /// Appends that cell as JSON, for a part of a [`Cell::Json`].
    pub fn append_json(&self, scalar: Scalar, out: &mut String) -> Result<(), CellError> {
        match (self, self.cell(scalar)?) {
            (Self::Integer { .. }, Cell::Decimal(digits)) => out.push_str(&digits),
            (_, cell) => cell.append_json(out),
        }
        Ok(())
    }

    /// What a file is to keep for a `cell` that is not null, if it can keep it exactly.
    #[inline]
    pub fn scalar<'a>(&self, cell: &'a Cell) -> Result<Scalar<'a>, CellError> {
        match (self, cell) {
            (Self::Text, Cell::Text(text)) => Ok(Scalar::Bytes(text.as_bytes().into())),
            (Self::Integer { bits: 64, signed: true }, Cell::Int(whole)) => {
                Ok(Scalar::Int((*whole).into()))
            }
            _ => self.rarer_scalar(cell),
        }
    }

    fn rarer_scalar<'a>(&self, cell: &'a Cell) -> Result<Scalar<'a>, CellError> {
        let since = |moment: DateTime| moment.duration_since(EPOCH).as_nanos();
        Ok(match (self, cell) {
            (Self::Bool, Cell::Bool(truth)) => Scalar::Bool(*truth),
            (Self::Bool, _) => Scalar::Bool(cell.parse()?),
            (&Self::Integer { bits, signed }, _) => {
                let whole =
                    if let Cell::Int(whole) = cell { (*whole).into() } else { cell.parse()? };
                let least = if signed { -1 << (bits - 1) } else { 0 };
                let most = least + (1i128 << bits) - 1;
                if !(least..=most).contains(&whole) {
                    return Err(CellError::expected(format!(
                        "a whole number from {least} to {most}"
                    )));
                }
                Scalar::Int(whole)
            }
            (Self::Float { bits: 64 }, Cell::Float(float)) => Scalar::Float(*float),
            (Self::Float { bits: 64 }, _) => Scalar::Float(
                cell.parse().and_then(|float: f64| cell.check_kept_by(float).map(|()| float))?,
            ),
            (Self::Float { .. }, _) => {
                let float: f32 = cell.parse()?;
                let given = cell.parse()?;
                if !float.is_nan()
                    && f64::from(float) != given
                    && Cell::from_f32(float) != Cell::Float(given)
                {
                    return Err(CellError::expected(
                        "no more digits than a float of 32 bits keeps",
                    ));
                }
                Scalar::Float(float.into())
            }
            (&Self::Decimal { precision, scale }, _) => {
                Scalar::Int(cell.to_units(precision.into(), scale.into())?)
            }
            (Self::Date, _) => Scalar::Int(since(cell.parse::<Date>()?.into()) / DAY),
            (Self::Time(unit), _) => {
                unit.count(since(EPOCH.date().to_datetime(cell.parse::<Time>()?)))?
            }
            (Self::DateTime(unit), _) => unit.count(since(cell.parse()?))?,
            (Self::Timestamp(unit), _) => {
                unit.count(since(Offset::UTC.to_datetime(cell.parse::<Timestamp>()?)))?
            }
            (Self::Text, _) => Scalar::Bytes(cell.text()?.into_owned().into_bytes().into()),
            (Self::Json, Cell::Json(json)) => Scalar::Bytes(json.as_bytes().into()),
            (Self::Json, _) => Scalar::Bytes(cell.to_json().to_string().into_bytes().into()),
            (Self::Uuid, _) => {
                let hex = Some(cell.text()?.replace('-', "")).filter(|hex| hex.len() == 32);
                let bits = hex
                    .and_then(|hex| u128::from_str_radix(&hex, 16).ok())
                    .ok_or_else(|| CellError::expected("a UUID"))?;
                Scalar::Bytes(bits.to_be_bytes().to_vec().into())
            }
            (Self::Bytes, Cell::Bytes(bytes)) => Scalar::Bytes((**bytes).into()),
            (Self::Bytes, Cell::Text(text)) => Scalar::Bytes(text.as_bytes().into()),
            (Self::Bytes, _) => Scalar::Bytes(Vec::deserialize(cell.clone())?.into()),
            (Self::List(_) | Self::Map(_) | Self::Record(_), _) => {
                return Err(Problem::Nested.into());
            }
        })
    }
}

#[inline]
fn text(bytes: &[u8]) -> Result<&str, CellError> {
    str::from_utf8(bytes).map_err(|_| CellError::expected("text in UTF-8"))
}

fn big_endian(bytes: &[u8]) -> Result<i128, CellError> {
    let sign = -i128::from(bytes.first().is_some_and(|first| *first >= 0x80));
    let units =
        bytes.iter().try_fold(sign, |sum, &byte| sum.checked_mul(256)?.checked_add(byte.into()));
    units.ok_or_else(|| CellError::expected("a decimal number of at most 38 digits"))
}
