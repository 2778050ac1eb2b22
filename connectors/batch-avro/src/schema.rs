//! A file's schema, as the plan for reading it.

use std::collections::HashMap;

use batch_core::connect::quoted;
use batch_core::rows::{TimeUnit, Type};
use batch_core::{Context, Result, bail};
use serde_json::Value;

/// The logical types that an `int` or `long` may have.
pub const TIMES: [(&str, Type); 9] = [
    ("date", Type::Date),
    ("time-millis", Type::Time(TimeUnit::Millis)),
    ("time-micros", Type::Time(TimeUnit::Micros)),
    ("timestamp-millis", Type::Timestamp(TimeUnit::Millis)),
    ("timestamp-micros", Type::Timestamp(TimeUnit::Micros)),
    ("timestamp-nanos", Type::Timestamp(TimeUnit::Nanos)),
    ("local-timestamp-millis", Type::DateTime(TimeUnit::Millis)),
    ("local-timestamp-micros", Type::DateTime(TimeUnit::Micros)),
    ("local-timestamp-nanos", Type::DateTime(TimeUnit::Nanos)),
];

/// Nodes refer to each other by their numbers, since a record may hold its own kind.
pub enum Node {
    Null,
    Bool,
    Long(Type),
    Float,
    Double,
    Bytes(Type),
    Fixed(usize, Type),
    Enum(Vec<String>),
    Array(usize),
    Map(usize),
    Union(Vec<usize>),
    Record(Vec<(String, usize)>),
    /// A node with a logical type that has no cell.
    Foreign(usize, &'static str),
}

pub struct Plan {
    pub nodes: Vec<Node>,
    /// The fields of the top record, or else the one value.
    pub columns: Vec<(String, usize)>,
    /// Each named type by its full name.
    names: HashMap<String, usize>,
    /// The short name of each record.
    records: HashMap<usize, String>,
    /// If the top is a union of null and a record, the number of the record's branch.
    pub top_branch: Option<usize>,
}

impl Plan {
    pub fn new(json: &[u8]) -> Result<Self> {
        let mut plan = Self {
            nodes: Vec::new(),
            columns: Vec::new(),
            names: HashMap::new(),
            records: HashMap::new(),
            top_branch: None,
        };
        let mut top = plan.add(&serde_json::from_slice(json)?, "")?;
        if let Node::Union(branches) = &plan.nodes[top]
            && let [(branch, &only)] = Vec::from_iter(
                branches
                    .iter()
                    .enumerate()
                    .filter(|(_, node)| !matches!(plan.nodes[**node], Node::Null)),
            )[..]
            && plan.records.contains_key(&only)
        {
            (top, plan.top_branch) = (only, Some(branch));
        }
        plan.columns = if let Node::Record(fields) = &plan.nodes[top] {
            fields.clone()
        } else {
            vec![("value".into(), top)]
        };
        Ok(plan)
    }

    fn add(&mut self, schema: &Value, namespace: &str) -> Result<usize> {
        let index = self.nodes.len();
        self.nodes.push(Node::Null);
        let kind = if schema.is_object() { &schema["type"] } else { schema };
        let (logical, full_name) = (schema["logicalType"].as_str(), full_name(schema, namespace));
        let inner = full_name
            .as_deref()
            .map_or(namespace, |name| name.rsplit_once('.').map_or("", |(space, _)| space));
        if let (Some(name), Some("record" | "error" | "enum" | "fixed")) =
            (&full_name, kind.as_str())
        {
            self.names.insert(name.clone(), index);
            let short = name.rsplit('.').next().filter(|_| kind == "record" || kind == "error");
            self.records.extend(short.map(|short| (index, short.into())));
        }
        let list =
            |key: &str| schema[key].as_array().with_context(|| format!("a {kind} has no {key}"));
        let text = |name: &Value| name.as_str().map(String::from).context("a name is missing");
        self.nodes[index] = match kind {
            Value::Array(branches) => self.union(branches, namespace)?,
            Value::Object(_) => return self.add(kind, namespace),
            _ => match kind.as_str().context("a type is missing")? {
                "null" => Node::Null,
                "boolean" => Node::Bool,
                "int" | "long" => {
                    let time = TIMES.into_iter().find(|(name, _)| Some(*name) == logical);
                    Node::Long(
                        time.map_or(Type::Integer { bits: 64, signed: true }, |(_, time)| time),
                    )
                }
                "float" => Node::Float,
                "double" => Node::Double,
                "string" => {
                    Node::Bytes(if logical == Some("json") { Type::Json } else { Type::Text })
                }
                "bytes" => Node::Bytes(binary(schema)?),
                "fixed" => Node::Fixed(
                    schema["size"].as_u64().context("a fixed has no size")?.try_into()?,
                    binary(schema)?,
                ),
                "enum" => Node::Enum(list("symbols")?.iter().map(text).collect::<Result<_>>()?),
                "array" => Node::Array(self.add(&schema["items"], namespace)?),
                "map" => Node::Map(self.add(&schema["values"], namespace)?),
                "record" | "error" => {
                    let field = |field: &Value| {
                        Ok((text(&field["name"])?, self.add(&field["type"], inner)?))
                    };
                    Node::Record(list("fields")?.iter().map(field).collect::<Result<_>>()?)
                }
                name => {
                    match self.names.get(&format!("{namespace}.{name}")).or(self.names.get(name)) {
                        Some(known) => return Ok(*known),
                        None => bail!("the type {} is not defined", quoted(name)),
                    }
                }
            },
        };
        if let Some(name) =
            ["big-decimal", "duration"].into_iter().find(|name| Some(*name) == logical)
        {
            let plain = std::mem::replace(&mut self.nodes[index], Node::Null);
            self.nodes[index] = Node::Foreign(self.nodes.len(), name);
            self.nodes.push(plain);
        }
        Ok(index)
    }

    /// Where there are several records, each is put under its name, as serde's variants are. The bytes are the same.
    fn union(&mut self, branches: &[Value], namespace: &str) -> Result<Node> {
        let mut nodes: Vec<_> =
            branches.iter().map(|branch| self.add(branch, namespace)).collect::<Result<_>>()?;
        if nodes.iter().filter(|node| self.records.contains_key(node)).count() > 1 {
            for node in &mut nodes {
                if let Some(name) = self.records.get(node) {
                    self.nodes.push(Node::Record(vec![(name.clone(), *node)]));
                    *node = self.nodes.len() - 1;
                }
            }
        }
        Ok(Node::Union(nodes))
    }
}

fn full_name(schema: &Value, outer: &str) -> Option<String> {
    let (name, namespace) =
        (schema["name"].as_str()?, schema["namespace"].as_str().unwrap_or(outer));
    Some(if name.contains('.') || namespace.is_empty() {
        name.into()
    } else {
        format!("{namespace}.{name}")
    })
}

fn binary(schema: &Value) -> Result<Type> {
    Ok(match schema["logicalType"].as_str() {
        Some("decimal") => {
            let scale =
                schema.get("scale").map_or(Some(0), |scale| scale.as_u64()?.try_into().ok());
            Type::Decimal {
                precision: 38,
                scale: scale.context("a decimal's scale must be from 0 to 255")?,
            }
        }
        Some("uuid") => Type::Uuid,
        _ => Type::Bytes,
    })
}
