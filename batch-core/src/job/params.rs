use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use xxhash_rust::xxh3::xxh3_128;

use super::parameter::{Kind, optional_secret, required_secret};
use super::{JobDefinition, ParameterSpec};
use crate::rows;
use crate::secret::{password_in, quoted};
use crate::value::{self, Value};

/// The parameters to start a job with, by name.
///
/// A value is text as the command line takes it, or anything that serializes to such text, a
/// number, a flag or a list of these.
///
/// ```
/// let params = batch_core::Params::new().with("day", "2027-01-02").with("regions", ["east", "west"]);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Params(BTreeMap<String, Result<Vec<String>, String>>);

impl Params {
    /// No parameters.
    pub fn new() -> Self {
        Self::default()
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|texts| !texts.as_ref().is_ok_and(Vec::is_empty))
    }

    /// Sets one parameter.
    #[must_use]
    pub fn with(mut self, name: &str, value: impl Serialize) -> Self {
        let texts = texts(&value).map_err(|error| error.to_string());
        self.0.insert(name.replace('-', "_"), texts);
        self
    }
}

impl<N: AsRef<str>, V: Serialize> FromIterator<(N, V)> for Params {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        pairs
            .into_iter()
            .fold(Self::new(), |params, (name, value)| params.with(name.as_ref(), value))
    }
}

/// A value as it would be given on the command line. Raw JSON keeps every digit of its numbers.
fn texts(value: &impl Serialize) -> serde_json::Result<Vec<String>> {
    let text = |raw: &RawValue| serde_json::from_str(raw.get()).unwrap_or_else(|_| raw.to_string());
    let raw = to_raw_value(value)?;
    Ok(match serde_json::from_str::<Option<Vec<&RawValue>>>(raw.get()) {
        Ok(list) => list.into_iter().flatten().map(text).collect(),
        Err(_) => vec![text(&raw)],
    })
}

pub(crate) fn flag_name(parameter: &str) -> String {
    parameter.trim_matches('_').replace('_', "-")
}

/// A job's parameters, checked and in their stored form.
#[derive(Default)]
pub(crate) struct Resolved {
    pub values: BTreeMap<String, Value>,
    pub non_identifying: BTreeMap<String, Value>,
    pub identity: String,
    /// Whether the job has no parameter that could tell one run from another.
    pub anonymous: bool,
    /// The fingerprints that the identity is made of.
    pub parts: BTreeMap<&'static str, u64>,
    /// Those of the identifying parameters that have a constant default.
    pub defaulted: BTreeMap<&'static str, u64>,
}

