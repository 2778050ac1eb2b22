//! COBOL's numbers.

use serde::{Deserialize, Serialize};

use super::{Machine, Native, edited, floats, unlike};
use crate::rows::{Cell, CellError};

/// The most that 128 bits hold.
pub const MOST_DIGITS: usize = 38;
/// The last digit of a positive and of a negative number, in an ASCII file.
const OVERPUNCHES: [&[u8; 10]; 2] = [b"{ABCDEFGHI", b"}JKLMNOPQR"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Number {
    pub usage: Usage,
    pub digits: usize,
    pub is_signed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Usage {
    /// A byte for each digit. The sign is in the first or last, or has a byte of its own there.
    Zoned {
        is_leading: bool,
        is_separate: bool,
    },
    /// As `S999.99`, with the point after so many digits.
    ZonedWithPoint(usize),
    Packed,
    Binary,
    /// `COMP-5`, which may use all of its bits.
    NativeBinary,
    /// Of so many bytes.
    Float(usize),
    /// With a symbol for each byte.
    Edited(Vec<u8>),
}

impl Number {
    pub fn width(&self) -> usize {
        match (&self.usage, self.digits) {
            (Usage::Zoned { is_separate, .. }, digits) => digits + usize::from(*is_separate),
            (Usage::ZonedWithPoint(_), digits) => digits + 1,
            (Usage::Packed, digits) => digits / 2 + 1,
            (Usage::Float(width), _) => *width,
            (Usage::Edited(picture), _) => picture.len(),
            (_, ..=4) => 2,
            (_, ..=9) => 4,
            (_, ..=18) => 8,
            (_, digits) => {
                (10u128.pow(digits.min(MOST_DIGITS) as u32).ilog2() as usize + 2).div_ceil(8)
            }
        }
    }

    pub fn is_binary(&self) -> bool {
        !matches!(self.usage, Usage::Zoned { .. } | Usage::ZonedWithPoint(_) | Usage::Edited(_))
    }

    /// Whether it cannot be read on this `machine` until the user has said what is native there.
    pub fn needs_native(&self, Machine { page, native }: Machine) -> bool {
        native.is_none()
            && (matches!(self.usage, Usage::Float(_))
                || (self.usage == Usage::NativeBinary && page.is_none()))
    }

    fn is_reversed(&self, machine: Machine) -> bool {
        machine.native == Some(Native::LittleEndian)
            && matches!(self.usage, Usage::Float(_) | Usage::NativeBinary)
    }

    /// Spaces, or bytes that are all zero, are null unless they are a number.
    #[inline]
    pub fn decode(
        &self,
        bytes: &[u8],
        scale: i32,
        machine: Machine,
    ) -> Result<Cell<'static>, CellError> {
        let reversed: Vec<_>;
        let mut bytes = bytes;
        if self.is_reversed(machine) {
            reversed = bytes.iter().rev().copied().collect();
            bytes = &reversed;
        }
        let (units, what) = match &self.usage {
            Usage::Float(_) => {
                return Ok(floats::decode(bytes, machine.native.unwrap_or(Native::Mainframe)));
            }
            &Usage::Zoned { is_leading, is_separate } => (
                zoned(bytes, (is_leading, is_separate), machine)
                    .filter(|_| self.is_signed || is_unsigned(bytes, machine)),
                "zoned number",
            ),
            &Usage::ZonedWithPoint(point) => (
                zoned(&[&bytes[..point], &bytes[point + 1..]].concat(), (false, false), machine)
                    .filter(|_| bytes[point] == machine.byte(b'.')),
                "zoned number",
            ),
            Usage::Packed => {
                (packed(bytes).filter(|_| self.digits % 2 == 1 || bytes[0] < 0x10), "packed number")
            }
            Usage::Edited(picture) => (
                in_ascii(bytes, machine).and_then(|text| edited::decode(&text, picture)),
                "number as in its picture",
            ),
            Usage::Binary | Usage::NativeBinary => {
                (self.binary(bytes, machine), "number of its picture (`COMP-5` has no limit)")
            }
        };
        match units {
            Some(..0) if !self.is_signed => Err(unlike("number without a sign", bytes)),
            Some(units) if scale == 0 => Ok(Cell::from_integer(units)),
            Some(units) => Ok(Cell::from_units(units, scale)),
            None if [0, machine.byte(b' ')]
                .iter()
                .any(|blank| bytes.iter().all(|byte| byte == blank)) =>
            {
                Ok(Cell::Null)
            }
            None => Err(unlike(what, bytes)),
        }
    }

    /// Compilers let a number outgrow its picture, but not so far that it looks negative or like spaces.
    fn binary(&self, bytes: &[u8], machine: Machine) -> Option<i128> {
        let is_high = *bytes.first()? >= 0x80;
        let units = bytes
            .iter()
            .fold(-i128::from(is_high && self.is_signed), |sum, &byte| sum << 8 | i128::from(byte));
        let is_odd =
            (is_high && !self.is_signed) || bytes.iter().all(|&byte| byte == machine.byte(b' '));
        let fits = || {
            units.unsigned_abs() < 10u128.pow(self.digits as u32) && (units >= 0 || self.is_signed)
        };
        (!is_odd || self.usage == Usage::NativeBinary || fits()).then_some(units)
    }

    /// Fills `out`, which is as wide as it is.
    pub fn encode(
        &self,
        cell: &Cell,
        scale: i32,
        machine: Machine,
        out: &mut [u8],
    ) -> Result<(), CellError> {
        match (&self.usage, cell) {
            (_, Cell::Null) if !self.is_binary() => out.fill(machine.byte(b' ')),
            (Usage::Packed, Cell::Null) => out.fill(0),
            (_, Cell::Null) => {
                return Err(CellError::expected("a value, since a binary number cannot be blank"));
            }
            (Usage::Float(_), _) => {
                floats::encode(cell, machine.native.unwrap_or(Native::Mainframe), out)?;
            }
            _ => self.encode_units(self.units_of(cell, scale)?, scale, machine, out),
        }
        if self.is_reversed(machine) {
            out.reverse();
        }
        Ok(())
    }

    fn units_of(&self, cell: &Cell, scale: i32) -> Result<i128, CellError> {
        let is_native = self.usage == Usage::NativeBinary;
        let units = cell.to_units(if is_native { MOST_DIGITS } else { self.digits }, scale)?;
        if units < 0 && !self.is_signed {
            return Err(CellError::expected(
                "a number that is not negative, since the field has no sign",
            ));
        }
        let bits = (self.width() as u32 * 8 - u32::from(self.is_signed)).min(127);
        if is_native && !matches!(units >> bits, 0 | -1) {
            return Err(CellError::expected(format!("a number that fits {} bytes", self.width())));
        }
        Ok(units)
    }

    fn encode_units(&self, units: i128, scale: i32, machine: Machine, out: &mut [u8]) {
        let mut buffer = itoa::Buffer::new();
        let mut digits =
            buffer.format(units.unsigned_abs()).bytes().rev().map(|digit| digit - b'0');
        let mut next = || digits.next().unwrap_or(0);
        let zone = if units < 0 {
            0xd
        } else if self.is_signed {
            0xc
        } else {
            0xf
        };
        match &self.usage {
            &Usage::Zoned { is_leading, is_separate } => {
                let (zero, sign) = (machine.byte(b'0'), if is_leading { 0 } else { out.len() - 1 });
                let places =
                    out.iter_mut().enumerate().rev().filter(|(at, _)| !is_separate || *at != sign);
                places.for_each(|(_, byte)| *byte = zero + next());
                out[sign] = match machine.page {
                    _ if is_separate => machine.byte(if units < 0 { b'-' } else { b'+' }),
                    _ if !self.is_signed => out[sign],
                    Some(_) => zone << 4 | out[sign] & 0xf,
                    None => OVERPUNCHES[usize::from(units < 0)][usize::from(out[sign] & 0xf)],
                };
            }
            &Usage::ZonedWithPoint(point) => {
                let usage = Usage::Zoned { is_leading: false, is_separate: false };
                Self { usage, ..*self }.encode_units(units, scale, machine, out);
                out[0] = machine.byte(b'.');
                out[..=point].rotate_left(1);
            }
            Usage::Packed => {
                for (at, byte) in out.iter_mut().rev().enumerate() {
                    *byte = if at == 0 { zone } else { next() } | next() << 4;
                }
            }
            Usage::Edited(picture) => {
                edited::encode(units, scale, picture, out);
                out.iter_mut().for_each(|byte| *byte = machine.byte(*byte));
            }
            _ => out.copy_from_slice(&units.to_be_bytes()[16 - out.len()..]),
        }
    }
}

/// `None` if it is blank.
fn in_ascii(bytes: &[u8], machine: Machine) -> Option<Vec<u8>> {
    let text = machine
        .page
        .map_or(Some(bytes.into()), |page| Some(page.decode(bytes, false)?.as_bytes().into()));
    text.filter(|text: &Vec<u8>| !text.trim_ascii().is_empty())
}

fn is_negative(zone: u8) -> Option<bool> {
    (zone > 9).then_some(matches!(zone, 0xb | 0xd))
}

/// The number that the `digits` make, of which there are at most 39.
#[inline]
fn join(mut digits: impl Iterator<Item = u8>, is_negative: bool) -> Option<i128> {
    let size = digits.try_fold(0u128, |sum, digit| {
        (digit < 10 && sum >> 124 == 0).then(|| sum * 10 + u128::from(digit))
    })?;
    i128::try_from(size).ok().map(|size| if is_negative { -size } else { size })
}

fn packed(bytes: &[u8]) -> Option<i128> {
    let (last, pairs) = bytes.split_last()?;
    join(
        pairs.iter().flat_map(|pair| [pair >> 4, pair & 0xf]).chain([last >> 4]),
        is_negative(last & 0xf)?,
    )
}

/// Whether the last byte is a plain digit. In EBCDIC, programs also leave a plus there.
fn is_unsigned(bytes: &[u8], machine: Machine) -> bool {
    matches!((bytes.last(), machine.page), (Some(b'0'..=b'9'), None) | (Some(0xc0..=0xc9 | 0xf0..=0xf9), Some(_)))
}

fn zoned(bytes: &[u8], (is_leading, is_separate): (bool, bool), machine: Machine) -> Option<i128> {
    let [zero, space, minus, plus] =
        if machine.page.is_some() { [0xf0, 0x40, 0x60, 0x4e] } else { *b"0 -+" };
    let (&sign, rest) = if is_leading { bytes.split_first() } else { bytes.split_last() }?;
    let (digit, negative) = match sign {
        _ if is_separate => (None, [plus, minus].contains(&sign).then_some(sign == minus)?),
        _ if machine.page.is_some() => (Some(sign & 0xf), is_negative(sign >> 4)?),
        b'0'..=b'9' => (Some(sign & 0xf), false),
        // As compilers for PCs write it.
        b'p'..=b'y' => (Some(sign & 0xf), true),
        _ => [false, true].into_iter().zip(OVERPUNCHES).find_map(|(negative, all)| {
            Some((Some(all.iter().position(|byte| *byte == sign)? as u8), negative))
        })?,
    };
    let padding =
        rest.iter().take_while(|byte| **byte == space && (is_separate || !is_leading)).count();
    let digits = rest[padding..].iter().map(|byte| byte.wrapping_sub(zero));
    let (first, last) = if is_leading { (digit, None) } else { (None, digit) };
    join(first.into_iter().chain(digits).chain(last), negative)
        .filter(|_| padding < rest.len() || digit.is_some())
}
