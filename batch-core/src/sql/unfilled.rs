//! Finding an `Option` field that no column fills. By name, serde makes it `None` without a word.
//! In order, it accepts the lack only of a field that has a default.

use std::cell::Cell as Slot;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem::discriminant;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{DeserializeOwned, DeserializeSeed, Error, IntoDeserializer, MapAccess, SeqAccess};

use super::driver::Rows;
use crate::text::TextError;

/// A struct's fields in their order, each with one of its names and the index of its column.
pub struct Fields(Vec<(&'static str, Option<usize>)>);

impl Fields {
    /// `names` are those of `T`'s fields, each beside its aliases. `None` if all have a column.
    pub fn lacking<T: DeserializeOwned>(
        names: &[&'static str],
        columns: &[String],
    ) -> Option<Self> {
        let column = |name: &str| columns.iter().position(|column| column == name);
        if names.iter().all(|name| column(name).is_some()) {
            return None;
        }
        let identified: Vec<_> = names.iter().map(|name| (*name, identify::<T>(name))).collect();
        let fields = identified
            .chunk_by(|a, b| a.1 == b.1)
            .map(|aliases| (aliases[0].0, aliases.iter().find_map(|(name, _)| column(name))));
        Some(Self(fields.collect())).filter(|fields| fields.0.iter().any(|field| field.1.is_none()))
    }

    /// The first that has neither a column nor a default, by a row that is known to fit `T`.
    pub fn unfilled<T: DeserializeOwned>(
        &self,
        rows: &dyn Rows,
        row: usize,
    ) -> Option<&'static str> {
        let mut walk = Walk { fields: self.0.iter(), rows, row, lacking: None };
        T::deserialize(SeqAccessDeserializer::new(&mut walk)).err().and(walk.lacking)
    }
}

/// A number that is the same for all names of one field.
fn identify<T: DeserializeOwned>(name: &str) -> Option<u64> {
    let found = Slot::new(None);
    let _ = T::deserialize(MapAccessDeserializer::new(OneKey(name, &found)));
    found.get()
}

struct OneKey<'a>(&'a str, &'a Slot<Option<u64>>);

impl<'de> MapAccess<'de> for OneKey<'_> {
    type Error = TextError;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, TextError> {
        // A derived type makes a variant of an enum of it.
        let key: Result<_, TextError> = seed.deserialize(self.0.into_deserializer());
        let mut hasher = DefaultHasher::new();
        discriminant(&key?).hash(&mut hasher);
        self.1.set(Some(hasher.finish()));
        Err(TextError::custom("probed"))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, _: S) -> Result<S::Value, TextError> {
        Err(TextError::custom("probed"))
    }
}

struct Walk<'a> {
    fields: std::slice::Iter<'a, (&'static str, Option<usize>)>,
    rows: &'a dyn Rows,
    row: usize,
    /// The field that was asked for last, if it has no column.
    lacking: Option<&'static str>,
}

impl<'de> SeqAccess<'de> for Walk<'_> {
    type Error = TextError;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, TextError> {
        let field = self.fields.next();
        self.lacking = field.filter(|(_, column)| column.is_none()).map(|(name, _)| *name);
        let column = field.and_then(|(_, column)| *column);
        column.map(|column| seed.deserialize(self.rows.cell(self.row, column)?)).transpose()
    }
}
