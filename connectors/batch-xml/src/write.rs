//! Items as elements.

use std::ops::Range;

use batch_core::connect::format::{Columns, Envelope, Output, Style, WriteFormat};
use batch_core::connect::quoted;
use batch_core::rows::{Cell, CellError, CellSink, Label, Parts, Problem, write};
use batch_core::{Result, ensure};
use serde::Serialize;

use crate::element::TEXT;

/// The format of [`Xml::create`](crate::Xml::create).
#[derive(Clone, Debug, Serialize)]
pub struct XmlOutput {
    /// The elements around the records, from the root on.
    envelope: Vec<String>,
    record: String,
    pub(crate) namespaces: Vec<(String, String)>,
}

impl XmlOutput {
    pub(crate) fn new(records: &str) -> Self {
        let mut envelope = Vec::from_iter(records.trim_matches('/').split('/').map(String::from));
        Self { record: envelope.pop().unwrap_or_default(), envelope, namespaces: Vec::new() }
    }

    /// All that comes before the first record.
    pub(crate) fn open(&self, header: Option<&impl Serialize>) -> Result<String> {
        let mut out = Vec::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n");
        Writer::new(&mut out, &self.namespaces).run(|writer| {
            writer.enter(0, &self.envelope[0])?;
            for (prefix, uri) in &self.namespaces {
                writer.attribute(
                    1,
                    format!("xmlns:{prefix}").trim_end_matches(':'),
                    &Cell::Text(uri.into()),
                )?;
            }
            header.map(|header| write(header, writer)).transpose()?;
            let depth = self
                .envelope
                .iter()
                .try_fold(0, |depth, name| writer.stay_in(depth, name).map(|()| depth + 1))?;
            writer.leave_to(depth);
            Ok(())
        })?;
        Ok(String::from_utf8(out)? + "\n")
    }
}

impl Envelope for XmlOutput {
    fn check(&self, _: &Style) -> Result<()> {
        ensure!(
            !self.envelope.is_empty(),
            "the path of the records must start with the root, as `payments/payment` does"
        );
        self.open(None::<&()>).map(drop)
    }

    fn opening(&self, _: &Columns, _: &Style) -> Result<String> {
        self.open(None::<&()>)
    }

    fn closing(&self) -> String {
        self.envelope.iter().rev().map(|name| format!("</{name}>")).chain(["\n".into()]).collect()
    }
}

impl<T: Serialize> WriteFormat<T> for XmlOutput {
    #[inline]
    fn encode(&self, item: &T, _: &Style, out: &mut Output) -> Result<()> {
        Writer::new(&mut out.bytes, &self.namespaces).run(|writer| {
            writer.enter(0, &self.record).and_then(|()| write(item, writer))?;
            writer.leave_to(0);
            writer.out.push(b'\n');
            Ok(())
        })
    }
}

/// An element stays open until a path leads elsewhere, so that fields next to each other can share it.
struct Writer<'a> {
    out: &'a mut Vec<u8>,
    namespaces: &'a [(String, String)],
    open: Vec<Open>,
    /// How many elements an item's fields are in.
    depth: usize,
    /// The innermost field that has failed, and its value.
    fault: Option<(String, Option<String>)>,
}

/// Places in the output.
struct Open {
    name: Range<usize>,
    /// The `>` of its start tag.
    tag_end: usize,
    /// Whether it is only there for a longer path, so that a field may still give it text.
    is_vacant: bool,
}

impl<'a> Writer<'a> {
    #[inline]
    fn new(out: &'a mut Vec<u8>, namespaces: &'a [(String, String)]) -> Self {
        Self { out, namespaces, open: Vec::with_capacity(8), depth: 1, fault: None }
    }

    #[inline]
    fn run(mut self, work: impl FnOnce(&mut Self) -> Result<(), CellError>) -> Result<()> {
        work(&mut self).map_err(|error| match self.fault {
            Some((field, found)) => error.blame(Some(&field), found.as_deref()),
            None => error.blame(None, None),
        })
    }

    #[inline]
    fn check(&self, name: &str) -> Result<(), CellError> {
        let is_letter = |c: char| {
            c.is_ascii_alphabetic()
                || (c >= 'À' && c.is_alphabetic() && !('\u{2190}'..'\u{2c00}').contains(&c))
        };
        let is_plain = |name: &str| {
            name.starts_with(|first: char| is_letter(first) || first == '_')
                && name.chars().all(|c| is_letter(c) || matches!(c, '0'..='9' | '_' | '-' | '.'))
        };
        let is_declared = |prefix| {
            ["xml", "xmlns"].contains(&prefix)
                || self.namespaces.iter().any(|(known, _)| known == prefix)
        };
        if is_plain(name)
            || name
                .split_once(':')
                .is_some_and(|(prefix, local)| is_declared(prefix) && is_plain(local))
        {
            return Ok(());
        }
        Err(Problem::Unfit(format!(
            "{} is no name in XML, or its prefix is not declared; rename it",
            quoted(name)
        ))
        .into())
    }

    #[inline]
    fn leave_to(&mut self, depth: usize) {
        while self.open.len() > depth
            && let Some(Open { name, .. }) = self.open.pop()
        {
            self.out.extend_from_slice(b"</");
            self.out.extend_from_within(name);
            self.out.push(b'>');
        }
    }

    /// Starts an element inside the first `depth` that are open.
    #[inline]
    fn enter(&mut self, depth: usize, name: &str) -> Result<(), CellError> {
        self.check(name)?;
        self.leave_to(depth);
        self.out.push(b'<');
        self.out.extend_from_slice(name.as_bytes());
        let tag_end = self.out.len();
        self.out.push(b'>');
        self.open.push(Open { name: tag_end - name.len()..tag_end, tag_end, is_vacant: false });
        Ok(())
    }

