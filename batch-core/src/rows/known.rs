//! The types that serde has no word for. Their names, or their visitors', give them away at compile
//! time, so that users need no wrapper types. The tests of `rows` fail if one is renamed.

use std::any::type_name;

use super::Kind;

/// What a visitor makes of a string, if it is more than text.
#[inline(always)]
pub fn wanted_by<V>() -> Kind {
    let name = type_name::<V>();
    match name.strip_prefix("<") {
        Some(owner) => time_kind(owner),
        None if name.starts_with("rust_decimal::") => Kind::Decimal,
        None => Kind::Unknown,
    }
}

/// What the string is that a `T` writes.
#[inline(always)]
pub fn written_by<T: ?Sized>() -> Kind {
    let name = type_name::<T>();
    if name.ends_with("rust_decimal::decimal::Decimal") {
        Kind::Decimal
    } else if is_text::<T>() {
        Kind::Text
    } else {
        time_kind(name)
    }
}

#[inline(always)]
fn time_kind(name: &str) -> Kind {
    if name.starts_with("jiff::civil::date::") {
        Kind::Date
    } else if name.starts_with("jiff::civil::datetime::") {
        Kind::DateTime
    } else if name.starts_with("jiff::civil::time::") {
        Kind::Time
    } else if name.starts_with("jiff::timestamp::") {
        Kind::Timestamp
    } else {
        Kind::Unknown
    }
}

/// What a visitor wants that describes itself in these `words`.
pub fn described_by(words: &str) -> Kind {
    let bits = |digits: &str| if digits == "size" { Ok(64) } else { digits.parse() };
    match (words, words.split_at_checked(1).map(|(letter, digits)| (letter, bits(digits)))) {
        (_, Some(("f", Ok(bits)))) => Kind::Float { bits },
        (_, Some((letter @ ("i" | "u"), Ok(bits)))) => {
            Kind::Integer { bits, signed: letter == "i" }
        }
        ("a string" | "a character", _) => Kind::Text,
        ("path string", _) => Kind::Path,
        ("a boolean", _) => Kind::Bool,
        ("a date string", _) => Kind::Date,
        ("a datetime string", _) => Kind::DateTime,
        ("a time string", _) => Kind::Time,
        ("a timestamp string" | "a zoned datetime string", _) => Kind::Timestamp,
        ("variant identifier", _) => Kind::Choice(&[]),
        ("any valid JSON value", _) => Kind::Map,
        _ if words.starts_with("a Decimal type") => Kind::Decimal,
        _ => Kind::Unknown,
    }
}

/// Whether the complaint is that of an `untagged` enum.
pub fn is_untagged(complaint: &str) -> bool {
    complaint.starts_with("data did not match any variant")
}

/// Whether the visitor is one of jiff's.
#[inline(always)]
pub fn is_time<V>() -> bool {
    type_name::<V>().starts_with("<jiff::")
}

/// Whether serde keeps the value for a type that it does not tell: under `flatten`, `tag` or `untagged`.
#[inline(always)]
pub fn is_hidden<V>() -> bool {
    type_name::<V>().starts_with("serde::private::de::content::ContentVisitor")
}

/// Whether a string needs no checks on its way to the visitor.
#[inline(always)]
pub fn takes_any_text<V>() -> bool {
    matches!(wanted_by::<V>(), Kind::Unknown) && !is_time::<V>() && !is_hidden::<V>()
}

/// Whether the serializer is the one that writes cells, with no other around it.
#[inline(always)]
pub fn is_cell_writer<S>() -> bool {
    type_name::<S>().starts_with("batch_core::rows::write::Value<")
}

#[inline(always)]
pub fn is_packer<S>() -> bool {
    type_name::<S>().starts_with("&mut batch_core::value::packed::")
}

#[inline(always)]
pub fn is_padded_text<T: ?Sized>() -> bool {
    type_name::<T>().starts_with("batch_core::rows::inline::Padded")
}

/// Whether the visitor comes from `#[derive(Deserialize)]`.
pub fn is_derived<V>() -> bool {
    type_name::<V>().contains("::__Visitor")
}

#[inline(always)]
fn is_text<T: ?Sized>() -> bool {
    let name = type_name::<T>();
    name.ends_with("String")
        || name.ends_with("String>")
        || name.ends_with("str")
        || name.ends_with("str>")
        || name.ends_with("::inline::Text")
        || name.ends_with("::inline::Text>")
        || is_json::<T>()
}

/// Whether `T` takes any text as it stands.
#[inline(always)]
pub fn is_string<T>() -> bool {
    let name = type_name::<T>();
    matches!(
        name.strip_prefix("core::option::Option<")
            .and_then(|inner| inner.strip_suffix(">"))
            .unwrap_or(name),
        "alloc::string::String" | "batch_core::rows::inline::Text"
    )
}

#[inline(always)]
pub fn is_optional_text<T>() -> bool {
    (type_name::<T>().starts_with("core::option::Option<") && is_text::<T>()) || is_dynamic::<T>()
}

#[inline(always)]
pub fn is_dynamic<T>() -> bool {
    type_name::<T>().starts_with("batch_core::rows::dynamic::Value")
}

#[inline(always)]
pub fn is_json<T: ?Sized>() -> bool {
    type_name::<T>().ends_with("serde_json::value::Value")
}

#[inline(always)]
pub fn is_bytes<T: ?Sized>() -> bool {
    let name = type_name::<T>();
    (name.ends_with("vec::Vec<u8>") || name.ends_with("[u8]"))
        && matches!(name.trim_start_matches('&'), "alloc::vec::Vec<u8>" | "[u8]")
}

#[inline(always)]
pub fn is_ignored<T>() -> bool {
    type_name::<T>().ends_with("::IgnoredAny")
}

/// Whether `T` is a `Vec`, a slice or a set, whose length is no part of its type.
pub fn is_list<T: ?Sized>() -> bool {
    let name = type_name::<T>().trim_start_matches('&');
    let kinds = ["::Vec", "::VecDeque", "::HashSet", "::BTreeSet"];
    match name.strip_prefix('[') {
        Some(element) => !element.contains("; "),
        None => name.split('<').next().is_some_and(|path| {
            !path.starts_with('(') && kinds.iter().any(|kind| path.ends_with(kind))
        }),
    }
}
