//! Noticing a key that is meant for a field which stays empty.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, IntoDeserializer, MapAccess, Visitor};

use super::Document;
use crate::rows::CellError;
use crate::secret::quoted;

/// An object that is read as a struct.
pub(super) struct Object<'a, A> {
    access: A,
    document: &'a Document<'a>,
    keys: Keys,
}

struct Keys {
    fields: &'static [&'static str],
    /// The field after the last key's, which most likely comes next.
    next: usize,
    /// A bit for each field that has had its key. Beyond 128 fields, they share.
    seen: u128,
    /// Keys that differ from a field only by case or punctuation, each with that field's index.
    near: Vec<(String, usize)>,
}

impl<'a, A> Object<'a, A> {
    #[inline]
    pub fn new(access: A, fields: &'static [&'static str], document: &'a Document<'a>) -> Self {
        Self { access, document, keys: Keys { fields, next: 0, seen: 0, near: Vec::new() } }
    }
}

impl Keys {
    #[inline]
    fn note(&mut self, key: &str) {
        let expected = Some(self.next).filter(|&next| self.fields.get(next) == Some(&key));
        match expected.or_else(|| self.fields.iter().position(|field| *field == key)) {
            Some(index) => (self.next, self.seen) = (index + 1, self.seen | 1 << (index % 128)),
            None => self.note_unknown(key),
        }
    }

    #[inline(never)]
    fn note_unknown(&mut self, key: &str) {
        fn letters(name: &str) -> impl Iterator<Item = char> {
            name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase)
        }
        // Most keys differ from most fields in their first letter.
        let initial = |name: &str| {
            name.bytes().next().filter(u8::is_ascii_alphabetic).map(|byte| byte | 0x20)
        };
        let is_near = |field: &&str| {
            initial(field).zip(initial(key)).is_none_or(|(a, b)| a == b)
                && letters(field).eq(letters(key))
        };
        if let Some(index) = self.fields.iter().position(is_near) {
            self.near.push((key.into(), index));
        }
    }

    #[cold]
    fn check(&self, optional: Option<&[String]>) -> Result<(), CellError> {
        let mut unfilled =
            self.near.iter().filter(|(_, index)| self.seen & 1 << (index % 128) == 0);
        unfilled.try_for_each(|(key, index)| refuse_near_miss(key, self.fields[*index], optional))
    }
}

/// Fails for a `field` that stays empty beside a `key` much like it, unless it is `optional`.
pub fn refuse_near_miss(
    key: &str,
    field: &str,
    optional: Option<&[String]>,
) -> Result<(), CellError> {
    let otherwise = match optional {
        Some(optional) if optional.iter().any(|name| name == field) => return Ok(()),
        Some(_) => format!("give the reader `.optional([{field:?}])`"),
        None => "give the key a field of its own".into(),
    };
    let key = quoted(key);
    Err(CellError::foreign(format_args!(
        "the key {key} does not fill the field `{field}`; if it should, give the field \
         `#[serde(alias = {key})]`, and otherwise {otherwise}"
    )))
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Object<'_, A> {
    type Error = CellError;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, CellError> {
        let key =
            self.access.next_key_seed(Key(seed, &mut self.keys)).map_err(CellError::foreign)?;
        if key.is_none() && !self.keys.near.is_empty() {
            self.keys.check(self.document.optional)?;
        }
        Ok(key)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, CellError> {
        self.access.next_value_seed(self.document.around(seed)).map_err(CellError::foreign)
    }
}

struct Key<'a, S>(S, &'a mut Keys);

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Key<'_, S> {
    type Value = S::Value;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<S::Value, D::Error> {
        json.deserialize_identifier(self)
    }
}

impl<'de, S: DeserializeSeed<'de>> Visitor<'de> for Key<'_, S> {
    type Value = S::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    #[inline]
    fn visit_str<E: Error>(self, key: &str) -> Result<S::Value, E> {
        self.1.note(key);
        self.0.deserialize(key.into_deserializer())
    }
}
