//! Pages of rows as blocks of records.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use xxhash_rust::xxh3::xxh3_128;

use super::pager::{Key, Page, Pager};
use super::{CANNOT_READ, KeyRange, SqlReader};
use crate::connect::{
    Block, ChunkLimit, Cursor, Filled, Opening, Records, Refusal, Wrapping, read_ahead,
};
use crate::sql::decode::Decoder;
use crate::sql::driver::Rows;

/// Pages start this small and grow, since nothing is known of how wide a row is.
const FIRST_PAGE_ROWS: usize = 16;
pub(super) const PAGE_BYTES: usize = 1 << 20;
/// A page is cut off here if its rows turn out much wider than those before.
const MOST_PAGE_BYTES: usize = 4 * PAGE_BYTES;

/// The key's columns, the key to end with, and the key of the last row that is done.
pub type QueryPosition = (Vec<String>, Option<Key>, Option<Key>);

struct Shared {
    pager: Pager,
    decoder: Decoder,
    range: KeyRange,
    /// The greatest key when the step began, or it might go on for ever with rows that it adds.
    last: Option<Key>,
}

impl Shared {
    fn position(&self, after: &Option<Key>) -> QueryPosition {
        (self.pager.key_names(), self.last.clone(), after.clone())
    }

    /// Each page from after the last key of the one before. They end with the first error.
    fn pages(self: Arc<Self>, after: Option<Key>, fixed_size: Option<usize>) -> Pages {
        let mut next = Some((after, FIRST_PAGE_ROWS));
        Box::new(std::iter::from_fn(move || {
            let ((after, size), last) = next.take().zip(self.last.as_ref())?;
            let mut fetch = || {
                let size = fixed_size.map_or((size, MOST_PAGE_BYTES), |size| (size, usize::MAX));
                let page = self.pager.page(&self.range, after.as_ref(), last, size)?;
                if let Some(row) = page.unread.clone().last().filter(|_| !page.is_last) {
                    let fitting = PAGE_BYTES / (page.rows.bytes() / page.rows.len()).max(1);
                    // Few sizes make few statements to prepare.
                    let size = 1 << fitting.clamp(1, page.rows.len() * 8).ilog2();
                    next = Some((Some(self.pager.key_of(&*page.rows, row)?), size));
                }
                Ok(page)
            };
            Some(fetch())
        }))
    }
}

type Pages = Box<dyn Iterator<Item = Result<Page>> + Send>;

pub struct RowCursor<T> {
    shared: Arc<Shared>,
    pages: Pages,
    page: Option<Page>,
    /// The key of the last row of the last whole chunk.
    chunk_end: Option<Key>,
    item: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned> RowCursor<T> {
    pub(super) fn open(
        reader: SqlReader<T>,
        opening: &mut Opening,
        position: Option<QueryPosition>,
    ) -> Result<Self> {
        let SqlReader { query, key, range, page_size, optional, item } = reader;
        let pager = Pager::open(query, &key).context(CANNOT_READ)?;
        let identity = pager.pool.with(|connection| connection.identity())?;
        opening.reads_from(format!("the database {identity}"));
        // Until a row has had an effect, the greatest key may as well be that of today's data.
        let (names, last, after): QueryPosition = match position.filter(|_| opening.is_midway()) {
            Some(position) => position,
            None if range.last.is_some() => (pager.key_names(), range.last.clone(), None),
            None => (pager.key_names(), pager.last_key().context(CANNOT_READ)?, None),
        };
        ensure!(
            names == pager.key_names(),
            Refusal::new(format!("the query was being read by the key {}", names.join(", ")))
        );
        let shared = Arc::new(Shared {
            decoder: Decoder::new::<T>(&pager.columns, Some(&optional))?,
            pager,
            range,
            last,
        });
        let pages = shared.clone().pages(after.clone(), page_size);
        let is_server = shared.pager.pool.driver.is_server();
        let pages = if is_server { Box::new(read_ahead(pages)?) } else { pages };
        Ok(Self { shared, pages, page: None, chunk_end: after, item })
    }

    /// A page with unread rows, if there are any more.
    fn page(&mut self) -> Result<Option<&mut Page>> {
        if self.page.as_ref().is_none_or(|page| page.unread.is_empty()) {
            self.page = self.pages.next().transpose().context(CANNOT_READ)?;
        }
        Ok(self.page.as_mut().filter(|page| !page.unread.is_empty()))
    }
}

pub struct RowBlock<T> {
    shared: Option<Arc<Shared>>,
    pages: Vec<Arc<dyn Rows>>,
    /// Each record's index in `pages`, and its row there.
    records: Vec<(usize, usize)>,
    bytes: usize,
    chunk_ends: Vec<Option<Key>>,
    item: PhantomData<fn() -> T>,
}

impl<T> Default for RowBlock<T> {
    fn default() -> Self {
        let (shared, pages, records, bytes, chunk_ends, item) = Default::default();
        Self { shared, pages, records, bytes, chunk_ends, item }
    }
}

impl<T: DeserializeOwned> Cursor for RowCursor<T> {
    type Block = RowBlock<T>;

