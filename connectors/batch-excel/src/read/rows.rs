//! Some rows of a sheet, and what their values are as cells.

use std::borrow::Cow;

use batch_core::rows::{Cell, CellError};
use batch_core::{Result, ensure};
use calamine::ExcelDateTime;
use crc32fast::Hasher;
use jiff::SignedDuration;
use jiff::civil::{DateTime, Time};

use super::book::Value;

const MOST_COLUMNS: u32 = 16_384;
/// A spreadsheet keeps 15 digits of what is typed.
const LEAST_ROUNDED: f64 = 1e15;

/// A cell's column, and its value with any text as a place in [`Rows::text`].
type Entry = (u32, Value<(usize, usize)>);

/// Only those that hold anything.
#[derive(Clone, Default)]
pub struct Rows {
    /// Each one's number from 0, and its first entry.
    starts: Vec<(u32, usize)>,
    entries: Vec<Entry>,
    text: String,
    /// The row and column of the last entry, and where the entries of that row start.
    last: Option<(u32, u32, usize)>,
}

impl Rows {
    /// A row is there from the first value that `counts`.
    pub fn add(
        &mut self,
        (row, column): (u32, u32),
        value: Value<Cow<str>>,
        counts: bool,
    ) -> Result<()> {
        ensure!(
            column < MOST_COLUMNS && self.last.is_none_or(|last| (last.0, last.1) < (row, column)),
            "its cells are out of order"
        );
        let first = match self.last {
            Some((last, _, first)) if last == row => first,
            // Nothing but blanks came in the row before.
            Some((last, _, first)) if self.last_number() != Some(last) => first,
            _ => self.entries.len(),
        };
        if self.last.is_some_and(|last| last.0 != row) {
            self.entries.truncate(first);
        }
        self.last = Some((row, column, first));
        if self.last_number() != Some(row) && counts {
            self.starts.push((row, first));
        }
        let mut keep = |text: Cow<str>| {
            self.text.push_str(&text);
            (self.text.len() - text.len(), self.text.len())
        };
        let value = match value {
            Value::Text(text) => Value::Text(keep(text)),
            Value::Error(text) => Value::Error(keep(text)),
            Value::Number(number, origin) => Value::Number(number, origin),
            Value::Bool(truth) => Value::Bool(truth),
            Value::Moment(moment) => Value::Moment(moment),
        };
        self.entries.push((column, value));
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.starts.len()
    }

    pub fn bytes(&self) -> usize {
        self.text.len() + 8 * self.entries.len()
    }

    pub fn number(&self, row: usize) -> u32 {
        self.starts[row].0
    }

    pub fn last_number(&self) -> Option<u32> {
        self.starts.last().map(|(number, _)| *number)
    }

    /// Takes off the last, and returns its texts.
    pub fn pop(&mut self) -> Option<Vec<String>> {
        let texts = self.texts(self.len().checked_sub(1)?);
        let (_, first) = self.starts.pop()?;
        self.entries.truncate(first);
        self.last = None;
        Some(texts)
    }

    #[inline]
    pub fn entries(&self, row: usize) -> &[Entry] {
        let blanks = self.last.filter(|last| Some(last.0) != self.last_number()).map(|last| last.2);
        &self.entries[self.starts[row].1
            ..self.starts.get(row + 1).map(|next| next.1).or(blanks).unwrap_or(self.entries.len())]
    }

    /// The checksum up to and with each row, which go on from `crc`.
    pub fn digests(&self, crc: &mut Hasher) -> Vec<u32> {
        let mut bytes = Vec::new();
        let digest = |row| {
            bytes.clear();
            for (column, value) in self.entries(row) {
                bytes.extend(column.to_le_bytes());
                match *value {
                    Value::Text((start, end)) | Value::Error((start, end)) => {
                        bytes.extend_from_slice(&self.text.as_bytes()[start..end]);
                    }
                    Value::Number(number, _) => bytes.extend(number.to_le_bytes()),
                    Value::Bool(truth) => bytes.push(truth.into()),
                    Value::Moment(moment) => bytes.extend(iso(moment).unwrap_or_default().bytes()),
                }
            }
            crc.update(&bytes);
            crc.clone().finalize()
        };
        (0..self.len()).map(digest).collect()
    }

    /// A text for each column of a row, from A on.
    pub fn texts(&self, row: usize) -> Vec<String> {
        let mut texts = Vec::new();
        for (column, value) in self.entries(row) {
            texts.resize(*column as usize, String::new());
            texts.push(
                self.cell(value, false)
                    .and_then(|cell| cell.text().map(Into::into))
                    .unwrap_or_else(|_| "#".into()),
            );
        }
        texts
    }

    /// Unless a float `is_wanted`, a number is what the sheet shows with all of its digits.
    #[inline]
    pub fn cell(
        &self,
        value: &Value<(usize, usize)>,
        is_wanted: bool,
    ) -> Result<Cell<'_>, CellError> {
        Ok(match *value {
            Value::Text((start, end)) => Cell::Text(self.text[start..end].into()),
            Value::Error((start, end)) => {
                return Err(CellError::expected(format!(
                    "a value, not {}",
                    &self.text[start..end]
                )));
            }
            Value::Bool(truth) => Cell::Bool(truth),
            Value::Number(whole, _)
                if whole.abs() < LEAST_ROUNDED && whole as i64 as f64 == whole =>
            {
                Cell::Int(whole as i64)
            }
            Value::Number(number, _) if is_wanted => Cell::Float(number),
            Value::Number(large, _) if large.abs() >= LEAST_ROUNDED => {
                return Err(CellError::expected(
                    "a number of at most 15 digits (the spreadsheet has rounded this one; make its column text)",
                ));
            }
            Value::Number(number, _) => Cell::Float(rounded(number)),
            Value::Moment(moment) => Cell::Text(
                iso(moment)
                    .ok_or_else(|| CellError::expected("a date or time that exists"))?
                    .into(),
            ),
        })
    }
}

fn rounded(number: f64) -> f64 {
    format!("{number:.14e}").parse().unwrap_or(number)
}

fn iso(moment: ExcelDateTime) -> Option<String> {
    let serial = moment.as_f64();
    let span = SignedDuration::from_millis((serial * 86_400_000.0).round() as i64);
    if moment.is_duration() {
        return Some(span.to_string());
    } else if (0.0..1.0).contains(&serial) {
        return Some(Time::midnight().checked_add(span).ok()?.to_string());
    }
    let (year, month, day, hour, minute, second, milli) =
        (0.0..3e6).contains(&serial).then(|| moment.to_ymd_hms_milli())?;
    let [month, day, hour, minute, second] =
        [month, day, hour, minute, second].map(u8::cast_signed);
    let moment = DateTime::new(
        year.cast_signed(),
        month,
        day,
        hour,
        minute,
        second,
        i32::from(milli) * 1_000_000,
    )
    .ok()?;
    Some(if moment.time() == Time::midnight() {
        moment.date().to_string()
    } else {
        moment.to_string()
    })
}
