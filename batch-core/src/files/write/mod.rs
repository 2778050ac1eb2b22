//! Files as the destination of a pipeline: encoding in parallel, appending in order.

mod drafts;
mod encoder;
mod held;
mod member;
mod names;
mod output;
mod replace;
mod sink;
mod temporaries;
mod totals;
mod uploads;

use std::any::type_name;
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use self::encoder::FileEncoder;
use self::names::{Names, Series};
pub use self::output::{OutputFile, OutputState};
use self::sink::FileSink;
pub use self::totals::Totals;
use super::charset::is_utf16;
use super::compression::{Compression, is_zip};
use super::format::{LineFormat, Style, Tabular, TextOptions, WriteFormat};
use crate::location::is_url;
use crate::pipeline::Rejected;
use crate::pipeline::parts::{Destination, Opening};
use crate::rows::{Cell, Text};

type Amount<T> = Box<dyn Fn(&T) -> Result<i128> + Send + Sync>;
type KeyOf<T> = Box<dyn Fn(&T) -> Text + Send + Sync>;
type OpeningWith<F> = Box<dyn Fn(&F, &Totals) -> Result<String> + Send>;
type Lines = Box<dyn Fn(&Totals) -> String + Send>;

/// A [`Destination`] that writes items of type `T` to files in format `F`, each exactly once.
///
/// A file replaces any earlier one of its name, atomically and only when it is whole.
///
/// ```
/// use batch_core::prelude::*;
///
/// # let folder = tempfile::tempdir()?;
/// # let path = |name| folder.path().join(name);
/// let parts = Csv::create(path("pay.csv"))
///     .roll_every(2)
///     .sum(|payment: &(&str, i64)| payment.1)
///     .footer(|totals| format!("END,{},{}", totals.items, totals.sums[0]));
/// vec![("a", 5), ("b", 7), ("c", 1)].write(parts)?;
/// assert_eq!(std::fs::read_to_string(path("pay-0001.csv"))?, "a,5\nb,7\nEND,2,12\n");
/// # Result::<()>::Ok(())
/// ```
#[must_use = "nothing is written until it is given to a pipeline's `write`"]
pub struct FileWriter<T, F> {
    path: PathBuf,
    format: F,
    style: Style,
    text: TextOptions,
    items_per_file: Option<u64>,
    in_place: bool,
    key: Option<KeyOf<T>>,
    title: Option<String>,
    title_with: Option<Lines>,
    opening_with: Option<OpeningWith<F>>,
    /// Each with its number of decimals.
    amounts: Vec<(Amount<T>, usize)>,
    footer: Option<Lines>,
}

impl<T, F> FileWriter<T, F> {
    /// For a [format](crate::connect::format)'s own `create`.
    pub fn new(path: impl AsRef<Path>, format: F) -> Self {
        let (style, text, items_per_file, in_place, title, amounts, footer) = Default::default();
        Self {
            path: path.as_ref().into(),
            format,
            style,
            text,
            items_per_file,
            in_place,
            key: None,
            title,
            title_with: None,
            opening_with: None,
            amounts,
            footer,
        }
    }

    fn series(&self) -> Series {
        match (&self.key, self.items_per_file) {
            (Some(_), _) => Series::Keyed,
            (None, Some(_)) => Series::Rolled,
            (None, None) => Series::One,
        }
    }

    /// Whether nothing can be written before the last item has come.
    fn holds_back(&self) -> bool {
        // A few rejects would never fill a part of an upload, and so would prevent all checkpoints.
        self.key.is_some()
            || self.title_with.is_some()
            || self.opening_with.is_some()
            || (is_rejected::<T>() && is_url(&self.path))
    }

    /// Changes the format's own options.
    pub fn with_format(mut self, change: impl FnOnce(&mut F)) -> Self {
        change(&mut self.format);
        self
    }

    /// Starts a new file after this many items: `out.csv` becomes `out-0001.csv` and so on.
    ///
    /// The files replace the set that this job wrote before, whose surplus files are removed. A
    /// file of such a name that anybody else has written or changed is never replaced.
    pub fn roll_every(self, items: u64) -> Self {
        Self { items_per_file: Some(items.max(1)), ..self }
    }

    /// Writes a file for each key, whose text takes the place of `{}` in the file's name. Each has its
    /// own header and footer, and its items in their order.
    ///
    /// In the name, `/`, `\`, `%`, control characters and a leading `.` are spelt as in a URL, so a key
    /// never leaves the folder or shares a file. An empty key is a bad record. A file that anybody else
    /// has written or changed is never replaced, and other runs' files for other keys stay.
    pub fn file_per<K: fmt::Display>(self, key: impl Fn(&T) -> K + Send + Sync + 'static) -> Self {
        Self { key: Some(Box::new(move |item| key(item).to_string().into())), ..self }
    }

    /// Adds up a number over each file's items, for its footer or title. The sum is part of the checkpoint.
    pub fn sum<N: Into<i128>>(mut self, amount: impl Fn(&T) -> N + Send + Sync + 'static) -> Self {
        self.amounts.push((Box::new(move |item| Ok(amount(item).into())), 0));
        self
    }

    /// As [`sum`](Self::sum), for a `Decimal`. The sum counts units of its last place, so cents for
    /// two `places`, and [`Totals::decimal`] spells it. An amount that has more is a bad record.
    pub fn sum_decimal<N: Serialize>(
        mut self,
        places: usize,
        amount: impl Fn(&T) -> N + Send + Sync + 'static,
    ) -> Self {
        let units: Amount<T> = Box::new(move |item| {
            let units = Cell::number(&amount(item)).and_then(|cell| cell.units(places));
            let units = units.and_then(|units| Cell::Decimal(units.into()).parse());
            units.map_err(|error| {
                error.blame(None, None).context("in a sum for the footer or title")
            })
        });
        self.amounts.push((units, places));
        self
    }

