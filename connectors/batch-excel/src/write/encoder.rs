//! Items as rows, on all cores.

use std::ops::Range;

use batch_core::connect::{BadRecord, Encoder, quoted};
use batch_core::rows::{Cell, CellError, CellSink, Label, Problem, write};
use batch_core::{Result, ensure};
use serde::Serialize;

use super::archive::Piece;
use super::cells::put;

const MOST_COLUMNS: usize = 16_384;

pub type SheetOf<T> = Box<dyn Fn(&T) -> String + Send + Sync>;

pub struct ExcelEncoder<T> {
    pub(super) sheet: String,
    pub(super) sheet_of: Option<SheetOf<T>>,
}

#[derive(Default)]
pub struct Batch {
    bytes: Vec<u8>,
    ends: Vec<usize>,
    pub(super) runs: Vec<Run>,
    /// The first so many items, in the hope that all of them are written at once.
    pub(super) piece: Option<(usize, Piece)>,
    row: Outline,
}

/// Items of one sheet that follow each other, and have the same fields.
pub struct Run {
    pub first: usize,
    pub sheet: String,
    pub outline: Outline,
}

#[derive(Clone, Default)]
pub struct Outline {
    /// None for a tuple.
    pub names: Vec<String>,
    pub widths: Vec<u16>,
}

impl Batch {
    fn start_of(&self, item: usize) -> usize {
        item.checked_sub(1).map_or(0, |last| self.ends[last])
    }

    pub(super) fn rows(&self, items: Range<usize>) -> &[u8] {
        &self.bytes[self.start_of(items.start)..self.start_of(items.end)]
    }
}

pub fn widen(widths: &mut Vec<u16>, others: &[u16]) {
    widths.resize(widths.len().max(others.len()), 0);
    widths.iter_mut().zip(others).for_each(|(width, other)| *width = *other.max(width));
}

pub fn check_sheet_name(name: &str) -> Result<()> {
    let is_valid = (1..=31).contains(&name.encode_utf16().count())
        && !name.contains(|c: char| c.is_control() || r"[]:*?/\".contains(c))
        && name.trim_matches('\'') == name
        && !name.eq_ignore_ascii_case("history");
    let problem =
        r"a sheet's name has from 1 to 31 characters, none of []:*?/\, and is not History";
    ensure!(is_valid, BadRecord::new(None, problem, Some(format!(": {}", quoted(name)))));
    Ok(())
}

struct RowWriter<'a> {
    out: &'a mut Vec<u8>,
    /// It still has the names of the row before.
    outline: &'a mut Outline,
    named: usize,
    is_renamed: bool,
    variant: Option<String>,
    fault: Option<(String, Option<String>)>,
}

impl CellSink for RowWriter<'_> {
    #[inline]
    fn cell(&mut self, label: Label, cell: &Cell) -> Result<(), CellError> {
        let Outline { names, widths } = self.outline;
        if let Some(name) = label.name.as_str() {
            if names.get(self.named).is_none_or(|known| known != name) {
                names.truncate(self.named);
                names.push(name.into());
                self.is_renamed = true;
            }
            self.named += 1;
        }
        if widths.len() == MOST_COLUMNS {
            return Err(Problem::Unfit("a sheet has at most 16,384 columns".into()).into());
        }
        let width = put(label.kind, cell, self.out).inspect_err(|_| {
            let field =
                label.name.as_str().map_or_else(|| (widths.len() + 1).to_string(), Into::into);
            self.fault = Some((field, cell.text().ok().map(Into::into)));
        })?;
        widths.push(width.try_into().unwrap_or(u16::MAX));
        Ok(())
    }

    fn variant(&mut self, name: &str) -> Result<(), CellError> {
        self.variant = Some(name.into());
        Ok(())
    }
}

impl<T: Serialize> Encoder<T> for ExcelEncoder<T> {
    type Batch = Batch;

    fn put(&self, Batch { bytes, ends, runs, row, .. }: &mut Batch, item: T) -> Result<()> {
        bytes.extend_from_slice(b"<row>");
        row.widths.clear();
        let mut writer = RowWriter {
            out: bytes,
            outline: row,
            named: 0,
            is_renamed: false,
            variant: None,
            fault: None,
        };
        let written = write(&item, &mut writer);
        let RowWriter { named, is_renamed, variant, fault, .. } = writer;
        let (field, found) = fault.unzip();
        written.map_err(|error| error.blame(field.as_deref(), found.flatten().as_deref()))?;
        bytes.extend_from_slice(b"</row>");
        row.names.truncate(named);
        let key = self.sheet_of.as_ref().map(|key| key(&item)).or(variant);
        let sheet = key.as_ref().unwrap_or(&self.sheet);
        match runs
            .last_mut()
            .filter(|run| run.sheet == *sheet && !is_renamed && run.outline.names.len() == named)
        {
            Some(run) => widen(&mut run.outline.widths, &row.widths),
            None => check_sheet_name(sheet).map(|()| {
                runs.push(Run { first: ends.len(), sheet: sheet.clone(), outline: row.clone() });
            })?,
        }
        ends.push(bytes.len());
        Ok(())
    }

    fn truncate(&self, batch: &mut Batch, items: usize) {
        batch.bytes.truncate(batch.start_of(items));
        batch.ends.truncate(items);
        batch.runs.retain(|run| run.first < items);
        batch.row.names.clear();
        batch.piece = None;
    }

    fn bytes(&self, batch: &Batch) -> usize {
        batch.bytes.len()
    }

    fn close(&self, batch: &mut Batch, items: usize) {
        batch.piece = Piece::of(batch.rows(0..items)).ok().map(|piece| (items, piece));
    }
}
