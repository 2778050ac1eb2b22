//! The launcher's flags, and the hidden command that its workers are started with.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};
use batch_store::{Access, Share, ShareEnd};
use clap::builder::RangedU64ValueParser;
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};

use super::flag::{age, option};
use super::{Cli, signals};
use crate::engine::host_name;
use crate::launcher::WORKER;
use crate::operator::{Launcher, OperatorError};

/// Where Kubernetes and Slurm put a worker's index.
const INDEX: [&str; 2] = ["JOB_COMPLETION_INDEX", "SLURM_ARRAY_TASK_ID"];

pub fn flags() -> impl Iterator<Item = Arg> {
    let launcher = option("launcher", "CLUSTER", "Send partitions to workers on a cluster")
        .value_parser(["slurm", "kubernetes"]);
    let details = [
        option("launcher-option", "ARG", "An argument for sbatch or kubectl; may be repeated")
            .action(ArgAction::Append)
            .allow_hyphen_values(true),
        option("launcher-pod", "FILE", "The Pod that Kubernetes workers are made from")
            .value_parser(value_parser!(PathBuf))
            .required_if_eq("launcher", "kubernetes"),
        option("launcher-workers", "N", "The most workers for one partition! [default: 50]")
            .value_parser(RangedU64ValueParser::<usize>::new().range(1..=100_000)),
        option("launcher-timeout", "AGE", "Fail if no worker runs for this long [default: 1h]")
            .value_parser(age),
    ];
    let flags = [launcher].into_iter().chain(details.map(|flag| flag.requires("launcher")));
    flags.map(|flag| flag.help_heading("Cluster options"))
}

pub fn launcher(matches: &ArgMatches) -> Option<Launcher> {
    let mut launcher = match matches.try_get_one::<String>("launcher").ok()??.as_str() {
        "slurm" => Launcher::slurm(),
        _ => Launcher::kubernetes(matches.get_one::<PathBuf>("launcher-pod")?),
    };
    launcher = matches
        .get_many::<String>("launcher-option")
        .into_iter()
        .flatten()
        .fold(launcher, Launcher::option);
    launcher =
        matches.get_one("launcher-workers").copied().into_iter().fold(launcher, Launcher::workers);
    Some(matches.get_one("launcher-timeout").copied().into_iter().fold(launcher, Launcher::timeout))
}

pub fn command() -> Command {
    let id = Arg::new("id").required(true).value_parser(value_parser!(u64));
    Command::new(WORKER).hide(true).args([id, Arg::new("dispatch").required(true)])
}

impl Cli<'_> {
    /// Whatever the coordinator has been told is a success here, or the cluster would try again.
    pub fn work(&mut self, id: u64, dispatch: &str) -> Result<u8> {
        let index = INDEX.iter().find_map(|name| env::var(name).ok()?.parse().ok());
        let worker = index.ok_or_else(|| {
            OperatorError::Invalid(format!("a worker needs {}", INDEX.join(" or ")))
        })?;
        let host = env::var("BATCH_HOST")
            .or_else(|_| env::var("SLURMD_NODENAME"))
            .unwrap_or_else(|_| host_name());
        let (operator, signals) = (self.operator(Access::Write)?, signals::catch()?);
        let mut forwarded = Ok(());
        let share = Share { worker, host, end: None, outputs: Vec::new() };
        let end = operator.work(id, dispatch, share, |run| {
            forwarded = signals::forward(signals, move |reason| run.request_stop(reason, false));
        })?;
        forwarded.context("cannot watch for signals")?;
        if let Some(ShareEnd::Failed(why) | ShareEnd::Refused(why)) = &end {
            self.console.say(&format!("error: worker {worker}: {why}"));
        }
        Ok(if end.is_some() { 0 } else { 3 })
    }
}