    /// For a format's own option: `opening` takes the place of [`Envelope::opening`](super::format::Envelope::opening), and
    /// has the totals of all that follows. The items wait in a spill until the last has come.
    pub fn opening_with(
        self,
        opening: impl Fn(&F, &Totals) -> Result<String> + Send + 'static,
    ) -> Self {
        Self { opening_with: Some(Box::new(opening)), ..self }
    }

    /// Lets the output replace a file that the step reads. Without this, such a step is refused.
    pub fn in_place(self) -> Self {
        Self { in_place: true, ..self }
    }
}

impl<T, F: LineFormat> FileWriter<T, F> {
    /// Sets the encoding by its label, such as `Shift_JIS`. The default is UTF-8.
    pub fn encoding(mut self, label: impl Into<String>) -> Self {
        self.text.encoding = Some(label.into());
        self
    }

    /// Sets what ends each record, such as `"\r\n"`. The default is `"\n"`.
    pub fn line_end(mut self, end: &'static str) -> Self {
        (self.style.line_end, self.style.has_line_end) = (end, true);
        self
    }

    /// Puts these lines, exactly as they are, at the top of each file.
    pub fn title(self, lines: impl Into<String>) -> Self {
        Self { title: Some(lines.into()), ..self }
    }

    /// Puts the lines that `title` makes of all that follows at the top of each file, after any
    /// [`title`](Self::title). The items wait in a spill until the last has come.
    pub fn title_with(self, title: impl Fn(&Totals) -> String + Send + 'static) -> Self {
        Self { title_with: Some(Box::new(title)), ..self }
    }

    /// Puts the lines that `footer` makes, exactly as they are, at the end of each file.
    pub fn footer(self, footer: impl Fn(&Totals) -> String + Send + 'static) -> Self {
        Self { footer: Some(Box::new(footer)), ..self }
    }
}

impl<T, F: Tabular> FileWriter<T, F> {
    /// Writes jiff's `Date` fields in this format, such as `yyyyMMdd`; or `DateTime` fields, if it
    /// has a time of day. The default is ISO 8601.
    pub fn date_format(mut self, pattern: impl Into<String>) -> Self {
        self.text.date_formats.push(pattern.into());
        self
    }

    /// Sets the decimal mark of floats and `Decimal`s, `'.'` or `','`.
    pub fn decimal_mark(mut self, mark: char) -> Self {
        self.text.decimal_mark = Some(mark);
        self
    }
}

#[diagnostic::do_not_recommend]
impl<T, F: WriteFormat<T>> Destination<T> for FileWriter<T, F> {
    type Encoder = FileEncoder<T, F>;
    type Sink = FileSink<F>;

    fn declare(&self, opening: &mut Opening) -> Result<()> {
        opening.holds_back |= self.holds_back();
        OutputFile::declare_names(
            Names::new(opening.step(), &self.path, self.series(), self.in_place),
            opening,
        )
    }

    fn open(
        self,
        opening: &mut Opening,
        saved: Option<sink::Saved>,
    ) -> Result<(Self::Encoder, Self::Sink)> {
        let (series, holds_back) = (self.series(), self.holds_back());
        let Self {
            path,
            mut format,
            mut style,
            mut text,
            items_per_file,
            in_place,
            key,
            title,
            title_with,
            opening_with,
            amounts,
            footer,
        } = self;
        let (amounts, places) = amounts.into_iter().unzip();
        let mut check = || {
            ensure!(
                key.is_none() || items_per_file.is_none(),
                "a writer cannot have both `file_per` and `roll_every`"
            );
            ensure!(!is_zip(&path), "a .zip archive can only be read; write a .gz file");
            text.encoding.take_if(|label| format.take_encoding(label));
            (style.charset, style.spelling) = text.resolve()?;
            style.byte_order_mark = is_utf16(style.charset.encoding)
                || (format.wants_byte_order_mark() && style.charset.encoding == encoding_rs::UTF_8);
            format.check(&style)?;
            anyhow::Ok((
                Names::new(opening.step(), &path, series, in_place)?,
                Compression::of(&path)?,
            ))
        };
        let (names, compression) =
            check().with_context(|| format!("cannot write {}", path.display()))?;
        let plan = sink::Plan {
            format: format.clone(),
            style: style.clone(),
            compression,
            items_per_file,
            title,
            title_with,
            opening_with,
            series,
            holds_back,
            places,
            // They are known, so even a file without rejects has its header.
            usual_columns: is_rejected::<T>().then(|| Rejected::COLUMNS.map(Into::into).into()),
            footer,
        };
        Ok((
            FileEncoder {
                format,
                style,
                amounts,
                key: key.map(|key| (key, names.longest_key())),
                compression: compression.filter(|_| items_per_file.is_none() && !holds_back),
            },
            FileSink::open(plan, names, opening, saved)?,
        ))
    }
}

impl<T, F: fmt::Debug> fmt::Debug for FileWriter<T, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FileWriter")
            .field("path", &self.path)
            .field("format", &self.format)
            .finish_non_exhaustive()
    }
}

fn is_rejected<T>() -> bool {
    type_name::<T>() == type_name::<Rejected>()
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
