//! What the macros' output calls. Nothing here is public API.

use std::error::Error as StdError;

use anyhow::{Error, Result, bail};
use serde::Serialize;

pub use crate::cli::main;
use crate::engine;
pub use crate::engine::{
    Arguments, JobArguments, Keys, KeysProbe, Listeners, ProbeBorrowed, ProbeOwned,
    ProbeTwiceBorrowed, branch, filled, handler, label, once, partition, split, stop,
};
use crate::engine::{Collector, Copier};
use crate::graph::{Node, StepInfo, same_name};
use crate::job::JobDefinition;
pub use crate::job::{Parameter, ParameterSpec, default_value};
use crate::pipeline::Pipeline;
use crate::value::{self, Storable, Value};

/// A step or a job.
pub trait Callee {
    const NODE: Node;
}

/// All uses of a function's return type go through this trait, so that a wrong one is one error.
#[diagnostic::on_unimplemented(
    message = "a step or job cannot return `{Self}`",
    label = "its result is stored, and comes back from the store when the job is resumed",
    note = "return `batch_core::Result<T>`, where `T` is an owned type with `#[derive(Serialize, Deserialize)]`"
)]
pub trait Returned: Sized {
    fn step(
        info: &'static StepInfo,
        arguments: Arguments,
        listeners: Listeners,
        body: impl FnMut() -> Self,
    ) -> Self;

    fn job(
        name: &'static str,
        arguments: JobArguments,
        listeners: Listeners,
        body: impl FnOnce() -> Self,
    ) -> Self
    where
        Self: 'static;

    fn value_from_json(json: &str) -> Result<Value>;

    /// For a launch; the engine has kept the job's value.
    fn without_value(self) -> Result<()>;
}

#[diagnostic::do_not_recommend]
impl<T: Storable> Returned for Result<T> {
    fn step(
        info: &'static StepInfo,
        arguments: Arguments,
        listeners: Listeners,
        body: impl FnMut() -> Self,
    ) -> Self {
        engine::step(info, arguments, listeners, body)
    }

    fn job(
        name: &'static str,
        arguments: JobArguments,
        listeners: Listeners,
        body: impl FnOnce() -> Self,
    ) -> Self
    where
        Self: 'static,
    {
        engine::job(name, arguments, listeners, body)
    }

    fn value_from_json(json: &str) -> Result<Value> {
        value::store(&crate::rows::JsonMapping::default().read::<T>(json)?)
    }

    fn without_value(self) -> Result<()> {
        self.map(drop)
    }
}

pub fn any_value_from_json(json: &str) -> Result<Value> {
    Result::<serde_json::Value>::value_from_json(json)
}

pub fn call<R>(body: impl FnOnce() -> R) -> R {
    body()
}

/// Stands in for a construct that has been reported as wrong.
pub fn invalid<T>() -> Result<T> {
    bail!("this did not compile")
}

/// Method resolution on this finds [`DataArgument`] if the type is `Serialize`, and otherwise
/// [`ServiceArgument`].
pub struct Argument<'a, T: ?Sized>(pub &'a T);

pub struct Data;

pub struct Service;

pub trait DataArgument {
    fn digest(&self, name: &'static str, arguments: &mut impl Collector) -> Data;
}

impl<T: Serialize + ?Sized> DataArgument for Argument<'_, T> {
    fn digest(&self, name: &'static str, arguments: &mut impl Collector) -> Data {
        arguments.add(name, self.0);
        Data
    }
}

pub trait ServiceArgument {
    fn digest(&self, _: &str, _: &mut impl Collector) -> Service {
        Service
    }
}

impl<T: ?Sized> ServiceArgument for &Argument<'_, T> {}

impl<T: Clone> Argument<'_, T> {
    pub fn copier(&self) -> Copier<T> {
        Some(T::clone)
    }
}

/// What method resolution falls back on if the type is not `Clone`.
pub trait UniqueArgument<T> {
    fn copier(&self) -> Copier<T> {
        None
    }
}

impl<T> UniqueArgument<T> for Argument<'_, T> {}

impl<T: Pipeline> Argument<'_, T> {
    /// Takes a chunk step's token for good.
    pub fn offer<Token>(&self, _: Token) {}
}

/// What method resolution falls back on for any other `write` or `fold`.
pub trait NoPipeline {
    fn offer(&self, _: &mut ()) {}
}

impl<T: ?Sized> NoPipeline for Argument<'_, T> {}

#[diagnostic::on_unimplemented(
    message = "a restart would make this `{Self}` anew, and could not tell whether it is the same",
    label = "this comes from a call in the job's body, which runs again at every restart",
    note = "if it is data, derive `Serialize` for it, or load it in a step",
    note = "if it is a service, make it a parameter: `#[param(from = ..)]`",
    note = "if that call depends on nothing but its arguments, wrap it in `pure!(..)`"
)]
pub trait Compared {}

#[diagnostic::do_not_recommend]
impl<T: Serialize> Compared for T {}

pub fn compared<T: Compared>(made_in_body: T) -> T {
    made_in_body
}

#[diagnostic::on_unimplemented(
    message = "a step cannot change data through `&mut`",
    label = "a resumed job does not run a completed step again, so the change would be lost",
    note = "take the value, and return the changed one"
)]
pub trait Mutable: Sized {
    fn allow(self) {}
}

#[diagnostic::do_not_recommend]
impl Mutable for Service {}

#[diagnostic::on_unimplemented(
    message = "a step with `retry` needs its `{Self}` for every attempt",
    label = "the first attempt would use this up",
    note = "take it by reference, or derive `Clone` for it"
)]
pub trait Retried {
    #[must_use]
    fn copy(&self) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T: Clone> Retried for T {
    fn copy(&self) -> Self {
        self.clone()
    }
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an error type",
    label = "`on` names the type of the errors to act on",
    note = "use a type that implements `std::error::Error + Send + Sync`, such as `std::io::Error` or `Transient`"
)]
pub trait ErrorType {
    fn is_in(error: &Error) -> bool;
}

#[diagnostic::do_not_recommend]
impl<E: StdError + Send + Sync + 'static> ErrorType for E {
    fn is_in(error: &Error) -> bool {
        engine::has_cause::<E>(error)
    }
}

pub const fn distinct(jobs: &'static [JobDefinition]) -> &'static [JobDefinition] {
    let mut pair = 0;
    while pair < jobs.len() * jobs.len() {
        let (a, b) = (pair / jobs.len(), pair % jobs.len());
        assert!(
            a >= b || !same_name(jobs[a].graph.name, jobs[b].graph.name),
            "two of these jobs have the same name; give one another with `#[job(name = \"..\")]`"
        );
        pair += 1;
    }
    jobs
}
