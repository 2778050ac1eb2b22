//! An item as a row of cells, through serde.

use std::any::type_name;
use std::fmt::{Display, Write};
use std::marker::PhantomData;

use serde::ser::{self, Serialize, Serializer};

use super::{Cell, CellError, Kind, Problem, Text, known, write_json};

thread_local! {
    /// Room for a value that can only display itself, as dates do.
    static DISPLAYED: std::cell::Cell<String> = const { std::cell::Cell::new(String::new()) };
}

/// What an item calls one of its cells.
#[derive(Clone, Copy, Debug)]
pub enum Name<'a> {
    /// It is part of a tuple or list, or the whole item.
    None,
    /// A struct's field, whose address is the same in every item.
    Field(&'static str),
    /// A map's key.
    Key(&'a str),
}

impl<'a> Name<'a> {
    /// Its text, if it has any.
    #[inline]
    pub fn as_str(self) -> Option<&'a str> {
        match self {
            Self::None => None,
            Self::Field(name) => Some(name),
            Self::Key(name) => Some(name),
        }
    }
}

/// What an item says of one of its cells.
#[derive(Clone, Copy, Debug)]
pub struct Label<'a> {
    /// Its column.
    pub name: Name<'a>,
    /// `Unknown` for most nulls, and for a string from a type that may hold a `Decimal` as well as
    /// text, as a `transparent` one may.
    pub kind: Kind,
    /// Whether it is an `Option`.
    pub optional: bool,
    /// Whether `skip_serializing_if` has left it out. It is then null.
    pub is_skipped: bool,
    /// For messages.
    pub rust_type: &'static str,
}

impl<'a> Label<'a> {
    #[inline(always)]
    fn of<T: ?Sized>(name: Name<'a>) -> Self {
        let (kind, rust_type) = (Kind::Unknown, type_name::<T>());
        Self { name, kind, optional: false, is_skipped: false, rust_type }
    }
}

/// Takes the cells of a row, in order.
pub trait CellSink: Sized {
    /// Whether a cell can be [`Cell::Json`]. If not, a named field that has parts is an error, and
    /// the parts of any other are cells.
    const NESTS: bool = false;

    /// Hears of a struct's field just before its cell. Here the compiler knows the name, which makes
    /// it cheap to check.
    #[inline(always)]
    fn field(&mut self, _name: &'static str) -> Result<(), CellError> {
        Ok(())
    }

    /// The next one.
    fn cell(&mut self, label: Label, cell: &Cell) -> Result<(), CellError>;

    /// A short cut for the next one, if it is a short [`Text`].
    #[inline]
    fn text(&mut self, label: Label, text: &Text) -> Result<(), CellError> {
        self.cell(label, &Cell::Text(text.as_str().into()))
    }

    /// The item is this variant of an enum, and its fields follow. One without fields is a cell.
    fn variant(&mut self, _name: &str) -> Result<(), CellError> {
        Ok(())
    }
}

/// Gives `sink` each cell of `item`: a struct, map, tuple or list, or one plain value.
#[inline(always)]
pub fn write<T: Serialize + ?Sized, S: CellSink>(item: &T, sink: &mut S) -> Result<(), CellError> {
    write_value(item, sink, Label::of::<T>(Name::None), true)
}

#[inline(always)]
fn write_field<T: Serialize + ?Sized, S: CellSink>(
    value: &T,
    sink: &mut S,
    name: Name,
) -> Result<(), CellError> {
    write_value(value, sink, Label::of::<T>(name), !S::NESTS && matches!(name, Name::None))
}

/// If it `spreads`, its parts are cells.
#[inline(always)]
fn write_value<T: Serialize + ?Sized, S: CellSink>(
    value: &T,
    sink: &mut S,
    label: Label,
    spreads: bool,
) -> Result<(), CellError> {
    if S::NESTS && known::is_bytes::<T>() {
        let mut bytes = Bytes(Vec::new());
        write(value, &mut bytes)?;
        return sink.cell(Label { kind: Kind::Bytes, ..label }, &Cell::Bytes(bytes.0.into()));
    }
    match value.serialize(Value::<S, T> { sink, label, spreads, of: PhantomData }) {
        Err(error) if matches!(error.problem(), Problem::Nested) => {
            write_parts(value, sink, Label { kind: Kind::Nested, ..label })
        }
        other => other,
    }
}

