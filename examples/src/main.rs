//! Example jobs, one per file. `cargo run -- jobs` lists them.

mod ach;
mod convert;
mod daily;
mod deposits;
mod hello;
mod points;
mod recode;
mod shards;
mod sleepers;
mod tax;
mod workers;
mod zengin;

batch_core::main!(
    ach::ach,
    convert::convert,
    daily::daily,
    deposits::deposits,
    hello::hello,
    points::points,
    recode::recode,
    shards::shards,
    sleepers::sleepers,
    tax::tax,
    workers::workers,
    zengin::zengin,
);
