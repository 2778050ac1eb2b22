use std::path::Path;

use crate::connect::Wrapping;
use anyhow::{Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize, Serializer};

use super::JsonDecoder;
use super::enclosure::Enclosure;
use crate::connect::format::{
    Bounds, Columns, Encoding, Envelope, Framer, Head, Named, Output, ReadFormat, Sniffed, Style,
    WriteFormat, count_line_breaks,
};
use crate::io::scan::{Marks, any_of};
use crate::io::{FileReader, FileWriter};
use crate::rows::{JsonMapping, Spelling};

pub(super) const CUT_OFF: &str = "the file ends before the array does, so it may have been cut off";

/// Files that are one JSON array, read and written an element at a time, through serde.
///
/// ```
/// use batch_core::prelude::*;
///
/// # let folder = tempfile::tempdir()?;
/// # let (input, output) = (folder.path().join("in.json"), folder.path().join("out.json"));
/// std::fs::write(&input, "[1, 2]")?;
/// Json::read(&input).map(|n: u32| [n, n]).write(Json::create(&output))?;
/// assert_eq!(std::fs::read_to_string(&output)?, "[\n[1,1],\n[2,2]\n]\n");
/// # Result::<()>::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct Json {
    pub(crate) keys: Option<String>,
}

/// A writer has no options.
impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_newtype_struct("Json", &())
    }
}

/// With the objects that it is in, if any.
#[derive(Clone, Serialize, Deserialize)]
pub struct Array(Option<Enclosure>);

impl Json {
    /// Reads each element as a `T`.
    pub fn read<T: DeserializeOwned>(path: impl AsRef<Path>) -> FileReader<T, Self> {
        FileReader::new(path, Self { keys: None })
    }

    /// Writes each item as an element, on a line of its own.
    pub fn create<T: Serialize>(path: impl AsRef<Path>) -> FileWriter<T, Self> {
        FileWriter::new(path, Self { keys: None })
    }
}

impl<T: DeserializeOwned> ReadFormat<T> for Json {
    type Dialect = Array;
    type Decoder = JsonDecoder;

    fn can_frame(&self, encoding: &'static Encoding) -> bool {
        encoding.is_single_byte()
    }

    fn sniff(&self, head: &Head) -> Result<Sniffed<Array>> {
        let (start, mut before, mut after) =
            (after_space(head.bytes), String::new(), String::from("\n]"));
        let (enclosure, start) = match (start.first(), &self.keys) {
            (Some(b'{'), keys) => Enclosure::find(start, keys.as_deref(), head.encoding)
                .map(|(found, rest)| (Some(found), rest))?,
            (_, Some(_)) => {
                bail!("the file does not start with `{{`, so it has no key for `.at(..)`")
            }
            _ => (None, start),
        };
        let Some(inside) = start.strip_prefix(b"[") else {
            bail!(
                "the file does not start with `[`; for one value after another, use `JsonLines::read`"
            );
        };
        let array = Array(enclosure);
        let elements = match after_space(inside) {
            [] => bail!(CUT_OFF),
            [b']', rest @ ..] if head.whole => array.check_rest(rest).map(|()| &[][..])?,
            [b']', ..] => {
                bail!("the array is empty, and much follows it; check the path in `.at(..)`")
            }
            elements => elements,
        };
        for key in self.keys.iter().flat_map(|keys| keys.split('/')) {
            before += &format!("{{{}:", serde_json::Value::from(key));
            after.push('}');
        }
        let before = head.encoding.encode(&(before + "[\n")).0.into();
        let wrapping = Wrapping { before, between: ",\n".into(), after: (after + "\n").into() };
        Ok(Sniffed { dialect: array, len: head.bytes.len() - elements.len(), wrapping })
    }

    fn decoder(&self, _: &Array, _: &Spelling, optional: &[String]) -> Result<JsonDecoder> {
        Ok(JsonDecoder { own_line: false, mapping: JsonMapping::new::<T>(optional) })
    }
}

impl Array {
    /// Fails unless `rest`, which follows the array, is all that the file should end with.
    fn check_rest(&self, rest: &[u8]) -> Result<()> {
        match &self.0 {
            Some(enclosure) => enclosure.check_rest(rest),
            None if after_space(rest).is_empty() => Ok(()),
            None => bail!("something follows the end of the array"),
        }
    }
}

impl Framer for Array {
    const HAS_ROWS: bool = false;

    /// A frame runs up to the next element or to the end of the file, so it needs no state to know
    /// that the array is whole.
    fn frame(&self, bytes: &[u8], at_end: bool) -> Result<Option<Bounds>> {
        let needs_more = || if at_end { bail!(CUT_OFF) } else { Ok(None) };
        let Some(end) = element_end(bytes) else { return needs_more() };
        let (content, mut after) = (
            end - bytes[..end].iter().rev().take_while(is_space).count(),
            after_space(&bytes[end + 1..]),
        );
        ensure!(content > 0, "an element is missing here; remove the stray comma");
        match (bytes[end], after) {
            (b',', []) => return needs_more(),
            (b',', _) => {}
            (b']', _) if !at_end && (self.0.is_some() || after.is_empty()) => return Ok(None),
            (b']', rest) => {
                self.check_rest(rest)?;
                after = &[];
            }
            _ => bail!("a `}}` in this element closes nothing"),
        }
        let len = bytes.len() - after.len();
        Ok(Some(Bounds {
            content,
            len,
            line_breaks: count_line_breaks(&bytes[..len]),
            blank: false,
        }))
    }
}

/// JSON's white space, which lacks ASCII's form feed.
fn is_space(byte: &&u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b'\r')
}

pub(super) fn after_space(bytes: &[u8]) -> &[u8] {
    &bytes[bytes.iter().take_while(is_space).count()..]
}

/// The first comma or closing bracket outside all strings and brackets.
pub(super) fn element_end(bytes: &[u8]) -> Option<usize> {
    let (mut depth, mut in_string, mut escaped) = (0usize, false, usize::MAX);
    for at in Marks::new(bytes, any_of(*b"\"\\,{}[]")) {
        match bytes[at] {
            _ if at == escaped => {}
            b'"' => in_string = !in_string,
            b'\\' => escaped = at + 1,
            _ if in_string => {}
            b'{' | b'[' => depth += 1,
            _ if depth == 0 => return Some(at),
            b',' => {}
            _ => depth -= 1,
        }
    }
    None
}

impl Named for Json {}

impl Envelope for Json {
    const SEPARATOR_LEN: usize = 1;

    fn opening(&self, _: &Columns, _: &Style) -> Result<String> {
        Ok("[".into())
    }

    fn closing(&self) -> String {
        "\n]\n".into()
    }
}

impl<T: Serialize> WriteFormat<T> for Json {
    #[inline]
    fn encode(&self, item: &T, _: &Style, out: &mut Output) -> Result<()> {
        out.bytes.extend_from_slice(b",\n");
        super::encode(item, out)
    }
}
