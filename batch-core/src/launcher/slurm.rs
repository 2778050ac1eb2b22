//! A job array.

use std::env;
use std::process::Command;

use anyhow::{Context, Result};

use super::{Commands, run, tally};
use crate::Secret;
use crate::engine::remote::Sighting;
use crate::text::shell_word;

/// The states that a task does not leave.
const ENDED: [&str; 9] = [
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
];

pub struct Slurm {
    pub options: Vec<String>,
    pub store: Option<Secret>,
}

impl Commands for Slurm {
    /// The store and the job's secrets go with the environment, which `sbatch` passes on.
    fn submit(&self, name: &str, workers: usize, arguments: &[String]) -> Result<()> {
        let program = env::current_exe()?;
        let program = shell_word(program.to_str().context("this program's path is not UTF-8")?);
        let mut sbatch = Command::new("sbatch");
        // Of two options, the later counts.
        sbatch.arg("--requeue").args(&self.options);
        sbatch.args([
            format!("--job-name={name}"),
            format!("--array=0-{}", workers - 1),
            "--parsable".into(),
        ]);
        sbatch.envs(self.store.iter().map(|url| ("BATCH_STORE", url.expose())));
        let id = run(&mut sbatch, &format!("#!/bin/sh\nexec {program} {}\n", arguments.join(" ")))?;
        tracing::info!("{name} is Slurm's job {}", id.trim());
        Ok(())
    }

    fn look(&self, name: &str) -> Result<Sighting> {
        let mut squeue = Command::new("squeue");
        squeue.args([
            "--noheader",
            "--all",
            "--array",
            "--states=all",
            "--format=%T %r",
            "--name",
            name,
        ]);
        let listed = run(&mut squeue, "")?;
        let tasks = || listed.lines().filter_map(|line| line.split_once(' '));
        let reason = |(state, reason)| {
            if reason == "None" { String::from(state) } else { format!("{state} ({reason})") }
        };
        Ok(Sighting {
            is_active: tasks().any(|(state, _)| !ENDED.contains(&state)),
            reasons: tally(tasks().map(reason)),
        })
    }

    fn cancel(&self, name: &str) -> Result<()> {
        run(Command::new("scancel").args(["--name", name]), "").map(drop)
    }
}
