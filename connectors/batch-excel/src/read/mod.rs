//! Choosing sheets, and reading them on a thread of their own, since the library's reader borrows its workbook.

mod book;
mod header;
mod rows;
mod styles;
mod table;

use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::{iter, mem, thread};

use batch_core::connect::{ContainerFormat, InputFile, Units, quoted};
use batch_core::rows::Shape;
use batch_core::{Context, Result, anyhow, bail, ensure};
use crc32fast::Hasher;
use serde::de::DeserializeOwned;

use self::book::Book;
use self::header::{Layout, Sheet};
use self::rows::Rows;
use self::table::{Batch, Table};
use crate::{Excel, Sheets};

const BATCH_BYTES: usize = 256 << 10;

impl<T: DeserializeOwned> ContainerFormat<T> for Excel {
    type Unit = Batch;

    fn open(&self, file: InputFile, _: u64, optional: &[String]) -> Result<Units<Batch>> {
        book::check_parts(&file, false)?;
        let mut book = Book::open(&file)?;
        let table = |layout| Table::new::<T>(self, layout, optional).map(Arc::new);
        let tables: Vec<_> = self
            .choose(&mut book, Shape::of::<T>())?
            .into_iter()
            .map(table)
            .collect::<Result<_>>()?;
        let ((sender, receiver), trailer) = (mpsc::sync_channel(2), self.trailer.clone());
        thread::Builder::new().name("batch-excel".into()).spawn(move || {
            let mut crc = Hasher::new();
            let sent = tables.iter().try_for_each(|table| {
                send(&mut book, table, trailer.as_deref(), &mut crc, &sender)
            });
            drop(sender.send(sent.map(|()| None)));
        })?;
        book::check_parts(&file, true)?;
        let next = move || {
            receiver.recv().unwrap_or_else(|_| Err(anyhow!("the workbook is damaged"))).transpose()
        };
        Ok(Units { passed: 0, rest: Box::new(iter::from_fn(next)) })
    }
}

impl Excel {
    fn choose(&self, book: &mut Book, shape: Shape) -> Result<Vec<Layout>> {
        let all = book.sheets();
        let list = |names: Vec<&String>| {
            Vec::from_iter(names.into_iter().map(|name| quoted(name))).join(", ")
        };
        let mut sheets = Vec::new();
        for (name, is_visible) in &all {
            match &self.sheets {
                Sheets::Named(wanted)
                    if wanted.trim().to_lowercase() == name.trim().to_lowercase() =>
                {
                    return Ok(Vec::from_iter(
                        Sheet::look(book, name, self, shape)?
                            .map(|sheet| sheet.layout(self, shape))
                            .transpose()?,
                    ));
                }
                Sheets::Only | Sheets::All if *is_visible => {
                    sheets.extend(Sheet::look(book, name, self, shape)?);
                }
                _ => {}
            }
        }
        if let Sheets::Named(wanted) = &self.sheets {
            bail!(
                "it has no sheet {}, but {}",
                quoted(wanted),
                list(all.iter().map(|(name, _)| name).collect())
            );
        }
        let Some(best) = sheets.iter().rev().max_by_key(|sheet| sheet.named).cloned() else {
            ensure!(
                all.iter().all(|(_, is_visible)| *is_visible),
                "its visible sheets are empty; name a hidden one with `.sheet(..)`"
            );
            return Ok(Vec::new());
        };
        let is_wanted = |sheet: &Sheet| match self.sheets {
            Sheets::All if best.named == 0 => true,
            _ => sheet.is_like(&best),
        };
        let (chosen, others): (Vec<_>, Vec<_>) = sheets.into_iter().partition(is_wanted);
        ensure!(
            chosen.len() == 1 || matches!(self.sheets, Sheets::All),
            "the sheets {} seem to have the same columns; choose with `.sheet(..)` or `.all_sheets()`",
            list(chosen.iter().map(|sheet| &sheet.name).collect())
        );
        if !others.is_empty() {
            tracing::info!(
                "passed over {}, for having other columns",
                list(others.iter().map(|sheet| &sheet.name).collect())
            );
        }
        chosen.into_iter().map(|sheet| sheet.layout(self, shape)).collect()
    }
}

/// Sends the records of a sheet.
fn send(
    book: &mut Book,
    table: &Arc<Table>,
    trailer: Option<&str>,
    crc: &mut Hasher,
    to: &SyncSender<Result<Option<Batch>>>,
) -> Result<()> {
    let (Layout { sheet, first_row, names, .. }, mut rows) = (&table.layout, Rows::default());
    crc.update(format!("{names:?}").as_bytes());
    let mut pass = |rows: Rows| {
        to.send(Ok(Some(Batch { table: table.clone(), digests: rows.digests(crc), rows }))).is_ok()
    };
    let mut is_wanted = true;
    let read = book.cells(sheet, |row, column, value| {
        let counts = !value.is_blank() && table.looks_at(column);
        // The last row stays, since it may be the trailer.
        if counts && rows.bytes() >= BATCH_BYTES && rows.last_number() != Some(row) {
            is_wanted = pass(mem::take(&mut rows));
        }
        if row >= *first_row {
            rows.add((row, column), value, counts)?;
        }
        Ok(is_wanted)
    });
    read.with_context(|| format!("in the sheet {}", quoted(sheet)))?;
    if let Some(start) = trailer {
        let last = rows.pop().unwrap_or_default().into_iter().find(|text| !text.is_empty());
        ensure!(
            last.is_some_and(|first| first.starts_with(start)),
            "the sheet {} does not end with its trailer, which starts with {}",
            quoted(sheet),
            quoted(start)
        );
    }
    pass(rows);
    Ok(())
}
