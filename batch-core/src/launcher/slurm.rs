//! A job array.

use std::collections::HashSet;
use std::env;
use std::process::Command;

use anyhow::{Context, Result};

use super::{Commands, run, tally};
use crate::engine::remote::Sighting;
use crate::secret::Secret;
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

impl Slurm {
    /// The store and the job's secrets go with the environment, which `sbatch` passes on.
    fn sbatch(&self, name: &str, tasks: &str, arguments: &[String]) -> Result<()> {
        let program = env::current_exe()?;
        let program = shell_word(program.to_str().context("this program's path is not UTF-8")?);
        let mut sbatch = Command::new("sbatch");
        // Of two options, the later counts, and any counts for more than a variable.
        sbatch.args(["--requeue", "--export=ALL"]).args(&self.options).env_remove("SBATCH_WAIT");
        sbatch.args([
            format!("--job-name={name}"),
            format!("--array={tasks}"),
            "--parsable".into(),
        ]);
        sbatch.envs(self.store.iter().map(|url| ("BATCH_STORE", url.expose())));
        let script = format!("#!/bin/sh\nexec {program} {}\n", arguments.join(" "));
        let id = run(&mut sbatch, &script, None)?;
        tracing::info!("{name} is Slurm's job {}", id.trim());
        Ok(())
    }

    /// Those that `sbatch` is told to choose from, unless by `SLURM_CLUSTERS`, which all heed.
    fn clusters(&self) -> Option<String> {
        let (mut options, mut found) = (self.options.iter(), env::var("SBATCH_CLUSTERS").ok());
        while let Some(option) = options.next() {
            let (flag, value) = match option.strip_prefix("-M") {
                Some(value) => ("--clusters", value),
                None => option.split_once('=').unwrap_or((option, "")),
            };
            if ["--cluster", "--clusters"].contains(&flag) {
                found = if value.is_empty() { options.next().cloned() } else { Some(value.into()) };
            }
        }
        found.filter(|clusters| !clusters.is_empty())
    }
}

/// `squeue` or `scancel` for one name, without the filters that the user's variables would add.
fn about(program: &str, name: &str, clusters: Option<&str>) -> Command {
    let (mut command, prefix) = (Command::new(program), program.to_uppercase() + "_");
    for (variable, _) in env::vars_os() {
        if variable.as_encoded_bytes().starts_with(prefix.as_bytes()) {
            command.env_remove(variable);
        }
    }
    command.args(["--name", name]).args(clusters.map(|names| format!("--clusters={names}")));
    command
}

struct Task<'a> {
    state: &'a str,
    reason: &'a str,
    index: Option<usize>,
}

impl<'a> Task<'a> {
    const FORMAT: &'static str = "--format=%T %r|%K";

    fn parse(line: &'a str) -> Option<Self> {
        let (words, index) = line.rsplit_once('|').unwrap_or((line, ""));
        // Each cluster's name comes ahead of its tasks, even with `--noheader`.
        let (state, reason) = words.split_once(' ').filter(|(state, _)| *state != "CLUSTER:")?;
        Some(Self { state, reason, index: index.parse().ok() })
    }

    fn words(&self) -> String {
        match self.reason {
            "None" => self.state.into(),
            reason => format!("{} ({reason})", self.state),
        }
    }
}

impl Commands for Slurm {
    fn submit(&self, name: &str, workers: usize, arguments: &[String]) -> Result<()> {
        self.sbatch(name, &format!("0-{}", workers - 1), arguments)
    }

    /// Slurm itself starts a task again only after a node's failure or a preemption. It forgets
    /// ended tasks after some minutes, so any that is not alive is abandoned.
    fn look(&self, name: &str, workers: usize) -> Result<Sighting> {
        let mut squeue = about("squeue", name, self.clusters().as_deref());
        squeue.args(["--noheader", "--all", "--array", "--states=all", Task::FORMAT]);
        let listed = run(&mut squeue, "", None)?;
        let tasks = || listed.lines().filter_map(Task::parse);
        let alive: HashSet<_> =
            tasks().filter(|task| !ENDED.contains(&task.state)).map(|task| task.index).collect();
        let is_gone = |worker: &usize| !alive.contains(&Some(*worker)) && !alive.contains(&None);
        Ok(Sighting {
            is_active: !alive.is_empty(),
            abandoned: (0..workers).filter(is_gone).collect(),
            reasons: tally(tasks().map(|task| task.words())),
        })
    }

    /// Another array of the same name.
    fn revive(&self, name: &str, workers: &[usize], arguments: &[String]) -> Result<()> {
        let tasks: Vec<_> = workers.iter().map(usize::to_string).collect();
        self.sbatch(name, &tasks.join(","), arguments)
    }

    /// `scancel` is documented to take one cluster. One that is down must not spare the others.
    fn cancel(&self, name: &str) -> Result<()> {
        let cancel = |cluster| run(&mut about("scancel", name, cluster), "", None).map(drop);
        match self.clusters() {
            Some(names) => {
                names.split(',').map(Some).map(cancel).reduce(Result::and).unwrap_or(Ok(()))
            }
            None => cancel(None),
        }
    }
}
