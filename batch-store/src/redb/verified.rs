//! A file whose pages are verified as they are read.
//!
//! redb keeps each page's checksum in the page that points to it, but compares them only in a walk
//! of the whole file. It always comes to a page through its parent, so the checksum has passed by
//! here first. The layouts are those of file format 3, in redb's `docs/design.md`.

use std::collections::HashMap;
use std::io;
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use redb::{BackendError, StorageBackend};
use xxhash_rust::xxh3::xxh3_128;

type Result<T> = std::result::Result<T, BackendError>;

const PAGE: u64 = 4096;
const REGION_PAGES: u64 = 1 << 20;
const LEAF: u8 = 1;
const BRANCH: u8 = 2;

#[derive(Debug)]
pub struct Verified<B> {
    file: B,
    /// Raised when a read has failed for want of the right checksum.
    doubt: Arc<AtomicBool>,
    /// By offset. Apart from the other pages, since the header still names the commit before the
    /// last while the next one reuses its pages.
    roots: Mutex<HashMap<u64, Expected>>,
    pages: Mutex<HashMap<u64, Expected>>,
}

#[derive(Clone, Copy, Debug)]
struct Expected {
    /// The lower half.
    checksum: u64,
    /// `None` if this process wrote the page. The checksum is then of all of it, and whatever it
    /// points to is known already.
    tree: Option<Tree>,
}

#[derive(Clone, Copy, Debug)]
enum Tree {
    /// Its values describe other trees.
    Tables,
    /// With the widths of its keys and values, where those are fixed.
    Table(Option<u16>, Option<u16>),
}

type Link = (u64, Expected);

impl<B> Verified<B> {
    pub fn new(file: B, doubt: Arc<AtomicBool>) -> Self {
        Self { file, doubt, roots: Mutex::default(), pages: Mutex::default() }
    }

    fn verify(&self, offset: u64, bytes: &[u8]) -> Option<()> {
        if offset < PAGE {
            if let Some(header) = bytes.first_chunk().filter(|_| offset == 0) {
                self.roots.lock().extend(roots(header)?);
            }
            return Some(());
        }
        let links = [&self.pages, &self.roots].into_iter().find_map(|known| {
            let expected = known.lock().get(&offset).copied()?;
            expected.links_of(bytes)
        })?;
        self.pages.lock().extend(links);
        Some(())
    }
}

impl Expected {
    /// What `page` points to, if it is the one expected.
    fn links_of(self, page: &[u8]) -> Option<Vec<Link>> {
        let up_to = |end| page.get(..end).filter(|used| xxh3_128(used) as u64 == self.checksum);
        let Some(tree) = self.tree else { return up_to(page.len()).map(|_| Vec::new()) };
        let (key, value) = match tree {
            Tree::Tables => (None, None),
            Tree::Table(key, value) => (key.map(usize::from), value.map(usize::from)),
        };
        let count = usize::from(u16::from_le_bytes(field(page, 2)?));
        let last = count.checked_sub(1)?;
        let end = |ends: usize, n: usize| Some(u32_at(page, ends + 4 * n)? as usize);
        match *page.first()? {
            BRANCH => {
                let (numbers, keys) = (8 + 16 * (count + 1), 8 + 24 * (count + 1));
                up_to(key.map_or_else(|| end(keys, last), |width| Some(keys + width * count))?)?;
                (0..=count).map(|n| link(page, numbers + 8 * n, 8 + 16 * n, tree)).collect()
            }
            LEAF => {
                let value_ends = if key.is_none() { 4 + 4 * count } else { 4 };
                let keys = if value.is_none() { value_ends + 4 * count } else { value_ends };
                let values =
                    key.map_or_else(|| end(4, last), |width| Some(keys + width * count))?;
                let fixed_end = value.map(|width| values + width * count);
                up_to(fixed_end.or_else(|| end(value_ends, last))?)?;
                let (mut links, mut start) = (Vec::new(), values);
                for n in (0..count).filter(|_| matches!(tree, Tree::Tables)) {
                    links.extend(root_of(page.get(start..)?));
                    start = end(value_ends, n)?;
                }
                Some(links)
            }
            _ => None,
        }
    }
}

