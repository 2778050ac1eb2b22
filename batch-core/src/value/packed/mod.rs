//! The form in which items cross from one phase of a pipeline to the next.
//!
//! Every value has a tag, since `Decimal`, `flatten` and `untagged` must be told what comes next. Names
//! are left out wherever the type does without. All of it is UTF-8, so that one check of a whole block
//! serves each string in it.

mod read;
mod write;

use std::any::type_name;

use anyhow::{Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;

use self::read::Reader;
use self::write::Writer;
use super::fingerprint::{converted_fields, omits_a_field};
use super::hidden::{Converted, Found, Inspected};
use super::{Storable, fingerprint};

/// A newtype of this name holds a short text as bytes, which spares it serde's check of them: the text
/// with zeros after it, and then one more than its length as a `usize`.
pub(crate) const RAW_TEXT: &str = "batch_core::RawText";

/// From this tag on, the rest of the tag is the length of a string.
const SHORT_TEXT: u8 = 64;
/// A number has six bits in each byte, and this bit in all but its last.
const MORE: u8 = 64;

macro_rules! tags {
    ($($name:ident = $value:literal)*) => { $(const $name: u8 = $value;)* };
}

tags! {
    UNIT = 0 FALSE = 1 TRUE = 2 NONE = 3 SOME = 4 I8 = 5 I16 = 6 I32 = 7 I64 = 8 I128 = 9 U8 = 10
    U16 = 11 U32 = 12 U64 = 13 U128 = 14 F32 = 15 F64 = 16 CHAR = 17 TEXT = 18 BYTES = 19 LIST = 20
    MAP = 21 END = 22 TUPLE = 23 FIELDS = 24 UNIT_VARIANT = 25 VARIANT = 26
}

/// Small, so that a result fits in registers.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
#[expect(clippy::box_collection)]
pub(crate) struct Error(Box<String>);

impl serde::ser::Error for Error {
    #[cold]
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        Self(Box::new(message.to_string()))
    }
}

impl serde::de::Error for Error {
    #[cold]
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        serde::ser::Error::custom(message)
    }
}

/// Packs values of one type, and makes sure of each that it will come back.
#[derive(Default)]
pub(crate) struct Packer {
    /// Whether to try first with the names of fields and variants.
    pub names: bool,
    again: Vec<u8>,
    count: u32,
}

/// The checks that say the same of nearly all values of a type are made for one in so many.
const SAMPLE: u32 = 1024;

/// Tells whether the copy of a value is as good as the value, if its type can.
type Compare<T> = Option<fn(&T, &T) -> bool>;

impl Packer {
    /// Appends `value` to `out`.
    #[inline(always)]
    pub fn pack<T: Storable>(&mut self, value: &T, out: &mut Vec<u8>) -> Result<()> {
        self.pack_with(value, None, out)
    }

    #[inline(always)]
    pub fn pack_key<K: Storable + Ord>(&mut self, key: &K, out: &mut Vec<u8>) -> Result<()> {
        self.pack_with(key, Some(|key, copy| key.cmp(copy).is_eq()), out)
    }

    #[inline(always)]
    fn pack_with<T: Storable>(
        &mut self,
        value: &T,
        compare: Compare<T>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let (start, is_sample) = (out.len(), self.count == 0);
        self.count = (self.count + 1) % SAMPLE;
        if is_sample && compare.is_none() {
            check_conversions(value).map_err(unfit::<T>)?;
        }
        let Err(first) = self.try_pack(value, compare, out) else { return Ok(()) };
        out.truncate(start);
        self.names = !self.names;
        self.try_pack(value, compare, out)
            .map_err(|second| unfit::<T>(if self.names { second } else { first }))
    }

    #[inline(never)]
    fn try_pack<T: Storable>(
        &mut self,
        value: &T,
        compare: Compare<T>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let start = out.len();
        let has_collection = write(value, self.names, out)?;
        let packed = simdutf8::basic::from_utf8(&out[start..])?;
        let copied = Reader::whole::<Inspected<T>>(packed);
        let Inspected(copy, found) = match &copied {
            Ok(copy) => copy,
            Err(error) => bail!("{DISAGREE} ({error})"),
        };
        ensure!(
            *found == Found::No || (*found == Found::UnlessOmitted && omits_a_field(value)),
            "serde skips one of its fields, which would come back empty; remove that attribute"
        );
        if let Some(is_same) = compare {
            ensure!(is_same(value, copy), DISAGREE);
            return Ok(());
        }
        self.again.clear();
        write(copy, self.names, &mut self.again)?;
        // A hash map or set comes back in another order.
        let is_reordered = || {
            has_collection
                && self.again.len() == packed.len()
                && fingerprint(copy) == fingerprint(value)
        };
        ensure!(self.again == packed.as_bytes() || is_reordered(), DISAGREE);
        Ok(())
    }
}

#[cold]
fn unfit<T>(cause: anyhow::Error) -> anyhow::Error {
    anyhow!("a `{}` cannot pass through a spill: {cause}", type_name::<T>())
}

/// What a `serialize_with` has rounded off leaves no trace in the copy, so it needs its counterpart.
#[cold]
fn check_conversions<T: Storable>(value: &T) -> Result<()> {
    let mut packed = Vec::new();
    write(value, false, &mut packed)?;
    // With names, serde may read a part through a buffer of its own, where nothing can be counted.
    let read = Reader::whole::<Converted<T>>(str::from_utf8(&packed)?).ok();
    ensure!(
        read.is_none_or(|Converted(fields, _)| fields >= converted_fields(value)),
        "one of its fields has a `serialize_with` alone, which may lose a part of it; `map` to this \
         type only after the sort"
    );
    Ok(())
}

const DISAGREE: &str = "its `Deserialize` does not undo its `Serialize`, as with a `deserialize_with` \
                        alone; `map` it to a plain type first";

/// Returns whether the value has a list or a map.
#[inline(never)]
fn write<T: Storable>(value: &T, names: bool, out: &mut Vec<u8>) -> Result<bool, Error> {
    let mut writer = Writer { out, names, has_collection: false, is_text: false };
    value.serialize(&mut writer).map(|()| writer.has_collection)
}

/// The same for values that would be packed alike, in this process. `room` saves allocating.
#[inline]
pub(crate) fn digest<T: Storable>(value: &T, seed: u64, room: &mut Vec<u8>) -> u64 {
    room.clear();
    let _ = write(value, false, room);
    xxhash_rust::xxh3::xxh3_64_with_seed(room, seed)
}

pub(crate) fn packed_len<T: Storable>(value: &T) -> usize {
    let mut packed = Vec::new();
    write(value, false, &mut packed).map_or(0, |_| packed.len())
}

#[inline]
pub(crate) fn unpack<T: DeserializeOwned>(packed: &str) -> Result<T> {
    Reader::whole(packed).map_err(|error| anyhow!("a spill does not fit this build ({error})"))
}
