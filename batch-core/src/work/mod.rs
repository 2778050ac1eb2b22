//! Running work in parallel from inside a step, or with no job at all.
//!
//! This is the work manager of CommonJ (JSR 237). Work is not recorded and does not survive a
//! crash; for that, use `split!` or `partition!`.
//!
//! ```
//! use std::time::Duration;
//! use batch_core::work::{WorkManager, wait_all};
//!
//! let manager = WorkManager::new();
//! let sum = manager.schedule(|_| Ok(1 + 2))?;
//! let name = manager.schedule(|_| Ok("three"))?;
//! assert!(wait_all(&[&sum, &name], Some(Duration::from_secs(60))));
//! assert_eq!((sum.result()?, name.result()?), (3, "three"));
//! # batch_core::Result::<()>::Ok(())
//! ```

pub(crate) mod ahead;
mod ambient;
mod clock;
mod fan_out;
mod handle;
mod manager;
mod panic;
mod pool;
mod signal;

pub(crate) use self::ambient::{Ambient, Entered};
pub(crate) use self::clock::Clock;
pub(crate) use self::fan_out::{Slots, fan_out};
pub use self::handle::{AnyWork, Work, WorkStatus, wait_all, wait_any};
pub use self::manager::{Rejected, WorkContext, WorkEvent, WorkManager};
pub use self::panic::Panicked;
pub(crate) use self::panic::catch;
pub use self::signal::Interrupted;
pub(crate) use self::signal::Signal;
