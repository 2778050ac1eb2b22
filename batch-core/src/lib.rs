//! Batch jobs as plain functions: checked at compile time, resumable after any crash.
//!
//! A [`job`] is a function whose body is its graph. It calls [`step`]s, whose results are
//! recorded, and [`chunk`] steps, which run a checkpointed [`Pipeline`]. [`main!`] gives the jobs a
//! command line, on which the same command resumes a run after any failure.
//!
//! ```no_run
//! use std::path::{Path, PathBuf};
//!
//! use batch_core::prelude::*;
//! use serde::{Deserialize, Serialize};
//!
//! #[derive(Deserialize, Serialize)]
//! struct Order { sku: String, cents: u64 }
//!
//! #[chunk(skip(limit = 10))]
//! fn add_tax(input: &Path, output: &Path) -> Result<Counts> {
//!     Csv::read(input)
//!         .map(|order: Order| Order { cents: order.cents * 107 / 100, ..order })
//!         .write(Csv::create(output))
//! }
//!
//! /// Prices the day's orders.
//! #[job]
//! fn invoice(input: PathBuf, output: PathBuf) -> Result<()> {
//!     if add_tax(&input, &output)?.skipped > 0 {
//!         stop!("check the rejected orders");
//!     }
//!     Ok(())
//! }
//!
//! batch_core::main!(invoice);
//! ```
//!
//! In a test these are ordinary calls. [`testing::Harness`] runs a job on the real engine, and an
//! application starts recorded runs with an [`Operator`].

// The conformance test is a job, and the attributes name this crate.
extern crate self as batch_core;

mod cli;
pub mod connect;
#[cfg(feature = "serve")]
mod daemon;
mod disk;
mod engine;
mod executable;
mod files;
pub mod graph;
pub mod io;
mod job;
mod launcher;
mod location;
mod macros;
pub mod operator;
mod pipeline;
pub mod rows;
mod secret;
#[cfg(feature = "sql")]
pub mod sql;
pub mod testing;
mod text;
mod value;
pub mod work;

#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;

pub use anyhow::{Context, Error, Result, anyhow, bail, ensure};
#[doc = include_str!("attributes/chunk.md")]
pub use batch_macros::chunk;
#[doc = include_str!("attributes/job.md")]
pub use batch_macros::job;
#[doc = include_str!("attributes/step.md")]
pub use batch_macros::step;
pub use batch_store::{Counts, Phase, Progress, Reject, Status};

pub use crate::engine::{
    Exit, Listener, MarkTransient, Outcome, StepContext, StepError, Stopped, Transient,
};
pub use crate::job::{Job, JobDefinition, Params};
pub use crate::location::Location;
pub use crate::operator::Operator;
pub use crate::pipeline::{
    Aggregate, BadRecord, Call, Chunk, Destination, Group, GroupBy, Items, JoinBy, Joined, Key,
    MergeJoin, Pipeline, Reader, Rejected, RejectsTo, Scan, Sorted, Source, Writer, adapt, route,
    tee,
};
pub use crate::secret::Secret;
pub use crate::value::Storable;

/// The places where runs can be recorded, for [`Operator::with_store`].
pub mod store {
    pub use batch_store::{
        Access, Change, Error, Guard, InboxRow, Lock, MemoryStore, Order, RedbStore, Request, Store,
    };
}

/// Everything that a file of jobs and steps usually needs.
pub mod prelude {
    pub use crate::io::{Column, Csv, FixedWidth, Json, JsonLines, Layout, Lines};
    pub use crate::rows::Text;
    #[cfg(feature = "sql")]
    pub use crate::sql::Database;
    pub use crate::{
        Chunk, Context as _, Counts, Exit, Group, Job, Joined, Listener, Location,
        MarkTransient as _, Outcome, Pipeline, Reader, Result, Secret, StepContext, Stopped,
        Transient, Writer, anyhow, bail, chunk, ensure, job, partition, pure, split, step, stop,
    };
}
