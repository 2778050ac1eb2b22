//! Workers on Slurm and Kubernetes, through their own commands. No shell comes between.

mod kubernetes;
pub(crate) mod sameness;
mod slurm;

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use batch_store::{Cluster, Dispatch, Share};

use self::kubernetes::Kubernetes;
use self::slurm::Slurm;
use crate::engine::remote::{self, Sighting};
use crate::secret::{Secret, describe};
use crate::text::list;

/// The hidden command that a worker is started with.
pub(crate) const WORKER: &str = "worker";

/// What differs between clusters.
trait Commands: Send + Sync {
    /// Starts `workers` copies of this program, each with `arguments` and its index.
    fn submit(&self, name: &str, workers: usize, arguments: &[String]) -> Result<()>;

    fn look(&self, name: &str, workers: usize) -> Result<Sighting>;

    /// Starts anew some of the workers that [`look`](Self::look) found abandoned.
    fn revive(&self, name: &str, workers: &[usize], arguments: &[String]) -> Result<()>;

    fn cancel(&self, name: &str) -> Result<()>;

    /// Ends whatever would outlast the workers.
    fn release(&self, _name: &str) -> Result<()> {
        Ok(())
    }
}

pub(crate) struct ClusterClient {
    commands: Box<dyn Commands>,
    asked: batch_store::LaunchSettings,
    /// The job's path parameters.
    paths: Vec<PathBuf>,
}

impl ClusterClient {
    /// `store` is the URL that workers are to use, if it is known.
    pub fn new(
        asked: batch_store::LaunchSettings,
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

impl remote::Launch for ClusterClient {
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
        self.commands.submit(name, *workers, &arguments(run, name))
    }

    fn look(&self, dispatch: &Dispatch) -> Result<Sighting> {
        self.commands.look(&dispatch.name, dispatch.workers)
    }

    fn revive(&self, run: u64, Dispatch { name, .. }: &Dispatch, workers: &[usize]) -> Result<()> {
        self.commands.revive(name, workers, &arguments(run, name))
    }

    fn cancel(&self, dispatch: &Dispatch) -> Result<()> {
        self.commands.cancel(&dispatch.name)
    }

    fn check_outputs(&self, shares: &[Share]) -> Result<()> {
        sameness::check_outputs(shares)
    }

    fn tidy(&self, dispatch: &Dispatch) {
        sameness::take_down_landmarks(dispatch);
        if let Err(error) = self.commands.release(&dispatch.name) {
            tracing::warn!("{} may still be running: {}", dispatch.name, describe(&error));
        }
    }
}

fn arguments(run: u64, name: &str) -> [String; 3] {
    [WORKER.into(), run.to_string(), name.into()]
}

/// Feeds `input` to a command, and returns what it prints. It is killed at the `limit`.
fn run(command: &mut Command, input: &str, limit: Option<Duration>) -> Result<String> {
    let (program, began) = (command.get_program().display().to_string(), Instant::now());
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = piped.spawn().with_context(|| format!("cannot run {program}"))?;
    let (stdin, input) = (child.stdin.take(), input.to_owned());
    // If it does not read its input, its exit status says why.
    thread::Builder::new().spawn(move || stdin.map(|mut pipe| pipe.write_all(input.as_bytes())))?;
    let printed = [drain(child.stdout.take())?, drain(child.stderr.take())?];
    while child.try_wait()?.is_none() || !printed.iter().all(JoinHandle::is_finished) {
        if let Some(limit) = limit.filter(|limit| began.elapsed() > *limit) {
            child.kill().and_then(|()| child.wait())?;
            bail!("{program} has not answered in {limit:?}; check that it reaches the cluster");
        }
        thread::sleep(Duration::from_millis(5));
    }
    let [stdout, stderr] =
        printed.map(|text| text.join().map_err(|_| anyhow!("cannot read from {program}")));
    ensure!(child.wait()?.success(), "{program} failed: {}", stderr??.trim());
    Ok(stdout??)
}

fn drain(pipe: Option<impl Read + Send + 'static>) -> io::Result<JoinHandle<io::Result<String>>> {
    thread::Builder::new().spawn(move || {
        let mut bytes = Vec::new();
        pipe.map(|mut pipe| pipe.read_to_end(&mut bytes)).transpose()?;
        Ok(String::from_utf8_lossy(&bytes).into())
    })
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
