//! Items as records.

use std::ops::Range;

use anyhow::{Result, ensure};
use encoding_rs::UTF_8;
use serde::Serialize;

use super::layout::{Column, Content, Layout, RecordLayout};
use super::mainframe::Machine;
use super::{FixedWidth, NOT_BYTES, STAND_IN};
use crate::connect::format::{Envelope, Output, Style, WriteFormat};
use crate::connect::{BadRecord, Unskippable, quoted};
use crate::rows::{Cell, CellError, CellSink, Kind, Label, Problem, write};
use crate::text::count;

impl Envelope for FixedWidth {
    fn take_encoding(&mut self, label: &str) -> bool {
        self.take_code_page(label)
    }

    fn encode_line(&self, line: &str, style: &Style, out: &mut Vec<u8>) -> Result<()> {
        let (start, width) = (out.len(), self.layout.narrowest());
        self.machine.encode((line, false), None, style.charset, out)?;
        if self.has_binary_records() && self.descriptor.is_none() {
            ensure!(out.len() - start <= self.layout.widest(), "the line is longer than a record");
            out.resize(out.len().max(start + width), self.machine.byte(b' '));
        }
        self.end_record(style, out, start)
    }

    fn check(&self, style: &Style) -> Result<()> {
        ensure!(
            style.charset.encoding.is_ascii_compatible()
                && (style.line_end.is_ascii() || self.machine.page.is_some()),
            NOT_BYTES
        );
        self.check_options()
    }
}

impl FixedWidth {
    #[inline]
    fn end_record(&self, style: &Style, out: &mut Vec<u8>, start: usize) -> Result<()> {
        if !self.has_binary_records() {
            ensure!(
                memchr::memchr2(b'\n', b'\r', &out[start..]).is_none(),
                BadRecord::new(None, "a fixed-width field cannot hold a line break", None)
            );
            style.line_end.bytes().for_each(|byte| out.push(byte));
        } else if let Some(descriptor) = self.descriptor {
            descriptor.insert(out, start)?;
        } else if style.has_line_end {
            self.machine.encode((style.line_end, false), None, style.charset, out)?;
        }
        Ok(())
    }
}

#[diagnostic::do_not_recommend]
impl<T: Serialize> WriteFormat<T> for FixedWidth {
    #[inline]
    fn encode(&self, item: &T, style: &Style, Output { bytes, .. }: &mut Output) -> Result<()> {
        if let Some(copybook) = self.layout.copybook() {
            let start = bytes.len();
            copybook.write(item, (self.machine, style), self.descriptor.is_some(), bytes)?;
            return self.end_record(style, bytes, start);
        }
        let mut record = RecordWriter {
            machine: self.machine,
            layout: &self.layout,
            style,
            start: bytes.len(),
            out: bytes,
            shape: None,
            cells: 0,
            bad: None,
            in_characters: self.in_characters,
            plain: None,
            takes_utf8: style.charset.encoding == UTF_8 && !self.in_characters,
            deferred: Vec::new(),
        };
        record.begin(None);
        if let Err(error) = write(item, &mut record) {
            return Err(record.bad.map_or_else(|| error.blame(None, None), Into::into));
        }
        let columns = record.shape.map(|shape| shape.fields.len());
        ensure!(
            columns == Some(record.cells),
            Unskippable(format!(
                "the item has {}, and the layout {}",
                count(record.cells, "field"),
                count(columns.unwrap_or(0), "column")
            ))
        );
        let RecordWriter { start, mut deferred, .. } = record;
        if !deferred.is_empty() {
            deferred.sort_unstable_by_key(|(place, _)| place.start);
            for (place, value) in deferred.into_iter().rev() {
                bytes.splice(place, value);
            }
        }
        self.end_record(style, bytes, start)
    }
}

struct RecordWriter<'a> {
    layout: &'a Layout,
    machine: Machine,
    style: &'a Style,
    out: &'a mut Vec<u8>,
    /// Where the record is in `out`.
    start: usize,
    shape: Option<&'a RecordLayout>,
    cells: usize,
    bad: Option<BadRecord>,
    in_characters: bool,
    /// The column of the field at hand, if it changes no value.
    plain: Option<&'a Column>,
    /// Whether a string's bytes are what is written and counted.
    takes_utf8: bool,
    /// The values that have more bytes than width, each with the place in `out` that is held for it.
    deferred: Vec<(Range<usize>, Vec<u8>)>,
}

