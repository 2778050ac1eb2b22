//! Real binaries, real files, real signals.
#![cfg(test)]

mod accidents;
mod commands;
mod growth;
mod kills;
mod lifecycle;
mod limits;
mod month_end;
mod secrets;
