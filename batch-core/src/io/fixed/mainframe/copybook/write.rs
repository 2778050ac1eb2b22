//! An item as a record of a copybook.

use std::borrow::Cow;

use anyhow::Result;
use serde::Serialize;

use super::{Content, Copybook, Item, Parsed, letters};
use crate::connect::format::Style;
use crate::io::fixed::mainframe::Machine;
use crate::rows::{Cell, CellError, CellSink, Kind, Label, Parts, Problem, write};

struct Writer<'a> {
    book: &'a Parsed,
    machine: Machine,
    style: &'a Style,
    /// The longest record.
    record: &'a mut [u8],
    /// Which of its bytes have a value.
    is_set: Vec<bool>,
    /// How many items each table that varies has been given.
    lengths: Vec<(usize, usize)>,
    /// The item that has been named last, and the bytes of the one at hand.
    last: usize,
    field: Vec<u8>,
    /// The innermost field that has failed, and its value.
    fault: Option<(usize, Option<String>)>,
}

impl Copybook {
    /// Appends a record, which is as long as any can be unless it `may_be_short`.
    pub fn write(
        &self,
        item: &impl Serialize,
        (machine, style): (Machine, &Style),
        may_be_short: bool,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let (book, start, space) = (&*self.0, out.len(), machine.byte(b' '));
        out.resize(start + self.width(), space);
        let (is_set, field) = (vec![false; self.width()], Vec::with_capacity(64));
        let (lengths, last, fault) = Default::default();
        let mut writer = Writer {
            book,
            machine,
            style,
            record: &mut out[start..],
            is_set,
            lengths,
            last,
            field,
            fault,
        };
        let mut gaps = Vec::new();
        let written = write(item, &mut writer);
        let finish = |()| {
            writer.check_lengths()?;
            let is_full = !writer.is_set.contains(&false);
            let end = if is_full { self.width() } else { writer.complete(0, 0)? };
            book.add_gaps(&book.items[0], 0, &|counter, _| writer.value_of(counter), &mut gaps)
                .map(|()| end)
        };
        let end = written.and_then(finish).map_err(|error| match writer.fault.take() {
            Some((item, found)) => error.blame(book.items[item].name.as_deref(), found.as_deref()),
            None => error.blame(None, None),
        })?;
        out.truncate(start + end);
        gaps.into_iter()
            .rev()
            .for_each(|gap| drop(out.drain(start + gap.start.min(end)..start + gap.end.min(end))));
        if !may_be_short {
            out.resize(start + self.width(), space);
        }
        Ok(())
    }
}

fn unfit(problem: String) -> CellError {
    Problem::Unfit(problem).into()
}

