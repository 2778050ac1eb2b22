//! A digest of a value that is the same in every process and release.
//!
//! Unlike the stored form it tells `None` from `Some(None)`, and it ignores the order of hash
//! sets and of maps. Stores keep these digests, so the encoding must not change.

use std::any::type_name;
use std::mem;

use serde::ser::{self, Serialize, Serializer};
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64, xxh3_128};

type Error = serde::de::value::Error;

/// The encoding can be twenty times as large as the value, so beyond this it is hashed as it comes.
const BUFFER_BYTES: usize = 64 << 10;

/// A value that fails to serialize is digested up to the failure.
pub(crate) fn fingerprint<T: Serialize + ?Sized>(value: &T) -> u64 {
    let mut digest = Digest::default();
    let _ = value.serialize(&mut digest);
    match digest.part.hasher {
        Some(_) => digest.drain().digest(),
        None => xxh3_64(&digest.bytes),
    }
}

/// Whether a NaN or an infinity is anywhere in `value`.
pub(crate) fn has_non_finite<T: Serialize + ?Sized>(value: &T) -> bool {
    look_at(value).non_finite
}

/// Whether `skip_serializing_if` leaves out a field anywhere in `value`.
pub(super) fn omits_a_field<T: Serialize>(value: &T) -> bool {
    look_at(value).omits
}

/// How many fields in `value` are written through `serialize_with` or `with`.
pub(super) fn converted_fields<T: Serialize>(value: &T) -> usize {
    look_at(value).converted
}

fn look_at<T: Serialize + ?Sized>(value: &T) -> Digest {
    let mut digest = Digest { only_looking: true, ..Digest::default() };
    let _ = value.serialize(&mut digest);
    digest
}

/// Whether `T` is the type of this `name` that a derived impl wraps a field in.
pub(super) fn is_wrapper<T: ?Sized>(name: &str) -> bool {
    type_name::<T>().contains(name)
}

#[derive(Default)]
struct Digest {
    bytes: Vec<u8>,
    part: Part,
    only_looking: bool,
    non_finite: bool,
    omits: bool,
    converted: usize,
}

/// What is being hashed: the whole value, or the innermost member of an unordered collection.
#[derive(Default)]
struct Part {
    /// Where its bytes begin in the buffer.
    start: usize,
    /// Has those that are no longer there.
    hasher: Option<Box<Xxh3Default>>,
}

impl Digest {
    fn drain(&mut self) -> &mut Xxh3Default {
        let hasher = self.part.hasher.get_or_insert_default();
        hasher.update(&self.bytes[self.part.start..]);
        self.bytes.truncate(self.part.start);
        hasher
    }

    fn put(&mut self, tag: u8, bytes: &[u8]) -> Result<(), Error> {
        if !self.only_looking {
            self.bytes.push(tag);
            self.bytes.extend((bytes.len() as u32).to_le_bytes());
            if self.bytes.len() - self.part.start + bytes.len() > BUFFER_BYTES {
                self.drain().update(bytes);
            } else {
                self.bytes.extend(bytes);
            }
        }
        Ok(())
    }

    fn open(&mut self, variant: &str, ordered: bool) -> Result<Parts<'_>, Error> {
        self.put(b'(', variant.as_bytes())?;
        let inner = Part { start: self.bytes.len(), hasher: None };
        let unordered =
            (!ordered && !self.only_looking).then(|| (0, mem::replace(&mut self.part, inner)));
        Ok(Parts { digest: self, unordered })
    }
}

struct Parts<'a> {
    digest: &'a mut Digest,
    /// The sum of the parts' digests, which no order changes, and the part that they are in.
    unordered: Option<(u128, Part)>,
}

impl Parts<'_> {
    fn add<T: Serialize + ?Sized>(&mut self, part: &T) -> Result<(), Error> {
        let digest = &mut *self.digest;
        if digest.only_looking && is_wrapper::<T>("::__SerializeWith") {
            digest.converted += 1;
        }
        part.serialize(&mut *digest)?;
        if let Some((sum, _)) = &mut self.unordered {
            *sum = sum.wrapping_add(match digest.part.hasher {
                Some(_) => digest.drain().digest128(),
                None => xxh3_128(&digest.bytes[digest.part.start..]),
            });
            digest.bytes.truncate(digest.part.start);
            digest.part.hasher = None;
        }
        Ok(())
    }

    fn close(self) -> Result<(), Error> {
        let sum = self.unordered.map_or(0, |(sum, outer)| {
            self.digest.part = outer;
            sum
        });
        self.digest.put(b')', &sum.to_le_bytes())
    }
}

