//! Rows from their leaves.

use std::ops::Range;
use std::sync::Arc;

use batch_core::connect::Unit;
use batch_core::rows::{Cell, CellError, Cells, Mapping, Problem, Type};
use batch_core::{Progress, Result};
use serde::de::DeserializeOwned;

use super::leaf::{Leaf, Position};
use super::plan::{Content, Node, Plan};

/// What all batches of a file share.
pub struct Table {
    pub plan: Plan,
    pub mapping: Mapping,
}

pub struct Batch {
    table: Arc<Table>,
    /// `None` for those that are not needed.
    leaves: Vec<Option<Leaf>>,
    rows: usize,
    bytes: usize,
    progress: Progress,
}

impl Batch {
    pub(super) fn new(
        table: Arc<Table>,
        leaves: Vec<Option<Leaf>>,
        rows: usize,
        progress: Progress,
    ) -> Self {
        let bytes = leaves.iter().flatten().map(|leaf| leaf.bytes() + 4 * rows).sum();
        Self { table, leaves, rows, bytes, progress }
    }
}

impl<T: DeserializeOwned> Unit<T> for Batch {
    fn rows(&self) -> usize {
        self.rows
    }

    fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    fn decode(&self, row: usize) -> Result<T> {
        self.table.mapping.item(&mut Row(self, row))
    }

    fn json(&self, row: usize) -> String {
        self.table.mapping.json(&mut Row(self, row))
    }

    fn progress(&self) -> Option<Progress> {
        Some(self.progress)
    }
}

struct Row<'a>(&'a Batch, usize);

impl Cells for Row<'_> {
    #[inline]
    fn width(&self) -> usize {
        self.0.table.plan.columns.len()
    }

    #[inline]
    fn text(&mut self, column: usize) -> Option<&str> {
        let Self(Batch { table, leaves, .. }, row) = *self;
        let Node { leaves: Range { start, .. }, content: Content::Leaf, .. } =
            table.plan.columns[column].1
        else {
            return None;
        };
        leaves
            .get(start)?
            .as_ref()
            .filter(|_| matches!(table.plan.types[start], Type::Text))?
            .text(row)
    }

    #[inline]
    fn cell(&mut self, column: usize) -> Result<Cell<'_>, CellError> {
        let Self(Batch { table, leaves, .. }, row) = *self;
        let node = &table.plan.columns[column].1;
        let Some(Some(leaf)) = leaves.get(node.leaves.start) else { return Ok(Cell::Null) };
        let (at, holds) = (leaf.start_of(row), &table.plan.types[node.leaves.start]);
        match node.content {
            _ if leaf.defined(at) < node.defined => Ok(Cell::Null),
            Content::Leaf => holds.cell(leaf.scalar(at, holds).ok_or_else(damaged)?),
            _ => Assembly::json(self.0, node, row).map(|json| Cell::Json(json.into())),
        }
    }
}

#[cold]
fn damaged() -> CellError {
    Problem::Unfit("a column's levels do not fit its values, so the file is damaged".into()).into()
}

/// A nested value on its way to JSON.
struct Assembly<'a> {
    plan: &'a Plan,
    /// Those of the column, from the one with the number `first` on.
    leaves: Vec<(&'a Leaf, Position)>,
    first: usize,
    out: String,
}

impl<'a> Assembly<'a> {
    #[inline(never)]
    fn json(batch: &'a Batch, node: &Node, row: usize) -> Result<String, CellError> {
        let leaves = batch.leaves.get(node.leaves.clone()).ok_or_else(damaged)?;
        let leaves = leaves.iter().flatten().map(|leaf| (leaf, leaf.start_of(row))).collect();
        let mut assembly =
            Self { plan: &batch.table.plan, leaves, first: node.leaves.start, out: String::new() };
        assembly.append(node).map(|()| assembly.out)
    }

    fn lead(&self, node: &Node) -> (&'a Leaf, Position) {
        self.leaves[node.leaves.start - self.first]
    }

    /// For a node that has a level in each of its leaves, and no value.
    fn pass(&mut self, node: &Node, json: &str) {
        self.out.push_str(json);
        node.leaves.clone().for_each(|leaf| self.leaves[leaf - self.first].1.level += 1);
    }

    fn append(&mut self, node: &Node) -> Result<(), CellError> {
        let (leaf, at) = self.lead(node);
        match &node.content {
            _ if leaf.defined(at) < node.defined => self.pass(node, "null"),
            Content::List { is_map, .. } if leaf.defined(at) == node.defined => {
                self.pass(node, if *is_map { "{}" } else { "[]" });
            }
            Content::Leaf => {
                let holds = &self.plan.types[node.leaves.start];
                holds.append_json(leaf.scalar(at, holds).ok_or_else(damaged)?, &mut self.out)?;
                self.leaves[node.leaves.start - self.first].1 =
                    Position { level: at.level + 1, value: at.value + 1 };
            }
            Content::Record(fields) => {
                for (index, (name, field)) in fields.iter().enumerate() {
                    self.out.push(if index == 0 { '{' } else { ',' });
                    Cell::Text(name.into()).append_json(&mut self.out);
                    self.out.push(':');
                    self.append(field)?;
                }
                self.out.push('}');
            }
            &Content::List { ref item, repeated, is_map } => {
                self.out.push(if is_map { '{' } else { '[' });
                loop {
                    if is_map { self.append_entry(item) } else { self.append(item) }?;
                    if leaf.repeated(self.lead(node).1) < repeated {
                        break;
                    }
                    self.out.push(',');
                }
                self.out.push(if is_map { '}' } else { ']' });
            }
        }
        Ok(())
    }

    fn append_entry(&mut self, entry: &Node) -> Result<(), CellError> {
        let Content::Record(fields) = &entry.content else { return Err(damaged()) };
        let ([(_, key), (_, value)], start) =
            (fields.as_array().ok_or_else(damaged)?, self.out.len());
        self.append(key)?;
        // JSON's keys are strings.
        if !self.out[start..].starts_with('"') {
            Cell::Text(self.out.split_off(start).into()).append_json(&mut self.out);
        }
        self.out.push(':');
        self.append(value)
    }
}
