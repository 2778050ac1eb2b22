//! What a type asks of its deserializer, learnt without any data. Aliases and newtypes, which
//! would fool a macro that reads the type's spelling, are seen through.

use serde::de::value::{Error, SeqDeserializer};
use serde::de::{DeserializeOwned, Deserializer, Error as _, Expected, IntoDeserializer, Visitor};

/// A type's outline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Shape {
    pub optional: bool,
    pub list: bool,
    /// What is inside the option and the list, if any.
    pub leaf: Leaf,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Leaf {
    #[default]
    Text,
    Path,
    Bool,
    Number,
    Choice(&'static [&'static str]),
    Struct(&'static [&'static str]),
    Tuple(usize),
    Map,
    /// A list in a list.
    Nested,
}

impl Shape {
    pub fn of<T: DeserializeOwned>() -> Self {
        let mut shape = Self::default();
        let _ = T::deserialize(Probe(&mut shape));
        shape
    }
}

struct Probe<'a>(&'a mut Shape);

impl Probe<'_> {
    fn found<T>(self, leaf: Leaf) -> Result<T, Error> {
        self.0.leaf = leaf;
        Err(Error::custom("probed"))
    }
}

macro_rules! leaves {
    ($($method:ident($($argument:tt: $type:ty),*) => $leaf:expr;)*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* _: V) -> Result<V::Value, Error> {
            self.found($leaf)
        }
    )*};
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Error;

    leaves! {
        deserialize_bool() => Leaf::Bool;
        deserialize_i8() => Leaf::Number;
        deserialize_i16() => Leaf::Number;
        deserialize_i32() => Leaf::Number;
        deserialize_i64() => Leaf::Number;
        deserialize_i128() => Leaf::Number;
        deserialize_u8() => Leaf::Number;
        deserialize_u16() => Leaf::Number;
        deserialize_u32() => Leaf::Number;
        deserialize_u64() => Leaf::Number;
        deserialize_u128() => Leaf::Number;
        deserialize_f32() => Leaf::Number;
        deserialize_f64() => Leaf::Number;
        deserialize_map() => Leaf::Map;
        deserialize_tuple(len: usize) => Leaf::Tuple(len);
        deserialize_tuple_struct(_: &str, len: usize) => Leaf::Tuple(len);
        deserialize_struct(_: &str, names: &'static [&'static str]) => Leaf::Struct(names);
        deserialize_enum(_: &str, names: &'static [&'static str]) => Leaf::Choice(names);
    }

    serde::forward_to_deserialize_any! {
        char str string bytes byte_buf unit unit_struct identifier ignored_any
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        // How serde's visitor for `PathBuf` describes itself.
        let is_path = (&visitor as &dyn Expected).to_string() == "path string";
        self.found(if is_path { Leaf::Path } else { Leaf::Text })
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.0.optional {
            return self.found(Leaf::Nested);
        }
        self.0.optional = true;
        visitor.visit_some(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.0.list {
            return self.found(Leaf::Nested);
        }
        self.0.list = true;
        visitor.visit_seq(SeqDeserializer::new([self].into_iter()))
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }
}

impl IntoDeserializer<'_> for Probe<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
