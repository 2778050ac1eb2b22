use std::fmt;

/// A record that does not fit its type or its format. `skip(on = BadRecord)` skips only these.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct BadRecord {
    field: Option<String>,
    problem: String,
    /// What may repeat the record's own text.
    detail: Option<String>,
}

impl BadRecord {
    /// A `problem` with one field, or the whole record. `detail` is put right after it, and is
    /// the place for the record's own text, since a step can be told not to keep that.
    pub fn new(field: Option<&str>, problem: impl Into<String>, detail: Option<String>) -> Self {
        Self { field: field.map(str::to_owned), problem: problem.into(), detail }
    }

    /// The field at fault, unless it is the record as a whole.
    pub fn field(&self) -> Option<&str> {
        self.field.as_deref()
    }

    pub(super) fn forget_text(&mut self) {
        self.detail = None;
    }
}

impl fmt::Display for BadRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(field) = &self.field {
            write!(f, "field `{field}`: ")?;
        }
        write!(f, "{}{}", self.problem, self.detail.as_deref().unwrap_or_default())
    }
}

/// A chunk with more than this many items beyond its records.
#[derive(Debug, thiserror::Error)]
#[error(
    "its chunk has grown by more than {0} items, which `call` or a `Writer` must hold at once; lower \
     `--chunk-size` or, if one record makes that many, write them to a file in an earlier step"
)]
pub(super) struct Overgrown(pub usize);

/// A fault of the file or the program rather than of one record, which skipping would hide.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unskippable(pub String);
