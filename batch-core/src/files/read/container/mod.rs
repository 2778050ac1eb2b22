//! Files that are not text, whose rows come in units such as blocks or row groups.

mod block;
mod cursor;

use std::fmt;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use anyhow::Result;
use batch_store::Progress;

use self::block::Position;
use self::cursor::ContainerCursor;
use super::InputFile;
use crate::pipeline::parts::Opening;
use crate::pipeline::{Items, Source};

/// A format that yields items of type `T` from a file that it reads at offsets.
///
/// Positions, patterns, rejects and changed files are not its concern.
pub trait ContainerFormat<T>: Send {
    /// Some consecutive rows.
    type Unit: Unit<T>;

    /// The file's units. The first `done` rows are not needed, and `optional` are the fields that the file
    /// may lack.
    fn open(&self, file: InputFile, done: u64, optional: &[String]) -> Result<Units<Self::Unit>>;
}

/// A file's rows, in order.
pub struct Units<U> {
    /// How many come before the first unit. They must be among those that are done.
    pub passed: u64,
    /// Workers take turns at it, so it should leave what it can to the units.
    pub rest: Box<dyn Iterator<Item = Result<U>> + Send>,
}

/// Consecutive rows, which several workers may decode at once. It should be a few megabytes at most.
pub trait Unit<T>: Send + Sync {
    /// How many there are.
    fn rows(&self) -> usize;

    /// About how much memory they take.
    fn bytes(&self) -> usize;

    /// A [`BadRecord`](crate::BadRecord) can be skipped.
    fn decode(&self, row: usize) -> Result<T>;

    /// A row as one line of JSON, to keep if it is rejected.
    fn json(&self, row: usize) -> String;

    /// The sheet and the number that people know a row by, if any.
    fn place(&self, _row: usize) -> Option<(&str, u64)> {
        None
    }

    /// A checksum of the file's rows up to and with this one, if that is cheap. The file may then be corrected
    /// after the checkpoint.
    fn digest(&self, _row: usize) -> Option<u32> {
        None
    }

    /// How much of the file is done after it.
    fn progress(&self) -> Option<Progress> {
        None
    }
}

/// A [`Pipeline`](crate::Pipeline) that reads items of type `T` from files in the container format `F`. It is
/// also a plain iterator.
///
/// A resume in the middle of a file is refused if any of its bytes has changed, unless the format can tell that
/// the rows so far have not.
#[must_use = "a pipeline does nothing until `write` or `fold` runs it"]
pub struct ContainerReader<T, F> {
    path: PathBuf,
    format: F,
    glob: bool,
    optional: Vec<String>,
    item: PhantomData<fn() -> T>,
}

impl<T, F> ContainerReader<T, F> {
    /// For a format's own `read`.
    pub fn new(path: impl AsRef<Path>, format: F) -> Self {
        Self {
            path: path.as_ref().into(),
            format,
            glob: false,
            optional: Vec::new(),
            item: PhantomData,
        }
    }

    /// Changes the format's own options.
    pub fn with_format(mut self, change: impl FnOnce(&mut F)) -> Self {
        change(&mut self.format);
        self
    }

    /// Takes the path as a pattern, as [`FileReader::glob`](super::FileReader::glob) does.
    pub fn glob(self) -> Self {
        Self { glob: true, ..self }
    }

    /// Declares `Option` fields that are `None` if the file has no column for them.
    pub fn optional(mut self, fields: impl IntoIterator<Item: Into<String>>) -> Self {
        self.optional.extend(fields.into_iter().map(Into::into));
        self
    }
}

impl<T, F: ContainerFormat<T>> Source for ContainerReader<T, F> {
    type Item = T;
    type Cursor = ContainerCursor<T, F>;
    const IS_REPEATABLE: bool = true;

    fn open(self, opening: &mut Opening, position: Option<Position>) -> Result<Self::Cursor> {
        ContainerCursor::open(self, opening, position.unwrap_or_default())
    }
}

impl<T, F: ContainerFormat<T>> IntoIterator for ContainerReader<T, F> {
    type Item = Result<T>;
    type IntoIter = Items<Self>;

    fn into_iter(self) -> Items<Self> {
        Items::new(self)
    }
}

impl<T, F: fmt::Debug> fmt::Debug for ContainerReader<T, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ContainerReader").field(&self.path).field(&self.format).finish()
    }
}
