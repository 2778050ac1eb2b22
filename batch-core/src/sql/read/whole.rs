//! A query that has no key, read by one cursor from its start to its end.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::{Arc, mpsc};
use std::{fmt, thread};

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;

use super::cursor::{PAGE_BYTES, as_line};
use super::{CANNOT_READ, Query};
use crate::connect::{
    Block, ChunkLimit, Cursor, Filled, Opening, Records, Source, Wrapping, persevere,
};
use crate::rows::Cell;
use crate::sql::checkpoints::check_before_reading;
use crate::sql::decode::Decoder;
use crate::sql::driver::Rows;
use crate::sql::pool::Pool;

const PAGE_ROWS: usize = 8192;

/// The source behind [`Query::snapshot`].
pub struct WholeQuery<T>(pub(super) Query, pub(super) PhantomData<fn() -> T>);

impl<T> fmt::Debug for WholeQuery<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// `None` follows the last, so that a thread that has died does not pass for the end.
type Pages = mpsc::Receiver<Result<Option<Arc<dyn Rows>>>>;

/// With its unread rows.
type Page = (Arc<dyn Rows>, Range<usize>);

pub struct WholeCursor<T> {
    /// Until the first read, since other phases may come first.
    waiting: Option<(Arc<Pool>, String, Vec<Cell<'static>>)>,
    pages: Option<Pages>,
    page: Option<Page>,
    decoder: Arc<Decoder>,
    item: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned> Source for WholeQuery<T> {
    type Item = T;
    type Cursor = WholeCursor<T>;
    const IS_REPEATABLE: bool = true;

    fn open(self, opening: &mut Opening, _: Option<()>) -> Result<WholeCursor<T>> {
        let Query { pool, sql, parameters } = self.0;
        check_before_reading(&pool)?;
        let (identity, columns) = pool
            .with(|connection| Ok((connection.identity()?, connection.columns(&sql)?)))
            .context(CANNOT_READ)?;
        opening.reads_from(format!("the database {identity}"));
        let names = Vec::from_iter(columns.into_iter().map(|column| column.name));
        let (decoder, waiting) =
            (Arc::new(Decoder::new::<T>(&names, None)?), Some((pool, sql, parameters?)));
        Ok(WholeCursor { waiting, pages: None, page: None, decoder, item: PhantomData })
    }
}

fn fetch((pool, sql, parameters): (Arc<Pool>, String, Vec<Cell<'static>>)) -> Result<Pages> {
    let (mut connection, (sender, pages)) = (persevere(|| pool.lease())?, mpsc::sync_channel(1));
    thread::Builder::new().name("batch-fetch".into()).spawn(move || {
        let enough = |rows, bytes| rows >= PAGE_ROWS || bytes >= PAGE_BYTES;
        let mut take = |page| sender.send(Ok(Some(page))).is_ok();
        let end = connection.stream(&sql, &parameters, &enough, &mut take);
        drop(connection);
        let _ = sender.send(end.map(|()| None));
    })?;
    Ok(pages)
}

impl<T> WholeCursor<T> {
    /// A page with unread rows, if there are any more.
    fn page(&mut self) -> Result<Option<&mut Page>> {
        if let Some(query) = self.waiting.take() {
            self.pages = Some(fetch(query)?);
        }
        while let Some(pages) = &self.pages
            && self.page.as_ref().is_none_or(|page| page.1.is_empty())
        {
            self.page = pages.recv()??.map(|rows| (rows.clone(), 0..rows.len()));
            self.pages.take_if(|_| self.page.is_none());
        }
        Ok(self.page.as_mut())
    }
}

pub struct WholeBlock<T> {
    decoder: Option<Arc<Decoder>>,
    records: Vec<(Arc<dyn Rows>, usize)>,
    bytes: usize,
    item: PhantomData<fn() -> T>,
}

impl<T> Default for WholeBlock<T> {
    fn default() -> Self {
        Self { decoder: None, records: Vec::new(), bytes: 0, item: PhantomData }
    }
}

impl<T: DeserializeOwned> Cursor for WholeCursor<T> {
    type Block = WholeBlock<T>;

    fn begin(&mut self, block: &mut WholeBlock<T>) {
        block.records.clear();
        (block.decoder, block.bytes) = (Some(self.decoder.clone()), 0);
    }

    fn read(&mut self, block: &mut WholeBlock<T>, limit: &mut ChunkLimit) -> Result<Filled> {
        let (first, bytes_before) = (block.records.len(), block.bytes);
        while block.records.len() - first < limit.records
            && block.bytes - bytes_before < limit.bytes
            && let Some((rows, unread)) = self.page().context(CANNOT_READ)?
            && let Some(row) = unread.next()
        {
            block.bytes += rows.row_bytes(row);
            block.records.push((rows.clone(), row));
        }
        Ok(Filled::Chunk(block.records.len() - first))
    }

    fn is_full(&self, block: &WholeBlock<T>, bytes: usize) -> bool {
        block.bytes >= bytes
    }
}

impl<T: DeserializeOwned> Block for WholeBlock<T> {
    type Item = T;
    type Position = ();

    fn position(&self, _: usize) -> Result<()> {
        Ok(())
    }

    fn decode(&self, record: usize) -> Result<T> {
        let (rows, row) = &self.records[record];
        self.decoder.as_ref().context("the block is empty")?.decode(&**rows, *row)
    }
}

impl<T> Records for WholeBlock<T> {
    fn raw(&self, record: usize) -> Option<(Cow<'_, [u8]>, &Wrapping)> {
        self.records.get(record).map(|(rows, row)| as_line(rows.names(), &**rows, *row))
    }
}
