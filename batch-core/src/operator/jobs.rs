//! Jobs as callers, `--json` and the launch form see them.

use serde::Serialize;
use serde_json::Value as Json;

use super::Schedule;
use crate::job::{JobDefinition, Kind, ParameterSpec};
use crate::rows;
use crate::value::to_json;

/// A job, with what it takes.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct JobReport {
    /// Its name.
    pub name: &'static str,
    /// Its doc comment.
    pub help: &'static str,
    /// Its parameters, without services.
    pub parameters: Vec<ParameterReport>,
    /// When a daemon starts it.
    pub schedule: Option<Schedule>,
}

/// One parameter of a job.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ParameterReport {
    /// Its name.
    pub name: &'static str,
    /// Its doc comment.
    pub help: &'static str,
    /// What it takes: `text`, `path`, `bool`, `number`, `choice`, `json` or `secret`.
    pub kind: &'static str,
    /// The values of a `choice`.
    pub choices: &'static [&'static str],
    /// Whether it takes any number of values.
    pub list: bool,
    /// Whether it must be given.
    pub required: bool,
    /// Whether it is part of an instance's identity.
    pub identifying: bool,
    /// Its value if it is left out now.
    pub default: Option<Json>,
    /// The environment variable that a `secret` comes from.
    pub env: Option<&'static str>,
}

impl JobDefinition {
    /// Its name, parameters and schedule.
    pub fn report(&self) -> JobReport {
        JobReport {
            name: self.graph.name,
            help: self.graph.doc,
            parameters: (self.parameters)().iter().map(ParameterReport::new).collect(),
            schedule: self.schedule,
        }
    }
}

impl ParameterReport {
    fn new(spec: &ParameterSpec) -> Self {
        let shape = if let Kind::Given { shape, .. } = spec.source.0 { Some(shape) } else { None };
        let (kind, choices) = match shape.map(|shape| shape.kind) {
            None => ("secret", &[][..]),
            Some(rows::Kind::Choice(names)) => ("choice", names),
            Some(rows::Kind::Path) => ("path", &[][..]),
            Some(rows::Kind::Bool) => ("bool", &[][..]),
            Some(rows::Kind::Integer { .. } | rows::Kind::Float { .. }) => ("number", &[][..]),
            Some(
                rows::Kind::Struct(_) | rows::Kind::Tuple(_) | rows::Kind::Map | rows::Kind::Nested,
            ) => ("json", &[][..]),
            Some(_) => ("text", &[][..]),
        };
        Self {
            name: spec.name,
            help: spec.doc,
            kind,
            choices,
            list: shape.is_some_and(|shape| shape.list),
            required: spec.is_required(),
            identifying: spec.identifying && shape.is_some(),
            default: spec.default.and_then(|default| default().ok()).as_ref().map(to_json),
            env: shape.is_none().then_some(spec.env),
        }
    }
}
