//! Finds a field that serde skips: its struct is larger than the fields that are read can explain.

use std::alloc::Layout;
use std::any::type_name;
use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;

use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess, VariantAccess,
    Visitor,
};

use super::fingerprint::is_wrapper;

/// Whether any struct in a value has such a field.
#[derive(Clone, Copy, Default, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Found {
    #[default]
    No,
    /// A struct also has names that were not read: aliases, or fields that were not written.
    UnlessOmitted,
    Yes,
}

/// A value that was read back.
pub(super) struct Inspected<T>(pub T, pub Found);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Inspected<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let findings = Findings::default();
        T::deserialize(Watch(from, &findings)).map(|value| Self(value, findings.found.get()))
    }
}

/// How many fields of a `T` were read through `deserialize_with` or `with`.
pub(super) struct Converted<T>(pub usize, pub PhantomData<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Converted<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let findings = Findings { converted: Some(0).into(), ..Findings::default() };
        T::deserialize(Watch(from, &findings))?;
        Ok(Self(findings.converted.get().unwrap_or(0), PhantomData))
    }
}

#[derive(Default)]
struct Findings {
    found: Cell<Found>,
    /// `None` unless they are wanted, since counting is slow.
    converted: Cell<Option<usize>>,
}

/// Any of serde's helpers, which passes the watch on to those that it hands out.
struct Watch<'a, T>(T, &'a Findings);

/// A visitor, and the number of fields if it makes a struct.
struct Visit<'a, V>(V, &'a Findings, Option<usize>);

/// The parts of a value. Those read so far are laid out in order, which takes the most room.
struct Parts<'a, A> {
    access: A,
    findings: &'a Findings,
    count: usize,
    size: usize,
    /// Whether they are the `tag` and `content` of an enum, which is as large as its largest variant.
    is_enum: bool,
}

/// In place of a plain reference, whose methods would not be inlined.
struct Lent<'p, 'a, A>(&'p mut Parts<'a, A>);

/// The same for `PhantomData` as a seed.
struct Plain<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> DeserializeSeed<'de> for Plain<T> {
    type Value = T;

    #[inline(always)]
    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<T, D::Error> {
        T::deserialize(from)
    }
}

impl<'a, A> Parts<'a, A> {
    fn new(access: A, findings: &'a Findings) -> Self {
        Self { access, findings, count: 0, size: 0, is_enum: false }
    }

    #[inline(always)]
    fn add<T>(&mut self) {
        let part = Layout::new::<T>();
        self.is_enum |= size_of::<T>() <= 2 && type_name::<T>().ends_with("::__Field");
        if let Some(fields) = self.findings.converted.get() {
            self.findings
                .converted
                .set(Some(fields + usize::from(is_wrapper::<T>("::__DeserializeWith"))));
        }
        self.count += 1;
        self.size = self.size.next_multiple_of(part.align()) + part.size();
    }

    fn judge<'de, V: Visitor<'de>>(&self, fields: Option<usize>) {
        // A `Deserialize` written by hand may well work the rest out.
        if let Some(fields) = fields
            && size_of::<V::Value>() > self.size.next_multiple_of(align_of::<V::Value>())
            && !self.is_enum
            && type_name::<V>().contains("::__Visitor")
        {
            let found = if fields == self.count { Found::Yes } else { Found::UnlessOmitted };
            self.findings.found.update(|before| before.max(found));
        }
    }
}

macro_rules! deserialize {
    ($($($method:ident)+: $arguments:tt => $fields:expr;)*) => {
        $($(deserialize!(@one $method $arguments $fields);)+)*
    };
    (@one $method:ident ($($name:ident: $type:ty),*) $fields:expr) => {
        #[inline(always)]
        fn $method<V: Visitor<'de>>(self, $($name: $type,)* visitor: V) -> Result<V::Value, D::Error> {
            self.0.$method($($name,)* Visit(visitor, self.1, $fields))
        }
    };
}

