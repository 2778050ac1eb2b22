//! Values as a sheet's cells. None of them is ever a formula.

use std::io::Write;

use batch_core::rows::{Cell, CellError, Kind};
use jiff::civil::{Date, DateTime, Time, date};

const MOST_DIGITS: usize = 15;
const MOST_CHARACTERS: usize = 32_767;
/// Day 0 by the later dates. Earlier ones are a day off, since Excel takes 1900 for a leap year.
const EPOCH: Date = date(1899, 12, 30);
const FIRST_SURE_DAY: Date = date(1900, 3, 1);
pub const MOST_PLACES: usize = 15;

/// The numbers of the styles. Each time is followed by one with milliseconds, and `Whole` by one for each
/// number of decimals.
#[derive(Clone, Copy)]
pub enum Style {
    Header = 1,
    /// It stays text even if somebody edits it.
    Quoted,
    Date,
    DateTime,
    Time = 6,
    Whole = 8,
}

/// Appends a cell, and returns about how many characters wide it looks.
#[inline]
pub fn put(kind: Kind, cell: &Cell, out: &mut Vec<u8>) -> Result<usize, CellError> {
    match (cell, kind) {
        (Cell::Null, _) => {
            out.extend_from_slice(b"<c/>");
            Ok(0)
        }
        (Cell::Bool(truth), _) => {
            out.extend_from_slice(if *truth {
                br#"<c t="b"><v>1</v></c>"#
            } else {
                br#"<c t="b"><v>0</v></c>"#
            });
            Ok("FALSE".len())
        }
        (Cell::Float(float), _) if !float.is_finite() => {
            Err(CellError::expected("a finite number, since Excel has no other"))
        }
        (Cell::Float(_), _) => {
            cell.spell(|digits| put_number(0, digits, out)).map(|width| width.min(12))
        }
        (Cell::Int(_) | Cell::Decimal(_), _) => cell.spell(|digits| put_exact(digits, out))?,
        (Cell::Text(_), Kind::Date | Kind::DateTime | Kind::Time) => put_moment(kind, cell, out),
        _ => cell.spell(|text| {
            put_text(text, text.starts_with(['=', '+', '-', '@']).then_some(Style::Quoted), out)
        })?,
    }
}

#[inline]
fn put_number(style: usize, digits: &str, out: &mut Vec<u8>) -> usize {
    out.extend_from_slice(br#"<c s=""#);
    out.extend((style > 9).then_some(b'0' + (style / 10) as u8));
    out.push(b'0' + (style % 10) as u8);
    for piece in [r#""><v>"#, digits, "</v></c>"] {
        out.extend_from_slice(piece.as_bytes());
    }
    digits.len()
}

#[inline]
fn put_exact(digits: &str, out: &mut Vec<u8>) -> Result<usize, CellError> {
    let (whole, fraction) = digits
        .trim_start_matches('-')
        .split_once('.')
        .unwrap_or((digits.trim_start_matches('-'), ""));
    let significant =
        || [whole, fraction.trim_end_matches('0')].concat().trim_start_matches('0').len();
    if digits.len() > MOST_DIGITS && significant() > MOST_DIGITS {
        return Err(CellError::expected(
            "a number of at most 15 digits, since Excel would round it (round it, or make it a `String`)",
        ));
    }
    Ok(put_number(Style::Whole as usize + fraction.len().min(MOST_PLACES), digits, out))
}

fn put_moment(kind: Kind, cell: &Cell, out: &mut Vec<u8>) -> Result<usize, CellError> {
    let (moment, style, width): (DateTime, _, _) = match kind {
        Kind::Date => (cell.parse::<Date>()?.into(), Style::Date, 10),
        Kind::Time => (EPOCH.to_datetime(cell.parse::<Time>()?), Style::Time, 8),
        _ => (cell.parse()?, Style::DateTime, 19),
    };
    if (kind != Kind::Time && moment.date() < FIRST_SURE_DAY)
        || moment.subsec_nanosecond() % 1_000_000 != 0
    {
        return Err(CellError::expected(
            "a time from March 1900 on and in whole milliseconds, which is all that Excel keeps (or make it a `String`)",
        ));
    }
    let (days, has_millis) = (
        moment.duration_since(EPOCH.into()).as_millis() as f64 / 86_400_000.0,
        usize::from(moment.millisecond() > 0),
    );
    put_number(style as usize + has_millis, &days.to_string(), out);
    Ok(width + 4 * has_millis)
}

#[inline]
pub fn put_text(text: &str, style: Option<Style>, out: &mut Vec<u8>) -> Result<usize, CellError> {
    if text.len() > MOST_CHARACTERS && text.encode_utf16().count() > MOST_CHARACTERS {
        return Err(CellError::expected(
            "text of at most 32,767 characters, which is all that a cell holds",
        ));
    }
    match style {
        Some(style) => drop(write!(out, r#"<c s="{}" t="inlineStr"><is>"#, style as u8)),
        None => out.extend_from_slice(br#"<c t="inlineStr"><is>"#),
    }
    let is_padded = text.trim_ascii().len() < text.len();
    out.extend_from_slice(if is_padded { &br#"<t xml:space="preserve">"#[..] } else { b"<t>" });
    escape(text, out);
    out.extend_from_slice(b"</t></is></c>");
    // The scripts of East Asia are twice as wide.
    Ok(if text.is_ascii() {
        text.len()
    } else {
        text.chars().map(|c| 1 + usize::from(c >= '\u{2e80}')).sum()
    })
}

#[inline]
pub fn escape(text: &str, out: &mut Vec<u8>) {
    if !text.bytes().fold(false, |any, byte| {
        any | matches!(byte, ..b' ' | b'<' | b'>' | b'&' | b'"' | b'_' | 0xef)
    }) {
        return out.extend_from_slice(text.as_bytes());
    }
    for (at, character) in text.char_indices() {
        let is_like_escape = || matches!(text.as_bytes()[at..], [_, b'x', a, b, c, d, ..] if [a, b, c, d].iter().all(u8::is_ascii_hexdigit));
        drop(match character {
            '<' | '>' | '&' | '"' | '\r' => write!(out, "&#{};", character as u32),
            '_' if is_like_escape() => write!(out, "_x005F_"),
            '\0'..='\x08' | '\x0b'..='\x1f' | '\u{fffe}' | '\u{ffff}' => {
                write!(out, "_x{:04X}_", character as u32)
            }
            _ => write!(out, "{character}"),
        });
    }
}
