//! Asking a type what serde hides.
//!
//! Under `flatten`, `tag` and `untagged`, serde buffers values and tells neither names nor types.
//! But the type complains in our own error type, even where it then swallows the complaint. So a
//! record is read again with one value that nothing accepts, and the complaint says who wanted it.

use std::cell::{Cell, RefCell};

use serde::de::{Deserializer, Expected, Unexpected, Visitor};

use super::dates::{check_whole, offset_start};
use super::numbers::{is_rounded_by_decimal, too_long};
use super::{CellError, Kind, Problem, known};

thread_local! {
    static MET_HIDDEN: Cell<bool> = const { Cell::new(false) };
    static HEARD: RefCell<Option<Heard>> = const { RefCell::new(None) };
}

/// Notes that a value has gone to a type that serde hides.
pub fn meet_hidden() {
    MET_HIDDEN.set(true);
}

#[inline]
pub fn has_met_hidden() -> bool {
    MET_HIDDEN.get()
}

pub fn forget_hidden() {
    MET_HIDDEN.set(false);
}

/// What a type has said in one reading.
#[derive(Default)]
pub struct Heard {
    pub complaints: usize,
    /// How many of them were of a field with two values.
    pub doubled: usize,
    /// What those wanted that have refused the [`Decoy`].
    pub kinds: Vec<Kind>,
    /// The same for null.
    pub refused_null: Vec<Kind>,
    /// Whether the decoy went to a type that is not hidden.
    pub is_open: bool,
    pub is_untagged: bool,
    pub missing: Option<&'static str>,
}

impl Heard {
    pub fn note(&mut self, problem: &Problem) {
        self.complaints += 1;
        match problem {
            Problem::Missing(field) => self.missing = Some(field),
            Problem::Doubled(_) => self.doubled += 1,
            Problem::Custom(complaint) => self.is_untagged |= known::is_untagged(complaint),
            _ => {}
        }
    }

    pub fn note_refusal(&mut self, found: Unexpected, expected: &dyn Expected) {
        let kind = known::described_by(&expected.to_string());
        match found {
            Unexpected::NewtypeStruct => self.kinds.push(kind),
            Unexpected::Unit => self.refused_null.push(kind),
            _ => {}
        }
    }

    pub fn is_wanted(&self) -> bool {
        self.is_open || !self.kinds.is_empty()
    }

    pub fn is_tag(&self) -> bool {
        self.kinds.contains(&Kind::Choice(&[]))
    }
}

pub fn listen<T>(read: impl FnOnce() -> T) -> (T, Heard) {
    let outer = HEARD.replace(Some(Heard::default()));
    (read(), HEARD.replace(outer).unwrap_or_default())
}

pub fn is_listening() -> bool {
    HEARD.with_borrow(Option::is_some)
}

/// Calls `note` if anybody listens.
pub fn hear(note: impl FnOnce(&mut Heard)) {
    HEARD.with_borrow_mut(|heard| heard.as_mut().map(note));
}

/// So many newtypes around nothing, which only serde's buffer accepts.
#[derive(Clone, Copy)]
pub struct Decoy(u8);

pub const DECOY: Decoy = Decoy(8);

impl<'de> Deserializer<'de> for Decoy {
    type Error = CellError;

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct seq tuple tuple_struct map struct enum identifier
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, CellError> {
        hear(|heard| heard.is_open |= !known::is_hidden::<V>());
        match self.0 {
            0 => visitor.visit_unit(),
            depth => visitor.visit_newtype_struct(Self(depth - 1)),
        }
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

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, CellError> {
        visitor.visit_unit()
    }
}

/// Fails if one of these kinds, tried in order, would take `text` and drop a part of it.
pub fn check_kept(kinds: &[Kind], text: &str) -> Result<(), CellError> {
    for &kind in kinds {
        match kind {
            Kind::Timestamp if offset_start(text).is_some() => break,
            Kind::Decimal if is_rounded_by_decimal(text) => return Err(too_long()),
            _ => check_whole(kind, text).map_err(CellError::expected)?,
        }
    }
    Ok(())
}

/// Whether any type would drop a part of `text`.
pub fn is_at_risk(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_digit() || "+-T".contains(first))
        && !text.ends_with('Z')
        && check_kept(&[Kind::Decimal, Kind::Date, Kind::Time], text).is_err()
}
