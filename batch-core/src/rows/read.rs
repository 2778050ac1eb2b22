//! A row as a serde `Deserializer`.

use std::any::type_name;
use std::marker::PhantomData;

use serde::de::{
    Deserialize, DeserializeOwned, DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess,
    VariantAccess, Visitor,
};

use super::{CellError, Field, Kind, Mapping, Problem, find_name, known};

/// Hands a row's cells to serde.
pub trait Give {
    /// Whether anybody will ask which cell has failed.
    const BLAMES: bool = true;

    fn width(&self) -> usize;

    fn give<'de, S: DeserializeSeed<'de>>(
        &mut self,
        column: usize,
        seed: S,
    ) -> Result<S::Value, CellError>;
}

/// Where a field of a struct gets its value.
#[derive(Clone, Copy, Debug)]
pub enum Filling {
    Column(usize),
    /// The reader has declared that it may have none.
    Optional,
    Lacking(&'static str),
}

impl Filling {
    pub fn is_column(&self) -> bool {
        matches!(self, Self::Column(_))
    }
}

/// A row being read.
pub struct Reading<'a, G> {
    mapping: &'a Mapping,
    row: G,
    /// Empty if the cells go by position.
    pub keys: &'a [String],
    /// The column that comes first, if they go by name.
    pub first: usize,
    /// If there are any, a struct gets these and no names.
    fillings: &'a [Filling],
    /// How many cells have been taken.
    taken: usize,
    /// The last field that was asked for and has no column.
    pub lacking: Option<&'static str>,
}

impl<'a, G: Give> Reading<'a, G> {
    #[inline(always)]
    pub fn new(mapping: &'a Mapping, row: G, fillings: &'a [Filling]) -> Self {
        Self { mapping, row, keys: &mapping.keys, first: 0, fillings, taken: 0, lacking: None }
    }

    #[inline]
    pub fn run<T: DeserializeOwned>(&mut self) -> Result<T, CellError> {
        match self.mapping.takes_cell {
            true => self.take(PhantomData),
            false => T::deserialize(self),
        }
    }

    #[inline(always)]
    fn give<'de, S: DeserializeSeed<'de>>(
        &mut self,
        column: usize,
        seed: S,
    ) -> Result<S::Value, CellError> {
        if !G::BLAMES {
            return self.row.give(column, seed);
        }
        self.row.give(column, seed).map_err(|error| error.at(column, type_name::<S::Value>()))
    }

    #[inline(always)]
    fn take<'de, S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, CellError> {
        self.taken += 1;
        match self.taken <= self.row.width() {
            true => self.give(self.taken - 1, seed),
            false => Err(Problem::Width(self.taken).into()),
        }
    }

    /// Fails unless exactly so many cells are left.
    #[inline]
    fn has_left(&self, cells: usize) -> Result<(), CellError> {
        match self.taken + cells == self.row.width() {
            true => Ok(()),
            false => Err(Problem::Width(self.taken + cells).into()),
        }
    }

    /// All cells that are left, by name if there are names.
    #[inline(never)]
    fn visit_all<'de, V: Visitor<'de>>(&mut self, visitor: V) -> Result<V::Value, CellError> {
        if self.keys.is_empty() { self.deserialize_seq(visitor) } else { visitor.visit_map(self) }
    }
}

/// The methods for plain values, each of which takes the last cell.
macro_rules! plain_values {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, CellError> {
            struct Seed<V>(V);
            impl<'de, V: Visitor<'de>> DeserializeSeed<'de> for Seed<V> {
                type Value = V::Value;

                fn deserialize<D: Deserializer<'de>>(self, cell: D) -> Result<V::Value, D::Error> {
                    cell.$method(self.0)
                }
            }
            self.has_left(1).and_then(|()| self.take(Seed(visitor)))
        }
    )*};
}