#[inline(never)]
fn write_parts<T: Serialize + ?Sized, S: CellSink>(
    value: &T,
    sink: &mut S,
    label: Label,
) -> Result<(), CellError> {
    if !S::NESTS {
        return Err(CellError::from(Problem::Unfit(format!(
            "the field `{}` holds more than one value; turn it into text, or give its parts columns \
             with `#[serde(flatten)]`",
            label.name.as_str().unwrap_or_default()
        ))));
    }
    let mut json = Vec::new();
    write_json(value, &mut json)?;
    let json = String::from_utf8(json).map_err(CellError::foreign)?;
    sink.cell(label, &Cell::Json(json.into()))
}

/// Takes a `T`, whose name says what a string stands for.
struct Value<'a, S, T: ?Sized> {
    sink: &'a mut S,
    label: Label<'a>,
    spreads: bool,
    of: PhantomData<T>,
}

struct Compound<'a, S> {
    sink: &'a mut S,
    key: Only,
}

impl<'a, S: CellSink, O: ?Sized> Value<'a, S, O> {
    #[inline(always)]
    fn put(self, kind: Kind, cell: Cell) -> Result<(), CellError> {
        self.sink.cell(Label { kind, ..self.label }, &cell)
    }

    #[inline(always)]
    fn compound(self, variant: Option<&str>) -> Result<Compound<'a, S>, CellError> {
        if !self.spreads {
            return Err(Problem::Nested.into());
        }
        variant.map(|variant| self.sink.variant(variant)).transpose()?;
        Ok(Compound { sink: self.sink, key: Only(String::new()) })
    }
}

macro_rules! cells {
    ($($method:ident($($argument:tt: $type:ty),*) => $kind:expr, $cell:expr;)*) => {$(
        #[inline(always)]
        fn $method(self, $($argument: $type),*) -> Result<(), CellError> {
            self.put($kind, $cell)
        }
    )*};
}

macro_rules! integers {
    ($($method:ident $type:ty),*) => {cells! {$(
        $method(value: $type) =>
            Kind::Integer { bits: <$type>::BITS as u8, signed: <$type>::MIN != 0 },
            Cell::from_integer(value);
    )*}};
}

macro_rules! with_parts {
    ($($method:ident($($argument:tt: $type:ty),*) => $name:ident, $variant:expr;)*) => {$(
        type $name = Compound<'a, S>;

        #[inline(always)]
        fn $method(self, $($argument: $type),*) -> Result<Self::$name, CellError> {
            self.compound($variant)
        }
    )*};
}

impl<'a, S: CellSink, O: ?Sized> Serializer for Value<'a, S, O> {
    type Ok = ();
    type Error = CellError;

    integers!(
        serialize_i8 i8, serialize_i16 i16, serialize_i32 i32, serialize_i64 i64,
        serialize_i128 i128, serialize_u8 u8, serialize_u16 u16, serialize_u32 u32,
        serialize_u64 u64, serialize_u128 u128
    );

    cells! {
        serialize_bool(value: bool) => Kind::Bool, Cell::Bool(value);
        serialize_f32(value: f32) => Kind::Float { bits: 32 }, Cell::from_f32(value);
        serialize_f64(value: f64) => Kind::Float { bits: 64 }, Cell::Float(value);
        serialize_char(value: char) => Kind::Text, Cell::Text(value.to_string().into());
        serialize_unit() => Kind::Unknown, Cell::Null;
        serialize_unit_struct(_: &str) => Kind::Unknown, Cell::Null;
        serialize_unit_variant(_: &str, _: u32, name: &str) => Kind::Text, Cell::Text(name.into());
    }

    with_parts! {
        serialize_seq(_: Option<usize>) => SerializeSeq, None;
        serialize_tuple(_: usize) => SerializeTuple, None;
        serialize_tuple_struct(_: &str, _: usize) => SerializeTupleStruct, None;
        serialize_tuple_variant(_: &str, _: u32, name: &str, _: usize) => SerializeTupleVariant, Some(name);
        serialize_map(_: Option<usize>) => SerializeMap, None;
        serialize_struct(_: &str, _: usize) => SerializeStruct, None;
        serialize_struct_variant(_: &str, _: u32, name: &str, _: usize) => SerializeStructVariant, Some(name);
    }

    #[inline(always)]
    fn serialize_str(self, text: &str) -> Result<(), CellError> {
        match known::written_by::<O>() {
            // It must not pass for a document.
            _ if S::NESTS && known::is_json::<O>() => Err(Problem::Nested.into()),
            Kind::Decimal => self.put(Kind::Decimal, Cell::Decimal(text.into())),
            kind => self.put(kind, Cell::Text(text.into())),
        }
    }

