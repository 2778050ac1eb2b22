//! The identity of a step: the jobs and labels around it, its name, and its loop keys.
//!
//! It is written as a path, such as `publish/again/notify` or `region[east]/load[3]`. A key is
//! attached to the first name inside its loop.

use serde_json::Value as Json;

use super::Node;

/// Longer keys are shortened; a loop's stored plan keeps them apart all the same.
const LONGEST_KEY: usize = 96;

/// A place in a job where steps can be called.
#[derive(Clone, Debug, Default)]
pub(crate) struct Scope {
    prefix: String,
    keys: String,
}

impl Scope {
    pub fn path_of(&self, name: &str) -> String {
        format!("{}{name}{}", self.prefix, self.keys)
    }

    pub fn inside(&self, name: &str) -> Self {
        Self { prefix: self.path_of(name) + "/", keys: String::new() }
    }

    pub fn with_key(&self, key: &str) -> Self {
        Self { prefix: self.prefix.clone(), keys: format!("{}[{key}]", self.keys) }
    }
}

/// A loop key as it stands in a path: on one line, and with no brackets.
pub(crate) fn key_text(key: &Json) -> String {
    let text = key.as_str().map_or_else(|| key.to_string(), str::to_owned);
    let excess = text.chars().count().saturating_sub(LONGEST_KEY);
    let tail = text.chars().skip(excess).map(|c| match c {
        '[' => '(',
        ']' => ')',
        c if c.is_control() => ' ',
        c => c,
    });
    (excess > 0).then_some('…').into_iter().chain(tail).collect()
}

pub(crate) fn keys_of(path: &str) -> impl Iterator<Item = &str> {
    path.split(['[', ']']).skip(1).step_by(2)
}

/// The path as the graph knows it: `load[3]` becomes `load[]`.
pub(crate) fn blank_keys(path: &str) -> String {
    path.split(['[', ']']).step_by(2).collect::<Vec<_>>().join("[]")
}

/// Whether an operator's `name` means the step at `path`: by its whole path, by its path without
/// keys, or by any run of whole names in that, such as a label or the step's own name.
pub(crate) fn matches_step(name: &str, path: &str) -> bool {
    let within = |path: &str| format!("/{path}/").contains(&format!("/{name}/"));
    within(&blank_keys(path).replace("[]", "")) || (name.contains('[') && within(path))
}

/// Whether the last of `calls`, which share a scope, has the name of an earlier one.
pub const fn is_repeated(calls: &[Node]) -> bool {
    const fn name(node: &Node) -> &str {
        match node {
            Node::Step(step) => step.name,
            Node::Job(job) => job.name,
            _ => "",
        }
    }
    let [earlier @ .., last] = calls else { return false };
    let mut index = 0;
    while index < earlier.len() && !same_name(name(&earlier[index]), name(last)) {
        index += 1;
    }
    index < earlier.len()
}

/// `==`, at compile time.
pub(crate) const fn same_name(a: &str, b: &str) -> bool {
    let (a, b) = (a.as_bytes(), b.as_bytes());
    let mut index = 0;
    while index < a.len() && a.len() == b.len() && a[index] == b[index] {
        index += 1;
    }
    index == a.len() && index == b.len()
}
