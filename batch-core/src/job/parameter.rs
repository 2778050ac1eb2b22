//! One parameter of a job: how its type reads text, and how its value reaches the body.

use std::collections::BTreeMap;
use std::env::{self, VarError};
use std::fs;
use std::path::{self, Component, Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::value::SeqDeserializer;
use serde::de::{Deserializer, Visitor};

use crate::location::is_url;
use crate::rows::{self, CellError, Field, JsonMapping, Shape};
use crate::secret::Secret;
use crate::value::{self, Storable, Value};

pub struct ParameterSpec {
    pub name: &'static str,
    pub doc: &'static str,
    pub identifying: bool,
    pub default: Option<fn() -> Result<Value>>,
    /// Whether the default is the same in every execution.
    pub constant_default: bool,
    /// The variable that a secret comes from.
    pub env: &'static str,
    pub source: Supply,
}

impl ParameterSpec {
    pub(crate) fn is_required(&self) -> bool {
        match self.source.0 {
            Kind::Given { shape, .. } => {
                self.default.is_none()
                    && !shape.optional
                    && !shape.list
                    && shape.kind != rows::Kind::Bool
            }
            Kind::Secret { optional } => !optional,
        }
    }
}

/// Where a parameter's value comes from.
pub struct Supply(pub(crate) Kind);

pub(crate) enum Kind {
    Given {
        shape: Shape,
        parse: fn(&[String]) -> Result<Value>,
        fingerprint: fn(&Value) -> Result<u64>,
    },
    Secret {
        optional: bool,
    },
}

/// The stored values that an execution starts with.
pub struct Launch(pub(crate) BTreeMap<String, Value>);

/// `Via` only keeps the impls apart.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a job's parameter",
    label = "a parameter is read from text and stored with the run",
    note = "use a type with `#[derive(Serialize, Deserialize)]`, or `Secret`",
    note = "for a client or a pool, say how to build it: `#[param(from = Client::connect()?)]`"
)]
pub trait Parameter<Via>: Sized {
    fn source() -> Supply;

    fn get(launch: &Launch, name: &str, env: &str) -> Result<Self>;
}

pub struct Stored;

#[diagnostic::do_not_recommend]
impl<T: Storable> Parameter<Stored> for T {
    fn source() -> Supply {
        let fingerprint = |stored: &Value| Ok(value::fingerprint(&value::decode::<T>(stored)?));
        Supply(Kind::Given { shape: Shape::of::<T>(), parse: parse::<T>, fingerprint })
    }

    fn get(launch: &Launch, name: &str, _: &str) -> Result<Self> {
        value::decode(
            launch.0.get(name).with_context(|| format!("the parameter {name} is missing"))?,
        )
    }
}

#[diagnostic::do_not_recommend]
impl Parameter<Secret> for Secret {
    fn source() -> Supply {
        Supply(Kind::Secret { optional: false })
    }

    fn get(_: &Launch, _: &str, env: &str) -> Result<Self> {
        required_secret(env)
    }
}

#[diagnostic::do_not_recommend]
impl Parameter<Secret> for Option<Secret> {
    fn source() -> Supply {
        Supply(Kind::Secret { optional: true })
    }

    fn get(_: &Launch, _: &str, env: &str) -> Result<Self> {
        optional_secret(env)
    }
}

pub(super) fn optional_secret(env: &str) -> Result<Option<Secret>> {
    match env::var(env) {
        Ok(text) => Ok((!text.is_empty()).then(|| Secret::new(text))),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => bail!("the environment variable {env} is not UTF-8"),
    }
}

pub(super) fn required_secret(env: &str) -> Result<Secret> {
    optional_secret(env)?.with_context(|| format!("set the environment variable {env}"))
}

pub fn default_value<T: Storable>(value: T) -> Result<Value> {
    value::store(&value)
}

fn parse<T: Storable>(texts: &[String]) -> Result<Value> {
    let shape = Shape::of::<T>();
    ensure!(shape.list || texts.len() <= 1, "expected one value");
    let value: T = match (shape.kind, texts) {
        (
            rows::Kind::Struct(_) | rows::Kind::Tuple(_) | rows::Kind::Map | rows::Kind::Nested,
            [_, ..],
        ) => {
            let json = if shape.list { format!("[{}]", texts.join(",")) } else { texts.concat() };
            JsonMapping::default().read(&json).context("expected JSON of the parameter's type")?
        }
        (rows::Kind::Path, _) => T::deserialize(Texts(
            &texts.iter().map(|text| absolute(text)).collect::<Result<Vec<_>>>()?,
            shape,
        ))?,
        _ => T::deserialize(Texts(texts, shape))?,
    };
    value::store(&value)
}

/// The same for every way to spell a path from any working directory. Links are not followed,
/// unless `..` forces it: a run must keep its identity when a link such as `current` moves.
fn absolute(text: &str) -> Result<String> {
    ensure!(!text.is_empty(), "expected a path");
    if is_url(Path::new(text)) {
        return Ok(text.trim_end_matches('/').into());
    }
    let mut clean = PathBuf::new();
    for component in path::absolute(Path::new(text))?.components() {
        clean.push(component);
        if component == Component::ParentDir {
            clean = fs::canonicalize(&clean).unwrap_or(clean);
        }
    }
    clean.into_os_string().into_string().map_err(|_| anyhow!("the path is not UTF-8"))
}

/// All the values given for one flag.
#[derive(Clone, Copy)]
struct Texts<'a>(&'a [String], Shape);

impl<'a> Texts<'a> {
    fn only(self) -> Field<'a> {
        Field::plain(self.0.first().map_or("false", String::as_str))
    }
}

impl<'de> Deserializer<'de> for Texts<'_> {
    type Error = CellError;

    crate::rows::forward_to_field!(self => self.only());

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, CellError> {
        self.only().deserialize_enum(name, variants, visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, CellError> {
        if self.0.is_empty() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, CellError> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, CellError> {
        if self.1.list {
            visitor.visit_seq(SeqDeserializer::new(self.0.iter().map(|text| Field::plain(text))))
        } else {
            self.only().deserialize_any(visitor)
        }
    }

    serde::forward_to_deserialize_any! { seq tuple tuple_struct map struct ignored_any }
}
