//! Example jobs, one per file. `cargo run -- jobs` lists them.

mod convert;
mod daily;
mod hello;
mod shards;
mod sleepers;
mod tax;
mod workers;

batch_core::main!(
    convert::convert,
    daily::daily,
    hello::hello,
    shards::shards,
    sleepers::sleepers,
    tax::tax,
    workers::workers,
);