impl Resolved {
    /// Takes each parameter from `given`, else from `stored`, else from its default.
    pub fn new(
        job: &JobDefinition,
        given: &Params,
        stored: &BTreeMap<String, Value>,
    ) -> Result<Self> {
        let specs = (job.parameters)();
        if let Some(unknown) =
            given.0.keys().find(|name| specs.iter().all(|spec| spec.name != *name))
        {
            bail!("the job {} has no parameter {}", job.graph.name, quoted(unknown));
        }
        let (mut values, mut non_identifying, mut identifying) =
            (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        let (mut anonymous, mut defaulted) = (true, BTreeMap::new());
        for spec in &specs {
            let Some(value) = resolve(spec, given.0.get(spec.name), stored.get(spec.name))? else {
                continue;
            };
            anonymous &= !spec.identifying;
            let fingerprint = fingerprint_of(spec, &value)?;
            if !spec.identifying {
                non_identifying.insert(spec.name.into(), value.clone());
            } else {
                let implied = implied(spec);
                identifying
                    .extend((implied != Some(fingerprint)).then_some((spec.name, fingerprint)));
                defaulted.extend(implied.and(spec.default).map(|_| (spec.name, fingerprint)));
            }
            values.insert(spec.name.into(), value);
        }
        let identity = identity_of(job, &identifying);
        Ok(Self { values, non_identifying, identity, anonymous, parts: identifying, defaulted })
    }

    /// Of the arguments that another job passes. Paths are made absolute, as on the command line.
    pub fn of_call(job: &JobDefinition, arguments: &BTreeMap<String, Value>) -> Result<Self> {
        let paths = (job.parameters)().into_iter().filter_map(|spec| match spec.source.0 {
            Kind::Given { shape, .. } if shape.kind == rows::Kind::Path => {
                Some((spec.name, value::to_json(arguments.get(spec.name)?)))
            }
            _ => None,
        });
        Self::new(job, &paths.collect(), arguments)
    }

    pub fn identifying(&self) -> BTreeMap<String, Value> {
        let mut values = self.values.clone();
        values.retain(|name, _| !self.non_identifying.contains_key(name));
        values
    }
}

pub(crate) fn identity_of(job: &JobDefinition, parts: &BTreeMap<&str, u64>) -> String {
    let bytes = value::encode(&(job.graph.name, parts)).expect("names and numbers can be encoded");
    format!("{:032x}", xxh3_128(&bytes.0))
}

/// The fingerprint of the value that leaving the flag out always gives. That value is no part of
/// the identity, so that a build with a new optional parameter still knows the earlier runs.
fn implied(spec: &ParameterSpec) -> Option<u64> {
    let Kind::Given { shape, .. } = spec.source.0 else { return None };
    // A default path depends on the working directory.
    let varies =
        spec.default.is_some() && (!spec.constant_default || shape.kind == rows::Kind::Path);
    fingerprint_of(spec, &resolve(spec, None, None).ok()?.filter(|_| !varies)?).ok()
}

/// By the value's own type, so that the order of a hash set does not count.
fn fingerprint_of(spec: &ParameterSpec, value: &Value) -> Result<u64> {
    match spec.source.0 {
        Kind::Given { fingerprint, .. } => fingerprint(value),
        Kind::Secret { .. } => Ok(0),
    }
}

/// Whether this process has the secrets that `job` needs.
pub(crate) fn check_secrets(job: &JobDefinition) -> Result<()> {
    (job.parameters)().iter().try_for_each(|spec| match spec.source.0 {
        Kind::Secret { optional: true } => optional_secret(spec.env).map(drop),
        Kind::Secret { optional: false } => required_secret(spec.env).map(drop),
        Kind::Given { .. } => Ok(()),
    })
}

/// `None` for a secret.
fn resolve(
    spec: &ParameterSpec,
    given: Option<&Result<Vec<String>, String>>,
    stored: Option<&Value>,
) -> Result<Option<Value>> {
    let flag = format!("--{}", flag_name(spec.name));
    let (shape, parse) = match spec.source.0 {
        Kind::Given { shape, parse, .. } => (shape, parse),
        Kind::Secret { .. } => {
            ensure!(
                given.is_none(),
                "{} is a secret, and comes only from the environment variable {}",
                spec.name,
                spec.env
            );
            return Ok(None);
        }
    };
    let given = given
        .filter(|given| shape.optional || shape.list || !given.as_ref().is_ok_and(Vec::is_empty));
    let given = match (given, stored, spec.default) {
        (Some(given), ..) => {
            given.clone().map_err(|error| anyhow!("invalid value for {flag}: {error}"))?
        }
        (None, Some(stored), _) => {
            fingerprint_of(spec, stored)
                .with_context(|| format!("the stored value of {flag} no longer fits its type"))?;
            return Ok(Some(stored.clone()));
        }
        // Read back as text, so that a default path is made absolute too.
        (None, None, Some(default)) if shape.kind == rows::Kind::Path => {
            texts(&value::to_json(&default()?))?
        }
        (None, None, Some(default)) => return default().map(Some),
        (None, None, None) => Vec::new(),
    };
    ensure!(!given.is_empty() || !spec.is_required(), "the parameter {flag} is required");
    ensure!(
        given.iter().all(|text| password_in(text).is_none()),
        "{flag} contains a password, and parameters are stored; make it a `Secret` parameter, which comes from the environment"
    );
    parse(&given)
        .map(Some)
        .with_context(|| format!("invalid value {} for {flag}", quoted(&given.join(" "))))
}
