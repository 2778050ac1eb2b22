//! Example jobs, one per file. `cargo run -- jobs` lists them.

mod ach;
#[cfg(feature = "postgres")]
mod billing;
#[cfg(feature = "sqlite")]
mod branches;
#[cfg(feature = "serve")]
mod closing;
mod convert;
mod daily;
mod deposits;
mod hello;
#[cfg(feature = "postgres")]
mod load;
mod points;
mod recode;
mod shards;
mod sleepers;
mod sort;
mod statements;
mod tax;
mod totals;
mod workers;
mod zengin;

batch_core::main!(
    ach::ach,
    #[cfg(feature = "postgres")]
    billing::billing,
    #[cfg(feature = "sqlite")]
    branches::branches,
    #[cfg(feature = "serve")]
    closing::closing,
    convert::convert,
    daily::daily,
    deposits::deposits,
    hello::hello,
    #[cfg(feature = "postgres")]
    load::load,
    points::points,
    recode::recode,
    shards::shards,
    sleepers::sleepers,
    sort::sort,
    statements::statements,
    tax::tax,
    totals::totals,
    workers::workers,
    zengin::zengin,
);
