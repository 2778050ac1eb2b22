//! Typed values as plain text: the cells of a file, and the parameters on a command line.

mod cells;
mod dates;
mod field;
mod json;
pub(crate) mod known;
mod numbers;
mod shape;
mod unfilled;
mod variant;

use std::fmt::Display;

pub(crate) use self::cells::{CellKind, CellSink, Name, write_cells};
pub(crate) use self::dates::DateFormat;
pub(crate) use self::field::{Field, forward_to_field};
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub(crate) use self::json::Exact;
pub(crate) use self::json::{Document, from_json, read_json};
pub(crate) use self::numbers::{DecimalMark, is_plain};
pub(crate) use self::shape::{Leaf, Shape};
pub(crate) use self::unfilled::{CellSource, Unfilled, refuse_flatten};
pub(crate) use self::variant::Variant;

/// How a file spells its dates and numbers.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Spelling {
    pub(crate) dates: Vec<DateFormat>,
    pub(crate) decimal_mark: DecimalMark,
}

static USUAL: Spelling = Spelling { dates: Vec::new(), decimal_mark: DecimalMark::Presumed };

impl Spelling {
    #[inline]
    pub(crate) fn is_usual(&self) -> bool {
        self.dates.is_empty() && self.decimal_mark != DecimalMark::Comma
    }

    /// A cell's standard `text` in this spelling, if that is any different; or why it has none.
    #[inline]
    pub(crate) fn respell(
        &self,
        kind: CellKind,
        text: &str,
    ) -> Result<Option<String>, &'static str> {
        let has_comma = self.decimal_mark == DecimalMark::Comma;
        Ok(match kind {
            CellKind::Number if has_comma => Some(text.replace('.', ",")),
            CellKind::Unknown if has_comma && text.contains('.') && is_plain(text) => {
                return Err(
                    "its type hides whether it is a number, which gets the decimal comma, or text; \
                     use a `Decimal`, a `String`, or a newtype of one without `#[serde(transparent)]`",
                );
            }
            CellKind::Date if !self.dates.is_empty() => dates::format_date(text, &self.dates),
            _ => None,
        })
    }
}

/// Why text is not a value of the wanted type, or a value cannot be text.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct TextError(pub Box<Problem>);

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    /// One value is wrong. The message does not quote it.
    #[error("expected {0}")]
    Expected(String),
    /// A type's own complaint about one value.
    #[error("{0}")]
    Custom(String),
    /// The type needs a field that the row does not have.
    #[error("the field `{0}` is missing")]
    MissingField(&'static str),
    /// The type does not fit the format, whatever the values.
    #[error("{0}")]
    Unfit(String),
}

impl From<Problem> for TextError {
    #[cold]
    fn from(problem: Problem) -> Self {
        Self(Box::new(problem))
    }
}

impl serde::de::Error for TextError {
    fn custom<T: Display>(message: T) -> Self {
        Problem::Custom(message.to_string()).into()
    }

    fn missing_field(field: &'static str) -> Self {
        Problem::MissingField(field).into()
    }

    fn duplicate_field(field: &'static str) -> Self {
        Problem::Unfit(format!("two columns stand for the field `{field}`")).into()
    }

    fn unknown_field(field: &str, _: &'static [&'static str]) -> Self {
        Problem::Unfit(format!("the row type denies the unknown column `{field}`")).into()
    }
}

impl serde::ser::Error for TextError {
    fn custom<T: Display>(message: T) -> Self {
        Problem::Custom(message.to_string()).into()
    }
}

/// The one of `names` that `text` spells: exactly, or else apart from case, spaces, `_` and `-`.
pub(crate) fn find_name<'a>(text: &str, names: &[&'a str]) -> Option<&'a str> {
    if let Some(exact) = names.iter().find(|name| **name == text) {
        return Some(exact);
    }
    // Without its sign, `A-` would pass for `A`.
    let sign = |name: &str| [name.trim().starts_with('-'), name.trim().ends_with('-')];
    let mut alike =
        names.iter().filter(|name| letters(name).eq(letters(text)) && sign(name) == sign(text));
    alike.next().copied().filter(|_| alike.next().is_none())
}

/// Whether two names differ by one letter, in what [`find_name`] compares.
pub(crate) fn is_one_letter_off(a: &str, b: &str) -> bool {
    strsim::osa_distance(&String::from_iter(letters(a)), &String::from_iter(letters(b))) == 1
}

fn letters(name: &str) -> impl Iterator<Item = char> {
    let significant = |c: &char| !c.is_whitespace() && !matches!(c, '_' | '-');
    name.chars().filter(significant).flat_map(char::to_lowercase)
}

/// `text` in quotes for a message, escaped and cut to a readable length.
pub(crate) fn quoted(text: &str) -> String {
    // Masked first: a cut could leave half of a secret that nothing recognises.
    let text = crate::secret::mask(text);
    match text.char_indices().nth(80) {
        Some((cut, _)) => format!("{:?}…", &text[..cut]),
        None => format!("{text:?}"),
    }
}

pub(crate) fn thousands(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", thousands(number / 1000), number % 1000),
    }
}

/// `text`, or its first `most` characters and an ellipsis.
pub(crate) fn cut(text: &str, most: usize) -> String {
    text.char_indices()
        .nth(most)
        .map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}

/// `1 row`, `2 rows`.
pub(crate) fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        many => format!("{many} {noun}s"),
    }
}

/// `text` as one word of a shell command.
pub(crate) fn shell_word(text: &str) -> String {
    let plain = |c: char| c.is_alphanumeric() || "_-./:".contains(c);
    if text.chars().all(plain) { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// Random `bits` spelled as a version 4 UUID, the form that services accept as a key.
pub(crate) fn uuid(bits: u128) -> String {
    let hex = format!("{:032x}", bits & !(0xf << 76 | 0x3 << 62) | 0x4 << 76 | 0x2 << 62);
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

/// `a, b, c`, cut short if there are many.
pub(crate) fn list(items: impl IntoIterator<Item: Display>) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(30).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
