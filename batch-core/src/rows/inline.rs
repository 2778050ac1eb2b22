//! Text that is kept in the value itself.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::num::NonZeroUsize;
use std::ops::Deref;

use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::known;
use crate::value::packed::RAW_TEXT;

const INLINE: usize = 24;

/// A string that allocates nothing if it has at most 24 bytes, for the fields of rows.
///
/// It has the methods of a `str`, and is read, written and stored as a `String` is.
///
/// ```
/// use batch_core::prelude::*;
///
/// let currency = Text::from("EUR");
/// assert!(currency == "EUR" && currency.starts_with('E'));
/// assert_eq!(String::from(currency), "EUR");
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Text(Held);

#[derive(Clone, PartialEq, Eq)]
enum Held {
    /// With zeros after it, and one more than its length.
    Short(Words, NonZeroUsize),
    Long(Box<str>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(align(8))]
struct Words([u8; INLINE]);

impl Text {
    /// `text`, if that takes no allocation.
    #[inline(always)]
    pub fn short(text: &str) -> Option<Self> {
        // Overlapping loads take the place of a call of `memcpy`.
        let (bytes, len) = (text.as_bytes(), text.len());
        let word = |at: usize| bytes[at..].first_chunk().copied().map_or(0, u64::from_le_bytes);
        let half = |at: usize| bytes[at..].first_chunk().copied().map_or(0, u32::from_le_bytes);
        let byte = |at: usize| u64::from(bytes[at]) << (8 * at);
        let words = match len {
            0 => [0; 3],
            1..4 => [byte(0) | byte(len / 2) | byte(len - 1), 0, 0],
            4..=8 => [u64::from(half(0)) | u64::from(half(len - 4)) << (8 * (len - 4)), 0, 0],
            9..=16 => [word(0), word(len - 8) >> (8 * (16 - len)), 0],
            17..=INLINE => [word(0), word(8), word(len - 8) >> (8 * (INLINE - len))],
            _ => return None,
        };
        let mut inline = [0; INLINE];
        inline.copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
        Some(Self(Held::Short(Words(inline), NonZeroUsize::MIN.saturating_add(len))))
    }

    /// The text. For a short one this checks its UTF-8 again, which [`as_bytes`](Self::as_bytes) does not.
    #[inline]
    pub fn as_str(&self) -> &str {
        match &self.0 {
            Held::Short(..) => str::from_utf8(self.as_bytes()).unwrap_or_default(),
            Held::Long(text) => text,
        }
    }

    /// Its UTF-8.
    #[inline(always)]
    pub fn as_bytes(&self) -> &[u8] {
        match &self.0 {
            Held::Short(Words(bytes), end) => &bytes[..(end.get() - 1).min(INLINE)],
            Held::Long(text) => text.as_bytes(),
        }
    }

    /// The same with zeros after it, if it is short.
    #[inline(always)]
    pub fn padded(&self) -> Option<&[u8; INLINE]> {
        if let Held::Short(Words(bytes), _) = &self.0 { Some(bytes) } else { None }
    }

    /// Appends its UTF-8 to `out`, faster than a slice can be.
    #[inline(always)]
    pub fn append_to(&self, out: &mut Vec<u8>) {
        match &self.0 {
            Held::Short(Words(bytes), end) => {
                let len = out.len() + end.get() - 1;
                out.extend_from_slice(bytes);
                out.truncate(len);
            }
            Held::Long(text) => out.extend_from_slice(text.as_bytes()),
        }
    }

    /// From what [`Padded`] has given a serializer.
    #[inline(always)]
    pub(super) fn from_padded(bytes: &[u8]) -> Option<Self> {
        let (words, end) = bytes.split_first_chunk()?;
        let end = NonZeroUsize::new(usize::from_ne_bytes(*end.as_array()?))?;
        Some(Self(Held::Short(Words(*words), end)))
    }
}

impl From<&str> for Text {
    #[inline(always)]
    fn from(text: &str) -> Self {
        Self::short(text).unwrap_or_else(|| Self(Held::Long(text.into())))
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        if text.len() > INLINE { Self(Held::Long(text.into())) } else { text.as_str().into() }
    }
}

impl From<Text> for String {
    fn from(text: Text) -> Self {
        if let Held::Long(text) = text.0 { text.into() } else { text.as_str().into() }
    }
}

impl Default for Text {
    fn default() -> Self {
        "".into()
    }
}

impl Deref for Text {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl AsRef<str> for Text {
    #[inline]
    fn as_ref(&self) -> &str {
        self
    }
}

impl Borrow<str> for Text {
    fn borrow(&self) -> &str {
        self
    }
}

impl Hash for Text {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.as_str().hash(hasher);
    }
}

impl Ord for Text {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let word = |bytes: &[u8; INLINE], at: usize| u64::from_be_bytes(bytes.as_chunks().0[at]);
        let (Held::Short(Words(ours), our_end), Held::Short(Words(theirs), their_end)) =
            (&self.0, &other.0)
        else {
            return self.as_bytes().cmp(other.as_bytes());
        };
        let head = |bytes| u128::from(word(bytes, 0)) << 64 | u128::from(word(bytes, 1));
        (head(ours), word(ours, 2), our_end).cmp(&(head(theirs), word(theirs, 2), their_end))
    }
}

impl PartialOrd for Text {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

macro_rules! equal_to {
    ($($other:ty),*) => {$(
        impl PartialEq<$other> for Text {
            #[inline]
            fn eq(&self, other: &$other) -> bool {
                self.as_bytes() == other.as_bytes()
            }
        }
    )*};
}

equal_to!(str, &str, String);

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.as_str(), f)
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), f)
    }
}

impl Serialize for Text {
    #[inline(always)]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Held::Short(words, end) if known::is_cell_writer::<S>() => {
                serializer.serialize_newtype_struct("", &Padded(words, *end))
            }
            Held::Short(words, end) if known::is_packer::<S>() => {
                serializer.serialize_newtype_struct(RAW_TEXT, &Padded(words, *end))
            }
            _ => serializer.serialize_str(self),
        }
    }
}

/// Gets a short text past serde, which would want its UTF-8 checked.
struct Padded<'a>(&'a Words, NonZeroUsize);

impl Serialize for Padded<'_> {
    #[inline(always)]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut bytes = [0; INLINE + size_of::<usize>()];
        bytes[..INLINE].copy_from_slice(&self.0.0);
        bytes[INLINE..].copy_from_slice(&self.1.get().to_ne_bytes());
        serializer.serialize_bytes(&bytes)
    }
}

impl<'de> Deserialize<'de> for Text {
    #[inline(always)]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_string(TextVisitor)
    }
}

struct TextVisitor;

impl<'de> Visitor<'de> for TextVisitor {
    type Value = Text;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    #[inline(always)]
    fn visit_str<E: Error>(self, text: &str) -> Result<Text, E> {
        Ok(text.into())
    }

    #[inline(always)]
    fn visit_borrowed_str<E: Error>(self, text: &'de str) -> Result<Text, E> {
        Ok(text.into())
    }

    fn visit_bytes<E: Error>(self, bytes: &[u8]) -> Result<Text, E> {
        str::from_utf8(bytes).map(Text::from).map_err(E::custom)
    }
}
