//! Runs a job's body, records each step, and replays what an earlier execution finished.
//!
//! The callee records itself: every annotated function finds the current [`Frame`] on its thread.
//! With none there it makes one that has no journal, which is all that a plain call is.

mod answers;
#[allow(missing_docs, reason = "public only for the macros")]
mod arguments;
#[allow(missing_docs, reason = "public only for the macros")]
mod branches;
mod called;
mod context;
mod error;
mod execution;
mod files;
mod frame;
mod job;
mod journal;
#[allow(missing_docs, reason = "public only for the macros")]
mod keys;
mod listener;
mod loads;
mod order;
mod published;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
mod question;
mod redo;
pub(crate) mod remote;
mod replay;
mod restart;
mod retry;
mod run;
mod seen;
pub(crate) mod setback;
#[allow(missing_docs, reason = "public only for the macros")]
mod step;
mod step_run;
mod stray;

pub use self::arguments::{Arguments, Collector, Copier, JobArguments, once};
pub use self::branches::{branch, filled, partition, split};
pub(crate) use self::called::{Claim, Identified, Registry};
pub use self::context::StepContext;
pub(crate) use self::context::Tally;
pub(crate) use self::error::{Halt, Refusal};
pub use self::error::{MarkTransient, StepError, Stopped, Transient, has_cause};
pub(crate) use self::execution::{Execution, host_name};
pub(crate) use self::files::{SENT, has_changed, has_sent, trusted_stamp};
pub(crate) use self::frame::Frame;
pub use self::frame::{handler, label};
pub use self::job::{Exit, job, stop};
pub use self::keys::{Keys, KeysProbe, ProbeBorrowed, ProbeOwned, ProbeTwiceBorrowed};
pub(crate) use self::listener::Hook;
pub use self::listener::{Listener, Listeners, Outcome};
pub(crate) use self::loads::lost_load;
pub(crate) use self::order::Followers;
pub(crate) use self::published::is_intact;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub(crate) use self::question::Question;
pub(crate) use self::redo::lasting_effect;
pub(crate) use self::restart::{Resumption, discard_outputs};
pub(crate) use self::retry::{is_fatal, with_retries};
pub(crate) use self::run::{Run, Settings};
pub use self::step::step;
pub(crate) use self::step_run::{Additions, StepRun};
pub(crate) use self::stray::{LiveRun, enter_main, require_step};
