//! Pages of rows as blocks of records.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::panic::resume_unwind;
use std::sync::{Arc, LazyLock};
use std::thread;

use anyhow::{Context, Result, ensure};
use batch_store::{Progress, Value, Wrapping};
use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use xxhash_rust::xxh3::xxh3_128;

use super::pager::{Key, Page, Pager};
use super::{CANNOT_READ, KeyRange};
use crate::engine::Refusal;
use crate::pipeline::Lane;
use crate::pipeline::parts::{ChunkLimit, Feed, Flow, Opening, Records};
use crate::sql::decode::Decoder;
use crate::sql::driver::Rows;
use crate::value;
use crate::work::Ambient;

/// Pages start this small and grow, since nothing is known of how wide a row is.
const FIRST_PAGE_ROWS: usize = 16;
const PAGE_BYTES: usize = 1 << 20;

/// The key's columns, the key to end with, and the key of the last row that is done.
type Position = (Vec<String>, Option<Key>, Option<Key>);

struct Shared {
    pager: Pager,
    decoder: Decoder,
    range: KeyRange,
    /// The greatest key when the step began, or it might go on for ever with rows that it adds.
    last: Option<Key>,
}

impl Shared {
    fn position(&self, after: &Option<Key>) -> Result<Value> {
        value::encode(&(self.pager.key_names(), &self.last, after))
    }
}

pub struct RowFeed {
    shared: Arc<Shared>,
    fixed_size: Option<usize>,
    page: Option<Page>,
    next_page: Option<Box<dyn FnOnce() -> Result<Page> + Send>>,
    /// The key of the last row of the last whole chunk.
    chunk_end: Option<Key>,
}

impl RowFeed {
    pub(super) fn open<T: DeserializeOwned>(
        pager: Pager,
        range: KeyRange,
        fixed_size: Option<usize>,
        opening: &mut Opening,
    ) -> Result<Self> {
        let (names, last, after): Position = match opening.position()? {
            Some(position) => position,
            None if range.last.is_some() => (pager.key_names(), range.last.clone(), None),
            None => (pager.key_names(), pager.last_key().context(CANNOT_READ)?, None),
        };
        ensure!(
            names == pager.key_names(),
            Refusal::new(format!("the query was being read by the key {}", names.join(", ")))
        );
        let shared =
            Arc::new(Shared { decoder: Decoder::new::<T>(&pager.columns)?, pager, range, last });
        opening.source = Some(shared.position(&after)?);
        let mut feed =
            Self { shared, fixed_size, page: None, next_page: None, chunk_end: after.clone() };
        feed.fetch(after, FIRST_PAGE_ROWS).map(|()| feed)
    }

    /// A page with unread rows, if there are any more.
    fn page(&mut self) -> Result<Option<&mut Page>> {
        if self.page.as_ref().is_none_or(|page| page.unread.is_empty())
            && let Some(fetching) = self.next_page.take()
        {
            let page = fetching().context(CANNOT_READ)?;
            if let Some(last) = page.unread.clone().last().filter(|_| !page.is_last) {
                let fitting = PAGE_BYTES / (page.rows.bytes() / page.rows.len()).max(1);
                // Few sizes make few statements to prepare.
                let size = 1 << fitting.clamp(1, page.rows.len() * 8).ilog2();
                self.fetch(Some(self.shared.pager.key_of(&*page.rows, last)?), size)?;
            }
            self.page = Some(page);
        }
        Ok(self.page.as_mut().filter(|page| !page.unread.is_empty()))
    }

    /// A server is asked at once, on a thread of its own, so that it works while the page before is processed.
    fn fetch(&mut self, after: Option<Key>, size: usize) -> Result<()> {
        let Some(last) = self.shared.last.clone() else { return Ok(()) };
        let (shared, size) = (self.shared.clone(), self.fixed_size.unwrap_or(size));
        let fetch = move || shared.pager.page(&shared.range, after.as_ref(), &last, size);
        self.next_page = Some(if self.shared.pager.pool.is_server() {
            let fetch = Ambient::clone(&Ambient::current()).carry(fetch);
            let thread = thread::Builder::new().name("batch-fetch".into()).spawn(fetch)?;
            Box::new(|| thread.join().unwrap_or_else(|panic| resume_unwind(panic)))
        } else {
            Box::new(fetch)
        });
        Ok(())
    }
}

