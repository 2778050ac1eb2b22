//! Finding an `Option` field that no column fills. By name, serde makes it `None` without a word.
//! In order, it accepts the lack only of a field that has a default.

use std::cell::Cell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem::discriminant;
use std::sync::OnceLock;

use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor,
};

use super::{Field, Problem, TextError, Variant, known};

type Names = &'static [&'static str];

/// The cells of one row, in any order.
pub(crate) trait CellSource {
    fn give<'de, S: DeserializeSeed<'de>>(
        &mut self,
        column: usize,
        seed: S,
    ) -> Result<S::Value, TextError>;
}

/// A struct of which some fields have no column.
pub(crate) struct Unfilled {
    variant: Option<String>,
    /// In their order.
    fields: Vec<Filling>,
    first: OnceLock<Option<&'static str>>,
}

#[derive(Clone, Copy)]
enum Filling {
    Column(usize),
    /// The reader has declared that it may have none.
    Optional,
    Lacking(&'static str),
}

impl Unfilled {
    /// `None` if `T`, or that `variant` of it, lacks none of `columns` but `optional` ones.
    pub fn find<T: DeserializeOwned>(
        variant: Option<&str>,
        columns: &[impl AsRef<str>],
        optional: &[String],
    ) -> Option<Self> {
        let names = Cell::new(Names::default());
        let _ = T::deserialize(Down(variant, &names));
        let column = |name: &str| columns.iter().position(|column| column.as_ref() == name);
        if names.get().iter().all(|name| column(name).is_some()) {
            return None;
        }
        let identify = |name: &&'static str| {
            let identity = Cell::new(None);
            let _ = T::deserialize(Down(variant, OneKey(name, &identity)));
            (*name, identity.get())
        };
        let filling = |aliases: &[(&'static str, _)]| {
            let names = || aliases.iter().map(|(name, _)| *name);
            match names().find_map(column) {
                Some(column) => Filling::Column(column),
                None if optional.iter().any(|field| names().any(|name| name == field)) => {
                    Filling::Optional
                }
                None => Filling::Lacking(aliases[0].0),
            }
        };
        // Each name stands beside its aliases.
        let identified: Vec<_> = names.get().iter().map(identify).collect();
        let fields: Vec<_> = identified.chunk_by(|a, b| a.1 == b.1).map(filling).collect();
        let lacks = fields.iter().any(|field| matches!(field, Filling::Lacking(_)));
        lacks.then(|| Self { variant: variant.map(Into::into), fields, first: OnceLock::new() })
    }

    /// The first field that needs a column. Only a `row` that is known to fit `T` can tell.
    pub fn first<T: DeserializeOwned, R: CellSource>(
        &self,
        row: impl FnOnce() -> R,
    ) -> Option<&'static str> {
        *self.first.get_or_init(|| {
            let mut walk = Walk { fields: self.fields.iter(), row: row(), lacking: None };
            T::deserialize(Down(self.variant.as_deref(), &mut walk)).err().and(walk.lacking)
        })
    }
}

/// Fails if `T`, or that `variant` of it, has a flattened field. serde then tells neither which
/// fields there are nor their types, and makes `None` of a flattened `Option` that does not fit.
pub(crate) fn refuse_flatten<T: DeserializeOwned>(variant: Option<&str>) -> Result<(), TextError> {
    match T::deserialize(Down(variant, &Cell::new(Names::default()))) {
        Err(error) if matches!(*error.0, Problem::Unfit(_)) => Err(error),
        _ => Ok(()),
    }
}

fn probed<T>() -> Result<T, TextError> {
    Err(TextError::custom("probed"))
}

/// What to do with a struct's visitor.
trait Probe {
    fn run<'de, V: Visitor<'de>>(self, names: Names, visitor: V) -> Result<V::Value, TextError>;
}

/// Leads a probe to the struct, through newtypes and any variant.
struct Down<'a, P>(Option<&'a str>, P);

impl<'de, P: Probe> Deserializer<'de> for Down<'_, P> {
    type Error = TextError;

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct seq tuple tuple_struct identifier ignored_any
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, TextError> {
        probed()
    }

    fn deserialize_map<V: Visitor<'de>>(self, _: V) -> Result<V::Value, TextError> {
        if !known::is_derived::<V>() {
            return probed();
        }
        let problem = "`#[serde(flatten)]` hides the row type's fields, so their values cannot be \
                       checked; list them in one struct, or read `io::Row`s";
        Err(Problem::Unfit(problem.into()).into())
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        names: Names,
        visitor: V,
    ) -> Result<V::Value, TextError> {
        self.1.run(names, visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, TextError> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, TextError> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        _: Names,
        visitor: V,
    ) -> Result<V::Value, TextError> {
        self.0.map_or_else(probed, |name| visitor.visit_enum(Variant(name, Down(None, self.1))))
    }
}

impl Probe for &Cell<Names> {
    fn run<'de, V: Visitor<'de>>(self, names: Names, _: V) -> Result<V::Value, TextError> {
        self.set(names);
        probed()
    }
}

/// Finds a number that is the same for all names of one field.
struct OneKey<'a>(&'a str, &'a Cell<Option<u64>>);

impl Probe for OneKey<'_> {
    fn run<'de, V: Visitor<'de>>(self, _: Names, visitor: V) -> Result<V::Value, TextError> {
        visitor.visit_map(self)
    }
}

impl<'de> MapAccess<'de> for OneKey<'_> {
    type Error = TextError;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, TextError> {
        // A derived type makes a variant of an enum of it.
        let key = seed.deserialize(Field::plain(self.0))?;
        let mut hasher = DefaultHasher::new();
        discriminant(&key).hash(&mut hasher);
        self.1.set(Some(hasher.finish()));
        probed()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, _: S) -> Result<S::Value, TextError> {
        probed()
    }
}

struct Walk<'a, R> {
    fields: std::slice::Iter<'a, Filling>,
    row: R,
    /// The field that was asked for last, if it has no column.
    lacking: Option<&'static str>,
}

impl<R: CellSource> Probe for &mut Walk<'_, R> {
    fn run<'de, V: Visitor<'de>>(self, _: Names, visitor: V) -> Result<V::Value, TextError> {
        visitor.visit_seq(self)
    }
}

impl<'de, R: CellSource> SeqAccess<'de> for Walk<'_, R> {
    type Error = TextError;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, TextError> {
        self.lacking = None;
        match self.fields.next() {
            Some(&Filling::Column(column)) => self.row.give(column, seed).map(Some),
            // The row fits, so a field that takes no empty cell has a default.
            Some(Filling::Optional) => Ok(seed.deserialize(Field::plain("")).ok()),
            Some(&Filling::Lacking(name)) => {
                self.lacking = Some(name);
                Ok(None)
            }
            None => Ok(None),
        }
    }
}
