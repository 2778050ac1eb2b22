//! JSON Lines, and JSON arrays of any length.

mod array;
mod lines;

use std::sync::LazyLock;

use anyhow::{Error, Result, ensure};
use memchr::memmem::Finder;
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

pub use self::array::Json;
pub use self::lines::JsonLines;
use crate::files::format::{Decoder, Record};
use crate::pipeline::{BadRecord, Unskippable};
use crate::secret::mask;
use crate::text::{Document, quoted, read_json};
use crate::value::has_non_finite;

pub struct JsonDecoder {
    /// Whether a record's bounds are sure even if it is not JSON.
    own_line: bool,
    optional: Vec<String>,
}

impl<T: DeserializeOwned> Decoder<T> for JsonDecoder {
    #[inline]
    fn decode(&self, record: Record) -> Result<T> {
        let text = record.text()?;
        read_json(&text, Some(&self.optional))
            .map_err(|error| explain::<T>(record, &text, &error, self))
    }
}

#[cold]
fn explain<T: DeserializeOwned>(
    record: Record,
    text: &str,
    error: &serde_json::Error,
    JsonDecoder { own_line, optional }: &JsonDecoder,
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
        Ok(_) => {
            let mut json = serde_json::Deserializer::from_str(text);
            let mut track = serde_path_to_error::Track::new();
            let _ = T::deserialize(
                Document::new(text, Some(optional))
                    .around(serde_path_to_error::Deserializer::new(&mut json, &mut track)),
            );
            let field = Some(track.path().to_string()).filter(|path| path != ".");
            let words = words(error);
            if words.starts_with("recursion limit") {
                return BadRecord::new(None, "nested more than 128 levels deep", None).into();
            }
            // It quotes the value, however long that is.
            let words = mask(&words);
            BadRecord::new(
                field.as_deref(),
                "not valid",
                Some(format!(": {}", &words[..words.floor_char_boundary(300)])),
            )
            .into()
        }
    }
}

#[inline]
fn encode<T: Serialize>(item: &T, out: &mut Vec<u8>) -> Result<()> {
    let start = out.len();
    serde_json::to_writer(&mut *out, item)
        .map_err(|error| BadRecord::new(None, "cannot be written", Some(format!(": {error}"))))?;
    // serde_json writes them as null.
    static NULL: LazyLock<Finder> = LazyLock::new(|| Finder::new("null"));
    ensure!(
        NULL.find(&out[start..]).is_none() || !has_non_finite(item),
        BadRecord::new(None, "JSON has no NaN or infinity", None)
    );
    Ok(())
}
