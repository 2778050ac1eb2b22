//! A store in PostgreSQL, and workers on Slurm and Kubernetes: all real, and all on loopback.
#![cfg(test)]

mod commands;
mod kubernetes;
mod requests;
mod shards;
mod slurm;
mod store;

use std::fs::File;
use std::process::Command;

use batch_tests::Folder;
use batch_tests::program::Running;

/// Starts a server whose output goes to the file `log`.
fn spawn_logged(command: &mut Command, folder: &Folder) -> Running {
    let log = || File::options().append(true).create(true).open(folder.path("log")).unwrap();
    let child = command.current_dir(folder.path("")).stdout(log()).stderr(log()).spawn();
    Running::from(child.unwrap_or_else(|error| panic!("{command:?}: {error}; .ci/run installs it")))
}

/// What a command prints, if it succeeds.
fn output_of(command: &mut Command) -> Option<String> {
    let output = command.output().unwrap();
    output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
}
