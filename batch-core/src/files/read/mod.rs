//! Files as the source of a pipeline: framing in order, decoding in parallel.

mod archive;
mod block;
mod container;
mod cursor;
mod grouped;
mod input;
mod list;
mod offsets;
mod open;
mod overlap;

use std::collections::HashSet;
use std::fmt;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use anyhow::Result;

use self::archive::Member;
use self::block::FilePosition;
pub use self::container::{ContainerFormat, ContainerReader, Unit, Units};
use self::cursor::FileCursor;
pub use self::grouped::Grouped;
pub use self::offsets::InputFile;
use super::format::{LineFormat, Named, ReadFormat, Tabular, TextOptions};
use crate::pipeline::parts::Opening;
use crate::pipeline::{Items, Source};

const MAX_RECORD_BYTES: usize = 16 << 20;

type TrailerCheck = Box<dyn Fn(&[String], u64) -> Result<()> + Send>;

/// A [`Pipeline`](crate::Pipeline) that reads items of type `T` from files in format `F`.
///
/// It is also a plain iterator, for a lookup table:
///
/// ```
/// use std::collections::HashMap;
/// use batch_core::prelude::*;
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("rates.csv");
/// std::fs::write(&path, "USD,92\nGBP,117\n")?;
/// let rates: HashMap<String, u32> = Csv::read(&path).into_iter().collect::<Result<_>>()?;
/// assert_eq!(rates["GBP"], 117);
/// # Result::<()>::Ok(())
/// ```
#[must_use = "a pipeline does nothing until `write` or `fold` runs it"]
pub struct FileReader<T, F> {
    path: PathBuf,
    format: F,
    glob: bool,
    text: TextOptions,
    optional: Vec<String>,
    max_record_bytes: usize,
    member: Member,
    /// Whether the rows go to a database, where a file is recognised by its first records.
    is_loaded: bool,
    /// The paths that are known to have no link in them.
    resolved: HashSet<PathBuf>,
    title_rows: Option<usize>,
    trailer: Vec<String>,
    check_trailer: Option<TrailerCheck>,
    item: PhantomData<fn() -> T>,
}

impl<T, F> FileReader<T, F> {
    /// For a [format](crate::connect::format)'s own `read`.
    pub fn new(path: impl AsRef<Path>, format: F) -> Self {
        let (text, title_rows, trailer, check_trailer) = Default::default();
        Self {
            path: path.as_ref().into(),
            format,
            glob: false,
            text,
            optional: Vec::new(),
            max_record_bytes: MAX_RECORD_BYTES,
            member: Member::default(),
            is_loaded: false,
            resolved: HashSet::new(),
            title_rows,
            trailer,
            check_trailer,
            item: PhantomData,
        }
    }

    /// Changes the format's own options.
    pub fn with_format(mut self, change: impl FnOnce(&mut F)) -> Self {
        change(&mut self.format);
        self
    }

    /// Takes the path as a pattern such as `in/*.csv`, and reads the matches in the order of their
    /// names. The list is made once for the run, without what this step has written, and must not
    /// be empty.
    pub fn glob(self) -> Self {
        Self { glob: true, ..self }
    }

    /// Declares the encoding by its label, such as `Shift_JIS` or `windows-1252`. The default is
    /// UTF-8, and a byte order mark overrules either.
    pub fn encoding(mut self, label: impl Into<String>) -> Self {
        self.text.encoding = Some(label.into());
        self
    }

    /// Refuses a record that is longer than this. The default is 16 MiB.
    pub fn max_record_bytes(self, limit: usize) -> Self {
        Self { max_record_bytes: limit, ..self }
    }

    /// Names the file to read in a `.zip` archive that has several.
    pub fn member(mut self, name: impl Into<String>) -> Self {
        self.member.name = Some(name.into());
        self
    }