#[derive(Default)]
pub struct RowBlock {
    shared: Option<Arc<Shared>>,
    pages: Vec<Arc<dyn Rows>>,
    /// Each record's index in `pages`, and its row there.
    records: Vec<(usize, usize)>,
    chunk_ends: Vec<Option<Key>>,
}

impl Feed for RowFeed {
    type Block = RowBlock;

    fn begin(&mut self, block: &mut RowBlock) {
        block.shared.get_or_insert_with(|| self.shared.clone());
        block.pages.clear();
        block.records.clear();
        block.chunk_ends.clear();
    }

    fn read_chunk(
        &mut self,
        block: &mut RowBlock,
        limit: &ChunkLimit,
        _: &mut u64,
    ) -> Result<usize> {
        let mut taken = 0;
        while taken < limit.records
            && let Some(page) = self.page()?
        {
            if block.pages.last().is_none_or(|last| !Arc::ptr_eq(last, &page.rows)) {
                block.pages.push(page.rows.clone());
            }
            let (index, rows) =
                (block.pages.len() - 1, page.unread.len().min(limit.records - taken));
            block.records.extend(page.unread.by_ref().take(rows).map(|row| (index, row)));
            taken += rows;
        }
        if let Some(&(page, row)) = block.records.last() {
            self.chunk_end = Some(self.shared.pager.key_of(&*block.pages[page], row)?);
        }
        block.chunk_ends.push(self.chunk_end.clone());
        Ok(taken)
    }

    fn is_full(&self, block: &RowBlock) -> bool {
        block.pages.len() > 1
    }
}

impl RowBlock {
    fn row(&self, record: usize) -> Option<(&Shared, &dyn Rows, usize)> {
        let &(page, row) = self.records.get(record)?;
        Some((self.shared.as_ref()?, &*self.pages[page], row))
    }

    #[inline]
    pub(super) fn decode<T: DeserializeOwned>(&self, record: usize) -> Result<T> {
        let (shared, rows, row) = self.row(record).context("there is no such record")?;
        shared.decoder.decode(rows, row)
    }
}

impl Records for RowBlock {
    fn checkpoint(&self, chunk: usize) -> Result<(Value, Option<Progress>)> {
        Ok((
            self.shared
                .as_ref()
                .context("the block is empty")?
                .position(&self.chunk_ends[chunk])?,
            None,
        ))
    }

    fn position(&self, record: usize) -> Option<String> {
        let (shared, rows, row) = self.row(record)?;
        Some(format!("the row with {}", shared.pager.describe(rows, row)))
    }

    /// As a line of JSON.
    fn raw(&self, record: usize) -> Option<(Cow<'_, [u8]>, &Wrapping)> {
        static LINES: LazyLock<Wrapping> = LazyLock::new(|| Wrapping {
            before: Vec::new(),
            between: "\n".into(),
            after: "\n".into(),
        });
        let (shared, rows, row) = self.row(record)?;
        let field = |(column, name): (usize, &String)| {
            (name.clone(), rows.cell(row, column).map(|cell| cell.to_json()).unwrap_or_default())
        };
        let object: Json = shared.pager.columns.iter().enumerate().map(field).collect();
        Some((object.to_string().into_bytes().into(), &LINES))
    }

    fn identity(&self, record: usize) -> Option<u128> {
        let (shared, rows, row) = self.row(record)?;
        Some(xxh3_128(&value::encode(&shared.pager.key_of(rows, row).ok()?).ok()?.0))
    }
}

pub struct RowFlow<T>(pub(super) PhantomData<fn() -> T>);

impl<T: DeserializeOwned> Flow for RowFlow<T> {
    type Block = RowBlock;
    type Item = T;

    fn run(
        &self,
        block: &mut RowBlock,
        lane: &mut Lane,
        out: impl FnMut(T, &mut Lane) -> Result<()>,
    ) {
        lane.read_each(|record| block.decode(record), out);
    }
}
