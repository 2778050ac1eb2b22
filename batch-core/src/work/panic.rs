use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::Result;

/// The error that a panic in a step or in work becomes. It is never skipped or retried.
#[derive(Clone, Debug, thiserror::Error)]
#[error("panicked: {0}")]
pub struct Panicked(String);

pub(crate) fn catch<T>(task: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(task)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<&str>().copied();
        let text = text.or_else(|| payload.downcast_ref::<String>().map(String::as_str));
        Err(Panicked(text.unwrap_or("no message").into()).into())
    })
}
