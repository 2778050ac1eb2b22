use serde::de::{DeserializeSeed, Deserializer, EnumAccess, VariantAccess, Visitor};

use super::{Field, TextError};

/// A row that is the named variant of an enum, with the deserializer of its fields.
pub(crate) struct Variant<'a, D>(pub &'a str, pub D);

impl<'de, D: Deserializer<'de, Error = TextError>> EnumAccess<'de> for Variant<'_, D> {
    type Error = TextError;
    type Variant = Self;

    fn variant_seed<V: DeserializeSeed<'de>>(self, seed: V) -> Result<(V::Value, Self), TextError> {
        Ok((seed.deserialize(Field::plain(self.0))?, self))
    }
}

impl<'de, D: Deserializer<'de, Error = TextError>> VariantAccess<'de> for Variant<'_, D> {
    type Error = TextError;

    fn unit_variant(self) -> Result<(), TextError> {
        Ok(())
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value, TextError> {
        seed.deserialize(self.1)
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, TextError> {
        self.1.deserialize_tuple(len, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, TextError> {
        self.1.deserialize_struct("", fields, visitor)
    }
}
