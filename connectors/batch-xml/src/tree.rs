//! A piece of XML in memory.

use std::ops::Range;

use batch_core::connect::{BadRecord, Unskippable, quoted};
use batch_core::{Error, Result, bail};
use quick_xml::escape::resolve_predefined_entity;
use quick_xml::events::{BytesRef, BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use crate::names::{binds, split};

pub const MOST_DEPTH: usize = 128;

/// Elements and attributes in the order of the text. It is used again and again.
#[derive(Default)]
pub struct Tree {
    pub parts: Vec<Part>,
    /// All names and values.
    chars: String,
    /// The innermost element that has not ended.
    pub open: Option<usize>,
}

pub struct Part {
    /// Where its name starts, where the local part does, and where both end.
    name: [usize; 3],
    text: Range<usize>,
    pub parent: Option<usize>,
    /// The first part after it that is not in it.
    end: usize,
    pub is_attribute: bool,
    pub has_elements: bool,
}

impl Tree {
    /// Elements may be left open.
    pub fn parse(&mut self, text: &str) -> Result<()> {
        self.parts.clear();
        self.chars.clear();
        self.open = None;
        let (mut reader, mut depth) = (Reader::from_str(text), 0);
        loop {
            match reader.read_event().map_err(malformed)? {
                Event::Start(_) if depth == MOST_DEPTH => {
                    bail!(BadRecord::new(
                        None,
                        format!("nested more than {MOST_DEPTH} levels deep"),
                        None
                    ))
                }
                Event::Start(tag) => self.enter(&tag).map(|()| depth += 1)?,
                Event::Empty(tag) => self.enter(&tag).map(|()| self.leave())?,
                Event::End(_) => {
                    depth -= 1;
                    self.leave();
                }
                Event::Text(text) => self.add_text(&text.xml10_content()),
                Event::CData(text) => self.add_text(&text.xml10_content()),
                Event::GeneralRef(reference) => self.add_reference(&reference)?,
                Event::Eof => return Ok(()),
                _ => {}
            }
        }
    }

    #[inline]
    fn add(&mut self, name: &str, is_attribute: bool) {
        let (start, end) = (self.chars.len(), self.chars.len() + name.len());
        self.chars.push_str(name);
        let (name, last) = (
            [start, end - split(name).1.len(), end],
            if is_attribute { self.parts.len() + 1 } else { usize::MAX },
        );
        self.parts.push(Part {
            name,
            text: end..end,
            parent: self.open,
            end: last,
            is_attribute,
            has_elements: false,
        });
    }

    #[inline]
    fn enter(&mut self, tag: &BytesStart) -> Result<()> {
        let element = self.parts.len();
        self.open.inspect(|&parent| self.parts[parent].has_elements = true);
        self.add(tag.name().into_inner(), false);
        self.open = Some(element);
        if !tag.attributes_raw().is_empty() {
            self.add_attributes(tag)?;
            self.parts[element].text = self.chars.len()..self.chars.len();
        }
        Ok(())
    }

    fn add_attributes(&mut self, tag: &BytesStart) -> Result<()> {
        for attribute in tag.attributes() {
            let attribute = attribute.map_err(bad)?;
            let (index, value) = (
                self.parts.len(),
                attribute.normalized_value(XmlVersion::Implicit1_0).map_err(bad)?,
            );
            self.add(attribute.key.into_inner(), true);
            self.chars.push_str(&value);
            self.parts[index].text.end = self.chars.len();
        }
        Ok(())
    }

    #[inline]
    fn leave(&mut self) {
        let end = self.parts.len();
        let Some(element) = self.open.map(|open| &mut self.parts[open]) else { return };
        (element.end, self.open) = (end, element.parent);
    }

    /// Only that of an element without others in it is ever asked for.
    #[inline]
    fn add_text(&mut self, text: &str) {
        if let Some(element) =
            self.open.map(|open| &mut self.parts[open]).filter(|element| !element.has_elements)
        {
            self.chars.push_str(text);
            element.text.end = self.chars.len();
        }
    }

    fn add_reference(&mut self, reference: &BytesRef) -> Result<()> {
        match (reference.resolve_char_ref().map_err(bad)?, resolve_predefined_entity(reference)) {
            (Some(character), _) => self.add_text(character.encode_utf8(&mut [0; 4])),
            (None, Some(text)) => self.add_text(text),
            (None, None) => {
                let problem =
                    "it has an entity that XML does not define; write the character itself";
                bail!(BadRecord::new(
                    None,
                    problem,
                    Some(format!(": {}", quoted(&format!("&{};", &**reference))))
                ));
            }
        }
        Ok(())
    }

    #[inline]
    pub fn name(&self, part: usize) -> &str {
        let [start, _, end] = self.parts[part].name;
        &self.chars[start..end]
    }

    #[inline]
    pub fn local_name(&self, part: usize) -> &str {
        let [_, start, end] = self.parts[part].name;
        &self.chars[start..end]
    }

    #[inline]
    pub fn text(&self, part: usize) -> &str {
        &self.chars[self.parts[part].text.clone()]
    }

    /// Its attributes, and then its elements.
    #[inline]
    pub fn children(&self, part: usize) -> impl Iterator<Item = usize> {
        let end = self.parts[part].end.min(self.parts.len());
        let within = move |child: usize| (child < end).then_some(child);
        std::iter::successors(within(part + 1), move |&child| within(self.parts[child].end))
    }

    pub fn last_element(&self) -> Option<usize> {
        self.parts.iter().rposition(|part| !part.is_attribute)
    }

    /// What `prefix` stands for at a `part`, if this tree says.
    pub fn uri(&self, part: usize, prefix: &str) -> Option<&str> {
        let lineage = std::iter::successors(Some(part), |&part| self.parts[part].parent);
        let mut attributes = lineage.flat_map(|part| {
            self.children(part).take_while(|&child| self.parts[child].is_attribute)
        });
        attributes
            .find(|&attribute| binds(self.name(attribute), prefix))
            .map(|binding| self.text(binding))
    }
}

#[cold]
fn bad(error: impl std::fmt::Display) -> Error {
    BadRecord::new(None, "not valid XML", Some(format!(": {error}"))).into()
}

/// A tag that is missing may have joined two records.
#[cold]
fn malformed(error: quick_xml::Error) -> Error {
    match error {
        quick_xml::Error::IllFormed(quick_xml::errors::IllFormedError::UnclosedReference) => {
            BadRecord::new(None, "it has an `&` by itself; write `&amp;`", None).into()
        }
        other => Unskippable(format!(
            "this record is not well-formed, so where it ends is in doubt: {other}"
        ))
        .into(),
    }
}
