use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use batch_store::{Extent, Progress, Slot, StepFile, Wrapping};
use xxhash_rust::xxh3::xxh3_128;

pub type Files = Vec<(Slot, StepFile)>;

/// Where in a file a record is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spot<'a> {
    /// As the user named it.
    pub file: &'a Path,
    /// Of the line that it starts on, or of the record itself; from 1.
    pub number: u64,
    /// Whether that counts lines.
    pub is_line: bool,
}

impl fmt::Display for Spot<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = if self.is_line { "line" } else { "record" };
        write!(f, "{}, {unit} {}", self.file.display(), self.number)
    }
}

/// What a source can say of the records in a block, for messages, rejects and ids.
///
/// Records and chunks are numbered from 0 in each block. The number after the last record may be
/// asked for too, and stands for the end of the input.
pub trait Records {
    /// How far the source is after this chunk.
    fn progress(&self, _chunk: usize) -> Option<Progress> {
        None
    }

    /// Where a record is, if that is in a file. It stays with the record's items through a sort.
    fn spot(&self, _record: usize) -> Option<Spot<'_>> {
        None
    }

    /// Where a record is, in words, if there is a better way to say so than its number.
    fn place(&self, record: usize) -> Option<String> {
        self.spot(record).map(|spot| spot.to_string())
    }

    /// A record's bytes, to keep if it is rejected, and what makes a file of such records.
    fn raw(&self, _record: usize) -> Option<(Cow<'_, [u8]>, &Wrapping)> {
        None
    }

    /// Those bytes as text, for [`rejects_to`](crate::Pipeline::rejects_to).
    fn text(&self, record: usize) -> Option<String> {
        self.raw(record).map(|(bytes, _)| String::from_utf8_lossy(&bytes).into())
    }

    /// How much input a record is.
    fn bytes(&self, _record: usize) -> usize {
        0
    }

    /// What tells a record from all others, if a restart may find another under its number.
    fn identity(&self, _record: usize) -> Option<u128> {
        None
    }

    /// A digest of a record's text, for its items' ids.
    fn text_digest(&self, record: usize) -> Option<u128> {
        self.raw(record).map(|(bytes, _)| xxh3_128(&bytes))
    }

    /// What an earlier phase has noted of where a record is from.
    #[doc(hidden)]
    fn tag(&self, _record: usize) -> Option<u64> {
        None
    }

    /// Adds the files whose end is in this chunk.
    #[doc(hidden)]
    fn files_read(&self, _chunk: usize, _files: &mut Files) {}

    /// Sets how much has been read, after this chunk, of each file that has records in it.
    #[doc(hidden)]
    fn extents(&self, _chunk: usize, _extents: &mut BTreeMap<u32, Extent>) {}
}
