//! `serve`: its flags, its token and its signals.

use std::net::TcpListener;

use anyhow::{Context, Result, bail};
use batch_store::Access;
use clap::builder::RangedU64ValueParser;
use clap::{ArgAction, ArgMatches, Command};
use serde_json::json;

use super::flag::{age, option};
use super::{Cli, signals};
use crate::daemon::{Daemon, Limits};
use crate::operator::OperatorError;
use crate::secret::Secret;
use crate::value::random_id;

const TOKEN: &str = "BATCH_TOKEN";
const SHORTEST_TOKEN: usize = 16;

pub fn command() -> Command {
    Command::new("serve")
        .about("Carry out queued requests and schedules, with an HTTP API and a console")
        .after_help(format!(
            "The token comes from {TOKEN}. Without that, one is made up and printed."
        ))
        .args([
            option("listen", "ADDR", "Where to listen").default_value("127.0.0.1:8080"),
            option("concurrency", "N", "Requests at a time")
                .value_parser(RangedU64ValueParser::<usize>::new().range(1..=4096))
                .default_value("4"),
            option(
                "job-limit",
                "JOB=N",
                "Requests of one job at a time, over all daemons; may be repeated",
            )
            .action(ArgAction::Append)
            .value_parser(job_limit),
            option(
                "grace",
                "TIME",
                "How long a shutdown waits for pipelines that another build could not finish",
            )
            .value_parser(age)
            .default_value("25s"),
        ])
}

fn job_limit(text: &str) -> Result<(String, usize), &'static str> {
    let limit =
        text.split_once('=').and_then(|(job, limit)| Some((job.into(), limit.parse().ok()?)));
    limit
        .filter(|(_, limit)| (1..=4096).contains(limit))
        .ok_or("expected a job and a number from 1, as in convert=2")
}

impl Cli<'_> {
    pub fn serve(&mut self, matches: &ArgMatches) -> Result<()> {
        let given = std::env::var(TOKEN).ok().map(|token| token.trim().to_owned());
        if given.as_ref().is_some_and(|token| token.len() < SHORTEST_TOKEN) {
            bail!(OperatorError::Invalid(format!(
                "{TOKEN} needs at least {SHORTEST_TOKEN} characters; `openssl rand -hex 16` makes one"
            )));
        }
        let limits = Limits {
            concurrency: *matches.get_one("concurrency").context("no concurrency")?,
            per_job: matches.get_many("job-limit").into_iter().flatten().cloned().collect(),
            grace: *matches.get_one("grace").context("no grace")?,
        };
        let operator = self.operator(Access::Write)?;
        let (store, daemon) = (operator.location(), Daemon::new(operator, limits)?);
        let wanted: &String = matches.get_one("listen").context("no address")?;
        let listener = TcpListener::bind(wanted).with_context(|| {
            format!("cannot listen on {wanted}; --listen names another address")
        })?;
        let address = listener.local_addr()?;
        if !address.ip().is_loopback() {
            tracing::warn!(
                "{address} is open to the network without TLS; put a proxy in front of it"
            );
        }
        let interrupted = daemon.clone();
        signals::forward(signals::catch()?, move |reason| interrupted.interrupt(reason))?;

        tracing::info!("serving the store {store}");
        let made_up = given.is_none().then(|| format!("{:032x}", random_id()));
        self.print(&json!({ "url": format!("http://{address}"), "token": made_up }), |_| {
            format!(
                "console: http://{address}\ntoken:   {} (the password, with any user name)",
                made_up.as_deref().unwrap_or("as in BATCH_TOKEN")
            )
        })?;
        self.out.flush()?;
        daemon.serve(listener, Secret::new(given.or(made_up).unwrap_or_default()))
    }
}
