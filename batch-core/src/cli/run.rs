//! `run` and `resume`: signals, progress, and the summary at the end.

use std::fs::File;
use std::io::{self, BufWriter};
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result};
use batch_store::{Access, Status};
use clap::ArgMatches;

use super::console::Bars;
use super::{Cli, args, signals, tables};
use crate::operator::{Operator, OperatorError, RunHandle, RunReport};
use crate::text::count;

const REDRAW: Duration = Duration::from_millis(100);

impl Cli<'_> {
    pub fn run(&mut self, matches: &ArgMatches) -> Result<u8> {
        let options = args::run_options(matches);
        let (name, matches) = matches.subcommand().context("no job")?;
        let params = args::params(&self.job(name)?, matches);
        self.follow(matches, |operator| operator.start(name, &params, &options))
    }

    pub fn resume(&mut self, id: u64, matches: &ArgMatches) -> Result<u8> {
        self.follow(matches, |operator| operator.resume(id, &args::run_options(matches)))
    }

    fn follow(
        &mut self,
        matches: &ArgMatches,
        start: impl FnOnce(&Operator) -> Result<RunHandle, OperatorError>,
    ) -> Result<u8> {
        let operator = self.operator(Access::Write)?;
        if self.json() {
            self.keep_stdout_for_results()?;
        }
        let signals = signals::catch()?;
        let handle = match start(&operator) {
            Ok(handle) => handle,
            Err(error) => {
                return self.not_started(
                    &operator,
                    error,
                    args::is_set(matches, "ok-if-completed"),
                );
            }
        };
        let interrupted = handle.clone();
        signals::forward(signals, move |reason| interrupted.interrupt(reason))?;
        let mut bars = Bars::new(&self.console);
        let report = loop {
            match handle.wait_timeout(REDRAW) {
                Some(report) => break report,
                None => bars.update(|| handle.active_steps()),
            }
        };
        drop(bars);
        let report = report.with_context(|| {
            format!(
                "run {} has ended early; when the cause is fixed, repeat the command",
                handle.id()
            )
        })?;
        // The exit code is the job's, whether or not anybody reads the summary.
        let _ = self.print(&report, tables::run_summary).and_then(|()| Ok(self.out.flush()?));
        self.out = Box::new(io::sink());
        advice(&operator, &report).iter().for_each(|line| self.console.say(line));
        Ok(report.exit_code.unwrap_or(1))
    }

    fn not_started(
        &mut self,
        operator: &Operator,
        error: OperatorError,
        ok_if_completed: bool,
    ) -> Result<u8> {
        let (id, code) = match error {
            OperatorError::AlreadyCompleted { id, .. } if ok_if_completed => {
                self.console.say(&format!("run {id} has already completed it"));
                (id, 0)
            }
            OperatorError::AlreadyCompleted { id, .. }
            | OperatorError::AlreadyRunning { id, .. }
            | OperatorError::Refused { id, .. } => {
                self.console.say(&format!("error: {error}"));
                (id, error.exit_code())
            }
            other => return Err(other.into()),
        };
        if self.json() {
            let purged = || {
                let is_completed = matches!(error, OperatorError::AlreadyCompleted { .. });
                serde_json::json!({ "id": id, "status": is_completed.then_some(Status::Completed), "steps": [] })
            };
            let mut run = match operator.run(id) {
                Err(OperatorError::UnknownRun(_)) => purged(),
                found => serde_json::to_value(found?)?,
            };
            run["refusal"] = error.to_string().into();
            self.print(&run, |_| String::new())?;
        }
        Ok(code)
    }

    /// Sends what steps and their child processes print to stderr, so that stdout is one object.
    fn keep_stdout_for_results(&mut self) -> io::Result<()> {
        self.out = Box::new(BufWriter::new(File::from(io::stdout().as_fd().try_clone_to_owned()?)));
        Ok(rustix::stdio::dup2_stdout(io::stderr())?)
    }
}

/// What happened, and what to do next.
fn advice(operator: &Operator, run: &RunReport) -> Vec<String> {
    let (id, why) = (run.id, run.error.as_deref().unwrap_or_default());
    let command = |verb| operator.settings.command(format_args!("{verb} {id}"));
    let restartable =
        operator.jobs().iter().any(|job| job.graph.name == run.job && job.restartable);
    let mut lines = match run.status {
        Status::Failed if run.exit_code == Some(6) => {
            vec![format!("error: cannot go on with run {id}: {why}")]
        }
        Status::Failed | Status::Stopped if !restartable => {
            vec![
                format!("error: {why}"),
                "the job is not restartable; `--again` starts a new run".into(),
            ]
        }
        Status::Failed => vec![
            format!("error: {why}"),
            "fix the cause and repeat the command; the run goes on from its last checkpoint, so leave what it has written".into(),
        ],
        Status::Stopped if run.held => {
            vec![format!("stopped: {why}"), format!("{} lets the run go on", command("resume"))]
        }
        Status::Stopped => vec![
            format!("stopped: {why}"),
            format!("`run` or {} goes on from here", command("resume")),
        ],
        _ => Vec::new(),
    };
    let skipped: u64 = run.steps.iter().map(|step| step.counts.skipped).sum();
    lines.extend(
        (skipped > 0)
            .then(|| format!("{} skipped; see {}", count(skipped, "record"), command("rejects"))),
    );
    lines
}
