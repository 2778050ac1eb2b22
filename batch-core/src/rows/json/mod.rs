//! JSON whose values arrive whole or not at all. On their own, serde_json rounds a number after 15
//! digits, jiff drops an offset that its type has no room for, and serde ignores a misspelt key.

mod audit;
mod exact;
mod flat;
mod keys;

use std::cell::OnceCell;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use memchr::memmem::Finder;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(super) use self::audit::Audit;
pub(super) use self::exact::Exact;
use self::flat::Flat;
use super::shape::{fields, probe};
use super::{CellError, trial};
use crate::pipeline::BadRecord;
use crate::secret::mask;
use crate::value::has_non_finite;

/// Any number of so many digits comes back from an `f64` as it was.
const FLOAT_DIGITS: usize = 15;
const FLAT_TRIES: u32 = 10_000;

/// Makes items of one type from JSON, as exactly as a [`Mapping`](super::Mapping) does from rows.
#[derive(Debug, Default)]
pub struct JsonMapping {
    /// `None` if no reader is there to declare any.
    optional: Option<Vec<String>>,
    audit: Audit,
    /// How many more texts may fail the short cut before it is given up.
    flat_tries: AtomicU32,
    keys: Vec<String>,
}

impl JsonMapping {
    /// For a reader of items of type `T`. Keys that only resemble the `optional` fields are ignored.
    pub fn new<T: DeserializeOwned>(optional: &[String]) -> Self {
        let fields = fields::<T>(None);
        let is_plain = |names: &&[&str]| matches!(names, [name] if !name.contains(['"', '\\']));
        let is_flat =
            probe::<T>(&[]).is_derived && !fields.is_empty() && fields.iter().all(is_plain);
        let flat_tries = AtomicU32::new(if is_flat { FLAT_TRIES } else { 0 });
        let keys = fields.iter().map(|names| format!("\"{}\":", names[0])).collect();
        Self { optional: Some(optional.into()), audit: Audit::default(), flat_tries, keys }
    }

    /// The item that `text` is.
    #[inline]
    pub fn read<T: DeserializeOwned>(&self, text: &str) -> Result<T, CellError> {
        if let tries @ 1.. = self.flat_tries.load(Relaxed) {
            match Flat::read(text, &self.keys, self.optional.as_deref()) {
                item @ Ok(_) if !trial::has_met_hidden() => return item,
                _ => self.flat_tries.store(tries - 1, Relaxed),
            }
        }
        let item = self.parse(text);
        if trial::has_met_hidden() {
            return self.check_hidden(text, item);
        }
        item
    }

    #[inline]
    fn parse<T: DeserializeOwned>(&self, text: &str) -> Result<T, CellError> {
        let mut json = serde_json::Deserializer::from_str(text);
        let item = T::deserialize(Document::new(text, self.optional.as_deref()).around(&mut json))?;
        json.end().map(|()| item).map_err(CellError::foreign)
    }

    #[inline(never)]
    fn check_hidden<T: DeserializeOwned>(
        &self,
        text: &str,
        item: Result<T, CellError>,
    ) -> Result<T, CellError> {
        let mut ask = |text: String| trial::listen(|| self.parse::<T>(&text).is_ok());
        let optional = self.optional.as_deref();
        let item = item.and_then(|item| self.audit.check(text, optional, &mut ask).map(|()| item));
        trial::forget_hidden();
        item
    }

    /// The `error` of reading `text`, which is valid JSON, with the path of the field at fault.
    #[cold]
    pub fn blame<T: DeserializeOwned>(&self, text: &str, error: &CellError) -> BadRecord {
        let mut json = serde_json::Deserializer::from_str(text);
        let mut track = serde_path_to_error::Track::new();
        let tracked = serde_path_to_error::Deserializer::new(&mut json, &mut track);
        let _ = T::deserialize(Document::new(text, self.optional.as_deref()).around(tracked));
        let field = Some(track.path().to_string()).filter(|path| path != ".");
        // Lines and columns count from the record's start, which would mislead.
        let words = error.to_string();
        let words = mask(words.rsplit_once(" at line ").map_or(&words, |(words, _)| words));
        if words.starts_with("recursion limit") {
            return BadRecord::new(None, "nested more than 128 levels deep", None);
        }
        // It quotes the value, however long that is.
        let detail = format!(": {}", &words[..words.floor_char_boundary(300)]);
        BadRecord::new(field.as_deref(), "not valid", Some(detail))
    }
}

/// Appends `value` as JSON, on one line. It fails for a number that JSON lacks.
#[inline]
pub fn write_json<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) -> Result<(), CellError> {
    static NULL: LazyLock<Finder> = LazyLock::new(|| Finder::new("null"));
    let start = out.len();
    serde_json::to_writer(&mut *out, value).map_err(CellError::foreign)?;
    // serde_json writes them as null.
    match NULL.find(&out[start..]).is_some() && has_non_finite(value) {
        true => Err(CellError::expected("only finite numbers, since JSON has no NaN or infinity")),
        false => Ok(()),
    }
}

/// One JSON value being read.
pub struct Document<'a> {
    text: &'a str,
    optional: Option<&'a [String]>,
    /// What an `f64` makes of those of its numbers that it cannot hold, sorted and without signs.
    rounded: OnceCell<Vec<f64>>,
}

impl<'a> Document<'a> {
    #[inline]
    pub fn new(text: &'a str, optional: Option<&'a [String]>) -> Self {
        Self { text, optional, rounded: OnceCell::new() }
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
