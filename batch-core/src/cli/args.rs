//! The grammar of the command line.

use std::path::PathBuf;

use batch_store::{Flags, Status, Tuning};
use clap::builder::{PossibleValuesParser, RangedU64ValueParser};
use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint, value_parser};
use clap_complete::Shell;
use serde::Deserialize;

use super::flag::{age, flag, option};
use super::worker;
use crate::job::{JobDefinition, Kind, ParameterSpec, Params, flag_name};
use crate::operator::words::{plain, summary};
use crate::operator::{RunOptions, STOP};
use crate::rows::{self, Field};
use crate::value;

const EXIT_CODES: &str = "Exit codes: 0 completed, 1 failed, 2 bad usage, 3 stopped, 4 already running, 5 already completed, 6 refused";

/// Only the jobs that are `wanted` get their flags, which cost a short run a tenth of its time.
pub fn command(
    program: &'static str,
    jobs: &[JobDefinition],
    wanted: impl Fn(&str) -> bool,
) -> Command {
    let job_names = || PossibleValuesParser::new(jobs.iter().map(|job| job.graph.name));
    let id = || {
        Arg::new("id")
            .value_name("ID")
            .required(true)
            .value_parser(value_parser!(u64))
            .help("The run's id")
    };
    let step = || {
        Arg::new("step")
            .value_name("STEP")
            .required(true)
            .help("A step's name or path, as `show` prints it")
    };
    let dry_run = || flag("dry-run", "Only say what would change");
    let force =
        || flag("force", "Go on past a refusal that names this flag").help_heading("Run options");
    let memory = || {
        option(
            "memory",
            "SIZE",
            "What sorts, joins and aggregates may hold together [default: 256MB]",
        )
        .value_parser(crate::text::parse_size)
        .help_heading("Run options")
    };
    let wait = || flag("wait", "Wait for the end, and exit as `run` would");
    let on_run = |name, about| Command::new(name).about(about).arg(id());
    let launch = |name, about| {
        let flags = [
            flag("again", "Start a new run, even if these parameters have had one"),
            flag("ok-if-completed", "Exit with 0 instead of 5 if the run has already completed"),
        ];
        Command::new(name)
            .about(about)
            .subcommand_required(true)
            .arg_required_else_help(true)
            .disable_help_subcommand(true)
            .subcommand_value_name("JOB")
            .subcommand_help_heading("Jobs")
            .args(
                flags
                    .into_iter()
                    .chain(tuning())
                    .map(|arg| arg.global(true).help_heading("Run options")),
            )
            .args([force(), memory()])
            .subcommands(jobs.iter().map(|job| {
                match wanted(job.graph.name) {
                    true => [force(), memory()]
                        .into_iter()
                        .fold(job_command(job).args(worker::flags()), also),
                    false => Command::new(job.graph.name).about(summary(job.graph.doc)),
                }
            }))
    };
    let paging = |before, help| {
        let limit = option("limit", "N", "How many").value_parser(value_parser!(usize));
        [limit.default_value("50"), option("before", before, help).value_parser(value_parser!(u64))]
    };
    Command::new(program)
        .subcommand_required(true)
        .arg_required_else_help(true)
        .after_help(EXIT_CODES)
        .args([
            option("store", "PATH|URL", "The store's file or postgres:// URL [default: in the user's state folder]")
                .env("BATCH_STORE")
                .hide_env_values(true)
                .value_parser(value_parser!(PathBuf)),
            option("spill-folder", "PATH", "Where sorts, joins and aggregates spill [default: beside the store's file, or /var/tmp]")
                .env("BATCH_SPILL_FOLDER")
                .value_parser(value_parser!(PathBuf)),
            flag("json", "Print results as JSON"),
        ].map(|arg| arg.global(true).help_heading("Global options")))
        .subcommands([
            launch("run", "Start a job, or resume it after a failure, a signal or a crash"),
            Command::new("jobs").about("List the jobs and their parameters"),
            Command::new("graph").about("Draw a job's graph").args([
                Arg::new("job").value_name("JOB").required(true).value_parser(job_names()),
                option("format", "FORMAT", "How to draw it").value_parser(["tree", "mermaid", "dot"]).default_value("tree"),
            ]),
            Command::new("status").about("List runs, newest first").args([
                Arg::new("job").value_name("JOB").help("Only this job's"),
                option("status", "STATUS", "Only those with this status, such as failed").value_parser(status),
            ]).args(paging("ID", "Only runs older than this one")),
            on_run("show", "Show a run with its executions, steps and errors"),
            on_run("stop", "Ask a run to stop at its next step or chunk"),
            on_run("resume", "Resume a run, also past a stop")
                .args([force(), memory()].map(|flag| flag.help_heading(None)))
                .args(tuning())
                .args(worker::flags()),
            on_run("abandon", "Give a run up for good"),
            on_run("redo", "Forget a step and those after it, so that they run afresh").args([
                step(),
                flag("only", "Keep the steps after it"),
                flag("force", "Also steps that have written to a database or a service; they will write everything again"),
                dry_run(),
            ]),
            on_run("skip", "Mark a step as completed without running it").args([
                step(),
                option("value", "JSON", "What the step returns").allow_negative_numbers(true),
                flag("force", "Also a step whose unfinished files would be removed"),
                dry_run(),
            ]),
            on_run("rejects", "List the records that a run skipped").args([
                option("step", "STEP", "Only this step's"),
                flag("export", "Print them as a file like the input, ready to fix and feed again").conflicts_with("json"),
                option("file", "NAME", "Export only those from this input file").requires("export"),
            ]),
            Command::new("purge").about("Remove old completed and abandoned runs").arg_required_else_help(true).args([
                option("older-than", "AGE", "Only those that ended this long ago, such as 30d or 12h").value_parser(age),
                option("keep", "N", "All but the newest N of each job").value_parser(value_parser!(usize)),
            ])
            .group(clap::ArgGroup::new("retention").args(["older-than", "keep"]).multiple(true).required(true)),
            launch("submit", "Queue a run for a daemon")
                .subcommand(Command::new(STOP).about("End one daemon, once it has finished the earlier requests"))
                .arg(wait())
                .mut_subcommands(|job| also(job, wait())),
            Command::new("requests").about("List the queue's requests, newest first").args(paging("NUMBER", "Only requests older than this one")),
            Command::new("cancel").about("Take back a queued request").arg(
                Arg::new("number").value_name("NUMBER").required(true).value_parser(value_parser!(u64)).help("The request's number"),
            ),
            #[cfg(feature = "serve")]
            super::serve::command(),
            worker::command(),
            Command::new("completions")
                .about("Print a shell's completion script")
                .arg(Arg::new("shell").value_name("SHELL").required(true).value_parser(value_parser!(Shell))),
        ])
}

