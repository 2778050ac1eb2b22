//! Items as JSON.

use anyhow::Result;
use serde::Serialize;
use wide::u8x16;

use crate::connect::format::Output;
use crate::io::scan::{any_of, count};
use crate::rows::{Cell, CellError, CellSink, Kind, Label, Name, Problem, Text, write, write_json};

/// Most items are structs of plain values that need no escapes, which one count of the quotes shows.
#[inline]
pub fn encode<T: Serialize>(item: &T, Output { bytes, escaped, .. }: &mut Output) -> Result<()> {
    let start = bytes.len();
    if !*escaped || start <= ",\n".len() {
        let mut flat = Flat { out: bytes, quotes: 0 };
        let (written, quotes) = (write(item, &mut flat), flat.quotes);
        *escaped = written.is_err() || quotes == 0;
        let marks = any_of(*b"\"\\");
        let special = |piece: u8x16| marks(piece) | piece.min(u8x16::splat(0x1f)).simd_eq(piece);
        if !*escaped && count(bytes, start, special) == quotes {
            bytes[start] = b'{';
            bytes.push(b'}');
            return Ok(());
        }
        bytes.truncate(start);
    }
    write_json(item, bytes).map_err(|error| error.blame(None, None))
}

/// Writes each field after a comma, just as it is.
struct Flat<'a> {
    out: &'a mut Vec<u8>,
    quotes: usize,
}

#[cold]
fn not_flat() -> Result<(), CellError> {
    Err(Problem::Unfit(String::new()).into())
}

impl Flat<'_> {
    /// All but its closing quote.
    #[inline(always)]
    fn begin_key(&mut self, name: Name) -> Result<(), CellError> {
        match name {
            // serde_json's own types pass for structs with such a field.
            Name::Field(name) if !name.starts_with('$') => {
                self.out.extend_from_slice(b",\"");
                self.out.extend_from_slice(name.as_bytes());
                self.quotes += 2;
                Ok(())
            }
            _ => not_flat(),
        }
    }

    #[inline(always)]
    fn string(&mut self, append: impl FnOnce(&mut Vec<u8>)) {
        self.out.extend_from_slice(b"\":\"");
        append(self.out);
        self.out.push(b'"');
        self.quotes += 2;
    }
}

impl CellSink for Flat<'_> {
    const NESTS: bool = true;

    #[inline(always)]
    fn text(&mut self, label: Label, text: &Text) -> Result<(), CellError> {
        self.begin_key(label.name)?;
        self.string(
            #[inline(always)]
            |out| text.append_to(out),
        );
        Ok(())
    }

    #[inline(always)]
    fn cell(&mut self, label: Label, cell: &Cell) -> Result<(), CellError> {
        if label.is_skipped {
            return Ok(());
        }
        self.begin_key(label.name)?;
        match (cell, label.kind) {
            (Cell::Text(text), _) | (Cell::Decimal(text), Kind::Decimal) => {
                self.string(|out| out.extend_from_slice(text.as_bytes()));
            }
            (Cell::Null, _) => self.out.extend_from_slice(b"\":null"),
            (Cell::Float(value), _) if !value.is_finite() => return not_flat(),
            (Cell::Int(_) | Cell::Bool(_), _) | (_, Kind::Float { bits: 64 }) => {
                self.out.extend_from_slice(b"\":");
                cell.append_to(self.out)?;
            }
            _ => return not_flat(),
        }
        Ok(())
    }

    fn variant(&mut self, _: &str) -> Result<(), CellError> {
        not_flat()
    }
}
