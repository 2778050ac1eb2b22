//! What a file format provides. Checkpoints, checksums and staging are not its concern.

use std::borrow::Cow;
use std::path::Path;

use anyhow::Result;

use crate::value::Storable;

/// How much of a file's start a format sees when it looks for its header.
pub const HEAD_BYTES: usize = 1 << 20;

/// The start of a file.
pub struct Head<'a> {
    pub path: &'a Path,
    pub bytes: &'a [u8],
    /// Whether that is all of it.
    pub whole: bool,
}

/// A format that yields items of type `T`.
pub trait ReadFormat<T> {
    /// What the start of the file says about the rest. It is kept in the checkpoint.
    type Dialect: Framer;
    type Decoder: Decoder<T>;

    /// The dialect, and the number of bytes before the first record.
    fn sniff(&self, head: &Head) -> Result<(Self::Dialect, usize)>;

    fn decoder(&self, dialect: &Self::Dialect) -> Result<Self::Decoder>;
}

/// Finds where records end. This is the only serial work on a file, so it does no more.
pub trait Framer: Storable + Clone + Send + Sync {
    /// The frame at the start of `bytes`, which is not empty; `None` if it needs more bytes.
    fn frame(&self, bytes: &[u8], at_end: bool) -> Result<Option<Frame>>;
}

#[derive(Clone, Copy)]
pub struct Frame {
    /// With the terminator.
    pub len: usize,
    pub line_breaks: u64,
    /// Whether it holds nothing, and is passed over.
    pub blank: bool,
}

pub trait Decoder<T>: Sync {
    fn decode(&self, record: &str) -> Result<T>;
}

/// The names of an output's columns.
pub type Columns = Vec<Cow<'static, str>>;

/// A format that takes items of type `T`.
pub trait WriteFormat<T>: Envelope {
    /// Appends `item`. `columns` are those of earlier items, and are set by the first.
    fn encode(&self, item: &T, columns: &mut Option<Columns>, out: &mut Vec<u8>) -> Result<()>;
}

/// What a format puts around its records.
pub trait Envelope: Clone + Send + Sync {
    /// The columns, if the user has declared them.
    fn columns(&self) -> Option<Columns>;

    fn header(&self, columns: &Columns) -> Result<Vec<u8>>;
}

/// CRLF, LF and CR each count once.
pub fn count_line_breaks(bytes: &[u8]) -> u64 {
    let is_last_of_break = |&at: &usize| bytes[at] == b'\n' || bytes.get(at + 1) != Some(&b'\n');
    memchr::memchr2_iter(b'\n', b'\r', bytes).filter(is_last_of_break).count() as u64
}

/// The length of the line that ends at `bytes[at]`; `None` if the next byte might still belong to it.
#[inline]
pub fn line_end(bytes: &[u8], at: usize, at_end: bool) -> Option<usize> {
    match (bytes[at], bytes.get(at + 1)) {
        (b'\r', Some(b'\n')) => Some(at + 2),
        (b'\r', None) if !at_end => None,
        _ => Some(at + 1),
    }
}

#[inline]
pub fn without_line_end(line: &[u8]) -> &[u8] {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    line.strip_suffix(b"\r").unwrap_or(line)
}