    #[inline(always)]
    fn serialize_bytes(self, bytes: &[u8]) -> Result<(), CellError> {
        match Text::from_padded(bytes).filter(|_| known::is_padded_text::<O>()) {
            Some(text) => self.sink.text(Label { kind: Kind::Text, ..self.label }, &text),
            None => self.put(Kind::Bytes, Cell::Bytes(bytes.into())),
        }
    }

    fn collect_str<T: Display + ?Sized>(self, value: &T) -> Result<(), CellError> {
        let mut text = DISPLAYED.take();
        text.clear();
        write!(text, "{value}").map_err(CellError::foreign)?;
        let written = match (known::written_by::<O>(), known::written_by::<T>()) {
            (Kind::Unknown, Kind::Decimal) => {
                self.put(Kind::Decimal, Cell::Decimal(text.as_str().into()))
            }
            (Kind::Unknown, kind) => self.put(kind, Cell::Text(text.as_str().into())),
            _ => self.serialize_str(&text),
        };
        DISPLAYED.set(text);
        written
    }

    #[inline(always)]
    fn serialize_none(self) -> Result<(), CellError> {
        self.sink.cell(
            Label { optional: true, kind: known::written_by::<O>(), ..self.label },
            &Cell::Null,
        )
    }

    #[inline(always)]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), CellError> {
        write_value(value, self.sink, Label { optional: true, ..self.label }, self.spreads)
    }

    #[inline(always)]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: &str,
        value: &T,
    ) -> Result<(), CellError> {
        write_value(value, self.sink, self.label, self.spreads)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        variant: &str,
        value: &T,
    ) -> Result<(), CellError> {
        write(value, self.compound(Some(variant))?.sink)
    }
}

macro_rules! compounds {
    ($($trait:ident $method:ident),*; $($named:ident),*) => {
        $(impl<S: CellSink> ser::$trait for Compound<'_, S> {
            type Ok = ();
            type Error = CellError;

            #[inline(always)]
            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), CellError> {
                write_field(value, self.sink, Name::None)
            }

            fn end(self) -> Result<(), CellError> {
                Ok(())
            }
        })*
        $(impl<S: CellSink> ser::$named for Compound<'_, S> {
            type Ok = ();
            type Error = CellError;

            #[inline(always)]
            fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Result<(), CellError> {
                self.sink.field(name)?;
                write_field(value, self.sink, Name::Field(name))
            }

            /// The column stays, or later cells would move into it.
            fn skip_field(&mut self, name: &'static str) -> Result<(), CellError> {
                self.sink.field(name)?;
                write_value(&None::<&str>, self.sink, Label { is_skipped: true, ..Label::of::<Option<()>>(Name::Field(name)) }, false)
            }

            fn end(self) -> Result<(), CellError> {
                Ok(())
            }
        })*
    };
}

compounds!(
    SerializeSeq serialize_element, SerializeTuple serialize_element,
    SerializeTupleStruct serialize_field, SerializeTupleVariant serialize_field;
    SerializeStruct, SerializeStructVariant
);

impl<S: CellSink> ser::SerializeMap for Compound<'_, S> {
    type Ok = ();
    type Error = CellError;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), CellError> {
        self.key.0.clear();
        write(key, &mut self.key)
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), CellError> {
        write_field(value, self.sink, Name::Key(&self.key.0))
    }

    fn end(self) -> Result<(), CellError> {
        Ok(())
    }
}

impl Cell<'_> {
    /// A value that is to be a number.
    pub(crate) fn number(value: &impl Serialize) -> Result<Self, CellError> {
        let mut text = Only(String::new());
        write(value, &mut text).map(|()| Self::Decimal(text.0.into()))
    }
}

/// The text of one value.
struct Only(String);

impl CellSink for Only {
    fn cell(&mut self, _: Label, cell: &Cell) -> Result<(), CellError> {
        cell.spell(|text| self.0.push_str(text))
    }
}

struct Bytes(Vec<u8>);

impl CellSink for Bytes {
    #[inline]
    fn cell(&mut self, _: Label, cell: &Cell) -> Result<(), CellError> {
        self.0.extend(if let Cell::Int(byte) = *cell { Some(byte as u8) } else { None });
        Ok(())
    }
}
