//! A file's schema, as the plan for putting values together from its leaves.

use std::ops::Range;

use batch_core::rows::{TimeUnit, Type};
use batch_core::{Result, ensure};
use parquet::basic::{self, ConvertedType, LogicalType, Repetition, Type as Physical};
use parquet::schema::types::{ColumnDescriptor, SchemaDescriptor, Type as Field};

const MOST_DEPTH: usize = 100;

pub struct Plan {
    pub columns: Vec<(String, Node)>,
    /// Of each leaf.
    pub types: Vec<Type>,
}

pub struct Node {
    /// Below this definition level it is null.
    pub defined: i16,
    pub leaves: Range<usize>,
    pub content: Content,
}

pub enum Content {
    Leaf,
    Record(Vec<(String, Node)>),
    /// With the repetition level of its items. Those of a map are records of a key and a value.
    List {
        item: Box<Node>,
        repeated: i16,
        is_map: bool,
    },
}

impl Node {
    /// Gives `visit` the number of each leaf, and the fields that lead there after `path`.
    pub fn each_leaf(&self, path: &[&str], visit: &mut impl FnMut(usize, &[&str])) {
        match &self.content {
            Content::Leaf => visit(self.leaves.start, path),
            Content::Record(fields) => fields
                .iter()
                .for_each(|(name, field)| field.each_leaf(&[path, &[name]].concat(), visit)),
            Content::List { item, .. } => item.each_leaf(path, visit),
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Levels {
    defined: i16,
    repeated: i16,
    depth: usize,
}

impl Plan {
    pub fn new(schema: &SchemaDescriptor) -> Result<Self> {
        let columns = fields(schema.root_schema(), Levels::default(), &mut 0)?;
        ensure!(!columns.is_empty(), "it has no columns");
        Ok(Self {
            columns,
            types: schema.columns().iter().map(|leaf| type_of(leaf)).collect::<Result<_>>()?,
        })
    }
}

/// `next_leaf` counts the leaves so far. A group that has none has no values either.
fn fields(group: &Field, levels: Levels, next_leaf: &mut usize) -> Result<Vec<(String, Node)>> {
    let mut all = Vec::new();
    for part in group.get_fields() {
        all.push((part.name().into(), field(part, levels, next_leaf)?));
    }
    all.retain(|(_, node)| !node.leaves.is_empty());
    Ok(all)
}

fn is_repeated(field: &Field) -> bool {
    field.get_basic_info().repetition() == Repetition::REPEATED
}

fn field(field: &Field, levels: Levels, next_leaf: &mut usize) -> Result<Node> {
    ensure!(levels.depth < MOST_DEPTH, "its columns are nested more than {MOST_DEPTH} levels deep");
    let levels = Levels { depth: levels.depth + 1, ..levels };
    match field.get_basic_info().repetition() {
        Repetition::REQUIRED => value(field, levels, next_leaf),
        Repetition::OPTIONAL => {
            value(field, Levels { defined: levels.defined + 1, ..levels }, next_leaf)
        }
        Repetition::REPEATED => list(levels, false, |levels| value(field, levels, next_leaf)),
    }
}

fn list(outer: Levels, is_map: bool, item: impl FnOnce(Levels) -> Result<Node>) -> Result<Node> {
    let inner =
        Levels { defined: outer.defined + 1, repeated: outer.repeated + 1, depth: outer.depth + 1 };
    let item = Box::new(item(inner)?);
    Ok(Node {
        defined: outer.defined,
        leaves: item.leaves.clone(),
        content: Content::List { item, repeated: inner.repeated, is_map },
    })
}

/// One occurrence of `this` field. The ways to spell a list are those of the format's rules for old files.
fn value(this: &Field, levels: Levels, next_leaf: &mut usize) -> Result<Node> {
    let (first, annotation) = (*next_leaf, this.get_basic_info().converted_type());
    if this.is_primitive() {
        *next_leaf += 1;
        return Ok(Node {
            defined: levels.defined,
            leaves: first..first + 1,
            content: Content::Leaf,
        });
    }
    match (annotation, this.get_fields()) {
        (ConvertedType::LIST | ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE, [inner])
            if is_repeated(inner) =>
        {
            let parts = if inner.is_group() { inner.get_fields() } else { &[] };
            let is_old =
                inner.name() == "array" || inner.name() == format!("{}_tuple", this.name());
            list(
                levels,
                annotation != ConvertedType::LIST && parts.len() == 2,
                |levels| match parts {
                    [element] if !is_old && !is_repeated(element) => {
                        field(element, levels, next_leaf)
                    }
                    _ => value(inner, levels, next_leaf),
                },
            )
        }
        _ => {
            let content = Content::Record(fields(this, levels, next_leaf)?);
            Ok(Node { defined: levels.defined, leaves: first..*next_leaf, content })
        }
    }
}

fn type_of(leaf: &ColumnDescriptor) -> Result<Type> {
    use ConvertedType::*;
    let unit = |unit: &basic::TimeUnit| match unit {
        basic::TimeUnit::MILLIS => TimeUnit::Millis,
        basic::TimeUnit::MICROS => TimeUnit::Micros,
        basic::TimeUnit::NANOS => TimeUnit::Nanos,
    };
    Ok(match (leaf.logical_type_ref(), leaf.converted_type(), leaf.physical_type()) {
        (Some(LogicalType::Timestamp(time)), ..) if time.is_adjusted_to_u_t_c => {
            Type::Timestamp(unit(&time.unit))
        }
        (Some(LogicalType::Timestamp(time)), ..) => Type::DateTime(unit(&time.unit)),
        (Some(LogicalType::Time(time)), ..) => Type::Time(unit(&time.unit)),
        (Some(LogicalType::Uuid), ..) => Type::Uuid,
        (_, UTF8 | ENUM, _) => Type::Text,
        (_, JSON, _) => Type::Json,
        (_, DECIMAL, _) => Type::Decimal { precision: 38, scale: leaf.type_scale().try_into()? },
        (_, DATE, _) => Type::Date,
        (_, TIME_MILLIS, _) => Type::Time(TimeUnit::Millis),
        (_, TIME_MICROS, _) => Type::Time(TimeUnit::Micros),
        (_, TIMESTAMP_MILLIS, _) => Type::Timestamp(TimeUnit::Millis),
        (_, TIMESTAMP_MICROS, _) => Type::Timestamp(TimeUnit::Micros),
        (_, UINT_8 | UINT_16 | UINT_32 | UINT_64, _) => Type::Integer { bits: 64, signed: false },
        (.., Physical::INT32 | Physical::INT64) => Type::Integer { bits: 64, signed: true },
        (.., Physical::INT96) => Type::DateTime(TimeUnit::Nanos),
        (.., Physical::BOOLEAN) => Type::Bool,
        (.., Physical::FLOAT) => Type::Float { bits: 32 },
        (.., Physical::DOUBLE) => Type::Float { bits: 64 },
        (.., Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY) => Type::Bytes,
    })
}
