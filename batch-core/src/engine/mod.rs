//! Runs a job's body, records each step, and replays what an earlier execution finished.
//!
//! The callee records itself: every annotated function finds the current [`Frame`] on its thread.
//! With none there it makes one that has no journal, which is all that a plain call is.

mod body;
mod context;
mod evidence;
mod execution;
mod failure;
mod journal;
mod listener;
pub(crate) mod remote;
mod resume;
mod run;
mod scratch;
mod step_run;
mod storage;
mod stray;

pub use self::body::arguments::{Arguments, Collector, Copier, JobArguments, once};
pub use self::body::branches::{branch, filled, partition, split};
pub(crate) use self::body::called::{Claim, Identified, Registry};
pub(crate) use self::body::frame::Frame;
pub use self::body::frame::{handler, label};
pub use self::body::job::{Exit, job, stop};
pub use self::body::keys::{Keys, KeysProbe, ProbeBorrowed, ProbeOwned, ProbeTwiceBorrowed};
pub(crate) use self::body::order::Followers;
pub use self::body::step::step;
pub use self::context::StepContext;
pub(crate) use self::context::Tally;
pub(crate) use self::evidence::columns::other_columns;
pub(crate) use self::evidence::files::{PLACES, SENT, has_changed, has_sent, trusted_stamp};
pub(crate) use self::evidence::loads::lost_load;
pub use self::evidence::lookup::{Answer, lookup};
pub(crate) use self::evidence::params::{names, texts_of};
pub(crate) use self::evidence::published::is_intact;
pub(crate) use self::evidence::upserts::Upserts;
pub(crate) use self::execution::{Execution, host_name};
pub use self::failure::connection::{ConnectionFault, persevere};
pub(crate) use self::failure::error::{Halt, find_cause, restore};
pub use self::failure::error::{MarkTransient, Refusal, StepError, Stopped, Transient, has_cause};
pub(crate) use self::failure::retry::{is_fatal, with_retries};
pub(crate) use self::listener::Hook;
pub use self::listener::{Listener, Listeners, Outcome};
pub(crate) use self::resume::redo::lasting_effect;
pub(crate) use self::resume::restart::{Resumption, discard_outputs};
pub(crate) use self::run::{ExecutionState, Settings};
pub(crate) use self::step_run::{Additions, StepRun};
pub(crate) use self::storage::{WithUrls, discard};
pub(crate) use self::stray::{LiveRun, enter_main, require_step};
