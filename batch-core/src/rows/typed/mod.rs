//! Columns that have types of their own, as in Parquet and Avro.

mod scalar;
mod schema;

pub use self::scalar::Scalar;
pub use self::schema::{Schema, in_order, write_in_order};

/// A column of a [`Schema`], or a part of one.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Column {
    /// That of the field or key that fills it.
    pub name: String,
    /// What it holds.
    pub holds: Type,
    /// Whether that may be null.
    pub is_optional: bool,
}

impl Column {
    /// One that is never null.
    pub fn new(name: impl Into<String>, holds: Type) -> Self {
        Self { name: name.into(), holds, is_optional: false }
    }

    /// Lets it be null.
    #[must_use]
    pub fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }
}

/// What a [`Column`] holds.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Type {
    /// True or false.
    Bool,
    /// A whole number.
    Integer {
        /// 8, 16, 32 or 64.
        bits: u8,
        /// Whether it can be negative.
        signed: bool,
    },
    /// A binary fraction.
    Float {
        /// 32 or 64.
        bits: u8,
    },
    /// An exact number.
    Decimal {
        /// How many digits it has, from 1 to 38.
        precision: u8,
        /// How many of them follow the point.
        scale: u8,
    },
    /// A string.
    Text,
    /// A byte string.
    Bytes,
    /// A UUID, in 16 bytes.
    Uuid,
    /// Any value, as its JSON.
    Json,
    /// A day.
    Date,
    /// A time of day.
    Time(TimeUnit),
    /// A day and a time, with no offset.
    DateTime(TimeUnit),
    /// An instant.
    Timestamp(TimeUnit),
    /// Any number of these.
    List(Box<Column>),
    /// The same, each under a key of text.
    Map(Box<Column>),
    /// A struct.
    Record(Vec<Column>),
}

/// How finely a time is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum TimeUnit {
    /// In thousandths of a second.
    Millis,
    /// In millionths.
    Micros,
    /// In billionths.
    Nanos,
}