type Names = &'static [&'static str];

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Watch<'_, D> {
    type Error = D::Error;

    deserialize! {
        deserialize_any deserialize_bool deserialize_i8 deserialize_i16 deserialize_i32
        deserialize_i64 deserialize_i128 deserialize_u8 deserialize_u16 deserialize_u32
        deserialize_u64 deserialize_u128 deserialize_f32 deserialize_f64 deserialize_char
        deserialize_str deserialize_string deserialize_bytes deserialize_byte_buf deserialize_option
        deserialize_unit deserialize_seq deserialize_map deserialize_identifier
        deserialize_ignored_any: () => None;
        deserialize_unit_struct deserialize_newtype_struct: (name: &'static str) => None;
        deserialize_tuple: (len: usize) => None;
        deserialize_enum: (name: &'static str, variants: Names) => None;
        deserialize_tuple_struct: (name: &'static str, len: usize) => Some(len);
        deserialize_struct: (name: &'static str, fields: Names) => Some(fields.len());
    }

    fn is_human_readable(&self) -> bool {
        self.0.is_human_readable()
    }
}

macro_rules! visit {
    ($($method:ident($($type:ty)?))*) => {$(
        visit!(@one $method $(value: $type)?);
    )*};
    (@one $method:ident $($value:ident: $type:ty)?) => {
        #[inline(always)]
        fn $method<E: serde::de::Error>(self, $($value: $type)?) -> Result<V::Value, E> {
            self.0.$method($($value)?)
        }
    };
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Visit<'_, V> {
    type Value = V::Value;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.expecting(out)
    }

    visit! {
        visit_bool(bool) visit_i8(i8) visit_i16(i16) visit_i32(i32) visit_i64(i64) visit_i128(i128)
        visit_u8(u8) visit_u16(u16) visit_u32(u32) visit_u64(u64) visit_u128(u128) visit_f32(f32)
        visit_f64(f64) visit_char(char) visit_str(&str) visit_string(String) visit_bytes(&[u8])
        visit_byte_buf(Vec<u8>) visit_none() visit_unit()
    }

    #[inline(always)]
    fn visit_borrowed_str<E: serde::de::Error>(self, value: &'de str) -> Result<V::Value, E> {
        self.0.visit_borrowed_str(value)
    }

    fn visit_some<D: Deserializer<'de>>(self, from: D) -> Result<V::Value, D::Error> {
        self.0.visit_some(Watch(from, self.1))
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, from: D) -> Result<V::Value, D::Error> {
        self.0.visit_newtype_struct(Watch(from, self.1))
    }

    #[inline(always)]
    fn visit_seq<A: SeqAccess<'de>>(self, access: A) -> Result<V::Value, A::Error> {
        let mut parts = Parts::new(access, self.1);
        // Nothing tells of a field that a tuple struct omits.
        let is_whole = |fields: &usize| parts.access.size_hint() == Some(*fields);
        let fields = self.2.filter(is_whole);
        self.0.visit_seq(Lent(&mut parts)).inspect(|_| parts.judge::<V>(fields))
    }

    fn visit_map<A: MapAccess<'de>>(self, access: A) -> Result<V::Value, A::Error> {
        let mut parts = Parts::new(access, self.1);
        self.0.visit_map(&mut parts).inspect(|_| parts.judge::<V>(self.2))
    }

    fn visit_enum<A: EnumAccess<'de>>(self, access: A) -> Result<V::Value, A::Error> {
        self.0.visit_enum(Watch(access, self.1))
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Watch<'_, S> {
    type Value = S::Value;

    #[inline(always)]
    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<S::Value, D::Error> {
        self.0.deserialize(Watch(from, self.1))
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Lent<'_, '_, A> {
    type Error = A::Error;

    #[inline(always)]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        self.0.add::<S::Value>();
        self.0.access.next_element_seed(Watch(seed, self.0.findings))
    }

    #[inline(always)]
    fn next_element<T: Deserialize<'de>>(&mut self) -> Result<Option<T>, A::Error> {
        self.next_element_seed(Plain(PhantomData))
    }

    fn size_hint(&self) -> Option<usize> {
        self.0.access.size_hint()
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Parts<'_, A> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        self.access.next_key_seed(Watch(seed, self.findings))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.add::<S::Value>();
        self.access.next_value_seed(Watch(seed, self.findings))
    }

    fn size_hint(&self) -> Option<usize> {
        self.access.size_hint()
    }
}

impl<'a, 'de, A: EnumAccess<'de>> EnumAccess<'de> for Watch<'a, A> {
    type Error = A::Error;
    type Variant = Watch<'a, A::Variant>;

    fn variant_seed<S: DeserializeSeed<'de>>(
        self,
        seed: S,
    ) -> Result<(S::Value, Self::Variant), A::Error> {
        self.0.variant_seed(seed).map(|(name, variant)| (name, Watch(variant, self.1)))
    }
}

/// An enum is as large as its largest variant, so its size says nothing of the one at hand.
impl<'de, A: VariantAccess<'de>> VariantAccess<'de> for Watch<'_, A> {
    type Error = A::Error;

    fn unit_variant(self) -> Result<(), A::Error> {
        self.0.unit_variant()
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, A::Error> {
        self.0.newtype_variant_seed(Watch(seed, self.1))
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, A::Error> {
        self.0.tuple_variant(len, Visit(visitor, self.1, None))
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: Names,
        visitor: V,
    ) -> Result<V::Value, A::Error> {
        self.0.struct_variant(fields, Visit(visitor, self.1, None))
    }
}
