//! Avro's binary encoding, read.

use batch_core::rows::{Cell, CellError, Problem, Scalar, Type};

use crate::schema::{Node, Plan};

const MOST_DEPTH: usize = 100;
/// Names are repeated in JSON, so it can be far longer than its bytes.
const MOST_JSON_BYTES: usize = 256 << 20;

/// The values that are left of a block. `None` stands for bytes that do not fit the schema.
pub struct Input<'a> {
    plan: &'a Plan,
    pub rest: &'a [u8],
    /// How many more values may be passed over. Some take no bytes.
    fuel: usize,
}

/// A number whose bytes come from `next`.
#[inline(always)]
pub fn long(mut next: impl FnMut() -> Option<u8>) -> Option<i64> {
    let mut bits = 0;
    for shift in (0..64).step_by(7) {
        let byte = next()?;
        bits |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some((bits >> 1) as i64 ^ -((bits & 1) as i64));
        }
    }
    None
}

impl<'a> Input<'a> {
    #[inline]
    pub fn new(plan: &'a Plan, rest: &'a [u8]) -> Self {
        Self { plan, rest, fuel: rest.len() * 16 + 1_000_000 }
    }

    #[inline(always)]
    fn long(&mut self) -> Option<i64> {
        long(|| self.rest.split_off_first().copied())
    }

    #[inline(always)]
    pub fn len(&mut self) -> Option<usize> {
        self.long()?.try_into().ok()
    }

    #[inline(always)]
    fn bytes(&mut self) -> Option<&'a [u8]> {
        self.len().and_then(|len| self.rest.split_off(..len))
    }

    /// How many items the next block of an array or map has. The last has none.
    fn items(&mut self) -> Option<u64> {
        let count = self.long()?;
        if count < 0 {
            self.len()?;
        }
        Some(count.unsigned_abs())
    }

    /// The node of the next value, which for a union is a branch.
    #[inline(always)]
    fn branch(&mut self, node: usize) -> Option<&'a Node> {
        match &self.plan.nodes[node] {
            Node::Union(branches) => Some(&self.plan.nodes[*branches.get(self.len()?)?]),
            other => Some(other),
        }
    }

    #[inline(always)]
    fn scalar(&mut self, node: &'a Node) -> Option<(&'a Type, Scalar<'a>)> {
        Some(match node {
            Node::Long(holds) => (holds, Scalar::Int(self.long()?.into())),
            Node::Bytes(holds) => (holds, Scalar::Bytes(self.bytes()?.into())),
            Node::Bool => (
                &Type::Bool,
                Scalar::Bool(*self.rest.split_off_first().filter(|byte| **byte < 2)? == 1),
            ),
            Node::Float => (
                &Type::Float { bits: 32 },
                Scalar::Float(f32::from_le_bytes(*self.rest.split_off(..4)?.as_array()?).into()),
            ),
            Node::Double => (
                &Type::Float { bits: 64 },
                Scalar::Float(f64::from_le_bytes(*self.rest.split_off(..8)?.as_array()?)),
            ),
            Node::Fixed(len, holds) => (holds, Scalar::Bytes(self.rest.split_off(..*len)?.into())),
            Node::Enum(symbols) => {
                (&Type::Text, Scalar::Bytes(symbols.get(self.len()?)?.as_bytes().into()))
            }
            _ => return None,
        })
    }

    /// Passes over a value, and so checks that it is whole.
    #[inline(always)]
    pub fn skip(&mut self, node: usize, depth: usize) -> Option<()> {
        self.fuel = self.fuel.checked_sub(1)?;
        match self.branch(node)? {
            Node::Null => Some(()),
            node @ (Node::Foreign(..) | Node::Array(_) | Node::Map(_) | Node::Record(_)) => {
                self.skip_parts(node, depth + 1)
            }
            node => self.scalar(node).map(drop),
        }
    }

    fn skip_parts(&mut self, node: &Node, depth: usize) -> Option<()> {
        match node {
            _ if depth > MOST_DEPTH => return None,
            Node::Foreign(plain, _) => self.skip(*plain, depth)?,
            Node::Record(fields) => {
                fields.iter().try_for_each(|(_, field)| self.skip(*field, depth))?;
            }
            Node::Array(item) | Node::Map(item) => {
                while let count @ 1.. = self.items()? {
                    for _ in 0..count {
                        if matches!(node, Node::Map(_)) {
                            self.bytes()?;
                        }
                        self.skip(*item, depth)?;
                    }
                }
            }
            _ => {}
        }
        Some(())
    }

    /// The next value, if it is a string.
    #[inline(always)]
    pub fn text(&mut self, node: usize) -> Option<&'a str> {
        let Node::Bytes(Type::Text) = self.branch(node)? else { return None };
        str::from_utf8(self.bytes()?).ok()
    }

    /// A value that [`skip`](Self::skip) has accepted.
    #[inline(always)]
    pub fn cell(&mut self, node: usize) -> Result<Cell<'a>, CellError> {
        match self.branch(node).ok_or_else(damaged)? {
            Node::Null => Ok(Cell::Null),
            node @ (Node::Foreign(..) | Node::Array(_) | Node::Map(_) | Node::Record(_)) => {
                let mut json = String::new();
                self.append_json(node, &mut json).map(|()| Cell::Json(json.into()))
            }
            node => {
                self.scalar(node).ok_or_else(damaged).and_then(|(holds, scalar)| holds.cell(scalar))
            }
        }
    }

    fn append_json(&mut self, node: &'a Node, out: &mut String) -> Result<(), CellError> {
        let is_array = match node {
            _ if out.len() > MOST_JSON_BYTES => {
                return Err(CellError::expected("a nested value of less than 256 MiB"));
            }
            Node::Foreign(_, name) => {
                return Err(Problem::Unfit(format!(
                    "the type {name} cannot be read; leave its field out"
                ))
                .into());
            }
            Node::Null => {
                out.push_str("null");
                return Ok(());
            }
            Node::Array(_) | Node::Map(_) | Node::Record(_) => matches!(node, Node::Array(_)),
            _ => {
                return self
                    .scalar(node)
                    .ok_or_else(damaged)
                    .and_then(|(holds, scalar)| holds.append_json(scalar, out));
            }
        };
        out.push(if is_array { '[' } else { '{' });
        match node {
            Node::Record(fields) => fields.iter().try_for_each(|(name, field)| {
                self.append_part(Some(name.as_bytes()), *field, out)
            })?,
            Node::Array(item) | Node::Map(item) => {
                while let count @ 1.. = self.items().ok_or_else(damaged)? {
                    for _ in 0..count {
                        let key = if is_array { None } else { self.bytes() };
                        self.append_part(key, *item, out)?;
                    }
                }
            }
            _ => {}
        }
        out.truncate(out.trim_end_matches(',').len());
        out.push(if is_array { ']' } else { '}' });
        Ok(())
    }

    fn append_part(
        &mut self,
        key: Option<&[u8]>,
        node: usize,
        out: &mut String,
    ) -> Result<(), CellError> {
        if let Some(key) = key {
            Type::Text.append_json(Scalar::Bytes(key.into()), out)?;
            out.push(':');
        }
        let node = self.branch(node).ok_or_else(damaged)?;
        self.append_json(node, out).map(|()| out.push(','))
    }
}

#[cold]
fn damaged() -> CellError {
    CellError::expected("a value of the file's schema")
}
