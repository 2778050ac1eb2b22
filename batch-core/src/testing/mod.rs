//! Testing how a job fails and resumes, on the real engine.
//!
//! To test what a job or step does, just call it. A [`Harness`] adds what a plain call lacks: a
//! store, kept in memory, and so restarts. Sleeps and backoffs take no real time in either.
//!
//! ```
//! use batch_core::testing::{Harness, Point};
//! use batch_core::{Status, prelude::*};
//!
//! #[step]
//! fn fetch_rate() -> Result<u64> { bail!("no network in tests") }
//!
//! #[step]
//! fn pay(cents: u64) -> Result<u64> { Ok(cents) }
//!
//! #[job]
//! fn payroll(hours: u64) -> Result<u64> {
//!     let rate = fetch_rate()?;
//!     pay(hours * rate)
//! }
//!
//! let mut harness = Harness::new::<payroll>().stub("fetch_rate", || Ok(1500));
//! let crashed = harness.crash_at(Point::Before("pay")).run(|| payroll(2))?;
//! assert_eq!(crashed.status, Status::Crashed);
//!
//! let resumed = harness.run(|| payroll(2))?;
//! assert_eq!((resumed.ran(), resumed.returned), (vec!["pay".to_owned()], Some(3000)));
//! # Result::<()>::Ok(())
//! ```

pub mod conformance;
mod fault;
mod harness;

pub use self::fault::Point;
pub use self::harness::{Harness, Trial};
pub use crate::disk::{Disk, DiskFile, FileStamp, Lock};
