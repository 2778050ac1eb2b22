//! A record's columns as a value.

use anyhow::{Error, Result, bail};
use serde::de::DeserializeOwned;

use super::layout::{Column, RecordLayout};
use super::mainframe::framing::DESCRIPTOR_BYTES;
use super::mainframe::number::Number;
use super::{FixedWidth, STAND_IN};
use crate::connect::format::{Decoder, Record, hexadecimal};
use crate::connect::{BadRecord, Unskippable, quoted};
use crate::rows::{Cell, CellError, Cells, Heading, Kind, Mapping, Problem, Spelling, TreeMapping};
use crate::text::count;

pub struct FixedDecoder {
    format: FixedWidth,
    /// For each kind of record.
    mappings: Vec<Mapping>,
    /// Whether the file's spelling takes a point for the decimal mark.
    has_points: bool,
    /// For a copybook.
    tree: Option<TreeMapping>,
    /// Whether it has no more than text and digits.
    is_plain: bool,
}

impl<T: DeserializeOwned> Decoder<T> for FixedDecoder {
    type Scratch = String;

    #[inline(always)]
    fn decode(&self, record: Record, scratch: &mut String) -> Result<T> {
        let FixedWidth { in_characters, ragged, surely_bytes, .. } = self.format;
        if !self.is_plain && !in_characters {
            return self.read_mainframe(record, scratch);
        }
        if (in_characters || (ragged && !surely_bytes)) && !record.bytes.is_ascii() {
            return self.read_characters(record, scratch);
        }
        self.read(record, record.bytes, &[], scratch)
    }
}

impl FixedDecoder {
    pub(super) fn new<T: DeserializeOwned>(
        format: FixedWidth,
        spelling: &Spelling,
        optional: &[String],
    ) -> Result<Self> {
        let mapping = |shape: &RecordLayout| {
            let names =
                &Vec::from_iter(shape.fields.iter().filter_map(Column::name).map(String::from));
            let variant = shape.variant.as_deref();
            Mapping::new::<T>(Heading { names, optional, spelling: Some(spelling), variant })
        };
        Ok(Self {
            mappings: format.layout.0.iter().map(mapping).collect::<Result<_, _>>()?,
            tree: format.layout.copybook().map(|_| TreeMapping::new::<T>(Some(spelling), optional)),
            is_plain: !format.has_binary_records()
                && format.layout.copybook().is_none()
                && format.layout.numbers().next().is_none(),
            format,
            has_points: spelling.respell(Kind::Decimal, "0.5") == Ok(None),
        })
    }

    #[inline(never)]
    fn read_mainframe<T: DeserializeOwned>(
        &self,
        record: Record,
        scratch: &mut String,
    ) -> Result<T> {
        let FixedWidth { layout, machine, descriptor, ragged, .. } = &self.format;
        let record = record.slice(descriptor.map_or(0, |_| DESCRIPTOR_BYTES)..record.bytes.len());
        match layout.copybook().zip(self.tree.as_ref()) {
            Some((copybook, mapping)) => copybook.read(record, *machine, *ragged, mapping),
            None => self.read(record, record.bytes, &[], scratch),
        }
    }

    /// For a message.
    fn shown(&self, record: Record) -> Option<String> {
        let shown = if self.format.has_binary_records() {
            quoted(&hexadecimal(record.bytes))
        } else {
            record.quoted()
        };
        Some(format!(": {shown}"))
    }

