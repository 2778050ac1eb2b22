//! The durable record of batch runs. Programs use it through `batch-core`.
//!
//! A [`Store`] is an ordered map with guarded commits and locks that die with their process.
//! [`Repository`] and [`Owner`] build the life of a run on those primitives, once for every back
//! end.

mod counts;
mod dispatch;
mod error;
mod files;
mod keys;
mod loads;
mod memory;
mod owner;
#[cfg(feature = "postgres")]
pub mod postgres;
mod queue;
mod record;
mod redb;
mod rejects;
mod repository;
mod store;
mod upgrade;

pub use counts::{Counts, Progress};
pub use dispatch::{Cluster, Dispatch, LaunchSettings, Share, ShareEnd};
pub use error::{Error, Result};
pub use files::{
    Fate, FileName, FileRead, FileStamp, FileWritten, Listing, Publication, SentRecord, Slot,
    StepFile,
};
pub use loads::{Extent, Load, Upserted};
pub use memory::MemoryStore;
pub use owner::{Edit, Owner};
pub use queue::{Flags, InboxRow, Request, RequestState, Submitter, Ticks};
pub use record::{
    Argument, Execution, Hazard, Instance, Intervention, Kind, Phase, Reject, Status, Step,
    StepExecution, Time, Tuning, Value, Wrapping,
};
pub use repository::{FORMAT_VERSION, Latest, Remains, Repository};
pub use store::{Change, Guard, Lock, Order, Store};

pub use self::redb::{Access, RedbStore};