/// The roots in the header's two commit slots, unless the file is laid out in another way.
fn roots(header: &[u8; 320]) -> Option<Vec<Link>> {
    let geometry = [12, 16, 20].map(|at| u32_at(header, at).map(u64::from));
    let is_whole = |slot: &&[u8]| field(slot, 112) == Some(xxh3_128(&slot[..112]).to_le_bytes());
    let roots = header[64..].chunks(128).filter(is_whole).flat_map(|slot| {
        let present = [(1, 8), (2, 40)].into_iter().filter(|&(flag, _)| slot[flag] != 0);
        present.filter_map(|(_, at)| link(slot, at, at + 8, Tree::Tables))
    });
    (geometry == [PAGE, 0, REGION_PAGES].map(Some)).then(|| roots.collect())
}

/// The root of the table that `definition` describes, unless that is empty.
fn root_of(definition: &[u8]) -> Option<Link> {
    let flagged = |flag: usize| (*definition.get(flag)? != 0).then_some(flag + 1);
    let width = |flag| u32_at(definition, flagged(flag)?)?.try_into().ok();
    let root = flagged(9)?;
    link(definition, root, root + 8, Tree::Table(width(42), width(47)))
}

fn link(bytes: &[u8], number_at: usize, checksum_at: usize, tree: Tree) -> Option<Link> {
    let number = u64::from_le_bytes(field(bytes, number_at)?);
    let (order, region) = (number >> 59, (number >> 20) % (1 << 20));
    let page = region * REGION_PAGES + (number << order) % REGION_PAGES;
    let checksum = u64::from_le_bytes(field(bytes, checksum_at)?);
    Some(((1 + page) * PAGE, Expected { checksum, tree: Some(tree) }))
}

fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    field(bytes, at).map(u32::from_le_bytes)
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

impl<B: StorageBackend> StorageBackend for Verified<B> {
    fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.file.read(offset, out)?;
        self.verify(offset, out).ok_or_else(|| {
            self.doubt.store(true, Ordering::SeqCst);
            let cause = format!("the page at byte {offset} fails its checksum");
            io::Error::new(io::ErrorKind::InvalidData, cause).into()
        })
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<()> {
        let expected = Expected { checksum: xxh3_128(data) as u64, tree: None };
        self.pages.lock().insert(offset, expected);
        self.file.write(offset, data)
    }

    fn lock_range(&self, start: Bound<u64>, end: Bound<u64>) -> Result<()> {
        self.file.lock_range(start, end)
    }

    fn lock_shared_range(&self, start: Bound<u64>, end: Bound<u64>) -> Result<()> {
        self.file.lock_shared_range(start, end)
    }

    fn try_lock_range(&self, start: Bound<u64>, end: Bound<u64>) -> Result<bool> {
        self.file.try_lock_range(start, end)
    }

    fn try_lock_shared_range(&self, start: Bound<u64>, end: Bound<u64>) -> Result<bool> {
        self.file.try_lock_shared_range(start, end)
    }

    fn unlock_range(&self, start: Bound<u64>, end: Bound<u64>) -> Result<()> {
        self.file.unlock_range(start, end)
    }

    fn query_lock_range(&self, start: Bound<u64>, end: Bound<u64>) -> Result<bool> {
        self.file.query_lock_range(start, end)
    }

    fn len(&self) -> Result<u64> {
        self.file.len()
    }

    fn set_len(&self, len: u64) -> Result<()> {
        self.file.set_len(len)
    }

    fn sync_data(&self) -> Result<()> {
        self.file.sync_data()
    }

    fn close(&self) -> Result<()> {
        self.file.close()
    }
}
