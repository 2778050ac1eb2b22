//! Cells as SQLite's five kinds of value.

use rusqlite::Statement;
use rusqlite::types::ValueRef;

use crate::rows::{Cell, CellError};
use crate::sql::driver::{Column, Enough, Rows};

/// What a float is sure to keep.
const FLOAT_DIGITS: usize = 15;

/// What a column turns its values into, by SQLite's rules for its declared type.
#[derive(Clone, Copy, PartialEq)]
enum Affinity {
    Integer,
    Real,
    /// Text that looks like a number becomes one.
    Numeric,
    /// The same, though the type, such as `STRING` or `UUID`, does not speak of numbers.
    Unknown,
    /// Not one of SQLite's own: JSON, as text.
    Json,
    None,
}

fn affinity(column: &rusqlite::Column, is_strict: bool) -> Affinity {
    let declared = column.decl_type().unwrap_or_default().to_uppercase();
    let has = |words: &[&str]| words.iter().any(|word| declared.contains(word));
    match () {
        () if has(&["JSON"]) => Affinity::Json,
        () if has(&["INT"]) => Affinity::Integer,
        () if has(&["CHAR", "CLOB", "TEXT", "BLOB"]) || declared.is_empty() => Affinity::None,
        () if declared == "ANY" && is_strict => Affinity::None,
        () if has(&["REAL", "FLOA", "DOUB"]) => Affinity::Real,
        () if has(&["NUM", "DEC", "MONEY", "CURRENCY", "BOOL"]) => Affinity::Numeric,
        () => Affinity::Unknown,
    }
}

pub fn column(column: &rusqlite::Column, is_strict: bool) -> Column {
    let affinity = affinity(column, is_strict);
    Column {
        name: column.name().into(),
        type_name: column.decl_type().unwrap_or_default().to_uppercase(),
        extension: None,
        encode: Box::new(move |cell, out| {
            let unquoted = match cell {
                Cell::Json(_) if affinity != Affinity::Json => Some(Cell::Text(cell.text()?)),
                _ => None,
            };
            encode(fit(unquoted.as_ref().unwrap_or(cell), affinity)?, out);
            Ok(())
        }),
    }
}

/// SQLite would keep a word in a column of numbers, and round a long number, without complaint.
#[inline]
fn fit<'a>(cell: &'a Cell, affinity: Affinity) -> Result<ValueRef<'a>, CellError> {
    match (affinity, cell) {
        (Affinity::Real, Cell::Int(value)) => {
            cell.check_kept_by(*value as f64).and_then(|()| of(cell))
        }
        (Affinity::Json, Cell::Bool(value)) => Ok(if *value { "true" } else { "false" }.into()),
        (Affinity::None, _) | (_, Cell::Int(_) | Cell::Bool(_)) => of(cell),
        (Affinity::Integer, _) => cell.parse().map(ValueRef::Integer),
        (Affinity::Real, Cell::Text(_) | Cell::Json(_) | Cell::Bytes(_)) => {
            cell.parse().map(ValueRef::Real)
        }
        (Affinity::Unknown, Cell::Text(text)) if would_be_respelt(text) => {
            Err(CellError::expected(
                "text that SQLite does not turn into a number (declare the column as TEXT)",
            ))
        }
        (_, Cell::Decimal(text) | Cell::Text(text)) if would_be_rounded(text) => {
            Err(too_many_digits())
        }
        _ => of(cell),
    }
}

pub fn too_many_digits() -> CellError {
    CellError::expected(format!(
        "at most {FLOAT_DIGITS} digits (SQLite keeps more only in a TEXT column)"
    ))
}

/// Whether it is a number that would be read back as other text, as `007` and `1e3` are.
fn would_be_respelt(text: &str) -> bool {
    let number = text.trim_ascii();
    let read_back = match (number.parse::<i64>(), number.parse::<f64>()) {
        (Ok(whole), _) => whole.to_string(),
        // Adding zero drops the sign of a zero.
        (_, Ok(float)) if number.bytes().any(|byte| byte.is_ascii_digit()) => {
            (float + 0.0).to_string()
        }
        _ => return false,
    };
    read_back != text
}

pub fn would_be_rounded(text: &str) -> bool {
    let digits = text.trim_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count();
    digits > FLOAT_DIGITS && text.parse::<i64>().is_err() && text.parse::<f64>().is_ok()
}

/// Decimals are text, which keeps all their digits.
pub fn of<'a>(cell: &'a Cell) -> Result<ValueRef<'a>, CellError> {
    Ok(match cell {
        Cell::Null => ValueRef::Null,
        Cell::Bool(value) => ValueRef::Integer((*value).into()),
        Cell::Int(value) => ValueRef::Integer(*value),
        Cell::Float(value) if value.is_nan() => {
            return Err(CellError::expected("a number (NaN would become NULL)"));
        }
        Cell::Float(value) => ValueRef::Real(*value),
        Cell::Decimal(text) | Cell::Text(text) | Cell::Json(text) => {
            ValueRef::Text(text.as_bytes())
        }
        Cell::Bytes(bytes) => ValueRef::Blob(bytes),
    })
}

