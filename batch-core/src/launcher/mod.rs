//! Workers on Slurm and Kubernetes, through their own commands. No shell comes between.

mod kubernetes;
pub(crate) mod sameness;
mod slurm;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use batch_store::{Cluster, Dispatch};

use self::kubernetes::Kubernetes;
use self::slurm::Slurm;
use crate::Secret;
use crate::engine::remote::{self, Sighting};
use crate::text::list;

/// The hidden command that a worker is started with.
pub(crate) const WORKER: &str = "worker";

/// What differs between clusters.
trait Commands: Send + Sync {
    /// Starts `workers` copies of this program, each with `arguments` and its index.
    fn submit(&self, name: &str, workers: usize, arguments: &[String]) -> Result<()>;

    fn look(&self, name: &str) -> Result<Sighting>;

    fn cancel(&self, name: &str) -> Result<()>;
}

pub(crate) struct Launcher {
    commands: Box<dyn Commands>,
    asked: batch_store::Launcher,
    /// The job's path parameters.
    paths: Vec<PathBuf>,
}

impl Launcher {
    /// `store` is the URL that workers are to use, if it is known.
    pub fn new(
        asked: batch_store::Launcher,
        store: Option<Secret>,
        paths: Vec<PathBuf>,
    ) -> Result<Self> {
        let options = asked.options.clone();
        let commands: Box<dyn Commands> = match &asked.cluster {
            Cluster::Slurm => Box::new(Slurm { options, store }),
            Cluster::Kubernetes(pod) => Box::new(Kubernetes::new(options, pod, store.as_ref())?),
        };
        Ok(Self { commands, asked, paths })
    }
}

impl remote::Launcher for Launcher {
    fn most_workers(&self) -> usize {
        self.asked.workers
    }

    fn patience(&self) -> Duration {
        Duration::from_secs(self.asked.patience)
    }

    fn prepare(&self, dispatch: &mut Dispatch) -> Result<()> {
        dispatch.build = crate::executable::digest();
        dispatch.landmarks = sameness::put_up_landmarks(&dispatch.name, &self.paths);
        Ok(())
    }

    fn submit(&self, run: u64, Dispatch { name, workers, .. }: &Dispatch) -> Result<()> {
        self.commands.submit(name, *workers, &[WORKER.into(), run.to_string(), name.clone()])
    }

    fn look(&self, dispatch: &Dispatch) -> Result<Sighting> {
        self.commands.look(&dispatch.name)
    }

    fn cancel(&self, dispatch: &Dispatch) -> Result<()> {
        self.commands.cancel(&dispatch.name)
    }

    fn tidy(&self, dispatch: &Dispatch) {
        sameness::take_down_landmarks(dispatch);
    }
}

/// Feeds `input` to a command, and returns what it prints.
fn run(command: &mut Command, input: &str) -> Result<String> {
    let program = command.get_program().display().to_string();
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = piped.spawn().with_context(|| format!("cannot run {program}"))?;
    // If it does not read its input, its exit status says why.
    let _ = child.stdin.take().map(|mut stdin| stdin.write_all(input.as_bytes()));
    let output = child.wait_with_output()?;
    ensure!(
        output.status.success(),
        "{program} failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

/// Each reason once, with how many workers it is about.
fn tally(reasons: impl IntoIterator<Item = String>) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    reasons.into_iter().for_each(|reason| *counts.entry(reason).or_default() += 1);
    if counts.is_empty() {
        return "it has no such workers".into();
    }
    list(counts.iter().map(|(reason, count)| format!("{count} × {reason}")))
}
