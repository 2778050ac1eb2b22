//! Following a field's path through a record and its ancestors.

use std::borrow::Cow;
use std::collections::HashMap;

use batch_core::rows::{Cell, CellError, Form, Memo, Node, Problem, Wanted};

use crate::names::{is_alike, split, uri_of};
use crate::tree::Tree;

/// The name of an element's own text.
pub const TEXT: &str = "$text";

pub struct Document<'a> {
    pub record: &'a Tree,
    pub ancestors: &'a Tree,
    pub namespaces: &'a [(String, String)],
}

/// An element or attribute.
#[derive(Clone, Copy)]
struct At<'a>(&'a Tree, usize);

/// All that a path has led to.
pub struct Found<'a> {
    document: &'a Document<'a>,
    first: At<'a>,
    others: Vec<At<'a>>,
    /// Whether its attributes are left out.
    is_text: bool,
}

impl<'a> Document<'a> {
    pub fn root(&'a self) -> Found<'a> {
        self.one(At(self.record, 0))
    }

    #[inline]
    fn one(&'a self, first: At<'a>) -> Found<'a> {
        Found { document: self, first, others: Vec::new(), is_text: false }
    }

    #[inline]
    fn all(&'a self, mut found: impl Iterator<Item = At<'a>>) -> Option<Found<'a>> {
        let mut all = self.one(found.next()?);
        found.for_each(|other| all.others.push(other));
        Some(all)
    }

    fn parent(&self, At(tree, part): At<'a>) -> Option<At<'a>> {
        let above = self.ancestors.open.filter(|_| std::ptr::eq(tree, self.record));
        tree.parts[part]
            .parent
            .map(|parent| At(tree, parent))
            .or(above.map(|parent| At(self.ancestors, parent)))
    }

    fn uri(&self, At(tree, part): At<'a>) -> Option<&'a str> {
        let prefix = split(tree.name(part)).0;
        tree.uri(part, prefix).or_else(|| self.ancestors.uri(self.ancestors.open?, prefix))
    }

    /// The children that a `step` names: elements before attributes, and the exact name before one like it.
    fn step(&'a self, from: &[At<'a>], step: &str) -> Result<Option<Found<'a>>, CellError> {
        let name = step.trim_start_matches('@');
        let uri =
            uri_of(name, self.namespaces).map_err(|error| Problem::Unfit(error.to_string()))?;
        let local = split(name).1;
        let find = |(is_exact, is_attribute): (bool, bool)| {
            let children = from.iter().flat_map(|at| at.children());
            self.all(children.filter(|&child| {
                let At(tree, part) = child;
                tree.parts[part].is_attribute == is_attribute
                    && if is_exact {
                        tree.local_name(part) == local
                    } else {
                        is_alike(tree.local_name(part), local)
                    }
                    && (uri.is_none() || self.uri(child) == uri)
            }))
        };
        let ways = [(true, false), (true, true), (false, false), (false, true)];
        Ok(ways
            .into_iter()
            .filter(|(_, is_attribute)| *is_attribute || name == step)
            .find_map(find))
    }
}

impl<'a> At<'a> {
    /// Without the attributes that only speak of XML.
    fn children(self) -> impl Iterator<Item = Self> {
        let Self(tree, part) = self;
        let is_data = move |&child: &usize| {
            !tree.parts[child].is_attribute
                || !matches!(split(tree.name(child)), ("xmlns" | "xsi", _) | ("", "xmlns"))
        };
        tree.children(part).filter(is_data).map(move |child| Self(tree, child))
    }

    fn is_nil(self) -> bool {
        let Self(tree, part) = self;
        let mut attributes =
            tree.children(part).take_while(|&child| tree.parts[child].is_attribute);
        attributes.any(|at| {
            tree.name(at).ends_with(":nil") && matches!(tree.text(at).trim(), "true" | "1")
        })
    }
}

impl<'a> Found<'a> {
    #[inline]
    fn only(&self) -> Result<At<'a>, CellError> {
        match self.others.len() {
            0 => Ok(self.first),
            more => Err(CellError::expected(format!(
                "one element, not {} (a `Vec` takes any number)",
                more + 1
            ))),
        }
    }

    fn each(&self) -> impl Iterator<Item = At<'a>> {
        std::iter::once(self.first).chain(self.others.iter().copied())
    }

    #[inline(never)]
    fn follow(&self, path: &str) -> Result<Option<Self>, CellError> {
        let (document, mut found) = (self.document, self.document.one(self.first));
        for step in path.split('/') {
            let next = match step {
                ".." => document.parent(found.first).map(|parent| document.one(parent)),
                TEXT => Some(Self { is_text: true, ..found }),
                _ if found.others.is_empty() => document.step(&[found.first], step)?,
                _ => document.step(&Vec::from_iter(found.each()), step)?,
            };
            let Some(next) = next else { return Ok(None) };
            found = next;
        }
        Ok(Some(found))
    }
}

impl Node for Found<'_> {
    const IS_UNIFORM: bool = false;

    fn form(&self) -> Form {
        match self.others.is_empty() {
            false => Form::List,
            true if self.is_text || self.first.children().next().is_none() => Form::Plain,
            true => Form::Record,
        }
    }

    fn is_null(&self, wanted: Wanted) -> bool {
        let At(tree, part) = self.first;
        let is_blank = || {
            wanted == Wanted::Other
                && self.form() == Form::Plain
                && !tree.parts[part].has_elements
                && tree.text(part).trim().is_empty()
        };
        self.others.is_empty() && (self.first.is_nil() || is_blank())
    }

    #[inline]
    fn cell(&self, _: Wanted) -> Result<Cell<'_>, CellError> {
        let At(tree, part) = self.only()?;
        match tree.parts[part].has_elements {
            false if tree.text(part).is_empty() && self.first.is_nil() => {
                Err(CellError::expected("a value, not nil (an `Option` takes either)"))
            }
            true => {
                Err(CellError::expected("text, not elements (a struct or a path goes into them)"))
            }
            false => Ok(Cell::Text(tree.text(part).into())),
        }
    }

    fn items(&self) -> Result<impl Iterator<Item = Self>, CellError> {
        Ok(self.each().map(|item| Self { is_text: self.is_text, ..self.document.one(item) }))
    }

    fn entries(&self) -> Result<Vec<(Cow<'_, str>, Self)>, CellError> {
        let (mut entries, mut places) = (Vec::<(Cow<str>, Self)>::new(), HashMap::new());
        let at @ At(tree, part) = self.only()?;
        for child @ At(_, index) in at.children() {
            let (name, is_attribute) = (tree.local_name(index), tree.parts[index].is_attribute);
            match *places.entry((name, is_attribute)).or_insert(entries.len()) {
                place if place < entries.len() => entries[place].1.others.push(child),
                _ => entries.push((
                    if is_attribute { format!("@{name}").into() } else { name.into() },
                    self.document.one(child),
                )),
            }
        }
        if !tree.parts[part].has_elements && !tree.text(part).trim().is_empty() {
            entries.push((TEXT.into(), Self { is_text: true, ..self.document.one(at) }));
        }
        Ok(entries)
    }

    #[inline]
    fn field(&self, path: &str, _: &Memo) -> Result<Option<Self>, CellError> {
        let At(tree, part) = self.only()?;
        let named = tree
            .children(part)
            .filter(|&child| tree.local_name(child) == path && !tree.parts[child].is_attribute);
        match self.document.all(named.map(|child| At(tree, child))) {
            Some(found) => Ok(Some(found)),
            None => self.follow(path),
        }
    }
}