impl RecordWriter<'_> {
    /// Lays out a blank record, if the layout has that kind.
    #[inline]
    fn begin(&mut self, variant: Option<&str>) {
        self.shape = self.layout.0.iter().find(|shape| shape.variant.as_deref() == variant);
        let Some(shape) = self.shape else { return };
        self.out.truncate(self.start);
        self.out.resize(self.start + shape.width, self.machine.byte(b' '));
        for column in &shape.constants {
            let place = &mut self.out[self.start..][column.range()];
            match &column.content {
                Content::Tag(tag) => place
                    .iter_mut()
                    .zip(tag.bytes())
                    .for_each(|(byte, ascii)| *byte = self.machine.byte(ascii)),
                _ => place.fill(self.machine.byte(column.pad as u8)),
            }
        }
    }

    #[inline]
    fn place(&mut self, column: &Column, kind: Kind, text: &str) -> Result<(), BadRecord> {
        if let Some(number) = &column.number {
            let respelt = self
                .style
                .spelling
                .respell(kind, text)
                .ok()
                .flatten()
                .filter(|_| matches!(kind, Kind::Date | Kind::DateTime));
            let cell = if text.is_empty() {
                Cell::Null
            } else {
                Cell::Decimal(respelt.as_deref().unwrap_or(text).into())
            };
            let written = number.encode(
                &cell,
                column.decimals as i32,
                self.machine,
                &mut self.out[self.start..][column.range()],
            );
            return written.map_err(|error| bad(column, error.to_string(), text));
        }
        // A missing number is left blank, which reads back as missing and not as zero.
        if text.is_empty() && (column.pad == '0' || column.decimals > 0) {
            return Ok(());
        }
        let changed = match column.decimals {
            0 => self
                .style
                .spelling
                .respell(kind, text)
                .map_err(|why| bad(column, why.into(), text))?,
            places => {
                let units = Cell::Decimal(text.into()).units(places);
                Some(units.map_err(|error| bad(column, error.to_string(), text))?)
            }
        };
        let (spelled, mut encoded) = (changed.as_deref().unwrap_or(text), Vec::new());
        let value = if self.machine.page.is_none()
            && (self.style.charset.encoding == UTF_8 || spelled.is_ascii())
        {
            spelled.as_bytes()
        } else {
            self.machine
                .encode((spelled, false), column.name(), self.style.charset, &mut encoded)
                .map(|()| &encoded[..])?
        };
        let (len, unit) = match self.in_characters {
            true => (spelled.chars().count(), "characters"),
            false => (value.len(), "bytes"),
        };
        let Some(spare) = column.width.checked_sub(len) else {
            return Err(bad(
                column,
                format!("{len} {unit} do not fit a width of {}", column.width),
                text,
            ));
        };
        let place = &mut self.out[self.start..][column.range()];
        let (padding, rest) = if column.right {
            (0..spare, spare..column.width)
        } else {
            (len..column.width, 0..len)
        };
        if len == value.len() {
            place[rest].copy_from_slice(value);
        } else {
            let start = self.start + column.start + rest.start;
            self.deferred.push((start..start + len, value.into()));
            place[rest].fill(STAND_IN);
        }
        if column.pad != ' ' {
            place[padding].fill(self.machine.byte(column.pad as u8));
        }
        if column.pad == '0' && len == value.len() && spelled.starts_with('-') {
            place.swap(0, spare);
        }
        Ok(())
    }
}

#[cold]
fn bad(column: &Column, problem: String, text: &str) -> BadRecord {
    BadRecord::new(column.name(), problem, Some(format!(": {}", quoted(text))))
}

impl RecordWriter<'_> {
    /// Returns whether `value` is for the next column, and can be taken as it is.
    #[inline(always)]
    fn place_plainly(&mut self, value: &[u8]) -> bool {
        let column = self.plain.take().filter(|column| value.len() <= column.width);
        let Some(column) = column.filter(|_| self.takes_utf8 || value.is_ascii()) else {
            return false;
        };
        let start =
            self.start + column.start + if column.right { column.width - value.len() } else { 0 };
        self.out[start..start + value.len()].copy_from_slice(value);
        self.cells += 1;
        true
    }

    #[inline(never)]
    fn place_with_care(&mut self, label: Label, text: &str) -> Result<(), CellError> {
        // A variant without fields comes as its name.
        let Some(shape) = self.shape else { return self.variant(text) };
        let wanted = label.name.as_str();
        let is_wanted = |column: &&Column| wanted.is_none() || column.name() == wanted;
        let column =
            shape.fields.get(self.cells).filter(is_wanted).or_else(|| {
                shape.fields.iter().find(|column| wanted.is_some() && is_wanted(column))
            });
        let column = column.ok_or_else(|| {
            Problem::Unfit(format!(
                "the layout has no column for the field `{}`",
                wanted.unwrap_or("after the last")
            ))
        })?;
        self.cells += 1;
        self.place(column, label.kind, text)
            .map_err(|bad| Problem::Custom(self.bad.insert(bad).to_string()).into())
    }
}

impl CellSink for RecordWriter<'_> {
    #[inline(always)]
    fn field(&mut self, name: &'static str) -> Result<(), CellError> {
        let next = self.shape.and_then(|shape| shape.fields.get(self.cells));
        self.plain = next.filter(|column| {
            column.name() == Some(name)
                && (column.pad, column.decimals) == (' ', 0)
                && column.number.is_none()
                && self.machine.page.is_none()
                && self.style.spelling.is_standard()
        });
        Ok(())
    }

    #[inline(always)]
    fn cell(&mut self, label: Label, cell: &Cell) -> Result<(), CellError> {
        cell.spell(
            #[inline(always)]
            |text| match self.place_plainly(text.as_bytes()) {
                true => Ok(()),
                false => self.place_with_care(label, text),
            },
        )?
    }

    fn variant(&mut self, name: &str) -> Result<(), CellError> {
        self.begin(Some(name));
        self.shape.map(drop).ok_or_else(|| {
            Problem::Unfit(format!("the layout has no variant {}", quoted(name))).into()
        })
    }
}
