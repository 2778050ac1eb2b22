//! Pages of rows as blocks of records.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, ensure};
use batch_store::{Progress, Value, Wrapping};
use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use xxhash_rust::xxh3::xxh3_128;

use super::pager::{Key, Page, Pager};
use super::{CANNOT_READ, KeyRange};
use crate::engine::Refusal;
use crate::pipeline::Lane;
use crate::pipeline::parts::{ChunkLimit, Feed, Flow, Records};
use crate::sql::decode::Decoder;
use crate::sql::driver::Rows;
use crate::value;

/// Pages start this small and grow, since nothing is known of how wide a row is.
const FIRST_PAGE_ROWS: usize = 16;
const PAGE_BYTES: usize = 1 << 20;

/// The key's columns, and the key of the last row that is done.
type Position = (Vec<String>, Option<Key>);

struct Shared {
    pager: Pager,
    decoder: Decoder,
}

pub struct RowFeed {
    shared: Arc<Shared>,
    range: KeyRange,
    fixed_size: Option<usize>,
    page: Option<Page>,
    /// The key of the last row of the last whole chunk, and that of the last page.
    chunk_end: Option<Key>,
    page_end: Option<Key>,
}

impl RowFeed {
    pub(super) fn open<T: DeserializeOwned>(
        pager: Pager,
        range: KeyRange,
        fixed_size: Option<usize>,
        position: Option<Position>,
    ) -> Result<Self> {
        let (names, after) = position.unwrap_or_else(|| (pager.key_names(), None));
        ensure!(
            names == pager.key_names(),
            Refusal::new(format!("the query was being read by the key {}", names.join(", ")))
        );
        let shared = Arc::new(Shared { decoder: Decoder::new::<T>(&pager.columns)?, pager });
        Ok(Self {
            shared,
            range,
            fixed_size,
            page: None,
            chunk_end: after.clone(),
            page_end: after,
        })
    }

    /// A page with unread rows, if there are any more.
    fn page(&mut self) -> Result<Option<&mut Page>> {
        if self.page.as_ref().is_none_or(|page| page.unread.is_empty() && !page.is_last) {
            let size = self.page.take().map_or(FIRST_PAGE_ROWS, |Page { rows, .. }| {
                let fitting = PAGE_BYTES / (rows.bytes() / rows.len()).max(1);
                // Few sizes make few statements to prepare.
                1 << fitting.clamp(1, rows.len() * 8).ilog2()
            });
            let (pager, size) = (&self.shared.pager, self.fixed_size.unwrap_or(size));
            let page =
                pager.page(&self.range, self.page_end.as_ref(), size).context(CANNOT_READ)?;
            if let Some(last) = page.unread.clone().last() {
                self.page_end = Some(pager.key_of(&*page.rows, last)?);
            }
            self.page = Some(page);
        }
        Ok(self.page.as_mut().filter(|page| !page.unread.is_empty()))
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

    /// While one worker fetches a page, another can then work on the one before.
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
        let names = self.shared.as_ref().map(|shared| shared.pager.key_names());
        Ok((value::encode(&(names, &self.chunk_ends[chunk]))?, None))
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
