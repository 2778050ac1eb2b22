//! Real binaries, real files, real signals.
#![cfg(test)]

mod commands;
mod kills;
mod lifecycle;
mod limits;
mod secrets;
