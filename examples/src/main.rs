//! Example jobs, one per file. `cargo run -- jobs` lists them.

mod ach;
#[cfg(feature = "postgres")]
mod billing;
#[cfg(feature = "sqlite")]
mod branches;
#[cfg(feature = "formats")]
mod camt;
#[cfg(feature = "serve")]
mod closing;
mod convert;
mod copybook;
mod daily;
mod deposits;
mod hello;
#[cfg(feature = "postgres")]
mod load;
mod points;
mod recode;
#[cfg(feature = "formats")]
mod reformat;
#[cfg(feature = "formats")]
mod sepa;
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
    #[cfg(feature = "formats")]
    camt::camt,
    #[cfg(feature = "serve")]
    closing::closing,
    convert::convert,
    copybook::copybook,
    daily::daily,
    deposits::deposits,
    hello::hello,
    #[cfg(feature = "postgres")]
    load::load,
    points::points,
    recode::recode,
    #[cfg(feature = "formats")]
    reformat::reformat,
    #[cfg(feature = "formats")]
    sepa::sepa,
    shards::shards,
    sleepers::sleepers,
    sort::sort,
    statements::statements,
    tax::tax,
    totals::totals,
    workers::workers,
    zengin::zengin,
);