    /// For a record whose widths are in characters, or may be.
    #[inline(never)]
    fn read_characters<T: DeserializeOwned>(&self, raw: Record, scratch: &mut String) -> Result<T> {
        let text = raw.text()?;
        let unit = |c: char| if c.is_ascii() { c as u8 } else { STAND_IN };
        let (mut starts, units): (Vec<_>, Vec<_>) =
            text.char_indices().map(|(start, c)| (start, unit(c))).unzip();
        starts.push(text.len());
        let record = raw.decoded_as(&text);
        let by_characters = self.read(record, &units, &starts, scratch);
        if self.format.in_characters {
            return by_characters;
        }
        // Without its trailing spaces, a line's length does not tell which it is.
        let cells = |record, units, starts| {
            let shape =
                &self.format.layout.0[self.format.layout.kind_of(units, self.format.machine)?];
            let mut line =
                Line { record, starts, shape, decoder: self, scratch: &mut String::new() };
            (0..line.width())
                .map(|at| Some(line.cell(at).ok()?.into_owned()))
                .collect::<Option<Vec<_>>>()
        };
        if by_characters.is_ok() && cells(record, &units, &starts) != cells(raw, raw.bytes, &[]) {
            let problem = "its fields depend on what the widths count; add `.widths_in_characters()` \
                           or `.widths_in_bytes()`";
            bail!(BadRecord::new(None, problem, Some(format!(": {}", raw.quoted()))));
        }
        self.read(raw, raw.bytes, &[], scratch)
    }

    /// `units` has a byte for each unit of width, and `starts` is as in [`Line`].
    #[inline(always)]
    fn read<T: DeserializeOwned>(
        &self,
        record: Record,
        units: &[u8],
        starts: &[usize],
        scratch: &mut String,
    ) -> Result<T> {
        let Some(kind) = self.format.layout.kind_of(units, self.format.machine) else {
            bail!(BadRecord::new(None, "no layout has this record's tag", self.shown(record)));
        };
        let shape = &self.format.layout.0[kind];
        if units.len() != shape.width {
            self.check_length(record, units, shape)?;
        }
        let mut line = Line { record, starts, shape, decoder: self, scratch };
        self.mappings[kind].read_or(&mut line, Line::explain)
    }

    #[cold]
    fn check_length(&self, record: Record, units: &[u8], shape: &RecordLayout) -> Result<()> {
        let FixedWidth { ragged, in_characters, surely_bytes, .. } = self.format;
        let (len, width) = (units.len(), shape.width);
        let could_be_spaces = |column: &Column| {
            column.range().end <= len
                || (column.pad == ' '
                    && (column.number.is_none() || column.start >= len)
                    && (!column.right || column.start >= len))
        };
        let only_spaces = shape.fields.iter().all(could_be_spaces)
            && units.iter().skip(width).all(|&byte| byte == self.format.machine.byte(b' '));
        let has_as_many = || record.decode().is_some_and(|text| text.chars().count() == width);
        let advice = if !surely_bytes && has_as_many() {
            "it has that many characters; if the layout counts those, add `.widths_in_characters()`"
        } else if only_spaces && ragged {
            return Ok(());
        } else if only_spaces {
            "if only trailing spaces differ, add `.ragged()`"
        } else {
            "check the layout and the `.encoding(..)`"
        };
        let unit = if in_characters { "characters" } else { "bytes" };
        let problem = format!("expected {width} {unit}, found {len} ({advice})");
        Err(if len < width && !self.format.has_binary_records() {
            record.incomplete(problem)
        } else {
            BadRecord::new(None, problem, self.shown(record)).into()
        })
    }
}

/// A record being read.
struct Line<'a> {
    record: Record<'a>,
    /// Where each character starts and the last ends; empty if a unit of width is a byte.
    starts: &'a [usize],
    shape: &'a RecordLayout,
    decoder: &'a FixedDecoder,
    scratch: &'a mut String,
}

