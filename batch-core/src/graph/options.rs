//! The options of `#[step]` and `#[chunk]`, as constants that the macros have validated.

use std::time::Duration;

use anyhow::{Error, Result};
use batch_store::Value;

/// The `on = Type` of `skip` and `retry`.
pub type ErrorFilter = Option<fn(&Error) -> bool>;

#[derive(Debug)]
pub struct StepOptions {
    pub always_run: bool,
    pub start_limit: Option<usize>,
    pub timeout: Option<Duration>,
    /// Of the whole step, or in a chunk step of one read, call or write.
    pub retry: Option<Retry>,
    pub chunk: Option<ChunkOptions>,
    /// Makes the step's stored value from an operator's JSON.
    pub value_from_json: fn(&str) -> Result<Value>,
}

#[derive(Clone, Copy, Debug)]
pub struct ChunkOptions {
    pub size: Option<usize>,
    pub time_limit: Option<Duration>,
    pub skip: Option<Skip>,
    pub version: Option<&'static str>,
}

#[derive(Clone, Copy, Debug)]
pub struct Retry {
    pub limit: u32,
    pub backoff: Option<Duration>,
    pub max_backoff: Option<Duration>,
    pub on: ErrorFilter,
}

#[derive(Clone, Copy, Debug)]
pub struct Skip {
    pub limit: u64,
    pub on: ErrorFilter,
    pub keep_text: bool,
}
