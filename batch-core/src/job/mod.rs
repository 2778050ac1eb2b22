//! A job as something to launch: its graph, its options and its parameters.

#[allow(missing_docs, reason = "public only for the macros")]
mod parameter;
mod params;
pub(crate) mod schedule;

use std::fmt;

use anyhow::Result;

pub(crate) use self::parameter::Kind;
pub use self::parameter::{Launch, Parameter, ParameterSpec, default_value};
pub use self::params::Params;
pub(crate) use self::params::{Resolved, check_secrets, flag_name, identity_of};
pub use self::schedule::{Missed, Schedule};
use crate::graph::Graph;

/// Implemented by `#[job]`, for a type of the same name as the function.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a job",
    note = "annotate the function with `#[job]`"
)]
pub trait Job {
    /// What the job runs.
    const GRAPH: &'static Graph;
    /// All that it takes to launch it.
    const DEFINITION: JobDefinition;
}

/// A job for an [`Operator`](crate::Operator) to launch. [`jobs!`](crate::jobs) lists them.
#[derive(Clone, Copy)]
pub struct JobDefinition {
    /// What the job runs.
    pub graph: &'static Graph,
    /// When a daemon starts it.
    pub schedule: Option<Schedule>,
    #[doc(hidden)]
    pub repeatable: bool,
    #[doc(hidden)]
    pub restartable: bool,
    #[doc(hidden)]
    pub parameters: fn() -> Vec<ParameterSpec>,
    #[doc(hidden)]
    pub launch: fn(&Launch) -> Result<()>,
}

impl fmt::Debug for JobDefinition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JobDefinition").field(&self.graph.name).finish()
    }
}