    fn is_open(&self, depth: usize, name: &str) -> bool {
        self.open.get(depth).is_some_and(|open| self.out[open.name.clone()] == *name.as_bytes())
    }

    /// The same, unless that element is open there.
    fn stay_in(&mut self, depth: usize, name: &str) -> Result<(), CellError> {
        if !self.is_open(depth, name) {
            self.enter(depth, name)?;
            self.open[depth].is_vacant = true;
        }
        Ok(())
    }

    /// Writes a field of the innermost of the first `depth` open elements.
    #[inline]
    fn field(&mut self, depth: usize, path: &str, cell: &Cell) -> Result<(), CellError> {
        self.put(depth, path, cell).inspect_err(|_| {
            self.fault.get_or_insert_with(|| (path.into(), cell.text().ok().map(Into::into)));
        })
    }

    #[inline]
    fn put(&mut self, mut depth: usize, mut path: &str, cell: &Cell) -> Result<(), CellError> {
        if matches!(cell, Cell::Null) || matches!(cell, Cell::Json(json) if json == "[]") {
            return Ok(());
        }
        while let Some(slash) = path.bytes().position(|byte| byte == b'/') {
            self.stay_in(depth, &path[..slash])?;
            (depth, path) = (depth + 1, &path[slash + 1..]);
        }
        match (path.strip_prefix('@'), cell.parts()?) {
            (Some(name), Parts::Plain) => self.attribute(depth, name, cell),
            (None, Parts::Plain) if path == TEXT => {
                self.leave_to(depth);
                escape(cell, false, self.out)
            }
            (None, Parts::List(items)) => {
                items.iter().try_for_each(|item| self.element(depth, path, item, item.parts()?))
            }
            (None, parts) => self.element(depth, path, cell, parts),
            (Some(_), _) => Err(Problem::Nested.into()),
        }
    }

    #[inline]
    fn element(
        &mut self,
        depth: usize,
        name: &str,
        cell: &Cell,
        parts: Parts,
    ) -> Result<(), CellError> {
        match self.open.len() == depth + 1
            && self.open[depth].is_vacant
            && self.is_open(depth, name)
        {
            true => self.open[depth].is_vacant = false,
            false => self.enter(depth, name)?,
        }
        match parts {
            Parts::Record(fields) => {
                fields.iter().try_for_each(|(path, cell)| self.field(depth + 1, path, cell))
            }
            Parts::Plain if *cell != Cell::Null => escape(cell, false, self.out),
            _ => Err(CellError::expected(
                "a list of values or structs, with no `None` or list among them",
            )),
        }
    }

    fn attribute(&mut self, depth: usize, name: &str, cell: &Cell) -> Result<(), CellError> {
        self.check(name)?;
        let (mut text, Open { name: element, tag_end, .. }) =
            (Vec::from(format!(" {name}=\"")), &self.open[depth - 1]);
        if memchr::memmem::find(&self.out[element.end..*tag_end], &text).is_some() {
            return Err(Problem::Unfit(format!(
                "an element would have the attribute `{name}` twice"
            ))
            .into());
        }
        escape(cell, true, &mut text)?;
        text.push(b'"');
        let (at, len) = (*tag_end, text.len());
        self.out.splice(at..at, text);
        self.open[depth - 1].tag_end += len;
        for Open { name, tag_end, .. } in &mut self.open[depth..] {
            (*name, *tag_end) = (name.start + len..name.end + len, *tag_end + len);
        }
        Ok(())
    }
}

impl CellSink for Writer<'_> {
    const NESTS: bool = true;

    #[inline]
    fn cell(&mut self, label: Label, cell: &Cell) -> Result<(), CellError> {
        let is_only = self.open.last().is_some_and(|last| last.tag_end + 1 == self.out.len());
        let path = label.name.as_str().or(is_only.then_some(TEXT));
        self.field(
            self.depth,
            path.ok_or_else(|| {
                Problem::Unfit("elements need names, so write structs, not tuples".into())
            })?,
            cell,
        )
    }

    fn variant(&mut self, name: &str) -> Result<(), CellError> {
        self.enter(self.depth, name).map(|()| self.depth += 1)
    }
}

#[inline]
fn escape(cell: &Cell, is_attribute: bool, out: &mut Vec<u8>) -> Result<(), CellError> {
    cell.spell_plainly(|text| {
        if !text.bytes().fold(false, |any, byte| {
            any | matches!(byte, ..b' ' | b'<' | b'>' | b'&' | b'"' | 0xef)
        }) {
            out.extend_from_slice(text.as_bytes());
            return Ok(());
        }
        for character in text.chars() {
            let mut own = [0; 4];
            let spelling = match character {
                '<' => "&lt;",
                '>' => "&gt;",
                '&' => "&amp;",
                '"' if is_attribute => "&quot;",
                // A reader would change these.
                '\r' => "&#13;",
                '\n' if is_attribute => "&#10;",
                '\t' if is_attribute => "&#9;",
                '\0'..='\x08' | '\x0b' | '\x0c' | '\x0e'..='\x1f' | '\u{fffe}' | '\u{ffff}' => {
                    return Err(CellError::expected(format!(
                        "text that XML can hold, without U+{:04X}",
                        character as u32
                    )));
                }
                _ => character.encode_utf8(&mut own),
            };
            out.extend_from_slice(spelling.as_bytes());
        }
        Ok(())
    })?
}
