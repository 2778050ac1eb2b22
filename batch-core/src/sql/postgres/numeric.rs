//! `numeric`: the number of digits in base 10,000, the weight of the first, the sign, how many
//! decimals to show, and the digits.

use std::fmt::Write;

use crate::rows::{Cell, CellError};

const NEGATIVE: u16 = 0x4000;
const NAN: u16 = 0xC000;
const INFINITY: u16 = 0xD000;
const MINUS_INFINITY: u16 = 0xF000;
const MOST_DECIMALS: usize = 0x3FFF;

/// The decimals of a column with this type modifier: 11 bits with a sign, after a header of 4.
pub fn scale(modifier: i32) -> Option<i32> {
    (modifier >= 4).then(|| (((modifier - 4) & 0x7FF) ^ 0x400) - 0x400)
}

pub fn encode(cell: &Cell, scale: Option<i32>, out: &mut Vec<u8>) -> Result<(), CellError> {
    let number = cell.digits()?;
    let (whole, fraction) = number.split_once('.').unwrap_or((&number, ""));
    let (sign, whole) = whole.strip_prefix('-').map_or((0, whole), |whole| (NEGATIVE, whole));
    // The server would round. A float is an approximation anyway.
    let kept = scale.filter(|_| !matches!(cell, Cell::Float(_))).unwrap_or(MOST_DECIMALS as i32);
    let mut dropped = whole
        .bytes()
        .chain(fraction.bytes())
        .skip(whole.len().saturating_add_signed(kept as isize));
    if dropped.any(|digit| digit != b'0') {
        return Err(CellError::expected(format!("at most {kept} decimals (round it first)")));
    }
    let (before, after) = (whole.len().div_ceil(4), fraction.len().div_ceil(4));
    let len = i16::try_from(before + after).map_err(|_| CellError::expected("fewer digits"))?;
    let shown = fraction.len().min(MOST_DECIMALS) as u16;
    out.extend(
        [len as u16, (before as u16).wrapping_sub(1), sign, shown]
            .into_iter()
            .flat_map(u16::to_be_bytes),
    );
    let zeros = |len| std::iter::repeat_n(b'0', len);
    let mut digits = (zeros(before * 4 - whole.len()).chain(whole.bytes()).chain(fraction.bytes()))
        .chain(zeros(3))
        .map(|digit| u16::from(digit - b'0'));
    for _ in 0..len {
        out.extend(
            digits.by_ref().take(4).fold(0, |group, digit| group * 10 + digit).to_be_bytes(),
        );
    }
    Ok(())
}

pub fn decode(raw: &[u8]) -> Option<Cell<'static>> {
    let ([_, weight, sign, shown], groups) = raw.as_chunks::<2>().0.split_first_chunk()?;
    let (weight, shown) = (i32::from(i16::from_be_bytes(*weight)), u16::from_be_bytes(*shown));
    let mut text = match u16::from_be_bytes(*sign) {
        NAN => return Some(Cell::Float(f64::NAN)),
        INFINITY => return Some(Cell::Float(f64::INFINITY)),
        MINUS_INFINITY => return Some(Cell::Float(f64::NEG_INFINITY)),
        NEGATIVE => String::from("-"),
        _ => String::new(),
    };
    // The digit that counts 10,000 to the `power`. Zeros at either end are not sent.
    let group = |power: i32| {
        let sent = usize::try_from(weight - power).ok().and_then(|index| groups.get(index));
        sent.map_or(0, |group| u16::from_be_bytes(*group))
    };
    write!(text, "{}", group(weight.max(0))).ok()?;
    (0..weight).rev().try_for_each(|power| write!(text, "{:04}", group(power))).ok()?;
    if shown > 0 {
        let end = text.len() + 1 + usize::from(shown);
        text.push('.');
        (1..=i32::from(shown.div_ceil(4)))
            .try_for_each(|power| write!(text, "{:04}", group(-power)))
            .ok()?;
        text.truncate(end);
    }
    Some(Cell::Decimal(text.into()))
}