macro_rules! integers {
    ($($method:ident $type:ty),*) => {$(
        fn $method(self, value: $type) -> Result<(), Error> {
            self.put(b'i', &(value as i128).to_le_bytes())
        }
    )*};
}

impl<'a> Serializer for &'a mut Digest {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Parts<'a>;
    type SerializeTuple = Parts<'a>;
    type SerializeTupleStruct = Parts<'a>;
    type SerializeTupleVariant = Parts<'a>;
    type SerializeMap = Parts<'a>;
    type SerializeStruct = Parts<'a>;
    type SerializeStructVariant = Parts<'a>;

    integers!(
        serialize_i8 i8, serialize_i16 i16, serialize_i32 i32, serialize_i64 i64,
        serialize_i128 i128, serialize_u8 u8, serialize_u16 u16, serialize_u32 u32,
        serialize_u64 u64, serialize_u128 u128
    );

    fn serialize_bool(self, value: bool) -> Result<(), Error> {
        self.put(b'b', &[value.into()])
    }

    fn serialize_f32(self, value: f32) -> Result<(), Error> {
        self.serialize_f64(value.into())
    }

    fn serialize_f64(self, value: f64) -> Result<(), Error> {
        self.non_finite |= !value.is_finite();
        self.put(b'f', &value.to_le_bytes())
    }

    fn serialize_char(self, value: char) -> Result<(), Error> {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    fn serialize_str(self, value: &str) -> Result<(), Error> {
        self.put(b's', value.as_bytes())
    }

    fn serialize_bytes(self, value: &[u8]) -> Result<(), Error> {
        self.put(b'y', value)
    }

    fn serialize_none(self) -> Result<(), Error> {
        self.put(b'n', &[])
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Error> {
        self.put(b'o', &[])?;
        value.serialize(self)
    }

    fn serialize_unit(self) -> Result<(), Error> {
        self.put(b'u', &[])
    }

    fn serialize_unit_struct(self, _: &str) -> Result<(), Error> {
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Result<(), Error> {
        self.put(b'v', variant.as_bytes())
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: &str,
        value: &T,
    ) -> Result<(), Error> {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        variant: &str,
        value: &T,
    ) -> Result<(), Error> {
        self.put(b'w', variant.as_bytes())?;
        value.serialize(self)
    }

    /// serde's data model has no sets, but its impls hand the whole collection to this method.
    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result<(), Error> {
        let collection = type_name::<I>().split('<').next().unwrap_or_default();
        let ordered = !collection.ends_with("HashSet") && !collection.ends_with("BinaryHeap");
        let mut parts = self.open("", ordered)?;
        items.into_iter().try_for_each(|item| parts.add(&item))?;
        parts.close()
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Parts<'a>, Error> {
        self.open("", true)
    }

    fn serialize_tuple(self, _: usize) -> Result<Parts<'a>, Error> {
        self.open("", true)
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Parts<'a>, Error> {
        self.open("", true)
    }

    fn serialize_tuple_variant(
        self,
        _: &str,
        _: u32,
        variant: &str,
        _: usize,
    ) -> Result<Parts<'a>, Error> {
        self.open(variant, true)
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Parts<'a>, Error> {
        self.open("", false)
    }

    fn serialize_struct(self, _: &str, _: usize) -> Result<Parts<'a>, Error> {
        self.open("", false)
    }

    fn serialize_struct_variant(
        self,
        _: &str,
        _: u32,
        variant: &str,
        _: usize,
    ) -> Result<Parts<'a>, Error> {
        self.open(variant, false)
    }
}

macro_rules! parts {
    ($($trait:ident $method:ident($($name:ident)?)),*) => {$(
        impl ser::$trait for Parts<'_> {
            type Ok = ();
            type Error = Error;

            fn $method<T: Serialize + ?Sized>(&mut self, $($name: &str,)? value: &T) -> Result<(), Error> {
                $(self.digest.serialize_str($name)?;)?
                self.add(value)
            }

            $(fn skip_field(&mut self, $name: &'static str) -> Result<(), Error> {
                let _ = $name;
                self.digest.omits = true;
                Ok(())
            })?

            fn end(self) -> Result<(), Error> {
                self.close()
            }
        }
    )*};
}

parts!(
    SerializeSeq serialize_element(), SerializeTuple serialize_element(),
    SerializeTupleStruct serialize_field(), SerializeTupleVariant serialize_field(),
    SerializeStruct serialize_field(name), SerializeStructVariant serialize_field(name)
);

impl ser::SerializeMap for Parts<'_> {
    type Ok = ();
    type Error = Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Error> {
        key.serialize(&mut *self.digest)
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
        self.add(value)
    }

    fn end(self) -> Result<(), Error> {
        self.close()
    }
}