impl Writer<'_> {
    fn value_of(&self, counter: &Item) -> Result<Cell<'static>, CellError> {
        let Content::Number(number, scale) = &counter.content else { return Ok(Cell::Null) };
        number.decode(&self.record[counter.start..][..counter.width], *scale, self.machine)
    }

    fn count(&self, item: &Item) -> Result<usize, CellError> {
        self.book.count(item, &|counter, _| self.value_of(counter), &[])
    }

    fn check_lengths(&mut self) -> Result<(), CellError> {
        for &(table, len) in &self.lengths {
            let count = self.count(&self.book.items[table])?;
            if len != count {
                self.fault = Some((table, None));
                return Err(CellError::expected(format!(
                    "{count} items, as its counter says, and not {len}"
                )));
            }
        }
        Ok(())
    }

    /// Writes the field that is called `name` in a `group`.
    fn put_named(
        &mut self,
        (group, shift): (usize, usize),
        name: &str,
        kind: Kind,
        cell: &Cell,
    ) -> Result<(), CellError> {
        // Fields mostly come in the copybook's order.
        let is_next = |next: &Item| {
            next.parent == group
                && next.name.as_ref().is_some_and(|own| letters(own).eq(letters(name)))
        };
        let found = match self.book.items.get(self.last + 1).is_some_and(is_next) {
            true => Some(self.last + 1),
            false => self.book.find(&self.book.items[group], name)?,
        };
        self.last = found.unwrap_or(0);
        let index = found.ok_or_else(|| unfit(format!("the copybook has no field `{name}`")))?;
        if *cell == Cell::Null && self.book.is_behind_view(index, group) {
            return Ok(());
        }
        self.put_all(index, shift, kind, cell).inspect_err(|_| {
            self.fault.get_or_insert_with(|| (index, cell.text().ok().map(Into::into)));
        })
    }

    fn put_all(
        &mut self,
        index: usize,
        shift: usize,
        kind: Kind,
        cell: &Cell,
    ) -> Result<(), CellError> {
        let item = &self.book.items[index];
        let Some(occurs) = &item.occurs else { return self.put(index, shift, kind, cell) };
        let cells = match (cell, cell.parts()?) {
            (Cell::Bytes(bytes), _) => bytes.iter().map(|&byte| Cell::Int(byte.into())).collect(),
            (_, Parts::List(cells)) => cells,
            _ => return Err(CellError::expected("a list")),
        };
        if cells.len() > occurs.most || (occurs.counter.is_none() && cells.len() < occurs.most) {
            return Err(CellError::expected(format!("{} items, not {}", occurs.most, cells.len())));
        }
        self.lengths.extend(occurs.counter.map(|_| (index, cells.len())));
        cells.iter().enumerate().try_for_each(|(turn, cell)| {
            self.put(index, shift + turn * item.width, Kind::Unknown, cell)
        })
    }

    fn put(
        &mut self,
        index: usize,
        shift: usize,
        kind: Kind,
        cell: &Cell,
    ) -> Result<(), CellError> {
        let item = &self.book.items[index];
        match (cell.parts()?, &item.content) {
            (Parts::Record(fields), Content::Group) => {
                return fields.iter().try_for_each(|(name, cell)| {
                    self.put_named((index, shift), name, Kind::Unknown, cell)
                });
            }
            (Parts::Plain, Content::Group) if item.varies => {
                return Err(CellError::expected("a struct"));
            }
            (Parts::Plain, _) => self.encode(item, kind, cell)?,
            _ => return Err(Problem::Nested.into()),
        }
        let place = item.start + shift..item.start + shift + item.width;
        let mut bytes =
            self.record[place.clone()].iter().zip(&self.field).zip(&self.is_set[place.clone()]);
        if self.book.has_views && bytes.any(|((old, new), is_set)| *is_set && old != new) {
            return Err(CellError::expected(
                "the same bytes as the view that it redefines (make all views but one `None`)",
            ));
        }
        self.record[place.clone()].copy_from_slice(&self.field);
        self.is_set[place].fill(true);
        Ok(())
    }

    /// Makes `self.field` the bytes of `item`.
    fn encode(&mut self, item: &Item, kind: Kind, cell: &Cell) -> Result<(), CellError> {
        self.field.clear();
        let respelt = match cell {
            Cell::Text(text) => {
                self.style.spelling.respell(kind, text).map_err(CellError::expected)?
            }
            _ => None,
        };
        let cell = respelt.map_or(Cow::Borrowed(cell), |text| Cow::Owned(Cell::Text(text.into())));
        let (is_right, is_double) = match item.content {
            Content::Number(ref number, scale) => {
                self.field.resize(item.width, 0);
                return number.encode(&cell, scale, self.machine, &mut self.field);
            }
            Content::Text { is_right, is_double } => (is_right, is_double),
            Content::Group => (false, false),
        };
        if let Cell::Bytes(bytes) = &*cell {
            self.field.extend_from_slice(bytes);
            return self.pad(item, is_right);
        }
        (cell.spell_plainly(|text| {
            self.machine.encode((text, is_double), None, self.style.charset, &mut self.field)
        })?)
        .map_err(|bad| Problem::Custom(bad.to_string()))?;
        self.pad(item, is_right)
    }

    fn pad(&mut self, item: &Item, is_right: bool) -> Result<(), CellError> {
        let Some(spare) = item.width.checked_sub(self.field.len()) else {
            return Err(CellError::expected(format!(
                "at most {} bytes, not {}",
                item.width,
                self.field.len()
            )));
        };
        self.field.resize(item.width, self.machine.byte(b' '));
        self.field.rotate_right(if is_right { spare } else { 0 });
        Ok(())
    }

    /// Fails if a field has no value, gives FILLER its own, and returns where the bytes that count end.
    fn complete(&mut self, index: usize, shift: usize) -> Result<usize, CellError> {
        let (book, item) = (self.book, &self.book.items[index]);
        let mut end = item.start + shift;
        for shift in (0..self.count(item)?).map(|turn| shift + turn * item.width) {
            let start = item.start + shift;
            match (&item.name, &item.initial) {
                _ if !item.parts.is_empty() => {}
                _ if self.is_set[start..][..item.width].iter().all(|is_set| *is_set) => {
                    end = start + item.width;
                }
                (None, Some(value)) if !self.is_set[start..][..item.width].contains(&true) => {
                    self.put(index, shift, Kind::Text, value)?;
                    end = start + item.width;
                }
                (None, _) => end = start + item.width,
                (Some(name), _) => return Err(unfit(format!("the item has no value for {name}"))),
            }
            for views in book.sets(item) {
                let (mut longest, mut lack) = (None, None);
                for &view in views {
                    match self.complete(view, shift) {
                        Ok(end) => longest = longest.max(Some(end)),
                        Err(error) => lack = lack.or(Some(error)),
                    }
                }
                // A view with only some of its fields has bytes too.
                let set = book.items[views[0]].start + shift;
                let widest = views.iter().map(|&view| book.items[view].extent()).max().unwrap_or(0);
                let last_set = self.is_set[set..set + widest]
                    .iter()
                    .rposition(|is_set| *is_set)
                    .map(|last| set + last + 1);
                end = longest
                    .ok_or_else(|| lack.unwrap_or(Problem::Nested.into()))?
                    .max(last_set.unwrap_or(0));
            }
        }
        Ok(end)
    }
}

impl CellSink for Writer<'_> {
    const NESTS: bool = true;

    fn cell(&mut self, label: Label, cell: &Cell) -> Result<(), CellError> {
        let name = label
            .name
            .as_str()
            .ok_or_else(|| unfit("a copybook takes a struct or a map".into()))?;
        self.put_named((0, 0), name, label.kind, cell)
    }
}
