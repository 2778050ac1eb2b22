//! Records with parts within parts, such as elements of XML, as serde's values.

mod read;

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::OnceLock;

use serde::de::DeserializeOwned;

use self::read::{Reading, Trail};
use super::shape::fields_at;
use super::{Cell, CellError, Kind, Problem, Shape, Spelling, trial};
use crate::pipeline::BadRecord;

/// Where a format may note what a field's name has led to, for the next record.
pub type Memo = OnceLock<Option<usize>>;

/// What a [`Node`] is to a type that takes anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// One cell.
    Plain,
    /// Items.
    List,
    /// Named parts.
    Record,
}

/// What a [`Node`] is being read as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wanted {
    /// Whatever it is.
    Anything,
    /// A string.
    Text,
    /// A number, a struct or the like.
    Other,
}

/// A record, or a part of one.
pub trait Node: Sized {
    /// Whether all records have the same parts. If so, a field that has none is the program's fault.
    const IS_UNIFORM: bool;

    /// What it is.
    fn form(&self) -> Form;

    /// Whether an `Option` of what is `wanted` is `None`.
    fn is_null(&self, wanted: Wanted) -> bool;

    /// Its one value.
    fn cell(&self, wanted: Wanted) -> Result<Cell<'_>, CellError>;

    /// It as a list.
    fn items(&self) -> Result<impl Iterator<Item = Self>, CellError>;

    /// All of its parts, with their names.
    fn entries(&self) -> Result<Vec<(Cow<'_, str>, Self)>, CellError>;

    /// The part that a struct's field or an enum's variant of this `name` stands for.
    fn field(&self, name: &str, memo: &Memo) -> Result<Option<Self>, CellError>;
}

/// Makes items of one type from [`Node`]s, as exactly as a [`Mapping`](super::Mapping) does from rows.
#[derive(Debug)]
pub struct TreeMapping {
    fields: Vec<Part>,
    spelling: Option<Spelling>,
    optional: Vec<String>,
}

/// A struct's field or an enum's variant, as far as it is known before any record.
#[derive(Debug)]
struct Part {
    /// With its aliases.
    names: &'static [&'static str],
    memos: Vec<Memo>,
    /// Whether it is an empty list where the record has nothing for it.
    is_list: bool,
    parts: Vec<Part>,
}

/// A type that contains itself is outlined so many times over.
const MOST_REPEATS: usize = 3;

impl Part {
    fn new(names: &'static [&'static str]) -> Self {
        Self {
            names,
            memos: names.iter().map(|_| Memo::new()).collect(),
            is_list: false,
            parts: Vec::new(),
        }
    }

    /// Those of the part of `T` at `path`, which is inside the kinds `around`.
    fn all<T: DeserializeOwned>(path: &[&str], around: &[Kind]) -> Vec<Self> {
        let kind = Shape::at::<T>(path).kind;
        let groups = match kind {
            _ if around.iter().filter(|outer| **outer == kind).count() >= MOST_REPEATS => {
                Vec::new()
            }
            Kind::Choice(variants) => variants.chunks(1).collect(),
            _ => fields_at::<T>(path),
        };
        let part = |names: &'static [&'static str]| {
            let path = [path, &names[..1]].concat();
            let Shape { list, optional, .. } = Shape::at::<T>(&path);
            Self {
                is_list: list && !optional,
                parts: Self::all::<T>(&path, &[around, &[kind]].concat()),
                ..Self::new(names)
            }
        };
        groups.into_iter().map(part).collect()
    }

    fn add_names(parts: &[Self], names: &mut Vec<&'static str>) {
        for part in parts {
            names.extend(part.names);
            Self::add_names(&part.parts, names);
        }
    }
}

impl TreeMapping {
    /// For items of type `T`, which is then what [`read`](Self::read) must be asked for. `spelling` and
    /// `optional` are as in a [`Heading`](super::Heading).
    pub fn new<T: DeserializeOwned>(spelling: Option<&Spelling>, optional: &[String]) -> Self {
        Self {
            fields: Part::all::<T>(&[], &[]),
            spelling: spelling.cloned(),
            optional: optional.into(),
        }
    }

    /// The names of the type's fields, at any depth.
    pub fn names(&self) -> Vec<&'static str> {
        let mut names = Vec::new();
        Part::add_names(&self.fields, &mut names);
        names
    }

    /// The item that `node` is, or an error that has the path of the field at fault.
    #[inline]
    pub fn read<T: DeserializeOwned>(&self, node: impl Node) -> anyhow::Result<T> {
        let trail = RefCell::default();
        let item =
            T::deserialize(Reading { node, parts: &self.fields, mapping: self, trail: &trail });
        trial::forget_hidden();
        item.map_err(|error| blame(error, trail.into_inner()))
    }
}

#[cold]
fn blame(error: CellError, Trail { mut path, found }: Trail) -> anyhow::Error {
    path.reverse();
    if let Problem::Missing(field) = error.problem() {
        path.push((*field).into());
        return BadRecord::new(
            Some(&path.join("/")),
            "the record lacks it; if it may, make the field an `Option`",
            None,
        )
        .into();
    }
    error.blame(Some(path.join("/")).filter(|path| !path.is_empty()).as_deref(), found.as_deref())
}
