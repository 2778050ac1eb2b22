//! `submit`, `requests` and `cancel`.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use batch_store::Access;
use clap::ArgMatches;

use super::{Cli, args, tables};
use crate::operator::{RequestReport, STOP};

const POLL: Duration = Duration::from_millis(50);

impl Cli<'_> {
    pub fn submit(&mut self, matches: &ArgMatches) -> Result<u8> {
        let options = args::run_options(matches);
        let (waits, (name, matches)) =
            (args::is_set(matches, "wait"), matches.subcommand().context("no job")?);
        let params =
            if name == STOP { Default::default() } else { args::params(&self.job(name)?, matches) };
        let operator = self.operator(Access::Write)?;
        let mut request = operator.submit(name, &params, &options)?;
        if !waits && !args::is_set(matches, "wait") {
            let location = operator.location();
            self.print(&request, |request| {
                format!("queued request {} in the store {location}", request.number)
            })?;
            return Ok(0);
        }
        self.console.say(&format!("waiting for a daemon to carry out request {}", request.number));
        while request.state.is_open() {
            thread::sleep(POLL);
            request = operator.request(request.number)?;
        }
        self.print(&request, |RequestReport { number, state, run, reason, .. }| {
            let run = run.map(|id| format!(" (run {id})")).unwrap_or_default();
            let reason = reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
            format!("request {number}{run}: {state}{reason}")
        })?;
        Ok(request.exit_code.unwrap_or(1))
    }

    pub fn requests(&mut self, matches: &ArgMatches) -> Result<()> {
        let limit = matches.get_one("limit").copied().unwrap_or_default();
        let before = matches.get_one("before").copied().unwrap_or(u64::MAX);
        self.print(&self.operator(Access::Read)?.requests(before, limit)?, |found| {
            tables::requests(found)
        })
    }

    pub fn cancel(&mut self, matches: &ArgMatches) -> Result<()> {
        let number = *matches.get_one("number").context("no number")?;
        self.print(&self.operator(Access::Write)?.cancel(number)?, |_| {
            format!("cancelled request {number}")
        })
    }
}
