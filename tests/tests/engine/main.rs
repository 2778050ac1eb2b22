//! The engine in one process: the job language, restarts, pipelines and the operator.
#![cfg(test)]

mod builds;
mod chunks;
mod every_construct;
mod evidence;
mod failures;
mod fan_out;
mod files;
mod listeners;
mod operator;
mod rebuilds;
mod scenario;
mod sent;
mod stages;
mod steps;
mod stream;
mod transitions;
mod work;