impl<'a> Line<'a> {
    #[inline(always)]
    fn part(&self, column: &Column) -> Record<'a> {
        let byte = |unit: usize| match self.starts {
            [] => unit.min(self.record.bytes.len()),
            [.., end] => *self.starts.get(unit).unwrap_or(end),
        };
        self.record.slice(byte(column.start)..byte(column.range().end))
    }

    #[inline(never)]
    fn any_text(&mut self, column: &Column) -> Option<&str> {
        if column.decimals == 0 && self.decoder.is_plain {
            return Some(unpadded(self.part(column).decode_in(self.scratch)?, column));
        }
        let cell = self
            .any_cell(column)
            .ok()
            .filter(|_| column.decimals == 0 || self.decoder.has_points)?;
        self.scratch.clear();
        cell.spell(|text| self.scratch.push_str(text)).ok()?;
        Some(self.scratch)
    }

    fn any_cell(&self, column: &Column) -> Result<Cell<'a>, CellError> {
        let (part, machine) = (self.part(column), self.decoder.format.machine);
        if let Some(number) = column.number.as_ref().filter(|_| !part.bytes.is_empty()) {
            return number.decode(part.bytes, column.decimals as i32, machine);
        }
        Ok(match unpadded(&machine.decode(part, false)?, column) {
            "" => Cell::Null,
            text if column.decimals == 0 => Cell::Text(text.to_owned().into()),
            digits => Cell::Decimal(with_point(digits, column.decimals)?.into()),
        })
    }

    #[cold]
    fn explain(&self, error: CellError) -> Error {
        let fields = &self.shape.fields;
        let problem = match (error.problem(), error.column().map(|(at, _)| &fields[at])) {
            (Problem::Missing(field), None) => format!("the layout has no column `{field}`"),
            (Problem::Unfilled(field), _) => {
                format!("the layout has no column `{field}`; add one, or `.optional([{field:?}])`")
            }
            (Problem::Width(_), _) => {
                format!("the layout has {}, and {error}", count(fields.len(), "column"))
            }
            (_, Some(column)) => {
                let (part, FixedWidth { machine, .. }) = (self.part(column), &self.decoder.format);
                return match machine.decode(part, false) {
                    _ if column.number.as_ref().is_some_and(Number::is_binary) => {
                        error.blame(column.name(), None)
                    }
                    Ok(found)
                        if column.number.is_none()
                            && column.pad == '0'
                            && is_overpunched(&found) =>
                    {
                        CellError::expected(
                            "only digits (if the last one holds the sign, use `Column::zoned`)",
                        )
                        .blame(column.name(), Some(&found))
                    }
                    Ok(found) => error.blame(column.name(), Some(&found)),
                    Err(_) if machine.page.is_some() => error.blame(column.name(), None),
                    Err(_) => part.undecodable(column.name()),
                };
            }
            (_, None) => {
                return error.blame(
                    None,
                    self.record.decode().filter(|_| self.decoder.is_plain).as_deref(),
                );
            }
        };
        Unskippable(problem).into()
    }
}

impl Cells for Line<'_> {
    #[inline(always)]
    fn width(&self) -> usize {
        self.shape.fields.len()
    }

    #[inline(always)]
    fn text(&mut self, column: usize) -> Option<&str> {
        let column = self.shape.fields.get(column)?;
        match self
            .record
            .as_str()
            .filter(|_| self.starts.is_empty() && self.decoder.is_plain && column.decimals == 0)
        {
            Some(record) if let Some(text) = record.get(column.range()) => {
                Some(unpadded(text, column))
            }
            _ => self.any_text(column),
        }
    }

    fn cell(&mut self, column: usize) -> Result<Cell<'_>, CellError> {
        self.any_cell(&self.shape.fields[column])
    }
}

#[inline(always)]
fn unpadded<'a>(text: &'a str, column: &Column) -> &'a str {
    let is_pad = |byte: &u8| *byte == column.pad as u8;
    let bytes = text.as_bytes();
    match column.pad {
        '0' => text.trim_ascii(),
        _ if column.right => {
            &text[bytes.iter().position(|byte| !is_pad(byte)).unwrap_or(bytes.len())..]
        }
        _ => &text[..bytes.iter().rposition(|byte| !is_pad(byte)).map_or(0, |last| last + 1)],
    }
}

fn is_overpunched(text: &str) -> bool {
    let digits = text.trim().strip_suffix(|last| matches!(last, '{' | '}' | 'A'..='R' | 'p'..='y'));
    digits.is_some_and(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()))
}

fn with_point(text: &str, decimals: usize) -> Result<String, CellError> {
    let (sign, digits) = text.split_at(usize::from(text.starts_with(['-', '+'])));
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(CellError::expected("only digits, since the decimal point is implied"));
    }
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(decimals));
    Ok([sign, "0", whole, ".", &"0".repeat(decimals - fraction.len()), fraction].concat())
}