/// Accepts a command's flag after the job's name too, unless a parameter has that flag.
fn also(job: Command, flag: Arg) -> Command {
    let is_taken = job.get_arguments().any(|arg| arg.get_long() == flag.get_long());
    job.args((!is_taken).then_some(flag))
}

fn tuning() -> [Arg; 4] {
    [
        option("chunk-size", "N", "Records in a chunk, for every chunk step")
            .value_parser(RangedU64ValueParser::<usize>::new().range(1..)),
        option("threads", "N", "Threads that process items [default: one per core]")
            .value_parser(RangedU64ValueParser::<usize>::new().range(1..=4096)),
        option("skip-limit", "N", "Bad records that each chunk step may skip")
            .value_parser(value_parser!(u64)),
        option("until", "STEP", "Stop once this step is done"),
    ]
}

fn status(text: &str) -> Result<Status, String> {
    Status::deserialize(Field::plain(text)).map_err(|error| error.to_string())
}

fn job_command(job: &JobDefinition) -> Command {
    let specs = (job.parameters)();
    let secret = |spec: &ParameterSpec| {
        matches!(spec.source.0, Kind::Secret { .. })
            .then(|| format!("\n  {}  {}", spec.env, summary(spec.doc)))
    };
    let secrets: String = specs.iter().filter_map(secret).collect();
    let mut command = Command::new(job.graph.name)
        .about(summary(job.graph.doc))
        .args(specs.iter().filter_map(parameter));
    if job.graph.doc.contains("\n\n") {
        command = command.long_about(job.graph.doc);
    }
    if secrets.is_empty() {
        command
    } else {
        command.after_help(format!("Secrets, from the environment:{secrets}"))
    }
}

/// Its id cannot be that of a built-in flag.
fn parameter_id(spec: &ParameterSpec) -> String {
    format!(":{}", spec.name)
}

pub fn parameter(spec: &ParameterSpec) -> Option<Arg> {
    let Kind::Given { shape, .. } = spec.source.0 else { return None };
    let mut help = vec![summary(spec.doc)];
    if let rows::Kind::Choice(names) = shape.kind {
        help.push(format!("[one of: {}]", names.join(", ")));
    }
    if let Some(default) = spec.default.and_then(|default| default().ok()) {
        help.push(format!("[default: {}]", plain(&value::to_json(&default))));
    }
    help.extend((!spec.identifying).then(|| "[not identifying]".into()));
    let arg = Arg::new(parameter_id(spec))
        .long(flag_name(spec.name))
        .value_name(spec.name.to_uppercase())
        .help(help.join(" ").trim().to_owned())
        .help_heading("Parameters")
        .required(spec.is_required())
        .allow_negative_numbers(true)
        .value_hint(if shape.kind == rows::Kind::Path {
            ValueHint::AnyPath
        } else {
            ValueHint::Other
        });
    Some(match shape.kind {
        _ if shape.list => arg.action(ArgAction::Append).num_args(1..),
        rows::Kind::Bool => arg.num_args(0..=1).default_missing_value("true").value_name("BOOL"),
        _ => arg,
    })
}

pub fn params(job: &JobDefinition, matches: &ArgMatches) -> Params {
    (job.parameters)().iter().fold(Params::new(), |params, spec| {
        match matches.try_get_many::<String>(&parameter_id(spec)) {
            Ok(Some(texts)) => params.with(spec.name, texts.collect::<Vec<_>>()),
            _ => params,
        }
    })
}

pub fn is_set(matches: &ArgMatches, flag: &str) -> bool {
    matches!(matches.try_get_one(flag), Ok(Some(true)))
}

/// `command` is `run`, `submit` or `resume`.
pub fn run_options(command: &ArgMatches) -> RunOptions {
    let matches = command.subcommand().map_or(command, |(_, job)| job);
    let flags = Flags {
        again: is_set(matches, "again"),
        ok_if_completed: is_set(matches, "ok-if-completed"),
        force: is_set(command, "force") || is_set(matches, "force"),
        until: matches.get_one("until").cloned(),
        launcher: worker::launcher(matches).map(|launcher| launcher.0),
        tuning: Tuning {
            chunk_size: matches.get_one("chunk-size").copied(),
            threads: matches.get_one("threads").copied(),
            skip_limit: matches.get_one("skip-limit").copied(),
            memory: [matches, command]
                .iter()
                .find_map(|given| given.try_get_one("memory").ok().flatten().copied()),
        },
    };
    RunOptions { flags, ..RunOptions::default() }
}
