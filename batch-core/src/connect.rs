//! What a connector is written on. The manual's "Writing a connector" has the way in.
//!
//! | To add | Implement |
//! |---|---|
//! | something to read | [`Source`], with its [`Cursor`] and [`Block`] |
//! | something to write that can go back to a checkpoint | [`Destination`], with its [`Encoder`] and [`Sink`] |
//! | something to write that has transactions | [`Transaction`] and [`TransactionalSink`], for a [`Transactional`] |
//! | a text format | the traits in [`format`](mod@format); [`rows`](crate::rows) maps cells to types |
//! | a format that is not text | [`ContainerFormat`], and a sink over an [`OutputFile`] |
//! | a place for files, such as a bucket | [`Storage`] and [`Upload`], for a [`Location`] |
//!
//! Errors say what may be done about them. A [`BadRecord`] can be skipped, and an [`Unskippable`]
//! fails the step. After a [`ConnectionFault`] the step goes back to its checkpoint, and after a
//! [`Refusal`] it waits for an operator.
//!
//! [`testing::conformance`](crate::testing::conformance) crashes a source or a sink at every point.

pub use batch_store::Wrapping;

pub use crate::disk::resolve;
pub use crate::engine::{
    Answer, ConnectionFault, Refusal, StepContext, has_cause, lookup, persevere,
};
pub use crate::files::{
    ContainerFormat, ContainerReader, InputFile, OutputFile, OutputState, Unit, Units, format,
};
pub use crate::location::{Location, Stat, Storage, Upload};
pub use crate::pipeline::parts::{
    Address, AsIs, Block, ChunkLimit, Claim, CommitHook, Cursor, Delivery, Destination, Effect,
    Encoder, Failure, Filled, Opening, PositionOf, Published, Records, Sink, Source, Spot, StateOf,
    Syncer, Transaction, Transactional, TransactionalSink, check_not_restored, once,
};
pub use crate::pipeline::{BadRecord, Snapshot, Unskippable, snapshot};
pub use crate::secret::{Secret, quoted};
pub use crate::value::Storable;
pub use crate::work::ahead::read_ahead;
