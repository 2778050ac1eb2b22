//! The traits between a pipeline's machinery and what reads and writes, which `connect` makes public.

mod claim;
mod delivery;
mod fence;
mod narrow;
mod opening;
mod receipt;
mod sink;
mod source;
mod transaction;
mod transactional;

pub use self::claim::Claim;
pub use self::delivery::Delivery;
pub(crate) use self::fence::Fence;
pub use self::fence::once;
pub use self::narrow::Failure;
pub(super) use self::narrow::{Narrowing, Undoable, Undone};
pub use self::opening::Opening;
pub(crate) use self::opening::{OpenPhase, Output, Part, Recovery};
pub use self::receipt::check_not_restored;
pub use self::sink::{AsIs, Destination, Encoder, Published, Sink, StateOf, Syncer};
pub(super) use self::source::StoredHook;
pub use self::source::{
    Block, ChunkLimit, CommitHook, Cursor, Decode, Filled, Flow, PositionOf, Source,
};
pub use self::transaction::{Address, Effect, Transaction};
pub use self::transactional::{Transactional, TransactionalSink};
pub use super::block::records::{Files, Records, Spot};
