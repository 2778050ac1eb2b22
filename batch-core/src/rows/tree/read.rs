//! A node as a serde `Deserializer`.

use std::borrow::Cow;
use std::cell::RefCell;

use serde::de::value::{SeqDeserializer, StrDeserializer};
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::{Form, Node, Part, TreeMapping, Wanted};
use crate::rows::read::Variant;
use crate::rows::{Cell, CellError, Field, Kind, Problem, known};

/// What an error has passed on its way out.
#[derive(Default)]
pub struct Trail {
    /// From the innermost field on.
    pub path: Vec<String>,
    pub found: Option<String>,
}

pub struct Reading<'a, N> {
    pub node: N,
    /// Empty where the type could not be asked for them.
    pub(super) parts: &'a [Part],
    pub mapping: &'a TreeMapping,
    pub trail: &'a RefCell<Trail>,
}

impl<'a, N: Node> Reading<'a, N> {
    #[inline(always)]
    fn on<'b>(&self, node: N, parts: &'b [Part]) -> Reading<'b, N>
    where
        'a: 'b,
    {
        Reading { node, parts, mapping: self.mapping, trail: self.trail }
    }

    #[cold]
    fn within(&self, name: &str, error: CellError) -> CellError {
        self.trail.borrow_mut().path.push(name.into());
        error
    }

    #[cold]
    fn at_value(&self, error: CellError) -> CellError {
        let found =
            self.node.cell(Wanted::Text).ok().and_then(|cell| Some(cell.text().ok()?.into_owned()));
        self.trail.borrow_mut().found = found;
        error
    }

    #[inline(always)]
    fn field<'b>(&'b self, text: &'b str) -> Field<'b> {
        self.mapping.spelling.as_ref().map_or(Field::plain(text), |spelling| Field(text, spelling))
    }

    /// The node for `part`, by the first of its names that has one.
    #[inline]
    fn find(&self, part: &Part) -> Result<Option<(&'static str, N)>, CellError> {
        for (name, memo) in part.names.iter().zip(&part.memos) {
            if let Some(node) =
                self.node.field(name, memo).map_err(|error| self.within(name, error))?
            {
                return Ok(Some((name, node)));
            }
        }
        Ok(None)
    }

    fn parts_for(&self, names: &'static [&'static str], spare: &mut Vec<Part>) {
        if self.parts.is_empty() {
            spare.extend(names.chunks(1).map(Part::new));
        }
    }
}

fn hidden() -> CellError {
    Problem::Unfit(
        "this format cannot tell the types under `flatten`, `tag` or `untagged`; use plain fields"
            .into(),
    )
    .into()
}

macro_rules! plain_values {
    ($($($method:ident)* => $wanted:expr;)*) => {$($(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, CellError> {
            match self.node.cell($wanted)? {
                Cell::Text(text) => self.field(&text).$method(visitor),
                Cell::Null => self.field("").$method(visitor),
                cell => cell.$method(visitor),
            }
            .map_err(|error| self.at_value(error))
        }
    )*)*};
}

