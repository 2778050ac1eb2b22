//! Row groups, between which a file can be cut back.

use std::mem;
use std::path::Path;
use std::time::{Duration, Instant};

use batch_core::connect::{
    Delivery, Opening, OutputFile, OutputState, Published, Refusal, Sink, Syncer,
};
use batch_core::rows::Column;
use batch_core::{Counts, Result, ensure};
use serde::{Deserialize, Serialize};

use super::footer::{Group, Size, footer};
use super::page::{Page, Values};
use super::shred::{Batch, LEAST_PAGES_BYTES, Shredder};

const MAGIC: &[u8] = b"PAR1";
/// A group is in memory until it is written.
const GROUP_BYTES: u64 = 16 << 20;
/// A slow job would otherwise lose hours in a crash.
const GROUP_TIME: Duration = Duration::from_secs(10);

pub struct ParquetSink {
    file: OutputFile,
    shredder: Shredder,
    group_rows: u64,
    groups: Vec<Group>,
    open: Option<OpenGroup>,
}

struct OpenGroup {
    began: Instant,
    rows: u64,
    bytes: u64,
    /// Each leaf's pages, and its values after those.
    pages: Vec<Vec<Page>>,
    loose: Vec<Values>,
}

#[derive(Serialize, Deserialize)]
pub struct Saved {
    file: OutputState,
    columns: Vec<Column>,
    codec: u8,
    groups: Vec<Group>,
}

impl OpenGroup {
    fn add(&mut self, pages: Vec<Page>) {
        self.bytes += pages.iter().map(|page| page.size.1).sum::<u64>();
        self.pages.iter_mut().zip(pages).for_each(|(all, page)| all.push(page));
    }

    /// Makes pages of the loose values, if there are at `least` so many bytes and levels.
    fn tighten(&mut self, shredder: &Shredder, least: usize) -> Result<()> {
        if self.loose.iter().map(|leaf| leaf.bytes.len() + leaf.levels.len()).sum::<usize>()
            >= least
        {
            self.add(shredder.pages(&self.loose, |leaf| self.loose[leaf].mark())?);
            self.loose.iter_mut().for_each(|leaf| leaf.truncate((0, 0)));
        }
        Ok(())
    }
}

impl ParquetSink {
    pub(super) fn open(
        opening: &mut Opening,
        path: &Path,
        (shredder, group_rows): (Shredder, u64),
        saved: Option<Saved>,
    ) -> Result<Self> {
        let is_alike = |saved: &Saved| {
            saved.groups.is_empty()
                || (saved.columns == shredder.columns && saved.codec == shredder.codec as u8)
        };
        ensure!(
            saved.as_ref().is_none_or(is_alike),
            Refusal::new(
                "this build writes the output with another schema or codec than it was begun with"
            )
        );
        let (file, groups) = saved.map(|saved| (saved.file, saved.groups)).unzip();
        Ok(Self {
            file: OutputFile::open(opening, path, file)?,
            shredder,
            group_rows,
            groups: groups.unwrap_or_default(),
            open: None,
        })
    }

    fn is_full(&self, times: u64) -> bool {
        self.open.as_ref().is_some_and(|open| {
            open.rows / times >= self.group_rows || open.bytes / times >= GROUP_BYTES
        })
    }

    fn begin(&mut self) -> Result<()> {
        if self.file.offset() > 0 { Ok(()) } else { self.file.append(MAGIC) }
    }

    fn end_group(&mut self) -> Result<()> {
        let Some(mut open) = self.open.take() else { return Ok(()) };
        open.tighten(&self.shredder, 1)?;
        self.begin()?;
        let mut group = Group { offset: self.file.offset(), rows: open.rows, sizes: Vec::new() };
        for pages in mem::take(&mut open.pages) {
            pages.iter().try_for_each(|page| self.file.append(&page.bytes))?;
            let add =
                |Size(a, b, c), Page { size, .. }: &Page| Size(a + size.0, b + size.1, c + size.2);
            group.sizes.push(pages.iter().fold(Size::default(), add));
        }
        self.groups.push(group);
        Ok(())
    }
}

impl Sink for ParquetSink {
    type Batch = Batch;
    type State = Saved;

    fn write(&mut self, batch: &mut Batch, delivery: &mut Delivery) -> Result<()> {
        let (items, leaves) = (delivery.items(), batch.leaves.len());
        if items.is_empty() {
            return Ok(());
        }
        let open = self.open.get_or_insert_with(|| OpenGroup {
            began: Instant::now(),
            rows: 0,
            bytes: 0,
            pages: (0..leaves).map(|_| Vec::new()).collect(),
            loose: vec![Values::default(); leaves],
        });
        open.rows += items.len() as u64;
        if let Some((_, pages)) = batch.pages.take().filter(|(count, _)| items == (0..*count)) {
            open.tighten(&self.shredder, 1)?;
            open.add(pages);
        } else {
            for (leaf, (to, from)) in open.loose.iter_mut().zip(&batch.leaves).enumerate() {
                let (start, end) = (batch.mark(items.start, leaf), batch.mark(items.end, leaf));
                to.levels.extend_from_slice(&from.levels[start.0..end.0]);
                to.bytes.extend_from_slice(&from.bytes[start.1..end.1]);
            }
            open.tighten(&self.shredder, 4 * LEAST_PAGES_BYTES)?;
        }
        // A full group waits for a checkpoint, so that the other sinks of a `tee` can get ready too.
        if self.is_full(2) { self.end_group() } else { Ok(()) }
    }

    fn is_ready(&self) -> bool {
        self.file.is_ready()
            && (self.is_full(1)
                || self.open.as_ref().is_none_or(|open| open.began.elapsed() >= GROUP_TIME))
    }

    fn checkpoint(&mut self) -> Result<Saved> {
        self.end_group()?;
        let Shredder { columns, codec, .. } = &self.shredder;
        Ok(Saved {
            file: self.file.checkpoint()?,
            columns: columns.clone(),
            codec: *codec as u8,
            groups: self.groups.clone(),
        })
    }

    fn syncer(&self) -> Syncer {
        self.file.syncer()
    }

    fn finish(&mut self, _: &Counts) -> Result<()> {
        self.end_group().and_then(|()| self.begin())?;
        self.file.append(&footer(&self.shredder.schema, self.shredder.codec, &self.groups)?)?;
        self.file.finish()
    }

    fn publish(&mut self) -> Result<Published> {
        self.file.publish()
    }
}
