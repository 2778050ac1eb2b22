//! The engine in one process: the job language, restarts, pipelines and the operator.
#![cfg(test)]

mod arguments;
mod builds;
mod called;
mod chunks;
mod completed;
mod defaults;
mod every_construct;
mod evidence;
mod failures;
mod fan_out;
mod files;
mod growth;
mod listeners;
mod names;
mod operator;
mod rebuilds;
mod replay;
mod results;
mod scenario;
mod sent;
mod skipped_fields;
mod stages;
mod state;
mod steps;
mod stream;
mod transitions;
mod work;
