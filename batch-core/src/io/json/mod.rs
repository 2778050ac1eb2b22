//! JSON Lines, and JSON arrays of any length.

mod array;
mod enclosure;
mod encode;
mod lines;

use anyhow::{Error, Result};
use serde::de::{DeserializeOwned, IgnoredAny};

pub use self::array::Json;
use self::encode::encode;
pub use self::lines::JsonLines;
use crate::connect::format::{Decoder, Record};
use crate::connect::{BadRecord, Unskippable, quoted};
use crate::rows::{CellError, JsonMapping};

pub struct JsonDecoder {
    /// Whether a record's bounds are sure even if it is not JSON.
    own_line: bool,
    mapping: JsonMapping,
}

impl<T: DeserializeOwned> Decoder<T> for JsonDecoder {
    type Scratch = ();

    #[inline]
    fn decode(&self, record: Record, (): &mut ()) -> Result<T> {
        let text = record.text()?;
        self.mapping.read(&text).map_err(|error| explain::<T>(record, &text, &error, self))
    }
}

#[cold]
fn explain<T: DeserializeOwned>(
    record: Record,
    text: &str,
    error: &CellError,
    JsonDecoder { own_line, mapping }: &JsonDecoder,
) -> Error {
    // Lines and columns count from the record's start, which would mislead.
    let words = |error: &serde_json::Error| {
        error
            .to_string()
            .rsplit_once(" at line ")
            .map_or_else(|| error.to_string(), |(words, _)| words.into())
    };
    match serde_json::from_str::<IgnoredAny>(text) {
        Err(broken) if !own_line => Unskippable(format!(
            "this element is not JSON ({}), so where it ends is in doubt",
            words(&broken)
        ))
        .into(),
        Err(broken) if broken.is_eof() => record.incomplete(
            "the line ends in the middle of a value; each value must be on one line".into(),
        ),
        Err(broken) => {
            let problem = format!("not JSON at column {}: {}", broken.column(), words(&broken));
            BadRecord::new(None, problem, Some(format!(": {}", quoted(text)))).into()
        }
        Ok(_) => mapping.blame::<T>(text, error).into(),
    }
}