impl<'de, N: Node> Deserializer<'de> for Reading<'_, N> {
    type Error = CellError;

    plain_values! {
        deserialize_bool deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128 deserialize_f32
        deserialize_f64 => Wanted::Other;
        deserialize_char deserialize_str deserialize_string deserialize_bytes deserialize_byte_buf
        deserialize_identifier => Wanted::Text;
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, CellError> {
        match self.node.form() {
            _ if known::is_hidden::<V>() => Err(hidden()),
            _ if known::wanted_by::<V>() != Kind::Unknown => self.deserialize_str(visitor),
            _ if self.node.is_null(Wanted::Anything) => visitor.visit_unit(),
            Form::List => self.deserialize_seq(visitor),
            Form::Record => self.deserialize_map(visitor),
            Form::Plain => match self.node.cell(Wanted::Anything)? {
                Cell::Decimal(digits)
                    if known::is_dynamic::<V::Value>()
                        && let Ok(whole) = digits.parse() =>
                {
                    visitor.visit_i128(whole)
                }
                cell => cell.deserialize_any(visitor),
            },
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, CellError> {
        visitor.visit_unit()
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, CellError> {
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, CellError> {
        visitor.visit_unit()
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, CellError> {
        let wanted = match known::is_optional_text::<V::Value>() {
            true if known::is_dynamic::<V::Value>() => Wanted::Anything,
            true => Wanted::Text,
            false => Wanted::Other,
        };
        if self.node.is_null(wanted) { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, CellError> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, CellError> {
        let mut items = Items(&self, self.node.items()?);
        let list = visitor.visit_seq(&mut items)?;
        items.1.next().map_or(Ok(list), |_| {
            Err(CellError::expected("fewer items (a `Vec` takes any number)"))
        })
    }

    fn deserialize_tuple<V: Visitor<'de>>(
        self,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, CellError> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, CellError> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, CellError> {
        if known::is_derived::<V>() {
            return Err(hidden());
        }
        visitor.visit_map(Entries { of: &self, rest: self.node.entries()?.into_iter(), next: None })
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, CellError> {
        let mut spare = Vec::new();
        self.parts_for(names, &mut spare);
        visitor.visit_map(Fields { of: &self, rest: self.parts.iter().chain(&spare), next: None })
    }

    /// Text names a variant, and so does the one part of a record.
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, CellError> {
        let (mut spare, mut found) = (Vec::new(), Vec::new());
        if self.node.form() == Form::Record {
            self.parts_for(variants, &mut spare);
        }
        for part in self.parts.iter().chain(&spare).filter(|_| self.node.form() == Form::Record) {
            found.extend(self.find(part)?.map(|(name, node)| (name, self.on(node, &part.parts))));
        }
        match (found.pop(), found.is_empty(), self.node.cell(Wanted::Text)) {
            (Some((variant, reading)), true, _) => visitor
                .visit_enum(Variant(variant, reading))
                .map_err(|error| self.within(variant, error)),
            (None, _, Ok(cell)) => (cell
                .spell(|text| self.field(text).deserialize_enum(name, variants, visitor))?)
            .map_err(|error| self.at_value(error)),
            _ => Err(CellError::expected(format!("exactly one of {}", variants.join(", ")))),
        }
    }
}

struct Items<'r, 'a, N, I>(&'r Reading<'a, N>, I);

impl<'de, N: Node, I: Iterator<Item = N>> SeqAccess<'de> for Items<'_, '_, N, I> {
    type Error = CellError;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, CellError> {
        self.1.next().map(|node| seed.deserialize(self.0.on(node, self.0.parts))).transpose()
    }
}

struct Entries<'r, 'a, N> {
    of: &'r Reading<'a, N>,
    rest: std::vec::IntoIter<(Cow<'r, str>, N)>,
    next: Option<(Cow<'r, str>, N)>,
}

impl<'de, N: Node> MapAccess<'de> for Entries<'_, '_, N> {
    type Error = CellError;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, CellError> {
        self.next = self.rest.next();
        self.next.as_ref().map(|(name, _)| seed.deserialize(Field::plain(name))).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, CellError> {
        let (name, node) = self.next.take().ok_or(Problem::Nested)?;
        seed.deserialize(self.of.on(node, &[])).map_err(|error| self.of.within(&name, error))
    }
}

struct Fields<'r, 'a, N, I> {
    of: &'r Reading<'a, N>,
    rest: I,
    /// `None` for an empty list.
    next: Option<(&'static str, N, &'r Part)>,
}

impl<'de, 'r, N: Node, I: Iterator<Item = &'r Part>> MapAccess<'de> for Fields<'r, '_, N, I> {
    type Error = CellError;

    #[inline(always)]
    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, CellError> {
        for part in &mut self.rest {
            self.next = self.of.find(part)?.map(|(name, node)| (name, node, part));
            let name = part.names[0];
            if self.next.is_some() || (part.is_list && !N::IS_UNIFORM) {
                return seed.deserialize(StrDeserializer::new(name)).map(Some);
            }
            if N::IS_UNIFORM
                && !self
                    .of
                    .mapping
                    .optional
                    .iter()
                    .any(|field| part.names.contains(&field.as_str()))
            {
                return Err(Problem::Unfit(format!(
                    "the layout has no field `{name}`; add one, or `.optional([{name:?}])`"
                ))
                .into());
            }
        }
        Ok(None)
    }

    #[inline(always)]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, CellError> {
        match self.next.take() {
            Some((name, node, part)) => seed
                .deserialize(self.of.on(node, &part.parts))
                .map_err(|error| self.of.within(name, error)),
            None => seed.deserialize(SeqDeserializer::new(std::iter::empty::<()>())),
        }
    }
}