    /// Refuses a `.zip` archive whose file expands to more than this. The default is 1 GiB or 200 times
    /// its packed size, whichever is more.
    pub fn max_expanded_bytes(mut self, limit: u64) -> Self {
        self.member.limit = Some(limit);
        self
    }
}

impl<T, F: LineFormat> FileReader<T, F> {
    /// Passes over exactly this many lines at the top of each file.
    pub fn title_rows(self, lines: usize) -> Self {
        Self { title_rows: Some(lines), ..self }
    }

    /// Declares that each file ends with lines that start like these, and are no records. A file
    /// that lacks them fails the step.
    pub fn trailer(self, starts: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { trailer: starts.into_iter().map(Into::into).collect(), ..self }
    }

    /// Checks each file's [trailer](Self::trailer) lines against its number of records.
    pub fn check_trailer(
        self,
        check: impl Fn(&[String], u64) -> Result<()> + Send + 'static,
    ) -> Self {
        Self { check_trailer: Some(Box::new(check)), ..self }
    }
}

impl<T, F: Named> FileReader<T, F> {
    /// Declares `Option` fields that are `None` if the file has no column for them. Any other
    /// field needs one, so that a column which has been renamed does not pass for an empty one.
    ///
    /// In JSON any key may be absent, and this lets a key such as `Note` be ignored in place of `note`.
    pub fn optional(mut self, fields: impl IntoIterator<Item: Into<String>>) -> Self {
        self.optional.extend(fields.into_iter().map(Into::into));
        self
    }
}

impl<T, F: Tabular> FileReader<T, F> {
    /// Declares how jiff's `Date`, `DateTime` and `Timestamp` fields are written, as in `dd/MM/yyyy` or
    /// `yyyyMMdd HH:mm`. Call it again if the file has several formats.
    pub fn date_format(mut self, pattern: impl Into<String>) -> Self {
        self.text.date_formats.push(pattern.into());
        self
    }

    /// Declares the hundred years that `yy` in a [date format](Self::date_format) stands for. From
    /// 1930, `30` is 1930 and `29` is 2029.
    pub fn years_from(mut self, first: i16) -> Self {
        self.text.years_from = Some(first);
        self
    }

    /// Declares the decimal mark, `'.'` or `','`. The other one may then group thousands.
    pub fn decimal_mark(mut self, mark: char) -> Self {
        self.text.decimal_mark = Some(mark);
        self
    }

    /// Declares a mark such as `$` or `EUR` that may stand before or after a number. Any other makes a bad
    /// record, so that two currencies are never added up.
    pub fn currency(mut self, mark: impl Into<String>) -> Self {
        self.text.marks.currencies.push(mark.into());
        self
    }

    /// Declares what follows a negative number, such as `-` or `CR`.
    pub fn negative_suffix(mut self, suffix: impl Into<String>) -> Self {
        self.text.marks.suffixes.push((suffix.into(), true));
        self
    }

    /// Declares what may follow a positive number, such as `+` or `DR`.
    pub fn positive_suffix(mut self, suffix: impl Into<String>) -> Self {
        self.text.marks.suffixes.push((suffix.into(), false));
        self
    }
}

impl<T, F: ReadFormat<T>> Source for FileReader<T, F> {
    type Item = T;
    type Cursor = FileCursor<T, F>;
    const IS_REPEATABLE: bool = true;

    fn open(
        self,
        opening: &mut Opening,
        position: Option<FilePosition<F::Dialect>>,
    ) -> Result<Self::Cursor> {
        FileCursor::open(self, opening, position)
    }
}

impl<T, F: ReadFormat<T>> IntoIterator for FileReader<T, F> {
    type Item = Result<T>;
    type IntoIter = Items<Self>;

    fn into_iter(self) -> Items<Self> {
        Items::new(self)
    }
}

impl<T, F: fmt::Debug> fmt::Debug for FileReader<T, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FileReader")
            .field("path", &self.path)
            .field("format", &self.format)
            .finish_non_exhaustive()
    }
}