impl<'de, G: Give> Deserializer<'de> for &mut Reading<'_, G> {
    type Error = CellError;

    plain_values! {
        deserialize_bool deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64
        deserialize_i128 deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64
        deserialize_u128 deserialize_f32 deserialize_f64 deserialize_char deserialize_str
        deserialize_string deserialize_bytes deserialize_byte_buf deserialize_unit
    }

    serde::forward_to_deserialize_any! { map unit_struct identifier ignored_any }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, CellError> {
        match known::wanted_by::<V>() {
            Kind::Decimal => self.deserialize_str(visitor),
            _ => self.visit_all(visitor),
        }
    }

    #[inline(always)]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, CellError> {
        match self.fillings {
            [] => self.visit_all(visitor),
            fillings => visitor.visit_seq(Fields(fillings.iter(), self)),
        }
    }

    #[inline]
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, CellError> {
        let item = visitor.visit_seq(Elements(&mut *self))?;
        self.has_left(0).map(|()| item)
    }

    #[inline]
    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, v: V) -> Result<V::Value, CellError> {
        self.has_left(len).and_then(|()| v.visit_seq(Elements(self)))
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        len: usize,
        visitor: V,
    ) -> Result<V::Value, CellError> {
        self.deserialize_tuple(len, visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, CellError> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, CellError> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, CellError> {
        match &self.mapping.variant {
            Some(variant) if variants.contains(&variant.as_str()) => {
                return visitor.visit_enum(Variant(variant, self));
            }
            Some(variant) => {
                return Err(Problem::Unfit(format!("the enum has no variant `{variant}`")).into());
            }
            None => self.keys = &[],
        }
        let unknown = || CellError::expected(format!("one of {}", variants.join(", ")));
        let variant = find_name(&self.take(PhantomData::<String>)?, variants)
            .ok_or_else(|| unknown().at(0, type_name::<V::Value>()))?;
        let item = visitor.visit_enum(Variant(variant, &mut *self))?;
        self.has_left(0).map(|()| item)
    }
}

impl<'de, G: Give> MapAccess<'de> for Reading<'_, G> {
    type Error = CellError;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, CellError> {
        let key = (self.taken < self.keys.len()).then(|| &self.keys[self.next_column()]);
        key.map(|key| seed.deserialize(Field::plain(key))).transpose()
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, CellError> {
        let column = self.next_column();
        self.taken += 1;
        self.give(column, seed)
    }
}

impl<G> Reading<'_, G> {
    #[inline]
    fn next_column(&self) -> usize {
        let column = self.first + self.taken;
        column.checked_sub(self.keys.len()).unwrap_or(column)
    }
}

/// The cells in their order. serde's own impl for a reference would not be inlined, and would copy
/// each value once more.
struct Elements<'r, 'a, G>(&'r mut Reading<'a, G>);

impl<'de, G: Give> SeqAccess<'de> for Elements<'_, '_, G> {
    type Error = CellError;

    #[inline(always)]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, CellError> {
        if self.0.taken < self.0.row.width() { self.0.take(seed).map(Some) } else { Ok(None) }
    }
}

/// serde's own seed would not be inlined.
pub struct Inlined<T>(pub PhantomData<T>);

impl<'de, T: Deserialize<'de>> DeserializeSeed<'de> for Inlined<T> {
    type Value = T;

    #[inline(always)]
    fn deserialize<D: Deserializer<'de>>(self, cell: D) -> Result<T, D::Error> {
        T::deserialize(cell)
    }
}

/// The cells in the order of a struct's fields.
struct Fields<'r, 'a, G>(std::slice::Iter<'a, Filling>, &'r mut Reading<'a, G>);

impl<'de, G: Give> SeqAccess<'de> for Fields<'_, '_, G> {
    type Error = CellError;

    #[inline(always)]
    fn next_element<T: Deserialize<'de>>(&mut self) -> Result<Option<T>, CellError> {
        self.next_element_seed(Inlined(PhantomData))
    }

    #[inline(always)]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, CellError> {
        match self.0.next() {
            Some(&Filling::Column(column)) => self.1.give(column, seed).map(Some),
            _ if !G::BLAMES => Ok(None),
            other => Ok(without_column(other, &mut self.1.lacking, seed)),
        }
    }
}

/// The row is known to fit, so a field that takes no empty cell has a default.
#[cold]
fn without_column<'de, S: DeserializeSeed<'de>>(
    filling: Option<&Filling>,
    lacking: &mut Option<&'static str>,
    seed: S,
) -> Option<S::Value> {
    let &Filling::Lacking(name) = filling? else { return seed.deserialize(Field::plain("")).ok() };
    *lacking = Some(name);
    None
}

/// The named variant of an enum, with the deserializer of its fields.
pub struct Variant<'a, D>(pub &'a str, pub D);

impl<'de, D: Deserializer<'de, Error = CellError>> EnumAccess<'de> for Variant<'_, D> {
    type Error = CellError;
    type Variant = Self;

    fn variant_seed<V: DeserializeSeed<'de>>(self, seed: V) -> Result<(V::Value, Self), CellError> {
        Ok((seed.deserialize(Field::plain(self.0))?, self))
    }
}

impl<'de, D: Deserializer<'de, Error = CellError>> VariantAccess<'de> for Variant<'_, D> {
    type Error = CellError;

    fn unit_variant(self) -> Result<(), CellError> {
        Ok(())
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value, CellError> {
        seed.deserialize(self.1)
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, CellError> {
        self.1.deserialize_tuple(len, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, CellError> {
        self.1.deserialize_struct("", fields, visitor)
    }
}