    fn begin(&mut self, block: &mut RowBlock<T>) {
        block.shared.get_or_insert_with(|| self.shared.clone());
        block.pages.clear();
        block.records.clear();
        block.bytes = 0;
        block.chunk_ends.clear();
    }

    fn read(&mut self, block: &mut RowBlock<T>, limit: &mut ChunkLimit) -> Result<Filled> {
        let (mut taken, mut bytes) = (0, 0);
        let has_room = |taken, bytes| taken < limit.records && bytes < limit.bytes;
        while has_room(taken, bytes)
            && let Some(page) = self.page()?
        {
            if block.pages.last().is_none_or(|last| !Arc::ptr_eq(last, &page.rows)) {
                block.pages.push(page.rows.clone());
            }
            while has_room(taken, bytes)
                && let Some(row) = page.unread.next()
            {
                block.records.push((block.pages.len() - 1, row));
                (taken, bytes) = (taken + 1, bytes + page.rows.row_bytes(row));
            }
        }
        block.bytes += bytes;
        if let Some(&(page, row)) = block.records.last() {
            self.chunk_end = Some(self.shared.pager.key_of(&*block.pages[page], row)?);
        }
        block.chunk_ends.push(self.chunk_end.clone());
        Ok(Filled::Chunk(taken))
    }

    fn is_full(&self, block: &RowBlock<T>, _bytes: usize) -> bool {
        block.pages.len() > 1 || block.bytes >= PAGE_BYTES
    }

    fn start(&mut self) -> Option<QueryPosition> {
        Some(self.shared.position(&self.chunk_end))
    }
}

impl<T> RowBlock<T> {
    fn row(&self, record: usize) -> Option<(&Shared, &dyn Rows, usize)> {
        let &(page, row) = self.records.get(record)?;
        Some((self.shared.as_ref()?, &*self.pages[page], row))
    }
}

impl<T: DeserializeOwned> Block for RowBlock<T> {
    type Item = T;
    type Position = QueryPosition;

    fn position(&self, chunk: usize) -> Result<QueryPosition> {
        Ok(self.shared.as_ref().context("the block is empty")?.position(&self.chunk_ends[chunk]))
    }

    #[inline]
    fn decode(&self, record: usize) -> Result<T> {
        let (shared, rows, row) = self.row(record).context("there is no such record")?;
        shared.decoder.decode(rows, row)
    }
}

impl<T> Records for RowBlock<T> {
    fn place(&self, record: usize) -> Option<String> {
        let (shared, rows, row) = self.row(record)?;
        Some(format!("the row with {}", shared.pager.describe(rows, row)))
    }

    fn raw(&self, record: usize) -> Option<(Cow<'_, [u8]>, &Wrapping)> {
        self.row(record).map(|(shared, rows, row)| as_line(&shared.pager.columns, rows, row))
    }

    fn bytes(&self, record: usize) -> usize {
        self.row(record).map_or(0, |(_, rows, row)| rows.row_bytes(row))
    }

    fn identity(&self, record: usize) -> Option<u128> {
        let (shared, rows, row) = self.row(record)?;
        let mut key = Vec::new();
        ciborium::into_writer(&shared.pager.key_of(rows, row).ok()?, &mut key).ok()?;
        Some(xxh3_128(&key))
    }
}

/// A row as a line of JSON, for a reject.
pub(super) fn as_line(
    columns: &[String],
    rows: &dyn Rows,
    row: usize,
) -> (Cow<'static, [u8]>, &'static Wrapping) {
    static LINES: LazyLock<Wrapping> = LazyLock::new(Wrapping::lines);
    let field = |(column, name): (usize, &String)| {
        (name.clone(), rows.cell(row, column).map(|cell| cell.to_json()).unwrap_or_default())
    };
    let object: Json = columns.iter().enumerate().map(field).collect();
    (object.to_string().into_bytes().into(), &LINES)
}
