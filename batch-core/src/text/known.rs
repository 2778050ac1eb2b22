//! The types that serde has no word for. Their names, or their visitors', give them away at compile
//! time, so that users need no wrapper types.

use std::any::type_name;

/// What a visitor makes of a string.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wanted {
    Decimal,
    Date,
    DateTime,
    Time,
    /// Another of jiff's types.
    OtherTime,
    /// serde keeps it for a type that it does not tell: under `flatten`, `tag` or `untagged`.
    Hidden,
    Other,
}

#[inline(always)]
pub(crate) fn wanted_by<V>() -> Wanted {
    let name = type_name::<V>();
    if name.starts_with("rust_decimal::") {
        Wanted::Decimal
    } else if name.starts_with("<jiff::civil::date::") {
        Wanted::Date
    } else if name.starts_with("<jiff::civil::datetime::") {
        Wanted::DateTime
    } else if name.starts_with("<jiff::civil::time::") {
        Wanted::Time
    } else if name.starts_with("<jiff::") {
        Wanted::OtherTime
    } else if name.starts_with("serde::private::de::content::ContentVisitor") {
        Wanted::Hidden
    } else {
        Wanted::Other
    }
}

/// Whether the visitor comes from `#[derive(Deserialize)]`.
pub(crate) fn is_derived<V>() -> bool {
    type_name::<V>().contains("::__Visitor")
}

#[inline(always)]
pub(crate) fn is_decimal<T: ?Sized>() -> bool {
    type_name::<T>().ends_with("rust_decimal::decimal::Decimal")
}

/// Whether it is a date, or a date and time, with no offset.
#[inline(always)]
pub(crate) fn is_date<T: ?Sized>() -> bool {
    type_name::<T>().starts_with("jiff::civil::date")
}

/// Whether a string that it writes is sure to be text.
#[inline(always)]
pub(crate) fn is_text<T: ?Sized>() -> bool {
    let name = type_name::<T>();
    name.ends_with("String")
        || name.ends_with("String>")
        || name.ends_with("str")
        || name.ends_with("str>")
        || name.ends_with("serde_json::value::Value")
}

#[inline(always)]
pub(crate) fn is_optional_text<T>() -> bool {
    type_name::<T>().starts_with("core::option::Option<") && is_text::<T>()
}

/// Whether it is one of serde_json's own types.
#[cfg(any(feature = "postgres", feature = "sqlite"))]
#[inline(always)]
pub(crate) fn is_json<T>() -> bool {
    type_name::<T>().starts_with("serde_json::")
}

#[cfg(any(feature = "postgres", feature = "sqlite"))]
#[inline(always)]
pub(crate) fn is_ignored<T>() -> bool {
    type_name::<T>().ends_with("::IgnoredAny")
}
