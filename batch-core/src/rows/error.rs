use std::fmt::{self, Display};

use serde::de::{Expected, Unexpected};

use super::trial::hear;
use crate::pipeline::{BadRecord, Unskippable};
use crate::secret::quoted;

/// Why cells are no value of a type, or a value cannot be cells.
#[derive(Debug)]
pub struct CellError(Box<(Problem, Option<(usize, &'static str)>)>);

/// What a [`CellError`] is about.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Problem {
    /// One value is wrong. The message does not quote it.
    #[error("expected {0}")]
    Expected(String),
    /// A type's own complaint, which may quote the value.
    #[error("{0}")]
    Custom(String),
    /// The type takes this many cells, and the row has another number.
    #[error("the row type takes {0} fields")]
    Width(usize),
    /// This field has no column.
    #[error("missing field `{0}`")]
    Missing(&'static str),
    /// This field has no column, and [`Heading::optional`](super::Heading) could let it go without.
    #[error("missing field `{0}`")]
    Unfilled(String),
    /// This field has two columns.
    #[error("duplicate field `{0}`")]
    Doubled(&'static str),
    /// A list or structure stands where one value is wanted.
    #[error("it holds more than one value")]
    Nested,
    /// The type does not fit the format, whatever the values.
    #[error("{0}")]
    Unfit(String),
}

impl CellError {
    /// That the value is not `what` was expected.
    #[cold]
    pub fn expected(what: impl Into<String>) -> Self {
        Problem::Expected(what.into()).into()
    }

    /// What is wrong.
    #[inline]
    pub fn problem(&self) -> &Problem {
        &self.0.0
    }

    /// The column that was being read, with the name of the Rust type that it was to become.
    pub fn column(&self) -> Option<(usize, &'static str)> {
        self.0.1
    }

    /// As a step is to see it: a [`BadRecord`] if the fault is that of the value `found` in
    /// `field`, and otherwise [`Unskippable`].
    #[cold]
    pub fn blame(self, field: Option<&str>, found: Option<&str>) -> anyhow::Error {
        let bad = |problem: &str, detail| BadRecord::new(field, problem, detail).into();
        match (self.0.0, found.map(quoted)) {
            (Problem::Doubled(field), _) => {
                Unskippable(format!("two columns stand for the field `{field}`")).into()
            }
            (Problem::Missing(field), _) if self.0.1.is_none() => Self::no_column(field),
            (Problem::Unfilled(field), _) => Self::no_column(&field),
            (Problem::Unfit(problem), _) => Unskippable(problem).into(),
            (problem @ (Problem::Expected(_) | Problem::Width(_)), found) => {
                bad(&problem.to_string(), found.map(|found| format!(", found {found}")))
            }
            (problem, Some(found)) => bad("not valid", Some(format!(": {found} ({problem})"))),
            (problem, None) => bad("not valid", Some(format!(": {problem}"))),
        }
    }

    fn no_column(field: &str) -> anyhow::Error {
        Unskippable(format!("there is no column `{field}`")).into()
    }

    #[cold]
    pub(super) fn at(mut self, column: usize, rust_type: &'static str) -> Self {
        self.0.1 = Some((column, rust_type));
        self
    }

    /// Another library's error.
    #[cold]
    pub(super) fn foreign(error: impl Display) -> Self {
        Problem::Custom(error.to_string()).into()
    }

    /// One that a type has raised, which it may go on to swallow.
    fn raised(problem: Problem) -> Self {
        hear(|heard| heard.note(&problem));
        problem.into()
    }
}

impl From<Problem> for CellError {
    #[cold]
    fn from(problem: Problem) -> Self {
        Self(Box::new((problem, None)))
    }
}

impl Display for CellError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.problem().fmt(f)
    }
}

impl std::error::Error for CellError {}

impl serde::de::Error for CellError {
    fn custom<T: Display>(message: T) -> Self {
        Self::raised(Problem::Custom(message.to_string()))
    }

    fn invalid_type(found: Unexpected, expected: &dyn Expected) -> Self {
        hear(|heard| heard.note_refusal(found, expected));
        Self::custom(format_args!("invalid type: {found}, expected {expected}"))
    }

    fn missing_field(field: &'static str) -> Self {
        Self::raised(Problem::Missing(field))
    }

    fn duplicate_field(field: &'static str) -> Self {
        Self::raised(Problem::Doubled(field))
    }

    fn unknown_field(field: &str, _: &'static [&'static str]) -> Self {
        Self::raised(Problem::Unfit(format!("the type denies the unknown field `{field}`")))
    }
}

impl serde::ser::Error for CellError {
    fn custom<T: Display>(message: T) -> Self {
        Self::foreign(message)
    }
}
