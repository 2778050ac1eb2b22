//! A COBOL copybook as a tree of fields.
//!
//! Offsets are those of the longest record. A table that DEPENDING ON has shortened leaves a gap in them.

mod clauses;
mod parse;
pub mod read;
mod words;
pub mod write;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::number::Number;
use crate::rows::{Cell, CellError};

/// It is stored as its text.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Copybook(Arc<Parsed>);

#[derive(Debug)]
pub struct Parsed {
    text: String,
    /// The record is the first. Each comes before its parts.
    items: Vec<Item>,
    has_views: bool,
    has_counters: bool,
}

#[derive(Debug, Default)]
struct Item {
    /// `None` for FILLER.
    name: Option<String>,
    parent: usize,
    /// Of its first occurrence.
    start: usize,
    width: usize,
    content: Content,
    occurs: Option<Occurs>,
    /// Whether it redefines the item before it, and whether it does or is redefined.
    redefines: bool,
    is_view: bool,
    /// Whether any DEPENDING ON is in it.
    varies: bool,
    /// Its VALUE.
    initial: Option<Cell<'static>>,
    parts: Vec<usize>,
    /// By their [`key`]s, its parts, and whatever they hold outside tables. `None` where two share one.
    names: HashMap<Vec<u8>, Option<usize>>,
}

#[derive(Clone, Debug, Default)]
enum Content {
    #[default]
    Group,
    Text {
        is_right: bool,
        is_double: bool,
    },
    /// With its number of decimals.
    Number(Number, i32),
}

#[derive(Clone, Debug)]
struct Occurs {
    least: usize,
    most: usize,
    counter: Option<usize>,
}

impl From<Copybook> for String {
    fn from(book: Copybook) -> Self {
        book.0.text.clone()
    }
}

impl TryFrom<String> for Copybook {
    type Error = anyhow::Error;

    fn try_from(text: String) -> anyhow::Result<Self> {
        parse::parse(text).map(|parsed| Self(Arc::new(parsed)))
    }
}

impl Copybook {
    pub fn width(&self) -> usize {
        self.0.items[0].width
    }

    pub fn numbers(&self) -> impl Iterator<Item = &Number> {
        self.0.items.iter().filter_map(|item| {
            if let Content::Number(number, _) = &item.content { Some(number) } else { None }
        })
    }

    pub fn has_double_bytes(&self) -> bool {
        self.0
            .items
            .iter()
            .any(|item| matches!(item.content, Content::Text { is_double: true, .. }))
    }
}

/// What all spellings of a name have in common.
fn letters(name: &str) -> impl Iterator<Item = u8> {
    name.bytes()
        .filter(|byte| !matches!(byte, b'-' | b'_' | b' '))
        .map(|byte| byte.to_ascii_lowercase())
}

fn key(name: &str) -> Vec<u8> {
    letters(name).collect()
}

impl Item {
    /// With all of its occurrences.
    fn extent(&self) -> usize {
        self.width * self.occurs.as_ref().map_or(1, |occurs| occurs.most)
    }
}

/// Gives the value of a counter, which follows these gaps.
type Counter<'a> = &'a dyn Fn(&Item, &[Range<usize>]) -> Result<Cell<'static>, CellError>;

impl Parsed {
    /// The parts of a group, with each set of views together.
    fn sets<'a>(&'a self, group: &'a Item) -> impl Iterator<Item = &'a [usize]> {
        group.parts.chunk_by(|_, next| self.items[*next].redefines)
    }

    fn find(&self, group: &Item, name: &str) -> Result<Option<usize>, CellError> {
        let ambiguous = || {
            let problem = format!(
                "the copybook has `{name}` more than once; give its group a struct of its own"
            );
            crate::rows::Problem::Unfit(problem).into()
        };
        group.names.get(&key(name)).map(|found| found.ok_or_else(ambiguous)).transpose()
    }

    /// Whether `item` is a view, or in one that is inside `group`.
    fn is_behind_view(&self, mut item: usize, group: usize) -> bool {
        while item != group && !self.items[item].is_view {
            item = self.items[item].parent;
        }
        item != group
    }

    /// How often `item` occurs in this record.
    fn count(
        &self,
        item: &Item,
        value_of: Counter,
        gaps: &[Range<usize>],
    ) -> Result<usize, CellError> {
        let Some(Occurs { least, most, counter }) = item.occurs else { return Ok(1) };
        let Some(counter) = counter.map(|counter| &self.items[counter]) else { return Ok(most) };
        let count = value_of(counter, gaps).and_then(|cell| cell.parse()).ok();
        count.filter(|count| (least..=most).contains(count)).ok_or_else(|| {
            let [counter, table] =
                [counter, item].map(|item| item.name.as_deref().unwrap_or_default());
            CellError::expected(format!(
                "{counter} to be from {least} to {most}, since it counts {table}"
            ))
        })
    }

    /// Adds the offsets that this record has no bytes for, in order. `item` is moved by `shift`.
    fn add_gaps(
        &self,
        item: &Item,
        shift: usize,
        value_of: Counter,
        gaps: &mut Vec<Range<usize>>,
    ) -> Result<(), CellError> {
        let count = self.count(item, value_of, gaps)?;
        let varying =
            || item.parts.iter().map(|&part| &self.items[part]).filter(|part| part.varies);
        for turn in (0..count).take_while(|_| varying().next().is_some()) {
            varying().try_for_each(|part| {
                self.add_gaps(part, shift + turn * item.width, value_of, gaps)
            })?;
        }
        let start = item.start + shift;
        gaps.extend(
            Some(start + count * item.width..start + item.extent()).filter(|gap| !gap.is_empty()),
        );
        Ok(())
    }
}
