//! Matching the steps of a path to the names in a file.

use batch_core::rows::find_name;
use batch_core::{Context, Result};

/// A name's prefix, which may be empty, and the rest.
#[inline]
pub fn split(name: &str) -> (&str, &str) {
    name.bytes()
        .position(|byte| byte == b':')
        .map_or(("", name), |at| (&name[..at], &name[at + 1..]))
}

/// Whether two local names are the same but for case, `_` and `-`.
#[inline]
pub fn is_alike(found: &str, wanted: &str) -> bool {
    found == wanted || find_name(found, &[wanted]).is_some()
}

/// The namespace that a `step` asks for, if any, among those that the user has `declared`.
pub fn uri_of<'a>(step: &str, declared: &'a [(String, String)]) -> Result<Option<&'a str>> {
    let prefix = Some(split(step).0).filter(|prefix| !prefix.is_empty());
    let find = |prefix| {
        let found = declared.iter().find(|(known, _)| known == prefix).map(|(_, uri)| uri.as_str());
        found.with_context(|| format!("the prefix of `{step}` is not declared; drop it, or add `.namespace({prefix:?}, ..)`"))
    };
    prefix.map(find).transpose()
}

/// Whether `attribute` binds this `prefix`, or the default namespace if that is empty.
pub fn binds(attribute: &str, prefix: &str) -> bool {
    split(attribute) == if prefix.is_empty() { ("", "xmlns") } else { ("xmlns", prefix) }
}
