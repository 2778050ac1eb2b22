//! JSON whose values arrive whole or not at all. On their own, serde_json rounds a number after 15
//! digits, jiff drops an offset that its type has no room for, and serde ignores a misspelt key.

mod exact;
mod keys;

use std::cell::{Cell, OnceCell};

use serde::de::{DeserializeOwned, Error};

#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub(crate) use self::exact::Exact;
use super::dates::{WITHOUT_OFFSET, offset_start};
use super::numbers::{DECIMAL_DIGITS, is_rounded_by_decimal};

/// Any number of so many digits comes back from an `f64` as it was.
const FLOAT_DIGITS: usize = 15;

pub(crate) fn from_json<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    read_json(text, None)
}

/// Keys that only resemble the `optional` fields are ignored.
#[inline]
pub(crate) fn read_json<T: DeserializeOwned>(
    text: &str,
    optional: Option<&[String]>,
) -> serde_json::Result<T> {
    let document = Document::new(text, optional);
    let value = document.read()?;
    if document.has_doubts.get() {
        Document { is_trial: true, ..document }.settle_doubts::<T>()?;
    }
    Ok(value)
}

/// One JSON value being read.
pub(crate) struct Document<'a> {
    text: &'a str,
    /// `None` if no reader is there to declare any.
    optional: Option<&'a [String]>,
    /// What an `f64` makes of those of its numbers that it cannot hold, sorted and without signs.
    rounded: OnceCell<Vec<f64>>,
    /// Whether a string that some types would cut has gone to a type that serde hides.
    has_doubts: Cell<bool>,
    /// Whether such strings give way to ones that only those types refuse.
    is_trial: bool,
}

impl<'a> Document<'a> {
    #[inline]
    pub fn new(text: &'a str, optional: Option<&'a [String]>) -> Self {
        let (rounded, has_doubts) = Default::default();
        Self { text, optional, rounded, has_doubts, is_trial: false }
    }

    #[inline]
    fn read<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        let mut json = serde_json::Deserializer::from_str(self.text);
        let value = T::deserialize(self.around(&mut json))?;
        json.end().map(|()| value)
    }

    /// What a hidden type gets in place of `text`, if not that.
    fn stand_in(&self, text: &str) -> Option<String> {
        let (offset, is_long) = (offset_start(text), is_rounded_by_decimal(text));
        self.has_doubts.set(self.has_doubts.get() || offset.is_some() || is_long);
        match offset {
            _ if !self.is_trial => None,
            // jiff's types without an offset drop any but this one.
            Some(at) => {
                Some([&text[..at], "Z", &text[text.find('[').unwrap_or(text.len())..]].concat())
            }
            // Other types for numbers take it, and it is too great for a `Decimal`.
            None => is_long.then(|| "9".repeat(DECIMAL_DIGITS + 2)),
        }
    }

    #[inline(never)]
    fn settle_doubts<T: DeserializeOwned>(&self) -> serde_json::Result<()> {
        let Err(complaint) = self.read::<T>().map_err(|error| error.to_string()) else {
            return Ok(());
        };
        if complaint.contains("Zulu") {
            Err(Error::custom(format_args!("expected {WITHOUT_OFFSET}")))
        } else if complaint.contains("a Decimal") {
            Err(too_long())
        } else {
            Ok(())
        }
    }

    /// Whether `float` stands for a number in the text that has other digits.
    fn has_rounded(&self, float: f64) -> bool {
        let rounded = self.rounded.get_or_init(|| {
            let mut rounded: Vec<_> = numbers(self.text).filter_map(rounding).collect();
            rounded.sort_by(f64::total_cmp);
            rounded
        });
        rounded.binary_search_by(|other| other.total_cmp(&float.abs())).is_ok()
    }
}

fn too_long<E: Error>() -> E {
    E::custom(format_args!("expected a decimal number of at most {DECIMAL_DIGITS} digits"))
}

/// The numbers in JSON text, without their signs.
fn numbers(text: &str) -> impl Iterator<Item = &str> {
    let (bytes, mut at, mut in_string) = (text.as_bytes(), 0, false);
    std::iter::from_fn(move || {
        loop {
            let start = at;
            at += 1;
            match bytes.get(start)? {
                b'"' => in_string = !in_string,
                b'\\' => at += 1,
                b'0'..=b'9' if !in_string => {
                    while let Some(b'0'..=b'9' | b'.' | b'e' | b'E' | b'+' | b'-') = bytes.get(at) {
                        at += 1;
                    }
                    return text.get(start..at);
                }
                _ => {}
            }
        }
    })
}

/// The nearest `f64`, if that is written as another number.
fn rounding(number: &str) -> Option<f64> {
    if number.len() <= FLOAT_DIGITS && !number.contains(['e', 'E']) {
        return None;
    }
    let digits = |number: &str| {
        let mantissa = number.split(['e', 'E']).next().unwrap_or(number);
        mantissa.replace('.', "").trim_matches('0').to_owned()
    };
    let float: f64 = number.parse().ok()?;
    (digits(number) != digits(zmij::Buffer::new().format(float))).then_some(float)
}
