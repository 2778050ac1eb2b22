//! `COMP-1` and `COMP-2`.

use super::Native;
use crate::rows::{Cell, CellError};

/// The number in four or eight `bytes`, whose high byte is first.
pub fn decode(bytes: &[u8], native: Native) -> Cell<'static> {
    let bits = bytes.iter().fold(0u64, |bits, &byte| bits << 8 | u64::from(byte));
    let fraction_bits = bytes.len() as i32 * 8 - 8;
    match (native, bytes.len()) {
        (Native::Mainframe, _) => {
            let exponent = 4 * (i32::from(bytes[0] & 0x7f) - 64) - fraction_bits;
            let size = (bits & ((1 << fraction_bits) - 1)) as f64 * 2f64.powi(exponent);
            Cell::Float(if bytes[0] >= 0x80 { -size } else { size })
        }
        (_, 4) => Cell::from_f32(f32::from_bits(bits as u32)),
        _ => Cell::Float(f64::from_bits(bits)),
    }
}

/// The nearest number that four or eight bytes hold, with its high byte first.
pub fn encode(cell: &Cell, native: Native, out: &mut [u8]) -> Result<(), CellError> {
    let (float, fraction_bits): (f64, _) = (cell.parse()?, out.len() as i32 * 8 - 8);
    cell.check_kept_by(float)?;
    let bits = match (native, out.len()) {
        (Native::Mainframe, _) => hexadecimal(float, fraction_bits),
        (_, 4) => ((float as f32).is_finite() == float.is_finite())
            .then(|| (float as f32).to_bits().into()),
        _ => Some(float.to_bits()),
    };
    let bits =
        bits.ok_or_else(|| CellError::expected("a number in the range of the field's float"))?;
    out.copy_from_slice(&bits.to_be_bytes()[8 - out.len()..]);
    Ok(())
}

/// A sign, a power of 16 with 64 added, and a fraction.
fn hexadecimal(float: f64, fraction_bits: i32) -> Option<u64> {
    if float == 0.0 {
        return Some(0);
    }
    let fraction = |power: i32| (float.abs() * 2f64.powi(fraction_bits - 4 * power)).round();
    let power = (-64..64).find(|&power| fraction(power) < 2f64.powi(fraction_bits))?;
    let head = u64::from(float < 0.0) << 7 | (power + 64) as u64;
    (fraction(power) >= 2f64.powi(fraction_bits - 4))
        .then(|| head << fraction_bits | fraction(power) as u64)
}
