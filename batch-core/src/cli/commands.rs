//! What each command asks of the operator, and prints.

use anyhow::{Context, Result};
use batch_store::{Access, Status};
use clap::ArgMatches;
use clap_complete::Shell;
use serde_json::json;

use super::console::printable;
use super::{Cli, args, tables};
use crate::graph::Format;
use crate::job::JobDefinition;
use crate::launcher::WORKER;
use crate::operator::{Amendment, Operator, Redo, RejectReport, Retention, RunQuery};
use crate::text::count;

impl Cli<'_> {
    /// Returns the exit code.
    pub fn dispatch(&mut self) -> Result<u8> {
        let (command, matches) = self.matches.subcommand().context("no command")?;
        let id = matches.try_get_one::<u64>("id").ok().flatten().copied().unwrap_or_default();
        let text = |name| matches.try_get_one::<String>(name).ok().flatten().map(String::as_str);
        match command {
            "run" => return self.run(matches),
            "resume" => return self.resume(id, matches),
            "submit" => return self.submit(matches),
            WORKER => return self.work(id, text("dispatch").unwrap_or_default()),
            "requests" => self.requests(matches),
            "cancel" => self.cancel(matches),
            #[cfg(feature = "serve")]
            "serve" => self.serve(matches),
            "jobs" => self.list_jobs(),
            "graph" => self.graph(text("job").unwrap_or_default(), text("format")),
            "status" => self.status(text("job"), matches),
            "show" => self.print(&self.operator(Access::Read)?.run(id)?, tables::run_in_full),
            "stop" => {
                let operator = self.operator(Access::Write)?;
                operator.stop(id)?;
                self.print(&operator.run(id)?, |_| format!("asked run {id} to stop"))
            }
            "abandon" => {
                let operator = self.operator(Access::Write)?;
                operator.abandon(id)?;
                self.print(&operator.run(id)?, |_| format!("abandoned run {id}"))
            }
            "redo" => {
                let extent = if matches.get_flag("only") { Redo::Only } else { Redo::Onwards };
                self.amend(id, matches, |operator| {
                    Ok(operator.redo(id, text("step").unwrap_or_default(), extent)?)
                })
            }
            "skip" => self.amend(id, matches, |operator| {
                Ok(operator.skip(id, text("step").unwrap_or_default(), text("value"))?)
            }),
            "rejects" if matches.get_flag("export") => Ok(self
                .operator(Access::Read)?
                .export_rejects(id, text("step"), text("file"), &mut self.out)?),
            "rejects" => self.list_rejects(id, text("step")),
            "purge" => self.purge(matches),
            _ => self.completions(*matches.get_one("shell").context("no shell")?),
        }
        .map(|()| 0)
    }

    pub fn job(&self, name: &str) -> Result<JobDefinition> {
        self.jobs.iter().find(|job| job.graph.name == name).copied().context("no such job")
    }

    fn list_jobs(&mut self) -> Result<()> {
        let jobs: Vec<_> = self.jobs.iter().map(JobDefinition::report).collect();
        self.print(&jobs, |jobs| tables::jobs(jobs))
    }

    fn graph(&mut self, job: &str, format: Option<&str>) -> Result<()> {
        let graph = self.job(job)?.graph;
        let drawing = graph.render(match format {
            Some("mermaid") => Format::Mermaid,
            Some("dot") => Format::Dot,
            _ => Format::Tree,
        });
        let steps: Vec<String> = graph.steps().into_iter().map(|(path, _)| path).collect();
        self.print(&json!({ "job": job, "steps": steps, "drawing": drawing }), |_| drawing.clone())
    }

    fn status(&mut self, job: Option<&str>, matches: &ArgMatches) -> Result<()> {
        let limit: usize = matches.get_one("limit").copied().unwrap_or_default();
        let query = RunQuery::newest(limit.saturating_add(1))
            .before(matches.get_one("before").copied().unwrap_or(u64::MAX));
        let status = matches.get_one::<Status>("status").copied();
        let query = status.into_iter().fold(query, RunQuery::with_status);
        let mut runs =
            self.operator(Access::Read)?.runs(&job.into_iter().fold(query, RunQuery::of_job))?;
        if let Some(older) = runs.get(limit) {
            self.console
                .say(&format!("there are older runs; --before {} lists them", older.id + 1));
        }
        runs.truncate(limit);
        self.print(&runs, |runs| tables::runs(runs))
    }

    fn amend(
        &mut self,
        id: u64,
        matches: &ArgMatches,
        prepare: impl FnOnce(&Operator) -> Result<Amendment>,
    ) -> Result<()> {
        let operator = self.operator(Access::Write)?;
        let amendment = prepare(&operator)?;
        let amendment = if matches.get_flag("force") { amendment.force() } else { amendment };
        let (change, apply) = (amendment.to_string(), !matches.get_flag("dry-run"));
        if apply {
            amendment.apply()?;
        }
        self.print(&json!({ "id": id, "change": change, "applied": apply }), |_| match apply {
            true => format!(
                "run {id}: {change}\n{} goes on from there",
                operator.settings.command(format_args!("resume {id}"))
            ),
            false => format!("run {id}: would {change}"),
        })
    }

    /// One at a time, since there may be millions.
    fn list_rejects(&mut self, id: u64, step: Option<&str>) -> Result<()> {
        let (operator, mut listed) = (self.operator(Access::Read)?, 0);
        for reject in operator.rejects(id, step)? {
            let reject = RejectReport::from(reject?);
            if self.json() {
                let object = json!(reject);
                write!(self.out, "{}{object}", if listed == 0 { '[' } else { ',' })?;
            } else {
                writeln!(
                    self.out,
                    "{}",
                    printable(&format!("{}: {}: {}", reject.step, reject.position, reject.error))
                )?;
            }
            listed += 1;
        }
        match (self.json(), listed) {
            (true, _) => writeln!(self.out, "{}]", if listed == 0 { "[" } else { "" })?,
            (false, 0) => self.console.say(&format!("run {id} has skipped nothing")),
            (false, _) => {}
        }
        Ok(())
    }

    fn purge(&mut self, matches: &ArgMatches) -> Result<()> {
        let age = matches.get_one("older-than").copied().unwrap_or_default();
        let removed = self
            .operator(Access::Write)?
            .purge(Retention { age, count: matches.get_one("keep").copied().unwrap_or(0) })?;
        self.print(&json!({ "removed": removed }), |_| format!("removed {}", count(removed, "run")))
    }

    fn completions(&mut self, shell: Shell) -> Result<()> {
        // clap_complete panics if it cannot write.
        let mut script = Vec::new();
        clap_complete::generate(
            shell,
            &mut args::command(self.program, self.jobs, |_| true),
            self.program,
            &mut script,
        );
        Ok(self.out.write_all(&script)?)
    }
}
