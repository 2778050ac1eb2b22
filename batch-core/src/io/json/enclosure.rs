//! The objects around an array.

use anyhow::{Context, Result, bail, ensure};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::array::{CUT_OFF, after_space, element_end};
use crate::connect::format::Encoding;
use crate::connect::quoted;
use crate::text::list;

const ADVICE: &str = "name the key of its array with `.at(..)`, or for one value after another use `JsonLines::read`";

#[derive(Clone, Serialize, Deserialize)]
pub struct Enclosure {
    depth: usize,
    /// If not, the array must be all that the file holds.
    is_declared: bool,
}

impl Enclosure {
    /// Follows `keys` from the object at the start of `rest`, and returns the bytes from their array on.
    pub fn find<'a>(
        mut rest: &'a [u8],
        keys: Option<&str>,
        encoding: &'static Encoding,
    ) -> Result<(Self, &'a [u8])> {
        let Some(keys) = keys else {
            let array = member(&rest[1..], encoding)
                .map(|(_, value)| value)
                .filter(|value| value.starts_with(b"["));
            return Ok((
                Self { depth: 1, is_declared: false },
                array.with_context(|| format!("the file is an object; {ADVICE}"))?,
            ));
        };
        for wanted in keys.split('/') {
            let (mut members, mut seen) = (rest.strip_prefix(b"{"), Vec::new());
            rest = loop {
                let Some((key, value)) = members.and_then(|members| member(members, encoding))
                else {
                    bail!(
                        "there is no key {} in the first MiB, but {}",
                        quoted(wanted),
                        if seen.is_empty() { "none".into() } else { list(seen) }
                    );
                };
                if key == wanted {
                    break value;
                }
                seen.push(quoted(&key));
                members = element_end(value).and_then(|end| value[end..].strip_prefix(b","));
            };
        }
        ensure!(rest.starts_with(b"["), "{} is no array", quoted(keys));
        Ok((Self { depth: keys.split('/').count(), is_declared: true }, rest))
    }

    /// Fails unless `rest`, which follows the array, closes the objects.
    pub fn check_rest(&self, rest: &[u8]) -> Result<()> {
        let whole = format!("{}0 {}", r#"{"":"#.repeat(self.depth), String::from_utf8_lossy(rest));
        let is_alone = rest.trim_ascii() == b"}";
        match serde_json::from_str::<IgnoredAny>(&whole) {
            Err(error) if error.is_eof() => bail!(CUT_OFF),
            _ if !self.is_declared && !is_alone => {
                bail!("the file holds more than an array; {ADVICE}")
            }
            Err(_) => bail!("what follows the array is not the end of one JSON object"),
            Ok(_) => Ok(()),
        }
    }
}

/// The key at the start of `bytes`, and the bytes from its value on.
fn member<'a>(bytes: &'a [u8], encoding: &'static Encoding) -> Option<(String, &'a [u8])> {
    let bytes = Some(after_space(bytes)).filter(|bytes| bytes.starts_with(b"\""))?;
    let mut values = serde_json::Deserializer::from_slice(bytes).into_iter::<IgnoredAny>();
    let (key, rest) = values.next()?.ok().map(|_| bytes.split_at(values.byte_offset()))?;
    let key = serde_json::from_str(&encoding.decode_without_bom_handling(key).0).ok()?;
    Some((key, after_space(after_space(rest).strip_prefix(b":")?)))
}
