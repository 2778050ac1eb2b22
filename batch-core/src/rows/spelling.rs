use anyhow::{Error, Result, bail};

use super::Kind;
use super::dates::{DateFormat, format_date, format_timestamp};
use super::marks::NumberMarks;
use super::numbers::{DecimalMark, is_plain};

/// How a file spells its dates and numbers. The default declares nothing.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Spelling {
    pub(super) dates: Vec<DateFormat>,
    pub(super) decimal_mark: DecimalMark,
    #[serde(skip)]
    pub(super) marks: NumberMarks,
    #[serde(skip)]
    pub(super) doubts_null: bool,
}

impl Spelling {
    pub(super) const fn only(decimal_mark: DecimalMark) -> Self {
        Self { dates: Vec::new(), decimal_mark, marks: NumberMarks::NONE, doubts_null: false }
    }

    pub(crate) fn with_marks(self, marks: NumberMarks) -> Self {
        Self { marks, ..self }
    }

    /// From what a user has declared: patterns such as `dd/MM/yyyy`, the first of the hundred years
    /// that `yy` stands for, and `'.'` or `','`.
    pub fn new(dates: &[String], years_from: Option<i16>, mark: Option<char>) -> Result<Self> {
        let dates = dates.iter().map(|pattern| DateFormat::new(pattern, years_from));
        let decimal_mark = match mark {
            None => DecimalMark::Presumed,
            Some('.') => DecimalMark::Point,
            Some(',') => DecimalMark::Comma,
            Some(other) => bail!("the decimal mark is '.' or ',', not {other:?}"),
        };
        Ok(Self {
            dates: dates.collect::<Result<_, _>>().map_err(Error::msg)?,
            ..Self::only(decimal_mark)
        })
    }

    /// Fails if reading by it would mean guessing a century.
    pub fn check_readable(&self) -> Result<()> {
        self.dates.iter().try_for_each(DateFormat::check_century)
    }

    /// For a file that may well have decimal commas: `1.234` then needs a declared mark.
    pub fn doubt_decimal_point(&mut self) {
        if self.decimal_mark == DecimalMark::Presumed {
            self.decimal_mark = DecimalMark::Doubtful;
        }
    }

    /// For a file that may come from a database, with no declared nulls: `\N` is then no optional text.
    pub fn doubt_null(&mut self) {
        self.doubts_null = true;
    }

    /// Whether [`respell`](Self::respell) changes nothing.
    #[inline]
    pub fn is_standard(&self) -> bool {
        self.dates.is_empty() && self.decimal_mark != DecimalMark::Comma
    }

    /// A cell's standard `text` in this spelling, if that is any different; or why it has none.
    #[inline]
    pub fn respell(&self, kind: Kind, text: &str) -> Result<Option<String>, &'static str> {
        let has_comma = self.decimal_mark == DecimalMark::Comma;
        Ok(match kind {
            Kind::Float { .. } | Kind::Decimal if has_comma => Some(text.replace('.', ",")),
            Kind::Unknown if has_comma && text.contains('.') && is_plain(text) => {
                return Err(
                    "its type hides whether it is a number, which gets the decimal comma, or text; \
                     use a `Decimal`, a `String`, or a newtype of one without `#[serde(transparent)]`",
                );
            }
            Kind::Date | Kind::DateTime if !self.dates.is_empty() => format_date(text, &self.dates),
            Kind::Timestamp if !self.dates.is_empty() => format_timestamp(text, &self.dates),
            _ => None,
        })
    }
}