/// A letter for its kind and then its bytes, or nothing for NULL.
#[inline]
fn encode(value: ValueRef, out: &mut Vec<u8>) {
    let (kind, bytes) = match value {
        ValueRef::Null => return,
        ValueRef::Integer(value) => (b'i', &value.to_ne_bytes()[..]),
        ValueRef::Real(value) => (b'r', &value.to_ne_bytes()[..]),
        ValueRef::Text(bytes) => (b't', bytes),
        ValueRef::Blob(bytes) => (b'b', bytes),
    };
    out.push(kind);
    out.extend_from_slice(bytes);
}

#[inline]
pub fn decode(encoded: Option<&[u8]>) -> ValueRef<'_> {
    let number = |bytes: &[u8]| bytes.try_into().unwrap_or_default();
    match encoded {
        Some([b'i', bytes @ ..]) => ValueRef::Integer(i64::from_ne_bytes(number(bytes))),
        Some([b'r', bytes @ ..]) => ValueRef::Real(f64::from_ne_bytes(number(bytes))),
        Some([b't', bytes @ ..]) => ValueRef::Text(bytes),
        Some([b'b', bytes @ ..]) => ValueRef::Blob(bytes),
        _ => ValueRef::Null,
    }
}

pub struct Fetched {
    names: Vec<String>,
    /// Whether each column is declared as JSON.
    is_json: Vec<bool>,
    bytes: Vec<u8>,
    /// Where each cell starts in `bytes`, row after row, and where the last ends.
    starts: Vec<usize>,
}

impl Fetched {
    /// Runs `statement`, and gives `take` each part of its rows that is `enough` and then the rest,
    /// until it says no.
    pub fn in_parts(
        statement: &mut Statement,
        enough: Enough,
        mut take: impl FnMut(Self) -> bool,
    ) -> rusqlite::Result<()> {
        let (mut bytes, mut starts) = (Vec::new(), vec![0]);
        let (mut rows, mut count) = (statement.raw_query(), 0);
        while let Some(row) = rows.next()? {
            count += 1;
            for column in 0..row.as_ref().column_count() {
                encode(row.get_ref(column)?, &mut bytes);
                starts.push(bytes.len());
            }
            if enough(count, bytes.len() + size_of_val(&starts[1..])) {
                if !take(Self::new(row.as_ref(), bytes, starts)) {
                    return Ok(());
                }
                (bytes, starts, count) = (Vec::new(), vec![0], 0);
            }
        }
        drop(rows);
        take(Self::new(statement, bytes, starts));
        Ok(())
    }

    fn new(statement: &Statement, bytes: Vec<u8>, starts: Vec<usize>) -> Self {
        let is_json =
            statement.columns().map(|column| affinity(&column, false) == Affinity::Json).collect();
        Self { names: statement.column_names().map(String::from).collect(), is_json, bytes, starts }
    }

    fn value(&self, row: usize, column: usize) -> ValueRef<'_> {
        let index = row * self.names.len() + column;
        decode(Some(&self.bytes[self.starts[index]..self.starts[index + 1]]))
    }
}

impl Rows for Fetched {
    fn len(&self) -> usize {
        (self.starts.len() - 1).checked_div(self.names.len()).unwrap_or(0)
    }

    fn row_bytes(&self, row: usize) -> usize {
        let width = self.names.len();
        self.starts[(row + 1) * width] - self.starts[row * width] + width * size_of::<usize>()
    }

    fn names(&self) -> &[String] {
        &self.names
    }

    fn type_name(&self, row: usize, column: usize) -> &str {
        match self.value(row, column) {
            ValueRef::Null => "NULL",
            ValueRef::Integer(_) => "INTEGER",
            ValueRef::Real(_) => "REAL",
            ValueRef::Text(_) => "TEXT",
            ValueRef::Blob(_) => "BLOB",
        }
    }

    fn cell(&self, row: usize, column: usize) -> Result<Cell<'_>, CellError> {
        Ok(match self.value(row, column) {
            ValueRef::Null => Cell::Null,
            ValueRef::Integer(value) => Cell::Int(value),
            ValueRef::Real(value) => Cell::Float(value),
            ValueRef::Text(bytes) => {
                let cell = if self.is_json[column] { Cell::Json } else { Cell::Text };
                cell(str::from_utf8(bytes).map_err(|_| CellError::expected("UTF-8"))?.into())
            }
            ValueRef::Blob(bytes) => Cell::Bytes(bytes.into()),
        })
    }
}
